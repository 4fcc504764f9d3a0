"""Colours and sizes: the user's rcParams where they are set, and Okabe and Ito's colours if not.

Those suit colour-blind readers. Nothing here writes to the rcParams.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
SKY = "#56B4E9"
PINK = "#CC79A7"
YELLOW = "#F0E442"
GREY = "#BBBBBB"
INK = "#222222"
COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW)


def setting(name: Any) -> Any:
    from matplotlib import rcParams

    return rcParams[name]


def is_set(*names: Any) -> bool:
    """Whether any of these rcParams differs from Matplotlib's default."""
    from matplotlib import rcParamsDefault

    return any(setting(name) != rcParamsDefault[name] for name in names)


def own_colours() -> list[str]:
    """The colours of the user's cycle; none if they have not set one."""
    from matplotlib.colors import to_hex

    if not is_set("axes.prop_cycle"):
        return []
    return [to_hex(each) for each in setting("axes.prop_cycle").by_key().get("color", [])]


def colour(index: int) -> str:
    """The colour of a series: from `axes.prop_cycle` if that is set, or else Okabe and Ito's.

    Args:
        index: The number of the series. The colours repeat.

    Examples:
        >>> from dynsys.toolkit import draw
        >>> draw.colour(0) == draw.BLUE
        True
    """
    cycle = own_colours() or COLOURS
    return cycle[index % len(cycle)]


def themed(shade: str) -> str:
    """What stands for one of the named colours under the present rcParams.

    `INK` becomes `text.color`, and the bright colours become those of `axes.prop_cycle`.
    `line`, `dots` and `level` do this themselves.

    Args:
        shade: A colour such as `draw.BLUE` or `draw.INK`. Any other is returned as it is.

    Examples:
        >>> import matplotlib
        >>> from dynsys.toolkit import draw
        >>> with matplotlib.rc_context({"text.color": "white"}):
        ...     draw.themed(draw.INK)
        '#ffffff'
    """
    from matplotlib.colors import to_hex

    if not isinstance(shade, str):
        return shade
    if shade == INK and is_set("text.color"):
        return to_hex(setting("text.color"))
    if shade not in COLOURS:
        return shade
    chosen = colour(COLOURS.index(shade))
    if shade != BLUE and chosen == colour(0):  # a short cycle has come round to the main series
        return themed(INK)
    return chosen


def distinct(shades: Sequence[str]) -> list[str]:
    """Colours for categories: `themed`, unless that would make two of them alike.

    Args:
        shades: A named colour for each category.

    Examples:
        >>> from dynsys.toolkit import draw
        >>> draw.distinct([draw.BLUE, draw.RED]) == [draw.BLUE, draw.RED]
        True
    """
    chosen = [themed(shade) for shade in shades]
    if len(set(chosen)) == len(set(shades)):
        return chosen
    if len(own_colours()) >= len(shades):
        return own_colours()[: len(shades)]
    return [themed(shade) if shade == INK else shade for shade in shades]


def background(ax: "Axes") -> str:
    """The colour behind a panel, for hollow markers and for boxes behind text.

    Args:
        ax: The panel.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> from dynsys.toolkit import draw
        >>> draw.background(Figure().subplots())
        '#ffffff'
    """
    from matplotlib.colors import to_hex, to_rgb, to_rgba

    layers = [ax.figure.get_facecolor()]
    if ax.axison:
        layers.insert(0, ax.get_facecolor())
    for layer in layers:
        if to_rgba(layer)[3]:
            return to_hex(layer)
    return "#000000" if sum(to_rgb(themed(INK))) > 1.5 else "#ffffff"


def line_width(share: float = 1) -> float:
    """A width in points, relative to `lines.linewidth`.

    Args:
        share: How many times that width.

    Examples:
        >>> from dynsys.toolkit import draw
        >>> draw.line_width(0.5)
        0.75
    """
    return share * setting("lines.linewidth")


def curve_width() -> float:
    """Long runs need a thinner line than Matplotlib's own; a width that the user set is kept."""
    return line_width(1 if is_set("lines.linewidth") else 2 / 3)


def marker_size(share: float = 1) -> float:
    """A size in points, relative to `lines.markersize`.

    Args:
        share: How many times that size.

    Examples:
        >>> from dynsys.toolkit import draw
        >>> draw.marker_size(0.5)
        3.0
    """
    return share * setting("lines.markersize")


def font_size(name: str, otherwise: str) -> str | float:
    """The rcParam of this name if it is set, or else a relative size."""
    return setting(name) if is_set(name) else otherwise
