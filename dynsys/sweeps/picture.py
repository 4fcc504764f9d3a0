"""Panels for sweeps and basins, chosen from the grid's shape."""

import functools
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynsys.engine.frozen.edge import EDGE
from dynsys.model.presentation import Panel
from dynsys.model.wording import cycle_name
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
    "ok": SKY,
    "undefined": PINK,
    "stalled": ORANGE,
    "sensitive": YELLOW,
}
MOST_PANELS = 6


def level_of(name: str) -> float:
    return MEASURES[name].level if name in MEASURES else np.nan


def mark_level(ax: "Axes", name: str) -> None:
    if level_of(name) == EDGE:
        style.edge(ax)
    elif level_of(name) == 0:
        style.level(ax, 0, color=GREY)


def _measure(name: str, result: xr.Dataset, ax: "Axes") -> None:
    part, long, title = maps.cut(result[name], [str(dim) for dim in result["status"].dims])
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
