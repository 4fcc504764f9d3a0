"""Arithmetic on Arb numbers: balls for proofs, their midpoints for high precision."""

import functools
import math
import operator
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

from flint import arb, ctx, fmpq

from dynsys.engine.arithmetic.operations import COMPARISONS, DRAWS, on_floats
from dynsys.model.values import exact

ZERO = arb(0)
ONE = arb(1)
NAN = arb.nan()
MAX_DIGITS = 100_000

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


def drawn(name: str, a: arb | fmpq, b: arb | fmpq) -> fmpq:
    """A draw is its float64 exactly, and an entry of data is the decimal that it stands for."""
    value = DRAWS[name](float(a), float(b))
    return _decimal(value) if name == "entry" else fmpq(*value.as_integer_ratio())


@functools.lru_cache(maxsize=2**16)
def _decimal(value: float) -> fmpq:
    return rational(exact(value))


def _draw(name: str) -> Callable[[arb, arb], arb]:
    return lambda a, b: arb(drawn(name, a, b)) if a.is_exact() and b.is_exact() else NAN


BALLS |= {name: _draw(name) for name in DRAWS}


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
