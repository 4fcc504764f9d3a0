"""The loss, w and the layers' shares along a training run."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynsys.model.presentation import Panel
from dynsys.monitor.readings import OK
from dynsys.toolkit import EDGE, draw

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_LAYERS = 5
MOST_BARS = 10
HUGE = 1e30


def panels(result: xr.Dataset) -> list[Panel]:
    if result["share"].isnull().all():
        return [Panel(lambda _, ax: draw.message(ax, "No reading has been taken in full."))]
    if "t" not in result.dims:
        return [Panel(_bars)]
    middle = [_w] if result["w"].notnull().any() else [_plain_sharpness, _step_ratio]
    return [Panel(each, 1.9) for each in (_loss, *middle, _shares)]


def _series(result: xr.Dataset, ax: "Axes", name: str, label: str) -> None:
    is_few = result.sizes["t"] <= 30
    draw.line(ax, result["t"], result[name], marker="o" if is_few else "", markersize=3)
    draw.log_if_wide(ax, result[name])
    _span(result, ax)
    draw.finish(ax, draw.STEP, label)


def _span(result: xr.Dataset, ax: "Axes") -> None:
    """All panels cover the same steps, and shade those of readings that failed."""
    t = result["t"].values
    margin = 0.03 * (t[-1] - t[0]) or 1
    ax.set_xlim(t[0] - margin, t[-1] + margin)
    has_failed = result["status"].values != OK
    if has_failed.any():
        height = ax.get_xaxis_transform()
        grey = draw.themed(draw.GREY)
        ax.fill_between(
            t, 0, 1, has_failed, color=grey, alpha=0.2, transform=height, label="no reading"
        )


def _loss(result: xr.Dataset, ax: "Axes") -> None:
    loss = result["loss"]
    if loss.max() > HUGE and not (loss <= 0).any():
        _series(result.assign(loss=np.log10(loss)), ax, "loss", "log₁₀ of the loss")
    else:
        _series(result, ax, "loss", "loss")


def _w(result: xr.Dataset, ax: "Axes") -> None:
    draw.edge(ax)
    _series(result, ax, "w", "w")


def _plain_sharpness(result: xr.Dataset, ax: "Axes") -> None:
    _series(result, ax, "hessian_sharpness", "top eigenvalue of H")


def _step_ratio(result: xr.Dataset, ax: "Axes") -> None:
    draw.level(ax, EDGE, "the step overshoots above this")
    _series(result, ax, "step_ratio", "dᵀHd/(−gᵀd)")


def _by_layer(result: xr.Dataset) -> xr.DataArray:
    """A layer's weight and bias together, with the greatest shares first."""
    names = [name.rpartition(".")[0] or name for name in result["parameter"].values.tolist()]
    shares = result["share"].assign_coords(layer=("parameter", names))
    shares = shares.groupby("layer").sum(skipna=False)
    return shares.sortby(shares.mean([dim for dim in shares.dims if dim == "t"]), ascending=False)


def _label(layer: xr.DataArray) -> str:
    name = layer["layer"].item()
    return draw.plain(f"layer {name}" if name.isdigit() else name)


def _shares(result: xr.Dataset, ax: "Axes") -> None:
    shares = _by_layer(result).dropna("t").transpose("layer", "t")
    shown = list(shares[:MOST_LAYERS])
    rows = [layer.values for layer in shown]
    labels = list(map(_label, shown))
    colours = [draw.colour(index) for index in range(len(rows))]
    if len(shares) > MOST_LAYERS:
        rows.append(shares[MOST_LAYERS:].sum("layer").values)
        labels.append("others")
        colours.append(draw.themed(draw.GREY))
    t = shares["t"].values
    if len(t) == 1:  # an area needs a width
        t = t + np.array([-0.5, 0.5])
        rows = [np.repeat(row, 2) for row in rows]
    ax.stackplot(t, rows, labels=labels, colors=colours, linewidth=0)
    ax.set_ylim(0, 1)
    _span(result, ax)
    draw.finish(ax, draw.STEP, "share of the\ntop eigenvector", columns=6)


def _bars(result: xr.Dataset, ax: "Axes") -> None:
    shares = _by_layer(result)[:MOST_BARS][::-1]
    ax.barh(range(len(shares)), shares.values, color=draw.colour(0))
    ax.set_yticks(range(len(shares)), list(map(_label, shares)))
    draw.finish(ax, "share of the top eigenvector", "")
