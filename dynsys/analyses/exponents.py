"""Lyapunov exponents of one run, by repeated QR."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from dynsys.analyses.datasets import caveats, described, number
from dynsys.engine.balls import precision
from dynsys.engine.follow import follow
from dynsys.engine.iteration import iterate, iterate_precisely, points_of
from dynsys.engine.numbers import Wide, pairs
from dynsys.engine.progress import progress
from dynsys.engine.run import failure
from dynsys.engine.tangent import carried, first_frame, orthonormalised, read_steps, window
from dynsys.engine.trace import trace
from dynsys.model.analysis import Finding, analysis, observed
from dynsys.model.system import System
from dynsys.model.values import exact, whole

CHECKPOINTS, BATCHES = 200, 20
MAX_WORK = 10_000  # entries × modes², the size of one QR
REHEARSAL = 1_000_000  # entries of a first run, which finds the precision that the orbit needs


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
    rehearsal = follow(system, min(end, max(1000, REHEARSAL // size)), None, digits)
    times = np.unique(np.linspace(begin, end, CHECKPOINTS + 1).round().astype(int))
    assert not isinstance(rehearsal.digits, str)
    growth, status, last = _growth(system, modes, times, rehearsal.digits)
    if status == "ok" and rehearsal.held_from is not None:
        status, last = "stalled", rehearsal.held_from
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
            "status": described("ok, diverged, undefined or stalled", status),
            "last_step": described("the last step that is finite and not stalled", last),
            "transient": described("steps that are left out", begin),
        },
        {"t": times[1:], "mode": np.arange(modes)},
        {"arithmetic": rehearsal.arithmetic},
    )


def _growth(
    system: System, modes: int, times: np.ndarray, digits: int | None
) -> tuple[np.ndarray, str, int]:
    """The log of each mode's stretching between consecutive times; the status; the last step."""
    traced = trace(system)
    size = traced.size

    def build(with_qr: bool, inputs: Any, parameters: Any) -> list[Any]:
        z, frame, stretches = np.split(inputs[:-1], [size, size * (modes + 1)])
        following = traced.step(z, inputs[-1], parameters)[0]
        rows = carried(following, z, frame.reshape(modes, size))
        units, lengths = orthonormalised(rows) if with_qr else (list(rows), [1] * modes)
        return [*following, *np.concatenate(units), *stretches * lengths]

    program, plain = (
        traced.program.derive(functools.partial(build, with_qr), size + modes * (size + 1) + 1)
        for with_qr in (True, False)
    )

    def advance_precisely(before: int, after: int) -> int:
        """Spare digits let the costly QR wait: a step is taken to need at most eight of them."""
        stride = max(1, (digits or 0) // 8 - 2)
        for first in range(before, after, stride):
            count = min(stride, after - first)
            done = iterate_precisely(plain, traced.values, precise, first, count - 1, size)
            if done == count - 1:
                done += iterate_precisely(program, traced.values, precise, first + done, 1, size)
            if done < count:
                return first + done - before
        return after - before

    fresh = [exact(value) for value in [*first_frame(size, modes).flat, *np.ones(modes)]]
    growth = np.full((len(times), modes), np.nan)
    state, values = pairs([*system.state, *fresh]), pairs(traced.values)
    with precision(digits or 16), progress("steps", int(times[-1])) as advance:
        precise = points_of([*system.state, *fresh])
        for k, (before, after) in enumerate(itertools.pairwise([0, *times.tolist()])):
            if digits:
                done = advance_precisely(before, after)
                state = pairs(precise)
            else:
                (done,) = iterate(
                    program,
                    state[None],
                    values[None],
                    before,
                    after - before,
                    watched=size,
                    repeats=len(times),
                )
            if done < after - before:
                return growth[1:] * np.nan, str(failure(state[:size])), before + int(done)
            advance(after - before)
            growth[k] = Wide(*state[-modes:].T).log10() * math.log(10)
            # A frame that the transient has crushed, at a critical point, starts again.
            keep = -modes if k or np.isfinite(growth[0]).all() else -len(fresh)
            state[keep:], precise[keep:] = pairs(fresh[keep:]), points_of(fresh[keep:])
    return growth[1:], "ok", int(times[-1])


@exponents.summary
def _summary(result: xr.Dataset) -> Iterator[Finding | str]:
    yield from caveats(result)
    values, errors = result["exponent"].values, result["standard_error"].values
    if np.isnan(values).any():
        yield (
            "There are no exponents."
            if result["status"] != "ok"
            else "The map has no derivative somewhere on this run."
        )
        return
    shown = [number(v) + (f" ± {e:.1g}" if np.isfinite(e) else "") for v, e in zip(values, errors)]
    yield observed(
        f"Leading exponents from step {int(result['transient']):,} to "
        f"{int(result['last_step']):,}: "
        f"{', '.join(shown[:8])}{', …' * (len(shown) > 8)}. Their sum is {number(values.sum())}."
    )
    if values[0] > 3 * errors[0] + 10 / int(result["last_step"]):
        yield observed("The top one is positive: nearby runs separate.")
