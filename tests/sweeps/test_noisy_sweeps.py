"""Sweeps and scans over seeds, noise and batch sizes, against single runs and known answers."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import dynsys
from dynsys.sweeps.presentation import SWEEP


@dynsys.loss(x0=1.0, data=[0.5, 1, 1.5, 5])
def mixed(x, row):
    return row * np.sum(x**2) / 2


@dynsys.loss(x0=[0.5, -0.5], data=np.random.default_rng(0).normal(size=(20_000, 2)))
def bent(x, row, *, lean=0.1):
    return np.log(np.cosh(row @ x - lean))


@dynsys.discrete_map(x=0.1)
def kicked(x, *, r=3.2, sigma=0.0):
    return r * x * (1 - x) + sigma * (dynsys.uniform() - 0.5)


CASES = {
    "noise": ("adam", {}, {"noise": [0, 1e-3], "noise_seed": [0, 1, 77]}),
    "with": ("heavy-ball", {"loss": mixed}, {"batch_size": [1, 2, 3, 6], "noise_seed": [0, 5]}),
    "without": (
        "gd",
        {"loss": "least-squares", "rows": 6, "replacement": False},
        {"batch_size": [1, 3, 6], "eta": [0.1, 0.07]},
    ),
    "own": (kicked, {}, {"sigma": [0, 0.01], "noise_seed": [3, 4]}),
    "many rows": ("gd", {"loss": bent, "batch_size": 2}, {"lean": [0, 0.3], "noise_seed": [0, 1]}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_cell_is_the_single_run_to_the_bit(case):
    rule, given, over = CASES[case]
    system = dynsys.system(rule, **given)
    measures = ["last", "loss"] if system.is_optimizer else ["last"]
    found = dynsys.sweep(system, over, measures, steps=50, keep=5, init={"t": 3})
    split = dynsys.sweep(system, over, measures, steps=50, keep=5, init={"t": 3}, chunk=1)
    assert np.array_equal(found["last"], split["last"])
    for place in np.ndindex(found.status.shape):
        cell = {name: values[k] for (name, values), k in zip(over.items(), place)}
        run = dynsys.trajectory(dynsys.system(rule, **given | cell), steps=50, init={"t": 3})
        assert np.array_equal(found["last"][place], run.x.values.reshape(51, -1)[-5:, 0])
        if system.is_optimizer:
            assert found["loss"][place] == pytest.approx(run.loss[-1].item(), rel=1e-12)


def test_a_dip_below_float64_keeps_its_draws():
    system = dynsys.system("gd", loss=mixed, eta=0.3, batch_size=1)

    def depth(x):
        return np.log(abs(x))

    found = dynsys.sweep(system, {"noise_seed": [0, 1]}, depth, transient=2999, steps=1)
    size = dynsys.trajectory(system, steps=3000).log10_abs_x[-1].item()
    assert size < -400 and found.depth[0] == pytest.approx(size * np.log(10), rel=1e-12)


def test_a_scan_varies_what_a_sweep_does():
    system = dynsys.system("gd", loss=mixed, eta=0.3)
    over = {"batch_size": [1, 2], "replacement": [True, False], "noise_seed": [0, 9]}
    found = dynsys.scan(dynsys.exponents, system, over, measure="exponent", steps=100, workers=1)
    cell = system.with_parameters({"batch_size": 2, "replacement": False, "noise_seed": 9})
    assert found.exponent.values[1, 1, 1] == dynsys.exponents(cell, steps=100).exponent.item()


def test_w_finds_the_level_of_its_noise():
    over = {"noise": [2e-6, 1e-5, 1e-4, 1e-3], "noise_seed": range(16)}
    found = dynsys.sweep(dynsys.system("adam"), over, "w_mean")
    levels = found.w_mean.mean("noise_seed").values
    assert levels == pytest.approx([1.8253, 1.0858, 0.26627, 0.04408], rel=0.01)
    ax = Figure().subplots()
    SWEEP.panels_of(found)[0].draw(found, ax)
    assert ax.lines[0].get_ydata() == pytest.approx(levels) and len(ax.collections) == 1


def test_noise_ends_adams_bursts():
    over = {"noise": 9.33e-7 * np.array([0, 0.5, 1, 2]), "noise_seed": range(16)}
    found = dynsys.sweep(
        dynsys.system("adam"), over, "supercritical", transient=50_000, steps=200_000
    )
    shares = found.supercritical.mean("noise_seed").values
    assert (shares >= [0.17, 0.07, 0.001, 0]).all() and (shares <= [0.2, 0.14, 0.008, 1e-5]).all()


def test_adam_climbs_in_reddis_counterexample():
    @dynsys.loss(x0=0.0, data=[1010] + [-10] * 99)
    def reddi(x, row):
        return row * np.sum(x)

    system = dynsys.system("adam", loss=reddi, batch_size=1, eta=1, eps=0)
    over = {"beta2": [0.99, 0.999, 0.9999], "noise_seed": range(64)}
    found = dynsys.sweep(system, over, "last", transient=100_000, steps=1, keep=1)
    later = dynsys.sweep(system, over, "last", transient=700_000, steps=1, keep=1)
    drift = (later["last"] - found["last"]).mean("noise_seed").values[:, 0] / 600_000
    assert drift == pytest.approx([0.05913896, 0.00297105, -0.00148114], abs=8e-4)


def test_behaviours_stay_true_under_noise():
    def behaviours(system, over):
        found = dynsys.sweep(system, over, "behaviour", steps=3000)
        assert set(found.status.values.flat) <= {"ok", "diverged"}
        return found.behaviour.values.ravel().tolist()

    assert behaviours(dynsys.system(kicked), {"sigma": [0, 1e-3]}) == ["periodic", "noisy"]
    assert behaviours(dynsys.system("gd"), {"noise": [0, 1e-3]}) == ["converged", "noisy"]
    # Single steps expand at 0.8, and almost every run converges.
    sgd = dynsys.system("gd", loss=mixed, batch_size=1)
    assert behaviours(sgd, {"eta": [0.8, 3]}) == ["converged", "diverged"]
    # This one rests in a dip, from which it will burst.
    adam = dynsys.system("adam", loss=mixed, batch_size=2, eta=0.01)
    assert behaviours(adam, {"eps": [1e-8, 1]}) == ["noisy", "converged"]
    # It often comes back to where it was, which is no cycle and no stall.
    coin = dynsys.discrete_map(x=0.0)(lambda x: (x + (dynsys.uniform() < 0.5)) % 2)
    assert set(behaviours(dynsys.system(coin), {"noise_seed": range(40)})) <= {"noisy", "bursting"}


@pytest.mark.parametrize(
    ("over", "message"),
    [
        ({"noise": [-1, 1]}, "must lie in"),
        ({"noise_seed": "0:1:3"}, "whole number"),
        ({"batch_size": [1, 5]}, "at most the data's 4 rows"),
        ({"replacement": [0, 1]}, "scan"),
    ],
)
def test_a_bad_axis_is_refused(over, message):
    with pytest.raises(dynsys.InputError, match=message):
        dynsys.sweep(dynsys.system("gd", loss=mixed, replacement=False), over, "loss", steps=5)


def test_a_cell_that_is_blowing_up_is_not_merely_noisy():
    system = dynsys.system("heavy-ball", loss="least-squares", batch_size=1)
    over = {"eta": [0.01, 0.08], "noise_seed": range(8)}
    found = dynsys.sweep(system, over, ["loss", "behaviour"], steps=2000)
    assert (found.behaviour[0] == "noisy").all() and (found.loss[1] > 1e10).sum() > 4
    assert not ((found.behaviour == "noisy") & (found.loss > 1e10)).any()
    assert "log" in [ax.get_yscale() for ax in dynsys.plot(found).axes]
