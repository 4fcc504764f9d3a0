"""Following cycles through a parameter, and their bifurcations through two."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import xarray as xr

from dynsys.analyses.datasets import (
    add_states,
    caveats,
    cycle_name,
    described,
    note_limit,
    number,
    plural,
    texts,
)
from dynsys.analyses.orbits import LATE, MAX_PERIOD, find_cycles
from dynsys.engine.frozen.frozen_map import core, frozen_or_none
from dynsys.engine.frozen.step_thresholds import Edges
from dynsys.engine.runs.sharpness import normalised
from dynsys.engine.tracing.circles import SEAM
from dynsys.engine.tracing.expressions import ONE
from dynsys.engine.tracing.trace import filled
from dynsys.engine.tracing.tracer import trace
from dynsys.model import values
from dynsys.model.analysis import Finding, analysis, observed
from dynsys.model.errors import InputError, NotApplicable
from dynsys.model.system import System
from dynsys.searches.continuation.arclength import Follower, Point
from dynsys.searches.continuation.branches import Branch, Tracker, multiplicity
from dynsys.searches.continuation.doubling import doubled
from dynsys.searches.continuation.equations import Derivatives, Equations
from dynsys.searches.continuation.spans import Free, bounds_of, read_free
from dynsys.searches.cycles.census import Census
from dynsys.searches.cycles.refine import by_modulus, stability_of

MOST_STARTS, MOST_UNKNOWNS = 12, 600
EVENTS = {"fold": "fold", "flip": "flip", "complex": "complex crossing", "branch": "branch point"}


@analysis
def continuation(
    system: System,
    *,
    parameter: str | None = None,
    span: Sequence[float] | None = None,
    period: int = 1,
    guess: Mapping[str, Any] | None = None,
    doublings: int = 0,
    second: str | None = None,
    second_span: Sequence[float] | None = None,
) -> xr.Dataset:
    """The cycles of this prime period, or the one near `guess`, as `parameter` moves over `span`.

    They are sought at the system's own value, or at the span's low end if that is outside it.
    `doublings` also follows the doubled branch at flips, that many times over. With `second`,
    each fold, flip and complex crossing is followed in both parameters.
    """
    period, doublings = (
        values.whole(period, "period", most=MAX_PERIOD),
        values.whole(doublings, "doublings", 0, 10),
    )
    if trace(system).size * period * 2**doublings > MOST_UNKNOWNS:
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
    at, census = _first_cycles(system, free, period, guess)
    derivatives = Derivatives(trace(system).autonomous, [free.slots])
    top_w = _top_w(system, free, derivatives)
    found: list[tuple[Tracker, Branch]] = []
    for cycle in census.cycles[:MOST_STARTS]:
        typical = np.where(
            cycle.points.any(axis=0),
            abs(cycle.points).max(axis=0),
            np.median(census.seeds.patches[1], axis=0),
        )
        follower = Follower(
            Equations(derivatives, cycle.period),
            bounds_of([free]),
            [free.endings],
            census.seeds.lower,
            typical,
        )
        tracker, u = Tracker(follower, top_w), np.append(cycle.points, float(at))
        if not any(
            tracker.is_same(Point(follower.equations, u, u), seen)
            for _, branch in found
            for seen in branch.passes
        ):
            found.append((tracker, tracker.both_ways(u)))
    generation = found
    for _ in range(doublings):
        parents, generation = generation, []
        for tracker, branch in parents:
            for flip in (point for kind, point in branch.events if kind == "flip"):
                if not any(tracker.is_same(flip, seen.points[-1]) for _, seen in generation):
                    generation += doubled(system, free, tracker, flip)
        found += generation
    result = _describe(system, free, [branch for _, branch in found], top_w)
    if other:
        result.update(_curves(system, free, other, found))
        result.attrs["second"] = other.name
    result["cycles_left_out"] = described(
        "cycles at the start that were not followed", max(0, len(census.cycles) - MOST_STARTS)
    )
    return note_limit(result.assign_attrs(parameter=free.name), system)


def _first_cycles(
    system: System, free: Free, period: int, guess: Mapping[str, Any] | None
) -> tuple[Fraction, Census]:
    """The first value of the parameter, among a few, at which there is something to follow."""
    own = system.parameters[free.name]
    spread = [
        free.low + (free.high - free.low) * Fraction(k, 8) for k in (0, 8, 4, 2, 6, 1, 3, 5, 7)
    ]
    for value in [own] * (free.low <= own <= free.high) + spread:
        census = find_cycles(system.with_parameters({free.name: value}), period, guess=guess)
        census.cycles = [c for c in census.cycles if c.period == period and not c.degenerate]
        if census.cycles:
            census.cycles.sort(key=lambda cycle: (abs(cycle.multipliers[0]) > 1, *-cycle.points[0]))
            return value, census
    where = "near the guess" if guess else "anywhere"
    raise NotApplicable(
        f"no isolated cycle of prime period {period} at which the map is smooth was found {where}, "
        f"at nine values of {free.name} across the span"
    )


def _top_w(system: System, free: Free, derivatives: Derivatives) -> Callable[[Point], float] | None:
    if not frozen_or_none(system):
        return None
    traced, size = derivatives.traced, system.dimension
    curvature = derivatives.batched(
        traced.curvature(derivatives.inputs[:-1], derivatives.parameters)
    )
    found = core(system)
    edges = Edges(replace(found, rule=found.rule.whole_period[0]), tuple(free.slots))
    known: dict[bytes, float] = {}
    inputs, is_unclipped = [*derivatives.inputs[:-1], LATE], [ONE]
    if found.guard is not None and traced.loss is not None:
        is_unclipped = filled(found.guard, traced.loss, inputs, derivatives.parameters)[-1:]
    unclipped = derivatives.batched(is_unclipped)

    def top_w(point: Point) -> float:
        key = point.u.tobytes()
        if key not in known:
            maps, rows = edges.maps(np.zeros(1), [point.u[-1:]]), point.equations.rows(point.u)
            p, hessian = np.split(curvature(rows), [size], axis=1)
            matrices = hessian.reshape(-1, size, size) + np.diag(maps.shifts[0])
            top = np.linalg.eigvals(np.nan_to_num(matrices / maps.divisor(p)[..., None])).real.max()
            known[key] = normalised(top, maps).item() if unclipped(rows).all() else np.nan
        return known[key]

    return top_w


def _describe(
    system: System, free: Free, branches: Sequence[Branch], top_w: Callable[[Point], float] | None
) -> xr.Dataset:
    points = [(index, point) for index, branch in enumerate(branches) for point in branch.points]
    everything = [
        (index, kind, point)
        for index, branch in enumerate(branches)
        for kind, point in branch.events
    ]
    events, edges = (
        [event for event in everything if (event[1] == "edge") == wanted]
        for wanted in (False, True)
    )
    longest, size = max(len(point.nodes) for _, point in points), len(system.state)

    def column(
        rows: Sequence[tuple], pick: Callable[[Point], Any], dtype: Any = float
    ) -> np.ndarray:
        return np.array([pick(row[-1]) for row in rows], dtype)

    def owners(rows: Sequence[tuple]) -> np.ndarray:
        return np.array([row[0] for row in rows], int)

    value, period = (lambda point: point.u[-1]), (lambda point: len(point.nodes))
    result = xr.Dataset(
        {
            "parameter": described(f"the value of {free.name}", column(points, value), "point"),
            "point_branch": described("the branch that the point is on", owners(points), "point"),
            "period": described("the period of that branch", column(points, period, int), "point"),
            "stable": described(
                "whether every multiplier is inside the unit circle",
                column(points, lambda p: stability_of(p.multipliers) == "attracting", bool),
                "point",
            ),
            "multiplier": described(
                "by decreasing modulus",
                column(points, lambda p: by_modulus(p.multipliers), complex),
                ("point", "mode"),
            ),
            "event_kind": texts(
                "flip, fold, complex or branch", [kind for _, kind, _ in events], "event"
            ),
            "event_parameter": described(
                f"{free.name} at the event", column(events, value), "event"
            ),
            "event_multiplicity": described(
                "how many multipliers, or complex pairs, cross there",
                np.array([multiplicity(kind, point) for _, kind, point in events], int),
                "event",
            ),
            "event_branch": described("the branch that it is on", owners(events), "event"),
            "event_period": described(
                "the period of that branch", column(events, period, int), "event"
            ),
            "ending": texts(
                "why each end of a branch is where it is",
                [branch.endings for branch in branches],
                ("branch", "end"),
            ),
        },
        {"branch": np.arange(len(branches))},
    )
    if top_w:
        result["w_peak"] = described("the greatest w on the cycle", column(points, top_w), "point")
        result["edge_parameter"] = described(
            f"{free.name} where the greatest w crosses 2", column(edges, value), "edge"
        )
        result["edge_branch"] = described("the branch on which it does", owners(edges), "edge")
    padded = functools.partial(
        column,
        pick=lambda point: np.resize(
            trace(system).space.wrapped(point.nodes, SEAM), (longest, size)
        ),
    )
    add_states(result, system, padded(points), ("point", "step"))
    add_states(
        result,
        system,
        padded(events).reshape(-1, longest, size),
        ("event", "step"),
        "event_",
        "{} at the event",
    )
    return result


def _curves(
    system: System, free: Free, other: Free, found: Sequence[tuple[Tracker, Branch]]
) -> dict[str, xr.Variable]:
    derivatives = Derivatives(trace(system).autonomous, [free.slots, other.slots])
    curves: list[tuple[str, Branch]] = []
    for tracker, kind, event in [
        (t, kind, point) for t, branch in found for kind, point in branch.events
    ]:
        if kind in ("fold", "flip", "complex") and multiplicity(kind, event) == 1:
            equations = Equations(derivatives, len(event.nodes), kind)
            plane = Tracker(
                replace(
                    tracker.follower,
                    equations=equations,
                    bounds=bounds_of([free, other]),
                    endings=[free.endings, other.endings],
                )
            )
            u = np.append(event.u, float(system.parameters[other.name]))
            if not any(
                plane.is_same(Point(equations, u, u), seen)
                for old, curve in curves
                if old == kind
                for seen in curve.passes
            ):
                curves.append((kind, plane.both_ways(u)))
    rows = np.reshape(
        [
            (index, *point.u[-2:])
            for index, (_, curve) in enumerate(curves)
            for point in curve.points
        ],
        (-1, 3),
    )
    return {
        "curve_kind": texts(
            "the event that the curve follows", [kind for kind, _ in curves], "curve"
        ),
        "curve_period": described(
            "the period of its cycle",
            np.array([len(curve.points[0].nodes) for _, curve in curves], int),
            "curve",
        ),
        "curve_ending": texts(
            "why each end is where it is",
            np.reshape([curve.endings for _, curve in curves], (-1, 2)),
            ("curve", "end"),
        ),
        "curve_number": described(
            "the curve that the point is on", rows[:, 0].astype(int), "curve_point"
        ),
        "curve_parameter": described(f"the value of {free.name}", rows[:, 1], "curve_point"),
        "curve_second": described(f"the value of {other.name}", rows[:, 2], "curve_point"),
    }


@continuation.summary
def _summary(result: xr.Dataset) -> Iterator[Finding | str]:
    yield from caveats(result)
    name = result.attrs["parameter"]
    for index in range(result.sizes["branch"]):
        on = (result["point_branch"] == index).values
        period, along = int(result["period"][on][0]), result["parameter"][on]
        endings = "; ".join(dict.fromkeys(result["ending"].values[index]))
        yield observed(
            f"Branch {index}, the {cycle_name(period)}, covers {name} from "
            f"{number(along.min(), 10)} to {number(along.max(), 10)} ({endings})."
        )
        for k in np.flatnonzero(result["event_branch"].values == index):
            kind, count = result["event_kind"].values[k], result["event_multiplicity"].values[k]
            fold = {1: "", 2: "double "}.get(count, f"{count}-fold ")
            value = number(result["event_parameter"][k], 13 if count == 1 else 9)
            yield observed(f"A {fold}{EVENTS[kind]} at {name} = {value}.")
        for value in (
            result["edge_parameter"][result["edge_branch"] == index].values
            if "w_peak" in result
            else ()
        ):
            yield observed(f"Its greatest w crosses 2 at {name} = {number(value, 10)}.")
    if result["cycles_left_out"]:
        yield (
            f"{plural(result['cycles_left_out'], 'more cycle')} could be followed too; give a "
            "guess to choose one."
        )
    for index in range(result.sizes.get("curve", 0)):
        on = (result["curve_number"] == index).values
        ends = [
            f"({number(result['curve_parameter'][on][k])}, {number(result['curve_second'][on][k])})"
            for k in (0, -1)
        ]
        endings = "; ".join(dict.fromkeys(result["curve_ending"].values[index]))
        yield observed(
            f"A {EVENTS[result['curve_kind'].values[index]]} runs from ({name}, "
            f"{result.attrs['second']}) = {ends[0]} to {ends[1]} ({endings})."
        )
