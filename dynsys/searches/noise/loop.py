"""A linear rule joined to a sum of quadratics: a random matrix, drawn afresh at each step."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dynsys.searches.noise.rows import LEAST_SLOPE, Rows, cleaned, null_space


class LinearRule(NamedTuple):
    """z ← carry·z + push·g, where g holds the gradients at the points look·z + chain·g."""

    carry: np.ndarray
    push: np.ndarray
    look: np.ndarray
    chain: np.ndarray  # not 0 if a gradient is taken at a point that an earlier one chose

    def for_one_coordinate(self, dimension: int) -> "LinearRule | None":
        """That rule, if this is a copy of it for each coordinate."""
        if len(self.carry) % dimension:
            return None
        one = LinearRule(*(part[::dimension, ::dimension] for part in self))
        return one if all(map(np.array_equal, one.copied(dimension), self)) else None

    def held(self, dimension: int) -> np.ndarray:
        """For each coordinate of x, whether the step leaves it as it is."""
        is_kept = self.carry[:dimension] == np.eye(dimension, len(self.carry))
        return is_kept.all(axis=1) & ~self.push[:dimension].any(axis=1)

    def copied(self, dimension: int) -> "LinearRule":
        return LinearRule(*(np.kron(part, np.eye(dimension)) for part in self))


class Steps(NamedTuple):
    """z ← matrices·z + inputs·u for each batch, where u is whatever is added to the gradients."""

    matrices: np.ndarray
    inputs: np.ndarray


@dataclass(frozen=True, eq=False)
class Loop:
    """Its random matrix is `mean` + `inlet`·Δ·`outlet`, where only Δ depends on the batch."""

    rule: LinearRule
    rows: Rows

    @property
    def size(self) -> int:
        return len(self.rule.carry)

    @property
    def calls(self) -> int:
        """How many gradients a step takes."""
        return len(self.rule.look) // self.rows.dimension

    @functools.cached_property
    def is_affine(self) -> bool:
        """Whether the mean and the variance of the Hessian are all that second moments need."""
        return not (self.rule.chain.any() and self.rows.vary)

    def steps(self, hessians: np.ndarray) -> Steps:
        """The step for each of a stack of Hessians."""
        carry, push, look, chain = self.rule
        each_call = hessians if self.calls == 1 else np.kron(np.eye(self.calls), hessians)
        inputs = term = np.broadcast_to(push, (len(hessians), *push.shape))
        for _ in range(self.calls - 1 if chain.any() else 0):
            term = term @ each_call @ chain
            inputs = inputs + term
        return Steps(carry + inputs @ each_call @ look, inputs)

    @functools.cached_property
    def listed(self) -> Steps:
        """The step for each of `rows.batches`."""
        return self.steps(self.rows.batches.hessians)

    @functools.cached_property
    def mean(self) -> np.ndarray:
        if self.is_affine:
            return self.steps(self.rows.mean[None]).matrices[0]
        return np.tensordot(self.rows.batches.chances, self.listed.matrices, 1)

    @functools.cached_property
    def radius(self) -> float:
        """The factor by which the mean grows in a step."""
        if not np.isfinite(self.mean).all():
            return np.inf
        return float(abs(np.linalg.eigvals(self.mean)).max(initial=0))

    @property
    def inlet(self) -> np.ndarray:
        return self.rule.push if self.is_affine else np.eye(self.size)

    @property
    def outlet(self) -> np.ndarray:
        return self.rule.look if self.is_affine else np.eye(self.size)

    def scatter(self, moment: np.ndarray) -> np.ndarray:
        """E[ΔYΔᵀ]."""
        if self.is_affine:
            return self.rows.scatter(moment)
        away = self.listed.matrices - self.mean
        return np.tensordot(self.rows.batches.chances, away @ moment @ away.mT, 1)

    @functools.cached_property
    def resting(self) -> np.ndarray:
        """Columns that span the states which no step moves, as they lie where the loss is flat."""
        flat = self.rows.flat
        if not flat.size:
            return np.zeros((self.size, 0))
        curved = np.kron(np.eye(self.calls), np.eye(len(flat)) - flat @ flat.T)
        moves = self.rule.carry - np.eye(self.size)
        # Each equation gets the same weight, or a slow decay would pass for none.
        lengths = abs(moves).max(axis=1, keepdims=True)
        seen = curved @ self.rule.look
        return cleaned(null_space(np.vstack([moves / np.where(lengths, lengths, 1), seen])))

    @functools.cached_property
    def kept(self) -> np.ndarray:
        """The entries of the state that remain once a resting state has made the others 0."""
        if not self.resting.size:
            return np.arange(self.size)
        from scipy.linalg import qr

        return np.sort(qr(self.resting.T, mode="r", pivoting=True)[1][self.resting.shape[1] :])

    @functools.cached_property
    def distance(self) -> np.ndarray:
        """The matrix that takes a state to those entries, and every resting state to 0."""
        resting = self.resting
        dropped = np.setdiff1d(np.arange(self.size), self.kept)
        found = np.eye(self.size)[self.kept]
        found[:, dropped] = -resting[self.kept] @ np.linalg.inv(resting[dropped])
        return found

    @property
    def moving(self) -> "Loop":
        """The loop of the distance from the resting states, which is what can be stable."""
        if not self.resting.size:
            return self
        kept = self.kept
        distance = self.distance
        carry, push, look, chain = self.rule
        rule = LinearRule(distance @ carry[:, kept], distance @ push, look[:, kept], chain)
        return replace(self, rule=rule)


def natural_basis(rows: Rows) -> np.ndarray:
    """Orthonormal columns in which the Hessians are all diagonal, if there are any such.

    Directions that no row touches are all alike, so one of them, which is last, stands for all.
    """
    weights = np.random.default_rng(0).uniform(1, 2, rows.count)
    flat = rows.flat
    if flat.size:
        slopes = np.vstack([cleaned(rows.offsets) @ flat, np.zeros((flat.shape[1],) * 2)])
        if abs(slopes).max() > LEAST_SLOPE * abs(rows.offsets).max():
            flat = flat @ null_space(slopes)
    touched = np.linalg.qr(flat, mode="complete")[0][:, flat.shape[1] :]
    mixture = touched.T @ np.tensordot(weights, rows.hessians, 1) @ touched
    return np.column_stack([touched @ np.linalg.eigh(mixture)[1], flat[:, :1]])
