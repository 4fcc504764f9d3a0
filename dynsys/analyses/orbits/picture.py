"""The cycles in a plane of the state, their multipliers, and w along them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynsys.toolkit import Panel, draw, has_w, state_entries

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NAMED = 7  # with more orbits than this, colours stand for periods


def _plane(result: xr.Dataset, ax: "Axes") -> None:
    (x_name, x), *others = state_entries(result)
    y_name, y = others[0] if others else (f"the next {x_name}", np.roll(x, -1, axis=1))
    if result.sizes["orbit"] > NAMED:
        _by_period(result, ax, x, y)
        draw.finish(ax, x_name, y_name, columns=6)
    else:
        _one_by_one(result, ax, x, y)
        draw.finish(ax, x_name, y_name, columns=3)


def _by_period(result: xr.Dataset, ax: "Axes", x: np.ndarray, y: np.ndarray) -> None:
    periods = result["period"].values
    for index, period in enumerate(np.unique(periods)):
        chosen = periods == period
        draw.dots(
            ax,
            x[chosen],
            y[chosen],
            color=draw.colour(index),
            markersize=draw.marker_size(0.5 if chosen.sum() > 5 else 4 / 3),
            zorder=3 - index / 100,
            label=f"period {period}",
        )


def _one_by_one(result: xr.Dataset, ax: "Axes", x: np.ndarray, y: np.ndarray) -> None:
    for index, period in enumerate(result["period"].values):
        is_stable = result["stable"].values[index]
        loop = np.arange(period + 1) % period
        ax.plot(
            draw.drawable(x[index, loop]),
            draw.drawable(y[index, loop]),
            "o-" if is_stable else "o--",
            linewidth=draw.line_width(2 / 3),
            color=draw.colour(index),
            markerfacecolor=None if is_stable else draw.background(ax),
            label=f"{index}: period {period}, {result['stability'].values[index]}",
        )


def _whole_ticks(ax: "Axes") -> None:
    from matplotlib.ticker import MaxNLocator

    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def _moduli(result: xr.Dataset, ax: "Axes") -> None:
    with np.errstate(divide="ignore"):
        sizes = np.log10(abs(result["multiplier"].values))
    if len(sizes) > NAMED:
        draw.dots(ax, np.broadcast_to(result["orbit"].values[:, None], sizes.shape), sizes)
    else:
        for index, row in enumerate(sizes):
            ax.plot([index] * len(row), draw.drawable(row), "o", color=draw.colour(index))
    draw.level(ax, 0, "unstable above this")
    ax.set_xlim(-0.5, len(sizes) - 0.5)
    _whole_ticks(ax)
    draw.finish(ax, "orbit", "log₁₀ |multiplier|")


def _w_on_orbits(result: xr.Dataset, ax: "Axes") -> None:
    for index, w in enumerate(result["w"].values[:50]):
        ax.plot(
            result["step"],
            draw.drawable(w),
            "o-",
            color=draw.colour(index),
            linewidth=draw.line_width(2 / 3),
            markersize=draw.marker_size(2 / 3),
        )
    draw.edge(ax)
    draw.log_if_wide(ax, result["w"])
    _whole_ticks(ax)
    draw.finish(ax, "step of the cycle", "w")


def panels(result: xr.Dataset) -> Iterator[Panel]:
    if not result.sizes["orbit"]:
        yield Panel(lambda _, ax: draw.message(ax, "No orbit was found."))
        return
    yield from [Panel(_plane, 3.8), Panel(_moduli, 2.0)]
    if has_w(result):
        yield Panel(_w_on_orbits, 2.0)
