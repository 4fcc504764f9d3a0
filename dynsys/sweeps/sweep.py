"""`dynsys.sweep`: measures over a grid of parameters and starts."""

import functools
import json
import math
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from dynsys.engine.resources import require_memory
from dynsys.engine.runs.run import STATUS, WIDE
from dynsys.engine.tracing.tangents import read_steps
from dynsys.engine.tracing.tracer import trace
from dynsys.model.analysis import require_system
from dynsys.model.errors import InputError
from dynsys.model.provenance import provenance
from dynsys.model.system import System
from dynsys.model.values import whole
from dynsys.output.files import writing_to
from dynsys.output.storage import load
from dynsys.progress import stage
from dynsys.sweeps import measures
from dynsys.sweeps.behaviour import BEHAVIOURS
from dynsys.sweeps.grid import Axis, brief, chunk_shape, read_axes, with_free_axes
from dynsys.sweeps.plan import Plan, make_plan
from dynsys.sweeps.presentation import SWEEP
from dynsys.sweeps.rounding import STATUS_TYPE
from dynsys.sweeps.runner import Runner, connected
from dynsys.sweeps.tallies import regime_names
from dynsys.sweeps.work import Work
from dynsys.toolkit.datasets import described
from dynsys.toolkit.notes import note_preconditioner

if TYPE_CHECKING:
    from distributed import Client

Measured = str | Callable[..., Any] | Mapping[str, Callable[..., Any]]
DEFAULT_STEPS = 10_000
NOISY_TRANSIENT = 50_000  # at its defaults, Adam takes 30,000 steps to forget its start
MAX_KEEP = 10_000
MAX_PERIOD = 10**6


@stage("sweep")
def sweep(
    system: System,
    over: Mapping[str, Any],
    measure: Measured | Sequence[Measured] = ("behaviour", "exponent"),
    *,
    steps: int | None = None,
    transient: int | None = None,
    init: Mapping[str, Any] | None = None,
    keep: int = 64,
    max_period: int = 64,
    out: str | Path | None = None,
    overwrite: bool = False,
    client: "Client | str | None" = None,
    threads: int | None = None,
    chunk: int | None = None,
) -> xr.Dataset:
    """Run every cell of a grid, and reduce each run to the measures named.

    No result depends on `client`, `threads` or `chunk`.

    Args:
        system: What `dynsys.system` returned.
        over: Values for parameters and states: arrays, lists, or text such as "0.1:1:50:log".
        measure: Names of measures, or functions of your own, whose means are taken.
        steps: How many steps to measure; by default 10,000.
        transient: How many to take before those. By default there are none, but a noisy sweep of
            w's statistics that is given no `steps` takes 50,000, for w to find its level.
        init: Where the states that are not swept start.
        keep: How many points the measure `last` keeps.
        max_period: The longest period to look for.
        out: A folder for a Zarr store, which fills as chunks finish. The same call resumes an
            unfinished sweep.
        overwrite: Start a stored sweep anew.
        client: A Dask client, or a scheduler's address.
        threads: How many to use here. By default, one for each core.
        chunk: The cells in a chunk.

    Examples:
        >>> found = dynsys.sweep(dynsys.system("logistic"), {"r": [2.5, 3.2, 3.9]}, "behaviour")
        >>> found.behaviour.values.tolist()
        ['converged', 'periodic', 'chaotic']
    """
    system = with_free_axes(require_system(system), over).starting_at(init)
    axes = read_axes(system, over)
    names, needed = measures.choose(system, measure)
    if steps is None and transient is None and _seeks_a_level(system, names):
        transient = NOISY_TRANSIENT
    steps, transient = read_steps(DEFAULT_STEPS if steps is None else steps, transient)
    keep = min(whole(keep, "keep", most=MAX_KEEP), steps) if "last" in names else 0
    max_period = (
        whole(max_period, "max_period", most=MAX_PERIOD)
        if {"period", "behaviour"} & set(names)
        else 0
    )
    plan = make_plan(system, axes, needed, steps, transient, keep, max_period, "loss" in names)
    options = {
        "over": {axis.name: brief(over.get(axis.name), axis.values) for axis in axes},
        "measure": names,
        "steps": steps,
        "transient": transient,
        "keep": keep or None,
        "max_period": max_period or None,
    }
    template = _template(system, axes, names, plan).assign_attrs(
        provenance("sweep", system, options) | _of_noise(system, axes),
        arithmetic=WIDE,
        fingerprint=f"{plan.fingerprint(axes)} {' '.join(names)}",
    )
    if (thresholds := plan.programs.thresholds) is not None:
        note_preconditioner(template, system)
        if given := thresholds.edges.core.whole.given:  # cells get it as a constant, not as code
            template.attrs["fingerprint"] += f" {json.dumps(given.to_data())}"
    threads = None if threads is None else whole(threads, "threads", most=1024)
    shape = template["status"].shape
    sides = None if chunk is None else chunk_shape(shape, whole(chunk, "chunk", most=10**6))
    with connected(client) as cluster:
        read = functools.partial(measures.read, names=names)
        work = Work(plan, axes, read, Runner(threads, cluster))
        if out is not None:
            return _stored(work, template, sides or work.sides, out, overwrite)
        require_memory(
            2 * template.nbytes, f"{math.prod(shape):,} cells", "give a folder with `out`"
        )
        return SWEEP.summarised(template.copy(data=work.gather(sides)))


def _seeks_a_level(system: System, names: Sequence[str]) -> bool:
    """Whether a noisy sweep measures w, and not the first burst, which a transient would skip."""
    of_w = [name for name in names if measures.measure(name).needs_edge]
    is_of_start = any("burst" in measures.measure(name).tallies for name in of_w)
    return bool(of_w) and not is_of_start and trace(system).program.draws


def _of_noise(system: System, axes: Sequence[Axis]) -> dict[str, str]:
    """The attributes that say which draws the cells take."""
    traced = trace(system)
    if not traced.program.draws:
        return {}
    for axis in axes:
        if not axis.is_state and axis.targets == (traced.sampling.seed,):
            return {"noise": "those of one seed take the same draws", "seed_axis": axis.name}
    return {"noise": f"all take the same draws, from noise_seed={system.noise.seed}"}


def _stored(
    work: Work, template: xr.Dataset, sides: tuple[int, ...], out: str | Path, overwrite: bool
) -> xr.Dataset:
    from dynsys.sweeps.store import Store, annotate, only_writer, store_path  # Zarr is slow

    path = store_path(out, "sweep")
    with writing_to(path):
        nearest = next(folder for folder in path.absolute().parents if folder.exists())
        free = shutil.disk_usage(nearest).free
        # Labels compress to almost nothing, and floats hardly at all.
        needed = sum(v.size * (8 if v.dtype == float else 1) for v in template.data_vars.values())
        if needed > free and (overwrite or not path.exists()):
            raise InputError(
                f"{math.prod(work.shape):,} cells would need {needed / 2**30:,.0f} GB of disk, "
                f"and {free / 2**30:,.0f} GB is free"
            )
        with only_writer(path, "sweep"):
            # Release 0.1.0 measured w against the limit in t, and not against each step.
            thresholds = work.plan.programs.thresholds
            has_own_w = thresholds is not None and not thresholds.is_steady
            store = Store(path, template, sides, overwrite, None if has_own_w else work.chunk)
            work.run(store.chunk, store.write, store.is_done)
            stored = SWEEP.summarised(xr.open_zarr(path, chunks=None))
            annotate(
                path, stored.attrs | {"complete": 1, "fingerprint": template.attrs["fingerprint"]}
            )
    return load(path)


def _template(system: System, axes: Sequence[Axis], names: Sequence[str], plan: Plan) -> xr.Dataset:
    """The result's layout, on arrays that take no memory."""
    kinds = np.array(regime_names(system))
    others = {
        "mode": np.arange(plan.size),
        "point": np.arange(plan.keep),
        "source": kinds,
        "target": kinds,
    }
    coordinates = {axis.name: axis.values for axis in axes}
    used = {dim: others[dim] for name in names for dim in measures.measure(name).dims}
    for name in coordinates.keys() & {*names, *used, "status"}:
        raise InputError(
            f"{name} names both an axis and a part of the result; rename it in the rule"
        )
    if math.prod(len(values) for values in coordinates.values()) > 10**14:
        raise InputError("the grid has more than 10^14 cells, which no disk holds")

    def empty(description: str, dtype: Any, dims: tuple[str, ...] = ()) -> xr.Variable:
        shape = [len((coordinates | used)[dim]) for dim in (*coordinates, *dims)]
        return described(
            description, np.broadcast_to(np.zeros((), dtype), shape), (*coordinates, *dims)
        )

    variables = {
        name: empty(
            measures.measure(name).description,
            np.array(BEHAVIOURS).dtype if name == "behaviour" else float,
            measures.measure(name).dims,
        )
        for name in names
    }
    return xr.Dataset(
        variables | {"status": empty(", ".join(STATUS), STATUS_TYPE)},
        coordinates | used,
    )
