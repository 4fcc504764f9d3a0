"""What a summary says of a run: where it goes, and how its loss does."""

import math
from collections.abc import Iterator

import numpy as np
import xarray as xr

from dynsys.toolkit import (
    Finding,
    caveats,
    has_w,
    known_part,
    number,
    observed,
    plural,
    power_of_ten,
    state_names,
    with_warning,
)

from .w_sentences import SAME, describe_w, period_of, w_in_brief

UNSEEN = 1e-8  # beside the sizes that a run has had, rounding can hide a value this small
MOST_LISTED = 4  # entries of an array


def summary(result: xr.Dataset) -> Iterator[Finding | str]:
    yield from caveats(result)
    run = known_part(result)
    is_chaotic = _is_chaotic(result)
    if "sharpness" not in result:
        yield observed(_where_it_goes(run, is_chaotic))
        return
    yield observed(_how_the_loss_goes(run, is_chaotic))
    if "data" in run.attrs and run.get("every", 1) > 1 and run["loss"].isnull().any():
        yield "The loss takes every row of data, so it was measured only where S was."
    if "missing_w" in result.attrs:
        yield result.attrs["missing_w"]
    if has_w(run):
        yield from map(observed, describe_w(run, is_chaotic))


def overview(result: xr.Dataset) -> Iterator[Finding]:
    run = known_part(result)
    is_chaotic = _is_chaotic(result)
    status = result["status"].item()
    last = int(result["last_step"])
    failures = {
        "diverged": f"The run blows up: after step {last:,} its state is too large for a float.",
        "undefined": f"The run stops after step {last:,}, where the rule has no value, as at 0/0.",
        "stalled": f"Rounding holds the run still, so it is known only up to step {last:,}.",
        "sensitive": "Rounding decides what this run does, so it is only one of many.",
    }
    if status in failures:
        yield observed(failures[status])
    elif "sharpness" in result:
        yield observed(_how_the_loss_goes(run, is_chaotic))
    else:
        yield observed(_where_it_goes(run, is_chaotic))

    if has_w(run):
        yield observed(with_warning(result, w_in_brief(run, is_chaotic)))
    elif status == "ok" and (ending := _how_it_ends(run, is_chaotic)):
        yield observed(ending)


def _is_chaotic(result: xr.Dataset) -> bool:
    return bool(result["status"] != "stalled" and result.get("chaotic", False))


def _how_it_ends(run: xr.Dataset, is_chaotic: bool) -> str | None:
    if is_chaotic:
        return (
            "A run that differs only by rounding parts from it after step "
            f"{int(run['trusted_step']):,}, so from there on only its statistics can be trusted."
        )
    if "noise" in run.attrs:  # a rest or a cycle in its last steps may be chance
        return f"The run has {run.attrs['noise']}; another seed gives another run."
    if "t" not in run[state_names(run)[0]].dims:
        return None
    names = state_names(run)[:1] if "sharpness" in run else state_names(run)
    states = np.hstack([run[name].values.reshape(run.sizes["t"], -1) for name in names])
    size = abs(states[-max(1, len(states) // 10) :]).max()
    if size <= SAME * abs(states).max() and size < abs(states).max():
        subject = "x" if "sharpness" in run else "Its state"
        return f"{subject} ends near 0, at under a ten-millionth of its greatest size."
    period = period_of(states)
    if period is None:
        return "Its last steps show no rest and no short cycle."
    if period == 1:
        return "It ends at rest: its last steps are the same to seven digits."
    return f"It ends on a cycle: its last steps repeat every {period}, to seven digits."


def _where_it_goes(run: xr.Dataset, is_chaotic: bool) -> str:
    names = state_names(run)[:6]
    steps = run.sizes["t"] - 1
    if is_chaotic:
        late = run.isel(t=slice(steps // 2, None))
        ranges = (
            f"{name} ranges from {number(late[name].min(), 3)} to {number(late[name].max(), 3)}"
            for name in names
        )
        return f"Over the second half of {plural(steps, 'step')}, {', '.join(ranges)}."
    shown = ", ".join(_last_state(run, name) for name in names)
    return f"After {plural(steps, 'step')}, {shown}."


def _last_state(run: xr.Dataset, name: str) -> str:
    values = run[name].values[-1].ravel()
    if run[name].ndim == 1:
        return f"{name} = {_last_value(run, name, 0)}"
    if len(values) <= MOST_LISTED:
        return f"{name} = ({', '.join(_last_value(run, name, k) for k in range(len(values)))})"
    # Entries that underflow are all 0 as floats, and their logarithms then tell them apart.
    ranks = 1 + _last_sizes(run, name).argsort().argsort()
    order = np.lexsort((np.copysign(ranks, values), values))
    least, greatest = (_last_value(run, name, k) for k in order[[0, -1]])
    where = f"are all {least}" if least == greatest else f"lie from {least} to {greatest}"
    return f"the {len(values):,} entries of {name} {where}"


def _last_sizes(run: xr.Dataset, name: str) -> np.ndarray:
    return run[f"log10_abs_{name.removeprefix('state_')}"].values[-1].ravel()


def _last_value(run: xr.Dataset, name: str, entry: int) -> str:
    value = run[name].values[-1].flat[entry]
    size = _last_sizes(run, name)[entry]
    if run["trusted_step"] < run["t"][-1] and abs(value) < UNSEEN * abs(run[name]).max():
        return "0 to within rounding"
    return number(value) if value or size == -np.inf else f"±{power_of_ten(size)}"


def _how_the_loss_goes(run: xr.Dataset, is_chaotic: bool) -> str:
    steps = run.sizes["t"] - 1
    (first, last) = run["loss"].values[[0, -1]]
    opening = f"In {plural(steps, 'step')} the loss goes from {number(first, 3)} to"
    size = run["log10_abs_loss"].values[-1]
    error = float(run["log10_loss_error"])
    median = run["loss"][steps // 2 :].to_series().median()  # of those that are known
    if run["status"] == "stalled" or not error > size - 3:
        beyond_floats = f"-{power_of_ten(size)}" if last < 0 else power_of_ten(size)
        ending = number(last, 3) if 0 < abs(last) < np.inf else beyond_floats
        if "noise" in run.attrs and 0 < abs(median) < np.inf:
            ending += f" in this noisy run, with a median of {number(median, 2)} in its second half"
        return f"{opening} {ending}."
    if is_chaotic:
        return f"{opening} a median of {number(median, 2)} over their second half."
    hidden = math.ceil(max(size, error) + 0.5) if np.isfinite(error) else math.inf
    return f"{opening} less than 1e{hidden} in size, where rounding hides the rest."
