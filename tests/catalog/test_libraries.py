"""The libraries' forms against the libraries, and PyTorch models. Skipped without them."""

import numpy as np
import pytest

import dynsys

START = [0.7, -1.1, 0.4]


def bumpy(x, library):
    return ((x**2 - 1) ** 2).sum() / 4 + library.sin(x[0] * x[1]) + x[1] * x[2] / 3


LOSS = dynsys.loss(x0=START)(lambda x: bumpy(x, np))


def ours(name, options):
    return dynsys.trajectory(dynsys.system(name, loss=LOSS, **options), steps=40).x.values[1:]


@pytest.mark.parametrize(
    ("name", "kind", "options"),
    [
        *((f"torch-{kind.lower()}", kind, {}) for kind in ("SGD", "Adam", "AdamW", "RMSprop")),
        ("torch-sgd", "SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
        ("torch-sgd", "SGD", {"lr": 0.1, "dampening": 0.3}),
        ("torch-sgd", "SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True}),
        ("torch-adam", "Adam", {"lr": 0.1, "betas": (0.8, 0.99), "eps": 1e-3, "weight_decay": 0.1}),
        ("torch-adam", "Adam", {"lr": 0.01, "betas": (0.0, 0.0)}),
        ("torch-adamw", "AdamW", {"lr": 0.1, "weight_decay": 0.3}),
        ("torch-amsgrad", "Adam", {"lr": 0.1, "betas": (0.9, 0.9), "weight_decay": 0.1}),
        (
            "torch-rmsprop",
            "RMSprop",
            {"alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1},
        ),
    ],
)
def test_torch(name, kind, options):
    torch = pytest.importorskip("torch")
    x, path = torch.tensor(START, dtype=torch.float64, requires_grad=True), []
    optimizer = getattr(torch.optim, kind)(
        [x], **options, **{"amsgrad": True} if "amsgrad" in name else {}
    )
    for _ in range(40):
        optimizer.zero_grad()
        bumpy(x, torch).backward()
        optimizer.step()
        path.append(x.tolist())
    np.testing.assert_allclose(ours(name, options), path, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in ("adam", "adamw", "amsgrad", "rmsprop")),
        ("adam", {"b1": 0.8, "b2": 0.99, "eps": 1e-3, "eps_root": 1e-3}),
        ("adamw", {"weight_decay": 0.3, "eps_root": 1e-4}),
        ("amsgrad", {"b2": 0.9, "eps_root": 1e-4}),
        ("rmsprop", {"decay": 0.95, "momentum": 0.5, "centered": True}),
        ("rmsprop", {"eps": 1e-2, "eps_in_sqrt": False}),
    ],
)
def test_optax(kind, options):
    optax, jax = pytest.importorskip("optax"), pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    options = options | {"learning_rate": 0.01}
    optimizer, x, path = getattr(optax, kind)(**options), jax.numpy.array(START), []
    state, gradient = optimizer.init(x), jax.jit(jax.grad(lambda x: bumpy(x, jax.numpy)))
    for _ in range(40):
        update, state = optimizer.update(gradient(x), state, x)
        x = x + update
        path.append(x)
    np.testing.assert_allclose(ours(f"optax-{kind}", options), path, rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", ["torch-adam", "sam", "torch-sgd"])
def test_a_torch_model_follows_the_same_network_traced(name):
    torch = pytest.importorskip("torch")
    traced = dynsys.system(name, loss="mlp", eta=0.01)
    model = torch.nn.Sequential(
        torch.nn.Linear(1, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)
    ).double()
    start = torch.tensor(np.array(traced.start["x"], float))
    torch.nn.utils.vector_to_parameters(start.clone(), model.parameters())
    inputs = torch.linspace(-2, 2, 32, dtype=torch.float64)[:, None]
    loss = dynsys.torch_loss(
        model, lambda a, b: ((a - b) ** 2).mean() / 2, (inputs, torch.sin(2 * inputs))
    )
    system = dynsys.system(name, loss=loss, eta=0.01)
    found, expected = (dynsys.trajectory(each, steps=100, every=5) for each in (system, traced))
    np.testing.assert_allclose(found.loss, expected.loss, rtol=1e-9)
    np.testing.assert_allclose(found.sharpness, expected.sharpness, rtol=1e-4)
    np.testing.assert_allclose(found.final_x, expected.x[-1], atol=1e-9)
    assert torch.equal(torch.nn.utils.parameters_to_vector(model.parameters()), start)
    for analysis in (
        dynsys.stability,
        dynsys.certificate,
        dynsys.orbits,
        dynsys.cones,
        dynsys.regimes,
    ):
        try:
            dynsys.plot(analysis(system, **{} if analysis is dynsys.orbits else {"steps": 20}))
        except dynsys.NotApplicable:
            assert analysis is not dynsys.stability


def test_a_network_that_rounding_holds_is_stalled():
    torch = pytest.importorskip("torch")
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(model.weight, 2)
    loss = dynsys.torch_loss(
        model, torch.nn.functional.mse_loss, (torch.ones(1, 1), torch.ones(1, 1))
    )
    assert (
        dynsys.trajectory(dynsys.system("rmsprop", loss=loss, eta=0.01), steps=2000).status
        == "stalled"
    )
