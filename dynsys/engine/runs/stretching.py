"""How much a run stretches each of a frame of tangent vectors, by repeated QR."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from flint import arb

from dynsys.engine.arithmetic.balls import MAX_DIGITS, precision
from dynsys.engine.arithmetic.wide import BITS
from dynsys.engine.arithmetic.wide_arrays import Wide, narrow, pairs
from dynsys.engine.kernels.precise_orbit import PreciseOrbit
from dynsys.engine.runs.digits import reliable_run
from dynsys.engine.runs.frames import PreciseFrame, WideFrame, frame_programs
from dynsys.engine.runs.run import failure
from dynsys.engine.runs.trust import Verdict
from dynsys.engine.tracing.tangents import is_crushed
from dynsys.engine.tracing.tracer import trace
from dynsys.model.system import System
from dynsys.model.values import whole
from dynsys.progress import progress

REHEARSAL = 1_000_000  # entries of a first run, which finds the precision that the orbit needs
CRUSHED = -0.5  # an exponent below this may be rounding's: log(1e-16), spread over a long cycle
TRIAL_STEPS = 128
TRIAL_DIGITS = (100, 300)


class Stretching(NamedTuple):
    """What `stretching` found.

    Attributes:
        growth: The logarithm of each mode's stretch, by (interval, mode); NaN if the run is lost.
        status: As of a run.
        last: The last step that is finite and not stalled, counted from the start.
        arithmetic: What it was computed in.
    """

    growth: np.ndarray
    status: str
    last: int
    arithmetic: str


def stretching(
    system: System, modes: int, times: np.ndarray, digits: int | None = None
) -> Stretching:
    """How much a run stretches its leading directions, from which Lyapunov exponents follow.

    Args:
        system: The system, at the run's start.
        modes: How many directions to follow.
        times: Increasing counts of steps. The stretch is measured from each to the next.
        digits: Run in this precision.

    Examples:
        >>> from dynsys.toolkit import stretching
        >>> found = stretching(dynsys.system("henon"), 2, np.array([0, 1, 3]))
        >>> np.exp(found.growth.sum(axis=1)).round(6).tolist()  # each step scales areas by 0.3
        [0.3, 0.09]
    """
    begin = int(times[0])
    end = int(times[-1])
    steps = min(end, max(1000, REHEARSAL // trace(system).size))
    digits = None if digits is None else whole(digits, "digits", 16, MAX_DIGITS)
    # A tangent costs about as much as the step, and a little more where it is multiplied.
    instructions = int(end * len(trace(system).program.code) * (1 + 1.5 * modes))
    rehearsal = reliable_run(system, steps, digits, None, Verdict.LATE, instructions)
    growth, status, last, state = _growth(system, modes, times, rehearsal.digits)
    if status == "ok" and rehearsal.status in ("stalled", "sensitive"):
        status = rehearsal.status
        last = rehearsal.usable if status == "stalled" else last
    rates = growth.sum(axis=0) / (end - begin)
    if (np.isfinite(rates) & (rates < CRUSHED)).any():
        growth[:, _shrinks_without_limit(system, modes, state, end)] = -np.inf
    return Stretching(growth, status, last, rehearsal.arithmetic)


def _growth(
    system: System, modes: int, times: np.ndarray, digits: int | None
) -> tuple[np.ndarray, str, int, np.ndarray]:
    """The log of each mode's stretching between consecutive times; the status; the last step,
    and the state there.
    """
    size = trace(system).size
    growth = np.full((len(times), modes), np.nan)
    with precision(digits or 16), progress("steps", int(times[-1])) as advance:
        frame = (
            PreciseFrame(system, modes, digits)
            if digits
            else WideFrame(system, modes, int(times[-1]))
        )
        for k, (before, after) in enumerate(itertools.pairwise([0, *times.tolist()])):
            done = frame.advance(system.t + before, after - before)
            state = frame.state
            if done < after - before:
                return growth[1:] * np.nan, str(failure(state[:size])), before + done, state
            advance(after - before)
            growth[k] = Wide(*state[-modes:].T).log10() * math.log(10)
            afresh = np.arange(len(state)) >= len(state) - modes
            if not k:  # vectors that the transient has crushed, at a critical point, start again
                vectors = narrow(state[size:-modes]).reshape(modes, size)
                afresh[size:-modes] = np.repeat(is_crushed(vectors), size)
            frame.restart(np.flatnonzero(afresh).tolist())
    return growth[1:], "ok", int(times[-1]), frame.state


def _shrinks_without_limit(system: System, modes: int, state: np.ndarray, steps: int) -> np.ndarray:
    """Which modes shrink without limit as the digits rise, in a short run on from this frame."""
    traced = trace(system)
    program = frame_programs(system, modes).with_qr
    rates = []
    for digits in TRIAL_DIGITS:
        with precision(digits):
            start = [arb(m) * arb(2) ** (BITS * int(k)) for m, k in state.tolist()]
            orbit = PreciseOrbit(traced.values, start)
            orbit.advance(program, system.t + steps, TRIAL_STEPS, traced.size)
            stretches = pairs(map(arb, orbit.state[-modes:]))
        rates.append(Wide(*stretches.T).log10() / TRIAL_STEPS)
    return (rates[1] == -np.inf) | (rates[1] < rates[0] - 1)
