"""Drawing in the style of the built-in pictures, and the panels that several of them share."""

from typing import TYPE_CHECKING

import xarray as xr

from dynsys.output.style import (
    BLUE,
    BUCKETS,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PINK,
    RED,
    SKY,
    YELLOW,
    colour,
    dots,
    drawable,
    edge,
    finish,
    level,
    line,
    log_if_wide,
    message,
    plain,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "BLUE", "BUCKETS", "GREEN", "GREY", "INK", "ORANGE", "PINK", "RED", "SKY", "STEP", "YELLOW",
    "colour", "dots", "drawable", "edge", "finish", "level", "line", "log_if_wide", "message",
    "plain", "sharpness_panel", "sizes_panel", "w_panel",
]  # fmt: skip

STEP = "step t"


def _trust(result: xr.Dataset, ax: "Axes") -> None:
    if result.get("chaotic"):
        level(
            ax, int(result["trusted_step"]), "other rounding parts here", vertical=True, color=GREY
        )


def w_panel(result: xr.Dataset, ax: "Axes") -> None:
    line(ax, result["t"], result["w"], joined=True)
    edge(ax)
    _trust(result, ax)
    log_if_wide(ax, result["w"])
    finish(ax, STEP, "w")


def sizes_panel(result: xr.Dataset, ax: "Axes") -> None:
    names = [
        str(name)
        for name in result.data_vars
        if str(name).startswith("log10_abs_") and name != "log10_abs_loss"
    ]
    for index, name in enumerate(names):
        values = result[name].values
        largest = values.max(axis=1) if values.ndim > 1 else values
        line(
            ax,
            result["t"],
            largest,
            color=colour(index),
            zorder=3 - index / 100,
            label=plain(name.removeprefix("log10_abs_")),
        )
    if ax.dataLim.y0 < -308:
        level(ax, -308, "float64 ends here", color=GREY)
    _trust(result, ax)
    finish(ax, STEP, "log₁₀ of the size", columns=6)


def sharpness_panel(result: xr.Dataset, ax: "Axes") -> None:
    line(ax, result["t"], result["sharpness"], joined=True)
    finish(ax, STEP, "sharpness S")
