"""The branches of twice the period that a flip gives rise to."""

from fractions import Fraction

import numpy as np

from dynsys.model.system import System
from dynsys.searches.continuation.arclength import Point
from dynsys.searches.continuation.branches import Branch, Tracker, multiplicity
from dynsys.searches.continuation.spans import Free
from dynsys.searches.cycles.census import Census, census_of

BESIDE = Fraction(1, 500)  # of the span: how far from a flip its cycles are sought
NEAR = 1e-3  # of the span: how near to the flip a branch must come


def doubled(
    system: System, free: Free, tracker: Tracker, flip: Point
) -> list[tuple[Tracker, Branch]]:
    """A branch usually leaves along the flip's eigenvector.

    It need not if several multipliers flip at once, or if the map is not smooth there, as √v is
    not at 0. Then the cycles beside the flip are sought, and followed back to it.
    """
    twice, branch = tracker.doubled(flip)
    width = free.high - free.low
    period = 2 * len(flip.nodes)
    moves = abs(branch.points[-1].u[-1] - flip.u[-1]) > float(BESIDE * width)
    budget = flip.equations.derivatives.budget
    if budget.is_spent or (moves and multiplicity("flip", flip) == 1):
        return [(twice, branch)]
    found: list[Branch] = []
    for value in (Fraction(flip.u[-1]) + side * BESIDE * width for side in (1, -1)):
        if not free.low <= value <= free.high:
            continue
        census = census_of(system.with_parameters({free.name: value}), period, most=100)
        budget.spend(census_cost(census))
        for cycle in census.cycles:
            u = np.append(cycle.points, float(value))
            if cycle.period != period or cycle.degenerate:
                continue
            if not twice.is_on(u, found):
                candidate = twice.both_ways(u)
                if _reaches(candidate, flip, float(width)):
                    found.append(candidate)
    return [(twice, each) for each in found or [branch]]


def census_cost(census: Census) -> float:
    """In the units of a continuation's budget."""
    return census.work / 200_000 + census.budget.spent / 500


def _reaches(branch: Branch, flip: Point, width: float) -> bool:
    """Whether an end of the branch is the flip's own cycle, twice over."""
    size = max(abs(point.nodes[:, 0] - flip.nodes[0, 0]).max() for point in branch.points)
    for end in (branch.points[0], branch.points[-1]):
        gap = abs(end.nodes[:, :1] - flip.nodes[0, 0]).min()
        if abs(end.u[-1] - flip.u[-1]) < NEAR * width and gap <= 30 * NEAR * size:
            return True
    return False
