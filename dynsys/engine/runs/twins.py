"""A run's twin: the same program with other rounding.

Every sum, elementary function and new state is moved by a few hundred units in its last place.
The move is never 0, so a twin cannot be held where rounding holds the run.
"""

import functools
import math
import random
from collections.abc import Collection, Sequence
from fractions import Fraction

from dynsys.engine.arithmetic.operations import ELEMENTARY, JUMPS
from dynsys.engine.kernels.precise_orbit import Ties
from dynsys.engine.resources import without_collection
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.expressions import Node, apply, below, constant, downstream
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.symbols import Scalar, Symbolic

NOISE_BITS = 9  # beyond float64's own rounding
NOISE = Fraction(2) ** (NOISE_BITS - 53)
_TURNS = [Fraction(math.sqrt(prime) % 1) for prime in (2, 3, 5, 7, 11)]
_KEEP_WHOLE = ("add", "sub", "mul", "neg", "abs", "min", "max")


@without_collection()
def twin_program(
    program: Program, size: int, push: int, whole: Collection[int] = (), ties: Ties = ()
) -> Program:
    """For a step whose first `size` inputs are the map's own state.

    Values move toward 0 if `push` is 1, and away from it if it is −1. `whole` has the registers
    of the states and parameters that start as whole numbers: counting is not rounded.
    """
    inputs, parameters, outputs = graph = program.graph()
    t: Symbolic = Scalar(inputs.t)
    choose = random.Random(0).choice
    factors = [(1 - push * NOISE / 2 * (1 + t * turn % 1)).node for turn in _TURNS]
    nodes = below(outputs[:size])
    counts = _counts(nodes, [*inputs.flat, *parameters], outputs, size, whole, inputs.t)
    rounded = downstream(nodes, inputs.state[:size]) - counts
    states = set(outputs[:size])

    def moved(node: Node, a: Node, b: Node) -> Node:
        value = expressions.rebuilt(node, a, b)
        # A choice among values, such as a clip's, rounds nothing.
        is_chosen = node.name in ("min", "max") or (
            node.name == "add" and node.a.name == node.b.name == "keep"
        )
        is_moved = node in rounded and (node in states or node.name in ("add", "sub", *ELEMENTARY))
        return apply("mul", value, choose(factors)) if is_moved and not is_chosen else value

    results = expressions.rewritten(outputs, moved)
    for entry, leader, sign in ties:
        results[entry] = apply("mul", constant(sign), results[leader])
    return graph.recorded(results, program.exact)


def _counts(
    nodes: list[Node],
    leaves: list[Node],
    outputs: list[Node],
    size: int,
    whole: Collection[int],
    t: Node,
) -> set[Node]:
    """The nodes that are whole numbers at every step."""
    given = set(whole)
    while True:
        found = {t, *(leaves[k] for k in given)}
        for node in nodes:
            if (
                node.name in JUMPS
                or (node.name == "const" and node.value and node.value.denominator == 1)
                or node.equals(0)
                or (node.name in _KEEP_WHOLE and node.a in found and node.b in found)
                or (node.name == "keep" and node.b in found)
            ):
                found.add(node)
        lost = {k for k in given if k < size and outputs[k] not in found}
        if not lost:
            return found
        given -= lost


def nudged(values: Sequence[Fraction], push: int) -> list[Fraction]:
    """Those that float64 cannot hold are moved, each by an amount that depends on it alone."""

    factors = _nudges(push)

    def moved(value: Fraction) -> Fraction:
        is_held = value.denominator.bit_count() == 1 and value.numerator.bit_length() <= 53
        if is_held:
            return value
        return value * factors[hash(abs(value)) * 2654435761 % len(factors)]

    return list(map(moved, values))


@functools.cache
def _nudges(push: int) -> list[Fraction]:
    return [1 - push * NOISE * (1 + Fraction(k, 1009)) / 16 for k in range(1009)]


@without_collection()
def is_abrupt(program: Program, values: Sequence[Fraction], seams: int = 0) -> bool:
    """Whether a state can meet a jump, other than so many seams of circles, or a pole.

    Which side it falls on may then be decided by rounding, and it takes a twin on each side to see.
    """
    graph = program.graph(values)
    nodes = below(graph.outputs)
    moving = downstream(nodes, graph.inputs.moving)
    jumps = sum(node.name in JUMPS for node in nodes if node in moving)
    poles = any(node.name == "div" and node.b in moving and not node.b.positive for node in nodes)
    return poles or jumps > seams
