"""Losses on which optimizers are usually studied."""

from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from dynsys.catalog.parts import Vector
from dynsys.model.definitions import loss
from dynsys.model.errors import InputError
from dynsys.model.values import Range

HIDDEN = 16
MOST_SEEDED = 100_000_000  # entries of data
INPUTS = np.linspace(-2, 2, 32)


def _one_past_the_center(curvature: ArrayLike, center: ArrayLike) -> Vector:
    shape = np.shape(curvature)
    sizes = {*shape, *np.shape(center)}
    if len(shape) > 2 or np.ndim(center) > 1 or len(sizes) > 1:
        raise InputError("curvature must be a number, a list or a square matrix, of center's size")
    return np.ones(sizes.pop() if sizes else 1, int) + center


@loss(x0=_one_past_the_center)
def quadratic(x: Vector, *, curvature: ArrayLike = 1, center: ArrayLike = 0) -> Vector:
    """(x − center)ᵀH(x − center)/2, where H is a curvature, a spectrum or a matrix."""
    offset = x - center
    if np.ndim(curvature) == 2:
        return offset @ (curvature @ offset) / 2
    return np.sum(curvature * offset**2) / 2


@loss(x0=1)
def quartic(x: Vector) -> Vector:
    """x⁴/4, whose minimum is flat."""
    return np.sum(x**4) / 4


@loss(x0=0.5)
def double_well(x: Vector, *, depth: float = 1) -> Vector:
    """depth·(x² − 1)²/4."""
    return depth * np.sum((x**2 - 1) ** 2) / 4


@loss(x0=[-1.2, 1])
def rosenbrock(x: Vector, *, a: float = 1, b: float = 100) -> Vector:
    """(a − x)² + b(y − x²)²."""
    return (a - x[0]) ** 2 + b * (x[1] - x[0] ** 2) ** 2


@loss(x0=[1.2, 0.7])
def factorization(x: Vector) -> Vector:
    """(xy − 1)²/2, whose minima form a curve."""
    return (x[0] * x[1] - 1) ** 2 / 2


@loss(x0=3.3)
def lessard(x: Vector) -> Vector:
    """Lessard, Recht and Packard's convex loss: slope 25x below 1, x + 24 to 2, then 25x − 24."""
    middle = x**2 / 2 + 24 * x - 12
    right = 25 * x**2 / 2 - 24 * x + 36
    return np.sum(np.where(x < 1, 25 * x**2 / 2, np.where(x < 2, middle, right)))


Count = Annotated[int, Range("[1, inf)")]


def _seeded_rows(rows: int, dimension: int, scatter: float, seed: int) -> Vector:
    if rows * dimension > MOST_SEEDED:
        raise InputError(f"rows × dimension must be at most {MOST_SEEDED:,}")
    # Each row depends on the seed alone, and not on how many follow it.
    table = np.random.default_rng(seed).normal(size=(rows, dimension + 1))
    table[:, -1] = table[:, :-1].sum(axis=1) + float(scatter) * table[:, -1]
    return table


def _origin(data: Vector) -> Vector:
    parts = data if isinstance(data, tuple) else [data]
    if len(parts) > 1 and np.size(parts[-1][0]) > 1:
        raise InputError(f"each row of data must end with one target, not {np.size(parts[-1][0])}")
    if (width := sum(np.size(part[0]) for part in parts)) < 2:
        raise InputError("each row of data must hold some inputs, and then a target")
    return np.zeros(width - 1, int)


@loss(x0=_origin, data=_seeded_rows)
def least_squares(
    x: Vector,
    row: Vector,
    *,
    rows: Count = 32,
    dimension: Count = 4,
    scatter: Annotated[float, Range("[0, inf)")] = 0.1,
    seed: Annotated[int, Range("[0, inf)")] = 0,
) -> Vector:
    """The mean of (a·x − y)²/2 over rows (a, y), from x = 0. It takes a `batch_size`.

    Unless `data` is given, `seed` draws each a from standard normals, and y is the sum of its
    entries plus `scatter` times one more.
    """
    entries = np.hstack(row) if isinstance(row, tuple) else row
    return (entries[:-1] @ x - entries[-1]) ** 2 / 2


def _seeded_weights(seed: int) -> Vector:
    draw = np.random.default_rng(seed).normal
    return np.concatenate([*(draw(0, deviation, HIDDEN) for deviation in (1, 0.5, 0.25)), [0]])


@loss(x0=_seeded_weights)
def mlp(x: Vector, *, seed: Annotated[int, Range("[0, inf)")] = 0) -> Vector:
    """Half the mean squared error of a 16-unit tanh network that fits sin 2u on [−2, 2].

    x holds W₁, b₁, W₂ and b₂, in that order; `seed` draws the start.
    """
    w1, b1, w2, b2 = np.split(x, [HIDDEN, 2 * HIDDEN, 3 * HIDDEN])
    outputs = np.tanh(INPUTS[:, None] * w1 + b1) @ w2 + b2
    return np.mean((outputs - np.sin(2 * INPUTS)) ** 2) / 2
