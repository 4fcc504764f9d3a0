"""Optimizers that need more than vectors and a gradient at x, in the forms of their papers.

g is the gradient at x unless said otherwise, λ the weight decay, M = m/(1−β₁ᵗ), V = v/(1−β₂ᵗ).
"""

from typing import Annotated

import numpy as np

from dynsys.catalog.parts import (
    Decay,
    Gradient,
    NonNegative,
    Positive,
    Squares,
    States,
    Vector,
    average,
    moments,
    unbiased,
)
from dynsys.model.definitions import optimizer, preconditioner, scalar
from dynsys.model.values import Range


@optimizer()
def polyak(grad: Gradient, x: Vector, *, eta: Positive = 1, f_min: float = 0) -> Vector:
    """Polyak's step, at most η: x ← x − min((f(x) − f_min)/‖g‖², η)g."""
    g = grad(x)
    squared = np.sum(g**2)
    step = np.where(squared > 0, np.minimum((grad.value(x) - f_min) / squared, eta), eta)
    return x - g / preconditioner(1 / step)


@optimizer(z=lambda x: x, v=0)
def schedule_free_adamw(
    grad: Gradient,
    x: Vector,
    z: Vector,
    v: Squares,
    *,
    t: int,
    eta: Positive = 2.5e-3,
    beta1: Annotated[float, Range("[0, 1]")] = 0.9,
    beta2: Decay = 0.999,
    eps: NonNegative = 1e-8,
    weight_decay: NonNegative = 0,
    warmup_steps: Annotated[int, Range("[0, inf)")] = 0,
) -> States:
    """Schedule-free AdamW: z ← z − η(g/(√V + ε) + λy), with g at y = β₁x + (1−β₁)z; x averages z.

    η rises linearly over the warm-up, and each z has the square of its step's η as its weight.
    """
    y = average(x, z, beta1)
    g = grad(y)
    v = average(v, g**2, beta2)
    p = preconditioner(np.sqrt(unbiased(v, beta2, t)) + eps)
    warmup = max(warmup_steps, 1)
    k = np.minimum(t, warmup)
    z = z - eta * k / warmup * (g / p + weight_decay * y)
    all_weights = k * (k + 1) * (2 * k + 1) / 6 + (t - k) * warmup**2
    return average(z, x, k**2 / all_weights), z, v


@optimizer(m=0, v=0, s=0, r=scalar(0), d=scalar(lambda d0: d0), origin=lambda x: x)
def prodigy(
    grad: Gradient,
    x: Vector,
    m: Vector,
    v: Squares,
    s: Vector,
    r: float,
    d: Positive,
    origin: Vector,
    *,
    eta: Positive = 1,
    beta1: Decay = 0.9,
    beta2: Decay = 0.999,
    eps: NonNegative = 1e-8,
    d0: Positive = 1e-6,
) -> States:
    """Prodigy: Adam's m and v of dg, x ← x − ηdm/(√v + dε), and d ← max(d, r/‖s‖₁).

    d estimates the distance to the minimum. s averages ηd²g, and r its product with the way back
    to the start, both with the decay √β₂.
    """
    g = grad(x)
    m, v = moments(d * g, m, v, beta1, beta2)
    weighted = eta * d**2 * g
    s = average(s, weighted, np.sqrt(beta2))
    r = average(r, weighted @ (origin - x), np.sqrt(beta2))
    size = np.sum(np.abs(s))
    x = x - eta * d * m / (np.sqrt(v) + d * eps)  # no mark could take in the d that is inside m
    return x, m, v, s, r, np.where(size > 0, np.maximum(d, r / size), d), origin


@optimizer(m=0, v=0)
def adopt(
    grad: Gradient,
    x: Vector,
    m: Vector,
    v: Squares,
    *,
    t: int,
    eta: Positive = 1e-3,
    beta1: Decay = 0.9,
    beta2: Decay = 0.9999,
    eps: NonNegative = 1e-6,
    clip: bool = True,
) -> States:
    """ADOPT: m ← β₁m + (1−β₁)g/max(√v, ε), x ← x − ηm, and only then v ← β₂v + (1−β₂)g².

    The first step only sets v to g². With `clip`, the quotient is kept within ±(t − 1)^¼.
    """
    g = grad(x)
    scaled = g / preconditioner(np.maximum(np.sqrt(v), eps))
    if clip:
        bound = (t - 1) ** 0.25
        scaled = np.clip(scaled, -bound, bound)
    m = np.where(t > 1, average(m, scaled, beta1), m)
    return x - eta * m, m, np.where(t > 1, average(v, g**2, beta2), g**2)


@optimizer(m=0, v=0, before=lambda x: x)
def mars(
    grad: Gradient,
    x: Vector,
    m: Vector,
    v: Squares,
    before: Vector,
    *,
    t: int,
    eta: Positive = 3e-3,
    beta1: Decay = 0.95,
    beta2: Decay = 0.99,
    eps: NonNegative = 1e-8,
    gamma: NonNegative = 0.025,
    weight_decay: NonNegative = 0,
) -> States:
    """MARS-AdamW: x ← x − η(M/(√V + ε) + λx), with Adam's m and v of a corrected gradient.

    That is g + γβ₁/(1−β₁) times the change in g since the last x, clipped to length 1.
    """
    g = grad(x)
    c = g + gamma * beta1 / (1 - beta1) * (g - grad(before))
    m, v = moments(c / np.maximum(np.linalg.norm(c), 1), m, v, beta1, beta2)
    p = preconditioner(np.sqrt(unbiased(v, beta2, t)) + eps)
    return x - eta * (unbiased(m, beta1, t) / p + weight_decay * x), m, v, x
