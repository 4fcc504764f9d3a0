"""The parameters with the best rate, by a local search in floats. The rate is proved afterwards."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from dynsys.checks.rates.loop import Loop
from dynsys.model.errors import DynsysError
from dynsys.model.values import exact
from dynsys.progress import Budget, watched
from dynsys.searches.rates.program import Program
from dynsys.searches.rates.quadratics import Radii
from dynsys.searches.rates.windows import descent, well_scaled

DIGITS = 9
SCALINGS = [0.25**k for k in (*range(1, 26), *range(-1, -21, -1))]
STAGES = ((0.3, 3e-3), (0.1, 1e-4), (0.02, 2e-5))  # the first step, and the accuracy of the score
MOST_RESTARTS = 6
WORK = 3e7  # entries of the programs' matrices, over all solves
FAILED = 1e3


class _Score:
    """−log(1 − rate) where a rate is proved. Elsewhere it is higher, and leads toward one."""

    def __init__(self, loop_at: Callable[[Sequence[Fraction]], Loop], window: int, budget: Budget):
        self.loop_at = loop_at
        self.window = window
        self.budget = budget
        self.accuracy = STAGES[0][1]

    def __call__(self, values: np.ndarray) -> float:
        try:
            loop = self.loop_at(_as_typed(values))
            floor = Radii(loop).worst()[0]
        except DynsysError:
            return 4 * FAILED
        if not floor < 1 - 1e-12:
            return 2 * FAILED + math.log(min(floor, 1e300))
        gap = 1 - floor
        if loop.mu == loop.L:
            return -math.log(gap)
        if self.budget.is_spent:
            return 4 * FAILED
        program, attempt = well_scaled(Program(loop, self.window), 1 - gap * 1e-3, True)
        if attempt.function:
            *_, best = descent(program, attempt, floor, self.accuracy * gap)
            score = -math.log(1 - best.rate)
        else:
            score = FAILED - np.nan_to_num(attempt.margin, nan=-1)
        self.budget.spend(program.work)
        return score


def _as_typed(values: np.ndarray) -> list[Fraction]:
    return [exact(f"{value:.{DIGITS}g}") for value in values]


def best_values(
    loop_at: Callable[[Sequence[Fraction]], Loop], start: Sequence[Fraction], window: int
) -> tuple[list[Fraction], bool]:
    """The best values that Nelder and Mead's method finds; and whether its budget ended it."""
    with watched(Budget("tuning's budget", WORK)) as budget:
        score = _Score(loop_at, window, budget)
        values = _rescaled(score, np.array(start, float))
        for step, accuracy in STAGES:
            score.accuracy = accuracy
            least = score(values)
            for _ in range(MOST_RESTARTS):  # a simplex collapses on the ridges of a rate
                values, found = _descended(score, values, step)
                has_stalled = least - found < 3 * accuracy
                least = found
                if has_stalled:
                    break
    return _as_typed(values), budget.is_spent


def _rescaled(score: _Score, values: np.ndarray) -> np.ndarray:
    """The best start that differs by a power of 4 in one value, as a step size may have to."""
    best = score(values), values
    for k in np.flatnonzero(values):
        for side in (SCALINGS[:25], SCALINGS[25:]):
            last = math.inf
            for factor in side:
                scaled = values.copy()
                scaled[k] *= factor
                found = score(scaled)
                if found > last or found >= 4 * FAILED:
                    break
                last = found
                best = min(best, (found, scaled), key=lambda pair: pair[0])
    return best[1]


def _descended(score: _Score, values: np.ndarray, step: float) -> tuple[np.ndarray, float]:
    from scipy.optimize import minimize

    units = np.where(values, abs(values), 1)
    # What is near 1, as a momentum is, matters by its distance from there.
    units = np.where((values > 0.5) & (values < 1), 1 - values, units)
    simplex = step * np.eye(len(values) + 1, len(values), -1)
    options = {"initial_simplex": simplex, "fatol": score.accuracy, "xatol": step / 10}
    found = minimize(
        lambda move: score(values + units * move), simplex[0], method="Nelder-Mead", options=options
    )
    return values + units * found.x, found.fun
