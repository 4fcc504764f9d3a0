import json
from fractions import Fraction

import numpy as np
import pytest
from flint import arb
from helpers import adam, pair, said, verified

import dynsys
from dynsys.engine.arithmetic.balls import ball, precision

FOLD = 0.046358671927784877


def through(found, x, tolerance=1e-12):
    """The one orbit with a point whose first entry is x."""
    first = found[json.loads(found.attrs["states"])[0]]
    first = first[..., 0] if "coordinate" in first.dims else first
    (index,) = np.flatnonzero((abs(first - x) <= tolerance * abs(x)).any("step"))
    return found.isel(orbit=index)


@pytest.mark.parametrize("eta", [1, 1e-3, 1e-12, 1e9])
def test_the_four_cycle_and_its_partner_at_any_scale(eta):
    found = dynsys.orbits(adam(0.5, 0.2, eta=eta, eps=0))
    main, partner = (
        through(found, 0.5112189758158165875 * eta),
        through(found, 0.41568059257505219338 * eta),
    )
    assert list(found.period) == [2, 4, 4] and found.proved.all() and verified(found)
    assert (
        main.stable
        and main.stability_proved
        and main.subcritical_proved
        and partner.stability == "saddle"
    )
    np.testing.assert_allclose(
        main.multiplier,
        [*pair(-0.65558276845897921, 0.34638689901033158), 1.8189336988782308e-4],
        rtol=1e-13,
    )
    np.testing.assert_allclose(main.w, [1.3825321335548324, 0.70953783652482528] * 2, rtol=1e-13)


def test_the_two_cycle_on_the_edge():
    cycle = through(dynsys.orbits(adam()), 2.6305789473684210526e-5)
    np.testing.assert_allclose(
        cycle.multiplier, [*pair(1.063138191181904, 0.28730082652680137), 0.6665383890767696]
    )
    assert cycle.proved and not cycle.stable and not cycle.subcritical_proved
    np.testing.assert_allclose(cycle.w, 2)


def test_cycles_around_a_minimum_away_from_zero():
    assert through(dynsys.orbits(adam(center=5), period=2), 5 + 2.6305789473684210526e-5).proved


@pytest.mark.parametrize(
    ("eps", "count"), [(1e-8, 2), (FOLD - 1e-9, 2), (FOLD + 1e-12, 0), (0.0463587, 0)]
)
def test_the_four_cycles_end_at_the_fold(eps, count):
    found = dynsys.orbits(adam(0.5, 0.2, eta=1, eps=eps))
    assert (found.period == 4).sum() == (found.proved & (found.period == 4)).sum() == count


@pytest.mark.parametrize(
    ("betas", "period", "x", "modulus"),
    [
        ((0.8, 0.6432), 3, 0.10474437761741281863, 0.647395741602),
        ((0.6, 0.324), 3, -0.23301402589044584236, 0.332657334122),
        ((0.5, 0.025), 5, 0.93669413934678340465, 7.557727989880),
        ((0.7, 0.245), 6, 0.019127506494438668997, 0.760243641075),
        ((0.7, 0.049), 7, 0.43597719215121242577, 4.986252128390),
        ((0.9, 0.405), 8, 0.085059333399199898801, 2.818458381985),
        ((0.5, 0.025), 12, -4.2196217157802677941, 0.186038016702),
    ],
)
def test_other_subcritical_cycles_with_no_guess(betas, period, x, modulus):
    cycle = through(dynsys.orbits(adam(*betas, eta=1, eps=0), period=period), x)
    assert cycle.period == period and cycle.subcritical_proved
    assert abs(cycle.multiplier[0]) == pytest.approx(modulus, rel=1e-10)


@dynsys.optimizer(m=0, v=0)
def bock_and_weiss(grad, x, m, v, *, eta, beta1, beta2, eps_root):
    m, v = beta1 * m + (1 - beta1) * grad(x), beta2 * v + (1 - beta2) * grad(x) ** 2
    return x - eta * m / dynsys.preconditioner(np.sqrt(v + eps_root)), m, v


@pytest.mark.parametrize(
    ("system", "period", "x", "multipliers"),
    [
        (
            dynsys.system(
                bock_and_weiss, eta=1e-3, betas=(0.9, 0.999), eps_root=1e-8, curvature=10
            ),
            2,
            2.4341749641783532e-5,
            [*pair(1.0592007350374153, 0.2699289064120665), 0.6766007605306094],
        ),
        (
            dynsys.system("optax-adam", eta=0.5, betas=(0.2, 0.5), eps_root=1e-6, eps=0),
            2,
            0.16666366663966618,
            [*pair(-0.76066677989755196, 0.54653925683951411), 0.011398361091103912],
        ),
        (
            dynsys.system("heavy-ball", loss="lessard", eta="1/9", beta1="4/9"),
            3,
            792 / 1225,
            [-8 / 27, -8 / 27],
        ),
        (dynsys.system("sam", spectrum=[2, 1], eta=0.4, rho=0.1), 2, 1 / 15, [0.09, 0.04]),
        (dynsys.system("rmsprop", eta=0.01, eps=0), 2, 0.005, pair(0.95045, 0.2770285138753771)),
        (dynsys.system("gd", loss="double-well", eta=1.05), 2, 0.87287156094396953, [0.595]),
        (dynsys.system("gd", loss="factorization", eta=1.05), 2, 0.87287156094396953, [0.9, 0.595]),
    ],
)
def test_published_cycles(system, period, x, multipliers):
    cycle = through(dynsys.orbits(system, period=period), x)
    assert cycle.period == period and cycle.proved and cycle.stability_proved
    np.testing.assert_allclose(cycle.multiplier, multipliers, rtol=1e-10)


@pytest.mark.parametrize(
    ("period", "count"),
    [*enumerate([2, 1, 0, 1, 0, 2, 4, 7, 6, 10, 14, 19, 32], 1), (16, 102), (20, 535)],
)
def test_henons_census(period, count):
    found = dynsys.orbits(dynsys.system("henon"), period=period)
    assert (found.period == period).sum() == count and found.proved.all() and found.saturated


@pytest.mark.parametrize(("period", "count"), list(enumerate([2, 1, 2, 3, 6, 9], 1)))
def test_the_logistic_maps_orbits_are_listed_once_and_completely(period, count):
    found = dynsys.orbits(
        dynsys.system("logistic", r=4), period=period, box={"x": (0, 1)}, exhaustive=True
    )
    assert (found.period == period).sum() == count and found.complete
    np.testing.assert_allclose(
        abs(found.multiplier[found.x[:, 0] > 0, 0]), 2 ** found.period[found.x[:, 0] > 0]
    )


def test_branch_and_prune_finds_what_newton_was_not_allowed_to():
    options = {"period": 8, "box": {"x": (-2, 2), "y": (-2, 2)}, "exhaustive": True, "starts": 1}
    found = dynsys.orbits(dynsys.system("henon"), **options)
    assert found.complete and found.period.sum() == 64
    short = dynsys.orbits(dynsys.system("henon"), **options, budget=300)
    assert not short.complete and short.sizes["part"] and "no other" not in said(short)


def test_a_guess():
    system = dynsys.system("logistic", r=3.2)
    fixed, cycle = (
        dynsys.orbits(system, period=2, guess={"x": x}).isel(orbit=0) for x in (0.69, 0.5)
    )
    assert (fixed.period, fixed.x[0]) == (1, 0.6875)
    np.testing.assert_allclose(cycle.x, [0.7994555, 0.5130445], atol=1e-7)
    assert cycle.multiplier[0] == pytest.approx(0.16)


def test_no_false_cycle_at_a_bifurcation():
    assert list(dynsys.orbits(dynsys.system("logistic", r=3), period=2).period) == [1, 1]


@pytest.mark.parametrize(
    ("system", "cause"),
    [
        (adam(), "singular"),
        (dynsys.system("adagrad"), "family"),
        (dynsys.system("gd", loss="quartic"), "multiplier is 1"),
        (dynsys.system("lion"), "kink"),
        (dynsys.system(dynsys.discrete_map(x=1)(lambda x: abs(x) / 2)), "kink"),
    ],
)
def test_what_cannot_be_proved_says_why(system, cause):
    found = dynsys.orbits(system, period=1)
    assert not found.proved.any() and cause in said(found) and not found.stable.any()


def test_constants_are_enclosed_exactly():
    found = dynsys.orbits(dynsys.system(dynsys.discrete_map(x=1)(lambda x: x / 3 + 0.1)), period=1)
    with precision(100):
        assert arb(found.box_centre.item(), found.box_radius.item()).contains(ball(Fraction(3, 20)))
    assert found.proved and found.box_radius < 1e-20


@pytest.mark.parametrize("scale", [1e-50, 1, 1e50, 1e200])
@pytest.mark.parametrize("shift", [0, 0.6875])
def test_verify_accepts_a_fixed_point_at_0_at_any_scale(scale, shift):
    """The logistic map at r = 3.2, with either of its fixed points at 0."""

    @dynsys.discrete_map(x=scale / 5)
    def scaled(x, *, c=scale):
        y = x / c + shift
        return c * (3.2 * y * (1 - y) - shift)

    found = dynsys.orbits(dynsys.system(scaled), period=1)
    np.testing.assert_allclose(found.x[:, 0] / scale + shift, [0.6875, 0], atol=1e-15)
    assert found.proved.all() and verified(found)
    assert not verified(found.assign(x=found.x * 0))


def test_a_budget_asks_for_an_exhaustive_search():
    logistic = dynsys.system("logistic", r=3.2)
    assert dynsys.orbits(logistic, period=2, box={"x": (-1, 2)}, budget=10_000).complete
    assert not dynsys.orbits(logistic, period=2, box={"x": (-1, 2)}, budget=1).complete
    with pytest.raises(dynsys.InputError, match="needs a box"):
        dynsys.orbits(logistic, budget=10)


def test_verify_rejects_tampered_orbits():
    found = dynsys.orbits(adam(0.5, 0.2, eta=1, eps=0))
    centres = found.box_centre.copy()
    centres[1, 0] = "0.5112189758158"
    changed = json.dumps(json.loads(found.attrs["parameters"]) | {"eta": "1.1"})
    for tampered in (
        found.assign(x=found.x + 1e-9),
        found.assign(box_centre=centres),
        found.assign(stable=~found.stable),
        found.assign(period=found.period * 0 + 4),
        found.assign(multiplier=found.multiplier * 1.01),
        found.assign(subcritical_proved=found.proved),
        found.assign_attrs(parameters=changed),
        found.drop_vars("box_radius"),
    ):
        assert not verified(tampered)
