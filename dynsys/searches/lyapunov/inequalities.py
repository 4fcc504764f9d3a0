"""The semidefinite program for a weight that is linear between given nodes.

Where P rises with w, the lowest w that can precede a step is the worst, so the inequalities grow
with the number of nodes and not with its square. Only at the last few nodes may P be left free,
which lets it reach a little further.
"""

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dynsys.checks import piecewise
from dynsys.checks.admissible import Admissible
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.frozen.frozen_map import evaluate
from dynsys.model.errors import NotApplicable
from dynsys.progress import Budget
from dynsys.searches.conic import Cones, flattened, maximise_last, symmetric_units

SLIGHT = 1e-3  # the share of the margin that is asked of what only has to be positive
WORK_OF_A_BLOCK = 50  # the solver spends as much on each matrix as on this many entries


class _Inequality(NamedTuple):
    """Σ terms[k]·unknowns[columns[k]] must exceed the margin times the identity."""

    columns: np.ndarray
    terms: np.ndarray
    margin: float  # as a share of the common one


class Inequalities:
    """Maximise the margin by which every inequality holds. Each is linear in the weights."""

    def __init__(self, problem: Admissible, nodes: np.ndarray, free: int) -> None:
        self.nodes = nodes
        self.neutral = piecewise.neutral_at_zero(problem)
        # Near w = 0 the weight is almost singular, and barely falls. The frozen map's own Lyapunov
        # functions give units in which every unknown, and every fall, is of order 1.
        sizes = _typical_sizes(problem)
        references = np.clip(nodes, nodes[1] / 4, 1.0)
        weights = _lyapunov(evaluate(problem.frozen.matrix, references), np.diag(sizes**-2))
        self.frames = np.linalg.cholesky(weights / weights[:, :1, :1])
        if self.neutral is not None:
            self.frames[0] = _neutral_frame(self.neutral, weights[0] / weights[0, 0, 0])
        self.rulers = weights[:, :1, 0] ** 0.5 * sizes
        units = symmetric_units(len(sizes))
        self.basis = self.frames[:, None] @ units @ self.frames[:, None].transpose(0, 1, 3, 2)
        anchor = max(len(nodes) - 1 - free, 1)  # P at the free nodes has to exceed P here
        self.falls = list(self._falls(problem, anchor))
        self.rises = [self._rise(min(node - 1, anchor), node) for node in range(1, len(nodes))]

    def _weight(self, cell: int, w: float) -> np.ndarray:
        """P(w), as a stack with one matrix for each unknown of the cell's two nodes."""
        share = (w - self.nodes[cell]) / (self.nodes[cell + 1] - self.nodes[cell])
        return np.concatenate([(1 - share) * self.basis[cell], share * self.basis[cell + 1]])

    def _columns(self, node: int, nodes: int = 2) -> np.ndarray:
        """The unknowns of this node and the next, which are those of a cell."""
        count = self.basis.shape[1]
        return node * count + np.arange(nodes * count)

    def _measured(self, node: int, terms: np.ndarray) -> np.ndarray:
        return terms * np.outer(self.rulers[node], self.rulers[node])

    def _falls(self, problem: Admissible, anchor: int) -> Iterator[_Inequality]:
        powers = piecewise.power_basis(problem).astype(float)
        for stretch in piecewise.stretches(problem, [Fraction(node) for node in self.nodes]):
            # Far below the anchor, what holds there holds at the free nodes.
            is_near = stretch.nodes.start >= anchor - 1
            sources = [self.nodes[node] for node in stretch.nodes if is_near and node > anchor]
            if stretch.line is None and not sources:
                continue
            ends = float(stretch.low), float(stretch.high)
            images = piecewise.images(powers, *ends, *(self._weight(stretch.cell, u) for u in ends))
            yield from (self._fall(w, stretch, image) for w in sources for image in images)
            if stretch.line is not None:
                line = np.linspace(float(stretch.line[0]), float(stretch.line[1]), len(images))
                for k, (w, image) in enumerate(zip(line, images)):
                    yield self._fall(w, stretch, image, is_corner=not (stretch.low or k))

    def _fall(
        self, w: float, stretch: piecewise.Stretch, image: np.ndarray, is_corner: bool = False
    ) -> _Inequality:
        """P(w) exceeds a Bernstein coefficient of A(u)ᵀP(u)A(u) on the stretch."""
        cell = min(int(np.searchsorted(self.nodes, w, "right")), len(self.nodes) - 1) - 1
        columns = np.concatenate([self._columns(cell), self._columns(stretch.cell)])
        terms = np.concatenate([self._weight(cell, w), -image])
        margin = min(1, EDGE - float(stretch.high))
        if is_corner and self.neutral is not None:
            # At w = u = 0 nothing falls along e, so a constant stands in for that direction.
            terms[0] += self.basis[0, 0] / self.rulers[0, 0] ** 2
            margin *= SLIGHT
        return _Inequality(columns, self._measured(cell, terms), margin)

    def _rise(self, low: int, high: int) -> _Inequality:
        """P at one node exceeds P at an earlier one."""
        columns = np.concatenate([self._columns(low, 1), self._columns(high, 1)])
        inverse = np.linalg.inv(self.frames[high])
        terms = inverse @ np.concatenate([-self.basis[low], self.basis[high]]) @ inverse.T
        return _Inequality(columns, terms, 0)  # the check does without any rise that fails

    def solve(self, budget: Budget) -> np.ndarray | None:
        """Weights whose function falls in floating point, or None."""
        unknowns = self._solution(budget)
        sides = [np.tensordot(unknowns[each.columns], each.terms, 1) for each in self.falls]
        if not (np.isfinite(sides).all() and np.linalg.eigvalsh(sides).min() > 0):
            return None
        weights = np.einsum("ik,ikab->iab", unknowns.reshape(len(self.nodes), -1), self.basis)
        return (weights + weights.transpose(0, 2, 1)) / 2

    def _solution(self, budget: Budget) -> np.ndarray:
        from scipy import sparse

        count, size = self.basis.shape[1:3]
        total = len(self.nodes) * count
        columns, terms, margins = zip(*self.falls, *self.rises)
        owners = np.repeat(np.arange(len(columns)), list(map(len, columns)))
        rows = owners[:, None] * count + np.arange(count)
        entries = -flattened(np.concatenate(terms))
        places = (rows.ravel(), np.repeat(np.concatenate(columns), count))
        matrix = sparse.csc_array((entries.ravel(), places), (len(columns) * count, total))
        margin = np.outer(margins, flattened(np.eye(size))).reshape(-1, 1)
        # The first unknown sets the scale. The rest of its row would join f to other covectors.
        fixed = np.eye(1 if self.neutral is None else size)[0]
        constraints = sparse.block_array(
            [[sparse.eye_array(len(fixed), total), None], [None, np.ones((1, 1))], [matrix, margin]]
        )
        solution = maximise_last(
            constraints,
            np.concatenate([fixed, [1], np.zeros(len(margin))]),
            Cones(len(fixed), 1, [size] * len(columns)),
        )
        budget.spend(solution.iterations * (matrix.nnz + WORK_OF_A_BLOCK * len(columns)))
        unknowns = solution.values[:-1]
        unknowns[: len(fixed)] = fixed
        return unknowns


def _neutral_frame(neutral: piecewise.Neutral, reference: np.ndarray) -> np.ndarray:
    """Columns f, then covectors that vanish along e, in the sizes that the reference gives them."""
    fixed, conserved = (vector.astype(float) for vector in neutral)
    if not neutral.conserved @ neutral.fixed:
        raise NotApplicable("at w = 0 the frozen map drifts along its neutral direction")
    decaying = (np.eye(len(fixed)) - np.outer(fixed, conserved) / (conserved @ fixed))[
        :, neutral.others
    ]
    factor = np.linalg.cholesky(decaying.T @ reference @ decaying)
    return np.column_stack([conserved, neutral.departures.astype(float).T @ factor])


def _lyapunov(matrices: np.ndarray, fall: np.ndarray) -> np.ndarray:
    """The P with P − AᵀPA = fall, for each A."""
    size = len(fall)
    images = np.einsum("nki,nlj->nijkl", matrices, matrices).reshape(-1, size**2, size**2)
    weights = np.linalg.solve(np.eye(size**2) - images, fall.ravel()).reshape(-1, size, size)
    return (weights + weights.transpose(0, 2, 1)) / 2


def _typical_sizes(problem: Admissible) -> np.ndarray:
    """How large each state can get beside x after a kick to x, whatever units the rule uses."""
    matrices = evaluate(problem.frozen.matrix, np.geomspace(1e-6, 1.5, 8))
    kick = np.diag(np.arange(matrices.shape[1]) == 0).astype(float)
    energies = _lyapunov(matrices.transpose(0, 2, 1), kick).diagonal(axis1=1, axis2=2)
    squares = (energies / energies[:, :1]).max(axis=0)
    return np.where(squares > 0, squares, 1) ** 0.5
