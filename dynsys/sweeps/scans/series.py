"""A scan's variables as its sentences, table and picture read them: one value for each cell."""

import itertools
import json
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
import xarray as xr

from dynsys.output.tables import cell
from dynsys.sweeps.scans.records import RESERVED

MOST_LABELS = 12  # of a further dimension
OF_THE_RUN = ("last_step", "trusted_step", "every")  # which `from_run` adds beside the answers


class Series(NamedTuple):
    name: str  # of its variable
    label: str  # with its place on any further dimension, as in exponent[0]
    kind: Literal["words", "switch", "number"]
    values: np.ndarray  # on the grid
    is_present: np.ndarray

    @property
    def present(self) -> np.ndarray:
        return self.values[self.is_present]

    @property
    def varies(self) -> bool:
        present = self.present
        return bool((present != present[:1]).any())


def series_of(result: xr.Dataset) -> list[Series]:
    """Words first, and the run's own counts last. Of a numbered dimension, only its first entry."""
    axes = result.variables["status"].dims
    found = []
    order = [name for name in json.loads(result.attrs["order"]) if name in result.data_vars]
    for name in dict.fromkeys([*order, *map(str, result.data_vars)]):
        variable = result.variables[name]
        if name in RESERVED or not set(axes) <= set(variable.dims):
            continue
        values = variable.transpose(..., *axes).values
        further = [result[dim].values for dim in variable.dims if dim not in axes]
        places = [range(len(v) if v.dtype.kind in "OUT" else 1) for v in further]
        for index in itertools.islice(itertools.product(*places), MOST_LABELS):
            place = ", ".join(cell(labels[k]) for labels, k in zip(further, index))
            label = f"{name}[{place}]" if index else name
            found.append(series(result, name, label, np.asarray(values[index])))
    found = [each for each in found if each.is_present.any()]
    return sorted(found, key=lambda each: (each.name in OF_THE_RUN, each.kind != "words"))


def series(result: xr.Dataset, name: str, label: str, values: np.ndarray) -> Series:
    if values.dtype.kind in "OUT":
        words = values.astype(object)
        return Series(name, label, "words", words, np.asarray(words != ""))
    if values.dtype == bool:
        return Series(name, label, "switch", values, result.variables["answered"].values)
    if values.dtype.kind == "c":
        return series(result, name, f"|{label}|", np.asarray(abs(values)))
    return Series(name, label, "number", values, np.asarray(~np.isnan(values)))


def where(result: xr.Dataset, index: Iterable[int]) -> str:
    """A cell, as the values of its axes."""
    axes = result.variables["status"].dims
    return ", ".join(f"{dim} = {cell(result[dim].values[k])}" for dim, k in zip(axes, index))
