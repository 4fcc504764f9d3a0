"""Panels for sweeps and basins, chosen from the grid's shape."""

import functools
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynsys.engine.frozen.edge import EDGE
from dynsys.model.presentation import Panel
from dynsys.model.wording import cycle_name, number
from dynsys.output import style, theme
from dynsys.output.style import finish
from dynsys.output.theme import BLUE, COLOURS, GREEN, GREY, INK, ORANGE, PINK, RED, SKY, YELLOW
from dynsys.sweeps import maps
from dynsys.sweeps.measures import MEASURES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHADES = {
    "converged": SKY,
    "periodic": BLUE,
    "quasiperiodic": GREEN,
    "chaotic": RED,
    "bursting": YELLOW,
    "diverged": INK,
    "undecided": GREY,
    "noisy": PINK,
    "ok": SKY,
    "undefined": PINK,
    "stalled": ORANGE,
    "sensitive": YELLOW,
}
MOST_PANELS = 6
MOST_SEEDS = 1024
WIDE = 1e4  # a positive measure that spans this factor is drawn on a log scale


def level_of(name: str) -> float:
    return MEASURES[name].level if name in MEASURES else np.nan


def mark_level(ax: "Axes", name: str) -> None:
    if level_of(name) == EDGE:
        style.edge(ax)
    elif level_of(name) == 0:
        style.level(ax, 0, color=GREY)


def _measure(name: str, result: xr.Dataset, ax: "Axes") -> None:
    grid = [str(dim) for dim in result["status"].dims]
    if _is_over_seeds(result, name):
        _over_seeds(result[name], grid, result.attrs["seed_axis"], ax)
        return
    part, long, title = maps.cut(result[name], grid)
    if part.dtype.kind in "OUT":
        labels, codes = np.unique(part.values.astype(str), return_inverse=True)
        maps.categories(
            ax,
            part,
            long,
            codes.reshape(part.shape),
            list(labels),
            [SHADES[label] for label in labels],
            title,
        )
        return
    if name == "transitions":
        part = part.where(part["source"] != part["target"], 0).sum(
            ("source", "target"), skipna=False
        )
        name = "changes of regime"
    if len(long) > 1:
        part = part[..., -1 if name == "last" else 0] if part.ndim > 2 else part
        maps.heat_map(ax, part, long, name, title, level_of(name))
        return
    x = part[long[0]].values
    maps.scale(ax, "x", x)
    if name == "last":
        style.dots(ax, np.broadcast_to(x[:, None], part.shape), part.values, color=INK)
    else:
        for index, values in enumerate(part.values.reshape(len(x), -1).T):
            style.line(ax, x, values, color=theme.colour(index))
    mark_level(ax, name)
    finish(ax, long[0], "last values of the first state" if name == "last" else name, title)


def _is_over_seeds(result: xr.Dataset, name: str) -> bool:
    """Whether a measure is one number for each of several seeds, along some other axis."""
    seeds = result.attrs.get("seed_axis")
    variable = result[name]
    is_plain = variable.dtype == float and variable.dims == result["status"].dims
    return is_plain and seeds in variable.dims and 1 < variable.sizes[seeds] < variable.size


def _over_seeds(variable: xr.DataArray, grid: list[str], seeds: str, ax: "Axes") -> None:
    """A cell in which any seed's run was lost is left blank, since the rest would flatter it."""
    name = str(variable.name)
    some = variable.isel({seeds: slice(MOST_SEEDS)})
    part, long, place = maps.cut(some, [dim for dim in grid if dim != seeds])
    with np.errstate(all="ignore"):
        mean = part.mean(seeds, skipna=False)
        spread = part.std(seeds, ddof=1, skipna=False)
    label = f"mean of {part.sizes[seeds]:,} seeds"
    if len(long) > 1:
        largest = np.fmax.reduce(spread.values, None)
        title = f"{label}, whose spread is at most {number(largest, 2)}"
        maps.heat_map(ax, mean, long, name, "; ".join(filter(None, [title, place])), level_of(name))
        return
    x = part[long[0]].values
    maps.scale(ax, "x", x)
    band = "± one standard deviation"
    ends = mean - spread, mean + spread
    if 0 < WIDE * part.min() < part.max():  # a deviation would reach below 0
        band = "from the least to the greatest"
        ends = part.min(seeds, skipna=False), part.max(seeds, skipna=False)
        ax.set_yscale("log")
    low, high = map(style.drawable, ends)
    ax.fill_between(x, low, high, color=SKY, alpha=0.5, linewidth=0, label=band)
    style.line(ax, x, mean.values, color=BLUE, label=label)
    mark_level(ax, name)
    finish(ax, long[0], name, place)


def sweep(result: xr.Dataset) -> list[Panel]:
    names = sorted(
        (str(name) for name in result.data_vars if name != "status"),
        key=lambda name: (name != "last", name != "behaviour", name != "exponent"),
    )
    shown = names[:MOST_PANELS] or ["status"]
    return [Panel(functools.partial(_measure, name), 4.2) for name in shown]


def _basins(result: xr.Dataset, ax: "Axes") -> None:
    part, long, title = maps.cut(result["basin"], [str(dim) for dim in result["basin"].dims])
    labels, codes = np.unique(part.values, return_inverse=True)

    def name(label: int) -> str:
        if label < 0:
            return ("undecided", "diverged")[label]
        period = int(result["attractor_period"][label])
        kind = cycle_name(period) if period else result["attractor_kind"].values[label]
        return f"{label}: {kind}, {float(result['fraction'][label]):.1%}"

    shades = [
        COLOURS[label % len(COLOURS)] if label >= 0 else SHADES[name(label)] for label in labels
    ]
    maps.categories(
        ax, part, long, codes.reshape(part.shape), [name(label) for label in labels], shades, title
    )


def basins(result: xr.Dataset) -> list[Panel]:
    return [Panel(_basins, 5.4)]
