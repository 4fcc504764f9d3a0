"""Where a system starts. A start that is a function is called in exact arithmetic if it allows."""

import math
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from dynsys.model.data import Data
from dynsys.model.definitions import Definition, Variable
from dynsys.model.errors import InputError, blame
from dynsys.model.network import Network
from dynsys.model.parameters import DATA, LOSS, arguments
from dynsys.model.values import exact

Shape = tuple[int, ...]
MOST_ENTRIES = 1_000_000  # of a plain map's state

HIGHEST_POWER = 1000


class Exact(Fraction):
    """A rational that reads a float beside it as `exact` does, so that 0.1 * x stays exact."""

    def sqrt(self) -> "Exact | float":
        """NumPy calls this on the entries of an array, as for a norm."""
        root = Exact(math.isqrt(self.numerator), math.isqrt(self.denominator))
        return root if root * root == self else math.sqrt(self)


def _exactly(operation: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if any(isinstance(operand, np.ndarray) for operand in operands):
            return NotImplemented
        plain = [Fraction(exact(operand)) for operand in operands]
        if operation is operator.pow and abs(plain[not is_reflected]) > HIGHEST_POWER:
            raise OverflowError("so high a power is left to floats")
        result = operation(*(plain[::-1] if is_reflected else plain))
        return Exact(result) if isinstance(result, Fraction) else result

    return method


for _name in ("add", "sub", "mul", "truediv", "mod", "pow"):
    setattr(Exact, f"__{_name}__", _exactly(getattr(operator, _name)))
    setattr(Exact, f"__r{_name}__", _exactly(getattr(operator, _name), is_reflected=True))
for _name in ("neg", "pos", "abs", "lt", "le", "gt", "ge", "eq"):
    setattr(Exact, f"__{_name}__", _exactly(getattr(operator, _name)))


def made_start(state: Variable, known: Mapping[str, Any]) -> Any:
    """What a state's function gives for the parameters and the earlier states that it names."""
    given = {name: known[name] for name in state.made_from}
    is_of_network = any(
        isinstance(value, np.ndarray) and value.dtype.kind == "f" for value in given.values()
    )
    with np.errstate(all="ignore"):
        if not is_of_network:
            # Most of NumPy's functions take no rationals. The call on floats names a real fault.
            with suppress(Exception):
                exactly = {k: _as(Exact, v) if state.follows else v for k, v in given.items()}
                return state.default(**exactly)
        try:
            return state.default(**{k: _as(np.float64, v) for k, v in given.items()})
        except Exception as error:
            what = "data" if state.form == "data" else f"the start of {state.name}"
            raise InputError(f"{what} cannot be made: {blame(error)}") from error


def _as(number: type, value: Any) -> Any:
    """A copy, with each rational as this type of number."""
    if isinstance(value, Fraction):
        return number(value)
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype != object:
        return value.copy()
    entries = [number(entry) for entry in value.flat]
    return np.array(entries, object if number is Exact else float).reshape(value.shape)


def checked_data(
    loss: Definition | Network | None,
    settings: Mapping[str, Any],
    values: Mapping[str, Any],
    data: Data | None = None,
) -> Data | None:
    """The loss's rows, unless they are in hand, once the settings of noise are seen to fit them."""
    declared = loss.data if isinstance(loss, Definition) else None
    if declared and data is None:
        rows = values.get(DATA, declared.default)
        data = declared.read(
            made_start(declared, arguments(values, LOSS)) if callable(rows) else rows
        )
    if loss is None and (needless := sorted(set(settings) - {"noise_seed"})):
        raise InputError(
            f"a plain map has no gradient, so it takes no {needless[0]}; draw inside it with "
            "dynsys.normal() or dynsys.uniform()"
        )
    size = settings.get("batch_size")
    if size and isinstance(loss, Network):
        raise InputError(
            "a PyTorch or JAX model is one batch, so it takes no batch_size; give it `noise`, or "
            "follow your own training loop with dynsys.watch"
        )
    if size and data is None:
        raise InputError(
            "batch_size needs a loss that is a mean over rows, such as least-squares or one made "
            "with @dynsys.loss(data=...)"
        )
    if size and data and size > len(data) and not settings.get("replacement", True):
        raise InputError(
            f"batch_size is {size:,}, but without replacement it can be at most the data's "
            f"{len(data):,} rows"
        )
    return data


def own_start(
    definition: Definition,
    loss: Definition | Network | None,
    values: Mapping[str, Any],
    data: Data | None,
) -> tuple[dict[str, np.ndarray], dict[str, Shape]]:
    """Each state's start as the definitions give it, and the shape that this fixes."""
    start: dict[str, np.ndarray] = {}
    shapes: dict[str, Shape] = {}
    x = definition.states[0].name
    if loss is not None:
        start[x] = first_point(loss, values, data)
        shapes[x] = start[x].shape
    for state in definition.states[len(start) :]:
        made = state.default
        if callable(made):
            made = made_start(state, known_to_starts(values, start, shapes))
        if state.form == "number":
            shapes[state.name] = ()
        elif loss is not None:
            shapes[state.name] = shapes[x]
        else:
            shapes[state.name] = shape_of(state, made)
        start[state.name] = own_entries(state, made, shapes[state.name], loss)
    return start, shapes


def known_to_starts(
    values: Mapping[str, Any], start: Mapping[str, np.ndarray], shapes: Mapping[str, Shape]
) -> dict[str, Any]:
    """What a start's function may name."""
    states = {name: entries.reshape(shapes[name])[()] for name, entries in start.items()}
    return arguments(values, "") | states


def first_point(
    loss: Definition | Network, values: Mapping[str, Any], data: Data | None
) -> np.ndarray:
    if isinstance(loss, Network):
        return loss.start
    state = loss.states[0]
    known = arguments(values, LOSS)
    if data and "data" in state.made_from:
        known["data"] = data.shaped(data.table)
    made = made_start(state, known) if callable(state.default) else state.default
    return np.ravel(state.read(made))


def shape_of(state: Variable, value: Any) -> Shape:
    if getattr(value, "size", 0) > MOST_ENTRIES:
        raise InputError(
            f"{state.name} has {value.size:,} entries, and at most {MOST_ENTRIES:,} fit"
        )
    return np.shape(state.read(value))


def own_entries(
    state: Variable, made: Any, shape: Shape, loss: Definition | Network | None
) -> np.ndarray:
    """Those of a start that the definition gives. A network's are too many to make rationals."""
    are_floats = isinstance(made, np.ndarray) and made.dtype.kind == "f"
    if isinstance(loss, Network) and are_floats and made.shape == shape != ():
        for end in (made.min(), made.max()):
            state.read(end)
        return made
    return entries_of(state, made, shape)


def entries_of(state: Variable, value: Any, shape: Shape) -> np.ndarray:
    """A state's value as a flat array. One number stands for all its entries."""
    size = math.prod(shape)
    is_number = not shape and isinstance(value, str) and "[" not in value
    entries = replace(state, form="number" if is_number else "array").read(value, is_list=size > 1)
    if np.size(entries) not in (1, size):
        has = f"has {size} coordinates here" if shape else "is one number"
        raise InputError(f"{state.name} {has}, not {np.size(entries)}")
    if min(len(shape), np.ndim(entries)) > 1 and np.size(entries) > 1 and entries.shape != shape:
        raise InputError(f"{state.name} has the shape {shape}, not {entries.shape}")
    return np.broadcast_to(np.ravel(entries), size)


def one_if_alike(entries: np.ndarray) -> np.ndarray:
    return entries[:1] if (entries == entries[0]).all() else entries
