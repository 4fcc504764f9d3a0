"""What is said and shown of a sweep."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

import numpy as np
import xarray as xr

from dynsys.engine.runs.run import STATUS
from dynsys.model.findings import Finding, findings, observed
from dynsys.model.presentation import Presentation, Table
from dynsys.model.wording import number, plural, share
from dynsys.output.tables import table_by
from dynsys.output.titles import describe_system
from dynsys.sweeps import picture
from dynsys.sweeps.behaviour import BEHAVIOURS
from dynsys.sweeps.grid import chunk_shape, regions
from dynsys.toolkit.notes import with_warning

PIECE = 2**18  # cells that are read at once, since a result may be larger than memory
FAILURES_PLAINLY = {
    "diverged": "overflow",
    "undefined": "reach a state at which the rule has no value",
    "stalled": "are held still by rounding",
    "sensitive": "are decided by rounding",
}
BEHAVIOURS_PLAINLY = {
    "converged": "come to rest",
    "periodic": "end on a cycle",
    "quasiperiodic": "circle without repeating",
    "chaotic": "are chaotic",
    "bursting": "go on bursting",
    "diverged": "blow up",
    "undecided": "are undecided",
    "noisy": "are noisy and still moving",
}

SWEEP = Presentation(name="sweep")
SWEEP.panels(picture.sweep)


@SWEEP.summary
def _summary(result: xr.Dataset) -> Iterator[Finding | str]:
    if "noise" in result.attrs:
        yield f"Of the cells that are noisy, {result.attrs['noise']}."
    if "preconditioner_note" in result.attrs:
        yield result.attrs["preconditioner_note"]
    cells = result.variables["status"].size
    for name, variable in _per_cell(result).items():
        if variable.dtype == float:
            yield observed(_range_of(name, variable))
            continue
        counts = _counts(variable, STATUS if name == "status" else BEHAVIOURS)
        shares = ", ".join(f"{label} {share(count, cells)}" for label, count in counts)
        yield observed(f"{name.capitalize()} of {plural(cells, 'cell')}: {shares}.")


@SWEEP.overview
def _overview(result: xr.Dataset) -> Iterator[Finding]:
    status = result.variables["status"]
    variables = _per_cell(result)
    runs = f"{plural(status.size, 'run')} over {' and '.join(map(str, status.dims))}"

    def shares(variable: xr.Variable, words: Mapping[str, str]) -> str:
        counts = _counts(variable, STATUS if variable is status else words)
        return ", ".join(
            f"{share(n, status.size)} {words[label]}" for label, n in counts if label in words
        )

    if "behaviour" in result:
        yield observed(f"Of {runs}, {shares(variables['behaviour'], BEHAVIOURS_PLAINLY)}.")
    elif failures := shares(status, FAILURES_PLAINLY):
        yield observed(f"Of {runs}, {failures}.")
    else:
        yield observed(f"The sweep has {runs}, and none of them overflowed or broke down.")
    for name, variable in variables.items():
        if variable.dtype == float:
            is_whole = not any(np.isnan(piece).any() for piece in _pieces(variable))
            opening = "The measure" if is_whole else "Where a run has it, the measure"
            yield observed(with_warning(result, f"{opening} {_range_of(name, variable)}"))
            break
    options = json.loads(result.attrs["options"])
    is_later = "noise" in result.attrs and options.get("transient")
    after = f", after the first {options['transient']:,}" if is_later else ""
    yield observed(f"That is over {plural(options['steps'], 'step')} of each{after}.")


@SWEEP.table
def _cells(result: xr.Dataset) -> Table | None:
    axes = result["status"].dims
    return table_by(result, str(axes[0])) if len(axes) == 1 else None


@SWEEP.key_values
def in_words(result: xr.Dataset) -> dict[str, str]:
    sentences = " ".join(text for _, text in findings(result))
    return {"system": describe_system(result), "findings": sentences}


def _per_cell(result: xr.Dataset) -> dict[str, xr.Variable]:
    variables = result.variables
    axes = variables["status"].dims
    return {str(name): variables[name] for name in result.data_vars if variables[name].dims == axes}


def _pieces(variable: xr.Variable) -> Iterator[np.ndarray]:
    if variable.size <= PIECE:
        yield variable.values
    else:
        for region in regions(variable.shape, chunk_shape(variable.shape, PIECE)):
            yield variable[region].values


def _range_of(name: str, variable: xr.Variable) -> str:
    low = high = np.nan
    for piece in _pieces(variable):
        low = np.fmin.reduce(piece, None, initial=low)
        high = np.fmax.reduce(piece, None, initial=high)
    if np.isnan(low):
        return f"{name} has no value in any cell."
    return f"{name} ranges from {number(low)} to {number(high)}."


def _counts(variable: xr.Variable, labels: Collection[str]) -> list[tuple[str, int]]:
    """Those that occur, with the most common first."""
    counts: Counter[str] = Counter()
    for piece in _pieces(variable):
        left = piece.size
        for label in labels:
            found = int(np.count_nonzero(piece == label)) if left else 0
            counts[label] += found
            left -= found
    return [(label, count) for label, count in counts.most_common() if count]
