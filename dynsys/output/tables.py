"""The small variables of a result, as tables."""

from collections.abc import Collection
from typing import Any

import numpy as np
import xarray as xr

from dynsys.model.presentation import Table, presentation_of

MOST_ROWS = 30


class Typeset(str):
    r"""LaTeX, as an entry of a `Table` that the report typesets. Each of its lines is set apart.

    Attributes:
        lines: Those lines.

    Examples:
        >>> from dynsys.toolkit import Typeset
        >>> dynsys.Table("Edges", ["S*"], [[Typeset(r"2/\eta")]]).rows[0][0].lines
        ['2/\\eta']
    """

    @property
    def lines(self) -> list[str]:
        return self.splitlines()


def cell(value: Any) -> str:
    """A value, or a few of them, as text."""
    if isinstance(value, Typeset):
        return value
    value = np.asarray(value)
    if value.ndim:
        return ", ".join(cell(entry) for entry in value.ravel()[:6]) + (
            ", …" if value.size > 6 else ""
        )
    item = value.item()
    if isinstance(item, complex):
        return f"{item.real:.6g}{item.imag:+.6g}i" if item.imag else cell(item.real)
    if isinstance(item, bool):
        return "yes" if item else "no"
    return ("–" if item != item else f"{item:.10g}") if isinstance(item, float) else str(item)


def scalars(result: xr.Dataset) -> dict[str, xr.DataArray]:
    return {str(name): v for name, v in result.data_vars.items() if not v.ndim and cell(v) != ""}


def tables(result: xr.Dataset) -> list[Table]:
    """The single values, then the analysis's own tables, or else one for each short dimension."""
    rows = [(name, v, v.attrs.get("description", "")) for name, v in scalars(result).items()]
    own = presentation_of(result).tables_of(result)
    if own is None:
        short = [dim for dim, size in result.sizes.items() if size <= MOST_ROWS and dim != "t"]
        own = [table_by(result, str(dim)) for dim in short]
    found = [Table("Values", ("name", "value", "meaning"), rows), *own]
    return [
        Table(table.caption, list(table.header), [list(map(cell, row)) for row in table.rows])
        for table in found
        if len(table.rows)
    ]


def table_by(result: xr.Dataset, dim: str, without: Collection[str] = ()) -> Table:
    """A row for each of the first 30 places along a dimension, with the variables on it.

    Args:
        result: What an analysis returned.
        dim: The dimension. Each variable that has it first becomes a column.
        without: The names of variables to leave out.

    Examples:
        >>> from dynsys.toolkit import table_by
        >>> table = table_by(xr.Dataset({"orbit_period": ("orbit", [1, 2, 4])}), "orbit")
        >>> table.caption, table.header, len(table.rows)
        ('By orbit', ['orbit', 'period'], 3)
    """
    names = [
        str(name)
        for name, variable in result.data_vars.items()
        if variable.dims[:1] == (dim,) and name not in without
    ]
    count = result.sizes[dim] if names else 0
    columns = [result[name][:MOST_ROWS].values for name in (dim, *names)] if names else []
    caption = f"By {dim.replace('_', ' ')}"
    if count > MOST_ROWS:
        caption += f" (the first {MOST_ROWS} of {count:,})"
    header = [dim, *(name.removeprefix(f"{dim}_") for name in names)]
    return Table(caption, header, list(zip(*columns)))
