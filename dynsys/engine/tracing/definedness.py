"""Which of a step's inputs may lose their value, at any state and at any t.

A trace drops 0·u, and a limit in t drops its early steps. But 0 times what has no value has none,
and one such step ends a run, so this reads the program as it was traced.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from flint import arb

from dynsys.engine.arithmetic.balls import ONE, ZERO, precision
from dynsys.engine.arithmetic.enclosures import INFINITY, Enclosure, enclosures
from dynsys.engine.arithmetic.operations import COMPARISONS, PARTIAL
from dynsys.engine.tracing.layout import Layout
from dynsys.engine.tracing.program import Program
from dynsys.model.errors import NotApplicable

MOST_PIECES = 400
MARKS = (1e-100, 1e100)  # the range of a mark that is shown to be positive


def may_lose_values(program: Program) -> bool:
    """Whether any of its operations lacks a value somewhere."""
    return any(name in PARTIAL for name, _, _ in program.code)


def doubted(
    program: Program,
    layout: Layout,
    values: Sequence[Fraction],
    first: int = 1,
    *,
    is_p_held: bool = False,
) -> set[int]:
    """The positions of the inputs that are not shown to keep a value from step `first` on."""
    found = set[int]()
    if not may_lose_values(program):
        return found
    marks = layout.positions("mark")
    held = marks if is_p_held else set()
    with precision(40):
        step = program.at(_defined, values)

        def at_input(k: int) -> Enclosure | None:
            if k in found:
                return None
            return Enclosure(*map(arb, MARKS)) if k in marks else Enclosure(-INFINITY, INFINITY)

        def newly_lost(t: Enclosure) -> set[int]:
            outputs = step([*map(at_input, range(layout.t)), t])
            lost = {k for k in range(layout.t) if outputs[k] is None}
            lost |= {k for k in marks - lost if not outputs[k].low > 0}
            return lost - held - found

        last = INFINITY if program.timed else arb(first)
        while more := _at_some_step(newly_lost, arb(first), last):
            found |= more
    return found


class MayHaveNoValue(NotApplicable):
    def __init__(self) -> None:
        super().__init__(
            "a term may have no value, as at 0/0 or the root of a negative number, and then the "
            "step has none, even if that term is multiplied by 0"
        )


def _at_some_step(lost_at: Callable[[Enclosure], set[int]], first: arb, last: arb) -> set[int]:
    """Splits the steps into stretches until each loses nothing, or a single one loses something."""
    waiting = [(first, last)]
    pieces = 0
    while waiting:
        first, last = waiting.pop()
        pieces += 1
        if lost := lost_at(Enclosure(first, last)):
            if first == last or pieces >= MOST_PIECES:
                return lost
            middle = ((first + last) / 2).floor() if last.is_finite() else 2 * first
            waiting += [(middle + 1, last), (first, middle)]
    return set()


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
