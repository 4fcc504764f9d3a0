"""Linear stability: of the frozen map along a run, and of the full map's fixed points."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from dynsys.toolkit import (
    CROSSINGS,
    DEFAULT_STEPS,
    EDGE_WIDTH,
    Check,
    Claim,
    Cycles,
    Finding,
    Formula,
    FrozenMap,
    NotApplicable,
    Panel,
    Run,
    System,
    Table,
    Trace,
    TracedRun,
    W,
    add_graph,
    add_states,
    analysis,
    bound,
    caveats,
    changes_with_t,
    check_claim,
    conditions_of,
    describe_cycles,
    described,
    draw,
    find_cycles,
    find_formulas,
    follow,
    follow_states,
    from_run,
    frozen_map,
    has_w,
    holds_values,
    jacobian,
    known_part,
    limit_is_noted,
    multipliers_text,
    note_limit,
    note_missing_w,
    note_preconditioner,
    observed,
    plural,
    point_text,
    proved,
    rule_draws,
    share,
    side_of_edge,
    spectral_radius,
    state_names,
    table_by,
    with_warning,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_STATES = 600  # of a plain map whose Jacobian is taken along its run
MOST_FIXED_POINTS = 100
LISTED = 4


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

    A plain map has no frozen map, so its spectral radius is that of its Jacobian. Of a noisy
    system the run is noisy, S* is that without the noise, and no fixed points are sought.

    Args:
        system: What `dynsys.system` returned.
        steps: How many steps the run takes.
        init: Where it starts, by state.
        digits: Run in this precision.
        every: Measure the sharpness only at every so many steps.

    Examples:
        >>> found = dynsys.stability(dynsys.system("adam"), steps=10)
        >>> found.threshold.item(), found.crossing.item()
        (38000.0, 'flip')
    """
    frozen = None
    reason = ""
    quiet = system.without_noise() if rule_draws(system) else system  # for the rule's frozen map
    if system.is_optimizer:
        run: Run = follow(system, steps, init, digits, every)
        along = _frozen_along(run)
        try:
            frozen = frozen_map(quiet)
        except NotApplicable as error:
            reason = str(error) if quiet is system else run.why_no_w or f"without noise, {error}"
    else:
        run = traced = follow_states(system, steps, init, digits, every)
        along = {"spectral_radius": _jacobian_along(traced)}

    why = described("why there is no threshold", reason)
    result = from_run(run, {**_describe_threshold(frozen), "reason": why, **along})
    fixed_points = _add_fixed_points(result, run.system)
    if system.is_optimizer:
        note_missing_w(result, run)
        note_preconditioner(result, system)

    if frozen is not None:
        note_limit(result, system, frozen.period)
        if fixed_points and fixed_points.cycles and fixed_points.stride != frozen.period:
            note_limit(result, system, subject="what follows", attribute="fixed_point_limit")
    elif fixed_points and fixed_points.cycles:
        note_limit(result, system)
    if result["threshold_proved"]:
        add_graph(result, system)
        _add_formula(result, quiet)
    return result


def _add_formula(result: xr.Dataset, system: System) -> None:
    """Only if a brief search proves one; `formulas` tries harder."""
    found = find_formulas(system, brief=True)
    if not found.is_proved or np.isinf(result["threshold"]):
        return
    claim = found.claims["threshold"]
    result["formula"] = described("S*, as text that SymPy reads", claim.formulas["threshold"])
    result["formula_conditions"] = described("where that formula is proved", claim.conditions)
    if "coupled_decay" in claim.formulas:
        what = "what is added to the curvature in that S"
        result["formula_decay"] = described(what, claim.formulas["coupled_decay"])


def _describe_threshold(frozen: FrozenMap | None) -> dict[str, xr.Variable]:
    crossing = frozen.crossing if frozen else "none"
    return {
        "threshold": described(
            "S*, where the frozen map stops being Schur stable",
            frozen.threshold if frozen else np.nan,
        ),
        "crossing": described("how it does: flip, fold, complex, touch, none or unknown", crossing),
        "touch": described(
            "what happens at S*, if it is stable again just beyond",
            frozen.event if frozen and crossing == "touch" else "",
        ),
        "threshold_proved": described(
            "whether S* was checked in exact arithmetic", bool(frozen and frozen.is_proved)
        ),
        "scope": described("where the frozen map is the rule's", frozen.scope if frozen else ""),
    }


def _frozen_along(run: Run) -> dict[str, xr.Variable]:
    found = run.sharpness
    greatest, flattest = run.frozen_radius
    lowest = found.eigenvalues[:, 0].copy()
    return {
        "spectral_radius": described(
            "of the step's frozen map, over all directions of H/p", greatest, "t"
        ),
        "lowest_radius": described("the same along the least eigenvalue alone", flattest, "t"),
        "sharpness": described("S, the top eigenvalue of H/p", found.top, "t"),
        "lowest_sharpness": described(
            "the least eigenvalue of H/p; for a network, an upper bound on it", lowest, "t"
        ),
        "lowest_is_exact": described("false for a network", found.is_whole),
        "negative_curvature": described(
            "whether that is negative; for a network, false only says that none was met",
            lowest < -1e-9 * abs(found.top),
            "t",
        ),
        "w": described(W, found.w, "t"),
        "every": described("the sharpness was measured at every so many steps", found.every),
        "own_thresholds": described(
            "whether w uses another threshold at each step", changes_with_t(run.system)
        ),
    }


def _jacobian_along(run: TracedRun) -> xr.Variable:
    size = len(run.system.state)
    if size > MOST_STATES:
        raise NotApplicable(f"the map has more than {MOST_STATES} states")
    radius = run.along(lambda z, t: spectral_radius(jacobian(run.system, z, t)), cost=size**3)
    return described("of the Jacobian at state t", radius, "t")


def _add_fixed_points(result: xr.Dataset, system: System) -> Cycles | None:
    if "noise" in result.attrs:
        result.attrs["fixed_points"] = "Fixed points were not sought, since the system is noisy."
        return None
    try:
        found = find_cycles(system, 1, most=MOST_FIXED_POINTS)
    except NotApplicable as error:
        result.attrs["fixed_points"] = f"Fixed points were not sought: {error}."
        return None
    variables = describe_cycles(found, "fixed_point")
    for name in ("stable", "stability", "multiplier"):
        result[f"fixed_point_{name}"] = variables[name]
    points = found.points[:, 0]
    what = "{} at the fixed point"
    add_states(result, system, points, ("fixed_point",), "fixed_point_", what)
    return found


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
    count = result.sizes["fixed_point"]
    name = state_names(result)[0]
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
            f"The full map's fixed point at {shown} = {point_text(point[name])} "
            f"is {kind}. {multipliers_text(point['fixed_point_multiplier'].values)}."
        )
    if count > LISTED:
        stopped = ", and the search stopped there" if count >= MOST_FIXED_POINTS else ""
        yield f"{plural(count - LISTED, 'more fixed point')} can be read in the result{stopped}."


def _basis(result: xr.Dataset) -> Callable[[str], Finding]:
    """Of what is said of the threshold. With a graph, a proof itself says that it omits noise."""
    if result["threshold_proved"]:
        return proved
    ending = " This describes the system without its noise." if "noise" in result.attrs else ""
    return lambda text: observed(text + ending)


def _frozen_summary(result: xr.Dataset) -> Iterator[Finding | str]:
    claim = _basis(result)
    if scope := result["scope"].item():
        yield scope
    if reason := result["reason"].item():
        yield f"No threshold: {reason}."
    elif result["crossing"] == "unknown":
        yield observed(f"w is measured against the given S* = {float(result['threshold']):.10g}.")
    elif np.isinf(result["threshold"]):
        yield claim("The frozen map is Schur stable at every positive sharpness.")
    else:
        there = (
            CROSSINGS.get(result["crossing"].item()) or f"{result['touch'].item()} and turns back"
        )
        threshold = bound(result["threshold"], 10, upward=False)
        yield claim(f"The frozen map is Schur stable for 0 < S < S* = {threshold}, where {there}.")
    if "formula" in result:
        region = Formula(result["formula_conditions"].item()).plain
        formula = Formula(result["formula"].item()).plain
        given = json.loads(result.attrs["parameters"]).items()
        held = [k for k, v in given if isinstance(v, list | int) and not k.startswith("loss.")]
        rest = f", with {', '.join(held)} as given" if held else ""
        yield proved(f"As a formula, S* = {formula}{region and f' wherever {region}'}{rest}.")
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
    if "batches" in result.attrs.get("noise", "") and not reason:
        yield "Batches can make runs unstable below that threshold; see the analysis `noise`."
    negative = run["negative_curvature"].values
    if negative.any() and result["lowest_is_exact"]:
        growing = (run["lowest_radius"].values[negative] > 1).sum()
        effect = f" The frozen map grows along it at {share(growing, negative.sum())} of those."
        yield observed(
            f"There is negative curvature at {share(negative.sum(), run['sharpness'].count())} of "
            f"{steps}.{effect if run['lowest_radius'].count() else ''}"
        )


@stability.overview(priority=0)
def _overview(result: xr.Dataset) -> Iterator[Finding | str]:
    if "w" in result:
        yield _threshold_in_brief(result)
    # Those of a limit in t, or of a whole period, need not be fixed at any one step.
    if "fixed_point" in result.sizes and "limit" not in result.attrs:
        count = result.sizes["fixed_point"]
        stable = int(result["fixed_point_stable"].sum())
        found = f"{plural(count, 'fixed point')} of the full map" if count else "no fixed point"
        attract = f", {stable or 'none'} of them attracting" if count > 1 else ""
        if count == 1:
            attract = ", which attracts" if stable else ", which is not seen to attract"
        yield observed(f"A search found {found}{attract}.")
    elif "w" in result and len(w := known_part(result)["w"].dropna("t").values):
        above = share((side_of_edge(w) > 0).sum(), len(w))
        yield observed(f"The run is above the edge at {above} of the steps at which w is known.")
    if "w" not in result and len(radius := known_part(result)["spectral_radius"].dropna("t")):
        above = share((radius > 1 + EDGE_WIDTH).sum(), len(radius))
        yield observed(f"At {above} of the run's states, the linearised step is unstable.")


def _threshold_in_brief(result: xr.Dataset) -> Finding | str:
    if reason := result["reason"].item():
        return f"No edge of stability was derived for the rule: {reason}."
    if result["crossing"] == "unknown":
        edge = f"{float(result['threshold']):.10g}{conditions_of(result)}"
        return observed(with_warning(result, f"The edge of stability is taken to be S* = {edge}."))
    stable = "above 0"
    if np.isfinite(result["threshold"]):
        edge = bound(result["threshold"], 10, upward=False)
        stable = f"between 0 and {edge}, its edge of stability"
    claim = _basis(result)
    sentence = (
        "With its preconditioner p held fixed, the rule is stable on a quadratic while the "
        f"sharpness, (curvature + any coupled decay)/p, is {stable}{conditions_of(result)}."
    )
    return claim(with_warning(result, sentence))


@stability.panels
def _panels(result: xr.Dataset) -> list[Panel]:
    if "sharpness" not in result:
        return [Panel(_radius, 3.0)]
    if not has_w(result):
        return [Panel(draw.sharpness_panel, 3.0)]
    if not result["spectral_radius"].count():
        return [Panel(draw.w_panel, 3.0)]
    return [Panel(_radius, 3.0), Panel(_radius_by_w)]


def _radius(result: xr.Dataset, ax: "Axes") -> None:
    draw.line(ax, result["t"], result["spectral_radius"], joined=True)
    draw.level(ax, 1, "unstable above 1")
    draw.log_if_wide(ax, result["spectral_radius"])
    matrix = "frozen map" if "sharpness" in result else "Jacobian"
    draw.finish(ax, draw.STEP, f"spectral radius of the {matrix}")


def _radius_by_w(result: xr.Dataset, ax: "Axes") -> None:
    draw.dots(ax, result["w"], result["spectral_radius"])
    draw.edge(ax, vertical=True)
    draw.level(ax, 1, color=draw.GREY)
    draw.log_if_wide(ax, result["w"], "x")
    draw.log_if_wide(ax, result["spectral_radius"])
    draw.finish(ax, "w", "spectral radius")


@stability.table
def _fixed_points(result: xr.Dataset) -> Table:
    return table_by(result, "fixed_point")


@stability.key_values
def _count(result: xr.Dataset) -> dict[str, int]:
    return (
        {"fixed point count": result.sizes["fixed_point"]} if "fixed_point" in result.sizes else {}
    )


@stability.checker(when=lambda result: result["threshold_proved"])
def _check(result: xr.Dataset, graph: Trace) -> Iterator[Check]:
    frozen = frozen_map(graph)
    yield limit_is_noted(result, graph, frozen.period)
    is_as_stated = holds_values(result, _describe_threshold(frozen)) and not result["reason"].item()
    yield Check(
        f"the frozen map is Schur stable below S* = {float(result['threshold']):.10g}",
        frozen.is_proved and is_as_stated,
    )
    if "formula" in result:
        stored = {"threshold": "formula", "coupled_decay": "formula_decay"}
        texts = {
            quantity: result[name].item() for quantity, name in stored.items() if name in result
        }
        claim = Claim("threshold", texts, result["formula_conditions"].item(), frozen.crossing)
        yield Check(
            "its formula holds all over its region", check_claim(result, graph, claim, claim)
        )
