"""Lyapunov exponents of one run, by repeated QR."""

from typing import TYPE_CHECKING

from dynsys.toolkit import (
    STATUS,
    Finding,
    System,
    Table,
    analysis,
    caveats,
    described,
    draw,
    measured_steps,
    note_noise,
    number,
    observed,
    stretching,
    table_by,
    whole,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

CHECKPOINTS = 200
BATCHES = 20
MAX_WORK = 10_000  # entries × modes², the size of one QR


@analysis
def exponents(
    system: System,
    *,
    steps: int = 100_000,
    transient: int | None = None,
    init: Mapping[str, Any] | None = None,
    digits: int | None = None,
    modes: int | None = None,
) -> xr.Dataset:
    """The Lyapunov spectrum, or its first `modes` exponents, over `steps` steps after `transient`.

    Without a transient the run is `steps` long and its first tenth is left out. A state of
    more than 21 entries gets as many exponents as are affordable. A singular step among those
    measured crushes a direction, whose exponent is then −∞.

    Args:
        system: What `dynsys.system` returned.
        steps: How many steps to measure.
        transient: How many to take before those.
        init: Where to start, by state.
        digits: Run in this precision.
        modes: How many exponents to find.

    Examples:
        >>> found = dynsys.exponents(dynsys.system("henon"))
        >>> found.exponent.values.round(1).tolist()
        [0.4, -1.6]
    """
    system = system.starting_at(init)
    size = sum(system.sizes)
    most = min(size, max(1, math.isqrt(MAX_WORK // size)))
    modes = most if modes is None else whole(modes, "modes", most=most)
    begin, end = measured_steps(steps, transient)
    times = np.unique(np.linspace(begin, end, CHECKPOINTS + 1).round().astype(int))
    growth, status, last, arithmetic = stretching(system, modes, times, digits)
    with np.errstate(invalid="ignore"):
        running = growth.cumsum(axis=0) / (times[1:] - begin)[:, None]
        order = np.argsort(-running[-1], kind="stable")
        batches = [part for part in np.array_split(np.arange(len(growth)), BATCHES) if len(part)]
        means = np.array(
            [growth[part].sum(axis=0) / np.diff(times)[part].sum() for part in batches]
        )
        error = means.std(axis=0) / np.sqrt(len(means) - 1 or np.nan)
    result = xr.Dataset(
        {
            "exponent": described(
                "Lyapunov exponents, per step, descending", running[-1, order], "mode"
            ),
            "standard_error": described(
                f"from the spread of {BATCHES} consecutive batches", error[order], "mode"
            ),
            "running_exponent": described(
                "the estimate up to step t", running[:, order], ("t", "mode")
            ),
            "status": described(", ".join(STATUS), status),
            "last_step": described("the last step that is finite and not stalled", system.t + last),
            "transient": described("the step after which they are measured", system.t + begin),
        },
        {"t": system.t + times[1:], "mode": np.arange(modes)},
        {"arithmetic": arithmetic},
    )
    return note_noise(result, system)


@exponents.summary
def _summary(result: xr.Dataset) -> Iterator[Finding | str]:
    yield from caveats(result)
    values = result["exponent"].values
    errors = result["standard_error"].values
    if np.isnan(values[0]) or result["status"] == "stalled":
        yield (
            "There are no exponents."
            if result["status"] not in ("ok", "sensitive")
            else "The map has no derivative somewhere on this run."
        )
        return
    if unknown := int(np.isnan(values).sum()):
        yield f"Rounding hides {unknown} of the exponents, whose place is unknown; give `digits`."
        values = values[:-unknown]
    shown = [number(v) + (f" ± {e:.1g}" if np.isfinite(e) else "") for v, e in zip(values, errors)]
    listed = ", ".join([*shown[:8], "…"] if len(shown) > 8 else shown)
    yield observed(
        f"Leading exponents from step {int(result['transient']):,} to "
        f"{int(result['last_step']):,}: "
        f"{listed}. Their sum is {number(values.sum())}."
    )
    if _sign_of_top(result) > 0:
        yield observed(
            f"The top one is positive: over these steps, {_nearby(result)} separate, to first "
            "order."
        )


@exponents.overview
def _overview(result: xr.Dataset) -> Iterator[Finding | str]:
    top = result["exponent"].values[0]
    if np.isnan(top) or result["status"] == "stalled":
        yield "No Lyapunov exponents could be measured along this run."
        return
    runs = _nearby(result)
    fates = {
        1: f"Over the steps that were measured, {runs} draw apart, to first order.",
        0: f"These steps are too few to say whether {runs} draw apart or together.",
        -1: f"Over the steps that were measured, {runs} draw together, to first order.",
    }
    yield observed(fates[_sign_of_top(result)])
    yield observed(f"The top Lyapunov exponent is {number(top, 3)} per step.")


def _nearby(result: xr.Dataset) -> str:
    return "nearby runs with the same noise" if "noise" in result.attrs else "nearby runs"


def _sign_of_top(result: xr.Dataset) -> int:
    """0 where the error of the estimate allows either sign."""
    top = result["exponent"].values[0]
    error = result["standard_error"].values[0]
    doubt = 3 * error + 10 / int(result["last_step"] - result["transient"])
    return 1 if top > doubt else -1 if top < -doubt or top == -np.inf else 0


@exponents.plot(height=3.6)
def _running(result: xr.Dataset, ax: "Axes") -> None:
    for mode in range(min(result.sizes["mode"], 7)):
        draw.line(
            ax,
            result["t"],
            result["running_exponent"][:, mode],
            color=draw.colour(mode),
            label=f"{float(result['exponent'][mode]):.5g}",
        )
    draw.level(ax, 0, color=draw.GREY)
    draw.finish(ax, draw.STEP, "exponent so far", columns=7)


@exponents.table
def _modes(result: xr.Dataset) -> Table:
    return table_by(result, "mode")


@exponents.key_values
def _values(result: xr.Dataset) -> dict[str, object]:
    return {"exponent": result["exponent"]}
