"""A sweep on disk: a Zarr store that fills chunk by chunk, and that a later run can finish."""

import json
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr

from dynsys.model.errors import InputError
from dynsys.sweeps.grid import Region
from dynsys.sweeps.runner import Arrays

NAME = "sweep.zarr"


def store_path(out: Any) -> Path:
    path = Path(out).expanduser()
    return path if path.suffix == ".zarr" else path / NAME


class Store:
    """Opens the store at `path` if it holds the same sweep as `template`, or else makes it."""

    def __init__(
        self, path: Path, template: xr.Dataset, chunk: tuple[int, ...], overwrite: bool
    ) -> None:
        self.path = path
        if not path.exists():
            _create(path, template, chunk)
        try:
            self.group = zarr.open_group(path, mode="r+", use_consolidated=False)
            stored = dict(self.group.attrs)
        except (OSError, ValueError) as error:
            raise InputError(f"{path} is in the way, and is not a sweep") from error
        if overwrite and "fingerprint" in stored:
            shutil.rmtree(path)
            _create(path, template, chunk)
            self.group = zarr.open_group(path, mode="r+", use_consolidated=False)
        elif stored.get("fingerprint") != template.attrs["fingerprint"]:
            changed = [
                key
                for key in ("map", "loss", "parameters", "start", "options")
                if stored.get(key) != template.attrs.get(key)
            ]
            raise InputError(
                f"{path} holds a sweep with other settings "
                f"({', '.join(changed) or 'the rule or the grid'}); "
                "repeat those to resume it, choose another folder, or ask to overwrite it"
            )
        self.arrays = {str(name): self.group[name] for name in template.data_vars}
        self.chunk = self.arrays["status"].chunks

    def is_done(self, region: Region) -> bool:
        key = ".".join(str(side.start // length) for side, length in zip(region, self.chunk))
        return (self.path / "status" / key).exists()

    def write(self, region: Region, found: Arrays) -> None:
        # Zarr replaces each chunk's file atomically, and the status, written last, marks it done.
        for name in sorted(found, key="status".__eq__):
            self.arrays[name][region] = found[name]


def annotate(path: Path, attributes: Mapping[str, Any]) -> None:
    zarr.open_group(path, mode="r+", use_consolidated=False).attrs.update(attributes)
    zarr.consolidate_metadata(path)


def _create(path: Path, template: xr.Dataset, chunk: tuple[int, ...]) -> None:
    draft = path.with_name(f".{uuid.uuid4().hex}.zarr")
    try:
        attributes = json.loads(json.dumps(template.attrs)) | {"complete": 0}
        group = zarr.open_group(draft, mode="w", zarr_format=2, attributes=attributes)
        for name, variable in template.variables.items():
            is_data = name in template.data_vars
            array = group.create_array(
                str(name),
                shape=variable.shape,
                dtype=variable.dtype,
                chunks=chunk + variable.shape[len(chunk) :] if is_data else variable.shape,
                fill_value=np.nan if variable.dtype == float else None,
                attributes={**variable.attrs, "_ARRAY_DIMENSIONS": list(variable.dims)},
            )
            if not is_data:
                array[...] = variable.values
        zarr.consolidate_metadata(draft)
        draft.rename(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
