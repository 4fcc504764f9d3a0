"""Readings of real training loops, against dense Hessians and thresholds written by hand."""

import copy
import itertools
import json
import logging
import math
import random

import numpy as np
import pytest
from helpers import said
from real_optimizers import timm_optimizers

import dynsys

torch = pytest.importorskip("torch")
nn = torch.nn
pytest.importorskip("torch.utils.checkpoint")


def mse(model, batch):
    return (model(batch[0]) - batch[1]).square().mean()


def problem(kind="mlp", dtype=torch.float64, batches=1):
    torch.manual_seed(0)
    shape = {"mlp": (4,), "cnn": (1, 4, 4), "transformer": (3, 4)}[kind]
    layers = {
        "mlp": lambda: [nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2)],
        "cnn": lambda: [
            nn.Conv2d(1, 2, 2, bias=False), nn.BatchNorm2d(2), nn.GELU(), nn.Flatten(),
            nn.Linear(18, 2),
        ],
        "transformer": lambda: [
            nn.TransformerEncoderLayer(4, 2, 4, 0.0, "gelu", batch_first=True, bias=False),
            nn.Flatten(),
            nn.Linear(12, 2),
        ],
    }  # fmt: skip
    model = nn.Sequential(*layers[kind]()).to(dtype)
    data = [(torch.randn(8, *shape).to(dtype), torch.randn(8, 2).to(dtype)) for _ in range(batches)]
    return model, data


def train(model, optimizer, batches, steps, after=lambda: None):
    """The value of `after` at the last step."""
    for batch in itertools.islice(itertools.cycle(batches), steps):
        optimizer.zero_grad()
        mse(model, batch).backward()
        optimizer.step()
        found = after()
    return found


def flat(tensors):
    return torch.cat([each.detach().double().ravel() for each in tensors]).numpy()


def derivatives(model, batches):
    """The gradient and the dense Hessian of the mean loss, in float64."""
    model = copy.deepcopy(model).double()
    weights = list(model.parameters())
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        loss = sum(mse(model, [part.double() for part in batch]) for batch in batches) / len(
            batches
        )
    parts = torch.autograd.grad(loss, weights, create_graph=True)
    gradient = torch.cat([part.ravel() for part in parts])
    rows = torch.autograd.grad(
        gradient, weights, torch.eye(len(gradient)).double(), is_grads_batched=True
    )
    return flat([gradient]), torch.cat([row.flatten(1) for row in rows], 1).numpy()


def heavy_ball(group, state):
    return 1, 2 * (1 + group["momentum"]) / group["lr"], group["weight_decay"]


def rmsprop(group, state):
    return state["square_avg"].sqrt() + group["eps"], 2 / group["lr"], 0


def adamw(group, state):
    (beta1, beta2), lr, t = group["betas"], group["lr"], float(state["step"])
    v = state.get("exp_avg_sq", state.get("exp_avg_var"))
    threshold = (2 - lr * group["weight_decay"]) * (1 + beta1) / (1 - beta1) * (1 - beta1**t) / lr
    return (v / (1 - beta2**t)).sqrt() + group["eps"], threshold, 0


def by_hand(model, optimizer, batches, frozen):
    """w for each eigenvalue, descending, and the top eigenvector."""
    groups = {weight: group for group in optimizer.param_groups for weight in group["params"]}
    gains, shifts = [], []
    for weight in model.parameters():
        p, threshold, shift = frozen(groups[weight], optimizer.state[weight])
        gains.append(torch.ones_like(weight) * 2 / threshold / p)
        shifts.append(torch.ones_like(weight) * shift)
    root = np.sqrt(flat(gains))
    hessian = derivatives(model, batches)[1] + np.diag(flat(shifts))
    values, vectors = np.linalg.eigh(root[:, None] * hessian * root)
    return values[::-1], vectors[:, -1]


def two_groups(model):
    first, *others = model.parameters()
    groups = [{"params": others}, {"params": [first], "lr": 0.03, "weight_decay": 0}]
    return torch.optim.AdamW(groups, 0.01, weight_decay=0.5)


OPTIMIZERS = {
    "sgd": (lambda m: torch.optim.SGD(m.parameters(), 0.05, 0.9, weight_decay=0.1), heavy_ball),
    "adamw": (two_groups, adamw),
    "rmsprop": (lambda m: torch.optim.RMSprop(m.parameters(), 1e-3), rmsprop),
    "timm": (lambda m: timm_optimizers().AdaBelief(m.parameters(), 0.01, rectify=False), adamw),
}
QUICK = [("mlp", "sgd"), ("cnn", "rmsprop"), ("transformer", "adamw")]


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        pytest.param(*pair, marks=[] if pair in QUICK else [pytest.mark.slow])
        for pair in itertools.product(("mlp", "cnn", "transformer"), OPTIMIZERS)
    ],
)
def test_w_is_that_of_the_dense_hessian_under_warm_up_and_decay(kind, name):
    model, batches = problem(kind, torch.float32, batches=2)
    make, frozen = OPTIMIZERS[name]
    optimizer = make(model)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda t: min(t / 12, 1) * (1 + math.cos(math.pi * t / 40)) / 2
    )
    monitor = dynsys.watch(model, optimizer, mse, batches, every=10)

    def compare():
        if reading := monitor.step():
            w, vector = by_hand(model, optimizer, batches, frozen)
            assert reading["w"] == pytest.approx(w[0], rel=1e-3)
            plain = np.linalg.eigvalsh(derivatives(model, batches)[1])[-1]
            assert reading["hessian_sharpness"] == pytest.approx(plain, rel=1e-3)
            name, first = next(model.named_parameters())
            share = np.sum(vector[: first.numel()] ** 2)
            assert reading[f"share/{name}"] == pytest.approx(share, abs=0.03)
        schedule.step()

    train(model, optimizer, batches, 30, compare)
    assert monitor.result().t.values.tolist() == [10, 20, 30]


def test_a_checkpoint_its_further_eigenvalues_and_the_factor_to_the_edge():
    model, batches = problem(batches=3)
    trained = two_groups(model)
    train(model, trained, batches, 25)
    optimizer = two_groups(model)
    assert "no state yet" in said(dynsys.measure(model, optimizer, mse, batches))
    optimizer.load_state_dict(trained.state_dict())
    found = dynsys.measure(model, optimizer, mse, batches, top=3)
    w = by_hand(model, optimizer, batches, adamw)[0]
    assert found.t == 25 and found.share.dims == ("parameter",)
    np.testing.assert_allclose(2 * found.top_sharpness / found.threshold, w[:3], rtol=1e-4)
    quotients = [g @ h @ g / (g @ g) for g, h in (derivatives(model, [b]) for b in batches)]
    assert found.batch_sharpness == pytest.approx(np.mean(quotients), rel=1e-9)
    for group in optimizer.param_groups:
        group["lr"] *= float(found.lr_factor)
    assert by_hand(model, optimizer, batches, adamw)[0][0] == pytest.approx(2, rel=2e-3)


class Noisy(nn.Module):
    """Uses every generator, and keeps a count."""

    def __init__(self):
        super().__init__()
        self.calls, self.generator = 0, torch.Generator().manual_seed(1)

    def forward(self, x):
        self.calls += 1
        noise = random.random() + np.random.rand() + torch.rand((), generator=self.generator)
        return x * (1 + noise / 10 + self.calls / 1000)


@pytest.mark.parametrize("kind", ["Adam", "Rprop"])
def test_watching_changes_no_bit(kind):
    def run(is_watched):
        model, [data] = problem("cnn", torch.float32)
        random.seed(0)
        np.random.seed(0)
        model.insert(3, nn.Sequential(nn.Dropout(0.3), Noisy()))
        dataset = torch.utils.data.TensorDataset(*data)
        order = torch.Generator().manual_seed(0) if kind == "Adam" else None
        loader = torch.utils.data.DataLoader(dataset, 4, shuffle=True, generator=order)
        optimizer = getattr(torch.optim, kind)(model.parameters(), 0.01)
        addresses = [each.data_ptr() for each in model.state_dict().values()]
        monitor = is_watched and dynsys.watch(model, optimizer, mse, loader, every=2)
        for _ in range(3):
            for batch in loader:
                optimizer.zero_grad(set_to_none=False)
                mse(model, batch).backward()
                optimizer.step()
                assert not monitor or monitor.step().get("ok", 1)
            assert not monitor or dynsys.measure(model, optimizer, mse, loader).status == "ok"
        assert addresses == [each.data_ptr() for each in model.state_dict().values()]
        gradients = [weight.grad for weight in model.parameters()]
        states = [value for state in optimizer.state.values() for value in state.values()]
        return flat([*model.state_dict().values(), *gradients, *states, torch.rand(1)]).tolist()

    assert run(True) == run(False)


class Lion(torch.optim.Optimizer):
    def __init__(self, params, lr=0.01):
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for p in group["params"]:
                m = self.state[p].setdefault("m", torch.zeros_like(p))
                p.sub_(m.lerp(p.grad, 0.1).sign(), alpha=group["lr"])
                m.lerp_(p.grad, 0.01)


@pytest.mark.parametrize("make", [Lion, torch.optim.Muon, torch.optim.Adafactor])
def test_without_a_frozen_map_there_is_the_steps_own_ratio(make):
    model, batches = problem(dtype=torch.float32)
    model[0].bias = model[2].bias = None
    optimizer = make(model.parameters())
    monitor = dynsys.watch(model, optimizer, mse, batches, every=6)
    train(model, optimizer, batches, 5, monitor.step)
    ahead = dynsys.measure(model, optimizer, mse, batches)
    x, (gradient, hessian) = flat(model.parameters()), derivatives(model, batches)
    reading = train(model, optimizer, batches, 1, monitor.step)
    d = flat(model.parameters()) - x
    for ratio in (reading["step_ratio"], ahead.step_ratio):
        assert ratio == pytest.approx(d @ hessian @ d / -(gradient @ d), rel=1e-3)
    assert math.isnan(reading["w"]) and reading["hessian_sharpness"] > 0 and reading["ok"]
    assert "There is no w" in said(monitor.result()) and "edge" not in said(monitor.result())
    assert dynsys.plot(monitor.result()).axes


def test_a_p_that_moves_wholly_gets_no_verdict():
    model, batches = problem(batches=5)
    optimizer = torch.optim.RMSprop(model.parameters(), 1e-3, alpha=0.01)
    monitor = dynsys.watch(model, optimizer, mse, batches, every=4)
    reading = train(model, optimizer, batches, 4, monitor.step)
    assert math.isnan(reading["w"]) and reading["p_change"] > 0.4
    assert monitor.result().regime.item() == ""


def test_a_failed_reading_says_so_and_the_training_goes_on(caplog):
    model, batches = problem()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    is_broken = False

    def loss(model, batch):
        return mse(model, None if is_broken else batch)

    monitor = dynsys.watch(model, optimizer, loss, batches, every=1)
    is_broken = True
    with caplog.at_level(logging.WARNING):
        reading = train(model, optimizer, batches, 2, monitor.step)
    assert reading["ok"] == 0 and math.isnan(reading["w"]) and len(caplog.records) == 1
    assert dynsys.plot(monitor.result()).axes
    is_broken = False
    assert train(model, optimizer, batches, 1, monitor.step).keys() == reading.keys()
    assert monitor.result().status.values.tolist() == ["failed", "failed", "ok"]
    assert "2 of 3 readings failed" in said(monitor.result())


def test_a_reading_that_does_not_converge_has_no_w(monkeypatch):
    monkeypatch.setattr("dynsys.engine.runs.lanczos.MOST_PRODUCTS", 2)
    model, batches = problem()
    found = dynsys.measure(model, torch.optim.SGD(model.parameters()), mse, batches)
    assert found.status == "unconverged" and found.w.isnull() and "not converge" in said(found)


@pytest.mark.parametrize("mode", ["weights", "autocast inside", "autocast around"])
def test_low_precision(mode):
    model, batches = problem(dtype=torch.bfloat16 if mode == "weights" else torch.float32)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    train(model, optimizer, batches, 10)

    def loss(model, batch):
        with torch.autocast("cpu", enabled=mode != "weights"):
            return mse(model, batch)

    with torch.autocast("cpu", enabled=mode == "autocast around"):
        found = dynsys.measure(model, optimizer, loss, batches)
    assert found.w == pytest.approx(by_hand(model, optimizer, batches, adamw)[0][0], rel=0.02)
    assert "rounds its products" in said(found)


def test_frozen_unused_and_thawed_weights():
    model, batches = problem()
    model.register_parameter("spare", nn.Parameter(torch.ones(2).double()))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    model[0].requires_grad_(False)
    monitor = dynsys.watch(model, optimizer, mse, batches, every=8)
    frozen = train(model, optimizer, batches, 8, monitor.step)
    assert frozen["share/spare"] == pytest.approx(0, abs=1e-6) and "share/0.weight" not in frozen
    model[0].requires_grad_(True)
    train(model, optimizer, batches, 8, monitor.step)
    del model.spare
    result = monitor.result()
    assert result.w[1] == pytest.approx(by_hand(model, optimizer, batches, adamw)[0][0], rel=1e-3)
    assert (result.share.sel(parameter="0.weight") > 0).values.tolist() == [False, True]


def test_a_result_names_the_crossing_before_a_spike_and_is_saved_during_the_run(folder, cli):
    """On a quadratic with curvatures 2 and 0.02, w is 2·lr."""
    model = nn.ModuleDict(
        {"steep": nn.Linear(1, 1, bias=False), "flat": nn.Linear(1, 1, bias=False)}
    )
    optimizer = torch.optim.SGD(model.parameters(), 0.05)

    def loss(model, batch):
        return model["steep"].weight.square().sum() + 0.01 * model["flat"].weight.square().sum()

    monitor = dynsys.watch(model, optimizer, loss, None, every=5)
    assert "no reading yet" in said(monitor.result())
    for t in range(1, 41):
        optimizer.param_groups[0]["lr"] = 0.05 if t <= 20 else 1.5
        optimizer.zero_grad()
        loss(model, None).backward()
        optimizer.step()
        json.dumps(monitor.step())
        if t % 20 == 0:
            report = monitor.save(folder / "run")
    result = dynsys.load(folder / "run" / "watch.nc")
    np.testing.assert_allclose(result.w, [0.1] * 4 + [3] * 4, rtol=1e-6)
    passed = "w had passed 2 by step 25, with 100% of the top eigenvector in steep.weight"
    assert passed in said(result) and passed in report.read_text(encoding="utf-8")
    assert ("subcritical", "supercritical") in dynsys.regime_graph(result).edges
    assert cli("show run").exit_code == 0
    with pytest.raises(dynsys.InputError, match="already holds"):
        dynsys.watch(model, optimizer, loss, None).save(folder / "run")


def test_batches_in_each_usual_form():
    model, [(x, y)] = problem()
    optimizer = torch.optim.SGD(model.parameters())
    expected = dynsys.measure(model, optimizer, mse, [(x, y)]).w.item()
    halves = zip(x.split(4), y.split(4))
    for batches in ((x, y), {0: x, 1: y}, halves):
        assert dynsys.measure(model, optimizer, mse, batches).w == pytest.approx(expected)


def test_bad_input_is_refused_before_the_training():
    model, batches = problem()
    optimizer = torch.optim.SGD(model.parameters())
    other = copy.deepcopy(model)
    cases = {
        "not a class": (model, torch.optim.SGD, mse, batches),
        "torch.nn.Module": (optimizer, model, mse, batches),
        "none of this model's": (copy.deepcopy(model), optimizer, mse, batches),
        "no batches": (model, optimizer, mse, iter([])),
        "more than 10,000": (model, optimizer, mse, itertools.cycle(batches)),
        "one batch or two": (model, optimizer, mse, (batches[0][0], batches[0][0])),
        "one number": (model, optimizer, lambda model, batch: model(batch[0]), batches),
        "no gradient": (model, optimizer, lambda *given: mse(*given).detach(), batches),
        "does not depend": (model, optimizer, lambda _, batch: mse(other, batch), batches),
        "cannot be run": (model, optimizer, nn.MSELoss(), batches),
    }
    for reason, arguments in cases.items():
        with pytest.raises(dynsys.InputError, match=reason):
            dynsys.watch(*arguments)


def test_other_modules_and_generators_that_the_loss_uses_are_left_as_they_were():
    model, batches = problem()
    critic = nn.Sequential(nn.utils.spectral_norm(nn.Linear(2, 2)), nn.BatchNorm1d(2)).double()
    critic.seen, critic.centre = [], torch.ones(1)
    generator = np.random.default_rng(0)

    def loss(model, batch):
        scores = critic(model(batch[0]))
        return mse(nn.Identity(), (scores, batch[1] + generator.random()))

    def note(module, _):
        module.seen.append(module.centre.mul_(0.9))

    critic.register_forward_pre_hook(note)
    before = flat(critic.state_dict().values()).tolist()
    assert dynsys.measure(model, torch.optim.SGD(model.parameters()), loss, batches).status == "ok"
    assert flat(critic.state_dict().values()).tolist() == before
    assert not critic.seen and critic.centre == 1
    assert generator.random() == np.random.default_rng(0).random()


def test_hooks_idle_weights_and_maximising_leave_w_as_it_is():
    model, batches = problem()
    expected = 0.1 * np.linalg.eigvalsh(derivatives(model, batches)[1])[-1]
    for weight in model.parameters():
        weight.register_hook(lambda g: g.clamp(-0.01, 0.01))
    idle = {"params": [nn.Parameter(torch.ones(1).double())], "lr": 100, "weight_decay": 0.1}
    optimizer = torch.optim.SGD([{"params": model.parameters()}, idle], 0.1, maximize=True)
    found = dynsys.measure(model, optimizer, lambda *given: -mse(*given), batches)
    assert found.w == pytest.approx(expected, rel=1e-3) and found.loss < 0
    mse(model, batches[0]).backward()
    assert model[2].bias.grad.abs().max() == 0.01


def test_a_token_that_the_training_never_saw_gives_no_verdict():
    model = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 1))
    optimizer = torch.optim.Adam(model.parameters())
    seen, watched = ((torch.tensor(tokens), torch.ones(2, 1)) for tokens in ([0, 1], [0, 2]))
    monitor = dynsys.watch(model, optimizer, mse, [watched], every=20)
    assert train(model, optimizer, [seen], 20, monitor.step)["w"] > 100
    assert "no verdict" in said(monitor.result())


def test_nadam_has_no_w_until_its_product_of_momenta_has_died_out():
    model, batches = problem()
    optimizer = torch.optim.NAdam(model.parameters())
    monitor = dynsys.watch(model, optimizer, mse, batches, every=6)
    train(model, optimizer, batches, 12, monitor.step)
    assert monitor.result().w.notnull().values.tolist() == [False, True]


def test_an_edge_that_only_weight_decay_makes_is_named():
    model, [(x, y)] = problem()
    batches = [(x * torch.tensor([0, 1, 1, 1]), y)]
    optimizer = torch.optim.Adam(model.parameters(), 0.01, (0.9, 0.9), weight_decay=1e-3)
    train(model, optimizer, batches, 10)
    state = optimizer.state[model[0].weight]
    model[0].weight.data[:, 0] = state["exp_avg_sq"][:, 0] = 0
    found = dynsys.measure(model, optimizer, mse, batches)
    assert found.w > 2 and found.decay_share == pytest.approx(1) and "weight decay's" in said(found)


def test_checkpointed_attention_gives_the_same_reading():
    model, batches = problem("transformer")
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def loss(model, batch):
        return torch.utils.checkpoint.checkpoint(mse, model, batch, use_reentrant=False)

    plain, saving = (dynsys.measure(model, optimizer, each, batches).w for each in (mse, loss))
    assert saving == pytest.approx(plain.item())


class Scaled(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1):
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for p in group["params"]:
                p.sub_(p.grad, alpha=group["lr"] * group.get("scale", 1))


def test_groups_that_differ_in_an_entry_of_their_own_have_their_own_thresholds():
    model, batches = problem()
    a, b, *others = model.parameters()
    optimizer = Scaled([{"params": others}, {"params": a, "scale": 3}, {"params": b, "scale": 7}])
    w = by_hand(model, optimizer, batches, lambda group, _: (1, 20 / group.get("scale", 1), 0))[0]
    assert dynsys.measure(model, optimizer, mse, batches).w == pytest.approx(w[0], rel=1e-3)
