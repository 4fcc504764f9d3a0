"""Which side of the aligned cone a run is on, and what that does to it above the edge."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from dynsys.analyses.cone import Cone, alignment, cone
from dynsys.analyses.datasets import (
    W,
    add_states,
    bound,
    caveats,
    described,
    from_run,
    graph_attribute,
    known_part,
    note_limit,
    number,
    plural,
    texts,
)
from dynsys.analyses.stability import scope_of
from dynsys.engine.arithmetic.balls import MAX_DIGITS
from dynsys.engine.arithmetic.wide_arrays import Wide
from dynsys.engine.frozen.edge import EDGE, EDGE_WIDTH, side_of_edge
from dynsys.engine.frozen.frozen_map import Frozen, frozen
from dynsys.engine.runs.follow import follow
from dynsys.engine.runs.run import Run
from dynsys.engine.runs.sharpness import sharpness
from dynsys.engine.runs.simulate import simulate
from dynsys.model.analysis import Finding, analysis, observed, proved
from dynsys.model.system import DEFAULT_STEPS, System
from dynsys.model.values import whole
from dynsys.searches import shooting

SHOT_STEPS, SHOT_DIGITS = 200, 40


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

    `shoot` replaces the start's momentum by the one that stays misaligned for ever, and gives its
    slope to `digits` digits (40).
    """
    found = cone(frozen(system))
    if not shoot:
        return _describe(
            follow(system, DEFAULT_STEPS if steps is None else steps, init, digits, every),
            found,
            every,
        )
    steps = whole(SHOT_STEPS if steps is None else steps, "steps")
    digits = whole(SHOT_DIGITS if digits is None else digits, "digits", most=MAX_DIGITS)
    shot = shooting.shoot(system.starting_at(init), found, steps, digits)
    run = simulate(shot.start, steps, shot.digits)
    result = _describe(run, found, None)
    result["persistent_slope"] = described(
        "the slope that stays misaligned, as decimal text", shot.slope
    )
    result["survival_interval"] = texts(
        "the slopes that stay misaligned for `survived` steps",
        np.reshape(shot.intervals, (-1, 2)),
        ("survived", "end"),
    )
    result = result.assign_coords(survived=np.arange(1, len(shot.intervals) + 1))
    add_states(result, system, run.columns["states"].floats(), ("t",))
    add_states(result, system, run.columns["states"].log10(), ("t",), "log10_abs_", "log10 |{}|")
    return result


def _describe(run: Run, found: Cone, every: int | None) -> xr.Dataset:
    system, edge = run.system, frozen(run.system)
    (x, h, blocks), w = found.coordinates(run), sharpness(run, every).w
    side, interval = alignment(x, h), found.survival(np.append(w[1:], np.nan))
    with np.errstate(all="ignore"):
        slope = -h / x
        expansion = np.append(np.nan, Wide(abs(x[1:] / x[:-1]), np.diff(blocks)).floats())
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
    result = result.assign(describe_cone(edge, found, list(system.start)))
    if result["invariance_proved"]:
        result.attrs["graph"] = graph_attribute(system)
    return note_limit(result, system, 1)


def describe_cone(edge: Frozen, found: Cone, names: list[str]) -> dict[str, xr.Variable]:
    start = float(found.invariant_from)
    return {
        "variable": texts(
            "the frozen map's states", [names[k] for k in edge.family.states], "variable"
        ),
        "covector": described(
            "h in terms of x and the buffer over the curvature",
            found.covector.astype(float),
            "variable",
        ),
        "invariant_from": described("the frozen map keeps the cone for every w above this", start),
        "invariant": described("whether that is so from the edge on", start == EDGE),
        "invariance_proved": described(
            "whether it was checked in exact arithmetic", edge.threshold.exact and edge.family.exact
        ),
        "scope": described("where the frozen map is the rule's", scope_of(edge)),
    }


@cones.summary
def _summary(result: xr.Dataset) -> Iterator[Finding | str]:
    yield from caveats(result)
    if scope := result["scope"].item():
        yield scope
    (x, buffer), (of_x, of_buffer) = result["variable"].values, result["covector"].values
    h = (
        f"{'−' * int(of_x < 0)}{x} {'−' if of_buffer < 0 else '+'} " * int(of_x != 0)
        + f"{number(abs(of_buffer) if of_x else of_buffer)}·{buffer}"
    )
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
