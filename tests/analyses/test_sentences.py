"""Sentences and labels at the edges of what they describe."""

import numpy as np
import pytest
from helpers import adam, proved, said

import dynsys


def test_a_run_that_rings_down_onto_the_edge_settles_there():
    @dynsys.optimizer(m=0, change=0, v=0, old=0)
    def adan(grad, x, m, change, v, old):
        g = grad(x)
        m, change = 0.98 * m + 0.02 * g, 0.92 * change + 0.08 * (g - old)
        v = 0.99 * v + 0.01 * (g + 0.92 * (g - old)) ** 2
        step = (m + 0.92 * change) / dynsys.preconditioner(np.sqrt(v) + 1e-8)
        return x - 0.001 * step, m, change, v, g

    text = said(dynsys.trajectory(dynsys.system(adan)))
    assert "settles on the edge" in text and "bursts" not in text


def test_an_opening_excursion_is_a_burst():
    run = dynsys.trajectory(adam(eta=0.1), steps=3000, init={"x": 0.001})
    assert run.burst_start[0] == 1 and run.burst_peak[0] == run.w.max() > 100
    assert f"peaks at {float(run.w.max()):.6g}" in said(run)


def test_decay_can_outweigh_negative_curvature():
    found = dynsys.stability(dynsys.system("adamw", eps=1, curvature=-0.001), steps=100)
    assert "any step size" not in said(found) and "grows along it at 0.0%" in said(found)
    assert abs(found.fixed_point_multiplier).max() == pytest.approx(0.999991, abs=1e-6)


def test_a_superstable_exponent_is_minus_infinity():
    assert dynsys.exponents(dynsys.system("logistic", r=2)).exponent[0] == -np.inf
    cells = dynsys.sweep(dynsys.system("logistic"), {"r": [2, 2.5]}, "exponent")
    assert list(cells.exponent) == pytest.approx([-np.inf, np.log(0.5)])


def test_a_slow_spiral_is_not_quasiperiodic_and_chaos_is_not_bursting():
    spirals = dynsys.sweep(dynsys.system("heavy-ball"), {"beta1": [0.9999, 0.99999]}, "behaviour")
    assert set(spirals.behaviour.values) <= {"converged", "undecided"}
    cells = dynsys.sweep(dynsys.system("logistic"), {"r": "3.57:4:156"}, ["behaviour", "exponent"])
    assert set(cells.behaviour.values[cells.exponent > 0.01]) == {"chaotic"}


def test_a_proved_bound_is_rounded_to_its_safe_side():
    found = dynsys.certificate(adam(), steps=100)
    assert 1.99573525 < found.cutoff < 1.99573526 and "1.99573525." in proved(found)
    labels = [
        text.get_text() for text in dynsys.plot(found).findobj(lambda o: hasattr(o, "get_text"))
    ]
    assert any("1.99573525" in label for label in labels)
    assert not any("1.99573526" in label for label in labels)


def test_slow_divergence_is_not_chaos_and_a_long_cycle_is_not_quasiperiodic():
    assert dynsys.sweep(dynsys.system("gd"), {"eta": [2.0025]}, "behaviour").behaviour != "chaotic"
    lion = dynsys.system("lion")
    assert dynsys.sweep(lion, {"eta": [0.3]}, "behaviour").behaviour == "undecided"
    assert dynsys.sweep(lion, {"eta": [0.3]}, "period", max_period=100).period == 72
