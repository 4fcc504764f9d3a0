"""Periodic orbits: found by Newton from many starts, then proved."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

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
from dynsys.checks.completeness import remainder
from dynsys.checks.cycles import Proof, prove_cycle
from dynsys.engine.arithmetic.wide_arrays import floats
from dynsys.engine.frozen.frozen_map import Frozen, frozen_or_none
from dynsys.engine.frozen.step_maps import maps_of, unclipped
from dynsys.engine.kernels.newton import Starts
from dynsys.engine.runs.sharpness import normalised, spectrum
from dynsys.engine.tracing import cross_check
from dynsys.engine.tracing.batches import batched, batched_hessian
from dynsys.engine.tracing.trace import Trace
from dynsys.engine.tracing.tracer import trace
from dynsys.model.analysis import Finding, analysis, observed, proved
from dynsys.model.errors import InputError, NotApplicable
from dynsys.model.system import System
from dynsys.model.values import whole
from dynsys.searches.cycles.census import MOST_CYCLES, Census
from dynsys.searches.cycles.refine import MARGINAL, Cycle, stability_of
from dynsys.searches.cycles.seeds import Seeds, read_box

MAX_PERIOD = 200
MAX_SEARCHED, MAX_GUESSED = 40, 200  # entries of the state, without a guess and with one
LISTED = 6  # orbits that the summary describes one by one
LATE = 10**6  # about the t at which a limit's cycles are compared with the user's function
SOME_TIMES = (7, 2, 30, 1000)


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
    traced, frozen = census.seeds.traced, frozen_or_none(system)

    @functools.cache
    def proof(index: int) -> Proof:
        if prove or exhaustive:
            return _prove(traced, frozen, census.cycles[index])
        return Proof("no proof was asked for")

    def listing() -> list[int]:
        found = [
            i for i, cycle in enumerate(census.cycles) if region is None or _touches(cycle, region)
        ]
        return sorted(found, key=lambda i: (census.cycles[i].period, *-census.cycles[i].points[0]))

    extra = {}
    if exhaustive:
        extra = _exhaust(
            census, lambda: list(map(proof, listing())), period, whole(budget, "budget")
        )
    listed = listing()
    cycles, proofs = [census.cycles[i] for i in listed], list(map(proof, listed))
    if cycles:
        nodes = np.concatenate([cycle.points for cycle in cycles])
        cross_check.check(system, trace(system), nodes, [LATE * traced.period + 1] * len(nodes))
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
            "graph": graph_attribute(system),
        },
    )
    decided = np.array([proof.stable for proof in proofs], float)
    result["stable"].values = np.where(np.isnan(decided), result["stable"].values, decided > 0)
    laps = [np.tile(_points(c, p), (period // c.period, 1)) for c, p in zip(cycles, proofs)]
    points = np.reshape(laps, (len(cycles), period, len(system.state)))
    if system.is_optimizer:
        result["w"] = described(W, w_on_cycles(traced, frozen, points), ("orbit", "step"))
    add_states(result, system, points, ("orbit", "step"))
    return note_limit(result, system)


def _points(cycle: Cycle, proof: Proof) -> np.ndarray:
    """A point within rounding of a circle's seam goes on the side where it was proved to be."""
    proved = np.array(proof.enclosures or cycle.points, float)
    return np.where(abs(proved - cycle.points) > 1e-9 * cycle.scale, proved, cycle.points)


def find_cycles(
    system: System,
    period: int,
    region: np.ndarray | None = None,
    guess: Mapping[str, Any] | None = None,
    starts: int | None = None,
    most: int = MOST_CYCLES,
) -> Census:
    """A census of the cycles whose period divides `period`, or of the one nearest to `guess`."""
    size = trace(system).size
    if size > (MAX_SEARCHED if guess is None else MAX_GUESSED):
        raise NotApplicable(
            f"the state has {size} entries; cycles are sought in at most {MAX_SEARCHED}, "
            f"or {MAX_GUESSED} from a guess"
        )
    census = Census(Seeds(system, trace(system).autonomous, region), most=most)
    if guess is None:
        census.search(period, starts)
        return _without_false_rest(census)
    start = census.seeds.around(floats(system.starting_at(guess).state)[None], period)
    # From a rough guess the first steps may lead away: then try constant nodes, or let it settle.
    for burn_in in (0, -1, 10 * period, 1000 * period):
        if not census.cycles:
            census.try_starts(Starts(start.nodes, start.scales, np.array([burn_in])))
    return _without_false_rest(census)


def _without_false_rest(census: Census) -> Census:
    """Where a schedule dies out, its limit leaves whole families of points at rest.

    Of those, only the points at which the rule rests at finite t too are fixed points.
    """
    seeds, traced = census.seeds, trace(census.seeds.system)
    doubtful = [cycle.degenerate and cycle.period == 1 for cycle in census.cycles]
    if not (traced.timed and any(doubtful)):
        return census
    finite = Census(Seeds(seeds.system, traced.at_time(SOME_TIMES[0]), seeds.box), most=census.most)
    finite.search(1)
    step, kept = batched(traced.program, traced.values), Census(seeds, most=census.most)
    doubtful = [True] * len(finite.cycles) + doubtful
    for cycle, hits, is_doubtful in zip(
        finite.cycles + census.cycles, finite.hits + census.hits, doubtful
    ):
        images = step(np.array([[*cycle.points[0], t] for t in SOME_TIMES]))[:, : seeds.size]
        is_true = not is_doubtful or (abs(images - cycle.points[0]) <= 1e-13 * cycle.scale).all()
        if is_true and (index := kept.add(cycle.points, cycle.scale)) >= 0:
            kept.hits[index] += hits
    kept.starts, kept.saturated = census.starts + finite.starts, census.saturated
    return kept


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


def w_on_cycles(traced: Trace, frozen: Frozen | None, points: np.ndarray) -> np.ndarray:
    """w at each point of an array of (cycle, step, state), using the p of the step before."""
    assert traced.loss is not None
    rows = np.roll(points, 1, axis=1).reshape(-1, traced.size)
    before = np.column_stack([rows, np.full(len(rows), LATE * traced.period + 1)])
    p = batched(traced.program, traced.values)(before)[:, traced.size :]
    x, maps = points.reshape(-1, traced.size)[:, : traced.loss.inputs], maps_of(frozen)
    w = normalised(
        spectrum(batched_hessian(traced.loss, traced.values), x, p, maps)[0][:, -1], maps
    )
    if frozen is not None and frozen.is_local:
        w[~unclipped(traced, before)] = np.nan
    return w.reshape(points.shape[:2])


def _touches(cycle: Cycle, region: np.ndarray) -> bool:
    return bool(((cycle.points >= region[:, 0]) & (cycle.points <= region[:, 1])).all(axis=1).any())


def _prove(traced: Trace, frozen: Frozen | None, cycle: Cycle) -> Proof:
    if (abs(cycle.multipliers - 1) < MARGINAL).any():
        return Proof("a multiplier is 1, as on a family of orbits or at a bifurcation")
    return (
        Proof(cycle.obstacle)
        if cycle.obstacle
        else prove_cycle(traced, cycle.box, cycle.period, frozen)
    )


def _describe_proofs(
    cycles: Sequence[Cycle], proofs: Sequence[Proof], size: int
) -> dict[str, xr.Variable]:
    def flags(description: str, values: list[bool]) -> xr.Variable:
        return described(description, np.array(values, bool), "orbit")

    boxes, dims = [cycle.box for cycle in cycles], ("orbit", "entry")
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


def _exhaust(
    census: Census, proofs: Callable[[], list[Proof]], period: int, budget: int
) -> dict[str, xr.Variable]:
    region, traced = census.seeds.box, census.seeds.traced
    assert region is not None
    if not traced.linearised.exact:
        raise NotApplicable("the rule rounds a constant, so nothing can be proved of it")
    left = remainder(traced, region, period, proofs(), budget)
    if len(left.missed):
        census.try_starts(census.seeds.around(left.missed.mean(axis=2), period))
        left = remainder(traced, region, period, proofs(), budget)
    undecided = left.boxes
    return {
        "complete": described(
            "whether it is proved that no other such cycle has a point in the box",
            not len(undecided) and not any(proof.reason for proof in proofs()),
        ),
        "box": described("the box that was searched: (low, high)", region, ("entry", "end")),
        "boxes_examined": described("parts of the box that were examined", left.examined),
        "undecided": described(
            "parts that may hold other cycles: (low, high)", undecided, ("part", "entry", "end")
        ),
    }


def describe_cycle(cycle: xr.Dataset, multiplier: str = "multiplier") -> str:
    values = cycle[multiplier].values
    if np.isnan(values).any():
        return "No multipliers were found, since the map is not smooth there"
    # A cycle is known to some 50 digits, so a multiplier of 0 comes out as that small a number.
    values = np.where(abs(values) < 1e-45 * min(1, abs(values).max()), 0, values)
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
        if (abs(result["multiplier"] - 1) < MARGINAL).any():
            state = "one with a multiplier of 1 may stand for a whole family"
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
    if (
        orbit["stability_proved"] and orbit["stability"] == "marginal"
    ):  # nearer to 1 than floats show
        kind = "An attracting" if orbit["stable"] else "A marginal or unstable"
    sentence = (
        f"{kind} {cycle_name(period)} {at_or_through(period)} {name} = "
        f"{describe_point(orbit[name][0])}"
    )
    if has_w(orbit) and orbit["w"].notnull().all():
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
