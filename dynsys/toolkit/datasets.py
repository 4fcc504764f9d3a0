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
from dynsys.toolkit.noise import note_noise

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
    """A variable with a description, which the report shows beside its value.

    Args:
        description: What the values mean.
        values: A single value or an array.
        dims: The name of each of its axes.

    Examples:
        >>> from dynsys.toolkit import described
        >>> xr.Dataset({"gap": described("the distance left", [1.0, 0.5], "t")}).gap.description
        'the distance left'
    """
    return xr.Variable(dims, values, {"description": description})


def texts(description: str, values: ArrayLike, dims: Dims) -> xr.Variable:
    """A described variable of strings, which keeps that type even when it is empty.

    Args:
        description: What the values mean.
        values: The strings.
        dims: The name of each of their axes.

    Examples:
        >>> from dynsys.toolkit import texts
        >>> texts("why it failed", [], "orbit").dtype.kind
        'U'
    """
    return described(description, np.array(values, str), dims)


def from_run(
    run: Run, variables: Mapping[str, xr.Variable], times: np.ndarray | None = None
) -> xr.Dataset:
    """A Dataset on `t`, with the run's status.

    It holds `status` and `last_step`. If the run was repeated with other rounding, it also holds
    `trusted_step` and `chaotic`.

    Args:
        run: What `follow` returned.
        variables: The analysis's own, by name.
        times: The values of `t`. By default there is one for each row of the run.

    Examples:
        >>> from dynsys.toolkit import described, follow, from_run
        >>> run = follow(dynsys.system("gd", eta=0.5), 2)
        >>> result = from_run(run, {"loss": described("the loss", run.loss.floats(), "t")})
        >>> result.loss.values.tolist(), result.status.item()
        ([0.5, 0.125, 0.03125], 'ok')
    """
    first = run.system.t
    trust = run.trust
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
    result = xr.Dataset({**variables, **status}, {"t": t}, {"arithmetic": run.arithmetic})
    return note_noise(result, run.system)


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
    `state_names` gives. A vector's entries lie along `coordinate`. A plain map's vector of another
    length has `coordinate_NAME`, and a matrix has `coordinate_NAME_0` and `coordinate_NAME_1`.

    Args:
        result: The Dataset, which is changed in place.
        system: The system whose states these are.
        values: The states.
        dims: The names of all axes but the last.
        prefix: Text to put before each name.
        what: Each variable's description, with `{}` for the state's name.

    Returns:
        The names of the new variables.

    Examples:
        >>> from dynsys.toolkit import add_states
        >>> add_states(xr.Dataset(), dynsys.system("henon"), np.zeros((5, 2)), ("t",), "best_")
        ['best_x', 'best_y']
    """
    layout = Layout.of(system)
    names = []
    for state, extra in zip(layout.names, _own_dims(system)):
        name = prefix + state
        while name in result.variables or name in (*result.dims, *dims, *extra, *RESERVED):
            name = f"state_{name}"
        part = values[..., layout.columns(state)]
        shape = part.shape[:-1] + (system.shapes[state] if extra else ())
        result[name] = described(what.format(state), part.reshape(shape), dims + extra)
        names.append(name)
    if "states" not in result.attrs:
        result.attrs["states"] = json.dumps(names)
    return names


def _own_dims(system: System) -> list[tuple[str, ...]]:
    """The names of each state's axes. States of one shape share them."""
    named: dict[tuple[int, ...], tuple[str, ...]] = {(1,): ()} if system.is_optimizer else {}
    for name, shape in system.shapes.items():
        if len(shape) != 1:
            named.setdefault(shape, tuple(f"coordinate_{name}_{k}" for k in range(len(shape))))
        elif ("coordinate",) in named.values():
            named.setdefault(shape, (f"coordinate_{name}",))
        else:
            named.setdefault(shape, ("coordinate",))
    return [named[shape] for shape in system.shapes.values()]


def entry_dims(state: xr.DataArray) -> list[str]:
    """The dimensions along which a stored state's own entries lie.

    Args:
        state: A variable that `add_states` made.

    Examples:
        >>> from dynsys.toolkit import entry_dims
        >>> entry_dims(dynsys.trajectory(dynsys.system("gd", curvature=[1, 2]), steps=2).x)
        ['coordinate']
    """
    return [str(dim) for dim in state.dims if str(dim).partition("_")[0] == "coordinate"]


def state_names(result: xr.Dataset) -> list[str]:
    """The names of the variables that hold a result's states, in the rule's order.

    Args:
        result: Any result. The list is empty unless `add_states` was called on it.

    Examples:
        >>> from dynsys.toolkit import state_names
        >>> state_names(dynsys.trajectory(dynsys.system("adam"), steps=2))
        ['x', 'm', 'v']
    """
    return json.loads(result.attrs.get("states", "[]"))


def has_w(result: xr.Dataset) -> bool:
    """Whether a result holds values of w; a plain map may have a state of that name.

    Args:
        result: What an analysis returned.

    Examples:
        >>> from dynsys.toolkit import has_w
        >>> [has_w(dynsys.trajectory(dynsys.system(name), steps=2)) for name in ("gd", "henon")]
        [True, False]
    """
    return "loss" in result.attrs and "w" in result and bool(np.isfinite(result["w"]).any())


def known_part(result: xr.Dataset) -> xr.Dataset:
    """The steps that a summary may speak of: those up to `last_step`.

    Args:
        result: A Dataset that `from_run` made.

    Examples:
        >>> from dynsys.toolkit import known_part
        >>> lost = dynsys.trajectory(dynsys.system("henon"), steps=100, init={"x": 10})
        >>> lost.status.item(), bool(np.isfinite(known_part(lost).x).all())
        ('diverged', True)
    """
    return result.sel(t=slice(None, int(result["last_step"])))


def add_sizes(result: xr.Dataset, system: System, states: Wide, dims: tuple[str, ...]) -> None:
    """Add each state by name, and the logarithm of its size as `log10_abs_NAME`.

    Args:
        result: The Dataset, which is changed in place.
        system: The system whose states these are.
        states: An array whose last axis is the whole state vector, such as a run's `states`.
        dims: The names of all axes but the last.

    Examples:
        >>> from dynsys.toolkit import add_sizes, follow_states
        >>> run, result = follow_states(dynsys.system("gd", eta=0.9), 400), xr.Dataset()
        >>> add_sizes(result, run.system, run.states, ("t",))
        >>> result.x[-1].item(), round(result.log10_abs_x[-1].item())
        (0.0, -400)
    """
    add_states(result, system, states.floats(), dims)
    what = "log10 |{}|, which never underflows"
    add_states(result, system, states.log10(), dims, "log10_abs_", what)


def describe_cycles(found: Cycles, dim: str) -> dict[str, xr.Variable]:
    """The period, stability, multipliers and residual of each cycle, along `dim`.

    Args:
        found: What `find_cycles` returned.
        dim: The name of the dimension that counts the cycles.

    Examples:
        >>> from dynsys.toolkit import describe_cycles, find_cycles
        >>> variables = describe_cycles(find_cycles(dynsys.system("henon"), 1), "orbit")
        >>> variables["stability"].values.tolist()
        ['saddle', 'saddle']
    """
    cycles = found.cycles
    size = found.points.shape[-1]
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
    """The name and the values of each entry of the state, such as x[0], for a picture.

    Args:
        result: A Dataset to which `add_states` was applied.
        prefix: Read the variable with this before its name, such as `log10_abs_`, if there is one.

    Examples:
        >>> from dynsys.toolkit import state_entries
        >>> state_entries(dynsys.trajectory(dynsys.system("gd", eta=0.5), steps=2))
        [('x', array([1.  , 0.5 , 0.25]))]
    """
    found = []
    for name in state_names(result):
        variable = result.get(prefix + name, result[name])
        own = entry_dims(variable)
        values = variable.transpose(..., *own).values
        for index in np.ndindex(values.shape[values.ndim - len(own) :]):
            found.append((f"{name}{list(index) or ''}", values[(..., *index)]))
    return found
