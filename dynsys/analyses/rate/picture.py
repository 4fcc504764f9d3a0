"""The rate on each quadratic beside that of the class, and the cycle if there is one."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynsys.toolkit import Panel, cycle_name, draw, number

from .variables import CYCLE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_NUMBERED = 25


def _rates(result: xr.Dataset, ax: "Axes") -> None:
    draw.line(ax, result["sample_curvature"], result["sample_rate"], label="on a quadratic")
    draw.dots(ax, [result["worst_curvature"]], [result["quadratic_rate"]], markersize=10)
    if result["verdict"] == "converges":
        label = f"on every loss of the class, {number(result['rate'], 7)}"
        draw.level(ax, float(result["rate"]), label, color=draw.ORANGE, linestyle="-")
    draw.level(ax, 1, "no convergence from 1 up")
    draw.log_if_wide(ax, result["sample_curvature"], "x")
    draw.finish(ax, "curvature", "factor in a step")


def _cycle(result: xr.Dataset, ax: "Axes") -> None:
    points = result[CYCLE].values
    name = f"The {cycle_name(len(points))}"
    if points.shape[1] == 1:
        ax.plot(np.tile(points[:, 0], 4), marker="o", color=draw.RED)
        draw.finish(ax, draw.STEP, "x", name)
        return
    closed = np.vstack([points, points[:1]])
    ax.plot(closed[:, 0], closed[:, 1], marker="o", color=draw.RED)
    for step, point in enumerate(points if len(points) <= MOST_NUMBERED else []):
        ax.annotate(str(step), point[:2], (6, 4), textcoords="offset points")
    ax.margins(0.12)
    ax.set_aspect("equal", "datalim")
    draw.finish(ax, "x[0]", "x[1]", name)


def panels(result: xr.Dataset) -> Iterator[Panel]:
    yield Panel(_rates)
    if CYCLE in result:
        yield Panel(_cycle, 3.4)
