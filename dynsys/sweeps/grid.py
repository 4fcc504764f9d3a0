"""The axes of a sweep, and its division into chunks."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from dynsys.engine.tracing.tracer import trace
from dynsys.model.errors import InputError, unknown
from dynsys.model.system import LOSS, System
from dynsys.model.values import exact, exact_array, tidy, whole

MAX_AXIS = 20_000_000
Region = tuple[slice, ...]
_SYNTAX = "write START:STOP:COUNT, START:STOP:COUNT:log, START:STOP:COUNT:log1m or a list"


@dataclass(frozen=True)
class Axis:
    name: str
    values: np.ndarray
    is_state: bool
    targets: tuple[int, ...]  # entries of the state, or of the trace's parameters


def read_axes(system: System, over: Mapping[str, ArrayLike]) -> list[Axis]:
    """An axis for each key of `over`: a parameter or a state, with `[k]` for one entry of it."""
    if not isinstance(over, Mapping) or not over:
        raise InputError("`over` must give values by name, as in {'eta': '0.1:1:50'}")
    axes = [_axis(system, str(name), values) for name, values in over.items()]
    for a, b in itertools.combinations(axes, 2):
        if a.is_state == b.is_state and set(a.targets) & set(b.targets):
            raise InputError(f"{a.name} and {b.name} are the same thing; sweep it once")
    return axes


def _axis(system: System, name: str, given: ArrayLike) -> Axis:
    indexed = re.fullmatch(r"(.+)\[(\d+)\]", name)
    base = indexed[1] if indexed else name
    traced = trace(system)
    try:
        key = base if base in system.start else system.parameter_name(base)
    except InputError:
        try:
            key = system.state_variable(base).name
        except InputError:
            known = [*(key.removeprefix(LOSS) for key in system.parameters), *system.start]
            raise unknown("parameter or state", base, known) from None
    if key in system.start:
        variable = system.state_variable(key)
        targets = list(traced.layout.entries(key))
    else:
        variable = system.variables[key]
        targets = traced.slots_of(key)
    if indexed:
        targets = targets[int(indexed[2]) :][:1]
        if not targets:
            raise InputError(f"{base} has no entry {indexed[2]}")
    values = axis_values(given, name)
    for end in (values.min(), values.max()):
        variable.read(end)
    return Axis(name, values, key in system.start, tuple(targets))


def axis_values(given: ArrayLike, name: str) -> np.ndarray:
    """The floats that a list, an array or the text of a range stands for."""
    if isinstance(given, str) and ":" in given:
        values = _spaced([tidy(part).lower() for part in given.split(":")], name)
    elif isinstance(given, range) and len(given) > MAX_AXIS:
        raise InputError(f"{name} has more than {MAX_AXIS:,} values")
    elif getattr(given, "dtype", None) == np.float64:
        values = np.array(given, ndmin=1)
    else:
        try:
            values = np.array(exact_array(given, name), float, ndmin=1)
        except OverflowError:
            values = np.array([np.inf])
    if values.ndim > 1 or not 0 < len(values) <= MAX_AXIS or not np.isfinite(values).all():
        raise InputError(f"{name} must be a flat list of 1 to {MAX_AXIS:,} finite numbers")
    return values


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
