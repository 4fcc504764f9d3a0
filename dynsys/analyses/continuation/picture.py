"""Branches of cycles against the parameter, and curves of events in two."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynsys.toolkit import Panel, draw, state_entries

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RUNS_OFF = 1e4  # a branch this many times the usual size is cut off
MARKERS = {"fold": "s", "flip": "o", "complex": "^", "branch": "D"}


def _along_branches(result: xr.Dataset, ax: "Axes", values: np.ndarray) -> None:
    parameter, stable, owner = (
        result[name].values for name in ("parameter", "stable", "point_branch")
    )
    for branch in np.unique(owner):
        points = np.flatnonzero(owner == branch)
        # An event is on the unit circle, so a stretch is stable if either of its ends is.
        solid = stable[points[1:]] | stable[points[:-1]]
        cuts = [0, *np.flatnonzero(np.diff(solid)) + 1, len(solid)]
        for begin, end in itertools.pairwise(cuts if len(solid) else []):
            part = points[begin : end + 1]
            shown = draw.drawable(values[part, : result["period"].values[part[0]]])
            ax.plot(
                parameter[part],
                shown,
                "-" if solid[begin] else "--",
                color=draw.colour(branch),
                linewidth=1.6 if solid[begin] else 0.8,
            )


def _branches(result: xr.Dataset, ax: "Axes") -> None:
    name, values = state_entries(result)[0]
    _along_branches(result, ax, values)
    ax.plot([], [], "-", color=draw.INK, label="stable")
    ax.plot([], [], "--", color=draw.INK, linewidth=0.8, label="unstable")
    at_events = state_entries(result, "event_")[0][1]
    for kind, marker in MARKERS.items():
        if (chosen := result["event_kind"].values == kind).any():
            ax.plot(
                np.repeat(result["event_parameter"].values[chosen], at_events.shape[1]),
                at_events[chosen].ravel(),
                marker,
                color=draw.INK,
                markerfacecolor="white",
                markersize=5,
                label=kind,
            )
    # Points crowd where a branch runs off, so weigh them by the parameter that they cover.
    covered = abs(np.diff(result["parameter"])) * (np.diff(result["point_branch"]) == 0)
    sizes = abs(values[1:]).max(axis=1)
    if covered.any():
        reach = 2 * np.quantile(sizes, 0.8, weights=covered, method="inverted_cdf") or 1
        if sizes.max() > RUNS_OFF * reach:
            ax.set_ylim(-reach, reach)
    draw.finish(ax, result.attrs["parameter"], name, columns=6)


def _w_on_branches(result: xr.Dataset, ax: "Axes") -> None:
    _along_branches(result, ax, result["w_peak"].values[:, None])
    draw.edge(ax)
    draw.log_if_wide(ax, result["w_peak"])
    if np.ptp(ax.get_ylim()) < 1e-6:
        ax.set_ylim(1.9, 2.1)
    draw.finish(ax, result.attrs["parameter"], "the greatest w on the cycle")


def _curves(result: xr.Dataset, ax: "Axes") -> None:
    for index, (kind, period) in enumerate(
        zip(result["curve_kind"].values, result["curve_period"].values)
    ):
        on = result["curve_number"].values == index
        ax.plot(
            result["curve_parameter"][on],
            result["curve_second"][on],
            color=draw.colour(index),
            label=draw.plain(f"{kind}, period {period}"),
        )
    draw.finish(ax, result.attrs["parameter"], result.attrs["second"])


def panels(result: xr.Dataset) -> Iterator[Panel]:
    yield Panel(_branches, 4.2)
    if "edge_parameter" in result:
        yield Panel(_w_on_branches, 3.0)
    if "curve_kind" in result:
        yield Panel(_curves, 3.0)
