"""Drawing values on a grid: the part that is shown, its scales, and its colours."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from dynsys.output import style, theme
from dynsys.output.style import finish, plain
from dynsys.output.theme import GREY
from dynsys.output.titles import symbol

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colorizer import ColorizingArtist

PIXELS, COLUMNS = 800, 4000  # cells read along each side of a map, and along a diagram
MOST_TICKS = 12
Transform = Callable[[np.ndarray], np.ndarray]


class Cut(NamedTuple):
    part: xr.DataArray
    long: list[str]  # the one or two axes that it has
    title: str  # where it was cut


def is_worded(labels: np.ndarray) -> bool:
    """Whether an axis holds switches or settings, which have no scale."""
    return labels.dtype.kind not in "iuf"


def cut(variable: xr.DataArray, grid: Sequence[str], at: Mapping[str, int] | None = None) -> Cut:
    """At most two axes, thinned before they are read; others are cut `at`, or at their middle."""
    long = [dim for dim in grid if variable.sizes[dim] > 1][:2] or list(grid[:1])
    cuts = {dim: variable.sizes[dim] // 2 for dim in grid if dim not in long}
    cuts |= at or {}
    if len(long) > 1:
        most = PIXELS
    elif variable.ndim > len(grid) or variable.dtype != float:
        most = COLUMNS
    else:
        most = variable.size
    part = variable.isel(
        cuts | {dim: slice(None, None, -(-variable.sizes[dim] // most)) for dim in long}
    )
    places = {dim: part[dim].values for dim in cuts}
    title = ", ".join(
        f"{symbol(dim)} = {place if is_worded(place) else format(place, '.6g')}"
        for dim, place in places.items()
    )
    scaled = [dim for dim in long if not is_worded(part[dim].values)]
    return Cut(part.load().sortby(scaled) if scaled else part.load(), long, title)


def _nines(values: np.ndarray) -> np.ndarray:
    """0.9 has one, and 0.999 three."""
    return -np.log10(np.maximum(1 - values, 1e-300))


def _from_nines(nines: np.ndarray) -> np.ndarray:
    return 1 - 10.0**-nines


def scale(ax: "Axes", axis: str, values: np.ndarray) -> np.ndarray:
    """Set the scale on which the values are evenly spaced, and return the cells' edges."""

    def is_even(spaced: np.ndarray) -> bool:
        return len(spaced) > 2 and np.ptp(np.diff(spaced)) < 1e-6 * np.ptp(spaced)

    set_ticks = getattr(ax, f"set_{axis}ticks")
    if is_worded(values):
        set_ticks(range(len(values)), list(map(plain, values)))
        return np.arange(len(values) + 1) - 0.5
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
            set_ticks(ticks, [f"{tick:.12g}" for tick in ticks])
    if values.dtype.kind == "i" and len(values) <= MOST_TICKS:
        set_ticks(values, list(map(str, values)))
        set_ticks([], minor=True)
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


def categories(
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
    edges = [scale(ax, axis, part[dim].values) for axis, dim in zip("xy", long)] + [np.arange(2)]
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


def heat_map(
    ax: "Axes",
    part: xr.DataArray,
    long: list[str],
    name: str,
    title: str,
    centre: float,
    among: np.ndarray | None = None,
    is_logarithmic: bool = False,
) -> None:
    """The colours part at `centre`, and span the values `among` which these are."""
    from matplotlib import colormaps
    from matplotlib.colors import LogNorm, Normalize, TwoSlopeNorm

    values = np.clip(part.values, -style.LARGEST_DRAWN, style.LARGEST_DRAWN)
    among = part.values if among is None else among
    finite = among[np.isfinite(among)].clip(-style.LARGEST_DRAWN, style.LARGEST_DRAWN)
    low, high = np.quantile(finite, [0.005, 0.995]) if len(finite) else (0, 1)
    diverging = low < centre < high
    palette = "RdBu_r" if diverging else "viridis"
    if theme.is_set("image.cmap"):
        palette = theme.setting("image.cmap")
    even = LogNorm if is_logarithmic else Normalize
    mesh = _cells(
        ax,
        [scale(ax, axis, part[dim].values) for axis, dim in zip("xy", long)],
        values.T,
        norm=TwoSlopeNorm(centre, low, high) if diverging else even(low, high),
        cmap=colormaps.get_cmap(palette).with_extremes(bad=GREY),
    )
    # As an inset, the bar moves with the panel and takes no room from a user's other Axes.
    bar = ax.inset_axes((1.03, 0, 0.035, 1))
    ax.figure.colorbar(mesh, cax=bar, label=plain(name), extend="both", format="{x:.6g}")
    finish(ax, long[0], long[1], title)
    ax.grid(False)
