"""Every place where a PyTorch optimizer keeps a number or a tensor."""

import enum
import functools
import logging
import operator
import pickle
import random
import types
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from dynsys.bridges.importing.torch_numbers import is_number

Key = Hashable  # the names on the way to a place
Part = tuple[Any, Any, Callable[[Any], None]]
_NO_STATE = (type, types.ModuleType, functools.partial, logging.Logger)
_FIRST = ("state", "param_groups")  # a tensor that is kept in two places is named after these
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_WORDS = (str, enum.Enum, set, Iterator, types.NoneType, types.MethodType, *_GENERATORS)
_OF_TRACED = ("shared", "positions", "grad")
DEEPEST = 12


class Place(NamedTuple):
    value: Any
    put: Callable[[Any], None]


def places(optimizer: object, x: torch.Tensor) -> dict[Key, Place]:
    """Those of its numbers and tensors."""
    return {key: place for key, place in _all(optimizer, x).items() if not _is_word(place.value)}


def words(optimizer: object, x: torch.Tensor) -> dict[Key, object]:
    """What else it holds that might change: the name of a phase, a set, a generator of its own."""
    found = _all(optimizer, x).items()
    summaries = {key: _summary(place.value) for key, place in found if _is_word(place.value)}
    attached = vars(x).items()
    return summaries | {(name,): id(value) for name, value in attached if name not in _OF_TRACED}


def _is_word(value: object) -> bool:
    return isinstance(value, _WORDS)


def _summary(value: Any) -> object:
    if isinstance(value, Iterator):
        return object()  # there is no telling, so it counts as changed
    if isinstance(value, set):
        return len(value)
    return pickle.dumps(value) if isinstance(value, _GENERATORS) else value


def _all(optimizer: object, x: torch.Tensor) -> dict[Key, Place]:
    """In its state, its groups, its attributes, and those of any optimizer inside it."""
    seen = {id(x)}

    def walk(value: Any, key: tuple, put: Callable[[Any], None]) -> Iterator[tuple[Key, Place]]:
        if is_number(value) or _is_word(value):
            yield key, Place(value, put)
            return
        if isinstance(value, types.FunctionType):
            yield (*key, ()), Place(value.__qualname__, put)
        if id(value) in seen or isinstance(value, _NO_STATE) or len(key) > DEEPEST:
            return
        if not isinstance(value, tuple):
            seen.add(id(value))
        if isinstance(value, torch.Tensor):
            yield key, Place(value, put)
        elif isinstance(value, tuple):
            entries = list(value)
            for index, entry in enumerate(entries):
                yield from walk(entry, (*key, index), _in_tuple(entries, index, put))
        else:
            for name, entry, setter in _parts(value):
                step = "x" if name is x or (isinstance(name, int) and name == id(x)) else name
                if not isinstance(step, torch.Tensor):
                    yield from walk(entry, (*key, step), setter)

    return dict(walk(optimizer, (), lambda _: None))


def name_of(key: Any) -> str:
    """The last word on the way to it."""
    names = [part for part in key if isinstance(part, str) and part != "x"]
    return names[-1] if names else "buffer"


def _parts(value: Any) -> list[Part]:
    """Each part's name, its value, and what replaces it."""
    if isinstance(value, dict):
        entries = sorted(value.items(), key=lambda pair: not _is_first(pair[0]))
    elif isinstance(value, list | tuple | deque | np.ndarray) and np.iterable(value):
        entries = list(enumerate(value))
    elif isinstance(value, types.FunctionType):
        cells = zip(value.__code__.co_freevars, value.__closure__ or ())
        return [
            (name, cell.cell_contents, functools.partial(setattr, cell, "cell_contents"))
            for name, cell in cells
            if "empty" not in repr(cell)
        ]
    else:
        slots = [name for name in getattr(value, "__slots__", ()) if hasattr(value, name)]
        held: list[Part] = [
            (name, getattr(value, name), functools.partial(setattr, value, name)) for name in slots
        ]
        return held + _parts(vars(value)) if hasattr(value, "__dict__") else held
    return [
        (name, each, functools.partial(operator.setitem, value, name)) for name, each in entries
    ]


def _is_first(name: object) -> bool:
    return isinstance(name, str) and name in _FIRST


def _in_tuple(entries: list[Any], index: int, put: Callable[[Any], None]) -> Callable[[Any], None]:
    def put_entry(value: Any) -> None:
        if entries[index] is not value:
            entries[index] = value
            put(tuple(entries))

    return put_entry


def value_at(optimizer: object, key: Any, weight: torch.Tensor, group: int) -> Any:
    """What a real optimizer holds for one of its weights at such a place; None if nothing yet."""
    value: Any = optimizer
    for previous, name in zip((None, *key), key):
        names = [group] if previous == "param_groups" else [name]
        names = [weight, id(weight), name] if name == "x" else names
        if isinstance(value, dict):
            value = next((value[each] for each in names if each in value), None)
        else:
            value = {part: each for part, each, _ in _parts(value)}.get(names[-1])
    return value
