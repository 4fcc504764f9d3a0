"""A candidate cycle in high precision: whether it is real, its prime period, its multipliers."""

import functools
import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from flint import arb

from dynsys.checks.cycles import Box, Nodes, digits_for, product
from dynsys.checks.steps import (
    LARGEST_SMALL,
    Evaluate,
    Jacobian,
    Step,
    are_finite,
    on_balls,
    step_of,
)
from dynsys.engine.arithmetic.balls import ZERO, ball, points, precision
from dynsys.engine.arithmetic.enclosures import Enclosure, as_ball, enclosures
from dynsys.engine.arithmetic.multipliers import MARGINAL, by_modulus, eigenvalues
from dynsys.engine.arithmetic.operations import JUMPS
from dynsys.engine.tracing.circles import SEAM, Space
from dynsys.engine.tracing.layout import Layout
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.trace import Trace
from dynsys.progress import Budget
from dynsys.searches.cycles.corrections import Rough, precise_changes
from dynsys.searches.cycles.costs import linearising_cost

UNSEEN = 1e-40
SAME_SLOPE = 1e-15  # Jacobians this close, in units of the scale, have the same multipliers
ORDERINGS = ("lt", "le")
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


def _on_points(program: Program, values: Sequence[Fraction]) -> Evaluate:
    """`points`. Balls have the same midpoints wherever they are finite, and take half the time."""
    quick = on_balls(program, values)
    careful = program.at(points, values)

    def evaluate(inputs: Sequence[arb]) -> list[arb]:
        results = quick(inputs)
        return list(map(arb.mid, results)) if are_finite(results) else careful(inputs)

    return evaluate


def _walk(step: Step, nodes: Nodes) -> tuple[Nodes, list[Jacobian]] | None:
    """The image of each node and the Jacobian there, unless a slope has no value."""
    images = []
    jacobians = []
    for image, jacobian in map(step.linearised, nodes):
        if not are_finite(jacobian.values):
            return None
        images.append(image)
        jacobians.append(jacobian)
    return images, jacobians


class Refined(NamedTuple):
    nodes: Nodes
    scale: np.ndarray
    residual: float
    digits: int


def refine(
    traced: Trace, guess: np.ndarray, scale: np.ndarray, lower: np.ndarray, budget: Budget
) -> Refined | None:
    """The cycle near `guess`, or None if the small residual there was an accident of rounding.

    It is also None if the budget, which counts operations on Arb's numbers, ends first.
    """
    digits = digits_for(len(guess) * traced.period)
    with precision(digits), np.errstate(all="ignore"):
        lengths = [0] * traced.size
        if traced.seams:
            lengths = traced.circles_in(points, [ball(value).mid() for value in traced.values])[1]
        sizes = scale.tolist()
        accuracy = arb(10) ** (14 + len(guess) * traced.period - digits)
        tolerance = [accuracy * size for size in sizes]
        step = step_of(traced, _on_points)
        newton = _Newton(step, tolerance, list(map(arb, lower.tolist())), lengths, budget)
        nodes = newton.solve([list(map(arb, node)) for node in guess.tolist()])
        if nodes is None or not np.isfinite(np.array(nodes, float)).all():
            return None
        snapped = [
            [z if abs(z) > 1e-18 * size else ZERO for z, size in zip(node, sizes)] for node in nodes
        ]
        if snapped != nodes:
            # What converges to 0 should be 0, where √v and sign(x) behave differently.
            nodes = snapped if _closes_to_rounding(traced, snapped) else newton.solve(snapped)
            if nodes is None:
                return None
        nodes = _prime(nodes, scale)
        residual = max(abs(float(d)) for row in newton.defects(nodes) for d in row)
        return Refined(nodes, scale, residual, digits)


def examine(traced: Trace, refined: Refined, lower: np.ndarray, budget: Budget) -> Cycle | None:
    """With its multipliers; None if it is no cycle of the map after all."""
    nodes, scale, residual, digits = refined
    with precision(digits), np.errstate(all="ignore"):
        step = step_of(traced, _on_points)
        multipliers, obstacle = _multipliers(step, nodes, scale, lower, budget)
        turns = _turns(nodes, traced.space)
        if ((turns < -2 * SEAM) | (turns > 1)).any():  # the formula's, but not the map's
            return None
        if obstacle and (abs(turns) < 2 * SEAM).any():
            obstacle = ON_SEAM
        if (turns < 0).any():
            lows = np.where(traced.space.lengths > 0, traced.space.lows, -np.inf)
            nodes = [list(map(max, node, map(arb, lows.tolist()))) for node in nodes]
            obstacle = ON_SEAM
        cycle = Cycle(nodes, scale, residual, multipliers, obstacle)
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


@dataclass(frozen=True)
class _Newton:
    step: Step
    tolerance: list[arb]
    lower: list[arb]
    lengths: Sequence[arb]  # of each entry's circle, or 0
    budget: Budget

    def defects(self, nodes: Nodes) -> Nodes:
        """Each node's image less the next node, the short way round."""
        pairs = zip(map(self.step.image, nodes), nodes[1:] + nodes)
        moves = [list(map(operator.sub, image, node)) for image, node in pairs]
        if not any(self.lengths):
            return moves
        return [list(map(_shortest, move, self.lengths)) for move in moves]

    def solve(self, nodes: Nodes) -> Nodes | None:
        size = len(self.lower)
        previous = arb.pos_inf()
        setbacks = 0
        rough = None
        tolerances = self.tolerance * len(nodes)
        for _ in range(300):  # a degenerate cycle converges only linearly
            defects = self.defects(nodes)
            shares = list(map(operator.truediv, itertools.chain(*defects), tolerances))
            if not are_finite(shares):
                return None
            error = max(map(abs, map(arb.mid, shares)))
            if error <= 1:
                return nodes
            if error > 0.9 * previous:
                if _closes_to_rounding(self.step.traced, nodes):
                    return nodes
                setbacks += 1
            if setbacks > 4 or self.budget.is_spent:
                return None
            # A float64 inverse serves again for as long as each step gains many digits.
            if rough is None or error > 1e-6 * previous:
                jacobians = [_finite(self.step.linearised(node)[1]) for node in nodes]
                rough = Rough.of(jacobians, self.tolerance) if size > LARGEST_SMALL else None
                self.budget.spend(linearising_cost(self.step.traced, len(nodes), rough is not None))
            previous = error
            changes = rough.changes(shares, error) if rough else precise_changes(jacobians, defects)
            nodes = [
                list(map(max, map(arb.mid, map(operator.add, node, change)), self.lower))
                for node, change in zip(nodes, changes)
            ]
        return None


def _closes_to_rounding(traced: Trace, nodes: Nodes) -> bool:
    """Whether each image is the next node but for rounding, as at a 0 where terms cancel."""
    images = list(itertools.chain(*map(step_of(traced).image, nodes)))
    following = itertools.chain(*nodes[1:], nodes[0])
    return are_finite(images) and all(map(arb.overlaps, images, following))


def _shortest(move: arb, length: arb) -> arb:
    return move if length == 0 else move - length * (move / length + 0.5).mid().floor()


def _finite(jacobian: Jacobian) -> Jacobian:
    if are_finite(jacobian.values):
        return jacobian
    return jacobian._replace(values=[v if v.is_finite() else ZERO for v in jacobian.values])


def _prime(nodes: Nodes, scale: np.ndarray) -> Nodes:
    def repeats(period: int) -> bool:
        pairs = zip(nodes[0], nodes[period % len(nodes)], scale)
        return len(nodes) % period == 0 and all(abs(a - b) < 1e-16 * size for a, b, size in pairs)

    nodes = nodes[: next(filter(repeats, range(1, len(nodes) + 1)))]
    first = max(range(len(nodes)), key=lambda k: [float(value) for value in nodes[k]])
    return nodes[first:] + nodes[:first]


def _multipliers(
    step: Step, nodes: Nodes, scale: np.ndarray, lower: np.ndarray, budget: Budget
) -> tuple[np.ndarray, str]:
    traced = step.traced
    cost = linearising_cost(traced, len(nodes), traced.size > LARGEST_SMALL)
    budget.spend(2 * cost + 4 * min(traced.size, LARGEST_SMALL) ** 3)  # with the eigenvalues
    nudge = 1e-50 * scale
    blur = [arb(0, radius) for radius in nudge.tolist()]
    surrounded = [[z + d for z, d in zip(node, blur)] for node in nodes]
    if (walked := _walk(step_of(traced), surrounded)) and all(map(are_finite, walked[0])):
        return _eigenvalues(walked[1], scale), ""
    obstacle = (
        "the map has a kink or a jump on the orbit"
        if _walk(step, nodes)
        else "the map is singular on the orbit, as √v is at 0"
    )
    # The multipliers still exist if the map is continuous there and they agree from every side.
    found = []
    seen: list[np.ndarray] = []
    unknown = np.full(len(scale), complex(np.nan))
    following = np.roll(np.array(nodes, float), -1, axis=0)
    switches = JUMPS.intersection(name for name, _, _ in traced.linearised.code)
    # A switch may matter in only a few sectors, but a root's slope changes with any turn.
    count = 6 if switches else 2
    directions = np.random.default_rng(0).uniform(-1, 1, (count, *following.shape))
    sides = [step] if switches.isdisjoint(ORDERINGS) else [step, step_of(traced, _on_other_side)]
    for direction, side in itertools.product([*directions, *-directions], sides):
        budget.spend(cost)
        direction = np.where(np.isfinite(lower), abs(direction), direction) * nudge
        beside = [[(z + d).mid() for z, d in zip(*pair)] for pair in zip(nodes, direction.tolist())]
        if (walked := _walk(side, beside)) is None:
            continue
        images, jacobians = walked
        jump = traced.space.shortest(np.array(images, float) - following)
        if not (abs(jump) < 1e-12 * scale).all():
            return unknown, obstacle
        slopes = np.array([jacobian.in_floats(scale) for jacobian in jacobians])
        if not any((abs(slopes - other) < SAME_SLOPE * (1 + abs(other))).all() for other in seen):
            seen.append(slopes)
            found.append(_eigenvalues(jacobians, scale))
    agree = found and np.allclose(found, found[0], rtol=1e-9, atol=1e-9)
    return found[0] if agree else unknown, obstacle


def _eigenvalues(jacobians: Sequence[Jacobian], scale: np.ndarray) -> np.ndarray:
    """Of their product, which is formed in float64 if it is large and that loses few digits."""
    if len(scale) > LARGEST_SMALL:
        total = product([jacobian.in_float_balls() for jacobian in jacobians])
        ratios = scale / scale[:, None]
        if (total.radius * ratios).max() < 1e-12 * abs(total.middle * ratios).max():
            return by_modulus(np.linalg.eigvals(total.middle).astype(complex))
    return eigenvalues(product([jacobian.in_arb() for jacobian in jacobians]))


def _on_other_side(program: Program, values: Sequence[Fraction]) -> Evaluate:
    return program.at(_other_side, values)


def _other_side(name: str, a: arb, b: arb) -> arb:
    """`points`, with each near tie decided the other way: its sliver may be too thin to sample."""
    is_tie = name in ORDERINGS and abs(a - b) <= UNSEEN * max(1, abs(a).mid())
    return 1 - points(name, a, b) if is_tie else points(name, a, b)
