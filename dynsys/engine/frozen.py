"""The frozen map of a system, and its threshold. For a rule in t, that of its limit."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from dynsys.engine import algebra, expressions
from dynsys.engine.algebra import Ratio, each
from dynsys.engine.clips import Core, core_of
from dynsys.engine.family import Family, Motionless, S, derive_family
from dynsys.engine.graph import Trace
from dynsys.engine.program import record
from dynsys.engine.rule import Rule
from dynsys.engine.trace import traced_rule
from dynsys.model.errors import NotApplicable
from dynsys.model.network import Network
from dynsys.model.system import System

EDGE = 2  # w on the edge of stability
EDGE_WIDTH = 1e-10  # w this close to the edge may be on either side of it by rounding alone
LONGEST_PERIOD = 128  # of a schedule whose whole period gets a threshold


@dataclass(frozen=True)
class Threshold:
    """S*, where the frozen map first stops being Schur stable."""

    lower: Fraction | None  # S* itself if it is rational; None if the map is stable for every S
    crossing: str  # flip, fold or complex: where a multiplier meets the unit circle; or none
    exact: bool = True
    passes: bool = True  # false if the multiplier only touches the circle, and turns back

    def __float__(self) -> float:
        return math.inf if self.lower is None else float(self.lower)


@dataclass(frozen=True)
class Frozen:
    family: Family
    threshold: Threshold
    period: int = 1  # how many steps the family's matrix takes
    is_local: bool = False  # whether it holds only where the rule's clips do not act
    is_forced: bool = False  # whether it leaves out added terms that do not depend on x

    @functools.cached_property
    def matrix(self) -> np.ndarray:
        """A as a function of w = 2S/S*, which keeps the variable's name S."""
        if self.threshold.lower is None:
            raise NotApplicable("the frozen map is stable at every sharpness, so it has no edge")
        (w,) = Ratio.variables(S)
        sharpness = w * (self.threshold.lower / EDGE)
        return each(lambda entry: w.like(entry.at({S: sharpness})), self.family.matrix)


def core(system: System) -> Core:
    return system.derived("core", lambda: core_of(traced_rule(system)))


def frozen(system: System) -> Frozen:
    """An optimizer's frozen map. Raises NotApplicable, with the reason, where it has none."""

    def make() -> Frozen:
        found = frozen_from(core(system))
        if not isinstance(system.loss, Network):
            return found
        # A network runs the rule on arrays, and not its trace, so nothing is proved of it.
        return replace(found, family=replace(found.family, exact=False))

    return system.derived("frozen", make)


def frozen_or_none(system: System) -> Frozen | None:
    try:
        return frozen(system)
    except NotApplicable:
        return None


def frozen_of(traced: Trace) -> Frozen | None:
    """The same for a stored trace."""
    try:
        return frozen_from(core_of(traced.rule)) if traced.rule else None
    except NotApplicable:
        return None


def frozen_from(found: Core) -> Frozen:
    rule, period = with_values(found.rule).whole_period
    if period > LONGEST_PERIOD:
        raise NotApplicable(
            f"the rule repeats every {period:,} steps, and a threshold is derived for periods of "
            f"up to {LONGEST_PERIOD}"
        )
    try:
        family = derive_family(rule, found.watched)
    except Motionless:
        if found.guard is not None and not found.rule.program.timed:
            raise NotApplicable(
                "the rule is not linear in the gradient, except where a switch holds x still"
            ) from None
        if not found.rule.program.timed:
            raise
        raise NotApplicable("the step dies out as t grows, so its limit has no threshold") from None
    return Frozen(family, _threshold(family), period, found.guard is not None, found.is_forced)


def with_values(rule: Rule) -> Rule:
    """The rule with its parameters written in as constants."""
    inputs, outputs = rule.graph([expressions.constant(value) for value in rule.values])
    return replace(rule, program=record(inputs, [], outputs, rule.program.exact), values=())


def boundaries(characteristic: Sequence[Ratio]) -> dict[str, Any]:
    """Polynomials that vanish where a multiplier is −1, or 1, or two have the product 1."""
    root = Ratio(characteristic[0].top.context().gen(0))
    forward = sum((c * root**k for k, c in enumerate(characteristic)), 0 * root).top
    return {
        "flip": forward.subs({"root": -1}),
        "fold": forward.subs({"root": 1}),
        "complex": algebra.pair_products(characteristic).top,
    }


def _threshold(family: Family) -> Threshold:
    def is_stable(sharpness: Fraction) -> bool:
        polynomial = [c.at({S: sharpness}) for c in family.characteristic]
        return bool(algebra.all_positive(algebra.schur_margins(polynomial)))

    polynomials = boundaries(family.characteristic)
    roots = {kind: algebra.positive_roots(polynomial) for kind, polynomial in polynomials.items()}
    first = min((root for found in roots.values() for root in found), default=None)
    if not is_stable(first[0] / 2 if first else Fraction(1)):
        raise NotApplicable(
            "the frozen map is not Schur stable at small sharpness, so it has no threshold"
        )
    if first is None:
        return Threshold(None, "none")
    low, high = first
    later = [root[0] for found in roots.values() for root in found if root[0] > high]
    beyond = (high + min(later, default=high + 2)) / 2

    def changes_sign(kind: str) -> bool:
        before, after = (algebra.substitute(polynomials[kind], {S: s}) for s in (low / 2, beyond))
        return before * after < 0

    met = [kind for kind, found in roots.items() if found and found[0][0] <= high]
    crossing = next((kind for kind in met if kind != "complex" and changes_sign(kind)), met[0])
    return Threshold(low, crossing, family.exact and low == high, not is_stable(beyond))


def evaluate(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A matrix of Ratios in S at many points, in float64."""
    values = np.empty(np.shape(points) + matrix.shape)
    with np.errstate(all="ignore"):
        for index, entry in np.ndenumerate(matrix):
            values[(..., *index)] = entry.at({S: points}, float)
    return values


def planar_radius(a: Any, b: Any, c: Any, d: Any) -> Any:
    """The spectral radius of [[a, b], [c, d]], for arrays or symbols."""
    gap = ((a - d) / 2) ** 2 + b * c
    return np.where(gap < 0, np.sqrt(a * d - b * c), abs(a + d) / 2 + np.sqrt(gap))


def spectral_radius(matrices: np.ndarray) -> np.ndarray:
    """Of each matrix in a stack; NaN where one is not finite."""
    size = matrices.shape[-1]
    if size == 1:
        return abs(matrices[..., 0, 0])
    if size == 2:
        (a, b), (c, d) = np.moveaxis(matrices, (-2, -1), (0, 1))
        with np.errstate(all="ignore"):
            return planar_radius(a, b, c, d)
    finite = np.isfinite(matrices).all(axis=(-2, -1))
    radius = np.full(finite.shape, np.nan)
    radius[finite] = abs(np.linalg.eigvals(matrices[finite])).max(axis=-1)
    return radius


def side_of_edge(w: np.ndarray) -> np.ndarray:
    """1 above the edge, −1 below it, and 0 on it to within rounding or where w is NaN."""
    return (w > EDGE + EDGE_WIDTH).astype(np.int8) - (w < EDGE - EDGE_WIDTH)
