"""The run itself: states, loss and sharpness, and where it crosses the edge."""

import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from dynsys.toolkit import (
    DEFAULT_STEPS,
    NetworkRun,
    Panel,
    Run,
    System,
    Table,
    TracedRun,
    W,
    Wide,
    add_sizes,
    add_states,
    analysis,
    bursts_of,
    described,
    draw,
    follow,
    from_run,
    has_w,
    note_missing_w,
    note_preconditioner,
    state_names,
    table_by,
)

from . import sentences
from .map_pictures import map_panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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

    Args:
        system: What `dynsys.system` returned.
        steps: How many steps to take.
        init: Where to start, by state. `t` gives the number of steps already taken.
        digits: Run in this precision. By default the digits rise only where rounding matters.
        every: Measure the sharpness only at every so many steps.

    Examples:
        >>> run = dynsys.trajectory(dynsys.system("gd", eta=0.5), steps=3)
        >>> run.x.values.tolist()
        [1.0, 0.5, 0.25, 0.125]
    """
    run = follow(system, steps, init, digits, every)
    result = from_run(run, {} if run.loss is None else _of_optimizer(run, run.loss))
    if isinstance(run, TracedRun):
        add_sizes(result, system, run.states, ("t",))
        if run.final:
            result.attrs["final_state"] = json.dumps(run.final)
    elif isinstance(run, NetworkRun):
        add_states(result, system, run.final, (), "final_", "the last {}")
    if system.is_optimizer:
        note_missing_w(result, run)
    return note_preconditioner(result, system)


def _of_optimizer(run: Run, loss: Wide) -> dict[str, xr.Variable]:
    found = run.sharpness
    w = found.w
    starts, ends, peaks = bursts_of(w)
    error = run.trust.log10_loss_error if run.trust else np.nan
    return {
        "loss": described("the loss at x", loss.floats(), "t"),
        "log10_abs_loss": described("log10 |loss|, which never underflows", loss.log10(), "t"),
        "log10_loss_error": described("how far other rounding moves the last loss", error),
        "sharpness": described("S, the top eigenvalue of H/p", found.top, "t"),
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


trajectory.summary(sentences.summary)
trajectory.overview(sentences.overview, priority=2)


@trajectory.panels
def _panels(result: xr.Dataset) -> Iterator[Panel]:
    if "sharpness" not in result:
        yield from map_panels(result)
        return
    yield Panel(draw.w_panel if has_w(result) else draw.sharpness_panel)
    if "t" in result[state_names(result)[0]].dims:
        yield Panel(draw.sizes_panel, 2.3)
    yield Panel(_loss, 2.3)


def _loss(result: xr.Dataset, ax: "Axes") -> None:
    is_positive = not (result["loss"] < 0).any()
    draw.line(ax, result["t"], result["log10_abs_loss" if is_positive else "loss"], joined=True)
    draw.finish(ax, draw.STEP, "log₁₀ loss" if is_positive else "loss")


@trajectory.table
def _bursts(result: xr.Dataset) -> Table:
    return table_by(result, "burst")


@trajectory.key_values
def _first_burst(result: xr.Dataset) -> dict[str, object]:
    if "burst" not in result.sizes:
        return {}
    count = result.sizes["burst"]
    names = ("burst_start", "burst_end", "burst_peak") if count else ()
    return {"burst count": count} | {f"first {name}": result[name][0] for name in names}
