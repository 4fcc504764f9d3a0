"""Arithmetic on functions of the parameters, which holds all over a region.

Every division, root and branch has the region decide the sign that it rests on. A value that is no
rational function becomes a variable of its own.
"""

import math
import operator
from fractions import Fraction
from typing import Any

from flint import fmpz

from dynsys.engine.arithmetic.balls import ball, balls, fraction, precision
from dynsys.engine.arithmetic.operations import OPERATIONS
from dynsys.engine.arithmetic.positivity import Interval, Known
from dynsys.engine.arithmetic.rational_functions import Ratio
from dynsys.engine.arithmetic.rationals import on_rationals
from dynsys.engine.arithmetic.regions import GREATEST_DEGREE, ONE, Applied, Region

CONSTANT_DIGITS = 40  # of the interval around an irrational constant
_ZERO = Fraction(0)
_UNIT = Fraction(1)
# Increasing functions, with an argument and the value there.
_INCREASING = {
    "sqrt": (1, 1),
    "exp": (0, 1),
    "log": (1, 0),
    **dict.fromkeys(("tanh", "atan"), (0, 0)),
}
_BOUNDS = {
    "sqrt": Interval(_ZERO, has_low=True),
    "exp": Interval(_ZERO),
    "pow": Interval(_ZERO),
    "tanh": Interval(-_UNIT, _UNIT),
    **dict.fromkeys(("sin", "cos"), Interval(-_UNIT, _UNIT, True, True)),
}


class Functions:
    """The arithmetic. `exact` turns false if a float was taken for a multiple of π."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self.exact = True
        self._made: dict[tuple[str, str, str], Ratio] = {}
        self._constants: dict[Fraction, Ratio] = {}
        self._done: dict[tuple[str, int, int], tuple[Ratio, Ratio, Ratio]] = {}

    def __call__(self, name: str, a: Any, b: Any = None) -> Ratio:
        if name == "const":
            return self._constants.get(a) or self._constants.setdefault(a, ONE.like(a))
        b = b if OPERATIONS[name].arity > 1 else a
        # Equal coordinates hold the same objects, so each operation is done for one of them.
        key = (name, id(a), id(b))
        if key not in self._done:
            found = self.region.reduced(self._applied(name, a, b))
            self.region.spend(found.top)
            self.region.spend(found.bottom)
            self._done[key] = (found, a, b)  # which keeps those ids in use
        return self._done[key][0]

    def _applied(self, name: str, a: Ratio, b: Ratio) -> Ratio:
        region = self.region
        if name in ("add", "sub", "mul"):
            return getattr(operator, name)(a, b)
        if name == "neg":
            return -a
        if name == "div":
            if not region.sign(b):
                raise region.undecided(a)
            return a / b
        if name == "sqrt":
            return self._root(a)
        if name == "pow":
            return self._power(a, b)
        if name == "abs":
            return a if region.is_nonnegative(a) else -a
        if name == "sign":
            return ONE.like(region.sign(a))
        if name in ("min", "max"):
            return a if region.is_nonnegative(a - b) == (name == "max") else b
        if name in ("lt", "le"):
            return ONE.like(self._is_less(a, b) if name == "lt" else not self._is_less(b, a))
        if name == "eq":
            return ONE.like(not region.sign(a - b))
        if name == "keep":
            return b if region.sign(a) else a
        if name == "floor":
            if region.parameters_of(*a.names):
                raise region.undecided(a)
            whole = ONE.like(math.floor(region.value(a)))
            region.require(a - whole, Known.NONNEGATIVE)
            region.require(whole + 1 - a)
            return whole
        if name == "expm1":
            return self("exp", a) - 1
        if name == "log1p":
            return self("log", 1 + a)
        if name == "log":
            region.require(a)
        return self._variable(name, a, a)

    def _is_less(self, a: Ratio, b: Ratio) -> bool:
        is_less = self.region.side(self.region.reduced(b - a)) > 0
        self.region.require(*((b - a, Known.POSITIVE) if is_less else (a - b, Known.NONNEGATIVE)))
        return is_less

    def _root(self, a: Ratio) -> Ratio:
        """Squares are taken out, so that equal roots are one variable."""
        if not a:
            return a
        region = self.region
        content, factors = region.factors(a.top * a.bottom)
        outside = region.sign(Ratio(a.bottom)) / Ratio(a.bottom)
        inside = ONE
        for factor, power in factors:
            if power > 1:
                outside *= self("abs", Ratio(factor)) ** (power // 2)
            inside *= Ratio(factor) ** (power % 2)
        whole = content.p * content.q
        square = _square_part(abs(whole))
        outside *= Fraction(int(square), int(content.q))
        inside *= int(whole // square**2)
        region.require(inside, Known.NONNEGATIVE)
        return outside * self._variable("sqrt", inside, inside)

    def _power(self, base: Ratio, exponent: Ratio) -> Ratio:
        power = None if exponent.names else exponent.at()
        if power is not None and power.denominator <= 2 and base.names | {power.denominator} != {1}:
            if abs(power) > GREATEST_DEGREE:
                raise self.region.undecided(base)
            base = self._root(base) if power.denominator == 2 else base
            found = ONE
            for _ in range(abs(power.numerator)):
                found = self("mul", found, base)
            return found if power >= 0 else self("div", ONE, found)
        if not base - 1:
            return ONE
        if base.names or exponent.names:
            if not base:
                self.region.require(exponent)
                return base
            self.region.require(base)
        return self._variable("pow", base, exponent)

    def _variable(self, name: str, a: Ratio, b: Ratio) -> Ratio:
        region = self.region
        key = (name, repr(a), repr(b))
        if key in self._made:
            return self._made[key]
        value, is_exact = on_rationals(name, region.value(a), region.value(b))
        if value is None:
            raise region.undecided(a, b)
        if a.names or b.names:
            interval = self._interval(name, a, b)
        elif is_exact:
            return ONE.like(value)
        elif name in ("sin", "cos") and _is_quarter_turns(a.at()):
            self.exact = False
            return ONE.like(round(value))
        else:
            interval = _enclosure(name, a.at(), b.at())
        self._made[key] = region.new(Applied(name, a, b), value, interval)
        return self._made[key]

    def _interval(self, name: str, a: Ratio, b: Ratio) -> Interval:
        interval = _BOUNDS.get(name, Interval())
        known = self.region.known
        if name == "sqrt" and known(a) == Known.POSITIVE:
            interval = Interval(_ZERO)
        if name in _INCREASING:
            argument, value = _INCREASING[name]
            rise = a - argument
        elif name == "pow":
            rise = (a - 1) * b
            value = 1
        else:
            return interval
        if above := known(rise):
            interval = interval.above(Fraction(value), above == Known.NONNEGATIVE)
        elif below := known(-rise):
            interval = interval.below(Fraction(value), below == Known.NONNEGATIVE)
        return interval


def _square_part(whole: fmpz) -> fmpz:
    """A number whose square divides it."""
    found = fmpz(1)
    for factor, power in whole.factor_smooth(12):
        found *= factor.isqrt() ** power if factor.is_square() else factor ** (power // 2)
    return found


def _is_quarter_turns(angle: Fraction) -> bool:
    turns = float(angle) / (math.pi / 2) if abs(angle) < 1e6 else 0.5
    return math.isclose(turns, round(turns), rel_tol=1e-15)


def _enclosure(name: str, a: Fraction, b: Fraction) -> Interval:
    with precision(CONSTANT_DIGITS):
        value = balls(name, ball(a), ball(b))
        if not value.is_finite():
            return Interval()
        return Interval(fraction(value.lower()), fraction(value.upper()), True, True)
