"""`dynsys.plot`: the picture of any result."""

import functools
import io
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from dynsys.model.errors import InputError
from dynsys.model.presentation import Panel, presentation_of
from dynsys.output import lettering
from dynsys.output.fallback import panels_for
from dynsys.output.style import plain
from dynsys.output.theme import font_size, is_set, setting
from dynsys.output.titles import title
from dynsys.progress import stage

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

WIDTH, DPI = 8.5, 130  # where the rcParams are Matplotlib's defaults
USUAL_FONT = 10  # the size of text, in points, that the panels' heights were chosen for
SAVING = tuple(
    f"savefig.{name}" for name in ("bbox", "dpi", "edgecolor", "facecolor", "transparent")
)


@stage("drawing")
def plot(result: xr.Dataset, ax: "Axes | Sequence[Axes] | np.ndarray | None" = None) -> "Figure":
    """The picture of a result, fresh or loaded. Save it with `.savefig`, as PNG, SVG or PDF.

    It follows those of Matplotlib's rcParams that differ from their defaults. It is as wide as
    `figure.figsize` says, and as high as its panels need. Its texts are fitted to its size each
    time that it is drawn, so it may be resized.

    Args:
        result: What an analysis or a sweep returned.
        ax: One Axes, for the main panel; or several, for as many panels as fit.

    Examples:
        >>> import matplotlib
        >>> run = dynsys.trajectory(dynsys.system("adam"), steps=100)
        >>> with matplotlib.rc_context({"figure.figsize": (3.3, 2.5), "font.size": 8}):
        ...     figure = dynsys.plot(run)
        >>> float(figure.get_figwidth())
        3.3
        >>> figure.savefig("run.svg")
    """
    if not isinstance(result, xr.Dataset):
        raise InputError(
            f"plot takes a result, which is an xarray.Dataset, not {type(result).__name__}"
        )
    panels = presentation_of(result).panels_of(result) or panels_for(result)
    if ax is None:
        return _whole_picture(result, panels)
    axes = np.ravel(np.array(ax, object))
    _draw(result, panels, axes)
    return axes[0].get_figure(root=True)


def _draw(result: xr.Dataset, panels: list[Panel], axes: np.ndarray) -> None:
    from dynsys.output import fitting

    for panel, ax in zip(panels, axes):
        panel.draw(result, ax)
        if ax.name == "rectilinear":
            fitting.tidy(ax)  # a plug-in's panel need not end with `finish`


def _whole_picture(result: xr.Dataset, panels: list[Panel]) -> "Figure":
    from dynsys.output.fitting import fitted

    width, given_height = setting("figure.figsize")
    if not is_set("figure.figsize"):
        width = WIDTH
    figure = new_figure(width, given_height)
    axes = figure.subplots(len(panels), squeeze=False)[:, 0]
    _draw(result, panels, axes)
    set_heading(figure, textwrap.shorten(title(result), 220))
    fits = [fitted(ax) for ax in axes]
    heights = [
        _height(panel, width, fit.em) + max(0, fit.headroom() - 1.5 * fit.em) / 72
        for panel, fit in zip(panels, fits)
    ]
    axes[0].get_gridspec().set_height_ratios(heights)
    height = sum(heights) + (fits[0].heading_height() + 3 * fits[0].em) / 72
    if len(panels) == 1 and is_set("figure.figsize"):
        least = (fits[0].heading_height() + fits[0].headroom() + 11 * fits[0].em) / 72
        height = max(given_height, least)
    figure.set_figheight(height)
    return figure


def _height(panel: Panel, width: float, font: float) -> float:
    """In inches. A panel shrinks with the picture's width, but its labels do not."""
    for_labels = min(panel.height, 1.2 + 0.36 * panel.height) * font / USUAL_FONT
    return max(panel.height * width / WIDTH, for_labels)


def set_heading(figure: "Figure", text: str) -> None:
    """Give a figure that has panels a title, which is wrapped to its width."""
    from dynsys.output.fitting import fitted

    heading = figure.suptitle(plain(text), fontsize=font_size("figure.titlesize", "medium"))
    lettering.keep_glyphs(heading)
    fitted(figure.axes[0]).heading = heading


def new_figure(width: float, height: float) -> "Figure":
    """A figure that needs no screen and that pyplot does not keep alive."""
    dpi = setting("figure.dpi") if is_set("figure.dpi") else DPI
    return _figure_class()((width, height), dpi=dpi, layout="constrained")


@functools.cache
def _figure_class() -> type["Figure"]:
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    class Picture(Figure):
        def savefig(self, fname: Any, **options: Any) -> None:
            # Matplotlib draws once for the layout and then again. A plain PNG needs only once.
            if _is_plain_png(fname, options):
                canvas = self.canvas
                try:
                    FigureCanvasAgg(self).print_png(fname)
                finally:
                    self.set_canvas(canvas)
            else:
                super().savefig(fname, **options)

        def _repr_png_(self) -> bytes:  # shown by notebooks
            return rendered(self, "png")

    return Picture


def _is_plain_png(file: object, options: Mapping[str, Any]) -> bool:
    """Whether `savefig` is asked for a PNG of the figure just as it is."""
    is_named_png = isinstance(file, str | PurePath) and PurePath(file).suffix == ".png"
    is_png = options == {"format": "png"} or (is_named_png and not options)
    return is_png and not is_set(*SAVING)


@stage("drawing")
def rendered(figure: "Figure", form: str) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", UserWarning)  # a glyph of a user's name that the font lacks
        figure.savefig(buffer, format=form)
    return buffer.getvalue()
