"""Rechecking the proofs in a stored result, with no solver and none of the user's code."""

import json
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import xarray as xr

from dynsys.analyses.certificate import cutoff_of, weights_at
from dynsys.analyses.cycles.proof import Box, Prover
from dynsys.analyses.cycles.refine import eigenvalues
from dynsys.analyses.datasets import state_names
from dynsys.analyses.lyapunov import piecewise
from dynsys.analyses.lyapunov.admissible import Admissible, admissible
from dynsys.analyses.lyapunov.derived import derive
from dynsys.analyses.lyapunov.linear import linear_map
from dynsys.analyses.lyapunov.witness import refutes
from dynsys.engine.frozen import EDGE, frozen_from
from dynsys.engine.graph import Trace
from dynsys.model.errors import DynsysError, InputError


class Check(NamedTuple):
    claim: str
    holds: bool


def verify(result: xr.Dataset) -> list[Check]:
    """Recheck each proved claim of an `orbits` or `certificate` result against its stored graph."""
    kind = result.attrs.get("analysis")
    if kind not in ("orbits", "certificate"):
        raise InputError(f"only orbits and certificate results hold proofs, and this is {kind!r}")
    if "graph" not in result.attrs:
        return (
            []
            if "verdict" in result and result["verdict"] == "unknown"
            else [Check("the result is whole", False)]
        )
    try:
        graph = json.loads(result.attrs["graph"])
        traced = Trace.from_data(graph["trace"])
        rule = graph["probe"] and Trace.from_data(graph["probe"])
        checks = list(
            _orbits(result, traced, rule, graph["states"])
            if kind == "orbits"
            else _certificate(result, traced, rule, graph["states"])
        )
        same = graph["parameters"] == json.loads(result.attrs["parameters"])
        same &= all(_has_values(part, graph["parameters"]) for part in (traced, rule) if part)
    except DynsysError as error:
        return [Check(f"the hypotheses hold ({error})", False)]
    except (LookupError, TypeError, ValueError, ArithmeticError, AssertionError):
        return [Check("the result is whole", False)]
    return checks and [Check("the parameters are those of the stored graph", same), *checks]


def _has_values(traced: Trace, parameters: dict) -> bool:
    stated = [
        Fraction(str(value))
        for name in dict.fromkeys(traced.slots)
        for value in np.ravel(parameters[name])
    ]
    return stated == list(traced.values)


def _orbits(result: xr.Dataset, traced: Trace, rule: Trace | None, count: int) -> Iterator[Check]:
    prover = Prover(traced, frozen_from(rule, count) if rule else None)
    states = [
        result[name].values.reshape(*result[name].shape[:2], traced.size // count)
        for name in state_names(result)
    ]
    points = np.concatenate(states, axis=2)
    columns = {name: result[name].values for name in result.data_vars}
    for i in np.flatnonzero(columns["proved"]):
        period = int(columns["period"][i])
        proof = prover(
            Box(columns["box_centre"][i].astype(str).tolist(), columns["box_radius"][i]), period
        )
        holds = proof.enclosures is not None and points.shape[1] % period == 0
        if holds:
            enclosed = np.tile(np.array(proof.enclosures, float), (points.shape[1] // period, 1))
            holds = bool(
                (
                    abs(points[i] - enclosed)
                    <= 1e-14 * abs(enclosed) + 1e3 * columns["box_radius"][i]
                ).all()
            )
            multipliers = eigenvalues(proof.monodromy)
            holds &= np.allclose(columns["multiplier"][i], multipliers, rtol=1e-6, atol=1e-6)
        claim = f"orbit {i} exists where stated, with prime period {period}"
        if columns["stability_proved"][i]:
            holds &= proof.stable == columns["stable"][i]
            claim += ", and is attracting" if columns["stable"][i] else ", and is not attracting"
        if columns["subcritical_proved"][i]:
            holds &= proof.subcritical is True
            claim += "; w < 2 on it"
        yield Check(claim, bool(holds))


def _certificate(
    result: xr.Dataset, traced: Trace, rule: Trace | None, count: int
) -> Iterator[Check]:
    hypotheses, method, verdict = (
        json.loads(result.attrs["hypotheses"]),
        result["method"].item(),
        result["verdict"].item(),
    )
    if "entries" in hypotheses:
        linear = linear_map(traced, hypotheses["entries"])
        if verdict == "refuted":
            yield Check("the linear map is not Schur stable", linear.is_stable() is False)
        elif verdict == "proved":
            yield Check(
                "zᵀPz falls on every step of the linear map", linear.holds(result["weight"].values)
            )
        return
    assert rule is not None
    problem = admissible(frozen_from(rule, count), traced, rule, count, hypotheses["buffers"])
    if method != "none" or verdict == "proved":
        yield from _function(result, problem)
    if "witness" in result or verdict == "refuted":
        witness, limit = result["witness"].values, float(result["upper_limit"])
        yield Check(
            f"an admissible sequence at or below {limit:.9g} is unstable",
            witness.max() <= limit and refutes(problem, witness),
        )


def _function(result: xr.Dataset, problem: Admissible) -> Iterator[Check]:
    nodes, weights, cutoff = result["node"].values, result["weight"].values, float(result["cutoff"])
    if result["method"] == "derived":
        function = derive(problem)
        reach, at_zero = function.reach, function.at_zero
        holds = np.allclose(weights, weights_at(function, nodes), rtol=1e-11, atol=0)
    else:
        reach, at_zero = Fraction(nodes[-1]), piecewise.exact_weights(problem, weights[:1])[0]
        holds = reach <= EDGE and piecewise.holds(problem, nodes, weights)
    yield Check(
        f"the Lyapunov function falls while w < {cutoff:.9g}",
        bool(holds and cutoff <= cutoff_of(problem, reach)),
    )
    if result["converges_globally"]:
        yield Check("every run converges", bool(holds and problem.converges(reach, at_zero)))
