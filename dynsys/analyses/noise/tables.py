"""The stable ranges, and the variance by coordinate."""

from collections.abc import Iterator

import xarray as xr

from dynsys.toolkit import Table, table_by

from .variables import SENSES


def tables(result: xr.Dataset) -> Iterator[Table]:
    method = result["almost_sure_method"].item()
    bases = {
        "mean": "eigenvalues",
        "mean_square": "proved" if result["mean_square_proved"] else "eigenvalues",
        "almost_sure": {"exact": "closed form", "grid": "grid of directions"}.get(method, method),
    }
    columns = (result[f"range_{part}"].values.tolist() for part in ("sense", "low", "high"))
    yield Table(
        f"Stable ranges of {result['parameter'].item()}",
        ["what is stable", "from", "to", "basis"],
        [[SENSES[sense], low, high, bases[sense]] for sense, low, high in zip(*columns)],
    )
    if result["variance"].ndim:
        yield table_by(result, "coordinate")
