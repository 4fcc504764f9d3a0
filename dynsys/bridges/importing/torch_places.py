"""Every place where a PyTorch optimizer keeps a number or a tensor."""

import enum
import functools
import operator
import types
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from dynsys.bridges.importing.torch_numbers import is_number

Key = tuple[Hashable, ...]
_NO_STATE = (type, types.ModuleType, types.FunctionType, types.MethodType, functools.partial)
_FIRST = ("state", "param_groups")  # a tensor that is kept in two places is named after these
DEEPEST = 12


class Place(NamedTuple):
    value: Any
    put: Callable[[Any], None]


def places(optimizer: object, x: torch.Tensor) -> dict[Key, Place]:
    """Those of its numbers and tensors."""
    return {key: place for key, place in _all(optimizer, x).items() if not _is_word(place.value)}


def words(optimizer: object, x: torch.Tensor) -> dict[Key, object]:
    """The text that it holds, such as the name of a phase."""
    return {key: place.value for key, place in _all(optimizer, x).items() if _is_word(place.value)}


def _is_word(value: object) -> bool:
    return isinstance(value, str | enum.Enum)


def _all(optimizer: object, x: torch.Tensor) -> dict[Key, Place]:
    """In its state, its groups, its attributes, and those of any optimizer inside it."""
    seen = {id(x)}

    def walk(value: Any, key: Key, put: Callable[[Any], None]) -> Iterator[tuple[Key, Place]]:
        if is_number(value) or _is_word(value):
            yield key, Place(value, put)
            return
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
            holder = getattr(value, "__dict__", None)
            holder = value if isinstance(value, dict | list | deque | np.ndarray) else holder
            for name, entry in _entries(holder):
                step = "x" if name is x or (isinstance(name, int) and name == id(x)) else name
                setter = functools.partial(operator.setitem, holder, name)
                if not isinstance(step, torch.Tensor):
                    yield from walk(entry, (*key, step), setter)

    return dict(walk(optimizer, (), lambda _: None))


def name_of(key: Any) -> str:
    """The last word on the way to it."""
    names = [part for part in key if isinstance(part, str) and part != "x"]
    return names[-1] if names else "buffer"


def _entries(holder: Any) -> list[tuple[Any, Any]]:
    if isinstance(holder, dict):
        return sorted(holder.items(), key=lambda pair: not _is_first(pair[0]))
    return list(enumerate(holder)) if np.iterable(holder) else []


def _is_first(name: object) -> bool:
    return isinstance(name, str) and name in _FIRST


def _in_tuple(entries: list[Any], index: int, put: Callable[[Any], None]) -> Callable[[Any], None]:
    def put_entry(value: Any) -> None:
        entries[index] = value
        put(tuple(entries))

    return put_entry
