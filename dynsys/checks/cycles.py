"""Krawczyk's test, and what enclosures then prove of a cycle: period, stability and w < 2."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from flint import arb, arb_mat

from dynsys.checks import stein
from dynsys.checks.steps import LARGEST_SMALL, Jacobian, Step, are_finite, step_of
from dynsys.engine.arithmetic.balls import ball, precision
from dynsys.engine.arithmetic.float_balls import FloatBalls
from dynsys.engine.arithmetic.matrices import all_positive, pivots
from dynsys.engine.arithmetic.multipliers import eigenvalues
from dynsys.engine.arithmetic.schur import schur_margins
from dynsys.engine.frozen.frozen_map import Frozen
from dynsys.engine.tracing.trace import Trace

LARGEST_POLYNOMIAL = 80  # a characteristic polynomial costs size⁴, in one call that nothing stops
NARROW = 1e-18  # a cycle at 0 has no size of its own, beside which an enclosure could be small
GAIN = 5  # digits by which a round of closing in is expected to narrow one, at least

Nodes = list[list[arb]]


@dataclass(frozen=True)
class Box:
    """Where a cycle's first point lies. The centre is decimal text, which stores exactly."""

    centre: Sequence[str]
    radius: Sequence[float]

    @property
    def excess(self) -> int:
        """By how many digits it is wider than NARROW, to which a proof closes it in."""
        widest = max((side for side in self.radius if NARROW < side < math.inf), default=NARROW)
        return math.ceil(math.log10(widest) - math.log10(NARROW))


@dataclass(frozen=True)
class Proof:
    """What was proved of a cycle.

    Attributes:
        reason: Why its existence was not proved; empty if it was.
        stable: Whether it is attracting; None where neither answer was proved.
        subcritical: Whether w < 2 at each of its steps; None where neither answer was proved.
        enclosures: Balls around its points, by step and then by entry.
    """

    reason: str = ""  # why existence was not proved; empty if it was
    stable: bool | None = None
    subcritical: bool | None = None
    enclosures: Nodes | None = None
    _traced: Trace | None = field(default=None, repr=False)

    @property
    def monodromy(self) -> arb_mat | None:
        """Balls around the Jacobian over one period."""
        if self.enclosures is None or self._traced is None:
            return None
        with precision(digits_for(len(self.enclosures) * self._traced.period)):
            step = step_of(self._traced)
            return product([step.linearised(node)[1].in_arb() for node in self.enclosures])

    def is_at(self, points: np.ndarray) -> bool:
        """Whether the cycle is within rounding of these points, which may go round several times.

        A loose box proves that a cycle exists, but not that it is where a result says.

        Args:
            points: By (step, entry).
        """
        if self.enclosures is None:
            return False
        laps = len(points) // len(self.enclosures)
        middles = np.tile(np.array(self.enclosures, float), (laps, 1))
        radii = np.tile([[float(z.rad()) for z in node] for node in self.enclosures], (laps, 1))
        if not points.any():
            return bool((abs(middles) <= radii).all() and (radii <= NARROW).all())
        size = abs(middles).max()
        return bool((abs(points - middles) + radii <= 1e-14 * abs(middles) + 1e-17 * size).all())

    def has_multipliers(self, stated: np.ndarray) -> bool:
        """Whether these are its multipliers to six digits. Those of one modulus have no order.

        Args:
            stated: The multipliers that a result gives, by decreasing modulus.
        """
        # In float64 a multiplier that is repeated k times, as a delay's 0 is, keeps 16/k digits.
        with precision(digits_for(0)):
            true = eigenvalues(self.monodromy)
        are_near = np.isclose(stated[:, None], true, rtol=1e-6, atol=1e-6)
        return bool(
            np.allclose(abs(stated), abs(true), rtol=1e-6, atol=1e-6)
            and are_near.any(axis=0).all()
            and are_near.any(axis=1).all()
        )


def digits_for(period: int) -> int:
    """Enclosures widen along a cycle, so longer ones are carried with more digits."""
    return 80 + 3 * period


def identity(size: int) -> arb_mat:
    matrix = arb_mat(size, size)
    for i in range(size):
        matrix[i, i] = 1
    return matrix


def product(matrices: Sequence[Any]) -> Any:
    """Of the Jacobians of consecutive steps."""
    return functools.reduce(lambda total, matrix: matrix * total, matrices)


def prove_cycle(traced: Trace, box: Box, period: int, frozen: Frozen | None = None) -> Proof:
    """Prove that exactly one point of `box` has this period, and that the period is prime."""
    if not traced.linearised.exact:
        return Proof("the rule rounds a constant, as `math` functions of a parameter do")
    with precision(digits_for(period * traced.period) + box.excess), np.errstate(all="ignore"):
        step = step_of(traced)
        stable = None
        if traced.size > LARGEST_SMALL and (found := _krawczyk(step, box, period, _IN_FLOATS)):
            nodes = _orbit(step, found.enclosure, period - 1)
            stable = stein.stability(found.monodromy)
        elif found := _krawczyk(step, box, period, _IN_ARB):
            nodes = _orbit(step, found.enclosure, period - 1)
        else:
            return Proof("Krawczyk's test does not contract the box")
        if any(all(map(arb.overlaps, nodes[0], node)) for node in nodes[1:]):
            return Proof("a shorter period is not ruled out")
        if stable is None:
            stable = _is_stable(product([step.linearised(node)[1].in_arb() for node in nodes]))
        return Proof("", stable, _subcritical(step, frozen, nodes), nodes, traced)


def _orbit(step: Step, first: list[arb], steps: int) -> Nodes:
    nodes = [first]
    for _ in range(steps):
        nodes.append(step.image(nodes[-1]))
    return nodes


def _is_stable(monodromy: arb_mat) -> bool | None:
    size = monodromy.nrows()
    if abs(monodromy.trace()) > size:
        return False  # the test below cannot decide when the determinant is 1
    if size > LARGEST_POLYNOMIAL:
        return None
    return all_positive(schur_margins(monodromy.charpoly().coeffs()))


def touches(proof: Proof, region: np.ndarray) -> bool:
    """Whether a point of the cycle is in a region of (low, high) rows, to the nearest float."""
    points = np.array(proof.enclosures or np.empty((0, len(region))), float)
    slack = 1e-40 * np.ptp(region, axis=1)  # the midpoint of a ball around 0
    return bool(
        ((points >= region[:, 0] - slack) & (points <= region[:, 1] + slack)).all(axis=1).any()
    )


class _Matrices(NamedTuple):
    """How to make matrices of one kind of ball."""

    of_jacobian: Callable[[Jacobian], Any]
    column: Callable[[list[arb]], Any]
    identity: Callable[[int], Any]
    near_inverse: Callable[[Any], Any]


_IN_ARB = _Matrices(
    Jacobian.in_arb,
    lambda entries: arb_mat(len(entries), 1, entries),
    identity,
    lambda matrix: matrix.mid().solve(identity(matrix.nrows()), algorithm="approx").mid(),
)
_IN_FLOATS = _Matrices(
    Jacobian.in_float_balls,
    FloatBalls.around,
    lambda size: FloatBalls.exactly(np.eye(size)),
    lambda matrix: FloatBalls.exactly(np.linalg.inv(matrix.middle)),
)


class _Contracted(NamedTuple):
    enclosure: list[arb]
    monodromy: Any  # over the whole box


def _krawczyk(step: Step, box: Box, period: int, matrices: _Matrices) -> _Contracted | None:
    """Balls around the box's one fixed point of G = F^period, or None if that is not shown.

    If c − Y(G(c) − c) + (I − Y(G′(box) − I))(box − c) lies inside the box, there is exactly one.
    """
    centre = [arb(text).mid() for text in box.centre]
    offsets = [arb(0, r) for r in box.radius]
    node = [z + d for z, d in zip(centre, offsets)]
    jacobians = []
    for _ in range(period):
        node, jacobian = step.linearised(node)
        if not (are_finite(node) and are_finite(jacobian.values)):
            return None
        jacobians.append(matrices.of_jacobian(jacobian))
    monodromy = product(jacobians)
    unit = matrices.identity(len(centre))
    slope = monodromy - unit
    try:
        inverse = matrices.near_inverse(slope)
    except (ZeroDivisionError, np.linalg.LinAlgError):
        return None
    image = _orbit(step, centre, period)[-1]
    newton = inverse * matrices.column([a - b for a, b in zip(image, centre)])
    contraction = unit - inverse * slope
    moved = contraction * matrices.column(offsets) - newton
    if not all(abs(move) < radius for move, radius in zip(moved.entries(), map(float, box.radius))):
        return None
    # The point lies in that image of any part of the box that holds it, so this closes in on it.
    for _ in range(box.excess // GAIN + (2 if matrices is _IN_FLOATS else 0)):
        moved = contraction * moved - newton
    return _Contracted([z + move for z, move in zip(centre, moved.entries())], monodromy)


def _subcritical(step: Step, frozen: Frozen | None, nodes: Nodes) -> bool | None:
    """Whether S*·p/gain − H − shift is positive definite at every step, which is to say w < 2."""
    traced = step.traced
    if frozen is None or not frozen.family.exact or frozen.is_local or traced.period > 1:
        return None
    family = frozen.family
    threshold = frozen.threshold.lower
    if threshold is None:
        return True
    size = len(family.gains)
    moving = np.flatnonzero(family.gains)
    verdicts = []
    for results in map(step.curvature, nodes):
        p = results[:size] if family.marked else [arb(1)] * size
        if not all(entry > 0 for entry in p):
            return None
        bounds = [ball(threshold / family.gains[i]) * p[i] - ball(family.shifts[i]) for i in moving]
        hessian = np.reshape(np.array(results[size:]), (size, size))[np.ix_(moving, moving)]
        verdicts.append(_is_definite(np.diag(bounds) - hessian))
        if verdicts[-1] is False:
            return False
    return None if None in verdicts else True


def _is_definite(matrix: np.ndarray) -> bool | None:
    size = len(matrix)
    verdict = None
    if size > LARGEST_SMALL:
        places = np.arange(size * size).reshape(size, size)
        verdict = FloatBalls.around(matrix.ravel().tolist()).gathered(places).definiteness()
    return all_positive(pivots(matrix)) if verdict is None else verdict


def are_distinct(proofs: Sequence[Proof]) -> bool:
    """Whether no two points of these cycles have overlapping enclosures, so none is listed twice.

    Args:
        proofs: One for each cycle. Those that failed have no enclosures, and do not count.

    Examples:
        >>> from dynsys.toolkit import are_distinct, find_cycles
        >>> first, second = find_cycles(dynsys.system("henon"), 1, prove=True).proofs
        >>> are_distinct([first, second]), are_distinct([first, first])
        (True, False)
    """
    nodes = [node for proof in proofs for node in proof.enclosures or []]
    if not nodes:
        return True
    # Only enclosures with nearly the same weighted sum can overlap.
    middles = np.array(nodes, float)
    weights = np.linspace(1, math.e, len(nodes[0]))
    order = np.argsort(middles @ weights)
    keys = (middles @ weights)[order]
    ends = np.searchsorted(keys, keys + 1e-13 * (abs(middles) @ weights).max() + 1e-16, "right")
    return not any(
        all(map(arb.overlaps, nodes[order[i]], nodes[order[j]]))
        for i, end in enumerate(ends)
        for j in range(i + 1, end)
    )
