"""The parts of a `trap` result as a graph."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynsys.toolkit import InputError

if TYPE_CHECKING:
    import networkx as nx

CARRIED = ("low", "high", "mean_low", "mean_high", "cells")


def part_graph(result: xr.Dataset) -> "nx.DiGraph":
    """The parts in which orbits can end, with an edge wherever an orbit may go from one to another.

    The lack of an edge is proved; an edge is not. Nodes carry `low`, `high`, `mean_low`,
    `mean_high` and `cells`. If nothing was proved, the graph is empty.

    Args:
        result: What `dynsys.trap` returned.

    Examples:
        >>> found = dynsys.trap(dynsys.system("logistic", r=3.2), box={"x": (0.1, 0.9)}, budget=1e6)
        >>> list(dynsys.part_graph(found).edges)  # from the fixed point to the 2-cycle
        [(1, 0)]
    """
    import networkx as nx

    if not isinstance(result, xr.Dataset) or "box_low" not in result or result["verdict"].ndim:
        raise InputError("part_graph takes the result of one call of dynsys.trap")
    graph = nx.DiGraph(quantity=result["quantity"].item())
    for part in range(result.sizes.get("part", 0)):
        graph.add_node(part, **{name: result[name][part].item() for name in CARRIED})
    if "may_lead" in result:
        graph.add_edges_from(np.argwhere(result["may_lead"].values).tolist())
    return graph


def as_graphml(result: xr.Dataset) -> str:
    import networkx as nx

    return "\n".join(nx.generate_graphml(part_graph(result)))
