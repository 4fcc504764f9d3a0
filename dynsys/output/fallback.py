"""The picture of a result whose analysis brought none."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynsys.model.presentation import Draw, Panel
from dynsys.output.style import finish, line, message
from dynsys.output.theme import INK, colour

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _any_variable(name: str) -> Draw:
    def panel(result: xr.Dataset, ax: "Axes") -> None:
        variable = result[name]
        along = variable[variable.dims[0]]
        x = along if along.dtype.kind in "iuf" else np.arange(len(along))
        for index, values in enumerate(variable.values.reshape(len(along), -1).T[:7]):
            line(ax, x, values, color=colour(index) if variable.ndim > 1 else INK)
        finish(ax, str(along.name), name)

    return panel


def panels_for(result: xr.Dataset) -> list[Panel]:
    names = [
        str(name)
        for name, v in result.data_vars.items()
        if v.ndim and v.size and v.dtype.kind in "biuf"
    ]
    scalars = "; ".join(
        f"{name} = {v.item()}" for name, v in result.data_vars.items() if not v.ndim
    )
    if not names:
        return [Panel(lambda _, ax: message(ax, scalars[:600] or "Nothing to draw."))]
    return [Panel(_any_variable(name)) for name in names[:4]]
