"""Finding a piecewise linear weight by semidefinite programming, and bisecting on its reach."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from dynsys.checks import piecewise
from dynsys.checks.admissible import Admissible
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.frozen.frozen_map import evaluate
from dynsys.model.errors import NotApplicable
from dynsys.progress import Budget, stage, watched
from dynsys.searches.conic import Cones, flattened, maximise_last

BISECTIONS = 8
CLOSEST = 1e-3  # the search stops this close to its ceiling, as a share of the whole gap
RAMP, CUTS = 7, 5  # the last steps of the fastest rise get nodes of their own, this many each
GAPS = 50  # further nodes leave no gap wider than 1/GAPS of the whole, in log(w/(2 − w))
FIRST_NODE = 0.02  # as a share of the reach
ROUNDS = 12
MOST_VARIABLES = 5
WORK = 2e8  # the solver's iterations, times the entries of its matrix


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
    problem: Admissible, floor: float, ceiling: float, target: float | None
) -> tuple[Searched | None, bool]:
    """The verified weight of highest reach above `floor`, or one that reaches `target`.

    Also whether the budget ended the search.
    """
    size = len(problem.frozen.matrix)
    if size > MOST_VARIABLES:
        raise NotApplicable(
            f"the frozen map has {size} variables, and a search takes at most {MOST_VARIABLES}"
        )
    with watched(Budget("search's budget", WORK)) as budget:
        if target is not None or float(problem.top) <= ceiling < EDGE:
            reach = min(target or math.inf, math.nextafter(float(problem.top), EDGE))
            found = _proposal(problem, reach, budget) if reach < EDGE else None
            if found and _holds(problem, found):
                return found, False
        proposals = _bisection(problem, floor, ceiling, budget)
    # The exact check costs more than the solver, and nearly always passes the first.
    best = next((each for each in reversed(proposals) if _holds(problem, each)), None)
    return best, budget.is_spent


def _bisection(problem: Admissible, floor: float, ceiling: float, budget: Budget) -> list[Searched]:
    """Weights that hold in floating point, by rising reach."""
    proposals = []
    low = math.log(CLOSEST)
    high = 0.0
    for _ in range(BISECTIONS):
        if budget.is_spent:
            break
        middle = (low + high) / 2
        if found := _proposal(problem, ceiling - (ceiling - floor) * math.exp(middle), budget):
            proposals.append(found)
            high = middle
        else:
            low = middle
    return proposals


def _proposal(problem: Admissible, reach: float, budget: Budget) -> Searched | None:
    nodes = _nodes(problem, reach)
    weights = _Inequalities(problem, nodes).solve(budget)
    return None if weights is None else Searched(nodes, weights)


@stage("checking in rationals")
def _holds(problem: Admissible, found: Searched) -> bool:
    return piecewise.holds(problem, found.nodes, found.weights)


def _nodes(problem: Admissible, reach: float) -> np.ndarray:
    """The best weight has corners where the fastest rise to `reach` steps, so nodes go there."""
    ramp = [reach]
    step = reach
    for _ in range(RAMP):
        before = max(problem.lowest_before(step, float), FIRST_NODE * reach)
        if before < step * (1 - 1e-9):
            ramp += list(np.linspace(step, before, CUTS + 1)[1:])
            step = before
    ramp = sorted({*ramp, FIRST_NODE * reach})
    odds = [math.log(w / (EDGE - w)) for w in ramp]
    nodes = [0.0]
    for w, low, high in zip(ramp, odds, odds[1:]):
        gaps = math.ceil(GAPS * (high - low) / (odds[-1] - odds[0]))
        between = np.linspace(low, high, gaps + 1)[1:-1]
        nodes += [w, *EDGE / (1 + np.exp(-between))]
    return np.array([*nodes, reach])


class _Inequalities:
    """Maximise the margin by which every inequality holds. Each is linear in the weights."""

    def __init__(self, problem: Admissible, nodes: np.ndarray) -> None:
        self.nodes = nodes
        size = len(problem.frozen.matrix)
        self.upper = np.triu_indices(size)
        self.forced = piecewise.weight_at_zero(problem)
        # Near w = 0 the weight is almost singular; these frames make every unknown of order 1.
        self.frames = np.array([self._frame(problem, max(w, nodes[1] / 4)) for w in nodes])
        units = np.zeros((len(self.upper[0]), size, size))
        for unit, i, j in zip(units, *self.upper):
            unit[i, j] = unit[j, i] = 1
        self.basis = self.frames[:, None] @ units @ self.frames[:, None].transpose(0, 1, 3, 2)
        self._collect(problem)

    @staticmethod
    def _frame(problem: Admissible, w: float) -> np.ndarray:
        from scipy.linalg import solve_discrete_lyapunov

        matrix = evaluate(problem.frozen.matrix, np.array(min(w, 1.0)))
        weight = solve_discrete_lyapunov(matrix.T, np.eye(len(matrix)))
        return np.linalg.cholesky(weight / weight[0, 0])

    def _pair(self, cell: int, share: float) -> np.ndarray:
        """P between two nodes, as a stack with one matrix for each of their unknowns."""
        return np.concatenate([(1 - share) * self.basis[cell], share * self.basis[cell + 1]])

    def _collect(self, problem: Admissible) -> None:
        nodes = list(self.nodes)
        powers = piecewise.power_basis(problem).astype(float)
        lefts = []
        rights = []
        cells = []
        margins = []
        near = []
        for stretch in piecewise.stretches(problem, [Fraction(node) for node in nodes]):
            cell = stretch.cell
            low = float(stretch.low)
            high = float(stretch.high)
            ends = (
                self._pair(cell, (u - nodes[cell]) / (nodes[cell + 1] - nodes[cell]))
                for u in (low, high)
            )
            found = piecewise.images(powers, low, high, *ends)
            line = None
            if stretch.line:
                line = np.linspace(float(stretch.line[0]), float(stretch.line[1]), len(found))
            for k, image in enumerate(found):
                sources = list(self.nodes[stretch.nodes])
                if line is not None:
                    sources.insert(0, line[k])
                for rank, w in enumerate(sources):
                    if w == 0 and self.forced is not None:
                        continue
                    lefts.append(w)
                    rights.append(image)
                    cells.append(cell)
                    margins.append(min(max(w, nodes[1] / 4), EDGE - high))
                    near.append(line is not None or rank == 0 or (w == nodes[-1] and not k))
        left_cells = np.minimum(np.searchsorted(self.nodes, lefts, "right"), len(nodes) - 1) - 1
        shares = (lefts - self.nodes[left_cells]) / np.diff(self.nodes)[left_cells]
        shares = shares.reshape(-1, 1, 1, 1)
        terms = np.concatenate(
            [
                (1 - shares) * self.basis[left_cells],
                shares * self.basis[left_cells + 1],
                -np.array(rights),
            ],
            axis=1,
        )
        inverse = np.linalg.inv(self.frames)[left_cells + (shares.ravel() > 0.5), None]
        count = self.basis.shape[1]
        self.terms = inverse @ terms @ inverse.transpose(0, 1, 3, 2)
        self.columns = np.concatenate(
            [
                np.array(first)[:, None] * count + np.arange(2 * count)
                for first in (left_cells, cells)
            ],
            axis=1,
        )
        self.margins = np.array(margins)
        self.active = np.array(near)

    def solve(self, budget: Budget) -> np.ndarray | None:
        """Weights that satisfy everything in floating point. Most inequalities are never active."""
        for _ in range(ROUNDS):
            if budget.is_spent:
                return None
            unknowns, margin = self._solve_active(budget)
            if not margin > 1e-9:
                return None
            sides = np.einsum("ik,ikab->iab", unknowns[self.columns], self.terms)
            slack = np.linalg.eigvalsh(sides)[:, 0] / self.margins
            if slack.min() > margin / 100:
                weights = np.einsum(
                    "ik,ikab->iab", unknowns.reshape(len(self.nodes), -1), self.basis
                )
                weights = (weights + weights.transpose(0, 2, 1)) / 2
                weights[0] = weights[0] if self.forced is None else self.forced.astype(float)
                return weights
            worst = np.argsort(slack)[:400]
            self.active[worst[slack[worst] < margin]] = True
            self.active[np.flatnonzero(slack < margin)[::8]] = True
        return None

    def _solve_active(self, budget: Budget) -> tuple[np.ndarray, float]:
        from scipy import sparse

        size = self.basis.shape[2]
        count = self.basis.shape[1]
        total = len(self.nodes) * count
        terms = flattened(self.terms[self.active]).transpose(0, 2, 1)
        rows = np.arange(len(terms) * count).reshape(-1, count, 1)
        indices = np.broadcast_arrays(rows, self.columns[self.active][:, None])
        matrix = sparse.coo_array(
            (-terms.ravel(), tuple(index.ravel() for index in indices)), (rows.size, total)
        )
        identity = flattened(np.eye(size))
        margin = np.outer(self.margins[self.active], identity).reshape(-1, 1)
        # P(0) is either forced, or sets the scale by its first entry.
        inverse = np.linalg.inv(self.frames[0])
        fixed = np.ones(1)
        if self.forced is not None:
            fixed = (inverse @ self.forced.astype(float) @ inverse.T)[self.upper]
        constraints = sparse.block_array(
            [[sparse.eye_array(len(fixed), total), None], [None, np.ones((1, 1))], [matrix, margin]]
        )
        solution = maximise_last(
            constraints,
            np.concatenate([fixed, [1], np.zeros(rows.size)]),
            Cones(len(fixed), 1, [size] * len(terms)),
        )
        budget.spend(solution.iterations * terms.size)
        return solution.values[:-1], solution.values[-1]
