"""`dynsys sweep`."""

from collections.abc import Sequence
from pathlib import Path

import xarray as xr

import dynsys.api  # noqa: F401  (registers the built-in analyses)
from dynsys.cli import grids, options
from dynsys.model.system import System
from dynsys.sweeps.presentation import SWEEP
from dynsys.sweeps.sweep import sweep


def run(
    system: System,
    over: Sequence[str],
    measures: Sequence[str],
    scheduler: str | None,
    form: str,
    out: Path | None,
    overwrite: bool,
    as_json: bool,
    **counts: str | None,
) -> None:
    grid = options.assignments(over, "--over")
    given: dict = {name: value for name, value in counts.items() if value is not None}
    given |= {"measure": list(measures)} if measures else {}

    def compute(folder: Path) -> xr.Dataset:
        return sweep(system, grid, out=folder, client=scheduler, overwrite=overwrite, **given)

    grids.publish(SWEEP, system, compute, form, out, overwrite, as_json)
