"""A cell's whole result as one piece of text, from which `verify` can recheck its proofs."""

import base64
import json
import zlib
from typing import Any

import numpy as np
import xarray as xr

from dynsys.model.provenance import as_json

NOT_KEPT = "not kept"
ROOM = 2**25  # bytes for the results of all cells, unless the user asks for every one


def packed(result: xr.Dataset, room: float) -> str:
    """The text, or `NOT_KEPT` if the result has more bytes than there is room for."""
    texts = sum(len(value) for value in result.attrs.values() if isinstance(value, str))
    if texts + sum(variable.nbytes for variable in result.variables.values()) > room:
        return NOT_KEPT
    variables = {str(name): _as_data(variable) for name, variable in result.variables.items()}
    text = as_json([variables, list(map(str, result.coords)), result.attrs])
    return base64.b64encode(zlib.compress(text.encode("utf-8", "replace"), 1)).decode()


def unpacked(text: str) -> xr.Dataset:
    variables, coordinates, attributes = json.loads(zlib.decompress(base64.b64decode(text)))
    made = {name: _variable(*data) for name, data in variables.items()}
    return xr.Dataset(made, attrs=attributes).set_coords(coordinates)


def _as_data(variable: xr.Variable) -> list[Any]:
    values = variable.values
    if values.dtype.kind in "biufc":
        kind = values.dtype.str
        entries: Any = base64.b64encode(values.tobytes()).decode()
    else:
        kind = "text"
        entries = list(map(str, values.flat))
    return [variable.dims, values.shape, kind, entries, variable.attrs]


def _variable(
    dims: list[str], shape: list[int], kind: str, entries: Any, attributes: dict
) -> xr.Variable:
    if kind == "text":
        values = np.array(entries, str)
    else:
        values = np.frombuffer(base64.b64decode(entries), kind).copy()
    return xr.Variable(dims, values.reshape(shape), attributes)
