"""The recent optimizers against their authors' code or a library's, and the maps with arrays."""

import importlib.util
import sys
import types

import numpy as np
import pytest

import dynsys

START = [0.7, -1.1, 0.4]
STEPS = 40


def bumpy(x, library):
    return ((x**2 - 1) ** 2).sum() / 4 + library.sin(x[0] * x[1]) + x[1] * x[2] / 3 + 2


LOSS = dynsys.loss(x0=START)(lambda x: bumpy(x, np))


def ours(name, **options):
    run = dynsys.trajectory(dynsys.system(name, loss=LOSS, **options), steps=STEPS)
    assert abs(run.x[-1] - run.x[0]).max() > 0.05
    return run.isel(t=slice(1, None))


def by_optax(make):
    optax, jax = pytest.importorskip("optax"), pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    optimizer, x, path = make(optax), jax.numpy.array(START), []

    @jax.jit
    def step(x, state):
        value, gradient = jax.value_and_grad(bumpy)(x, jax.numpy)
        update, state = optimizer.update(gradient, state, x, value=value)
        return x + update, state

    state = optimizer.init(x)
    for _ in range(STEPS):
        x, state = step(x, state)
        path.append(x)
    return path


def by_torch(package, kind, **options):
    torch = pytest.importorskip("torch")
    x, path = torch.tensor(START, dtype=torch.float64, requires_grad=True), []
    optimizer = getattr(pytest.importorskip(package), kind)([x], **options)
    getattr(optimizer, "train", lambda: None)()
    for _ in range(STEPS):
        optimizer.zero_grad()
        bumpy(x, torch).backward()
        optimizer.step()
        path.append(x.tolist())
    return path


def assert_follows(found, path):
    np.testing.assert_allclose(found, path, rtol=0, atol=1e-12, equal_nan=False)


def test_polyak_against_optax():
    run = ours("polyak", eta=0.4, f_min=0.7)
    assert_follows(run.x, by_optax(lambda optax: optax.polyak_sgd(0.4, f_min=0.7)))


@pytest.mark.parametrize("clip", [True, False])
def test_adopt_against_optax(clip):
    path = by_optax(lambda optax: optax.contrib.adopt(0.05, b2=0.9, use_clipping=clip))
    assert_follows(ours("adopt", eta=0.05, beta2=0.9, clip=clip).x, path)


def test_schedule_free_against_optax():
    run = ours("schedule-free-adamw", eta=0.05, weight_decay=0.1)
    path = by_optax(lambda optax: optax.contrib.schedule_free_adamw(0.05, weight_decay=0.1))
    assert_follows(0.9 * run.x + 0.1 * run.z, path)  # the libraries' parameters are y


def test_schedule_free_with_a_warm_up_against_its_authors():
    run = ours("schedule-free-adamw", eta=0.05, weight_decay=0.1, warmup_steps=7)
    path = by_torch("schedulefree", "AdamWScheduleFree", lr=0.05, weight_decay=0.1, warmup_steps=7)
    assert_follows(0.9 * run.x + 0.1 * run.z, path)


def test_prodigy_against_optax():
    """Optax corrects for bias, which this rate undoes; and it multiplies ε by the next d."""

    def make(optax):
        def rate(count):
            t = count.astype(float) + 1
            return (1 - 0.9**t) / (1 - 0.999**t) ** 0.5

        return optax.with_extra_args_support(optax.contrib.prodigy(rate, eps=0, estim_lr0=1e-3))

    run = ours("prodigy", eps=0, d0=1e-3)
    assert run.d[-1] > 0.01
    assert_follows(run.x, by_optax(make))


def test_prodigy_against_its_authors():
    path = by_torch("prodigyopt", "Prodigy", eps=1e-300)
    assert_follows(ours("prodigy", eps=1e-300).x, path)
    np.testing.assert_allclose(ours("prodigy").x, by_torch("prodigyopt", "Prodigy"), atol=1e-4)


def test_mars_against_timm(monkeypatch):
    """Only its one file is loaded, since the whole of timm needs torchvision."""
    found = importlib.util.find_spec("timm") or pytest.skip("timm is not installed")
    for name, folder in [("timm", ""), ("timm.optim", "/optim")]:
        package = types.ModuleType(name)
        package.__path__ = [found.submodule_search_locations[0] + folder]
        monkeypatch.setitem(sys.modules, name, package)
    options = {"lr": 0.05, "betas": (0.9, 0.99), "gamma": 0.1, "weight_decay": 0.1}
    path = by_torch("timm.optim.mars", "Mars", optimize_1d=True, **options)
    assert_follows(ours("mars", **options).x, path)


def test_mars_has_the_threshold_of_its_corrected_gradient():
    """At a flip the gradient's change is twice the gradient."""
    threshold = dynsys.frozen_map(dynsys.system("mars", eta=0.01, beta1=0.5, gamma=0.25)).threshold
    assert threshold == pytest.approx(2 * 1.5 / (0.01 * 0.5) / (1 + 2 * 0.25))


def test_a_ring_in_step_has_the_exponents_of_its_fourier_modes():
    system = dynsys.system("coupled-logistic", r=2.6, coupling=0.2, sites=5)
    modes = 0.6 * (0.8 + 0.2 * np.cos(2 * np.pi * np.arange(5) / 5))
    found = dynsys.exponents(system, steps=2000).exponent
    np.testing.assert_allclose(found, np.sort(np.log(modes))[::-1], atol=1e-6)


def test_the_delay_maps_multipliers_solve_its_characteristic_equation():
    result = dynsys.orbits(dynsys.system("mackey-glass", delay=4), period=1, guess={"x": 1.01})
    roots = np.roots([1, -0.9, 0, 0, 0, 0.4])  # the feedback's slope at 1 is −0.4
    assert result.proved[0] and np.allclose(result.x[0], 1)
    np.testing.assert_allclose(np.sort_complex(result.multiplier[0]), np.sort_complex(roots))
