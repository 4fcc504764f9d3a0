"""Whether a rule in t has a value at every state and at every step, and not only in its limit."""

from collections.abc import Sequence
from typing import Any

from flint import arb

from dynsys.engine.arithmetic.balls import ONE, ZERO, precision
from dynsys.engine.arithmetic.enclosures import INFINITY, Enclosure, enclosures
from dynsys.engine.arithmetic.operations import COMPARISONS
from dynsys.engine.tracing.layout import Layout
from dynsys.engine.tracing.trace import Trace

MOST_PIECES = 400


def always_has_a_value(traced: Trace, entries: Sequence[int]) -> bool:
    """Splits t = 1, 2, ... into stretches until each is shown to keep clear of every pole."""
    waiting = [(arb(1), INFINITY)]
    with precision(40):
        step = traced.program.at(_defined, traced.values)
        for _ in range(MOST_PIECES):
            first, last = waiting.pop()
            states = [Enclosure(-INFINITY, INFINITY) for _ in range(traced.size)]
            outputs = step(Layout.join(states, Enclosure(first, last)))
            if any(outputs[k] is None for k in entries):
                if first == last:
                    return False
                middle = ((first + last) / 2).floor() if last.is_finite() else 2 * first
                waiting += [(middle + 1, last), (first, middle)]
            if not waiting:
                return True
    return False


def _defined(name: str, a: Any, b: Any) -> Enclosure | None:
    """`enclosures`, but None only where there may be no value: a jump has one."""
    if name == "const":
        return enclosures(name, a, b)
    if name == "keep" and a is not None and a.low == a.high == 0:
        return a
    if a is None or b is None or not _is_in_domain(name, a, b):
        return None
    if name == "pow" and a.low > 0:
        return _defined("exp", *[_defined("mul", b, _defined("log", a, a))] * 2)
    found = enclosures(name, a, b)
    if found is not None:
        return found
    if name == "keep":
        return Enclosure(min(b.low, ZERO), max(b.high, ZERO))
    if name in COMPARISONS:
        return Enclosure(ZERO, ONE)
    if name in ("sign", "sin", "cos"):
        return Enclosure(-ONE, ONE)
    keeps_sign = name in ("mul", "div", "floor") and a.low >= 0 and b.low >= 0
    return Enclosure(ZERO if keeps_sign else -INFINITY, INFINITY)


def _is_in_domain(name: str, a: Enclosure, b: Enclosure) -> bool:
    match name:
        case "div":
            return b.low > 0 or b.high < 0
        case "sqrt":
            return a.low >= 0
        case "log":
            return a.low > 0
        case "log1p":
            return a.low > -1
        case "pow":
            return a.low > 0 or (a.low >= 0 and b.low > 0)
    return True
