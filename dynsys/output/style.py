"""One look for every picture: the marks and labels that panels are made of."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from dynsys.output import lettering, theme
from dynsys.output.theme import BLUE, INK, RED, themed
from dynsys.output.titles import symbol

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.text import Text

BUCKETS = 1500  # about the pixels across a panel
LARGEST_DRAWN = 1e150  # beyond this Matplotlib's own arithmetic overflows
SPINES = tuple(f"axes.spines.{side}" for side in ("left", "right", "top", "bottom"))
GRID = ("axes.grid", "grid.alpha", "grid.color", "grid.linestyle", "grid.linewidth")


def plain(text: object) -> str:
    r"""A user's text, kept from being read as mathematics.

    Args:
        text: A name, or anything else that is to be shown as it is.

    Examples:
        >>> from dynsys.toolkit import draw
        >>> print(draw.plain("$x$"))
        \$x\$
    """
    if not theme.setting("text.parse_math"):
        return str(text)
    return str(text).replace("$", r"\$")


def drawable(values: ArrayLike) -> np.ndarray:
    """The values as floats, with NaN for those that are too large for Matplotlib.

    Args:
        values: Numbers, in any shape.

    Examples:
        >>> from dynsys.toolkit import draw
        >>> draw.drawable([1, 1e300]).tolist()
        [1.0, nan]
    """
    floats = np.asarray(values, float)
    return np.where(abs(floats) < LARGEST_DRAWN, floats, np.nan)


def thin(y: np.ndarray) -> np.ndarray:
    """Indices that keep the least and the greatest value of each stretch, so no spike is lost."""
    if len(y) <= 4 * BUCKETS:
        return np.arange(len(y))
    width = -(-len(y) // BUCKETS)
    rows = np.pad(y, (0, -len(y) % width), constant_values=np.nan).reshape(-1, width)
    missing = np.isnan(rows)
    picks = [
        np.where(missing, np.inf, rows).argmin(axis=1),
        np.where(missing, -np.inf, rows).argmax(axis=1),
    ]
    return np.unique(np.minimum(picks + np.arange(len(rows)) * width, len(y) - 1))


def _with(options: dict[str, Any], **defaults: object) -> dict[str, Any]:
    from matplotlib.cbook import normalize_kwargs
    from matplotlib.lines import Line2D

    chosen: dict[str, Any] = defaults | normalize_kwargs(options, Line2D)
    return chosen | {"color": themed(chosen["color"])}


def line(ax: "Axes", x: ArrayLike, y: ArrayLike, *, joined: bool = False, **options: Any) -> None:
    """Draw a curve. A long one is thinned, and keeps every spike.

    Args:
        ax: The panel.
        x: The positions along it.
        y: The values.
        joined: Whether to bridge values that were not measured, which are NaN.
        **options: As for Matplotlib's `plot`.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> from dynsys.toolkit import draw
        >>> ax = Figure().subplots()
        >>> draw.line(ax, np.arange(100_000), np.ones(100_000), label="level")
        >>> len(ax.lines[0].get_xdata()) < 4000
        True
    """
    x = np.asarray(x)
    y = drawable(y)
    if joined:
        x = x[~np.isnan(y)]
        y = y[~np.isnan(y)]
    kept = thin(y)
    marker = "." if len(y) < 40 else ""
    ax.plot(
        x[kept], y[kept], **_with(options, linewidth=theme.curve_width(), color=BLUE, marker=marker)
    )


def dots(ax: "Axes", x: ArrayLike, y: ArrayLike, **options: Any) -> None:
    """Draw a cloud of points. A large one is thinned, and keeps its extremes.

    Args:
        ax: The panel.
        x: The points' first coordinates, in any shape.
        y: Their second.
        **options: As for Matplotlib's `plot`.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> from dynsys.toolkit import draw
        >>> ax = Figure().subplots()
        >>> draw.dots(ax, [0, 1], [2, 3], color=draw.GREEN)
        >>> len(ax.lines)
        1
    """
    x = drawable(x).ravel()
    y = drawable(y).ravel()
    kept = np.union1d(np.arange(0, len(x), len(x) // 60_000 + 1), np.union1d(thin(x), thin(y)))
    size = theme.marker_size(0.2 if len(kept) > 3000 else 2 / 3)
    ax.plot(
        x[kept],
        y[kept],
        ".",
        **_with(options, markersize=size, markeredgewidth=0, color=BLUE, rasterized=True),
    )


def level(
    ax: "Axes", value: float, label: str | None = None, vertical: bool = False, **options: Any
) -> None:
    """Draw a dashed line across the panel.

    Args:
        ax: The panel.
        value: Where the line is.
        label: Its entry in the legend.
        vertical: Whether the value is one of x.
        **options: As for Matplotlib's `axhline`.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> from dynsys.toolkit import draw
        >>> ax = Figure().subplots()
        >>> draw.level(ax, 1, "unstable above 1")
        >>> ax.lines[0].get_label()
        'unstable above 1'
    """
    across = ax.axvline if vertical else ax.axhline
    shade = INK if theme.own_colours() else RED  # a user's cycle has no colour that means a limit
    across(
        value,
        label=label,
        **_with(options, color=shade, linewidth=theme.curve_width(), linestyle="--"),
    )


def edge(ax: "Axes", vertical: bool = False) -> None:
    """Mark the edge of stability, w = 2.

    Args:
        ax: The panel.
        vertical: Whether w is on the x axis.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> from dynsys.toolkit import draw
        >>> ax = Figure().subplots()
        >>> draw.edge(ax)
        >>> ax.lines[0].get_label()
        'the edge, w = 2'
    """
    level(ax, 2, "the edge, w = 2", vertical)


def log_if_wide(ax: "Axes", values: ArrayLike, axis: str = "y") -> None:
    """Make an axis logarithmic if its values are positive and reach far above the edge.

    Args:
        ax: The panel.
        values: What is drawn along that axis.
        axis: "x" or "y".

    Examples:
        >>> from matplotlib.figure import Figure
        >>> from dynsys.toolkit import draw
        >>> ax = Figure().subplots()
        >>> draw.log_if_wide(ax, [0.1, 1000])
        >>> ax.get_yscale()
        'log'
    """
    values = drawable(values)
    values = values[~np.isnan(values)]
    if len(values) and values.min() > 0 and values.max() > 30:
        ax.set(**{f"{axis}scale": "log"})


def finish(
    ax: "Axes",
    x: str,
    y: str,
    title: str | None = None,
    columns: int = 4,
    handles: Sequence["Artist"] | None = None,
) -> None:
    """Label the axes, and put a legend above them, where it hides nothing.

    The texts are fitted to the panel whenever it is drawn, so the figure may be resized later.

    Args:
        ax: The panel.
        x: The label of the x axis. A parameter's name is shown as its `symbol`.
        y: That of the y axis.
        title: A line above the panel and its legend.
        columns: The most that the legend may have. It takes fewer in a narrow panel.
        handles: The entries of the legend. By default they are all that have a label.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> from dynsys.toolkit import draw
        >>> ax = Figure().subplots()
        >>> draw.finish(ax, "eta", "beta1")
        >>> ax.get_xlabel(), ax.get_ylabel()
        ('η', 'β₁')
    """
    from matplotlib.ticker import ScalarFormatter

    from dynsys.output import fitting

    ax.set(xlabel=plain(symbol(x)), ylabel=plain(symbol(y)))
    if not theme.is_set(*SPINES):
        ax.spines[["top", "right"]].set_visible(False)
    if not theme.is_set(*GRID, *SPINES):
        ax.grid(alpha=0.2, linewidth=0.75 * theme.setting("grid.linewidth"))
    if type(ax.yaxis.get_major_formatter()) is ScalarFormatter:
        ax.yaxis.set_major_formatter("{x:.10g}")  # a common factor would sit under the legend
    if handles is None:
        handles, labels = ax.get_legend_handles_labels()
    else:
        labels = [str(handle.get_label()) for handle in handles]
    fitting.tidy(ax)
    if handles:
        fitting.fitted(ax).set_key(fitting.Key(handles, labels, plain(title or ""), columns))
    elif title:
        heading(ax, title)


def heading(ax: "Axes", text: str) -> None:
    """Give a panel a title, which is wrapped to its width.

    Args:
        ax: The panel.
        text: The title.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> from dynsys.toolkit import draw
        >>> ax = Figure().subplots()
        >>> draw.heading(ax, "Moves between regimes")
        >>> ax.get_title("left")
        'Moves between regimes'
    """
    from dynsys.output import fitting

    size = theme.font_size("axes.titlesize", "medium")
    title = ax.set_title(plain(text), loc="left", fontsize=size)
    lettering.keep_glyphs(title)
    fitting.fitted(ax).title = title


def label(ax: "Axes", x: float, y: float, text: str, **options: Any) -> "Text":
    """Write a small text in a panel, centred on a point. It is never read as mathematics.

    Args:
        ax: The panel.
        x: The point's first coordinate.
        y: Its second.
        text: What to write.
        **options: As for Matplotlib's `text`.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> from dynsys.toolkit import draw
        >>> ax = Figure().subplots()
        >>> draw.label(ax, 0.5, 0.5, "β₁ = 0.9").get_text()
        'β₁ = 0.9'
    """
    written = ax.text(x, y, plain(text), fontsize="small", ha="center", va="center")
    written.set(in_layout=False, **options)
    lettering.keep_glyphs(written)
    return written


def canvas(ax: "Axes", arrange: Callable[[float, float], object]) -> None:
    """Make a panel a blank sheet for a diagram, whose coordinates are points from its centre.

    The sheet may reach beyond the Axes, so draw on it with `clip_on=False, in_layout=False`.

    Args:
        ax: The panel.
        arrange: Takes the sheet's width and height in points, and moves what is drawn on it. It
            is called now, and whenever the panel is about to be drawn at another size.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> from dynsys.toolkit import draw
        >>> ax = Figure().subplots()
        >>> text = draw.label(ax, 0, 0, "")
        >>> draw.canvas(ax, lambda width, height: draw.wrap(text, "a remark", width))
        >>> text.get_text()
        'a remark'
    """
    from dynsys.output import fitting

    ax.set_axis_off()
    fitting.fitted(ax).set_canvas(arrange)


def message(ax: "Axes", text: str) -> None:
    """Show a sentence in place of a panel.

    Args:
        ax: The panel.
        text: The sentence.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> from dynsys.toolkit import draw
        >>> ax = Figure().subplots()
        >>> draw.message(ax, "No orbit was found.")
        >>> ax.texts[0].get_text()
        'No orbit was found.'
    """
    written = label(ax, 0, 0, text, fontsize="medium")
    canvas(ax, functools.partial(_fill, written, plain(text), lettering.size_of(written)))


def _fill(text: "Text", string: str, size: float, width: float, height: float) -> None:
    while True:
        text.set_fontsize(size)
        needed = lettering.wrap(text, string, min(width, 40 * size))[1]
        size *= 0.9
        if needed <= height or size < lettering.SMALLEST_FONT:
            return
