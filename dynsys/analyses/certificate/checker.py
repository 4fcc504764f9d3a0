"""Rechecking the claims of a `certificate` result."""

import json
from collections.abc import Iterator

import numpy as np
import xarray as xr

from dynsys.toolkit import (
    EDGE,
    Certificate,
    Check,
    Trace,
    exact,
    holds_values,
    is_same,
    limit_is_noted,
    recheck_certificate,
)

from .variables import describe_convergence, describe_hypotheses


def claims_a_proof(result: xr.Dataset) -> bool:
    flags = (result["converges_globally"], result.get("limit_converges"))
    return bool(result["verdict"] != "unknown" or np.isfinite(result["cutoff"]) or any(flags))


def check(result: xr.Dataset, graph: Trace) -> Iterator[Check]:
    yield limit_is_noted(result, graph)
    hypotheses = json.loads(result.attrs["hypotheses"])
    nodes, weight = (result[name].values if name in result else None for name in ("node", "weight"))
    due = recheck_certificate(graph, hypotheses, result["method"].item(), nodes, weight)
    is_as_stated = holds_values(result, describe_hypotheses(due))
    if due.bounds is None:
        yield _linear(result, due, is_as_stated and hypotheses == due.hypotheses)
    else:
        yield Check("p falls no faster than stated", is_as_stated)
        yield from _adaptive(result, due)
    if due.limit_converges or result["converges_globally"] or result["limit_converges"]:
        holds = holds_values(result, describe_convergence(due))
        yield Check("every run converges, as far as is stated", holds)


def _linear(result: xr.Dataset, due: Certificate, has_hypotheses: bool) -> Check:
    holds = has_hypotheses and due.verdict != "unknown" and is_same(result["cutoff"], due.cutoff)
    holds = holds and (result["verdict"].item(), result["reason"].item()) == (
        due.verdict,
        due.reason,
    )
    if result["verdict"] == "proved":
        return Check("zᵀPz falls on every step of the linear map", holds)
    return Check("the linear map is not Schur stable", holds)


def _adaptive(result: xr.Dataset, due: Certificate) -> Iterator[Check]:
    cutoff = float(result["cutoff"])
    limit = float(result.get("upper_limit", EDGE))
    if result["method"] != "none" or result["verdict"] == "proved" or np.isfinite(cutoff):
        yield Check(f"the Lyapunov function falls while w < {cutoff:.9g}", 0 < cutoff <= due.cutoff)
    if "witness" in result or limit != EDGE or result["verdict"] == "refuted":
        witness = result["witness"].values
        holds = witness.max() <= limit and due.is_refuted_by(witness)
        yield Check(f"an admissible sequence at or below {limit:.9g} is unstable", bool(holds))
    yield Check("the verdict is about the target", _verdict_follows(result, limit))


def _verdict_follows(result: xr.Dataset, limit: float) -> bool:
    target = json.loads(result.attrs["options"]).get("target")
    verdict = result["verdict"].item()
    goal = None if target is None else float(exact(target, "target"))
    if verdict == "proved":
        return not result["cutoff"] < (goal or 0)
    has_reason = result["reason"].item() in Certificate.reasons_to_refute(goal)
    return verdict == "unknown" or (verdict == "refuted" and limit <= (goal or EDGE) and has_reason)
