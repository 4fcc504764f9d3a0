import networkx as nx
import numpy as np
import pytest
from helpers import adam, said

import dynsys

ALIGNED, MISALIGNED = "supercritical aligned", "supercritical misaligned"


def test_adams_regime_graph():
    found = dynsys.regimes(adam())
    graph = dynsys.regime_graph(found)
    assert isinstance(graph, nx.DiGraph) and found.t[0] == 1 and found.transitions.sum() == 29_999
    assert graph[ALIGNED]["certified contraction"]["count"] == 12 and "feedback loop" in said(found)
    assert sum(edge["probability"] for edge in graph[ALIGNED].values()) == pytest.approx(1)
    assert graph.nodes["certified contraction"]["longest_dwell"] == int(
        (found.w > 1.995735259829).argmax("t")
    )


@pytest.mark.parametrize("seed", range(25))
def test_no_run_goes_from_aligned_to_misaligned_above_the_edge(seed):
    random = np.random.default_rng(seed)
    system = adam(
        random.uniform(0.05, 0.95), 1 - 10 ** random.uniform(-3, 0), eta=10 ** random.uniform(-3, 0)
    )
    assert not dynsys.regime_graph(dynsys.regimes(system, steps=20_000)).has_edge(
        ALIGNED, MISALIGNED
    )


def test_rounding_on_the_edge_makes_no_transitions():
    system = adam(0.2, 0.5)
    assert (dynsys.regimes(system).regime[3000:] == "on the edge").all()
    assert dynsys.trajectory(system).burst_start.max() < 3000


def test_labels_without_a_cone_a_certificate_or_an_optimizer():
    assert list(dynsys.regimes(dynsys.system("gd", eta=2.001), steps=9).label) == ["supercritical"]
    assert "certified contraction" not in dynsys.regimes(dynsys.system("torch-adam")).label
    assert list(dynsys.regimes(dynsys.system("henon")).label) == ["contracting", "expanding"]


def test_a_users_own_predicates():
    found = dynsys.regimes(
        dynsys.system("logistic", r=3.2),
        steps=100,
        init={"x": 0.5},
        predicates={"high": lambda run: run.x > 0.6},
    )
    assert (
        list(found.dominant_cycle) == ["high", "other"]
        and found.transitions.sel(source="high", target="other") == 50
    )
