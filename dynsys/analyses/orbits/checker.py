"""Rechecking the claims of an `orbits` result."""

import json
from collections.abc import Iterator

import numpy as np
import xarray as xr

from dynsys.toolkit import (
    Check,
    Proof,
    Trace,
    are_distinct,
    check_cycle,
    cycle_w,
    is_complete,
    is_same,
    limit_is_noted,
    progress,
    span,
    stability_of,
    state_names,
)

LEAST_BUDGET = 1_000_000
FLAGS = ("proved", "stability_proved", "subcritical_proved", "complete")
Orbit = dict[str, np.ndarray]  # one orbit's value of each variable


def claims_a_proof(result: xr.Dataset) -> bool:
    return any(result[name].any() for name in FLAGS if name in result)


def check(result: xr.Dataset, graph: Trace) -> Iterator[Check]:
    yield limit_is_noted(result, graph)
    count = result.sizes["orbit"]
    sought = int(result["searched_period"])
    columns = {str(k): v.values for k, v in result.data_vars.items() if v.dims[:1] == ("orbit",)}
    points = np.empty((0, sought, graph.size))
    if count:
        states = [columns[name].reshape(count, sought, -1) for name in state_names(result)]
        points = np.concatenate(states, axis=2)
    w = cycle_w(graph, points) if graph.loss else None

    proofs = []
    checks = []
    claimed = np.flatnonzero(columns["proved"]).tolist()
    with progress("orbits", len(claimed)) as advance:
        for i in claimed:
            orbit = {name: values[i] for name, values in columns.items()}
            proof = _proof(graph, orbit, sought)
            proofs.append(proof)
            holds = not proof.reason and proof.is_at(points[i]) and _is_as_stated(orbit, proof)
            holds = holds and (w is None or is_same(orbit["w"], w[i], 1e-9))
            checks.append(Check(_claim(i, orbit), holds))
            advance(1)
    yield from checks

    has_flags = columns["stability_proved"] | columns["subcritical_proved"]
    yield Check(
        "nothing is proved of an orbit that is not", not has_flags[~columns["proved"]].any()
    )
    yield Check("no orbit is listed twice", are_distinct(proofs))
    if result.get("complete"):
        holds = len(proofs) == count and _is_whole_box(result, graph, proofs)
        yield Check("no other orbit has a point in the box", holds)


def _proof(graph: Trace, orbit: Orbit, sought: int) -> Proof:
    period = int(orbit["period"])
    if period <= 0 or sought % period:
        return Proof("no such period")
    centre = orbit["box_centre"].astype(str).tolist()
    return check_cycle(graph, centre, orbit["box_radius"].tolist(), period)


def _claim(index: int, orbit: Orbit) -> str:
    claim = f"orbit {index} exists where stated, with prime period {int(orbit['period'])}"
    if orbit["stability_proved"]:
        claim += ", and is attracting" if orbit["stable"] else ", and is not attracting"
    return f"{claim}; w < 2 on it" if orbit["subcritical_proved"] else claim


def _is_as_stated(orbit: Orbit, proof: Proof) -> bool:
    is_stable = proof.stable if orbit["stability_proved"] else orbit["stability"] == "attracting"
    return bool(
        proof.has_multipliers(orbit["multiplier"])
        and orbit["stability"] == stability_of(orbit["multiplier"])
        and orbit["stable"] == is_stable
        and (proof.subcritical or not orbit["subcritical_proved"])
        and not orbit["reason"]
    )


def _is_whole_box(result: xr.Dataset, graph: Trace, proofs: list[Proof]) -> bool:
    box = result["box"].values
    period = int(result["searched_period"])
    asked = json.loads(result.attrs["options"])["box"].values()
    ends = {tuple(map(float, span(value, "the box"))) for value in asked}
    budget = max(LEAST_BUDGET, 2 * int(result["boxes_examined"]))
    is_the_box = ends == set(map(tuple, box)) and not result.sizes["part"]
    return is_the_box and is_complete(graph, box, period, proofs, budget)
