"""Moving orbits between NumPy's arrays and a block's rows.

An array's first axis runs over the orbits. In Fortran's order each column is then a run of memory,
which suits both the kernels and NumPy's reductions.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from dynsys.engine.arithmetic.lanes import FLAG, Lanes, Operand, at_most, spread, where
from dynsys.engine.kernels.statements import Doubles, each, when


@contextmanager
def in_columns(states: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Wide states as a kernel takes them, with zeros up to `size` entries. Changes reach them."""
    count, entries, _ = states.shape
    if states.flags.f_contiguous and entries == size:
        yield states.T
        return
    ordered = np.zeros((count, size, 2), order="F")
    ordered[:, :entries] = states
    yield ordered.T
    states[...] = ordered[:, :entries]


class Columns(NamedTuple):
    """The part of such an array that one block holds."""

    array: Doubles
    orbits: Lanes  # in the array
    first: Lanes  # orbit of the block

    def read(self, column: Operand, into: Doubles, row: Operand) -> None:
        """Spare lanes repeat the last orbit."""
        source = self.array + column * self.orbits
        with when(self.first + into.width <= self.orbits):
            into[row] = (source + self.first).rows(into.width)[0]
        with when(self.first + into.width > self.orbits), each(0, into.width) as lane:
            orbit = at_most(self.first + lane, self.orbits - 1)
            into.rows(1)[row * into.stride + lane] = source[orbit]

    def write(self, column: Operand, value: Lanes, chosen: Lanes | None = None) -> None:
        """The chosen lanes, or else all."""
        target = self.array + (column * self.orbits + self.first)
        chosen = spread(True, value.width, FLAG) if chosen is None else chosen
        with when(self.first + value.width <= self.orbits):
            whole_row = target.rows(value.width)
            whole_row[0] = where(chosen, value, whole_row[0])
        is_partial = self.first + value.width > self.orbits
        with when(is_partial), each(0, self.orbits - self.first) as lane, when(chosen.lane(lane)):
            target[lane] = value.lane(lane)
