"""Linear stability: of the frozen map along a run, and of the full map's fixed points."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import xarray as xr

from dynsys.analyses.datasets import (
    W,
    add_states,
    bound,
    caveats,
    described,
    from_run,
    graph_attribute,
    known_part,
    limit_note,
    note_limit,
    plural,
    share,
    state_names,
)
from dynsys.analyses.orbits import describe_cycle, describe_cycles, describe_point, find_cycles
from dynsys.analyses.w_sentences import note_missing_w
from dynsys.checks.thresholds import threshold_holds
from dynsys.engine.arithmetic.spectral_radius import spectral_radius
from dynsys.engine.frozen.edge import EDGE_WIDTH, side_of_edge
from dynsys.engine.frozen.frozen_map import Frozen, frozen
from dynsys.engine.frozen.step_maps import changes_with_t, frozen_radius
from dynsys.engine.resources import slices
from dynsys.engine.runs.follow import follow
from dynsys.engine.runs.run import Run
from dynsys.engine.runs.sharpness import sharpness
from dynsys.engine.tracing.batches import batched_jacobian
from dynsys.engine.tracing.tracer import trace
from dynsys.model.analysis import Finding, analysis, as_json, observed, proved
from dynsys.model.errors import NotApplicable
from dynsys.model.system import DEFAULT_STEPS, System

CROSSINGS = {
    "flip": "a multiplier passes −1 (a flip)",
    "fold": "a multiplier passes +1 (a fold)",
    "complex": "a complex pair leaves the unit circle",
}
TOUCHES = {
    "flip": "a multiplier touches −1",
    "fold": "a multiplier touches +1",
    "complex": "a complex pair touches the unit circle",
}
JACOBIAN_BUDGET = 3e9  # operations spent on eigenvalues before steps are skipped
LARGEST_JACOBIAN = 600
MOST_FIXED_POINTS, LISTED = 100, 4


@analysis
def stability(
    system: System,
    *,
    steps: int = DEFAULT_STEPS,
    init: Mapping[str, Any] | None = None,
    digits: int | None = None,
    every: int | None = None,
) -> xr.Dataset:
    """The frozen map's threshold S* and its spectral radius along a run, and the fixed points.

    A plain map has no frozen map, so its spectral radius is that of its Jacobian.
    """
    run = follow(system, steps, init, digits, every)
    edge, reason = None, ""
    if system.is_optimizer:
        along = _along(run, every)
        try:
            edge = _frozen_map(run)
        except NotApplicable as error:
            reason = str(error)
    else:
        radius = jacobian_radius(run)
        along = {"spectral_radius": described("of the Jacobian at state t", radius, "t")}
    result = from_run(
        run,
        {
            **describe_threshold(edge),
            "reason": described("why there is no threshold", reason),
            **along,
        },
    )
    _add_fixed_points(result, run.system)
    if system.is_optimizer:
        note_missing_w(result, run, every)
        result["every"] = described(
            "the sharpness was measured at every so many steps", sharpness(run, every).every
        )
        result["own_thresholds"] = described(
            "whether w uses another threshold at each step", changes_with_t(system)
        )
    if edge is not None:
        note_limit(result, system, edge.period)
        if result.sizes.get("fixed_point") and trace(system).autonomous.period != edge.period:
            result.attrs["fixed_point_limit"] = limit_note(
                trace(system).autonomous.period, "what follows"
            )
        if result["threshold_proved"]:
            result.attrs["graph"] = graph_attribute(system)
    elif result.sizes.get("fixed_point"):
        note_limit(result, system)
    return result


def _frozen_map(run: Run) -> Frozen:
    """On a large network, the one that was tested against the rule at its full size."""
    edge, maps = frozen(run.system), run.derived.get("maps")
    if maps is not None and maps.reason:
        raise NotApplicable(maps.reason)
    if maps is None or edge.threshold.lower is None:
        return edge
    lower = edge.threshold.lower / Fraction(maps.scale)
    return replace(edge, threshold=replace(edge.threshold, lower=lower))


def describe_threshold(edge: Frozen | None) -> dict[str, xr.Variable]:
    threshold, crossing, touched, is_proved, scope = np.nan, "none", "", False, ""
    if edge is not None:
        threshold, crossing = float(edge.threshold), edge.threshold.crossing
        if not edge.threshold.passes:
            crossing, touched = "touch", TOUCHES[crossing]
        is_proved, scope = threshold_holds(edge.family, edge.threshold), scope_of(edge)
    return {
        "threshold": described("S*, where the frozen map stops being Schur stable", threshold),
        "crossing": described("how it does: flip, fold, complex, touch, or none", crossing),
        "touch": described("what happens at S*, if it is stable again just beyond", touched),
        "threshold_proved": described("whether S* was checked in exact arithmetic", is_proved),
        "scope": described("where the frozen map is the rule's", scope),
    }


def scope_of(edge: Frozen) -> str:
    """A sentence on what a statement about the frozen map rests on; often there is none."""
    gains, sentences = edge.family.gains, []
    if edge.is_local:
        sentences.append("The frozen map is the rule where its clips and switches do not act.")
    if edge.is_forced:
        sentences.append("The frozen map leaves out added terms that do not depend on x.")
    if not gains.all():
        sentences.append(
            f"The rule holds {plural((gains == 0).sum(), 'coordinate')} still, and the frozen map "
            "is that of the others."
        )
    if len(set(gains) - {0}) > 1:
        sentences.append(
            "Learning rates differ by coordinate, so each p is divided by its share "
            "of the greatest."
        )
    return " ".join(sentences)


def _along(run: Run, every: int | None) -> dict[str, xr.Variable]:
    found, radius = sharpness(run, every), np.full((run.steps + 1, 2), np.nan)
    rows, w = np.flatnonzero(~np.isnan(found.top)), found.w
    scale = run.derived["maps"].scale if "maps" in run.derived else 1
    for part in slices(len(rows), 16 * found.eigenvalues.shape[1]):
        each = frozen_radius(
            run.system, run.system.t + rows[part], scale * found.eigenvalues[rows[part]]
        )
        radius[rows[part]] = np.column_stack([each.max(axis=1), each[:, 0]])
    if "unclipped" in run.columns or "maps" in run.derived:
        radius[np.isnan(w)] = np.nan
    lowest = found.eigenvalues[:, 0]
    return {
        "spectral_radius": described(
            "of the step's frozen map, over all directions of H/p", radius[:, 0].copy(), "t"
        ),
        "lowest_radius": described(
            "the same along the least eigenvalue alone", radius[:, 1].copy(), "t"
        ),
        "sharpness": described("S, the top eigenvalue of H/p", found.top.copy(), "t"),
        "lowest_sharpness": described(
            "the least eigenvalue of H/p; for a network, an upper bound on it", lowest.copy(), "t"
        ),
        "lowest_is_exact": described("false for a network", "states" in run.columns),
        "negative_curvature": described(
            "whether that is negative; for a network, false only says that none was met",
            lowest < -1e-9 * abs(found.top),
            "t",
        ),
        "w": described(W, w, "t"),
    }


def jacobian_radius(run: Run) -> np.ndarray:
    """The spectral radius of the full map's Jacobian at each state, or at evenly spaced ones."""
    if "radius" not in run.derived:
        size = len(run.system.state)
        if size > LARGEST_JACOBIAN:
            raise NotApplicable(f"the map has more than {LARGEST_JACOBIAN} states")
        radius = run.derived["radius"] = np.full(run.steps + 1, np.nan)
        times = np.arange(0, run.last + 1, int(run.last * size**3 / JACOBIAN_BUDGET) + 1)
        traced = trace(run.system)
        jacobians = batched_jacobian(traced.program, traced.values, size)
        for rows in slices(len(times), size * size):
            points = np.column_stack(
                [run.columns["states"][times[rows]].floats(), run.system.t + times[rows] + 1]
            )
            radius[times[rows]] = spectral_radius(jacobians(points).reshape(-1, size, size))
    return run.derived["radius"].copy()


def _add_fixed_points(result: xr.Dataset, system: System) -> None:
    try:
        census = find_cycles(system, 1, most=MOST_FIXED_POINTS)
    except NotApplicable as error:
        result.attrs["fixed_points"] = f"Fixed points were not sought: {error}."
        return
    size, cycles = (
        len(system.state),
        sorted(census.cycles, key=lambda cycle: tuple(-cycle.points[0])),
    )
    variables = describe_cycles(cycles, size, "fixed_point")
    result.update(
        {f"fixed_point_{name}": variables[name] for name in ("stable", "stability", "multiplier")}
    )
    points = np.reshape([cycle.points for cycle in cycles], (-1, size))
    names = add_states(
        result, system, points, ("fixed_point",), "fixed_point_", "{} at the fixed point"
    )
    result.attrs["states"] = as_json(names)


@stability.summary
def _summary(result: xr.Dataset) -> Iterator[Finding | str]:
    yield from caveats(result)
    if "w" in result:
        yield from _frozen_summary(result)
    elif len(radius := known_part(result)["spectral_radius"].dropna("t")):
        above = share((radius > 1 + EDGE_WIDTH).sum(), len(radius))
        yield observed(
            f"The Jacobian's spectral radius is above 1 at {above} of "
            f"{plural(len(radius), 'state')} of the run."
        )
    if "fixed_points" in result.attrs:
        yield result.attrs["fixed_points"]
        return
    count, name = result.sizes["fixed_point"], state_names(result)[0]
    if "fixed_point_limit" in result.attrs:
        yield result.attrs["fixed_point_limit"]
    shown = name.rpartition("fixed_point_")[2]
    if not count:
        yield observed("No fixed point of the full map was found.")
    for index in range(min(count, LISTED)):
        point = result.isel(fixed_point=index)
        kind = point["fixed_point_stability"].item()
        kind = {"saddle": "unstable (a saddle)", "unknown": "of unknown stability"}.get(kind, kind)
        yield observed(
            f"The full map's fixed point at {shown} = {describe_point(point[name])} "
            f"is {kind}. {describe_cycle(point, 'fixed_point_multiplier')}."
        )
    if count > LISTED:
        stopped = ", and the search stopped there" if count >= MOST_FIXED_POINTS else ""
        yield f"{plural(count - LISTED, 'more fixed point')} can be read in the result{stopped}."


def _frozen_summary(result: xr.Dataset) -> Iterator[Finding | str]:
    claim = proved if result["threshold_proved"] else observed
    if scope := result["scope"].item():
        yield scope
    if reason := result["reason"].item():
        yield f"No threshold: {reason}."
    elif np.isinf(result["threshold"]):
        yield claim("The frozen map is Schur stable at every positive sharpness.")
    else:
        there = (
            CROSSINGS.get(result["crossing"].item()) or f"{result['touch'].item()} and turns back"
        )
        threshold = bound(result["threshold"], 10, upward=False)
        yield claim(f"The frozen map is Schur stable for 0 < S < S* = {threshold}, where {there}.")
    run = known_part(result)
    steps = "its steps" if result["every"] == 1 else "the steps that were measured"
    if len(w := run["w"].dropna("t").values) and not np.isinf(result["threshold"]):
        which = "each step's own threshold" if result["own_thresholds"] else "that threshold"
        yield observed(
            f"The run is past {which} at {share((side_of_edge(w) > 0).sum(), len(w))} of "
            f"{steps if len(w) == run['sharpness'].count() else 'the steps that have a w'}. "
            "This is the frozen map's verdict, not the optimizer's."
        )
    if "missing_w" in result.attrs and (len(w) or not reason):
        yield result.attrs["missing_w"]
    negative = run["negative_curvature"].values
    if negative.any() and result["lowest_is_exact"]:
        growing = (run["lowest_radius"].values[negative] > 1).sum()
        effect = f" The frozen map grows along it at {share(growing, negative.sum())} of those."
        yield observed(
            f"There is negative curvature at {share(negative.sum(), run['sharpness'].count())} of "
            f"{steps}.{effect if run['lowest_radius'].count() else ''}"
        )
