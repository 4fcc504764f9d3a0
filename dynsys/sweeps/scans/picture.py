"""The picture of a scan: lines along one axis, maps over two, and slices along a third."""

import functools
import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from dynsys.model.presentation import Panel
from dynsys.output import style, theme
from dynsys.output.theme import BLUE, COLOURS, GREY, INK, ORANGE, PINK, RED, YELLOW
from dynsys.output.titles import symbol
from dynsys.sweeps import maps
from dynsys.sweeps.picture import MOST_PANELS, SHADES, level_of, mark_level
from dynsys.sweeps.scans.records import OK
from dynsys.sweeps.scans.series import OF_THE_RUN, Series, series, series_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SLICES = 3
MOST_MARKS = 200
MOST_CATEGORIES = 12
NO_VALUE = "no value"
KNOWN_SHADES = SHADES | {
    "invalid": "#777777",
    "declined": GREY,
    "failed": RED,
    "timeout": "#7B3294",
    "crashed": "#5C3A12",
    "true": BLUE,
    "false": ORANGE,
    "proved": BLUE,
    "unknown": YELLOW,
    "undefined": PINK,
    NO_VALUE: "#E6E6E6",
}
SPARE_SHADES = (*COLOURS, INK, "#7B3294", "#5C3A12", "#004D40", "#99DD55", "#777777")
STRIP, LINES, MAP = 1.5, 2.8, 4.0  # the heights of panels


def panels(result: xr.Dataset) -> list[Panel]:
    """For what differs between cells, or else the first few values; then for `status`."""
    status = result["status"]
    if not status.dims:
        return []
    drawable = [each for each in series_of(result) if _is_drawable(each)]
    answers = [each for each in drawable if each.name not in OF_THE_RUN]
    shown = [each for each in answers if each.varies] or answers[:2] or drawable[:2]

    axes = sorted(map(str, status.dims), key=lambda dim: status.sizes[dim] == 1)
    if sum(status.sizes[dim] > 1 for dim in axes) > 1:
        axes.sort(key=lambda dim: status.sizes[dim] == 1 or maps.is_worded(result[dim].values))
    length = status.sizes[axes[2]] if len(axes) > 2 else 1
    slices = np.unique(np.linspace(0, length - 1, min(length, SLICES)).round().astype(int))
    room = MOST_PANELS // len(slices)
    if not shown or (status.values != OK).any():
        shown = [*shown[: room - 1], series(result, "status", "status", status.values)]
    is_map = len(axes) > 1 and status.sizes[axes[1]] > 1
    return [
        Panel(
            functools.partial(_draw, each, axes, dict.fromkeys(axes[2:3], int(k))),
            MAP if is_map else LINES if each.kind == "number" else STRIP,
        )
        for each in shown[:room]
        for k in slices
    ]


def _is_drawable(each: Series) -> bool:
    return each.kind != "words" or len(set(each.present)) <= MOST_CATEGORIES


def _draw(
    each: Series, axes: list[str], cuts: dict[str, int], result: xr.Dataset, ax: "Axes"
) -> None:
    def cut(values: np.ndarray) -> maps.Cut:
        whole = result["status"].copy(data=values).rename(each.label)
        return maps.cut(whole, axes, cuts)

    if each.kind != "number":
        _categories(each, cut, ax)
        return
    part, long, title = cut(each.values.astype(float))
    lines = part[long[-1]].values
    if len(long) == 1 or (maps.is_worded(lines) and len(lines) <= len(COLOURS)):
        _lines(each, part, long, title, ax)
    elif _are_few_counts(each.present):
        _categories(each, cut, ax)
    else:
        part = part.transpose(*long)
        is_wide = _is_wide(each.present)
        maps.heat_map(ax, part, long, each.label, title, level_of(each.name), each.present, is_wide)


def _are_few_counts(values: np.ndarray) -> bool:
    distinct = np.unique(values)
    return len(distinct) <= len(COLOURS) and bool((distinct == distinct.round()).all())


def _is_wide(values: np.ndarray) -> bool:
    """Whether they are better seen on a logarithmic scale."""
    finite = values[np.isfinite(values)]
    return bool(len(finite) and finite.min() > 0 and finite.max() > 300 * finite.min())


def _categories(each: Series, cut: Callable[[np.ndarray], maps.Cut], ax: "Axes") -> None:
    """Every slice has the colours of the whole scan."""
    distinct, inverse = np.unique(each.present, return_inverse=True)
    codes = np.full(each.values.shape, len(distinct))
    codes[each.is_present] = inverse
    names = [_name(value) for value in distinct.tolist()]
    if not each.is_present.all():
        names.append(NO_VALUE)
    known = [KNOWN_SHADES.get(name) for name in names]
    spare = [shade for shade in SPARE_SHADES if shade not in known]
    shades: list[str] = []
    for shade in known:
        shades.append(shade if shade and shade not in shades else spare.pop(0) if spare else GREY)
    part, long, title = cut(codes)
    if len(long) > 1:
        title = ", at ".join(filter(None, [each.label, title]))
    maps.categories(ax, part, long, part.transpose(*long).values, names, shades, title)


def _name(value: object) -> str:
    if isinstance(value, str):
        return value if len(value) <= 40 else textwrap.shorten(value, 40, placeholder="…")
    return str(value).lower() if isinstance(value, bool) else f"{value:g}"


def _lines(each: Series, part: xr.DataArray, long: list[str], title: str, ax: "Axes") -> None:
    along = part[long[0]].values
    maps.scale(ax, "x", along)
    is_worded = maps.is_worded(along)
    x = np.arange(len(along)) if is_worded else along
    # Without a mark, a cell between two that have no value would not show.
    look: dict[str, Any] = {"marker": "." if len(x) <= MOST_MARKS else ""}
    if is_worded:
        look = {"marker": "o", "linestyle": ""}
    for index, values in enumerate(part.transpose(*long).values.reshape(len(x), -1).T):
        label = f"{symbol(long[1])} = {part[long[1]].values[index]}" if long[1:] else ""
        style.line(ax, x, values, color=theme.colour(index), label=style.plain(label), **look)
    if not is_worded:
        ax.update_datalim([(x[0], 0), (x[-1], 0)], updatey=False)  # as wide as the other panels
    if _is_wide(each.present):
        ax.set_yscale("log")
    mark_level(ax, each.name)
    style.finish(ax, long[0], each.label, title)
