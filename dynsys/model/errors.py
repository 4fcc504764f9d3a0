"""The errors that dynsys raises on purpose. Each message is one line that names the cause."""

import difflib
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path

_LIBRARIES = (
    str(Path(__file__).parents[1]),
    sysconfig.get_path("stdlib"),
    sysconfig.get_path("purelib"),
    "<frozen",
)
NO_FROZEN_MAP = "a plain map has no frozen map; that belongs to optimizers"


class DynsysError(ValueError):
    """The base of every error that dynsys raises on purpose."""


class InputError(DynsysError):
    """A name, a value, a file or a rule that cannot be used."""


class BadDefinition(InputError):
    """A function that a decorator cannot take. The message says where it stands."""


class BrokenPlugin(InputError):
    """A user's file or another package could not be loaded."""


class NotApplicable(DynsysError):
    """The input is sound, but this analysis has nothing true to say about it."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """An error for a misspelt name, with the nearest known one."""
    choices = list(known)
    # The second ratio ignores order, so that two swapped letters still count as near.
    matchers = {
        choice: difflib.SequenceMatcher(None, str(name).lower(), choice.lower())
        for choice in choices
    }
    nearness = {choice: m.ratio() + m.quick_ratio() for choice, m in matchers.items()}
    nearest = max(choices, key=nearness.__getitem__, default=None)
    hint = f"did you mean {nearest!r}? " if nearest and nearness[nearest] > 1 else ""
    return InputError(f"unknown {kind} {name!r}; {hint}known: {', '.join(choices) or 'none'}")


def is_library(file: str) -> bool:
    """Whether a file is dynsys's, Python's or an installed package's, and so not the user's."""
    return file.startswith(_LIBRARIES)


def blame(error: BaseException) -> str:
    """One line for an error inside a user's code: the last line of theirs that ran, and why.

    Args:
        error: The exception that was caught.

    Returns:
        The file, the line and the cause, or the cause alone if no line of the user's ran.

    Examples:
        >>> from dynsys.toolkit import blame
        >>> try:
        ...     1 / 0
        ... except Exception as error:
        ...     print(blame(error))
        <...>, line 2 (`1 / 0`): ZeroDivisionError: division by zero
    """
    if isinstance(error, SyntaxError) and error.filename:
        return f"{Path(error.filename).name}, line {error.lineno}: {error.msg}"
    cause = " ".join(str(error).split())
    if not isinstance(error, DynsysError):
        cause = f"{type(error).__name__}: {cause}"
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not is_library(frame.filename)]
    if not theirs:
        return cause
    frame = theirs[-1]
    quoted = f" (`{frame.line}`)" if frame.line else ""
    return f"{Path(frame.filename).name}, line {frame.lineno}{quoted}: {cause}"
