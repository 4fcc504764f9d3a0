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
    periods, stable = result["period"].values, result["stable"].values
    if len(periods) > NAMED:
        for index, period in enumerate(np.unique(periods)):
            chosen = periods == period
            draw.dots(
                ax,
                x[chosen],
                y[chosen],
                color=draw.colour(index),
                markersize=3 if chosen.sum() > 5 else 8,
                zorder=3 - index / 100,
                label=f"period {period}",
            )
    for index, period in enumerate(periods if len(periods) <= NAMED else ()):
        loop = np.arange(period + 1) % period
        ax.plot(
            draw.drawable(x[index, loop]),
            draw.drawable(y[index, loop]),
            "o-" if stable[index] else "o--",
            linewidth=1,
            color=draw.colour(index),
            markerfacecolor=None if stable[index] else "white",
            label=f"{index}: period {period}, {result['stability'].values[index]}",
        )
    draw.finish(ax, x_name, y_name, columns=3 if len(periods) <= NAMED else 6)


def _moduli(result: xr.Dataset, ax: "Axes") -> None:
    from matplotlib.ticker import MaxNLocator

    with np.errstate(divide="ignore"):
        sizes = np.log10(abs(result["multiplier"].values))
    if len(sizes) > NAMED:
        draw.dots(ax, np.broadcast_to(result["orbit"].values[:, None], sizes.shape), sizes)
    for index, row in enumerate(sizes if len(sizes) <= NAMED else ()):
        ax.plot([index] * len(row), draw.drawable(row), "o", color=draw.colour(index))
    draw.level(ax, 0, "unstable above this")
    ax.set_xlim(-0.5, len(sizes) - 0.5)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    draw.finish(ax, "orbit", "log₁₀ |multiplier|")


def _w_on_orbits(result: xr.Dataset, ax: "Axes") -> None:
    for index, w in enumerate(result["w"].values[:50]):
        ax.plot(
            result["step"],
            draw.drawable(w),
            "o-",
            color=draw.colour(index),
            linewidth=1,
            markersize=4,
        )
    draw.edge(ax)
    draw.log_if_wide(ax, result["w"])
    ax.set_xticks(result["step"][:: result.sizes["step"] // 12 + 1])
    draw.finish(ax, "step of the cycle", "w")


def panels(result: xr.Dataset) -> Iterator[Panel]:
    if not result.sizes["orbit"]:
        yield Panel(lambda _, ax: draw.message(ax, "No orbit was found."))
        return
    yield from [Panel(_plane, 3.8), Panel(_moduli, 2.0)]
    if has_w(result):
        yield Panel(_w_on_orbits, 2.0)
