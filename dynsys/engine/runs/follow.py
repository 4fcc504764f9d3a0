"""The run that analyses use: in whatever arithmetic it takes to get it right.

A run is repeated with other rounding. If the two part and that decides anything, both are run
again with more digits, for as long as that is affordable.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from dynsys.engine.arithmetic.balls import MAX_DIGITS
from dynsys.engine.runs.digits import reliable_run
from dynsys.engine.runs.network_run import simulate_network
from dynsys.engine.runs.run import Run
from dynsys.engine.runs.traced_run import TracedRun
from dynsys.engine.runs.trust import Verdict
from dynsys.model.errors import InputError
from dynsys.model.network import Network
from dynsys.model.system import System
from dynsys.model.values import whole

AnyRun = TypeVar("AnyRun", bound=Run)


def follow(
    system: System,
    steps: int,
    init: Mapping[str, Any] | None = None,
    digits: int | None = None,
    every: int | None = None,
) -> Run:
    """Run any system. The latest run is kept, since several analyses usually share it."""
    if not isinstance(system.loss, Network):
        return follow_states(system, steps, init, digits, every)
    if digits is not None:
        raise InputError(
            "a PyTorch model runs in its own precision; for more, call .double() on it"
        )
    steps, every = whole(steps, "steps"), None if every is None else whole(every, "every")
    system = system.starting_at(init)
    key = (steps, every, system.t, *(values.tobytes() for values in system.start.values()))
    return _latest(system, key, lambda: simulate_network(system, steps, every))


def follow_states(
    system: System,
    steps: int,
    init: Mapping[str, Any] | None = None,
    digits: int | None = None,
    every: int | None = None,
    *,
    for_statistics: bool = False,
) -> TracedRun:
    """`follow`, for an analysis that needs every state, and so declines a network."""
    steps, every = whole(steps, "steps"), None if every is None else whole(every, "every")
    digits = None if digits is None else whole(digits, "digits", 16, MAX_DIGITS)
    system = system.starting_at(init)
    enough = Verdict.LATE if for_statistics else Verdict.CHAOS
    key = (steps, digits, enough, system.t, *system.state)
    run = _latest(system, key, lambda: reliable_run(system, steps, digits, every, enough))
    return replace(run, every=every)


def _latest(system: System, key: tuple, make: Callable[[], AnyRun]) -> AnyRun:
    latest: dict[tuple, AnyRun] = system.derived("latest run", dict)
    run = latest.get(key)
    if run is None:
        latest.clear()
        run = latest[key] = make()
    return run
