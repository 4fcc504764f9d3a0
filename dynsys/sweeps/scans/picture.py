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
WIDE = 300  # a ratio beyond which a linear scale hides the smaller value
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
    # Scales make a better map than words do, so those come first.
    axes = sorted(
        map(str, status.dims),
        key=lambda dim: (status.sizes[dim] == 1, maps.is_worded(result[dim].values)),
    )
    is_map = len(axes) > 1 and status.sizes[axes[1]] > 1
    length = status.sizes[axes[2]] if len(axes) > 2 else 1
    slices = np.unique(np.linspace(0, length - 1, min(length, SLICES)).round().astype(int))
    room = MOST_PANELS // len(slices)
    shown = _grouped(_worth_drawing(result), is_map)
    # Slices leave room for so few variables that `status` must not push one out.
    has_room = len(shown) < room or len(slices) == 1
    if not shown or (has_room and (status.values != OK).any()):
        shown = [*shown[: room - 1], [series(result, "status", "status", status.values)]]
    return [
        Panel(
            functools.partial(_draw, group, axes, dict.fromkeys(axes[2:3], int(k))),
            MAP if is_map else LINES if group[0].kind == "number" else STRIP,
        )
        for group in shown[:room]
        for k in slices
    ]


def _worth_drawing(result: xr.Dataset) -> list[Series]:
    drawable = [
        each
        for each in series_of(result)
        if each.kind != "words" or len(set(each.present)) <= MOST_CATEGORIES
    ]
    answers = [each for each in drawable if each.name not in OF_THE_RUN]
    return [each for each in answers if each.varies] or answers[:2] or drawable[:2]


def _grouped(shown: list[Series], is_map: bool) -> list[list[Series]]:
    """Along one axis, the numbers of one variable share a panel if they are of like size."""
    groups: list[list[Series]] = []
    for each in shown:
        is_line = each.kind == "number" and not is_map
        like = [group for group in groups if is_line and _are_alike(each, group[0])]
        if like:
            like[0].append(each)
        else:
            groups.append([each])
    return groups


def _are_alike(one: Series, other: Series) -> bool:
    if one.name != other.name:
        return False
    sizes = [float(abs(each.present).max()) for each in (one, other)]
    return max(sizes) <= WIDE * min(sizes)


def _draw(
    group: list[Series], axes: list[str], cuts: dict[str, int], result: xr.Dataset, ax: "Axes"
) -> None:
    each = group[0]

    def cut(values: np.ndarray) -> maps.Cut:
        part, long, title = maps.cut(result["status"].copy(data=values), axes, cuts)
        return maps.Cut(part.transpose(*long).rename(each.label), long, title)

    if each.kind != "number":
        _categories(each, cut, ax)
        return
    part, long, title = cut(each.values.astype(float))
    second = part[long[-1]].values
    if len(long) == 1:
        curves = {one.label: cut(one.values.astype(float)).part.values for one in group}
        _lines(group, part[long[0]], curves, title, ax)
    elif maps.is_worded(second) and len(second) <= len(COLOURS):
        curves = {f"{symbol(long[1])} = {word}": row for word, row in zip(second, part.values.T)}
        _lines(group, part[long[0]], curves, title, ax)
    elif _are_few_counts(each.present):
        _categories(each, cut, ax)
    else:
        is_wide = _is_wide(each.present)
        maps.heat_map(ax, part, long, each.label, title, level_of(each.name), each.present, is_wide)


def _are_few_counts(values: np.ndarray) -> bool:
    distinct = np.unique(values)
    return len(distinct) <= len(COLOURS) and bool((distinct == distinct.round()).all())


def _is_wide(values: np.ndarray) -> bool:
    """Whether they are better seen on a logarithmic scale."""
    finite = values[np.isfinite(values)]
    return bool(len(finite) and finite.min() > 0 and finite.max() > WIDE * finite.min())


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
    maps.categories(ax, part, long, part.values, names, shades, title)


def _name(value: object) -> str:
    if isinstance(value, str):
        return value if len(value) <= 40 else textwrap.shorten(value, 40, placeholder="…")
    return str(value).lower() if isinstance(value, bool) else f"{value:g}"


def _lines(
    group: list[Series], along: xr.DataArray, curves: dict[str, np.ndarray], title: str, ax: "Axes"
) -> None:
    x = along.values
    maps.scale(ax, "x", x)
    # Without a mark, a cell between two that have no value would not show.
    look: dict[str, Any] = {"marker": "." if len(x) <= MOST_MARKS else ""}
    if maps.is_worded(x):
        x = np.arange(len(x))
        look = {"marker": "o", "linestyle": ""}
    for index, (label, values) in enumerate(curves.items()):
        shown = style.plain(label) if len(curves) > 1 else None
        style.line(ax, x, values, color=theme.colour(index), label=shown, **look)
    ax.update_datalim([(x[0], 0), (x[-1], 0)], updatey=False)  # also over cells with no value
    if _is_wide(np.concatenate([each.present for each in group])):
        ax.set_yscale("log")
    mark_level(ax, group[0].name)
    style.finish(ax, str(along.name), group[0].name if group[1:] else group[0].label, title)
