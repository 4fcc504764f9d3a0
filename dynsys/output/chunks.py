"""Whether the chunks of a stored sweep are all there. Zarr reads a missing one as NaN."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import xarray as xr

ALL_CHUNKS = "all_chunks"  # an attribute of stores that have a file even for a chunk of NaN
_LENGTH = slice(12, 16)  # where a Blosc header states the length of its file


def chunk_file(store: Path, name: str, index: Sequence[int], dimensions: int) -> Path:
    return store / name / ".".join(map(str, [*index, *[0] * (dimensions - len(index))]))


def is_sound(file: Path, must_exist: bool) -> bool:
    if not file.exists():
        return not must_exist
    with file.open("rb") as opened:
        header = opened.read(_LENGTH.stop)
    return 0 < int.from_bytes(header[_LENGTH], "little") == file.stat().st_size


def first_damage(store: Path, result: xr.Dataset) -> str | None:
    """The name of a chunk that is missing or cut short, if there is one."""
    for name, variable in result.data_vars.items():
        counts = (math.ceil(a / b) for a, b in zip(variable.shape, variable.encoding["chunks"]))
        must_exist = ALL_CHUNKS in result.attrs or variable.dtype != float
        for index in itertools.product(*map(range, counts)):
            file = chunk_file(store, str(name), index, variable.ndim)
            if not is_sound(file, must_exist):
                return f"{name}/{file.name}"
    return None
