"""Whether a polynomial in several variables is positive on a box, from its coefficients' signs."""

import itertools
from collections.abc import Mapping
from enum import IntEnum
from fractions import Fraction
from typing import NamedTuple

from flint import fmpq_mpoly

from dynsys.engine.arithmetic.balls import rational
from dynsys.engine.arithmetic.rational_functions import coefficients, names_in

RAISED_DEGREE = 6  # Pólya: a positive polynomial times enough of 1 + u has no negative coefficient
MOST_RAISED_TERMS = 20_000


class Known(IntEnum):
    """How much is proved of a function's values."""

    NOTHING = 0
    NONNEGATIVE = 1
    POSITIVE = 2


class Interval(NamedTuple):
    """An end is None where there is no bound."""

    low: Fraction | None = None
    high: Fraction | None = None
    has_low: bool = False
    has_high: bool = False

    @property
    def closed_ends(self) -> list[Fraction]:
        ends = ((self.low, self.has_low), (self.high, self.has_high))
        return [end for end, is_closed in ends if is_closed and end is not None]

    def above(self, end: Fraction, is_closed: bool) -> "Interval":
        if self.low is None or (end, not is_closed) > (self.low, not self.has_low):
            return self._replace(low=end, has_low=is_closed)
        return self

    def below(self, end: Fraction, is_closed: bool) -> "Interval":
        if self.high is None or (end, is_closed) < (self.high, self.has_high):
            return self._replace(high=end, has_high=is_closed)
        return self


def on_box(polynomial: fmpq_mpoly, box: Mapping[str, Interval]) -> Known:
    """Each variable's interval is mapped onto u > 0, where no term may then be negative."""
    names = names_in(polynomial)
    for name in names:
        if box[name].low is None and box[name].high is None:
            halves = (box[name].above(Fraction(0), True), box[name].below(Fraction(0), True))
            return min(on_box(polynomial, {**box, name: half}) for half in halves)
    mapped = polynomial
    for name in names:
        mapped = _onto_positives(mapped, name, box[name])
    if not (_has_no_negative_term(mapped) or _has_no_negative_term(_raised(mapped))):
        return Known.NOTHING
    # With no negative term, it vanishes at a point only if it does on that point's whole face.
    ends = {name: box[name].closed_ends for name in names if box[name].closed_ends}
    corners = (dict(zip(ends, map(rational, at))) for at in itertools.product(*ends.values()))
    vanishes = any(polynomial.subs(corner).is_zero() for corner in corners)
    return Known.NONNEGATIVE if vanishes else Known.POSITIVE


def composed(polynomial: fmpq_mpoly, name: str, top: fmpq_mpoly, bottom: fmpq_mpoly) -> fmpq_mpoly:
    """The polynomial with top/bottom for a variable, times bottom to its degree in that."""
    total = 0 * polynomial
    for power, coefficient in enumerate(reversed(coefficients(polynomial, name))):
        total = total * top + coefficient * bottom**power
    return total


def variable(like: fmpq_mpoly, name: str) -> fmpq_mpoly:
    context = like.context()
    return context.gen(context.variable_to_index(name))


def _onto_positives(polynomial: fmpq_mpoly, name: str, interval: Interval) -> fmpq_mpoly:
    u = variable(polynomial, name)
    low, high = (None if end is None else rational(end) for end in interval[:2])
    if high is None:
        return composed(polynomial, name, low + u, u**0) if low else polynomial
    if low is None:
        return composed(polynomial, name, high - u, u**0)
    return composed(polynomial, name, low + high * u, 1 + u)


def _has_no_negative_term(polynomial: fmpq_mpoly) -> bool:
    return all(coefficient > 0 for coefficient in polynomial.coeffs())


def _raised(polynomial: fmpq_mpoly) -> fmpq_mpoly:
    for name, degree in zip(polynomial.context().names(), polynomial.degrees()):
        if degree > 1 and len(polynomial) * RAISED_DEGREE < MOST_RAISED_TERMS:
            polynomial *= (1 + variable(polynomial, name)) ** RAISED_DEGREE
    return polynomial
