"""A candidate cycle in high precision: whether it is real, its prime period, its multipliers."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from flint import arb, arb_mat

from dynsys.checks.cycles import Box, Nodes, digits_for, enclosing, identity
from dynsys.engine.arithmetic.balls import ZERO, ball, points, precision
from dynsys.engine.arithmetic.enclosures import Enclosure, as_ball, enclosures
from dynsys.engine.arithmetic.multipliers import MARGINAL, eigenvalues
from dynsys.engine.tracing.circles import SEAM, Space
from dynsys.engine.tracing.layout import Layout
from dynsys.engine.tracing.trace import Trace

Linearised = Callable[[Sequence[arb]], list[arb]]
UNSEEN = 1e-40
ON_SEAM = "it lies on the seam of a circle, where the rule as it is written jumps"


@dataclass(frozen=True)
class Cycle:
    nodes: Nodes  # one prime period, from the point whose first entry is greatest
    scale: np.ndarray
    residual: float
    multipliers: np.ndarray  # by decreasing modulus; NaN where the map has no derivative
    obstacle: str  # why it cannot be proved, if that is known already

    @property
    def period(self) -> int:
        return len(self.nodes)

    @functools.cached_property
    def points(self) -> np.ndarray:
        return np.array(self.nodes, float)

    @property
    def box(self) -> Box:
        """A small one around its first point, for a proof."""
        centre = [z.str(50 + 2 * self.period, radius=False) for z in self.nodes[0]]
        return Box(centre, self.scale * 10.0 ** -min(20 + self.period, 200))

    @property
    def degenerate(self) -> bool:
        """Whether it may be one of a continuum."""
        return not (abs(self.multipliers - 1) > MARGINAL).all()


def walk(step: Linearised, nodes: Nodes) -> tuple[Nodes, list[arb_mat]]:
    """The image of each node, and the Jacobian there."""
    size = len(nodes[0])
    results = [step(node) for node in nodes]
    return [r[:size] for r in results], [arb_mat(size, size, r[size:]) for r in results]


def monodromy(jacobians: Sequence[arb_mat]) -> arb_mat:
    product = jacobians[0]
    for jacobian in jacobians[1:]:
        product = jacobian * product
    return product


def refine(traced: Trace, guess: np.ndarray, scale: np.ndarray, lower: np.ndarray) -> Cycle | None:
    """The cycle near `guess`, or None if the small residual there was an accident of rounding."""
    digits = digits_for(len(guess) * traced.period)
    with precision(digits):
        step = traced.linearised.at(points, traced.values)
        lengths = traced.circles_in(points, [ball(value).mid() for value in traced.values])[1]
        tolerance = [arb(10) ** (14 + len(guess) * traced.period - digits) * size for size in scale]
        nodes = _newton(step, [list(map(arb, node)) for node in guess], tolerance, lower, lengths)
        if nodes is None:
            return None
        snapped = [
            [z if abs(z) > 1e-18 * size else ZERO for z, size in zip(node, scale)] for node in nodes
        ]
        if snapped != nodes:
            # What converges to 0 should be 0, where √v and sign(x) behave differently.
            nodes = _newton(step, snapped, tolerance, lower, lengths)
            if nodes is None:
                return None
        nodes = _prime(nodes, scale)
        residual = max(
            abs(d) for row in _defects(walk(step, nodes)[0], nodes, lengths) for d in row
        )
        multipliers, obstacle = _multipliers(traced, step, nodes, scale, lower)
        turns = _turns(nodes, traced.space)
        if ((turns < -2 * SEAM) | (turns > 1)).any():  # the formula's, but not the map's
            return None
        if obstacle and (abs(turns) < 2 * SEAM).any():
            obstacle = ON_SEAM
        if (turns < 0).any():
            lows = np.where(traced.space.lengths > 0, traced.space.lows, -np.inf)
            nodes = [list(map(_at_least, node, lows)) for node in nodes]
            obstacle = ON_SEAM
        cycle = Cycle(nodes, scale, float(residual), multipliers, obstacle)
        return None if cycle.degenerate and _only_fades(traced, nodes[0], scale) else cycle


def _only_fades(traced: Trace, node: list[arb], scale: np.ndarray) -> bool:
    """Whether the step adds something too small to see that is not 0 nearby, as e⁻ˣ is far out."""
    fading = []

    def watching(name: str, a: Any, b: Any) -> Enclosure | None:
        if name in ("add", "sub") and a and b:
            for small, large in ((a, b), (b, a)):
                is_unseen = abs(as_ball(small)) < UNSEEN * abs(as_ball(large))
                fading.append(is_unseen and (small.low > 0 or small.high < 0))
        return enclosures(name, a, b)

    positions = traced.positions
    nearby = [z + arb(0, 1e-6 * size) for z, size in zip(node[:positions], scale)]
    traced.program.at(watching, traced.values)(
        map(Enclosure.of, Layout.join([*nearby, *node[positions:]], ZERO))
    )
    return any(fading)


def _turns(nodes: Nodes, space: Space) -> np.ndarray:
    """How far round its circle each entry that lies on one is."""
    on_circle = space.lengths != 0
    return (np.array(nodes, float) - space.lows)[:, on_circle] / space.lengths[on_circle]


def _defects(images: Nodes, nodes: Nodes, lengths: Sequence[arb]) -> Nodes:
    """Each image less the next node, the short way round."""

    def shortest(move: arb, length: arb) -> arb:
        return move if length == 0 else move - length * (move / length + 0.5).mid().floor()

    return [
        [shortest(a - b, length) for a, b, length in zip(image, node, lengths)]
        for image, node in zip(images, nodes[1:] + nodes)
    ]


def _newton(
    step: Linearised, nodes: Nodes, tolerance: list[arb], lower: np.ndarray, lengths: Sequence[arb]
) -> Nodes | None:
    size = len(tolerance)
    unit = identity(len(tolerance))
    previous = None
    setbacks = 0
    for _ in range(300):  # a degenerate cycle converges only linearly
        images, jacobians = walk(step, nodes)
        defects = _defects(images, nodes, lengths)
        errors = [abs(d).mid() / limit for defect in defects for d, limit in zip(defect, tolerance)]
        if not all(error.is_finite() for error in errors):
            return None
        error = max(error.mid() for error in errors)
        if error <= 1:
            return nodes
        setbacks += previous is not None and error > 0.9 * previous
        if setbacks > 4:
            return None
        previous = error
        jacobians = [_finite(jacobian) for jacobian in jacobians]
        columns = [arb_mat(size, 1, defect) for defect in defects]
        carried = arb_mat(size, 1)
        for jacobian, defect in zip(jacobians, columns):
            carried = jacobian * carried + defect
        change = _solve(unit - monodromy(jacobians), carried)
        for k, (jacobian, defect) in enumerate(zip(jacobians, columns)):
            nodes[k] = [
                _at_least((z + d).mid(), low)
                for z, d, low in zip(nodes[k], change.entries(), lower)
            ]
            change = jacobian * change + defect
    return None


def _at_least(value: arb, low: float) -> arb:
    return arb(low) if low > -np.inf and value < low else value


def _finite(matrix: arb_mat) -> arb_mat:
    entries = matrix.entries()
    if all(entry.is_finite() for entry in entries):
        return matrix
    return arb_mat(matrix.nrows(), matrix.ncols(), [e if e.is_finite() else ZERO for e in entries])


def _solve(matrix: arb_mat, right: arb_mat) -> arb_mat:
    try:
        return matrix.solve(right, algorithm="approx")
    except ZeroDivisionError:  # on a family of cycles, take the shortest step
        normal = matrix.transpose() * matrix
        normal += identity(matrix.nrows()) * (normal.trace() + 1) * 1e-60
        return normal.solve(matrix.transpose() * right, algorithm="approx")


def _prime(nodes: Nodes, scale: np.ndarray) -> Nodes:
    def repeats(period: int) -> bool:
        pairs = zip(nodes[0], nodes[period % len(nodes)], scale)
        return len(nodes) % period == 0 and all(abs(a - b) < 1e-16 * size for a, b, size in pairs)

    nodes = nodes[: next(filter(repeats, range(1, len(nodes) + 1)))]
    first = max(range(len(nodes)), key=lambda k: [float(value) for value in nodes[k]])
    return nodes[first:] + nodes[:first]


def _multipliers(
    traced: Trace, step: Linearised, nodes: Nodes, scale: np.ndarray, lower: np.ndarray
) -> tuple[np.ndarray, str]:
    nudge = 1e-50 * scale
    surrounded = [[z + arb(0, radius) for z, radius in zip(node, nudge)] for node in nodes]
    images, jacobians = walk(enclosing(traced.linearised, traced.values), surrounded)
    product = monodromy(jacobians)
    if all(value.is_finite() for value in [*product.entries(), *itertools.chain(*images)]):
        return eigenvalues(product), ""
    has_slope = all(
        entry.is_finite() for matrix in walk(step, nodes)[1] for entry in matrix.entries()
    )
    obstacle = (
        "the map has a kink or a jump on the orbit"
        if has_slope
        else "the map is singular on the orbit, as √v is at 0"
    )
    # The multipliers still exist if the map is continuous there and they agree from every side.
    found = []
    directions = np.random.default_rng(0).uniform(-1, 1, (6, *np.shape(nodes)))
    sides = (step, traced.linearised.at(_other_side, traced.values))
    for direction, side in itertools.product([*directions, *-directions], sides):
        direction = np.where(np.isfinite(lower), abs(direction), direction) * nudge
        images, jacobians = walk(
            side, [[z + d for z, d in zip(*pair)] for pair in zip(nodes, direction.tolist())]
        )
        if not all(entry.is_finite() for jacobian in jacobians for entry in jacobian.entries()):
            continue
        jump = traced.space.shortest(
            np.array(images, float) - np.roll(np.array(nodes, float), -1, axis=0)
        )
        is_continuous = (abs(jump) < 1e-12 * scale).all()
        found.append(eigenvalues(monodromy(jacobians)) if is_continuous else np.nan * scale)
    agree = found and np.allclose(found, found[0], rtol=1e-9, atol=1e-9)
    return found[0] if agree else np.full(len(scale), complex(np.nan)), obstacle


def _other_side(name: str, a: arb, b: arb) -> arb:
    """`points`, with each near tie decided the other way: its sliver may be too thin to sample."""
    is_tie = name in ("lt", "le") and abs(a - b) <= UNSEEN * max(1, abs(a).mid())
    return 1 - points(name, a, b) if is_tie else points(name, a, b)
