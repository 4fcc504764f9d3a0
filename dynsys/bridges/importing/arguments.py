"""An optimizer's keyword arguments, as parameters that are traced and settings that are not."""

import inspect
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from dynsys.bridges.importing import LEARNING_RATES
from dynsys.bridges.importing.source import RESERVED
from dynsys.model.definitions import REQUIRED
from dynsys.model.errors import InputError
from dynsys.model.values import exact, exact_array, tidy, truth

LEARNING_RATE = 1e-3  # where the library has no default
_WORDS = {"none": None, "true": True, "false": False}


@dataclass(frozen=True)
class Arguments:
    """Each entry of a tuple has a name of its own, so that `betas` is beta1 and beta2."""

    declared: Mapping[str, inspect.Parameter]
    values: Mapping[str, Any]  # of each declared argument, with rationals for floats
    integers: frozenset[str] = frozenset()  # given as Python's ints, which a library may tell apart

    @staticmethod
    def of(declared: Mapping[str, inspect.Parameter]) -> "Arguments":
        values = {name: _default(argument) for name, argument in declared.items()}
        return Arguments(declared, values)

    @property
    def entries(self) -> dict[str, Any]:
        return {name: value for name, _, value in self._entries()}

    @property
    def numbers(self) -> dict[str, Fraction]:
        """The entries that can be traced."""
        return {
            name: value
            for name, value in self.entries.items()
            if isinstance(value, Fraction) and name not in RESERVED and name.isascii()
        }

    def _entries(self) -> Iterator[tuple[str, str, Any]]:
        for keyword, value in self.values.items():
            names = self._entry_names(keyword)
            for name, entry in zip(names, value) if names else [(keyword, value)]:
                yield name, keyword, entry

    def _entry_names(self, keyword: str) -> list[str]:
        value = self.values[keyword]
        if not isinstance(value, tuple) or not any(isinstance(e, Fraction) for e in value):
            return []
        stem = keyword if keyword == "eps" else keyword.removesuffix("s")
        if any(f"{stem}{count + 1}" in self.declared for count in range(len(value))):
            stem = f"{keyword}_"
        return [f"{stem}{count + 1}" for count in range(len(value))]

    def changed(self, given: Mapping[str, Any]) -> "Arguments":
        """With these values, by keyword or by entry. They may be text."""
        values = dict(self.values)
        keywords = {name: keyword for name, keyword, _ in self._entries()}
        for name, value in sorted(given.items(), key=lambda pair: pair[0] not in self.declared):
            if name in self.declared:
                values[name] = _read(value, _default(self.declared[name]), name)
                continue
            keyword = keywords[name]
            if keyword in given:
                raise InputError(f"{name} is given twice, once in {keyword}")
            entries = list(values[keyword])
            position = self._entry_names(keyword).index(name)
            entries[position] = _read(value, entries[position], name)
            values[keyword] = tuple(entries)
        integers = {name for name, value in given.items() if type(value) is int}
        return replace(self, values=values, integers=self.integers | integers)

    def keywords(self, replaced: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """What the library is called with: floats, except for the entries that are replaced."""
        keywords: dict[str, Any] = {}
        for name, keyword, value in self._entries():
            if value is REQUIRED:
                raise InputError(f"{name} has no default; give it a value")
            entry = (replaced or {}).get(name, self._plain(keyword, value))
            keywords[keyword] = entry if name == keyword else (*keywords.get(keyword, ()), entry)
        return keywords

    def _plain(self, keyword: str, value: Any) -> Any:
        if not isinstance(value, Fraction):
            return value
        argument = self.declared[keyword]
        may_count = type(argument.default) is int or "int" in str(argument.annotation)
        may_count |= keyword in self.integers
        return int(value) if may_count and value.denominator == 1 else float(value)


def declared_by(function: Callable[..., Any], skip: Collection[str] = ()) -> dict[str, Any]:
    """The arguments that can be given by name."""
    return {
        name: argument
        for name, argument in inspect.signature(function).parameters.items()
        if argument.kind in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY)
        and name not in skip
    }


def _default(argument: inspect.Parameter) -> Any:
    """An int is a count, unless it is annotated as a float or is a bare 0 or 1."""
    default = argument.default
    if default is REQUIRED or repr(default) == "<required parameter>":  # PyTorch's older mark
        default = LEARNING_RATE if argument.name in LEARNING_RATES else REQUIRED
    hint = "" if argument.annotation is REQUIRED else str(argument.annotation)
    is_real = any(word in hint.lower() for word in ("float", "scalar", "arraylike"))
    if type(default) is int and not is_real and (default not in (0, 1) or "int" in hint):
        return default
    return _as_rationals(default, argument.name)


def _as_rationals(value: Any, name: str) -> Any:
    if type(value) in (tuple, list) and any(isinstance(e, float | Fraction) for e in value):
        return tuple(_as_rationals(entry, name) for entry in value)
    is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    if (is_number or getattr(value, "shape", None) == ()) and np.isfinite(float(value)):
        return exact(value, name)
    return value


def _read(value: Any, default: Any, name: str) -> Any:
    """A given value, in the form that the default suggests."""
    if isinstance(value, str) and tidy(value).lower() in _WORDS:
        value = _WORDS[tidy(value).lower()]
    if value is None or callable(value):
        return value
    if isinstance(default, bool):
        return truth(value, name)
    if isinstance(default, int):
        number = exact(value, name)
        return int(number) if number.denominator == 1 else number
    if isinstance(default, Fraction):
        is_plain = isinstance(value, str | bool)
        return exact(value, name) if is_plain else _as_rationals(value, name)
    if isinstance(default, tuple) and any(isinstance(entry, Fraction) for entry in default):
        entries = exact_array(value, name, is_list=True) if isinstance(value, str) else value
        if np.shape(entries) != (len(default),):
            raise InputError(f"{name} must be {len(default)} numbers")
        return tuple(_read(entry, old, name) for entry, old in zip(entries, default))
    if isinstance(value, str) and not isinstance(default, str):
        with suppress(InputError):
            return exact(value, name)
        with suppress(ValueError):
            value = json.loads(tidy(value).replace("(", "[").replace(")", "]"))
    return _as_rationals(value, name)


def unlike(value: float) -> float:
    """A value near this one that hides no term, as 0 and 1 do."""
    return 0.93 * value or 0.03
