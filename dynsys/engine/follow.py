"""The run that analyses use: in whatever arithmetic it takes to get it right.

A run is repeated with other rounding. If the two part and that decides anything, both are run
again with more digits, for as long as that is affordable.
"""

import enum
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from flint import fmpq

from dynsys.engine import agreement, parting
from dynsys.engine.balls import MAX_DIGITS, precision, rational
from dynsys.engine.bursts import bursts_of
from dynsys.engine.circles import Space
from dynsys.engine.network_run import simulate_network
from dynsys.engine.numbers import Wide
from dynsys.engine.precise import PreciseOrbit, Ties
from dynsys.engine.run import Run, Trust, recorder, simulate
from dynsys.engine.sharpness import sharpness
from dynsys.engine.trace import trace
from dynsys.engine.twins import is_abrupt
from dynsys.model.network import Network
from dynsys.model.system import System
from dynsys.model.values import whole

FIRST_DIGITS, MORE_DIGITS = 50, 5  # the ladder's first rung, and the factor between rungs
PRECISION_SECONDS = 30  # the most that all the reruns together are expected to cost
EXACT_TRIAL = 400  # steps; a position that is still a short rational after these stays one
CHECKED_STEPS = 24


class Verdict(enum.IntEnum):
    """What rounding did to a run, from nothing to the worst."""

    NOTHING = enum.auto()  # or nothing beside the sizes that the run has had
    CHAOS = enum.auto()  # the twin parted early, and keeps the same statistics
    LATE = enum.auto()  # it parted late, so a few more digits would give the whole run
    DECIDED = enum.auto()  # it decided a burst, or where the run ends up
    HELD = enum.auto()  # it held the run where the twin moved on


def follow(
    system: System,
    steps: Any,
    init: Mapping[str, Any] | None = None,
    digits: Any = None,
    every: Any = None,
    *,
    for_statistics: bool = False,
) -> Run:
    """Run a system. The latest run is kept, since several analyses usually share it."""
    steps = whole(steps, "steps")
    digits = None if digits is None else whole(digits, "digits", 16, MAX_DIGITS)
    every = None if every is None else whole(every, "every")
    system = system.starting_at(init)
    latest: dict[tuple, Run] = system.derived("latest run", dict)
    is_network = isinstance(system.loss, Network)
    start = tuple(v.tobytes() if is_network else tuple(v) for v in system.start.values())
    key = (steps, digits, is_network and every, for_statistics, system.t, start)
    run = latest.get(key)
    if run is None:
        latest.clear()
        if is_network:
            run = simulate_network(system, steps, digits, every)
        else:
            enough = Verdict.LATE if for_statistics else Verdict.CHAOS
            run = _reliable(system, steps, digits, every, enough)
        latest[key] = run
    return run


def _reliable(
    system: System, steps: int, digits: int | None, every: int | None, enough: Verdict
) -> Run:
    run, verdict = _compared(simulate(system, steps, digits), every)
    if digits is None:
        assert run.trust is not None
        # On a circle a run can agree with its twin, and yet be on the wrong side of the seam.
        is_in_doubt = run.trust.steps < run.last or (enough < Verdict.LATE and trace(system).seams)
        tries_exactly = is_in_doubt and verdict <= enough and _stays_exact(system)
        for more in _affordable_digits(system, steps):
            if verdict <= enough and not tries_exactly:
                break
            del run  # its memory is needed
            run, verdict = _compared(simulate(system, steps, more), every)
            tries_exactly = False
    _check_along(run)
    if verdict <= Verdict.LATE or run.status != "ok":
        return run
    return replace(run, status="stalled" if verdict == Verdict.HELD else "sensitive")


def _compared(run: Run, every: int | None) -> tuple[Run, Verdict]:
    """The run with how far it can be trusted, and the worst that any twin says."""
    if run.is_exact:
        return replace(run, trust=Trust(run.last)), Verdict.NOTHING
    system, traced = run.system, trace(run.system)
    assert not isinstance(run.digits, str)
    trusted, worst, loss_error = run.last, Verdict.NOTHING, -np.inf
    for push in (1, -1) if is_abrupt(traced.program, traced.values, traced.seams) else (1,):
        twin = simulate(system, run.steps, run.digits, push, _ties(run))
        close, apart = parting.agreement(run, twin, traced.space)
        trusted = min(trusted, apart)
        worst = max(worst, _verdict(run, twin, traced.space, close, apart, every))
        if system.is_optimizer:
            ours, theirs = (one.columns["loss"][run.last] for one in (run, twin))
            error = ours.plus(theirs.times(-1)).log10().item()
            loss_error = max(loss_error, np.nan_to_num(error, nan=np.inf, neginf=-np.inf))
    return replace(run, trust=Trust(trusted, worst > Verdict.NOTHING, loss_error)), worst


def _verdict(
    run: Run, twin: Run, space: Space, close: int, apart: int, every: int | None
) -> Verdict:
    is_same_end = (run.last, run.status) == (twin.last, twin.status)
    if is_same_end and (apart == run.last or parting.stay_together(run, twin, space)):
        return Verdict.NOTHING
    if run.status != "ok":
        return Verdict.DECIDED
    fates = parting.fate_of(run, space), parting.fate_of(twin, space)
    if parting.held(*fates):
        return Verdict.HELD
    if twin.status != "ok" or parting.ends_elsewhere(*fates) or parting.is_flatter(run, twin):
        return Verdict.DECIDED
    if run.system.is_optimizer:
        starts, ends, _ = bursts_of(sharpness(run, every).w)
        # One burst that takes the twin all the way apart has grown out of rounding errors.
        is_seeded = ((starts <= close) & (ends > apart)).any()
        if is_seeded or (starts[:1] > apart).any() or (ends[:1] > apart).any():
            return Verdict.DECIDED
    return Verdict.CHAOS if apart < parting.EARLY * run.steps else Verdict.LATE


def _ties(run: Run) -> Ties:
    """Entries that start as mirror images and stay so to the last bit: the symmetry is real."""
    rows = np.unique(np.linspace(0, run.last, 300).astype(int))
    sample: Wide = run.columns["states"][rows]
    leaders: dict[tuple, tuple[int, int]] = {}
    ties = []
    for entry, start in enumerate(run.system.state):
        column = sample.mantissa[:, entry]
        sign = -1 if column[(column != 0).argmax()] < 0 else 1
        key = (sign * start, (sign * column + 0.0).tobytes(), sample.blocks[:, entry].tobytes())
        leader, its_sign = leaders.setdefault(key, (entry, sign))
        if leader != entry and np.ptp(column) > 0:
            ties.append((entry, leader, sign * its_sign))
    return ties


def _stays_exact(system: System) -> bool:
    """Whether some position stays a short rational, and so can be followed exactly."""
    program = recorder(system, is_twin=True)[0]
    with precision(FIRST_DIGITS):
        orbit = PreciseOrbit(trace(system).values, list(map(rational, system.state)))
        for t in range(system.t, system.t + EXACT_TRIAL):
            if not orbit.advance(program, t, 1, len(orbit.state)):
                return True
            if not any(type(value) is fmpq for value in orbit.state[: system.positions]):
                return False
    return True


def _affordable_digits(system: System, steps: int) -> Iterator[int]:
    program, given = recorder(system)[0], (*system.state, *trace(system).values)
    digits = FIRST_DIGITS + max(value.denominator.bit_length() for value in given) // 3
    seconds = 0.0
    while digits <= MAX_DIGITS:
        per_step = len(program.code) * (0.12 + (digits / 1500) ** 1.6) + 0.6 * len(program.outputs)
        seconds += 2 * steps * per_step * 1e-6
        if seconds > PRECISION_SECONDS:
            return
        yield digits
        digits *= MORE_DIGITS


def _check_along(run: Run) -> None:
    """The last step comes first, since it may be the one that has no value."""
    spread = (
        np.geomspace(1, run.last + 1, CHECKED_STEPS // 2) - 1,
        np.linspace(0, run.last, CHECKED_STEPS // 2),
    )
    rows = np.array([run.last, *np.unique(np.concatenate(spread).astype(int))[::-1]])
    states = run.columns["states"][rows]
    in_range = (states.blocks == 0).all(axis=1)
    times = run.system.t + rows[in_range] + 1
    agreement.check(run.system, trace(run.system), states.floats()[in_range], times)
