"""Which cells rounding has decided, by the same tests as a single run's.

Where rounding can hide a growing direction, or a measure names single steps, every cell is run
again as its twin. Elsewhere only a cell that ends on an exact cycle is, from there on.
"""

import math
from collections.abc import Iterator

import numpy as np
from flint import fmpq

from dynsys.engine.arithmetic.balls import precision, rational
from dynsys.engine.arithmetic.wide_arrays import Wide, columns, narrow, widen
from dynsys.engine.kernels.precise_orbit import PreciseOrbit
from dynsys.engine.runs import parting
from dynsys.engine.runs.parting import APART, CLOSE, LAP, Fate
from dynsys.engine.runs.run import STATUS
from dynsys.engine.runs.twins import NOISE
from dynsys.engine.tracing.circles import shortest
from dynsys.model.values import exact
from dynsys.sweeps.cells import Cells
from dynsys.sweeps.tallies import OBSERVED

STATUS_TYPE = np.array(list(STATUS)).dtype
LEFT = 1e-6  # a twin this far from a cycle, relative to its size, has left it
EXACT_STEPS = 64
LONGEST_EXACT = 2000
DECIMALS = 10_000  # the finest start that counts as a simple fraction
LEAP = 16  # blocks of the wide exponent; a step that overflows by more magnifies any error
# A twin's errors are larger than the run's and all of one sign, so it overstates a thousandfold.
SAME_VALUE = 1e-3
SAME_LOSS = 0.2


def status_of(cells: Cells) -> np.ndarray:
    stalled, sensitive, by_chance = np.zeros((3, cells.count), bool)
    for plan in cells.plan.twins:
        twin = Cells(plan, cells.snapshots[0], cells.values, cells.repeats, cells.poll)
        held, decided = _compare(cells, twin)
        stalled = stalled | held
        sensitive = sensitive | decided
        if plan.programs.has_floor and not cells.alive.all():
            by_chance |= _diverges_otherwise(cells, twin)
    if not cells.plan.programs.twins:
        stalled = _is_held_on_a_cycle(cells)
    suspects = np.flatnonzero((stalled | sensitive) & cells.alive & (_repeat(cells) == 0))
    truly_rest = suspects[[_rests_exactly(cells, cell) for cell in suspects.tolist()]]
    stalled[truly_rest] = sensitive[truly_rest] = False
    by_chance |= _leaves_an_exact_cycle(cells) & ~stalled
    if "spectrum" in cells.plan.slots:
        is_in_doubt = np.asarray(cells.doubtful_modes.any(axis=1))
        sensitive |= is_in_doubt & ~cells.is_superstable(is_in_doubt, every_mode=False)
    status = np.full(cells.count, "ok", STATUS_TYPE)
    status[sensitive] = "sensitive"
    status[stalled] = "stalled"
    if not cells.alive.all():
        status[~cells.alive] = cells.failure[~cells.alive]
    status[by_chance] = "sensitive"
    return status


def _gap(
    cells: Cells, first: np.ndarray, second: np.ndarray, reach: np.ndarray | float = 0
) -> np.ndarray:
    """Between the positions of two wide states, over their size or else over `reach`."""
    count = cells.plan.positions
    both = columns(Wide(*np.moveaxis(state[:, :count], -1, 0)) for state in (first, second))
    values, blocks = both.aligned()
    ours, theirs = np.split(values, 2, axis=1)
    size = np.maximum(abs(ours), cells.lengths[:, :count]).max(axis=1)
    size = np.where(blocks == 0, np.maximum(size, reach), size)
    gap = abs(cells.shortest(ours - theirs)).max(axis=1)
    return np.where(gap == 0, 0, gap / size)


def _repeat(cells: Cells, reach: np.ndarray | float = 0) -> np.ndarray:
    end = cells.plan.end
    if end < LAP:
        return np.full(cells.count, np.inf)
    gaps = _gap(cells, cells.snapshots[end], cells.snapshots[end - LAP], reach)
    if (gaps == 0).any():  # as a random walk on a lattice does by chance
        gaps[(gaps == 0) & cells.is_noisy] = np.inf
    return gaps


def _fate(cells: Cells) -> Fate:
    low, high = (ends.T for ends in cells.tally("range"))
    repeat = _repeat(cells, (high - low).max(axis=1))  # a cycle may end on its point at 0
    return Fate(low, high, cells.tally("sunk").length >= parting.SUNK, repeat)


def _compare(cells: Cells, twin: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Whether each cell is held where its twin moves on; whether anything else is decided."""
    plan = cells.plan
    ours = _fate(cells)
    theirs = _fate(twin)
    size = np.maximum(abs(cells.state(0)), abs(cells.state(plan.end)))[:, : plan.positions]
    shifts = [cells.shortest(ours.low - theirs.low), cells.shortest(ours.high - theirs.high)]
    allowed = SAME_VALUE * (ours.high - ours.low).max(axis=1) + CLOSE * size.max(axis=1)
    has_moved = ~twin.alive | (np.abs(shifts).max(axis=(0, 2)) > allowed)
    has_changed = has_moved | _measures_differ(cells, twin)
    is_chaotic = _gap(cells, cells.snapshots[plan.early], twin.snapshots[plan.early]) > APART
    decided = ~twin.alive | (has_changed & ~is_chaotic)
    decided |= has_moved & parting.ends_elsewhere(ours, theirs)
    if "burst" in plan.slots and not plan.transient:
        decided |= _first_bursts_differ(cells, twin)
    is_left_behind = (ours.repeat == 0) & ~(theirs.repeat < APART)
    return (has_changed | is_left_behind) & parting.held(ours, theirs), decided


def _diverges_otherwise(cells: Cells, twin: Cells) -> np.ndarray:
    """Whether a cell overflows, but not as its twin does: rounding may have seeded that."""
    ours, theirs = (one.snapshots[cells.plan.end] for one in (cells, twin))
    is_gradual = (ours[:, : cells.plan.positions, 1] < LEAP).all(axis=1)
    has_diverged = ~cells.alive & (cells.failure == "diverged") & is_gradual
    return has_diverged & (_gap(cells, ours, theirs) > APART)


def _measures_differ(cells: Cells, twin: Cells) -> np.ndarray:
    plan = cells.plan
    differ = np.zeros(cells.count, bool)
    for name, slot in twin.plan.slots.items():
        if slot.reset == "measuring":
            floor = CLOSE if plan.programs.has_floor and name.startswith(OBSERVED) else 0
            ours = narrow(cells.snapshots[plan.end][:, plan.slots[name].entries])
            theirs = narrow(twin.snapshots[plan.end][:, slot.entries])
            differ |= ~np.isclose(ours, theirs, SAME_VALUE, floor, equal_nan=True).all(axis=1)
    if plan.programs.loss is not None:
        unseen = plan.programs.has_floor * CLOSE**2 * abs(cells.loss(0))
        last = cells.loss(plan.end)
        differ |= abs(last - twin.loss(plan.end)) > SAME_LOSS * abs(last) + unseen
    return differ


def _first_bursts_differ(cells: Cells, twin: Cells) -> np.ndarray:
    ours = cells.burst
    theirs = twin.burst
    has_other_peak = (ours.end > 0) & (abs(ours.peak - theirs.peak) > APART * ours.peak)
    return (ours.start != theirs.start) | (ours.end != theirs.end) | has_other_peak


def _is_held_on_a_cycle(cells: Cells) -> np.ndarray:
    """Whether a cell repeats to the last bit, and a twin that starts there leaves."""
    plan = cells.plan
    held = np.zeros(cells.count, bool)
    chosen = np.flatnonzero(cells.alive & (_repeat(cells) == 0))
    if not len(chosen):
        return held
    final = cells.state(plan.end)[chosen]
    size = np.maximum(abs(final), abs(cells.state(0)[chosen]))[:, : plan.positions].max(axis=1)
    states = cells.snapshots[plan.end][chosen, : plan.size]
    x = states[:, : plan.positions]  # noise in proportion would not move a 0
    x[:] = np.where(x[..., :1] == 0, widen(float(NOISE) * size)[:, None], x)
    steps = LAP * max(1, plan.end // (4 * LAP))
    alive = plan.programs.tail.advance(
        states, cells.values[chosen], plan.first + plan.end, steps, cells.repeats, cells.poll
    )
    moves = np.zeros((cells.count, plan.positions))
    moves[chosen] = (narrow(states) - final)[:, : plan.positions]
    held[chosen] = ~alive | (abs(cells.shortest(moves)[chosen]).max(axis=1) > LEFT * size)
    return held


def _rests_exactly(cells: Cells, cell: int) -> bool:
    """Whether the true orbit soon lands on the very cycle that the cell ends on."""
    final = cells.state(cells.plan.end)[cell, : cells.plan.positions].tolist()
    end = tuple(rational(exact(value)) for value in final)
    return sum(state[: len(end)] == end for state in _exact_orbit(cells, cell, EXACT_STEPS)) > 2


def _leaves_an_exact_cycle(cells: Cells) -> np.ndarray:
    """Whether the true orbit is a cycle, as that of 3x mod 1 from 0.1 is, and the cell ends off it.

    Twins cannot show this, since they leave too. Only cells that are still at simple fractions
    after their opening steps are followed exactly.
    """
    plan = cells.plan
    leaves = np.zeros(cells.count, bool)
    if plan.programs.exact.timed:
        return leaves
    units = cells.opening * math.lcm(DECIMALS, *(d for d in plan.denominators if d < 100))
    is_simple = (abs(units - np.rint(units)) < 1e-5 * np.minimum(1, abs(units))) | (units == 0)
    suspects = (is_simple & (abs(units) < 1e9)).all(axis=1)
    if not suspects.any():
        return leaves
    final = cells.state(plan.end)
    has_underflowed = (cells.state(0) == 0) & (cells.snapshots[0][:, : plan.size, 0] != 0)
    has_left = ~np.isclose(final, cells.opening, rtol=CLOSE, atol=0).all(axis=1)
    for cell in np.flatnonzero(suspects & has_left & ~has_underflowed.any(axis=1)).tolist():
        seen: dict[tuple, int] = {}
        for step, state in enumerate(_exact_orbit(cells, cell, min(LONGEST_EXACT, plan.end))):
            if not all(type(value) is fmpq for value in state):
                break
            if (first := seen.setdefault(state, step)) < step:
                cycle = np.array(list(seen)[first:], float)
                gaps = shortest(cycle - final[cell], cells.lengths[cell % len(cells.lengths)])
                size = abs(np.array(list(seen), float)).max()
                leaves[cell] = not abs(gaps).max(axis=1).min() <= LEFT * size
                break
    return leaves


def _exact_orbit(cells: Cells, cell: int, steps: int) -> Iterator[tuple]:
    """A cell's true states, for as long as its positions are short rationals."""
    plan = cells.plan
    values = list(cells.plan.programs.exact.values)
    for slot, value in zip(plan.programs.varied, narrow(cells.values[cell]).tolist()):
        values[slot] = exact(value)
    start = narrow(cells.snapshots[0][cell, : plan.size]).tolist()
    with precision(30):
        orbit = PreciseOrbit(values, [rational(exact(value)) for value in start])
    for t in range(plan.first, plan.first + steps):
        if not all(type(value) is fmpq for value in orbit.state[: plan.positions]):
            return
        yield tuple(orbit.state)
        with precision(30):  # not held across a yield, since it is a lock
            if not orbit.advance(plan.programs.exact.program, t, 1, plan.size):
                return
