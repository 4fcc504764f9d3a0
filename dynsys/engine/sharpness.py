"""The spectrum of the preconditioned Hessian along a run."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np
from threadpoolctl import threadpool_limits

from dynsys.engine.batches import batched, cores, slices
from dynsys.engine.frozen import EDGE, frozen_or_none, side_of_edge
from dynsys.engine.numbers import Wide
from dynsys.engine.run import Run
from dynsys.engine.symbols import column, symbols
from dynsys.engine.trace import trace
from dynsys.model.system import System
from dynsys.model.values import whole

BUDGET = 2e10  # operations spent on Hessians before the default skips steps


@dataclass(frozen=True)
class Sharpness:
    """Eigenvalues of (H + shift)/p, ascending, with H at state t and the p that produced it.

    Rows that were not computed are NaN, as row 0 always is.
    """

    eigenvalues: np.ndarray
    threshold: float  # NaN where the rule has none
    every: int = 1
    direction: np.ndarray | None = None  # the top eigenvector of p^-½ H p^-½, if d > 1

    @property
    def top(self) -> np.ndarray:
        return self.eigenvalues[:, -1]

    @property
    def w(self) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.top * (EDGE / self.threshold)


def shift_and_threshold(system: System) -> tuple[float, float]:
    found = frozen_or_none(system)
    return (float(found.family.shift.at()), float(found.threshold)) if found else (0.0, math.nan)


def sharpness(run: Run, every: Any = None) -> Sharpness:
    """At each step, or at every `every`-th; by default as often as a few seconds allow."""
    every = None if every is None else whole(every, "every")
    if "states" not in run.columns:  # a network's, which was measured as it ran
        return run.derived["sharpness"]
    if ("sharpness", every) not in run.derived:
        run.derived["sharpness", every] = _measure(run, every)
    return run.derived["sharpness", every]


def is_held_above_edge(run: Run, held: np.ndarray) -> bool:
    """Whether the run was supercritical at some step at which it did not move."""
    return bool((side_of_edge(sharpness(run).w[: len(held)])[held] > 0).any())


def hessian(system: System) -> tuple[Any, bool, bool, int]:
    """The Hessian (or only its diagonal) at rows of x; is it diagonal; is it constant; its cost."""

    def make() -> tuple[Any, bool, bool, int]:
        traced = trace(system)
        x, parameters = symbols(system.dimension), symbols(len(traced.values))
        matrix = ca.jacobian(
            column(traced.gradient(x, parameters)[1]), column(x), {"symmetric": True}
        )
        diagonal = matrix.nnz() == ca.diag(matrix).nnz()
        function = batched(x, parameters, traced.values, ca.diag(matrix) if diagonal else matrix)
        cost = ca.n_nodes(matrix) + (0 if diagonal else len(x) ** 3)
        return function, diagonal, not ca.depends_on(matrix, column(x)), cost

    return system.derived("hessian", make)


def spectrum(system: System, x: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues, ascending, and the top eigenvector, for rows of x and of p."""
    function, diagonal, _, _ = hessian(system)
    shift, size = shift_and_threshold(system)[0], x.shape[1]
    with np.errstate(all="ignore"):
        if diagonal:
            values = (function(x) + shift) / p
            is_top = np.arange(size) == values.argmax(axis=1)[:, None]
            return np.sort(values, axis=1), is_top.astype(float)
        root, identity = p**-0.5, np.eye(size)
        matrices = (
            (function(x).reshape(-1, size, size) + shift * identity)
            * root[:, None]
            * root[..., None]
        )
        values, vectors = np.full(x.shape, np.nan), np.full(x.shape, np.nan)
        finite = np.isfinite(matrices).all(axis=(1, 2))
        matrices = matrices[finite]
        values[finite] = found = np.linalg.eigvalsh(matrices)
        # One step of inverse iteration costs a third of what all the eigenvectors would.
        scale = np.maximum(abs(found).max(axis=1), 1e-300)[:, None, None]
        shifted = matrices / scale - (found[:, -1, None, None] / scale + 1e-13) * identity
        top = np.linalg.solve(shifted, np.random.default_rng(0).normal(size=size))
        vectors[finite] = top / np.linalg.norm(top, axis=1, keepdims=True)
    return values, vectors


def _measure(run: Run, every: int | None) -> Sharpness:
    system, p = run.system, run.columns["p"]
    shift, threshold = shift_and_threshold(system)
    if system.dimension == 1:
        curvature = run.columns["curvature"]
        with np.errstate(all="ignore"):
            if shift:
                values = Wide((curvature.floats() + shift) / p.mantissa, -p.blocks)
            else:
                values = Wide(curvature.mantissa / p.mantissa, curvature.blocks - p.blocks)
        return Sharpness(values.floats(), threshold)

    _, diagonal, constant, cost = hessian(system)
    values, vectors = np.full((2, run.steps + 1, system.dimension), np.nan)

    def at(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return spectrum(system, run.state(0)[times].floats(), p[times].floats())

    valid = slice(1, run.last + 1)
    if constant and run.last and (p.mantissa[valid] == p.mantissa[1]).all():
        values[valid], vectors[valid] = at(np.array([1]))
        return Sharpness(values, threshold, 1, vectors)
    every = every or max(1, math.ceil(cost * run.last / BUDGET))
    times = np.arange(1, run.last + 1)[(run.last - 1) % every :: every]
    parts = [times[part] for part in slices(len(times), system.dimension ** (1 if diagonal else 2))]
    with threadpool_limits(1), ThreadPoolExecutor(cores()) as pool:
        for part, found in zip(parts, pool.map(at, parts)):
            values[part], vectors[part] = found
    return Sharpness(values, threshold, every, vectors)
