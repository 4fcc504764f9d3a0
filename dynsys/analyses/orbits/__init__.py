"""Periodic orbits: found by Newton from many starts, then proved."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from dynsys.toolkit import (
    Cycles,
    System,
    Table,
    W,
    add_graph,
    add_states,
    analysis,
    cycle_w,
    describe_cycles,
    described,
    find_cycles,
    note_limit,
    note_preconditioner,
    table_by,
    texts,
    whole,
)

from . import checker, picture, sentences


@analysis
def orbits(
    system: System,
    *,
    period: int = 4,
    box: Mapping[str, Any] | None = None,
    guess: Mapping[str, Any] | None = None,
    starts: int | None = None,
    prove: bool = True,
    exhaustive: bool = False,
    budget: int | None = None,
) -> xr.Dataset:
    """The cycles whose prime period divides `period`, each once, with multipliers and proofs.

    Args:
        system: What `dynsys.system` returned.
        period: The prime periods that are sought divide this.
        box: Keep only cycles with a point in these intervals, given by state.
        guess: Look only near this state.
        starts: The most starts of Newton's method for each period.
        prove: Whether to try a proof of each cycle.
        exhaustive: Try to prove that the box holds no other cycle.
        budget: The most parts of the box that this examines. By default it is a million, or
            fewer for a large rule or a long period. Giving it implies `exhaustive`.

    Examples:
        >>> found = dynsys.orbits(dynsys.system("henon"), period=2)
        >>> found.period.values.tolist(), bool(found.proved.all())
        ([1, 1, 2], True)
    """
    period = whole(period, "period")
    found = find_cycles(
        system,
        period,
        box=box,
        guess=guess,
        starts=starts,
        prove=prove,
        exhaustive=bool(exhaustive),
        budget=budget,
    )
    result = xr.Dataset(
        {
            **describe_cycles(found, "orbit"),
            **_describe_proofs(found),
            "hits": described("how many starts led to it", found.hits, "orbit"),
            "searched_period": described("the prime periods sought divide this", period),
            "starts": described("Newton starts tried", found.starts),
            "saturated": described("whether new orbits had stopped appearing", found.saturated),
            "saturation": described(
                "1 − the share of successful starts that led to an orbit hit only once",
                found.saturation,
            ),
            **_describe_completeness(found),
        },
        {"orbit": np.arange(len(found.cycles)), "step": np.arange(period)},
        {"arithmetic": "float64 search, refined in 80 digits or more"},
    )
    if system.is_optimizer:
        result["w"] = described(W, cycle_w(system, found.points), ("orbit", "step"))
        if result["w"].count():
            note_preconditioner(result, system)
    add_states(result, system, found.points, ("orbit", "step"))
    add_graph(result, system)
    return note_limit(result, system)


def _describe_proofs(found: Cycles) -> dict[str, xr.Variable]:
    def flags(description: str, values: list[bool]) -> xr.Variable:
        return described(description, np.array(values, bool), "orbit")

    proofs = found.proofs
    size = found.points.shape[-1]
    boxes = [cycle.box for cycle in found.cycles]
    dims = ("orbit", "entry")
    return {
        "proved": flags(
            "whether it is proved to exist, alone in its box, with this prime period",
            [not p.reason for p in proofs],
        ),
        "reason": texts("why it is not proved", [p.reason for p in proofs], "orbit"),
        "stability_proved": flags(
            "whether `stable` is proved", [p.stable is not None for p in proofs]
        ),
        "subcritical_proved": flags(
            "whether w < 2 is proved at every step", [bool(p.subcritical) for p in proofs]
        ),
        "box_centre": texts(
            "the first point, as decimal text",
            np.reshape([b.centre for b in boxes], (-1, size)),
            dims,
        ),
        "box_radius": described(
            "half the sides of the box", np.reshape([b.radius for b in boxes], (-1, size)), dims
        ),
    }


def _describe_completeness(found: Cycles) -> dict[str, xr.Variable]:
    if found.completeness is None:
        return {}
    is_proved, box, examined, undecided = found.completeness
    return {
        "complete": described(
            "whether it is proved that no other such cycle has a point in the box", is_proved
        ),
        "box": described("the box that was searched: (low, high)", box, ("entry", "end")),
        "boxes_examined": described("parts of the box that were examined", examined),
        "undecided": described(
            "parts that may hold other cycles: (low, high)", undecided, ("part", "entry", "end")
        ),
    }


@orbits.table
def _orbits(result: xr.Dataset) -> Table:
    return table_by(result, "orbit", without=orbits.evidence)


@orbits.key_values
def _periods(result: xr.Dataset) -> dict[str, object]:
    return {"orbit count": result.sizes["orbit"], "period": result["period"]}


orbits.evidence = ("box_centre", "box_radius", "undecided")
orbits.summary(sentences.summary)
orbits.overview(sentences.attractor_in_brief)
orbits.overview(sentences.census_in_brief, priority=0)
orbits.panels(picture.panels)
orbits.checker(checker.check, when=checker.claims_a_proof)
