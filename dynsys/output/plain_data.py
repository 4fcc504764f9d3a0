"""A result as plain data, for scripts."""

import json
from typing import Any

import numpy as np
import xarray as xr

from dynsys.model.findings import findings, overview
from dynsys.model.presentation import presentation_of

MOST_VALUES = 2000


def as_data(result: xr.Dataset) -> dict[str, Any]:
    """The findings and every small variable, as strict JSON can hold them."""
    evidence = presentation_of(result).evidence
    small = {
        str(name): _plain(v.values.tolist())
        for name, v in result.variables.items()
        if v.size <= MOST_VALUES and "t" not in v.dims and name not in evidence
    }
    return {
        **{key: result.attrs[key] for key in ("map", "loss", "arithmetic") if key in result.attrs},
        **{
            key: json.loads(result.attrs[key])
            for key in ("parameters", "start", "options")
            if key in result.attrs
        },
        "overview": [finding._asdict() for finding in overview(result)],
        "findings": [finding._asdict() for finding in findings(result)],
        "values": small,
    }


def _plain(value: object) -> object:
    if isinstance(value, list):
        return [_plain(entry) for entry in value]
    if isinstance(value, complex):
        return {"re": _plain(value.real), "im": _plain(value.imag)}
    if isinstance(value, float) and not np.isfinite(value):
        return None if value != value else str(value)
    return value if isinstance(value, str | int | float | None) else str(value)
