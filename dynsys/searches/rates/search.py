"""The verdict on a linear method over a class of losses, with its evidence."""

from collections.abc import Iterable
from typing import NamedTuple

from dynsys.checks.rates import lyapunov
from dynsys.checks.rates.cycles import Cycle, orbit_of
from dynsys.checks.rates.loop import Loop
from dynsys.checks.rates.lyapunov import Lyapunov
from dynsys.searches.rates.cycles import further_cycles, short_cycles
from dynsys.searches.rates.quadratics import Bracket, bracket
from dynsys.searches.rates.windows import proposals

TOLERANCE = 1e-6
SHARE_OF_GAP = 1e-3  # a rate is found at least this closely, in units of its distance from 1


class Evidence(NamedTuple):
    quadratics: Bracket
    function: Lyapunov | None = None
    cycle: Cycle | None = None


def tolerance_near(rate: float) -> float:
    return min(TOLERANCE, SHARE_OF_GAP * (1 - rate))


def search(loop: Loop, windows: list[int], is_quick: bool) -> Evidence:
    """Each part has passed its exact check. The cheapest searches come first."""
    quadratics = bracket(loop)
    if quadratics.high >= 1 or loop.mu == loop.L:
        return Evidence(quadratics)
    if cycle := _first_cycle(loop, short_cycles(loop)):
        return Evidence(quadratics, cycle=cycle)
    tolerance = tolerance_near(quadratics.high)
    for function in reversed(proposals(loop, quadratics.high, windows, tolerance, is_quick)):
        if lyapunov.holds(loop, function):
            return Evidence(quadratics, function)
    return Evidence(quadratics, cycle=_first_cycle(loop, further_cycles(loop)))


def _first_cycle(loop: Loop, cycles: Iterable[Cycle]) -> Cycle | None:
    return next((cycle for cycle in cycles if orbit_of(loop, cycle)), None)
