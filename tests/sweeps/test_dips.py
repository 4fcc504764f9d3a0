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
    "on a loss in pieces": (dynsys.system("heavy-ball", loss="lessard", eta=0.03), MOMENTA),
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
    found, share = in_both(monkeypatch, *DIPS[case], ["w_mean", "exponent", "behaviour"], 15_000)
    assert np.isfinite(found.exponent).any()
    assert share < 0.02 or case == "only the buffers vanish"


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


def plain_loop(step, state, steps):
    for t in range(1, steps + 1):
        state = step(*state, t)
    return state[0]


@pytest.mark.parametrize(
    "step",
    [
        lambda y, x, t: (y / 2 + x**6, 0.95 * x),
        lambda y, x, t: (y + np.where(t % 100 == 50, np.log(x), 0), 0.7 * x),
        lambda y, x, t: (y + (x > 1e-120), 0.7 * x),
        lambda y, x, t: (y + x / (x + 1e-60 * 1e-60), 0.7 * x),
        lambda y, x, t: (np.where(t % 900 == 0, np.sqrt(abs(y)), 0.7 * y) + x, 0.5 * x),
        lambda y, x, t: (np.where(t % 700 == 0, 0, 0.7) * y + y * y / 9 + x * (t == 1), x),
    ],
)
def test_a_dip_that_is_felt_is_not_rescaled(step):
    """Every true value here fits in float64, so a plain loop is right."""
    rule = dynsys.discrete_map(y=0, x=1)(lambda y, x, *, t: step(y, x, t))
    found = dynsys.sweep(dynsys.system(rule), {"x": [1.0]}, "last", keep=1, steps=1000)
    assert found["last"].item() == pytest.approx(
        plain_loop(step, (0.0, 1.0), 1000), rel=1e-11, abs=0
    )


def test_a_gradient_that_underflows_keeps_its_sign():
    descent = dynsys.optimizer(lambda grad, x, *, eta=1: x - eta * np.sign(grad(x)))
    system = dynsys.system(descent, loss=dynsys.loss(x0=1)(lambda x: np.sum(np.exp(-x))))
    assert dynsys.sweep(system, {"eta": [1]}, "last", keep=1, steps=3000)["last"] == 3001


def test_a_cell_does_not_depend_on_its_neighbours_in_a_flat_minimum():
    system = adam(0.5, eps=0, loss=dynsys.loss(x0=1)(lambda x: np.sum(x**6)))
    whole, in_sevens = (
        dynsys.sweep(system, {"beta2": "0.3:0.99:65"}, ["w_mean", "behaviour"], steps=4000, chunk=n)
        for n in (65, 7)
    )
    xr.testing.assert_equal(whole, in_sevens)


def test_w_stays_right_while_a_hessians_coupling_dies_away():
    loss = dynsys.loss(x0=[1, 0.5, 0.3])(lambda x: np.sum([1, 2, 3] * x**2) / 2 + (x @ x) ** 2 / 4)
    system = dynsys.system("heavy-ball", loss=loss, eta=0.1)
    found = dynsys.sweep(system, {"eta": [0.1]}, ["w_mean", "w_peak"])
    w = dynsys.trajectory(system, steps=10_000).w
    np.testing.assert_allclose([found.w_mean[0], found.w_peak[0]], [w.mean(), w.max()], rtol=1e-12)


@pytest.mark.parametrize("power", [4, 6])
def test_exponents_of_states_that_differ_by_hundreds_of_digits(power):
    """x shrinks as √v's root does, and the sum is the logarithm of the Jacobian's determinant."""
    system = adam(0.5, 0.9, eps=0, eta=0.1, loss=dynsys.loss(x0=1)(lambda x: np.sum(x**power)))
    found = dynsys.exponents(system, steps=6000).exponent.values
    assert found[0] == pytest.approx(np.log(0.9) / (2 * power - 4), rel=1e-6)
    assert found.sum() == pytest.approx(np.log(0.5 * 0.9), rel=1e-6)
    cell = dynsys.sweep(system, {"eta": [0.1]}, "spectrum", steps=6000)
    np.testing.assert_allclose(cell.spectrum[0], found, rtol=1e-6)


TERMS = [
    lambda a, b, t: a * b,
    lambda a, b, t: a + b / 3,
    lambda a, b, t: np.sqrt(abs(a)) * np.sqrt(abs(b)),
    lambda a, b, t: a / (1e-3 + abs(b)),
    lambda a, b, t: np.tanh(a) * np.cos(b),
    lambda a, b, t: np.clip(a, -0.1, 0.1),
    lambda a, b, t: np.where(abs(a) > 1e-130, a, b),
    lambda a, b, t: np.where(t % 300 == 7, a, b),
    lambda a, b, t: np.maximum(a, b * b),
    lambda a, b, t: a * 0.97**t,
    lambda a, b, t: a**5,
]


@pytest.mark.parametrize("seed", range(40))
def test_random_maps_that_shrink_are_the_same_in_floats(seed, monkeypatch):
    random = np.random.default_rng(seed)
    recipe = [(random.choice(TERMS), *random.integers(2 + k, size=2)) for k in range(3)]
    slow = random.choice([0.5, 0.8, 0.81])

    @dynsys.discrete_map(x=0.3, y=-0.2)
    def rule(x, y, *, t, a=0.8):
        values = [x, y]
        for term, i, j in recipe:
            values.append(term(values[i], values[j], t))
        return a * x + values[-1] / 2000 + y / 50, slow * y - values[-2] / 2000 - x / 50

    in_both(monkeypatch, dynsys.system(rule), {"a": [0.3, 0.8, 0.9]}, ["exponent", "last"], 4000)


@pytest.mark.parametrize(
    "rule", [lambda x, *, a=1: 1 / x - a, lambda x, *, a=1: np.where(x > -5, np.sqrt(x) - a, 0.5)]
)
def test_an_orbit_does_not_come_back_from_having_no_value(rule):
    found = dynsys.sweep(dynsys.system(dynsys.discrete_map(x=1)(rule)), {"a": [1, -1]}, "last")
    assert list(found.status) == ["undefined", "ok"]
