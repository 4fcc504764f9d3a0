"""Panels for periodic orbits and their branches."""

import itertools
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynsys.analyses.datasets import has_w, state_names
from dynsys.output import style
from dynsys.output.style import INK, Panel, colour, drawable, edge, finish, level, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MARKERS = {"fold": "s", "flip": "o", "complex": "^", "branch": "D"}
NAMED = 7  # with more orbits than this, colours stand for periods


def _entries(result: xr.Dataset, prefix: str = "") -> list[tuple[str, np.ndarray]]:
    """The name and the values of each entry of the state."""
    found = []
    for name in state_names(result):
        values = result.get(prefix + name, result[name]).values
        found += (
            [(f"{name}[{k}]", values[..., k]) for k in range(values.shape[-1])]
            if values.ndim > 2
            else [(name, values)]
        )
    return found


def _plane(result: xr.Dataset, ax: "Axes") -> None:
    (x_name, x), *others = _entries(result)
    y_name, y = others[0] if others else (f"the next {x_name}", np.roll(x, -1, axis=1))
    periods, stable = result["period"].values, result["stable"].values
    if len(periods) > NAMED:
        for index, period in enumerate(np.unique(periods)):
            chosen = periods == period
            style.dots(
                ax,
                x[chosen],
                y[chosen],
                color=colour(index),
                markersize=3 if chosen.sum() > 5 else 8,
                zorder=3 - index / 100,
                label=f"period {period}",
            )
    for index, period in enumerate(periods if len(periods) <= NAMED else ()):
        loop = np.arange(period + 1) % period
        ax.plot(
            drawable(x[index, loop]),
            drawable(y[index, loop]),
            "o-" if stable[index] else "o--",
            linewidth=1,
            color=colour(index),
            markerfacecolor=None if stable[index] else "white",
            label=f"{index}: period {period}, {result['stability'].values[index]}",
        )
    finish(ax, x_name, y_name, columns=3 if len(periods) <= NAMED else 6)


def _moduli(result: xr.Dataset, ax: "Axes") -> None:
    from matplotlib.ticker import MaxNLocator

    with np.errstate(divide="ignore"):
        sizes = np.log10(abs(result["multiplier"].values))
    if len(sizes) > NAMED:
        style.dots(ax, np.broadcast_to(result["orbit"].values[:, None], sizes.shape), sizes)
    for index, row in enumerate(sizes if len(sizes) <= NAMED else ()):
        ax.plot([index] * len(row), drawable(row), "o", color=colour(index))
    level(ax, 0, "unstable above this")
    ax.set_xlim(-0.5, len(sizes) - 0.5)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    finish(ax, "orbit", "log₁₀ |multiplier|")


def _w_on_orbits(result: xr.Dataset, ax: "Axes") -> None:
    for index, w in enumerate(result["w"].values[:50]):
        ax.plot(result["step"], drawable(w), "o-", color=colour(index), linewidth=1, markersize=4)
    edge(ax)
    style.log_if_wide(ax, result["w"])
    ax.set_xticks(result["step"][:: result.sizes["step"] // 12 + 1])
    finish(ax, "step of the cycle", "w")


def orbits(result: xr.Dataset) -> list[Panel]:
    if not result.sizes["orbit"]:
        return [lambda _, ax: style.message(ax, "No orbit was found.")]
    return [_plane, _moduli, *[_w_on_orbits] * has_w(result)]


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
            shown = drawable(values[part, : result["period"].values[part[0]]])
            ax.plot(
                parameter[part],
                shown,
                "-" if solid[begin] else "--",
                color=colour(branch),
                linewidth=1.6 if solid[begin] else 0.8,
            )


def _branches(result: xr.Dataset, ax: "Axes") -> None:
    name, values = _entries(result)[0]
    _along_branches(result, ax, values)
    ax.plot([], [], "-", color=INK, label="stable")
    ax.plot([], [], "--", color=INK, linewidth=0.8, label="unstable")
    at_events = _entries(result, "event_")[0][1]
    for kind, marker in MARKERS.items():
        if (chosen := result["event_kind"].values == kind).any():
            ax.plot(
                np.repeat(result["event_parameter"].values[chosen], at_events.shape[1]),
                at_events[chosen].ravel(),
                marker,
                color=INK,
                markerfacecolor="white",
                markersize=5,
                label=kind,
            )
    if any("without bound" in ending for ending in result["ending"].values.flat):
        # Points crowd where a branch runs off, so weigh them by the parameter that they cover.
        covered = abs(np.diff(result["parameter"])) * (np.diff(result["point_branch"]) == 0)
        sizes = abs(values[1:]).max(axis=1)
        reach = 2 * np.quantile(sizes, 0.8, weights=covered + 1e-300, method="inverted_cdf") or 1
        ax.set_ylim(-reach, reach)
    finish(ax, result.attrs["parameter"], name, columns=6)


def _w_on_branches(result: xr.Dataset, ax: "Axes") -> None:
    _along_branches(result, ax, result["w_peak"].values[:, None])
    edge(ax)
    style.log_if_wide(ax, result["w_peak"])
    if np.ptp(ax.get_ylim()) < 1e-6:
        ax.set_ylim(1.9, 2.1)
    finish(ax, result.attrs["parameter"], "the greatest w on the cycle")


def _curves(result: xr.Dataset, ax: "Axes") -> None:
    for index, (kind, period) in enumerate(
        zip(result["curve_kind"].values, result["curve_period"].values)
    ):
        on = result["curve_number"].values == index
        ax.plot(
            result["curve_parameter"][on],
            result["curve_second"][on],
            color=colour(index),
            label=plain(f"{kind}, period {period}"),
        )
    finish(ax, result.attrs["parameter"], result.attrs["second"])


def continuation(result: xr.Dataset) -> list[Panel]:
    return [
        _branches,
        *[_w_on_branches] * ("edge_parameter" in result),
        *[_curves] * ("curve_kind" in result),
    ]
