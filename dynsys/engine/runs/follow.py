"""The run that analyses use: in whatever arithmetic it takes to get it right.

A run is repeated with other rounding. If the two part and that decides anything, both are run
again with more digits, for as long as that is affordable.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from dynsys.engine.arithmetic.wide_arrays import Wide
from dynsys.engine.runs.digits import read_digits, reliable_run
from dynsys.engine.runs.full_loss import mean_over_rows
from dynsys.engine.runs.network_run import simulate_network
from dynsys.engine.runs.run import Run
from dynsys.engine.runs.spectra import measured_rows
from dynsys.engine.runs.traced_run import TracedRun
from dynsys.engine.runs.trust import Verdict
from dynsys.engine.tracing.tracer import trace
from dynsys.model.errors import InputError
from dynsys.model.network import Network
from dynsys.model.system import System
from dynsys.model.values import whole
from dynsys.progress import stage

AnyRun = TypeVar("AnyRun", bound=Run)


def follow(
    system: System,
    steps: int,
    init: Mapping[str, Any] | None = None,
    digits: int | None = None,
    every: int | None = None,
) -> Run:
    """Run any system. The latest run is kept, since several analyses usually share it.

    Args:
        system: What `dynsys.system` returned.
        steps: How many steps to take.
        init: Where to start, by state. `t` gives the number of steps already taken.
        digits: Run in this precision. By default the digits rise only where rounding matters.
        every: Measure the sharpness only at every so many steps.

    Returns:
        A `NetworkRun` if the loss is a PyTorch or JAX model, and otherwise a `TracedRun`.

    Examples:
        >>> from dynsys.toolkit import follow
        >>> run = follow(dynsys.system("gd", eta=0.5), 2)
        >>> run.status, run.loss.floats().tolist(), run.sharpness.w.tolist()
        ('ok', [0.5, 0.125, 0.03125], [nan, 0.5, 0.5])
    """
    if not isinstance(system.loss, Network):
        return follow_states(system, steps, init, digits, every)
    if digits is not None:
        raise InputError("a model runs in its own precision; for more, make its weights float64")
    steps = whole(steps, "steps")
    every = None if every is None else whole(every, "every")
    system = system.starting_at(init)
    key = (steps, every, system.t, *(values.tobytes() for values in system.start.values()))
    return _latest(system, key, lambda: simulate_network(system, steps, every))


def follow_states(
    system: System,
    steps: int,
    init: Mapping[str, Any] | None = None,
    digits: int | None = None,
    every: int | None = None,
) -> TracedRun:
    """Run a system and keep every state, as `follow` does for all but a network.

    Args:
        system: What `dynsys.system` returned.
        steps: How many steps to take.
        init: Where to start, by state. `t` gives the number of steps already taken.
        digits: Run in this precision. By default the digits rise only where rounding matters.
        every: Measure the sharpness only at every so many steps.

    Raises:
        NotApplicable: If the loss is a network.

    Examples:
        >>> from dynsys.toolkit import follow_states
        >>> follow_states(dynsys.system("gd", eta=0.5), 2, init={"x": 8}).states.floats().tolist()
        [[8.0], [4.0], [2.0]]
    """
    steps = whole(steps, "steps")
    every = None if every is None else whole(every, "every")
    digits = read_digits(digits)
    system = system.starting_at(init)
    key = (steps, digits, system.t, *system.state)
    run = _latest(system, key, lambda: reliable_run(system, steps, digits, every, Verdict.CHAOS))
    run = replace(run, every=every)
    if trace(system).has_full_loss:
        return run
    return _latest(system, (*key, every), lambda: _with_full_loss(run), "latest with its loss")


def _with_full_loss(run: TracedRun) -> TracedRun:
    """Where no step has computed it: at the start, and wherever the sharpness is measured."""
    traced = trace(run.system)
    assert traced.rows is not None
    chosen = np.append(0, measured_rows(run)[0])
    x = run.state(0)[chosen]
    with stage("the full loss"):
        points = np.stack([x.mantissa, x.blocks], axis=-1)
        found = mean_over_rows(traced.rows, traced.rows.program, traced.values, points)
    shape = (run.steps + 1, 1 + run.system.dimension)
    filled = Wide(np.full(shape, np.nan), np.zeros(shape))
    filled.mantissa[chosen] = found.mantissa
    filled.blocks[chosen] = found.blocks
    return replace(run, loss=filled[:, 0], gradient=filled[:, 1:])


def _latest(
    system: System, key: tuple, make: Callable[[], AnyRun], name: str = "latest run"
) -> AnyRun:
    latest: dict[tuple, AnyRun] = system.derived(name, dict)
    run = latest.get(key)
    if run is None:
        latest.clear()
        run = latest[key] = make()
    return run
