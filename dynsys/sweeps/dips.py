"""Which entries of a state shrink together in a dip, and how fast, for `rescaling`."""

import itertools
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction

from dynsys.engine.tracing.expressions import below
from dynsys.engine.tracing.homogeneity import THROUGH_ZERO
from dynsys.engine.tracing.symbols import Symbols, node_of
from dynsys.engine.tracing.trace import Trace


def groups_of(z: Symbols, following: Symbols) -> list[list[int]]:
    """Entries that never feed into each other can dip to different depths."""
    states = list(map(node_of, z))
    outputs = list(map(node_of, following))
    parents = list(range(len(states)))

    def root(entry: int) -> int:
        while parents[entry] != entry:
            parents[entry] = parents[parents[entry]]
            entry = parents[entry]
        return entry

    source = {node: entry for entry, node in enumerate(states)}  # one that the node depends on
    for node in below(outputs):
        first = source.get(node.a, source.get(node.b))
        if first is not None:
            source[node] = first
            if (second := source.get(node.b, first)) != first:
                parents[root(second)] = root(first)
    for entry, node in enumerate(outputs):
        parents[root(entry)] = root(source.get(node, entry))
    groups: dict[int, list[int]] = {}
    for entry in range(len(states)):
        groups.setdefault(root(entry), []).append(entry)
    return list(groups.values())


def degrees_of(traced: Trace) -> list[int]:
    """1 or 2 for an entry that shrinks as the gradient or its square does, and else 0."""
    rule = traced.rule
    if rule is None:
        return [1] * traced.size
    parameters = [_order("const", value, value) for value in rule.values]
    x = [1.0] * rule.dimension
    buffers = [math.inf] * (rule.size - len(x))
    assert traced.loss is not None
    value = traced.loss.bind(_order, parameters)(x)[0] if rule.reads_value else 0.0
    for _ in rule.layout.states:  # a buffer may be fed by another
        orders = rule.evaluate(
            _order, parameters, x + buffers, 0.0, lambda _: x, list, lambda _: value
        )
        buffers = orders[len(x) : rule.size]
    return [int(order) if order in (1, 2) else 0 for order in x + buffers]


def with_frame(groups: Sequence[Mapping[int, int]], size: int, first: int) -> dict[int, int]:
    """The one group of a state and of its frame, whose rows begin at `first`.

    In a dip the leading vectors lie along the slow entries, and the others along those of degree 1.
    Each one's components in the other kind shrink with the dip.
    """
    degrees = {entry: degree for group in groups for entry, degree in group.items()}
    is_slow = [degrees.get(entry) != 1 for entry in range(size)]
    crossed = itertools.product(sorted(is_slow, reverse=True), is_slow)
    return degrees | {k: 1 for k, (row, column) in enumerate(crossed, first) if row != column}


def _order(name: str, a: float | Fraction, b: float | Fraction) -> float:
    """The arithmetic of how fast a value vanishes: as this power of the gradient."""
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
