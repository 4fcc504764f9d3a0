"""Numbers and names as sentences give them."""

import decimal
from typing import SupportsFloat, SupportsInt

import numpy as np
from numpy.typing import ArrayLike


def share(count: SupportsFloat, total: SupportsFloat) -> str:
    """A percentage that is 0% or 100% only if it is exactly so.

    Args:
        count: The part.
        total: The whole.

    Examples:
        >>> from dynsys.toolkit import share
        >>> share(1, 8), share(29_999, 30_000)
        ('12.5%', 'over 99.9%')
    """
    part = float(count) / float(total)
    return (
        "under 0.1%" if 0 < part < 5e-4 else "over 99.9%" if 0.9995 <= part < 1 else f"{part:.1%}"
    )


def bound(value: SupportsFloat, digits: int, upward: bool) -> str:
    """A proved bound for a sentence, rounded to the side on which it stays true.

    Args:
        value: The bound.
        digits: How many significant digits to show.
        upward: True for an upper bound, and False for a lower one.

    Examples:
        >>> from dynsys.toolkit import bound
        >>> bound(1.9957, 3, upward=False), bound(1.9957, 3, upward=True)
        ('1.99', '2')
    """
    rounding = decimal.ROUND_CEILING if upward else decimal.ROUND_FLOOR
    shortest = decimal.Decimal(repr(float(value)))
    return number(float(decimal.Context(digits, rounding).plus(shortest)), digits)


def plural(count: SupportsInt, noun: str) -> str:
    """A count with its noun, which gains an s unless the count is 1.

    Args:
        count: How many.
        noun: The singular.

    Examples:
        >>> from dynsys.toolkit import plural
        >>> plural(1, "step"), plural(30000, "step")
        ('1 step', '30,000 steps')
    """
    return f"1 {noun}" if int(count) == 1 else f"{int(count):,} {noun}s"


def cycle_name(period: SupportsInt) -> str:
    """What a sentence calls a cycle of this period.

    Args:
        period: Its prime period.

    Examples:
        >>> from dynsys.toolkit import cycle_name
        >>> cycle_name(1), cycle_name(4)
        ('fixed point', '4-cycle')
    """
    return f"{int(period)}-cycle" if int(period) > 1 else "fixed point"


def at_or_through(period: SupportsInt) -> str:
    """The word that places a cycle: a fixed point is "at" a point, and others go "through" it.

    Args:
        period: Its prime period.

    Examples:
        >>> from dynsys.toolkit import at_or_through
        >>> at_or_through(1), at_or_through(4)
        ('at', 'through')
    """
    return "at" if int(period) == 1 else "through"


def number(value: ArrayLike, digits: int = 6) -> str:
    """A real number, or a complex one with its conjugate, for a sentence.

    Args:
        value: A number, or an array with one entry.
        digits: How many significant digits to show.

    Examples:
        >>> from dynsys.toolkit import number
        >>> number(2 / 3, 3), number(0.5 - 2j)
        ('0.667', '0.5 ± 2i')
    """
    plain = complex(np.asarray(value).item())
    real = f"{plain.real:.{digits}g}"
    return f"{real} ± {abs(plain.imag):.{digits}g}i" if plain.imag else real


def power_of_ten(log10: float) -> str:
    """A size given by its logarithm, which may lie far beyond float64.

    Args:
        log10: The size's logarithm to base 10.

    Examples:
        >>> from dynsys.toolkit import power_of_ten
        >>> power_of_ten(2), power_of_ten(-356.9)
        ('100', '1.3e-357')
    """
    if not np.isfinite(log10):
        return number(10.0**log10)
    if abs(log10) < 4:
        return number(10**log10, 3)
    return f"{10 ** (log10 % 1):.2g}e{int(np.floor(log10))}"


def point_text(values: ArrayLike) -> str:
    """A point for a sentence: its first four entries, to nine digits.

    Args:
        values: Its entries.

    Examples:
        >>> from dynsys.toolkit import point_text
        >>> point_text([1 / 3]), point_text([1, 2, 3, 4, 5])
        ('0.333333333', '(1, 2, 3, 4, …)')
    """
    entries = [number(value, 9) for value in np.ravel(values)]
    return (
        entries[0]
        if len(entries) == 1
        else f"({', '.join(entries[:4])}{', …' if len(entries) > 4 else ''})"
    )


def multipliers_text(values: np.ndarray) -> str:
    """A cycle's leading multipliers, as a sentence without its full stop.

    Args:
        values: The multipliers, by decreasing modulus. A conjugate pair is shown once.

    Examples:
        >>> from dynsys.toolkit import multipliers_text
        >>> multipliers_text(np.array([0.5 + 1j, 0.5 - 1j, 0.25]))
        'Multipliers 0.5 ± 1i, 0.25'
    """
    if np.isnan(values).any():
        return "No multipliers were found, since the map is not smooth there"
    # A cycle is known to some 50 digits, so a multiplier of 0 comes out as that small a number.
    values = np.where(abs(values) < 1e-45 * min(1, abs(values).max()), 0, values)
    shown = [number(value) for value in values if value.imag >= 0]
    noun = "Multipliers" if len(values) > 1 else "Multiplier"
    return f"{noun} {', '.join(shown[:4])}{', …' if len(shown) > 4 else ''}"
