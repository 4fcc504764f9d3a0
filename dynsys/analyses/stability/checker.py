"""Rechecking the threshold of a `stability` result, and its formula."""

from collections.abc import Iterator

import xarray as xr

from dynsys.toolkit import (
    Check,
    Claim,
    Trace,
    check_claim,
    frozen_map,
    holds_values,
    limit_is_noted,
)

from .variables import describe_threshold


def claims_a_proof(result: xr.Dataset) -> bool:
    return bool(result["threshold_proved"])


def check(result: xr.Dataset, graph: Trace) -> Iterator[Check]:
    frozen = frozen_map(graph)
    yield limit_is_noted(result, graph, frozen.period, frozen.scope)
    is_as_stated = holds_values(result, describe_threshold(frozen)) and not result["reason"].item()
    yield Check(
        f"the frozen map is Schur stable below S* = {float(result['threshold']):.10g}",
        frozen.is_proved and is_as_stated,
    )
    if "formula" in result:
        stored = {"threshold": "formula", "coupled_decay": "formula_decay"}
        texts = {
            quantity: result[name].item() for quantity, name in stored.items() if name in result
        }
        claim = Claim("threshold", texts, result["formula_conditions"].item(), frozen.crossing)
        yield Check(
            "its formula holds all over its region", check_claim(result, graph, claim, claim)
        )
