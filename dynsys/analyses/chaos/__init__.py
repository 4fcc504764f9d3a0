"""A proof of chaos: a horseshoe, and a lower bound on the topological entropy."""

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
    described,
    find_chaos,
    holds_values,
    limit_is_noted,
    note_limit,
    recheck_chaos,
    whole,
)

from . import picture, sentences, variables


@analysis
def chaos(
    system: System,
    *,
    boxes: int = 100_000,
    loops: bool = True,
    steps: int = 20_000,
    init: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """A proved lower bound on the topological entropy, beside the observed Lyapunov exponent.

    Args:
        system: A deterministic one, whose state has at most 9 entries.
        boxes: The most boxes in a net, which are fewer for a large rule. 0 tries no net.
        loops: Whether to try long loops through one cycle, if the nets prove little.
        steps: The length of the run near which the search begins, and that gives the exponent.
        init: Where that run starts, by state.

    Examples:
        >>> found = dynsys.chaos(dynsys.system("logistic", r=3.9))
        >>> found.verdict.item(), 0.5 < found.entropy.item() < 0.54
        ('proved', True)
    """
    system = system.starting_at(init)
    steps = whole(steps, "steps", 100)
    found = find_chaos(system, steps=steps, boxes=boxes, loops=loops)
    result = xr.Dataset(
        {
            **variables.claims(found.entropy, found.parts),
            "is_exact": described("false if the rule rounds a constant", found.is_exact),
            **variables.observations(system, steps),
            **variables.evidence(found.parts),
        },
        attrs={"arithmetic": "float64 search, checked in intervals"},
    )
    variables.add_run(result, system, found.run)
    add_graph(result, system)
    return note_limit(result, system)


@chaos.checker(when=lambda result: result["verdict"] != "unknown" or result["entropy"] != 0)
def _check(result: xr.Dataset, graph: Trace) -> Iterator[Check]:
    yield limit_is_noted(result, graph)
    parts = variables.parts_of(result)
    is_covering, entropy = recheck_chaos(graph, parts)
    yield Check("the map stretches each box across those that follow it", is_covering)
    stated = float(result["entropy"])
    yield Check("paths part at the rate of the stated entropy, or faster", 0 < stated <= entropy)
    yield Check(
        "the verdict and the counts follow", holds_values(result, variables.claims(stated, parts))
    )


@chaos.table
def _extent(result: xr.Dataset) -> Table | None:
    if "box_centre" not in result:
        return None
    rows = [
        [name, np.min(centres), np.max(centres)]
        for name, centres in zip(variables.entry_names(result), result["box_centre"].values.T)
    ]
    return Table("Where the boxes' centres lie", ["entry", "least", "greatest"], rows)


@chaos.key_values
def _values(result: xr.Dataset) -> dict[str, object]:
    return {name: result[name] for name in ("verdict", "entropy", "exponent")}


chaos.summary(sentences.summary)
chaos.overview(sentences.in_brief)
chaos.plot(height=4.2)(picture.horseshoe)
chaos.evidence = tuple(name for name, _, _ in variables.EVIDENCE.values())
