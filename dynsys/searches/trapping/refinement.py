"""Halving the components in which orbits end, for as long as the budget allows."""

import numpy as np

from dynsys.checks.trapping.proof import REST, Part, Plan, part_of
from dynsys.checks.trapping.stages import Cells, Stage, TooManyLinks
from dynsys.engine.kernels.cell_graphs import potential
from dynsys.engine.resources import in_threads
from dynsys.progress import Budget, stage
from dynsys.searches.trapping.growth import work_of

MOST_PARTS = 40
GROWTH = 2.3  # of the work, from one stage to the next
ROUNDS = 400


def refined(current: Stage, most: float, budget: Budget) -> tuple[Plan, list[Part]]:
    """A component becomes a part once halving it would be more work than `most`, or than is left."""
    axes: list[int] = []
    taken: list[tuple[int, int]] = []
    parts: list[Part] = []
    step = current.cells.step

    def take(is_chosen: np.ndarray) -> None:
        """The heaviest first; those for which there is no room become one part."""
        chosen = np.flatnonzero(is_chosen)
        for label in chosen[np.argsort(-current.weights[chosen], kind="stable")]:
            is_last = len(parts) == MOST_PARTS - 1
            own = is_left.copy() if is_last else np.arange(len(is_left)) == label
            taken.append((len(axes), REST if is_last else int(current.anchors[label])))
            parts.append(part_of(current, own, _potentials))
            is_left[own] = False
            if is_last:
                return

    while True:
        is_left = np.ones(len(current.anchors), bool)
        sizes = np.bincount(current.labels[current.labels >= 0], minlength=len(is_left))
        works = GROWTH * (work_of(step, sizes, current.weights) - work_of(step, 0, 0))
        order = np.argsort(works, kind="stable")
        is_dear = np.zeros(len(order), bool)
        is_dear[order] = np.cumsum(works[order]) > min(most, budget.limit - budget.spent)
        take(is_dear)
        if not is_left.any():
            break
        axis = len(axes) % step.size
        try:
            following = current.halved(is_left, axis, 1.5 * most)
        except TooManyLinks:
            take(is_left.copy())
            break
        current = following
        axes.append(axis)
        budget.spend(work_of(step, len(current.labels), current.weights.sum()))
    return Plan(axes, *zip(*taken)), parts


@stage("bounding the means")
def _potentials(cells: Cells, costs: np.ndarray) -> np.ndarray:
    links = cells.links

    def one(own: np.ndarray) -> np.ndarray:
        if not np.isfinite(own).all():
            return np.zeros(len(own))
        return potential(links.offsets, links.starts, links.stops, own, ROUNDS)

    return np.array(list(in_threads(one, costs)), np.float32)
