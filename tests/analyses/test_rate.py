"""Rates over a class of losses, against closed forms, published figures and real runs."""

from fractions import Fraction

import numpy as np
import pytest
from helpers import proved, said, verified

import dynsys


@dynsys.optimizer(d=0)
def triple(grad, x, d, *, eta=0.01, beta1=0.5, gamma=0.0):
    d = beta1 * d - eta * grad(x + gamma * d)
    return x + d, d


@dynsys.optimizer
def lookahead(grad, x, *, eta=0.15, alpha=0.5, k: int = 5):
    y = x
    for _ in range(k):
        y = y - eta * grad(y)
    return x + alpha * (y - x)


@dynsys.optimizer
def two_calls(grad, x, *, eta=0.1, rho=0.05):
    return x - eta * grad(x + rho * grad(x))


@dynsys.optimizer
def alternating(grad, x, *, t, short=0.1, long=0.2):
    return x - np.where(t % 2 == 0, short, long) * grad(x)


def ball(eta, beta1):
    return dynsys.system("heavy-ball", eta=eta, beta1=beta1)


def nesterov(eta, beta1):
    return dynsys.system("nesterov", eta=eta, beta1=beta1)


# The system, L, the window, the quadratic rate and the rate. Rates that equal no closed form are
# AutoLyap's, and for κ = 1e6 that of a spiral, which bounds it from below.
CONVERGING = [
    (dynsys.system("gd", eta="2/11"), 10, 1, 9 / 11, 9 / 11),
    (ball(0.1, 0.5), 10, 1, 0.5**0.5, 0.81690018),
    (ball(0.25, 0.25), 9, 1, 0.5, 0.83256141),
    (ball(0.25, 0.25), 9, 3, 0.5, 0.81640876),
    (ball(0.025, 0.5), 100, 3, 0.9470381827, 0.99789065),
    (nesterov(0.01, "9/11"), 100, 1, 0.9, 0.92793311),
    (nesterov(1e-6, "999/1001"), 10**6, 1, 0.999, 0.99932915),
    (dynsys.system(triple, eta=0.019, beta1="81/110", gamma="81/209"), 100, 1, 0.9, 0.9),
    (dynsys.system(lookahead), 10, 1, 0.72185265625, 0.72185265625),
    (dynsys.system(two_calls), 10, 1, 0.895, 0.895),
    (dynsys.system(two_calls, eta=0.09, rho=-0.09), 10, 1, 0.9181, 0.9181),
    (dynsys.system(alternating), 10, 1, 0.72**0.5, 0.72**0.5),
]


@pytest.mark.parametrize(("system", "L", "window", "quadratic", "rate"), CONVERGING)
def test_known_rates(system, L, window, quadratic, rate):
    found = dynsys.rate(system, mu=1, L=L, window=window)
    assert found.verdict == "converges" and verified(found)
    assert abs(found.quadratic_rate - quadratic) < 2e-9 and abs(found.rate - rate) < 2e-6
    assert found.is_best_possible == (rate == quadratic) == ("best possible" in proved(found))
    assert quadratic - 1e-9 < dynsys.rate(system, mu=1, L=L).rate < rate + 2e-6


def test_longer_windows_are_tried_by_default():
    assert dynsys.rate(ball(0.025, 0.5), mu=1, L=100, window=1).verdict == "unknown"
    assert dynsys.rate(ball(0.1, 0.5), mu=1, L=10).rate == pytest.approx(0.816562, abs=2e-6)


@pytest.mark.parametrize("mu", [1e-8, 1e6])
def test_the_units_of_the_loss_do_not_matter(mu):
    found = dynsys.rate(nesterov(0.01 / mu, "9/11"), mu=mu, L=100 * mu)
    assert found.rate == pytest.approx(0.92793311, abs=2e-6)


def test_one_quadratic_is_a_class():
    found = dynsys.rate(ball(0.1, 0.81), mu=2, L=2)
    assert found.rate == pytest.approx(0.9, abs=1e-9) and verified(found)


def test_the_worst_curvature_may_be_inside():
    found = dynsys.rate(dynsys.system(alternating, short=0.1, long=0.9), mu=1, L=10)
    assert found.quadratic_rate == pytest.approx(4 / 3, abs=1e-9) and verified(found)
    assert found.worst_curvature == pytest.approx(50 / 9, abs=1e-3)
    assert abs(dynsys.trajectory(dynsys.counterexample(found), steps=50).x[-1]) > 1e5


def test_a_rate_of_exactly_one_fails():
    found = dynsys.rate(dynsys.system("gd", eta=0.2), mu=1, L=10)
    assert (found.verdict, found.quadratic_rate) == ("fails on a quadratic", 1)
    assert np.isnan(found.rate) and verified(found)
    assert dynsys.rate(dynsys.system("gd", eta="0.199999"), mu=1, L=10).verdict == "converges"


def gradients(system, points):
    descent = dynsys.system("gd", loss=system.loss, eta=1)
    return points - np.array(
        [dynsys.trajectory(descent, steps=1, init={"x": x}).x[1] for x in points]
    )


@pytest.mark.parametrize(
    ("system", "L", "p", "period"),
    [
        (ball("1/9", "4/9"), 25, None, 3),
        (dynsys.system("adam", eta=0.1), 100, 1, 7),
        (dynsys.system(alternating, short=0.1152, long=0.4314), 10, None, 4),
    ],
)
def test_a_counterexample_is_in_the_class_and_cycles(system, L, p, period, folder):
    dynsys.save(dynsys.rate(system, mu=1, L=L, p=p), folder / "rate.nc")
    found = dynsys.load(folder / "rate.nc")
    assert (found.verdict, found.counterexample_period) == ("cycles", period) and verified(found)
    cycling = dynsys.counterexample(found)
    x = dynsys.trajectory(cycling, steps=40 * period).x.values.reshape(40 * period + 1, -1)
    assert np.allclose(x[:-1], np.tile(found.cycle_x, (40, 1))) and np.ptp(x[:, 0]) > 0.1

    points = np.random.default_rng(0).normal(size=(25, x.shape[1]))
    slopes = gradients(cycling, points)
    moves, changes = points[:, None] - points, slopes[:, None] - slopes
    assert (np.sum((changes - moves) * (L * moves - changes), axis=-1) > -1e-6).all()


def test_the_users_own_rule_cycles_on_the_counterexample():
    cycling = dynsys.counterexample(dynsys.rate(ball("1/9", "4/9"), mu=1, L=25))
    own = dynsys.system("heavy-ball", loss=cycling.loss, eta="1/9", beta1="4/9")
    cycle = dynsys.orbits(own, period=3, guess=dict(cycling.start))
    assert cycle.period == 3 and cycle.proved and cycle.stable


@pytest.mark.parametrize("seed", range(8))
def test_no_run_is_slower_than_a_proved_rate(seed):
    random = np.random.default_rng(seed)
    L, beta1 = 10, random.uniform(0, 0.5)
    eta, gamma = random.uniform(0.02, 0.12), random.uniform(0, beta1)
    found = dynsys.rate(dynsys.system(triple, eta=eta, beta1=beta1, gamma=gamma), mu=1, L=L)
    assert found.verdict == "converges"
    # Curvatures that jump at 0, where they keep acting however small x becomes.
    left, right = random.choice([1, 3, L], (2, 200))
    x, d = random.normal(size=(2, 200))
    for _ in range(600):
        y = x + gamma * d
        d = beta1 * d - eta * np.where(y < 0, left, right) * y
        x, d = (x + d) / float(found.rate), d / float(found.rate)
    assert 1e-60 < abs(x).max() < 1e3


def test_tuning_finds_triple_momentum():
    found = dynsys.rate(dynsys.system(triple), mu=1, L=100, tune=["eta", "beta1", "gamma"])
    assert 0.9 <= found.rate < 0.9001 and verified(found)
    assert found.best_eta == pytest.approx(0.019, abs=1e-4)
    assert not verified(found.assign(best_eta=0.021))


def test_tuning_from_far_away_on_the_command_line(cli, folder):
    ran = cli(
        "analyze --map gd -a rate --set rate.mu=1 --set rate.L=1e5 --set rate.tune=lr --out o"
    )
    assert ran.exit_code == 0 and cli("verify o").exit_code == 0
    assert dynsys.load(folder / "o").best_eta == pytest.approx(2 / 100_001, rel=1e-3)


def test_a_map_agrees_with_the_threshold_on_quadratics():
    over = {"eta": np.linspace(0.03, 0.39, 5), "beta1": np.linspace(0.1, 0.9, 4)}
    plane = dynsys.scan(dynsys.rate, ball(1, 0), over, mu=1, L=10, workers=0)
    is_unstable = 10 * plane.eta >= 2 * (1 + plane.beta1)
    assert ((plane.verdict == "fails on a quadratic") == is_unstable).all() and verified(plane)
    assert set(plane.verdict.values.flat) == {"converges", "cycles", "fails on a quadratic"}


def test_states_that_do_not_bear_on_x():
    @dynsys.optimizer(total=0, anchor=lambda x: x, average=0)
    def dual_averaging(grad, x, total, anchor, average):
        total = total + grad(x)
        return anchor - 0.1 * total, total, anchor, 0.99 * average + 0.01 * x

    @dynsys.optimizer(y=0, last=0)
    def tracking(grad, x, y, last):
        y = y + grad(x) - last
        return x - 0.1 * y, y, grad(x)

    for rule, conserved in ((dual_averaging, ""), (tracking, "y − last")):
        found = dynsys.rate(dynsys.system(rule), mu=1, L=10)
        assert found.rate == pytest.approx(0.9, abs=1e-6) and found.conserved == conserved


def test_what_the_verdict_is_about_is_said():
    def says(system, **options):
        return proved(dynsys.rate(system, mu=1, L=10, **options))

    assert "The frozen map at p = 2 converges" in says(dynsys.system("adam"), p=2)
    assert "limit of the frozen map at p = 2" in says(dynsys.system("torch-adam"), p=2)
    centred = dynsys.optimizer(lambda grad, x: x - 0.1 * np.mean(grad(x)))
    assert "in 1 dimension, and" in says(dynsys.system(centred))
    rooted = dynsys.optimizer(lambda grad, x, *, k=200: x - grad(x) / np.sqrt(k))
    assert says(dynsys.system(rooted)) == ""


@pytest.mark.parametrize(("eta", "rate"), [(0.1, 3**0.25), (0.01, 0.96**0.25)])
def test_a_state_that_reaches_x_only_in_some_steps(eta, rate):
    @dynsys.optimizer(total=0)
    def accumulating(grad, x, total, *, t):
        total = total + grad(x)
        return np.where(t % 4 == 0, x - eta * total, x), np.where(t % 4 == 0, 0, total)

    found = dynsys.rate(dynsys.system(accumulating), mu=1, L=10)
    assert found.quadratic_rate == pytest.approx(rate) and verified(found)
    assert (found.verdict == "converges") == (rate < 1)


def test_a_clock_must_start_where_it_usually_does():
    @dynsys.optimizer(s=dynsys.scalar(lambda size: size))
    def flipping(grad, x, s, *, size=0.02):
        return x - (0.1 + s) * grad(x), -s

    system = dynsys.system(flipping)
    assert "every start at which s is 0.02" in proved(dynsys.rate(system, mu=1, L=10))
    with pytest.raises(dynsys.InputError, match="size sets where s starts"):
        dynsys.rate(system, mu=1, L=10, tune="size")


def test_a_cycle_is_in_the_only_dimension_that_has_this_step():
    @dynsys.optimizer(m=0)
    def by_length(grad, x, m):
        m = 4 / 9 * m + grad(x)
        return x - 5 * m / (9 * len(x)), m

    found = dynsys.rate(dynsys.system(by_length, curvature=[1] * 5), mu=1, L=25)
    assert "3-cycle" in proved(found) and "in 5 dimensions" in proved(found)
    example = dynsys.counterexample(found)
    own = dynsys.system(by_length, loss=example.loss).starting_at(dict(example.start))
    x = dynsys.trajectory(own, steps=30).x.values
    assert np.allclose(x[30], x[0]) and not np.allclose(x[29], x[0])


@dynsys.optimizer(y=0, last=0)
def warming_tracker(grad, x, y, last, *, t):
    y = y + np.minimum(t / 5, 1) * (grad(x) - last)
    return x - 0.1 * y, y, grad(x)


@dynsys.optimizer(n=dynsys.scalar(0))
def wrapping(grad, x, n):
    return x - np.where(n == 0, 0.1, 0.2) * grad(x), (n + 1) % 3


def test_a_limit_on_the_edge_says_nothing_of_the_rule():
    @dynsys.optimizer(m=0)
    def fading_friction(grad, x, m, *, t):
        m = (t - 1) / (t + 2) * m + grad(x)
        return x - 0.05 * m, m

    found = dynsys.rate(dynsys.system(fading_friction), mu=1, L=10)
    assert found.verdict == "unknown" and "does not say" in said(found)


def test_an_imported_optimizer():
    torch = pytest.importorskip("torch")
    found = dynsys.rate(dynsys.system(torch.optim.SGD, lr=1 / 9, momentum=4 / 9), mu=1, L=25)
    assert found.counterexample_period == 3 and found.dimension == 0 and verified(found)


@pytest.mark.parametrize(
    ("system", "options", "cause"),
    [
        ("gd", {"mu": 11}, "mu = 11 is above L = 10"),
        ("gd", {"mu": 0}, "mu must be positive"),
        ("gd", {"p": 1}, "no preconditioner"),
        ("gd", {"tune": "curvature"}, "no parameter of the rule"),
        ("gd", {"window": 99}, "at most 31"),
        ("lion", {"p": 1}, "not linear in the gradient"),
        ("sam", {}, "not linear in the gradient"),
        ("adam", {}, "adaptive; give p"),
        ("adamw", {"p": 1}, "weight decay"),
        ("gd", {"tune": True}, "names of parameters"),
        (warming_tracker, {}, "depends on its early steps"),
        (
            dynsys.optimizer(m=1)(
                lambda grad, x, m, *, t: (x - grad(x) / 9 + m / t, 2 * m + grad(x))
            ),
            {},
            "the effect of m on x dies out",
        ),
        (wrapping, {}, "in terms of t"),
        (
            dynsys.optimizer(u=0)(lambda grad, x, u: (x - grad(x) / 9 + 0 * u, np.sqrt(x))),
            {},
            "may have no value",
        ),
        (
            dynsys.optimizer(lambda grad, x: x - grad(x) / 9 + 0 * grad(np.sqrt(x))),
            {},
            "may have no value",
        ),
        (
            dynsys.optimizer(u=0)(lambda grad, x, u, *, k=0: (x - grad(x) / 9 + k * u, np.sqrt(x))),
            {},
            "may have no value",
        ),
        (
            dynsys.optimizer(lambda grad, x, *, k=0: x - grad(x) / 9 + k * grad(np.sqrt(x))),
            {},
            "may have no value",
        ),
        (
            dynsys.optimizer(u=0)(
                lambda grad, x, u, *, t: (x - grad(x) / 9 + (t <= 5) * u, np.sqrt(x))
            ),
            {},
            "may have no value",
        ),
        (
            dynsys.optimizer(v=0)(
                lambda grad, x, v, *, k=0: (
                    x - grad(x) / 9 - k * grad(x) / np.sqrt(v),
                    0.9 * v + grad(x) ** 2,
                )
            ),
            {},
            "adaptive; give p",
        ),
        (
            dynsys.optimizer(lambda grad, x, *, t, k=3: x - np.where(t % k, 0.1, 0.2) * grad(x)),
            {"tune": "k"},
            "k sets the schedule's period",
        ),
        ("henon", {}, "plain map"),
        (dynsys.optimizer(lambda grad, x: x - np.clip(grad(x), -1, 1)), {}, "clip"),
        (dynsys.optimizer(lambda grad, x: x - grad(x) + 1), {}, "adds a constant"),
        (dynsys.optimizer(lambda grad, x, *, t: x - grad(x) / t), {}, "dies out"),
    ],
)
def test_a_message_names_the_cause(system, options, cause):
    with pytest.raises(dynsys.DynsysError, match=cause):
        dynsys.rate(dynsys.system(system), **{"mu": 1, "L": 10} | options)


def test_there_is_no_counterexample_to_a_proof():
    with pytest.raises(dynsys.InputError, match="verdict is 'converges'"):
        dynsys.counterexample(dynsys.rate(dynsys.system("gd"), mu=1, L=10))


def test_a_term_that_has_a_value_may_be_multiplied_by_zero():
    @dynsys.optimizer(mean=0, debiased=0)
    def pulled(grad, x, mean, debiased, *, t, k=0):
        mean = 0.9 * mean + 0.1 * x
        return x - 0.1 * grad(x) + k * debiased, mean, mean / (1 - 0.9**t)

    assert dynsys.rate(dynsys.system(pulled), mu=1, L=10).rate == pytest.approx(0.9, abs=1e-6)
    without_momentum = dynsys.rate(dynsys.system("torch-rmsprop", lr=0.1), mu=1, L=10, p=1)
    assert without_momentum.rate == pytest.approx(0.9, abs=1e-6)


def test_a_cell_of_a_scan_holds_no_counterexample():
    plane = dynsys.scan(dynsys.rate, dynsys.system("gd"), {"eta": [0.1, 0.3]}, mu=1, L=10)
    with pytest.raises(dynsys.InputError, match="not a scan"):
        dynsys.counterexample(plane.isel(eta=1))


def test_x_may_settle_while_the_gradients_points_do_not():
    @dynsys.optimizer(z=lambda x: x)
    def coupling(grad, x, z):
        y = 0.7 * x + 0.3 * z
        return y - grad(y) / 10, z - grad(y)  # at curvature 10, x is 0 after one step

    hidden, shown = (dynsys.rate(dynsys.system(coupling), mu=1, L=L) for L in (10, 11))
    assert hidden.verdict == shown.verdict == "fails on a quadratic"
    assert "not by x" in proved(hidden) and "not by x" not in proved(shown)
    assert abs(dynsys.trajectory(dynsys.counterexample(shown), steps=30).x[-1]) > 1e6
    assert verified(hidden) and not verified(resummarised(hidden, shows_in_x=True))


def resummarised(result, **changes):
    """With sentences that fit the damage, so that only the evidence can give it away."""
    changed = result.assign({name: result[name].copy(data=v) for name, v in changes.items()})
    return dynsys.rate.summarised(changed)


def test_damaged_evidence_is_rejected(monkeypatch):
    converging = dynsys.rate(ball(0.1, 0.5), mu=1, L=10, window=1)
    cycling = dynsys.rate(ball("1/9", "4/9"), mu=1, L=25)
    monkeypatch.setattr("clarabel.DefaultSolver", None)
    assert verified(resummarised(converging, rate=0.9)) and verified(cycling)
    for changes in (
        {"rate": 0.8168},
        {"weight": -converging.weight.values},
        {"value_weight": converging.value_weight.values * 2},
        {"fall_multipliers": converging.fall_multipliers.values * 0},
        {"floor_multipliers": converging.floor_multipliers.values - 1e-3},
        {"quadratic_low": 0.8, "quadratic_high": 0.81, "quadratic_rate": 0.8},
        {"quadratic_low": 0.6, "quadratic_high": 0.61, "quadratic_rate": 0.6},
        {"is_best_possible": True},
        {"L": 20.0},
        {"L": 10 + 1e-12},
    ):
        assert not verified(resummarised(converging, **changes)), changes
    wider = converging.assign_attrs(options=converging.options.replace("10", "10.1"))
    assert not verified(resummarised(wider, L=10.1))
    for changes in (
        {"slopes": cycling.slopes.values[::-1] * [1, 9]},
        {"offsets": np.array([5.0, 0, 0])},
        {"counterexample_period": 4},
        {"cycle_x": 2 * cycling.cycle_x.values},
    ):
        assert not verified(resummarised(cycling, **changes)), changes


def test_adam_itself_has_a_seven_cycle(monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath / "analyses")
    cycle, _ = pytest.importorskip("seven_cycle").study(2)
    assert cycle.period == 7 and cycle.proved and cycle.stable and verified(cycle)
    assert Fraction(float(cycle.w_bound)) < Fraction(53, 100)
