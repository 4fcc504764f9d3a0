"""Rules that depend on t: their limits, their periods, and each step's own w."""

import numpy as np
import pytest
from helpers import adam, descent, proved, said, verified

import dynsys


def scheduled(rate, **others):
    return dynsys.system(descent(lambda g, t: rate(t) * g), **others)


@pytest.mark.parametrize(
    ("rate", "growth"),
    [
        (lambda t: 0.1 + 5.9 * (1 - abs((t // 100 % 10) / 5 - 1)), 188.36),
        (lambda t: np.where((t - 100) % 1000 < 500, 5, 0.5), 150.51),
    ],
)
def test_a_schedule_by_epoch_that_diverges_is_refuted(rate, growth):
    run = dynsys.trajectory(scheduled(rate), steps=1000)
    assert run.log10_abs_x[-1] == pytest.approx(growth, abs=0.01) and "inf" not in said(run)
    found = dynsys.certificate(scheduled(rate), steps=5)
    assert found.verdict == "refuted" and not found.converges_globally and verified(found)


@pytest.mark.parametrize(
    "rate",
    [
        lambda t: np.where(t > 10**12, 3, 0.5),
        lambda t: 0.5 + 1e-9 * np.log(t),
        lambda t: 0.5 + 2 * np.sin(np.sqrt(t)) ** 2,
        lambda t: np.where(t % 100_003 == 0, 1e9, 1e-6),
    ],
)
def test_what_comes_late_or_seldom_is_not_overlooked(rate):
    assert not dynsys.certificate(scheduled(rate), steps=5).converges_globally


@pytest.mark.parametrize("period", [2, 7, 64])
def test_a_periodic_schedule_has_the_threshold_of_its_whole_period(period):
    def rate(t):
        return np.where(t % period == 0, 0.5, 0.1)

    found = dynsys.stability(scheduled(rate), steps=2 * period)
    rates, threshold = rate(np.arange(period)), float(found.threshold)
    below = np.linspace(0, threshold, 1000)[1:-1]
    assert (abs(np.prod(1 - rates * below[:, None], axis=1)) < 1).all()
    assert abs(np.prod(1 - rates * threshold)) == pytest.approx(1) and verified(found)
    assert found.w[1:].values == pytest.approx(rate(found.t[1:]))
    for factor, verdict in ((0.999, "proved"), (1.001, "refuted")):
        certificate = dynsys.certificate(scheduled(rate, curvature=factor * threshold), steps=5)
        assert certificate.verdict == verdict and verified(certificate)


def test_lookahead():
    @dynsys.optimizer(slow=1)
    def lookahead(grad, x, slow, *, t):
        x, is_due = x - 0.1 * grad(x), t % 5 == 0
        slow = np.where(is_due, (slow + x) / 2, slow)
        return np.where(is_due, slow, x), slow

    system = dynsys.system(lookahead)
    # One period multiplies x by (1 + (1 − S/10)⁵)/2.
    assert dynsys.stability(system, steps=5).threshold == pytest.approx(10 * (1 + 3**0.2))
    found = dynsys.orbits(system, period=1)
    assert found.multiplier[0].values == pytest.approx([(1 + 0.9**5) / 2, 0]) and verified(found)


def test_the_cycles_of_alternating_steps_are_cycles_of_the_rule():
    system = scheduled(lambda t: np.where(t % 2 == 0, 0.1, 0.5), loss="double-well", depth=4)
    found = dynsys.orbits(system, period=1)
    start = x = found.x[:, 0].values
    for rate in (0.5, 0.1):
        x = x - rate * 4 * (x**3 - x)
    assert len(x) == 5 and found.proved.all() and x == pytest.approx(start)


def test_w_follows_a_warm_up_and_a_decay_to_0():
    def rate(t):
        return np.where(t <= 10, t / 10, (1 + np.cos(np.pi * np.minimum(t - 10, 90) / 90)) / 2)

    system = scheduled(rate, curvature=2.5)
    found = dynsys.stability(system, steps=120)
    expected = 2.5 * rate(np.arange(1, 121))
    assert found.w[1:].values == pytest.approx(expected) and np.isnan(found.threshold)
    cell = dynsys.sweep(system, {"curvature": [2.5]}, ["w_mean", "w_peak"], steps=120)
    assert [cell.w_mean.item(), cell.w_peak.item()] == pytest.approx([expected.mean(), 2.5])


@pytest.mark.parametrize(
    "step", [lambda g, t: 0.5 * g / t, lambda g, t: 0.5 / t * g, lambda g, t: g / np.sqrt(4 * t)]
)
def test_a_step_that_dies_out_fixes_only_the_minimum(step):
    system = dynsys.system(descent(step))
    found = dynsys.stability(system, steps=50)
    assert "dies out" in said(found) and list(found.fixed_point_x) == [0]
    assert found.w[1:].values == pytest.approx(step(1, found.t[1:]))
    assert list(dynsys.orbits(system, period=1).x[:, 0]) == [0]
    assert not proved(dynsys.certificate(system, steps=5))


def test_schedule_free_sgd():
    @dynsys.optimizer(z=1)
    def schedule_free(grad, y, z, *, t, eta=0.5, beta=0.9):
        g, c = grad(y), 1 / t
        return (1 - c) * y + c * z + eta * (beta * (1 - c) - 1) * g, z - eta * g

    found = dynsys.stability(dynsys.system(schedule_free), steps=5)
    assert found.threshold == 40 and verified(found)


def test_a_run_can_start_at_any_t():
    system = dynsys.system("torch-adam", loss="rosenbrock")
    whole = dynsys.trajectory(system, steps=60)
    init = {name: whole[name].values[40] for name in system.start} | {"t": 40}
    rest = dynsys.trajectory(system, steps=20, init=init)
    assert list(rest.t) == list(range(40, 61))
    np.testing.assert_allclose(rest.w[1:], whole.w[41:], rtol=1e-12)
    with pytest.raises(dynsys.InputError, match="t must"):
        dynsys.trajectory(adam(), steps=1, init={"t": -1})


@pytest.mark.parametrize(
    ("rate", "always_has_a_value"),
    [
        (lambda t: 0.1 / (1 - 0.9**t), True),
        (lambda t: np.where(t > 1, 0.5 + 1 / np.log(t), 0), True),
        (lambda t: (t - 1) / (t + 2) * np.minimum(1, np.sqrt(t) / 9), True),
        (lambda t: np.divide(0.1, 1 - 0.9 ** (t - 1)), False),
        (lambda t: 0.5 + 0.1 / (t - 5000), False),
        (lambda t: np.where(t < 100, np.sqrt(50 - t), 0.5), False),
    ],
)
def test_runs_converge_only_if_every_step_has_a_value(rate, always_has_a_value):
    found = dynsys.certificate(scheduled(rate), steps=5)
    assert found.limit_converges and found.converges_globally == always_has_a_value
    assert verified(found)


def test_a_table_of_rates():
    rates = np.array([0.5, 0.25, 0.125])
    run = dynsys.trajectory(scheduled(lambda t: np.choose(t % 3, rates)), steps=3)
    assert list(run.w[1:]) == [0.25, 0.125, 0.5]
    with pytest.raises(dynsys.InputError, match=r"np\.choose"):
        dynsys.trajectory(scheduled(lambda t: rates[t % 3]), steps=3)


def test_fixed_points_of_a_period_are_called_so_where_the_frozen_map_has_none():
    @dynsys.optimizer(v=0)
    def lazy(grad, x, v, *, t):
        v = np.where(t % 2 == 1, (v + grad(x) ** 2) / 2, v)
        return x - 0.01 * grad(x) / dynsys.preconditioner(np.sqrt(v) + 1e-8), v

    assert "repeats every 2 steps" in said(dynsys.stability(dynsys.system(lazy), steps=5))


def test_a_singular_first_step_does_not_crush_an_exponent():
    @dynsys.optimizer(old=0)
    def fista(grad, x, old, *, t):
        ahead = x + (t - 1) / (t + 2) * (x - old)
        return ahead - grad(ahead) / 2, x

    system = dynsys.system(fista, spectrum=[1, 0])
    cell = dynsys.sweep(system, {"x[0]": [1]}, "spectrum", steps=20_000)
    for exponents in (dynsys.exponents(system, steps=20_000).exponent, cell.spectrum):
        assert exponents.sum() == pytest.approx(np.log(0.5), abs=2e-3)


def test_a_divisor_whose_leading_terms_cancel():
    found = dynsys.stability(dynsys.system(descent(lambda g, t: g / (1 + t % 2))), steps=2)
    assert found.threshold == 3 and found.crossing == "fold"


def test_a_periodic_kick_ends_on_a_cycle_and_is_not_said_to_converge():
    kicked = dynsys.system(descent(lambda g, t: g / 2 - (t % 7 == 0)))
    found = dynsys.certificate(kicked, steps=5)
    assert found.limit_converges and not found.converges_globally and verified(found)
    assert "every run of that map converges" in proved(found)
    for center in (0, 3):
        steady = scheduled(lambda t: np.where(t % 7 == 0, 0.5, 0.1), center=center)
        assert dynsys.certificate(steady, steps=5).converges_globally
