"""Which entries of a state shrink together in a dip, and how fast, for `rescaling`."""

import math
from collections.abc import Mapping, Sequence

from dynsys.engine.tracing.homogeneity import order_of
from dynsys.engine.tracing.tangents import Frames
from dynsys.engine.tracing.trace import Trace


def degrees_of(traced: Trace) -> list[int]:
    """1 or 2 for an entry that shrinks as the gradient or its square does, and else 0."""
    rule = traced.rule
    if rule is None:
        return [1] * traced.size
    parameters = [order_of("const", value, value) for value in rule.values]
    x = [1.0] * rule.dimension
    buffers = [math.inf] * (rule.size - len(x))
    assert traced.loss is not None
    value = traced.loss.bind(order_of, parameters)(x)[0] if rule.reads_value else 0.0
    for _ in rule.layout.states:  # a buffer may be fed by another
        orders = rule.evaluate(
            order_of, parameters, x + buffers, 0.0, lambda _: x, list, lambda _: value
        )
        buffers = orders[len(x) : rule.size]
    return [int(order) if order in (1, 2) else 0 for order in x + buffers]


def with_frames(
    dipping: Sequence[Mapping[int, int]], frames: Frames, first: int
) -> list[dict[int, int]]:
    """The groups of a state and of its frames, whose rows begin at the entry `first`.

    In a dip the leading vectors lie along the slow entries, and the others along those of degree 1.
    Each one's components in the other kind shrink with the dip.
    """
    degrees = {entry: degree for group in dipping for entry, degree in group.items()}
    size = frames.first.shape[1]
    found = []
    for group in frames.groups:
        is_slow = {entry: degrees.get(entry) != 1 for entry in group}
        crossed = {
            first + row * size + entry: 1
            for row, lies_slow in enumerate(sorted(is_slow.values(), reverse=True))
            for entry in group
            if lies_slow != is_slow[entry]
        }
        found.append({entry: degrees[entry] for entry in group if entry in degrees} | crossed)
    return found
