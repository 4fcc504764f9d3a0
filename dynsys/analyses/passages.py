"""How long w takes to climb to a level below the edge, and to leave a band above it."""

from typing import TYPE_CHECKING

from dynsys.toolkit import (
    DEFAULT_STEPS,
    EDGE,
    EDGE_WIDTH,
    Finding,
    InputError,
    System,
    Table,
    W,
    add_sizes,
    add_states,
    analysis,
    caveats,
    described,
    draw,
    exact,
    follow_states,
    from_run,
    note_preconditioner,
    number,
    observed,
    plural,
    require_w,
    share,
    table_by,
    texts,
    with_warning,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr


@analysis
def passages(
    system: System,
    *,
    steps: int = DEFAULT_STEPS,
    init: Mapping[str, Any] | None = None,
    digits: int | None = None,
    level: float = 1.9,
    margin: float = 0.1,
) -> xr.Dataset:
    """Each climb of w from below `level` up to it, and each exit from w ≥ 2 + `margin`.

    A passage that is under way at t = 1 counts from the start.

    Args:
        system: An optimizer that has a w.
        steps: How many steps the run takes.
        init: Where it starts, by state.
        digits: Run in this precision.
        level: The w that climbs reach, between 0 and 2.
        margin: How far above the edge the band begins.

    Examples:
        >>> found = dynsys.passages(dynsys.system("adam", beta2=0.99), steps=3000)
        >>> str(found.kind.values[0]), int(found.begin[0])
        ('climb', 0)
    """
    level = float(exact(level, "level"))
    margin = float(exact(margin, "margin"))
    if not 0 < level < EDGE or margin < EDGE_WIDTH:
        raise InputError(
            f"level must lie in (0, 2) and margin be at least {EDGE_WIDTH}, which rounding can "
            "resolve"
        )
    require_w(system)
    run = follow_states(system, steps, init, digits, every=1)
    w = run.sharpness.w
    rows = []
    for kind, inside in (("climb", w < level), ("exit", w >= EDGE + margin)):
        inside[0] = inside[1]
        edges = np.flatnonzero(np.diff(inside, prepend=False, append=False)).reshape(-1, 2)
        # A passage that ends at a step without a w is not known to be over.
        known = np.append(~np.isnan(w), False)
        rows += [(begin, end - begin if known[end] else np.nan, kind) for begin, end in edges]
    begins, waits, kinds = zip(*sorted(rows)) if rows else ((), (), ())
    times = np.array(begins, int)
    result = from_run(
        run,
        {
            "kind": texts("climb or exit", kinds, "passage"),
            "begin": described(
                "the step at which the passage begins", run.system.t + times, "passage"
            ),
            "wait": described(
                "the steps that it takes; NaN if the run ends first",
                np.array(waits, float),
                "passage",
            ),
            "level": described("the level that climbs reach", level),
            "margin": described("exits leave w ≥ 2 + margin", margin),
            "w": described(W, w, "t"),
        },
    )
    states = run.states[times]
    add_sizes(result, system, states, ("passage",))
    add_states(result, system, np.sign(states.mantissa), ("passage",), "sign_", "the sign of {}")
    return note_preconditioner(result, system)


@passages.summary
def _summary(result: xr.Dataset) -> Iterator[Finding | str]:
    yield from caveats(result)
    goals = {
        "climb": f"to w = {number(result['level'])}",
        "exit": f"from w ≥ {number(EDGE + result['margin'])}",
    }
    for kind, goal in goals.items():
        waits = _completed(result, kind)
        lengths = (
            f", taking {int(waits.min()):,} to {plural(waits.max(), 'step')}" if len(waits) else ""
        )
        yield observed(f"{plural(len(waits), 'completed ' + kind)} {goal}{lengths}.")


@passages.overview
def _overview(result: xr.Dataset) -> Iterator[Finding]:
    goals = {
        "climb": f"climbs to {share(result['level'], EDGE)} of the edge of stability",
        "exit": f"falls back from {share(result['margin'], EDGE)} or more above the edge",
    }
    for kind, goal in goals.items():
        waits = _completed(result, kind)
        longest = f", in at most {plural(waits.max(), 'step')}" if len(waits) else ""
        sentence = f"In this run the sharpness {goal} {plural(len(waits), 'time')}{longest}."
        yield observed(with_warning(result, sentence) if kind == "climb" else sentence)


def _completed(result: xr.Dataset, kind: str) -> xr.DataArray:
    is_over = result["begin"] + result["wait"] <= result["last_step"]
    return result["wait"][(result["kind"] == kind) & is_over]


@passages.plot(height=3.0)
def waits_panel(result: xr.Dataset, ax: "Axes") -> None:
    for index, kind in enumerate(("climb", "exit")):
        chosen = result.isel(passage=(result["kind"] == kind).values)
        ax.plot(
            chosen["begin"],
            chosen["wait"],
            "o",
            color=draw.colour(index),
            markersize=draw.marker_size(2 / 3),
            label=kind,
        )
    if np.isfinite(result["wait"]).any():
        ax.set_yscale("log")
    draw.finish(ax, "step at which the passage begins", "steps that it takes")


passages.plot(draw.w_panel, height=2.4)


@passages.table
def _passages(result: xr.Dataset) -> Table:
    return table_by(result, "passage")


@passages.key_values
def _count(result: xr.Dataset) -> dict[str, int]:
    return {"passage count": result.sizes["passage"]}
