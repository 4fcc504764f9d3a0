"""Textbook optimizers, without bias correction. g is the gradient at x."""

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
)
from dynsys.model.definitions import optimizer, preconditioner


@optimizer()
def gd(grad: Gradient, x: Vector, *, eta: Positive = 0.1) -> Vector:
    """Gradient descent: x ← x − ηg."""
    return x - eta * grad(x)


@optimizer(m=0)
def heavy_ball(
    grad: Gradient, x: Vector, m: Vector, *, eta: Positive = 0.1, beta1: Decay = 0.9
) -> States:
    """Polyak's momentum: m ← β₁m + g, x ← x − ηm."""
    m = beta1 * m + grad(x)
    return x - eta * m, m


@optimizer(m=0)
def nesterov(
    grad: Gradient, x: Vector, m: Vector, *, eta: Positive = 0.1, beta1: Decay = 0.9
) -> States:
    """Nesterov's momentum, with x the look-ahead point: m ← β₁m + g, x ← x − η(g + β₁m)."""
    g = grad(x)
    m = beta1 * m + g
    return x - eta * (g + beta1 * m), m


@optimizer(v=0)
def rmsprop(
    grad: Gradient,
    x: Vector,
    v: Squares,
    *,
    eta: Positive = 1e-3,
    beta2: Decay = 0.99,
    eps: NonNegative = 1e-8,
) -> States:
    """RMSprop: v ← β₂v + (1−β₂)g², x ← x − ηg/(√v + ε)."""
    g = grad(x)
    v = average(v, g**2, beta2)
    return x - eta * g / preconditioner(np.sqrt(v) + eps), v


@optimizer(m=0, v=0)
def adam(
    grad: Gradient,
    x: Vector,
    m: Vector,
    v: Squares,
    *,
    eta: Positive = 1e-3,
    beta1: Decay = 0.9,
    beta2: Decay = 0.999,
    eps: NonNegative = 1e-8,
) -> States:
    """Adam: m ← β₁m + (1−β₁)g, v ← β₂v + (1−β₂)g², x ← x − ηm/(√v + ε)."""
    m, v = moments(grad(x), m, v, beta1, beta2)
    return x - eta * m / preconditioner(np.sqrt(v) + eps), m, v


@optimizer(m=0, v=0)
def adamw(
    grad: Gradient,
    x: Vector,
    m: Vector,
    v: Squares,
    *,
    eta: Positive = 1e-3,
    beta1: Decay = 0.9,
    beta2: Decay = 0.999,
    eps: NonNegative = 1e-8,
    weight_decay: NonNegative = 1e-2,
) -> States:
    """Adam's m and v with decoupled decay λ: x ← (1 − ηλ)x − ηm/(√v + ε)."""
    m, v = moments(grad(x), m, v, beta1, beta2)
    return (1 - eta * weight_decay) * x - eta * m / preconditioner(np.sqrt(v) + eps), m, v


@optimizer(m=0, v=0)
def nadam(
    grad: Gradient,
    x: Vector,
    m: Vector,
    v: Squares,
    *,
    eta: Positive = 1e-3,
    beta1: Decay = 0.9,
    beta2: Decay = 0.999,
    eps: NonNegative = 1e-8,
) -> States:
    """Adam's m and v with a Nesterov step: x ← x − η(β₁m + (1−β₁)g)/(√v + ε)."""
    g = grad(x)
    m, v = moments(g, m, v, beta1, beta2)
    return x - eta * average(m, g, beta1) / preconditioner(np.sqrt(v) + eps), m, v


@optimizer(m=0, v=0, u=0)
def amsgrad(
    grad: Gradient,
    x: Vector,
    m: Vector,
    v: Squares,
    u: Squares,
    *,
    eta: Positive = 1e-3,
    beta1: Decay = 0.9,
    beta2: Decay = 0.999,
    eps: NonNegative = 1e-8,
) -> States:
    """Adam's m and v with a running maximum: u ← max(u, v), x ← x − ηm/(√u + ε)."""
    m, v = moments(grad(x), m, v, beta1, beta2)
    u = np.maximum(u, v)
    return x - eta * m / preconditioner(np.sqrt(u) + eps), m, v, u


@optimizer(m=0, u=0)
def adamax(
    grad: Gradient,
    x: Vector,
    m: Vector,
    u: Squares,
    *,
    eta: Positive = 1e-3,
    beta1: Decay = 0.9,
    beta2: Decay = 0.999,
    eps: NonNegative = 1e-8,
) -> States:
    """Adamax: m ← β₁m + (1−β₁)g, u ← max(β₂u, |g| + ε), x ← x − ηm/u."""
    g = grad(x)
    m = average(m, g, beta1)
    u = np.maximum(beta2 * u, np.abs(g) + eps)
    return x - eta * m / preconditioner(u), m, u


@optimizer(m=0, v=0)
def adabelief(
    grad: Gradient,
    x: Vector,
    m: Vector,
    v: Squares,
    *,
    eta: Positive = 1e-3,
    beta1: Decay = 0.9,
    beta2: Decay = 0.999,
    eps: NonNegative = 1e-8,
    eps_root: NonNegative = 0,
) -> States:
    """AdaBelief: m ← β₁m + (1−β₁)g, v ← β₂v + (1−β₂)(g − m)² + ε_root, x ← x − ηm/(√v + ε)."""
    g = grad(x)
    m = average(m, g, beta1)
    v = average(v, (g - m) ** 2, beta2) + eps_root
    return x - eta * m / preconditioner(np.sqrt(v) + eps), m, v


@optimizer(v=0)
def adagrad(
    grad: Gradient, x: Vector, v: Squares, *, eta: Positive = 1e-2, eps: NonNegative = 1e-10
) -> States:
    """Adagrad: v ← v + g², x ← x − ηg/(√v + ε)."""
    g = grad(x)
    v = v + g**2
    return x - eta * g / preconditioner(np.sqrt(v) + eps), v


@optimizer(m=0)
def lion(
    grad: Gradient,
    x: Vector,
    m: Vector,
    *,
    eta: Positive = 1e-3,
    beta1: Decay = 0.9,
    beta2: Decay = 0.99,
    weight_decay: NonNegative = 0,
) -> States:
    """Lion: x ← x − η(sign(β₁m + (1−β₁)g) + λx), then m ← β₂m + (1−β₂)g. sign(0) = 0."""
    g = grad(x)
    return x - eta * (np.sign(average(m, g, beta1)) + weight_decay * x), average(m, g, beta2)


@optimizer()
def sam(grad: Gradient, x: Vector, *, eta: Positive = 0.1, rho: NonNegative = 0.05) -> Vector:
    """Sharpness-aware minimization: x ← x − η∇f(x + ρg/‖g‖), undefined where g = 0."""
    g = grad(x)
    return x - eta * grad(x + rho * g / np.linalg.norm(g))
