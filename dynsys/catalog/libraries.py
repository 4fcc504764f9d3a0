"""Optimizers as PyTorch and Optax run them, with their defaults.

g is the gradient at x, λ the weight decay, M = m/(1−β₁ᵗ) and V = v/(1−β₂ᵗ). Optax has no default
learning rate, so its forms take PyTorch's.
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
from dynsys.model.definitions import optimizer, preconditioner
from dynsys.model.values import Range


def _direction(m: Vector, square: Vector, beta1: float, eps: float, t: int) -> Vector:
    """M/(√square + ε), where the forms of Adam differ only in the square."""
    return unbiased(m, beta1, t) / preconditioner(np.sqrt(square) + eps)


@optimizer(m=0)
def torch_sgd(
    grad: Gradient,
    x: Vector,
    m: Vector,
    *,
    t: int,
    eta: Positive = 1e-3,
    beta1: Decay = 0,
    dampening: Annotated[float, Range("[0, 1]")] = 0,
    weight_decay: NonNegative = 0,
    nesterov: bool = False,
) -> States:
    """torch.optim.SGD: g ← g + λx, m ← β₁m + (1−dampening)g, x ← x − ηm.

    The first step, and any without momentum, is not dampened. With `nesterov` the step is
    η(g + β₁m).
    """
    g = grad(x) + weight_decay * x
    m = beta1 * m + np.where((t == 1) | (beta1 == 0), 1, 1 - dampening) * g
    return x - eta * (g + beta1 * m if nesterov else m), m


@optimizer(m=0, v=0)
def torch_adam(
    grad: Gradient,
    x: Vector,
    m: Vector,
    v: Squares,
    *,
    t: int,
    eta: Positive = 1e-3,
    beta1: Decay = 0.9,
    beta2: Decay = 0.999,
    eps: NonNegative = 1e-8,
    weight_decay: NonNegative = 0,
) -> States:
    """torch.optim.Adam: g ← g + λx, Adam's m and v, x ← x − ηM/(√V + ε)."""
    m, v = moments(grad(x) + weight_decay * x, m, v, beta1, beta2)
    return x - eta * _direction(m, unbiased(v, beta2, t), beta1, eps, t), m, v


@optimizer(m=0, v=0)
def torch_adamw(
    grad: Gradient,
    x: Vector,
    m: Vector,
    v: Squares,
    *,
    t: int,
    eta: Positive = 1e-3,
    beta1: Decay = 0.9,
    beta2: Decay = 0.999,
    eps: NonNegative = 1e-8,
    weight_decay: NonNegative = 1e-2,
) -> States:
    """torch.optim.AdamW: Adam's m and v, x ← (1 − ηλ)x − ηM/(√V + ε)."""
    m, v = moments(grad(x), m, v, beta1, beta2)
    step = _direction(m, unbiased(v, beta2, t), beta1, eps, t)
    return (1 - eta * weight_decay) * x - eta * step, m, v


@optimizer(m=0, v=0, u=0)
def torch_amsgrad(
    grad: Gradient,
    x: Vector,
    m: Vector,
    v: Squares,
    u: Squares,
    *,
    t: int,
    eta: Positive = 1e-3,
    beta1: Decay = 0.9,
    beta2: Decay = 0.999,
    eps: NonNegative = 1e-8,
    weight_decay: NonNegative = 0,
) -> States:
    """torch.optim.Adam(amsgrad=True): g ← g + λx, u ← max(u, v), x ← x − ηM/(√(u/(1−β₂ᵗ)) + ε)."""
    m, v = moments(grad(x) + weight_decay * x, m, v, beta1, beta2)
    u = np.maximum(u, v)
    return x - eta * _direction(m, unbiased(u, beta2, t), beta1, eps, t), m, v, u


@optimizer(m=0, v=0, n=0)
def torch_rmsprop(
    grad: Gradient,
    x: Vector,
    m: Vector,
    v: Squares,
    n: Vector,
    *,
    eta: Positive = 1e-2,
    beta1: Decay = 0,
    beta2: Decay = 0.99,
    eps: NonNegative = 1e-8,
    weight_decay: NonNegative = 0,
    centered: bool = False,
) -> States:
    """torch.optim.RMSprop: g ← g + λx, v ← β₂v + (1−β₂)g², m ← β₁m + g/(√v + ε), x ← x − ηm.

    With `centered`, n averages g as v does g², and v − n² stands under the root.
    """
    g = grad(x) + weight_decay * x
    v = average(v, g**2, beta2)
    n = average(n, g, beta2) if centered else np.zeros_like(n)
    m = beta1 * m + g / preconditioner(np.sqrt(v - n**2 if centered else v) + eps)
    return x - eta * m, m, v, n


@optimizer(m=0, v=0)
def optax_adam(
    grad: Gradient,
    x: Vector,
    m: Vector,
    v: Squares,
    *,
    t: int,
    eta: Positive = 1e-3,
    beta1: Decay = 0.9,
    beta2: Decay = 0.999,
    eps: NonNegative = 1e-8,
    eps_root: NonNegative = 0,
) -> States:
    """optax.adam: Adam's m and v, x ← x − ηM/(√(V + ε_root) + ε)."""
    m, v = moments(grad(x), m, v, beta1, beta2)
    return x - eta * _direction(m, unbiased(v, beta2, t) + eps_root, beta1, eps, t), m, v


@optimizer(m=0, v=0)
def optax_adamw(
    grad: Gradient,
    x: Vector,
    m: Vector,
    v: Squares,
    *,
    t: int,
    eta: Positive = 1e-3,
    beta1: Decay = 0.9,
    beta2: Decay = 0.999,
    eps: NonNegative = 1e-8,
    eps_root: NonNegative = 0,
    weight_decay: NonNegative = 1e-4,
) -> States:
    """optax.adamw: Adam's m and v, x ← x − η(M/(√(V + ε_root) + ε) + λx)."""
    m, v = moments(grad(x), m, v, beta1, beta2)
    step = _direction(m, unbiased(v, beta2, t) + eps_root, beta1, eps, t)
    return x - eta * (step + weight_decay * x), m, v


@optimizer(m=0, v=0, u=0)
def optax_amsgrad(
    grad: Gradient,
    x: Vector,
    m: Vector,
    v: Squares,
    u: Squares,
    *,
    t: int,
    eta: Positive = 1e-3,
    beta1: Decay = 0.9,
    beta2: Decay = 0.999,
    eps: NonNegative = 1e-8,
    eps_root: NonNegative = 0,
) -> States:
    """optax.amsgrad: Adam's m and v, u ← max(u, V), x ← x − ηM/(√(u + ε_root) + ε)."""
    m, v = moments(grad(x), m, v, beta1, beta2)
    u = np.maximum(u, unbiased(v, beta2, t))
    return x - eta * _direction(m, u + eps_root, beta1, eps, t), m, v, u


@optimizer(m=0, v=0, n=0)
def optax_rmsprop(
    grad: Gradient,
    x: Vector,
    m: Vector,
    v: Squares,
    n: Vector,
    *,
    eta: Positive = 1e-2,
    beta1: Decay = 0,
    beta2: Decay = 0.9,
    eps: NonNegative = 1e-8,
    eps_in_sqrt: bool = True,
    centered: bool = False,
) -> States:
    """optax.rmsprop: v ← β₂v + (1−β₂)g², m ← β₁m − ηg/√(v + ε), x ← x + m.

    With `centered`, n averages g as v does g², and v − n² stands for v. Without `eps_in_sqrt`
    the divisor is √v + ε.
    """
    g = grad(x)
    v = average(v, g**2, beta2)
    n = average(n, g, beta2) if centered else np.zeros_like(n)
    square = v - n**2 if centered else v
    p = np.sqrt(square + eps) if eps_in_sqrt else np.sqrt(square) + eps
    m = beta1 * m - eta * g / preconditioner(p)
    return x + m, m, v, n
