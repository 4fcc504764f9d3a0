"""Orbits that leave float64's range: they stay in the fast kernel, and no bit of them changes."""

import numpy as np
import pytest
import xarray as xr
from helpers import adam, without_floats

import dynsys
from dynsys.engine.kernels import ensembles

MOMENTA = {"beta1": np.linspace(0.1, 0.8, 5)}
DIPS = {
    "v stays": (adam(), MOMENTA),
    "v vanishes as x² does": (adam(0.9, 0.8, eps=1, eta=0.1), {"beta1": [0.85, 0.9, 0.95]}),
    "v vanishes more slowly": (adam(0.9, 0.95, eps=1, eta=0.5), MOMENTA),
    "with bias correction": (dynsys.system("torch-adam", beta2=0.9, eps=1, eta=0.3), MOMENTA),
    "only the buffers vanish": (adam(0.9, 0.9, center=1, eps=1, eta=0.5), MOMENTA),
    "two coordinates apart": (adam(curvature=[1, 3]), MOMENTA),
    "two coordinates coupled": (
        adam(0.9, 0.9, curvature=[[2, 1], [1, 3]], eps=1, eta=0.1),
        MOMENTA,
    ),
}


def in_both(monkeypatch, system, over, measures, steps):
    """The sweep, and the share of its steps that were wide. It must equal one that is all wide."""
    taken = []

    def counted(*arguments, **options):
        taken.append(iterate(*arguments, **options))
        return taken[-1]

    iterate = ensembles.iterate
    monkeypatch.setattr(ensembles, "iterate", counted)
    found = dynsys.sweep(system, over, measures, steps=steps)
    share = sum(map(np.sum, taken)) / found.status.size / steps
    without_floats(monkeypatch)
    xr.testing.assert_equal(found, dynsys.sweep(system, over, measures, steps=steps))
    return found, share


@pytest.mark.parametrize("case", DIPS)
def test_a_dip_is_rescaled(case, monkeypatch):
    found, share = in_both(monkeypatch, *DIPS[case], ["w_mean", "exponent", "last"], 15_000)
    assert share < 0.02 and np.isfinite(found.exponent).any()


@pytest.mark.parametrize("case", DIPS)
def test_a_spectrum_goes_through_a_dip(case, monkeypatch):
    _, share = in_both(monkeypatch, *DIPS[case], "spectrum", 8000)
    assert case != "v stays" or share == 0


def test_a_momentum_that_decays_beside_a_minimum_leaves_the_exponent_alone():
    system = dynsys.system("heavy-ball", center=1, beta1=0.5)
    found = dynsys.sweep(system, {"eta": np.linspace(0.3, 0.9, 70)}, "exponent", steps=20_000)
    np.testing.assert_allclose(found.exponent, np.log(0.5) / 2, atol=1e-4)


def test_the_spectrum_of_a_vanishing_orbit_is_that_of_its_rest_point():
    """With v far below ε², Adam is the heavy ball, whose pair has the modulus √β₁."""
    found = dynsys.sweep(adam(0.64, 0.9, eps=1, eta=0.5), {"x": [1.0]}, "spectrum", steps=20_000)
    np.testing.assert_allclose(found.spectrum[0], np.log([0.9, 0.8, 0.8]), atol=1e-3)


def test_a_slow_divergence_is_wide_only_at_its_end(monkeypatch):
    system = dynsys.system("gd", curvature=[[2, 1], [1, 2]])
    found, share = in_both(monkeypatch, system, {"eta": [0.6, 0.7, 0.72]}, "loss", 10_000)
    assert list(found.status) == ["ok", "diverged", "diverged"] and share < 0.15


@pytest.mark.parametrize("seed", range(12))
def test_random_rules_that_shrink_at_several_rates(seed, monkeypatch):
    random = np.random.default_rng(seed)
    rates = random.uniform(0.3, 0.99, 3).round(2)
    shapes = [lambda z: z, lambda z: z * z, lambda z: np.sqrt(abs(z)), np.tanh, lambda z: 0 * z]
    first, second = random.choice(shapes, 2)

    @dynsys.optimizer(m=0.0, v=0.0)
    def rule(grad, x, m, v, *, t, eta=0.5):
        m = rates[0] * m + (1 - rates[0]) * grad(x)
        v = rates[1] * v + (1 - rates[1]) * first(grad(x))
        pace = np.where(t % 3000 < 2000, eta, 9 * rates[2])
        return x - pace * m / (1 + abs(second(v)) + m * m), m, v

    in_both(monkeypatch, dynsys.system(rule), {"eta": [0.2, 0.5, 1]}, ["exponent", "last"], 7000)
