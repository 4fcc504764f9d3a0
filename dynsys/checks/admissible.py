"""The hypotheses of a certificate: a frozen family A(w), and a bound on how fast w can rise."""

from collections.abc import Collection
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from dynsys.engine.arithmetic.matrices import all_positive, characteristic, each, kernel
from dynsys.engine.arithmetic.schur import schur_margins
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.frozen.frozen_map import Frozen, require_nothing_left_out
from dynsys.engine.frozen.linear_step import S
from dynsys.engine.frozen.preconditioner_bounds import Buffers
from dynsys.engine.tracing.linearity import affine_part
from dynsys.engine.tracing.trace import Trace
from dynsys.model.errors import NotApplicable


@dataclass(frozen=True)
class Admissible:
    """A step may go from w to u if w ≥ lowest_before(u), and then z ← A(u)z."""

    frozen: Frozen
    ratio: Fraction  # p less its offset falls by at most this factor in a step
    drag: Fraction  # how much the offset slows the rise
    w_max: Fraction | None
    bounded: bool  # whether p stays bounded while x does
    buffers: tuple[int, ...]  # the states that must start at or above 0

    def lowest_before(self, u: Any, number: Any = Fraction) -> Any:
        return number(self.ratio) * u / (1 - number(self.drag) * u)

    def matrix_at(self, w: Fraction) -> np.ndarray:
        return each(lambda entry: entry.at({S: w}), self.frozen.matrix)

    @property
    def top(self) -> Fraction:
        """The highest w that a certificate has to cover."""
        return min(Fraction(EDGE), self.w_max or Fraction(EDGE))

    def converges(self, reach: Fraction, weight_at_zero: np.ndarray) -> bool:
        """Whether a function that falls for all w ≤ reach forces every run to the minimum.

        It must bound x even as w → 0; then p is bounded, w stays in a compact range, and the
        function falls geometrically.
        """
        covered = self.w_max is not None and self.w_max < EDGE and self.w_max <= reach
        return covered and self.bounded and not any(vector[0] for vector in kernel(weight_at_zero))

    def is_refuted_by(self, floats: np.ndarray) -> bool:
        """Whether a periodic sequence of w is admissible, and its product not Schur stable."""
        sequence = [Fraction(w) for w in floats]
        if not all(0 < w <= self.top and w < EDGE for w in sequence):
            return False
        if any(w < self.lowest_before(u) for w, u in zip(sequence, sequence[1:] + sequence)):
            return False
        product = self.matrix_at(sequence[0])
        for w in sequence[1:]:
            product = self.matrix_at(w) @ product
        return not all_positive(schur_margins(characteristic(product)))


def admissible(frozen: Frozen, traced: Trace, buffers: Collection[int]) -> Admissible:
    """For a marked rule whose states numbered in `buffers` start at or above 0."""
    assert traced.loss is not None and traced.rule is not None
    frozen.require_derived()
    rule, period = traced.rule.marked.with_values().whole_period
    if period > 1:
        raise NotApplicable(
            f"the rule repeats only every {period:,} steps, and p moves within them"
        )
    if frozen.needs_positive_p:
        raise NotApplicable("no bound was found on how fast the preconditioner can fall")
    require_nothing_left_out(frozen, frozen.family.is_rescaled)
    quadratic = affine_part(traced.loss, traced.values, slice(1, None))
    if quadratic is None:
        raise NotApplicable(
            "the loss is not quadratic, so the frozen map changes with x as well as p"
        )
    if len(quadratic[1]) > 1:
        raise NotApplicable("a rule with a preconditioner is certified in one dimension only")
    if quadratic[1].any() and not frozen.family.sees_only_gradient:
        raise NotApplicable(
            "the rule uses x itself and the minimum is not at 0, so its rest point moves with p"
        )
    if not (frozen.family.exact and traced.loss.exact):
        raise NotApplicable("the frozen map has irrational or rounded constants")
    curvature = quadratic[0].item()
    shift = frozen.family.shifts.item()
    if curvature + shift <= 0:
        raise NotApplicable("the curvature is not positive")
    if frozen.threshold.lower is None:
        raise NotApplicable(
            "the frozen map is stable at every sharpness, so there is no edge to measure w by"
        )
    guarantees = Buffers(rule, buffers)
    fall = guarantees.fall()
    unit = EDGE * (curvature + shift) / frozen.threshold.lower  # w = unit/p
    w_max = unit / fall.least if fall.least else None
    drag = (1 - fall.ratio) * fall.offset / unit
    bounded = guarantees.bounded_with_x(curvature)
    return Admissible(
        frozen, fall.ratio, drag, w_max, bounded, tuple(sorted(guarantees.nonnegative))
    )
