"""The tangent map: vectors carried along by the Jacobian, as further states of a program."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from dynsys.engine.tracing.derivatives import tangents
from dynsys.model.values import whole

MAX_STEPS = 10**11


@functools.cache
def first_frame(size: int, count: int) -> np.ndarray:
    """Orthonormal rows in general position, so that none lies in an invariant subspace."""
    return np.linalg.qr(np.random.default_rng(1).normal(size=(count, size)).T)[0].T


def carried(following: Iterable[Any], z: Any, rows: Any) -> Any:
    """Each row, multiplied by the Jacobian."""
    return tangents(following, z, rows.T).T


def orthonormalised(rows: Any) -> tuple[list[Any], list[Any]]:
    """Q's rows and R's diagonal. A row that vanishes stays 0.

    Badly scaled states leave a row inside the span of those before it to hundreds of digits, which
    Gram–Schmidt alone would lose. So their largest entries are first eliminated from it, exactly.
    """
    pivots: list[tuple[Any, Any]] = []
    units: list[Any] = []
    lengths = []
    for given in rows:
        row = given
        for is_pivot, earlier in pivots:
            row = np.where(is_pivot, 0, row - np.sum(np.where(is_pivot, row, 0)) * earlier)
        if len(units) < len(rows) - 1:
            is_pivot = _is_first_largest(abs(row))
            pivots.append((is_pivot, row * _inverse(np.sum(np.where(is_pivot, row, 0)))))
        if units:
            # A row that cancels wholly may do so by rounding. Its error then starts it afresh.
            row = np.where(np.max(abs(row)) == 0, given, row)
        for unit in reversed(units):  # these fill the zeros before a dip's tiny terms reach them
            row = row - (unit @ row) * unit
        lengths.append(np.linalg.norm(row))
        units.append(row * _inverse(lengths[-1]))
    return units, lengths


def _is_first_largest(sizes: Any) -> Any:
    """1 at one entry, and 0 at the others."""
    is_largest = 1.0 * (sizes == np.max(sizes))
    return is_largest * (np.cumsum(is_largest) == 1)


def _inverse(value: Any) -> Any:
    return np.where(value == 0, 0, 1 / value)


def is_crushed(frames: np.ndarray) -> np.ndarray:
    """For each row. A singular Jacobian can leave one 0, or along an earlier one, for good."""
    products = np.tril(frames @ frames.swapaxes(-1, -2))
    return ~(abs(products - np.eye(frames.shape[-2])).max(axis=-1) < 1e-6)


def read_steps(steps: Any, transient: Any) -> tuple[int, int | None]:
    if transient is not None:
        transient = whole(transient, "transient", 0, MAX_STEPS)
    return whole(steps, "steps", most=MAX_STEPS), transient


def measured_steps(steps: int, transient: int | None = None) -> tuple[int, int]:
    """The steps between which to measure, from options as a user gave them.

    Args:
        steps: How many steps to measure.
        transient: How many to take before those. Without it the run is `steps` long, and its first
            tenth is left out.

    Examples:
        >>> from dynsys.toolkit import measured_steps
        >>> measured_steps(1000), measured_steps(1000, transient=50)
        ((100, 1000), (50, 1050))
    """
    return window(*read_steps(steps, transient))


def window(steps: int, transient: int | None) -> tuple[int, int]:
    """The steps between which exponents are measured. Left to choose, skip the first tenth."""
    return (steps // 10, steps) if transient is None else (transient, transient + steps)
