"""The hypotheses of a certificate: a frozen family A(w), and a bound on how fast w can rise."""

import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb_mat, arb_poly

from dynsys.checks.decoupling import Modes, decouple
from dynsys.engine.arithmetic.balls import ball, precision
from dynsys.engine.arithmetic.matrices import (
    all_positive,
    characteristic,
    each,
    kernel,
    ordered_product,
)
from dynsys.engine.arithmetic.rational_functions import univariate
from dynsys.engine.arithmetic.schur import schur_margins
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.frozen.frozen_map import Frozen, require_nothing_left_out
from dynsys.engine.frozen.linear_step import S
from dynsys.engine.frozen.preconditioner_bounds import Buffers
from dynsys.engine.tracing.trace import Trace
from dynsys.model.errors import NotApplicable

LONGEST_EXACT = 30  # a longer sequence's product is taken in balls


@dataclass(frozen=True)
class Admissible:
    """In each mode, a step may go from w to u if w ≥ lowest_before(u), and then z ← A(u)z."""

    frozen: Frozen
    ratio: Fraction  # p less its offset falls by at most this factor in a step
    drag: Fraction  # how much the offset slows the rise
    w_max: Fraction | None
    bounded: bool  # whether the modes describe every step of all x, and p is bounded while x is
    buffers: tuple[int, ...]  # the states that must start at or above 0
    modes: Modes
    ceilings: tuple[float, ...]  # above the eigenvalues of each coupled block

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
        if not sequence or not all(0 < w <= self.top and w < EDGE for w in sequence):
            return False
        if any(w < self.lowest_before(u) for w, u in zip(sequence, sequence[1:] + sequence)):
            return False
        if len(sequence) <= LONGEST_EXACT:
            product = ordered_product([self.matrix_at(w) for w in sequence])
            return not all_positive(schur_margins(characteristic(product)))
        with precision(200):
            polynomial = ordered_product(self._in_balls(sequence), operator.mul).charpoly()
            return all_positive(schur_margins(polynomial.coeffs())) is False

    def _in_balls(self, sequence: Sequence[Fraction]) -> list[arb_mat]:
        """A(w) at each w."""
        size = len(self.frozen.matrix)
        entries = [
            (arb_poly(univariate(entry.top)), arb_poly(univariate(entry.bottom)))
            for entry in self.frozen.matrix.flat
        ]
        return [
            arb_mat(size, size, [top(w) / bottom(w) for top, bottom in entries])
            for w in map(ball, sequence)
        ]


def admissible(
    frozen: Frozen,
    traced: Trace,
    buffers: Collection[int],
    propose_ceilings: Callable[[Modes], Sequence[float]],
) -> Admissible:
    """For a marked rule whose states numbered in `buffers` start at or above 0.

    `propose_ceilings` gives a bound on the eigenvalues of each coupled block, which is checked.
    """
    assert traced.rule is not None
    frozen.require_derived()
    rule, period = traced.rule.marked.with_values().whole_period
    if period > 1:
        raise NotApplicable(
            f"the rule repeats only every {period:,} steps, and p moves within them"
        )
    if frozen.needs_positive_p:
        raise NotApplicable("no bound was found on how fast the preconditioner can fall")
    # Clips are no obstacle, since the claim is then only about steps in which none acts.
    require_nothing_left_out(replace(frozen, has_clips=False), frozen.family.is_rescaled)
    if frozen.has_clips:  # where they have acted, a rule may differ from its marked form
        buffers = Buffers(traced.rule.with_values().whole_period[0], buffers).nonnegative
    modes = decouple(frozen.family, rule, traced)
    if not frozen.family.exact:
        raise NotApplicable("the frozen map has irrational or rounded constants")
    if frozen.threshold.lower is None:
        raise NotApplicable(
            "the frozen map is stable at every sharpness, so there is no edge to measure w by"
        )
    guarantees = Buffers(rule, buffers)
    falls = guarantees.falls(block.coordinates[0] for block in modes.blocks)
    ceilings = tuple(propose_ceilings(modes))
    # In each block w ≤ unit/p. One P(w) serves every mode, so the weakest bounds count.
    units = [EDGE * top / frozen.threshold.lower for top in modes.tops(ceilings)]
    ratio = min(fall.ratio for fall in falls)
    drag = (1 - ratio) * min(fall.offset / unit for fall, unit in zip(falls, units))
    least = min(fall.least / unit for fall, unit in zip(falls, units))
    is_whole = not (modes.left_out or frozen.has_clips)
    return Admissible(
        frozen,
        ratio,
        drag,
        1 / least if least else None,
        is_whole and guarantees.bounded_with_x(modes.curvatures),
        tuple(sorted(guarantees.nonnegative)),
        modes,
        ceilings,
    )
