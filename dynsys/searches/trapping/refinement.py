"""Halving the components in which orbits end, for as long as the budget allows."""

from collections.abc import Iterator

import numpy as np

from dynsys.checks.trapping.links import rows_of
from dynsys.checks.trapping.proof import Part, Plan, part_of
from dynsys.checks.trapping.stages import Cells, Stage, TooManyLinks
from dynsys.engine.kernels.cell_graphs import potential
from dynsys.engine.resources import in_threads
from dynsys.progress import Budget, stage
from dynsys.searches.trapping.growth import GROWTH, cheapest_axis, work_of

MOST_PARTS = 40
ROUNDS = 400
LINKS_PER_CELL = 40  # that take as much memory as its two halves
CRUMB = 5000  # cells
NEARBY = 8  # cells
MOST_ROWS = 3_000_000  # of cells around crumbs


def refined(current: Stage, most: float, budget: Budget) -> tuple[Plan, list[Part]]:
    """A component joins a part once halving it is more work than `most`, or than is left."""
    axes: list[int] = []
    stages: list[int] = []
    groups: list[np.ndarray] = []
    parts: list[Part] = []
    step = current.cells.step

    def take(is_chosen: np.ndarray, room: int) -> None:
        for is_own in _grouped(current, is_chosen, room):
            stages.append(len(axes))
            groups.append(current.anchors[is_own])
            parts.append(part_of(current, is_own, _potentials))

    while True:
        is_cheap = _cheapest(current, min(most, budget.limit - budget.spent), most)
        take(~is_cheap, (MOST_PARTS - len(parts)) // 2)
        keys = current.cells.keys[current.holding(is_cheap)]
        axis = cheapest_axis(step, current.cells.grid, keys) if len(keys) else None
        if axis is None:
            break
        try:
            current = current.halved(is_cheap, axis, 1.5 * most)
        except TooManyLinks:
            break
        axes.append(axis)
        budget.spend(work_of(step, len(current.labels), current.weights.sum()))
    take(is_cheap, MOST_PARTS - len(parts))
    return Plan(axes, stages, list(map(len, groups)), np.concatenate(groups).tolist()), parts


def _cheapest(current: Stage, most: float, largest: float) -> np.ndarray:
    """As many components as can be halved with this much work, in a stage of the largest size."""
    step = current.cells.step
    works = GROWTH * (work_of(step, current.sizes, current.weights) - work_of(step, 0, 0))
    order = np.argsort(works, kind="stable")
    is_cheap = np.zeros(len(order), bool)
    is_cheap[order] = (np.cumsum(works[order]) <= most) & (
        np.cumsum(current.sizes[order]) <= largest / LINKS_PER_CELL
    )
    return is_cheap


def _grouped(current: Stage, is_chosen: np.ndarray, room: int) -> Iterator[np.ndarray]:
    """Components that nearly touch form one part, since a slow orbit leaves crumbs around it.

    Those for which there is no room form the last.
    """
    from scipy.sparse import coo_array, csgraph

    if not is_chosen.any():
        return
    grid = current.cells.grid
    keys = current.cells.keys[current.holding(is_chosen)]
    labels = current.labels[current.holding(is_chosen)]
    reach = NEARBY if len(grid.shape) <= 3 else 1
    small = np.flatnonzero(current.sizes[labels] <= CRUMB)
    small = small[:: len(small) * (2 * reach + 1) ** (len(grid.shape) - 1) // MOST_ROWS + 1]
    around = np.array(grid.indices(keys[small])) + np.array([-reach, reach])[:, None, None]
    rows = rows_of(grid, around.clip(0, np.array(grid.shape)[:, None] - 1), keys)
    is_used = rows.starts < rows.stops
    own = np.repeat(labels[small], rows.counts)[is_used]
    others = labels[np.concatenate([rows.starts[is_used], rows.stops[is_used] - 1])]
    near = coo_array((np.ones(len(others)), (np.tile(own, 2), others)), (len(is_chosen),) * 2)
    _, clusters = csgraph.connected_components(near, directed=False)
    sizes = np.bincount(clusters, current.sizes * is_chosen)
    ranks = np.argsort(np.argsort(-sizes, kind="stable"))[clusters].clip(max=max(room - 1, 0))
    for rank in np.unique(ranks[is_chosen]):
        yield is_chosen & (ranks == rank)


@stage("bounding the means")
def _potentials(cells: Cells, costs: np.ndarray) -> np.ndarray:
    links = cells.links

    def one(own: np.ndarray) -> np.ndarray:
        if not np.isfinite(own).all():
            return np.zeros(len(own))
        return potential(links.offsets, links.starts, links.stops, own, ROUNDS)

    return np.array(list(in_threads(one, costs)), np.float32)
