"""A sum of quadratics, and the batches that are drawn from it."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

ROUNDING = 1e-13  # a share of a matrix's greatest entry, below which an entry is taken for 0
LEAST_SLOPE = 1e-10  # along a flat direction, as a share of the greatest gradient at 0
MOST_LISTED = 400_000  # numbers for all batches together
LARGEST_TENSOR = 30_000_000  # entries in the rows' second moment, if it is stored whole


class Batches(NamedTuple):
    """Every batch that can be drawn."""

    chances: np.ndarray
    hessians: np.ndarray
    offsets: np.ndarray


@dataclass(frozen=True, eq=False)
class Rows:
    """Row i has the gradient hessians[i] @ x + offsets[i]. A batch's is the mean of its rows'."""

    hessians: np.ndarray
    offsets: np.ndarray
    batch_size: int = 1
    replacement: bool = True

    @property
    def count(self) -> int:
        return len(self.hessians)

    @property
    def dimension(self) -> int:
        return self.hessians.shape[1]

    @property
    def share(self) -> float:
        """A batch's variance over that of one row."""
        if self.replacement:
            return 1 / self.batch_size
        return (self.count - self.batch_size) / (self.batch_size * max(self.count - 1, 1))

    @functools.cached_property
    def mean(self) -> np.ndarray:
        return self.hessians.mean(axis=0)

    @functools.cached_property
    def vary(self) -> bool:
        """Whether batches differ in their Hessians."""
        return bool(self.share and (self.hessians != self.hessians[0]).any())

    @functools.cached_property
    def flat(self) -> np.ndarray:
        """Orthonormal columns that span the directions in which no row has any curvature.

        Each coordinate is taken in its own units, or a small curvature would pass for none.
        """
        if not len(null_space(self.mean).T):
            return np.zeros((self.dimension, 0))
        sizes = abs(self.hessians.diagonal(axis1=1, axis2=2)).max(axis=0)
        units = np.sqrt(np.where(sizes, sizes, abs(self.hessians).max() or 1))
        balanced = self.hessians / np.outer(units, units)
        found = cleaned(null_space(balanced.reshape(-1, self.dimension)))
        return np.linalg.qr(found / units[:, None])[0]

    @property
    def is_sloped(self) -> bool:
        """Whether the full loss falls for ever along a flat direction."""
        slopes = self.offsets.mean(axis=0) @ self.flat
        return bool(abs(slopes).max(initial=0) > LEAST_SLOPE * abs(self.offsets).max())

    def curved_beyond(self, share: float) -> np.ndarray | None:
        """The mean's axes with more than this share of its greatest curvature.

        None if all the others are flat.
        """
        values, axes = np.linalg.eigh(self.mean)
        is_kept = abs(values) > share * abs(values).max()
        return axes[:, is_kept] if (~is_kept).sum() > self.flat.shape[1] else None

    def in_basis(self, basis: np.ndarray) -> "Rows":
        """The rows along these orthonormal columns."""
        hessians = basis.T @ self.hessians @ basis
        offsets = self.offsets @ basis
        return replace(self, hessians=cleaned(hessians), offsets=cleaned(offsets))

    @property
    def drawing_cost(self) -> int:
        """About how many numbers `draw` touches for each batch."""
        each = self.dimension ** (2 if self._rank_one is None else 1)
        return self.batch_size * each + (5 * self.count if self._is_shuffled else 0)

    @property
    def _is_shuffled(self) -> bool:
        """Whether too few batches with replacement would happen to have no row twice."""
        return not self.replacement and self.batch_size**2 > self.count

    def draw(self, generator: np.random.Generator, count: int) -> Callable[..., np.ndarray]:
        """So many independent batches, as the product of each one's Hessian with its own point."""
        chosen = self._chosen(generator, count)
        if self._rank_one is None:
            hessians = self.hessians[chosen].sum(axis=1)
            return lambda points: (hessians @ points[:, :, None])[:, :, 0] / self.batch_size
        vectors, signs = (part[chosen] for part in self._rank_one)
        weights = signs[:, None] / self.batch_size
        return lambda points: ((points[:, None] @ vectors.mT * weights) @ vectors)[:, 0]

    def _chosen(self, generator: np.random.Generator, count: int) -> np.ndarray:
        size = self.batch_size
        if self._is_shuffled:
            return generator.random((count, self.count)).argpartition(size - 1)[:, :size]
        chosen = generator.integers(self.count, size=(count, size))
        if not self.replacement and size > 1:
            repeats = (np.diff(np.sort(chosen)) == 0).any(axis=1)
            if repeats.any():
                chosen[repeats] = self._chosen(generator, repeats.sum())
        return chosen

    @functools.cached_property
    def _distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """One row of each set of equal ones, and how many each stands for."""
        found: dict[bytes, list[int]] = {}
        for i, (hessian, offset) in enumerate(zip(self.hessians, self.offsets)):
            found.setdefault(hessian.tobytes() + offset.tobytes(), []).append(i)
        groups = found.values()
        return np.array([group[0] for group in groups]), np.array([len(group) for group in groups])

    @functools.cached_property
    def batch_count(self) -> int:
        """How many batches `batches` would list, at most."""
        mixtures = math.comb(len(self._distinct[0]) + self.batch_size - 1, self.batch_size)
        return mixtures if self.replacement else min(mixtures, self._subsets)

    def can_list(self, entries: int) -> bool:
        """Whether every batch can be listed, with so many numbers for each."""
        return self.batch_count * max(entries, self.batch_size // 10) <= MOST_LISTED

    @property
    def _subsets(self) -> int:
        return math.comb(self.count, self.batch_size)

    @functools.cached_property
    def batches(self) -> Batches:
        size = self.batch_size
        if not self.replacement and self.batch_count == self._subsets:
            chosen = np.array(list(itertools.combinations(range(self.count), size)))
            chances = np.full(len(chosen), 1 / len(chosen))
        else:
            first, copies = self._distinct
            kinds = np.array(list(itertools.combinations_with_replacement(range(len(first)), size)))
            chances = self._chances(kinds, copies)
            chosen = first[kinds[chances > 0]]
            chances = chances[chances > 0]
        hessians, offsets = (
            sum(part[column] for column in chosen.T) / size
            for part in (self.hessians, self.offsets)
        )
        return Batches(chances, np.asarray(hessians), np.asarray(offsets))

    def _chances(self, kinds: np.ndarray, copies: np.ndarray) -> np.ndarray:
        """Of each sorted list of kinds of row, drawn in any order."""
        logs = np.zeros(len(kinds))
        earlier = np.zeros(len(kinds))  # draws of the same kind
        for k in range(self.batch_size):
            if k:
                earlier = np.where(kinds[:, k] == kinds[:, k - 1], earlier + 1, 0)
            left = copies[kinds[:, k]] - (0 if self.replacement else earlier)
            with np.errstate(divide="ignore"):
                logs += np.log(np.maximum(left, 0) / (earlier + 1))
        chances = np.exp(logs - logs.max())
        return chances / chances.sum()

    def scatter(self, moment: np.ndarray) -> np.ndarray:
        """E[ΔYΔ] for a symmetric Y, where Δ is a batch's Hessian less the mean one.

        Y may be about several points, one after another, each of which meets the same Δ.
        """
        size = self.dimension
        if len(moment) == size:
            return self.share * (self._sandwich(moment) - self.mean @ moment @ self.mean)
        spans = [slice(start, start + size) for start in range(0, len(moment), size)]
        blocks = [[self._by_rows(moment[a, b]) for b in spans] for a in spans]
        mean = np.kron(np.eye(len(spans)), self.mean)
        return self.share * (np.block(blocks) - mean @ moment @ mean)

    @functools.cached_property
    def _sandwich(self) -> Callable[[np.ndarray], np.ndarray]:
        """The quickest of three ways from Y to the mean of HYH over the rows."""
        if self._rank_one is not None:
            vectors, _ = self._rank_one
            return lambda y: (vectors.T * ((vectors @ y) * vectors).sum(1)) @ vectors / self.count
        if self.count > self.dimension / 2 and self.dimension**4 / 4 < LARGEST_TENSOR:
            return self._by_tensor()
        return self._by_rows

    def _by_rows(self, moment: np.ndarray) -> np.ndarray:
        stacked = self.hessians.reshape(-1, self.dimension)
        return stacked.T @ (moment @ self.hessians).reshape(stacked.shape) / self.count

    @functools.cached_property
    def _rank_one(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The a and the sign of each row, if every Hessian is ±aaᵀ, as in least squares."""
        rows = np.arange(self.count)
        pivots = abs(self.hessians.diagonal(axis1=1, axis2=2)).argmax(axis=1)
        peaks = self.hessians[rows, pivots, pivots]
        vectors = self.hessians[rows, pivots] / np.sqrt(np.where(peaks, abs(peaks), 1))[:, None]
        rest = (np.sign(peaks)[:, None] * vectors)[:, :, None] * vectors[:, None] - self.hessians
        is_rank_one = abs(rest).max(axis=(1, 2)) <= 10 * ROUNDING * abs(peaks).max()
        return (vectors, np.sign(peaks)) if is_rank_one.all() else None

    def _by_tensor(self) -> Callable[[np.ndarray], np.ndarray]:
        """As one matrix on the upper triangles, which costs the same for any number of rows."""
        size = self.dimension
        left, right = np.triu_indices(size)
        place = np.zeros((size, size), int)
        place[left, right] = place[right, left] = np.arange(len(left))
        packed = self.hessians[:, left, right]
        products = packed.T @ packed / self.count
        tensor = np.empty_like(products)
        for k, (a, b) in enumerate(zip(left, right)):
            tensor[k] = products[place[a, left], place[b, right]]
            tensor[k] += products[place[a, right], place[b, left]]
        tensor[:, left == right] /= 2
        return lambda moment: (tensor @ moment[left, right])[place]


def cleaned(values: np.ndarray) -> np.ndarray:
    """With 0 for what rounding has left of 0."""
    return np.where(abs(values) > ROUNDING * abs(values).max(initial=0), values, 0)


def null_space(matrix: np.ndarray) -> np.ndarray:
    """Orthonormal columns that a matrix with at least as many rows takes to 0, but for rounding."""
    _, values, vectors = np.linalg.svd(np.linalg.qr(matrix, mode="r"))
    return vectors[values <= ROUNDING * values[0]].T
