"""The preconditioned sharpness S, and w, from a Hessian in any form."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.kernels.eigenvalues import top_eigenvalues, traced_top_eigenvalue
from dynsys.engine.tracing.symbols import Symbolic, Symbols, is_zero, vector
from dynsys.model.errors import NotApplicable
from dynsys.model.network import Operator

LARGEST_DENSE = 64  # dimensions in which a full Hessian's top eigenvalue is found inside a kernel


class Spectrum(NamedTuple):
    eigenvalues: np.ndarray  # ascending
    direction: np.ndarray | None  # the top eigenvector of the symmetric matrix


@dataclass(frozen=True)
class Scaling:
    """How a step weighs curvature: S is the top eigenvalue of (H + shifts)/divisors.

    Fields hold floats or symbols. The last axis runs over the coordinates, and any before it
    over steps.
    """

    divisors: np.ndarray  # p over the coordinate's gain; infinite where x is held
    shifts: np.ndarray  # coupled weight decay
    inverse: Symbolic  # 1/S*

    def w(self, sharpness: Symbolic) -> Symbolic:
        with np.errstate(all="ignore"):
            return sharpness * (EDGE * self.inverse)

    def of_diagonal(self, diagonal: np.ndarray) -> np.ndarray:
        """The eigenvalues, for a Hessian with nothing off its diagonal."""
        return (diagonal + self.shifts) / self.divisors

    def of_matrix(self, hessian: np.ndarray) -> np.ndarray:
        """A symmetric matrix with those eigenvalues."""
        root = self.divisors**-0.5
        matrix = hessian * root[..., None, :]
        diagonal = np.arange(hessian.shape[-1])
        matrix[..., diagonal, diagonal] += self.shifts * root
        matrix *= root[..., :, None]
        return matrix

    def of_operator(self, hessian: Operator, dtype: np.dtype) -> Operator:
        """The same matrix for one step, known by its products."""
        root, shifts = (np.ravel(part).astype(dtype) for part in (self.divisors**-0.5, self.shifts))

        def times(vector: np.ndarray) -> np.ndarray:
            scaled = root * vector
            return root * (hessian(scaled) + shifts * scaled if shifts.any() else hessian(scaled))

        return times

    @np.errstate(all="ignore")
    def top(self, hessians: np.ndarray) -> np.ndarray:
        """S alone, which is far quicker than the `spectrum`."""
        if hessians.ndim == 2:
            return self.of_diagonal(hessians).max(axis=1)
        return top_eigenvalues(self.of_matrix(hessians))

    @np.errstate(all="ignore")
    def spectrum(self, hessians: np.ndarray) -> Spectrum:
        """For a stack of matrices, or for rows that hold only their diagonals."""
        size = hessians.shape[-1]
        if hessians.ndim == 2:
            values = self.of_diagonal(hessians)
            is_top = np.arange(size) == values.argmax(axis=1)[:, None]
            return Spectrum(np.sort(values, axis=1), is_top.astype(float))

        matrices = self.of_matrix(hessians)
        values, vectors = np.full((2, len(matrices), size), np.nan)
        finite = np.isfinite(matrices).all(axis=(1, 2))
        matrices = matrices[finite]
        values[finite] = real = np.linalg.eigvalsh(matrices)
        # One step of inverse iteration costs a third of what all the eigenvectors would.
        scale = np.maximum(abs(real).max(axis=1), 1e-300)[:, None, None]
        shifted = matrices / scale - (real[:, -1, None, None] / scale + 1e-13) * np.eye(size)
        top = np.linalg.solve(shifted, np.random.default_rng(0).normal(size=size))
        vectors[finite] = top / np.linalg.norm(top, axis=1, keepdims=True)
        return Spectrum(values, vectors)

    def traced_top(self, hessian: Symbols) -> Symbolic:
        """S as a symbol, for a kernel to compute at every step."""
        size = len(hessian)
        diagonal = self.of_diagonal(vector(hessian.diagonal()))
        if all(is_zero(hessian[pair]) for pair in itertools.combinations(range(size), 2)):
            return np.max(diagonal)
        if size == 2:
            mean = (diagonal[0] + diagonal[1]) / 2
            half = (diagonal[0] - diagonal[1]) / 2
            return mean + np.sqrt(half**2 + hessian[0, 1] ** 2 / np.prod(self.divisors))
        if size > LARGEST_DENSE:
            raise NotApplicable(
                f"a sweep measures w in at most {LARGEST_DENSE} dimensions, unless the Hessian is "
                "diagonal"
            )
        return traced_top_eigenvalue(self.of_matrix(hessian))
