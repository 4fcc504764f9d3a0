"""The Lyapunov function along a run, and its factor at each step."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynsys.toolkit import EDGE, Panel, bound, draw, has_w

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def function_panel(result: xr.Dataset, ax: "Axes") -> None:
    draw.line(
        ax,
        result["t"],
        result["log10_lyapunov"],
        joined="limit" in result.attrs,
        label="Lyapunov function",
        linewidth=draw.line_width(4 / 3),
        zorder=1.5,
    )
    draw.finish(ax, draw.STEP, "log₁₀ of its value")


def _contraction(result: xr.Dataset, ax: "Axes") -> None:
    factors = result["contraction"]
    if "w_max" in result:
        factors = factors.where(np.maximum(result["w"], result["w"].shift(t=1)) < result["cutoff"])
    draw.line(
        ax,
        result["t"],
        factors,
        joined="limit" in result.attrs,
        linewidth=draw.line_width(1 / 3),
        color=draw.SKY,
    )
    draw.level(
        ax,
        1,
        "no rise in the limit, as proved" if "limit" in result.attrs else "no rise, as proved",
    )
    draw.finish(ax, draw.STEP, "factor on certified steps")


def cutoff_panel(result: xr.Dataset, ax: "Axes") -> None:
    if result["cutoff"] < EDGE:
        label = f"proved cutoff, {bound(result['cutoff'], 9, upward=False)}"
        draw.level(ax, float(result["cutoff"]), label, color=draw.GREEN, linestyle=":")
    draw.w_panel(result, ax)


def panels(result: xr.Dataset) -> Iterator[Panel]:
    if "lyapunov" in result:
        yield from [Panel(function_panel), Panel(_contraction, 2.2)]
    else:
        yield Panel(lambda _, ax: draw.message(ax, f"No certificate: {result['reason'].item()}."))
    if has_w(result):
        yield Panel(cutoff_panel, 2.2)
