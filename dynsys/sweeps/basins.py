"""Which attractor each start of a grid falls into."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from dynsys.engine.arithmetic.wide_arrays import narrow
from dynsys.engine.resources import require_memory
from dynsys.engine.runs.run import WIDE
from dynsys.engine.tracing.noisiness import require_no_noise
from dynsys.engine.tracing.tangents import read_steps
from dynsys.model.analysis import analysis
from dynsys.model.errors import InputError
from dynsys.model.findings import Finding, observed
from dynsys.model.presentation import Table
from dynsys.model.system import System
from dynsys.model.values import whole
from dynsys.model.wording import at_or_through, cycle_name, plural, point_text, share
from dynsys.output.tables import table_by
from dynsys.sweeps import behaviour, picture, tallies
from dynsys.sweeps.attractors import DIVERGED, MOST_ATTRACTORS, UNDECIDED, Ends, label
from dynsys.sweeps.cells import Cells
from dynsys.sweeps.grid import Arrays, read_axes
from dynsys.sweeps.plan import make_plan
from dynsys.sweeps.sweep import MAX_PERIOD
from dynsys.sweeps.work import Work
from dynsys.toolkit.datasets import add_states, described, state_names, texts

KINDS = (
    "fixed point",
    "cycle",
    "quasiperiodic attractor",
    "chaotic attractor",
    "bursting attractor",
)
SIDE = 300  # of the default grid
LARGEST_AT_FULL_SIDE = 50  # entries of a plain map; a larger one gets a coarser grid


@analysis
def basins(
    system: System,
    *,
    over: Mapping[str, Any] | None = None,
    steps: int = 5000,
    init: Mapping[str, Any] | None = None,
    max_period: int = 64,
) -> xr.Dataset:
    """The attractors that a grid of starts falls into, each start's label, and their shares.

    Args:
        system: What `dynsys.system` returned.
        over: Values for states, as in a sweep. By default, the first two entries of the state.
        steps: How many steps each run takes.
        init: Where the other states start.
        max_period: The longest period to look for.

    Examples:
        >>> wells = dynsys.basins(dynsys.system("gd", loss="double-well"), over={"x": "-2:2:40"})
        >>> wells.fraction.values.tolist()
        [0.5, 0.5]
    """
    require_no_noise(system)
    system = system.starting_at(init)
    axes = read_axes(system, _default_grid(system) if over is None else over)
    for axis in axes:
        if not axis.is_state:
            raise InputError(
                f"{axis.name} is a parameter; basins vary only the start, and a sweep varies "
                "parameters"
            )
    shape = tuple(len(axis.values) for axis in axes)
    require_memory(
        math.prod(shape) * (100 + 60 * len(system.state)),
        f"{math.prod(shape):,} starts",
        "use a coarser grid",
    )
    needed = {name: tallies.built_in(name, system) for name in behaviour.TALLIES}
    plan = make_plan(
        system,
        axes,
        needed,
        *read_steps(steps, None),
        0,
        whole(max_period, "max_period", most=MAX_PERIOD),
    )
    found = {
        name: values.reshape(-1, *values.shape[len(shape) :])
        for name, values in Work(plan, axes, _read).gather().items()
    }
    labels, leaders = label(replace(system, t=system.t + plan.end), Ends(**found))
    result = xr.Dataset(
        {
            "basin": described(
                f"the attractor's number; {DIVERGED} if diverged, {UNDECIDED} if undecided",
                labels.reshape(shape),
                tuple(axis.name for axis in axes),
            ),
            "fraction": described(
                "the share of all starts",
                np.bincount(labels[labels >= 0], minlength=len(leaders)) / labels.size,
                "attractor",
            ),
            "diverged_fraction": described("the share that diverged", np.mean(labels == DIVERGED)),
            "undecided_fraction": described(
                "the share that had not settled", np.mean(labels == UNDECIDED)
            ),
            "attractor_kind": texts(
                ", ".join(KINDS), np.array(KINDS)[found["kind"][leaders]], "attractor"
            ),
            "attractor_period": described(
                "its prime period; 0 if it has none",
                found["period"][leaders].astype(int),
                "attractor",
            ),
        },
        {axis.name: axis.values for axis in axes} | {"attractor": np.arange(len(leaders))},
        {"arithmetic": WIDE},
    )
    add_states(
        result,
        system,
        found["final"][leaders],
        ("attractor",),
        "attractor_",
        "{} at one point of the attractor",
    )
    return result


def _default_grid(system: System) -> dict[str, np.ndarray]:
    reach = 2 * max(1.0, *(abs(float(value)) for value in system.state))
    free = [
        f"{state.name}[{k}]" if size > 1 else state.name
        for state, size in zip(system.definition.states, system.sizes)
        for k in range(min(size, 2))
        if state.range.low is None and (state.name in system.given or not state.follows)
    ]
    side = max(10, min(SIDE, SIDE * LARGEST_AT_FULL_SIDE // sum(system.sizes)))
    return dict.fromkeys(
        free[:2], np.linspace(-reach, reach, SIDE if system.is_optimizer else side)
    )


def _read(cells: Cells) -> Arrays:
    plan = cells.plan
    found = behaviour.returns(cells)
    final = cells.state(plan.end)
    x = slice(plan.positions)
    return {
        "kind": behaviour.classify(cells, found),
        "period": found.period,
        "final": final,
        "following": narrow(cells.beyond)[:, x],
        "width": found.width.max(axis=1),
        "travelled": abs(cells.shortest(final - cells.state(plan.last_quarter))[:, x]).max(axis=1),
    }


@basins.summary
def _summary(result: xr.Dataset) -> Iterator[Finding | str]:
    count = result.sizes["attractor"]
    name = state_names(result)[0]
    yield observed(
        f"{plural(count, 'attractor')} found from {plural(result['basin'].size, 'start')}."
    )
    for index in np.argsort(-result["fraction"].values, kind="stable")[:6]:
        attractor = result.isel(attractor=index)
        period = int(attractor["attractor_period"])
        kind = cycle_name(period) if period else attractor["attractor_kind"].item()
        yield observed(
            f"{share(attractor['fraction'], 1)} go to the {kind} {at_or_through(period)} "
            f"{name.partition('attractor_')[2]} = {point_text(attractor[name])} (label "
            f"{index})."
        )
    if result["diverged_fraction"]:
        yield observed(f"{share(result['diverged_fraction'], 1)} diverge.")
    if result["undecided_fraction"]:
        remedy = (
            f"only {MOST_ATTRACTORS} attractors are told apart, and these may form a continuum"
            if count == MOST_ATTRACTORS
            else "they had not settled, or rounding decides where they go"
        )
        yield observed(f"{share(result['undecided_fraction'], 1)} are undecided; {remedy}.")


@basins.overview
def _overview(result: xr.Dataset) -> Iterator[Finding]:
    count = result.sizes["attractor"]
    settled = (result["basin"] >= 0).sum()
    starts = result["basin"].size
    yield observed(
        f"Of {plural(starts, 'start')}, {share(settled, starts)} are seen to settle, on "
        f"{plural(count, 'attractor')} in all."
    )
    if count:
        largest = result.isel(attractor=int(result["fraction"].values.argmax()))
        kind = largest["attractor_kind"].item()
        yield observed(f"The largest share, {share(largest['fraction'], 1)}, goes to a {kind}.")
    else:
        yield observed(f"{share(result['diverged_fraction'], 1)} of them blow up.")


@basins.table
def _attractors(result: xr.Dataset) -> Table:
    return table_by(result, "attractor")


@basins.key_values
def _shares(result: xr.Dataset) -> dict[str, object]:
    return {"attractor count": result.sizes["attractor"], "fraction": result["fraction"]}


basins.panels(picture.basins)
