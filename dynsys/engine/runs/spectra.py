"""The spectrum of the preconditioned Hessian along a traced run."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from dynsys.engine.arithmetic.wide_arrays import Wide
from dynsys.engine.frozen.sharpness import Scaling, Spectrum
from dynsys.engine.frozen.step_maps import changes_with_t, step_maps
from dynsys.engine.frozen.step_thresholds import StepMaps
from dynsys.engine.kernels.batches import Hessian, batched_hessian
from dynsys.engine.resources import in_threads, slices
from dynsys.engine.runs.full_loss import hessian_over_rows
from dynsys.engine.runs.run import Sharpness
from dynsys.engine.tracing.tracer import trace
from dynsys.model.errors import NotApplicable
from dynsys.model.system import System
from dynsys.progress import progress

if TYPE_CHECKING:
    from dynsys.engine.runs.traced_run import TracedRun

BUDGET = 2e10  # operations spent on Hessians before the default skips steps


def measure_sharpness(run: "TracedRun") -> Sharpness:
    """At every `run.every`-th step; by default as often as a few seconds allow."""
    if run.p is None:
        raise NotApplicable("a plain map has no loss, so it has no sharpness")
    if run.curvature is not None:
        found = _in_one_dimension(run, run.curvature, run.p)
    elif hessian(run.system).is_constant and run.last and _is_steady(run, run.p):
        found = _once(run, run.p)
    else:
        found = _step_by_step(run, run.p)
    if run.unclipped is not None:
        found._w[run.unclipped.mantissa[:, 0] != 1] = np.nan
    return found


def hessian(system: System) -> Hessian:
    traced = trace(system)
    assert traced.loss is not None
    loss = traced.loss
    if not traced.has_full_loss and (rows := traced.rows):
        return system.derived("hessian", lambda: hessian_over_rows(rows, traced.values))
    return system.derived("hessian", lambda: batched_hessian(loss, traced.values))


def _in_one_dimension(run: "TracedRun", curvature: Wide, p: Wide) -> Sharpness:
    """Mantissas are divided first, since p may lie beyond float64."""
    values = np.empty((run.steps + 1, 1))
    w = np.empty(run.steps + 1)
    for rows in slices(run.steps + 1, 4):
        maps = step_maps(run.system, run.system.t + np.arange(rows.start, rows.stop))
        scaling = maps.scaling(p.mantissa[rows])
        here = curvature[rows]
        with np.errstate(all="ignore"):
            if maps.shifts.any():
                here = Wide(here.floats(), np.zeros_like(here.blocks))
            blocks = here.blocks - p.blocks[rows] * maps.marked[:, None]
            values[rows] = Wide(scaling.of_diagonal(here.mantissa), blocks).floats()
        w[rows] = scaling.w(values[rows, 0])
    values[0] = w[0] = np.nan
    return Sharpness(values[:, 0], w, lambda: Spectrum(values, None))


def _once(run: "TracedRun", p: Wide) -> Sharpness:
    """Where only the threshold, and a factor on all of p, can differ from step to step."""
    system = run.system
    valid = slice(1, run.last + 1)
    values, vectors = np.full((2, run.steps + 1, system.dimension), np.nan)
    w = np.full(run.steps + 1, np.nan)
    first_p = p[1:2].floats()
    first = step_maps(system, run.times[1:2]).scaling(first_p)
    values[valid], vectors[valid] = first.spectrum(hessian(system).at(run.state(0)[1:2].floats()))
    is_scalar = _is_scalar(p[valid])
    for part in slices(run.last, system.dimension):
        rows = np.arange(part.start, part.stop) + 1
        maps = step_maps(system, system.t + rows)
        if maps.marked.all() and is_scalar:
            values[rows] *= first_p[0, 0] / p[rows, :1].floats()
        w[rows] = maps.scaling(first_p).w(values[rows, -1])
    return Sharpness(values[:, -1], w, lambda: Spectrum(values, vectors))


def measured_rows(run: "TracedRun") -> tuple[np.ndarray, int]:
    """The rows at which a Hessian that changes is taken, and how far apart they are."""
    every = run.every or max(1, math.ceil(hessian(run.system).cost * run.last / BUDGET))
    return np.arange(1, run.last + 1)[(run.last - 1) % every :: every], every


def _step_by_step(run: "TracedRun", p: Wide) -> Sharpness:
    system = run.system
    x = run.state(0)
    found = hessian(run.system)
    chosen, every = measured_rows(run)
    width = system.dimension ** (1 if found.is_diagonal else 2)
    parts = [chosen[part] for part in slices(len(chosen), width)]

    def at_each_step(measure: Callable[[np.ndarray, Scaling, np.ndarray], None]) -> None:
        def measure_part(rows: np.ndarray, maps: StepMaps) -> int:
            measure(rows, maps.scaling(p[rows].floats()), found.at(x[rows].floats()))
            return len(rows)

        maps = (step_maps(system, system.t + rows) for rows in parts)
        with progress("Hessians", len(chosen)) as advance, threadpool_limits(1):
            for count in in_threads(measure_part, parts, maps):
                advance(count)

    top, w = np.full((2, run.steps + 1), np.nan)

    def measure_top(rows: np.ndarray, scaling: Scaling, hessians: np.ndarray) -> None:
        top[rows] = scaling.top(hessians)
        w[rows] = scaling.w(top[rows])

    def spectrum() -> Spectrum:
        values, vectors = np.full((2, len(top), system.dimension), np.nan)

        def measure_all(rows: np.ndarray, scaling: Scaling, hessians: np.ndarray) -> None:
            values[rows], vectors[rows] = scaling.spectrum(hessians)

        at_each_step(measure_all)
        return Spectrum(values, vectors)

    at_each_step(measure_top)
    return Sharpness(top, w, spectrum, every)


def _is_scalar(p: Wide) -> bool:
    """Whether each row is one positive number within float64's range."""
    is_even = (p.mantissa == p.mantissa[:, :1]).all()
    return bool(
        is_even and not p.blocks.any() and (p.mantissa > 0).all() and np.isfinite(p.mantissa).all()
    )


def _is_steady(run: "TracedRun", p: Wide) -> bool:
    """Whether the gains and the shifts are the same at every step, and p is too or is a scalar."""
    p = p[1 : run.last + 1]
    is_constant = ((p.mantissa == p.mantissa[0]) & (p.blocks == p.blocks[0])).all()
    if not (is_constant or _is_scalar(p)):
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
