"""`dynsys.scan`: any analysis over a grid."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xarray as xr

from dynsys.engine.resources import cores
from dynsys.model import registry
from dynsys.model.analysis import Analysis, require_system
from dynsys.model.errors import InputError
from dynsys.model.provenance import provenance
from dynsys.model.system import System
from dynsys.model.values import exact, truth, whole
from dynsys.output.files import writing_to
from dynsys.progress import progress, stage
from dynsys.sweeps.grid import brief
from dynsys.sweeps.runner import Runner, connected
from dynsys.sweeps.scans import checker, evidence
from dynsys.sweeps.scans.axes import read_grid
from dynsys.sweeps.scans.columns import as_dataset
from dynsys.sweeps.scans.dispatch import Dispatch
from dynsys.sweeps.scans.gathering import Measured, read_measures
from dynsys.sweeps.scans.job import Job
from dynsys.sweeps.scans.ledger import Ledger
from dynsys.sweeps.scans.presentation import SCAN

if TYPE_CHECKING:
    from distributed import Client

LONGEST_TIMEOUT = 10**6  # seconds
SCAN.checker(checker.check, when=lambda result: "evidence" in result)


@stage("scan")
def scan(
    analysis: Analysis | str,
    system: System,
    over: Mapping[str, Any],
    *,
    measure: Measured | Sequence[Measured] | None = None,
    init: Mapping[str, Any] | None = None,
    proofs: bool | None = None,
    timeout: float | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    client: "Client | str | None" = None,
    workers: int | None = None,
    options: Mapping[str, Any] | None = None,
    **given: Any,
) -> xr.Dataset:
    """Run an analysis in every cell of a grid, and gather its numbers and words.

    Each cell is one call of the analysis, in a worker process. One that has no result has a
    `status` and a `reason`, and spoils no other. No value depends on `client` or `workers`.

    Args:
        analysis: A built-in analysis or your own, or its name, or `FILE.py:NAME`.
        system: What `dynsys.system` returned.
        over: Values for parameters, states and the analysis's options: lists, arrays, or text such
            as "0.1:1:50:log". Switches, counts and settings may be varied too.
        measure: What to keep of each result: names of its variables, reductions such as "w.max",
            or functions of the result. By default, its single values and its key values.
        init: Where the states that are not varied start.
        proofs: Whether to keep the cells' whole results for `verify`. By default they are kept
            if they are small.
        timeout: The seconds after which a cell is stopped. By default none is.
        out: A folder for a Zarr store, which fills as cells finish. The same call resumes an
            unfinished scan.
        overwrite: Start a stored scan anew.
        client: A Dask client, or a scheduler's address.
        workers: How many processes to use here. By default, one for each core. With 0, the cells
            run in this process, where a debugger can follow them.
        options: Options of the analysis whose names are among these arguments'.
        **given: Its other options.

    Examples:
        >>> ball = dynsys.system("heavy-ball", eta=1)
        >>> found = dynsys.scan(dynsys.stability, ball, {"beta1": [0, 0.5, 1.5]}, steps=5)
        >>> found.threshold.values.tolist(), found.status.values.tolist()
        ([2.0, 3.0, nan], ['ok', 'ok', 'invalid'])
    """
    if isinstance(analysis, System):
        raise InputError("scan takes the analysis first, and then the system")
    chosen = registry.find("analysis", analysis)
    given = _merged(given, options)
    system = require_system(system).starting_at(given.pop("init", None)).starting_at(init)
    grid = read_grid(chosen, system, over)
    varied = dict.fromkeys(grid.options_at(0))
    given = {k: v for k, v in chosen.scan_defaults.items() if k not in varied} | given
    chosen.require_options(
        [*_merged(given, varied), *(["init"] if "init" in chosen.options else [])]
    )
    room = (
        evidence.ROOM / grid.size if proofs is None else math.inf if truth(proofs, "proofs") else 0
    )
    job = Job(chosen, grid, given, read_measures(measure), room)
    count = cores() if workers is None else whole(workers, "workers", 0, 1024)
    seconds = _seconds(timeout)
    if seconds and not count and client is None:
        raise InputError("a cell in this process cannot be stopped; `timeout` needs a worker")
    # An empty Dataset has xarray import what it needs now, and not in every worker.
    attributes = xr.Dataset({"status": ""}, attrs=_attributes(job, over)).attrs

    with ExitStack() as stack:
        cluster = stack.enter_context(connected(client))
        journal = None
        if out is not None:
            from dynsys.sweeps.scans.fingerprint import fingerprint
            from dynsys.sweeps.scans.journal import Journal  # Zarr is slow to import
            from dynsys.sweeps.store import only_writer, store_path

            path = store_path(out, "scan")
            stack.enter_context(writing_to(path))
            stack.enter_context(only_writer(path, "scan"))
            journal = Journal(
                path, grid.size, attributes | {"fingerprint": fingerprint(job)}, overwrite
            )
        ledger = Ledger(job, journal)
        _fill(ledger, Runner(count, cluster), seconds)
        records = [record for record in ledger.records if record]
        labels = {axis.name: axis.labels for axis in grid.axes}
        result = SCAN.summarised(as_dataset(labels, records).assign_attrs(attributes))
        if journal:
            journal.finish(result)
    return result


def _fill(ledger: Ledger, runner: Runner, timeout: float | None) -> None:
    waiting = ledger.waiting()
    total = len(ledger.records)
    with progress("cells", total, total - len(waiting)) as advance:

        def report(number: int, line: str) -> None:
            ledger.add(number, line)
            advance(1)

        dispatch = Dispatch(ledger.job, waiting, report, timeout)
        try:
            if runner.client:
                dispatch.on_cluster(runner)
            elif runner.threads:
                dispatch.on_workers(runner.threads)
            else:
                dispatch.here()
        finally:
            ledger.save()


def _merged(given: Mapping[str, Any], more: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(more, Mapping | None):
        raise InputError("`options` must give values by name, as in {'steps': 100}")
    for name in given.keys() & (more or {}):
        raise InputError(f"the option {name} is given twice")
    return {**given, **(more or {})}


def _seconds(timeout: float | str | None) -> float | None:
    if timeout is None:
        return None
    seconds = exact(timeout, "timeout")
    if not 0 < seconds <= LONGEST_TIMEOUT:
        raise InputError(f"timeout must be above 0 and at most {LONGEST_TIMEOUT:,} seconds")
    return float(seconds)


def _attributes(job: Job, over: Mapping[str, Any]) -> dict[str, Any]:
    axes = job.grid.axes
    options = {
        "analysis": job.analysis.name,
        "over": {axis.name: brief(given, axis.labels) for axis, given in zip(axes, over.values())},
        "options": dict(sorted(job.options.items())),
        "measure": {name: v if isinstance(v, str) else None for name, v in job.measures.items()},
    }
    places = {axis.name: axis.place for axis in axes}
    losses = {"losses": job.analysis.losses} if job.analysis.losses else {}
    return provenance("scan", job.grid.system, options) | {"places": json.dumps(places)} | losses
