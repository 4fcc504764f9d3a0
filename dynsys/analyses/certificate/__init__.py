"""A Lyapunov function, how far up in w it is proved to fall, and its values along a run."""

import json
from collections.abc import Mapping
from typing import Any

import xarray as xr

from dynsys.toolkit import (
    DEFAULT_STEPS,
    EDGE,
    InputError,
    System,
    Table,
    add_graph,
    analysis,
    described,
    exact,
    find_certificate,
    follow_states,
    from_run,
    note_limit,
    note_preconditioner,
    table_by,
)

from . import checker, picture, sentences, variables


@analysis
def certificate(
    system: System,
    *,
    steps: int = DEFAULT_STEPS,
    init: Mapping[str, Any] | None = None,
    digits: int | None = None,
    search: bool = False,
    target: float | None = None,
) -> xr.Dataset:
    """A Lyapunov function zᵀP(w)z, the cutoff below which it is proved to fall, and its values.

    In several dimensions an adaptive rule needs a diagonal Hessian, or one scalar preconditioner.
    Where the function has no closed form, a brief search takes its place.

    Args:
        system: An optimizer on a quadratic, or a linear map.
        steps: How many steps the run takes, along which the function is given.
        init: Where it starts, by state.
        digits: Run in this precision.
        search: Look for a higher cutoff by semidefinite programming, and for the limit of such
            proofs.
        target: Make the verdict about this cutoff.

    Examples:
        >>> found = dynsys.certificate(dynsys.system("adam"), steps=10)
        >>> found.verdict.item(), round(found.cutoff.item(), 4)
        ('proved', 1.9957)
    """
    goal = None if target is None else float(exact(target, "target"))
    if goal is not None and not 0 < goal <= EDGE:
        raise InputError(f"target must lie in (0, 2], not {target}")
    system = system.starting_at(init)
    find_certificate(system, fall_back=False)  # so that a system is declined before it is run
    run = follow_states(system, steps, digits=digits)
    found = find_certificate(system, search=search, target=goal)
    result = from_run(
        run,
        {
            "verdict": described("proved, refuted or unknown", found.verdict),
            "reason": described("why the verdict is not 'proved'", found.reason),
            "cutoff": described(
                "the function falls on steps whose two values of w are below this", found.cutoff
            ),
            **variables.describe_convergence(found),
            **variables.describe_function(found),
            **variables.describe_along(found, run),
            **variables.describe_search(found),
            **variables.describe_hypotheses(found),
        },
    )
    note_preconditioner(result, system)
    if found.hypotheses is None:
        return result
    if found.bounds is not None:
        result = result.assign_coords(row=found.bounds.variables, column=found.bounds.variables)
    result.attrs["hypotheses"] = json.dumps(found.hypotheses)
    add_graph(result, system)
    return note_limit(result, system)


@certificate.table
def _witness(result: xr.Dataset) -> Table:
    return table_by(result, "phase")


certificate.summary(sentences.summary)
certificate.overview(sentences.convergence_in_brief)
certificate.overview(sentences.cutoff_in_brief, priority=0)
certificate.panels(picture.panels)
certificate.checker(checker.check, when=checker.claims_a_proof)
