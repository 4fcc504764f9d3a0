"""The positive roots of polynomials, enclosed in rationals."""

from collections.abc import Iterable
from fractions import Fraction

from flint import fmpq_mpoly

from dynsys.engine.arithmetic.balls import fraction, precision
from dynsys.engine.arithmetic.rational_functions import Ratio, univariate


def positive_roots(polynomial: fmpq_mpoly) -> list[tuple[Fraction, Fraction]]:
    """Each positive root between two rationals: equal if it is rational, else 70 digits apart."""
    found = []
    for factor, _ in univariate(polynomial).factor()[1]:
        if factor.degree() == 1:
            found.append((fraction(-factor[0] / factor[1]),) * 2)
            continue
        with precision(75):
            real = [root.real for root, _ in factor.complex_roots() if root.imag.is_zero()]
            found += [(fraction(root.lower()), fraction(root.upper())) for root in real]
    return sorted((low, high) for low, high in found if low > 0)


def positive_until(functions: Iterable[Ratio], name: str, end: Fraction) -> Fraction:
    """The greatest c ≤ end, rounded down, such that each function is positive on (0, c)."""
    for function in functions:
        end = min([end, *(low for low, _ in positive_roots(function.top * function.bottom))])
        if not end or function.at({name: end / 2}) <= 0:
            return Fraction(0)
    return end
