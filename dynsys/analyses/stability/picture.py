"""The spectral radius along the run, and against w."""

from typing import TYPE_CHECKING

import xarray as xr

from dynsys.toolkit import Panel, draw, has_w

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def panels(result: xr.Dataset) -> list[Panel]:
    if "sharpness" not in result:
        return [Panel(_radius, 3.0)]
    if not has_w(result):
        return [Panel(draw.sharpness_panel, 3.0)]
    if not result["spectral_radius"].count():
        return [Panel(draw.w_panel, 3.0)]
    return [Panel(_radius, 3.0), Panel(_radius_by_w)]


def _radius(result: xr.Dataset, ax: "Axes") -> None:
    draw.line(ax, result["t"], result["spectral_radius"], joined=True)
    draw.level(ax, 1, "unstable above 1")
    draw.log_if_wide(ax, result["spectral_radius"])
    matrix = "frozen map" if "sharpness" in result else "Jacobian"
    draw.finish(ax, draw.STEP, f"spectral radius of the {matrix}")


def _radius_by_w(result: xr.Dataset, ax: "Axes") -> None:
    draw.dots(ax, result["w"], result["spectral_radius"])
    draw.edge(ax, vertical=True)
    draw.level(ax, 1, color=draw.GREY)
    draw.log_if_wide(ax, result["w"], "x")
    draw.log_if_wide(ax, result["spectral_radius"])
    draw.finish(ax, "w", "spectral radius")
