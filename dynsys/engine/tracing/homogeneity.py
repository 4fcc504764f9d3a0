"""A step that notices when it is not homogeneous, so that a dip can be scaled up without doubt.

Let some entries be multiplied by a power of a small factor. A value has the *order* k if it is then
multiplied by the k-th power, to the last bit. Where two orders meet, as in v + x², that holds only
while the higher one is too small to have any effect. A *guard* is a further state that sums those
effects. If it stays 0 at one scale, it would at every smaller one, so the two runs are the same.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dynsys.engine.arithmetic.operations import COMPARISONS, ELEMENTARY, on_floats, to_float
from dynsys.engine.resources import without_collection
from dynsys.engine.tracing.expressions import ONE, Node, apply, below, leaf
from dynsys.engine.tracing.layout import Layout
from dynsys.engine.tracing.program import Graph, Program, record

THROUGH_ZERO = ("sin", "tanh", "atan", "expm1", "log1p")  # each equals a tiny argument
_MEETING = COMPARISONS | {"add", "sub", "min", "max"}
_KEEP_ZERO = ("mul", "add", "sub", "neg", "abs")


class Scale(NamedTuple):
    """Of a value: its order in the factor of one group of entries. That of 0 is infinite."""

    order: float
    group: int = -1


UNSCALED = Scale(0)
OF_ZERO = Scale(math.inf)


def order_of(name: str, a: float | Fraction, b: float | Fraction) -> float:
    """The arithmetic of orders. Where two meet, it gives the lower, which belongs to the larger."""
    match name:
        case "const":
            return 0.0 if a else math.inf
        case "add" | "sub" | "min" | "max":
            return float(min(a, b))
        case "mul":
            return float(a + b)
        case "div":
            return float(a - b) if b < math.inf else 0.0
        case "sqrt":
            return float(a / 2)
        case "keep":
            return float(b)
    return float(a) if name in ("neg", "abs", *THROUGH_ZERO) else 0.0


class _NotHomogeneous(Exception):
    pass


@without_collection()
def guarded(
    step: Program, shared: np.ndarray, groups: int, scalings: Sequence[Sequence[Scale]]
) -> tuple[Program, list[bool]]:
    """The step with a guard for each scaling of its entries and each group, in that order.

    Also says of each scaling whether the step's form allows it at all. `shared` has the values of
    the last parameters.
    """
    graph = step.graph()
    guards = [[leaf() for _ in range(groups)] for _ in scalings]
    following = []
    allowed = []
    for scales, own in zip(scalings, guards):
        try:
            effects = _Orders(graph, shared, scales).effects
        except _NotHomogeneous:
            effects = None
        allowed.append(effects is not None)
        for group, guard in enumerate(own):
            terms = (
                [apply("abs", effect) for effect in effects[group]] if effects is not None else []
            )
            following.append(functools.reduce(functools.partial(apply, "add"), terms, guard))
    states = [*graph.inputs.state, *(guard for own in guards for guard in own)]
    inputs = Layout.join(states, graph.inputs.t)
    return record(inputs, graph.parameters, [*graph.outputs, *following]), allowed


class _Orders:
    """Each node's scale, and by group the `effects` that must be 0 for those to be right."""

    def __init__(self, graph: Graph, shared: np.ndarray, scales: Sequence[Scale]) -> None:
        self._effects = defaultdict[Node, list[tuple[int, Node]]](list)  # with their groups
        self.scales = dict(zip(graph.inputs.state, scales))
        self.known = dict(zip(graph.parameters[::-1], shared[::-1].tolist()))
        nodes = below(graph.outputs)
        for node in nodes:
            if node.name == "const" and node.value is not None:
                self.known[node] = to_float(node.value)
            elif node.a in self.known and node.b in self.known:
                self.known[node] = float(
                    on_floats(node.name, self.known[node.a], self.known[node.b])
                )
            elif node.a is not None:
                self.scales[node] = self._of_operation(node)
            if self.known.get(node) == 0:
                self.scales[node] = OF_ZERO
        for output, scale in zip(graph.outputs, scales):
            if self._of(output) not in (scale, OF_ZERO):
                raise _NotHomogeneous
        self.effects = defaultdict[int, list[Node]](list)
        needed = set(graph.outputs)
        for node in reversed(nodes):
            if node in needed:  # a branch that is never taken in a dip needs no guard
                is_dropped = node.name == "keep" and self._of(node.a) == OF_ZERO
                needed.update([node.a] if is_dropped else [node.a, node.b])
                for group, effect in self._effects[node]:
                    self.effects[group].append(effect)

    def _of(self, node: Node) -> Scale:
        return self.scales.get(node, UNSCALED)

    def _of_operation(self, node: Node) -> Scale:
        name = node.name
        a = self._of(node.a)
        b = self._of(node.b)
        if name == "keep":
            return OF_ZERO if a == OF_ZERO else b
        if ({a, b} <= {UNSCALED, OF_ZERO} and name not in _KEEP_ZERO) or name == "sign":
            return UNSCALED
        group = max(a.group, b.group)
        if min(a.group, b.group) not in (-1, group):
            raise _NotHomogeneous

        if name in _MEETING and a != b and OF_ZERO not in (a, b):
            return self._where_orders_meet(node, group)
        if name in ELEMENTARY or name == "floor":
            if a.order <= 0 or name not in (*THROUGH_ZERO, "exp", "cos"):
                raise _NotHomogeneous
            limit = node.a if name in THROUGH_ZERO else ONE
            self._effects[node].append((group, apply("sub", node, limit)))
        order = order_of(name, a.order, b.order)
        # An even shift keeps a half exact.
        if (order != math.inf and 2 * order % 1 != 0) or (name == "div" and b == OF_ZERO):
            raise _NotHomogeneous
        return Scale(order, group if 0 < abs(order) < math.inf else -1)

    def _where_orders_meet(self, node: Node, group: int) -> Scale:
        large, small = sorted((node.a, node.b), key=self._of)

        def require_zero(effect: Node) -> None:
            self._effects[node].append((group, effect))

        if node.name in ("add", "sub"):
            is_subtracted = node.name == "sub" and large is node.b
            require_zero(apply("add" if is_subtracted else "sub", node, large))
            return self._of(large)
        require_zero(apply("sub", ONE, apply("lt", apply("abs", small), apply("abs", large))))
        if node.name in COMPARISONS:
            if large in self.known or large.nonnegative:
                size = self.known.get(large, 1.0)
                operands = (size, 0.0) if large is node.a else (0.0, size)
                self.known[node] = float(on_floats(node.name, *operands))
            return UNSCALED
        # A sign that is not known is taken to be positive, and the guard tells if it was not.
        chosen = large if (node.name == "max") == (self.known.get(large, 1) > 0) else small
        require_zero(apply("sub", node, chosen))
        return self._of(chosen)
