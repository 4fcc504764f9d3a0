"""The evidence for a trapping region, and all that follows from it."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dynsys.checks.trapping.enclosures import BoxMap
from dynsys.checks.trapping.grid import Grid
from dynsys.checks.trapping.links import unlisted, volumes
from dynsys.checks.trapping.stages import (
    MOST_LINKS,
    Bounds,
    Cells,
    Lineage,
    Stage,
    by_batches,
    cells_of_box,
)
from dynsys.model.errors import NotApplicable

# From a part's cells and the costs for each of its two means, to the potentials.
Potentials = Callable[[Cells, np.ndarray], np.ndarray]


class Plan(NamedTuple):
    """How the cells were refined. Each component of a stage is halved, or else joins a part."""

    axes: Sequence[int]  # along which each stage is halved
    stages: Sequence[int]  # of each part
    sizes: Sequence[int]  # how many components each part has
    anchors: Sequence[int]  # the least key of each of those, part after part


class Part(NamedTuple):
    grid: Grid
    keys: np.ndarray
    bounds: Bounds
    mean_low: float
    mean_high: float
    potentials: np.ndarray  # on (for the low or the high mean, cell)
    lineage: Lineage

    def may_lead_to(self, other: "Part") -> bool:
        """An orbit that does so has a path at the first stage that tells the two apart."""
        shared = min(len(self.lineage.marks), len(other.lineage.marks))
        is_reached = (self.lineage.reached[:shared] & other.lineage.marks[:shared]).any()
        return other is not self and bool(is_reached)


def region_of(step: BoxMap, grid: Grid, keys: np.ndarray, box: np.ndarray) -> tuple[Stage, Bounds]:
    """The first stage, and what holds at every step. Declines cells that do not trap the box."""
    is_listed = grid.is_valid and len(keys) and (np.diff(keys) > 0).all()
    starts = cells_of_box(step, grid, box, MOST_LINKS) if is_listed else None
    if starts is None or not np.isin(starts, keys).all():
        raise NotApplicable("the cells do not cover the box")
    spans = by_batches(lambda boxes: grid.covering(step.images(boxes)), grid, keys)
    is_within = grid.holds(spans).all() and volumes(spans).max() <= len(keys)
    if not is_within or len(unlisted(grid, spans, keys)):
        raise NotApplicable("the image of some cell leaves the others")
    stage = Stage.of(step, grid, keys)
    return stage, stage.cells.bounds(stage.cells.reading(), box)


def part_of(stage: Stage, is_chosen: np.ndarray, potentials_for: Potentials) -> Part:
    cells, lineage = stage.part(is_chosen)
    reading = cells.reading()
    costs = np.array([reading.low, -reading.high])
    potentials = potentials_for(cells, costs)
    low, high = map(cells.least_mean, costs, potentials)
    return Part(cells.grid, cells.keys, cells.bounds(reading), low, -high, potentials, lineage)


def parts_of(stage: Stage, plan: Plan, potentials: np.ndarray) -> Iterator[Part]:
    """Those of a stored plan, whose parts' potentials lie end to end."""
    used = 0

    def stored(cells: Cells, costs: np.ndarray) -> np.ndarray:
        nonlocal used
        used += len(cells.keys)
        return potentials[:, used - len(cells.keys) : used]

    groups = np.split(np.array(plan.anchors), np.cumsum(plan.sizes)[:-1])
    for number, axis in enumerate([*plan.axes, None]):
        is_left = np.ones(len(stage.anchors), bool)
        for anchors in (group for own, group in zip(plan.stages, groups) if own == number):
            is_chosen = is_left & np.isin(stage.anchors, anchors)
            if not is_chosen.any():
                raise NotApplicable("a part is no component of its stage")
            yield part_of(stage, is_chosen, stored)
            is_left &= ~is_chosen
        if axis is not None:
            stage = stage.halved(is_left, axis)
        elif is_left.any():
            raise NotApplicable("orbits may end in cells that belong to no part")
