"""A region that no orbit from a box leaves, and bounds on w in each part where orbits can end."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from dynsys.toolkit import (
    Check,
    System,
    Table,
    Trace,
    add_graph,
    analysis,
    find_trap,
    holds_values,
    limit_is_noted,
    note_limit,
    note_preconditioner,
    recheck_trap,
    table_by,
)

from . import graph, picture, sentences, variables


@analysis
def trap(
    system: System,
    *,
    box: Mapping[str, Any] | None = None,
    budget: int | None = None,
    init: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Where every orbit from a box stays and ends, with proved bounds on w and its long-run mean.

    For a plain map, or where w is not defined at every state, the bounds are on the first state.

    Args:
        system: Any that has no noise, and a state of up to six entries.
        box: (low, high) by state. A state that it omits starts where the system's does. Without a
            box, the starts lie close around the end of the system's run.
        budget: The most links between cells to examine, which bounds both time and memory. More
            gives closer bounds.
        init: Where the system starts, by state.

    Examples:
        >>> found = dynsys.trap(dynsys.system("logistic", r=3.2), box={"x": (0.1, 0.9)}, budget=1e6)
        >>> found.verdict.item(), found.mean_low.values.round(3).tolist()
        ('proved', [0.656, 0.687])
    """
    system = system.starting_at(init)
    found = find_trap(system, box, budget)
    names = variables.entry_names(found)
    result = xr.Dataset(variables.claims(found) | variables.observations(found), {"entry": names})
    if found.region:
        result = result.assign(variables.evidence(found))
        labels = np.array(found.labels, str)
        result = result.assign_coords({"label": labels, "next": labels} if found.labels else {})
    if found.is_about_w:
        note_preconditioner(result, system)
    add_graph(result, system)
    return note_limit(result, system)


@trap.checker(when=lambda result: result["verdict"] != "unknown" or "low" in result)
def _check(result: xr.Dataset, graph: Trace) -> Iterator[Check]:
    yield limit_is_noted(result, graph)
    box = np.array([result["box_low"], result["box_high"]])
    due = recheck_trap(graph, box, {name: result[name].values for name in variables.EVIDENCE})
    yield Check("the cells cover the box, and no image leaves them", True)
    yield Check("every orbit ends in one of the parts", True)
    has_names = result["entry"].values.tolist() == variables.entry_names(due)
    has_labels = all(
        result[dim].values.tolist() == list(due.labels) if due.labels else dim not in result.dims
        for dim in ("label", "next")
    )
    yield Check(
        "the bounds, the means and the absent transitions follow from the cells",
        has_names and has_labels and _are_no_closer(result, variables.claims(due)),
    )


def _are_no_closer(result: xr.Dataset, due: Mapping[str, xr.Variable]) -> bool:
    """Whether the values agree, with no bound on the wrong side by even one bit."""
    if not holds_values(result, due) or {"part", "to"} & set(result.coords):
        return False
    lows = (result[name].values <= due[name].values for name in due if name.endswith("low"))
    highs = (result[name].values >= due[name].values for name in due if name.endswith("high"))
    return all(holds.all() for holds in (*lows, *highs))


@trap.table
def _tables(result: xr.Dataset) -> Iterator[Table]:
    yield table_by(result, "entry", without=trap.evidence)
    if "low" in result:
        yield table_by(result, "part", without=trap.evidence)


trap.summary(sentences.summary)
trap.overview(sentences.in_brief)
trap.panels(picture.panels)
trap.export("graphml")(graph.as_graphml)
trap.evidence = (*variables.EVIDENCE, "shown_part")
