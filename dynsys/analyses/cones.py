"""Which side of the aligned cone a run is on, and what that does to it above the edge."""

from typing import TYPE_CHECKING

from dynsys.toolkit import (
    DEFAULT_STEPS,
    EDGE,
    EDGE_WIDTH,
    Check,
    Finding,
    FrozenMap,
    Panel,
    System,
    Table,
    Trace,
    TracedRun,
    W,
    add_graph,
    add_sizes,
    alignment,
    analysis,
    bound,
    caveats,
    conditions_of,
    cone_coordinates,
    described,
    draw,
    follow_states,
    from_run,
    frozen_map,
    holds_values,
    known_part,
    limit_is_noted,
    note_limit,
    note_preconditioner,
    number,
    observed,
    persistent_orbit,
    plural,
    proved,
    require_no_noise,
    share,
    side_of_edge,
    table_by,
    texts,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

SHOT_STEPS = 200
SHOT_DIGITS = 40


@analysis
def cones(
    system: System,
    *,
    steps: int | None = None,
    init: Mapping[str, Any] | None = None,
    digits: int | None = None,
    every: int | None = None,
    shoot: bool = False,
) -> xr.Dataset:
    """Aligned and misaligned states along a run of `steps` steps (30,000, or 200 when shooting).

    Args:
        system: An optimizer whose frozen map has two variables, and flips.
        steps: How many steps the run takes.
        init: Where it starts, by state.
        digits: Run in this precision. When shooting, the digits of the slope (40).
        every: Measure the sharpness only at every so many steps.
        shoot: Replace the start's momentum by the one that stays misaligned for ever.

    Examples:
        >>> found = dynsys.cones(dynsys.system("adam"), steps=10)
        >>> found.invariant_from.item(), found.covector.values.round(6).tolist()
        (2.0, [1.0, 19.0])
    """
    require_no_noise(system)
    frozen = frozen_map(system)
    cone = frozen.cone
    if not shoot:
        steps = DEFAULT_STEPS if steps is None else steps
        return _describe(follow_states(system, steps, init, digits, every), frozen)

    shot = persistent_orbit(
        system.starting_at(init),
        cone,
        SHOT_STEPS if steps is None else steps,
        SHOT_DIGITS if digits is None else digits,
    )
    result = _describe(shot.run, frozen)
    result["persistent_slope"] = described(
        "the slope that stays misaligned, as decimal text", shot.slope
    )
    result["survival_interval"] = texts(
        "the slopes that stay misaligned for `survived` steps",
        np.reshape(shot.intervals, (-1, 2)),
        ("survived", "end"),
    )
    result["cut_short"] = described(
        "whether the budget ended before the steps and the digits asked for", shot.is_cut_short
    )
    result = result.assign_coords(survived=np.arange(1, len(shot.intervals) + 1))
    add_sizes(result, system, shot.run.states, ("t",))
    return result


def _describe(run: TracedRun, frozen: FrozenMap) -> xr.Dataset:
    system = run.system
    found = frozen.cone
    w = run.sharpness.w
    x, h = cone_coordinates(run, found)
    side = np.nan_to_num(alignment(x.mantissa, h.mantissa))
    interval = found.survival(np.append(w[1:], np.nan))
    with np.errstate(all="ignore"):
        slope = -h.mantissa / x.mantissa
    expansion = abs(x.factors())
    known = np.flatnonzero(side)
    change = np.diff(side[known])
    tested = (side[:-1] > 0) & (w[1:] > float(found.invariant_from) + EDGE_WIDTH)
    result = from_run(
        run,
        {
            "aligned": described("whether xh > 0", side > 0, "t"),
            "misaligned": described("whether xh < 0", side < 0, "t"),
            "slope": described("−h/x, positive where misaligned", slope, "t"),
            "survival_low": described(
                "the next step stays misaligned for slopes above this", interval[:, 0], "t"
            ),
            "survival_high": described("and below this", interval[:, 1], "t"),
            "expansion": described("|x| over its value one step before", expansion, "t"),
            "w": described(W, w, "t"),
            "entry_step": described(
                "steps at which the run enters the aligned cone",
                system.t + known[1:][change > 0],
                "entry",
            ),
            "exit_step": described(
                "steps at which it leaves", system.t + known[1:][change < 0], "exit"
            ),
            "tested_steps": described(
                "aligned steps of the run above `invariant_from`", int(tested.sum())
            ),
            "violations": described(
                "those that ended misaligned", int((tested & (side[1:] < 0)).sum())
            ),
        },
    )
    result = result.assign(_describe_cone(frozen))
    if result["invariance_proved"]:
        add_graph(result, system)
    note_preconditioner(result, system)
    return note_limit(result, system, 1)


def _describe_cone(frozen: FrozenMap) -> dict[str, xr.Variable]:
    found = frozen.cone
    start = float(found.invariant_from)
    return {
        "variable": texts("the frozen map's states", frozen.states, "variable"),
        "covector": described(
            "h in terms of x and the buffer over the curvature",
            found.covector.astype(float),
            "variable",
        ),
        "invariant_from": described("the frozen map keeps the cone for every w above this", start),
        "invariant": described("whether that is so from the edge on", start == EDGE),
        "invariance_proved": described(
            "whether it was checked in exact arithmetic", frozen.is_cone_proved
        ),
        "scope": described("where the frozen map is the rule's", frozen.scope),
    }


@cones.summary
def _summary(result: xr.Dataset) -> Iterator[Finding | str]:
    yield from caveats(result)
    if scope := result["scope"].item():
        yield scope
    x = result["variable"].values[0]
    h = _formula_of_h(result)
    yield (proved if result["invariance_proved"] else observed)(
        f"With h = {h} at unit curvature, the frozen map keeps the aligned cone {x}h > 0 at every "
        f"w above {bound(result['invariant_from'], 6, upward=True)}."
    )
    if "persistent_slope" in result:
        yield observed(
            f"The slope {result['persistent_slope'].item()} stays misaligned for all "
            f"{plural(result['last_step'] - result['t'][0], 'step')}, though w is never below "
            f"{number(result['w'].min())}."
        )
        if result.get("cut_short"):
            yield "Shooting spent its budget before it had all the steps and digits asked for."
        return
    run = known_part(result)
    above = side_of_edge(run["w"].values) > 0
    if not above.any():
        yield observed("No step at which w is known is above the edge, where the cone matters.")
        return
    aligned = above & run["aligned"].values
    rates = run["expansion"].values[aligned]
    rates = rates[np.isfinite(rates)]
    growth = (
        f", where |{x}| grows by a median factor of {number(np.median(rates), 4)}"
        if len(rates)
        else ""
    )
    yield observed(
        f"Of {plural(above.sum(), 'step')} above the edge, {aligned.sum():,} are aligned{growth}."
    )
    if violations := int(result["violations"]):
        yield observed(
            f"The run left the cone above that level {plural(violations, 'time')}, as it can when "
            "its curvature, its sharpest direction or its rule changes."
        )
    elif result["tested_steps"]:
        yield observed("The run is not seen to leave the cone while above that level.")


def _formula_of_h(result: xr.Dataset) -> str:
    x, buffer = result["variable"].values
    of_x, of_buffer = result["covector"].values
    if not of_x:
        return f"{number(of_buffer)}·{buffer}"
    first = f"−{x}" if of_x < 0 else x
    sign = "−" if of_buffer < 0 else "+"
    return f"{first} {sign} {number(abs(of_buffer))}·{buffer}"


@cones.overview(priority=0)
def _overview(result: xr.Dataset) -> Iterator[Finding]:
    claim = proved if result["invariance_proved"] else observed
    yield claim(
        "With its preconditioner held fixed, the rule keeps a state in the aligned cone at every w "
        f"above {bound(result['invariant_from'], 6, upward=True)}{conditions_of(result)}."
    )
    run = known_part(result)
    above = side_of_edge(run["w"].values) > 0
    if not above.any():
        yield observed(
            "The run is not seen above the edge of stability, where the aligned cone matters."
        )
        return
    aligned = share((above & run["aligned"].values).sum(), above.sum())
    yield observed(
        f"The run is in the aligned cone at {aligned} of its known steps above the edge."
    )


@cones.panels
def _panels(result: xr.Dataset) -> Iterator[Panel]:
    if "persistent_slope" in result:
        yield from [Panel(draw.sizes_panel), Panel(draw.w_panel, 2.3), Panel(_slope, 2.3)]
        return
    yield Panel(_slope)
    if (result["w"] > EDGE).any():
        yield Panel(_expansion, 2.3)
    yield Panel(draw.w_panel, 2.3)


def _near_first_crossing(result: xr.Dataset) -> xr.Dataset:
    above = np.flatnonzero(result["w"].values > EDGE)
    centre = above[0] if len(above) and "persistent_slope" not in result else 0
    spacing = max(1, int(np.diff(np.flatnonzero(np.isfinite(result["w"].values))[:2]).sum()))
    return result.isel(t=slice(max(centre - 40 * spacing, 0), centre + 80 * spacing))


def _slope(result: xr.Dataset, ax: "Axes") -> None:
    near = _near_first_crossing(result)
    ax.fill_between(
        near["t"],
        near["survival_low"],
        near["survival_high"],
        color=draw.themed(draw.ORANGE),
        alpha=0.25,
        linewidth=0,
        label="slopes that stay misaligned",
    )
    for name, shade in (("aligned", draw.BLUE), ("misaligned", draw.RED)):
        ax.plot(
            near["t"],
            draw.drawable(near["slope"].where(near[name])),
            "o" if name == "aligned" else "s",
            markersize=draw.marker_size(0.5),
            color=draw.themed(shade),
            label=name,
        )
    draw.level(ax, 0, color=draw.GREY)
    reach = 1.5 * np.nanmax([1, *draw.drawable(near["survival_high"])])
    ax.set_ylim(-reach, reach)
    draw.finish(ax, f"{draw.STEP}, around the first step above the edge", "slope −h/x")


def _expansion(result: xr.Dataset, ax: "Axes") -> None:
    above = result["w"].values > EDGE
    for name, shade in (("aligned", draw.BLUE), ("misaligned", draw.RED)):
        chosen = above & np.roll(result[name].values, 1)
        draw.dots(
            ax,
            result["w"][chosen],
            result["expansion"][chosen],
            color=shade,
            label=f"from {name}",
            markersize=draw.marker_size(2 / 3),
        )
    draw.edge(ax, vertical=True)
    draw.level(ax, 1, color=draw.GREY)
    draw.finish(ax, "w", "factor on |x| in one step")


@cones.table
def _tables(result: xr.Dataset) -> list[Table]:
    return [table_by(result, "variable"), table_by(result, "survived")]


@cones.checker(when=lambda result: result["invariance_proved"])
def _check(result: xr.Dataset, graph: Trace) -> Iterator[Check]:
    frozen = frozen_map(graph)
    yield limit_is_noted(result, graph, frozen.period, frozen.scope)
    yield Check(
        f"the cone is invariant above w = {float(result['invariant_from']):.6g}",
        frozen.is_cone_proved and holds_values(result, _describe_cone(frozen)),
    )
