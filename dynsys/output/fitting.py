"""Fitting a panel's texts to its size each time that it is drawn. Lengths are in points.

Matplotlib calls an Axes' locator before it measures or draws the Axes, in any figure and under any
layout engine, so a `Fit` is installed as that. Whatever changes a panel's height is decided from
its cell of the figure's grid, which no layout engine moves. So the layout cannot oscillate.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.font_manager import FontProperties
from matplotlib.gridspec import SubplotSpec
from matplotlib.legend import Legend
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator
from matplotlib.transforms import Bbox

from dynsys.output import lettering, ticks
from dynsys.output.lettering import LINE, SMALLEST_FONT, size_of
from dynsys.output.theme import font_size, is_set, setting

# In font sizes: what the ticks and the label take beside and below a panel, and its least height.
BESIDE = 6.5
BELOW = 4.2
LEAST_HEIGHT = 5.5
HANDLE, HANDLE_GAP, COLUMN_GAP, ROW_GAP, BORDER = 1.8, 0.6, 1.2, 0.3, 0.4  # of a legend, likewise
ABOVE = 0.88  # the share of a cell's width that a legend or a title may take
MARGIN = 3.0


class Arrangement(NamedTuple):
    size: float
    columns: int
    labels: list[str]
    title: str
    width: float
    height: float


class Key:
    """A legend above a panel, made anew when it needs other columns.

    It keeps the settings of the time when it was asked for, as a figure may outlive an rc_context.
    """

    def __init__(
        self, handles: Sequence[Artist], labels: Sequence[str], title: str, columns: int
    ) -> None:
        self.handles = handles
        self.labels = labels
        self.title = title
        self.most_columns = min(columns, len(labels))
        self.font = FontProperties(size=font_size("legend.fontsize", "small"))
        self.ink = setting("text.color")
        self.shown: Arrangement | None = None
        self.legend: Legend | None = None
        self.shift = 0.0  # of its left edge from the panel's, in widths of the panel

    def arranged(self, room: float, scale: float) -> Arrangement:
        size = scale * self.font.get_size_in_points()
        width = lettering.ruler(self.font, size)
        handle = (HANDLE + HANDLE_GAP) * size
        inside = room - 2 * BORDER * size
        labels = [lettering.wrapped(label, inside - handle, width) for label in self.labels]
        for count in range(self.most_columns, 0, -1):
            columns = np.array_split(np.array(labels, object), count)
            across = sum(handle + max(map(width, column)) for column in columns)
            across += (count - 1) * COLUMN_GAP * size
            if across <= inside:
                break
        title = lettering.wrapped(self.title, inside, width)
        lines = max(sum(label.count("\n") + 1 for label in column) for column in columns)
        lines += len(title.splitlines())
        across = max(across, width(title)) + 2 * BORDER * size
        return Arrangement(size, count, labels, title, across, (1 + ROW_GAP) * size * lines)

    def show(self, ax: Axes, wanted: Arrangement) -> None:
        if wanted == self.shown:
            return
        font = self.font.copy()
        font.set_size(wanted.size)
        is_visible = self.legend is None or self.legend.get_visible()
        self.shown = wanted
        self.shift = 0.0
        self.legend = ax.legend(
            self.handles,
            wanted.labels,
            title=wanted.title or None,
            ncols=wanted.columns,
            prop=font,
            title_fontproperties=font,
            loc="lower left",
            bbox_to_anchor=(0, 1),
            alignment="left",
            frameon=False,
            handlelength=HANDLE,
            handletextpad=HANDLE_GAP,
            columnspacing=COLUMN_GAP,
            labelspacing=ROW_GAP,
            borderpad=BORDER,
            borderaxespad=0.3,
        )
        self.legend.set_visible(is_visible)
        for text in [*self.legend.get_texts(), self.legend.get_title()]:
            lettering.keep_glyphs(text)
            if not is_set("legend.labelcolor"):
                text.set_color(self.ink)


class Fit:
    """The locator of a panel. It wraps texts, and makes them smaller only as a last resort."""

    def __init__(self, ax: Axes) -> None:
        self.ax = ax
        self.key: Key | None = None
        self.title: Text | None = None
        self.heading: Text | None = None  # the figure's title, which its first panel looks after
        self.arrange: Callable[[float, float], object] | None = None  # that of a canvas
        self.scale = 1.0
        self.em = size_of(ax.xaxis.label)
        self._wrapped: dict[Text, tuple[str, str]] = {}  # each text as given, and as last shown
        self._room = (0.0, 0.0)  # the size that the canvas was last arranged for
        self._measured = ((0.0, 0.0), 1.0)  # a size of the cell, and the scale that suits it

    def __call__(self, ax: Axes, renderer: RendererBase | None) -> Bbox:
        position = ax.get_position(original=True).frozen()
        self._fit_to_cell()
        self._fit_to_panel(position)
        if ax.figure.figure.get_layout_engine() is None and self.arrange is None:
            return self._drawn_in(position, renderer)
        return position

    def get_subplotspec(self) -> SubplotSpec | None:  # tight_layout asks the locator for this
        return self.ax.get_subplotspec()

    def set_key(self, key: Key) -> None:
        self.key = key
        key.show(self.ax, key.arranged(ABOVE * self._cell()[0], self.scale))

    def set_canvas(self, arrange: Callable[[float, float], object]) -> None:
        self.arrange = arrange
        self._fit_canvas(self.ax.get_position(original=True))

    def headroom(self, scale: float = 1) -> float:
        """The height of the legend or the title above the panel."""
        room = ABOVE * self._cell()[0]
        if self.key and self.key.legend is self.ax.get_legend():
            return self.key.arranged(room, scale).height
        return self._height(self.title, room, scale)

    def heading_height(self, scale: float = 1) -> float:
        return self._height(self.heading, self._points(Bbox.unit())[0] - 4 * MARGIN, scale)

    def _height(self, text: Text | None, room: float, scale: float) -> float:
        if text is None:
            return 0
        size = size_of(text) * scale / self.scale
        width = lettering.ruler(text.get_fontproperties(), size)
        return LINE * size * len(lettering.wrapped(self._given(text), room, width).splitlines())

    def _points(self, box: Bbox) -> tuple[float, float]:
        """The size of a box that is given in fractions of the figure."""
        width, height = np.multiply(box.size, self.ax.figure.bbox.size) * 72 / self.ax.figure.dpi
        return round(width, 3), round(height, 3)

    def _cell(self) -> tuple[float, float]:
        """The width and the height that the panel has, with all its labels."""
        spec = self.ax.get_subplotspec()
        width, height = self._points(Bbox.unit())
        if spec is None:
            inner = self._points(self.ax.get_position(original=True))
            return min(width, inner[0] + BESIDE * self.em), min(height, inner[1] + 6 * self.em)
        while spec is not None:
            grid = spec.get_gridspec()
            widths = np.array(grid.get_width_ratios())
            heights = np.array(grid.get_height_ratios())
            width *= widths[spec.colspan].sum() / widths.sum()
            height *= heights[spec.rowspan].sum() / heights.sum()
            spec = getattr(grid, "_subplot_spec", None)  # the cell that a nested grid fills
        return width, height

    def _given(self, text: Text) -> str:
        given, shown = self._wrapped.get(text, ("", ""))
        return given if text.get_text() == shown else text.get_text()  # the user may set another

    def _wrap(self, text: Text | None, room: float) -> None:
        if text is not None and text.get_text():
            given = self._given(text)
            lettering.wrap(text, given, room)
            self._wrapped[text] = (given, text.get_text())

    def _largest_scale(self) -> float:
        """The largest size of text, as a share of the usual, that leaves the panel some height."""
        locator = self.ax.yaxis.get_major_locator()
        rows = len(locator()) if isinstance(locator, FixedLocator) else 0
        usual = (BELOW + max(LEAST_HEIGHT, LINE * rows)) * self.em
        share = self._cell()[1] / self._points(Bbox.unit())[1]
        fits = [each.get_axes_locator() for each in self.ax.figure.axes]
        scale = 1.0
        while 0.92 * scale * self.em >= SMALLEST_FONT:
            heading = sum(fit.heading_height(scale) for fit in fits if isinstance(fit, Fit))
            if scale * usual + self.headroom(scale) + share * heading <= self._cell()[1]:
                break
            scale *= 0.92
        return scale

    def _rescale(self, scale: float) -> None:
        ratio = scale / self.scale
        self.scale = scale
        texts = [self.title, self.heading]
        for panel in [self.ax, *self.ax.child_axes]:
            for axis in (panel.xaxis, panel.yaxis):
                tick = axis.majorTicks[0]
                pad = ratio * tick.get_pad()  # type: ignore[func-returns-value, operator]
                axis.set_tick_params(which="both", labelsize=ratio * size_of(tick.label1), pad=pad)
                axis.labelpad *= ratio
                texts.append(axis.label)
        for text in filter(None, texts):
            text.set_fontsize(ratio * size_of(text))

    def _fit_to_cell(self) -> None:
        # The panels of a figure share one size of text.
        fits = [each.get_axes_locator() for each in self.ax.figure.axes]
        scale = min(fit._scale_wanted() for fit in [self, *fits] if isinstance(fit, Fit))
        if scale != self.scale:
            self._rescale(scale)
        width = self._cell()[0]
        self._wrap(self.heading, self._points(Bbox.unit())[0] - 4 * MARGIN)
        self._wrap(self.ax.xaxis.label, width - BESIDE * self.em * scale)
        self._wrap(self.title, width - BESIDE * self.em * scale)
        if self.key and self.key.legend is self.ax.get_legend():
            self.key.show(self.ax, self.key.arranged(ABOVE * width, scale))

    def _scale_wanted(self) -> float:
        cell = self._cell()
        if cell != self._measured[0]:
            self._measured = (cell, self._largest_scale())
        return self._measured[1]

    def _fit_to_panel(self, position: Bbox) -> None:
        width, height = self._points(position)
        for panel in [self.ax, *self.ax.child_axes]:
            self._wrap(panel.yaxis.label, height + self.em * self.scale)
        if self.key and self.key.shown and self.key.legend and width > 0:
            # A legend that is wider than the panel reaches out over the labels on the left.
            shift = min(0, 1 - self.key.shown.width / width)
            if shift != self.key.shift:
                self.key.shift = shift
                self.key.legend.set_bbox_to_anchor((shift, 1))
        self._fit_canvas(position)

    def _fit_canvas(self, position: Bbox) -> None:
        """A canvas has no ticks, so it also takes the margins, where no other Axes can be."""
        if self.arrange is None:
            return
        page = np.array(self._points(Bbox.unit()))
        corners = position.get_points() * page
        room = corners.copy()
        spec = self.ax.get_subplotspec()
        if spec is not None and spec == spec.get_topmost_subplotspec():
            rows, columns = spec.get_gridspec().get_geometry()
            if columns == 1:
                room[:, 0] = MARGIN, page[0] - MARGIN
            if rows == 1 and not self.ax.figure.texts and not self.ax.get_title():
                room[:, 1] = MARGIN, page[1] - MARGIN
        low, high = corners - room.mean(axis=0)
        self.ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
        width, height = (room[1] - room[0]).round(1)
        if (width, height) != self._room:
            self._room = (width, height)
            self.arrange(width, height)

    def _limits(self) -> Bbox:
        """How far the panel's texts may reach, in a figure that has no layout engine."""
        spec = self.ax.get_subplotspec()
        if spec is None:
            return Bbox.unit()
        spec = spec.get_topmost_subplotspec()
        bottoms, tops, lefts, rights = spec.get_gridspec().get_grid_positions(self.ax.figure.figure)
        # Most of a gap between columns goes to the panel on its right, whose y axis is there.
        across = [0, *(0.8 * rights[:-1] + 0.2 * lefts[1:]), 1]
        down = [1, *(bottoms[:-1] + tops[1:]) / 2, 0]
        columns = spec.colspan
        rows = spec.rowspan
        return Bbox.from_extents(
            across[columns.start], down[rows.stop], across[columns.stop], down[rows.start]
        )

    def _drawn_in(self, given: Bbox, renderer: RendererBase | None) -> Bbox:
        """The given position, less what the texts need. The figure's other Axes are not moved."""
        ax = self.ax
        to_figure = ax.figure.transSubfigure.inverted()
        margin = MARGIN / np.array(self._points(Bbox.unit()))
        limits = self._limits()
        is_in_layout = ax.get_in_layout()
        position = given
        for _ in range(4):
            reach = ax.get_tightbbox(renderer, call_axes_locator=False, for_layout_only=True)
            if reach is None:
                break
            reach = reach.transformed(to_figure)
            low = np.maximum(given.p0, position.p0 + limits.p0 + margin - reach.p0)
            high = np.minimum(given.p1, position.p1 + limits.p1 - margin - reach.p1)
            is_settled = (abs(np.array([low, high]) - position.get_points()) < margin / 3).all()
            if is_settled or (high - low < np.divide(given.size, 4)).any():
                break
            position = Bbox([low, high])
            ax.set_position(position)
            self._fit_to_panel(position)
        ax.set_position(given)
        ax.set_in_layout(is_in_layout)
        return position


def fitted(ax: Axes) -> Fit:
    """The panel's `Fit`, installed if it has none. An inset keeps the locator that places it."""
    locator = ax.get_axes_locator()
    if isinstance(locator, Fit):
        return locator
    fit = Fit(ax)
    if locator is None:
        ax.set_axes_locator(fit)  # type: ignore[arg-type]
    return fit


def tidy(ax: Axes) -> None:
    """Keep a finished panel's glyphs, and its tick labels apart."""
    fitted(ax)
    for panel in [ax, *ax.child_axes]:
        for axis in (panel.xaxis, panel.yaxis):
            lettering.keep_glyphs(axis.label)
            first = axis.majorTicks[0].label1
            # Ticks are made when the figure is drawn, which may be outside the rc_context.
            axis.set_tick_params(
                which="both",
                labelsize=size_of(first),
                labelcolor=first.get_color(),
                labelfontfamily=lettering.with_spare(first.get_fontfamily()),
            )
    ticks.keep_apart(ax.xaxis)
    ticks.keep_apart(ax.yaxis)
