"""Building a result's Dataset, and reading one."""

import json
from collections.abc import Mapping

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dynsys.engine.arithmetic.multipliers import stability_of
from dynsys.engine.arithmetic.wide_arrays import Wide
from dynsys.engine.runs.run import STATUS, Run
from dynsys.engine.tracing.layout import Layout
from dynsys.model.system import System
from dynsys.searches.cycles.listing import Cycles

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


def described(description: str, values: ArrayLike, dims: Dims = ()) -> xr.Variable:
    return xr.Variable(dims, values, {"description": description})


def texts(description: str, values: ArrayLike, dims: Dims) -> xr.Variable:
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

    A state whose name the result already uses becomes `state_NAME`. The first call sets what
    `state_names` gives. Returns the names.
    """
    layout, names = Layout.of(system), []
    for state in layout.names:
        name = prefix + state
        while name in result.variables or name in (*result.dims, *dims, *RESERVED):
            name = f"state_{name}"
        part = values[..., layout.columns(state)]
        extra = ("coordinate",) if part.shape[-1] > 1 else ()
        result[name] = described(what.format(state), part if extra else part[..., 0], dims + extra)
        names.append(name)
    if "states" not in result.attrs:
        result.attrs["states"] = json.dumps(names)
    return names


def state_names(result: xr.Dataset) -> list[str]:
    return json.loads(result.attrs.get("states", "[]"))


def has_w(result: xr.Dataset) -> bool:
    """Whether a result holds values of w; a plain map may have a state of that name."""
    return "loss" in result.attrs and "w" in result and bool(np.isfinite(result["w"]).any())


def known_part(result: xr.Dataset) -> xr.Dataset:
    """The steps that a summary may speak of."""
    return result.sel(t=slice(None, int(result["last_step"])))


def add_sizes(result: xr.Dataset, system: System, states: Wide, dims: tuple[str, ...]) -> None:
    """Add each state by name, and its `log10_abs_` twin."""
    add_states(result, system, states.floats(), dims)
    what = "log10 |{}|, which never underflows"
    add_states(result, system, states.log10(), dims, "log10_abs_", what)


def describe_cycles(found: Cycles, dim: str) -> dict[str, xr.Variable]:
    """The period, stability, multipliers and residual of each cycle, along `dim`."""
    cycles, size = found.cycles, found.points.shape[-1]
    kinds = np.array([stability_of(cycle.multipliers) for cycle in cycles], str)
    is_stable = [
        kind == "attracting" if proof.stable is None else proof.stable
        for kind, proof in zip(kinds, found.proofs)
    ]
    multipliers = np.array([cycle.multipliers for cycle in cycles], complex).reshape(-1, size)
    residuals = np.array([cycle.residual for cycle in cycles])
    return {
        "period": described("prime period", np.array([c.period for c in cycles], int), dim),
        "stable": described(
            "whether every multiplier is inside the unit circle", np.array(is_stable, bool), dim
        ),
        "stability": texts(
            "attracting, saddle, repelling, marginal, or unknown at a kink", kinds, dim
        ),
        "multiplier": described(
            "eigenvalues of the Jacobian over one prime period", multipliers, (dim, "mode")
        ),
        "residual": described("the greatest |F(z) − next z| after refinement", residuals, dim),
    }


def state_entries(result: xr.Dataset, prefix: str = "") -> list[tuple[str, np.ndarray]]:
    """The name and the values of each entry of the state, such as x[0], for a picture."""
    found = []
    for name in state_names(result):
        variable = result.get(prefix + name, result[name])
        if "coordinate" in variable.dims:
            found += [(f"{name}[{k}]", variable.values[..., k]) for k in range(variable.shape[-1])]
        else:
            found.append((name, variable.values))
    return found
