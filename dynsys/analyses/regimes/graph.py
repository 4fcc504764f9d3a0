"""A `regimes` result as a graph."""

import io
import itertools
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynsys.toolkit import InputError

if TYPE_CHECKING:
    import networkx as nx


def regime_graph(result: xr.Dataset) -> "nx.DiGraph":
    """A `regimes` result as a directed graph, with a loop for the steps that stay in a regime.

    Nodes carry `occupancy`, `visits`, `mean_dwell` and `longest_dwell`; edges carry `count`,
    `probability` and whether they are on the `dominant` cycle.

    Args:
        result: What `dynsys.regimes` returned.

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
    return graph


def as_graphml(result: xr.Dataset) -> bytes:
    import networkx as nx

    buffer = io.BytesIO()
    nx.write_graphml(regime_graph(result), buffer)
    return buffer.getvalue()
