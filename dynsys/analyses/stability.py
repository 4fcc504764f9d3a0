"""Linear stability: of the frozen map along a run, and of the full map's fixed points."""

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
    state_names,
)
from dynsys.analyses.orbits import describe_cycle, describe_cycles, describe_point, find_cycles
from dynsys.engine.batches import slices
from dynsys.engine.follow import LARGEST_JACOBIAN, follow, jacobian_along
from dynsys.engine.frozen import EDGE_WIDTH, frozen, side_of_edge, spectral_radius
from dynsys.engine.run import Run
from dynsys.engine.sharpness import sharpness
from dynsys.model.analysis import Finding, analysis, as_json, observed, proved
from dynsys.model.errors import NotApplicable
from dynsys.model.system import DEFAULT_STEPS, System

CROSSINGS = {
    "flip": "a multiplier passes −1 (a flip)",
    "fold": "a multiplier passes +1 (a fold)",
    "complex": "a complex pair leaves the unit circle",
}
JACOBIAN_BUDGET = 3e9  # operations spent on eigenvalues before steps are skipped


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
    threshold, crossing, is_exact, reason = np.nan, "none", False, ""
    if not system.is_optimizer:
        along = {
            "spectral_radius": described("of the Jacobian at state t", jacobian_radius(run), "t")
        }
    else:
        found = sharpness(run, every)
        radius = np.full(run.steps + 1, np.nan)
        try:
            edge = frozen(system)
            threshold, crossing, is_exact = (
                float(edge.threshold),
                edge.threshold.crossing,
                edge.family.exact,
            )
            for rows in slices(len(radius), found.eigenvalues.shape[1] * edge.family.matrix.size):
                radius[rows] = edge.family.radius(found.eigenvalues[rows]).max(axis=1)
        except NotApplicable as error:
            reason = str(error)
        lowest = found.eigenvalues[:, 0]
        negative = lowest < -1e-9 * abs(found.top)
        along = {
            "spectral_radius": described(
                "of the frozen map, over all directions of H/p", radius, "t"
            ),
            "sharpness": described("S, the top eigenvalue of H/p", found.top.copy(), "t"),
            "lowest_sharpness": described(
                "the least eigenvalue of H/p; for a network, an upper bound on it",
                lowest.copy(),
                "t",
            ),
            "negative_curvature": described("whether H has a negative eigenvalue", negative, "t"),
            "w": described(W, found.w, "t"),
        }
    result = from_run(
        run,
        {
            "threshold": described("S*, where the frozen map stops being Schur stable", threshold),
            "crossing": described("how it does: flip, fold, complex, or none", crossing),
            "threshold_proved": described("whether S* was derived in exact arithmetic", is_exact),
            "reason": described("why there is no threshold", reason),
            **along,
        },
    )
    _add_fixed_points(result, run.system)
    return result if reason else note_limit(result, system)


def jacobian_radius(run: Run) -> np.ndarray:
    """The spectral radius of the full map's Jacobian at each state, or at evenly spaced ones."""
    if "radius" not in run.derived:
        size = len(run.system.state)
        if size > LARGEST_JACOBIAN:
            raise NotApplicable(f"the map has more than {LARGEST_JACOBIAN} states")
        radius = run.derived["radius"] = np.full(run.steps + 1, np.nan)
        times = np.arange(0, run.last + 1, int(run.last * size**3 / JACOBIAN_BUDGET) + 1)
        for rows in slices(len(times), size * size):
            points = np.column_stack([run.columns["states"][times[rows]].floats(), times[rows] + 1])
            radius[times[rows]] = spectral_radius(
                jacobian_along(run.system)(points).reshape(-1, size, size)
            )
    return run.derived["radius"].copy()


def _add_fixed_points(result: xr.Dataset, system: System) -> None:
    try:
        cycles = sorted(find_cycles(system, 1).cycles, key=lambda cycle: tuple(-cycle.points[0]))
    except NotApplicable as error:
        result.attrs["fixed_points"] = f"Fixed points were not sought: {error}."
        return
    size = len(system.state)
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
    elif len(radius := result["spectral_radius"].dropna("t")):
        share = float((radius > 1 + EDGE_WIDTH).mean())
        yield observed(f"The Jacobian's spectral radius is above 1 at {share:.1%} of the steps.")
    if "fixed_points" in result.attrs:
        yield result.attrs["fixed_points"]
        return
    count, name = result.sizes["fixed_point"], state_names(result)[0]
    shown = name.rpartition("fixed_point_")[2]
    if not count:
        yield observed(
            "No fixed point of the full map was found; it may have no value at the minimum, as "
            "with ε = 0."
        )
    for index in range(min(count, 4)):
        point = result.isel(fixed_point=index)
        kind = point["fixed_point_stability"].item()
        kind = {"saddle": "unstable (a saddle)", "unknown": "of unknown stability"}.get(kind, kind)
        yield observed(
            f"The full map's fixed point at {shown} = {describe_point(point[name])} "
            f"is {kind}. {describe_cycle(point, 'fixed_point_multiplier')}."
        )
    if count > 4:
        yield f"{plural(count - 4, 'more fixed point')} can be read in the result."


def _frozen_summary(result: xr.Dataset) -> Iterator[Finding | str]:
    claim = proved if result["threshold_proved"] else observed
    if reason := result["reason"].item():
        yield f"No threshold: {reason}."
    elif np.isinf(result["threshold"]):
        yield claim("The frozen map is Schur stable at every positive sharpness.")
    else:
        yield claim(
            f"The frozen map is Schur stable for 0 < S < S* = {number(result['threshold'], 10)}, "
            f"where {CROSSINGS[result['crossing'].item()]}."
        )
        if len(w := result["w"].dropna("t").values):
            yield observed(
                f"The run is past that threshold at {(side_of_edge(w) > 0).mean():.1%} of its "
                "steps. "
                "This is the frozen map's verdict, not the optimizer's."
            )
    if result["negative_curvature"].any():
        share = int(result["negative_curvature"].sum()) / int(result["sharpness"].count())
        yield observed(
            f"The Hessian shows negative curvature at {share:.1%} of the steps, where the frozen "
            "map grows at any step size."
        )
