"""Arrays that a program looks up. It names one by a whole number, which comes from its entries."""

import hashlib
import weakref
from typing import Any

import numpy as np

from dynsys.engine.arithmetic.lanes import Lanes, at_most, gathered, where

_IN_USE = weakref.WeakValueDictionary[int, "Table"]()


class Table:
    """Whoever holds one, as a program does, keeps it known by its name, also in another process.

    A kernel is given its address in place of the name. There the count of entries comes first.
    """

    name: int
    memory: np.ndarray

    def __new__(cls, entries: np.ndarray) -> "Table":
        memory = np.append(float(entries.size), entries)
        name = 2**51 + int.from_bytes(hashlib.sha256(memory.data).digest()[:8]) % 2**51
        table = super().__new__(cls)
        table.name = name
        table.memory = memory
        return _IN_USE.setdefault(name, table)

    def __reduce__(self) -> tuple:
        return Table, (self.memory[1:],)


def named(name: Any) -> Table:
    return _IN_USE[int(name)]


def entry(index: Any, table: Any) -> Any:
    """In Python's floats, or in lanes. A lost orbit's index may be anything, so it is bounded."""
    if not isinstance(table, Lanes):
        return float(named(table).memory[int(index) + 1])
    address = table.lane(0)
    count = gathered(address, address - address)
    return gathered(address, at_most(where(index >= 0.0, index + 1.0, 1.0), count))
