"""Telling attractors apart by their points, each at its own scale."""

import functools
import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from dynsys.engine.runs.simulate import simulate
from dynsys.engine.tracing.circles import Space
from dynsys.engine.tracing.tracer import trace
from dynsys.model.system import System
from dynsys.sweeps.behaviour import BEHAVIOURS

if TYPE_CHECKING:
    from scipy.spatial import KDTree

DIVERGED = -1
UNDECIDED = -2
MOST_ATTRACTORS = 200
SAME_CYCLE = 1e-4  # of a cycle's width
STILL_TO_GO = 10  # bounds how far a run is from rest, over how far it came in its last quarter
NEAREST = 1e-100  # distances are squared, and much smaller ones would underflow
CLOUD = 8000  # points that stand for an attractor with no period
WIDEST = 256  # entries of a point that is compared whole; a wider one is projected
DIRECTIONS = 32


@dataclass(frozen=True)
class Ends:
    """Where each start ended."""

    kind: np.ndarray  # its place in BEHAVIOURS
    period: np.ndarray
    final: np.ndarray  # the whole state
    following: np.ndarray  # its positions one step later
    width: np.ndarray  # of its next points
    travelled: np.ndarray  # in the last quarter of the run

    @property
    def points(self) -> np.ndarray:
        """Two steps' positions, since two cycles can share a point without sharing the next."""
        return np.hstack([self.final[:, : self.following.shape[1]], self.following])


@dataclass(frozen=True)
class _Attractor:
    leader: int  # one start that ends on it
    period: int
    tree: "KDTree"  # of its points
    reach: float  # how far from them its other points may be

    @property
    def order(self) -> tuple:
        """By period and place, so that labels do not depend on the grid's order."""
        middle = self.tree.data.mean(axis=0)
        spread = abs(self.tree.data - middle).max()
        grain = spread / (1e3 if self.period else 10) or 1e-300
        return (
            self.period or math.inf,
            *(np.round(middle / grain) * grain if spread else middle),
            spread,
        )


def label(system: System, ends: Ends) -> tuple[np.ndarray, np.ndarray]:
    """Each start's label, and one start for each attractor. `system` is at the runs' last t."""
    space = trace(system).space
    labels = np.full(len(ends.kind), UNDECIDED)
    labels[ends.kind == BEHAVIOURS.index("diverged")] = DIVERGED
    points = _unrolled(ends.points, space)
    slack = np.where(
        ends.period == 1, STILL_TO_GO * ends.travelled + 1e-12 * abs(points).max(axis=1), 0
    )
    settled = np.flatnonzero(ends.kind < BEHAVIOURS.index("diverged"))
    waiting = settled[np.argsort(slack[settled], kind="stable")]  # the best known lead
    found: list[_Attractor] = []
    for _ in range(2 * MOST_ATTRACTORS):
        if not len(waiting) or len(found) == MOST_ATTRACTORS:
            break
        new = _attractor(system, ends, int(waiting[0]), slack[waiting[0]], space)
        known = [k for k, old in enumerate(found) if _is_same_cloud(old, new)]
        alike = waiting[ends.period[waiting] == new.period]
        bounds = new.reach + slack[alike] + NEAREST
        is_on = new.tree.query(points[alike], distance_upper_bound=2 * bounds.max())[0] <= bounds
        labels[np.append(alike[is_on], new.leader)] = known[0] if known else len(found)
        if not known:
            found.append(new)
        waiting = waiting[labels[waiting] == UNDECIDED]
    _to_the_nearest_rest(found, labels, points, ends.period == 1)
    order = np.array(sorted(range(len(found)), key=lambda k: found[k].order), int)
    labels[labels >= 0] = order.argsort()[labels[labels >= 0]]
    return labels, np.array(
        [_typical(labels == k, ends, found[old].leader) for k, old in enumerate(order)], int
    )


def _unrolled(points: np.ndarray, space: Space) -> np.ndarray:
    """With each entry on a circle as a cosine and a sine, so that the seam has no gap."""
    lengths = np.tile(space.lengths[: points.shape[1] // 2], 2)
    on_circle = lengths != 0
    radii = lengths[on_circle] / math.tau
    angles = points[:, on_circle] / radii
    flat = np.hstack([points[:, ~on_circle], -radii * np.cos(angles), radii * np.sin(angles)])
    if flat.shape[1] <= WIDEST:
        return flat
    with np.errstate(all="ignore"):  # a start that diverged has no finite point
        return flat @ _projection(flat.shape[1])


@functools.lru_cache(maxsize=1)
def _projection(width: int) -> np.ndarray:
    """Onto a few random directions, which keeps distances roughly, and a tree quick."""
    return np.random.default_rng(0).normal(0, DIRECTIONS**-0.5, (width, DIRECTIONS))


def _attractor(system: System, ends: Ends, leader: int, slack: float, space: Space) -> _Attractor:
    from scipy.spatial import KDTree

    period = int(ends.period[leader])
    if period == 1:
        x = np.array([ends.final[leader, : system.positions], ends.following[leader]])
    else:
        state = np.array(list(map(Fraction, ends.final[leader])))
        parts = np.split(state, np.cumsum(system.sizes)[:-1])
        run = simulate(replace(system, start=dict(zip(system.start, parts))), period or CLOUD)
        x = run.states[: max(run.last + 1, 2), : system.positions].floats()
    points = _unrolled(np.nan_to_num(np.hstack([x[:-1], x[1:]])), space)
    tree = KDTree(points)
    if period:
        return _Attractor(
            leader, period, tree, slack + (SAME_CYCLE * ends.width[leader] if period > 1 else 0)
        )
    gaps = tree.query(points[::10], k=2)[0][:, 1]
    return _Attractor(
        leader, 0, tree, 2 * np.quantile(gaps[np.isfinite(gaps)], 0.99) if len(points) > 1 else 0
    )


def _is_same_cloud(old: _Attractor, new: _Attractor) -> bool:
    """A start can end on a rare part of an attractor; its own orbit then shows which."""
    if old.period or new.period:
        return False
    sample = new.tree.data[:: len(new.tree.data) // 50 + 1]
    gaps = old.tree.query(sample, distance_upper_bound=2 * old.reach + NEAREST)[0]
    return bool(np.median(gaps) <= old.reach)


def _to_the_nearest_rest(
    found: list[_Attractor], labels: np.ndarray, points: np.ndarray, rests: np.ndarray
) -> None:
    """A slow run's doubt may cover several fixed points."""
    from scipy.spatial import KDTree

    numbers = np.array([k for k, attractor in enumerate(found) if attractor.period == 1], int)
    chosen = rests & (labels >= 0)
    if len(numbers) > 1:
        places = KDTree([found[k].tree.data[0] for k in numbers])
        labels[chosen] = numbers[places.query(points[chosen])[1]]


def _typical(members: np.ndarray, ends: Ends, leader: int) -> int:
    """A start whose behaviour is that of most of the attractor's."""
    usual = np.bincount(ends.kind[members]).argmax()
    return leader if ends.kind[leader] == usual else int((members & (ends.kind == usual)).argmax())
