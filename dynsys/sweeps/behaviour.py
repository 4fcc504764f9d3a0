"""What a cell does in the long run. The criteria are stated in docs/sweeps.md."""

import itertools
from dataclasses import dataclass

import numpy as np

from dynsys.engine.arithmetic.spectral_radius import spectral_radius
from dynsys.engine.arithmetic.wide_arrays import narrow, widen
from dynsys.sweeps.cells import Cells
from dynsys.sweeps.programs import CLEAR, RETURN, first_return
from dynsys.sweeps.records import Return, Window, flattened, unflattened
from dynsys.sweeps.tallies import FEW_DIGITS, UNSEEN

BEHAVIOURS = (
    "converged",
    "periodic",
    "quasiperiodic",
    "chaotic",
    "bursting",
    "diverged",
    "undecided",
    "noisy",
)
TALLIES = ("tangent", "envelope", "extent")
SLOWED = 1e-6  # the last move, over the first or the middle one
ESCAPED = 1e6
UNSTABLE = 1 + 1e-9  # a spectral radius above this
NOISY_STEPS = 128  # one batch's Jacobian may expand where almost every run converges
HELD = 1e-15  # a move this small, relative to the entry, is rounding
PEAKED = 10  # the greatest move of a bursting cell, over its mean move
SAME_MEAN = 1e-6  # two smooth averages over a torus agree better than this, and a spiral's do not
NEUTRAL, CHAOTIC = 5, 10  # growth of the tangent's logarithm over the late half
STEADY, RECURRENT = 0.02, 0.5  # shift of the last two quarters' extents, over their width


@dataclass(frozen=True)
class Returns:
    period: np.ndarray  # 1 if converged, 0 if none was found
    closest: np.ndarray
    width: np.ndarray  # of the points after the end, by (cell, position)


def returns(cells: Cells) -> Returns:
    _, period, closest, low, high = _run_on(cells, cells.alive, cells.plan.max_period)
    converged = _converged(cells, _sizes(cells), np.maximum(abs(low), abs(high)).T)
    is_cycle = (period > 1) & ~cells.is_noisy
    return Returns(np.where(converged, 1, np.where(is_cycle, period, 0)), closest, (high - low).T)


def _sizes(cells: Cells) -> np.ndarray:
    return np.max([abs(cells.state(t)) for t in cells.snapshots], axis=0)


def _run_on(cells: Cells, asked: np.ndarray, steps: int) -> Return:
    """Look for a return to the last state."""
    plan = cells.plan
    size = cells.plan.size
    first = first_return(cells.plan.positions)
    assert plan.programs.returns is not None
    tallies = np.tile(np.array(flattened(first), float), (cells.count, 1))
    if asked.any():
        final = cells.state(plan.end)[asked]
        floor = np.maximum(np.maximum(CLEAR * _sizes(cells), cells.lengths), 1e-60)[asked]
        reference = np.where(abs(final) > 1e-70, final, 0)
        weight = 1 / np.maximum(abs(final), floor)
        states = np.concatenate([cells.snapshots[plan.end][asked, :size], widen(tallies[asked])], 1)
        values = np.concatenate([widen(reference), widen(weight), cells.values[asked]], axis=1)
        finite = plan.programs.returns.advance(
            states, values, plan.first + plan.end, steps, cells.repeats, cells.poll
        )
        tallies[np.flatnonzero(asked)[finite]] = narrow(states[finite, size:])
    return unflattened(first, tallies.T)


def _converged(cells: Cells, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """At rest, at a point that is not unstable now, nor once the buffers have decayed.

    `earlier` has the sizes that each entry has had, and `later` how far x goes after the end.
    """
    plan = cells.plan
    moving = slice(cells.plan.positions)

    def move_after(t: int) -> np.ndarray:
        following = narrow(cells.following(cells.snapshots[t], at=t))
        return abs(cells.shortest(following - cells.state(t)))[:, moving]

    final = cells.state(plan.end)
    move = np.maximum(move_after(plan.end), later / plan.max_period - 2 * UNSEEN)
    before = np.max(
        [move_after(t).max(axis=1) for t in cells.snapshots if t <= plan.middle], axis=0
    )
    scale = np.maximum(earlier[:, moving].max(axis=1), before)[:, None]
    floor = HELD * np.maximum(abs(final), cells.lengths)[:, moving]
    resting = (move <= np.maximum(SLOWED * before[:, None], floor)) & (move <= RETURN * scale)
    is_at_rest = resting.all(axis=1) & (cells.status == "ok")
    stays = _stays_despite_noise(cells, is_at_rest & cells.is_noisy, scale[:, 0])
    return _is_stable(cells, is_at_rest & ~cells.is_noisy, 1) | _is_stable(
        cells, stays, NOISY_STEPS
    )


def _is_stable(cells: Cells, asked: np.ndarray, periods: int) -> np.ndarray:
    """By the Jacobians of so many steps, both where a cell rests and where its buffers tend."""
    plan = cells.plan
    if not asked.any():
        return asked
    chosen = np.flatnonzero(asked)
    final = cells.state(plan.end)[chosen]
    following = narrow(cells.beyond[chosen])
    # An entry that still decays geometrically, as v does in a dip, is taken to its limit.
    after_that = narrow(cells.following(cells.beyond[chosen], chosen, plan.end + 1))
    ratio = (after_that - following) / (following - final)
    limit = np.where((ratio > 0) & (ratio < 1), final + (following - final) / (1 - ratio), final)
    limit[abs(limit) < 1e-3 * abs(final)] = 0
    limit[limit * final < 0] = 0
    converged = np.zeros(cells.count, bool)
    converged[chosen] = np.all(
        [
            spectral_radius(cells.jacobians(states, chosen, periods)) <= UNSTABLE
            for states in (cells.snapshots[plan.end][chosen], widen(limit))
        ],
        axis=0,
    )
    return converged


def _stays_despite_noise(cells: Cells, asked: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Whether a cell stays where it is for as many steps again as it has taken, since the draw
    that moves it may be rare.
    """
    if not asked.any():
        return asked
    _, _, _, low, high = _run_on(cells, asked, cells.plan.end)
    return asked & (low <= high).all(axis=0) & ((high - low).max(axis=0) <= RETURN * scale)


def _keeps_its_size(cells: Cells, asked: np.ndarray) -> np.ndarray:
    """Whether the mean squared move is the same over two further stretches."""
    plan = cells.plan
    chosen = np.flatnonzero(asked)
    assert plan.programs.weighing is not None
    steps = max(plan.end - plan.last_quarter, 1000)
    totals = []
    states = np.zeros((len(chosen), plan.programs.weighing.program.layout.size, 2))
    states[:, : plan.size] = cells.snapshots[plan.end][chosen, : plan.size]
    pace = widen(np.full((len(chosen), 1), 1 / steps))
    values = np.concatenate([pace, cells.values[chosen]], axis=1)
    for before in (plan.first + plan.end, plan.first + plan.end + steps):
        states[:, plan.size :] = 0
        plan.programs.weighing.advance(states, values, before, steps, cells.repeats, cells.poll)
        totals.append(Window(*narrow(states[:, plan.size :]).T).weighted_moves)
    keeps = np.zeros(cells.count, bool)
    keeps[chosen] = abs(totals[1] - totals[0]) < SAME_MEAN * totals[0]
    return keeps


def classify(cells: Cells, found: Returns) -> np.ndarray:
    """The position in BEHAVIOURS of each cell's behaviour."""
    plan = cells.plan
    third, fourth = (
        cells.growth("tangent", *ends)
        for ends in itertools.pairwise((plan.middle, plan.last_quarter, plan.end))
    )
    first, second = (np.array(cells.tally("extent", t)) for t in (plan.last_quarter, plan.end))
    widths = np.array([(high - low).max(axis=0) for low, high in (first, second)])
    drift = abs(second - first).max(axis=(0, 1)) / widths.min(axis=0)
    has_width = widths[1] > FEW_DIGITS * abs(second).max(axis=(0, 1))
    reach = np.maximum(abs(np.hstack([cells.state(0), cells.state(plan.middle)])).max(axis=1), 1)
    escaped = abs(cells.state(plan.end)[:, : plan.positions]).max(axis=1) > ESCAPED * reach
    separates = (third + fourth > CHAOTIC) & (np.minimum(third, fourth) > 0)
    neutral = abs(third + fourth) < NEUTRAL
    may_blow_up = (third + fourth > -NEUTRAL) & (drift >= RECURRENT)
    envelope = cells.envelope
    mean_move = envelope.path / (plan.end - plan.middle)
    tests = {
        "diverged": (cells.status == "diverged") | (cells.alive & escaped),
        "undecided": cells.status != "ok",
        "converged": found.period == 1,
        "periodic": found.period > 1,
        "bursting": (envelope.has_fallen > 0) & (envelope.crest > PEAKED * mean_move),
        "noisy": cells.is_noisy & ~may_blow_up,
        "chaotic": separates & (drift < RECURRENT) & has_width,
    }
    is_open = ~np.any(list(tests.values()), axis=0)
    is_steady = _keeps_its_size(
        cells, is_open & neutral & (drift < STEADY) & (found.closest > CLEAR)
    )
    longer = _run_on(cells, is_steady, plan.end - plan.last_quarter).period
    tests["quasiperiodic"] = is_steady & (longer == 0)
    return np.select(
        list(tests.values()),
        [BEHAVIOURS.index(name) for name in tests],
        BEHAVIOURS.index("undecided"),
    )
