"""Finding a horseshoe, and rechecking a stored one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dynsys.checks.horseshoes.covering import Boxes
from dynsys.checks.horseshoes.entropy import Horseshoe, verdict_on
from dynsys.engine.runs.follow import follow_states
from dynsys.engine.runs.run import STATUS
from dynsys.engine.tracing import cross_check
from dynsys.engine.tracing.noisiness import require_no_noise
from dynsys.engine.tracing.trace import Trace
from dynsys.engine.tracing.tracer import trace
from dynsys.model.errors import NotApplicable
from dynsys.model.network import Network
from dynsys.model.system import System
from dynsys.model.values import truth, whole
from dynsys.progress import progress, stage
from dynsys.searches.cycles.listing import LATE
from dynsys.searches.horseshoes.search import Found, search

LARGEST_STATE = 9
LONGEST_PROGRAM = 200_000  # instructions × entries², which is about that of the second derivatives
MOST_BOXES = 500_000
LARGEST = 1e100
ESCAPED = 30  # a run that diverges is of use while it is within this factor of its first states


@dataclass(frozen=True)
class Chaos:
    """What `find_chaos` found.

    Attributes:
        entropy: A proved lower bound on the topological entropy of one step; 0 if there is none.
        parts: The evidence, as `recheck_chaos` takes it; empty if there is none.
        is_exact: False if the rule rounds a constant, so that nothing was sought.
        run: The states near which the search began, by row.
    """

    entropy: float
    parts: Mapping[str, Any]
    is_exact: bool
    run: np.ndarray


@stage("finding a horseshoe")
def find_chaos(
    system: System, *, steps: int = 20_000, boxes: int = 100_000, loops: bool = True
) -> Chaos:
    """A horseshoe near a system's run, checked in intervals. A rule in t is taken in its limit.

    Args:
        system: A deterministic one with a small state.
        steps: The length of the run.
        boxes: The most boxes in a net, which are fewer for a large rule. 0 tries no net.
        loops: Whether to try long loops through one cycle, if the nets prove little.

    Raises:
        NotApplicable: If the system is noisy or too large, or its first step has no value.

    Examples:
        >>> from dynsys.toolkit import find_chaos
        >>> find_chaos(dynsys.system("logistic"), boxes=500).entropy > 0.4
        True
    """
    boxes = whole(boxes, "boxes", 0, MOST_BOXES)
    loops = truth(loops, "loops")
    traced = _small_map(system)
    run = _usable_run(system, steps, traced.period)
    is_exact = traced.program.exact
    horseshoe, entropy = search(traced, run, boxes, loops) if is_exact else Found()
    if horseshoe is None:
        return Chaos(0.0, {}, is_exact, run)
    _compare_with_the_function(system, horseshoe.boxes.centre)
    parts = horseshoe._asdict()
    return Chaos(entropy, parts.pop("boxes")._asdict() | parts, is_exact, run)


def recheck_chaos(graph: Trace, parts: Mapping[str, Any]) -> tuple[bool, float]:
    """What stored evidence proves, with no search.

    Args:
        graph: The stored trace that a checker receives.
        parts: Those of a `Chaos`.

    Returns:
        Whether each box covers those that follow it, and the lower bound on the entropy.

    Examples:
        >>> from dynsys.toolkit import graph_of, find_chaos, recheck_chaos
        >>> parts = find_chaos(dynsys.system("logistic"), boxes=500).parts
        >>> other = graph_of(dynsys.orbits(dynsys.system("logistic", r=3.5), period=1))
        >>> recheck_chaos(other, parts)
        (False, 0.0)
    """
    centre, frame, radius, unstable = (np.asarray(parts[name]) for name in Boxes._fields)
    rest = (np.asarray(parts[name]) for name in Horseshoe._fields[1:])
    horseshoe = Horseshoe(Boxes(centre, frame, radius, int(unstable)), *rest)
    is_covering, entropy = verdict_on(graph.autonomous, horseshoe)
    return is_covering, entropy


def _small_map(system: System) -> Trace:
    remedy = "`exponents` measures chaos without a proof"
    if isinstance(system.loss, Network):
        raise NotApplicable(f"a network is too large for boxes; {remedy}")
    require_no_noise(system)
    size = sum(system.sizes)
    if size > LARGEST_STATE:
        raise NotApplicable(
            f"the state has {size:,} entries, and boxes serve for at most {LARGEST_STATE}; {remedy}"
        )
    traced = trace(system).autonomous
    if (length := len(traced.program.code)) * max(size, 3) ** 2 > LONGEST_PROGRAM:
        what = "one step" if traced.period == 1 else f"one period of {traced.period:,} steps"
        raise NotApplicable(f"{what} takes {length:,} operations, too many for boxes; {remedy}")
    return traced


def _usable_run(system: System, steps: int, period: int) -> np.ndarray:
    """Its states at whole periods, before any that are far out."""
    run = follow_states(system, steps)
    if run.last == 0:
        raise NotApplicable(
            f"the run is {run.status} at its first step: {STATUS[run.status]}; give another start"
        )
    states = run.states[: run.last + 1].floats()
    sizes = abs(states).max(axis=1)
    is_lost = run.status == "diverged" or sizes.max() > LARGEST
    limit = min(ESCAPED * sizes[:3].max(), LARGEST) if is_lost else LARGEST
    states = states[: max(1, np.append(sizes > limit, True).argmax())]
    return states[min(-system.t % period, len(states) - 1) :: period]


def _compare_with_the_function(system: System, points: np.ndarray) -> None:
    traced = trace(system)
    late = LATE * traced.autonomous.period + 1
    at_once = cross_check.most_points(traced)
    with progress("comparisons with the function", len(points)) as advance:
        for first in range(0, len(points), at_once):
            some = points[first : first + at_once]
            cross_check.check(system, traced, some, [late] * len(some))
            advance(len(some))
