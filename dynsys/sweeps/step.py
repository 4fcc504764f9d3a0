"""One step of a cell, in symbols, with all that a measure may want to know about it."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dynsys.engine.frozen.edge import EDGE, EDGE_WIDTH
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.circles import shortest
from dynsys.engine.tracing.numpy_functions import converted
from dynsys.engine.tracing.symbols import is_zero, node_of, symbols, vector, wrapped
from dynsys.engine.tracing.trace import Trace, filled
from dynsys.engine.tracing.tracer import trace
from dynsys.model.errors import NotApplicable
from dynsys.model.system import System
from dynsys.sweeps.thresholds import StepMap, Thresholds

LARGEST_DENSE = 6  # dimensions in which a full Hessian's top eigenvalue is found inside a kernel
JACOBI_SWEEPS = 6


@dataclass
class Step:
    system: System
    z: Any
    t: Any
    parameters: Sequence[Any]
    typical: Trace  # at one cell's parameters, which does not depend on the values they replace
    varied: tuple[int, ...]
    columns: Sequence[Any] = ()  # of `thresholds`, once a measure has asked for w
    thresholds: Thresholds | None = None
    uses_cone: bool = False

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

    def shortest(self, moves: Sequence[Any]) -> Any:
        """Differences of the first entries, the short way round any circle."""
        parameters = map(node_of, self.parameters)
        lengths = self.typical.circles_in(expressions.apply, parameters)[1]
        return vector(
            shortest(move, wrapped([node_of(length)])[0]) for move, length in zip(moves, lengths)
        )

    @functools.cached_property
    def moves(self) -> Any:
        """Of the entries by which behaviour is judged."""
        return self.shortest((self.following - self.z)[self.moving])

    @functools.cached_property
    def frozen(self) -> StepMap:
        self.thresholds = Thresholds.of(self.typical, self.varied)
        self.columns = symbols(self.thresholds.width)
        free = [self.parameters[slot] for slot in self.varied]
        return self.thresholds.at(self.t, free, self.columns, self.p)

    @functools.cached_property
    def hessian(self) -> Any:
        """H + shift at the new x."""
        size, shifts = self.system.dimension, self.frozen.shifts
        entries = trace(self.system).hessian(self.following[:size], self.parameters)
        entries[:: size + 1] += shifts
        return entries.reshape(size, size)

    @functools.cached_property
    def has_w(self) -> Any:
        """1 where the step has a w; a plain 1 if a cell has one at every step or at none."""
        exists, loss = self.frozen.exists, self.typical.loss
        assert self.thresholds is not None and loss is not None
        guard = self.thresholds.edges.core.guard
        if guard is not None:
            exists = exists * wrapped(filled(guard, loss, [*self.z, self.t], self.parameters))[-1]
        return 1 if self.thresholds.is_steady else exists

    @functools.cached_property
    def w(self) -> Any:
        """Anything at all where the step has none."""
        divisors = vector(self.frozen.divisors)
        return top_eigenvalue(self.hessian, divisors) * (EDGE * self.frozen.inverse)

    def w_or(self, otherwise: Any) -> Any:
        return self.w if isinstance(self.has_w, int) else np.where(self.has_w, self.w, otherwise)

    @functools.cached_property
    def above(self) -> Any:
        return self.w_or(EDGE) > EDGE + EDGE_WIDTH

    @functools.cached_property
    def below(self) -> Any:
        return self.w_or(EDGE) < EDGE - EDGE_WIDTH


def top_eigenvalue(hessian: Any, p: Any) -> Any:
    """Of H/p: directly if H is diagonal or 2 × 2, and by Jacobi's rotations otherwise."""
    size = len(p)
    pairs = list(itertools.combinations(range(size), 2))
    diagonal = vector(hessian[i, i] / p[i] for i in range(size))
    if all(is_zero(hessian[pair]) for pair in pairs):
        return np.max(diagonal)
    if size == 2:
        mean, half = (diagonal[0] + diagonal[1]) / 2, (diagonal[0] - diagonal[1]) / 2
        return mean + np.sqrt(half**2 + hessian[0, 1] ** 2 / (p[0] * p[1]))
    if size > LARGEST_DENSE:
        raise NotApplicable(
            f"a sweep measures w in at most {LARGEST_DENSE} dimensions, unless the Hessian is "
            "diagonal"
        )
    root = 1 / np.sqrt(converted(p, float))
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
