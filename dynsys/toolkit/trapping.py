"""A region that no orbit from a box leaves, and the parts of it in which orbits end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dynsys.checks.trapping.enclosures import BoxMap
from dynsys.checks.trapping.grid import Grid
from dynsys.checks.trapping.measures import Measures
from dynsys.checks.trapping.proof import Part, Plan, parts_of, region_of
from dynsys.checks.trapping.stages import Bounds
from dynsys.engine.arithmetic.intervals import around
from dynsys.engine.arithmetic.wide_arrays import floats
from dynsys.engine.kernels.boxes import thin
from dynsys.engine.resources import require_memory
from dynsys.engine.runs.follow import follow_states
from dynsys.engine.tracing import cross_check
from dynsys.engine.tracing.noisiness import require_no_noise
from dynsys.engine.tracing.schedules import LATE
from dynsys.engine.tracing.trace import Trace
from dynsys.engine.tracing.tracer import trace
from dynsys.model.errors import InputError, NotApplicable
from dynsys.model.system import System
from dynsys.model.values import whole
from dynsys.model.wording import point_text
from dynsys.progress import Budget, stage, watched
from dynsys.searches.cycles.seeds import box_ends
from dynsys.searches.trapping import growth
from dynsys.searches.trapping.refinement import refined
from dynsys.searches.trapping.survey import ESCAPED, survey, undefined_place

MOST_STATES = 6
BUDGET = 300_000_000
LARGEST_STAGE = 1_300_000_000  # in links, whatever the budget, since they are counted in 32 bits
BYTES_PER_LINK = 12
SETTLING = 20_000  # steps of the run, if no box is given
NEARBY = 1e-5  # the default box's radius, as a share of the attractor's size
MOST_DRAWN = 200_000


@dataclass(frozen=True)
class Trapped:
    """What is proved of every orbit from a box.

    Attributes:
        box: The starts, on (low or high, entry).
        reason: Why nothing was proved; empty if something was.
        region: What holds at every step: the `states`, the `low` and `high` of the quantity, and
            which regime `may_follow` which. None if nothing was proved.
        parts: Every orbit ends in one. Each has such `bounds`, and a `mean_low` and `mean_high`.
        evidence: What `recheck_trap` takes.
        run: One orbit from the box in floats, on (step, entry).
    """

    measures: Measures = field(repr=False)
    box: np.ndarray
    reason: str = ""
    region: Bounds | None = None
    parts: Sequence[Part] = field(default=(), repr=False)
    evidence: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)
    run: np.ndarray | None = field(default=None, repr=False)
    step: BoxMap | None = field(default=None, repr=False)

    @property
    def is_about_w(self) -> bool:
        """Whether the quantity is w, and not the state's first entry."""
        return self.measures.frozen is not None

    @property
    def labels(self) -> Sequence[str]:
        """The regimes that are told apart; there may be none."""
        return self.measures.labels

    def quantity_at(self, states: np.ndarray) -> np.ndarray:
        """The quantity in floats. w is that of the step from each state.

        Args:
            states: On (step, entry).
        """
        assert self.step
        ends = self.step.measured(thin(self.step.frame @ states.T))
        return self.measures.read(ends).low

    def cells_of(self, part: Part) -> np.ndarray:
        """Boxes of states around a part's cells, or some of them, on (low or high, entry, cell).

        Args:
            part: One of the `parts`.
        """
        assert self.step
        return self.step.as_states(part.grid.boxes(part.keys[:: len(part.keys) // MOST_DRAWN + 1]))


@stage("trapping")
def find_trap(
    system: System, box: Mapping[str, Any] | None = None, budget: int | None = None
) -> Trapped:
    """Cells that trap every orbit from a box, and the parts in which those orbits end.

    Args:
        system: Any that has no noise, and a state of up to six entries.
        box: (low, high) by state. A state that it omits starts where the system's does. Without a
            box, the starts lie close around the end of the system's run.
        budget: The most links between cells to examine.

    Raises:
        InputError: If the step may have no value somewhere in the box.
        NotApplicable: If the state is too large.

    Examples:
        >>> from dynsys.toolkit import find_trap
        >>> found = find_trap(dynsys.system("logistic", r=3.2), {"x": (0.1, 0.9)}, 10**6)
        >>> found.region.states.round(2).ravel().tolist(), len(found.parts)
        ([0.1, 0.9], 2)
    """
    limit = BUDGET if budget is None else whole(budget, "budget", 100_000)
    if (size := sum(system.sizes)) > MOST_STATES:
        raise NotApplicable(
            f"the state has {size:,} entries, which is too large for boxes; at most {MOST_STATES} "
            "are cut into cells"
        )
    require_no_noise(system)
    measures = _measures(trace(system))
    traced = measures.traced
    starts = _near_the_attractor(system) if box is None else _read_box(system, box)
    if (place := undefined_place(traced, starts)) is not None:
        raise InputError(
            f"the box reaches {_state_text(system, place)}, where the step may have no value, as "
            "at 0/0; keep the box away from there, or make the divisor positive"
        )
    most = min(limit / 4, LARGEST_STAGE)
    require_memory(int(BYTES_PER_LINK * most), "this budget", "give a smaller one")
    seen = survey(traced, starts, floats(system.state))
    cross_check.check(system, trace(system), seen.states[:3, ::8].reshape(-1, size), [LATE] * 200)
    found = Trapped(measures, starts, run=seen.states[:, 0])
    if (start := seen.escaping_start) is not None:
        return replace(found, reason=f"a run from {_state_text(system, start)} passes {ESCAPED:g}")

    with watched(Budget("links", limit)) as spent:
        grown = growth.finest_region(measures, seen, most, spent)
        if grown.failure:
            return replace(found, reason=_why_not(system, grown))
        first, region = region_of(grown.step, grown.grid, grown.keys, starts)
        plan, parts = refined(first, most, spent)
    evidence = {
        "frame": grown.step.frame,
        "edges": np.concatenate(grown.grid.bases),
        "edge_counts": np.array(list(map(len, grown.grid.bases))),
        "halvings": np.array(grown.grid.halvings),
        "keys": grown.keys,
        "potentials": np.hstack([part.potentials for part in parts]),
        **{name: np.array(values, np.int64) for name, values in plan._asdict().items()},
    }
    return replace(found, region=region, parts=_by_mean(parts), evidence=evidence, step=grown.step)


def recheck_trap(graph: Trace, box: np.ndarray, evidence: Mapping[str, np.ndarray]) -> Trapped:
    """All that stored evidence proves, with no search.

    Args:
        graph: The stored trace that a checker receives.
        box: The starts, on (low or high, entry).
        evidence: That of a `Trapped`.

    Raises:
        NotApplicable: If the cells do not trap the box, or the parts leave some out.

    Examples:
        >>> from dynsys.toolkit import find_certificate, find_trap, recheck_trap
        >>> system = dynsys.system("gd", eta=0.5)
        >>> found = find_trap(system, {"x": (-1, 1)}, 10**6)
        >>> again = recheck_trap(find_certificate(system).traced, found.box, found.evidence)
        >>> round(again.parts[0].mean_low, 9)
        0.5
    """
    measures = _measures(graph)
    step = BoxMap(measures, evidence["frame"])
    bases = np.split(evidence["edges"], np.cumsum(evidence["edge_counts"])[:-1])
    grid = Grid(tuple(bases), tuple(evidence["halvings"].tolist()))
    if not (box[0] <= box[1]).all() or not len(bases) == len(grid.halvings) == graph.size:
        raise NotApplicable("the grid does not fit the state")
    first, region = region_of(step, grid, evidence["keys"], box)
    plan = Plan(*(evidence[name].tolist() for name in Plan._fields))
    if not all(0 <= axis < graph.size for axis in plan.axes):
        raise NotApplicable("the grid does not fit the state")
    parts = _by_mean(list(parts_of(first, plan, evidence["potentials"])))
    return Trapped(measures, box, "", region, parts, evidence, step=step)


def _measures(graph: Trace) -> Measures:
    if not graph.autonomous.program.exact:
        raise NotApplicable("the rule rounds a constant, so nothing can be proved of it")
    if graph.timed:
        inputs, _, outputs = graph.autonomous.program.graph(graph.values)
        if all(outputs[k] is inputs.state[k] for k in range(graph.positions)):
            raise NotApplicable(
                "the step dies out as t grows, so its limit says nothing of its runs"
            )
    return Measures(graph)


def _by_mean(parts: Sequence[Part]) -> list[Part]:
    return sorted(parts, key=lambda part: part.mean_low)


def _read_box(system: System, box: Mapping[str, Any]) -> np.ndarray:
    ends = {entry: (value, value) for entry, value in enumerate(system.state)}
    given = box_ends(system, box)
    layout = trace(system).layout
    named = {layout.names[layout.owners[entry]] for entry in given}
    for state in system.followers(named):
        if state.name not in named:
            raise InputError(f"{state.name} starts from a state in the box, so give it a box too")
    lows, highs = zip(*(ends | given).values())
    if max(-min(lows), *highs) > ESCAPED:
        raise InputError(f"the box must lie within ±{ESCAPED:g}")
    return np.array([[around(low)[0] for low in lows], [around(high)[1] for high in highs]])


def _near_the_attractor(system: System) -> np.ndarray:
    run = follow_states(system, SETTLING)
    states = run.states.floats()
    if not (abs(states) < ESCAPED).all():
        raise NotApplicable(f"the run is {run.status}, so it has no attractor; give a box")
    # An entry that comes to rest is measured by its value, or else by the way that it came.
    whole_range = np.ptp(states, axis=0)
    sizes = [np.ptp(states[len(states) // 2 :], axis=0), abs(states[-1]), whole_range]
    least = 1e-12 * np.maximum(whole_range, abs(states[-1]))
    radii = NEARBY * np.select([size > least for size in sizes], sizes, 1)
    low = states[-1] - radii
    is_square = (states >= 0).all(axis=0) & (np.arange(len(low)) >= system.positions)
    return np.array([np.where(is_square, low.clip(min=0), low), states[-1] + radii])


def _state_text(system: System, state: np.ndarray) -> str:
    parts = np.split(np.array([float(f"{entry:.4g}") for entry in state]), np.cumsum(system.sizes))
    return ", ".join(f"{name} = {point_text(part)}" for name, part in zip(system.start, parts))


def _why_not(system: System, grown: growth.Grown) -> str:
    if grown.place is None:
        return "the budget ran out before the cells closed on any grid"
    fault = (
        "may have no image" if grown.failure == growth.UNDEFINED else "lead far beyond every run"
    )
    return (
        f"on the finest grid that the budget allowed, the cells reach "
        f"{_state_text(system, grown.place)} and {fault}"
    )
