"""What a summary says of the threshold, of the run against it, and of the fixed points."""

import json
from collections.abc import Callable, Iterator

import numpy as np
import xarray as xr

from dynsys.toolkit import (
    CROSSINGS,
    EDGE_WIDTH,
    Finding,
    Formula,
    bound,
    caveats,
    conditions_of,
    known_part,
    multipliers_text,
    observed,
    plural,
    point_text,
    proved,
    share,
    side_of_edge,
    state_names,
    with_warning,
)

from .variables import MOST_FIXED_POINTS

LISTED = 4


def summary(result: xr.Dataset) -> Iterator[Finding | str]:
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


def overview(result: xr.Dataset) -> Iterator[Finding | str]:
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
