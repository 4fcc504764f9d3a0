"""Whether a polynomial's roots are inside the unit circle, from its coefficients alone."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dynsys.engine.arithmetic.matrices import characteristic


def pair_products(polynomial: Sequence[Any]) -> Any:
    """The product of 1 − λμ over all pairs of a monic polynomial's roots: Jury's determinant."""
    size = len(polynomial) - 2
    matrix = np.zeros((size, size), object)
    for i, j in itertools.product(range(size), repeat=2):
        matrix[i, j] = polynomial[-1] * 0
        matrix[i, j] += polynomial[size + 1 - (j - i)] if j >= i else 0
        matrix[i, j] -= polynomial[i + j - size + 1] if i + j >= size - 1 else 0
    return characteristic(matrix)[0] * (-1) ** size if size else polynomial[-1]


def schur_margins(polynomial: Sequence[Any]) -> Iterator[Any]:
    """Numbers that are all positive exactly when every root is inside the unit circle.

    This is the Schur–Cohn test; stop at the first that is not positive.
    """
    while len(polynomial) > 1:
        ratio = polynomial[0] / polynomial[-1]
        yield 1 - ratio * ratio
        polynomial = [a - ratio * b for a, b in zip(polynomial[1:], polynomial[-2::-1])]
