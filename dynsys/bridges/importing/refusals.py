"""Why an optimizer cannot be imported, and where in its own code."""

import linecache
import re
import traceback
from collections.abc import Iterable
from pathlib import Path

from dynsys.model.errors import InputError

# Frames in these files only pass a call on.
_GO_BETWEEN = re.compile(r"/(dynsys/bridges|jax|jaxlib|numpy|torch(?!/optim/))/|^<")

RANDOM = "draws random numbers; use `noise=`, or write the rule with dynsys.normal()"


class Untraceable(BaseException):
    """An operation that has no symbolic form. No `except Exception` of a library may hide it."""


class NeedsValues(BaseException):
    """These parameters shape the step, so it must be traced again with their values."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = frozenset(names)


class Refused(InputError):
    """The reason why an optimizer is not imported, without its name."""


def at_line(cause: str, frames: Iterable[tuple[str, int]]) -> str:
    """The cause, after the first of these files and lines that is the optimizer's own."""
    for filename, line in frames:
        if not _GO_BETWEEN.search(Path(filename).as_posix()):
            text = linecache.getline(filename, line).strip()
            return f"{Path(filename).name}, line {line}{f' (`{text}`)' if text else ''}: {cause}"
    return cause


def explained(error: BaseException) -> str:
    """One line for an error that the optimizer's code raised or met."""
    cause = (str(error).strip().splitlines() or [""])[0]
    if not isinstance(error, Untraceable):
        cause = f"{type(error).__name__}: {cause}"
    frames = [
        (frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    return at_line(cause, reversed(frames))
