"""Collecting cycles from batch after batch of Newton starts, until no new ones appear."""

import bisect
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dynsys.checks.cycles import Nodes
from dynsys.engine.arithmetic.wide_arrays import floats
from dynsys.engine.kernels.batches import batched
from dynsys.engine.kernels.newton import Pending, Solutions, Starts
from dynsys.engine.kernels.newton_steps import TIGHT
from dynsys.engine.tracing.layout import Layout
from dynsys.engine.tracing.noisiness import require_no_noise
from dynsys.engine.tracing.tracer import trace
from dynsys.model.errors import NotApplicable
from dynsys.model.system import System
from dynsys.progress import Budget, progress
from dynsys.searches.cycles.costs import require_affordable_jacobian
from dynsys.searches.cycles.refine import Cycle, examine, refine
from dynsys.searches.cycles.seeds import Seeds

SAME = 1e-9  # points this close, over the scale, are on one orbit
STARTS_PER_CYCLE = 150  # so that a search for a few, as `stability` makes, stays short
WORK = 4e9  # operations per Newton iteration, summed over the starts for one period
REFINING = 2e8  # operations on Arb's numbers, summed over all candidates
BATCH_ENTRIES = 2_000_000
DROPPED, NEW = -1, -2  # in place of the index of a cycle
MOST_CYCLES = 20_000
MOST_DOUBTFUL = 40  # candidates refined in vain before doubtful ones are ignored
FAMILY_MEMBERS = 3  # listed for each period, where cycles form a continuum
FEWEST_STARTS = 100  # from which a search may be called saturated
RARE = 3  # while some cycle has been hit fewer times than this, others are probably unseen


@dataclass
class Census:
    seeds: Seeds
    cycles: list[Cycle] = field(default_factory=list)
    hits: list[int] = field(default_factory=list)
    most: int = MOST_CYCLES
    budget: Budget = field(default_factory=lambda: Budget("refining", REFINING))
    starts: int = 0
    work: float = 0  # of those starts, as WORK counts it
    saturated: bool = True
    _doubtful: int = 0
    _firsts: list[tuple[float, int]] = field(default_factory=list)  # sorted: (key, cycle)
    # Every point seen, with the index of its cycle or DROPPED, sorted by its key.
    _points: np.ndarray = field(init=False)
    _owners: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self._points = np.empty((0, self.seeds.size))
        self._owners = np.empty(0, int)

    def search(self, period: int, most: int | None = None) -> None:
        """Look for cycles of each prime period that divides `period`."""
        self.try_starts(self.seeds.rest_points())
        for divisor in range(1, period + 1):
            if period % divisor == 0 and self._may_go_on:
                self._saturate(divisor, most)
        self.saturated &= self._may_go_on

    @property
    def _may_go_on(self) -> bool:
        return len(self.cycles) < self.most and not self.budget.is_spent

    def _saturate(self, period: int, most: int | None) -> None:
        size = self.seeds.size
        cost = period * (len(self.seeds.traced.linearised.code) + size**3 + 50)
        cost *= 1 if size < 6 and self.seeds.traced.period == 1 else 20  # Newton takes longer there
        most = most or int(np.clip(WORK / cost, FEWEST_STARTS, 3_000_000))
        most = min(most, STARTS_PER_CYCLE * self.most)
        least = min(max(most, FEWEST_STARTS), 1000 * min(period, 16))
        done = last_new = self._doubtful = 0

        def count_after(done: int) -> int:
            return min(max(500, done // 3), most - done, BATCH_ENTRIES // (period * size) + 1)

        with (
            progress(f"starts of period {period}", most) as advance,
            self.seeds.solver.at_work(advance) as begin,
        ):
            ahead: Pending | None = None
            while done < most and self._may_go_on:
                count = count_after(done)
                batch = ahead or begin(self.seeds.draw(count, period))
                done += count
                # A batch that is sure to be needed is solved while this one is being refined.
                is_sure = done < min(most, max(least, 2 * last_new))
                ahead = begin(self.seeds.draw(count_after(done), period)) if is_sure else None
                known = len(self.cycles)
                self.starts += count
                self.work += count * cost
                self._collect(batch())
                last_new = done if len(self.cycles) > known else last_new
                if done >= max(least, (6 if self._has_rare(period) else 2) * last_new):
                    return
        self.saturated = False

    def _has_rare(self, period: int) -> bool:
        return any(
            hits < RARE and cycle.period == period and not (cycle.obstacle or cycle.degenerate)
            for cycle, hits in zip(self.cycles, self.hits)
        )

    def try_starts(self, starts: Starts) -> None:
        self.starts += len(starts.nodes)
        self._collect(self.seeds.solver.solve(starts))

    def _collect(self, found: Solutions) -> None:
        owners = self._match(found)
        for index, count in zip(*np.unique(owners[owners >= 0], return_counts=True)):
            self.hits[index] += int(count)
        if (owners == NEW).any():
            self._add_new(found.only(owners == NEW))

    def _add_new(self, fresh: Solutions) -> None:
        """Refine each solution in turn, unless it is on the orbit of an earlier one."""
        first = fresh.nodes[:, 0]
        tolerance = _tolerance(fresh)
        keys = _key(first)
        reach = 2 * _key(tolerance)
        is_waiting = np.ones(len(first), bool)
        is_clean = (fresh.error < TIGHT) & ~fresh.singular
        seen = [(self._points, self._owners)]
        for index, points in enumerate(fresh.nodes):
            if not is_waiting[index] or (self._doubtful >= MOST_DOUBTFUL and not is_clean[index]):
                continue
            if self._doubtful >= 5 * MOST_DOUBTFUL or not self._may_go_on:
                break
            owner = self.add(points, fresh.scales[index].copy())
            near = np.flatnonzero(
                is_waiting & (abs(keys - _key(points)[:, None]) <= reach).any(axis=0)
            )
            is_near = abs(first[near, None] - points) <= tolerance[near, None]
            same = near[is_near.all(axis=2).any(axis=1)]
            is_waiting[same] = False
            if owner >= 0:
                self.hits[owner] += len(same)
            seen.append((points, np.full(len(points), owner)))
        points, owners = map(np.concatenate, zip(*seen))
        order = _key(points).argsort(kind="stable")
        self._points = points[order]
        self._owners = owners[order]

    def _match(self, found: Solutions) -> np.ndarray:
        """The owner of each solution's first node, or NEW if that point has not been seen."""
        first = found.nodes[:, 0]
        tolerance = _tolerance(found)
        keys = _key(self._points)
        wanted = _key(first)
        reach = 2 * _key(tolerance)
        at = np.searchsorted(keys, wanted - reach)
        end = np.searchsorted(keys, wanted + reach, "right")
        owners = np.full(len(first), NEW)
        while len(open_ := np.flatnonzero((at < end) & (owners == NEW))):
            close = (abs(self._points[at[open_]] - first[open_]) <= tolerance[open_]).all(axis=1)
            owners[open_[close]] = self._owners[at[open_[close]]]
            at += 1
        return owners

    def add(self, nodes: np.ndarray, scale: np.ndarray) -> int:
        """Refine a candidate, and list it if it is new. Returns its index, or DROPPED."""
        traced = self.seeds.traced
        refined = refine(traced, nodes, scale, self.seeds.lower, self.budget)
        index = DROPPED if refined is None else self._index_of(refined.nodes, scale)
        if refined is not None and index == DROPPED:
            cycle = examine(traced, refined, self.seeds.lower, self.budget)
            # One on a circle's seam may have been moved to its other side.
            if cycle is not None and traced.seams:
                index = self._index_of(cycle.nodes, scale)
            if cycle is not None and index == DROPPED and self._has_room_for(cycle):
                bisect.insort(self._firsts, (_key(cycle.points[0]), len(self.cycles)))
                self.cycles.append(cycle)
                self.hits.append(0)
                return len(self.cycles) - 1
        self._doubtful += 1
        return index

    def _index_of(self, nodes: Nodes, scale: np.ndarray) -> int:
        """Of the listed cycle that begins where these do, or DROPPED."""
        first = np.array(nodes[0], float)
        reach = 1e-13 * scale + 1e-15 * abs(first)
        key = _key(first)
        width = 2 * _key(reach)
        low, high = (bisect.bisect(self._firsts, (key + s * width, s * math.inf)) for s in (-1, 1))
        for _, index in self._firsts[low:high]:
            if (abs(self.cycles[index].points[0] - first) <= reach).all():
                return index
        return DROPPED

    def _has_room_for(self, cycle: Cycle) -> bool:
        """Members of a family are listed only for a few distinct values of the first state."""
        if not cycle.degenerate:
            return True
        x = slice(self.seeds.drawn)
        others = [c.points[0, x] for c in self.cycles if c.degenerate and c.period == cycle.period]
        distinct = all(
            (abs(other - cycle.points[0, x]) > SAME * cycle.scale[x]).any() for other in others
        )
        return distinct and len(others) < FAMILY_MEMBERS


def _key(points: np.ndarray) -> Any:
    """A sum of each point's entries. Its weights differ, or symmetric cycles would all tie."""
    return (points * _weights(points.shape[-1])).sum(axis=-1)


@functools.cache
def _weights(size: int) -> np.ndarray:
    return np.log(np.arange(size) + math.pi)


def _tolerance(found: Solutions) -> np.ndarray:
    relative = np.maximum(SAME, 30 * found.error)[:, None]
    return relative * found.scales + 1e-15 * abs(found.nodes[:, 0])


MAX_SEARCHED, MAX_GUESSED = 40, 300  # entries of the state, without a guess and with one
SOME_TIMES = (7, 2, 30, 1000)


def census_of(
    system: System,
    period: int,
    region: np.ndarray | None = None,
    guess: Mapping[str, Any] | None = None,
    starts: int | None = None,
    most: int = MOST_CYCLES,
) -> Census:
    """A census of the cycles whose period divides `period`, or of the one nearest to `guess`."""
    require_no_noise(system)
    size = trace(system).size
    if size > (MAX_SEARCHED if guess is None else MAX_GUESSED):
        raise NotApplicable(
            f"the state has {size} entries; cycles are sought in at most {MAX_SEARCHED}, "
            f"or {MAX_GUESSED} from a guess"
        )
    require_affordable_jacobian(trace(system).autonomous)
    census = Census(Seeds(system, trace(system).autonomous, region), most=most)
    if starts is not None:  # then that is the budget
        census.budget.limit = math.inf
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
    seeds = census.seeds
    traced = trace(census.seeds.system)
    doubtful = [cycle.degenerate and cycle.period == 1 for cycle in census.cycles]
    if not (traced.timed and any(doubtful)):
        return census
    finite = Census(Seeds(seeds.system, traced.at_time(SOME_TIMES[0]), seeds.box), most=census.most)
    finite.search(1)
    step = batched(traced.program, traced.values)
    kept = Census(seeds, most=census.most)
    doubtful = [True] * len(finite.cycles) + doubtful
    for cycle, hits, is_doubtful in zip(
        finite.cycles + census.cycles, finite.hits + census.hits, doubtful
    ):
        images = step(np.array([Layout.join(cycle.points[0], t) for t in SOME_TIMES]))[
            :, : seeds.size
        ]
        is_true = not is_doubtful or (abs(images - cycle.points[0]) <= 1e-13 * cycle.scale).all()
        if is_true and (index := kept.add(cycle.points, cycle.scale)) >= 0:
            kept.hits[index] += hits
    kept.work = census.work + finite.work
    kept.starts = census.starts + finite.starts
    kept.saturated = census.saturated and not kept.budget.is_spent
    return kept
