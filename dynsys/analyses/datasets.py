"""What the analyses' Datasets have in common."""

import decimal
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from dynsys.engine.runs.run import STATUS, Run
from dynsys.engine.tracing.tracer import trace, traced_rule
from dynsys.model.analysis import Finding, as_json, observed
from dynsys.model.network import Network
from dynsys.model.system import System

Dims = str | tuple[str, ...]
# Summaries and pictures ask whether a result has these, so no state may stand in for one.
RESERVED = (
    "coordinate",
    "status",
    "sharpness",
    "complete",
    "w_peak",
    "bound",
    "theorem",
    "curve",
    "chaotic",
    "trusted_step",
)
W = "normalised sharpness 2S/S*; the edge of stability is at 2"


def described(description: str, values: Any, dims: Dims = ()) -> xr.Variable:
    return xr.Variable(dims, values, {"description": description})


def texts(description: str, values: Any, dims: Dims) -> xr.Variable:
    return described(description, np.array(values, str), dims)


def from_run(
    run: Run, variables: Mapping[str, xr.Variable], times: np.ndarray | None = None
) -> xr.Dataset:
    """A Dataset on `t`, with the run's status."""
    first, trust = run.system.t, run.trust
    status = {
        "status": described(", ".join(STATUS), run.status),
        "last_step": described("the last step that is finite and not stalled", first + run.usable),
    }
    if trust is not None:
        status["trusted_step"] = described(
            "up to this step a run with other rounding agrees with this one", first + trust.steps
        )
        status["chaotic"] = described(
            "whether the two then part for good, so that only statistics carry over",
            trust.is_chaotic,
        )
    t = described("step", run.times if times is None else times, "t")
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


def note_limit(result: xr.Dataset, system: System, period: int | None = None) -> xr.Dataset:
    """Record that a rule which depends on t was analysed in its limit, of the frozen map's
    `period` or else of the whole map's.
    """
    is_network = isinstance(system.loss, Network)
    if (traced_rule(system) if is_network else trace(system)).program.timed:
        result.attrs["limit"] = limit_note(period or trace(system).autonomous.period)
    return result


def limit_note(period: int, subject: str = "this") -> str:
    if period == 1:
        return f"The rule depends on t; {subject} is about its limit for large t."
    return (
        f"For large t the rule repeats every {period:,} steps; {subject} is about the map of one "
        f"whole period, from a multiple of {period:,} to the next."
    )


def graph_attribute(system: System) -> str:
    """All that `verify` needs to recheck a proof without running any stored code."""
    graph = {"parameters": system.parameters, "states": len(system.start)}
    return as_json(graph | {"trace": trace(system).to_data()})


def caveats(result: xr.Dataset) -> Iterator[Finding | str]:
    """What a reader must know before trusting the rest."""
    if "limit" in result.attrs:
        yield result.attrs["limit"]
    if "status" not in result:
        return
    status, step = result["status"].item(), int(result["last_step"])
    remedy = " More `digits` would take it further." if result.get("chaotic") else ""
    if status == "sensitive":
        yield observed(f"The run is sensitive to rounding: {STATUS[status]}.{remedy}")
    elif status != "ok":
        yield observed(f"The run is {status} after step {step}: {STATUS[status]}.{remedy}")
    if result.get("chaotic") and status != "stalled":
        yield observed(
            f"After step {int(result['trusted_step'])} a run with other rounding parts from this "
            "one, so the later steps are only a sample."
        )


def known_part(result: xr.Dataset) -> xr.Dataset:
    """The steps that a summary may speak of."""
    return result.sel(t=slice(None, int(result["last_step"])))


def share(count: Any, total: Any) -> str:
    """A percentage that is 0% or 100% only if it is exactly so."""
    part = float(count) / float(total)
    return (
        "under 0.1%" if 0 < part < 5e-4 else "over 99.9%" if 0.9995 <= part < 1 else f"{part:.1%}"
    )


def bound(value: Any, digits: int, upward: bool) -> str:
    """A proved bound for a sentence, rounded to the side on which it stays true."""
    rounding = decimal.ROUND_CEILING if upward else decimal.ROUND_FLOOR
    shortest = decimal.Decimal(repr(float(value)))
    return number(float(decimal.Context(digits, rounding).plus(shortest)), digits)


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
