"""The groups of a state's entries that never feed into each other."""

from collections.abc import Sequence

from dynsys.engine.tracing.expressions import below
from dynsys.engine.tracing.symbols import Symbolic, node_of


def groups_of(z: Sequence[Symbolic], following: Sequence[Symbolic]) -> list[list[int]]:
    """For a step from `z` to `following`, in the order of their first entries."""
    import networkx  # slow to import

    outputs = list(map(node_of, following))
    source = {node_of(state): entry for entry, state in enumerate(z)}  # one that it depends on
    links = set()
    for node in below(outputs):
        first = source.get(node.a, source.get(node.b))
        if first is not None:
            source[node] = first
            links.add((first, source.get(node.b, first)))
    links.update((entry, source.get(node, entry)) for entry, node in enumerate(outputs))
    return sorted(map(sorted, networkx.connected_components(networkx.Graph(list(links)))))
