"""Finding a piecewise linear weight by semidefinite programming, and bisecting on its reach."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dynsys.checks import piecewise
from dynsys.checks.admissible import Admissible
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.frozen.frozen_map import evaluate
from dynsys.model.errors import NotApplicable
from dynsys.progress import Budget, stage, watched
from dynsys.searches.lyapunov.inequalities import Inequalities

CLOSEST = 1e-4  # the search stays this far from its floor and its ceiling, as a share of their gap
LEAST_GAIN = 5e-3  # nor does it try to gain less than this share of the floor, or of the gap
FIRST_NODE = 0.02  # of those that lie densely, as a share of the reach
WIDEST_GAP = 0.6  # between nodes, in log(w/(2 − w))
MOST_VARIABLES = 5
WORK = 1.2e8  # the solver's iterations, times the entries of its matrix


class Effort(NamedTuple):
    bisections: int
    ramp: int  # the last steps of the fastest rise, which get nodes of their own
    cuts: int  # how many each
    gaps: int  # further nodes leave no gap wider than the whole over this
    share: float  # of the work
    free: tuple[int, ...]  # in each pass, the number of last nodes at which P need not rise


BRIEF = Effort(bisections=5, ramp=3, cuts=1, gaps=16, share=0.3, free=(0,))
THOROUGH = Effort(bisections=8, ramp=7, cuts=5, gaps=50, share=1, free=(0, 20))


@dataclass(frozen=True)
class Searched:
    nodes: np.ndarray
    weights: np.ndarray

    @property
    def reach(self) -> Fraction:
        return Fraction(self.nodes[-1])

    def at(self, w: np.ndarray) -> np.ndarray:
        """P at each w; NaN where it is not defined."""
        entries = self.weights.reshape(len(self.nodes), -1).T
        values = [np.interp(w, self.nodes, entry, right=np.nan) for entry in entries]
        return np.stack(values, axis=-1).reshape(*w.shape, *self.weights.shape[1:])


def search(
    problem: Admissible, floor: float, ceiling: float, target: float | None, effort: Effort
) -> tuple[Searched | None, bool]:
    """The verified weight of highest reach above `floor`, or one that reaches `target`.

    Also whether the budget ended the search.
    """
    size = len(problem.frozen.matrix)
    if size > MOST_VARIABLES:
        raise NotApplicable(
            f"the frozen map has {size} variables, and a search takes at most {MOST_VARIABLES}"
        )
    with watched(Budget("search's budget", WORK * effort.share)) as budget:
        best = None
        for free in effort.free:
            propose = functools.partial(_proposal, problem, effort, budget, free)
            if target is not None or float(problem.top) <= ceiling < EDGE:
                reach = min(target or math.inf, math.nextafter(float(problem.top), EDGE))
                found = propose(reach) if reach < EDGE else None
                if found and _holds(problem, found):
                    return found, False
            proposals = _bisection(propose, floor, ceiling, effort.bisections)
            if not (proposals or floor):  # a long memory can put the cutoff far lower
                proposals = _bisection(propose, 0, ceiling * CLOSEST, effort.bisections)
            # The exact check nearly always passes the first.
            best = next((each for each in reversed(proposals) if _holds(problem, each)), best)
            floor = best.nodes[-1] if best else floor
            if len(proposals) == effort.bisections and best is proposals[-1]:  # at the ceiling
                break
    return best, budget.is_spent


def _bisection(
    propose: Callable[[float], Searched | None], floor: float, ceiling: float, count: int
) -> list[Searched]:
    """Weights that hold in floating point, by rising reach."""
    proposals = []
    # In the log-odds of its share of the gap, since the best reach may be near either end.
    low = math.log(CLOSEST)
    high = -low
    for _ in range(count):
        middle = (low + high) / 2
        reach = floor + (ceiling - floor) / (1 + math.exp(-middle))
        if reach - floor < LEAST_GAIN * min(floor, ceiling - floor):
            break
        if found := propose(reach):
            proposals.append(found)
            low = middle
        else:
            high = middle
    return proposals


def _proposal(
    problem: Admissible, effort: Effort, budget: Budget, free: int, reach: float
) -> Searched | None:
    if budget.is_spent:
        return None
    nodes = _nodes(problem, reach, effort)
    try:
        weights = Inequalities(problem, nodes, free).solve(budget)
    except np.linalg.LinAlgError:  # the map contracts too slowly for float64
        return None
    return None if weights is None else Searched(nodes, weights)


@stage("checking in rationals")
def _holds(problem: Admissible, found: Searched) -> bool:
    return piecewise.holds(problem, found.nodes, found.weights)


def _nodes(problem: Admissible, reach: float, effort: Effort) -> np.ndarray:
    """The best weight has corners where the fastest rise to `reach` steps, so nodes go there."""
    first = FIRST_NODE * reach
    ramp = [reach]
    step = reach
    for _ in range(effort.ramp):
        before = max(problem.lowest_before(step, float), first)
        if before < step * (1 - 1e-9):
            ramp += list(np.linspace(step, before, effort.cuts + 1)[1:])
            step = before
    ramp = sorted({*ramp, first})
    odds = [math.log(w / (EDGE - w)) for w in ramp]
    widest = min((odds[-1] - odds[0]) / effort.gaps, WIDEST_GAP)
    # Below those, a few more follow the weight down to where it is linear.
    creep = min(_end_of_creep(problem), first)
    count = math.ceil(math.log(first / creep) / WIDEST_GAP)
    nodes = [0.0, *np.geomspace(creep, first, count + 1)[:-1]]
    for w, low, high in zip(ramp, odds, odds[1:]):
        between = np.linspace(low, high, math.ceil((high - low) / widest) + 1)[1:-1]
        nodes += [w, *EDGE / (1 + np.exp(-between))]
    return np.array([*nodes, reach])


def _end_of_creep(problem: Admissible) -> float:
    """Up to about this w, x moves more slowly than any buffer forgets, and P is linear in w."""
    levels = np.array([0, *np.geomspace(1e-12, 1, 49)])
    moduli = np.sort(abs(np.linalg.eigvals(evaluate(problem.frozen.matrix, levels))))
    forgetting = 1 - moduli[0, :-1].max(initial=0)
    has_moved = abs(moduli[1:, -1] - moduli[0, -1]) > forgetting / 4
    return levels[1:][has_moved].min(initial=1.0)
