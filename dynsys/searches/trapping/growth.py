"""Growing a box into cells that no orbit leaves, on the finest grid that is affordable."""

from typing import NamedTuple

import numpy as np

from dynsys.checks.trapping.enclosures import BoxMap
from dynsys.checks.trapping.grid import Grid
from dynsys.checks.trapping.links import batches, rows_of, volumes
from dynsys.checks.trapping.measures import Measures
from dynsys.checks.trapping.stages import TooManyLinks, by_batches, cells_of_box
from dynsys.engine.resources import in_threads
from dynsys.progress import Budget
from dynsys.searches.trapping.survey import Survey

ROUND_COST = 10_000  # in links, for what a round takes however few its cells are
OPERATIONS_PER_LINK = 12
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


def work_of(step: BoxMap, cells: int, links: float) -> float:
    """In links, which is the budget's unit."""
    return ROUND_COST + links + cells * step.images.evaluate.cost / OPERATIONS_PER_LINK


def grown(step: BoxMap, grid: Grid, box: np.ndarray, most: float, budget: Budget) -> Grown:
    """The box's cells, with every cell that an image touches, unless that is more work than `most`."""
    try:
        keys = fresh = cells_of_box(step, grid, box, most / 8)
    except TooManyLinks:
        return Grown(step, grid, np.zeros(0, int), 0, TOO_FINE)
    if keys is None or fresh is None:
        return Grown(step, grid, np.zeros(0, int), 0, ESCAPES)
    links = 0.0
    last = budget.spent + most
    while len(fresh):
        spans = by_batches(lambda boxes: grid.spans(step.images(boxes)), grid, fresh)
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
        fresh, keys = _with_touched(grid, spans, keys)
    return Grown(step, grid, keys, links)


def _with_touched(grid: Grid, spans: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The keys that these images add, and then all."""
    parts = list(batches(spans))
    run = in_threads if len(parts) > 1 else map
    touched = list(run(lambda part: _distinct(rows_of(grid, part, keys).unlisted), parts))
    fresh = _distinct(np.concatenate(touched))
    places = np.searchsorted(keys, fresh)
    is_new = keys[places.clip(max=len(keys) - 1)] != fresh
    return fresh[is_new], np.insert(keys, places[is_new], fresh[is_new])


def _distinct(keys: np.ndarray) -> np.ndarray:
    """As `np.unique`, whose hashing is several times as slow here."""
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) > 0]


def finest_region(measures: Measures, survey: Survey, most: float, budget: Budget) -> Grown:
    """Finer and finer grids are tried until one traps the box, and then while they stay cheap.

    The frame that does so on the coarsest grid is kept. A failure is that of the finest grid that
    was not simply too fine.
    """
    steps = [BoxMap(measures, frame) for frame in survey.frames()]
    ladders = {step: survey.grids(step.frame) for step in steps}
    found = failed = None
    while ladders and not budget.is_spent:
        tried = []
        for step, grids in list(ladders.items()):
            room = min(most, budget.limit - budget.spent)
            grid = next(grids, None)
            attempt = grid and grown(step, grid, survey.box, room, budget)
            if not attempt or attempt.failure == TOO_FINE:
                del ladders[step]
                failed = failed or attempt
            elif attempt.failure:
                failed = attempt
            else:
                tried.append(attempt)
        if tried:
            found = min(tried, key=lambda attempt: attempt.links)
            ladders = {found.step: ladders[found.step]}
            work = work_of(found.step, len(found.keys), found.links)
            if work * 2 ** (found.step.size / 2) > most / 3:
                break
    result = found or failed
    assert result
    return result
