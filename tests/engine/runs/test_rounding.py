"""Runs whose findings rounding would decide get more digits; such cells of a sweep are marked."""

import threading

import mpmath
import numpy as np
import pytest
from flint import arb
from helpers import adam, descent, said

import dynsys
from dynsys.engine.arithmetic.balls import balls, precision
from dynsys.engine.kernels.matrix_products import matrix_products
from dynsys.engine.kernels.precise_step import precise_step
from dynsys.engine.tracing.powers import with_shared_powers
from dynsys.engine.tracing.tracer import trace

ROTATED = {"matrix": [[5.05, 4.95], [4.95, 5.05]]}
tent = dynsys.discrete_map(x=0.3)(lambda x, *, slope=2: slope * np.minimum(x, 1 - x))


def normalised_descent(eta):
    return dynsys.system(descent(lambda g: eta * g / dynsys.preconditioner(np.linalg.norm(g))))


def test_the_main_job_follows_the_true_orbit_to_its_end():
    run = dynsys.trajectory(adam())
    assert run.status == "ok" and run.trusted_step == 30_000
    assert (run.sizes["burst"], run.burst_start[-1]) == (12, 29496)
    assert float(run.loss[-1]) == pytest.approx(4.2069e-30, rel=2e-5)
    cell = dynsys.sweep(adam(), {"eta": [0.001]}, "crossings", steps=30_000)
    assert cell.status == "sensitive"


def test_a_direction_that_hides_below_the_rounding_of_another():
    system = adam(**ROTATED).starting_at({"x": [1, 0.3]})
    run = dynsys.trajectory(system, steps=19_000)
    assert run.status == "ok" and run.burst_end[0] == 18290
    assert float(run.burst_peak[0]) == pytest.approx(3.17031, abs=1e-5)
    assert dynsys.sweep(system, {"eta": [0.001]}, "burst", steps=19_000).status != "ok"


def test_the_tent_map_does_not_collapse():
    assert dynsys.trajectory(dynsys.system(tent), steps=200).x[200] == 0.8
    cells = dynsys.sweep(dynsys.system(tent), {"slope": [0.5, 1.9, 2]}, "behaviour")
    assert list(cells.status) == ["ok", "ok", "stalled"]


def test_ten_steps_of_a_tenth_land_on_0():
    run = dynsys.trajectory(normalised_descent(0.1), steps=100)
    assert run.status == "undefined" and run.last_step == 10 and run.x[10] == 0


def test_a_chaotic_run_says_how_far_it_can_be_trusted():
    run = dynsys.trajectory(dynsys.system("logistic", r=3.9), steps=5000, init={"x": 0.3})
    last = int(run.trusted_step)
    with mpmath.workdps(60):
        x = mpmath.mpf("0.3")
        for _ in range(last):
            x = mpmath.mpf("3.9") * x * (1 - x)
    assert run.status == "ok" and run.chaotic and 20 < last < 100 and str(last) in said(run)
    assert float(run.x[last]) == pytest.approx(float(x), rel=1e-4)


def test_digits_that_are_asked_for_are_kept_and_judged():
    run = dynsys.trajectory(adam(**ROTATED), steps=19_000, init={"x": [1, 0.3]}, digits=20)
    assert run.status != "ok" and run.trusted_step < 18290 and "20 digits" in run.arithmetic


def test_threads_do_not_share_their_digits():
    def last(digits):
        return dynsys.trajectory(dynsys.system("logistic", r=4), steps=900, digits=digits).x[-1]

    alone, is_done = last(400), threading.Event()

    def disturb():
        while not is_done.is_set():
            last(20)

    other = threading.Thread(target=disturb)
    other.start()
    try:
        assert [last(400) for _ in range(12)] == [alone] * 12
    finally:
        is_done.set()
        other.join()


@pytest.mark.parametrize("steps", [1000, 1001, 1002])
def test_a_cycle_has_one_description_wherever_the_run_stops(steps):
    run = dynsys.trajectory(normalised_descent(0.3), steps=steps)
    assert "cycle of period 2, from 1.5 to 3" in said(run) and "median" not in said(run)


def test_a_cell_that_diverges_only_by_rounding_is_marked():
    system = dynsys.system("gd", matrix=[[2, 1], [1, 2]]).starting_at({"x": [0.3, -0.3]})
    assert list(dynsys.sweep(system, {"eta": [0.1, 0.8]}, "exponent").status) == ["ok", "sensitive"]
    assert dynsys.sweep(system, {"eta": [0.8]}, "exponent", init={"x": [1, 0]}).status == "diverged"


def test_a_cycle_on_a_lattice_through_0_is_healthy():
    cells = dynsys.sweep(dynsys.system("lion"), {"eta": [0.01, 0.1]}, "period")
    assert list(cells.period) == [4, 4]


def test_a_cell_that_rounding_takes_off_an_unstable_cycle_is_marked():
    times = dynsys.system(dynsys.discrete_map(x=0.1)(lambda x, *, k=3: k * x % 1))
    for start in (0.1, 0.123, 1 / 7):
        cells = dynsys.sweep(times, {"k": [0.5, 3, 3.3]}, "behaviour", init={"x": start})
        assert list(cells.status) == ["ok", "sensitive", "ok"]
    # 0.6875 = 1 − 1/3.2 repels, but float64 holds it exactly, as the true orbit does.
    cells = dynsys.sweep(dynsys.system("logistic", r=3.2), {"x": [0.6, 0.6875]}, "period")
    assert list(cells.status) == ["ok", "ok"]


def test_a_rotation_lands_on_the_right_side_of_its_seam():
    rotation = dynsys.system(dynsys.discrete_map(x=0)(lambda x: (x + 0.1) % 1))
    assert dynsys.trajectory(rotation, steps=1000).x[-1] == 0


DATA = np.random.default_rng(0).normal(size=(6, 5)).round(1)  # with zeros, ones and repeats


@pytest.mark.parametrize(
    "loss",
    [
        lambda x: np.mean(np.log(1 + (DATA @ x - 1) ** 2) ** 1.3),
        lambda x: np.mean(np.log1p(np.exp(-(DATA @ x)))) + np.sum(x**2) / 200,
        lambda x: np.sum(np.tanh(3 * (DATA @ np.sin(DATA[:5] @ x)) - x[0])),
    ],
)
def test_matrix_products_and_shared_powers_keep_every_digit(loss):
    traced = trace(dynsys.system("heavy-ball", loss=dynsys.loss(x0=np.ones(5))(loss)))
    program = traced.loss.derive(lambda z, given: [*z[:5], *traced.loss(z[:5], given)], 6)
    assert matrix_products(program, range(program.first_result + len(program.code)))
    with precision(60):
        x = [arb(k).sqrt().mid() / 2 for k in range(2, 7)]
        step = precise_step(with_shared_powers(program), traced.values, frozenset(range(5)))
        found = step(*x, 1)
        expected = program.at(balls, traced.values)([*x, arb(1)])
        assert all(abs(ours - true) < 1e-52 for ours, true in zip(found, expected, strict=True))
