"""Gaussian elimination inside a kernel, for the small dense systems of Newton's method."""

from typing import NamedTuple

from dynsys.engine.arithmetic.lanes import Lanes, Operand, spread, where
from dynsys.engine.kernels.statements import (
    Doubles,
    Indices,
    Variable,
    each,
    repeatedly,
    when,
    whole,
)

VECTOR = 8  # a padded row's length is a multiple of this, so that rows are combined by vectors
SINGULAR = 1e-9
WEAK = 1e-6  # below this, a column's best pivot gives way to the best of all that remain


class Matrix(NamedTuple):
    entries: Doubles
    width: Lanes

    def row(self, i: Operand) -> Doubles:
        return self.entries + self.width * i

    def add_row(self, i: Lanes, factor: Lanes, source: Doubles, first: Operand = 0) -> None:
        """Row i += factor·source, from the vector that holds the column `first`."""
        target = self.row(i).rows(VECTOR)
        with each(whole(first) / VECTOR, self.width / VECTOR) as k:
            target[k] += factor * source.rows(VECTOR)[k]


def padded_width(size: int) -> int:
    """For `size` unknowns and a right side."""
    return (size // VECTOR + 1) * VECTOR


def solve(equations: Matrix, size: Lanes, order: Indices, solution: Doubles) -> Lanes:
    """Returns the rank. Unknowns beyond it are 0. `order` is room for the columns' order."""
    rank = _triangulate(equations, size, order)
    with each(rank, size) as k:
        solution[order[k]] = 0.0
    with each(0, rank) as solved:
        k = rank - 1 - solved
        value = solution[order[k]] = equations.row(k)[size] / equations.row(k)[k]
        with each(0, k) as i:
            equations.row(i)[size] -= equations.row(i)[k] * value
    return rank


def _triangulate(equations: Matrix, size: Lanes, order: Indices) -> Lanes:
    with each(0, size) as j:
        order[j] = j
    rank = Variable(whole(0))
    with repeatedly() as columns:
        k = rank.value
        columns.go_on_if(k < size)
        pivot = _Pivot(equations, k, size)
        pivot.look_in(k, k + 1)
        with when(pivot.greatest.value <= WEAK):
            pivot.look_in(k + 1, size)
        columns.go_on_if(pivot.greatest.value > SINGULAR)
        top = equations.row(k)
        with when(pivot.row.value.differs(k)), each(k, size + 1) as j:
            other = equations.row(pivot.row.value)
            top[j], other[j] = other[j], top[j]
        column = pivot.column.value
        with when(column.differs(k)):
            with each(0, size) as i:
                row = equations.row(i)
                row[k], row[column] = row[column], row[k]
            order[k], order[column] = order[column], order[k]
        inverse = -1.0 / top[k]
        with each(k + 1, size) as i, when(~equations.row(i)[k].equals(0.0)):
            equations.add_row(i, equations.row(i)[k] * inverse, top, k + 1)
        rank.value = k + 1
    return rank.value


class _Pivot:
    """The greatest entry from row k down, in the columns that have been looked in."""

    def __init__(self, equations: Matrix, k: Lanes, size: Lanes) -> None:
        self.equations = equations
        self.rows = (k, size)
        self.row = Variable(k)
        self.column = Variable(k)
        self.greatest = Variable(spread(0.0, 1))

    def look_in(self, first: Lanes, beyond: Lanes) -> None:
        with each(first, beyond) as j, each(*self.rows) as i:
            size = abs(self.equations.row(i)[j])
            is_greater = size > self.greatest.value
            for best, value in ((self.greatest, size), (self.row, i), (self.column, j)):
                best.value = where(is_greater, value, best.value)
