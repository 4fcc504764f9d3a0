"""Rules as people write them, against NumPy on floats."""

import math

import numpy as np
import pytest
from helpers import said

import dynsys

MATRIX = np.array([[1.0, 0.5, -0.2], [0.3, -1.0, 0.7]])
POINT = np.array([0.3, -0.6, 0.45])
EXPRESSIONS = [
    lambda x: np.sum((MATRIX @ x - [1, 2]) ** 2),
    lambda x: x @ MATRIX.T @ np.tanh(MATRIX.dot(x)),
    lambda x: (
        np.linalg.norm(x) + np.linalg.norm(x, 1) + np.linalg.norm(x, np.inf) + np.linalg.norm(x, 3)
    ),
    lambda x: np.mean(x**3) + np.var(x) + np.std(x) + np.prod(x),
    lambda x: np.max(x) - x.min() + np.clip(x, -0.5, 0.4).sum(),
    lambda x: np.where((x > 0) & ~(x >= 0.4), x, np.sqrt(np.abs(x))).sum(),
    lambda x: np.outer(x, x).trace() + np.einsum("i,i", x, x) + np.cumsum(x)[1] + np.diff(x)[0],
    lambda x: np.sum(
        np.arcsin(x) + np.arccos(x) * np.arctanh(x) + np.arcsinh(x) + np.arccosh(2 + x)
    ),
    lambda x: np.sum(np.arctan2(x, x[::-1] - 0.4) + np.arctan2(x / 9, -1) + np.hypot(x, 2)),
    lambda x: np.sum(np.tan(x) + np.sinh(x) * np.cosh(x) + np.cbrt(x) + np.exp2(x) + 3**x),
    lambda x: np.sum(
        np.log10(2 + x) * np.log2(3 + x) + np.logaddexp(0, x) + np.log1p(x) * np.expm1(x)
    ),
    lambda x: np.sum(
        x % 0.25 + x // 0.25 + np.ceil(x) + np.fmod(x, 0.25) + np.sign(x) + np.heaviside(x, 0)
    ),
    lambda x: np.sum((2 + x) ** -1.5 + (2 + x) ** 0.3 + (2 + x) ** x + 1 / x),
    lambda x: np.sqrt(np.array([x[0], x[2]])).sum() + np.concatenate([x, [1.0]]) @ np.arange(4),
    lambda x: (
        sum(abs(entry) for entry in x) + np.stack([x, 2 * x]).sum(axis=0)[1] + np.roll(x, 1)[0]
    ),
    lambda x: np.sum(np.maximum(x, 0)[0]) + np.dot(x, np.ones_like(x)) + np.square(x[0]).sum(),
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
@pytest.mark.parametrize("digits", [None, 30])
def test_a_loss_and_its_gradient_match_numpy(expression, digits):
    system = dynsys.system("gd", loss=dynsys.loss(x0=POINT)(expression), eta=1)
    run = dynsys.trajectory(system, steps=1, digits=digits)
    slopes = [(expression(POINT + h) - expression(POINT - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    assert run.loss[0] == pytest.approx(expression(POINT), rel=1e-13)
    np.testing.assert_allclose(run.x[0] - run.x[1], slopes, rtol=1e-6, atol=1e-7)


def test_a_rule_may_update_in_place_and_branch_on_parameters():
    @dynsys.optimizer(m=0)
    def rule(grad, x, m, *, eta=0.1, decay=0.0, inner=2):
        for _ in range(inner):
            m *= 0.5
            m += grad(x)
            if decay:
                x *= 1 - decay
            x -= math.sqrt(eta) * m
        return x, m

    assert dynsys.trajectory(dynsys.system(rule, eta=0.01, inner=1, decay=0.5), steps=1).x[1] == 0.4
    assert dynsys.trajectory(dynsys.system(rule, eta=0.01), steps=1).x[1] == pytest.approx(0.76)
    assert "rounds a constant" in said(dynsys.orbits(dynsys.system(rule), period=1))
    with pytest.raises(dynsys.InputError, match="decay cannot be varied"):
        dynsys.sweep(dynsys.system(rule), {"decay": [0, 0.5]}, "loss")


def test_a_rule_with_randomness_is_refused():
    noise = np.random.default_rng(0)
    rule = dynsys.discrete_map(x=1)(lambda x: x / 2 + noise.normal())
    with pytest.raises(dynsys.InputError, match="no random numbers"):
        dynsys.trajectory(dynsys.system(rule))


@pytest.mark.parametrize(
    ("schedule", "threshold"),
    [
        (lambda t: np.minimum(1, t / 100), 20),
        (lambda t: np.where(t < 50, 0.1, 0.5), 40),
        (lambda t: (t - 1) / (t + 2), 20),
        (lambda t: np.maximum(0.25, 0.5 ** (t // 10)), 80),
        (lambda t: 0.5 + t * 0.9**t + 1 / np.sqrt(t), 40),
        (lambda t: 1 + np.cos(np.pi * np.minimum(t, 100) / 300), 40 / 3),
        (lambda t: 1 + (-0.5) ** t, 20),
        (lambda t: 1 + np.sin(t) / 2, np.nan),
        (lambda t: 1 / np.sqrt(t), np.nan),
    ],
)
def test_schedules_run_exactly_and_have_their_limit(schedule, threshold):
    rule = dynsys.optimizer(lambda grad, x, *, t, eta=0.1: x - eta * schedule(t) * grad(x))
    expected = np.cumprod([1 - 0.1 * float(schedule(t)) for t in range(1, 121)])
    np.testing.assert_allclose(
        dynsys.trajectory(dynsys.system(rule), steps=120).x[1:], expected, rtol=1e-12
    )
    found = dynsys.stability(dynsys.system(rule), steps=5)
    assert found.threshold == pytest.approx(threshold, nan_ok=True)
    assert ("No threshold" if np.isnan(threshold) else "limit for large t") in said(found)
