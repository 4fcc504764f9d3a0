"""The quantity that is bounded along orbits, and the regimes that a step from a cell may be in."""

from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dynsys.checks.thresholds import threshold_holds
from dynsys.engine.arithmetic.matrices import characteristic
from dynsys.engine.arithmetic.schur import schur_margins
from dynsys.engine.frozen.cone import Cone, cone_of, height
from dynsys.engine.frozen.edge import EDGE, EDGE_WIDTH
from dynsys.engine.frozen.frozen_map import Frozen, frozen_of
from dynsys.engine.frozen.regimes import (
    ALIGNED,
    MAP_REGIMES,
    MISALIGNED,
    ON_EDGE,
    SUBCRITICAL,
    SUPERCRITICAL,
)
from dynsys.engine.kernels.boxes import widened
from dynsys.engine.tracing.symbols import Symbolic, Symbols, is_zero, vector
from dynsys.engine.tracing.trace import Trace
from dynsys.model.errors import NotApplicable

NEAR = 2 * EDGE_WIDTH  # beyond this distance from an edge, no rounding puts a step on it
LARGEST_FOR_REGIMES = 4  # entries of a plain map's state


class Reading(NamedTuple):
    """For each cell."""

    low: np.ndarray
    high: np.ndarray
    regimes: np.ndarray  # a bit for each label that is possible


class Measures:
    """w where it is proved to be defined at every state, and else the state's first entry."""

    def __init__(self, graph: Trace) -> None:
        self.traced = graph.autonomous
        self.frozen = _proved_frozen_map(graph)
        self.cone: Cone | None = None
        self.labels: tuple[str, ...] = ()
        if self.frozen:
            with suppress(NotApplicable):
                self.cone = cone_of(self.frozen)
            sides = (MISALIGNED, ALIGNED) if self.cone else ()
            self.labels = (SUBCRITICAL, ON_EDGE, *sides, SUPERCRITICAL)
        elif graph.loss is None and not graph.timed and graph.size <= LARGEST_FOR_REGIMES:
            self.labels = MAP_REGIMES

    def written(self, z: Symbols) -> list[Symbolic]:
        """A bound from below and one from above, and then numbers whose signs decide the regime."""
        if self.frozen:
            return self._of_optimizer(self.frozen, z)
        return [z[0], z[0], *(self._schur_tests(z) if self.labels else ())]

    def _of_optimizer(self, frozen: Frozen, z: Symbols) -> list[Symbolic]:
        """As in a run, w belongs to the state that the step leads to."""
        traced = self.traced
        family = frozen.family
        following, p = traced.step(z, 0, traced.values)
        x = following[: len(p)]
        hessian = traced.hessian(x, traced.values).reshape(len(x), len(x))
        divisors = (p if family.marked else vector([1] * len(x))) / family.gains
        sharpness = _top_eigenvalue(hessian + np.diag(family.shifts), divisors)
        assert frozen.threshold.lower
        found = [*(end * (EDGE / frozen.threshold.lower) for end in sharpness), np.min(divisors)]
        if self.cone and len(x) == 1 and family.sees_only_gradient:
            shift = family.shifts[0]
            curvature = hessian[0, 0] + shift
            distance = (traced.loss_at(x, traced.values).gradient[0] + shift * x[0]) / curvature
            buffer = following[traced.layout.entries(family.states[1])[0]]
            buffer = buffer * family.strands[0].units[1].at() / curvature ** family.powers[1]
            found += [distance, height(self.cone.covector, distance, buffer)]
        return found

    def _schur_tests(self, z: Symbols) -> list[Symbolic]:
        """All margins just inside the unit circle; then three signs just outside it."""
        size = len(z)
        matrix = self.traced.linearised(z, self.traced.values)[size:].reshape(size, size)
        inner, outer = (characteristic(matrix / (1 + Fraction(gap))) for gap in (-NEAR, NEAR))
        at_minus_one = sum(value * (-1) ** k for k, value in enumerate(reversed(outer)))
        return [*schur_margins(inner), sum(outer), at_minus_one, 1 - abs(outer[0])]

    def read(self, ends: np.ndarray) -> Reading:
        """From the enclosures of what `written` gave."""
        low, high = ends[0, 0], ends[1, 1]
        least, greatest = ends[:, 2:]
        possible: dict[str, np.ndarray] = {}
        if self.frozen:
            # One float more covers an irrational S*, which is known to 50 digits.
            low, high = np.where(least[0] > 0, widened(low, high), [[-np.inf], [np.inf]])
            possible = _optimizer_regimes(low, high, least[1:], greatest[1:])
        elif self.labels:
            contracts = (least[:-3] > 0).all(axis=0)
            expands = (greatest[-3:] < 0).any(axis=0)
            possible = dict(zip(MAP_REGIMES, (~expands, ~expands & ~contracts, ~contracts)))
        regimes = np.zeros(len(low), np.uint8)
        for bit, label in enumerate(self.labels):
            regimes |= possible[label].astype(np.uint8) << bit
        return Reading(low, high, regimes)


def _top_eigenvalue(matrix: Symbols, divisors: Symbols) -> tuple[Symbolic, Symbolic]:
    """Bounds on that of a symmetric matrix whose rows have positive divisors."""
    centres = vector(matrix.diagonal()) / divisors
    if len(centres) == 2 and not is_zero(matrix[0, 1]):
        half = (centres[0] - centres[1]) / 2
        top = np.mean(centres) + np.sqrt(half**2 + matrix[0, 1] ** 2 / np.prod(divisors))
        return top, top
    # Gershgorin's discs, which are points for a diagonal matrix.
    others = ([abs(entry) for j, entry in enumerate(row) if j != i] for i, row in enumerate(matrix))
    radii = [sum(row) / divisor if row else 0 for row, divisor in zip(others, divisors)]
    return np.max(centres), np.max(centres + vector(radii))


def _optimizer_regimes(
    low: np.ndarray, high: np.ndarray, least: np.ndarray, greatest: np.ndarray
) -> dict[str, np.ndarray]:
    """`least` and `greatest` bound the cone's x and h, if those are known."""
    is_above = high > EDGE
    side = np.zeros(len(low))
    if len(least):
        side = ((least > 0).astype(int) - (greatest < 0)).prod(axis=0)
    return {
        SUBCRITICAL: low < EDGE,
        ON_EDGE: (low <= EDGE + NEAR) & (high >= EDGE - NEAR),
        MISALIGNED: is_above & (side <= 0),
        ALIGNED: is_above & (side >= 0),
        SUPERCRITICAL: is_above & (side == 0),
    }


def _proved_frozen_map(graph: Trace) -> Frozen | None:
    frozen = frozen_of(graph)
    if frozen is None or frozen.is_local or frozen.is_given or graph.autonomous.period > 1:
        return None
    has_edge = frozen.threshold.lower is not None and frozen.family.gains.all()
    return frozen if has_edge and threshold_holds(frozen.family, frozen.threshold) else None
