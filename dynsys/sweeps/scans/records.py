"""What one cell leaves: a line of JSON, which is the same in a pipe, on a cluster and on disk."""

import functools
import json
from typing import Any, NamedTuple, Self

OK = "ok"
# The statuses of a cell that has no result, and what a sentence says of such cells.
UNANSWERED = {
    "invalid": "out of range",
    "declined": "declined",
    "failed": "ended by an error",
    "timeout": "stopped for taking too long",
    "crashed": "lost with a worker that died",
}
LOST = ("timeout", "crashed")  # these say more of the machine than of the cell
RESERVED = ("status", "reason", "answered", "evidence")  # the variables of a scan itself


class Field(NamedTuple):
    """A value's name and meaning, and for an array its dimensions and the labels along each."""

    name: str
    description: str
    dims: tuple[str, ...] = ()
    labels: tuple[tuple[Any, ...], ...] = ()


class Record(NamedTuple):
    status: str
    reason: str = ""
    fields: tuple[Field, ...] = ()
    values: tuple[Any, ...] = ()  # for each field: a number, a word, None, or a flat list of them
    evidence: str = ""  # the whole result, packed, if it can hold a proof
    is_bad_input: bool = False  # whether it failed with an InputError
    offered: tuple[str, ...] = ()  # what the result has, if it lacks a measure that was asked for

    def as_line(self) -> str:
        # The fields are text of their own, so that the reader parses them once for all cells.
        return json.dumps([*self[:2], json.dumps(self.fields), *self[3:]], default=_from_complex)

    @classmethod
    def from_line(cls, line: str) -> Self:
        status, reason, fields, *others = json.loads(line, object_hook=_to_complex)
        return cls(status, reason, _fields(fields), *others)


@functools.lru_cache(1024)
def _fields(text: str) -> tuple[Field, ...]:
    return tuple(
        Field(name, description, tuple(dims), tuple(map(tuple, labels)))
        for name, description, dims, labels in json.loads(text)
    )


def _from_complex(value: complex) -> dict[str, float]:
    return {"real": value.real, "imag": value.imag}


def _to_complex(parts: dict[str, float]) -> complex:
    return complex(**parts)
