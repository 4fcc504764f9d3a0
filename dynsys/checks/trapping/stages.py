"""Cells that no orbit leaves, and ever finer ones in which every orbit ends.

An orbit's cells form a path in the graph of links, so from some step on they stay in one strongly
connected component. That component can then be halved and treated alike, without the other cells.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dynsys.checks.trapping.enclosures import BoxMap
from dynsys.checks.trapping.grid import Grid
from dynsys.checks.trapping.links import Links, rows_of, volumes
from dynsys.checks.trapping.measures import Reading
from dynsys.engine.arithmetic.keys import ranges
from dynsys.engine.resources import in_threads
from dynsys.model.errors import NotApplicable

BATCH = 16_384
MOST_LINKS = 2**31 - 1
MARKS = 63  # components that share a mark are taken to be reached together
TRANSIENT = -1


class TooManyLinks(NotApplicable):
    def __init__(self) -> None:
        super().__init__("the cells have more links than there is room for")


def by_batches(
    function: Callable[[np.ndarray], np.ndarray], grid: Grid, keys: np.ndarray
) -> np.ndarray:
    """A function of the cells' boxes, on every core. Its last axis runs over the cells."""
    if len(keys) <= BATCH:
        return function(grid.boxes(keys))
    grid.edges  # noqa: B018  (made once, and not by each thread)
    batches = np.split(keys, range(BATCH, len(keys), BATCH))
    return np.concatenate(list(in_threads(lambda part: function(grid.boxes(part)), batches)), -1)


def cells_of_box(step: BoxMap, grid: Grid, box: np.ndarray, most: float) -> np.ndarray | None:
    """The keys of cells that hold a box of states; None if it leaves the grid."""
    spans = grid.covering(step.as_coordinates(box[..., None]))
    if not grid.holds(spans).all():
        return None
    if volumes(spans)[0] > most:
        raise TooManyLinks
    rows = rows_of(grid, spans, np.zeros(0, int))
    keys = ranges(rows.firsts, rows.lengths)

    def touches(boxes: np.ndarray) -> np.ndarray:
        low, high = step.as_states(boxes)
        return ((low <= box[1, :, None]) & (high >= box[0, :, None])).all(axis=0)

    return keys[by_batches(touches, grid, keys)]


class Lineage(NamedTuple):
    """For each component and each stage so far: its ancestors' marks, and those that they reach."""

    marks: np.ndarray
    reached: np.ndarray


class Bounds(NamedTuple):
    """What holds while an orbit is in some cells."""

    states: np.ndarray  # on (low or high, entry)
    low: float
    high: float
    may_follow: np.ndarray  # on (regime, next regime)


@dataclass(frozen=True)
class Cells:
    step: BoxMap
    grid: Grid
    keys: np.ndarray
    links: Links

    def reading(self) -> Reading:
        def read(boxes: np.ndarray) -> np.ndarray:
            return np.array(self.step.measures.read(self.step.measured(boxes)))

        low, high, regimes = by_batches(read, self.grid, self.keys)
        return Reading(low, high, regimes.astype(np.uint8))

    def bounds(self, reading: Reading, box: np.ndarray | None = None) -> Bounds:
        """The states are those after a step from these cells, or else in the box."""

        def hull(boxes: np.ndarray) -> np.ndarray:
            low, high = self.step.as_states(self.step.images(boxes))
            return np.array([low.min(axis=1), high.max(axis=1)])[..., None]

        ends = by_batches(hull, self.grid, self.keys)
        ends = ends if box is None else np.dstack([ends, box])
        following = self.links.over_successors(np.bitwise_or, reading.regimes)
        bits = 1 << np.arange(len(self.step.measures.labels), dtype=np.uint8)
        after = [np.bitwise_or.reduce(following[reading.regimes & bit > 0]) for bit in bits]
        return Bounds(
            np.array([ends[0].min(axis=1), ends[1].max(axis=1)]),
            float(reading.low.min()),
            float(reading.high.max()),
            np.array(after, np.uint8)[:, None] & bits > 0,
        )

    def least_mean(self, costs: np.ndarray, potential: np.ndarray) -> float:
        """A bound on the mean cost along any endless path, since V(j) − V(i) sums to little."""
        if potential.shape != costs.shape or not np.isfinite(potential).all():
            raise NotApplicable("a potential does not fit its part")
        rises = self.links.over_successors(np.minimum, potential).astype(float) - potential
        least = np.nextafter((costs + np.nextafter(rises, -np.inf)).min(), -np.inf)
        return float(max(least, costs.min()))


@dataclass(frozen=True)
class Stage:
    """Cells of one grid, with each one's component."""

    cells: Cells
    labels: np.ndarray  # `TRANSIENT` for a cell that no path comes back to
    anchors: np.ndarray  # each component's least key, in order
    lineage: Lineage
    weights: np.ndarray  # how many cells the images of each component span

    @staticmethod
    def of(
        step: BoxMap,
        grid: Grid,
        keys: np.ndarray,
        most: float = MOST_LINKS,
        parents: tuple[np.ndarray, Lineage] | None = None,
    ) -> "Stage":
        """`parents` has each cell's component in the stage before."""
        spans = by_batches(lambda boxes: grid.touching(step.images(boxes)), grid, keys)
        sizes = volumes(spans)
        if sizes.sum() > min(most, MOST_LINKS):
            raise TooManyLinks
        links = Links.of(grid, spans, keys)
        del spans
        components, has_loop = links.components()
        recurrent = np.flatnonzero(has_loop[components])
        looped, firsts = np.unique(components[recurrent], return_index=True)
        order = np.argsort(firsts)
        looped = looped[order]
        numbers = np.full(len(has_loop), TRANSIENT, np.int32)
        numbers[looped] = np.arange(len(looped))
        labels = numbers[components]

        marks = np.zeros(len(has_loop), np.int64)
        marks[looped] = 1 << np.arange(len(looped)) % MARKS
        reached = links.reached(components, marks) if len(looped) > 1 else 0 * marks
        lineage = Lineage(marks[looped, None], reached[looped, None])
        if parents:
            inherited = _inherited(
                labels[recurrent], parents[0][recurrent], parents[1], len(looped)
            )
            lineage = Lineage(*map(np.hstack, zip(inherited, lineage)))
        weights = np.bincount(labels[recurrent], sizes[recurrent], len(looped))
        anchors = keys[recurrent[firsts[order]]]
        return Stage(Cells(step, grid, keys, links), labels, anchors, lineage, weights)

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        """How many cells each component has."""
        return np.bincount(self.labels[self.labels != TRANSIENT], minlength=len(self.anchors))

    def holding(self, is_chosen: np.ndarray) -> np.ndarray:
        """For each cell, whether it is in one of these components."""
        return np.append(is_chosen, False)[self.labels]

    def part(self, is_chosen: np.ndarray) -> tuple[Cells, Lineage]:
        """Some components together."""
        is_kept = self.holding(is_chosen)
        cells = self.cells
        kept = Cells(cells.step, cells.grid, cells.keys[is_kept], cells.links.among(is_kept))
        return kept, Lineage(*(np.bitwise_or.reduce(bits[is_chosen]) for bits in self.lineage))

    def halved(self, is_chosen: np.ndarray, axis: int, most: float = MOST_LINKS) -> "Stage":
        """The next stage, for some components."""
        is_kept = self.holding(is_chosen)
        grid = self.cells.grid
        if not grid.halved(axis).is_valid:
            raise TooManyLinks
        keys = grid.halves(self.cells.keys[is_kept], axis).ravel()
        order = np.argsort(keys, kind="stable")
        parents = np.repeat(self.labels[is_kept], 2)[order]
        return Stage.of(
            self.cells.step, grid.halved(axis), keys[order], most, (parents, self.lineage)
        )


def _inherited(labels: np.ndarray, parents: np.ndarray, lineage: Lineage, count: int) -> Lineage:
    width = len(lineage.marks)
    children, elders = np.divmod(np.unique(labels.astype(np.int64) * width + parents), width)
    found = Lineage(*(np.zeros((count, bits.shape[1]), np.int64) for bits in lineage))
    for own, bits in zip(found, lineage):
        np.bitwise_or.at(own, children, bits[elders])
    return found
