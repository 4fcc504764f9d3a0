"""A bifurcation diagram: branches of cycles in one parameter, and their events in two."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from dynsys.engine.arithmetic.multipliers import by_modulus
from dynsys.engine.frozen.core import core, guard_holds
from dynsys.engine.frozen.frozen_map import frozen_or_none
from dynsys.engine.frozen.step_thresholds import Edges
from dynsys.engine.tracing.circles import SEAM
from dynsys.engine.tracing.layout import Inputs
from dynsys.engine.tracing.schedules import LATE
from dynsys.engine.tracing.symbols import Symbolic
from dynsys.engine.tracing.tracer import trace
from dynsys.model import values
from dynsys.model.errors import InputError, NotApplicable
from dynsys.model.system import System
from dynsys.model.wording import plural
from dynsys.progress import Budget, stage, watched
from dynsys.searches.continuation.arclength import OUT_OF_BUDGET, Follower, Point
from dynsys.searches.continuation.branches import EDGE_CROSSING, Branch, Tracker, multiplicity
from dynsys.searches.continuation.doubling import census_cost, doubled
from dynsys.searches.continuation.equations import SINGULAR_AT, Derivatives, Equations
from dynsys.searches.continuation.spans import Free, bounds_of, read_free
from dynsys.searches.continuation.stable_side import stable_edge
from dynsys.searches.cycles.census import Census, census_of
from dynsys.searches.cycles.listing import MAX_PERIOD

MOST_STARTS = 12
MOST_UNKNOWNS = 600
MOST_FOR_CURVES = 60  # entries of the state, whose second derivatives are needed
BUDGET = 300_000


Tracked = list[tuple[Tracker, Branch]]


class BranchPoint(NamedTuple):
    parameter: float
    nodes: np.ndarray  # the cycle, by (step, entry)
    multipliers: np.ndarray  # by decreasing modulus
    w_peak: float  # NaN if it has no w


class Event(NamedTuple):
    kind: str  # fold, flip, complex or branch
    point: BranchPoint
    multiplicity: int  # how many multipliers, or complex pairs, cross there


class CycleBranch(NamedTuple):
    points: list[BranchPoint]
    events: list[Event]
    edges: list[float]  # the parameter wherever the greatest w crosses 2
    endings: list[str]  # why each of its two ends is where it is


class Curve(NamedTuple):
    kind: str
    period: int
    values: np.ndarray  # a row for each point, with the two parameters
    endings: list[str]
    stable_edge: np.ndarray  # like `values`; the cycle attracts between the two. NaN if nowhere


@dataclass(frozen=True)
class Diagram:
    """What `follow_cycles` found.

    Attributes:
        parameter: The name of the one that varies.
        branches: Each has `points`, `events`, `edges` and `endings`.
        has_w: Whether the system has a frozen map.
        left_out: How many further cycles could have been followed.
        second: The name of the second parameter, if there is one.
        curves: The events in both parameters. Each has `kind`, `period`, `values`, `endings`,
            and `stable_edge`: beside each point, the two parameters up to which its cycle was
            found stable, or NaN if it is stable on neither side.
        is_cut_short: Whether the budget ended a branch or a curve, so that more may lie beyond.
    """

    parameter: str
    branches: list[CycleBranch]
    has_w: bool
    left_out: int
    second: str | None
    curves: list[Curve]
    is_cut_short: bool


@stage("following cycles")
def follow_cycles(
    system: System,
    parameter: str | None = None,
    span: Sequence[float] | None = None,
    *,
    period: int = 1,
    guess: Mapping[str, Any] | None = None,
    doublings: int = 0,
    second: str | None = None,
    second_span: Sequence[float] | None = None,
    budget: int = BUDGET,
) -> Diagram:
    """The branches of the cycles of one prime period, as `dynsys.continuation` describes them.

    Args:
        system: What `dynsys.system` returned.
        parameter: The one that moves. By default it is the first.
        span: Its two ends. By default they are half its value and twice it.
        period: The prime period of the cycles.
        guess: Follow only the cycle near this state.
        doublings: Also follow the doubled branch at each flip, this many times over.
        second: Follow each fold, flip and complex crossing in this parameter too.
        second_span: Its two ends.
        budget: The most evaluations of a cycle's equations. Large ones count as several.

    Examples:
        >>> from dynsys.toolkit import follow_cycles
        >>> diagram = follow_cycles(dynsys.system("logistic"), "r", (2, 3.2))
        >>> [event.kind for branch in diagram.branches for event in branch.events]
        ['flip']
    """
    period = values.whole(period, "period", most=MAX_PERIOD)
    doublings = values.whole(doublings, "doublings", 0, 10)
    work = Budget("budget", values.whole(budget, "budget"))
    traced = trace(system)
    if second is not None and traced.size > MOST_FOR_CURVES:
        raise InputError(
            f"the state has {traced.size} entries, and `second` takes at most {MOST_FOR_CURVES}"
        )
    if traced.size * period * 2**doublings > MOST_UNKNOWNS:
        raise InputError(
            f"a branch may have at most {MOST_UNKNOWNS} unknowns: entries × period × 2^doublings"
        )
    free = read_free(system, parameter, span)
    other = None if second is None else read_free(system, second, second_span)
    if other and (
        other.name == free.name or not other.low <= system.parameters[other.name] <= other.high
    ):
        raise InputError(
            "`second` must be another parameter, whose span holds its value, "
            f"{values.typed(system.parameters[other.name])}"
        )
    at, census = _first_cycles(system, free, period, guess, Budget("budget", work.limit))
    with watched(work):
        derivatives = Derivatives(traced.autonomous, [free.slots], work)
        top_w = _top_w(system, free, derivatives)
        found = generation = _first_branches(census, at, free, derivatives, top_w)
        for _ in range(doublings):
            generation = _doubled_branches(system, free, generation)
            found = found + generation
        curves = _curves(system, free, other, found, work) if other else []
    endings = [each.endings for _, each in found] + [each.endings for each in curves]

    def plain(point: Point) -> BranchPoint:
        nodes = traced.space.wrapped(point.nodes, SEAM)
        w_peak = top_w(point) if top_w else np.nan
        return BranchPoint(point.u[-1], nodes, by_modulus(point.multipliers), w_peak)

    branches = [
        CycleBranch(
            list(map(plain, branch.points)),
            [
                Event(kind, plain(point), multiplicity(kind, point))
                for kind, point in branch.events
                if kind != EDGE_CROSSING
            ],
            [point.u[-1] for kind, point in branch.events if kind == EDGE_CROSSING],
            branch.endings,
        )
        for _, branch in found
    ]
    return Diagram(
        parameter=free.name,
        branches=branches,
        has_w=top_w is not None,
        left_out=max(0, len(census.cycles) - MOST_STARTS),
        second=other.name if other else None,
        curves=curves,
        is_cut_short=any(OUT_OF_BUDGET in pair for pair in endings),
    )


def _first_branches(
    census: Census,
    at: Fraction,
    free: Free,
    derivatives: Derivatives,
    top_w: Callable[[Point], float] | None,
) -> Tracked:
    found: Tracked = []
    usual = np.median(census.seeds.patches[1], axis=0)
    for cycle in census.cycles[:MOST_STARTS]:
        typical = np.where(cycle.points.any(axis=0), abs(cycle.points).max(axis=0), usual)
        equations = Equations(derivatives, cycle.period)
        follower = Follower(
            equations, bounds_of([free]), [free.endings], census.seeds.lower, typical
        )
        tracker = Tracker(follower, top_w)
        u = np.append(cycle.points, float(at))
        if not tracker.is_on(u, (branch for _, branch in found)):
            found.append((tracker, tracker.both_ways(u)))
    return found


def _doubled_branches(system: System, free: Free, parents: Tracked) -> Tracked:
    children: Tracked = []
    for tracker, branch in parents:
        for flip in (point for kind, point in branch.events if kind == "flip"):
            if not any(tracker.is_same(flip, child.points[-1]) for _, child in children):
                children += doubled(system, free, tracker, flip)
    return children


def _curves(system: System, free: Free, other: Free, found: Tracked, budget: Budget) -> list[Curve]:
    derivatives = Derivatives(trace(system).autonomous, [free.slots, other.slots], budget)
    followed: list[tuple[str, Branch]] = []
    curves = []
    for tracker, branch in found:
        for kind, event in branch.events:
            if kind not in SINGULAR_AT or multiplicity(kind, event) > 1:
                continue
            follower = replace(
                tracker.follower,
                equations=Equations(derivatives, len(event.nodes), kind),
                bounds=bounds_of([free, other]),
                endings=[free.endings, other.endings],
            )
            plane = Tracker(follower)
            u = np.append(event.u, float(system.parameters[other.name]))
            if plane.is_on(u, (curve for earlier, curve in followed if earlier == kind)):
                continue
            curve = plane.both_ways(u)
            followed.append((kind, curve))
            places = np.array([point.u[-2:] for point in curve.points])
            edges = np.array([stable_edge(follower, point) for point in curve.points])
            curves.append(Curve(kind, len(event.nodes), places, curve.endings, edges))
    return curves


def _first_cycles(
    system: System, free: Free, period: int, guess: Mapping[str, Any] | None, budget: Budget
) -> tuple[Fraction, Census]:
    """The first value of the parameter, among a few, at which there is something to follow."""
    own = system.parameters[free.name]
    spread = [
        free.low + (free.high - free.low) * Fraction(k, 8) for k in (0, 8, 4, 2, 6, 1, 3, 5, 7)
    ]
    tried = 0
    for value in dict.fromkeys([own, *spread] if free.low <= own <= free.high else spread):
        if budget.is_spent:
            break
        tried += 1
        census = census_of(system.with_parameters({free.name: value}), period, guess=guess)
        budget.spend(census_cost(census))
        census.cycles = [c for c in census.cycles if c.period == period and not c.degenerate]
        if census.cycles:
            census.cycles.sort(key=lambda cycle: (abs(cycle.multipliers[0]) > 1, *-cycle.points[0]))
            return value, census
    where = "near the guess" if guess else "anywhere"
    raise NotApplicable(
        f"no isolated cycle of prime period {period} at which the map is smooth was found {where}, "
        f"at {plural(tried, 'value')} of {free.name} in the span"
    )


def _top_w(system: System, free: Free, derivatives: Derivatives) -> Callable[[Point], float] | None:
    if not frozen_or_none(system):
        return None
    traced = derivatives.traced
    size = system.dimension
    curvature = derivatives.batched(traced.curvature(derivatives.state, derivatives.parameters))
    found = core(system)
    edges = Edges(replace(found, rule=found.rule.whole_period[0]), tuple(free.slots))
    known: dict[bytes, float] = {}
    is_unclipped: Symbolic = 1
    if found.guard is not None and traced.loss is not None:
        inputs = Inputs(derivatives.state, [], LATE)
        is_unclipped = guard_holds(found.guard, traced.loss, inputs, derivatives.parameters)
    unclipped = derivatives.batched([is_unclipped])

    def top_w(point: Point) -> float:
        key = point.u.tobytes()
        if key not in known:
            maps = edges.maps(np.zeros(1), [point.u[-1:]])
            rows = point.equations.rows(point.u)
            p, hessian = np.split(curvature(rows), [size], axis=1)
            scaling = maps.scaling(p)
            top = scaling.spectrum(hessian.reshape(-1, size, size)).eigenvalues.max()
            known[key] = scaling.w(top).item() if unclipped(rows).all() else np.nan
        return known[key]

    return top_w
