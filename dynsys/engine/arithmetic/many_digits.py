"""Floating point at any precision, in which a rational stays exact while it can."""

from collections.abc import Callable
from typing import Any, TypeAlias

from flint import arb, fmpq

from dynsys.engine.arithmetic.balls import BALLS, points, rational
from dynsys.engine.arithmetic.operations import JUMPS, OPERATIONS
from dynsys.engine.arithmetic.rationals import RATIONALS

Number: TypeAlias = Any  # an fmpq or an arb
OVERFLOW = arb(2) ** 1024


def _middle(value: Number) -> arb:
    return (value if type(value) is arb else arb(value)).mid()


def _operation(name: str) -> Callable[[Number, Number], Number]:
    """A ball's radius is only its rounding error here, so every choice goes by its midpoint."""
    exact = RATIONALS[name]
    enclosed = BALLS[name]

    def compute(a: Number, b: Number) -> Number:
        if type(a) is fmpq and type(b) is fmpq and (known := exact(a, b)) is not None:
            return known
        if name in JUMPS:
            value = points(name, _middle(a), _middle(b))
            return value.fmpq() if abs(value) < OVERFLOW else value
        value = enclosed(a if type(a) is arb else arb(a), b)
        if not value.is_finite():
            return points(name, _middle(a), _middle(b))
        return a if name == "div" and type(a) is fmpq and not a else value

    def keep(a: Number, b: Number) -> Number:
        return fmpq(0) if (a if type(a) is fmpq else a.mid()) == 0 else b

    def extreme(a: Number, b: Number) -> Number:
        if type(a) is fmpq and type(b) is fmpq:
            return exact(a, b)
        left = _middle(a)
        right = _middle(b)
        return a if left.is_nan() or (left < right if name == "min" else left > right) else b

    return {"keep": keep, "min": extreme, "max": extreme}.get(name, compute)


PRECISE = {name: _operation(name) for name in OPERATIONS}


def precisely(name: str, a: Any, b: Any) -> Number:
    """The arithmetic."""
    return rational(a) if name == "const" else PRECISE[name](a, b)
