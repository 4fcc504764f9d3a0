"""`dynsys.jacobian` and `dynsys.frozen_map`, against closed forms."""

import numpy as np
import pytest
from helpers import adam

import dynsys


def henon_jacobian(x):
    return [[-2.8 * x, 1], [0.3, 0]]


def test_every_form_of_a_state_gives_the_same_jacobian():
    henon = dynsys.system("henon")
    for state in ([0.5, 7], np.array([0.5, 7]), {"x": 0.5}, {"x": "1/2", "y": 7}, ["0.5", "7"]):
        np.testing.assert_allclose(dynsys.jacobian(henon, state), henon_jacobian(0.5))
    run = dynsys.trajectory(henon, steps=5)
    expected = [henon_jacobian(x) for x in run.x.values]
    for states in (run, {"x": run.x.values}, np.column_stack([run.x, run.y])):
        np.testing.assert_allclose(dynsys.jacobian(henon, states), expected)
    assert dynsys.jacobian(henon, np.ones((4, 3, 2))).shape == (4, 3, 2, 2)


def test_a_dataset_is_read_by_the_names_of_its_dimensions():
    system = adam(spectrum=[1, 5], eta=0.1)
    run = dynsys.trajectory(system, steps=2).isel(t=[1, 2])
    expected = dynsys.jacobian(system, np.hstack([run.x, run.m, run.v]))
    assert (dynsys.jacobian(system, run.transpose("coordinate", ...)) == expected).all()
    assert (dynsys.jacobian(system, run.isel(t=1)) == expected[1]).all()
    assert (dynsys.jacobian(system, run[["x"]]) == dynsys.jacobian(system, {"x": run.x})).all()


def test_a_step_without_a_value_has_no_jacobian():
    system = dynsys.system(dynsys.discrete_map(x=2)(lambda x: np.log(x)))
    np.testing.assert_array_equal(dynsys.jacobian(system, [-1, 2]).ravel(), [np.nan, 0.5])


def test_a_map_with_one_state():
    logistic = dynsys.system("logistic", r=4)
    assert dynsys.jacobian(logistic, 0.25).tolist() == [[2]]
    assert dynsys.jacobian(logistic, [0, 0.25, 1]).tolist() == [[[4]], [[2]], [[-4]]]


def test_a_schedule_gets_the_step_after_each_state():
    rule = dynsys.optimizer(lambda grad, x, *, t: x - grad(x) / (1 + t))
    system = dynsys.system(rule, curvature=[1, 3])
    run = dynsys.trajectory(system, steps=3, init={"t": 10})
    expected = [np.diag(1 - np.array([1, 3]) / (2 + t)) for t in range(10, 14)]
    np.testing.assert_allclose(dynsys.jacobian(system, run), expected)
    np.testing.assert_allclose(dynsys.jacobian(system, [1, 1], t=range(10, 14)), expected)
    np.testing.assert_allclose(dynsys.jacobian(system, {"t": 12}), expected[2])


def test_at_rest_adam_has_a_jacobian_only_with_an_eps():
    rate = 1e-3 / 1e-8
    expected = [[1 - 0.1 * rate, -0.9 * rate, 0], [0.1, 0.9, 0], [0, 0, 0.999]]
    np.testing.assert_allclose(dynsys.jacobian(adam(), [0, 0, 0]), expected)
    assert np.isnan(dynsys.jacobian(adam(eps=0), [0, 0, 0])[0]).all()


def test_a_norm_at_0_has_none():
    cone = dynsys.discrete_map(x=0, y=0)(lambda x, y: (np.hypot(x, y), y))
    found = dynsys.jacobian(dynsys.system(cone), [0, 0])
    assert np.isnan(found[0]).all() and found[1].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("states", "t", "cause"),
    [
        ([1, 2], None, "has 3 entries"),
        ({"q": 1}, None, "unknown state"),
        ({"x": [1, 2], "m": [1, 2, 3]}, None, "differ in number"),
        ([[1, 2, 3], [1]], None, "different lengths"),
        (["a", 1, 1], None, "must be a number"),
        ([1, 1, 1], 0.5, "whole number"),
    ],
)
def test_bad_states_are_refused(states, t, cause):
    with pytest.raises(dynsys.InputError, match=cause):
        dynsys.jacobian(adam(), states, t)


@pytest.mark.parametrize("seed", range(5))
def test_the_frozen_map_is_the_jacobian_of_a_linear_rule(seed):
    eta, beta1, curvature = np.random.default_rng(seed).uniform(0.1, 0.9, 3).round(3)
    system = dynsys.system("heavy-ball", eta=eta, beta1=beta1, curvature=curvature)
    frozen, full = dynsys.frozen_map(system), dynsys.jacobian(system, [1, 1])
    np.testing.assert_allclose(np.poly(frozen.at(curvature)), np.poly(full))
    assert frozen.threshold == pytest.approx(2 * (1 + beta1) / eta) and frozen.crossing == "flip"
    radii = abs(np.linalg.eigvals(frozen.at(frozen.threshold * np.array([0.99, 1.01])))).max(1)
    assert radii[0] < 1 < radii[1] and frozen.is_proved


def test_a_rule_without_a_frozen_map_says_why():
    for name, reason in (("sam", "not linear"), ("henon", "plain map")):
        with pytest.raises(dynsys.NotApplicable, match=reason):
            dynsys.frozen_map(dynsys.system(name))
