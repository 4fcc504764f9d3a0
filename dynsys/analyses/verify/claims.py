"""What the checks of every kind of result share."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from dynsys.analyses.datasets import limit_note
from dynsys.engine.tracing.trace import Trace
from dynsys.model import registry
from dynsys.model.analysis import findings, summarised
from dynsys.version import VERSION

_NUMBER = re.compile(r"\d+\.?\d*(?:e[-+]?\d+)?")


class Check(NamedTuple):
    claim: str
    holds: bool


def is_same(stored: Any, true: Any, tolerance: float = 1e-12) -> bool:
    stored, true = np.asarray(stored), np.asarray(true)
    if stored.shape != true.shape or true.dtype.kind not in "fc":
        return stored.tolist() == true.tolist()
    return np.allclose(stored, true, rtol=tolerance, atol=0, equal_nan=True)


def all_same(result: xr.Dataset, true: Mapping[str, xr.Variable]) -> bool:
    return all(is_same(result[name].values, value.values) for name, value in true.items())


def limit_is_noted(result: xr.Dataset, traced: Trace, period: int) -> Check:
    note = limit_note(period) if traced.timed else None
    return Check("it says whether it is about a limit in t", result.attrs.get("limit") == note)


def sentences_follow(result: xr.Dataset) -> bool:
    """Whether the summary is the one that the values give.

    Another release may have worded what it observed otherwise, and rounded a bound to the
    nearest, so of its summary only the proved sentences count, to their last digit but one.
    """
    analysis = registry.registered("analysis", result.attrs["analysis"])
    stored, due = findings(result), findings(summarised(result, analysis.summaries))
    if result.attrs["dynsys_version"] == VERSION:
        return stored == due
    proved = [text for basis, text in due if basis == "proved"]
    return all(
        any(_says_the_same(text, other) for other in proved)
        for basis, text in stored
        if basis == "proved"
    )


def _says_the_same(text: str, other: str) -> bool:
    ours, theirs = (np.array(_NUMBER.findall(each), float) for each in (text, other))
    return _NUMBER.sub("", text) == _NUMBER.sub("", other) and is_same(ours, theirs, 2e-5)
