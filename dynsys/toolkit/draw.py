"""Drawing in the style of the built-in pictures, and the panels that several of them share."""

from typing import TYPE_CHECKING

import xarray as xr

from dynsys.output.lettering import SMALLEST_FONT, wrap
from dynsys.output.style import (
    BUCKETS,
    canvas,
    dots,
    drawable,
    edge,
    finish,
    heading,
    label,
    level,
    line,
    log_if_wide,
    message,
    plain,
)
from dynsys.output.theme import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PINK,
    RED,
    SKY,
    YELLOW,
    background,
    colour,
    distinct,
    line_width,
    marker_size,
    themed,
)
from dynsys.output.titles import symbol

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "BLUE", "BUCKETS", "GREEN", "GREY", "INK", "ORANGE", "PINK", "RED", "SKY", "SMALLEST_FONT",
    "STEP", "YELLOW", "background", "canvas", "colour", "distinct", "dots", "drawable", "edge",
    "finish", "heading", "label", "level", "line", "line_width", "log_if_wide", "marker_size",
    "message", "plain", "sharpness_panel", "sizes_panel", "symbol", "themed", "w_panel", "wrap",
]  # fmt: skip

STEP = "step t"


def _trust(result: xr.Dataset, ax: "Axes") -> None:
    if result.get("chaotic"):
        level(
            ax, int(result["trusted_step"]), "other rounding parts here", vertical=True, color=GREY
        )


def w_panel(result: xr.Dataset, ax: "Axes") -> None:
    """Draw w against the step, with the edge of stability.

    Args:
        result: One that has `w` on `t`.
        ax: The panel.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> from dynsys.toolkit import draw
        >>> ax = Figure().subplots()
        >>> draw.w_panel(dynsys.trajectory(dynsys.system("adam"), steps=10), ax)
        >>> ax.get_ylabel()
        'w'
    """
    line(ax, result["t"], result["w"], joined=True)
    edge(ax)
    _trust(result, ax)
    log_if_wide(ax, result["w"])
    finish(ax, STEP, "w")


def sizes_panel(result: xr.Dataset, ax: "Axes") -> None:
    """Draw log₁₀ of the size of each part of the state against the step.

    Args:
        result: One that has `log10_abs_x` and the like on `t`.
        ax: The panel.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> from dynsys.toolkit import draw
        >>> ax = Figure().subplots()
        >>> draw.sizes_panel(dynsys.trajectory(dynsys.system("adam"), steps=10), ax)
        >>> ax.get_ylabel()
        'log₁₀ of the size'
    """
    names = [
        str(name)
        for name in result.data_vars
        if str(name).startswith("log10_abs_") and name != "log10_abs_loss"
    ]
    for index, name in enumerate(names):
        values = result[name].values
        largest = values.reshape(len(values), -1).max(axis=1)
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
    """Draw the sharpness against the step.

    Args:
        result: One that has `sharpness` on `t`.
        ax: The panel.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> from dynsys.toolkit import draw
        >>> ax = Figure().subplots()
        >>> draw.sharpness_panel(dynsys.trajectory(dynsys.system("adam"), steps=10), ax)
        >>> ax.get_ylabel()
        'sharpness S'
    """
    line(ax, result["t"], result["sharpness"], joined=True)
    finish(ax, STEP, "sharpness S")
