"""Numbers as users give them, read into exact rationals and written back as text."""

import json
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from typing import Any, SupportsFloat

import numpy as np

from dynsys.model.errors import InputError

MAX_EXPONENT = 4000  # 1e-4000 is far below any float, and still cheap to hold exactly
LONG_FLOAT = 15  # digits
SIMPLE_FRACTION = 1e10  # bounds numerator × denominator; a random float is such by 1 in a million
_TRUTH = {"true": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False}


def tidy(text: str) -> str:
    """Text as it was meant, when pasted from a paper or quoted twice."""
    return unicodedata.normalize("NFKC", text).replace("−", "-").replace("⁄", "/").strip(" \t\n'\"")


def exact(value: SupportsFloat | str, name: str = "a value") -> Fraction:
    """A number, or its text, as a rational.

    A float stands for its shortest decimal. If that is long and the float is the nearest to a
    simple fraction, as Python's 2/3 is, it stands for the fraction.

    Args:
        value: A number, or text such as "1e-8" or "1/12".
        name: What an error calls it.

    Raises:
        InputError: If it is not a finite number.

    Examples:
        >>> from dynsys.toolkit import exact
        >>> exact(0.1), exact(2 / 3), exact("1/12")
        (Fraction(1, 10), Fraction(2, 3), Fraction(1, 12))
    """
    if isinstance(value, Fraction):
        return value if type(value) is Fraction else Fraction(value)
    if getattr(value, "shape", None) == () and not isinstance(value, np.generic):
        value = np.asarray(value)[()]
    if isinstance(value, int | np.integer | np.bool_):
        return Fraction(int(value))
    if isinstance(value, str) and re.search("[⁰¹²³⁴-⁹]", value):
        raise InputError(f"{name} must be a plain number; write powers of ten as in 1e-3")
    text = tidy(str(value))
    try:
        parts = [Decimal(part) for part in text.split("/", 1)]
    except InvalidOperation:
        hint = "use a decimal point, as in 0.9" if "," in text else "write 0.9, 1e-8 or 1/12"
        raise InputError(f"{name} must be a number, not {text!r}; {hint}") from None
    if not all(part.is_finite() for part in parts) or parts[1:] == [0]:
        raise InputError(f"{name} must be a finite number, not {text}")
    if any(max(abs(part.adjusted()), len(str(part))) > MAX_EXPONENT for part in parts):
        raise InputError(f"{name} has more than {MAX_EXPONENT} digits, or an exponent beyond that")
    if isinstance(value, float) and len(parts[0].normalize().as_tuple().digits) >= LONG_FLOAT:
        largest = math.isqrt(int(SIMPLE_FRACTION / max(abs(value), 1 / SIMPLE_FRACTION)))
        nearest = Fraction(value).limit_denominator(max(largest, 1))
        if float(nearest) == value:
            return nearest
    return Fraction(parts[0]) / Fraction(parts[1] if parts[1:] else 1)


def exact_array(value: Any, name: str, *, is_list: bool = False) -> np.ndarray:
    """A number or nested lists of them as an array of rationals.

    Text needs brackets where it could be a decimal comma, unless a list is known to be meant.
    """
    if isinstance(value, str):
        text = tidy(value).replace("(", "[").replace(")", "]")
        if "[" not in text and "," in text:
            if not is_list and re.fullmatch(r"[+-]?\d+,\d+([eE][+-]?\d+)?", text):
                point = text.replace(",", ".")
                raise InputError(f"{name}={text} is ambiguous; write {point} or [{text}]")
            text = f"[{text}]"
        try:
            value = json.loads(re.sub(r"[^\[\],\s]+", lambda word: json.dumps(word[0]), text))
        except (ValueError, RecursionError):
            raise InputError(f"{name} must be a number or a list like [1, 2]: {text!r}") from None
    try:
        entries = np.asarray(value)
    except ValueError:
        raise InputError(f"{name} has rows of different lengths") from None
    if not entries.size:
        raise InputError(f"{name} is empty")
    return np.array([exact(entry, name) for entry in entries.flat], object).reshape(entries.shape)


def whole(
    value: SupportsFloat | str, name: str, least: int | None = 1, most: int | None = None
) -> int:
    """A count, which may be typed as 30000, 3e4, 30_000 or 30,000.

    Args:
        value: A number, or its text.
        name: What an error calls it.
        least: The least that is allowed, or None for no bound.
        most: The greatest that is allowed.

    Raises:
        InputError: If it is not a whole number within these bounds.

    Examples:
        >>> from dynsys.toolkit import whole
        >>> whole("3e4", "steps")
        30000
    """
    if isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", value.strip()):
        value = value.replace(",", "")
    number = exact(value, name)
    if number.denominator != 1:
        raise InputError(f"{name} must be a whole number, not {value}")
    if least is not None and number < least:
        raise InputError(f"{name} must be at least {least}, not {value}")
    if most is not None and number > most:
        raise InputError(f"{name} must be at most {most:,}, not {value}")
    return int(number)


def truth(value: Any, name: str) -> bool:
    """A switch, which may be typed as true or false, yes or no, on or off, 1 or 0.

    Args:
        value: A bool, or its text.
        name: What an error calls it.

    Examples:
        >>> from dynsys.toolkit import truth
        >>> truth("off", "quick")
        False
    """
    word = tidy(str(value)).lower()
    if word not in _TRUTH:
        raise InputError(f"{name} must be true or false, not {value!r}")
    return _TRUTH[word]


def span(
    value: str | Sequence[SupportsFloat | str] | np.ndarray, name: str
) -> tuple[Fraction, Fraction]:
    """An interval's two ends, as rationals.

    Args:
        value: (low, high), or the text LOW:HIGH.
        name: What an error calls it.

    Raises:
        InputError: Unless these are two numbers, the lower first.

    Examples:
        >>> from dynsys.toolkit import span
        >>> span("-0.5:2", "the box")
        (Fraction(-1, 2), Fraction(2, 1))
    """
    if isinstance(value, str):
        value = re.split("[:,]", tidy(value).strip("[]()"))
    ends = exact_array(value, name)
    if ends.shape != (2,) or ends[0] >= ends[1]:
        raise InputError(f"{name} must be two numbers, LOW:HIGH, with LOW below HIGH")
    return ends[0], ends[1]


def indexed(name: str) -> tuple[str, tuple[int, ...]]:
    """A name such as x[3] or u[1, 2], as its base and its index; the index of a plain x is ()."""
    match = re.fullmatch(r"(.+)\[(\d{1,18}(?:, *\d{1,18})*)\]", name)
    return (match[1], tuple(map(int, match[2].split(",")))) if match else (name, ())


def flat_index(base: str, index: tuple[int, ...], shape: tuple[int, ...]) -> int:
    """An entry's place among all an array's. A single index counts through them, row by row."""
    try:
        return int(np.ravel_multi_index(index, shape if len(index) > 1 else (math.prod(shape),)))
    except ValueError:
        raise InputError(f"{base} has no entry {', '.join(map(str, index))}") from None


def show(value: Any) -> Any:
    """Rationals as text that `exact` reads back unchanged; arrays as lists of such text."""
    if isinstance(value, np.ndarray):
        return show(value.tolist())
    if isinstance(value, list | tuple):
        return [show(entry) for entry in value]
    if not isinstance(value, Fraction):
        return value.text if hasattr(value, "shaped") else value  # a loss's data has its own
    twos = (value.denominator & -value.denominator).bit_length() - 1
    places = max(twos, round(math.log(value.denominator >> twos, 5)))
    if 10**places % value.denominator:
        return str(value)
    digits = value.numerator * 10**places // value.denominator
    return str(Decimal((int(digits < 0), Decimal(digits).as_tuple().digits, -places))).lower()


def typed(value: Any) -> str:
    """A value as it is typed on the command line."""
    shown = show(value)
    return f"[{','.join(map(typed, shown))}]" if isinstance(shown, list) else str(shown)


@dataclass(frozen=True)
class Range:
    """The values that a parameter or a state may take. Give it in `typing.Annotated`.

    Attributes:
        text: The interval, such as "[0, 1)" or "(0, inf)". A square bracket includes its end.
        low: The lower end; None where there is no bound.
        high: The upper end, likewise.

    Examples:
        >>> 0 in dynsys.Range("[0, 1)"), 1 in dynsys.Range("[0, 1)")
        (True, False)
    """

    text: str
    low: Fraction | None = field(init=False, repr=False)  # None where there is no bound
    high: Fraction | None = field(init=False, repr=False)

    def __post_init__(self) -> None:
        match = re.fullmatch(r"[\[(]([^,]+),([^,]+)[\])]", tidy(self.text))
        if not match:
            raise InputError(f"a range is written like '[0, 1)' or '(0, inf)', not {self.text!r}")
        object.__setattr__(self, "text", match[0])
        for end, text in zip(("low", "high"), match.groups()):
            endless = text.strip(" +-").lower() in ("inf", "infinity", "∞")
            object.__setattr__(self, end, None if endless else exact(text, "a range's end"))

    def __contains__(self, value: Fraction) -> bool:
        above = self.low is None or value > self.low or (value == self.low and self.text[0] == "[")
        below = self.high is None or value < self.high
        return above and (below or (value == self.high and self.text[-1] == "]"))

    def __str__(self) -> str:
        return self.text


ANYWHERE = Range("(-inf, inf)")
