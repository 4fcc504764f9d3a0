import numpy as np
import pytest
from helpers import adam, pair, said, two_averages

import dynsys


@dynsys.optimizer
def lookahead(grad, x, *, eta=1, alpha=0.5, k=6):
    fast = x
    for _ in range(k):
        fast = fast - eta * grad(fast)
    return x + alpha * (fast - x)


@dynsys.optimizer(previous=0)
def optimistic(grad, x, previous, *, eta=1):
    return x - eta * (2 * grad(x) - grad(previous)), x


@dynsys.optimizer(older=0, old=0)
def stale(grad, x, older, old):
    return x - older, old, grad(x)


@dynsys.optimizer
def extragradient(grad, x):
    return x - grad(x - grad(x))


@dynsys.optimizer(m=0)
def decoupled_momentum(grad, x, m):
    m = 0.9 * m + grad(x)
    return 0.99 * x - m, m


@pytest.mark.parametrize(
    ("rule", "parameters", "threshold", "crossing"),
    [
        ("gd", {"eta": 1}, 2, "flip"),
        ("heavy-ball", {"eta": 1}, 3.8, "flip"),
        ("nesterov", {"eta": 1}, 3.8 / 2.8, "flip"),
        ("adam", {}, 38_000, "flip"),
        ("nadam", {"eta": 1}, 38 / 2.8, "flip"),
        ("adamw", {"eta": 1}, 37.81, "flip"),
        ("torch-adam", {"weight_decay": 0.3}, 38_000, "flip"),
        ("torch-sgd", {"eta": 1, "momentum": 0.9, "dampening": 0.9}, 38, "flip"),
        ("optax-rmsprop", {"eta": 1, "momentum": 0.9}, 3.8, "flip"),
        (lookahead, {}, 2, "fold"),
        (lookahead, {"k": 5}, 1 + 3 ** (1 / 5), "flip"),
        (optimistic, {}, 2 / 3, "flip"),
        (stale, {}, 2 * np.sin(np.pi / 10), "complex"),
        (extragradient, {}, 1, "fold"),
        (decoupled_momentum, {}, 1.99 * 1.9, "flip"),
        (two_averages, {}, 2 / (1 / 3 + 1 / 7), "flip"),
    ],
)
def test_thresholds_from_the_rule_alone(rule, parameters, threshold, crossing):
    found = dynsys.stability(dynsys.system(rule, **parameters), steps=5)
    assert (found.threshold, found.crossing) == (pytest.approx(threshold, rel=1e-12), crossing)


@dynsys.optimizer
def leaky(grad, x):
    return x - 0.01 * np.maximum(grad(x), grad(x) / 4)


@dynsys.optimizer
def mixing(grad, x):
    return x - grad(x) - np.mean(grad(x))


@pytest.mark.parametrize(
    "system",
    [
        dynsys.system("sam"),
        dynsys.system(leaky),
        dynsys.system(mixing, spectrum=[1, 2]),
    ],
)
def test_a_rule_that_is_not_linear_has_no_threshold(system):
    found = dynsys.stability(system, steps=5)
    assert np.isnan(found.threshold) and np.isnan(found.w).all() and "not linear" in said(found)


def test_coupled_decay_adds_to_the_curvature():
    assert (
        dynsys.stability(
            dynsys.system("torch-sgd", momentum=0.9, weight_decay=0.25), steps=1
        ).sharpness[1]
        == 1.25
    )


def test_the_radius_just_past_the_threshold():
    found = dynsys.stability(adam(0.9, 0, eta=38.1, eps=0), steps=1)
    assert found.spectral_radius[1] == pytest.approx(1.064659, abs=1e-6)


def test_sharpness_is_the_largest_eigenvalue_and_negative_curvature_is_reported():
    found = dynsys.stability(dynsys.system("gd", curvature=np.diag([-5, 1, 3])), steps=3)
    assert (found.sharpness[1], found.lowest_sharpness[1]) == (3, -5)
    assert found.spectral_radius[1] == 1.5 and "negative curvature" in said(found)


def test_the_preconditioned_hessian_is_not_symmetric():
    system = dynsys.system("adagrad", matrix=[[2, 1], [1, 2]], eps=0)
    found = dynsys.stability(system, steps=1, init={"x": 0, "v": [1, 16]})
    assert found.sharpness[1] == pytest.approx(2.151388, abs=1e-6)


def test_the_origin_has_multipliers_though_the_root_has_no_derivative():
    found = dynsys.stability(adam(eta=0.1, eps=0.01), steps=5)
    np.testing.assert_allclose(
        found.fixed_point_multiplier[0], [0.999, *pair(0.45, 0.835165)], atol=1e-6
    )
    assert found.fixed_point_stable[0]
    assert dynsys.stability(adam(eta=0.1, eps=0), steps=5).sizes["fixed_point"] == 0


def test_a_plain_map_has_the_radius_of_its_jacobian():
    system = dynsys.system("logistic", r=3.7)
    x = dynsys.trajectory(system, steps=50).x
    np.testing.assert_allclose(
        dynsys.stability(system, steps=50).spectral_radius, abs(3.7 * (1 - 2 * x)), atol=1e-14
    )


def test_a_switch_that_turns_late_has_the_threshold_of_its_late_side():
    @dynsys.optimizer
    def rule(grad, x, *, t, eta=0.1, k=1e-7):
        return x - eta * grad(x) * np.where(np.abs(grad(x)) < k * t - 1, 1, 3)

    assert dynsys.stability(dynsys.system(rule), steps=3).threshold == 20
