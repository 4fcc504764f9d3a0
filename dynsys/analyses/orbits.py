"""Periodic orbits: found by Newton from many starts, then proved."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from dynsys.analyses.cycles.census import Census
from dynsys.analyses.cycles.exhaustive import branch_and_prune
from dynsys.analyses.cycles.proof import Box, Proof, Prover
from dynsys.analyses.cycles.refine import MARGINAL, Cycle, stability_of
from dynsys.analyses.cycles.seeds import Seeds, read_box
from dynsys.analyses.datasets import (
    W,
    add_states,
    at_or_through,
    caveats,
    cycle_name,
    described,
    graph_attribute,
    has_w,
    note_limit,
    number,
    plural,
    state_names,
    texts,
)
from dynsys.engine.batches import batched
from dynsys.engine.frozen import EDGE, frozen_or_none
from dynsys.engine.newton import Starts
from dynsys.engine.numbers import floats
from dynsys.engine.sharpness import shift_and_threshold, spectrum
from dynsys.engine.symbols import symbols
from dynsys.engine.trace import trace
from dynsys.model.analysis import Finding, analysis, observed, proved
from dynsys.model.errors import InputError, NotApplicable
from dynsys.model.system import System
from dynsys.model.values import whole

MAX_PERIOD = 200
MAX_SEARCHED, MAX_GUESSED = 40, 200  # entries of the state, without a guess and with one
LISTED = 6  # orbits that the summary describes one by one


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
    budget: int = 1_000_000,
) -> xr.Dataset:
    """The cycles whose prime period divides `period`, each once, with multipliers and proofs.

    `box` keeps those with a point in it, and `guess` looks only near one state. `starts` limits
    the search for each period. `exhaustive` tries to prove that the box holds no other cycle,
    examining at most `budget` parts of it.
    """
    period = whole(period, "period", most=MAX_PERIOD)
    region = None if box is None else read_box(system, box)
    if exhaustive and (region is None or not np.isfinite(region).all()):
        raise InputError(
            f"an exhaustive search needs a box for every state: {', '.join(system.start)}"
        )
    census = find_cycles(
        system, period, region, guess, None if starts is None else whole(starts, "starts")
    )
    prover = Prover(census.seeds.traced, frozen_or_none(system))
    extra = _exhaust(census, prover, period, whole(budget, "budget")) if exhaustive else {}
    listed = [
        i for i, cycle in enumerate(census.cycles) if region is None or _touches(cycle, region)
    ]
    listed.sort(key=lambda i: (census.cycles[i].period, *-census.cycles[i].points[0]))
    cycles = [census.cycles[i] for i in listed]
    proofs = [
        _prove(prover, cycle) if prove or exhaustive else Proof("no proof was asked for")
        for cycle in cycles
    ]
    result = xr.Dataset(
        {
            **describe_cycles(cycles, len(system.state), "orbit"),
            **_describe_proofs(cycles, proofs, len(system.state)),
            "hits": described(
                "how many starts led to it", np.array(census.hits, int)[listed], "orbit"
            ),
            "searched_period": described("the prime periods sought divide this", period),
            "starts": described("Newton starts tried", census.starts),
            "saturated": described(
                "whether new orbits had stopped appearing", census.saturated and guess is None
            ),
            "saturation": described(
                "1 − the share of successful starts that led to an orbit hit only once",
                1 - census.hits.count(1) / max(sum(census.hits), 1),
            ),
            **extra,
        },
        {"orbit": np.arange(len(cycles)), "step": np.arange(period)},
        {
            "arithmetic": "float64 search, refined in 80 digits or more",
            "graph": graph_attribute(system, prover.frozen is not None),
        },
    )
    decided = np.array([proof.stable for proof in proofs], float)
    result["stable"].values = np.where(np.isnan(decided), result["stable"].values, decided > 0)
    points = np.array([np.tile(c.points, (period // c.period, 1)) for c in cycles]).reshape(
        -1, period, len(system.state)
    )
    if system.is_optimizer:
        result["w"] = described(W, w_on_cycles(system, points), ("orbit", "step"))
    add_states(result, system, points, ("orbit", "step"))
    return note_limit(result, system)


def find_cycles(
    system: System,
    period: int,
    region: np.ndarray | None = None,
    guess: Mapping[str, Any] | None = None,
    starts: int | None = None,
) -> Census:
    """A census of the cycles whose period divides `period`, or of the one nearest to `guess`."""
    size = trace(system).size
    if size > (MAX_SEARCHED if guess is None else MAX_GUESSED):
        raise NotApplicable(
            f"the state has {size} entries; cycles are sought in at most {MAX_SEARCHED}, "
            f"or {MAX_GUESSED} from a guess"
        )
    census = Census(Seeds(system, region))
    if guess is None:
        census.search(period, starts)
        return census
    start = census.seeds.around(floats(system.starting_at(guess).state)[None], period)
    # From a rough guess the first steps may lead away: then try constant nodes, or let it settle.
    for burn_in in (0, -1, 10 * period, 1000 * period):
        if not census.cycles:
            census.try_starts(Starts(start.nodes, start.scales, np.array([burn_in])))
    return census


def describe_cycles(cycles: Sequence[Cycle], size: int, dim: str) -> dict[str, xr.Variable]:
    kinds = [stability_of(cycle.multipliers) for cycle in cycles]
    multipliers = np.array([cycle.multipliers for cycle in cycles], complex).reshape(-1, size)
    return {
        "period": described("prime period", np.array([c.period for c in cycles], int), dim),
        "stable": described(
            "whether every multiplier is inside the unit circle",
            np.array(kinds, str) == "attracting",
            dim,
        ),
        "stability": texts(
            "attracting, saddle, repelling, marginal, or unknown at a kink", kinds, dim
        ),
        "multiplier": described(
            "eigenvalues of the Jacobian over one prime period", multipliers, (dim, "mode")
        ),
        "residual": described(
            "the greatest |F(z) − next z| after refinement",
            np.array([c.residual for c in cycles]),
            dim,
        ),
    }


def w_on_cycles(system: System, points: np.ndarray) -> np.ndarray:
    """w at each point of an array of (cycle, step, state), using the p of the step before."""
    traced = trace(system).autonomous
    z, parameters = symbols(traced.size), symbols(len(traced.values))
    divisor = batched(z, parameters, traced.values, traced.step(z, 0, parameters)[1])
    p = divisor(np.roll(points, 1, axis=1).reshape(-1, traced.size))
    top = spectrum(system, points.reshape(-1, traced.size)[:, : system.dimension], p)[0][:, -1]
    return top.reshape(points.shape[:2]) * EDGE / shift_and_threshold(system)[1]


def _touches(cycle: Cycle, region: np.ndarray) -> bool:
    return bool(((cycle.points >= region[:, 0]) & (cycle.points <= region[:, 1])).all(axis=1).any())


def _prove(prover: Prover, cycle: Cycle) -> Proof:
    if (abs(cycle.multipliers - 1) < MARGINAL).any():
        return Proof("a multiplier is 1, so it is one of a family of orbits or at a bifurcation")
    return Proof(cycle.obstacle) if cycle.obstacle else prover(Box.around(cycle), cycle.period)


def _describe_proofs(
    cycles: Sequence[Cycle], proofs: Sequence[Proof], size: int
) -> dict[str, xr.Variable]:
    def flags(description: str, values: list[bool]) -> xr.Variable:
        return described(description, np.array(values, bool), "orbit")

    boxes, dims = [Box.around(cycle) for cycle in cycles], ("orbit", "entry")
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


def _exhaust(census: Census, prover: Prover, period: int, budget: int) -> dict[str, xr.Variable]:
    region, traced = census.seeds.box, census.seeds.traced
    assert region is not None
    if not traced.linearised.exact:
        raise NotApplicable("the rule rounds a constant, so nothing can be proved of it")
    partition = branch_and_prune(traced, region, period, budget)

    def unclaimed(boxes: np.ndarray) -> np.ndarray:
        """The boxes whose one periodic point is not a proved point of the census."""
        proofs = [_prove(prover, cycle) for cycle in census.cycles]
        nodes = [node for proof in proofs for node in proof.enclosures or []]
        ends = np.array([[(z.lower(), z.upper()) for z in node] for node in nodes], float).reshape(
            -1, *region.shape
        )
        inside = ((ends[..., 0] > box[:, 0]) & (ends[..., 1] < box[:, 1]) for box in boxes)
        return boxes[[not found.all(axis=1).any() for found in inside]]

    if len(missed := unclaimed(partition.unique)):
        census.try_starts(census.seeds.around(missed.mean(axis=2), period))
        missed = unclaimed(missed)
    undecided = np.concatenate([partition.undecided, missed])
    return {
        "complete": described(
            "whether it is proved that no other such cycle has a point in the box",
            not len(undecided),
        ),
        "boxes_examined": described("parts of the box that were examined", partition.examined),
        "undecided": described(
            "parts that may hold other cycles: (low, high)", undecided, ("part", "entry", "end")
        ),
    }


def describe_cycle(cycle: xr.Dataset, multiplier: str = "multiplier") -> str:
    values = cycle[multiplier].values
    if np.isnan(values).any():
        return "The map has no derivative there"
    shown = [number(value) for value in values if value.imag >= 0]
    return f"Multiplier{'s' * (len(values) > 1)} {', '.join(shown[:4])}{', …' * (len(shown) > 4)}"


def describe_point(values: xr.DataArray) -> str:
    entries = [number(value, 9) for value in np.ravel(values)]
    return (
        entries[0]
        if len(entries) == 1
        else f"({', '.join(entries[:4])}{', …' * (len(entries) > 4)})"
    )


@orbits.summary
def _summary(result: xr.Dataset) -> Iterator[Finding | str]:
    yield from caveats(result)
    count, sought = result.sizes["orbit"], f"of period dividing {int(result['searched_period'])}"
    found = f"{plural(count, 'orbit')} {sought}" if count else f"No orbit {sought}"
    if result.get("complete"):
        yield proved(
            f"{found} {'have' if count > 1 else 'has'} a point in the box, and no other does."
        )
    else:
        state = (
            "new ones had stopped appearing" if result["saturated"] else "there may well be more"
        )
        yield observed(f"{found} found from {plural(result['starts'], 'start')}; {state}.")
    if "complete" in result and not result["complete"]:
        yield (
            f"The list is not proved complete: {plural(result.sizes['part'], 'part')} of the box "
            "stayed undecided."
        )
    if count > LISTED:
        periods, counts = np.unique(result["period"], return_counts=True)
        yield observed(
            "By prime period: "
            + ", ".join(f"{n:,} of period {p}" for p, n in zip(periods, counts))
            + "."
        )
        if result["proved"].any():
            yield proved(
                f"{int(result['proved'].sum()):,} of them exist with the prime period given."
            )
    for index in np.flatnonzero(result["stable"].values | (count <= LISTED))[:LISTED]:
        yield _one_orbit(result.isel(orbit=index), state_names(result)[0])


def _one_orbit(orbit: xr.Dataset, name: str) -> Finding:
    period = int(orbit["period"])
    kind = {"attracting": "An attracting", "marginal": "A marginal", "unknown": "A"}.get(
        orbit["stability"].item(), "An unstable"
    )
    sentence = (
        f"{kind} {cycle_name(period)} {at_or_through(period)} {name} = "
        f"{describe_point(orbit[name][0])}"
    )
    if has_w(orbit):
        low, high = number(orbit["w"].min()), number(orbit["w"].max())
        sentence += f", with w = {low}" if low == high else f", with w from {low} to {high}"
        sentence += ", below the edge" if orbit["subcritical_proved"] else ""
    sentence += f". {describe_cycle(orbit)}."
    if not orbit["proved"]:
        return observed(f"{sentence} Not proved: {orbit['reason'].item()}.")
    return proved(
        sentence
        if orbit["stability_proved"]
        else f"{sentence} Its stability is observed, not proved."
    )
