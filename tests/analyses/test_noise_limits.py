import json

import numpy as np
import pytest
import xarray as xr
from helpers import said, verified
from noisy_cases import (
    CURVATURES,
    ahead,
    bowls,
    corrected,
    coupled,
    every_step,
    mixed,
    radius,
    random_bowls,
    square_radius,
    twice,
    variance_after,
)

import dynsys
from dynsys.catalog import DEFINITIONS
from dynsys.toolkit import NoisyMap


def ranges(result, sense):
    chosen = result.isel(range=result.range_sense.values == sense)
    return np.column_stack([chosen.range_low, chosen.range_high])


def reasons(result):
    return dict(zip(result.withheld_name.values, result.withheld_reason.values))


def on_mixed(beta, **others):
    return dynsys.system("heavy-ball", loss=mixed, beta1=beta, **{"batch_size": 1, **others})


def limit(system, sense, parameter=None):
    return NoisyMap(system, parameter).stable(sense).ranges[0][1]


@pytest.mark.parametrize(
    ("beta", "size", "replacement", "due"),
    [
        (0, 1, True, 0.5614035087719298),
        (0, 2, True, 0.7191011235955056),
        (0, 2, False, 0.7933884297520661),
        (0.9, 1, True, 0.119921104536489),
        (0.9, 2, True, 0.225602968460111),
        (0.9, 2, False, 0.319439579684764),
    ],
)
def test_the_limits_of_four_curvatures(beta, size, replacement, due):
    result = dynsys.noise(on_mixed(beta, batch_size=size, replacement=replacement))
    assert result.mean_limit == pytest.approx(1 + beta, abs=1e-11)
    assert result.mean_square_limit == pytest.approx(due, abs=1e-11)
    assert result.mean_square_proved and verified(result)


def test_stability_that_returns_is_told_apart_from_the_first_crossing():
    result = dynsys.noise(on_mixed(0, eta=0.8))
    due = [[0, 1.49227881647363], [1.83103571112028, 2.09078976724161]]
    assert ranges(result, "almost_sure") == pytest.approx(np.array(due), abs=1e-11)
    assert result.almost_sure_limit == pytest.approx(due[0][1], abs=1e-11)
    assert "and again for 1.83104 < eta < 2.09079" in said(result)
    assert result.tail_index == pytest.approx(1, abs=1e-12) and result.variance == np.inf


def test_momentum_has_its_exponent_and_its_tail_from_a_grid():
    result = dynsys.noise(on_mixed(0.9, eta=0.15))
    assert result.almost_sure_limit == pytest.approx(0.2106, abs=1e-4)
    assert 0 < result.almost_sure_high - result.almost_sure_low < 1e-4
    assert result.tail_index == pytest.approx(1.007, abs=1e-3)
    at_limit = NoisyMap(on_mixed(0.9, eta=0.119921104536489)).tail_index()
    assert abs(at_limit.value - 2) < at_limit.error < 1e-4
    assert "not stable" in reasons(dynsys.noise(on_mixed(0.9, eta=0.3)))["tail_index"]


def test_the_variance_of_the_heavy_ball():
    eta, beta, mean = 0.1, 0.9, np.mean(CURVATURES)
    response = eta * (1 + beta) / ((1 - beta) * mean * (2 * (1 + beta) - eta * mean))
    due = 0.3**2 * response / (1 - np.var(CURVATURES) * response)
    assert NoisyMap(on_mixed(beta, eta=eta, noise=0.3)).variance() == pytest.approx(
        [due], rel=1e-10
    )


@pytest.mark.parametrize(
    ("rule", "parameter", "size", "replacement"),
    [
        (twice, "eta", 2, True),
        (twice, "rho", 1, True),
        (corrected, "eta", 2, False),
        (ahead, "beta", 2, True),
        (ahead, "decay", 1, True),
        (coupled, "eta", 2, False),
    ],
)
def test_against_every_batch(rule, parameter, size, replacement):
    data = random_bowls(size + len(parameter))
    system = dynsys.system(rule, loss=bowls, data=data, batch_size=size, replacement=replacement)
    found = NoisyMap(system, parameter)

    def steps(value):
        return every_step(rule, data, size, replacement, **{parameter: value})

    def mean_radius(steps):
        return radius(steps.mean(axis=0)[:-1, :-1])

    for sense, growth in (("mean", mean_radius), ("mean_square", square_radius)):
        end = found.stable(sense).ranges[0][1]
        assert growth(steps(end)) == pytest.approx(1, abs=1e-9)
        assert all(growth(steps(share * end)) < 1 for share in (0.01, 0.3, 0.6, 0.999))
    found.prove(xr.Dataset())  # which declines unless exact arithmetic agrees
    due = variance_after(steps(found.span.usual), np.array(system.state, float))[:2]
    assert found.variance() == pytest.approx(due, rel=1e-7)


@pytest.mark.parametrize("rule", [DEFINITIONS["heavy-ball"], ahead, twice])
def test_more_dimensions_than_rows(rule):
    inputs = np.array([[1, 2, 0, 1, -1], [0, 1, 1, -1, 2], [1, 3, 1, 0, 1]]) / 2  # of rank 2
    targets = np.array([1, -1, 2.0])
    minima = inputs * (targets / (inputs**2).sum(axis=1))[:, None]
    data = (inputs[:, :, None] * inputs[:, None], minima)
    system = dynsys.system(
        rule, loss="least-squares", data=(inputs, targets), batch_size=1, eta=0.02
    )
    found = NoisyMap(system)
    end = found.stable("mean_square").ranges[0][1]
    below, above = (
        square_radius(every_step(rule, data, 1, True, eta=end * k)) for k in (0.999, 1.001)
    )
    assert below < 1 + 1e-9 and above > 1 + 1e-5
    due = variance_after(every_step(rule, data, 1, True, eta=0.02), np.array(system.state, float))
    assert found.variance() == pytest.approx(due[:5], rel=1e-6)
    wanders = np.isinf(NoisyMap(system.with_parameters({"noise": 0.1})).variance())
    assert wanders.all() == (rule is not ahead)  # which has weight decay


def test_flat_directions_are_proved_too():
    system = dynsys.system(
        "heavy-ball", loss="least-squares", data=[[1, 2, 0], [2, 4, 1]], batch_size=1
    )
    result = dynsys.noise(system)
    mean, spread = 12.5, 7.5**2
    assert result.mean_square_limit == pytest.approx(
        3.8 * mean / (mean**2 + 19 * spread), rel=1e-12
    )
    assert verified(result)


@pytest.mark.parametrize("ridge", [0, 0.5])
def test_many_rows_in_many_dimensions(ridge):
    @dynsys.loss(x0=np.zeros(9), data=np.random.default_rng(0).normal(size=(60, 9)))
    def regression(x, row):
        return (row @ x) ** 2 / 2 + ridge * (x @ x) / 2

    system = dynsys.system("gd", loss=regression, batch_size=3, replacement=False)
    hessians = dynsys.toolkit.row_losses(system).hessians()
    mean, share = hessians.mean(axis=0), 57 / (3 * 59)
    linear = (np.kron(mean, np.eye(9)) + np.kron(np.eye(9), mean)) / 2
    square = (1 - share) * np.kron(mean, mean) + share * np.mean(
        [np.kron(h, h) for h in hessians], 0
    )
    due = 2 / radius(np.linalg.solve(linear, square))
    assert limit(system, "mean_square") == pytest.approx(due, rel=1e-9)


def test_a_sampled_limit_is_bracketed():
    """This rule is three copies of SGD, along axes that the analysis does not see."""
    turn = np.linalg.qr(np.random.default_rng(1).normal(size=(3, 3)))[0]
    gains = np.array([1, 0.25, 0.5])

    @dynsys.optimizer
    def turned(grad, x, *, eta=0.1):
        return x - eta * turn @ (gains * (turn.T @ grad(x)))

    loss = dynsys.loss(mixed.function, x0=np.ones(3), data=CURVATURES)
    result = dynsys.noise(dynsys.system(turned, loss=loss, batch_size=1))
    assert result.almost_sure_method == "sampled"
    assert result.almost_sure_low < 1.49227881647363 < result.almost_sure_high
    assert result.almost_sure_high < 1.2 * result.almost_sure_low
    assert np.isnan(result.tail_index) and "3 do" in reasons(result)["tail_index"]


def test_a_rule_that_adds_draws_of_its_own():
    @dynsys.optimizer
    def langevin(grad, x, *, eta=0.5):
        return x - eta * grad(x + dynsys.uniform()) + 3 * dynsys.normal() + 1

    result = dynsys.noise(dynsys.system(langevin))
    assert result.variance == pytest.approx((9 + 0.25 / 12) / (1 - 0.25))
    assert result.mean_square_limit == 2 and "leave out added terms" in said(result)
    assert verified(result)


def test_a_schedule_is_taken_in_its_limit():
    @dynsys.optimizer(m=0)
    def unbiased(grad, x, m, *, t, eta=1.0, beta=0.9):
        m = beta * m + (1 - beta) * grad(x)
        return x - eta * m / (1 - beta**t), m

    system = dynsys.system(unbiased, loss=mixed, batch_size=1)
    result = dynsys.noise(system)
    assert result.mean_square_limit == pytest.approx(1.19921104536489, abs=1e-10)
    assert "limit for large t" in said(result) and verified(result)
    assert limit(system, "mean", "beta") == pytest.approx(1)


def test_a_parameter_of_the_loss_and_a_loss_with_no_stable_range():
    result = dynsys.noise(dynsys.system("gd", noise=0.1), parameter="curvature")
    assert result.mean_square_limit == pytest.approx(20) and verified(result)
    saddle = dynsys.noise(dynsys.system("gd", loss=mixed, data=[1, -3], batch_size=1))
    assert saddle.mean_limit == saddle.mean_square_limit == 0
    assert "The mean square is stable for no eta" in said(saddle) and verified(saddle)


def test_an_imported_optimizer():
    torch = pytest.importorskip("torch")
    system = dynsys.system(torch.optim.SGD, loss=mixed, lr=0.1, momentum=0.9, batch_size=1)
    assert limit(system, "mean_square") == pytest.approx(0.119921104536489, abs=1e-11)


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (lambda grad, x, t: np.clip(grad(x), -1, 1), "a clip"),
        (lambda grad, x, t: grad(x) / t, "dies out"),
        (lambda grad, x, t: (1 + t % 3) * grad(x), "every 3 steps"),
        (lambda grad, x, t: grad(x) * dynsys.uniform(), "draws numbers"),
        (lambda grad, x, t: np.sign(grad(x)), "change wholly"),
    ],
)
def test_what_is_not_linear_and_alike_at_each_step_is_declined(step, reason):
    @dynsys.optimizer
    def rule(grad, x, *, t, eta=0.1):
        return x - eta * step(grad, x, t)

    with pytest.raises(dynsys.NotApplicable, match=reason):
        dynsys.noise(dynsys.system(rule, loss=mixed, batch_size=1))


def test_other_refusals():
    for system, reason in [
        (dynsys.system("gd", loss="double-well", noise=1), "not a quadratic"),
        (dynsys.system("henon"), "plain map"),
        (dynsys.system("adam"), "no noise"),
        (dynsys.system(twice, loss="least-squares", batch_size=8), "every batch must be listed"),
    ]:
        with pytest.raises(dynsys.NotApplicable, match=reason):
            dynsys.noise(system)
    with pytest.raises(dynsys.InputError, match="scan over it"):
        dynsys.noise(on_mixed(0), parameter="noise")


@pytest.mark.parametrize(
    ("noise", "due"), [(1e-9, 2), (2e-6, 1.8307), (1e-5, 1.0849), (1e-4, 0.266), (1e-3, 0.04405)]
)
def test_adams_level(noise, due):
    found = NoisyMap(dynsys.system("adam", noise=noise))
    found.hold(found.level())
    assert found.w() == pytest.approx(due, rel=2e-4)


@pytest.mark.parametrize(
    ("noise", "low", "high"), [(4.665e-7, 0.07, 0.14), (9.33e-7, 0.001, 0.008), (1.866e-6, 0, 1e-5)]
)
def test_noise_ends_adams_bursts(noise, low, high):
    result = dynsys.noise(dynsys.system("adam", noise=noise), steps=1_000_000)
    assert low <= result.share_above_edge <= high
    assert ("still crosses the edge" in said(result)) == (low > 0.02)
    assert not any(basis == "proved" for basis, _ in dynsys.findings(result))


@pytest.mark.parametrize(
    "system",
    [
        dynsys.system("adabelief", noise=1e-4),
        dynsys.system("nadam", noise=1e-4, curvature=[[2, 1], [1, 3]]),
        dynsys.system("adamw", noise=1e-3, center=2, weight_decay=0.001),
    ],
    ids=lambda system: system.name,
)
def test_the_level_of_other_rules_is_that_of_their_runs(system):
    result = dynsys.noise(system)
    assert result.w_level == pytest.approx(float(result.w_run), rel=0.02)
    assert "approximation" in said(result)


@pytest.mark.parametrize(
    ("name", "reason"), [("amsgrad", "never falls"), ("adagrad", "not settle")]
)
def test_a_rule_that_never_forgets_has_no_level(name, reason):
    result = dynsys.noise(dynsys.system(name, noise=1e-3), steps=1000)
    assert np.isnan(result.w_level) and reason in reasons(result)["w_level"]


def test_the_command_line(cli, folder):
    shown = cli(
        "analyze --map heavy-ball --loss least-squares -p dimension=1 -p batch_size=2 -p noise=0.1 "
        "-a noise --set noise.parameter=momentum --out out"
    )
    assert shown.exit_code == 0 and "< beta1 <" in shown.stdout
    assert (folder / "out" / "noise.png").exists()
    assert verified(dynsys.load(folder / "out" / "noise.nc"))


@pytest.mark.parametrize("scale", [1e-30, 1e40])
def test_limits_far_from_the_systems_own_value_are_found(scale):
    system = dynsys.system("gd", loss=mixed, data=[scale, 3 * scale], batch_size=1)
    result = dynsys.noise(system)
    limits = [result[f"{sense}_limit"] * scale for sense in ("mean", "mean_square", "almost_sure")]
    assert np.array(limits) == pytest.approx([1, 0.8, 4 / 3])


def tilted(mean, spread):
    @dynsys.loss(x0=[1.0, 1.0], data=[1, 2])
    def loss(x, row):
        return row * x[0] ** 2 / 2 + (mean + spread * (row - 1.5)) * x[1]

    return loss


def regression(inputs, rule="gd", **others):
    data = (inputs, np.arange(len(inputs)) % 3)
    return dynsys.system(rule, loss="least-squares", data=data, **{"batch_size": 1, **others})


def test_a_loss_that_slopes_where_it_is_flat_is_declined():
    with pytest.raises(dynsys.NotApplicable, match="no minimum"):
        dynsys.noise(dynsys.system("gd", loss=tilted(1, 0), batch_size=1))
    assert verified(dynsys.noise(dynsys.system(ahead, loss=tilted(1, 0), batch_size=1)))  # decays
    walk = dynsys.noise(dynsys.system("gd", loss=tilted(0, 1), batch_size=1))
    assert walk.variance[1] == np.inf and "never rests" in reasons(walk)["proof"]
    assert verified(dynsys.noise(dynsys.system("gd", loss=tilted(0, 1))))  # the slopes cancel


@pytest.mark.parametrize("slopes", [(1, 0), (0, 1), (1e-30, 0)])
def test_the_checker_rejects_a_slope_where_the_loss_is_flat(slopes):
    result = dynsys.noise(dynsys.system("gd", loss=tilted(0, 0), batch_size=1))
    assert verified(result)
    graph = json.loads(result.attrs["graph"])
    other = NoisyMap(dynsys.system("gd", loss=tilted(*slopes), batch_size=1))
    graph["batches"]["row"] = other._model.row.to_data()
    stored = dynsys.toolkit.graph_of(result)
    result.attrs["graph"] = json.dumps(graph)
    assert not dynsys.toolkit.mean_square_holds(result, stored, "eta", [[0, 1.2]])


@pytest.mark.parametrize(
    "inputs",
    [
        np.float32([[0.1, 0.7, 0.8], [0.3, 0.6, 0.9], [0.9, 0.2, 1.1], [0.4, 0.3, 0.7]]),
        np.array([[1, 1e6], [1, 2e6], [1, 1.5e6]]),
        np.vander(np.linspace(0, 1, 30), 11),
    ],
)
def test_nearly_flat_directions_do_not_hide_the_limits(inputs):
    result = dynsys.noise(regression(inputs, eta=1e-13))
    hessians = np.einsum("ri,rj->rij", *[inputs.astype(float)] * 2)
    mean = hessians.mean(axis=0)
    unit = np.eye(len(mean))
    linear = np.kron(mean, unit) + np.kron(unit, mean)
    square = np.mean([np.kron(h, h) for h in hessians], axis=0)
    due = 1 / radius(np.linalg.pinv(linear, 1e-10) @ square)
    assert result.mean_limit * radius(mean) == pytest.approx(2)
    assert result.mean_square_limit / due == pytest.approx(1)
    assert bool(result.mean_square_proved) == (len(mean) < 9)
    assert result.nearly_flat and not result.flat
    assert {"almost_sure_limit", "tail_index", "variance"} <= set(reasons(result))


def test_a_scan_that_rounding_misleads_is_not_given():
    with pytest.raises(dynsys.NotApplicable, match=r"exact arithmetic .* for no eta"):
        dynsys.noise(dynsys.system("gd", curvature=[-1e-14, 1], noise=1))

    @dynsys.optimizer
    def uneven(grad, x, *, eta=0.1):
        return x - eta * np.linspace(1, 2, len(x)) * grad(x)

    with pytest.raises(dynsys.NotApplicable, match="rounding may hide"):
        dynsys.noise(regression(np.vander(np.linspace(0, 1, 30), 11), uneven))


@pytest.mark.parametrize("settings", [{"curvature": [1e-13, 1]}, {"eta": 1e-14}])
def test_a_slow_decay_is_not_called_wandering(settings):
    result = dynsys.noise(dynsys.system("gd", noise=1, **settings))
    assert np.isnan(result.total_variance) and not result.flat
    assert result.mean_square_limit == pytest.approx(2)


@pytest.mark.parametrize(
    ("memory", "added"),
    [
        (lambda t: 1, lambda t: 0),
        (lambda t: (t - 1) / (t + 2), lambda t: 0),
        (lambda t: 0.5, lambda t: dynsys.normal() / dynsys.normal()),
        (lambda t: 0.5, lambda t: dynsys.normal() * np.sqrt(t)),
    ],
)
def test_no_tail_index_is_given_where_runs_may_not_settle(memory, added):
    @dynsys.optimizer(m=0.0)
    def rule(grad, x, m, *, t, eta=0.1):
        m = memory(t) * m + grad(x)
        return x - eta * m + added(t), m

    result = dynsys.noise(dynsys.system(rule, noise=0.1))
    assert np.isnan(result.tail_index) and "every moment" not in said(result)


def test_only_the_digits_that_hold_are_printed():
    result = dynsys.noise(regression(np.array([[1, 70], [1, 110], [1, 140], [1, 100], [1, 90]])))
    assert result.almost_sure_high > 1.1 * result.almost_sure_low
    assert "0 < eta < about 0.00018, by a grid" in said(result)
