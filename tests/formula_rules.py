"""Rules unlike the catalogue's, each with a trap for a formula that should hold on a region."""

import itertools
import math

import numpy as np

import dynsys
from dynsys import preconditioner
from dynsys.toolkit import Formula


@dynsys.optimizer(m=0.0)
def marked_lion(grad, x, m, *, eta=0.01, beta1=0.9, beta2=0.99):
    g = grad(x)
    blend = beta1 * m + (1 - beta1) * g
    return x - eta * blend / preconditioner(np.abs(blend)), beta2 * m + (1 - beta2) * g


@dynsys.optimizer(fast=0.0, slow=0.0)
def two_averages(grad, x, fast, slow, *, eta=0.1, b1=0.9, b3=0.999, alpha=5.0):
    g = grad(x)
    fast = b1 * fast + (1 - b1) * g
    slow = b3 * slow + (1 - b3) * g
    return x - eta * (fast + alpha * slow), fast, slow


@dynsys.optimizer(w=0.0)
def awkward_names(grad, x, w, *, S=0.1, beta=0.5, E=1.0, I=2.0, N=1.0, gamma=1.0, λ=1.0):  # noqa: E741
    w = beta * w + E * I * N * gamma * λ * grad(x)
    return x - S * w, w


@dynsys.optimizer
def warmed(grad, x, *, t, eta=0.1, floor=0.01, gamma=0.99, warmup=100.0):
    return x - np.minimum(1, t / warmup) * np.maximum(floor, eta * gamma**t) * grad(x)


@dynsys.optimizer(m=0.0)
def switched(grad, x, m, *, eta=0.1, beta=0.7):
    m = beta * m + np.where(beta > 0.5, 1 - beta, 1) * grad(x)
    return x - eta * m, m


@dynsys.optimizer(m=0.0)
def pinned(grad, x, m, *, eta=0.1, beta=0.7):
    m = beta * m + (1 - beta if beta > 0.5 else 1) * grad(x)
    return x - eta * m, m


@dynsys.optimizer
def cancelled(grad, x, *, eta=0.1, k=3.0):
    return x - eta * (k - 2) * grad(x) / (k - 2)


@dynsys.optimizer
def clipped(grad, x, *, eta=0.1, limit=1.0):
    g = grad(x)
    return x - eta * np.where(np.abs(g) < limit - 0.5, g, 3 * g)


@dynsys.optimizer
def shrunk(grad, x, *, eta=0.1):
    return (x - eta * grad(x)) / np.sqrt(1 + eta**2)


@dynsys.optimizer
def rounded(grad, x, *, eta=0.1, k=0.5):
    return x - eta * math.exp(-k) * grad(x)


@dynsys.optimizer
def ascent_first(grad, x, *, eta=0.1, rho=0.05):
    return x - eta * grad(x + rho * grad(x))


@dynsys.optimizer
def extragradient(grad, x, *, eta=0.1):
    return x - eta * grad(x - eta * grad(x))


@dynsys.optimizer
def twice_ascending(grad, x, *, eta=0.1, rho=0.05):
    return x - eta * grad(x + rho * grad(x + rho * grad(x)))


@dynsys.optimizer
def alternating(grad, x, *, t, eta=0.1, ratio=1.5, period=2.0):
    return x - eta * np.where(t % period == 0, ratio, 1) * grad(x)


@dynsys.optimizer
def counted(grad, x, *, eta=0.1, repeats: int = 2):
    for _ in range(repeats):
        x = x - eta * grad(x)
    return x


@dynsys.optimizer(product=1.0)
def clocked(grad, x, product, *, t, eta=0.1, beta=0.9):
    product = product * beta * t / (t + 1)
    return x - eta * grad(x) / (1 - product), product


@dynsys.optimizer(m=0.0)
def by_layer(grad, x, m, *, eta=(0.1, 0.01), beta=0.9):
    m = beta * m + grad(x)
    return x - eta * m, m


@dynsys.optimizer(old=0.0)
def delayed(grad, x, old, *, eta=0.1):
    return x - eta * old, grad(x)


@dynsys.optimizer(m=0.0)
def accelerating(grad, x, m, *, t, eta=0.1, beta=0.5, lag=3.0):
    m = beta * t / (t + lag) * m + grad(x)
    return x - eta * m * t / (t + 1), m


@dynsys.optimizer(rate=lambda first: first)
def drifting(grad, x, rate, *, eta=0.2, first=0.1, keeps=1.0):
    return x - (eta + rate) * grad(x), keeps * rate


def points_in(conditions, system, count, seed=0):
    """Random parameters of a region, of all sizes and signs, with many near 1 and some at 0."""
    random = np.random.default_rng(seed)
    region = Formula(conditions)
    fixed = [part.partition(" = ")[0] for part in region.plain.split(", ") if " = " in part]
    declared = {n: v for n, v in system.definition.parameters.items() if v.form == "number"}
    size = 1000 * count
    draws = {name: np.full(size, float(system.parameters[name])) for name in fixed}
    for name in sorted(declared.keys() - fixed):
        kinds = [
            random.uniform(0, 1, size),
            1 - 10 ** random.uniform(-3, 0, size),
            10 ** random.uniform(-4, 1, size),
            float(system.parameters[name]) * 10 ** random.uniform(-1, 1, size),
            random.uniform(-2, 2, size),
            np.zeros(size),
        ]
        chosen = random.choice(len(kinds), size, p=[0.3, 0.2, 0.2, 0.2, 0.05, 0.05])
        draws[name] = np.choose(chosen, kinds).round(7)
    inside = np.flatnonzero(np.broadcast_to(region.at(draws), size))
    points = ({name: draws[name][k].item() for name in declared} for k in inside)
    allowed = (point for point in points if all(point[n] in declared[n].range for n in point))
    return list(itertools.islice(allowed, count))
