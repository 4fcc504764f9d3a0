"""The run itself: states, loss and sharpness, and where it crosses the edge."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from dynsys.analyses.datasets import (
    W,
    add_states,
    caveats,
    described,
    from_run,
    has_w,
    known_part,
    number,
    plural,
    power_of_ten,
    state_names,
)
from dynsys.analyses.w_sentences import describe_w, note_missing_w
from dynsys.engine.runs.bursts import bursts_of
from dynsys.engine.runs.follow import follow
from dynsys.engine.runs.parting import CLOSE
from dynsys.engine.runs.run import Run
from dynsys.engine.runs.sharpness import sharpness
from dynsys.model.analysis import Finding, analysis, as_json, observed
from dynsys.model.system import DEFAULT_STEPS, System


@analysis
def trajectory(
    system: System,
    *,
    steps: int = DEFAULT_STEPS,
    init: Mapping[str, Any] | None = None,
    digits: int | None = None,
    every: int | None = None,
) -> xr.Dataset:
    """The states along a run; for an optimizer also the loss, the sharpness S and w = 2S/S*.

    `digits` runs in that precision. `every` measures the sharpness only at every so many steps.
    """
    return describe_run(follow(system, steps, init, digits, every), every)


def describe_run(run: Run, every: int | None = None) -> xr.Dataset:
    system = run.system
    result = from_run(run, _of_optimizer(run, every) if system.is_optimizer else {})
    if "states" in run.columns:
        states = run.columns["states"]
        add_states(result, system, states.floats(), ("t",))
        add_states(
            result,
            system,
            states.log10(),
            ("t",),
            "log10_abs_",
            "log10 |{}|, which never underflows",
        )
    else:
        add_states(
            result, system, np.concatenate(run.derived["final states"]), (), "final_", "the last {}"
        )
    if run.final:
        result.attrs["final_state"] = as_json(run.final)
    return note_missing_w(result, run, every) if system.is_optimizer else result


def _of_optimizer(run: Run, every: int | None) -> dict[str, xr.Variable]:
    found, loss = sharpness(run, every), run.columns["loss"][:, 0]
    w = found.w
    starts, ends, peaks = bursts_of(w)
    error = run.trust.log10_loss_error if run.trust else np.nan
    return {
        "loss": described("the loss at x", loss.floats(), "t"),
        "log10_abs_loss": described("log10 |loss|, which never underflows", loss.log10(), "t"),
        "log10_loss_error": described("how far other rounding moves the last loss", error),
        "sharpness": described("S, the top eigenvalue of H/p", found.top.copy(), "t"),
        "w": described(W, w, "t"),
        "every": described("the sharpness was measured at every so many steps", found.every),
        "burst_start": described(
            "the step at which w rises through 2, or the first if it starts above",
            run.system.t + starts,
            "burst",
        ),
        "burst_end": described(
            "the step at which it is back below 2; NaN if it never is", run.system.t + ends, "burst"
        ),
        "burst_peak": described("the greatest w in between", peaks, "burst"),
    }


@trajectory.summary
def _summary(result: xr.Dataset) -> Iterator[Finding | str]:
    yield from caveats(result)
    run = known_part(result)
    is_chaotic = bool(result["status"] != "stalled" and result.get("chaotic", False))
    if "sharpness" not in result:
        yield observed(_where_it_goes(run, is_chaotic))
        return
    yield observed(_how_the_loss_goes(run, is_chaotic))
    if "missing_w" in result.attrs:
        yield result.attrs["missing_w"]
    if has_w(run):
        yield from map(observed, describe_w(run, is_chaotic))


def _where_it_goes(run: xr.Dataset, is_chaotic: bool) -> str:
    names, steps = state_names(run)[:6], run.sizes["t"] - 1
    if is_chaotic:
        late = run.isel(t=slice(steps // 2, None))
        ranges = (
            f"{name} ranges from {number(late[name].min(), 3)} to {number(late[name].max(), 3)}"
            for name in names
        )
        return f"Over the second half of {plural(steps, 'step')}, {', '.join(ranges)}."
    shown = ", ".join(f"{name} = {_last_value(run, name)}" for name in names)
    return f"After {plural(steps, 'step')}, {shown}."


def _last_value(run: xr.Dataset, name: str) -> str:
    value, size = run[name].values[-1], run[f"log10_abs_{name.removeprefix('state_')}"].values[-1]
    if run["trusted_step"] < run["t"][-1] and abs(value) < CLOSE * abs(run[name]).max():
        return "0 to within rounding"
    return number(value) if value or size == -np.inf else f"±{power_of_ten(size)}"


def _how_the_loss_goes(run: xr.Dataset, is_chaotic: bool) -> str:
    steps, (first, last) = run.sizes["t"] - 1, run["loss"].values[[0, -1]]
    opening = f"In {plural(steps, 'step')} the loss goes from {number(first, 3)} to"
    size, error = run["log10_abs_loss"].values[-1], float(run["log10_loss_error"])
    if run["status"] == "stalled" or not error > size - 3:
        beyond_floats = "-" * bool(last < 0) + power_of_ten(size)
        return f"{opening} {number(last, 3) if 0 < abs(last) < np.inf else beyond_floats}."
    if is_chaotic:
        median = np.median(run["loss"].values[steps // 2 :])
        return f"{opening} a median of {number(median, 2)} over their second half."
    hidden = math.ceil(max(size, error) + 0.5) if np.isfinite(error) else math.inf
    return f"{opening} less than 1e{hidden} in size, where rounding hides the rest."
