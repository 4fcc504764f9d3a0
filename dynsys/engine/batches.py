"""Symbolic expressions evaluated in float64 at many points, by CasADi's own evaluator."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any

import casadi as ca
import numpy as np

from dynsys.engine.numbers import floats
from dynsys.engine.symbols import column, literals

BATCH_ENTRIES = 2_000_000  # bounds the memory of one batch of outputs
Batched = Callable[[np.ndarray], np.ndarray]


def cores() -> int:
    """How many threads this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def batched(
    inputs: Sequence[Any],
    parameters: Sequence[Any],
    values: Sequence[Fraction],
    outputs: Iterable[Any] | ca.SX,
) -> Batched:
    """A function from rows of inputs to rows of outputs."""
    expression = ca.vec(ca.densify(outputs if isinstance(outputs, ca.SX) else column(outputs)))
    names, constants = literals(expression)
    function = ca.Function("f", [column(inputs), column(parameters), names], [expression])
    fixed = [floats(values), floats(constants)]

    def evaluate(rows: np.ndarray) -> np.ndarray:
        rows = np.ascontiguousarray(rows, float)
        results = np.empty((len(rows), expression.numel()))
        if len(rows):
            buffer, call = function.map("m", "serial", len(rows), [1, 2], []).buffer()
            for index, array in enumerate([rows.reshape(-1), *fixed]):
                buffer.set_arg(index, array.data)
            buffer.set_res(0, results.reshape(-1).data)
            call()
        return results

    return evaluate


def slices(rows: int, entries_per_row: int) -> Iterator[slice]:
    """Consecutive slices of rows, each small enough for one batch."""
    size = max(1, BATCH_ENTRIES // entries_per_row)
    return (slice(first, min(first + size, rows)) for first in range(0, rows, size))
