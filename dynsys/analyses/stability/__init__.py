"""Linear stability: of the frozen map along a run, and of the full map's fixed points."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from dynsys.toolkit import (
    DEFAULT_STEPS,
    NotApplicable,
    Run,
    System,
    Table,
    add_graph,
    analysis,
    described,
    follow,
    follow_states,
    from_run,
    frozen_map,
    note_limit,
    note_missing_w,
    note_preconditioner,
    rule_draws,
    table_by,
)

from . import checker, picture, sentences, variables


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
        along = variables.frozen_along(run)
        try:
            frozen = frozen_map(quiet)
        except NotApplicable as error:
            reason = str(error) if quiet is system else run.why_no_w or f"without noise, {error}"
    else:
        run = traced = follow_states(system, steps, init, digits, every)
        along = {"spectral_radius": variables.jacobian_along(traced)}

    why = described("why there is no threshold", reason)
    result = from_run(run, {**variables.describe_threshold(frozen), "reason": why, **along})
    fixed_points = variables.add_fixed_points(result, run.system)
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
        variables.add_formula(result, quiet)
    return result


@stability.table
def _fixed_points(result: xr.Dataset) -> Table:
    return table_by(result, "fixed_point")


@stability.key_values
def _count(result: xr.Dataset) -> dict[str, int]:
    return (
        {"fixed point count": result.sizes["fixed_point"]} if "fixed_point" in result.sizes else {}
    )


stability.summary(sentences.summary)
stability.overview(sentences.overview, priority=0)
stability.panels(picture.panels)
stability.checker(checker.check, when=checker.claims_a_proof)
