"""Trapping regions, against runs in plain NumPy, proved cycles and closed forms."""

import networkx as nx
import numpy as np
import pytest
from helpers import adam, proved, said, verified

import dynsys
from dynsys.checks.trapping.grid import Grid
from dynsys.checks.trapping.links import Links
from dynsys.engine.kernels.cell_graphs import potential

WIDE = {"x": (-2, 2), "m": (-2, 2), "v": (0, 4)}


def eps_for(beta1, w_max):
    return (1 - beta1) / (1 + beta1) / w_max


def adams_runs(beta1, beta2, eps, box, steps):
    """From 2,000 starts, on (step, start, entry); and w and the regime after each step."""
    x, m, v = np.random.default_rng(0).uniform(*np.array(list(box.values())).T, (2000, 3)).T
    states = [(x, m, v)]
    for _ in range(steps):
        m, v = beta1 * m + (1 - beta1) * x, beta2 * v + (1 - beta2) * x**2
        x = x - m / (np.sqrt(v) + eps)
        states.append((x, m, v))
    x, m, v = np.array(states[1:]).transpose(1, 0, 2)
    c = (1 - beta1) / (1 + beta1)
    w = c / (np.sqrt(v) + eps)
    above = np.where(x * (x + m / c) < 0, 2, 3)
    return (
        np.array(states).transpose(0, 2, 1),
        w,
        np.select([w < 2 - 1e-10, w < 2 + 1e-10], [0, 1], above),
    )


def parts_holding(found, states):
    """For each run, on (step, run, entry), which parts' bounds hold all of it."""
    low, high = (
        found[name].values[:, None, None] for name in ("part_state_low", "part_state_high")
    )
    return ((low <= states) & (states <= high)).all(axis=(1, 3))


def check_adam(found, beta1, beta2, eps, box):
    states, w, regimes = adams_runs(beta1, beta2, eps, box, 1500)
    assert ((found.state_low.values <= states) & (states <= found.state_high.values)).all()
    assert found.always_low <= w.min() and w.max() <= found.always_high
    assert found.may_follow.values[regimes[:-1], regimes[1:]].all()
    late, means = w[-840:], w[-840:].mean(axis=0)
    fits = parts_holding(found, states[-840:])
    for k in range(found.sizes["part"]):
        part = found.isel(part=k)
        fits[k] &= ((float(part.low) <= late) & (late <= float(part.high))).all(axis=0)
        fits[k] &= (float(part.mean_low) - 0.01 <= means) & (means <= float(part.mean_high) + 0.01)
        fits[k] &= part.part_may_follow.values[regimes[-840:-1], regimes[-839:]].all(axis=0)
    assert fits.any(axis=0).all()


@pytest.fixture(scope="module")
def two_cycle():
    return dynsys.trap(adam(0.2, 0.5, eta=1, eps="1/15"), box=WIDE, budget=6e7)


def test_every_start_ends_on_the_edge_or_at_the_origin(two_cycle):
    check_adam(two_cycle, 0.2, 0.5, 1 / 15, WIDE)
    assert 1.9957 < two_cycle.mean_low[0] <= 2 <= two_cycle.mean_high[0] < 2.004
    assert (two_cycle.low[1:] > 9.9).all() and two_cycle.mean_high.max() >= 10
    assert 3.94 < two_cycle.state_high.sel(entry="x") < 7.06 and verified(two_cycle)
    graph = dynsys.part_graph(two_cycle)
    assert nx.is_directed_acyclic_graph(graph) and graph.has_edge(len(graph) - 1, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("beta1", "beta2", "w_max", "mean", "reach"),
    [(0.5, 0.9, 3, (1.981, 2), (7.43, 13.53)), (0.5, 0.2, 10, (1.079, 1.09904836), (17.75, 38.91))],
)
def test_the_mean_from_every_start(beta1, beta2, w_max, mean, reach):
    eps = eps_for(beta1, w_max)
    system = adam(beta1, beta2, eta=1, eps=eps)
    found = dynsys.trap(system, box=WIDE)
    check_adam(found, beta1, beta2, eps, WIDE)
    assert mean[0] <= found.mean_low.min() <= mean[1] and found.mean_high.max() >= w_max
    assert reach[0] <= found.state_high[0] <= reach[1]
    cycles = dynsys.orbits(system, period=4, box=WIDE)
    for w in cycles.w.values[cycles.proved.values].reshape(-1, 4):
        fits = (found.low <= w.min()) & (w.max() <= found.high)
        assert (fits & (found.mean_low <= w.mean()) & (w.mean() <= found.mean_high)).any()


def test_near_the_four_cycle_no_step_reaches_the_edge():
    system = adam(0.5, 0.2, eta=1, eps=0).starting_at(
        {"x": 0.13224261, "m": 0.17803907, "v": 0.22070205}
    )
    box = {name: (float(z[0]) - 1e-5, float(z[0]) + 1e-5) for name, z in system.start.items()}
    found = dynsys.trap(system, box=box, budget=6e7)
    assert 0.704 < found.low.min() <= 0.70953785 and 1.38253212 <= found.high.max() < 1.401
    assert 1.0444 < found.mean_low.min() <= 1.04603499 <= found.mean_high.max() < 1.0479
    graph = dynsys.regime_graph(dynsys.regimes(system, steps=100), found)
    assert ("subcritical", "supercritical aligned") in graph.graph["never"]
    assert not set(graph.edges) & set(graph.graph["never"])
    with pytest.raises(dynsys.InputError, match="outside the trap's box"):
        dynsys.regime_graph(dynsys.regimes(system, steps=9, init={"x": 1}), found)
    with pytest.raises(dynsys.InputError, match="another map"):
        dynsys.regime_graph(dynsys.regimes(system.with_parameters({"eta": 2}), steps=9), found)


def test_henons_bounds_hold_its_cycles_and_its_regimes():
    henon = dynsys.system("henon")
    found = dynsys.trap(henon, budget=2e7)
    assert -1.3 < found.state_low[0] <= -1.2846 and 1.2729 <= found.state_high[0] < 1.278
    cycles = dynsys.orbits(henon, period=12, box={"x": (-1.1, 1.3), "y": (-0.33, 0.4)})
    means = cycles.x.mean("step")
    assert 0.08 < found.mean_low.min() <= means.min() and 0.63135 <= found.mean_high.max() < 0.632
    run = dynsys.regimes(henon, init=dict(zip("xy", found.box_low.values + 1e-6)))
    graph = dynsys.regime_graph(run, found)
    assert graph.graph["never"] and not set(graph.edges) & set(graph.graph["never"])


def test_the_logistic_maps_cycles_in_closed_form():
    found = dynsys.trap(dynsys.system("logistic", r=3.2), box={"x": (0.1, 0.9)}, budget=1e6)
    truth = np.array([4.2 / 6.4, 1 - 1 / 3.2])
    assert (found.mean_low <= truth).all() and (truth <= found.mean_high).all()
    assert np.allclose(found.mean_low, truth, atol=1e-3) and found.quantity == "x"
    assert list(dynsys.part_graph(found).edges) == [(1, 0)]


@pytest.mark.parametrize("seed", range(6))
def test_random_maps_with_kinks_and_jumps(seed):
    a, b, c = np.random.default_rng(seed).uniform(-1.5, 1.5, 3).round(2)

    def step(x, y):
        return np.sin(a * x + y) + b * np.tanh(abs(y)), 0.4 * y + np.where(x > 0.1, c, np.cos(x))

    system = dynsys.system(dynsys.discrete_map(x=0, y=0)(step))
    found = dynsys.trap(system, box={"x": (-1, 1), "y": (-1, 1)}, budget=2e6)
    states = [np.random.default_rng(0).uniform(-1, 1, (2, 200))]
    for _ in range(1000):
        states.append(np.array(step(*states[-1])))
    states = np.array(states).transpose(0, 2, 1)
    assert ((found.state_low.values <= states) & (states <= found.state_high.values)).all()
    means = states[500:, :, 0].mean(axis=0)
    low, high = (found[name].values[:, None] for name in ("mean_low", "mean_high"))
    fits = parts_holding(found, states[500:]) & (low - 0.02 <= means) & (means <= high + 0.02)
    assert fits.any(axis=0).all() and verified(found)


def test_w_on_a_loss_of_ones_own_and_a_state_that_never_falls():
    wells = dynsys.trap(
        dynsys.system("gd", loss="double-well", eta=0.3), box={"x": "-2:2"}, budget=1e6
    )
    assert np.allclose(wells.mean_low, [-0.3, 0.6, 0.6], atol=1e-3)
    assert set(dynsys.part_graph(wells).edges) == {(0, 1), (0, 2)}

    @dynsys.optimizer(peak=0)
    def by_peak(grad, x, peak):
        peak = np.maximum(peak, abs(grad(x)))
        return x - 0.5 * grad(x) / dynsys.preconditioner(1 + peak), peak

    found = dynsys.trap(dynsys.system(by_peak), box={"x": (-1, 1)}, budget=2e6)
    assert 0.2 < found.always_low <= 0.25 and 0.5 <= found.always_high < 0.501


@pytest.mark.parametrize("matrix", [[[2, 1], [1, 3]], np.diag([1, 3, 2]), np.eye(3) + 0.5])
def test_w_in_several_dimensions(matrix):
    found = dynsys.trap(
        dynsys.system("gd", curvature=matrix, eta=0.3), box={"x": (-1, 1)}, budget=1e7
    )
    w = 0.3 * np.linalg.eigvalsh(matrix)[-1]
    assert found.always_low - 1e-15 <= w and found.always_high == pytest.approx(w)


def test_a_state_named_w_and_a_box_of_one_float():
    rule = dynsys.optimizer(lambda grad, w: w - 0.5 * grad(w))
    found = dynsys.trap(dynsys.system(rule), box={"w": (0, 5e-324)}, budget=1e6)
    assert "mean of 2S/S* lies in [0.49999, 0.50001]" in proved(found)


def test_a_trap_of_the_same_source_with_other_constants_is_refused():
    def descent(curvature):
        return dynsys.system("gd", loss=dynsys.loss(lambda x: curvature * x @ x / 2), eta=1)

    found = dynsys.trap(descent(0.5), box={"x": (-1, 1)}, budget=1e6)
    with pytest.raises(dynsys.InputError, match="another map"):
        dynsys.regime_graph(dynsys.regimes(descent(2.01), steps=9), found)


def test_each_claim_about_a_rule_in_t_is_about_its_limit():
    found = dynsys.trap(dynsys.system("torch-adam", lr=1, betas=(0.2, 0.5), eps=0.1), budget=2e7)
    claims = [text for basis, text in dynsys.findings(found) if basis == "proved"]
    assert claims and all("limit for large t" in text for text in claims)


def test_what_is_not_trapped_is_unknown():
    found = dynsys.trap(dynsys.system("henon"), box={"x": (-2, 2), "y": (-2, 2)})
    assert found.verdict == "unknown" and "passes 1e+100" in said(found) and not proved(found)
    found = dynsys.trap(adam(0.5, 0.9, eta=1, eps=0.1), box=WIDE, budget=1e5)
    assert found.verdict == "unknown" and "budget" in said(found) and dynsys.plot(found)


@pytest.mark.parametrize(
    ("system", "options", "cause"),
    [
        (adam(eps=0), {"box": WIDE}, "reaches x = 0, m = -2, v = 0, where the step may have no"),
        (dynsys.system("gd", loss="mlp"), {}, "49 entries, which is too large for boxes"),
        (dynsys.system("gd", noise=0.1), {}, "deterministic"),
        (dynsys.system("gd", eta=3), {}, "diverged"),
        (dynsys.system("gd"), {"box": {"y": (0, 1)}}, "unknown state"),
        (dynsys.system(dynsys.discrete_map(x=0)(lambda x, *, t: x + 1 / t)), {}, "dies out"),
        (
            dynsys.system(dynsys.optimizer(z=lambda x: x)(lambda grad, x, z: (z - grad(x), x))),
            {"box": {"x": (0, 1)}},
            "z starts from a state in the box",
        ),
        (dynsys.system("gd"), {"budget": 5}, "at least"),
    ],
)
def test_a_message_names_the_cause(system, options, cause):
    with pytest.raises(dynsys.DynsysError, match=cause):
        dynsys.trap(system, **options)


def test_the_command_stores_a_proof(cli, folder):
    options = "-a trap --set trap.box=x=0.1:0.9 --set trap.budget=1e6"
    assert cli(f"analyze --map logistic -p r=3.2 {options} --out out").exit_code == 0
    assert (
        cli("verify out").exit_code == 0 and len(nx.read_graphml(folder / "out/trap.graphml")) == 2
    )


def test_damaged_evidence_is_rejected():
    found = dynsys.trap(dynsys.system("henon", a=1), budget=1e6)
    wells = dynsys.trap(dynsys.system("gd", loss="double-well"), box={"x": (-2, 2)}, budget=1e6)

    def changed(result, **changes):
        made = {name: result[name].copy(data=value) for name, value in changes.items()}
        return dynsys.trap.summarised(result.assign(made))

    assert verified(changed(found)) and verified(changed(wells))
    middle = found.sizes["cell"] // 2
    for damaged in (
        found.drop_isel(cell=middle),
        changed(found, potentials=0 * found.potentials.values),
        changed(found, edges=1.5 * found.edges.values),
        changed(found, mean_low=found.mean_low.values + 1e-6),
        changed(found, state_high=found.state_high.values - 1e-6),
        changed(found, box_high=found.box_high.values + 3),
        changed(found, may_follow=np.zeros((3, 3), bool)),
        changed(wells, may_lead=np.zeros((3, 3), bool)),
        changed(wells.isel(part=[1, 2], to=[1, 2])),
        changed(wells, state_high=wells.state_high.values * (1 - 1e-13)),
        wells.assign(may_lead=(("to", "part"), wells.may_lead.values)),
        wells.assign_coords(part=[2, 1, 0]),
        changed(wells.assign(scope="Also for every other loss.")),
        changed(wells.isel(found=[0, 1])),
        found.assign_attrs(graph=dynsys.trap(dynsys.system("henon"), budget=1e6).graph),
    ):
        assert not verified(damaged)


def test_a_result_must_say_that_it_is_about_a_whole_period():
    alternating = dynsys.discrete_map(x=0.3)(lambda x, *, t: x / 2 + np.where(t % 2, 3, 0))
    found = dynsys.trap(dynsys.system(alternating), box={"x": (1, 3)}, budget=1e6)
    assert verified(found)
    del found.attrs["limit_period"]
    assert not verified(dynsys.trap.summarised(found))


@pytest.mark.parametrize("seed", range(5))
def test_links_and_potentials_against_networkx(seed):
    random = np.random.default_rng(seed)
    grid = Grid((np.arange(7.0), np.arange(6.0)), (0, 0))
    keys = np.sort(random.choice(30, 24, replace=False))
    places = np.array(grid.indices(keys))
    first = places[:, random.integers(24, size=24)]
    spans = np.array(
        [first, np.minimum(first + random.integers(2, size=(2, 24)), [[5], [4]])], np.int32
    )
    inside = (spans[0][..., None] <= places[:, None]) & (places[:, None] <= spans[1][..., None])
    graph = nx.DiGraph(inside.all(axis=0))
    links = Links.of(grid, spans, keys)
    labels, _ = links.components()
    groups = {frozenset(np.flatnonzero(labels == label).tolist()) for label in labels}
    assert groups == set(map(frozenset, nx.strongly_connected_components(graph)))
    reached = links.reached(labels, 1 << np.arange(labels.max() + 1))
    for cell in graph:
        others = {labels[other] for other in nx.descendants(graph, cell)} - {labels[cell]}
        assert reached[labels[cell]] == sum(1 << int(label) for label in others)

    costs = random.normal(size=24)
    values = potential(links.offsets, links.starts, links.stops, costs, 100)
    least = (costs + links.over_successors(np.minimum, values) - values).min()
    truth = min(costs[cycle].mean() for cycle in nx.simple_cycles(graph))
    assert least == pytest.approx(truth, abs=1e-4)
