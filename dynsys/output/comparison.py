"""Stored runs side by side."""

import json

import xarray as xr

from dynsys.model.presentation import Table, presentation_of
from dynsys.output.tables import cell, scalars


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
    values = {**scalars(result), **presentation_of(result).key_values_of(result)}
    return {name: text for name, value in values.items() if (text := cell(value))}
