"""The claims of a `certificate` result."""

import json
import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np
import xarray as xr

from dynsys.analyses import certificate
from dynsys.analyses.verify.claims import Check, all_same, is_same, limit_is_noted
from dynsys.analyses.verify.frozen_maps import checked_frozen_map
from dynsys.checks import piecewise, smooth_weights
from dynsys.checks.admissible import Admissible, admissible
from dynsys.checks.linear import linear_map
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.tracing.trace import Trace
from dynsys.searches.lyapunov.derived import Derived, proposed_weight


def check_certificate(result: xr.Dataset, traced: Trace) -> Iterator[Check]:
    yield limit_is_noted(result, traced, traced.autonomous.period)
    hypotheses = json.loads(result.attrs["hypotheses"])
    if "entries" in hypotheses:
        yield from _linear(result, traced, hypotheses["entries"])
        return
    problem = admissible(checked_frozen_map(traced), traced, hypotheses["buffers"])
    names = list(json.loads(result.attrs["start"]))
    yield Check(
        "p falls no faster than stated",
        all_same(result, certificate.describe_bounds(problem, names)),
    )
    converges = False
    if result["method"] != "none" or result["verdict"] == "proved" or np.isfinite(result["cutoff"]):
        reach, at_zero = _reach(result, problem)
        cutoff = float(result["cutoff"])
        holds = 0 < cutoff <= certificate.cutoff_of(problem, reach) and reach > 0
        yield Check(f"the Lyapunov function falls while w < {cutoff:.9g}", holds)
        converges = problem.converges(reach, at_zero)
    yield from _convergence(result, converges, certificate.is_rule_covered(traced, problem))
    limit = float(result.get("upper_limit", EDGE))
    if "witness" in result or limit != EDGE or result["verdict"] == "refuted":
        witness = result["witness"].values
        holds = witness.max() <= limit and problem.is_refuted_by(witness)
        yield Check(f"an admissible sequence at or below {limit:.9g} is unstable", bool(holds))
    yield Check("the verdict is about the target", _verdict_follows(result, limit))


def _linear(result: xr.Dataset, traced: Trace, entries: list[int]) -> Iterator[Check]:
    linear, verdict, cutoff = linear_map(traced), result["verdict"].item(), float(result["cutoff"])
    is_whole = list(linear.entries) == entries and result["whole_state"] == (
        len(entries) == traced.size
    )
    if verdict == "proved":
        holds = result["method"] == "linear" and linear.holds(result["weight"].values)
        is_due = is_same(cutoff, certificate.linear_cutoff(linear.traced))
        yield Check(
            "zᵀPz falls on every step of the linear map", bool(is_whole and holds and is_due)
        )
    else:
        holds = verdict == "refuted" and linear.is_stable() is False and result["method"] == "none"
        holds = holds and result["reason"] == certificate.linear_reason(linear, verdict)
        yield Check("the linear map is not Schur stable", bool(holds and math.isnan(cutoff)))
    yield from _convergence(
        result, verdict == "proved", certificate.is_rule_covered(traced, linear)
    )


def _reach(result: xr.Dataset, problem: Admissible) -> tuple[Fraction, np.ndarray]:
    """How far the stored weight is proved, which is 0 if it is not at all; and its value at 0."""
    nodes, weights = result["node"].values, result["weight"].values
    if result["method"] == "derived":
        weight, critical = proposed_weight(problem)
        function = Derived(weight, smooth_weights.reach(problem, weight, critical))
        is_stored = is_same(weights, certificate.weights_at(function, nodes), 1e-11)
        return function.reach * is_stored, function.at_zero
    holds = (
        result["method"] == "searched"
        and nodes[-1] <= EDGE
        and piecewise.holds(problem, nodes, weights)
    )
    return Fraction(nodes[-1]) * bool(holds), piecewise.exact_weights(problem, weights[:1])[0]


def _convergence(result: xr.Dataset, of_limit: bool, is_covered: bool) -> Iterator[Check]:
    stated = bool(result["converges_globally"]), bool(result["limit_converges"])
    if any(stated) or of_limit:
        yield Check(
            "every run converges, as far as is stated",
            stated == (of_limit and is_covered, of_limit),
        )


def _verdict_follows(result: xr.Dataset, limit: float) -> bool:
    target, verdict = json.loads(result.attrs["options"]).get("target"), result["verdict"].item()
    goal, reason = None if target is None else float(Fraction(str(target))), result["reason"].item()
    if verdict == "proved":
        return not result["cutoff"] < (goal or 0)
    reasons = (certificate.UNSTABLE_SEQUENCE, certificate.missed_target(goal or EDGE))
    return verdict == "unknown" or (
        verdict == "refuted" and limit <= (goal or EDGE) and reason in reasons
    )
