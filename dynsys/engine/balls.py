"""Arithmetic on Arb numbers: balls for proofs, their midpoints for high precision."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from flint import arb, ctx, fmpq

from dynsys.model.errors import NotApplicable

ZERO, ONE, NAN = arb(0), arb(1), arb.nan()
MAX_DIGITS = 100_000


class Kink(NotApplicable):
    """A ball lies across a point where the map switches from one formula to another."""


def precision(digits: int) -> Any:
    """A context in which Arb works with this many decimal digits."""
    return ctx.workprec(math.ceil(digits * math.log2(10)) + 4)


def rational(value: Fraction) -> fmpq:
    return fmpq(value.numerator, value.denominator)


def ball(value: Fraction) -> arb:
    return arb(rational(value))


def fraction(value: arb | fmpq) -> Fraction:
    """A rational, or a ball's midpoint, exactly."""
    value = value.mid().fmpq() if isinstance(value, arb) else value
    return Fraction(int(value.p), int(value.q))


def _decide(holds: bool, fails: bool, a: arb, b: arb) -> arb:
    if holds or fails:
        return ONE if holds else ZERO
    if a.is_finite() and b.is_finite():
        raise Kink("the map has a kink or a jump here")
    return NAN


def _power(a: arb, b: arb) -> arb:
    return ZERO if a.is_zero() and b > 0 else a**b


def _sign(a: arb, _: arb) -> arb:
    return ZERO if a.is_zero() else 2 * _decide(a > 0, a < 0, a, a) - 1


def _floor(a: arb, _: arb) -> arb:
    floor = a.floor()
    return floor * _decide(floor.is_exact() or a.is_exact(), False, a, a)


BALLS: dict[str, Callable[[Any, Any], arb]] = {
    "const": lambda a, _: ball(a),
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": lambda a, _: -a,
    "pow": _power,
    "abs": lambda a, _: abs(a),
    "sign": _sign,
    "floor": _floor,
    "min": arb.min,
    "max": arb.max,
    "lt": lambda a, b: _decide(a < b, a >= b, a, b),
    "le": lambda a, b: _decide(a <= b, a > b, a, b),
    "eq": lambda a, b: _decide(a == b, a != b, a, b),
    "keep": lambda a, b: ZERO if a.is_zero() else b * _decide(a != 0, False, a, a),
}


def _method(name: str) -> Callable[[arb, arb], arb]:
    method = getattr(arb, name)
    return lambda a, _: method(a)


BALLS |= {
    name: _method(name)
    for name in ("sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "atan")
}


def balls(name: str, a: Any, b: Any) -> arb:
    """Enclosures. A comparison that the balls cannot decide raises `Kink`."""
    return BALLS[name](a, b)


def points(name: str, a: Any, b: Any) -> arb:
    """Floating point at the working precision."""
    value = BALLS[name](a, b)
    return value.mid() if value.is_finite() else NAN


_EXACT: dict[str, Callable[[Fraction, Fraction], Any]] = {
    "const": lambda a, _: a,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": lambda a, _: -a,
    "abs": lambda a, _: abs(a),
    "sign": lambda a, _: (a > 0) - (a < 0),
    "floor": lambda a, _: math.floor(a),
    "min": min,
    "max": max,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "keep": lambda a, b: b if a else 0,
}


def on_rationals(name: str, a: Fraction, b: Fraction) -> tuple[Fraction | None, bool]:
    """An operation's value (None if it has none), and whether that is exact or to 70 digits."""
    try:
        if name in _EXACT:
            return Fraction(_EXACT[name](a, b)), True
        if name == "pow" and b.denominator == 1 and abs(b) <= 1000:
            return a**b.numerator, True
    except ZeroDivisionError:
        return None, True
    if name == "sqrt" and a >= 0:
        root = Fraction(math.isqrt(a.numerator), math.isqrt(a.denominator))
        if root * root == a:
            return root, True
    with precision(75):
        value = balls(name, ball(a), ball(b))
        if not value.is_finite() or abs(value.mid().man_exp()[1]) > 100_000:
            return None, True
        return fraction(value), value.is_exact()
