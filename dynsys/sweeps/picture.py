"""Panels for sweeps and basins, chosen from the grid's shape."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from dynsys.engine.frozen.edge import EDGE
from dynsys.model.presentation import Panel
from dynsys.model.wording import cycle_name
from dynsys.output import style, theme
from dynsys.output.style import finish, plain
from dynsys.output.theme import BLUE, COLOURS, GREEN, GREY, INK, ORANGE, PINK, RED, SKY, YELLOW
from dynsys.output.titles import symbol
from dynsys.sweeps.measures import MEASURES

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colorizer import ColorizingArtist

SHADES = {
    "converged": SKY,
    "periodic": BLUE,
    "quasiperiodic": GREEN,
    "chaotic": RED,
    "bursting": YELLOW,
    "diverged": INK,
    "undecided": GREY,
    "ok": SKY,
    "undefined": PINK,
    "stalled": ORANGE,
    "sensitive": YELLOW,
}
PIXELS, COLUMNS = 800, 4000  # cells read along each side of a map, and along a diagram
MOST_PANELS = 6
Transform = Callable[[np.ndarray], np.ndarray]


def _shown(variable: xr.DataArray, grid: Sequence[str]) -> tuple[xr.DataArray, list[str], str]:
    """At most two axes, thinned before they are read; further axes are cut at their middle."""
    long = [dim for dim in grid if variable.sizes[dim] > 1][:2] or list(grid[:1])
    cuts = {dim: variable.sizes[dim] // 2 for dim in grid if dim not in long}
    if len(long) > 1:
        most = PIXELS
    elif variable.ndim > len(grid) or variable.dtype != float:
        most = COLUMNS
    else:
        most = variable.size
    part = variable.isel(
        cuts | {dim: slice(None, None, -(-variable.sizes[dim] // most)) for dim in long}
    )
    title = ", ".join(f"{symbol(dim)} = {float(part[dim]):.6g}" for dim in cuts)
    return part.load().sortby(long), long, title


def _nines(values: np.ndarray) -> np.ndarray:
    """0.9 has one, and 0.999 three."""
    return -np.log10(np.maximum(1 - values, 1e-300))


def _from_nines(nines: np.ndarray) -> np.ndarray:
    return 1 - 10.0**-nines


def _scale(ax: "Axes", axis: str, values: np.ndarray) -> np.ndarray:
    """Set the scale on which the values are evenly spaced, and return the cells' edges."""

    def is_even(spaced: np.ndarray) -> bool:
        return len(spaced) > 2 and np.ptp(np.diff(spaced)) < 1e-6 * np.ptp(spaced)

    forward: Transform = np.asarray
    back: Transform = np.asarray
    if not is_even(values) and values[0] > 0 and is_even(np.log(values)):
        forward = np.log
        back = np.exp
        ax.set(**{f"{axis}scale": "log"})
    elif not is_even(values) and values[-1] < 1 and is_even(np.log1p(-values)):
        forward = _nines
        back = _from_nines
        getattr(ax, f"set_{axis}scale")("function", functions=(forward, back))
        ticks = back(np.arange(np.ceil(forward(values[0]) - 1e-9), forward(values[-1]) + 1e-9))
        if len(ticks) > 1:
            getattr(ax, f"set_{axis}ticks")(ticks, [f"{tick:.12g}" for tick in ticks])
    spaced = forward(values)
    gaps = np.diff(spaced) if len(spaced) > 1 else np.ones(1)
    return back(
        np.concatenate(
            [spaced[:1] - gaps[0] / 2, (spaced[1:] + spaced[:-1]) / 2, spaced[-1:] + gaps[-1] / 2]
        )
    )


def _cells(
    ax: "Axes", edges: list[np.ndarray], values: np.ndarray, **colours: Any
) -> "ColorizingArtist":
    """Colour a grid. An image is drawn far sooner than a mesh, but only on linear scales."""
    if ax.get_xscale() == ax.get_yscale() == "linear":
        return ax.pcolorfast(*edges, values, interpolation_stage="data", **colours)
    return ax.pcolormesh(*edges, values, rasterized=True, **colours)


def _categories(
    ax: "Axes",
    part: xr.DataArray,
    long: list[str],
    codes: np.ndarray,
    names: Sequence[str],
    shades: Sequence[str],
    title: str,
) -> None:
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    shades = theme.distinct(shades)
    edges = [_scale(ax, axis, part[dim].values) for axis, dim in zip("xy", long)] + [np.arange(2)]
    _cells(
        ax,
        edges[:2],
        np.atleast_2d(codes.T),
        cmap=ListedColormap(shades),
        vmin=-0.5,
        vmax=len(shades) - 0.5,
    )
    if len(long) == 1:
        ax.set_yticks([])
    patches = [Patch(color=shade, label=plain(name)) for name, shade in zip(names, shades)]
    y_name = long[1] if len(long) > 1 else str(part.name)
    finish(ax, long[0], y_name, title, columns=7, handles=patches[:14])
    ax.grid(False)


def _level_of(name: str) -> float:
    return MEASURES[name].level if name in MEASURES else np.nan


def _measure(name: str, result: xr.Dataset, ax: "Axes") -> None:
    part, long, title = _shown(result[name], [str(dim) for dim in result["status"].dims])
    if part.dtype.kind in "OUT":
        labels, codes = np.unique(part.values.astype(str), return_inverse=True)
        _categories(
            ax,
            part,
            long,
            codes.reshape(part.shape),
            list(labels),
            [SHADES[label] for label in labels],
            title,
        )
        return
    if name == "transitions":
        part = part.where(part["source"] != part["target"], 0).sum(
            ("source", "target"), skipna=False
        )
        name = "changes of regime"
    if len(long) > 1:
        _heat_map(
            ax, part[..., -1 if name == "last" else 0] if part.ndim > 2 else part, long, name, title
        )
        return
    x = part[long[0]].values
    _scale(ax, "x", x)
    if name == "last":
        style.dots(ax, np.broadcast_to(x[:, None], part.shape), part.values, color=INK)
    else:
        for index, values in enumerate(part.values.reshape(len(x), -1).T):
            style.line(ax, x, values, color=theme.colour(index))
    if _level_of(name) == EDGE:
        style.edge(ax)
    elif _level_of(name) == 0:
        style.level(ax, 0, color=GREY)
    finish(ax, long[0], "last values of the first state" if name == "last" else name, title)


def _heat_map(ax: "Axes", part: xr.DataArray, long: list[str], name: str, title: str) -> None:
    from matplotlib import colormaps
    from matplotlib.colors import Normalize, TwoSlopeNorm

    values = np.clip(part.values, -style.LARGEST_DRAWN, style.LARGEST_DRAWN)
    finite = part.values[np.isfinite(part.values)].clip(-style.LARGEST_DRAWN, style.LARGEST_DRAWN)
    low, high = np.quantile(finite, [0.005, 0.995]) if len(finite) else (0, 1)
    centre = _level_of(name)
    diverging = low < centre < high
    palette = "RdBu_r" if diverging else "viridis"
    if theme.is_set("image.cmap"):
        palette = theme.setting("image.cmap")
    mesh = _cells(
        ax,
        [_scale(ax, axis, part[dim].values) for axis, dim in zip("xy", long)],
        values.T,
        norm=TwoSlopeNorm(centre, low, high) if diverging else Normalize(low, high),
        cmap=colormaps.get_cmap(palette).with_extremes(bad=GREY),
    )
    # As an inset, the bar moves with the panel and takes no room from a user's other Axes.
    bar = ax.inset_axes((1.03, 0, 0.035, 1))
    ax.figure.colorbar(mesh, cax=bar, label=plain(name), extend="both", format="{x:.6g}")
    finish(ax, long[0], long[1], title)
    ax.grid(False)


def sweep(result: xr.Dataset) -> list[Panel]:
    names = sorted(
        (str(name) for name in result.data_vars if name != "status"),
        key=lambda name: (name != "last", name != "behaviour", name != "exponent"),
    )
    shown = names[:MOST_PANELS] or ["status"]
    return [Panel(functools.partial(_measure, name), 4.2) for name in shown]


def _basins(result: xr.Dataset, ax: "Axes") -> None:
    part, long, title = _shown(result["basin"], [str(dim) for dim in result["basin"].dims])
    labels, codes = np.unique(part.values, return_inverse=True)

    def name(label: int) -> str:
        if label < 0:
            return ("undecided", "diverged")[label]
        period = int(result["attractor_period"][label])
        kind = cycle_name(period) if period else result["attractor_kind"].values[label]
        return f"{label}: {kind}, {float(result['fraction'][label]):.1%}"

    shades = [
        COLOURS[label % len(COLOURS)] if label >= 0 else SHADES[name(label)] for label in labels
    ]
    _categories(
        ax, part, long, codes.reshape(part.shape), [name(label) for label in labels], shades, title
    )


def basins(result: xr.Dataset) -> list[Panel]:
    return [Panel(_basins, 5.4)]
