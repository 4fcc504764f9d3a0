"""The positive roots of polynomials, enclosed in rationals."""

import heapq
import itertools
from collections.abc import Iterable, Iterator
from fractions import Fraction

from flint import fmpq, fmpq_mpoly, fmpz_poly

from dynsys.engine.arithmetic.balls import fraction
from dynsys.engine.arithmetic.rational_functions import Ratio, univariate

Enclosure = tuple[Fraction, Fraction]
BITS = 245


def positive_roots(polynomial: fmpq_mpoly) -> Iterator[Enclosure]:
    """Each positive root between two rationals: equal if it is rational, else 70 digits apart.

    They come in order, and each is found only when it is asked for.
    """
    factors = univariate(polynomial).numer().factor()[1]
    return heapq.merge(*(_of_irreducible(factor) for factor, _ in factors))


def _of_irreducible(polynomial: fmpz_poly) -> Iterator[Enclosure]:
    """By bisection with Descartes' rule of signs. No root of a higher degree than 1 is rational."""
    coefficients = polynomial.coeffs()
    degree = polynomial.degree()
    if degree == 1:
        root = fraction(fmpq(-coefficients[0], coefficients[1]))
        yield from [(root, root)] if root > 0 else []
        return
    # Fujiwara's bound on the roots' size, as a power of two.
    leading = coefficients[-1].bit_length() - 1
    octaves = 2 + max(
        (c.bit_length() - leading) // (degree - k) for k, c in enumerate(coefficients[:-1]) if c
    )
    bound = fmpq(2) ** max(octaves, 0)
    # Each polynomial has, between 0 and 1, the roots that this one has in its interval.
    waiting = [(polynomial(fmpz_poly([0, bound.p])), fmpq(0), bound)]
    while waiting:
        local, low, high = waiting.pop()
        moved = fmpz_poly(local.coeffs()[::-1])(fmpz_poly([1, 1]))
        signs = [c > 0 for c in moved.coeffs() if c]
        changes = sum(a != b for a, b in itertools.pairwise(signs))
        if changes == 1:
            yield _narrowed(polynomial, low, high)
        elif changes:
            left = fmpz_poly([c << (degree - k) for k, c in enumerate(local.coeffs())])
            left //= left.content()
            middle = (low + high) / 2
            waiting += [(left(fmpz_poly([1, 1])), middle, high), (left, low, middle)]


def _narrowed(polynomial: fmpz_poly, low: fmpq, high: fmpq) -> Enclosure:
    is_rising = polynomial(high) > 0
    while (high - low) * 2**BITS > low:
        middle = (low + high) / 2
        if (polynomial(middle) > 0) == is_rising:
            high = middle
        else:
            low = middle
    return fraction(low), fraction(high)


def positive_until(functions: Iterable[Ratio], name: str, end: Fraction) -> Fraction:
    """The greatest c ≤ end, rounded down, such that each function is positive on (0, c)."""
    for function in functions:
        first, _ = next(positive_roots(function.top * function.bottom), (end, end))
        end = min(end, first)
        if not end or function.at({name: end / 2}) <= 0:
            return Fraction(0)
    return end
