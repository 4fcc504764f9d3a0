"""The axes of a scan, and the system and the options that each cell stands for."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dynsys.model.analysis import Analysis
from dynsys.model.definitions import Form
from dynsys.model.errors import InputError
from dynsys.model.system import System, bind
from dynsys.model.values import exact_array, tidy, truth, typed
from dynsys.sweeps.grid import Place, axis_values, read_places
from dynsys.sweeps.scans.records import RESERVED

MAX_CELLS = 1_000_000


class ScanAxis(NamedTuple):
    name: str
    place: Place | None  # None for an option of the analysis
    values: list[Any]
    labels: np.ndarray  # the values, as the result's coordinate holds them
    refusals: dict[int, str]  # why each value that is out of range is so, by its position

    @property
    def option(self) -> str:
        return self.name.rpartition(".")[2]


@dataclass(frozen=True)
class Grid:
    """Its cells are numbered in C order."""

    system: System
    axes: Sequence[ScanAxis]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.values) for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def _position(self, number: int) -> Iterable[tuple[ScanAxis, int]]:
        return zip(self.axes, map(int, np.unravel_index(number, self.shape)))

    def refusal(self, number: int) -> str:
        """Why a cell is out of range, if it is."""
        return "; ".join(
            axis.refusals[k] for axis, k in self._position(number) if k in axis.refusals
        )

    def options_at(self, number: int) -> dict[str, Any]:
        return {axis.option: axis.values[k] for axis, k in self._position(number) if not axis.place}

    def system_at(self, number: int) -> System:
        """What `dynsys.system` gives for a cell's parameters, at the starts that were chosen."""
        chosen = [(axis.place, axis.values[k]) for axis, k in self._position(number) if axis.place]
        system = self.system
        parameters = _changed(system.parameters, [pair for pair in chosen if not pair[0].is_state])
        if parameters:
            system = system.with_parameters(parameters)
            if self._may_move_the_start:
                system = _started_again(system, self.system)
        start = _changed(system.start, [pair for pair in chosen if pair[0].is_state])
        return system.starting_at(start) if start else system

    @cached_property
    def _may_move_the_start(self) -> bool:
        parts = (self.system.definition, self.system.loss)
        states = [state for part in parts for state in getattr(part, "states", ())]
        return any(callable(state.default) for state in states)

    def spread(self, count: int) -> list[int]:
        """At most this many cells that are in range, from all over the grid."""
        valid = [
            np.array([k for k in range(len(axis.values)) if k not in axis.refusals])
            for axis in self.axes
        ]
        shape = tuple(map(len, valid))
        size = math.prod(shape)
        picks = np.random.default_rng(0).choice(size, min(size, count), replace=False)
        picks = np.unique([0, *picks[: count - 2], size - 1]) if size > count else np.sort(picks)
        positions = [kept[k] for kept, k in zip(valid, np.unravel_index(picks, shape))]
        return np.ravel_multi_index(positions, self.shape).tolist()


def _changed(values: Mapping[str, Any], chosen: Sequence[tuple[Place, Any]]) -> dict[str, Any]:
    """The new value of each parameter or state that these places are in."""
    changes: dict[str, Any] = {}
    for place, value in chosen:
        old = changes.get(place.key, values[place.key])
        if place.entry is not None and np.ndim(old):
            changes[place.key] = np.array(old, object)
            changes[place.key].flat[place.entry] = value
        elif isinstance(old, np.ndarray) and not np.ndim(value):
            changes[place.key] = np.full(old.shape, value)
        else:
            changes[place.key] = value
    return changes


def _started_again(changed: System, original: System) -> System:
    """Starts that are made from parameters are made anew, and those that were given stay."""
    values = {name: value for name, value in changed.parameters.items() if value is not None}
    given = {name: original.start[name] for name in original.given}
    # One number stands for all the entries, of which a count may have made more.
    given = {name: start[:1] if len(set(start)) == 1 else start for name, start in given.items()}
    return replace(bind(changed.definition, changed.loss, values), t=original.t).starting_at(given)


def read_grid(analysis: Analysis, system: System, over: Mapping[str, Any]) -> Grid:
    if isinstance(over, Mapping):  # a generator can be read only once
        over = {name: list(v) if isinstance(v, Iterator) else v for name, v in over.items()}
    options = [name for name in analysis.options if name != "init"]
    in_full = [f"{analysis.name}.{name}" for name in options]
    in_full = [name for name in in_full if isinstance(over, Mapping) and name in over]
    places = read_places(system, over, [*options, *in_full])
    for name in places.keys() & RESERVED:
        raise InputError(f"{name} names both an axis and a part of the result; rename it")
    axes = [
        _axis(system, name, place, given) if place else _option_axis(analysis, name, given)
        for (name, place), given in zip(places.items(), over.values())
    ]
    grid = Grid(system, axes)
    _require_few(grid.size)
    return grid


def _require_few(cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(
            f"a scan takes at most {MAX_CELLS:,} cells, not {cells:,}; use a coarser grid, or "
            "`sweep`"
        )


def _axis(system: System, name: str, place: Place, given: Any) -> ScanAxis:
    variable = place.variable(system)
    values, labels = _read(variable.form, given, name)

    def refusal(value: Any) -> str:
        try:
            variable.read(value)
        except InputError as error:
            return str(error)
        return ""

    is_inside = labels.dtype.kind in "if" and not (refusal(min(values)) or refusal(max(values)))
    refusals = {} if is_inside else {k: why for k, v in enumerate(values) if (why := refusal(v))}
    if len(refusals) == len(values):
        raise InputError(refusals[0])
    return ScanAxis(name, place, values, labels, refusals)


def _option_axis(analysis: Analysis, name: str, given: Any) -> ScanAxis:
    """An option declares no form, so its default, or else the values, must show one."""
    default = analysis.options[name.rpartition(".")[2]].default
    is_switch = isinstance(default, bool) or isinstance(_first(given), bool | np.bool_)
    if is_switch or isinstance(default, str):
        return ScanAxis(name, None, *_read("switch" if is_switch else "setting", given, name), {})
    try:
        numbers = axis_values(given, name)
    except InputError:
        if isinstance(default, int | float) or (isinstance(given, str) and ":" in given):
            raise
        return ScanAxis(name, None, *_read("setting", given, name), {})
    is_count = not isinstance(default, float) and _are_whole(numbers)
    return ScanAxis(name, None, *_read("count" if is_count else "number", numbers, name), {})


def _read(form: Form, given: Any, name: str) -> tuple[list[Any], np.ndarray]:
    """The values of an axis, and their labels."""
    if form == "switch":
        switches = [truth(value, name) for value in _listed(given, name)]
        return switches, np.array(switches)
    if form == "setting":
        settings = _listed(given, name)
        labels = [getattr(value, "__name__", None) or str(value) for value in settings]
        return settings, _distinct(labels)
    if form == "array" and _has_rows(given):
        rows = list(exact_array(given, name))
        return rows, _distinct(list(map(typed, rows)))
    numbers = axis_values(given, name)
    _require_few(len(numbers))
    if form == "count":
        if not _are_whole(numbers):
            raise InputError(f"{name} is a count, so each of its values must be a whole number")
        numbers = numbers.round().astype(int)
    return numbers.tolist(), numbers


def _are_whole(numbers: np.ndarray) -> bool:
    """But for the rounding of a logarithmic range."""
    return bool((abs(numbers) < 2**53).all() and np.allclose(numbers, numbers.round(), 1e-14, 0))


def _has_rows(given: Any) -> bool:
    if isinstance(given, str):
        return given.replace(" ", "").startswith("[[")
    return np.ndim(_first(given)) > 0


def _first(given: Any) -> Any:
    return next(iter(given), None) if np.iterable(given) else given


def _listed(given: Any, name: str) -> list[Any]:
    if isinstance(given, str):
        given = [tidy(word) for word in tidy(given).strip("[]").split(",") if word.strip()]
    values = list(given) if np.iterable(given) else [given]
    if not values:
        raise InputError(f"{name} is empty")
    return values


def _distinct(labels: list[str]) -> np.ndarray:
    """Two lambdas have one name, so such labels are numbered."""
    if len(set(labels)) < len(labels):
        labels = [f"{label} ({k})" for k, label in enumerate(labels)]
    return np.array(labels)
