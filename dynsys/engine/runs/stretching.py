"""How much a run stretches each of a frame of tangent vectors, by repeated QR."""

import functools
import itertools
import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from flint import arb

from dynsys.engine.arithmetic.balls import precision, rational
from dynsys.engine.arithmetic.wide import BITS
from dynsys.engine.arithmetic.wide_arrays import Wide, narrow, pairs
from dynsys.engine.kernels.precise_orbit import PreciseOrbit
from dynsys.engine.kernels.wide_orbits import iterate
from dynsys.engine.progress import progress
from dynsys.engine.runs.follow import follow_states
from dynsys.engine.runs.run import failure
from dynsys.engine.tracing.layout import Layout, State
from dynsys.engine.tracing.powers import cheapened
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.symbols import Symbolic, Symbols
from dynsys.engine.tracing.tangents import carried, first_frame, is_orthonormal, orthonormalised
from dynsys.engine.tracing.tracer import trace
from dynsys.model.system import System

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
    rehearsal = follow_states(system, steps, digits=digits, for_statistics=True)
    growth, status, last, state = _growth(system, modes, times, rehearsal.digits)
    if status == "ok" and rehearsal.status in ("stalled", "sensitive"):
        status = rehearsal.status
        last = rehearsal.usable if status == "stalled" else last
    rates = growth.sum(axis=0) / (end - begin)
    if (np.isfinite(rates) & (rates < CRUSHED)).any():
        growth[:, _is_crushed(system, modes, state, end)] = -np.inf
    return Stretching(growth, status, last, rehearsal.arithmetic)


def _programs(system: System, modes: int) -> tuple[Program, Program]:
    """The step with a frame and each mode's stretch as further states: with QR, and without."""
    traced = trace(system)
    size = traced.size

    shapes = {"z": (size,), "frame": (modes, size), "stretches": (modes,)}
    layout = Layout(tuple(State(*pair) for pair in shapes.items()))

    def build(with_qr: bool, inputs: Symbols, parameters: Symbols) -> list[Symbolic]:
        z, frame, stretches = layout.parts(inputs)
        following = traced.step(z, inputs[layout.t], parameters).state
        rows = carried(following, z, frame)
        units, lengths = orthonormalised(rows) if with_qr else (list(rows), [1] * modes)
        return [*following, *np.concatenate(units), *stretches * lengths]

    def derived(with_qr: bool) -> Program:
        return traced.program.derive(functools.partial(build, with_qr), layout.inputs)

    return system.derived(f"tangent {modes}", lambda: (derived(True), derived(False)))


def _fresh_frame(size: int, modes: int) -> list[Fraction]:
    return [Fraction(value) for value in [*first_frame(size, modes).flat, *np.ones(modes)]]


def _growth(
    system: System, modes: int, times: np.ndarray, digits: int | None
) -> tuple[np.ndarray, str, int, np.ndarray]:
    """The log of each mode's stretching between consecutive times; the status; the last step,
    and the state there.
    """
    traced = trace(system)
    (program, plain) = _programs(system, modes)
    size = traced.size
    fresh = _fresh_frame(traced.size, modes)
    fast = cheapened(program)

    def advance_precisely(before: int, after: int) -> int:
        """Spare digits let the costly QR wait: a step is taken to need at most eight of them."""
        stride = max(1, (digits or 0) // 8 - 2)
        for first in range(before, after, stride):
            count = min(stride, after - first)
            done = orbit.advance(plain, system.t + first, count - 1, size)
            if done == count - 1:
                done += orbit.advance(program, system.t + first + done, 1, size)
            if done < count:
                return first + done - before
        return after - before

    growth = np.full((len(times), modes), np.nan)
    state = pairs([*system.state, *fresh])
    values = pairs(traced.values)
    with precision(digits or 16), progress("steps", int(times[-1])) as advance:
        frame = [arb(rational(value)) for value in fresh]
        orbit = PreciseOrbit(traced.values, [*map(rational, system.state), *frame])
        for k, (before, after) in enumerate(itertools.pairwise([0, *times.tolist()])):
            if digits:
                done = advance_precisely(before, after)
                state = pairs(map(arb, orbit.state))
            else:
                t = system.t + before
                steps = after - before
                (done,) = iterate(
                    fast, values, state[None], t, steps, watched=size, repeats=len(times)
                )
            if done < after - before:
                return growth[1:] * np.nan, str(failure(state[:size])), before + int(done), state
            advance(after - before)
            growth[k] = Wide(*state[-modes:].T).log10() * math.log(10)
            # A frame that the transient has crushed, at a critical point, starts again.
            is_whole = k or is_orthonormal(narrow(state[size:-modes]).reshape(modes, size))
            keep = -modes if is_whole else -len(fresh)
            state[keep:], orbit.state[keep:] = pairs(fresh[keep:]), frame[keep:]
    return growth[1:], "ok", int(times[-1]), state[:size]


def _is_crushed(system: System, modes: int, state: np.ndarray, steps: int) -> np.ndarray:
    """Which modes shrink without limit as the digits rise, over a short run on from `state`."""
    traced = trace(system)
    program = _programs(system, modes)[0]
    rates = []
    for digits in TRIAL_DIGITS:
        with precision(digits):
            start = [arb(m) * arb(2) ** (BITS * int(k)) for m, k in state.tolist()]
            frame = [arb(rational(value)) for value in _fresh_frame(traced.size, modes)]
            orbit = PreciseOrbit(traced.values, [*start, *frame])
            orbit.advance(program, system.t + steps, TRIAL_STEPS, traced.size)
            stretches = pairs(map(arb, orbit.state[-modes:]))
        rates.append(Wide(*stretches.T).log10() / TRIAL_STEPS)
    return (rates[1] == -np.inf) | (rates[1] < rates[0] - 1)
