"""The run itself: states, loss and sharpness, and where it crosses the edge."""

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
    note_limit,
    number,
    plural,
    power_of_ten,
    state_names,
)
from dynsys.engine.follow import follow
from dynsys.engine.frozen import side_of_edge
from dynsys.engine.run import Run
from dynsys.engine.sharpness import sharpness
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
    if system.is_optimizer and np.isfinite(result["w"]).any():
        note_limit(result, system)
        if "limit" in result.attrs:
            result.attrs["limit"] = (
                "The rule depends on t; w uses the threshold of its limit for large t."
            )
    return result


def _of_optimizer(run: Run, every: int | None) -> dict[str, xr.Variable]:
    found, loss = sharpness(run, every), run.columns["loss"][:, 0]
    w = found.w
    up, down = crossings(w)
    return {
        "loss": described("the loss at x", loss.floats(), "t"),
        "log10_abs_loss": described("log10 |loss|, which never underflows", loss.log10(), "t"),
        "sharpness": described("S, the top eigenvalue of H/p", found.top.copy(), "t"),
        "w": described(W, w, "t"),
        "every": described("the sharpness was measured at every so many steps", found.every),
        "burst_start": described("the step at which w rises through 2", up, "burst"),
        "burst_end": described(
            "the step at which it is back below 2; NaN if it never is", down, "burst"
        ),
        "burst_peak": described("the greatest w in between", _peaks(w, up), "burst"),
    }


def crossings(w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each step at which w rises through the edge, and the next at which it is back below.

    Steps on the edge to within rounding belong to the side that they came from.
    """
    side = side_of_edge(w)
    times = np.flatnonzero(side)
    change = np.diff(side[times])
    up, down = times[1:][change > 0], times[1:][change < 0]
    return up, np.append(down, np.nan)[np.searchsorted(down, up)]


def _peaks(w: np.ndarray, up: np.ndarray) -> np.ndarray:
    # Between a burst's end and the next start w is lower, so the ends need not be cut out.
    return np.fmax.reduceat(w, up) if len(up) else np.empty(0)


@trajectory.summary
def _summary(result: xr.Dataset) -> Iterator[Finding | str]:
    yield from caveats(result)
    last, names = int(result["last_step"]), state_names(result)
    if "sharpness" not in result:
        shown = ", ".join(f"{name} = {number(result[name][last])}" for name in names[:6])
        yield observed(f"After {plural(last, 'step')}, {shown}.")
        return
    first_loss, last_loss = (result["loss"][t].item() for t in (0, last))
    ending = (
        number(last_loss, 3) if last_loss else power_of_ten(result["log10_abs_loss"][last].item())
    )
    yield observed(
        f"In {plural(last, 'step')} the loss goes from {number(first_loss, 3)} to {ending}."
    )
    w = result["w"].values[: last + 1]
    if np.isnan(w).all():
        return
    if result.sizes["burst"]:
        yield observed(_first_burst(result))
    elif not (side_of_edge(w) > 0).any():
        yield observed(
            f"w never passes the edge at 2; its greatest value is {number(np.nanmax(w))}."
        )
    else:
        yield observed(f"w starts above the edge at 2, and ends at {number(w[~np.isnan(w)][-1])}.")
    late = w[len(w) // 2 :]
    if result.sizes["burst"] > 1 and not np.isnan(late).all():
        yield observed(
            f"There are {result.sizes['burst']:,} such bursts. Over the second half of the run "
            f"the median of w is {number(np.nanmedian(late), 4)}, so S/S* = "
            f"{np.nanmedian(late) / 2:.3f}."
        )
    if int(result["every"]) > 1:
        yield f"The sharpness was measured every {int(result['every'])} steps."


def _first_burst(result: xr.Dataset) -> str:
    burst, names = result.isel(burst=0), state_names(result)
    start, end = int(burst["burst_start"]), float(burst["burst_end"])
    sentence = f"w rises through 2 at step {start}"
    size = result.get(f"log10_abs_{names[0].removeprefix('state_')}") if names else None
    if size is not None and size.ndim == 1:
        sentence += f", where |{names[0]}| = {power_of_ten(size[start].item())}"
    if np.isnan(end):
        return f"{sentence}, and has reached {number(burst['burst_peak'])} without falling back."
    return f"{sentence}, peaks at {number(burst['burst_peak'])} and falls back at step {int(end)}."
