"""The attributes that say where a result came from."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xarray import Dataset

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from dynsys.model.network import Network
from dynsys.model.system import System
from dynsys.model.values import show
from dynsys.version import FORMAT_VERSION, VERSION


def provenance(name: str, system: System, options: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that say where a result came from. Nested ones are JSON text."""
    states = {} if isinstance(system.loss, Network) else system.start
    start = {name: values[0] if len(values) == 1 else values for name, values in states.items()}
    loss = {"loss": system.loss.name, "loss_source": system.loss.source} if system.loss else {}
    return {
        "analysis": name,
        "map": system.name,
        "map_source": system.definition.source,
        **({"map_notes": as_json(system.definition.notes)} if system.definition.notes else {}),
        **loss,
        **({"data": system.data.text} if system.data else {}),
        "parameters": as_json(system.parameters),
        "start": as_json(start | ({"t": system.t} if system.t else {})),
        "options": as_json({k: v for k, v in options.items() if v is not None and k != "init"}),
        "dynsys_version": VERSION,
        "format_version": FORMAT_VERSION,
    }


def as_json(value: Any) -> str:
    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, np.generic | range):
            return np.asarray(value).tolist()
        if (shown := show(value)) is not value:
            return shown
        if hasattr(value, "__fspath__"):
            return str(value)
        return getattr(value, "__name__", type(value).__name__)

    return json.dumps(value, default=plain, ensure_ascii=False)


def stored_names(result: "Dataset") -> list[str]:
    """The names of the states of the system that a result is about."""
    start = json.loads(result.attrs["start"])
    count = json.loads(result.attrs["graph"])["states"] if "graph" in result.attrs else len(start)
    return list(start)[:count]  # a last `t` is no state
