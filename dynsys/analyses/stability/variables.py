"""The variables of a `stability` result: the threshold, the run and the fixed points."""

import numpy as np
import xarray as xr

from dynsys.toolkit import (
    Cycles,
    FrozenMap,
    NotApplicable,
    Run,
    System,
    TracedRun,
    W,
    add_states,
    changes_with_t,
    describe_cycles,
    described,
    find_cycles,
    find_formulas,
    jacobian,
    spectral_radius,
)

MOST_STATES = 600  # of a plain map whose Jacobian is taken along its run
MOST_FIXED_POINTS = 100


def add_formula(result: xr.Dataset, system: System) -> None:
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


def describe_threshold(frozen: FrozenMap | None) -> dict[str, xr.Variable]:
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


def frozen_along(run: Run) -> dict[str, xr.Variable]:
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


def jacobian_along(run: TracedRun) -> xr.Variable:
    size = len(run.system.state)
    if size > MOST_STATES:
        raise NotApplicable(f"the map has more than {MOST_STATES} states")
    radius = run.along(lambda z, t: spectral_radius(jacobian(run.system, z, t)), cost=size**3)
    return described("of the Jacobian at state t", radius, "t")


def add_fixed_points(result: xr.Dataset, system: System) -> Cycles | None:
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
