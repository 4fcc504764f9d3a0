"""Arrays of wide numbers, as kernels record them, and conversions to and from them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb

from dynsys.engine.arithmetic.wide import BITS, HIGH, LOW

LOG10_BLOCK = BITS * math.log10(2)
Pair = tuple[float, float]


def pair(value: Fraction | arb) -> Pair:
    """The wide number nearest to a rational, or to a ball's midpoint."""
    if isinstance(value, Fraction):
        top, bottom = value.as_integer_ratio()
        blocks = round((top.bit_length() - bottom.bit_length()) / BITS)
        shift = BITS * blocks
        return _in_range((top << max(-shift, 0)) / (bottom << max(shift, 0)), blocks)
    plain = float(value)
    if LOW <= abs(plain) < HIGH or value.is_zero() or not value.is_finite():
        return plain, 0.0
    mantissa, exponent = value.mid().man_exp()
    blocks = (int(exponent) + mantissa.bit_length() + BITS // 2) // BITS
    if blocks.bit_length() > 1000:
        return (0.0 if blocks < 0 else math.inf), 0.0
    return _in_range(float(arb((mantissa, exponent - BITS * blocks))), blocks)


def _in_range(mantissa: float, blocks: int) -> Pair:
    shift = 0 if not mantissa else (abs(mantissa) >= HIGH) - (abs(mantissa) < LOW)
    return math.ldexp(mantissa, -BITS * shift), float(blocks + shift)


def pairs(values: Iterable[Fraction | arb]) -> np.ndarray:
    """`pair` of each value, as rows."""
    return np.array([pair(value) for value in values], float).reshape(-1, 2)


def widen(values: np.ndarray) -> np.ndarray:
    """Floats as wide numbers, on a new last axis. The first is the fastest in memory."""
    found = np.zeros((*values.shape, 2), order="F")
    found[..., 0] = values
    sizes = abs(values)
    is_outside = (sizes >= HIGH) | ((sizes < LOW) & (sizes > 0))
    if is_outside.any():
        blocks = (np.frexp(values[is_outside])[1] - 1 + BITS // 2) // BITS
        found[is_outside] = np.column_stack([np.ldexp(values[is_outside], -BITS * blocks), blocks])
    return found


def narrow(states: np.ndarray) -> np.ndarray:
    """Wide numbers, held on the last axis, as floats."""
    return Wide(states[..., 0], states[..., 1]).floats()


def floats(values: Iterable[Fraction]) -> np.ndarray:
    """Rationals as float64; those beyond its range become 0 or infinite."""
    return narrow(pairs(values))


@dataclass(frozen=True)
class Wide:
    """An array with float64's digits and an unbounded exponent. Index it as you would NumPy's.

    Attributes:
        mantissa: Floats, which have the entries' signs.
        blocks: Whole numbers, such that each entry is mantissa·2^(512·blocks).
    """

    mantissa: np.ndarray
    blocks: np.ndarray

    def __getitem__(self, index: Any) -> "Wide":
        return Wide(self.mantissa[index], self.blocks[index])

    def floats(self) -> np.ndarray:
        """The nearest float64s, in a new array. Entries beyond their range become 0 or infinite.

        Examples:
            >>> run = dynsys.toolkit.follow_states(dynsys.system("gd", eta=0.9), 400)
            >>> run.states[[0, 400], 0].floats().tolist()
            [1.0, 0.0]
        """
        values = np.array(self.mantissa)
        moved = self.blocks != 0
        if moved.any():
            with np.errstate(over="ignore", under="ignore"):
                shift = BITS * np.clip(self.blocks[moved], -4, 4).astype(np.int32)
                values[moved] = np.ldexp(values[moved], shift)
        return values

    def log10(self) -> np.ndarray:
        """log₁₀ of each size, which neither underflows nor overflows.

        Examples:
            >>> run = dynsys.toolkit.follow_states(dynsys.system("gd", eta=0.9), 400)
            >>> run.states[[0, 400], 0].log10().round(6).tolist()
            [0.0, -400.0]
        """
        values = np.abs(self.mantissa)
        moved = self.blocks != 0
        with np.errstate(divide="ignore"):
            np.log10(values, out=values)
        if moved.any():
            values[moved] += self.blocks[moved] * np.float64(LOG10_BLOCK)
        return values

    def times(self, factor: float | np.ndarray) -> "Wide":
        """The product with ordinary numbers.

        Args:
            factor: A number, or an array that broadcasts against this one.
        """
        return Wide(*np.broadcast_arrays(self.mantissa * factor, self.blocks))

    def factors(self, lag: int = 1) -> np.ndarray:
        """Each row over the one `lag` rows before it, as floats; NaN for the first.

        Args:
            lag: How many rows to look back.

        Examples:
            >>> run = dynsys.toolkit.follow_states(dynsys.system("gd", eta=0.5), 2)
            >>> run.loss.factors().tolist()
            [nan, 0.25, 0.25]
        """
        found = np.full(self.mantissa.shape, np.nan)
        now = self[lag:]
        before = self[:-lag]
        with np.errstate(all="ignore"):
            found[lag:] = Wide(now.mantissa / before.mantissa, now.blocks - before.blocks).floats()
        return found

    def plus(self, other: "Wide") -> "Wide":
        """The sum, entry by entry.

        Args:
            other: An array of the same shape.
        """
        mantissa = np.stack([self.mantissa, other.mantissa], axis=-1)
        return Wide(mantissa, np.stack([self.blocks, other.blocks], axis=-1)).sum()

    def aligned(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row as floats that share one exponent, and that exponent, in blocks."""
        if not self.blocks.any():
            return np.array(self.mantissa), np.zeros(self.mantissa.shape[:-1])
        blocks = np.where(self.mantissa == 0, -np.inf, self.blocks)
        common = blocks.max(axis=-1, keepdims=True)
        common[~np.isfinite(common)] = 0
        return Wide(self.mantissa, blocks - common).floats(), common[..., 0]

    def sum(self) -> "Wide":
        """The sum of each row."""
        values, blocks = self.aligned()
        return Wide(values.sum(axis=-1), blocks)


def columns(parts: Iterable[Wide]) -> Wide:
    """Columns, or groups of them, side by side."""
    mantissas, blocks = zip(*((part.mantissa, part.blocks) for part in parts))
    return Wide(np.column_stack(mantissas), np.column_stack(blocks))
