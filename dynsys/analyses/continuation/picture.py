"""Branches of cycles against the parameter, and curves of events in two."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from dynsys.toolkit import Panel, draw, state_entries

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RUNS_OFF = 1e4  # a branch this many times the usual size is cut off
MARKERS = {"fold": "s", "flip": "o", "complex": "^", "branch": "D"}
BAND_ALPHA = 0.3


def _period_colours(result: xr.Dataset) -> dict[int, str]:
    periods = np.unique(result["period"].values)
    return {int(period): draw.colour(index) for index, period in enumerate(periods)}


def _stroke(is_stable: bool) -> dict[str, Any]:
    if is_stable:
        return {"linestyle": "-", "linewidth": draw.line_width()}
    return {"linestyle": "--", "linewidth": draw.line_width(0.55)}


def _along_branches(result: xr.Dataset, ax: "Axes", values: np.ndarray) -> None:
    parameter = result["parameter"].values
    stable = result["stable"].values
    owner = result["point_branch"].values
    colours = _period_colours(result)
    for branch in np.unique(owner):
        points = np.flatnonzero(owner == branch)
        if len(points) < 2:
            continue
        period = result["period"].values[points[0]]
        # An event is on the unit circle, so a stretch is stable if either of its ends is.
        solid = stable[points[1:]] | stable[points[:-1]]
        cuts = [0, *np.flatnonzero(np.diff(solid)) + 1, len(solid)]
        for begin, end in itertools.pairwise(cuts):
            part = points[begin : end + 1]
            shown = draw.drawable(values[part, :period])
            ax.plot(parameter[part], shown, color=colours[period], **_stroke(solid[begin]))
    for period, shade in colours.items():
        ax.plot([], [], color=shade, label=f"period {period}", **_stroke(True))


def _branches(result: xr.Dataset, ax: "Axes") -> None:
    name, values = state_entries(result)[0]
    ink = draw.themed(draw.INK)
    _along_branches(result, ax, values)
    ax.plot([], [], color=ink, label="stable", **_stroke(True))
    ax.plot([], [], color=ink, label="unstable", **_stroke(False))
    at_events = state_entries(result, "event_")[0][1]
    for kind, marker in MARKERS.items():
        if (chosen := result["event_kind"].values == kind).any():
            ax.plot(
                np.repeat(result["event_parameter"].values[chosen], at_events.shape[1]),
                at_events[chosen].ravel(),
                marker,
                color=ink,
                markerfacecolor=draw.background(ax),
                markersize=draw.marker_size(5 / 6),
                label=kind,
            )
    # Points crowd where a branch runs off, so weigh them by the parameter that they cover.
    covered = abs(np.diff(result["parameter"])) * (np.diff(result["point_branch"]) == 0)
    sizes = abs(values[1:]).max(axis=1)
    if covered.any():
        reach = 2 * np.quantile(sizes, 0.8, weights=covered, method="inverted_cdf") or 1
        if sizes.max() > RUNS_OFF * reach:
            ax.set_ylim(-reach, reach)
    draw.finish(ax, result.attrs["parameter"], name, columns=8)


def _w_on_branches(result: xr.Dataset, ax: "Axes") -> None:
    _along_branches(result, ax, result["w_peak"].values[:, None])
    draw.edge(ax)
    draw.log_if_wide(ax, result["w_peak"])
    if np.ptp(ax.get_ylim()) < 1e-6:
        ax.set_ylim(1.9, 2.1)
    draw.finish(ax, result.attrs["parameter"], "the greatest w on the cycle", columns=8)


def _shade_stable_side(ax: "Axes", curve: np.ndarray, edge: np.ndarray, shade: str) -> bool:
    """Fill between a curve and the edge of its stable band, and say whether there was any."""
    # Neighbours are joined if both have a stable side, and it is the same one.
    steps = np.diff(curve, axis=0)
    offsets = edge - curve
    before, after = (
        np.sign(steps[:, 0] * ends[:, 1] - steps[:, 1] * ends[:, 0])
        for ends in (offsets[:-1], offsets[1:])
    )
    joined = before * after >= 0
    stretches = np.flatnonzero(np.diff(joined, prepend=False, append=False)).reshape(-1, 2)
    for first, last in stretches:
        outline = np.concatenate([curve[first : last + 1], edge[first : last + 1][::-1]])
        ax.fill(*outline.T, color=shade, alpha=BAND_ALPHA, linewidth=0)
    return len(stretches) > 0


def _curves(result: xr.Dataset, ax: "Axes") -> None:
    from matplotlib.patches import Patch

    names = [
        f"{kind}, period {period}"
        for kind, period in zip(result["curve_kind"].values, result["curve_period"].values)
    ]
    colours = {name: draw.colour(index) for index, name in enumerate(dict.fromkeys(names))}
    points = np.column_stack([result["curve_parameter"], result["curve_second"]])
    edges = np.full_like(points, np.nan)
    if "curve_stable_parameter" in result:  # results that were stored earlier lack it
        edges = np.column_stack([result["curve_stable_parameter"], result["curve_stable_second"]])
    is_shaded = False
    for index, name in enumerate(names):
        on = result["curve_number"].values == index
        label = name if names.index(name) == index else None
        ax.plot(*points[on].T, color=colours[name], label=label)
        is_shaded |= _shade_stable_side(ax, points[on], edges[on], colours[name])
    handles = ax.get_legend_handles_labels()[0]
    if is_shaded:
        shade = draw.colour(0) if len(colours) == 1 else draw.themed(draw.INK)
        handles.append(Patch(color=shade, alpha=BAND_ALPHA, linewidth=0, label="stable side"))
    draw.finish(ax, result.attrs["parameter"], result.attrs["second"], columns=6, handles=handles)


def panels(result: xr.Dataset) -> Iterator[Panel]:
    yield Panel(_branches, 4.2)
    if "edge_parameter" in result:
        yield Panel(_w_on_branches, 3.0)
    if "curve_kind" in result:
        yield Panel(_curves, 3.0)
