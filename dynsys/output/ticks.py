"""Ticks whose labels keep clear of each other, however short the axis."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axis import Axis, XAxis
from matplotlib.ticker import AutoLocator, Formatter

from dynsys.output.lettering import LINE, size_of

DIGIT, GAP = 0.64, 0.6  # in font sizes


def _em(axis: Axis) -> float:
    """The size of the labels' font, in pixels."""
    return size_of(axis.majorTicks[0].label1) * axis.axes.figure.dpi / 72


class RoomyLocator(AutoLocator):
    """For the x axis. Matplotlib's own takes every label to be about four digits wide."""

    def __call__(self) -> Sequence[float]:
        assert isinstance(self.axis, Axis)
        low, high = sorted(self.axis.get_view_interval())
        ems = self.axis.axes.bbox.width / _em(self.axis)
        for bins in range(int(np.clip(ems // 3, 1, 9)), 0, -1):
            self.set_params(nbins=bins)
            ticks = super().__call__()
            if len(ticks) < 2:
                break
            labels = self.axis.get_major_formatter().format_ticks(list(ticks))
            widest = DIGIT * max(map(_printed_length, labels))
            if ems * ((ticks[1] - ticks[0]) / (high - low)) >= widest + GAP:
                break
        return _on_page(self.axis, ticks)


def _on_page(axis: Axis, ticks: Sequence[float]) -> Sequence[float]:
    """The layout's last move may bring a new tick, for whose label it has left no room."""
    labels = axis.get_major_formatter().format_ticks(list(ticks))
    low, high = sorted(axis.get_view_interval())
    kept = []
    for tick, label in zip(ticks, labels):
        middle = axis.axes.get_xaxis_transform().transform((tick, 0))[0]
        end = middle + DIGIT * _printed_length(label) * _em(axis) / 2
        if not low <= tick <= high or end <= axis.axes.figure.figure.bbox.x1:
            kept.append(tick)
    return np.array(kept)  # type: ignore[return-value]


def _printed_length(label: str) -> int:
    bare = label.replace(r"\mathdefault", "").replace(r"\times", " × ")
    return sum(character not in "${}^" for character in bare)


class SparseFormatter(Formatter):
    """Leaves out each label that would touch an earlier one, on a scale that is not even."""

    def __init__(self, inner: Formatter, *, is_minor: bool) -> None:
        self.inner = inner
        self.is_minor = is_minor

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.inner(x, pos)

    def format_data_short(self, value: float) -> str:
        return self.inner.format_data_short(value)

    def format_ticks(self, values: list[float]) -> list[str]:
        axis = self.axis
        assert isinstance(axis, Axis)
        labels = self.inner.format_ticks(values)
        if not any(labels):
            return labels
        low, high = sorted(axis.get_view_interval())
        taken = []
        if self.is_minor:
            majors = [value for value in axis.get_majorticklocs() if low <= value <= high]
            taken = [self._extent(axis, value, "10−1") for value in majors]
        for index, value in enumerate(values):
            if not labels[index] or not low <= value <= high:
                continue
            start, end = self._extent(axis, value, labels[index])
            if any(start < other_end and other_start < end for other_start, other_end in taken):
                labels[index] = ""
            else:
                taken.append((start, end))
        return labels

    @staticmethod
    def _extent(axis: Axis, value: float, label: str) -> tuple[float, float]:
        if isinstance(axis, XAxis):
            middle = axis.axes.get_xaxis_transform().transform((value, 0))[0]
            length = DIGIT * _printed_length(label) + GAP
        else:
            middle = axis.axes.get_yaxis_transform().transform((0, value))[1]
            length = LINE
        return middle - length * _em(axis) / 2, middle + length * _em(axis) / 2


def keep_apart(axis: Axis) -> None:
    if axis.get_scale() == "linear":
        if isinstance(axis, XAxis) and type(axis.get_major_locator()) is AutoLocator:
            axis.set_major_locator(RoomyLocator())
    elif not isinstance(axis.get_major_formatter(), SparseFormatter):
        axis.set_major_formatter(SparseFormatter(axis.get_major_formatter(), is_minor=False))
        axis.set_minor_formatter(SparseFormatter(axis.get_minor_formatter(), is_minor=True))
