"""The stable ranges, what decides them, and an adaptive rule's w beside its predicted level."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynsys.toolkit import Panel, draw, number

from .variables import SENSES, ranges_of, withheld

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = dict(zip(SENSES, (draw.BLUE, draw.ORANGE, draw.GREEN)))
HIGHEST_GAIN = 3  # that is drawn
WIDE = 30  # a ratio of two limits, from which the axis is logarithmic


def _across(result: xr.Dataset, ax: "Axes") -> tuple[float, float]:
    """Gives every panel one axis of the parameter, and marks the system's own value."""
    low, high = result["scanned"].values
    value = float(result["value"])
    ends = np.append(result["range_low"], result["range_high"])
    ends = ends[(low < ends) & (ends < high)]
    reach = min(low + 1.15 * (max(ends.max(initial=low), value) - low or 1), high)
    if not len(ends) and np.isfinite(high):
        reach = high
    if len(ends) and low >= 0 and reach > WIDE * (least := min(ends.min(), value or np.inf)):
        ax.set(xscale="log")
        low = max(low, least / 4)
        reach = min(1.5 * reach, high)
    ax.set(xlim=(low, reach))
    draw.level(ax, value, "this system", vertical=True, color=draw.INK, linestyle=":")
    return low, reach


def _ranges(result: xr.Dataset, ax: "Axes") -> None:
    low, reach = _across(result, ax)
    for place, sense in enumerate(SENSES):
        bars = [(a, b - a) for a, b in ranges_of(result, sense).clip(low, reach)]
        ax.broken_barh(bars, (place - 0.3, 0.6), color=COLOURS[sense])
        if not bars:
            text = "not found" if f"{sense}_limit" in withheld(result) else "nowhere"
            ax.text(0.5, place, text, transform=ax.get_yaxis_transform(), ha="center", va="center")
    ax.set_yticks(range(len(SENSES)), ["mean", "mean square", "almost surely"])
    ax.set(ylim=(len(SENSES) - 0.5, -0.5))
    title = "Where the frozen map is stable" if "w_run" in result else "Where it is stable"
    draw.finish(ax, result["parameter"].item(), "", title)


def _shown(values: xr.DataArray, low: float, reach: float) -> xr.DataArray:
    """The samples on the axis, and the next one beyond each end."""
    (dim,) = values.dims
    first, last = np.searchsorted(values[dim].values, [low, reach])
    return values[max(first - 1, 0) : last + 1]


def _growth(result: xr.Dataset, ax: "Axes") -> None:
    ends = _across(result, ax)
    mean = _shown(result["mean_growth"], *ends)
    draw.line(ax, mean["mean_sample"], mean, color=COLOURS["mean"], label="the mean")
    shown = mean.values
    if "exponent" in result and result.sizes["mean_square_sample"]:
        rates = _shown(result["exponent"], *ends)
        values = rates["almost_sure_sample"]
        colour = COLOURS["almost_sure"]
        draw.line(ax, values, rates, color=colour, label="almost every run")
        error = _shown(result["exponent_error"], *ends)
        ax.fill_between(values, rates - error, rates + error, color=colour, alpha=0.2, linewidth=0)
        shown = np.append(shown, rates)
    # A step that lands on the minimum has a growth of −∞, which would flatten all else.
    depth = np.clip(-np.nanmin(shown, initial=0), 1e-6, 1)
    height = np.clip(np.nanmax(shown, initial=0), depth / 4, 3 * depth)
    ax.set(ylim=(-1.1 * depth, 1.1 * height))
    draw.level(ax, 0, "unstable above 0")
    draw.finish(ax, result["parameter"].item(), "growth of log|z| in a step")


def _gain(result: xr.Dataset, ax: "Axes") -> None:
    gain = _shown(result["gain"], *_across(result, ax))
    draw.line(ax, gain["mean_square_sample"], gain, color=COLOURS["mean_square"])
    ax.set(ylim=(0, HIGHEST_GAIN))
    draw.level(ax, 1, "the mean square is unstable above 1")
    draw.finish(ax, result["parameter"].item(), "variance fed back")


def _level(result: xr.Dataset, ax: "Axes") -> None:
    if np.isfinite(level := float(result["w_level"])):
        label = f"approximate level, {number(level, 4)}"
        draw.level(ax, level, label, color=draw.ORANGE, linestyle="-", zorder=3)
    draw.w_panel(result, ax)


def panels(result: xr.Dataset) -> Iterator[Panel]:
    if "w_run" in result:
        yield from [Panel(_level), Panel(_ranges, 1.9)]
        return
    yield from [Panel(_ranges, 1.9), Panel(_growth)]
    if (result["gain"] < HIGHEST_GAIN).any():
        yield Panel(_gain, 2.2)
