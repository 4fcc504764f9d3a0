"""The frozen map is that of the rule as it is really run: every coordinate, mask and clip."""

import numpy as np
import pytest
from helpers import descent, proved, said, verified

import dynsys


def test_learning_rates_that_differ_by_coordinate():
    rule = dynsys.optimizer(lambda grad, x, *, eta=(0.1, 1.0): x - eta * grad(x))
    found = dynsys.stability(dynsys.system(rule, curvature=[1, 3]), steps=20)
    assert found.threshold == 2 and found.w[1:].values == pytest.approx(3) and verified(found)
    cells = dynsys.sweep(dynsys.system(rule, curvature=[1, 3]), {"eta[1]": [0.01, 0.5]}, "w_mean")
    assert list(cells.w_mean) == pytest.approx([0.1, 1.5])


@pytest.mark.parametrize("seed", range(5))
def test_w_with_a_rate_for_each_coordinate_and_a_full_hessian(seed):
    random = np.random.default_rng(seed)
    root, rates = random.integers(-3, 4, (4, 4)), random.integers(1, 9, 4) / 100
    hessian = root @ root.T + np.eye(4)

    @dynsys.optimizer(m=0)
    def layered(grad, x, m):
        m = m / 2 + grad(x)
        return x - rates * m, m

    run = dynsys.trajectory(dynsys.system(layered, matrix=hessian.tolist()), steps=3)
    top = np.linalg.eigvals(rates[:, None] * hessian).real.max()
    assert run.w[3] == pytest.approx(2 * top / (2 * (1 + 1 / 2)))


def test_a_rule_that_looks_at_its_dimension():
    system = dynsys.system(descent(lambda g: g / g.size), curvature=[1] * 9 + [10])
    found = dynsys.stability(system, steps=5)
    assert found.threshold == 20 and found.w[5] == pytest.approx(1) and verified(found)


def test_descent_ascent_has_no_threshold():
    game = dynsys.loss(x0=[1, 1])(lambda x: x[0] * x[1])
    system = dynsys.system(descent(lambda g: 0.1 * g * np.array([1, -1])), loss=game)
    found = dynsys.stability(system, steps=5)
    assert np.isnan(found.threshold) and "ascends" in said(found) and not proved(found)
    assert dynsys.certificate(system, steps=5).verdict == "refuted"


@pytest.mark.parametrize(
    "step",
    [
        lambda g: 0.1 * np.roll(g, 1),
        lambda g: 0.1 * (g + np.mean(g)),
        lambda g: 0.1 * np.concatenate([g[:2], g[2:] ** 3]),
    ],
)
def test_coordinates_that_are_coupled_or_unlike_get_no_threshold(step):
    found = dynsys.stability(dynsys.system(descent(step), curvature=[1, 2, 3]), steps=5)
    assert np.isnan(found.threshold) and not proved(found)


def test_a_long_float_stands_for_its_fraction():
    system = dynsys.system("gd", eta=2 / 3, curvature=3)
    assert list(dynsys.trajectory(system, steps=3).x) == [1, -1, 1, -1]
    found = dynsys.certificate(system, steps=5)
    assert found.verdict == "refuted" and not found.converges_globally


def test_a_multiplier_that_only_touches_the_circle():
    rule = dynsys.optimizer(lambda grad, x: x - 8 * grad(x) + 8 * grad(grad(x)))
    found = dynsys.stability(dynsys.system(rule), steps=5)
    assert found.threshold == 0.5 and verified(found)
    assert "touches −1" in proved(found) and "passes" not in said(found)


def test_a_state_that_never_feeds_back_is_left_out():
    rule = dynsys.optimizer(mean=0)(
        lambda grad, x, mean, *, t: (x - 0.1 * grad(x), mean + (x - mean) / t)
    )
    assert dynsys.stability(dynsys.system(rule), steps=5).threshold == 20


def test_a_clip_has_w_wherever_it_does_not_act():
    def w(limit):
        rule = descent(lambda g: 0.1 * np.clip(g, -limit, limit))
        return dynsys.trajectory(dynsys.system(rule), steps=20)

    assert w(1e6).w[1:].values == pytest.approx(0.1)
    clipped = w(0.52)
    assert list(np.isnan(clipped.w[1:])) == list(clipped.x[:-1] > 0.52) and "clip" in said(clipped)


@pytest.mark.parametrize(
    "clip", [lambda g: np.clip(g, -1, 1), lambda g: g * np.minimum(1, 1 / np.linalg.norm(g))]
)
def test_a_fixed_point_inside_a_clip_is_proved(clip):
    system = dynsys.system(descent(lambda g: 0.1 * clip(g)), curvature=[1, 2])
    found = dynsys.orbits(system, period=1)
    assert list(found.proved) == [True] and verified(found)
    assert found.multiplier[0].values == pytest.approx([0.9, 0.8])
    assert not dynsys.certificate(system, steps=5).converges_globally


def test_a_mark_of_the_wrong_size_gets_a_message():
    rule = descent(lambda g: g / np.sum(dynsys.preconditioner(1 + g[:2] ** 2)))
    with pytest.raises(dynsys.InputError, match="one for each of x's 3, and this has 2"):
        dynsys.trajectory(dynsys.system(rule, curvature=[1, 2, 3]), steps=1)


@pytest.mark.parametrize(("name", "alias"), [("adam", "alpha"), ("torch-adamw", "decay")])
def test_alpha_and_decay_mean_beta2_only_for_rmsprop(name, alias):
    with pytest.raises(dynsys.InputError, match="only for RMSprop"):
        dynsys.system(name, **{alias: 0.1})
    assert dynsys.system("torch-rmsprop", **{alias: 0.5}).parameters["beta2"] == 0.5


def test_a_projection_away_from_0_and_a_clipped_adaptive_step():
    projected = dynsys.optimizer(lambda grad, x: np.clip(x - grad(x) / 2, 1, 10))
    found = dynsys.stability(dynsys.system(projected, center=3), steps=5)
    assert found.threshold == 4 and found.w[5] == pytest.approx(0.5) and verified(found)

    @dynsys.optimizer(m=0, v=0)
    def sophia(grad, x, m, v):
        m, v = 0.9 * m + 0.1 * grad(x), 0.99 * v + 0.01 * grad(x) ** 2
        return x - 0.01 * np.clip(m / dynsys.preconditioner(np.maximum(v, 1e-12)), -1, 1), m, v

    assert dynsys.stability(dynsys.system(sophia), steps=5).threshold == 3800


def test_a_kink_in_a_branch_that_is_not_taken_is_no_obstacle():
    huber = dynsys.loss(x0=3)(lambda x: np.sum(np.where(abs(x) <= 1, x * x / 2, abs(x) - 0.5)))
    assert list(dynsys.orbits(dynsys.system("gd", loss=huber), period=1).proved) == [True]


def test_added_noise_leaves_the_threshold_and_ends_the_certificate():
    @dynsys.optimizer(m=0, v=0, u=1)
    def noisy(grad, x, m, v, u):
        g = grad(x) + (u / 101 - 0.5)
        m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
        return x - 0.01 * m / dynsys.preconditioner(np.sqrt(v) + 1), m, v, u * 7 % 101

    found = dynsys.stability(dynsys.system(noisy), steps=5)
    assert found.threshold == 3800 and verified(found) and "leaves out" in said(found)
    assert not proved(dynsys.certificate(dynsys.system(noisy), steps=5))
    with pytest.raises(dynsys.NotApplicable, match="adds terms"):
        dynsys.cones(dynsys.system(noisy), steps=5)


def test_a_pull_toward_an_anchor_is_a_shift():
    rule = dynsys.optimizer(lambda grad, x: x - 0.1 * (grad(x) - (1 - x) / 2))
    found = dynsys.stability(dynsys.system(rule), steps=5)
    assert found.threshold == 20 and found.w[5] == pytest.approx(0.15)
