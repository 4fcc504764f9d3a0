"""Rechecking the claims of a `noise` result."""

from collections.abc import Iterator

import xarray as xr

from dynsys.toolkit import Check, Trace, mean_square_holds

from .variables import ranges_of


def claims_a_proof(result: xr.Dataset) -> bool:
    return bool(result["mean_square_proved"])


def check(result: xr.Dataset, graph: Trace) -> Iterator[Check]:
    ranges = ranges_of(result, "mean_square")
    yield Check(
        "the mean square is stable on the stated ranges, and nowhere else",
        mean_square_holds(result, graph, result["parameter"].item(), ranges),
    )
    first_end = ranges[0, 1] if len(ranges) else result["scanned"][0]
    yield Check("its limit is where the first ends", bool(result["mean_square_limit"] == first_end))
