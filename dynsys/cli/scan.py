"""`dynsys scan`."""

from collections.abc import Sequence
from pathlib import Path

import xarray as xr

import dynsys.api  # noqa: F401  (registers the built-in analyses)
from dynsys.cli import grids, options, printing
from dynsys.model import registry, values
from dynsys.model.analysis import Analysis
from dynsys.model.errors import InputError
from dynsys.model.system import System
from dynsys.model.wording import plural
from dynsys.sweeps.scans.presentation import SCAN
from dynsys.sweeps.scans.records import LOST
from dynsys.sweeps.scans.scan import scan


def run(
    system: System,
    analyses: Sequence[str],
    over: Sequence[str],
    settings: Sequence[str],
    measures: Sequence[str],
    steps: str | None,
    proofs: bool,
    timeout: str | None,
    scheduler: str | None,
    workers: str | None,
    form: str,
    out: Path | None,
    overwrite: bool,
    as_json: bool,
) -> int:
    """Status 1 if a cell failed or was lost, as `analyze` has it for an analysis that fails."""
    name, *others = options.analysis_names(analyses)
    if others:
        raise InputError("a scan runs one analysis; give -a once")
    analysis = registry.find("analysis", name)
    grid = options.assignments(over, "--over")
    in_full = [_in_full(text, analysis) for text in settings]
    given = {} if steps is None else {"steps": values.whole(steps, "steps")}
    given |= options.settings_for({analysis.name: analysis}, in_full)[analysis.name]

    def compute(folder: Path) -> xr.Dataset:
        return scan(
            analysis,
            system,
            grid,
            measure=list(measures),
            proofs=proofs or None,
            timeout=None if timeout is None else float(values.exact(timeout, "timeout")),
            out=folder,
            overwrite=overwrite,
            client=scheduler,
            workers=None if workers is None else values.whole(workers, "workers", 0),
            options=given,
        )

    result = grids.publish(SCAN, system, compute, form, out, overwrite, as_json)
    broken = int((result["status"].isin(["failed", *LOST]) & ~result["answered"]).sum())
    if broken:
        printing.warn(f"{analysis.name} failed or was stopped in {plural(broken, 'cell')}")
    return int(bool(broken))


def _in_full(setting: str, analysis: Analysis) -> str:
    """With one analysis, --set need not name it."""
    first, dot, _ = setting.partition("=")[0].partition(".")
    is_named = dot and first.strip() not in analysis.options
    return setting if is_named else f"{analysis.name}.{setting}"
