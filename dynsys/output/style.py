"""One look for every picture, in Okabe and Ito's colours, which suit colour-blind readers."""

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes


BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
SKY, PINK, YELLOW, GREY, INK = "#56B4E9", "#CC79A7", "#F0E442", "#BBBBBB", "#222222"
COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW)
BUCKETS = 1500  # about the pixels across a panel
LARGEST_DRAWN = 1e150  # beyond this Matplotlib's own arithmetic overflows


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def plain(text: Any) -> str:
    """A user's text, kept from being read as mathematics."""
    return str(text).replace("$", r"\$")


def drawable(values: Any) -> np.ndarray:
    values = np.asarray(values, float)
    return np.where(abs(values) < LARGEST_DRAWN, values, np.nan)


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


def _with(options: dict[str, Any], **defaults: Any) -> dict[str, Any]:
    return defaults | options


def line(ax: "Axes", x: Any, y: Any, *, joined: bool = False, **options: Any) -> None:
    """A thinned curve. `joined` bridges values that were not measured."""
    x, y = np.asarray(x), drawable(y)
    if joined:
        x, y = x[~np.isnan(y)], y[~np.isnan(y)]
    kept = thin(y)
    ax.plot(
        x[kept],
        y[kept],
        **_with(options, linewidth=1.0, color=BLUE, marker="." if len(y) < 40 else ""),
    )


def dots(ax: "Axes", x: Any, y: Any, **options: Any) -> None:
    """A cloud of points, thinned to keep its extremes."""
    x, y = drawable(x).ravel(), drawable(y).ravel()
    kept = np.union1d(np.arange(0, len(x), len(x) // 60_000 + 1), np.union1d(thin(x), thin(y)))
    size = 1.2 if len(kept) > 3000 else 4
    ax.plot(
        x[kept],
        y[kept],
        ".",
        **_with(options, markersize=size, markeredgewidth=0, color=BLUE, rasterized=True),
    )


def level(
    ax: "Axes", value: float, label: str | None = None, vertical: bool = False, **options: Any
) -> None:
    (ax.axvline if vertical else ax.axhline)(
        value, label=label, **_with(options, color=RED, linewidth=1, linestyle="--")
    )


def edge(ax: "Axes", vertical: bool = False) -> None:
    level(ax, 2, "the edge, w = 2", vertical)


def log_if_wide(ax: "Axes", values: Any, axis: str = "y") -> None:
    """A logarithmic axis for positive values that reach far above the edge."""
    values = drawable(values)
    values = values[~np.isnan(values)]
    if len(values) and values.min() > 0 and values.max() > 30:
        ax.set(**{f"{axis}scale": "log"})


def finish(ax: "Axes", x: str, y: str, title: str | None = None, columns: int = 4) -> None:
    """Labels, and a legend above the axes, where it hides nothing."""
    ax.set(xlabel=plain(x), ylabel=plain(y))
    ax.spines[["top", "right"]].set_visible(False)
    if type(ax.yaxis.get_major_formatter()).__name__ == "ScalarFormatter":
        ax.yaxis.set_major_formatter("{x:.10g}")  # a common factor would sit under the legend
    ax.grid(alpha=0.2, linewidth=0.6)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=columns,
            frameon=False,
            fontsize=8.5,
            borderaxespad=0.1,
            columnspacing=1.2,
        )
    elif title:
        ax.set_title(plain(title), loc="left", fontsize=9.5)


def message(ax: "Axes", text: str) -> None:
    ax.text(
        0.5,
        0.5,
        plain(textwrap.fill(text, 70)),
        ha="center",
        va="center",
        transform=ax.transAxes,
        color=INK,
    )
    ax.set_axis_off()
