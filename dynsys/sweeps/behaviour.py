"""What a cell does in the long run. The criteria are stated in docs/sweeps.md."""

import itertools
from dataclasses import dataclass

import numpy as np

from dynsys.engine.numbers import narrow, widen
from dynsys.sweeps.cells import HELD, UNSTABLE, Cells
from dynsys.sweeps.plan import CLEAR, RETURN
from dynsys.sweeps.tallies import HUGE

BEHAVIOURS = (
    "converged",
    "periodic",
    "quasiperiodic",
    "chaotic",
    "bursting",
    "diverged",
    "undecided",
)
TALLIES = ("tangent", "envelope", "extent")
SLOWED = 1e-6  # the last move, over the first or the middle one
ESCAPED = 1e6
NEUTRAL, CHAOTIC = 5, 10  # growth of the tangent's logarithm over the late half
STEADY, RECURRENT = 0.02, 0.5  # shift of the last two quarters' extents, over their width


@dataclass(frozen=True)
class Returns:
    period: np.ndarray  # 1 if converged, 0 if none was found
    closest: np.ndarray
    low: np.ndarray  # the extent of the points after the end, by (cell, entry)
    high: np.ndarray


def returns(cells: Cells) -> Returns:
    """Run on for `max_period` steps, looking for a return to the last state."""
    plan, size = cells.plan, cells.plan.size
    assert plan.returns is not None
    final = cells.state(plan.end)
    earlier = np.max([abs(cells.state(t)) for t in cells.snapshots], axis=0)
    weight = 1 / np.maximum(abs(final), np.maximum(CLEAR * earlier, 1e-60))
    count = final[:, plan.moving].shape[1]
    tallies = widen(np.tile([0, 0, HUGE] + [HUGE] * count + [-HUGE] * count, (cells.count, 1)))
    states = np.concatenate([cells.snapshots[plan.end][:, :size], tallies], axis=1)
    values = np.concatenate(
        [widen(np.where(abs(final) > 1e-70, final, 0)), widen(weight), cells.values], axis=1
    )
    living = np.flatnonzero(cells.alive)
    part = states[living]
    finite = plan.returns.advance(
        part, values[living], plan.end, plan.max_period, cells.repeats, cells.poll
    )
    states[living[finite]] = part[finite]
    _, period, closest, *extent = narrow(states[:, size:]).T
    period = np.where(_converged(cells, earlier), 1, np.where(period > 1, period, 0))
    return Returns(period, closest, *np.split(np.array(extent).T, 2, axis=1))


def _converged(cells: Cells, earlier: np.ndarray) -> np.ndarray:
    """At rest, at a point that is not unstable now, nor once the buffers have decayed."""
    plan, size, moving = cells.plan, cells.plan.size, cells.plan.moving

    def ahead(states: np.ndarray, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        return narrow(cells.step(plan.outlook, states, chosen)[:, :size])

    final, following = cells.state(plan.end), narrow(cells.beyond[:, :size])
    move = abs(following - final)[:, moving]
    early = [t for t in cells.snapshots if t <= plan.middle]
    before = np.array([abs(ahead(cells.snapshots[t]) - cells.state(t)) for t in early])
    before = before[..., moving].max(axis=(0, 2))
    scale = np.maximum(earlier[:, moving].max(axis=1), before)[:, None]
    slowed = move <= np.maximum(SLOWED * before[:, None], HELD * abs(final[:, moving]))
    resting = slowed & (move <= RETURN * scale)
    chosen = np.flatnonzero(resting.all(axis=1) & (cells.status == "ok"))
    final, following = final[chosen], following[chosen]
    # An entry that still decays geometrically, as v does in a dip, is taken to its limit.
    ratio = (ahead(cells.beyond[chosen], chosen) - following) / (following - final)
    limit = np.where((ratio > 0) & (ratio < 1), final + (following - final) / (1 - ratio), final)
    limit[abs(limit) < 1e-3 * abs(final)] = 0
    limit[limit * final < 0] = 0
    stable = cells.radius(cells.snapshots[plan.end][chosen], chosen) <= UNSTABLE
    stable &= cells.radius(widen(limit), chosen) <= UNSTABLE
    converged = np.zeros(cells.count, bool)
    converged[chosen] = stable
    return converged


def classify(cells: Cells, found: Returns) -> np.ndarray:
    """The position in BEHAVIOURS of each cell's behaviour."""
    plan = cells.plan
    third, fourth = (
        cells.growth("tangent", *ends)
        for ends in itertools.pairwise((plan.middle, plan.last_quarter, plan.end))
    )
    first, second = (
        cells.tally("extent", t).reshape(2, -1, cells.count) for t in (plan.last_quarter, plan.end)
    )
    drift = abs(second - first).max(axis=(0, 1)) / (second[1] - second[0]).max(axis=0)
    reach = np.maximum(abs(np.hstack([cells.state(0), cells.state(plan.middle)])).max(axis=1), 1)
    escaped = abs(cells.state(plan.end)[:, plan.moving]).max(axis=1) > ESCAPED * reach
    separates = (third + fourth > CHAOTIC) & (np.minimum(third, fourth) > 0)
    neutral = abs(third + fourth) < NEUTRAL
    tests = {
        "diverged": (cells.status == "diverged") | (cells.alive & escaped),
        "undecided": cells.status != "ok",
        "converged": found.period == 1,
        "periodic": found.period > 1,
        "bursting": cells.tally("envelope")[3] > 0,
        "chaotic": separates & (drift < RECURRENT),
        "quasiperiodic": neutral & (drift < STEADY) & (found.closest > CLEAR),
    }
    return np.select(
        list(tests.values()),
        [BEHAVIOURS.index(name) for name in tests],
        BEHAVIOURS.index("undecided"),
    )
