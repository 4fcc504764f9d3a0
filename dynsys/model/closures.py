"""Reading what a user's function has captured."""

from contextlib import suppress
from types import FunctionType


def enclosed_by(function: FunctionType) -> dict[str, object]:
    """The values in its closure, by name."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # it is not yet set
            found[name] = cell.cell_contents
    return found
