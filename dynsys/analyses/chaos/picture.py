"""The horseshoe's boxes, over the run."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynsys.toolkit import draw, state_entries, state_names

from .sentences import least_entropy

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FEW = 50  # distinct points, which get large marks


def horseshoe(result: xr.Dataset, ax: "Axes") -> None:
    """The first entries of two states; or the only entry against its next value."""
    names, values = zip(*state_entries(result))
    run = np.column_stack(values)
    other = result[state_names(result)[0]][0].size % len(names) or 1
    is_line = len(names) == 1
    title = "No horseshoe was found"
    if "box_centre" in result:
        centres = result["box_centre"].values
        shown = centres[result["edge_boxes"].values, 0] if is_line else centres[:, [0, other]]
        draw.dots(ax, *shown.T, color=draw.BLUE, label="centres of the boxes", markersize=2.5)
        title = f"A horseshoe with entropy of at least {least_entropy(result)}"
    shown = np.hstack([run[:-1], run[1:]]) if is_line else run[:, [0, other]]
    is_few = len(np.unique(np.round(shown / (abs(run).max() or 1), 6), axis=0)) < FEW
    style = {"markersize": 8, "zorder": 4} if is_few else {"markersize": 4.5, "zorder": 1.8}
    draw.dots(ax, *shown.T, color=draw.ORANGE, label="the run", **style)
    draw.finish(ax, names[0], f"the next {names[0]}" if is_line else names[other], title)
