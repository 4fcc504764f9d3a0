"""The top eigenvalue of many symmetric matrices, with a lane for each.

LAPACK takes one small matrix at a time, and is several times slower. This is the same method:
Householder's reduction to a tridiagonal matrix, and then bisection.
"""

import math

import numpy as np

from dynsys.engine.arithmetic.elementary import FLOATS, exponent_of, power_of_two
from dynsys.engine.arithmetic.lanes import Lanes, at_least, at_most, fused, intrinsic, spread, where
from dynsys.engine.kernels import jit
from dynsys.engine.kernels.blocks import REGISTER
from dynsys.engine.kernels.statements import Doubles, Variable, each
from dynsys.engine.tracing.symbols import Symbolic, Symbols, is_zero, vector

LANES = 2 * REGISTER
HALVINGS = 56
LARGEST = 400  # beyond this, a block of matrices no longer fits the processor's cache


def top_eigenvalues(matrices: np.ndarray) -> np.ndarray:
    """Of each matrix in a stack, from its lower triangle; NaN where that is not finite."""
    count, size, _ = matrices.shape
    if size > LARGEST:
        is_finite = np.isfinite(matrices).all(axis=(1, 2))
        finite = np.where(is_finite[:, None, None], matrices, 0)
        return np.where(is_finite, np.linalg.eigvalsh(finite)[:, -1], np.nan)
    found = np.empty(LANES * math.ceil(count / LANES))
    room = jit.aligned(LANES * (size * (size + 1) // 2 + 2 * size))
    jit.kept(_top_eigenvalues)(np.ascontiguousarray(matrices, float), room, found, count, size)
    return found[:count]


def traced_top_eigenvalue(matrix: Symbols) -> Symbolic:
    """The same as a part of a step's program, where loops are written out and zeros drop out."""
    diagonal = []
    squares = []
    while len(matrix) > 1:
        diagonal.append(matrix[0, 0])
        v = matrix[1:, 0].copy()
        matrix = matrix[1:, 1:].copy()
        squares.append(v @ v)
        if not all(map(is_zero, v[1:])):
            step = np.where(v[0] < 0, -1, 1) * np.sqrt(squares[-1])
            half_square = squares[-1] + v[0] * step
            inverse = np.where(half_square == 0, 0, 1 / half_square)
            v[0] = v[0] + step
            product = matrix @ v
            product = (product - inverse * (v @ product) / 2 * v) * inverse
            i, j = np.tril_indices(len(v))
            matrix[i, j] = matrix[j, i] = matrix[i, j] - v[i] * product[j] - product[i] * v[j]
    diagonal.append(matrix[0, 0])
    low = np.max(vector(diagonal))
    width = 2 * np.sqrt(np.max(vector(squares)))
    for _ in range(HALVINGS):
        width = width / 2
        middle = low + width
        least = pivot = middle - diagonal[0]
        for entry, square in zip(diagonal[1:], squares):
            pivot = middle - entry - square / pivot
            least = np.minimum(least, pivot)
        low = low + width * ~(least > 0)
    return low


def _top_eigenvalues(
    matrices: Doubles, room: Doubles, found: Doubles, count: Lanes, size: Lanes
) -> None:
    squares = room.rows(LANES)  # of the entries beside the diagonal
    product = (room + size * LANES).rows(LANES)
    triangle = (room + 2 * size * LANES).rows(LANES)
    with each(0, count, LANES) as first:
        with each(0, size) as i, each(0, LANES) as lane:
            source = matrices + (at_most(first + lane, count - 1) * size + i) * size
            with each(0, i + 1) as j:
                _row(triangle, i).rows(1)[j * LANES + lane] = source[j]
        scale = _normalise(triangle, size * (size + 1) / 2)
        squares[0] = 0.0
        with each(1, size) as taken:
            squares[size - taken] = _reflect(triangle, product, size - taken)
        (found + first).rows(LANES)[0] = scale * _bisect(triangle, squares, size)


def _row(triangle: Doubles, i: Lanes) -> Doubles:
    return triangle + i * (i + 1) / 2 * LANES


def _zeros() -> Variable:
    return Variable(spread(0.0, LANES))


def _normalise(entries: Doubles, count: Lanes) -> Lanes:
    """Divide by a power of two near their sum, to keep squares in range. Returns the divisor."""
    total = _zeros()
    with each(0, count) as k:
        total.value += abs(entries[k]) * 2.0**-32
    inverse = power_of_two(at_least(-32.0 - exponent_of(total.value), -1022.0))
    with each(0, count) as k:
        entries[k] *= inverse
    return where(total.value < math.inf, 1.0 / inverse, math.nan)


def _reflect(triangle: Doubles, product: Doubles, k: Lanes) -> Lanes:
    """Gather row k's first k entries into the last of them. Returns its square."""
    v = _row(triangle, k)
    square = _zeros()
    with each(0, k) as j:
        square.value = fused(v[j], v[j], square.value)
    step = intrinsic("copysign", FLOATS["sqrt"](square.value), v[k - 1])
    half_square = fused(v[k - 1], step, square.value)  # of v, once the step is added
    inverse = where(half_square > 2.0**-900, 1.0 / half_square, 0.0)
    v[k - 1] += step
    with each(0, k) as i:
        row = _row(triangle, i)
        weight = v[i]
        total = Variable(row[i] * weight)
        with each(0, i) as j:
            entry = row[j]
            total.value = fused(entry, v[j], total.value)
            product[j] = fused(entry, weight, product[j])
        product[i] = total.value
    along = _zeros()
    with each(0, k) as j:
        along.value = fused(v[j], product[j], along.value)
    with each(0, k) as j:
        product[j] = (product[j] - 0.5 * inverse * along.value * v[j]) * inverse
    with each(0, k) as i:
        row = _row(triangle, i)
        left = -v[i]
        right = -product[i]
        with each(0, i + 1) as j:
            row[j] = fused(left, product[j], fused(right, v[j], row[j]))
    return square.value


def _bisect(triangle: Doubles, squares: Doubles, size: Lanes) -> Lanes:
    """The least x for which x less the tridiagonal matrix has only positive pivots."""
    low = Variable(triangle[0])
    widest = _zeros()
    with each(0, size) as i:
        low.value = at_least(low.value, _row(triangle, i)[i])
        widest.value = at_least(widest.value, squares[i])
    high = Variable(low.value + 2.0 * FLOATS["sqrt"](widest.value))
    with each(0, HALVINGS):
        middle = 0.5 * (low.value + high.value)
        pivot = Variable(spread(1.0, LANES))
        least = Variable(pivot.value)
        with each(0, size) as i:
            pivot.value = middle - _row(triangle, i)[i] - squares[i] / pivot.value
            least.value = at_most(least.value, pivot.value)
        high.value = where(least.value > 0.0, middle, high.value)
        low.value = where(least.value > 0.0, low.value, middle)
    return low.value
