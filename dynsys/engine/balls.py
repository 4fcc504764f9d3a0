"""Arithmetic on Arb numbers: balls for proofs, their midpoints for high precision."""

import math
import operator
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

from flint import arb, ctx, fmpq

from dynsys.engine.operations import COMPARISONS, on_floats

ZERO, ONE, NAN = arb(0), arb(1), arb.nan()
MAX_DIGITS = 100_000
LONGEST_POWER = 20_000  # bits; a longer power of a rational is not written out

_precision_is_set = threading.RLock()


@contextmanager
def precision(digits: int) -> Iterator[None]:
    """A context in which Arb works with this many decimal digits.

    Arb has one precision for the whole process, so threads take turns.
    """
    with _precision_is_set, ctx.workprec(math.ceil(digits * math.log2(10)) + 4):
        yield


def rational(value: Fraction) -> fmpq:
    return fmpq(value.numerator, value.denominator)


def ball(value: Fraction) -> arb:
    return arb(rational(value))


def fraction(value: arb | fmpq) -> Fraction:
    """A rational, or a ball's midpoint, exactly."""
    value = value.mid().fmpq() if isinstance(value, arb) else value
    return Fraction(int(value.p), int(value.q))


def _decide(holds: bool, fails: bool) -> arb:
    return ONE if holds else ZERO if fails else NAN


def _power(a: arb, b: arb) -> arb:
    return ZERO if a.is_zero() and b > 0 else a**b


def _sign(a: arb, _: arb) -> arb:
    return ZERO if a.is_zero() else 2 * _decide(a > 0, a < 0) - 1


def _floor(a: arb, _: arb) -> arb:
    floor = a.floor()
    return floor if floor.is_exact() or a.is_exact() else NAN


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
    "lt": lambda a, b: _decide(a < b, a >= b),
    "le": lambda a, b: _decide(a <= b, a > b),
    "eq": lambda a, b: _decide(a == b, a != b),
    "keep": lambda a, b: ZERO if a.is_zero() else b if a != 0 else NAN,
}


def _method(name: str) -> Callable[[arb, arb], arb]:
    method = getattr(arb, name)
    return lambda a, _: method(a)


BALLS |= {
    name: _method(name)
    for name in ("sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "atan")
}


def balls(name: str, a: Any, b: Any) -> arb:
    """Enclosures. The result is NaN if the balls reach a pole or lie across a jump."""
    return BALLS[name](a, b)


def points(name: str, a: Any, b: Any) -> arb:
    """Floating point at the working precision, with NumPy's infinities and NaN."""
    value = BALLS[name](a, b)
    if value.is_finite():
        return value.mid()
    if name == "keep":
        return b
    if name in ("min", "max") and not (a.is_nan() or b.is_nan()):
        return a if (a < b) == (name == "min") else b
    special = on_floats(name, float(a), float(b))
    # A finite value here would be float64's guess at a number that has none.
    is_exact = name in COMPARISONS or not (
        a.is_finite() and b.is_finite() and math.isfinite(special)
    )
    return arb(float(special)) if is_exact else NAN


def _rational_root(a: fmpq, _: fmpq) -> fmpq | None:
    root = fmpq(abs(a.p).isqrt(), a.q.isqrt())
    return root if root * root == a else None


def _rational_power(a: fmpq, b: fmpq) -> fmpq | None:
    if b.q != 1:
        return a if a == 1 or (a == 0 and b > 0) else None
    if (a == 0 and b < 0) or (a.height_bits() - 1) * abs(b) > LONGEST_POWER:
        return None
    return a ** int(b.p if a.height_bits() > 1 else b.p and 2 - b.p % 2)


def _only_at(argument: int, value: int) -> Callable[[fmpq, fmpq], fmpq | None]:
    return lambda a, _: fmpq(value) if a == argument else None


# Each gives None where its value is not rational, or where it has none.
RATIONALS: dict[str, Callable[[Any, Any], fmpq | None]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": lambda a, b: a / b if b else None,
    "neg": lambda a, _: -a,
    "sqrt": _rational_root,
    "pow": _rational_power,
    "abs": lambda a, _: abs(a),
    "sign": lambda a, _: fmpq((a > 0) - (a < 0)),
    "floor": lambda a, _: fmpq(a.floor()),
    "min": min,
    "max": max,
    "lt": lambda a, b: fmpq(int(a < b)),
    "le": lambda a, b: fmpq(int(a <= b)),
    "eq": lambda a, b: fmpq(int(a == b)),
    "keep": lambda a, b: b if a else a,
    "log": _only_at(1, 0),
    **dict.fromkeys(("exp", "cos"), _only_at(0, 1)),
    **dict.fromkeys(("expm1", "log1p", "sin", "tanh", "atan"), _only_at(0, 0)),
}


def rationals_or_balls(name: str, a: Any, b: Any) -> fmpq | arb:
    """Exact values for as long as they are rational, and enclosures from then on."""
    if name == "const":
        return rational(a)
    if type(a) is fmpq and type(b) is fmpq and (value := RATIONALS[name](a, b)) is not None:
        return value
    if name == "keep" and type(a) is fmpq:
        return b if a else a
    if name in ("min", "max") and (a < b or b < a):
        return a if (a < b) == (name == "min") else b
    value = BALLS[name](arb(a), arb(b))
    return value.fmpq() if name in (*COMPARISONS, "sign") and value.is_finite() else value


def on_rationals(name: str, a: Fraction, b: Fraction) -> tuple[Fraction | None, bool]:
    """An operation's value (None if it has none), and whether that is exact or to 70 digits."""
    if (value := RATIONALS[name](rational(a), rational(b))) is not None:
        return fraction(value), True
    with precision(75):
        value = balls(name, ball(a), ball(b))
        if not value.is_finite() or abs(value.mid().man_exp()[1]) > 100_000:
            return None, True
        return fraction(value), value.is_exact()
