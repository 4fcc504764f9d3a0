import numpy as np
import pytest
import xarray as xr
from helpers import adam, renamed_adam, without_floats

import dynsys
from dynsys.engine.kernels import ensembles
from dynsys.sweeps.grid import axis_values

OF_W = ["w_mean", "w_trough", "w_peak", "supercritical", "crossings", "burst", "loss"]


@pytest.mark.parametrize(
    ("system", "over"),
    [
        (adam(), {"beta1": [0, 0.5, 0.9], "beta2": [0.2, 0.9, 0.999]}),
        (adam(), {"eps": [0, 1e-8, 1e-3], "x": [0.5, 1]}),
        (adam(eps=1e-3), {"x": [1e-170, 1]}),
        (dynsys.system("torch-adam"), {"weight_decay": [0, 0.5], "beta2": [0.9, 0.999]}),
        (dynsys.system("adamw", eta=0.001), {"weight_decay": [0, 3], "curvature": [0.5, 2]}),
        (dynsys.system("torch-sgd", dampening=0.5), {"momentum": [0, 0.5], "eta": [0.1, 1.9]}),
        (dynsys.system(renamed_adam, loss="rosenbrock"), {"rate": [0.01], "here[1]": [0, 1]}),
        (adam(0.3, 0.9, matrix=[[3, 1, 1], [1, 2, 0], [1, 0, 1]]), {"eta": [0.01, 0.1]}),
        (adam(spectrum=[1, 3]), {"curvature[1]": [2]}),
    ],
)
def test_a_cell_equals_the_single_run(system, over):
    steps = 21_000 if system.dimension == 1 else 3000
    found = dynsys.sweep(system, over, OF_W, steps=steps)
    assert found.status.dims == tuple(over) and (found.status == "ok").all()
    for index in np.ndindex(found.status.shape):
        cell, single = found[dict(zip(over, index))], system
        for name in over:
            base, value = name.partition("[")[0], float(cell[name])
            if "[" in name:
                value = [float(single.start[base][0]) if base in single.start else 1, value]
            single = (
                single.starting_at({base: value})
                if base in single.start
                else single.with_parameters({base: value})
            )
        run = dynsys.trajectory(single, steps=steps)
        w, first = run.w[1:], run.pad(burst=(0, 1))
        expected = [
            w.mean(),
            w.min(),
            w.max(),
            (w > 2 + 1e-10).mean(),
            run.sizes["burst"],
            first.burst_start[0],
            first.burst_end[0],
            first.burst_peak[0],
            run.loss[-1],
        ]
        # A single run that needs more digits gets them, and a cell does not.
        tolerance = 1e-11 if "float64" in run.attrs["arithmetic"] else 1e-5
        np.testing.assert_allclose(
            [cell[name] for name in found if name != "status"], expected, rtol=tolerance
        )


@dynsys.discrete_map(x=1, y=1)
def kicked(x, y, *, t, a=0.5):
    return a * x + np.where(t % 1000 == 999, 1, 0), 0.7 * y


@dynsys.discrete_map(x=0.5, size=0)
def feels_its_dip(x, size, *, a=0.5):
    return a * x, size + np.log(abs(x))


@pytest.mark.parametrize(
    "rule",
    [
        kicked,
        feels_its_dip,
        dynsys.discrete_map(x=0.9)(lambda x, *, a=0.5: a * x * x),
        dynsys.discrete_map(x=1, y=0)(lambda x, y, *, a=0.5: (a * x, np.sqrt(x) + y / 9)),
    ],
)
def test_rescaling_never_changes_a_result(rule, monkeypatch):
    def run():
        last = list(dynsys.system(rule).start)[-1]
        observed = {"size": (lambda size: size) if last == "size" else (lambda x: np.log(abs(x)))}
        return dynsys.sweep(
            dynsys.system(rule),
            {"a": [0.1, 0.5, 0.9]},
            ["last", "exponent", observed],
            steps=3005,
            keep=3,
        )

    rescaled = run()
    without_floats(monkeypatch)
    xr.testing.assert_allclose(run(), rescaled, rtol=1e-13, atol=0)


def test_dips_are_rescaled_rather_than_run_again(monkeypatch):
    monkeypatch.setattr(ensembles, "iterate", None)
    found = dynsys.sweep(adam(), {"beta1": [0.5, 0.9]}, ["burst_end", "exponent"], steps=30_000)
    assert list(found.burst_end) == [17241, 19832]


def test_transitions_equal_the_single_runs():
    for system in (adam(0.7, 0.95), dynsys.system("henon")):
        single = dynsys.regimes(system, steps=1000).transitions
        merged = [
            name.replace("certified contraction", "subcritical") for name in single.source.values
        ]
        single = (
            single.assign_coords(source=merged, target=merged)
            .groupby("source")
            .sum()
            .groupby("target")
            .sum()
        )
        cell = dynsys.sweep(
            system, {"x": [float(system.state[0])]}, "transitions", steps=1000
        ).transitions[0]
        assert cell.sum() == 999 and (cell == single).all()


def test_a_failed_cell_spoils_no_other():
    found = dynsys.sweep(
        dynsys.system("logistic"), {"r": [3.2, 4.5]}, ["exponent", "period", "behaviour"]
    )
    assert list(found.status) == ["ok", "diverged"] and list(found.behaviour) == [
        "periodic",
        "diverged",
    ]
    np.testing.assert_allclose(found.exponent, [-0.916291, np.nan], atol=1e-6)
    np.testing.assert_array_equal(found.period, [2, np.nan])
    assert list(dynsys.sweep(adam(eps=0), {"x": [0, 1]}, "w_mean", steps=50).status) == [
        "undefined",
        "ok",
    ]


def test_a_diagram_has_no_warm_starts():
    found = dynsys.sweep(dynsys.system("logistic"), {"r": [0.5, 3.2]}, "last", keep=2)
    assert sorted(found["last"][1]) == pytest.approx([0.5130445, 0.7994555])


@pytest.mark.parametrize(
    ("system", "name", "values", "steps", "expected"),
    [
        (
            dynsys.system("logistic"),
            "r",
            [0.5, 2.8, 3, 3.5, 3.84, 3.9],
            10_000,
            "converged converged undecided periodic periodic chaotic",
        ),
        (dynsys.system("delayed-logistic"), "r", [1.9, 2.1], 10_000, "converged quasiperiodic"),
        (
            dynsys.system("gd"),
            "eta",
            [1e-13, 1, 1.9, 2, 2.0001, 2.01],
            10_000,
            "undecided converged converged periodic undecided diverged",
        ),
        (adam(), "beta1", [0, 0.5, 0.9], 12_000, "undecided undecided undecided"),
        (adam(), "eps", [1e-8, 1e-3], 40_000, "bursting converged"),
        (adam(0.5, 0.2, eta=1), "eps", [0], 10_000, "periodic"),
        (dynsys.system("amsgrad"), "eta", [0.01], 10_000, "converged"),
        (dynsys.system("heavy-ball", loss="rosenbrock"), "eta", [1e-3], 20_000, "converged"),
    ],
)
def test_behaviour(system, name, values, steps, expected):
    assert (
        list(dynsys.sweep(system, {name: values}, "behaviour", steps=steps).behaviour)
        == expected.split()
    )


def test_a_cell_held_by_rounding_is_stalled_and_never_converged():
    for steps, status in ((12_000, "ok"), (30_000, "stalled")):
        found = dynsys.sweep(
            adam(center=1), {"beta1": [0.5, 0.9]}, ["behaviour", "w_mean"], steps=steps
        )
        assert (found.status == status).all() and (found.behaviour == "undecided").all()


def test_a_burst_that_rounding_seeds_is_stalled():
    assert (
        dynsys.sweep(adam(loss="rosenbrock"), {"eta": [0.01]}, "w_peak", steps=21_000).status
        == "stalled"
    )


def test_a_transient_and_an_observable():
    def excess(x, w, eta):
        return abs(x) * w / eta

    found = dynsys.sweep(
        adam(0.2, 0.5, eps=0), {"eta": [0.1, 1]}, ["w_trough", excess], transient=2000, steps=100
    )
    np.testing.assert_allclose([found.w_trough, found.excess], [[2, 2], [2 / 3, 2 / 3]])


def test_an_observable_gets_the_rules_parameter_where_the_loss_has_one_of_that_name():
    @dynsys.loss(x0=1.0)
    def bowl(x, *, eta=3, beta1=4, beta2=5, eps=6, depth=7):
        return (eta + beta1 + beta2 + eps + depth) * np.sum(x**2)

    def total(eta, beta1, beta2, eps, depth):
        return eta + beta1 + beta2 + eps + depth

    system = dynsys.system("adam", loss=bowl, beta1=0.5, beta2=0.75, eps=0.25)
    found = dynsys.sweep(system, {"eta": [0.1, 0.2]}, [total], steps=10)
    np.testing.assert_allclose(found.total, [8.6, 8.7])


def test_results_do_not_depend_on_threads_or_chunks():
    def run(**options):
        return dynsys.sweep(
            adam(),
            {"beta1": "0:0.95:23", "beta2": "0.5:0.999:11:log1m"},
            ["behaviour", "exponent"],
            steps=4000,
            **options,
        )

    xr.testing.assert_identical(run(threads=1, chunk=7), run(threads=3))


def test_axes():
    assert list(axis_values("0.1:0.5:5", "a")) == [0.1, 0.2, 0.3, 0.4, 0.5]
    assert list(axis_values("1e-3:1e-1:3:log", "a")) == pytest.approx([1e-3, 1e-2, 1e-1])
    assert list(axis_values("0.9:0.999:3:log1m", "a")) == pytest.approx([0.9, 0.99, 0.999])
    assert list(axis_values("0.5, 1/4", "a")) == [0.5, 0.25]
