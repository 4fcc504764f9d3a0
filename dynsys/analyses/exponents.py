"""Lyapunov exponents of one run, by repeated QR."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any

import numpy as np
import xarray as xr
from flint import arb

from dynsys.analyses.datasets import caveats, described, number
from dynsys.engine.arithmetic.balls import precision, rational
from dynsys.engine.arithmetic.wide import BITS
from dynsys.engine.arithmetic.wide_arrays import Wide, narrow, pairs
from dynsys.engine.kernels.one_orbit import iterate
from dynsys.engine.kernels.precise_orbit import PreciseOrbit
from dynsys.engine.progress import progress
from dynsys.engine.runs.follow import follow
from dynsys.engine.runs.run import STATUS, failure
from dynsys.engine.tracing.powers import cheapened
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.tangents import (
    carried,
    first_frame,
    is_orthonormal,
    orthonormalised,
    read_steps,
    window,
)
from dynsys.engine.tracing.tracer import trace
from dynsys.model.analysis import Finding, analysis, observed
from dynsys.model.system import System
from dynsys.model.values import whole

CHECKPOINTS, BATCHES = 200, 20
MAX_WORK = 10_000  # entries × modes², the size of one QR
REHEARSAL = 1_000_000  # entries of a first run, which finds the precision that the orbit needs
CRUSHED = -0.5  # an exponent below this may be rounding's: log(1e-16), spread over a long cycle
TRIAL_STEPS, TRIAL_DIGITS = 128, (100, 300)


@analysis
def exponents(
    system: System,
    *,
    steps: int = 100_000,
    transient: int | None = None,
    init: Mapping[str, Any] | None = None,
    digits: int | None = None,
    modes: int | None = None,
) -> xr.Dataset:
    """The Lyapunov spectrum, or its first `modes` exponents, over `steps` steps after `transient`.

    Without a transient the run is `steps` long and its first tenth is left out. A state of
    more than 21 entries gets as many exponents as are affordable.
    """
    system = system.starting_at(init)
    size = trace(system).size
    most = min(size, max(1, math.isqrt(MAX_WORK // size)))
    modes = most if modes is None else whole(modes, "modes", most=most)
    begin, end = window(*read_steps(steps, transient))
    rehearsal = follow(
        system, min(end, max(1000, REHEARSAL // size)), None, digits, for_statistics=True
    )
    times = np.unique(np.linspace(begin, end, CHECKPOINTS + 1).round().astype(int))
    assert not isinstance(rehearsal.digits, str)
    growth, status, last, state = _growth(system, modes, times, rehearsal.digits)
    if status == "ok" and rehearsal.status in ("stalled", "sensitive"):
        status = rehearsal.status
        last = rehearsal.usable if status == "stalled" else last
    rates = growth.sum(axis=0) / (end - begin)
    if (np.isfinite(rates) & (rates < CRUSHED)).any():
        growth[:, _is_crushed(system, modes, state, end)] = -np.inf
    with np.errstate(invalid="ignore"):
        running = growth.cumsum(axis=0) / (times[1:] - begin)[:, None]
        order = np.argsort(-running[-1], kind="stable")
        batches = [part for part in np.array_split(np.arange(len(growth)), BATCHES) if len(part)]
        means = np.array(
            [growth[part].sum(axis=0) / np.diff(times)[part].sum() for part in batches]
        )
        error = means.std(axis=0) / np.sqrt(len(means) - 1 or np.nan)
    return xr.Dataset(
        {
            "exponent": described(
                "Lyapunov exponents, per step, descending", running[-1, order], "mode"
            ),
            "standard_error": described(
                f"from the spread of {BATCHES} consecutive batches", error[order], "mode"
            ),
            "running_exponent": described(
                "the estimate up to step t", running[:, order], ("t", "mode")
            ),
            "status": described(", ".join(STATUS), status),
            "last_step": described("the last step that is finite and not stalled", system.t + last),
            "transient": described("the step after which they are measured", system.t + begin),
        },
        {"t": system.t + times[1:], "mode": np.arange(modes)},
        {"arithmetic": rehearsal.arithmetic},
    )


def _programs(system: System, modes: int) -> tuple[Program, Program]:
    """The step with a frame and each mode's stretch as further states: with QR, and without."""
    traced = trace(system)
    size = traced.size

    def build(with_qr: bool, inputs: Any, parameters: Any) -> list[Any]:
        z, frame, stretches = np.split(inputs[:-1], [size, size * (modes + 1)])
        following = traced.step(z, inputs[-1], parameters)[0]
        rows = carried(following, z, frame.reshape(modes, size))
        units, lengths = orthonormalised(rows) if with_qr else (list(rows), [1] * modes)
        return [*following, *np.concatenate(units), *stretches * lengths]

    def derived(with_qr: bool) -> Program:
        inputs = size + modes * (size + 1) + 1
        return traced.program.derive(functools.partial(build, with_qr), inputs)

    return system.derived(f"tangent {modes}", lambda: (derived(True), derived(False)))


def _fresh_frame(size: int, modes: int) -> list[Fraction]:
    return [Fraction(value) for value in [*first_frame(size, modes).flat, *np.ones(modes)]]


def _growth(
    system: System, modes: int, times: np.ndarray, digits: int | None
) -> tuple[np.ndarray, str, int, np.ndarray]:
    """The log of each mode's stretching between consecutive times; the status; the last step,
    and the state there.
    """
    traced, (program, plain) = trace(system), _programs(system, modes)
    size, fresh, fast = traced.size, _fresh_frame(traced.size, modes), cheapened(program)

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
    state, values = pairs([*system.state, *fresh]), pairs(traced.values)[None]
    with precision(digits or 16), progress("steps", int(times[-1])) as advance:
        frame = [arb(rational(value)) for value in fresh]
        orbit = PreciseOrbit(traced.values, [*map(rational, system.state), *frame])
        for k, (before, after) in enumerate(itertools.pairwise([0, *times.tolist()])):
            if digits:
                done = advance_precisely(before, after)
                state = pairs(map(arb, orbit.state))
            else:
                t, steps = system.t + before, after - before
                (done,) = iterate(
                    fast, state[None], values, t, steps, watched=size, repeats=len(times)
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
    traced, program, rates = trace(system), _programs(system, modes)[0], []
    for digits in TRIAL_DIGITS:
        with precision(digits):
            start = [arb(m) * arb(2) ** (BITS * int(k)) for m, k in state.tolist()]
            frame = [arb(rational(value)) for value in _fresh_frame(traced.size, modes)]
            orbit = PreciseOrbit(traced.values, [*start, *frame])
            orbit.advance(program, system.t + steps, TRIAL_STEPS, traced.size)
            stretches = pairs(map(arb, orbit.state[-modes:]))
        rates.append(Wide(*stretches.T).log10() / TRIAL_STEPS)
    return (rates[1] == -np.inf) | (rates[1] < rates[0] - 1)


@exponents.summary
def _summary(result: xr.Dataset) -> Iterator[Finding | str]:
    yield from caveats(result)
    values, errors = result["exponent"].values, result["standard_error"].values
    if np.isnan(values).any() or result["status"] == "stalled":
        yield (
            "There are no exponents."
            if result["status"] not in ("ok", "sensitive")
            else "The map has no derivative somewhere on this run."
        )
        return
    shown = [number(v) + (f" ± {e:.1g}" if np.isfinite(e) else "") for v, e in zip(values, errors)]
    yield observed(
        f"Leading exponents from step {int(result['transient']):,} to "
        f"{int(result['last_step']):,}: "
        f"{', '.join(shown[:8])}{', …' * (len(shown) > 8)}. Their sum is {number(values.sum())}."
    )
    if values[0] > 3 * errors[0] + 10 / int(result["last_step"] - result["transient"]):
        yield observed(
            "The top one is positive: over these steps, nearby runs separate, to first order."
        )
