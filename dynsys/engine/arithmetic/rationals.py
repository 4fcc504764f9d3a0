"""Arithmetic on rationals, for as long as the values stay rational."""

import functools
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from flint import arb, fmpq

from dynsys.engine.arithmetic.balls import BALLS, ball, balls, drawn, fraction, precision, rational
from dynsys.engine.arithmetic.operations import COMPARISONS, DRAWS

LONGEST_POWER = 20_000  # bits; a longer power of a rational is not written out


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
    **{name: functools.partial(drawn, name) for name in DRAWS},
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
