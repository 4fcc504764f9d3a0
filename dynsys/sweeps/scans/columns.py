"""The records of all cells, as one Dataset."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from dynsys.sweeps.scans.gathering import ALWAYS
from dynsys.sweeps.scans.records import OK, RESERVED, UNANSWERED, Field, Record
from dynsys.toolkit.datasets import described

WIDEST = 40  # characters in text of a fixed width; longer text would pad every cell to its length
STATUS = f"the analysis's own status, or {OK}; with no result: {', '.join(UNANSWERED)}"


class Entry(NamedTuple):
    cell: int
    field: Field
    value: Any


def as_dataset(coordinates: Mapping[str, np.ndarray], records: Sequence[Record]) -> xr.Dataset:
    """A variable that a cell lacks is NaN there, or empty, or false."""
    axes = tuple(coordinates)
    shape = tuple(map(len, coordinates.values()))
    own = {"status": [r.status for r in records], "reason": [r.reason for r in records]}
    columns: dict[tuple[str, tuple[str, ...]], list[Entry]] = defaultdict(list)
    for cell, record in enumerate(records):
        for field, value in zip(record.fields, record.values):
            if field.name in ALWAYS and isinstance(value, str):
                own[field.name][cell] = value or own[field.name][cell]
            elif value is not None and value != []:
                columns[field.name, field.dims].append(Entry(cell, field, value))

    taken = {*axes, *RESERVED}
    labels = _labels(entries for (_, dims), entries in columns.items() if dims)
    dim_names = {dim: _free(dim, taken) for dim in labels}
    variables = {}
    for (name, dims), entries in columns.items():
        values = _column(entries, len(records), [labels[dim] for dim in dims])
        variables[_free(name, taken)] = described(
            entries[0].field.description,
            values.reshape(shape + values.shape[1:]),
            (*axes, *map(dim_names.__getitem__, dims)),
        )

    def per_cell(description: str, values: Sequence[Any]) -> xr.Variable:
        return described(description, _array(values).reshape(shape), axes)

    variables["status"] = per_cell(STATUS, own["status"])
    variables["reason"] = per_cell("why it has no result, or the analysis's reason", own["reason"])
    variables["answered"] = per_cell("whether it has a result", [r.status == OK for r in records])
    if any(kept := [record.evidence for record in records]):
        variables["evidence"] = per_cell("its whole result, packed for `verify`", kept)
    further = {dim_names[dim]: _array(list(places)) for dim, places in labels.items()}
    # A Zarr store forgets their order, which the sentences and the panels follow.
    attributes = {"order": json.dumps(list(variables))}
    return xr.Dataset(variables, {**coordinates, **further}, attributes)


def _free(name: str, taken: set[str]) -> str:
    while name in taken:
        name = f"own_{name}"
    taken.add(name)
    return name


def _labels(columns: Iterable[list[Entry]]) -> dict[str, dict[Any, int]]:
    """For each further dimension, the position of every label that some cell has on it."""
    found: dict[str, dict[Any, None]] = defaultdict(dict)
    for entries in columns:
        for field in dict.fromkeys(entry.field for entry in entries):
            for dim, labels in zip(field.dims, field.labels):
                found[dim] |= dict.fromkeys(labels)
    positions = {}
    for dim, known in found.items():
        are_numbers = all(isinstance(label, int | float) for label in known)
        positions[dim] = {v: k for k, v in enumerate(sorted(known) if are_numbers else known)}
    return positions


def _column(entries: list[Entry], cells: int, positions: list[dict[Any, int]]) -> np.ndarray:
    values = np.full((cells, *map(len, positions)), None)
    for cell, field, value in entries:
        if not positions:
            values[cell] = value
            continue
        places = [[at[label] for label in labels] for at, labels in zip(positions, field.labels)]
        values[cell][np.ix_(*places)] = np.array(value, object).reshape(list(map(len, places)))
    return _array(values.ravel().tolist()).reshape(values.shape)


def _array(values: Sequence[Any]) -> np.ndarray:
    """Of the narrowest type that holds them all. None stands for a value that is missing."""
    kinds = set(map(type, values))
    if str in kinds:
        texts = ["" if value is None else str(value) for value in values]
        return np.array(texts, str if max(map(len, texts)) <= WIDEST else object)
    if kinds <= {bool, type(None)} and bool in kinds:
        return np.array(values, bool)
    if kinds <= {bool, int} and max(map(abs, values)) < 2**63:
        return np.array(values, int)
    filled = [np.nan if value is None else value for value in values]
    return np.array(filled, complex if complex in kinds else float)
