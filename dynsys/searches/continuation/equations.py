"""The equations of a cycle in one free parameter, or of its bifurcation in two."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dynsys.engine.arithmetic.operations import JUMPS
from dynsys.engine.kernels.batches import Batched, batched
from dynsys.engine.kernels.jacobians import off_zero
from dynsys.engine.tracing.circles import SEAM
from dynsys.engine.tracing.derivatives import jacobian
from dynsys.engine.tracing.program import record
from dynsys.engine.tracing.symbols import Symbolic, symbols
from dynsys.engine.tracing.trace import Trace
from dynsys.progress import Budget

# With more entries than this, determinants of all the multipliers overflow or cost size⁶.
MOST_FOR_DETERMINANTS = 20


def _paired(matrix: np.ndarray) -> np.ndarray:
    """The second compound, whose eigenvalues are the products of pairs of the matrix's."""
    i, j = np.triu_indices(len(matrix), 1)
    return matrix[np.ix_(i, i)] * matrix[np.ix_(j, j)] - matrix[np.ix_(i, j)] * matrix[np.ix_(j, i)]


# For each kind of event, a matrix made from the monodromy that is singular there.
SINGULAR_AT: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "fold": lambda m: np.eye(len(m)) - m,
    "flip": lambda m: np.eye(len(m)) + m,
    "complex": lambda m: np.eye(len(m) * (len(m) - 1) // 2) - _paired(m),
}


def determinant(kind: str, monodromy: np.ndarray) -> float:
    return float(np.linalg.det(SINGULAR_AT[kind](monodromy)))


def _determinant_by_entry(kind: str, monodromy: np.ndarray) -> np.ndarray:
    """Its derivative by each entry of the monodromy, by Jacobi's formula."""
    left, values, right = np.linalg.svd(SINGULAR_AT[kind](monodromy))
    others = np.where(np.eye(len(values), dtype=bool), 1, values).prod(axis=1)
    cofactors = np.linalg.det(left @ right) * (left * others) @ right
    if kind != "complex":
        return cofactors if kind == "flip" else -cofactors
    i, j = np.triu_indices(len(monodromy), 1)
    by_pair = np.zeros(monodromy.shape * 2)
    by_pair[i[:, None], j[:, None], i, j] = cofactors
    by_pair = by_pair - by_pair.swapaxes(0, 1)
    by_pair = by_pair - by_pair.swapaxes(2, 3)
    return -np.einsum("ijkl,jl->ik", by_pair, monodromy)


class Derivatives:
    """The map and its exact derivatives at rows of (state..., free parameters...).

    The budget counts evaluations of a small cycle's equations. Larger ones count as several.
    """

    def __init__(self, traced: Trace, slots: Sequence[Sequence[int]], budget: Budget) -> None:
        self.traced = traced
        self.budget = budget
        self.size = traced.size
        self.free = len(slots)
        self.inputs = symbols(self.size + self.free)
        self.fixed = symbols(len(traced.values))
        self.state = self.inputs[: self.size]
        self.parameters = self.fixed.copy()
        for places, symbol in zip(slots, self.inputs[self.size :]):
            self.parameters[list(places)] = symbol
        self.following = traced.step(self.state, 0, self.parameters).state
        self.slopes = jacobian(self.following, self.inputs)
        first = record(self.inputs, self.fixed, [*self.following, *self.slopes.flat])
        self.first = batched(first, traced.values)
        self.cost = (len(first.code) + len(first.outputs)) / 30_000  # of one row

    def batched(self, outputs: Iterable[Symbolic]) -> Batched:
        return batched(record(self.inputs, self.fixed, outputs), self.traced.values)

    @functools.cached_property
    def second(self) -> Batched:
        return self.batched(jacobian(self.slopes[:, : self.size].flat, self.inputs).flat)

    @functools.cached_property
    def switches(self) -> Batched:
        """Which piece of a piecewise map is in use."""
        program = self.traced.linearised
        seams = {"floor"} if self.traced.seams else set()  # a circle has no pieces
        code = enumerate(program.code, program.first_result)
        found = [k for k, (name, _, _) in code if name in JUMPS - seams]
        return self.batched(replace(program, outputs=tuple(found))(self.state, self.parameters))


@dataclass(frozen=True)
class Equations:
    """The unknowns u are the cycle's nodes, then the free parameters."""

    derivatives: Derivatives
    period: int
    event: str | None = None  # the bifurcation that is held, with two free parameters

    def nodes(self, u: np.ndarray) -> np.ndarray:
        return u[: -self.derivatives.free].reshape(self.period, -1)

    def rows(self, u: np.ndarray) -> np.ndarray:
        nodes = off_zero(self.derivatives.traced.space.wrapped(self.nodes(u), SEAM))
        return np.column_stack([nodes, np.tile(u[-self.derivatives.free :], (self.period, 1))])

    def slopes(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each node's image, and its derivatives by the state and the parameters."""
        size = self.derivatives.size
        self.derivatives.budget.spend(0.3 + self.period * self.derivatives.cost)
        values = self.derivatives.first(self.rows(u))
        return values[:, :size], values[:, size:].reshape(self.period, size, -1)

    def monodromy(self, u: np.ndarray) -> np.ndarray:
        return functools.reduce(np.matmul, self.slopes(u)[1][::-1, :, : self.derivatives.size])

    def __call__(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The residual, which has one entry fewer than u, and its Jacobian."""
        size = self.derivatives.size
        period = self.period
        steps = np.arange(self.period)
        images, slopes = self.slopes(u)
        self.derivatives.budget.spend(0.7 + len(u) ** 2 / 10_000 + len(u) ** 3 / 2e6)
        blocks = np.zeros((period, size, period, size))
        blocks[steps, :, steps] = slopes[..., :size]
        blocks[steps, :, (steps + 1) % period] -= np.eye(size)
        defects = images - np.roll(self.nodes(u), -1, axis=0)
        residual = self.derivatives.traced.space.shortest(defects).ravel()
        matrix = np.column_stack(
            [blocks.reshape(len(residual), -1), slopes[..., size:].reshape(len(residual), -1)]
        )
        if self.event is None:
            return residual, matrix
        value, gradient = self._condition(u, slopes[..., :size])
        return np.append(residual, value), np.vstack([matrix, gradient])

    def _condition(self, u: np.ndarray, jacobians: np.ndarray) -> tuple[float, np.ndarray]:
        """The event's determinant and its gradient."""
        assert self.event is not None
        size = self.derivatives.size
        before = [np.eye(size)]
        after = [np.eye(size)]
        for k in range(self.period):
            before.append(jacobians[k] @ before[-1])
            after.insert(0, after[0] @ jacobians[-1 - k])
        monodromy = before[-1]
        if not np.isfinite(monodromy).all():
            return np.nan, np.full(len(u), np.nan)
        side = size * size / 2 if self.event == "complex" else size
        self.derivatives.budget.spend(
            1 + side**3 / 1e5 + self.period * size * self.derivatives.cost
        )
        by_entry = _determinant_by_entry(self.event, monodromy)
        second = self.derivatives.second(self.rows(u)).reshape(self.period, size, size, -1)
        parts = np.array(
            [
                np.einsum("ab,abv->v", after[k + 1].T @ by_entry @ before[k].T, second[k])
                for k in range(self.period)
            ]
        )
        gradient = np.append(parts[:, :size], parts[:, size:].sum(axis=0))
        return determinant(self.event, monodromy), gradient
