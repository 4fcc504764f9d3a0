"""The graph of regimes, and the labels along the run."""

import itertools
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynsys.toolkit import MAP_REGIMES, OPTIMIZER_REGIMES, Panel, draw, plural

from .graph import regime_graph

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.text import Text
    from matplotlib.transforms import Bbox

SHADES = dict(
    zip(OPTIMIZER_REGIMES, (draw.BLUE, draw.SKY, draw.GREEN, draw.PINK, draw.ORANGE, draw.RED))
)
SHADES |= dict(zip(MAP_REGIMES, (draw.BLUE, draw.GREEN, draw.ORANGE)))
CAPTION = "Moves between regimes; the dominant cycle is bold"
BEND = 0.16
SPOTS = (0.5, 0.4, 0.6, 0.3, 0.7, 0.22, 0.78)  # where along its arrow a count may stand
ALIGNMENT = {-1: "right", 0: "center", 1: "left"}  # of a name, by the side of its node
ROOMY = 55  # a panel this many font sizes wide has room for names on one line
LONGEST_NAME = 26  # characters, on the timeline


def _shades(result: xr.Dataset) -> dict[str, str]:
    labels = [str(label) for label in result["label"].values]
    if all(label in SHADES for label in labels):
        return dict(zip(labels, draw.distinct([SHADES[label] for label in labels])))
    return {label: draw.colour(index) for index, label in enumerate(labels)}


def _box(centre: np.ndarray, size: np.ndarray) -> "Bbox":
    from matplotlib.transforms import Bbox

    return Bbox([centre - size / 2, centre + size / 2])


class _Graph:
    """Regimes on an ellipse with their names outside it, so that no arrow runs through a name.

    The panel's coordinates are points from its centre, so that texts can be given their room.
    """

    def __init__(self, result: xr.Dataset, ax: "Axes") -> None:
        from matplotlib.patches import FancyArrowPatch

        self.graph = regime_graph(result)
        angles = np.pi - 2 * np.pi * np.arange(len(self.graph)) / len(self.graph)
        self.directions = np.column_stack([np.cos(angles), np.sin(angles)])
        if len(self.graph) == 1:
            self.directions = np.array([[0.0, 1.0]])
        self.nodes = [
            ax.plot(0, 0, "o", color=shade, zorder=3, clip_on=False, in_layout=False)[0]
            for shade in _shades(result).values()
        ]
        self.caption = draw.label(ax, 0, 0, "")
        self.names = [draw.label(ax, 0, 0, "") for _ in self.graph]
        self.font = self.names[0].get_fontproperties().get_size_in_points()
        # The counts of the dominant cycle, and then the largest, get the first choice of a place.
        self.moves = sorted(
            (move for move in self.graph.edges(data=True) if move[0] != move[1]),
            key=lambda move: (not move[2]["dominant"], -move[2]["count"]),
        )
        self.arrows = []
        self.counts = []
        behind = {"color": draw.background(ax), "pad": 0.5}
        for _, _, edge in self.moves:
            arrow = FancyArrowPatch(
                (0, 0),
                (1, 1),
                arrowstyle="-|>",
                connectionstyle=f"arc3,rad={BEND}",
                color=draw.themed(draw.INK),
                alpha=1 if edge["dominant"] else 0.5,
                linewidth=draw.line_width(1.3 if edge["dominant"] else 0.55),
                clip_on=False,
                in_layout=False,
            )
            ax.add_artist(arrow)
            self.arrows.append(arrow)
            self.counts.append(draw.label(ax, 0, 0, "", bbox=behind))

    def arrange(self, width: float, height: float) -> None:
        """Use the largest text at which everything has a place."""
        font = self.font
        while not self._place(np.array([width, height]), font) and font > draw.SMALLEST_FONT:
            font = max(0.92 * font, draw.SMALLEST_FONT)

    def _place(self, room: np.ndarray, font: float) -> bool:
        self.caption.set_fontsize(font)
        caption_height = draw.wrap(self.caption, CAPTION, room[0])[1]
        self.caption.set_y((room[1] - caption_height) / 2)
        above = np.array([0, caption_height + font / 2])
        room = room - above
        is_roomy = room[0] > ROOMY * font
        radius = (1.4 if is_roomy else 0.85) * font
        sizes = np.array(
            [
                self._write_name(text, label, font, room[0], is_roomy)
                for text, label in zip(self.names, self.graph)
            ]
        )
        # Each name is beside its node, or else above or below it.
        is_beside = abs(self.directions[:, :1]) > 0.4
        outward = np.sign(self.directions) * np.where(is_beside, [1, 0], [0, 1])
        offsets = outward * (radius + font / 2 + sizes / 2)
        reaches = np.maximum(abs(offsets) + sizes / 2, radius)
        radii = ((room / 2 - reaches) / np.maximum(abs(self.directions), 1e-9)).min(axis=0)
        radii = np.clip(radii, font, None)
        radii = np.minimum(radii, [min(2 * radii[1], 16 * font), 1.6 * radii[0]])
        places = self.directions * radii if len(self.graph) > 1 else np.zeros((1, 2))
        places = places - above / 2
        for index, (node, text) in enumerate(zip(self.nodes, self.names)):
            side = int(outward[index, 0])
            node.set(data=places[index, :, None], markersize=2 * radius)
            x, y = places[index] + offsets[index]
            text.set(position=(x - side * sizes[index, 0] / 2, y), ha=ALIGNMENT[side])
        taken = [_box(centre, size) for centre, size in zip(places + offsets, sizes)]
        taken += [_box(place, np.full(2, 2 * radius)) for place in places]
        is_clear = not any(a.overlaps(b) for a, b in itertools.combinations(taken, 2))
        has_counts = self._place_moves(dict(zip(self.graph, places)), radius, font, taken)
        is_open = len(self.graph) == 1 or radii.min() > 3 * radius
        return is_clear and has_counts and is_open

    def _write_name(
        self, text: "Text", label: str, font: float, width: float, is_roomy: bool
    ) -> tuple[float, float]:
        node = self.graph.nodes[label]
        between = ", " if is_roomy else "\n"
        numbers = f"{plural(node['occupancy'], 'step')}{between}{node['mean_dwell']:,.1f} a stay"
        text.set_fontsize(font)
        room = 0.28 * width if is_roomy else min(0.28 * width, 9 * font)
        return draw.wrap(text, draw.plain(f"{label}\n{numbers}"), room)

    def _place_moves(
        self, places: dict[str, np.ndarray], radius: float, font: float, taken: list["Bbox"]
    ) -> bool:
        """Place the arrows, and say whether each count found room. One that did not is left out."""
        has_all = True
        for (source, target, edge), arrow, count in zip(self.moves, self.arrows, self.counts):
            a = places[source]
            b = places[target]
            arrow.set_positions(tuple(a), tuple(b))
            arrow.set_mutation_scale(1.2 * font)
            arrow.shrinkA = arrow.shrinkB = radius + 2  # type: ignore[attr-defined]
            count.set_fontsize(font)
            size = np.array(draw.wrap(count, f"{edge['count']:,}", np.inf))
            control = (a + b) / 2 + BEND * np.array([b[1] - a[1], a[0] - b[0]])
            for s in SPOTS:
                spot = (1 - s) ** 2 * a + 2 * s * (1 - s) * control + s**2 * b
                box = _box(spot, size + np.array([2, 0]))
                if not box.count_overlaps(taken):
                    taken.append(box)
                    count.set_position(spot)
                    break
            else:
                count.set_text("")
                has_all = False
        return has_all


def _graph(result: xr.Dataset, ax: "Axes") -> None:
    draw.canvas(ax, _Graph(result, ax).arrange)


def _timeline(result: xr.Dataset, ax: "Axes") -> None:
    t = result["t"].values
    regime = result["regime"].values
    shades = _shades(result)
    for index, (label, shade) in enumerate(shades.items()):
        times = t[regime == label]
        # One mark wherever the regime occurs at all, however briefly.
        times = times[np.unique(times * draw.BUCKETS // t[-1], return_index=True)[1]]
        ax.plot(
            times,
            np.full(len(times), index),
            "|",
            markersize=draw.marker_size(2),
            markeredgewidth=draw.line_width(0.8 if len(t) > 400 else 2),
            color=shade,
        )
    names = [
        label if len(label) <= LONGEST_NAME else f"{label[: LONGEST_NAME - 1]}…" for label in shades
    ]
    ax.set_yticks(range(len(names)), map(draw.plain, names), usetex=False)
    ax.tick_params("y", labelsize="small")
    ax.set_ylim(-0.6, len(names) - 0.4)
    draw.finish(ax, draw.STEP, "regime")


def panels(result: xr.Dataset) -> list[Panel]:
    if not result.sizes["t"]:
        return [Panel(lambda _, ax: draw.message(ax, "No step could be labelled."))]
    return [Panel(_graph, 4.4), Panel(_timeline, max(1.8, 0.9 + 0.22 * result.sizes["label"]))]
