"""The panels of a plain map's run, whose states may be numbers or arrays."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynsys.toolkit import Panel, draw, known_part, state_entries, state_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_LINES = 6  # an array with more entries is drawn as an image
MOST_IMAGES = 3
OPENING = 120  # steps
IMAGE_STEPS = 100  # few enough that a cycle of period 2 still shows


def map_panels(result: xr.Dataset) -> Iterator[Panel]:
    large = [name for name in state_names(result) if result[name][0].size > MOST_LINES]
    for name in large[:MOST_IMAGES]:
        image = _last_sheet if result[name].ndim == 3 else _history
        yield Panel(functools.partial(image, name), 4)
    yield from [Panel(_portrait), Panel(_opening, 2.3), Panel(draw.sizes_panel, 2.3)]


def _history(name: str, result: xr.Dataset, ax: "Axes") -> None:
    """Space against time, as the run ends."""
    late = known_part(result)[name][-IMAGE_STEPS:]
    draw.finish(ax, f"entry of {name}", f"{draw.STEP}, at the end of the run")
    _image(ax, name, late.values.reshape(len(late), -1), int(late["t"][0]))


def _last_sheet(name: str, result: xr.Dataset, ax: "Axes") -> None:
    last = known_part(result)[name][-1]
    draw.finish(ax, "column", "row", f"{name} after step {int(last['t']):,}")
    _image(ax, name, last.values, 0)


def _image(ax: "Axes", name: str, values: np.ndarray, first_row: int) -> None:
    rows, columns = values.shape
    extent = (-0.5, columns - 0.5, first_row - 0.5, first_row + rows - 0.5)
    image = ax.imshow(
        draw.drawable(values), origin="lower", extent=extent, aspect="auto", interpolation="nearest"
    )
    bar = ax.inset_axes((1.03, 0, 0.02, 1))
    ax.figure.colorbar(image, cax=bar, label=draw.plain(name), format="{x:.6g}")
    ax.grid(False)
    ax.locator_params(integer=True)


def _portrait(result: xr.Dataset, ax: "Axes") -> None:
    """The first entries of two states, or two entries of the only one."""
    entries = state_entries(result)
    first, x = entries[0]
    second = result[state_names(result)[0]][0].size % len(entries) or 1
    if len(entries) > 1:
        name, y = entries[second]
        draw.dots(ax, x, y)
        draw.finish(ax, first, name)
    else:
        draw.dots(ax, x[:-1], x[1:])
        draw.finish(ax, first, f"the next {first}")


def _opening(result: xr.Dataset, ax: "Axes") -> None:
    opening = result.isel(t=slice(OPENING))
    entries = state_entries(opening)
    if len(entries) > MOST_LINES:  # only the first of each state
        sizes = [result[name][0].size for name in state_names(result)]
        entries = [entries[first] for first in np.cumsum([0, *sizes[:-1]])]
    for index, (name, values) in enumerate(entries[:MOST_LINES]):
        draw.line(ax, opening["t"], values, color=draw.colour(index), label=draw.plain(name))
    draw.finish(ax, f"{draw.STEP}, at the start of the run", "state")
