"""The stable ranges, and the variance by coordinate."""

from collections.abc import Iterator

import xarray as xr

from dynsys.toolkit import Table, table_by

from .variables import SENSES, digits_of


def tables(result: xr.Dataset) -> Iterator[Table]:
    method = result["almost_sure_method"].item()
    bases = {
        "mean": "eigenvalues",
        "mean_square": "proved" if result["mean_square_proved"] else "eigenvalues",
        "almost_sure": {"exact": "closed form", "grid": "grid of directions"}.get(method, method),
    }
    columns = (result[f"range_{part}"].values.tolist() for part in ("sense", "low", "high"))

    def row(sense: str, *ends: float) -> list[str | float]:
        digits = max(digits_of(result, sense), 2)
        return [SENSES[sense], *(float(f"{end:.{digits}g}") for end in ends), bases[sense]]

    yield Table(
        f"Stable ranges of {result['parameter'].item()}",
        ["what is stable", "from", "to", "basis"],
        list(map(row, *columns)),
    )
    if result["variance"].ndim:
        yield table_by(result, "coordinate")
