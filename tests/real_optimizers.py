"""Plain training loops with other libraries' optimizers, and the lists of those optimizers."""

import importlib
import inspect
import sys
from unittest import mock

import numpy as np
import pytest

import dynsys

START = [0.7, -1.1, 0.4]
STEPS = 40


def bumpy(x, library):
    return ((x**2 - 1) ** 2).sum() / 4 + library.sin(x[0] * x[1]) + x[1] * x[2] / 3


LOSS = dynsys.loss(x0=START)(lambda x: bumpy(x, np))


def our_run(system, steps=STEPS):
    return dynsys.trajectory(system, steps=steps).x.values[1:]


def torch_run(make, steps=STEPS, **options):
    torch = pytest.importorskip("torch")
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        x = torch.nn.Parameter(torch.tensor(START))
        optimizer = make([x], **options)
        getattr(optimizer, "train", list)()

        def closure():
            optimizer.zero_grad()
            loss = bumpy(x, torch)
            loss.backward()
            return loss

        reached = []
        for _ in range(steps):
            optimizer.step(closure)
            reached.append(x.tolist())
        return np.array(reached)
    finally:
        torch.set_default_dtype(default)


def optax_run(optimizer, steps=STEPS):
    jax = pytest.importorskip("jax")
    optimizer = pytest.importorskip("optax").with_extra_args_support(optimizer)

    @jax.jit
    def step(x, state):
        value, gradient = jax.value_and_grad(bumpy)(x, jax.numpy)
        updates, state = optimizer.update(gradient, state, x, value=value)
        return x + updates, state

    with jax.enable_x64(True):
        x = jax.numpy.array(START)
        state = optimizer.init(x)
        reached = []
        for _ in range(steps):
            x, state = step(x, state)
            reached.append(x)
        return np.array(reached)


def timm_optimizers():
    """timm.optim needs nothing of torchvision, which does not load beside every PyTorch."""
    pytest.importorskip("torch")
    if not importlib.util.find_spec("timm"):
        pytest.skip("timm is not installed")
    parts = "ops ops.misc transforms transforms.functional models.feature_extraction datasets"
    names = ["torchvision", *(f"torchvision.{part}" for part in parts.split())]
    missing = {name: mock.MagicMock() for name in names if name not in sys.modules}
    sys.modules.update(missing)
    try:
        return importlib.import_module("timm.optim")
    finally:
        for name in missing:
            del sys.modules[name]


def classes_in(module):
    base = pytest.importorskip("torch").optim.Optimizer
    package = module.__name__.partition(".")[0]
    found = [each for each in vars(module).values() if isinstance(each, type) and each is not base]
    own = [kind for kind in found if issubclass(kind, base) and kind.__module__.startswith(package)]
    return list(dict.fromkeys(own))


def factories_in(module):
    return [
        each
        for name, each in vars(module).items()
        if inspect.isfunction(getattr(each, "func", each))
        and "learning_rate" in inspect.signature(each).parameters
        and not name.startswith("scale_by")
    ]
