"""The rows of data over which a loss is a mean, read from whatever form a user has them in."""

import functools
import hashlib
import math
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dynsys.model.errors import InputError
from dynsys.model.values import exact_array, tidy

MOST_ROWS = 2**26
MOST_ENTRIES = 2**30
MOST_SPELT = 200  # entries that a result records one by one
SUFFIXES = (".npy", ".npz", ".csv", ".txt")


@dataclass(frozen=True, eq=False)
class Data:
    """A loss's rows. `len` counts them, and a slice or a list of indices gives some of them.

    Each entry is a float64, which stands for its shortest decimal as a parameter does.

    Attributes:
        table: The entries of each row, side by side.
        shapes: The shape of each part of a row.
        is_tuple: Whether a row is a tuple of its parts, and not its one part.
    """

    table: np.ndarray
    shapes: tuple[tuple[int, ...], ...]
    is_tuple: bool = False

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: Any) -> "Data":
        table = self.table[rows].reshape(-1, self.table.shape[1])
        return Data(np.ascontiguousarray(table), self.shapes, self.is_tuple)

    def shaped(self, entries: np.ndarray) -> Any:
        """One row as the loss receives it; or, from the whole table, the data as it was given.

        Args:
            entries: Numbers or symbols, whose last axis runs along a row of the table.

        Examples:
            >>> data = dynsys.system("gd", loss="least-squares", data=([[1, 2]], [3])).data
            >>> data.shaped(data.table[0])
            (array([1., 2.]), np.float64(3.0))
        """
        ends = np.cumsum([0, *map(math.prod, self.shapes)])
        parts = tuple(
            entries[..., first:last].reshape((*entries.shape[:-1], *shape)).copy()[()]
            for first, last, shape in zip(ends, ends[1:], self.shapes)
        )
        return parts if self.is_tuple else parts[0]

    @functools.cached_property
    def text(self) -> str:
        """As it is typed on the command line; or, if that is long, its size and a checksum."""
        if self.table.size > MOST_SPELT:
            digest = hashlib.sha256(repr(self.shapes).encode() + self.table.tobytes())
            return f"{len(self)} rows (sha256 {digest.hexdigest()[:16]})"
        whole = self.shaped(self.table)
        parts = [repr(part.tolist()) for part in (whole if self.is_tuple else [whole])]
        text = re.sub(r"\.0\b| ", "", ",".join(parts))
        return f"({text}{',' * (len(parts) == 1)})" if self.is_tuple else text

    def __repr__(self) -> str:
        return self.text


def read_data(given: Any) -> Data:
    """From an array or lists of rows, a tuple of those, their text, or the name of a file."""
    if isinstance(given, Data):
        return given
    if isinstance(given, str | Path):
        given = _from_text(str(given))
    if isinstance(given, list) and _are_records(given):
        given = tuple(map(list, zip(*given)))
    is_tuple = isinstance(given, tuple) and bool(given) and all(map(_is_column, given))
    parts = [_floats(part) for part in (given if is_tuple else [given])]
    if len(lengths := {len(part) for part in parts}) > 1:
        counts = " and ".join(f"{length:,}" for length in sorted(lengths))
        raise InputError(f"the parts of data must have equally many rows, not {counts}")
    if len(parts[0]) > MOST_ROWS:
        raise InputError(f"data has {len(parts[0]):,} rows, and at most {MOST_ROWS:,} fit")
    table = np.ascontiguousarray(np.hstack([part.reshape(len(part), -1) for part in parts]))
    if table.size > MOST_ENTRIES:
        raise InputError(f"data has {table.size:,} entries, and at most {MOST_ENTRIES:,} fit")
    if not (is_finite := np.isfinite(table)).all():
        row, column = np.argwhere(~is_finite)[0]
        raise InputError(f"data must be finite, and row {row} has {table[row, column]}")
    table.flags.writeable = False
    return Data(table, tuple(part.shape[1:] for part in parts), is_tuple)


def _is_column(part: Any) -> bool:
    return isinstance(part, list | range) or len(getattr(part, "shape", ())) > 0


def _are_records(rows: list) -> bool:
    """Whether they are such as `zip(inputs, targets)` gives."""
    if not rows or not all(isinstance(row, tuple) and len(row) == len(rows[0]) for row in rows):
        return False
    return any(map(_is_column, rows[0]))


def _floats(part: Any) -> np.ndarray:
    if np.ma.is_masked(part):
        raise InputError("data has masked entries; fill them, or leave out their rows")
    try:
        entries = np.asarray(part.detach() if hasattr(part, "detach") else part)
    except ValueError:
        raise InputError(
            "data has rows of different lengths; give inputs and targets as a tuple, (X, y)"
        ) from None
    if not entries.ndim or entries.dtype.kind == "c":
        raise InputError(
            "data must be a list or an array of rows of real numbers, or a tuple of such arrays"
        )
    if not entries.size:
        raise InputError("data is empty")
    if entries.dtype == object and any(map(_is_column, entries.flat)):
        return _floats(entries.tolist())
    try:
        return (entries if entries.dtype.kind in "biuf" else _exact(entries)).astype(float)
    except OverflowError:
        raise InputError("data must be finite, and has an entry beyond float64") from None


def _exact(given: Any) -> np.ndarray:
    return exact_array(given, "data", is_list=True)


def _from_text(text: str) -> Any:
    if text.lower().endswith(SUFFIXES):
        return _from_file(Path(text))
    text = tidy(text)
    if not (text.startswith("(") and "[" in text):
        return _exact(text)
    parts = [""]
    depth = 0
    for letter in text[1:].removesuffix(")"):
        depth += (letter in "[(") - (letter in "])")
        if letter == "," and not depth:
            parts.append("")
        else:
            parts[-1] += letter
    return tuple(_exact(part) for part in parts if part.strip())


def _from_file(path: Path) -> Any:
    try:
        if path.suffix.lower() == ".npz":
            with np.load(path, allow_pickle=False) as arrays:
                return tuple(arrays.values())
        if path.suffix.lower() == ".npy":
            return np.load(path, allow_pickle=False)
        text = path.read_text(encoding="utf-8-sig")
        lines = [line for line in text.splitlines() if line.strip()]
        with warnings.catch_warnings(action="ignore"):  # of an empty file, which is refused later
            rows = np.loadtxt(lines, delimiter="," if "," in text else None, ndmin=2)
        return rows[:, 0] if rows.shape[1] == 1 else rows
    except Exception as error:  # a damaged archive raises any kind
        cause = " ".join(str(error).split()).partition("; use")[0]
        raise InputError(f"data cannot be read from {path}: {cause}") from None
