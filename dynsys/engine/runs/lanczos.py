"""The top eigenvalues of a large symmetric operator that changes slowly.

This is Lanczos's iteration with thick restarts. Its vectors are NumPy's or another library's, and
stay on that library's device.

A small residual shows that a value is near some eigenvalue, not that it is near the greatest. At
the edge of stability several take turns at the top, and one that has just overtaken is missed if
the start holds too little of it. So a warm start has noise along every direction, however many
there are, and the residual must be smaller where the eigenvalues are closer together. That
makes a miss rare; no method that knows only products can rule one out.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Vector: TypeAlias = Any  # an array of the space's library

LEAST_BASIS, GREATEST_BASIS = 8, 32  # vectors kept for one eigenvalue, which bounds the memory
SPARE_MEMORY = 2**20  # bytes that a basis may take, if that is more than the least
MOST_PRODUCTS = 400  # for each eigenvalue
LEAST_PRODUCTS = 4  # after new noise, which at first is nearly all in flat directions
TOLERANCE = 1e-4  # on the residual, relative, for an eigenvalue that stands alone
WIDE_GAP = 0.2  # relative; below this the tolerance falls with the gap's square
LEAST_TOLERANCE = 2e-6
ROUNDING = 1e-6  # a residual this far below the operator's norm is as good as none
NOISE = 0.1  # a warm start's part along any direction, where that along the last eigenvector is 1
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
        """Of mean 0 and variance 1."""
        vector[:] = (self.random.random(self.size, self.dtype) - 0.5) * 12**0.5

    def from_numpy(self, small: np.ndarray) -> Vector:
        return small.astype(self.dtype)

    def to_numpy(self, small: list[Vector]) -> np.ndarray:
        return np.array(small, float)

    def compact(self, vector: Vector) -> Vector:
        """For keeping between calls, where a few digits are enough."""
        return vector.copy()

    def multiply(self, left: Vector, right: Vector) -> Vector:
        return left @ right

    def pieces(self) -> Iterator[slice]:
        return (slice(first, first + PIECE) for first in range(0, self.size, PIECE))

    def dots(self, rows: Vector, vector: Vector) -> np.ndarray:
        sums = [self.multiply(rows[:, part], vector[part]) for part in self.pieces()]
        return self.to_numpy(sums).sum(axis=0)

    def length(self, vector: Vector) -> float:
        return float(np.sqrt(self.dots(vector[None], vector)[0]))

    def subtract(self, vector: Vector, weights: np.ndarray, rows: Vector) -> None:
        own = self.from_numpy(weights)
        for part in self.pieces():
            vector[part] -= own @ rows[:, part]

    def divide(self, vector: Vector, divisor: float, out: Vector) -> None:
        np.divide(vector, divisor, out=out)

    def combine(self, weights: np.ndarray, rows: Vector) -> None:
        """Replace the first rows by combinations of them all."""
        own = self.from_numpy(weights)
        for part in self.pieces():
            rows[: len(own), part] = self.multiply(own, rows[:, part])


class Eigen(NamedTuple):
    top: np.ndarray  # descending; NaN if they did not converge
    lowest: float  # the least Ritz value, which bounds the least eigenvalue from above
    vector: Vector  # of the greatest
    products: int


class _Start(NamedTuple):
    """What one call leaves for the next."""

    vector: Vector
    width: float  # of the gap below the top, as a share of a wide one


class Lanczos:
    """Each call starts from the leading eigenvectors of the call before."""

    def __init__(self, space: Space, count: int = 1) -> None:
        self.space = space
        self.count = min(count, space.size)
        roomy = np.clip(SPARE_MEMORY // (4 * space.size), LEAST_BASIS, GREATEST_BASIS)
        self.depth = min(int(roomy) + 2 * (self.count - 1), space.size)
        self.start: _Start | None = None

    def __call__(self, times: Callable[[Vector], Vector]) -> Eigen:
        """`times` gives a vector that may be written to, and leaves its argument as it is."""
        count = self.count
        search = _Search(self.space, self.depth, times, self.start)
        self.start = None
        is_found = search.converge(count)
        # One start reaches only one eigenvector of a repeated eigenvalue, so look beside those
        # that were found, until that changes nothing.
        while is_found and count > 1 and not search.is_whole:
            before = search.values[:count]
            search.start_beside(count)
            is_found = search.converge(count + 1)
            if np.all(search.values[:count] - before <= search.margins(TOLERANCE)[:count]):
                break
        if not is_found:
            return Eigen(np.full(count, np.nan), search.lowest, None, search.products)
        shares = np.array([1] * count + [0.5, 0.3])[: len(search.values)]
        vector, mixture = search.top_and_mixture(shares)
        self.start = _Start(self.space.compact(mixture), search.widths()[0])
        return Eigen(search.values[:count], search.lowest, vector, search.products)


class _Search:
    """An orthonormal basis, the operator projected on it, and that matrix's eigenpairs."""

    def __init__(
        self,
        space: Space,
        depth: int,
        times: Callable[[Vector], Vector],
        start: _Start | None,
    ) -> None:
        self.space = space
        self.times = times
        self.basis = space.empty(depth)
        self.projected = np.zeros((depth, depth))  # its lower triangle
        self.used = 0  # rows whose products have been taken; the one after them is next
        self.products = 0
        self.values = np.empty(0)  # descending
        self.vectors = np.empty((0, 0))
        self.lowest = np.inf
        # A gap that has just widened may be one whose upper eigenvalue is being missed.
        self.widest = 1.0 if start is None else start.width
        first = self.basis[0]
        space.fill_with_noise(first)
        if start is not None:
            first *= NOISE
            first += start.vector
        first /= space.length(first)

    @property
    def is_whole(self) -> bool:
        return self.used == self.space.size

    def converge(self, count: int) -> bool:
        """Gives whether that many eigenvalues were found."""
        enough = self.products + LEAST_PRODUCTS
        while self.products < MOST_PRODUCTS * count:
            residual = self.times(self.basis[self.used])
            self.products += 1
            self.used += 1
            length = self._orthogonalise(residual)
            if not np.isfinite(length):
                return False
            values, vectors = np.linalg.eigh(self.projected[: self.used, : self.used])
            self.values = values[::-1]
            self.vectors = vectors[:, ::-1]
            self.lowest = min(self.lowest, values[0])
            is_exhausted = length <= ROUNDING * abs(values).max()
            is_early = self.used < count or (self.products < enough and not is_exhausted)
            if self.is_whole or (not is_early and self._are_accurate(count, length)):
                return True
            if is_exhausted:  # the other eigenvalues lie outside what was reached
                self.start_beside(self.used)
            else:
                self._append(residual, length, count)
            del residual  # before the next one is made
        return False

    def margins(self, tolerances: float | np.ndarray) -> np.ndarray:
        """That share of each value, unless rounding hides it."""
        sizes = abs(self.values)
        return np.maximum(tolerances * sizes, ROUNDING * sizes.max())

    def start_beside(self, count: int) -> None:
        """Take the leading vectors as exact, and go on from noise."""
        self._keep(count)
        known = self.basis[:count]
        fresh = self.basis[count]
        self.space.fill_with_noise(fresh)
        for _ in range(2):
            self.space.subtract(fresh, self.space.dots(known, fresh), known)
        fresh /= self.space.length(fresh)

    def top_and_mixture(self, shares: np.ndarray) -> tuple[Vector, Vector]:
        """The top eigenvector, and a sum of the leading ones. They overwrite the basis."""
        weights = np.array([self.vectors[:, 0], self.vectors[:, : len(shares)] @ shares])
        self.space.combine(weights[: self.used], self.basis[: self.used])
        return self.basis[0], self.basis[min(1, self.used - 1)]

    def widths(self) -> np.ndarray:
        """Of the gap below each value, as a share of a wide one."""
        gaps = np.append(self.values[:-1] - self.values[1:], 0)
        return np.minimum(gaps / self.margins(WIDE_GAP).clip(np.finfo(float).tiny), 1)

    def _are_accurate(self, count: int, length: float) -> bool:
        widths = np.minimum(self.widths(), self.widest)
        allowed = self.margins(np.maximum(TOLERANCE * widths**2, LEAST_TOLERANCE))
        return bool(np.all((length * abs(self.vectors[-1]) <= allowed)[:count]))

    def _orthogonalise(self, residual: Vector) -> float:
        """Completes the projected matrix's last row, and gives the length that is left."""
        space = self.space
        basis = self.basis[: self.used]
        row = self.projected[self.used - 1, : self.used]
        (row[-1],) = space.dots(basis[-1:], residual)
        first = int(np.argmax(row != 0))
        space.subtract(residual, row[first:], basis[first:])
        space.subtract(residual, space.dots(basis, residual), basis)
        return space.length(residual)

    def _append(self, residual: Vector, length: float, count: int) -> None:
        if self.used < len(self.basis):
            self.projected[self.used, self.used - 1] = length
        else:
            kept = (self.used + count - 1) // 2
            self._keep(kept)
            self.projected[kept, :kept] = length * self.vectors[-1, :kept]
        self.space.divide(residual, length, self.basis[self.used])

    def _keep(self, count: int) -> None:
        """The leading eigenvectors become the basis."""
        self.space.combine(self.vectors[:, :count].T, self.basis[: self.used])
        self.projected[:] = 0
        self.projected[:count, :count] = np.diag(self.values[:count])
        self.used = count
