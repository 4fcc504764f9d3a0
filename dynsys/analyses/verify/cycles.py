"""The claims of an `orbits` result."""

import json
import math
from collections.abc import Iterator

import numpy as np
import xarray as xr
from flint import arb

from dynsys.analyses.datasets import state_names
from dynsys.analyses.orbits import w_on_cycles
from dynsys.analyses.verify.claims import Check, is_same, limit_is_noted
from dynsys.checks.completeness import remainder
from dynsys.checks.cycles import Box, Proof, prove_cycle, touches
from dynsys.engine.arithmetic.wide_arrays import floats
from dynsys.engine.frozen.frozen_map import frozen_of
from dynsys.engine.tracing.trace import Trace
from dynsys.model.values import span
from dynsys.searches.cycles.refine import eigenvalues, stability_of

LEAST_BUDGET = 1_000_000


def check_orbits(result: xr.Dataset, traced: Trace) -> Iterator[Check]:
    whole, frozen, count = traced.autonomous, frozen_of(traced), result.sizes["orbit"]
    yield limit_is_noted(result, traced, whole.period)
    sought, columns = (
        int(result["searched_period"]),
        {str(k): v.values for k, v in result.data_vars.items()},
    )
    states = [columns[name].reshape(count, sought, -1) for name in state_names(result) if count]
    points = np.concatenate(states, axis=2) if count else np.empty((0, sought, traced.size))
    w = w_on_cycles(whole, frozen, points) if traced.loss else None
    proofs = []
    for i in np.flatnonzero(columns["proved"]):
        orbit = {
            name: values[i]
            for name, values in columns.items()
            if result[name].dims[:1] == ("orbit",)
        }
        period = int(orbit["period"])
        box = Box(orbit["box_centre"].astype(str).tolist(), orbit["box_radius"])
        proofs.append(
            proof := prove_cycle(whole, box, period, frozen)
            if period > 0 and sought % period == 0
            else Proof("no such period")
        )
        holds = not proof.reason and _is_as_stated(orbit, proof, points[i])
        holds = holds and (w is None or is_same(orbit["w"], w[i], 1e-9))
        claim = f"orbit {i} exists where stated, with prime period {period}"
        if orbit["stability_proved"]:
            claim += ", and is attracting" if orbit["stable"] else ", and is not attracting"
        yield Check(claim + ("; w < 2 on it" if orbit["subcritical_proved"] else ""), holds)
    has_flags = columns["stability_proved"] | columns["subcritical_proved"]
    yield Check(
        "nothing is proved of an orbit that is not", not has_flags[~columns["proved"]].any()
    )
    yield Check("no orbit is listed twice", _are_distinct(proofs))
    if result.get("complete"):
        yield Check(
            "no other orbit has a point in the box",
            len(proofs) == count and _is_complete(result, whole, proofs),
        )


def _is_as_stated(orbit: dict[str, np.ndarray], proof: Proof, points: np.ndarray) -> bool:
    assert proof.enclosures is not None
    laps = len(points) // len(proof.enclosures)
    middles = np.tile(np.array(proof.enclosures, float), (laps, 1))
    radii = np.tile([[float(z.rad()) for z in node] for node in proof.enclosures], (laps, 1))
    size = abs(middles).max() or 1
    # A loose box proves that an orbit exists, but not that it is where the result says.
    is_there = (abs(points - middles) + radii <= 1e-14 * abs(middles) + 1e-17 * size).all()
    multipliers = eigenvalues(proof.monodromy)
    # Those of equal modulus may come in any order.
    are_near = np.isclose(orbit["multiplier"][:, None], multipliers, rtol=1e-6, atol=1e-6)
    return bool(
        is_there
        and np.allclose(abs(orbit["multiplier"]), abs(multipliers), rtol=1e-6, atol=1e-6)
        and are_near.any(axis=0).all()
        and are_near.any(axis=1).all()
        and orbit["stability"] == stability_of(orbit["multiplier"])
        and orbit["stable"]
        == (proof.stable if orbit["stability_proved"] else orbit["stability"] == "attracting")
        and (proof.subcritical or not orbit["subcritical_proved"])
        and not orbit["reason"]
    )


def _are_distinct(proofs: list[Proof]) -> bool:
    """Whether no two enclosures overlap. Only those with nearly the same weighted sum can."""
    nodes = [node for proof in proofs for node in proof.enclosures or []]
    if not nodes:
        return True
    middles, weights = np.array(nodes, float), np.linspace(1, math.e, len(nodes[0]))
    order = np.argsort(middles @ weights)
    keys = (middles @ weights)[order]
    ends = np.searchsorted(keys, keys + 1e-13 * (abs(middles) @ weights).max() + 1e-16, "right")
    return not any(
        all(map(arb.overlaps, nodes[order[i]], nodes[order[j]]))
        for i, end in enumerate(ends)
        for j in range(i + 1, end)
    )


def _is_complete(result: xr.Dataset, whole: Trace, proofs: list[Proof]) -> bool:
    region = result["box"].values
    asked = json.loads(result.attrs["options"])["box"].values()
    ends = {tuple(floats(span(value, "the box"))) for value in asked}
    budget = max(LEAST_BUDGET, 2 * int(result["boxes_examined"]))
    return (
        ends == set(map(tuple, region))
        and not result.sizes["part"]
        and all(touches(proof, region) for proof in proofs)
        and not len(remainder(whole, region, int(result["searched_period"]), proofs, budget).boxes)
    )
