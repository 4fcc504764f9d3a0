"""The run that analyses use: in whatever arithmetic it takes to get it right.

A run is repeated with other rounding. If the two part and that decides anything, both are run
again with more digits, for as long as that is affordable.
"""

from collections.abc import Mapping
from typing import Any

from dynsys.engine.arithmetic.balls import MAX_DIGITS
from dynsys.engine.runs.digits import reliable_run
from dynsys.engine.runs.network_run import simulate_network
from dynsys.engine.runs.run import Run
from dynsys.engine.runs.trust import Verdict
from dynsys.model.network import Network
from dynsys.model.system import System
from dynsys.model.values import whole


def follow(
    system: System,
    steps: Any,
    init: Mapping[str, Any] | None = None,
    digits: Any = None,
    every: Any = None,
    *,
    for_statistics: bool = False,
) -> Run:
    """Run a system. The latest run is kept, since several analyses usually share it."""
    steps = whole(steps, "steps")
    digits = None if digits is None else whole(digits, "digits", 16, MAX_DIGITS)
    every = None if every is None else whole(every, "every")
    system = system.starting_at(init)
    latest: dict[tuple, Run] = system.derived("latest run", dict)
    is_network = isinstance(system.loss, Network)
    start = tuple(v.tobytes() if is_network else tuple(v) for v in system.start.values())
    key = (steps, digits, is_network and every, for_statistics, system.t, start)
    run = latest.get(key)
    if run is None:
        latest.clear()
        if is_network:
            run = simulate_network(system, steps, digits, every)
        else:
            enough = Verdict.LATE if for_statistics else Verdict.CHAOS
            run = reliable_run(system, steps, digits, every, enough)
        latest[key] = run
    return run
