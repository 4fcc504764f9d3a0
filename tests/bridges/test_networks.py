"""A PyTorch model is trained as `torch.optim` would train it, and is left as it was."""

import copy

import numpy as np
import pytest
from helpers import said

import dynsys

torch = pytest.importorskip("torch")
nn, mse = torch.nn, torch.nn.functional.mse_loss


def network(*middle, width=6):
    torch.manual_seed(1)
    layers = nn.Sequential(nn.Linear(3, width), *middle, nn.Tanh(), nn.Linear(width, 1))
    return layers.double(), (torch.randn(16, 3).double(), torch.randn(16, 1).double())


def flat(tensors):
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors]).numpy()


def trained(model, loss, batch, optimizer, steps):
    torch.manual_seed(0)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(model(batch[0]), batch[1]).backward()
        optimizer.step()
    return flat(model.parameters())


def hessian(model, batch):
    weights = list(model.parameters())
    parts = torch.autograd.grad(mse(model(batch[0]), batch[1]), weights, create_graph=True)
    entries = torch.cat([part.reshape(-1) for part in parts])
    return np.array([flat(torch.autograd.grad(g, weights, retain_graph=True)) for g in entries])


def run(name, model, loss, batch, steps=12, every=4, **parameters):
    system = dynsys.system(name, loss=dynsys.torch_loss(model, loss, batch), **parameters)
    return dynsys.trajectory(system, steps=steps, every=every)


@pytest.mark.parametrize("is_training", [True, False])
def test_batch_norm_and_dropout_keep_the_modules_mode(is_training):
    model, batch = network(nn.BatchNorm1d(6), nn.Dropout(0.3))
    model.train(is_training)
    before, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    found = run("torch-adam", model, mse, batch, lr=0.01)
    assert model.training == is_training and torch.equal(generator, torch.get_rng_state())
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert all(weight.grad is None for weight in model.parameters())
    expected = trained(model, mse, batch, torch.optim.Adam(model.parameters(), 0.01), 12)
    np.testing.assert_allclose(found.final_x, expected, atol=1e-7)


def test_w_with_batch_norm_against_the_whole_hessian():
    model, batch = network(nn.BatchNorm1d(6))
    found = run("gd", model, mse, batch, eta=0.05)
    trained(model, mse, batch, torch.optim.SGD(model.parameters(), 0.05), 12)
    top = np.linalg.eigvalsh(hessian(model, batch))[-1]
    assert found.w[12] == pytest.approx(0.05 * top, rel=1e-4)


def test_a_penalty_on_the_models_own_parameters():
    model, batch = network()

    def penalised(outputs, targets):
        return mse(outputs, targets) + sum(weight.square().sum() for weight in model.parameters())

    found = run("gd", model, penalised, batch, eta=0.05)
    expected = trained(model, penalised, batch, torch.optim.SGD(model.parameters(), 0.05), 12)
    np.testing.assert_allclose(found.final_x, expected, atol=1e-12)


def test_an_unused_parameter_does_not_decay():
    model, batch = network()
    model.spare = nn.Parameter(torch.ones(2).double())
    found = run("torch-adamw", model, mse, batch, lr=0.01, weight_decay=0.5)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01, weight_decay=0.5)
    np.testing.assert_allclose(found.final_x, trained(model, mse, batch, optimizer, 12), atol=1e-10)
    assert list(found.final_x[:2]) == [1, 1]


def test_only_what_was_measured_is_said():
    model, batch = network()
    loss = dynsys.torch_loss(model, mse, batch)
    system = dynsys.system("torch-adamw", loss=loss, lr=1e-4)
    text = said(dynsys.trajectory(system, steps=30, every=10))
    assert "never" not in text and "nothing is known of those between" in text
    assert np.linalg.eigvalsh(hessian(model, batch))[0] < -0.1
    found = dynsys.stability(system, steps=30, every=10)
    assert "negative curvature at" not in said(found) or "at 100.0%" in said(found)


def test_a_run_goes_on_from_a_checkpoint():
    model, batch = network()
    system = dynsys.system("torch-adam", loss=dynsys.torch_loss(model, mse, batch), lr=0.01)
    whole, first = (dynsys.trajectory(system, steps=steps, every=10) for steps in (60, 50))
    init = {name: first[f"final_{name}"].values for name in system.start} | {"t": 50}
    rest = dynsys.trajectory(system, steps=10, every=10, init=init)
    assert rest.final_x.equals(whole.final_x)
    assert rest.w.sel(t=60) == pytest.approx(float(whole.w[60]), rel=1e-3)


def unusual_models():
    convolution = nn.Sequential(nn.Conv2d(2, 3, 2), nn.Tanh(), nn.Flatten(), nn.Linear(12, 1))
    images = torch.randn(4, 2, 3, 3), torch.randn(4, 1)
    bags = torch.randint(5, (4, 3)), torch.randn(4, 2)
    model, batch = network()
    return {
        "channels_last": lambda: (convolution.to(memory_format=torch.channels_last), images),
        "compiled": lambda: (torch.compile(model), batch),
        "hardsigmoid": lambda: network(nn.Hardsigmoid()),
        "bag": lambda: (nn.EmbeddingBag(5, 2), bags),
        "weight_norm": lambda: network(nn.utils.parametrizations.weight_norm(nn.Linear(6, 6))),
    }


@pytest.mark.parametrize("name", ["channels_last", "compiled"])
def test_unusual_models_that_have_a_result(name):
    model, batch = unusual_models()[name]()
    found = run("gd", model, mse, batch, eta=0.05)
    model = getattr(model, "_orig_mod", model)
    expected = trained(model, mse, batch, torch.optim.SGD(model.parameters(), 0.05), 12)
    np.testing.assert_allclose(found.final_x, expected, atol=1e-6)
    top = np.linalg.eigvalsh(hessian(model, batch))[-1]
    assert found.w[12] == pytest.approx(0.05 * top, rel=1e-3)


@pytest.mark.parametrize("name", ["hardsigmoid", "bag", "weight_norm"])
def test_unusual_models_that_get_a_message(name):
    model, batch = unusual_models()[name]()
    with pytest.raises(dynsys.InputError, match=r"no second derivative|not symmetric"):
        run("gd", model, mse, batch)


class Skipping(nn.Module):
    """Keeps a buffer by assignment and a plain counter, and skips its layer at every third step."""

    def __init__(self):
        super().__init__()
        self.layer, self.calls = nn.Linear(6, 6), 0
        self.register_buffer("mean", torch.zeros(6))

    def forward(self, x):
        self.mean, self.calls = (self.mean + x.detach().mean(0)) / 2, self.calls + 1
        return x - self.mean if self.calls % 3 == 0 else self.layer(x - self.mean)


def test_a_module_with_memory_that_sometimes_skips_a_layer():
    model, batch = network(Skipping())
    found = run("torch-adam", model, mse, batch, lr=0.01)
    expected = trained(model, mse, batch, torch.optim.Adam(model.parameters(), 0.01), 12)
    np.testing.assert_allclose(found.final_x, expected, atol=1e-10)


def test_modules_that_are_refused_at_once():
    with pytest.raises(dynsys.InputError, match="lazy"):
        dynsys.torch_loss(nn.LazyLinear(1), mse, (torch.ones(2, 3), torch.ones(2, 1)))
    with pytest.raises(dynsys.InputError, match="changes its own weights"):
        dynsys.torch_loss(
            nn.Embedding(2, 9, max_norm=0.1), mse, (torch.arange(2), torch.ones(2, 9))
        )


def test_a_closure_and_any_batch_give_the_same_run():
    model, batch = network()
    named = {"inputs": batch[0], "targets": batch[1]}
    losses = [
        dynsys.torch_loss(model, mse, batch),
        dynsys.torch_loss(model, lambda: mse(model(batch[0]), batch[1])),
        dynsys.torch_loss(model, lambda net: mse(net(batch[0]), batch[1])),
        dynsys.torch_loss(model, lambda m, b: mse(m(b["inputs"]), b["targets"]), named),
        dynsys.torch_loss(model, lambda model, pair: mse(model(pair[0]), pair[1]), batch),
    ]
    first, *others = (dynsys.trajectory(dynsys.system("gd", loss=each), steps=3) for each in losses)
    assert all(each.final_x.equals(first.final_x) for each in others)
