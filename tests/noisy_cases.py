"""Rules and losses for the limits under noise, and the truth by listing every ordered batch."""

import itertools

import numpy as np

import dynsys

CURVATURES = [0.5, 1, 1.5, 5]


@dynsys.loss(data=CURVATURES)
def mixed(x, row):
    return row * np.sum(x**2) / 2


@dynsys.loss(x0=lambda data: np.ones(data[1].shape[1]), data=([[[1.0]]], [[0.0]]))
def bowls(x, row):
    hessian, minimum = row
    return (x - minimum) @ hessian @ (x - minimum) / 2


def random_bowls(seed, rows=3, dimension=2):
    """The first is singular and the second is indefinite."""
    generator = np.random.default_rng(seed)
    roots = generator.integers(-4, 5, (rows, dimension, dimension)) / 2
    roots[0, :, 1:] = 0
    hessians = roots @ roots.mT
    hessians[1] -= np.diag(np.arange(dimension)) * (hessians[1, -1, -1] + 0.25)
    hessians[2] += 2 * np.eye(dimension)
    return hessians, generator.integers(-4, 5, (rows, dimension)) / 4


@dynsys.optimizer
def twice(grad, x, *, eta=0.05, rho=0.125):
    return x - eta * grad(x + rho * grad(x))


@dynsys.optimizer(last=lambda x: x, d=0)
def corrected(grad, x, last, d, *, eta=0.05, a=0.25):
    d = grad(x) + (1 - a) * (d - grad(last)) / 2
    return x - eta * d, x, d


@dynsys.optimizer(m=0)
def ahead(grad, x, m, *, eta=0.02, beta=0.75, decay=0.125):
    m = beta * m - eta * (grad(x + beta * m) + decay * x)
    return x + m, m


@dynsys.optimizer
def coupled(grad, x, *, eta=0.05):
    return x - eta * np.array([[1, 0.25], [0.25, 2]]) @ grad(x)


def every_step(rule, data, size, replacement, **parameters):
    """The matrix, on (z, 1), of the user's own function for each equally likely batch."""
    hessians, minima = data
    rows = range(len(hessians))
    batches = (
        itertools.product(rows, repeat=size) if replacement else itertools.combinations(rows, size)
    )
    states = len(rule.states) * minima.shape[1]
    found = []
    for batch in batches:

        def step(z, batch=batch):
            def grad(x):
                return np.mean([hessians[i] @ (x - minima[i]) for i in batch], axis=0)

            return np.hstack(rule.function(grad, *np.split(z, len(rule.states)), **parameters))

        matrix = np.eye(states + 1)
        matrix[:-1, -1] = step(np.zeros(states))
        matrix[:-1, :-1] = np.array([step(unit) - matrix[:-1, -1] for unit in np.eye(states)]).T
        found.append(matrix)
    return np.array(found)


def radius(matrix):
    return abs(np.linalg.eigvals(matrix)).max()


def square_radius(steps):
    return radius(np.mean([np.kron(step[:-1, :-1], step[:-1, :-1]) for step in steps], axis=0))


def variance_after(steps, start, doublings=14):
    """That of each entry of the state after 2^doublings steps, from the moments of (z, 1)."""
    size = steps.shape[1]
    power = np.linalg.matrix_power(np.mean([np.kron(a, a) for a in steps], axis=0), 2**doublings)
    first = np.append(start, 1)
    moments = (power @ np.kron(first, first)).reshape(size, size)
    return (moments.diagonal() - moments[-1] ** 2)[:-1]
