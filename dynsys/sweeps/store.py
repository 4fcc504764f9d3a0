"""A grid on disk: a Zarr store that fills chunk by chunk, and that a later run can finish."""

import json
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr
from filelock import FileLock, Timeout

from dynsys.model.errors import InputError
from dynsys.output.chunks import ALL_CHUNKS, chunk_file, is_sound
from dynsys.sweeps.grid import Arrays, Region, chunk_shape, regions

SETTINGS = ("map", "loss", "parameters", "start", "options", "map_source", "loss_source")
_UNSTATED = {"sweep": "the rule or the grid", "scan": "the code, what it reads, or the grid"}
_EVERY_CHUNK = {"write_empty_chunks": True}  # or one of NaN could not be told from one that is lost


def store_path(out: str | Path, kind: str) -> Path:
    """Where a "sweep" or a "scan" goes, given a folder or the store's own name."""
    path = Path(out).expanduser()
    return path if path.suffix == ".zarr" else path / f"{kind}.zarr"


def lock_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


@contextmanager
def only_writer(path: Path, kind: str) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(lock_path(path), timeout=0))
        except Timeout:
            raise InputError(f"another {kind} is writing to {path}") from None
        except (OSError, NotImplementedError):  # a file system without locks
            pass
        yield


class Store:
    """Opens the store at `path` if it holds the same job as `template`, or else makes it.

    `run_chunk` tests the chunks of another release; it is None if those are known to differ.
    """

    def __init__(
        self,
        path: Path,
        template: xr.Dataset,
        chunk: tuple[int, ...],
        overwrite: bool,
        run_chunk: Callable[[Region], Arrays] | None,
    ) -> None:
        self.path = path
        self.kind = template.attrs["analysis"]
        if not path.exists() or (overwrite and "fingerprint" in self._attributes()):
            _create(path, template, chunk)
        stored = self._attributes()
        changed = [key for key in SETTINGS if stored.get(key) != template.attrs.get(key)]
        is_same = stored.get("fingerprint") == template.attrs["fingerprint"]
        # Another release compiles the same sweep otherwise, so it is known by what it computes.
        may_be_same = (
            not changed and stored.get("dynsys_version") != template.attrs["dynsys_version"]
        )
        if is_same or may_be_same:
            group = zarr.open_group(path, mode="r+", use_consolidated=False)
            self.arrays = {
                str(name): group[name].with_config(_EVERY_CHUNK) for name in template.data_vars
            }
            self.chunk = next(iter(self.arrays.values())).chunks[: len(chunk)]
            self.is_whole = ALL_CHUNKS in stored
        if may_be_same and not is_same and not (run_chunk and self._holds(template, run_chunk)):
            raise InputError(
                f"{path} holds a {self.kind} by release {stored.get('dynsys_version')} whose "
                "grid or values are not this one's; choose another folder, or ask to overwrite it"
            )
        if not (is_same or may_be_same):
            raise InputError(
                f"{path} holds a {stored.get('analysis', self.kind)} with other settings "
                f"({', '.join(changed) or _UNSTATED[self.kind]}); "
                "repeat those to resume it, choose another folder, or ask to overwrite it"
            )

    def _attributes(self) -> dict[str, Any]:
        try:
            return dict(zarr.open_group(self.path, mode="r", use_consolidated=False).attrs)
        except (OSError, ValueError) as error:
            raise InputError(f"{self.path} is in the way, and is not a {self.kind}") from error

    def _holds(self, template: xr.Dataset, run_chunk: Callable[[Region], Arrays]) -> bool:
        """Whether it has the same axes, and its first finished chunk is nearly what is due."""
        stored = xr.open_zarr(self.path, chunks=None)
        if not all(stored[name].equals(template[name]) for name in template.coords):
            return False
        region = next(filter(self.is_done, regions(template["status"].shape, self.chunk)), None)
        if region is None:
            return True
        for name, due in run_chunk(region).items():
            found = self.arrays[name][region]
            # A chaotic cell keeps only its statistics.
            agrees = (
                np.isclose(found, due, 0.05, 0.02, True) if due.dtype == float else found == due
            )
            if agrees.mean() < 0.75:
                return False
        return True

    def is_done(self, region: Region) -> bool:
        index = [side.start // length for side, length in zip(region, self.chunk)]
        return all(
            is_sound(
                chunk_file(self.path, name, index, array.ndim), self.is_whole or name == "status"
            )
            for name, array in self.arrays.items()
        )

    def write(self, region: Region, found: Arrays) -> None:
        # Zarr replaces each chunk's file atomically, and the status, written last, marks it done.
        for name in sorted(found, key="status".__eq__):
            self.arrays[name][region] = found[name]

    def add(self, result: xr.Dataset) -> None:
        """Write whole variables, which could not be known when the store was made."""
        group = zarr.open_group(self.path, mode="r+", use_consolidated=False)
        group.attrs["complete"] = 0
        for name in list(group.array_keys()):
            del group[name]
        for key, variable in result.variables.items():
            sides = chunk_shape(variable.shape, 2**10 if variable.dtype == object else 2**18)
            _new_array(group, str(key), variable, sides)[...] = variable.values


def annotate(path: Path, attributes: Mapping[str, Any]) -> None:
    zarr.open_group(path, mode="r+", use_consolidated=False).attrs.update(attributes)
    zarr.consolidate_metadata(path)


def _create(path: Path, template: xr.Dataset, chunk: tuple[int, ...]) -> None:
    draft = path.with_name(f".{uuid.uuid4().hex}.zarr")
    try:
        attributes = json.loads(json.dumps(template.attrs)) | {"complete": 0, ALL_CHUNKS: 1}
        group = zarr.open_group(draft, mode="w", zarr_format=2, attributes=attributes)
        for name, variable in template.variables.items():
            is_data = name in template.data_vars
            sides = chunk + variable.shape[len(chunk) :] if is_data else variable.shape
            array = _new_array(group, str(name), variable, sides)
            if not is_data:
                array[...] = variable.values
        zarr.consolidate_metadata(draft)
        if path.exists():  # it goes only once its successor stands
            shutil.rmtree(path)
        draft.rename(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _new_array(
    group: zarr.Group, name: str, variable: xr.Variable, sides: tuple[int, ...]
) -> zarr.Array:
    return group.create_array(
        name,
        shape=variable.shape,
        dtype=str if variable.dtype == object else variable.dtype,
        chunks=sides,
        fill_value=np.nan if variable.dtype == float else None,
        compressors={"id": "blosc"},
        config=_EVERY_CHUNK,
        attributes={**variable.attrs, "_ARRAY_DIMENSIONS": list(variable.dims)},
    )
