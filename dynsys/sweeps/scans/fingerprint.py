"""A hash of what a scan computes, so that a store is not finished by other code than began it."""

import argparse
import dataclasses
import functools
import hashlib
import numbers
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace

import numpy as np

from dynsys.model.analysis import Analysis
from dynsys.model.closures import enclosed_by
from dynsys.model.definitions import Definition
from dynsys.model.errors import is_library
from dynsys.model.system import System
from dynsys.sweeps.scans.job import Job

DEEPEST = 60
_PLAIN = (numbers.Number, np.generic, str, bytes, range, PurePath, Enum)  # known by their reprs


def fingerprint(job: Job) -> str:
    """It covers the user's functions, those that they call, and the plain data that they read."""
    axes = [(axis.name, axis.values) for axis in job.grid.axes]
    parts = (job.analysis, job.grid.system, axes, dict(sorted(job.options.items())), job.measures)
    digest = hashlib.sha256()
    for piece in _pieces((parts, job.room), {}, 0):
        digest.update(piece + b"\0")
    return digest.hexdigest()


def _pieces(thing: object, seen: dict[int, object], depth: int) -> Iterator[bytes]:
    if thing is None or isinstance(thing, _PLAIN):
        yield repr(thing).encode("utf-8", "replace")
        return
    yield type(thing).__name__.encode()
    is_value = isinstance(thing, tuple | np.ndarray)  # whose copies must count as they do
    if depth < DEEPEST and (is_value or id(thing) not in seen):
        seen[id(thing)] = thing  # kept alive, or its id could be another's
        for part in _parts(thing):
            yield from _pieces(part, seen, depth + 1)


def _parts(thing: object) -> list[object]:
    """What decides how a thing behaves. One that cannot even be pickled is known by its type."""
    parts: list[object]
    match thing:
        case list() | tuple():
            return list(thing)
        case set() | frozenset():
            return [sorted(repr(v) for v in thing if isinstance(v, str | numbers.Number))]
        case Mapping():
            return [each for pair in thing.items() for each in pair]
        case np.ndarray() if thing.dtype == object:
            return [thing.tolist()]
        case np.ndarray():
            return [thing.shape, hashlib.sha256(thing.tobytes()).digest()]
        case System():
            parts = [thing.definition, thing.loss, thing.parameters, thing.start, thing.t]
            return [*parts, thing.data] if thing.data else parts
        case Definition():
            parts = [thing.function, thing.threshold, [state.default for state in thing.states]]
            return [*parts, "quiet"] if thing.is_quiet else parts
        case Analysis():
            return [thing.function, thing._key_values]
        case functools.partial():
            return [thing.func, thing.args, thing.keywords]
        case MethodType():
            return [thing.__func__, thing.__self__]
        case FunctionType():
            return _of_function(thing)
        case CodeType():
            return [thing.co_code, thing.co_consts, thing.co_names]
        case ModuleType():
            return [thing.__name__]
        case type():
            return [thing.__qualname__, *(_public(vars(thing)) if _is_users(thing) else [])]
    with suppress(Exception):  # an array of another library, if it gives its values up
        if hasattr(thing, "detach"):
            return [thing.detach().cpu().numpy()]
        if hasattr(thing, "__array__"):
            return [np.asarray(thing)]
    if _is_users(type(thing)):
        return [type(thing), *_public(getattr(thing, "__dict__", {}))]
    if dataclasses.is_dataclass(thing):
        return [getattr(thing, field.name, None) for field in dataclasses.fields(thing)]
    if isinstance(thing, SimpleNamespace | argparse.Namespace):
        return [vars(thing)]
    if hasattr(thing, "__wrapped__"):
        return [thing.__wrapped__]
    with suppress(Exception):  # a ufunc, a spline, a table; nothing is ever unpickled
        return [hashlib.sha256(pickle.dumps(thing)).digest()]
    return []


def _of_function(function: FunctionType) -> list[object]:
    enclosed = list(enclosed_by(function).values())
    if is_library(function.__code__.co_filename):
        return [function.__qualname__, enclosed]
    names = list(dict.fromkeys(_names(function.__code__)))
    read = [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [vars(each) for each in read if isinstance(each, ModuleType) and _is_users(each)]
    read += [module[name] for module in modules for name in names if name in module]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, enclosed, read]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _public(attributes: Mapping[str, object]) -> list[object]:
    kept = ("__init__", "__call__")
    return [value for name, value in attributes.items() if name[:2] != "__" or name in kept]


def _is_users(thing: type | ModuleType) -> bool:
    name = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
    file = getattr(sys.modules.get(name), "__file__", None)
    return name == "__main__" or bool(file and not is_library(file))
