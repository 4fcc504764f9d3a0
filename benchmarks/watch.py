"""A monitor's readings, against curvlinops with SciPy's eigsh and against hessian-eigenthings.

    python benchmarks/watch.py [MLP] [CNN] [transformer] [memory] [accuracy] [distilgpt2]

With no argument it runs all but the last, which downloads the model.
"""

import functools
import itertools
import resource
import sys
import time
from typing import NamedTuple

import numpy as np
import torch
from curvlinops import HessianLinearOperator
from hessian_eigenthings import HessianOperator, LambdaOperator, lanczos_tridiagonal
from scipy.linalg import eigh_tridiagonal
from scipy.sparse.linalg import LinearOperator, eigsh
from timing import header, row
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from watched_models import TASKS, digits

import dynsys

UNWATCHED, EVERY, READINGS, SEVERAL = 200, 10, 4, 3
ACCURACY = 1e-3
ITERATIONS = 25  # of hessian-eigenthings, whose last value is the reference
ITS_DEFAULT = 20
CRITERION = nn.CrossEntropyLoss()
clock = time.process_time


class Training:
    def __init__(self, task, optimizer, batches):
        torch.manual_seed(0)
        self.task = task
        self.t = 0
        self.model = task.model()
        self.weights = list(self.model.parameters())
        self.inputs, self.labels = task.examples()
        self.batches = [self.batch() for _ in range(batches)]
        if optimizer == "Adam":
            self.optimizer = torch.optim.Adam(self.weights, 1e-3)
        else:
            self.optimizer = torch.optim.SGD(self.weights, task.sgd_rate, momentum=0.9)

    def batch(self):
        rows = torch.randint(len(self.inputs), (self.task.batch_size,))
        return self.inputs[rows], self.labels[rows]

    def step(self):
        self.t += 1
        self.optimizer.zero_grad()
        loss(self.model, self.batch()).backward()
        self.optimizer.step()

    def watch(self):
        return dynsys.watch(self.model, self.optimizer, loss, self.batches, every=EVERY)


def loss(model, batch):
    return CRITERION(model(batch[0]), batch[1])


def roots(optimizer):
    """For each eigenproblem of a reading, what multiplies the Hessian on both sides."""
    if isinstance(optimizer, torch.optim.SGD):
        return [None]
    states = [optimizer.state[weight] for weight in optimizer.param_groups[0]["params"]]
    squares = torch.cat([s["exp_avg_sq"].ravel() / (1 - 0.999 ** s["step"]) for s in states])
    return [(squares.sqrt_() + 1e-8).rsqrt_(), None]


def scaled(times, root):
    return times if root is None else lambda vector: root * times(root * vector)


def with_curvlinops(run, root):
    """Seconds, and the top eigenvalue."""
    began = clock()
    hessian = HessianLinearOperator(
        run.model, CRITERION, run.weights, run.batches, check_deterministic=False
    )
    times = scaled(hessian.__matmul__, root)
    operator = LinearOperator(
        hessian.shape, lambda v: times(torch.from_numpy(v)).detach().numpy(), dtype=np.float32
    )
    (top,) = eigsh(operator, 1, which="LA", tol=ACCURACY, return_eigenvectors=False)
    return clock() - began, top


class Iterations(NamedTuple):
    """What hessian-eigenthings would have given if it had been asked for each number of them."""

    seconds: np.ndarray
    top: np.ndarray
    residual: np.ndarray


def with_eigenthings(run, root):
    began = clock()
    hessian = HessianOperator(run.model, run.batches, loss)
    stamps = []

    def times(vector):
        stamps.append(clock())
        return scaled(hessian.matvec, root)(vector)

    operator = LambdaOperator(times, hessian.size, hessian.device, hessian.dtype)
    start = torch.randn(hessian.size, generator=torch.Generator().manual_seed(run.t))
    found = lanczos_tridiagonal(operator, start, ITERATIONS)
    seconds = np.array([*stamps[1:], clock()]) - began
    alphas = found.alphas.double().numpy()
    betas = np.append(found.betas, found.last_beta)
    pairs = [eigh_tridiagonal(alphas[: k + 1], betas[:k]) for k in range(ITERATIONS)]
    top = np.array([values[-1] for values, _ in pairs])
    return Iterations(seconds, top, betas * [abs(v[-1, -1]) for _, v in pairs] / top)


def least_seconds(readings, is_good):
    """For the fewest iterations that are good enough at every reading, chosen afterwards."""
    are_good = np.all([is_good(each) for each in readings], axis=0)
    fewest = int(np.argmax(are_good)) if are_good.any() else -1
    return np.mean([each.seconds[fewest] for each in readings])


def has_converged(found):
    return found.residual < 1e-4  # its own test, at its default


def is_accurate(found):
    return abs(found.top / found.top[-1] - 1) <= ACCURACY


def compare(name, optimizer, batches):
    run = Training(TASKS[name], optimizer, batches)
    for _ in range(UNWATCHED):
        run.step()
    monitor = run.watch()
    ours, curvlinops, eigenthings, errors = [], [], [], []
    for number in range(READINGS + 1):
        seconds = 0
        for _ in range(EVERY):
            run.step()
            began = clock()
            reading = monitor.step()
            seconds += clock() - began
        with sdpa_kernel(SDPBackend.MATH):
            if not number:  # each side's first call warms it up
                with_curvlinops(run, None)
                continue
            problems = roots(run.optimizer)
            by_eigsh = [with_curvlinops(run, root) for root in problems]
            eigenthings.append([with_eigenthings(run, root) for root in problems])
        ours.append(seconds)
        curvlinops.append([seconds for seconds, _ in by_eigsh])
        for key, exact, (_, top) in zip(
            ("sharpness", "hessian_sharpness"), eigenthings[-1], by_eigsh
        ):
            assert reading["ok"] and abs(top / exact.top[-1] - 1) < 10 * ACCURACY
            errors.append(abs(reading[key] / exact.top[-1] - 1))
    mine = np.mean(ours)
    curvlinops = np.mean(curvlinops, axis=0)
    default = np.mean([[each.seconds[ITS_DEFAULT - 1] for each in r] for r in eigenthings], axis=0)
    converged = [least_seconds(each, has_converged) for each in zip(*eigenthings)]
    accurate = [least_seconds(each, is_accurate) for each in zip(*eigenthings)]
    faster = [min(sum(curvlinops), sum(each)) for each in (default, converged, accurate)]
    row(
        f"{name}, {optimizer}, {batches}",
        float(monitor.result()["products"][1:].mean()),
        mine,
        curvlinops.sum(),
        default.sum(),
        *(f"{mine / each:.2f}" for each in (*faster, min(curvlinops[0], default[0]))),
        f"{max(errors):.0e}",
    )


def peak_bytes(function):
    """Of the tensors that are made during the call."""
    with torch.profiler.profile(profile_memory=True) as profile:
        function()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    return np.cumsum([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]).max()


def one_product(run):
    hessian = HessianOperator(run.model, run.batches[:1], loss)
    with sdpa_kernel(SDPBackend.MATH):
        hessian.matvec(torch.ones(hessian.size))


def three_readings(run):
    """The weights stay as they are, so that all the memory is the monitor's."""
    monitor = run.watch()
    for _ in range(3 * EVERY):
        monitor.step()


def memory():
    header("Model", "Parameters", "One product, MB", "SGD, 1", "SGD, 3", "Adam, 1", "Adam, 3")
    for name, task in TASKS.items():
        extra = []
        for optimizer, batches in itertools.product(("SGD", "Adam"), (1, SEVERAL)):
            run = Training(task, optimizer, batches)
            for _ in range(EVERY):
                run.step()
            size = sum(weight.numel() for weight in run.weights)
            needed = peak_bytes(functools.partial(one_product, run))
            extra.append((peak_bytes(functools.partial(three_readings, run)) - needed) / size)
        row(name, f"{size:,}", needed / 2**20, *extra)


def squared_error(model, batch):
    return (model(batch[0]) - torch.eye(10)[batch[1]]).square().sum(1).mean() / 2


def dense_eigenvalues(model, batch, root):
    weights = list(model.parameters())
    parts = torch.autograd.grad(squared_error(model, batch), weights, create_graph=True)
    gradient = torch.cat([part.ravel() for part in parts])
    rows = torch.autograd.grad(gradient, weights, torch.eye(len(gradient)), is_grads_batched=True)
    hessian = torch.cat([part.flatten(1) for part in rows], 1).double()
    return torch.linalg.eigvalsh(hessian if root is None else root[:, None] * hessian * root).flip(
        0
    )


def accuracy(steps=2000):
    """Along whole runs at the edge, where the top eigenvalues are close and take turns."""
    images, labels = digits(4)
    batch = images[:100].flatten(1), labels[:100]
    optimizers = {
        "gradient descent": functools.partial(torch.optim.SGD, lr=0.4),
        "momentum": functools.partial(torch.optim.SGD, lr=0.6, momentum=0.5),
        "Adam": functools.partial(torch.optim.Adam, lr=0.01),
    }
    header("Optimizer", "Readings", "Last w", "Median gap at the top", "Products", "Greatest error")
    for name, make in optimizers.items():
        torch.manual_seed(0)
        hidden = nn.Linear(16, 12), nn.Tanh(), nn.Linear(12, 12), nn.Tanh()
        model = nn.Sequential(*hidden, nn.Linear(12, 10))
        optimizer = make(model.parameters())
        monitors = [
            dynsys.watch(model, optimizer, squared_error, [batch], every=every, top=top)
            for every, top in ((10, 1), (50, 1), (50, 5), (500, 1))
        ]
        errors, gaps = [], []
        for _ in range(steps):
            optimizer.zero_grad()
            squared_error(model, batch).backward()
            optimizer.step()
            if readings := [reading for each in monitors if (reading := each.step())]:
                exact = dense_eigenvalues(model, batch, roots(optimizer)[0]).numpy()
                gaps.append(1 - exact[1] / exact[0])
            for reading in readings:
                found = [value for key, value in reading.items() if key.startswith("sharpness")]
                errors.append(abs(found / exact[: len(found)] - 1).max())
        result = monitors[0].result()
        gap = f"{np.median(gaps):.1%}"
        products = float(result["products"].mean())
        row(name, len(errors), float(result["w"][-1]), gap, products, f"{np.max(errors):.0e}")


def distilgpt2(steps=30, rows=4, length=32):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    def language_loss(model, batch):
        return model(batch, labels=batch).loss

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    prose = " ".join(f"{torch.autograd.grad.__doc__} {nn.LSTM.__doc__}".split())
    tokens = tokenizer.encode(prose, verbose=False)
    sequences = torch.tensor(tokens).unfold(0, length, length)
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5)
    monitor = dynsys.watch(model, optimizer, language_loss, [sequences[:rows]], every=EVERY)
    header("Step", "Loss", "w", "Greatest share", "Products", "Seconds", "A step's", "Peak GB")
    seconds = 0
    for t in range(1, steps + 1):
        began = clock()
        optimizer.zero_grad()
        language_loss(model, sequences[torch.randint(len(sequences), (rows,))]).backward()
        optimizer.step()
        stepped = clock()
        reading = monitor.step()
        seconds += clock() - stepped
        if reading:
            last = monitor.result().isel(t=-1)
            assert reading["ok"], last["reason"].item()
            where = f"{last['share'].max():.0%} in `{last['share'].idxmax().item()}`"
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
            products = int(last["products"])
            row(t, reading["loss"], reading["w"], where, products, seconds, stepped - began, peak)
            seconds = 0
    hessian = HessianOperator(model, [sequences[:rows]], language_loss)

    def times(vector):
        torch.manual_seed(0)  # the monitor's dropout
        with sdpa_kernel(SDPBackend.MATH):
            return hessian.matvec(vector)

    exact = top_with_float64_sums(scaled(times, roots(optimizer)[0]), hessian.size)
    print(f"\nThe last sharpness is off by {abs(reading['sharpness'] / exact - 1):.0e}.")


def top_with_float64_sums(times, size, iterations=16):
    """Lanczos's plain recurrence. Over so many entries, PyTorch's own `dot` loses most digits."""

    def dot(left, right):
        pieces = zip(left.split(2**16), right.split(2**16))
        return sum(float(a.double() @ b.double()) for a, b in pieces)

    vector = torch.randn(size)
    vector /= dot(vector, vector) ** 0.5
    before = torch.zeros(size)
    alphas, betas = [], [0.0]
    for _ in range(iterations):
        residual = times(vector).sub_(before, alpha=betas[-1])
        alphas.append(dot(vector, residual))
        residual.sub_(vector, alpha=alphas[-1])
        betas.append(dot(residual, residual) ** 0.5)
        before, vector = vector, residual.div_(betas[-1])
    return eigh_tridiagonal(alphas, betas[1:-1])[0][-1]


def main(jobs):
    torch.set_num_threads(1)
    if names := [name for name in TASKS if name in jobs]:
        times = ("dynsys", "curvlinops", "hessian-eigenthings")
        ratios = ("Ratio", "Converged", "Just accurate", "One problem")
        header("Model, optimizer, batches", "Products", *times, *ratios, "Error")
    for case in itertools.product(names, ("SGD", "Adam"), (1, SEVERAL)):
        compare(*case)
    if "memory" in jobs:
        memory()
    if "accuracy" in jobs:
        accuracy()
    if "distilgpt2" in jobs:
        distilgpt2()


if __name__ == "__main__":
    main(sys.argv[1:] or [*TASKS, "memory", "accuracy"])
