"""What a result is about, in one line."""

import json
from typing import Any

import xarray as xr


def title(result: xr.Dataset) -> str:
    return ": ".join(filter(None, [str(result.attrs.get("analysis", "")), describe_system(result)]))


def describe_system(result: xr.Dataset) -> str:
    """The map, its loss and its parameters, in one line."""
    attributes = result.attrs
    swept = json.loads(attributes.get("options", "{}")).get("over") or {}
    parameters = {
        k.removeprefix("loss."): v
        for k, v in json.loads(attributes.get("parameters", "{}")).items()
    }
    varied = (
        {*swept, attributes.get("parameter"), attributes.get("second")}
        if isinstance(swept, dict)
        else set()
    )
    values = ", ".join(
        f"{name}={_brief(value)}" for name, value in parameters.items() if name not in varied
    )
    loss = f" on {attributes['loss']}" if "loss" in attributes else ""
    return f"{attributes.get('map', '')}{loss}" + (f" ({values})" if values else "")


def _brief(value: Any) -> str:
    text = str(value).replace("'", "")
    return text if len(text) <= 40 else f"{text[:36]}…"
