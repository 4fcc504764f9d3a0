"""Growing a box into cells that no orbit leaves, on the finest grid that is affordable."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dynsys.checks.trapping.enclosures import BoxMap
from dynsys.checks.trapping.grid import Grid
from dynsys.checks.trapping.links import unlisted, volumes
from dynsys.checks.trapping.measures import Measures
from dynsys.checks.trapping.stages import TooManyLinks, by_batches, cells_of_box
from dynsys.progress import Budget
from dynsys.searches.trapping.survey import Survey

ROUND_COST = 10_000  # in links, for what a round takes however few its cells are
OPERATIONS_PER_LINK = 12
SHARE_ONCE_TRAPPED = 0.15  # of the budget; the rest is for the parts
GROWTH = 2.3  # of the work, when an axis is halved
SAMPLED = 2000
GREATEST_LEAD = 6  # in halvings, of one axis over another
TOO_FINE = "too fine"
UNDEFINED = "undefined"
ESCAPES = "escapes"


class Grown(NamedTuple):
    step: BoxMap
    grid: Grid
    keys: np.ndarray
    links: float
    failure: str = ""
    place: np.ndarray | None = None  # a state at which it failed


def work_of(step: BoxMap, cells: Any, links: Any) -> Any:
    """In links, which is the budget's unit."""
    return ROUND_COST + links + cells * step.images.evaluate.cost / OPERATIONS_PER_LINK


def grown(step: BoxMap, grid: Grid, box: np.ndarray, most: float, budget: Budget) -> Grown:
    """The box's cells and all that their images touch, unless that is more work than `most`."""
    try:
        keys = fresh = cells_of_box(step, grid, box, most / 8)
    except TooManyLinks:
        return Grown(step, grid, np.zeros(0, int), 0, TOO_FINE)
    if keys is None or fresh is None:
        return Grown(step, grid, np.zeros(0, int), 0, ESCAPES)
    links = 0.0
    last = budget.spent + most
    while len(fresh):
        spans = by_batches(lambda boxes: grid.covering(step.images(boxes)), grid, fresh)
        if not (is_inside := grid.holds(spans)).all():
            boxes = grid.boxes(fresh[~is_inside][:1])
            failure = ESCAPES if np.isfinite(step.images(boxes)).all() else UNDEFINED
            return Grown(step, grid, keys, links, failure, step.as_states(boxes).mean(axis=0)[:, 0])
        more = volumes(spans).sum()
        work = work_of(step, len(fresh), more) + len(keys) / 16
        if budget.spent + work > last:
            return Grown(step, grid, keys, links, TOO_FINE)
        budget.spend(work)
        links += more
        fresh = unlisted(grid, spans, keys)
        keys = np.insert(keys, np.searchsorted(keys, fresh), fresh)
    return Grown(step, grid, keys, links)


def cheapest_axis(step: BoxMap, grid: Grid, keys: np.ndarray) -> int | None:
    """The one whose halving leaves these cells the fewest links; None if the grid is at its finest.

    That makes cells thin where a step moves little, or where the others are sensitive to it.
    """
    keys = keys[:: len(keys) // SAMPLED + 1]
    links = {}
    for axis, count in enumerate(grid.halvings):
        finer = grid.halved(axis)
        if finer.is_valid and count < min(grid.halvings) + GREATEST_LEAD:
            spans = finer.covering(step.images(finer.boxes(grid.halves(keys, axis).ravel())))
            sizes = volumes(spans)[finer.holds(spans)]
            links[axis] = (sizes.mean() if len(sizes) else np.inf, count)
    return min(links, key=links.__getitem__, default=None)


def _ladder(step: BoxMap, survey: Survey) -> Iterator[Grid]:
    grid = survey.coarsest_grid(step.frame)
    while grid.is_valid:
        yield grid
        axis = cheapest_axis(step, grid, survey.visited(step.frame, grid))
        if axis is None:
            return
        grid = grid.halved(axis)


def finest_region(measures: Measures, survey: Survey, most: float, budget: Budget) -> Grown:
    """In the first frame in which some grid traps the box. Failing takes the whole budget."""
    frames = list(survey.frames())
    attempts = []
    for remaining, frame in zip(range(len(frames), 0, -1), frames):
        last = budget.spent + (budget.limit - budget.spent) * (0.7 if remaining > 1 else 1)
        attempts.append(_finest(BoxMap(measures, frame), survey, most, last, budget))
        if not attempts[-1].failure:
            return attempts[-1]
    return attempts[0]


def _finest(step: BoxMap, survey: Survey, most: float, last: float, budget: Budget) -> Grown:
    """Finer and finer grids are tried until one traps the box, and then while they stay cheap.

    A failure is that of the finest grid that was not simply too fine.
    """
    found = failed = None
    for grid in _ladder(step, survey):
        attempt = grown(step, grid, survey.box, min(most, last - budget.spent), budget)
        if attempt.failure == TOO_FINE:
            failed = failed or attempt
            break
        if attempt.failure:
            failed = attempt
            continue
        if not found:
            last = min(last, budget.spent + budget.limit * SHARE_ONCE_TRAPPED)
        found = attempt
        finer = work_of(step, len(found.keys), found.links) * GROWTH
        if budget.spent + finer > last:
            break
    return found or failed or Grown(step, Grid((), ()), np.zeros(0, int), 0, TOO_FINE)
