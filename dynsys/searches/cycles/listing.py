"""The cycles of a system, each once, with what is proved of them."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dynsys.checks.completeness import default_budget, remainder
from dynsys.checks.cycles import Proof, prove_cycle
from dynsys.engine.arithmetic.multipliers import MARGINAL
from dynsys.engine.frozen.frozen_map import Frozen, frozen_or_none
from dynsys.engine.frozen.step_maps import maps_of, unclipped
from dynsys.engine.kernels.batches import batched, batched_hessian
from dynsys.engine.tracing import cross_check
from dynsys.engine.tracing.layout import Layout
from dynsys.engine.tracing.schedules import LATE
from dynsys.engine.tracing.trace import Trace
from dynsys.engine.tracing.tracer import trace
from dynsys.model.errors import InputError, NotApplicable
from dynsys.model.system import System
from dynsys.model.values import whole
from dynsys.progress import progress, stage
from dynsys.searches.cycles.census import MOST_CYCLES, Census, census_of
from dynsys.searches.cycles.refine import Cycle
from dynsys.searches.cycles.seeds import read_box

MAX_PERIOD = 200


class Completeness(NamedTuple):
    """What an exhaustive search found."""

    is_proved: bool  # whether no other cycle has a point in the box
    box: np.ndarray  # (entry, low or high)
    examined: int
    undecided: np.ndarray  # (part, entry, low or high)


@dataclass(frozen=True)
class Cycles:
    """What `find_cycles` found, by period and then by decreasing first point.

    Attributes:
        cycles: Each has a `period`, `points`, `multipliers`, a `residual` and a `box`.
        proofs: For each, `reason` is empty if it is proved to exist. `stable` and `subcritical`
            are None where neither answer is proved.
        points: By (cycle, step, entry), with shorter cycles repeated to fill the period.
        hits: How many starts led to each.
        starts: How many were tried.
        saturated: Whether new cycles had stopped appearing.
        saturation: 1 − the share of successful starts that led to a cycle hit only once.
        completeness: What the exhaustive search found, if one was made.
        stride: How many of the rule's steps one step of a cycle is: a schedule's period, or 1.
    """

    cycles: list[Cycle]
    proofs: list[Proof]
    points: np.ndarray
    hits: np.ndarray
    starts: int
    saturated: bool
    saturation: float
    completeness: Completeness | None
    stride: int


@stage("finding cycles")
def find_cycles(
    system: System,
    period: int,
    *,
    box: Mapping[str, Any] | None = None,
    guess: Mapping[str, Any] | None = None,
    starts: int | None = None,
    most: int = MOST_CYCLES,
    prove: bool = False,
    exhaustive: bool = False,
    budget: int | None = None,
) -> Cycles:
    """The cycles whose prime period divides `period`, each once.

    Args:
        system: What `dynsys.system` returned.
        period: The prime periods that are sought divide this.
        box: Keep only cycles with a point in these intervals, given by state.
        guess: Look only near this state.
        starts: The most starts of Newton's method for each period.
        most: Stop looking once this many cycles are known.
        prove: Whether to try a proof of each cycle.
        exhaustive: Try to prove that the box holds no other cycle. It must bound every state.
        budget: The most parts of the box that this examines. Giving it implies `exhaustive`.

    Examples:
        >>> from dynsys.toolkit import find_cycles
        >>> found = find_cycles(dynsys.system("henon"), 1, prove=True)
        >>> found.points[:, 0, 0].round(4).tolist(), [proof.reason for proof in found.proofs]
        ([0.6314, -1.1314], ['', ''])
    """
    period = whole(period, "period", most=MAX_PERIOD)
    region = None if box is None else read_box(system, box)
    budget = None if budget is None else whole(budget, "budget")
    exhaustive = exhaustive or budget is not None
    if exhaustive and (region is None or not np.isfinite(region).all()):
        raise InputError(
            f"an exhaustive search needs a box for every state: {', '.join(system.start)}"
            + ("; `budget` is for such a search, and `starts` limits any other" if budget else "")
        )
    starts = None if starts is None else whole(starts, "starts")
    census = census_of(system, period, region, guess, starts, most)
    traced = census.seeds.traced

    @functools.cache
    def proof(index: int) -> Proof:
        if prove or exhaustive:
            return _prove(traced, frozen_or_none(system), census.cycles[index])
        return Proof("no proof was asked for")

    def listing() -> list[int]:
        known = census.cycles
        found = [i for i, cycle in enumerate(known) if region is None or _touches(cycle, region)]
        return sorted(found, key=lambda i: (known[i].period, *-known[i].points[0]))

    def listed_proofs() -> list[Proof]:
        listed = listing()
        proofs = []
        with progress("proofs", len(listed)) as advance:
            for index in listed:
                proofs.append(proof(index))
                advance(1)
        return proofs

    completeness = None
    if exhaustive:
        completeness = _exhaust(census, listed_proofs, period, budget)
    listed = listing()
    cycles = [census.cycles[i] for i in listed]
    proofs = listed_proofs()
    if cycles:
        nodes = np.concatenate([cycle.points for cycle in cycles])
        cross_check.check(system, trace(system), nodes, [LATE * traced.period + 1] * len(nodes))
    laps = [np.tile(_points(c, p), (period // c.period, 1)) for c, p in zip(cycles, proofs)]
    return Cycles(
        cycles,
        proofs,
        np.reshape(laps, (len(cycles), period, traced.size)),
        np.array(census.hits, int)[listed],
        census.starts,
        census.saturated and guess is None,
        1 - census.hits.count(1) / max(sum(census.hits), 1),
        completeness,
        traced.period,
    )


def _exhaust(
    census: Census, proofs: Callable[[], list[Proof]], period: int, budget: int | None
) -> Completeness:
    region = census.seeds.box
    traced = census.seeds.traced
    assert region is not None
    if not traced.linearised.exact:
        raise NotApplicable("the rule rounds a constant, so nothing can be proved of it")
    budget = budget or default_budget(traced, period)
    left = remainder(traced, region, period, proofs(), budget)
    if len(left.missed):
        census.try_starts(census.seeds.around(left.missed.mean(axis=2), period))
        left = remainder(traced, region, period, proofs(), budget)
    is_proved = not len(left.boxes) and not any(proof.reason for proof in proofs())
    return Completeness(is_proved, region, left.examined, left.boxes)


def _points(cycle: Cycle, proof: Proof) -> np.ndarray:
    """A point within rounding of a circle's seam goes on the side where it was proved to be."""
    proved = np.array(proof.enclosures or cycle.points, float)
    return np.where(abs(proved - cycle.points) > 1e-9 * cycle.scale, proved, cycle.points)


def w_on_cycles(traced: Trace, frozen: Frozen | None, points: np.ndarray) -> np.ndarray:
    """w at each point of an array of (cycle, step, state), using the p of the step before."""
    assert traced.loss is not None
    rows = np.roll(points, 1, axis=1).reshape(-1, traced.size)
    before = np.column_stack(Layout.join([rows], np.full(len(rows), LATE * traced.period + 1)))
    p = batched(traced.program, traced.values)(before)[:, traced.size :]
    x = points.reshape(-1, traced.size)[:, traced.layout.columns(0)]
    scaling = maps_of(frozen).scaling(p)
    hessians = batched_hessian(traced.loss, traced.values).at(x)
    w = scaling.w(scaling.spectrum(hessians).eigenvalues[:, -1])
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
