"""Following cycles through a parameter, and their bifurcations through two."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from typing import Any

import numpy as np
import xarray as xr

from dynsys.toolkit import (
    Diagram,
    System,
    Table,
    add_states,
    analysis,
    described,
    follow_cycles,
    note_limit,
    note_preconditioner,
    require_no_noise,
    stability_of,
    table_by,
    texts,
)

from . import picture, sentences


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
    budget: int = 300_000,
) -> xr.Dataset:
    """The cycles of this prime period, or the one near `guess`, as `parameter` moves over `span`.

    They are sought at the system's own value, or at the span's low end if that is outside it.

    Args:
        system: What `dynsys.system` returned.
        parameter: The one that moves. By default it is the first.
        span: Its two ends. By default they are half its value and twice it.
        period: The prime period of the cycles.
        guess: Follow only the cycle near this state.
        doublings: Also follow the doubled branch at each flip, this many times over.
        second: Follow each fold, flip and complex crossing in this parameter too, and find the
            side of each curve on which its cycle is stable.
        second_span: Its two ends.
        budget: The most evaluations of a cycle's equations. Large ones count as several.

    Examples:
        >>> found = dynsys.continuation(dynsys.system("logistic"), span=(2, 3.2))
        >>> found.event_kind.item(), round(found.event_parameter.item(), 9)
        ('flip', 3.0)
    """
    require_no_noise(system)
    diagram = follow_cycles(
        system,
        parameter,
        span,
        period=period,
        guess=guess,
        doublings=doublings,
        second=second,
        second_span=second_span,
        budget=budget,
    )
    result = xr.Dataset(
        {**_describe_points(diagram), **_describe_events(diagram), **_describe_w(diagram)},
        {"branch": np.arange(len(diagram.branches))},
        {"parameter": diagram.parameter},
    )
    _add_cycles(result, system, diagram)
    if diagram.second is not None:
        result.update(_describe_curves(diagram))
        result.attrs["second"] = diagram.second
    result["cycles_left_out"] = described(
        "cycles at the start that were not followed", diagram.left_out
    )
    result["cut_short"] = described(
        "whether the budget ended a branch or a curve", diagram.is_cut_short
    )
    if "edge_parameter" in result:
        note_preconditioner(result, system)
    return note_limit(result, system)


def _owners(groups: Iterable[Sized]) -> np.ndarray:
    """For the members of all the groups in turn, the number of each one's group."""
    return np.array([index for index, group in enumerate(groups) for _ in range(len(group))], int)


def _describe_points(diagram: Diagram) -> dict[str, xr.Variable]:
    points = [point for branch in diagram.branches for point in branch.points]
    owners = _owners(branch.points for branch in diagram.branches)
    stable = [stability_of(point.multipliers) == "attracting" for point in points]
    return {
        "parameter": described(
            f"the value of {diagram.parameter}", [point.parameter for point in points], "point"
        ),
        "point_branch": described("the branch that the point is on", owners, "point"),
        "period": described(
            "the period of that branch", [len(point.nodes) for point in points], "point"
        ),
        "stable": described("whether every multiplier is inside the unit circle", stable, "point"),
        "multiplier": described(
            "by decreasing modulus", [point.multipliers for point in points], ("point", "mode")
        ),
        "ending": texts(
            "why each end of a branch is where it is",
            [branch.endings for branch in diagram.branches],
            ("branch", "end"),
        ),
    }


def _describe_events(diagram: Diagram) -> dict[str, xr.Variable]:
    events = [event for branch in diagram.branches for event in branch.events]
    values = np.array([event.point.parameter for event in events], float)
    counts = np.array([event.multiplicity for event in events], int)
    periods = np.array([len(event.point.nodes) for event in events], int)
    owners = _owners(branch.events for branch in diagram.branches)
    return {
        "event_kind": texts("flip, fold, complex or branch", [e.kind for e in events], "event"),
        "event_parameter": described(f"{diagram.parameter} at the event", values, "event"),
        "event_multiplicity": described(
            "how many multipliers, or complex pairs, cross there", counts, "event"
        ),
        "event_branch": described("the branch that it is on", owners, "event"),
        "event_period": described("the period of that branch", periods, "event"),
    }


def _describe_w(diagram: Diagram) -> dict[str, xr.Variable]:
    if not diagram.has_w:
        return {}
    peaks = [point.w_peak for branch in diagram.branches for point in branch.points]
    edges = np.array([value for branch in diagram.branches for value in branch.edges], float)
    owners = _owners(branch.edges for branch in diagram.branches)
    return {
        "w_peak": described("the greatest w on the cycle", peaks, "point"),
        "edge_parameter": described(
            f"{diagram.parameter} where the greatest w crosses 2", edges, "edge"
        ),
        "edge_branch": described("the branch on which it does", owners, "edge"),
    }


def _add_cycles(result: xr.Dataset, system: System, diagram: Diagram) -> None:
    """Shorter cycles repeat along `step`."""
    cycles = [point.nodes for branch in diagram.branches for point in branch.points]
    at_events = [event.point.nodes for branch in diagram.branches for event in branch.events]
    shape = (max(map(len, cycles)), len(system.state))

    def padded(cycles: list[np.ndarray]) -> np.ndarray:
        return np.reshape([np.resize(nodes, shape) for nodes in cycles], (-1, *shape))

    add_states(result, system, padded(cycles), ("point", "step"))
    add_states(result, system, padded(at_events), ("event", "step"), "event_", "{} at the event")


def _describe_curves(diagram: Diagram) -> dict[str, xr.Variable]:
    curves = diagram.curves
    first, second = np.concatenate([np.empty((0, 2)), *(curve.values for curve in curves)]).T
    edges = np.concatenate([np.empty((0, 2)), *(curve.stable_edge for curve in curves)])
    beside = "beside the point, up to which the cycle was found stable; NaN if on neither side"
    periods = np.array([curve.period for curve in curves], int)
    endings = np.reshape([curve.endings for curve in curves], (-1, 2))
    owners = _owners(curve.values for curve in curves)
    return {
        "curve_kind": texts("the event that the curve follows", [c.kind for c in curves], "curve"),
        "curve_period": described("the period of its cycle", periods, "curve"),
        "curve_ending": texts("why each end is where it is", endings, ("curve", "end")),
        "curve_number": described("the curve that the point is on", owners, "curve_point"),
        "curve_parameter": described(f"the value of {diagram.parameter}", first, "curve_point"),
        "curve_second": described(f"the value of {diagram.second}", second, "curve_point"),
        "curve_stable_parameter": described(
            f"{diagram.parameter} {beside}", edges[:, 0], "curve_point"
        ),
        "curve_stable_second": described(f"{diagram.second} {beside}", edges[:, 1], "curve_point"),
    }


@continuation.table
def _tables(result: xr.Dataset) -> list[Table]:
    return [table_by(result, dim) for dim in ("event", "branch", "curve")]


@continuation.key_values
def _events(result: xr.Dataset) -> dict[str, object]:
    counts = {f"{dim} count": result.sizes[dim] for dim in ("event", "branch")}
    return {**counts, "event_parameter": result["event_parameter"]}


continuation.summary(sentences.summary)
continuation.overview(sentences.overview)
continuation.panels(picture.panels)
