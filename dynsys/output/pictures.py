"""`dynsys.plot`: the picture of any result."""

import functools
import io
import json
import textwrap
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from dynsys.model import registry
from dynsys.model.errors import InputError
from dynsys.output.panels import cycles, graph, grids, runs
from dynsys.output.style import Panel, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WIDTH, DPI = 8.5, 130
# The panels of each built-in result, and the heights in inches of the first and of each other.
PICTURES: dict[str, tuple[Callable[[xr.Dataset], list[Panel]], float, float]] = {
    "trajectory": (runs.trajectory, 2.8, 2.3),
    "stability": (runs.stability, 3.0, 2.8),
    "certificate": (runs.certificate, 2.8, 2.2),
    "orbits": (cycles.orbits, 3.8, 2.0),
    "cones": (runs.cones, 2.8, 2.3),
    "regimes": (graph.regimes, 4.4, 1.8),
    "exponents": (runs.exponents, 3.6, 3.6),
    "passages": (runs.passages, 3.0, 2.4),
    "continuation": (cycles.continuation, 4.2, 3.0),
    "sweep": (grids.sweep, 4.4, 4.0),
    "basins": (grids.basins, 5.4, 5.4),
}


def plot(result: xr.Dataset, ax: Any = None) -> "Figure":
    """The picture of a result, fresh or loaded. Save it with `.savefig`, as PNG, SVG or PDF.

    Given one Axes, draws the main panel into it; given several, as many panels as fit.
    """
    if not isinstance(result, xr.Dataset):
        raise InputError(
            f"plot takes a result, which is an xarray.Dataset, not {type(result).__name__}"
        )
    name = str(result.attrs.get("analysis"))
    own = getattr(registry.registered("analysis", name), "panels", [])
    return draw(result, own, ax, built_in=True)


def draw(result: xr.Dataset, own: Sequence[Panel], ax: Any = None, *, built_in: bool) -> "Figure":
    """`plot`, for an analysis whose own panels are known."""
    known = PICTURES.get(result.attrs.get("analysis", "")) if built_in else None
    choose, first, other = known or (runs.anything, 3.2, 2.6)
    panels = [*own] if own and choose is runs.anything else [*choose(result), *own]
    if ax is None:
        heights = [first] + [other] * (len(panels) - 1)
        figure = new_figure(WIDTH, sum(heights) + 0.6)
        ax = figure.subplots(len(panels), height_ratios=heights)
        figure.suptitle(
            plain(textwrap.fill(textwrap.shorten(title(result), 220), 110)), fontsize=10
        )
    axes = np.ravel(ax)
    for panel, each in zip(panels, axes):
        panel(result, each)
    return axes[0].get_figure(root=True)


def title(result: xr.Dataset) -> str:
    return ": ".join(filter(None, [str(result.attrs.get("analysis", "")), describe_system(result)]))


def describe_system(result: xr.Dataset) -> str:
    """The map, its loss and its parameters, in one line."""
    attributes = result.attrs
    swept = json.loads(attributes.get("options", "{}")).get("over") or {}
    parameters = {
        k.removeprefix("loss."): v
        for k, v in json.loads(attributes.get("parameters", "{}")).items()
    }
    varied = (
        {*swept, attributes.get("parameter"), attributes.get("second")}
        if isinstance(swept, dict)
        else set()
    )
    values = ", ".join(
        f"{name}={_brief(value)}" for name, value in parameters.items() if name not in varied
    )
    loss = f" on {attributes['loss']}" if "loss" in attributes else ""
    return f"{attributes.get('map', '')}{loss}" + (f" ({values})" if values else "")


def _brief(value: Any) -> str:
    text = str(value).replace("'", "")
    return text if len(text) <= 40 else f"{text[:36]}…"


def new_figure(width: float, height: float) -> "Figure":
    """A figure that needs no screen and that pyplot does not keep alive."""
    return _figure_class()((width, height), dpi=DPI, layout="constrained")


@functools.cache
def _figure_class() -> type["Figure"]:
    from matplotlib.figure import Figure

    class Picture(Figure):
        def _repr_png_(self) -> bytes:  # shown by notebooks
            return rendered(self, "png")

    return Picture


def rendered(figure: "Figure", form: str) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", UserWarning)  # a glyph of a user's name that the font lacks
        figure.savefig(buffer, format=form)
    return buffer.getvalue()
