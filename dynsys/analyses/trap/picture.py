"""The parts with a run over them, and the bounds in each."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from dynsys.toolkit import Panel, draw

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_NUMBERED = 12
TINY = 0.002  # a part with less than this share of the pixels gets rings


def _run(result: xr.Dataset, ax: "Axes") -> None:
    draw.line(ax, np.arange(result.sizes["t"]), result["run"][:, 0])
    draw.finish(ax, draw.STEP, draw.plain(result["entry"].values[0]), "One run from the box")


def _parts(result: xr.Dataset, ax: "Axes") -> None:
    from matplotlib.colors import to_rgba

    count = result.sizes["part"]
    colours = np.array([*(to_rgba(draw.colour(k), 0.45) for k in range(count)), (0, 0, 0, 0)])
    left, right, bottom, top = result["shown_extent"].values
    pixels = result["shown_part"].values
    run = result["run"].values
    names = [draw.plain(name) for name in result["entry"].values]
    across, up = run[:, 0], run[:, -1]
    if len(names) == 1:  # the parts are bands, with the run's steps upward
        pixels = pixels.max(axis=0, keepdims=True)
        up = np.arange(len(run))
        bottom, top = 0, len(run)
    extent = (left, right, bottom, top)
    ax.imshow(
        colours[pixels], extent=extent, origin="lower", aspect="auto", interpolation="nearest"
    )
    draw.dots(ax, across, up, color=draw.INK, markersize=2.5, label="a run")
    for k in range(min(count, MOST_NUMBERED)):
        rows, columns = np.nonzero(pixels == k)
        marks: tuple[Any, Any] = ([], [])
        if len(names) > 1 and len(rows) < TINY * pixels.size:
            some = np.linspace(0, len(rows) - 1, min(len(rows), 40)).astype(int)
            shares = (np.array([columns[some], rows[some]]) + 0.5) / len(pixels)
            marks = (left + shares[0] * (right - left), bottom + shares[1] * (top - bottom))
        ax.plot(*marks, "o", mfc="none", color=draw.colour(k), label=f"part {k}")
    wide, high = 0.04 * (right - left), 0.04 * (top - bottom)
    ax.set(xlim=(left - wide, right + wide), ylim=(bottom - high, top + high))
    draw.finish(ax, names[0], names[-1] if len(names) > 1 else draw.STEP, columns=7)


def _bounds(result: xr.Dataset, ax: "Axes") -> None:
    count = min(result.sizes["part"], MOST_NUMBERED)
    for k in range(count):
        part = result.isel(part=k)
        for ends, width, shade in ((("low", "high"), 3, 0.45), (("mean_low", "mean_high"), 8, 1)):
            values = draw.drawable([part[end] for end in ends])
            style: dict[str, Any] = {"linewidth": width, "alpha": shade, "solid_capstyle": "butt"}
            ax.plot(values, [k, k], color=draw.colour(k), marker="|", markersize=width + 3, **style)
    if result["quantity"].item() not in result["entry"].values:
        draw.edge(ax, vertical=True)
    if np.isfinite(mean := float(result["run_mean"])):
        draw.level(ax, mean, "the run's mean", vertical=True, color=draw.INK, linestyle=":")
    ax.set(yticks=range(count), ylim=(count - 0.5, -0.5))
    label = f"{draw.plain(result['quantity'].item())} (thin), and its long-run mean (thick)"
    draw.finish(ax, label, "part")


def panels(result: xr.Dataset) -> Iterator[Panel]:
    if "low" not in result:
        yield Panel(_run)
        return
    yield Panel(_parts, 4)
    yield Panel(_bounds, 1.4 + 0.2 * min(result.sizes["part"], MOST_NUMBERED))
