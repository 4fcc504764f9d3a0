"""Numbers and names as sentences give them."""

import decimal
from typing import SupportsFloat, SupportsInt

import numpy as np
from numpy.typing import ArrayLike


def share(count: SupportsFloat, total: SupportsFloat) -> str:
    """A percentage that is 0% or 100% only if it is exactly so."""
    part = float(count) / float(total)
    return (
        "under 0.1%" if 0 < part < 5e-4 else "over 99.9%" if 0.9995 <= part < 1 else f"{part:.1%}"
    )


def bound(value: SupportsFloat, digits: int, upward: bool) -> str:
    """A proved bound for a sentence, rounded to the side on which it stays true."""
    rounding = decimal.ROUND_CEILING if upward else decimal.ROUND_FLOOR
    shortest = decimal.Decimal(repr(float(value)))
    return number(float(decimal.Context(digits, rounding).plus(shortest)), digits)


def plural(count: SupportsInt, noun: str) -> str:
    return f"1 {noun}" if int(count) == 1 else f"{int(count):,} {noun}s"


def cycle_name(period: SupportsInt) -> str:
    return f"{int(period)}-cycle" if int(period) > 1 else "fixed point"


def at_or_through(period: SupportsInt) -> str:
    return "at" if int(period) == 1 else "through"


def number(value: ArrayLike, digits: int = 6) -> str:
    """A real or complex number for a sentence."""
    plain = complex(np.asarray(value).item())
    real = f"{plain.real:.{digits}g}"
    return f"{real} ± {abs(plain.imag):.{digits}g}i" if plain.imag else real


def power_of_ten(log10: float) -> str:
    """A size given by its logarithm, which may lie far beyond float64."""
    if not np.isfinite(log10):
        return number(10.0**log10)
    if abs(log10) < 4:
        return number(10**log10, 3)
    return f"{10 ** (log10 % 1):.2g}e{int(np.floor(log10))}"


def point_text(values: ArrayLike) -> str:
    entries = [number(value, 9) for value in np.ravel(values)]
    return (
        entries[0]
        if len(entries) == 1
        else f"({', '.join(entries[:4])}{', …' if len(entries) > 4 else ''})"
    )


def multipliers_text(values: np.ndarray) -> str:
    """A cycle's leading multipliers, as a sentence without its full stop."""
    if np.isnan(values).any():
        return "No multipliers were found, since the map is not smooth there"
    # A cycle is known to some 50 digits, so a multiplier of 0 comes out as that small a number.
    values = np.where(abs(values) < 1e-45 * min(1, abs(values).max()), 0, values)
    shown = [number(value) for value in values if value.imag >= 0]
    noun = "Multipliers" if len(values) > 1 else "Multiplier"
    return f"{noun} {', '.join(shown[:4])}{', …' if len(shown) > 4 else ''}"
