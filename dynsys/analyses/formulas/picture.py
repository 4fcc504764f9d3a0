"""Each formula along its parameters, one at a time, where it is proved."""

import functools
import json
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dynsys.toolkit import Formula, Panel, draw, exact

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LABELS = {"threshold": "threshold S*", "cutoff": "cutoff in w", "two_cycle": "two-cycle's |x|"}
POINTS = 2001
DECADES = 3  # on each side of the given value, for a parameter that is not confined to [0, 1]
MOST_CURVES = 5


def panels(result: xr.Dataset) -> list[Panel]:
    drawn = [name for name in LABELS if name in result["quantity"] and _varied(result, name)]
    return [Panel(functools.partial(_curves, name)) for name in drawn] or [Panel(_nothing, 1.2)]


def _nothing(result: xr.Dataset, ax: "Axes") -> None:
    draw.message(ax, "No closed form that depends on the parameters was found.")


def _formula(result: xr.Dataset, quantity: str) -> tuple[Formula, Formula, dict[str, float]]:
    """With its conditions, and the given value of each name in them."""
    row = result.sel(quantity=quantity)
    formula = Formula(row["expression"].item())
    conditions = Formula(row["conditions"].item())
    given = json.loads(result.attrs["parameters"])
    names = dict.fromkeys([*conditions.symbols, *formula.symbols])
    return formula, conditions, {name: float(exact(np.ravel(given[name])[0])) for name in names}


def _varied(result: xr.Dataset, quantity: str) -> dict[str, np.ndarray]:
    """The parameters that stay in [0, 1] share an axis. Failing any, one other has its own."""
    formula, conditions, given = _formula(result, quantity)
    names = [name for name in given if name in formula.symbols]
    ranges = conditions.plain.split(", ")
    shares = [n for n in names if {f"0 < {n} < 1", f"0 ≤ {n} < 1"} & set(ranges)]
    if shares:
        unit = np.linspace(0, 1, POINTS)
        return {name: np.union1d(unit, [given[name]]) for name in shares[:MOST_CURVES]}
    around = np.logspace(-DECADES, DECADES, POINTS)
    return {name: given[name] * around for name in [n for n in names if given[n]][:1]}


def _curves(quantity: str, result: xr.Dataset, ax: "Axes") -> None:
    formula, conditions, given = _formula(result, quantity)
    varied = _varied(result, quantity)
    value = formula.at(given)
    for index, (name, points) in enumerate(varied.items()):
        moved: dict[str, ArrayLike] = {**given, name: points}
        curve = np.where(conditions.at(moved), formula.at(moved), np.nan)
        label = draw.plain(f"along {draw.symbol(name)}")
        draw.line(ax, points, curve, color=draw.colour(index), label=label)
    places = [given[name] for name in varied]
    ax.plot(places, [value] * len(places), "o", color=draw.INK, label="as given", clip_on=False)
    name, points = next(iter(varied.items()))
    if points[0] > 0:
        ax.set_xscale("log")
    elif points[0] == 0:
        ax.set_xlim(0, 1)
    else:
        ax.set_xscale("symlog", linthresh=-points[0])
    if 0 < ax.dataLim.ymin < ax.dataLim.ymax / 30 and quantity != "cutoff":
        ax.set_yscale("log")
    axis = name if len(varied) == 1 else "one parameter, with the others as given"
    draw.finish(ax, axis, LABELS[quantity], title="The formula, on the region where it holds")
