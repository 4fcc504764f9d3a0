"""The graph of regimes, and the labels along the run."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynsys.toolkit import MAP_REGIMES, OPTIMIZER_REGIMES, Panel, draw

from .graph import regime_graph

if TYPE_CHECKING:
    from matplotlib.axes import Axes
SHADES = dict(
    zip(OPTIMIZER_REGIMES, (draw.BLUE, draw.SKY, draw.GREEN, draw.PINK, draw.ORANGE, draw.RED))
)
SHADES |= dict(zip(MAP_REGIMES, (draw.BLUE, draw.GREEN, draw.ORANGE)))
BEND = 0.16


def _shade(label: str, index: int) -> str:
    return SHADES.get(label, draw.colour(index))


def _graph(result: xr.Dataset, ax: "Axes") -> None:
    """Regimes on a circle with their names outside it, so that no arrow runs through a name."""
    graph = regime_graph(result)
    angles = np.pi - 2 * np.pi * np.arange(len(graph)) / max(len(graph), 1)
    places = {
        label: np.array([np.cos(a), np.sin(a)]) * (len(graph) > 1)
        for label, a in zip(graph, angles)
    }
    for index, (label, (x, y)) in enumerate(places.items()):
        node = graph.nodes[label]
        ax.plot(x, y, "o", markersize=24, color=_shade(label, index), zorder=3)
        sideways = abs(x) > 0.4
        ax.annotate(
            draw.plain(
                f"{textwrap.fill(label, 26)}\n{node['occupancy']:,} steps, "
                f"{node['mean_dwell']:,.1f} a stay"
            ),
            (x, y),
            (20 * np.sign(x) * sideways, 0 if sideways else 20 * np.sign(y or 1)),
            textcoords="offset points",
            fontsize=9,
            ha=("left" if x > 0 else "right") if sideways else "center",
            va="center" if sideways else "bottom" if y >= 0 else "top",
        )
    taken: list[np.ndarray] = []
    for source, target, edge in graph.edges(data=True):
        if source == target:
            continue
        a, b, shade = places[source], places[target], draw.INK if edge["dominant"] else "#888888"
        arrow = {
            "arrowstyle": "-|>",
            "connectionstyle": f"arc3,rad={BEND}",
            "shrinkA": 14,
            "shrinkB": 14,
        }
        ax.annotate(
            "",
            b,
            a,
            arrowprops=arrow | {"color": shade, "linewidth": 2.2 if edge["dominant"] else 0.8},
        )
        control = (a + b) / 2 + BEND * np.array([b[1] - a[1], a[0] - b[0]])
        spots = [
            (1 - s) ** 2 * a + 2 * s * (1 - s) * control + s**2 * b
            for s in (0.5, 0.36, 0.64, 0.25, 0.75)
        ]
        for spot in spots:
            if all((abs(spot - other) > (0.3, 0.13)).any() for other in taken):
                taken.append(spot)
                ax.text(
                    spot[0],
                    spot[1],
                    f"{edge['count']:,}",
                    ha="center",
                    va="center",
                    fontsize=8.5,
                    color=shade,
                    bbox={"color": "white", "pad": 1},
                )
                break
    height = 1.55 if len(graph) > 2 else 0.6
    ax.set(xlim=(-2.4, 2.4), ylim=(-height, height), aspect="equal")
    ax.set_title("Moves between regimes; the dominant cycle is bold", loc="left", fontsize=9.5)
    ax.set_axis_off()


def _timeline(result: xr.Dataset, ax: "Axes") -> None:
    labels, t, regime = (
        [str(label) for label in result["label"].values],
        result["t"].values,
        result["regime"].values,
    )
    for index, label in enumerate(labels):
        times = t[regime == label]
        # One mark wherever the regime occurs at all, however briefly.
        times = times[np.unique(times * draw.BUCKETS // t[-1], return_index=True)[1]]
        ax.plot(
            times,
            np.full(len(times), index),
            "|",
            markersize=12,
            markeredgewidth=1.2 if len(t) > 400 else 3,
            color=_shade(label, index),
        )
    ax.set_yticks(range(len(labels)), map(draw.plain, labels))
    ax.set_ylim(-0.6, len(labels) - 0.4)
    draw.finish(ax, "step t", "regime")


def panels(result: xr.Dataset) -> list[Panel]:
    if not result.sizes["t"]:
        return [Panel(lambda _, ax: draw.message(ax, "No step could be labelled."))]
    return [Panel(_graph, 4.4), Panel(_timeline, 1.8)]
