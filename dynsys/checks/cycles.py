"""Krawczyk's test, and what enclosures then prove of a cycle: period, stability and w < 2."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from flint import arb, arb_mat

from dynsys.engine.arithmetic.balls import ball, balls, precision
from dynsys.engine.arithmetic.enclosures import Enclosure, as_ball, enclosures
from dynsys.engine.arithmetic.matrices import all_positive, pivots
from dynsys.engine.arithmetic.multipliers import eigenvalues
from dynsys.engine.arithmetic.schur import schur_margins
from dynsys.engine.frozen.frozen_map import Frozen
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.trace import Trace

Nodes = list[list[arb]]
Enclosing = Callable[[Sequence[arb]], list[arb]]


@dataclass(frozen=True)
class Box:
    """Where a cycle's first point lies. The centre is decimal text, which stores exactly."""

    centre: Sequence[str]
    radius: Sequence[float]


@dataclass(frozen=True)
class Proof:
    """What was proved of a cycle.

    Attributes:
        reason: Why its existence was not proved; empty if it was.
        stable: Whether it is attracting; None where neither answer was proved.
        subcritical: Whether w < 2 at each of its steps; None where neither answer was proved.
        enclosures: Balls around its points, by step and then by entry.
        monodromy: Balls around the Jacobian over one period.
    """

    reason: str = ""  # why existence was not proved; empty if it was
    stable: bool | None = None
    subcritical: bool | None = None
    enclosures: Nodes | None = None
    monodromy: arb_mat | None = None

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
        size = abs(middles).max() or 1
        return bool((abs(points - middles) + radii <= 1e-14 * abs(middles) + 1e-17 * size).all())

    def has_multipliers(self, stated: np.ndarray) -> bool:
        """Whether these are its multipliers to six digits. Those of one modulus have no order.

        Args:
            stated: The multipliers that a result gives, by decreasing modulus.
        """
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
    return arb_mat(size, size, [int(i == j) for i in range(size) for j in range(size)])


def enclosing(program: Program, values: Sequence[Fraction]) -> Enclosing:
    """A program on balls. An output is NaN if it may have no value in them, or a jump."""
    on_balls = program.at(balls, values)

    def evaluate(inputs: Sequence[arb]) -> list[arb]:
        results = on_balls(inputs)
        if all(result.is_finite() for result in results):
            return results
        # A branch that is not taken may have a pole, as a clip by norm has at 0.
        return list(map(as_ball, program.at(enclosures, values)(map(Enclosure.of, inputs))))

    return evaluate


def iterated(linearised: Enclosing, first: Sequence[arb], period: int) -> tuple[Nodes, arb_mat]:
    """The points from `first` to its image after `period` steps, and those steps' Jacobian."""
    size = len(first)
    nodes = [list(first)]
    product = identity(len(first))
    for _ in range(period):
        results = linearised(nodes[-1])
        nodes.append(results[:size])
        product = arb_mat(size, size, results[size:]) * product
    return nodes, product


def prove_cycle(traced: Trace, box: Box, period: int, frozen: Frozen | None = None) -> Proof:
    """Prove that exactly one point of `box` has this period, and that the period is prime."""
    if not traced.linearised.exact:
        return Proof("the rule rounds a constant, as `math` functions of a parameter do")
    with precision(digits_for(period * traced.period)):
        step = enclosing(traced.linearised, traced.values)
        enclosure = _krawczyk(step, box, period)
        if enclosure is None:
            return Proof("Krawczyk's test does not contract the box")
        nodes, product = iterated(step, enclosure, period)
        nodes = nodes[:-1]
        if any(all(map(arb.overlaps, nodes[0], node)) for node in nodes[1:]):
            return Proof("a shorter period is not ruled out")
        stable = all_positive(schur_margins(product.charpoly().coeffs()))
        if stable is None and abs(product.trace()) > len(enclosure):
            stable = False  # the test above cannot decide when the determinant is 1
        return Proof("", stable, _subcritical(traced, frozen, nodes), nodes, product)


def touches(proof: Proof, region: np.ndarray) -> bool:
    """Whether a point of the cycle is in a region of (low, high) rows, to the nearest float."""
    points = np.array(proof.enclosures or np.empty((0, len(region))), float)
    slack = 1e-40 * np.ptp(region, axis=1)  # the midpoint of a ball around 0
    return bool(
        ((points >= region[:, 0] - slack) & (points <= region[:, 1] + slack)).all(axis=1).any()
    )


def _krawczyk(step: Enclosing, box: Box, period: int) -> list[arb] | None:
    """Balls around the box's one fixed point of G = F^period, or None if that is not shown.

    If c − Y(G(c) − c) + (I − Y(G′(box) − I))(box − c) lies inside the box, there is exactly one.
    """
    size = len(box.centre)
    centre = [arb(text).mid() for text in box.centre]
    offsets = [arb(0, r) for r in box.radius]
    nodes, product = iterated(step, [z + d for z, d in zip(centre, offsets)], period)
    if not all(value.is_finite() for value in [*nodes[-1], *product.entries()]):
        return None
    slope = product - identity(size)
    try:
        inverse = slope.mid().solve(identity(size), algorithm="approx").mid()
    except ZeroDivisionError:
        return None
    image = iterated(step, centre, period)[0][-1]
    defect = arb_mat(size, 1, [a - b for a, b in zip(image, centre)])
    contraction = identity(size) - inverse * slope
    moved = (contraction * arb_mat(size, 1, offsets) - inverse * defect).entries()
    if not all(abs(move) < radius for move, radius in zip(moved, map(float, box.radius))):
        return None
    return [z + move for z, move in zip(centre, moved)]


def _subcritical(traced: Trace, frozen: Frozen | None, nodes: Nodes) -> bool | None:
    """Whether S*·p/gain − H − shift is positive definite at every step, which is to say w < 2."""
    if frozen is None or not frozen.family.exact or frozen.is_local or traced.period > 1:
        return None
    family = frozen.family
    threshold = frozen.threshold.lower
    if threshold is None:
        return True
    size = len(family.gains)
    moving = np.flatnonzero(family.gains)
    verdicts = []
    for results in map(enclosing(traced.curvature, traced.values), nodes):
        p = results[:size] if family.marked else [arb(1)] * size
        if not all(entry > 0 for entry in p):
            return None
        bounds = [ball(threshold / family.gains[i]) * p[i] - ball(family.shifts[i]) for i in moving]
        hessian = np.reshape(np.array(results[size:]), (size, size))[np.ix_(moving, moving)]
        verdicts.append(all_positive(pivots(np.diag(bounds) - hessian)))
    return False if False in verdicts else None if None in verdicts else True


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
