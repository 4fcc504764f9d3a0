"""The axes of a scan, and the system and the options that each cell stands for."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dynsys.model.analysis import Analysis
from dynsys.model.definitions import Form
from dynsys.model.errors import InputError
from dynsys.model.parameters import LOSS
from dynsys.model.system import System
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
    is_imported: bool = False  # whether it is a setting that an import builds into the rule

    @property
    def option(self) -> str:
        return self.name.rpartition(".")[2]


@dataclass(frozen=True)
class Grid:
    """Its cells are numbered in C order."""

    system: System
    axes: Sequence[ScanAxis]
    _imports: dict[tuple[int, ...], System] = field(default_factory=dict)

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
        position = list(self._position(number))
        system = self._imported_at(tuple(k for axis, k in position if axis.is_imported))
        chosen = [
            (axis.place, axis.values[k])
            for axis, k in position
            if axis.place and not axis.is_imported
        ]
        parameters = _changed(system.parameters, [pair for pair in chosen if not pair[0].is_state])
        if parameters:
            system = system.with_parameters(parameters).started_anew(parameters)
        start = _changed(system.start, [pair for pair in chosen if pair[0].is_state])
        return system.starting_at(start) if start else system

    def _imported_at(self, position: tuple[int, ...]) -> System:
        """An import takes longer than many cells, so each is made once."""
        if not position:
            return self.system
        if position not in self._imports:
            axes = [axis for axis in self.axes if axis.is_imported]
            settings = {a.place.key: a.values[k] for a, k in zip(axes, position) if a.place}
            self._imports[position] = self.system.with_parameters(settings)
        return self._imports[position]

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
        old = changes.get(place.key, values.get(place.key, 0))
        if place.entry is not None and np.ndim(old):
            changes[place.key] = np.array(old, object)
            changes[place.key].flat[place.entry] = value
        elif isinstance(old, np.ndarray) and not np.ndim(value):
            changes[place.key] = np.full(old.shape, value)
        else:
            changes[place.key] = value
    return changes


def read_grid(analysis: Analysis, system: System, over: Mapping[str, Any]) -> Grid:
    if isinstance(over, Mapping):  # a generator can be read only once
        over = {name: list(v) if isinstance(v, Iterator) else v for name, v in over.items()}
    options = [name for name in analysis.options if name != "init"]
    in_full = [f"{analysis.name}.{name}" for name in options]
    in_full = [name for name in in_full if isinstance(over, Mapping) and name in over]
    origin = system.definition.origin
    # An import lists only the settings that differ from the library's defaults.
    unlisted = [name for name in origin.keywords if name not in system.parameters] if origin else []
    places = read_places(system, over, [*unlisted, *options, *in_full])
    places |= {name: Place(name, None, False) for name in unlisted if name in places}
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


def _option_axis(analysis: Analysis, name: str, given: Any) -> ScanAxis:
    default = analysis.options[name.rpartition(".")[2]].default
    return ScanAxis(name, None, *_undeclared(given, name, default), {})


def _axis(system: System, name: str, place: Place, given: Any) -> ScanAxis:
    declared = system.variables.get(place.key)
    is_setting = declared is None or declared.form == "setting"
    if system.definition.origin and is_setting and not (place.is_state or LOSS in place.key):
        return ScanAxis(name, place, *_undeclared(given, name), {}, is_imported=True)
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


def _undeclared(given: Any, name: str, default: Any = None) -> tuple[list[Any], np.ndarray]:
    """For what declares no form, so that its default, or else the values, must show one."""
    if isinstance(default, str):
        return _read("setting", given, name)
    first = _listed(given, name)[0] if isinstance(given, str) else _first(given)
    if isinstance(default, bool) or str(first).lower() in ("true", "false"):
        return _read("switch", given, name)
    try:
        numbers = axis_values(given, name)
    except InputError:
        if isinstance(default, int | float) or (isinstance(given, str) and ":" in given):
            raise
        return _read("setting", given, name)
    is_count = not isinstance(default, float) and _are_whole(numbers)
    return _read("count" if is_count else "number", numbers, name)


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
