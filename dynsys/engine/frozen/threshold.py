"""The sharpness S* at which a frozen family stops being Schur stable."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from flint import fmpq_mpoly

from dynsys.engine.arithmetic.balls import fraction, rational
from dynsys.engine.arithmetic.matrices import all_positive
from dynsys.engine.arithmetic.rational_functions import Ratio, univariate
from dynsys.engine.arithmetic.roots import positive_roots
from dynsys.engine.arithmetic.schur import pair_products, schur_margins
from dynsys.engine.frozen.family import Family
from dynsys.model.errors import NotApplicable

GREATEST = 10**308
CROSSINGS = {
    "flip": "a multiplier passes −1 (a flip)",
    "fold": "a multiplier passes +1 (a fold)",
    "complex": "a complex pair leaves the unit circle",
}


@dataclass(frozen=True)
class Threshold:
    """S*, where the frozen map first stops being Schur stable."""

    lower: Fraction | None  # S* itself if it is rational; None if the map is stable for every S
    crossing: str  # flip, fold or complex: where a multiplier meets the unit circle; or none
    exact: bool = True
    passes: bool = True  # false if the multiplier only touches the circle, and turns back

    def __float__(self) -> float:
        return math.inf if self.lower is None else float(self.lower)


def boundaries(characteristic: Sequence[Ratio]) -> dict[str, fmpq_mpoly]:
    """Polynomials that vanish where a multiplier is −1, or 1, or two have the product 1."""
    root = Ratio(characteristic[0].top.context().gen(0))
    forward = sum((c * root**k for k, c in enumerate(characteristic)), 0 * root).top
    return {
        "flip": forward.subs({"root": -1}),
        "fold": forward.subs({"root": 1}),
        "complex": pair_products(characteristic).top,
    }


def _at(polynomial: fmpq_mpoly, sharpness: Fraction) -> Fraction:
    return fraction(univariate(polynomial)(rational(sharpness)))


def threshold_of(family: Family) -> Threshold:
    def is_stable(sharpness: Fraction) -> bool:
        polynomial = [
            _at(c.top, sharpness) / _at(c.bottom, sharpness) for c in family.characteristic
        ]
        return bool(all_positive(schur_margins(polynomial)))

    polynomials = boundaries(family.characteristic)
    roots = {
        kind: list(itertools.islice(positive_roots(polynomial), 2))
        for kind, polynomial in polynomials.items()
    }
    first = min((root for found in roots.values() for root in found), default=None)
    if not is_stable(first[0] / 2 if first else Fraction(1)):
        raise NotApplicable(
            "the frozen map is not Schur stable at small sharpness, so it has no threshold"
        )
    if first is None:
        return Threshold(None, "none")
    low, high = first
    if high > GREATEST:
        raise NotApplicable("its threshold is beyond the range of float64")
    later = [root[0] for found in roots.values() for root in found if root[0] > high]
    beyond = (high + min(later, default=high + 2)) / 2

    def changes_sign(kind: str) -> bool:
        before, after = (_at(polynomials[kind], s) for s in (low / 2, beyond))
        return before * after < 0

    met = [kind for kind, found in roots.items() if found and found[0][0] <= high]
    crossing = next((kind for kind in met if kind != "complex" and changes_sign(kind)), met[0])
    return Threshold(low, crossing, family.exact and low == high, not is_stable(beyond))
