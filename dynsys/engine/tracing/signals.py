"""Which values of a rule carry the gradient to x, and which only scale what does.

A signal changes its sign with the gradient, as x and a momentum do. Any other value that depends on
the state is a gain. Nothing here is relied on by a proof: it only chooses what to hold fixed.
"""

import enum
import functools
from collections.abc import Collection, Mapping

import numpy as np

from dynsys.engine.arithmetic.operations import JUMPS, on_floats_with_warnings, to_float
from dynsys.engine.tracing.clocks import clocks
from dynsys.engine.tracing.expressions import Node, below, downstream
from dynsys.engine.tracing.program import Graph
from dynsys.engine.tracing.rule import Rule

ODD = ("sign", "tanh", "atan", "sin")
SAMPLES = 64  # of each size, so that no switch takes one side in them all by chance
SMALL = 1e-5  # below any clip that is meant to act, and above a floor that only keeps off 0/0
LATER = 1000.0  # a step at which the samples are taken
_GRADIENT = 1  # bit k + 1 of a signal's sources is state k, and this one is any gradient


class Reads(enum.IntFlag):
    """What a gain is computed from."""

    MEMORY = 1  # a state that is not a signal, such as an average of squares
    GRADIENT = 2  # a signal other than x
    VALUE = 4  # the loss
    SMOOTHLY = 8  # any of these or x, other than through a comparison


class Signals:
    """The graph of a rule, sorted into signals, gains, and coefficients that no state affects."""

    def __init__(self, rule: Rule, graph: Graph) -> None:
        self.rule = rule
        self.graph = graph
        self.nodes = below(graph.outputs)
        self.leaves = graph.inputs.moving
        self.clocks = {self.leaves[k]: clock.value for k, clock in clocks(rule, graph).items()}
        self.moving = downstream(self.nodes, set(self.leaves) - self.clocks.keys())
        self.sources = self._sources()

    def __contains__(self, node: Node) -> bool:
        return node in self.sources

    def is_gain(self, node: Node) -> bool:
        return node in self.moving and node not in self.sources

    def _sources(self) -> dict[Node, int]:
        """A state is a signal if another signal feeds it, as that of a product g·m is not."""
        layout = self.rule.layout
        owners = layout.owners
        given = {self.leaves[k]: _GRADIENT for k in layout.positions("gradient")}
        states = set(layout.entries(0))
        for _ in range(len(layout.states) + 1):
            sources = given | {self.leaves[k]: 2 << owners[k] for k in states}
            for node in self.nodes:
                if (node.a in sources or node.b in sources) and _passes(node, sources):
                    sources[node] = sources.get(node.a, 0) | sources.get(node.b, 0)
            outputs = zip(self.graph.outputs, owners)
            fed = {
                k
                for k, (node, owner) in enumerate(outputs)
                if owner == 0 or sources.get(node, 0) & ~(2 << owner)
            }
            if fed == states:
                break
            states = fed
        return sources

    def _gains_below(self, roots: Collection[Node]) -> list[Node]:
        """The roots and what they are computed from, down to the first signals."""
        seen = set(roots)
        waiting = list(seen)
        while waiting:
            node = waiting.pop()
            if node in self.sources:
                continue
            operands = set(filter(None, (self.clocks.get(node), node.a, node.b))) - seen
            seen |= operands
            waiting += operands
        # A clock's value is younger than its leaf, so what is above that leaf must wait.
        timed = below(self.clocks[node] for node in seen & self.clocks.keys())
        return [*timed, *sorted(seen.difference(timed), key=lambda node: node.birth)]

    def reads(self, gains: Collection[Node]) -> dict[Node, int]:
        """The `Reads` of each."""
        values = {self.leaves[k] for k in self.rule.layout.positions("value")}
        memory, gradient, value, smoothly = map(int, Reads)
        found: dict[Node, int] = {}
        for node in self._gains_below(gains):
            if node in self.sources:
                found[node] = smoothly | (gradient if self.sources[node] != 2 else 0)
            elif node.a is None and node not in self.moving:
                found[node] = 0
            elif node.a is None:
                found[node] = smoothly | (value if node in values else memory)
            else:
                is_stepped = node.name in JUMPS or (
                    node.name == "keep" and not found[node.b] & smoothly
                )
                found[node] = (found[node.a] | found[node.b]) & ~(smoothly * is_stepped)
        return found

    def is_any_abrupt(self, gains: Collection[Node]) -> bool:
        """Whether one is made afresh from the gradient or the loss, with no memory of its own."""
        reads = self.reads(gains)
        fresh = Reads.GRADIENT | Reads.VALUE
        return any(each & fresh and not each & Reads.MEMORY for each in {reads[g] for g in gains})

    def _unscaled(self, signal: Node) -> tuple[Node, int]:
        """What it is a multiple of, and the sign: (1 − β)g times g must be a square in samples."""
        sign = 1
        while signal.name in ("mul", "div", "neg"):
            is_first = signal.a in self.sources
            other = signal.b if is_first else signal.a
            if signal.name == "neg" or (other.value is not None and other.value < 0):
                sign = -sign
            signal = signal.a if is_first else signal.b
        return signal, sign

    @np.errstate(all="ignore")
    def samples(self, gains: Collection[Node]) -> dict[Node, np.ndarray]:
        """Each at signals that are small, in row 0, and of all greater sizes, in row 1."""
        random = np.random.default_rng(0)
        shape = (2, SAMPLES)
        sizes = np.stack([np.full(SAMPLES, SMALL), np.geomspace(1e-3, 1e9, SAMPLES)])

        @functools.cache
        def drawn(signal: Node) -> np.ndarray:
            spread = random.uniform(-1.5, 1.5, shape)
            return sizes * (spread + np.copysign(0.5, spread))

        given = zip(self.graph.parameters, self.rule.values)
        found: dict[Node, np.ndarray] = {self.graph.inputs.t: np.array(LATER)}
        found |= {node: np.array(to_float(v)) for node, v in given}
        for node in self._gains_below(gains):
            if node in self.sources:
                root, sign = self._unscaled(node)
                found[node] = sign * drawn(root)
            elif node in self.clocks:
                found[node] = found[self.clocks[node]]
            elif node.name == "const":
                found[node] = on_floats_with_warnings("const", node.value, None)
            elif node.a is not None:
                found[node] = on_floats_with_warnings(node.name, found[node.a], found[node.b])
            elif node not in found:
                found[node] = 10 ** random.uniform(-3, 1, shape)
        return {node: np.broadcast_to(found[node], shape) for node in gains}


def _passes(node: Node, signals: Mapping[Node, int]) -> bool:
    """Whether an operation with a signal among its operands gives a signal."""
    if node.name in ("add", "sub", "neg", *ODD):
        return True
    if node.name in ("mul", "min", "max"):
        return (node.a in signals) != (node.b in signals)
    if node.name == "div":
        return node.b not in signals
    return node.name == "keep" and node.a not in signals
