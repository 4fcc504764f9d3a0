"""Raising the digits of a run until rounding decides nothing, for as long as that is affordable."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from flint import fmpq

from dynsys.engine.arithmetic.balls import MAX_DIGITS, precision, rational
from dynsys.engine.arithmetic.operations import ELEMENTARY
from dynsys.engine.kernels.precise_orbit import PreciseOrbit
from dynsys.engine.runs.simulate import recorder, simulate
from dynsys.engine.runs.traced_run import TracedRun
from dynsys.engine.runs.trust import Verdict, burst_alike, compared, tried
from dynsys.engine.tracing import cross_check
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.tracer import trace
from dynsys.model.system import System
from dynsys.model.values import whole

FIRST_DIGITS, MORE_DIGITS = 50, 5  # the ladder's first rung, and the factor between rungs
PRECISION_SECONDS = 30  # the most that all the reruns together are expected to cost
EXACT_TRIAL = 400  # steps; a position that is still a short rational after these stays one


def read_digits(digits: int | None) -> int | None:
    """The option as a user gave it."""
    return None if digits is None else whole(digits, "digits", 16, MAX_DIGITS)


def reliable_run(
    system: System,
    steps: int,
    digits: int | None,
    every: int | None,
    enough: Verdict,
    sequel: int = 0,
) -> TracedRun:
    """`sequel` counts the instructions that the caller will then execute in the run's digits."""
    run, verdict = tried(system, steps, digits, every)
    if digits is None:
        assert run.trust is not None
        # On a circle a run can agree with its twin, and yet be on the wrong side of the seam.
        is_in_doubt = run.trust.steps < run.last or (enough < Verdict.LATE and trace(system).seams)
        tries_exactly = is_in_doubt and verdict <= enough and _stays_exact(system)
        for more in _affordable_digits(system, steps, sequel):
            if verdict <= enough and not tries_exactly:
                break
            # Statistics may survive the rounding that decides a single burst.
            may_do = enough == Verdict.LATE and verdict == Verdict.BURST
            if not may_do:
                del run  # its memory is needed
            finer = replace(simulate(system, steps, more), every=every)
            if may_do and burst_alike(run, finer):
                verdict = Verdict.LATE
                break
            run, verdict = compared(finer)
            del finer
            tries_exactly = False
    _check_along(run)
    if verdict <= Verdict.LATE or run.status != "ok":
        return run
    return replace(run, status="stalled" if verdict == Verdict.HELD else "sensitive")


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


def _affordable_digits(system: System, steps: int, sequel: int) -> Iterator[int]:
    program = recorder(system)[0]
    given = (*system.state, *trace(system).values)
    digits = FIRST_DIGITS + max(value.denominator.bit_length() for value in given) // 3
    seconds = 0.0
    while digits <= MAX_DIGITS:
        seconds += 2 * seconds_for(program, steps, digits)
        if seconds + sequel * _microseconds(digits) * 1e-6 > PRECISION_SECONDS:
            return
        yield digits
        digits *= MORE_DIGITS


def seconds_for(program: Program, steps: int, digits: int) -> float:
    """What so many steps are expected to take. No result depends on what they really do."""
    functions = sum(name in ELEMENTARY for name, _, _ in program.code)
    microseconds = (
        len(program.code) * _microseconds(digits)
        + functions * (0.4 + (digits / 150) ** 1.6)
        + 0.6 * len(program.outputs)
    )
    return steps * microseconds * 1e-6


def _microseconds(digits: int) -> float:
    """Of one instruction."""
    return 0.07 + (digits / 1200) ** 1.6


CHECKED_STEPS = 24


def _check_along(run: TracedRun) -> None:
    """The last step comes first, since it may be the one that has no value."""
    spread = (
        np.geomspace(1, run.last + 1, CHECKED_STEPS // 2) - 1,
        np.linspace(0, run.last, CHECKED_STEPS // 2),
    )
    rows = np.array([run.last, *np.unique(np.concatenate(spread).astype(int))[::-1]])
    states = run.states[rows]
    in_range = (states.blocks == 0).all(axis=1)
    times = run.system.t + rows[in_range] + 1
    cross_check.check(run.system, trace(run.system), states.floats()[in_range], times)
