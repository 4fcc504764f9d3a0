"""`dynsys.plot`: the picture of any result."""

import functools
import io
import textwrap
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from dynsys.model.errors import InputError
from dynsys.model.presentation import presentation_of
from dynsys.output.fallback import panels_for
from dynsys.output.style import plain
from dynsys.output.titles import title

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WIDTH, DPI = 8.5, 130


def plot(result: xr.Dataset, ax: Any = None) -> "Figure":
    """The picture of a result, fresh or loaded. Save it with `.savefig`, as PNG, SVG or PDF.

    Args:
        result: What an analysis or a sweep returned.
        ax: One Axes, for the main panel; or several, for as many panels as fit.

    Examples:
        >>> figure = dynsys.plot(dynsys.trajectory(dynsys.system("adam"), steps=100))
        >>> figure.savefig("run.svg")
    """
    if not isinstance(result, xr.Dataset):
        raise InputError(
            f"plot takes a result, which is an xarray.Dataset, not {type(result).__name__}"
        )
    panels = presentation_of(result).panels_of(result) or panels_for(result)
    if ax is None:
        heights = [panel.height for panel in panels]
        figure = new_figure(WIDTH, sum(heights) + 0.6)
        ax = figure.subplots(len(panels), height_ratios=heights)
        figure.suptitle(
            plain(textwrap.fill(textwrap.shorten(title(result), 220), 110)), fontsize=10
        )
    axes = np.ravel(ax)
    for panel, each in zip(panels, axes):
        panel.draw(result, each)
    return axes[0].get_figure(root=True)


def new_figure(width: float, height: float) -> "Figure":
    """A figure that needs no screen and that pyplot does not keep alive."""
    return _figure_class()((width, height), dpi=DPI, layout="constrained")


@functools.cache
def _figure_class() -> type["Figure"]:
    from matplotlib.figure import Figure

    class Picture(Figure):
        def _repr_png_(self) -> bytes:  # shown by notebooks
            return rendered(self, "png")

    return Picture


def rendered(figure: "Figure", form: str) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", UserWarning)  # a glyph of a user's name that the font lacks
        figure.savefig(buffer, format=form)
    return buffer.getvalue()
