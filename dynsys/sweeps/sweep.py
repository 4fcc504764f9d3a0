"""`dynsys.sweep`: measures over a grid of parameters and starts."""

import functools
import math
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from dynsys.analyses.datasets import described, number, plural
from dynsys.engine.batches import cores
from dynsys.engine.progress import progress
from dynsys.engine.rescaling import LANES
from dynsys.engine.run import STATUS, WIDE, require_memory
from dynsys.model.analysis import Finding, observed, provenance, require_system, summarised
from dynsys.model.errors import InputError
from dynsys.model.system import System
from dynsys.model.values import whole
from dynsys.output.files import writing_to
from dynsys.output.storage import load
from dynsys.sweeps import measures
from dynsys.sweeps.behaviour import BEHAVIOURS
from dynsys.sweeps.grid import Axis, Region, cells_in, chunk_shape, read_axes, regions
from dynsys.sweeps.plan import Plan, make_plan
from dynsys.sweeps.runner import Arrays, Job, connected, run_chunks
from dynsys.sweeps.tallies import regime_names

DEFAULT_STEPS = 10_000
MAX_STEPS, MAX_KEEP = 10**11, 10_000
CHUNK_WORK = 4e9  # instructions in a chunk: a fraction of a second
CHUNK_ENTRIES = 1_000_000  # wide numbers that a chunk holds
LARGEST_CHUNK = 16_384


def sweep(
    system: System,
    over: Mapping[str, Any],
    measure: Any = ("behaviour", "exponent"),
    *,
    steps: int = DEFAULT_STEPS,
    transient: int | None = None,
    init: Mapping[str, Any] | None = None,
    keep: int = 64,
    max_period: int = 64,
    out: str | Path | None = None,
    client: Any = None,
    threads: int | None = None,
    chunk: int | None = None,
) -> xr.Dataset:
    """Run every cell of a grid, and reduce each run to the measures named.

    `over` maps parameters and states to arrays, lists or text such as "0.1:1:50:log". Measures
    cover `steps` steps after `transient`. With `out`, chunks go to a Zarr store as they finish
    and the same call resumes an unfinished sweep. `client` is a Dask client or a scheduler's
    address. No result depends on `client`, `threads` or `chunk`, the cells in a chunk.
    """
    system = require_system(system).starting_at(init)
    axes = read_axes(system, over)
    names, needed = measures.choose(system, measure)
    steps, transient = read_steps(steps, transient)
    keep = min(whole(keep, "keep", most=MAX_KEEP), steps) if "last" in names else 0
    max_period = whole(max_period, "max_period", most=10**6)
    plan = make_plan(system, axes, needed, steps, transient, keep, max_period)
    described_axes = {axis.name: over[axis.name] if isinstance(over.get(axis.name), str) else _brief(axis) for axis in axes}
    options = {"over": described_axes, "measure": names, "steps": steps, "transient": transient, "keep": keep or None, "max_period": max_period}
    template = _template(system, axes, names, plan).assign_attrs(
        provenance("sweep", system, options), arithmetic=WIDE, fingerprint=f"{plan.fingerprint(axes)} {' '.join(names)}"
    )
    threads = None if threads is None else whole(threads, "threads", most=1024)
    shape = template["status"].shape
    sides = chunk_shape(shape, chunk_cells(plan, shape) if chunk is None else whole(chunk, "chunk", most=10**6))
    read = functools.partial(measures.read, names=names)
    with connected(client) as cluster:
        if out is None:
            require_memory(2 * template.nbytes, f"{math.prod(shape):,} cells", "give a folder with `out`")
            found = gather(plan, axes, read, sides, threads, cluster)
            return summarised(template.copy(data=found), [_summary])
        return _stored(out, template, plan, axes, read, sides, threads, cluster)


def read_steps(steps: Any, transient: Any) -> tuple[int, int | None]:
    return whole(steps, "steps", most=MAX_STEPS), None if transient is None else whole(transient, "transient", 0, MAX_STEPS)


def chunk_cells(plan: Plan, shape: tuple[int, ...]) -> int:
    """Enough cells to hide a chunk's overhead, and few enough to share out and to fit the cache."""
    program = plan.main.program
    by_work = CHUNK_WORK / (len(program.code) + 1) / plan.end
    by_memory = CHUNK_ENTRIES / (4 * program.inputs + plan.keep * plan.size + plan.size**2)
    by_share = math.prod(shape) / cores()
    return max(1, math.ceil(min(by_work, by_memory, by_share, LARGEST_CHUNK) / LANES)) * LANES


def gather(plan: Plan, axes: Sequence[Axis], read: Any, sides: tuple[int, ...], threads: int | None = None, client: Any = None) -> Arrays:
    """What `read` gives for every cell, in memory."""
    shape = tuple(len(axis.values) for axis in axes)
    whole_grid: Arrays = {}
    for region, found in _results(plan, axes, read, sides, regions(shape, sides), 0, threads, client):
        for name, values in found.items():
            if name not in whole_grid:
                whole_grid[name] = np.empty(shape + values.shape[len(shape) :], values.dtype)
            whole_grid[name][region] = values
    return whole_grid


def _results(
    plan: Plan, axes: Sequence[Axis], read: Any, sides: tuple[int, ...], waiting: Iterator[Region], done: int, threads: int | None, client: Any
) -> Iterator[tuple[Region, Arrays]]:
    total = math.prod(len(axis.values) for axis in axes)
    job = Job(plan, read, math.ceil(total / math.prod(sides)))
    with progress("cells", total, done) as advance, closing(run_chunks(job, axes, waiting, threads, client)) as chunks:
        for region, found in chunks:
            yield region, found
            advance(cells_in(region))


def _stored(
    out: str | Path, template: xr.Dataset, plan: Plan, axes: Sequence[Axis], read: Any, sides: tuple[int, ...], threads: int | None, client: Any
) -> xr.Dataset:
    from filelock import FileLock, Timeout

    from dynsys.sweeps.store import Store, store_path

    path, shape = store_path(out), template["status"].shape
    with writing_to(path):
        free = shutil.disk_usage(next(folder for folder in path.absolute().parents if folder.exists())).free
        # Labels compress to almost nothing, and floats hardly at all.
        needed = sum(v.size * (8 if v.dtype == float else 1) for v in template.data_vars.values())
        if needed > free and not path.exists():
            raise InputError(f"{math.prod(shape):,} cells would need {needed / 2**30:,.0f} GB of disk, and {free / 2**30:,.0f} GB is free")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(path.with_name(f".{path.name}.lock"), timeout=0):
                store = Store(path, template, sides)
                sides = store.chunk
                done = sum(cells_in(region) for region in regions(shape, sides) if store.is_done(region))
                waiting = (region for region in regions(shape, sides) if not store.is_done(region))
                with closing(_results(plan, axes, read, sides, waiting, done, threads, client)) as results:
                    for region, found in results:
                        store.write(region, found)
                unfinished = xr.open_zarr(path, chunks=None)
                store.finish(summarised(unfinished, [_summary]).attrs)
        except Timeout:
            raise InputError(f"another sweep is writing to {path}") from None
    return load(path)


def _brief(axis: Axis) -> str:
    if len(axis.values) <= 12:
        return f"[{','.join(map(repr, axis.values.tolist()))}]"
    return f"{len(axis.values)} values from {axis.values[0]} to {axis.values[-1]}"


def _template(system: System, axes: Sequence[Axis], names: Sequence[str], plan: Plan) -> xr.Dataset:
    """The result's layout, on arrays that take no memory."""
    kinds = np.array(regime_names(system))
    others = {"mode": np.arange(plan.size), "point": np.arange(plan.keep), "source": kinds, "target": kinds}
    coordinates = {axis.name: axis.values for axis in axes}
    used = {dim: others[dim] for name in names for dim in measures.measure(name).dims}
    for name in coordinates.keys() & {*names, *used, "status"}:
        raise InputError(f"{name} names both an axis and a part of the result; rename it in the rule")
    if math.prod(len(values) for values in coordinates.values()) > 10**14:
        raise InputError("the grid has more than 10^14 cells, which no disk holds")

    def empty(description: str, dtype: Any, dims: tuple[str, ...] = ()) -> xr.Variable:
        shape = [len((coordinates | used)[dim]) for dim in (*coordinates, *dims)]
        return described(description, np.broadcast_to(np.zeros((), dtype), shape), (*coordinates, *dims))

    variables = {
        name: empty(measures.measure(name).description, np.array(BEHAVIOURS).dtype if name == "behaviour" else float, measures.measure(name).dims)
        for name in names
    }
    return xr.Dataset(variables | {"status": empty(", ".join(STATUS), np.array(list(STATUS)).dtype)}, coordinates | used)


def _summary(result: xr.Dataset) -> Iterator[Finding]:
    """Reads a piece at a time, since the result may be on disk and larger than memory."""
    status = result["status"]
    for name, variable in result.data_vars.items():
        if variable.dims != status.dims:
            continue
        pieces = (variable.variable[region].values for region in regions(status.shape, chunk_shape(status.shape, 2**18)))
        if variable.dtype == float:
            ends = np.array([(np.fmin.reduce(piece, None), np.fmax.reduce(piece, None)) for piece in pieces])
            low, high = np.fmin.reduce(ends[:, 0]), np.fmax.reduce(ends[:, 1])
            yield observed(f"{name} has no value in any cell." if np.isnan(low) else f"{name} ranges from {number(low)} to {number(high)}.")
            continue
        counts: Counter[str] = Counter()
        for piece in pieces:
            counts.update({label: int((piece == label).sum()) for label in (STATUS if name == "status" else BEHAVIOURS)})
        shares = ", ".join(f"{label} {count / status.size:.1%}" for label, count in counts.most_common() if count)
        yield observed(f"{str(name).capitalize()} of {plural(status.size, 'cell')}: {shares}.")
