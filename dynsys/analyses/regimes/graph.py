"""A `regimes` result as a graph."""

import io
import itertools
import json
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynsys.toolkit import BELOW_EDGE, InputError, exact

if TYPE_CHECKING:
    import networkx as nx

OTHER_MAP = "the trap is about another map than this run's"


def regime_graph(result: xr.Dataset, trap: xr.Dataset | None = None) -> "nx.DiGraph":
    """A `regimes` result as a directed graph, with a loop for the steps that stay in a regime.

    Nodes carry `occupancy`, `visits`, `mean_dwell` and `longest_dwell`; edges carry `count`,
    `probability` and whether they are on the `dominant` cycle.

    Args:
        result: What `dynsys.regimes` returned.
        trap: What `dynsys.trap` returned for a box that holds this run's start. The graph's
            attribute `never` then lists the transitions that are proved to happen on no orbit from
            that box, and `never_in_part` those that stop once an orbit is in each part.

    Examples:
        >>> found = dynsys.regimes(dynsys.system("henon"), predicates={"right": lambda r: r.x > 0})
        >>> list(dynsys.regime_graph(found))
        ['right', 'other']
    """
    import networkx as nx

    if not isinstance(result, xr.Dataset) or "dominant_cycle" not in result:
        raise InputError("regime_graph takes the result of dynsys.regimes")
    labels, cycle = (
        [str(label) for label in result[name].values] for name in ("label", "dominant_cycle")
    )
    graph = nx.DiGraph(dominant_cycle=" → ".join(cycle))
    for i, label in enumerate(labels):
        names = ("occupancy", "visits", "mean_dwell", "longest_dwell")
        graph.add_node(label, **{name: result[name][i].item() for name in names})
    on_cycle = set(itertools.pairwise(cycle + cycle[:1]))
    for i, j in np.argwhere(result["transitions"].values):
        count, probability = (result[name][i, j].item() for name in ("transitions", "probability"))
        graph.add_edge(
            labels[i],
            labels[j],
            count=count,
            probability=probability,
            dominant=(labels[i], labels[j]) in on_cycle,
        )
    if trap is not None:
        _require_same_start(result, trap)
        graph.graph["never"] = _absences(trap["may_follow"])
        if any(graph.has_edge(*pair) for pair in graph.graph["never"]):
            raise InputError(OTHER_MAP)  # as where one source reads other constants
        graph.graph["never_in_part"] = list(map(_absences, trap["part_may_follow"]))
    return graph


def _absences(may_follow: xr.DataArray) -> list[tuple[str, str]]:
    """A trap does not tell a certified step from any other below the edge."""
    own = [
        BELOW_EDGE if name in BELOW_EDGE else [name] for name in may_follow["label"].values.tolist()
    ]
    absent = np.argwhere(~may_follow.values)
    return [pair for i, j in absent for pair in itertools.product(own[i], own[j])]


def _require_same_start(result: xr.Dataset, trap: xr.Dataset) -> None:
    if not isinstance(trap, xr.Dataset) or "may_follow" not in trap:
        raise InputError("trap must be a result of dynsys.trap that bounds the regimes")
    keys = ("map", "map_source", "loss", "loss_source", "parameters", "data")
    if any(
        result.attrs.get(key) != trap.attrs.get(key) for key in (*keys, "preconditioner_warning")
    ):
        raise InputError(OTHER_MAP)
    if "limit" in trap.attrs:
        raise InputError("the trap is about the rule's limit in t, and not about this run's steps")
    if "predicates" in json.loads(result.attrs["options"]):
        raise InputError("a trap says nothing of your own labels")
    given = json.loads(result.attrs["start"]).values()
    start = np.array([float(exact(entry)) for state in given for entry in np.ravel(state)])
    start = start[: trap.sizes["entry"]]
    if not ((trap["box_low"] <= start) & (start <= trap["box_high"])).all():
        raise InputError("this run starts outside the trap's box")


def as_graphml(result: xr.Dataset) -> bytes:
    import networkx as nx

    buffer = io.BytesIO()
    nx.write_graphml(regime_graph(result), buffer)
    return buffer.getvalue()
