"""The tangent map: vectors carried along by the Jacobian, as further states of a program."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from dynsys.engine.tracing.derivatives import are_felt, tangents
from dynsys.engine.tracing.groups import groups_of
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.symbols import Symbolic, Symbols
from dynsys.model.values import whole

MAX_STEPS = 10**11
FLOAT_DIGITS = 16
FEWEST_DIGITS = 4  # a stretch that is left with fewer is in doubt


@functools.cache
def first_frame(size: int, count: int) -> np.ndarray:
    """Orthonormal rows in general position, so that none lies in an invariant subspace."""
    return np.linalg.qr(np.random.default_rng(1).normal(size=(count, size)).T)[0].T


def carried(following: Iterable[Any], z: Any, rows: Any) -> Any:
    """Each row, multiplied by the Jacobian."""
    return tangents(following, z, rows.T).T


@dataclass(frozen=True)
class Frames:
    """A frame of tangent vectors for each group of entries that runs by itself.

    They lie side by side, in one array of (row, entry). A *mode* is one group's part of one row.
    In a single frame, rounding would lend one group a direction that another has lost for good.
    """

    groups: Sequence[Sequence[int]]
    most: int  # vectors in a group's frame

    @staticmethod
    def of(step: Program, most: int) -> "Frames":
        graph = step.graph()
        return Frames(groups_of(graph.inputs.state, graph.outputs[: step.layout.size]), most)

    @functools.cached_property
    def counts(self) -> list[int]:
        """Of each group's vectors."""
        return [min(self.most, len(group)) for group in self.groups]

    @functools.cached_property
    def first(self) -> np.ndarray:
        vectors = np.zeros((max(self.counts), sum(map(len, self.groups))))
        for group, count in zip(self.groups, self.counts):
            vectors[:count, group] = first_frame(len(group), count)
        return vectors

    @functools.cached_property
    def modes(self) -> list[tuple[int, Sequence[int]]]:
        """The row and the entries of each."""
        return [(row, own) for own, count in zip(self.groups, self.counts) for row in range(count)]

    def stepped(
        self, following: Symbols, z: Symbols, vectors: Symbols, digits: int = FLOAT_DIGITS
    ) -> tuple[Symbols, list[Symbolic]]:
        """`orthonormalised`, one step later. A step that ignores an entry crushes a vector."""
        felt = are_felt(following, z)
        return self.orthonormalised(carried(following, z, vectors), digits, felt)

    def orthonormalised(
        self, vectors: Symbols, digits: int, felt: Symbols | None = None
    ) -> tuple[Symbols, list[Symbolic]]:
        """The new frames, and the length by which each mode was divided.

        A vector that is crushed has the length 0, and stays 0. The length is NaN if it may be
        nothing but the rounding error of so many digits.
        """
        noise = Fraction(10) ** (FEWEST_DIGITS - digits)
        units = vectors.copy()
        lengths = []
        for group, count in zip(self.groups, self.counts):
            is_whole = felt is not None and count == len(group)
            rank = np.sum(felt[group]) if felt is not None and is_whole else None
            found = _factorised(vectors[:count, group], noise, rank)
            units[:count, group] = np.stack(found.units)
            lengths += found.lengths
        return units, lengths

    def revived(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For floats by (..., row, entry): which belong to crushed vectors, and fresh ones."""
        is_crushed = np.zeros(vectors.shape, bool)
        fresh = vectors.copy()
        for row, group in self.modes:
            earlier = fresh[..., :row, group]
            own = fresh[..., row, group]
            overlap = abs(_overlaps(earlier, own)).sum(axis=-1) + abs(np.sum(own**2, -1) - 1)
            is_lost = ~(overlap < 1e-6)[..., None]
            new = self.first[row, group]
            new = new - np.sum(_overlaps(earlier, new)[..., None] * earlier, axis=-2)
            new /= np.linalg.norm(new, axis=-1, keepdims=True)
            is_crushed[..., row, group] = is_lost
            fresh[..., row, group] = np.where(is_lost, new, own)
        return is_crushed, fresh


def _overlaps(rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return np.sum(rows * vector[..., None, :], axis=-1)


class _Factors(NamedTuple):
    units: list[Symbols]  # Q's rows
    lengths: list[Symbolic]  # R's diagonal


def _factorised(rows: Symbols, noise: Fraction, rank: Symbolic | None) -> _Factors:
    """For rows that span at most `rank` dimensions, and whose relative error is below `noise`.

    Badly scaled states leave a row inside the span of those before it to hundreds of digits, which
    Gram–Schmidt alone would lose. So their largest entries are first eliminated from it, exactly.
    """
    pivots: list[tuple[Symbols, Symbols]] = []
    found = _Factors([], [])
    is_free: Any = 1
    for given in rows:
        row = given
        for is_pivot, earlier in pivots:
            row = np.where(is_pivot, 0, row - np.sum(np.where(is_pivot, row, 0)) * earlier)
        largest = np.max(abs(row))
        is_in_doubt = largest < noise * np.max(np.where(is_free, abs(given), 0)) if pivots else 0
        if len(pivots) < len(rows) - 1:
            is_pivot = _first_of(abs(row) == largest)
            is_pivot[0] *= largest > 0  # a row of zeros has none
            is_free = is_free - is_pivot
            pivots.append((is_pivot, row * _inverse(np.sum(np.where(is_pivot, row, 0)))))
        if found.units:
            # A row that cancels wholly may do so by rounding. Its error then starts it afresh.
            row = np.where(largest == 0, given, row)
        for unit in reversed(found.units):  # these fill the zeros before a dip's tiny terms do
            row = row - (unit @ row) * unit
        length: Symbolic = np.linalg.norm(row)
        if rank is not None:
            length = np.where(rank > 0, length, 0)
            is_in_doubt = np.where(rank > 0, is_in_doubt, 0)
            rank = rank - 1.0 * (length != 0)
        found.units.append(row * _inverse(length))
        found.lengths.append(np.where(is_in_doubt, np.nan, length))
    return found


def _first_of(flags: Symbols) -> Symbols:
    """1 at the first that is set, and 0 at the others."""
    counts = 1.0 * flags
    return counts * (np.cumsum(counts) == 1)


def _inverse(value: Any) -> Any:
    return np.where(value == 0, 0, 1 / value)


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
