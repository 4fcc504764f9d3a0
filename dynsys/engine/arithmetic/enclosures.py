"""Intervals with Arb's endpoints, which may be infinite.

They decide what a ball cannot: that a norm is not negative, and that c/‖g‖ is above 1 all around
g = 0. None stands for a value that may be NaN, or that jumps within the interval.
"""

from typing import Any, NamedTuple

from flint import arb

from dynsys.engine.arithmetic.balls import NAN, ONE, ZERO, ball, balls

INFINITY = arb.pos_inf()
_RISING = ("sqrt", "exp", "expm1", "log", "log1p", "tanh", "atan")


class Enclosure(NamedTuple):
    low: arb
    high: arb

    @staticmethod
    def of(*values: arb) -> "Enclosure | None":
        """The least that holds these balls, or infinities."""
        ends = [(v.lower(), v.upper()) if v.is_finite() else (v, v) for v in values]
        if not all(end.is_exact() and not end.is_nan() for pair in ends for end in pair):
            return None
        return Enclosure(min(low for low, _ in ends), max(high for _, high in ends))

    @property
    def is_bounded(self) -> bool:
        return self.low.is_finite() and self.high.is_finite()

    @property
    def is_point(self) -> bool:
        return self.low == self.high


def as_ball(value: Enclosure | None) -> arb:
    return value.low.union(value.high) if value and value.is_bounded else NAN


def _truth(holds: bool, fails: bool) -> Enclosure | None:
    return Enclosure(ONE, ONE) if holds else Enclosure(ZERO, ZERO) if fails else None


def _magnitude(a: Enclosure) -> Enclosure:
    return Enclosure(max(a.low, -a.high, ZERO), max(-a.low, a.high))


def _quotient(a: Enclosure, b: Enclosure) -> Enclosure | None:
    if b.low > 0 or b.high < 0:
        return Enclosure.of(*(x / y for x in a for y in b))
    if b.low.is_zero() and a.low > 0:  # a norm's 0 is +0
        return Enclosure.of(a.low / b.high if b.high > 0 else INFINITY, INFINITY)
    return None


def enclosures(name: str, a: Any, b: Any) -> Enclosure | None:
    """The arithmetic."""
    if name == "const":
        return Enclosure.of(ball(a))
    if name == "keep" and a is not None:
        return b if a.low > 0 or a.high < 0 else a if a.is_point else None
    if a is None or b is None:
        return None
    match name:
        case "add":
            return Enclosure.of(a.low + b.low, a.high + b.high)
        case "sub":
            return Enclosure.of(a.low - b.high, a.high - b.low)
        case "neg":
            return Enclosure(-a.high, -a.low)
        case "abs":
            return _magnitude(a)
        case "mul" if a is b:
            return Enclosure.of(*(end * end for end in _magnitude(a)))
        case "mul":
            return Enclosure.of(*(x * y for x in a for y in b))
        case "div":
            return _quotient(a, b)
        case "min" | "max":
            choose = min if name == "min" else max
            return Enclosure(choose(a.low, b.low), choose(a.high, b.high))
        case "lt":
            return _truth(a.high < b.low, a.low >= b.high)
        case "le":
            return _truth(a.high <= b.low, a.low > b.high)
        case "eq":
            return _truth(a is b or (a.is_point and a == b), a.high < b.low or b.high < a.low)
        case "pow" if a.low >= 0 and b.low > 0:
            return Enclosure.of(*(balls(name, x, y) for x in a for y in b))
    if name in _RISING:
        return Enclosure.of(*(balls(name, end, end) for end in a))
    return Enclosure.of(balls(name, as_ball(a), as_ball(b)))
