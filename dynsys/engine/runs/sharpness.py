"""The spectrum of the preconditioned Hessian along a run."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from dynsys.engine.arithmetic.wide_arrays import Wide
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.frozen.step_maps import changes_with_t, step_maps
from dynsys.engine.frozen.step_thresholds import StepMaps
from dynsys.engine.resources import cores, slices
from dynsys.engine.runs.run import Run
from dynsys.engine.tracing.batches import Hessian, batched_hessian
from dynsys.engine.tracing.tracer import trace
from dynsys.model.system import System
from dynsys.model.values import whole

BUDGET = 2e10  # operations spent on Hessians before the default skips steps


@dataclass(frozen=True)
class Sharpness:
    """Eigenvalues of gain·(H + shift)/p, ascending, with H at a state and the rest from the step
    that produced it.

    Rows that were not computed are NaN, as row 0 always is.
    """

    eigenvalues: np.ndarray
    _w: np.ndarray  # against each step's own threshold; NaN where it has none, or a clip acts
    every: int = 1
    direction: np.ndarray | None = None  # the top eigenvector of p^-½ H p^-½, if d > 1

    @property
    def top(self) -> np.ndarray:
        return self.eigenvalues[:, -1]

    @property
    def w(self) -> np.ndarray:
        """A copy, since every analysis of the run shares these."""
        return self._w.copy()


def normalised(top: np.ndarray, maps: StepMaps) -> np.ndarray:
    """w, from S."""
    with np.errstate(all="ignore"):
        return top * (EDGE * maps.inverse)


def sharpness(run: Run, every: Any = None) -> Sharpness:
    """At each step, or at every `every`-th; by default as often as a few seconds allow."""
    every = None if every is None else whole(every, "every")
    if "states" not in run.columns:  # a network's, which was measured as it ran
        return run.derived["sharpness"]
    if ("sharpness", every) not in run.derived:
        found = _in_one_dimension(run) if run.system.dimension == 1 else _measure(run, every)
        if "unclipped" in run.columns:
            found._w[run.columns["unclipped"].mantissa[:, 0] != 1] = np.nan
        run.derived["sharpness", every] = found
    return run.derived["sharpness", every]


def hessian(system: System) -> Hessian:
    traced = trace(system)
    assert traced.loss is not None
    loss = traced.loss
    return system.derived("hessian", lambda: batched_hessian(loss, traced.values))


def spectrum(
    found: Hessian, x: np.ndarray, p: np.ndarray, maps: StepMaps
) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues, ascending, and the top eigenvector, for rows of x and of p."""
    size, divisor = x.shape[1], maps.divisor(p)
    with np.errstate(all="ignore"):
        if found.is_diagonal:
            values = (found.at(x) + maps.shifts) / divisor
            is_top = np.arange(size) == values.argmax(axis=1)[:, None]
            return np.sort(values, axis=1), is_top.astype(float)
        root, identity = divisor**-0.5, np.eye(size)
        matrices = found.at(x).reshape(-1, size, size) + maps.shifts[:, None] * identity
        matrices *= root[:, None] * root[..., None]
        values, vectors = np.full(x.shape, np.nan), np.full(x.shape, np.nan)
        finite = np.isfinite(matrices).all(axis=(1, 2))
        matrices = matrices[finite]
        values[finite] = real = np.linalg.eigvalsh(matrices)
        # One step of inverse iteration costs a third of what all the eigenvectors would.
        scale = np.maximum(abs(real).max(axis=1), 1e-300)[:, None, None]
        shifted = matrices / scale - (real[:, -1, None, None] / scale + 1e-13) * identity
        top = np.linalg.solve(shifted, np.random.default_rng(0).normal(size=size))
        vectors[finite] = top / np.linalg.norm(top, axis=1, keepdims=True)
    return values, vectors


def _in_one_dimension(run: Run) -> Sharpness:
    values, w = np.empty((run.steps + 1, 1)), np.empty(run.steps + 1)
    for rows in slices(run.steps + 1, 4):
        maps = step_maps(run.system, run.system.t + np.arange(rows.start, rows.stop))
        curvature, p = run.columns["curvature"][rows], run.columns["p"][rows]
        with np.errstate(all="ignore"):
            if maps.shifts.any():
                curvature = Wide(curvature.floats() + maps.shifts, np.zeros_like(p.blocks))
            blocks = curvature.blocks - p.blocks * maps.marked[:, None]
            values[rows] = Wide(curvature.mantissa / maps.divisor(p.mantissa), blocks).floats()
        w[rows] = normalised(values[rows, 0], maps)
    values[0] = w[0] = np.nan
    return Sharpness(values, w)


def _measure(run: Run, every: int | None) -> Sharpness:
    system, p, found = run.system, run.columns["p"], hessian(run.system)
    values, vectors = np.full((2, run.steps + 1, system.dimension), np.nan)
    w, valid = np.full(run.steps + 1, np.nan), slice(1, run.last + 1)

    def at(rows: np.ndarray, maps: StepMaps) -> tuple[np.ndarray, ...]:
        eigenvalues, top = spectrum(found, run.state(0)[rows].floats(), p[rows].floats(), maps)
        return eigenvalues, top, normalised(eigenvalues[:, -1], maps)

    def maps_at(rows: np.ndarray) -> StepMaps:
        return step_maps(system, system.t + rows)

    if found.is_constant and run.last and _is_steady(run):
        first = np.array([1])
        values[valid], vectors[valid], _ = at(first, maps_at(first))
        for part in slices(run.last, system.dimension):
            rows = np.arange(part.start, part.stop) + 1
            w[rows] = normalised(values[rows, -1], maps_at(rows))
        return Sharpness(values, w, 1, vectors)
    every = every or max(1, math.ceil(found.cost * run.last / BUDGET))
    rows = np.arange(1, run.last + 1)[(run.last - 1) % every :: every]
    width = system.dimension ** (1 if found.is_diagonal else 2)
    parts = [rows[part] for part in slices(len(rows), width)]
    with threadpool_limits(1), ThreadPoolExecutor(cores()) as pool:
        for rows, measured in zip(parts, pool.map(at, parts, map(maps_at, parts))):
            values[rows], vectors[rows], w[rows] = measured
    return Sharpness(values, w, every, vectors)


def _is_steady(run: Run) -> bool:
    """Whether p, the gains and the shifts are the same at every step."""
    p = run.columns["p"][1 : run.last + 1]
    if not ((p.mantissa == p.mantissa[0]) & (p.blocks == p.blocks[0])).all():
        return False
    if not changes_with_t(run.system):
        return True
    first = step_maps(run.system, run.times[1:2])
    for part in slices(run.last, run.system.dimension):
        maps = step_maps(run.system, run.times[1:][part])
        tables = zip(
            (maps.gains, maps.shifts, maps.marked), (first.gains, first.shifts, first.marked)
        )
        if not all((table == one).all() for table, one in tables):
            return False
    return True
