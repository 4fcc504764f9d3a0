"""One step of a cell, in symbols, with all that a measure may want to know about it."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dynsys.engine.frozen import EDGE, EDGE_WIDTH, frozen
from dynsys.engine.symbols import Scalar, vector
from dynsys.engine.trace import trace
from dynsys.model.errors import NotApplicable
from dynsys.model.system import System

LARGEST_DENSE = 6  # dimensions in which a full Hessian's top eigenvalue is found inside a kernel
JACOBI_SWEEPS = 6


@dataclass
class Step:
    system: System
    z: Any
    t: Any
    parameters: Sequence[Any]
    edge: Sequence[Any]  # the columns of `EdgeOverGrid`

    @functools.cached_property
    def _outputs(self) -> tuple[Any, Any]:
        return trace(self.system).step(self.z, self.t, self.parameters)

    @property
    def following(self) -> Any:
        return self._outputs[0]

    @property
    def p(self) -> Any:
        return self._outputs[1]

    @property
    def moving(self) -> slice:
        """The entries by which behaviour is judged."""
        return slice(self.system.positions)

    @functools.cached_property
    def hessian(self) -> Any:
        """H + shift at the new x."""
        frozen(self.system)
        size = self.system.dimension
        entries = trace(self.system).hessian(self.following[:size], self.parameters)
        return entries.reshape(size, size) + self.edge[1] * np.eye(size, dtype=int)

    @functools.cached_property
    def w(self) -> Any:
        return top_eigenvalue(self.hessian, self.p) * (EDGE / self.edge[0])

    @functools.cached_property
    def above(self) -> Any:
        return self.w > EDGE + EDGE_WIDTH

    @functools.cached_property
    def below(self) -> Any:
        return self.w < EDGE - EDGE_WIDTH


def _is_zero(entry: Any) -> bool:
    return bool(entry.sx.is_zero()) if isinstance(entry, Scalar) else entry == 0


def top_eigenvalue(hessian: Any, p: Any) -> Any:
    """Of H/p: directly if H is diagonal or 2 × 2, and by Jacobi's rotations otherwise."""
    size = len(p)
    pairs = list(itertools.combinations(range(size), 2))
    diagonal = vector(hessian[i, i] / p[i] for i in range(size))
    if all(_is_zero(hessian[pair]) for pair in pairs):
        return np.max(diagonal)
    if size == 2:
        mean, half = (diagonal[0] + diagonal[1]) / 2, (diagonal[0] - diagonal[1]) / 2
        return mean + np.sqrt(half**2 + hessian[0, 1] ** 2 / (p[0] * p[1]))
    if size > LARGEST_DENSE:
        raise NotApplicable(
            f"a sweep measures w in at most {LARGEST_DENSE} dimensions, unless the Hessian is "
            "diagonal"
        )
    root = 1 / np.sqrt(p)
    matrix = hessian * root * root[:, None]
    for i, j in pairs * JACOBI_SWEEPS:
        off, gap = matrix[i, j], (matrix[j, j] - matrix[i, i]) / 2
        tangent = np.where(off == 0, 0, off / (gap + np.copysign(np.hypot(gap, off), gap)))
        cosine, corners = (
            1 / np.hypot(1, tangent),
            (matrix[i, i] - tangent * off, matrix[j, j] + tangent * off),
        )
        rows = (
            cosine * (matrix[i] - tangent * matrix[j]),
            cosine * (matrix[j] + tangent * matrix[i]),
        )
        matrix[i], matrix[j] = matrix[:, i], matrix[:, j] = rows
        matrix[i, i], matrix[j, j], matrix[i, j], matrix[j, i] = *corners, 0, 0
    return np.max(vector(matrix.diagonal()))
