"""The top eigenvalues of a large symmetric operator that changes slowly.

This is Lanczos's iteration with thick restarts. Its vectors are NumPy's or another library's, and
stay on that library's device.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Vector: TypeAlias = Any  # an array of the space's library

LEAST_BASIS, GREATEST_BASIS = 8, 32  # vectors kept for one eigenvalue, which bounds the memory
SPARE_MEMORY = 2**24  # bytes that a basis may take beyond the least
MOST_PRODUCTS = 400  # for each eigenvalue
LEAST_PRODUCTS = 4
TOLERANCE = 1e-3  # on the residual, relative; the eigenvalue's error is about its square
NOISE = 0.03  # in a warm start; without it, a direction that has just overtaken could be missed
PIECE = 2**18  # entries that are summed in the vectors' own precision


class Space:
    """Vectors of one length. Another library overrides how they are made and read."""

    def __init__(self, size: int, dtype: Any) -> None:
        self.size = size
        self.dtype = dtype
        self.random = np.random.default_rng(0)

    def empty(self, count: int) -> Vector:
        return np.empty((count, self.size), self.dtype)

    def fill_with_noise(self, vector: Vector) -> None:
        vector[:] = self.random.random(self.size, self.dtype) - 0.5

    def from_numpy(self, small: np.ndarray) -> Vector:
        return small.astype(self.dtype)

    def to_numpy(self, small: list[Vector]) -> np.ndarray:
        return np.array(small, float)

    def compact(self, vector: Vector) -> Vector:
        """For keeping between calls, where a few digits are enough."""
        return vector.copy()

    def pieces(self) -> Iterator[slice]:
        return (slice(first, first + PIECE) for first in range(0, self.size, PIECE))

    def dots(self, rows: Vector, vector: Vector) -> np.ndarray:
        return self.to_numpy([rows[:, part] @ vector[part] for part in self.pieces()]).sum(axis=0)

    def length(self, vector: Vector) -> float:
        return float(np.sqrt(self.dots(vector[None], vector)[0]))

    def subtract(self, vector: Vector, weights: np.ndarray, rows: Vector) -> None:
        own = self.from_numpy(weights)
        for part in self.pieces():
            vector[part] -= own @ rows[:, part]

    def combine(self, weights: np.ndarray, rows: Vector) -> None:
        """Replace the first rows by combinations of them all."""
        own = self.from_numpy(weights)
        for part in self.pieces():
            rows[: len(own), part] = own @ rows[:, part]


class Eigen(NamedTuple):
    top: np.ndarray  # descending; NaN if they did not converge
    lowest: float  # the least Ritz value, which bounds the least eigenvalue from above
    vector: Vector  # of the greatest
    products: int


class Lanczos:
    """Each call starts from the leading eigenvectors of the call before."""

    def __init__(self, space: Space, count: int = 1) -> None:
        self.space = space
        self.count = min(count, space.size)
        roomy = np.clip(SPARE_MEMORY // (4 * space.size), LEAST_BASIS, GREATEST_BASIS)
        self.depth = min(int(roomy) + 2 * (self.count - 1), space.size)
        self.start: Vector | None = None

    def __call__(self, times: Callable[[Vector], Vector]) -> Eigen:
        """`times` gives a vector that may be written to, and leaves its argument as it is."""
        space = self.space
        basis = space.empty(self.depth)
        self._begin(basis[0])
        projected = np.zeros((self.depth, self.depth))
        lowest = np.inf
        k = 0
        for products in range(1, MOST_PRODUCTS * self.count + 1):
            residual = times(basis[k])
            length = self._orthogonalise(residual, basis[: k + 1], projected[k, : k + 1])
            if not np.isfinite(length):
                break
            values, vectors = np.linalg.eigh(projected[: k + 1, : k + 1])
            values = values[::-1]
            vectors = vectors[:, ::-1]
            lowest = min(lowest, values[-1])
            scale = max(abs(values[0]), TOLERANCE * abs(values[-1]))
            is_exhausted = length <= 1e-6 * scale
            errors = length * abs(vectors[-1, : self.count])
            is_enough = products >= LEAST_PRODUCTS + self.count - 1 or is_exhausted
            is_done = is_enough and k + 1 >= self.count and np.all(errors <= TOLERANCE * scale)
            if is_done or k + 1 == space.size:
                vector = self._finish(basis[: k + 1], vectors)
                return Eigen(values[: self.count], lowest, vector, products)
            if is_exhausted:  # the other eigenvalues lie outside what was reached
                space.fill_with_noise(residual)
                space.subtract(residual, space.dots(basis[: k + 1], residual), basis[: k + 1])
            couplings = np.eye(k + 1)[k]
            if k + 1 == self.depth:
                kept = (self.depth + self.count - 1) // 2
                space.combine(vectors[:, :kept].T, basis)
                projected[:] = 0
                projected[:kept, :kept] = np.diag(values[:kept])
                couplings = vectors[-1, :kept]
            k = len(couplings)
            projected[k, :k] = 0 if is_exhausted else length * couplings
            residual /= space.length(residual) if is_exhausted else length
            basis[k] = residual
            del residual  # before the next one is made
        self.start = None
        return Eigen(np.full(self.count, np.nan), lowest, None, products)

    def _begin(self, vector: Vector) -> None:
        self.space.fill_with_noise(vector)
        if self.start is not None:
            vector *= NOISE / self.space.length(vector)
            vector += self.start
        vector /= self.space.length(vector)

    def _orthogonalise(self, residual: Vector, basis: Vector, row: np.ndarray) -> float:
        """Completes the projected matrix's row, and gives the length that is left."""
        space = self.space
        (row[-1],) = space.dots(basis[-1:], residual)
        first = int(np.argmax(row != 0))
        space.subtract(residual, row[first:], basis[first:])
        space.subtract(residual, space.dots(basis, residual), basis)
        return space.length(residual)

    def _finish(self, basis: Vector, vectors: np.ndarray) -> Vector:
        """The top eigenvector. A mixture of the leading ones is kept for the next call."""
        shares = np.array([1] * self.count + [0.1, 0.05])[: len(vectors)]
        mixture = vectors[:, : len(shares)] @ shares
        self.space.combine(np.array([vectors[:, 0], mixture])[: len(basis)], basis)
        self.start = self.space.compact(basis[min(1, len(basis) - 1)])
        return basis[0]
