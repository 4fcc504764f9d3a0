"""A loss that is a mean over rows of data, from the program of one row.

The full loss is a program too if the rows are few, or if each is quadratic in x. Otherwise it has
no program of its own, and is summed by iterating over the rows where it is wanted.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from dynsys.engine.arithmetic.operations import on_floats_with_warnings
from dynsys.engine.arithmetic.tables import Table
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.derivatives import jacobian
from dynsys.engine.tracing.expressions import Node, apply, constant
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.symbols import Symbolic, Symbols, node_of
from dynsys.model.data import Data
from dynsys.model.values import exact

LARGEST_QUADRATIC = 150  # dimensions
MOST_QUADRATIC_WORK = 3e9  # rows × dimensions²
HELD = 8_000_000  # floats at a time


@dataclass(frozen=True, eq=False)
class Rows:
    program: Program  # (x..., a row's entries...) → its loss, then its gradient
    data: Data

    def __len__(self) -> int:
        return len(self.data)

    @property
    def dimension(self) -> int:
        return len(self.program.outputs) - 1

    @property
    def cost(self) -> int:
        """Instructions for one row."""
        return len(self.program.code) + self.program.inputs

    @functools.cached_property
    def table(self) -> Table:
        return Table(self.data.table)

    def entries(self, index: Node) -> list[Node]:
        """Of the row that a node chooses."""
        width = self.data.table.shape[1]
        first = apply("mul", index, constant(width))
        name = constant(self.table.name)
        return [apply("entry", apply("add", first, constant(k)), name) for k in range(width)]

    @functools.cached_property
    def hessian(self) -> Program:
        """(x..., a row's entries...) → its Hessian's upper triangle, by rows."""
        size = self.dimension

        def build(inputs: Symbols, parameters: Symbols) -> Symbols:
            gradient = self.program(inputs, parameters)[1:]
            return jacobian(gradient, inputs[:size])[np.triu_indices(size)]

        return self.program.derive(build)

    @functools.cached_property
    def is_quadratic(self) -> bool:
        """Whether, by its form, each row's loss is a polynomial in x of degree 2 at most."""

        def degree(name: str, a: float, b: float) -> float:
            if name in ("add", "sub", "neg"):
                return max(a, b)
            if name == "mul" or (name == "div" and not b) or (name == "keep" and not a):
                return a + b
            return 0 if name == "const" or not (a or b) else math.inf

        inputs = [k < self.dimension for k in range(self.program.inputs)]
        return self.program.bind(degree, [0] * self.program.parameters)(inputs)[0] <= 2

    def written_out(self) -> Program:
        """The full loss and its gradient, exactly."""

        def build(x: Symbols, parameters: Symbols) -> list[Node]:
            of_row = self.program.bind(apply, map(node_of, parameters))
            point = list(map(node_of, x))
            rows = ([constant(exact(entry)) for entry in row] for row in self.data.table.tolist())
            return mean([of_row([*point, *row]) for row in rows], constant(len(self)))

        return self.program.derive(build, self.dimension)

    def unknown(self) -> Program:
        """Stands where the full loss has no program."""
        blanks = [expressions.UNDEFINED] * (self.dimension + 1)
        return self.program.derive(lambda x, parameters: blanks, self.dimension)

    def as_one_quadratic(self, values: Sequence[Fraction]) -> Program | None:
        """The full loss at these parameters, with rounded coefficients; None if it is no quadratic.

        It is written about its least point, so that a small loss keeps its digits.
        """
        size = self.dimension
        is_affordable = size <= LARGEST_QUADRATIC and len(self) * size**2 <= MOST_QUADRATIC_WORK
        if not (is_affordable and self.is_quadratic):
            return None
        centre = np.zeros(size)
        hessian = symmetric(self._mean(self.hessian, values, centre), size)
        there = self._mean(self.program, values, centre)
        if not (np.isfinite(hessian).all() and np.isfinite(there).all()):
            return None
        for _ in range(2):
            centre = centre - np.linalg.lstsq(hessian, there[1:], rcond=1e-12)[0]
            there = self._mean(self.program, values, centre)
        exactly = np.frompyfunc(Fraction, 1, 1)
        least, *slope = exactly(there)

        def build(x: Symbols, parameters: Symbols) -> list[Symbolic]:
            offset = x - exactly(centre)
            change = exactly(hessian) @ offset
            return [least + offset @ (change / 2 + slope), *(change + slope)]

        return replace(self.program.derive(build, size), exact=False)

    def _mean(self, program: Program, values: Sequence[Fraction], x: np.ndarray) -> np.ndarray:
        return np.sum([part.sum(axis=1) for part in self.each(program, values, x)], 0) / len(self)

    def each(
        self, program: Program, values: Sequence[Fraction], x: np.ndarray
    ) -> Iterator[np.ndarray]:
        """A program's outputs at one x, by (output, row), for some rows at a time."""
        count = max(64, HELD // (len(program.code) + len(program.outputs)))
        for first in range(0, len(self), count):
            columns = np.ascontiguousarray(self.data.table[first : first + count].T)
            with np.errstate(all="ignore"):
                outputs = program.at(on_floats_with_warnings, values)([*x, *columns])
            yield np.array(np.broadcast_arrays(columns[0], *outputs)[1:])

    def summing(self, program: Program) -> Program:
        """A step on (x..., totals...) whose t-th turn adds a program's outputs for the t-th row."""
        size = self.dimension

        def build(inputs: Symbols, parameters: Symbols) -> list[Symbolic]:
            row = self.entries(node_of(inputs[-1] - 1))
            return [
                *inputs[:size],
                *(inputs[size:-1] + program([*inputs[:size], *row], parameters)),
            ]

        return program.derive(build, size + len(program.outputs) + 1)


def mean(terms: Sequence[Sequence[Node]], count: Node) -> list[Node]:
    """Of each column, summed in order."""
    add = functools.partial(apply, "add")
    return [apply("div", functools.reduce(add, column), count) for column in zip(*terms)]


def symmetric(triangles: np.ndarray, size: int) -> np.ndarray:
    """The matrices whose upper triangles lie along the last axis."""
    matrices = np.empty((*triangles.shape[:-1], size, size), triangles.dtype)
    above, beside = np.triu_indices(size)
    matrices[..., above, beside] = matrices[..., beside, above] = triangles
    return matrices
