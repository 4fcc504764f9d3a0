"""What the analyses' Datasets have in common."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from dynsys.engine.run import STATUS, Run
from dynsys.engine.trace import probe, trace
from dynsys.model.analysis import Finding, as_json, observed
from dynsys.model.network import Network
from dynsys.model.system import System

Dims = str | tuple[str, ...]
# Summaries and pictures ask whether a result has these, so no state may stand in for one.
RESERVED = ("coordinate", "status", "sharpness", "complete", "w_peak", "bound", "theorem", "curve")
W = "normalised sharpness 2S/S*; the edge of stability is at 2"


def described(description: str, values: Any, dims: Dims = ()) -> xr.Variable:
    return xr.Variable(dims, values, {"description": description})


def texts(description: str, values: Any, dims: Dims) -> xr.Variable:
    return described(description, np.array(values, str), dims)


def from_run(
    run: Run, variables: Mapping[str, xr.Variable], times: np.ndarray | None = None
) -> xr.Dataset:
    """A Dataset on `t`, with the run's status."""
    status = {
        "status": described(", ".join(STATUS), run.status),
        "last_step": described(
            "the last step that is finite and not stalled",
            run.last if run.held_from is None else run.held_from,
        ),
    }
    t = described("step", np.arange(run.steps + 1) if times is None else times, "t")
    return xr.Dataset({**variables, **status}, {"t": t}, {"arithmetic": run.arithmetic})


def add_states(
    result: xr.Dataset,
    system: System,
    values: np.ndarray,
    dims: tuple[str, ...],
    prefix: str = "",
    what: str = "state {}",
) -> list[str]:
    """Add each state by name, from an array whose last axis is the whole state vector.

    A state whose name the result already uses becomes `state_NAME`. Returns the names.
    """
    dimension, names = system.dimension, []
    for position, state in enumerate(system.start):
        name = prefix + state
        while name in result.variables or name in (*result.dims, *dims, *RESERVED):
            name = f"state_{name}"
        part = values[..., position * dimension : (position + 1) * dimension]
        extra = ("coordinate",) if dimension > 1 else ()
        result[name] = described(what.format(state), part if extra else part[..., 0], dims + extra)
        names.append(name)
    if not prefix:
        result.attrs["states"] = json.dumps(names)
    return names


def state_names(result: xr.Dataset) -> list[str]:
    return json.loads(result.attrs.get("states", "[]"))


def has_w(result: xr.Dataset) -> bool:
    """Whether a result holds values of w; a plain map may have a state of that name."""
    return "loss" in result.attrs and "w" in result and bool(np.isfinite(result["w"]).any())


def note_limit(result: xr.Dataset, system: System) -> xr.Dataset:
    """Record that a rule which depends on t was analysed in its limit."""
    traced = probe if isinstance(system.loss, Network) else trace
    if system.definition.timed and traced(system).timed:
        result.attrs["limit"] = "The rule depends on t; this is about its limit for large t."
    return result


def graph_attribute(system: System, with_probe: bool) -> str:
    """All that `verify` needs to recheck a proof without running any stored code."""
    graph = {
        "parameters": system.parameters,
        "states": len(system.start),
        "trace": trace(system).autonomous.to_data(),
        "probe": probe(system).autonomous.to_data() if with_probe else None,
    }
    return as_json(graph)


def caveats(result: xr.Dataset) -> Iterator[Finding | str]:
    """What a reader must know before trusting the rest."""
    if "limit" in result.attrs:
        yield result.attrs["limit"]
    if "status" in result and (status := result["status"].item()) != "ok":
        step = int(result["last_step"])
        remedy = " Raise the digits, or move the minimum to 0." if status == "stalled" else ""
        yield observed(f"The run is {status} after step {step}: {STATUS[status]}.{remedy}")


def plural(count: Any, noun: str) -> str:
    return f"{int(count):,} {noun}{'s' * (int(count) != 1)}"


def cycle_name(period: Any) -> str:
    return f"{int(period)}-cycle" if period > 1 else "fixed point"


def at_or_through(period: Any) -> str:
    return "at" if period == 1 else "through"


def number(value: Any, digits: int = 6) -> str:
    """A real or complex number for a sentence."""
    value = complex(np.asarray(value)[()])
    real = f"{value.real:.{digits}g}"
    return f"{real} ± {abs(value.imag):.{digits}g}i" if value.imag else real


def power_of_ten(log10: float) -> str:
    """A size given by its logarithm, which may lie far beyond float64."""
    if not np.isfinite(log10):
        return number(10.0**log10)
    if abs(log10) < 4:
        return number(10**log10, 3)
    return f"{10 ** (log10 % 1):.2g}e{int(np.floor(log10))}"
