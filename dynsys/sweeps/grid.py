"""The axes of a sweep or a scan, and a grid's division into chunks."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dynsys.engine.tracing.tracer import trace
from dynsys.model.definitions import Variable
from dynsys.model.errors import InputError, unknown
from dynsys.model.noise import SETTINGS
from dynsys.model.parameters import LOSS
from dynsys.model.system import System
from dynsys.model.values import exact, exact_array, flat_index, indexed, tidy, whole

MAX_AXIS = 20_000_000
Region = tuple[slice, ...]
Arrays = dict[str, np.ndarray]  # what was found in the cells of a region, by name
_SYNTAX = "write START:STOP:COUNT, START:STOP:COUNT:log, START:STOP:COUNT:log1m or a list"


@dataclass(frozen=True)
class Axis:
    name: str
    values: np.ndarray
    is_state: bool
    targets: tuple[int, ...]  # entries of the state, or of the trace's parameters


class Place(NamedTuple):
    """What an axis varies."""

    key: str  # in the system's parameters, or in its start
    entry: int | None  # None for all of them
    is_state: bool

    def variable(self, system: System) -> Variable:
        return system.state_variable(self.key) if self.is_state else system.variables[self.key]

    def overlaps(self, other: "Place") -> bool:
        is_same = (self.key, self.is_state) == (other.key, other.is_state)
        return is_same and (self.entry == other.entry or None in (self.entry, other.entry))


def read_places(
    system: System, over: Mapping[str, Any], others: Collection[str] = ()
) -> dict[str, Place | None]:
    """What each key of `over` names: a parameter or a state, with `[k]` for one entry of it.

    A key that is neither may be one of `others`, and then has no place.
    """
    if not isinstance(over, Mapping) or not over:
        raise InputError("`over` must give values by name, as in {'eta': '0.1:1:50'}")
    places = {str(name): _place(system, str(name), others) for name in over}
    for (a, here), (b, there) in itertools.combinations(places.items(), 2):
        if here and there and here.overlaps(there):
            raise InputError(f"{a} and {b} are the same thing; vary it once")
    return places


def _place(system: System, name: str, others: Collection[str]) -> Place | None:
    known = [*(key.removeprefix(LOSS) for key in system.parameters), *system.start]
    if name in others and name not in known:
        return None
    base, index = indexed(name)
    try:
        key = base if base in system.start else system.parameter_name(base)
    except InputError:
        try:
            key = system.state_variable(base).name
        except InputError:
            kind = "parameter, state or option" if others else "parameter or state"
            raise unknown(kind, base, [*known, *others]) from None
    is_state = key in system.start
    shape = system.shapes[key] if is_state else np.shape(system.parameters.get(key, 0))
    return Place(key, flat_index(base, index, shape) if index else None, is_state)


def with_free_axes(system: System, over: Mapping[str, ArrayLike]) -> System:
    """At the largest value of each axis whose own may hide a part of the step.

    An imported SGD has no buffer at momentum 0, and a step draws nothing at noise 0.
    """
    origin = system.definition.origin
    for name, given in over.items() if origin and isinstance(over, Mapping) else []:
        with suppress(InputError):  # `read_axes` says what is wrong
            system = system.with_parameters({name: max(axis_values(given, name), key=abs)})
    places = read_places(system, over).items()
    axes = {p.key: (name, p, given) for (name, p), given in zip(places, over.values()) if p}
    largest = {
        key: _values_on(system, *axes[key]).max()
        for key in axes.keys() & set(SETTINGS) - {"replacement"}
        if system.variables.get(key) is SETTINGS[key]
    }
    if largest or system.data:
        system = _for_a_sweep(system, frozenset(axes), largest)
    if silencing := trace(system).silencing & axes.keys():
        ends = {key: max(_values_on(system, *axes[key]), key=abs) for key in silencing}
        for key, end in ends.items():
            values = np.array(system.parameters[key], object)
            values.flat[slice(None) if (entry := axes[key][1].entry) is None else entry] = end
            system = system.with_parameters({key: values[()]})
    return system


def _for_a_sweep(system: System, swept: frozenset[str], largest: Mapping[str, float]) -> System:
    """It is kept, with its trace, for the next sweep of the same."""
    made = system.derived(
        f"swept {sorted(swept)} {sorted(largest.items())}",
        lambda: replace(system.with_parameters(largest), swept=swept),
    )
    return replace(made, start=system.start, t=system.t, given=system.given)


def read_axes(system: System, over: Mapping[str, ArrayLike]) -> list[Axis]:
    """The axes of a sweep or a scan, which varies inputs of the system's one trace."""
    places = read_places(system, over).items()
    return [
        _axis(system, name, place, given)
        for (name, place), given in zip(places, over.values())
        if place
    ]


def _axis(system: System, name: str, place: Place, given: ArrayLike) -> Axis:
    traced = trace(system)
    try:
        targets = traced.layout.entries(place.key) if place.is_state else traced.slots_of(place.key)
    except InputError as error:
        raise InputError(f"{error}; or use `scan`, which traces each cell anew") from None
    if place.is_state:
        system.require_own_start(place.key)
    if place.entry is not None:
        targets = [list(targets)[place.entry]]
    return Axis(name, _values_on(system, name, place, given), place.is_state, tuple(targets))


def _values_on(system: System, name: str, place: Place, given: ArrayLike) -> np.ndarray:
    variable = place.variable(system)
    values = axis_values(given, name)
    if variable.form == "count":
        nearest = np.rint(values)
        is_whole = np.isclose(values, nearest, rtol=1e-13, atol=0)  # as a log range gives them
        values = np.where(is_whole, nearest, values)
        variable.read(values[is_whole.argmin()])
    for end in (values.min(), values.max()):
        variable.read(end)
    return values


def axis_values(given: ArrayLike, name: str) -> np.ndarray:
    """The floats that a list, an array or the text of a range stands for."""
    if isinstance(given, str) and ":" in given:
        values = _spaced([tidy(part).lower() for part in given.split(":")], name)
    elif isinstance(given, range) and len(given) > MAX_AXIS:
        raise InputError(f"{name} has more than {MAX_AXIS:,} values")
    elif getattr(given, "dtype", None) in (np.float64, np.int64) or _is_short_range(given):
        values = np.array(given, float, ndmin=1)
    else:
        try:
            values = np.array(exact_array(given, name), float, ndmin=1)
        except OverflowError:
            values = np.array([np.inf])
    if values.ndim > 1 or not 0 < len(values) <= MAX_AXIS or not np.isfinite(values).all():
        raise InputError(f"{name} must be a flat list of 1 to {MAX_AXIS:,} finite numbers")
    return values


def _is_short_range(given: object) -> bool:
    return isinstance(given, range) and bool(given) and abs(given[0]) + abs(given[-1]) < 2**53


def _spaced(parts: list[str], name: str) -> np.ndarray:
    spacings = [part for part in parts if part in ("lin", "log", "log1m")]
    numbers = [part for part in parts if part not in spacings]
    if len(numbers) != 3 or len(spacings) > 1:
        raise InputError(f"the range {':'.join(parts)!r} for {name} is malformed; {_SYNTAX}")
    start, stop = (exact(number, f"each end of {name}") for number in numbers[:2])
    count = whole(numbers[2], f"the count of {name}", most=MAX_AXIS)
    if start == stop and count > 1:
        raise InputError(f"the range for {name} is empty: it starts where it stops")
    if any(end and not 1e-300 < abs(end) < 1e300 for end in (start, stop)):
        raise InputError(f"the ends of {name} must lie within float64's range")
    if spacings in ([], ["lin"]):
        # In integers, so that 0.1:0.9:9 holds the float 0.3 and not its neighbour.
        gap = (stop - start) / max(count - 1, 1)
        bottom = math.lcm(start.denominator, gap.denominator)
        first = int(start * bottom)
        step = int(gap * bottom)
        return np.fromiter(((first + k * step) / bottom for k in range(count)), float, count)
    pivot = Fraction(spacings == ["log1m"])
    if (start - pivot) * (stop - pivot) <= 0:
        raise InputError(f"a {spacings[0]} range for {name} cannot reach or cross {pivot}")
    values = float(pivot) + np.geomspace(float(start - pivot), float(stop - pivot), count)
    values[-1], values[0] = stop, start
    return values


def brief(given: object, values: np.ndarray) -> str:
    """An axis as a result's options state it."""
    if isinstance(given, str):
        return given
    if len(values) <= 12:
        return f"[{','.join(map(repr, values.tolist()))}]"
    return f"{len(values)} values from {values[0]} to {values[-1]}"


def chunk_shape(shape: tuple[int, ...], cells: int) -> tuple[int, ...]:
    """A box of at most this many cells, whole in the last axes as far as it goes."""
    sides = []
    for length in shape[::-1]:
        sides.append(math.ceil(length / math.ceil(length / max(1, min(length, cells)))))
        cells //= length
    return tuple(sides[::-1])


def regions(shape: tuple[int, ...], chunk: tuple[int, ...]) -> Iterator[Region]:
    """The chunks in order, without holding them all."""
    counts = [math.ceil(length / side) for length, side in zip(shape, chunk)]
    for number in range(math.prod(counts)):
        position = np.unravel_index(number, counts)
        yield tuple(
            slice(int(k) * side, min((int(k) + 1) * side, n))
            for k, side, n in zip(position, chunk, shape)
        )


def cells_in(region: Region) -> int:
    return math.prod(part.stop - part.start for part in region)
