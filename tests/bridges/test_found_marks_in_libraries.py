"""Imported optimizers get their thresholds, and networks their w, with no mark."""

import numpy as np
import pytest
from helpers import said

import dynsys

torch = pytest.importorskip("torch")


# Each was confirmed on the real optimizer: it decays just below this sharpness, and grows above.
@pytest.mark.parametrize(
    ("name", "parameters", "threshold"),
    [
        ("torch.optim:Adadelta", {}, 2),
        ("torch.optim:NAdam", {}, 6785.714285714285),
        ("torch.optim:RAdam", {}, 38000),
        ("torch.optim:RMSprop", {"centered": True, "momentum": 0.9}, 380),
        ("optax:lamb", {"learning_rate": 0.01}, 3800),
        ("optax.contrib:dadapt_adamw", {}, 38),
    ],
)
def test_an_imported_optimizer_has_its_threshold(name, parameters, threshold):
    pytest.importorskip(name.partition(":")[0])
    found = dynsys.stability(dynsys.system(name, curvature=[1, 2], **parameters), steps=40)
    assert found.threshold == pytest.approx(threshold, rel=1e-12) and found.threshold_proved
    assert np.isfinite(found.w[-1]) and "no mark" in said(found)


def rule_with(mark, divisor, rates=lambda x: 1):
    @dynsys.optimizer(m=0, v=0, power=dynsys.scalar(1))
    def rule(grad, x, m, v, power):
        g = np.clip(grad(x), -0.3, 0.3)
        m, v, power = 0.9 * m + 0.1 * g, 0.9 * v + 0.1 * g * g, 0.9 * power
        return x - 0.01 * rates(x) / (1 - power) * m / mark(divisor(v)), m, v, power

    return rule


def network_run(rule, width):
    torch.manual_seed(1)
    model = torch.nn.Sequential(
        torch.nn.Linear(3, width), torch.nn.Tanh(), torch.nn.Linear(width, 1)
    )
    batch = (torch.randn(16, 3).double(), torch.randn(16, 1).double())
    loss = dynsys.torch_loss(model.double(), torch.nn.functional.mse_loss, batch)
    return dynsys.trajectory(dynsys.system(rule, loss=loss), steps=12, every=3)


@pytest.mark.parametrize(
    ("width", "divisor", "rates"),
    [
        (4, lambda v: np.sqrt(v) + 1e-3, lambda x: 1),
        (4, lambda v: np.sqrt(v) + 1e-3, lambda x: np.linspace(1, 2, len(x))),
        (500, lambda v: np.sqrt(v) + np.sqrt(np.mean(v)) + np.max(v), lambda x: 1),
    ],
)
def test_a_network_has_the_w_that_a_mark_gives(width, divisor, rates):
    marked, found = (
        network_run(rule_with(mark, divisor, rates), width)
        for mark in (dynsys.preconditioner, lambda p: p)
    )
    assert marked.w.count()
    np.testing.assert_array_equal(found.loss, marked.loss)
    np.testing.assert_allclose(found.w, marked.w, rtol=1e-6)


def test_a_p_that_depends_on_the_networks_size_is_not_carried_over():
    found = network_run(rule_with(lambda p: p, lambda v: np.sqrt(v) + 1 / len(v)), 500)
    assert not found.w.count() and "could not be carried over" in said(found)
