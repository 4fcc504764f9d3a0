"""The table of operations with float64's digits and an unbounded exponent, in lanes.

A number is a pair (m, k) that stands for m·2^(512k), with 2^-256 ≤ |m| < 2^256, or k = 0 if m is
0 or not finite. Inside float64's range every result equals that of `elementary`, bit for bit.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from dynsys.engine.arithmetic import elementary
from dynsys.engine.arithmetic.elementary import FLOATS, power_of_two
from dynsys.engine.arithmetic.lanes import Lanes, Operand, spread, unless, where
from dynsys.engine.arithmetic.operations import DRAWS

BITS = 512
UP = 2.0**BITS
DOWN = 2.0**-BITS
HIGH = 2.0 ** (BITS // 2)
LOW = 2.0 ** (-BITS // 2)


class Pair(NamedTuple):
    m: Lanes
    k: Lanes


def _plain(m: Lanes) -> Pair:
    """For a float that is known to be in the mantissa's range."""
    return Pair(m, spread(0.0, m.width))


def _chosen(condition: Lanes, a: Pair, b: Pair) -> Pair:
    return Pair(where(condition, a.m, b.m), where(condition, a.k, b.k))


def normal(m: Lanes, k: Operand = 0.0) -> Pair:
    """The pair for m·2^(512k), where m is at most one block out of range."""
    size = abs(m)
    blocks = spread(k, m.width)

    def moved() -> Pair:
        is_low = size < LOW
        is_high = size >= HIGH
        factor = where(is_low, UP, where(is_high, DOWN, 1.0))
        change = where(is_low, -1.0, is_high.as_float())
        return Pair(m * factor, where((size > 0.0) & (size < math.inf), blocks + change, 0.0))

    return Pair(*unless(~((size >= LOW) & (size < HIGH)), (m, blocks), moved))


def from_scaled(mantissa: Lanes, exponent: Lanes) -> Pair:
    """The pair for a float times a whole power of two, which may be infinite."""
    blocks = elementary.nearest(exponent * (1 / BITS))
    m, k = normal(*normal(mantissa, blocks))
    is_endless = abs(exponent).equals(math.inf)
    limit = where(exponent > 0.0, math.inf, 0.0)
    return normal(m * where(is_endless, limit, power_of_two(exponent - BITS * blocks)), k)


def narrow(a: Pair) -> Lanes:
    """The nearest float64."""

    def moved() -> tuple[Lanes]:
        factor = where(a.k > 0.0, UP, DOWN)
        value = a.m
        for blocks in range(3):
            value = value * where(abs(a.k) > blocks, factor, 1.0)
        return (value,)

    return unless(a.k.differs(0.0), (a.m,), moved)[0]


def is_lost(a: Pair) -> Lanes:
    """Whether a state is undefined, or too large for any float64."""
    return ~(abs(a.m) < where(a.k < 2.0, math.inf, a.k.equals(2.0).as_float()))


def _aligned(a: Pair, b: Pair) -> tuple[Lanes, ...]:
    """Both mantissas in one block, and that block. One far below the other becomes 0."""

    def moved() -> tuple[Lanes, ...]:
        k = where(((a.k > b.k) & a.m.differs(0.0)) | b.m.equals(0.0), a.k, b.k)
        is_finite = (abs(a.m) < math.inf) & (abs(b.m) < math.inf)

        def mantissa(x: Pair) -> Lanes:
            factor = where(k - x.k > 1.0, 0.0, DOWN)
            return x.m * where((k > x.k) & is_finite, factor, 1.0)

        return mantissa(a), mantissa(b), k

    return unless(a.k.differs(b.k), (a.m, b.m, a.k), moved)


def add(a: Pair, b: Pair) -> Pair:
    x, y, k = _aligned(a, b)
    return normal(x + y, k)


def sub(a: Pair, b: Pair) -> Pair:
    x, y, k = _aligned(a, b)
    return normal(x - y, k)


def mul(a: Pair, b: Pair) -> Pair:
    return normal(a.m * b.m, a.k + b.k)


def with_product(name: str, total: Pair, a: Pair, b: Pair) -> Pair:
    """total ± a·b, rounded twice, but with one look at the range."""
    m = FLOATS[name](total.m, a.m * b.m)
    is_usual = (abs(m) >= LOW) & (abs(m) < HIGH) & total.k.equals(a.k + b.k)
    return Pair(*unless(~is_usual, (m, total.k), lambda: WIDE[name](total, mul(a, b))))


def sqrt(a: Pair) -> Pair:
    half = elementary.floor(0.5 * a.k)
    is_odd = a.k.differs(2.0 * half)
    (m,) = unless(is_odd, (a.m,), lambda: (a.m * where(is_odd, UP, 1.0),))
    return normal(FLOATS["sqrt"](m), half)


def exp(a: Pair) -> Pair:
    return from_scaled(*elementary.scaled_exp(narrow(a)))


def log(a: Pair) -> Pair:
    return normal(elementary.log(a.m, a.k * BITS))


def power(a: Pair, b: Pair) -> Pair:
    return from_scaled(*elementary.scaled_power(a.m, narrow(b), a.k * BITS))


def _through_zero(name: str) -> Callable[[Pair], Pair]:
    """For a function that equals its argument, to rounding, below 2^-256."""
    return lambda a: _chosen(a.k < 0.0, a, normal(*normal(FLOATS[name](narrow(a)))))


def _for_large(
    usual: Callable[[Pair], Pair], large: Callable[[Pair], Pair], bound: float
) -> Callable[[Pair], Pair]:
    def function(a: Pair) -> Pair:
        is_large = narrow(a) > bound
        found = usual(a)
        return Pair(*unless(is_large, found, lambda: _chosen(is_large, large(a), found)))

    return function


def floor(a: Pair) -> Pair:
    of_tiny = where(a.m < 0.0, -1.0, 0.0)
    return _chosen(a.k > 0.0, a, _plain(where(a.k < 0.0, of_tiny, elementary.floor(a.m))))


def _comparison(name: str) -> Callable[[Pair, Pair], Pair]:
    return lambda a, b: _plain(FLOATS[name](*_aligned(a, b)[:2]))


def _is_kept_over(a: Pair, b: Pair, sign: float) -> Lanes:
    x, y, _ = _aligned(a, b)
    return ((x > y) if sign > 0 else (x < y)) | ~x.equals(x)


def _drawn(name: str) -> Callable[[Pair, Pair], Pair]:
    """Its operands are in the mantissa's range, as all but an entry of a table are too."""
    if name == "entry":
        return lambda a, b: normal(*normal(DRAWS[name](a.m, b.m)))
    return lambda a, b: _plain(DRAWS[name](a.m, b.m))


WIDE: dict[str, Callable[..., Pair]] = {
    "add": add,
    "sub": sub,
    "mul": mul,
    "div": lambda a, b: normal(a.m / b.m, a.k - b.k),
    "neg": lambda a: Pair(-a.m, a.k),
    "sqrt": sqrt,
    "pow": power,
    "exp": exp,
    "expm1": _for_large(_through_zero("expm1"), exp, 700.0),
    "log": log,
    "log1p": _for_large(_through_zero("log1p"), log, HIGH),
    "sin": _through_zero("sin"),
    "cos": lambda a: normal(elementary.cos(narrow(a))),
    "tanh": _through_zero("tanh"),
    "atan": _through_zero("atan"),
    "abs": lambda a: Pair(abs(a.m), a.k),
    "sign": lambda a: _plain(elementary.sign(a.m)),
    "floor": floor,
    "min": lambda a, b: _chosen(_is_kept_over(a, b, -1), a, b),
    "max": lambda a, b: _chosen(_is_kept_over(a, b, 1), a, b),
    "lt": _comparison("lt"),
    "le": _comparison("le"),
    "eq": _comparison("eq"),
    "keep": lambda condition, a: _chosen(condition.m.equals(0.0), _plain(spread(0.0, 1)), a),
    **{name: _drawn(name) for name in DRAWS},
}
