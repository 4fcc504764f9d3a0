"""Gaussian elimination for the small dense systems of Newton's method.

LLVM leaves a loop over a short row unvectorised, so rows are padded and combined by vectors.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable

VECTOR = 8  # a row's length is a multiple of this
SINGULAR = 1e-9
WEAK = 1e-6  # below this, a column's best pivot gives way to the best of all that remain

# Counting references to arrays would cost more than the arithmetic on them.
allocation_free = register_jitable(error_model="numpy", _nrt=False)
_inlined = register_jitable(error_model="numpy", _nrt=False, forceinline=True)


@intrinsic
def _add_vector(_: Any, target: Any, at: Any, factor: Any, source: Any, start: Any) -> Any:
    """target += factor·source, on VECTOR entries from a flat position in each."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.DoubleType(), VECTOR)

        def address(k: int) -> ir.Value:
            data = context.make_array(signature.args[k])(context, builder, arguments[k]).data
            return builder.bitcast(builder.gep(data, [arguments[k + 1]]), vector.as_pointer())

        factors = ir.Constant(vector, ir.Undefined)
        for lane in range(VECTOR):
            factors = builder.insert_element(factors, arguments[2], ir.IntType(32)(lane))
        term = builder.fmul(factors, builder.load(address(3), align=8))
        builder.store(builder.fadd(builder.load(address(0), align=8), term), address(0), align=8)

    return types.void(target, types.intp, types.float64, source, types.intp), generate


def padded(size: int) -> np.ndarray:
    """Room for `size` equations with their right sides. Each row begins on a cache line."""
    width = (size // VECTOR + 1) * VECTOR
    room = np.zeros(size * width + VECTOR)
    first = -room.ctypes.data // room.itemsize % VECTOR
    return room[first : first + size * width].reshape(size, width)


@_inlined
def add_row(
    target: np.ndarray, row: int, factor: float, source: np.ndarray, other: int, first: int
) -> None:
    """target[row] += factor·source[other], from the vector that holds the column `first`."""
    width = target.shape[1]
    for column in range(first & -VECTOR, width, VECTOR):
        _add_vector(target, row * width + column, factor, source, other * width + column)


@allocation_free
def solve(rows: np.ndarray, order: np.ndarray, solution: np.ndarray) -> int:
    """Returns the rank. Unknowns beyond it are 0. `order` is room for the columns' order."""
    size = len(rows)
    rank = _triangulate(rows, order)
    for k in range(rank, size):
        solution[order[k]] = 0.0
    for k in range(rank - 1, -1, -1):
        value = rows[k, size] / rows[k, k]
        solution[order[k]] = value
        for i in range(k):
            rows[i, size] -= rows[i, k] * value
    return rank


@_inlined
def _triangulate(rows: np.ndarray, order: np.ndarray) -> int:
    size = len(rows)
    for j in range(size):
        order[j] = j
    for k in range(size):
        row, column = _pivot(rows, k, k + 1)
        if not abs(rows[row, column]) > WEAK:
            row, column = _pivot(rows, k, size)
        if not abs(rows[row, column]) > SINGULAR:
            return k
        if row != k:
            for j in range(k, size + 1):
                rows[k, j], rows[row, j] = rows[row, j], rows[k, j]
        if column != k:
            for i in range(size):
                rows[i, k], rows[i, column] = rows[i, column], rows[i, k]
            order[k], order[column] = order[column], order[k]
        inverse = -1 / rows[k, k]
        for i in range(k + 1, size):
            if rows[i, k]:
                add_row(rows, i, rows[i, k] * inverse, rows, k, k + 1)
    return size


@_inlined
def _pivot(rows: np.ndarray, k: int, end: int) -> tuple[int, int]:
    """The place of the greatest entry from row k down, in the columns from k up to `end`."""
    row = column = k
    greatest = 0.0
    for j in range(k, end):
        for i in range(k, len(rows)):
            if abs(rows[i, j]) > greatest:
                greatest = abs(rows[i, j])
                row = i
                column = j
    return row, column
