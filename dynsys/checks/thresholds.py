"""A threshold and a cone, checked on the frozen family by Schur and Cohn's test and by signs."""

from fractions import Fraction

import numpy as np

from dynsys.engine.arithmetic.matrices import all_positive
from dynsys.engine.arithmetic.rational_functions import Ratio
from dynsys.engine.arithmetic.roots import positive_roots, positive_until
from dynsys.engine.arithmetic.schur import schur_margins
from dynsys.engine.frozen.family import Family
from dynsys.engine.frozen.linear_step import S
from dynsys.engine.frozen.threshold import Threshold

NEAR = Fraction(1, 10**50)  # an irrational threshold is known to within this share


def threshold_holds(family: Family, threshold: Threshold) -> bool:
    """Whether the family is Schur stable below S*, and then leaves as the threshold says."""
    polynomial = family.characteristic
    end = threshold.lower
    if not family.exact:
        return False
    if end is None:
        return all(
            _keeps_sign_from(-margin, Fraction(0), strictly=True)
            for margin in schur_margins(polynomial)
        )
    reach = positive_until(schur_margins(polynomial), S, 2 * end)
    if abs(reach - end) > NEAR * end:
        return False
    beyond = [c.at({S: end * (1 + NEAR)}) for c in polynomial]
    if bool(all_positive(schur_margins(beyond))) == threshold.passes:
        return False

    def meets(multiplier: int) -> bool:
        value = sum((c * multiplier**k for k, c in enumerate(polynomial)), 0 * polynomial[0])
        return any(abs(low - end) <= NEAR * end for low, _ in positive_roots(value.top))

    if threshold.crossing == "complex":  # some multiplier is on the circle, and none is ±1
        return not (meets(-1) or meets(1))
    return meets({"flip": -1, "fold": 1}[threshold.crossing])


def cone_holds(matrix: np.ndarray, covector: np.ndarray, start: Fraction) -> bool:
    """Whether A(w) keeps x·h > 0, where h = covector·z, at every w above `start`.

    In the coordinates (x, h) no entry of A may be positive, and no row may vanish.
    """
    own, other = covector
    basis = np.array([[Fraction(1), Fraction(0)], [own, other]])
    inverse = np.array([[Fraction(1), Fraction(0)], [-own / other, 1 / other]])
    return all(
        all(_keeps_sign_from(entry, start) for entry in row)
        and _keeps_sign_from(row[0] + row[1], start, strictly=True)
        for row in basis @ matrix @ inverse
    )


def _keeps_sign_from(function: Ratio, start: Fraction, strictly: bool = False) -> bool:
    """Whether it is negative everywhere above `start`, or else is 0 and that is allowed."""
    if not function:
        return not strictly
    roots = list(positive_roots(function.top * function.bottom))
    return all(high <= start for _, high in roots) and function.at({S: start + 1}) < 0
