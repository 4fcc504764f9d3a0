"""Proving that a polynomial is positive all over a region, from its box and its conditions."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from flint import fmpq_mpoly

from dynsys.engine.arithmetic.balls import rational
from dynsys.engine.arithmetic.positivity import Known, composed, on_box, variable
from dynsys.engine.arithmetic.rational_functions import Ratio, coefficients, names_in

if TYPE_CHECKING:
    from dynsys.engine.arithmetic.regions import Region

DEPTH = 3  # how many conditions and roots one proof may use
SLACK = "slack"  # the variable that says by how much a condition holds


class Condition(NamedTuple):
    polynomial: fmpq_mpoly
    known: Known


class Prover:
    """For a region as it stands. What is negative at its point is not even tried."""

    def __init__(self, region: "Region") -> None:
        self.region = region
        self._proofs: dict[tuple[str, int], Known] = {}

    def of_product(self, polynomial: fmpq_mpoly, depth: int = DEPTH) -> Known:
        if polynomial.is_zero():
            return Known.NONNEGATIVE
        if self.region.side_of(polynomial) < 0:
            return Known.NOTHING
        content, factors = self.region.factors(polynomial)
        sign = 1 if content > 0 else -1
        found = Known.POSITIVE
        for factor, power in factors:
            known, side = max((self.of_factor(side * factor, depth), side) for side in (1, -1))
            found = min(found, known if power % 2 else max(known, Known.NONNEGATIVE))
            sign *= side**power
            if not found:
                break
        return found if sign > 0 else Known.NOTHING

    def of_factor(self, factor: fmpq_mpoly, depth: int = DEPTH) -> Known:
        side = self.region.side_of(factor)
        if side < 0:
            return Known.NOTHING
        key = (str(factor), depth)
        if key not in self._proofs:
            found = Known.NOTHING
            for known in self._attempts(factor, depth):
                found = max(found, known)
                if found > side:
                    break
            self._proofs[key] = found
        return self._proofs[key]

    def _attempts(self, factor: fmpq_mpoly, depth: int) -> Iterator[Known]:
        # On the box it is written out with every power of every variable.
        self.region.spend(factor, math.prod(int(degree) + 1 for degree in factor.degrees()) // 4)
        yield from (known for polynomial, known in self.region.conditions if polynomial == factor)
        yield on_box(factor, self.region.box)
        if not depth:
            return
        names = names_in(factor)
        for name in names:  # √β − β has the factor √β, once β is written as a square
            square = self.region.squares.get(name)
            if square is not None and str(square) in names:
                root = variable(factor, name)
                yield self.of_product(composed(factor, str(square), root**2, root**0), depth)
        for condition in self.region.conditions:
            for name in names_in(condition.polynomial):
                if name in names:
                    yield self._by_condition(factor, condition, name, depth - 1)
        for name in names:
            if (square := self.region.squares.get(name)) is not None:
                yield self._by_squaring(factor, name, square, depth - 1)

    def _by_condition(self, factor: fmpq_mpoly, given: Condition, name: str, depth: int) -> Known:
        """A condition that is linear in a variable gives that a further end, beside its box's."""
        offset, slope, *higher = coefficients(given.polynomial, name)
        side = self.region.side_of(slope)
        if higher or self.of_product(side * slope, depth) != Known.POSITIVE:
            return Known.NOTHING
        # The slack is 0 where the condition fails, and infinite at the interval's other end.
        slack = variable(factor, SLACK)
        low, high, has_low, has_high = self.region.box[name]
        end, is_closed = (high, has_high) if side > 0 else (low, has_low)
        top = side * (slack - offset)
        bottom = side * slope
        if end is not None:
            top = side * (rational(end) * slope * slack - offset)
            bottom *= 1 + slack
        parts = []
        solved = coefficients(composed(factor, name, top, bottom), SLACK)
        for part in solved:
            parts.append(self.of_product(part, depth))
            if not parts[-1]:
                return Known.NOTHING
        found = max(parts) if given.known == Known.POSITIVE else parts[0]
        if is_closed and end is not None:
            at_end = factor.subs({name: rational(end)})
            return min(found, max(self.of_product(at_end, depth), Known.NONNEGATIVE))
        return found

    def _by_squaring(self, factor: fmpq_mpoly, name: str, square: fmpq_mpoly, depth: int) -> Known:
        """a + b√square has the sign of the larger term."""
        a, b, *_ = *coefficients(with_square(factor, name, square), name), 0 * factor, 0 * factor
        of_a, of_b = (self.of_product(part, depth) for part in (a, b))
        if of_a == Known.POSITIVE and of_b:
            return of_a
        excess = self.region.reduced(Ratio(a * a - b * b * square)).top
        return max(
            min(of_a, of_b, Known.NONNEGATIVE),
            of_a and self.of_product(excess, depth),
            of_b and self.of_product(-excess, depth),
        )


def with_square(polynomial: fmpq_mpoly, name: str, square: fmpq_mpoly) -> fmpq_mpoly:
    """With `square` for each square of a variable."""
    root = variable(polynomial, name)
    parts = enumerate(coefficients(polynomial, name))
    return sum((c * square ** (k // 2) * root ** (k % 2) for k, c in parts), 0 * root)
