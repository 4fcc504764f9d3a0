"""States that a rule takes modulo a period, and that therefore lie on a circle."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dynsys.engine.tracing.expressions import ONE, ZERO, Node, apply, below
from dynsys.engine.tracing.program import Program, record
from dynsys.engine.tracing.symbols import Symbolic, node_of

SEAM = 1e-9  # a point within this share of a turn of a circle's beginning is on its seam


@dataclass(frozen=True)
class Circles:
    entries: tuple[int, ...]  # of the state
    program: Program  # the parameters → where each circle's values begin, then each one's length

    def spread(
        self, outputs: Sequence[Symbolic], size: int
    ) -> tuple[list[Symbolic], list[Symbolic]]:
        """The program's outputs as a beginning and a length for every entry; 0 on a line."""
        count = len(self.entries)
        lows, lengths = (dict(zip(self.entries, part)) for part in (outputs, outputs[count:]))
        return [lows.get(k, 0) for k in range(size)], [lengths.get(k, 0) for k in range(size)]


@dataclass(frozen=True)
class Space:
    """Where states lie, at given parameters. An entry of length 0 lies on a line."""

    lows: np.ndarray
    lengths: np.ndarray

    def shortest(self, moves: np.ndarray) -> np.ndarray:
        """Differences of states, or of their first entries, the short way round."""
        lengths = self.lengths[: moves.shape[-1]]
        return shortest(moves, lengths) if lengths.any() else moves

    def wrapped(self, states: np.ndarray, slack: float = 0) -> np.ndarray:
        """The same points, with values from `slack` of a turn before each circle's beginning."""
        size = states.shape[-1]
        lows = self.lows[:size]
        lengths = self.lengths[:size]
        if not lengths.any():
            return states
        turns = np.floor((states - lows) / np.where(lengths == 0, np.inf, lengths) + slack)
        return states - turns * lengths


def shortest(move: Symbolic, length: Symbolic) -> Symbolic:
    """For floats or for symbols."""
    if not isinstance(length, np.ndarray) and node_of(length).equals(0):
        return move
    with np.errstate(all="ignore"):
        return move - length * np.where(length == 0, 0, np.floor(move / length + 0.5))


def find_circles(following: Sequence[Symbolic], parameters: Sequence[Node]) -> Circles:
    """From the next state as the rule wrote it: `y % length` or `y - floor(y)`, plus a constant."""
    known = set(parameters)

    def is_constant(node: Node) -> bool:
        return all(part in known for part in below([node]) if part.name == "leaf")

    def circle(node: Node) -> tuple[Node, Node] | None:
        if node.name == "sub" and (length := _modulus(node.a, node.b)) and is_constant(length):
            return ZERO, length
        if node.name not in ("add", "sub"):
            return None
        orders = [(node.a, node.b), (node.b, node.a)] if node.name == "add" else [(node.a, node.b)]
        for inner, offset in orders:
            if inner.name == "sub" and _modulus(inner.a, inner.b) and is_constant(offset):
                found = circle(inner)
                return found and (apply(node.name, found[0], offset), found[1])
        return None

    found = {k: ends for k, entry in enumerate(following) if (ends := circle(node_of(entry)))}
    outputs = [ends[part] for part in (0, 1) for ends in found.values()]
    return Circles(tuple(found), record([], parameters, outputs))


def _modulus(value: Node, turns: Node) -> Node | None:
    """The length, if `turns` is length·floor(value/length)."""
    if turns.name == "floor" and turns.a is value:
        return ONE
    if turns.name != "mul":
        return None
    for length, whole in [(turns.a, turns.b), (turns.b, turns.a)]:
        quotient = whole.a if whole.name == "floor" else ZERO
        if quotient.name == "div" and quotient.a is value:
            is_same = quotient.b is length or (
                length.name == "const" and quotient.b.equals(length.value)
            )
            return length if is_same else None
    return None
