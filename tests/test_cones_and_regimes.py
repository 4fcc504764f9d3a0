import networkx as nx
import numpy as np
import pytest
from helpers import adam, said

import dynsys

ALIGNED, MISALIGNED = "supercritical aligned", "supercritical misaligned"


def test_adams_cone_is_the_papers_through_the_dip():
    found, run = dynsys.cones(adam()), dynsys.trajectory(adam())
    np.testing.assert_allclose(
        found.slope[:9000], -(1 + 19 * run.m / run.x)[:9000], rtol=1e-9, atol=1e-12
    )
    assert found.invariant and found.tested_steps > 2000 and found.violations == 0
    assert (found.aligned ^ found.misaligned).all()
    w = float(run.w[19_001])
    assert found.survival_low[19_000] == pytest.approx((w - 2) / (0.9 * (w - 1)))
    assert found.survival_high[19_000] == pytest.approx((w - 1) / (0.9 * w))
    assert found.expansion[19_001] > w - 1


def test_the_cone_does_not_depend_on_units_or_on_where_the_minimum_is():
    plain = dynsys.cones(adam(eps=0), steps=20_000)
    for other in (adam(eps=0, curvature=7), adam(eps=0, center=1), adam(eps=0, spectrum=[1, 1])):
        assert (dynsys.cones(other, steps=20_000).aligned == plain.aligned)[1:].all()


def test_other_rules_get_their_own_cone_or_none():
    assert list(dynsys.cones(dynsys.system("heavy-ball", eta=4), steps=5).covector) == [1, 1.9]
    nadam = dynsys.cones(dynsys.system("nadam"), steps=5)
    assert not nadam.invariant and nadam.invariant_from == pytest.approx(3.12, abs=0.01)
    for name in ("gd", "rmsprop", "lion", "henon"):
        with pytest.raises(dynsys.NotApplicable):
            dynsys.cones(dynsys.system(name))


def test_cones_follow_the_top_eigenvector():
    system = dynsys.system("heavy-ball", eta=1, matrix=[[3, 1], [1, 3]])
    found = dynsys.cones(system, steps=30, init={"x": [1, -0.5]})
    along = dynsys.cones(dynsys.system("heavy-ball", eta=1, curvature=4), steps=30)
    np.testing.assert_allclose(found.slope[1:], along.slope[1:], rtol=1e-9)


def test_shooting():
    found = dynsys.cones(
        adam(0.5, 0.9, eta=1, eps="1/12"), shoot=True, init={"x": 0.04, "v": 0.0025}
    )
    assert found.persistent_slope == "1.013062327028297734122225240032833322344"
    assert found.sizes["t"] == 201 and found.misaligned.all()
    assert (found.log10_abs_x <= np.log10(0.04) - found.t * np.log10(1.5) + 1e-12).all()
    assert found.x[12] == pytest.approx(1.9758691752555299e-10, rel=1e-13)
    low, high = found.survival_interval[:10].values.astype(float).T
    assert (
        (np.diff(low) > 0).all()
        and (np.diff(high) < 0).all()
        and low[-1] < 1.0130623270283 < high[-1]
    )


def test_shooting_heavy_ball_finds_its_stable_eigenvector():
    found = dynsys.cones(dynsys.system("heavy-ball", eta=4), shoot=True, digits=300, steps=20)
    assert found.persistent_slope == "0.2" + "6" * 298 + "7"


def test_shooting_needs_a_supercritical_start():
    with pytest.raises(dynsys.NotApplicable, match="supercritical start"):
        dynsys.cones(adam(), shoot=True)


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


@pytest.mark.parametrize(
    ("system", "init", "theorem", "expected"),
    [
        (adam(0, 0.99, eta=1, eps=0.01), {"v": 4}, "Theorem D.1", [270, 271, 271]),
        (
            dynsys.system("rmsprop", eta=1, eps=0.01),
            {"x": 1e-6, "v": 0.2},
            "Theorem D.2",
            [44, 152, 154],
        ),
    ],
)
def test_passage_times_beside_their_bounds(system, init, theorem, expected):
    first = dynsys.passages(system, steps=500, init=init).isel(passage=0)
    assert first.theorem == theorem and [first.wait, first.implicit_bound, first.bound] == expected


def test_the_loose_bound_of_corollary_e2():
    found = dynsys.passages(
        adam(eta=1, eps="1/190"),
        steps=4000,
        init={"x": 0.1, "v": 0.01},
        level="1.8927880999138886481",
    )
    assert (found.wait[0], found.bound[0]) == (2985, 29_271_101)
