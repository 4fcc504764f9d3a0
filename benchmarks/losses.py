"""Losses as users would bring them. Each is written once, for NumPy or for jax.numpy."""

from typing import NamedTuple

import numpy as np

import dynsys


class Loss(NamedTuple):
    function: object  # of (x, the array library)
    start: np.ndarray

    def system(self, optimizer="adam", **parameters):
        def own(x):
            return self.function(x, np)

        return dynsys.system(optimizer, loss=dynsys.loss(x0=self.start)(own), **parameters)


ROSENBROCK = Loss(
    lambda x, xp: (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2, np.array([-1.2, 1])
)


def logistic(rows, size):
    draw = np.random.default_rng(0)
    signed = draw.normal(size=(rows, size)) * draw.choice([-1, 1], (rows, 1))
    return Loss(
        lambda x, xp: xp.mean(xp.log1p(xp.exp(-(signed @ x)))) + 0.005 * xp.sum(x**2),
        draw.normal(size=size),
    )


def tanh_network(units, points):
    """Three weights for each unit."""
    inputs = np.linspace(-2, 2, points)

    def function(x, xp):
        outputs = xp.tanh(inputs[:, None] * x[:units] + x[units : 2 * units]) @ x[2 * units :]
        return xp.mean((outputs - np.sin(2 * inputs)) ** 2) / 2

    return Loss(function, np.random.default_rng(0).normal(0, 0.5, 3 * units))


def dense_quadratic(size):
    draw = np.random.default_rng(0)
    factor = draw.normal(size=(size, size))
    matrix = factor @ factor.T / size + 0.1 * np.eye(size)
    return Loss(lambda x, xp: x @ (matrix @ x) / 2, draw.normal(size=size))


def diagonal_quadratic(size):
    return Loss(lambda x, xp: xp.sum(np.arange(1, size + 1) * x**2) / 2, np.ones(size))


def chain(size):
    """Soft springs between neighbours, in a quartic well."""
    return Loss(
        lambda x, xp: xp.sum(xp.sqrt(1 + (x[1:] - x[:-1]) ** 2)) + xp.sum((x**2 - 1) ** 2) / 4,
        np.random.default_rng(0).normal(size=size),
    )


def robust_regression(rows, size):
    draw = np.random.default_rng(0)
    inputs = draw.normal(size=(rows, size)) / np.sqrt(size)
    targets = draw.normal(size=rows)
    return Loss(
        lambda x, xp: xp.mean(xp.log(1 + (inputs @ x - targets) ** 2) ** 1.3),
        draw.normal(size=size),
    )
