"""Results as NetCDF files, and sweeps as Zarr stores. docs/results.md describes the format."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from dynsys.model.errors import InputError
from dynsys.model.provenance import as_json
from dynsys.output.chunks import first_damage
from dynsys.output.files import write_file
from dynsys.progress import stage
from dynsys.version import FORMAT_VERSION, VERSION

ENCODED = "json_attributes"  # names the attributes that NetCDF cannot hold as they are
COMPRESSED_FROM = 10_000  # entries of text


@stage("saving")
def save(result: xr.Dataset, path: str | Path, *, overwrite: bool = False) -> Path:
    """Write a result as NetCDF, atomically.

    Args:
        result: What an analysis or a sweep returned, or any Dataset.
        path: The file to write.
        overwrite: Replace the file if it exists.

    Returns:
        The file's path.

    Examples:
        >>> dynsys.save(dynsys.trajectory(dynsys.system("gd"), steps=3), "run.nc").name
        'run.nc'
    """
    if not isinstance(result, xr.Dataset):
        raise InputError(
            f"save takes an xarray.Dataset and then a path, not {type(result).__name__}"
        )
    stored = result.drop_encoding()
    stored.attrs = _encoded(
        {"dynsys_version": VERSION, **result.attrs, "format_version": FORMAT_VERSION}
    )
    encoding = {}
    for name, variable in stored.variables.items():
        variable.attrs = _encoded(variable.attrs)
        if variable.dtype.kind in "OU" and variable.size >= COMPRESSED_FROM:
            encoding[name] = {"dtype": "S1", "zlib": True, "complevel": 1}
    # HDF5 recovers badly from a full disk, so it writes to memory.
    buffer = io.BytesIO()
    try:
        stored.to_netcdf(buffer, engine="h5netcdf", encoding=encoding)
    except (TypeError, ValueError) as error:
        raise InputError(f"the result cannot be stored as NetCDF: {error}") from error
    path = Path(path).expanduser()
    write_file(path, buffer.getbuffer(), overwrite=overwrite)
    return path


@stage("loading")
def load(path: str | Path) -> xr.Dataset:
    """Read a stored result. A sweep's Zarr store is read lazily.

    Args:
        path: A NetCDF file, a Zarr store, or a folder with just one of these.

    Raises:
        InputError: If it is missing, damaged, unfinished, or of a newer format.

    Examples:
        >>> path = dynsys.save(dynsys.trajectory(dynsys.system("gd", eta=0.5), steps=2), "gd.nc")
        >>> dynsys.load(path).x.values.tolist()
        [1.0, 0.5, 0.25]
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"there is no {path}")
    if path.is_dir() and path.suffix != ".zarr":
        inside = results_in(path)
        if len(inside) > 1:
            raise InputError(
                f"{path} holds several results; name one of {', '.join(p.name for p in inside)}"
            )
        path = inside[0]
    try:
        result = (
            xr.open_zarr(path, chunks=None)
            if path.is_dir()
            else xr.load_dataset(path, engine="h5netcdf")
        )
        version = result.attrs.get("format_version")
        for holder in (result, *result.variables.values()):
            holder.attrs = _decoded(holder.attrs)
    except Exception as error:  # HDF5 and Zarr raise all kinds
        raise InputError(
            f"{path} is not a dynsys result, or is damaged or cut short ({type(error).__name__})"
        ) from error
    if not isinstance(version, int | np.integer) or "dynsys_version" not in result.attrs:
        raise InputError(f"{path} is not a dynsys result: it has no format version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this dynsys reads up to {FORMAT_VERSION}; upgrade "
            "dynsys"
        )
    kind = result.attrs.get("analysis", "result")
    if path.is_dir() and not result.attrs.get("complete"):
        raise InputError(
            f"{path} is an unfinished {kind}; run it again with the same settings to resume it"
        )
    if path.is_dir() and (lost := first_damage(path, result)):
        raise InputError(
            f"{path} is damaged: its chunk {lost} is missing or cut short; run the {kind} again "
            "with the same settings to repair it"
        )
    return result


def results_in(folder: Path) -> list[Path]:
    """The stored results in a folder, or the one that `folder` is."""
    if not folder.exists():
        raise InputError(f"there is no {folder}")
    if folder.is_file() or folder.suffix == ".zarr":
        return [folder]
    found = sorted(
        path for path in folder.iterdir() if path.suffix in (".nc", ".zarr") and path.name[0] != "."
    )
    if not found:
        raise InputError(f"{folder} holds no results")
    return found


def _is_native(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        keeps_shape = value.ndim == 0 or (value.ndim == 1 and value.size > 1)
        return keeps_shape and value.dtype.kind in "iufU"
    return type(value) in (str, float) or (type(value) is int and abs(value) < 2**63)


def _encoded(attributes: dict) -> dict:
    others = [name for name, value in attributes.items() if not _is_native(value)]
    encoded = attributes | {name: as_json(attributes[name]) for name in others}
    return encoded | ({ENCODED: json.dumps(others)} if others else {})


def _decoded(attributes: dict) -> dict:
    plain = {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in attributes.items()
    }
    return plain | {name: json.loads(plain[name]) for name in json.loads(plain.pop(ENCODED, "[]"))}
