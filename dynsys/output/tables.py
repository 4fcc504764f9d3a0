"""The small variables of a result, as tables for people and as plain data for scripts."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from dynsys.model.analysis import findings
from dynsys.output.pictures import describe_system

MOST_ROWS, MOST_VALUES = 30, 2000
ROW_DIMS = (
    "orbit",
    "fixed_point",
    "burst",
    "label",
    "event",
    "branch",
    "attractor",
    "mode",
    "passage",
    "claim",
)
FOR_MACHINES = ("box_centre", "box_radius", "undecided")


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def cell(value: Any) -> str:
    """A value, or a few of them, as text."""
    value = np.asarray(value)
    if value.ndim:
        return ", ".join(cell(entry) for entry in value.ravel()[:6]) + ", …" * (value.size > 6)
    item = value.item()
    if isinstance(item, complex):
        return f"{item.real:.6g}{item.imag:+.6g}i" if item.imag else cell(item.real)
    if isinstance(item, bool):
        return "yes" if item else "no"
    return ("–" if item != item else f"{item:.10g}") if isinstance(item, float) else str(item)


def scalars(result: xr.Dataset) -> dict[str, xr.DataArray]:
    return {str(name): v for name, v in result.data_vars.items() if not v.ndim and cell(v) != ""}


def tables(result: xr.Dataset) -> Iterator[Table]:
    if rows := [
        (name, cell(v), v.attrs.get("description", "")) for name, v in scalars(result).items()
    ]:
        yield Table("Values", ("name", "value", "meaning"), rows)
    for dim in ROW_DIMS:
        names = [
            str(name)
            for name, v in result.data_vars.items()
            if v.dims[:1] == (dim,) and name not in FOR_MACHINES
        ]
        if names and (count := result.sizes[dim]):
            part = result[names].isel({dim: slice(MOST_ROWS)})
            body = [
                [cell(part[name].values[k]) for name in (dim, *names)]
                for k in range(part.sizes[dim])
            ]
            caption = f"By {dim.replace('_', ' ')}"
            if count > MOST_ROWS:
                caption += f" (the first {MOST_ROWS} of {count:,})"
            yield Table(caption, [dim, *(name.removeprefix(f"{dim}_") for name in names)], body)


def as_data(result: xr.Dataset) -> dict[str, Any]:
    """The findings and every small variable, as strict JSON can hold them."""
    small = {
        str(name): _plain(v.values.tolist())
        for name, v in result.variables.items()
        if v.size <= MOST_VALUES and "t" not in v.dims and name not in FOR_MACHINES
    }
    return {
        **{key: result.attrs[key] for key in ("map", "loss", "arithmetic") if key in result.attrs},
        **{
            key: json.loads(result.attrs[key])
            for key in ("parameters", "start", "options")
            if key in result.attrs
        },
        "findings": [finding._asdict() for finding in findings(result)],
        "values": small,
    }


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(entry) for entry in value]
    if isinstance(value, complex):
        return {"re": _plain(value.real), "im": _plain(value.imag)}
    if isinstance(value, float) and not np.isfinite(value):
        return None if value != value else str(value)
    return value if isinstance(value, str | int | float | None) else str(value)


def comparison(runs: dict[str, dict[str, xr.Dataset]]) -> list[Table]:
    """Runs side by side: their settings, then the headline values of each analysis."""

    def table(caption: str, columns: list[dict[str, str]]) -> Table:
        keys = dict.fromkeys(key for column in columns for key in column)
        return Table(
            caption,
            ["", *runs],
            [[key, *(column.get(key, "") for column in columns)] for key in keys],
        )

    def settings(result: xr.Dataset) -> dict[str, str]:
        nested = {
            name: json.loads(result.attrs.get(name, "{}")) for name in ("parameters", "start")
        }
        named = {key: result.attrs[key] for key in ("map", "loss") if key in result.attrs}
        return (
            named
            | {key: cell(value) for key, value in nested["parameters"].items()}
            | {f"start {key}": cell(value) for key, value in nested["start"].items()}
        )

    found = [table("settings", [settings(next(iter(run.values()))) for run in runs.values()])]
    for name in dict.fromkeys(name for run in runs.values() for name in run):
        found.append(
            table(name, [_headlines(run[name]) if name in run else {} for run in runs.values()])
        )
    return [each for each in found if each.rows]


def _headlines(result: xr.Dataset) -> dict[str, str]:
    values = {name: cell(variable) for name, variable in scalars(result).items()}
    for dim in (dim for dim in ROW_DIMS if dim in result.sizes and dim not in ("mode", "label")):
        values[f"{dim.replace('_', ' ')} count"] = str(result.sizes[dim])
    for name in (
        "burst_start",
        "burst_end",
        "burst_peak",
        "period",
        "exponent",
        "event_parameter",
        "fraction",
        "dominant_cycle",
    ):
        if (
            name in result
            and result[name].ndim == 1
            and result[name].size
            and "point" not in result[name].dims
        ):
            values |= (
                {f"first {name}": cell(result[name][0])}
                if name.startswith("burst")
                else {name: cell(result[name])}
            )
    if result.attrs.get("analysis") == "sweep":
        values |= {
            "system": describe_system(result),
            "findings": " ".join(text for _, text in findings(result)),
        }
    return values
