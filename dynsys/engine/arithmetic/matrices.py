"""Small matrices over any field: rationals, rational functions or balls."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb

from dynsys.engine.arithmetic.operations import to_float


def characteristic(matrix: np.ndarray) -> list[Any]:
    """The characteristic polynomial from the constant up, by the Faddeev–LeVerrier recursion."""
    identity = np.eye(len(matrix), dtype=int).astype(object)
    found = [matrix[0, 0] * 0 + 1]
    power = matrix
    for k in range(1, len(matrix) + 1):
        found.append(-np.trace(power) / k)
        power = matrix @ (power + identity * found[-1])
    return found[::-1]


def all_positive(margins: Iterable[Fraction | arb]) -> bool | None:
    """For rationals or balls: true, false, or None where a ball straddles 0."""
    for margin in margins:
        if not margin > 0:
            return False if margin <= 0 else None
    return True


def pivots(matrix: np.ndarray) -> Iterator[Any]:
    """Numbers that are all positive exactly when a symmetric matrix is positive definite."""
    while len(matrix):
        yield matrix[0, 0]
        matrix = matrix[1:, 1:] - np.outer(matrix[1:, 0], matrix[0, 1:]) / matrix[0, 0]


def kernel(matrix: np.ndarray) -> list[np.ndarray]:
    """A basis of the null space, for exact entries."""
    rows = matrix.copy()
    leading = list[int]()
    for column in range(rows.shape[1]):
        rank = len(leading)
        usable = [i for i in range(rank, len(rows)) if rows[i, column]]
        if usable:
            rows[[rank, usable[0]]] = rows[[usable[0], rank]]
            rows[rank] = rows[rank] / rows[rank, column]
            for i in range(len(rows)):
                if i != rank and rows[i, column]:
                    rows[i] = rows[i] - rows[rank] * rows[i, column]
            leading.append(column)
    basis = []
    for free in sorted(set(range(rows.shape[1])) - set(leading)):
        vector = rows[0] * 0
        vector[free] += 1
        vector[leading] = -rows[: len(leading), free]
        basis.append(vector)
    return basis


def solve_lyapunov(matrix: np.ndarray, fall: np.ndarray) -> np.ndarray | None:
    """The P with P − AᵀPA = fall, exactly, or None if it is not unique."""
    entries = list(itertools.combinations_with_replacement(range(len(matrix)), 2))
    upper = tuple(zip(*entries))
    units = [np.zeros(matrix.shape, object) for _ in entries]
    for unit, (i, j) in zip(units, entries):
        unit[i, j] = unit[j, i] = 1
    images = [(unit - matrix.T @ unit @ matrix)[upper] for unit in units]
    solutions = kernel(np.column_stack([*images, matrix[0, 0] * 0 - fall[upper]]))
    if len(solutions) != 1 or not solutions[0][-1]:
        return None
    return np.tensordot(solutions[0][:-1], np.array(units), 1)


def ordered_product(steps: Sequence[Any] | np.ndarray, times: Callable = np.matmul) -> Any:
    """The matrix of these steps taken in turn. Multiplying by halves keeps balls narrow."""
    if len(steps) == 1:
        return steps[0]
    half = len(steps) // 2
    return times(ordered_product(steps[half:], times), ordered_product(steps[:half], times))


def each(function: Callable[[Any], object], array: np.ndarray) -> np.ndarray:
    """`function` of each entry of an object array."""
    return np.frompyfunc(function, 1, 1)(array)


def nearest_floats(array: np.ndarray) -> np.ndarray:
    """An array of rationals, most of which may be 0, to the nearest float64."""
    found = np.zeros(array.shape)
    nonzero = array.astype(bool)
    found[nonzero] = list(map(to_float, array[nonzero]))
    return found
