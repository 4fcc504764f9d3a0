"""Small matrices over any field: rationals, rational functions or balls."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb, fmpq, fmpq_mat

from dynsys.engine.arithmetic.operations import to_float


def characteristic(matrix: np.ndarray) -> list[Any]:
    """The characteristic polynomial from the constant up, by the Faddeev–LeVerrier recursion."""
    found = [matrix[0, 0] * 0 + 1]
    power = matrix
    for k in range(1, len(matrix) + 1):
        found.append(-np.trace(power) / k)
        shifted = power.astype(object)
        for i in range(len(matrix)):  # entry by entry, or NumPy reads a polynomial as a list
            shifted[i, i] = shifted[i, i] + found[-1]
        power = matrix @ shifted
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


def identity(size: int) -> np.ndarray:
    """Of Python's whole numbers, which mix with any exact kind."""
    return np.eye(size, dtype=int).astype(object)


def exactly(values: Any) -> np.ndarray:
    """Finite floats as the rationals that they are."""
    entries = [fmpq(*value.as_integer_ratio()) for value in np.ravel(values).astype(float).tolist()]
    return np.array(entries, object).reshape(np.shape(values))


def in_flint(matrix: np.ndarray) -> fmpq_mat:
    return fmpq_mat(*matrix.shape, matrix.ravel().tolist())


def from_flint(matrix: fmpq_mat) -> np.ndarray:
    return np.array(matrix.entries(), object).reshape(matrix.nrows(), matrix.ncols())


def echelon(matrix: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """The reduced basis of a rational matrix's rows, and the column in which each has its 1."""
    reduced, rank = in_flint(matrix).rref()
    rows = from_flint(reduced)[:rank]
    return rows, [int(np.flatnonzero(row)[0]) for row in rows]


def is_positive_definite(matrix: fmpq_mat) -> bool:
    """For a symmetric one, whose characteristic polynomial then has alternating signs."""
    coefficients = matrix.charpoly().coeffs()[::-1]
    return all((-1) ** k * value > 0 for k, value in enumerate(coefficients))


def nearest_floats(array: np.ndarray) -> np.ndarray:
    """An array of rationals, most of which may be 0, to the nearest float64."""
    found = np.zeros(array.shape)
    nonzero = array.astype(bool)
    found[nonzero] = list(map(to_float, array[nonzero]))
    return found


def inverses(matrices: np.ndarray) -> np.ndarray:
    """In floats, with the identity for a singular one. No proof needs them to be right."""
    is_regular = abs(np.linalg.det(matrices)) > 0
    return np.linalg.inv(np.where(is_regular[:, None, None], matrices, np.eye(matrices.shape[1])))
