"""What a scan takes from each cell's result."""

import numbers
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from dynsys.model import registry
from dynsys.model.errors import InputError, unknown
from dynsys.model.presentation import Presentation
from dynsys.sweeps.scans.records import RESERVED, Field

Reader = Callable[[xr.Dataset], Any]
Measured = str | Reader | Mapping[str, str | Reader]
ALWAYS = ("status", "reason")  # an analysis's own, which no choice of measures leaves out
MOST_LABELS = 64  # on a dimension whose variables are gathered unasked
MOST_ENTRIES = 100_000  # of one value
REDUCTIONS: dict[str, Callable[[xr.DataArray], xr.DataArray]] = {
    "min": lambda values: values.min(),
    "max": lambda values: values.max(),
    "mean": lambda values: values.mean(),
    "sum": lambda values: values.sum(),
    "first": lambda values: values[0] if values.ndim else values,
    "last": lambda values: values[-1] if values.ndim else values,
}


class Gathered(NamedTuple):
    values: dict[Field, Any]
    offered: list[str]  # as in a `Record`


def read_measures(measure: Measured | Sequence[Measured] | None) -> dict[str, str | Reader]:
    """By its name in the scan, each variable or function that is asked for."""
    found: dict[str, str | Reader] = {}
    asked = measure if isinstance(measure, list | tuple) else [] if measure is None else [measure]
    for each in asked:
        if isinstance(each, str) and registry.is_file(each):
            each = {each.rpartition(":")[2].strip(): registry.load_name(each)}
        elif isinstance(each, str):
            each = {each.strip().replace(".", "_"): each.strip()}
        elif not isinstance(each, Mapping):
            each = {getattr(each, "__name__", ""): each}
        for name, source in each.items():
            if not (isinstance(source, str) or callable(source)):
                raise InputError(f"a measure is a variable's name or a function, not {source!r}")
            if name in ("", "<lambda>"):
                raise InputError("give the measure a name, as in {'peak': lambda r: r.w.max()}")
            if name in RESERVED and source != name:
                raise InputError(
                    f"{name} is a variable of every scan; give the measure another name"
                )
            if isinstance(source, str) and (how := source.partition(".")[2]) not in (
                "",
                *REDUCTIONS,
            ):
                raise unknown("reduction", how, REDUCTIONS)
            if found.setdefault(_safe(name), source) != source:
                raise InputError(f"two measures are named {name}")
    return found


def gather(
    owner: Presentation, result: xr.Dataset, measures: Mapping[str, str | Reader]
) -> Gathered:
    """The measures, or if there are none, what the result has that is small."""
    key_values = {_safe(label): value for label, value in owner.key_values_of(result).items()}
    if not measures:
        small = {_safe(name): result.variables[name] for name in _small(owner, result)}
        return Gathered(_described(key_values | small, result), [])
    own = [str(name) for name in result.data_vars]
    chosen: dict[str, Any] = {name: result.variables[name] for name in ALWAYS if name in own}
    lacks_one = False
    for name, source in measures.items():
        if callable(source):
            chosen[name] = source(result)
            continue
        variable, _, how = source.partition(".")
        if variable not in own and variable not in key_values:
            lacks_one = True
            continue
        value = result[variable] if variable in own else key_values[variable]
        chosen[name] = _reduced(xr.DataArray(value), how) if how else value
    offered = list(dict.fromkeys([*key_values, *own])) if lacks_one else []
    return Gathered(_described(chosen, result), offered)


def _small(owner: Presentation, result: xr.Dataset) -> Iterator[str]:
    """Single values, and those along one dimension that is labelled with words."""
    variables = result.variables
    worded = [
        (name,)
        for name in result.xindexes
        if variables[name].dtype.kind in "OUT" and 0 < variables[name].size <= MOST_LABELS
    ]
    for name in result.data_vars:
        if variables[name].dims in ((), *worded) and name not in owner.evidence:
            yield str(name)


def _reduced(values: xr.DataArray, how: str) -> xr.DataArray | None:
    if not values.size:
        return None
    meaning = values.attrs.get("description", values.name)
    return REDUCTIONS[how](values).assign_attrs(description=f"{how} of {meaning}")


def _described(chosen: Mapping[str, Any], result: xr.Dataset) -> dict[Field, Any]:
    found = {}
    for name, value in chosen.items():
        is_labelled = isinstance(value, xr.DataArray | xr.Variable)
        entries = np.asarray(value.values if is_labelled else value)
        description = str(value.attrs.get("description", "")) if is_labelled else ""
        if entries.size > MOST_ENTRIES:
            raise InputError(
                f"{name} has {entries.size:,} entries, and a cell keeps at most {MOST_ENTRIES:,}; "
                f"reduce it, as in {name}.max"
            )
        if not entries.ndim:
            found[Field(name, description)] = _plain(entries)[0]
            continue
        dims = value.dims if is_labelled else [f"{name}_{k}" for k in range(entries.ndim)]
        indexes = (value if isinstance(value, xr.DataArray) else result).indexes
        labels = tuple(_labels(indexes.get(dim), size) for dim, size in zip(dims, entries.shape))
        found[Field(name, description, tuple(map(_safe, dims)), labels)] = _plain(entries)
    return found


def _labels(index: Any, size: int) -> tuple[Any, ...]:
    is_usable = index is not None and len(index) == size and index.is_unique
    return tuple(_plain(np.asarray(index)) if is_usable else range(size))


def _plain(entries: np.ndarray) -> list[Any]:
    """As a flat list of what JSON holds."""
    if entries.dtype.kind in "biufcU" and entries.dtype.char not in "gG":
        return entries.ravel().tolist()
    return [_plain_entry(entry) for entry in entries.flat]


def _plain_entry(entry: object) -> object:
    if entry is None or isinstance(entry, bool | str):
        return entry
    if isinstance(entry, int):
        return entry if abs(entry) < 2**1023 else str(entry)
    if isinstance(entry, numbers.Real):
        return float(entry)
    return complex(entry) if isinstance(entry, numbers.Complex) else str(entry)


def _safe(name: object) -> str:
    """A name that an attribute, a NetCDF variable and a folder of a store can all have."""
    return re.sub(r"\W+", "_", str(name))[:100] or "_"
