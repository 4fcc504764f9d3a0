"""The run that analyses use: in whatever arithmetic it takes to get it right."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import casadi as ca
import numpy as np

from dynsys.engine.balls import MAX_DIGITS, points, precision
from dynsys.engine.batches import Batched, batched, slices
from dynsys.engine.network_run import simulate_network
from dynsys.engine.run import Run, recorder, simulate
from dynsys.engine.sharpness import is_held_above_edge
from dynsys.engine.symbols import column, symbols
from dynsys.engine.trace import trace
from dynsys.model.errors import InputError
from dynsys.model.network import Network
from dynsys.model.system import System
from dynsys.model.values import whole

SPARE_DIGITS = 5  # a move with fewer correct digits than this counts as lost to rounding
FIRST_DIGITS = 120
PRECISION_SECONDS = 30  # the most that one rerun in higher precision is expected to cost
LARGEST_JACOBIAN = 600


def follow(
    system: System,
    steps: Any,
    init: Mapping[str, Any] | None = None,
    digits: Any = None,
    every: Any = None,
) -> Run:
    """Run a system. The latest run is kept, since several analyses usually share it."""
    steps = whole(steps, "steps")
    digits = None if digits is None else whole(digits, "digits", 16, MAX_DIGITS)
    every = None if every is None else whole(every, "every")
    system = system.starting_at(init)
    latest: dict[tuple, Run] = system.derived("latest run", dict)
    is_network = isinstance(system.loss, Network)
    key = (
        steps,
        digits,
        is_network and every,
        tuple(v.tobytes() if is_network else tuple(v) for v in system.start.values()),
    )
    if key not in latest:
        latest.clear()
        latest[key] = (
            simulate_network(system, steps, digits, every)
            if is_network
            else _reliable(system, steps, digits)
        )
    return latest[key]


def jacobian_along(system: System) -> Batched:
    """From rows of (state..., t) to the full map's Jacobians, flattened by rows."""

    def make() -> Batched:
        traced = trace(system)
        z, parameters = symbols(traced.size + 1), symbols(len(traced.values))
        matrix = ca.jacobian(column(traced.step(z[:-1], z[-1], parameters)[0]), column(z[:-1]))
        return batched(z, parameters, traced.values, matrix.T)

    return system.derived("jacobian", make)


def _reliable(system: System, steps: int, digits: int | None) -> Run:
    """Near a point other than 0, a deep dip needs digits as well as exponent: raise them."""
    if digits is None and _parameters_cancel(system):
        digits = next(iter(_affordable_digits(system, steps)), None)
        if digits is None:
            raise InputError(
                "these parameters cancel in float64, as 1 − β does for β too near 1; use fewer "
                "steps, or give `digits`"
            )
    run = simulate(system, steps)
    onset = _held_at_unstable_point(run, 16)
    if onset is None and digits is None:
        return run
    for current in [digits] if digits else _affordable_digits(system, steps):
        run, earlier = simulate(system, steps, current), onset
        onset = _held_at_unstable_point(run, current)
        # More digits delay a stall. An orbit that stops at the same step has landed exactly.
        if onset is None or (onset == earlier and _stops(run, onset)):
            return run
    return replace(run, status="stalled", held_from=onset)


def _parameters_cancel(system: System) -> bool:
    """Whether float64 loses most digits of something computed from the parameters alone."""
    traced = trace(system)
    first, count = traced.program.first_result, traced.program.setup
    setup = replace(
        traced.program, code=traced.program.code[:count], outputs=tuple(range(first, first + count))
    )
    with precision(15):
        rough = setup.at(points, traced.values)([None] * setup.inputs)
    with precision(200):
        true = setup.at(points, traced.values)([None] * setup.inputs)
        return any(abs(a - b) > 1e-6 * abs(b) > 1e-150 * abs(a) for a, b in zip(rough, true))


def _affordable_digits(system: System, steps: int) -> list[int]:
    program = recorder(system, moves=True)[0]
    longest = (
        max(value.denominator.bit_length() for value in (*system.state, *trace(system).values)) // 3
    )
    ladder = [(FIRST_DIGITS + longest) * 4**k for k in range(5)]

    def seconds(digits: int) -> float:
        per_step = len(program.code) * (0.4 + (digits / 1000) ** 1.6) + 1.5 * len(program.outputs)
        return steps * per_step * 1e-6

    return [digits for digits in ladder if seconds(digits) < PRECISION_SECONDS]


def _watched(run: Run) -> slice:
    return slice(run.system.positions)


def _stops(run: Run, onset: int) -> bool:
    moves = run.columns["move"].mantissa[onset : run.last, _watched(run)]
    return bool((moves == 0).all(axis=0).any())


def _held(run: Run, digits: int) -> np.ndarray:
    """For each step and coordinate, whether three moves in a row were lost to rounding."""
    rows, watched = slice(run.last + 1), _watched(run)
    x = run.columns["states"][rows, watched]
    if "move" in run.columns:
        moves = run.columns["move"][: run.last, watched]
        still = moves.log10() < x[:-1].log10() - digits + SPARE_DIGITS
    else:
        still = np.empty((run.last, x.mantissa.shape[1]), bool)
        for part in slices(run.last, 8 * still.shape[1]):
            here, there = x[part], x[part.start + 1 : part.stop + 1]
            noise = abs(here.mantissa) * 10.0 ** (SPARE_DIGITS - digits)
            small = abs(there.mantissa - here.mantissa) < noise
            still[part] = small & (there.blocks == here.blocks)
    return still[:-2] & still[1:-1] & still[2:]


def _held_at_unstable_point(run: Run, digits: int) -> int | None:
    """The step from which rounding held a coordinate that later had to move, if there is one."""
    held = _held(run, digits)
    if not held.any():
        return None
    size = len(run.system.state)
    if size > LARGEST_JACOBIAN and run.system.is_optimizer:
        onset = int(held.any(axis=1).argmax())
        return onset if is_held_above_edge(run, np.logical_or.reduce(held, axis=1)) else None
    # If a held point turns unstable, it is so when the hold ends.
    budget = int(np.clip(2e8 / size**3, 2, 64))
    ends = np.flatnonzero((held & ~np.roll(held, -1, axis=0)).any(axis=1))[:budget]
    times = np.flatnonzero(held.any(axis=1))
    times = np.union1d(ends, times[np.linspace(0, len(times) - 1, budget).astype(int)])
    for t in times:
        point = np.append(run.columns["states"][t].floats(), t + 1)
        point[point == 0] = 1e-250  # √v has no derivative at 0
        matrix = np.nan_to_num(jacobian_along(run.system)(point[None]), posinf=1e100, neginf=-1e100)
        stuck = held[t] & _in_unstable_mode(matrix.reshape(size, size))[_watched(run)]
        if stuck.any():
            return int(held[:, stuck.argmax()].argmax())
    return None


def _in_unstable_mode(matrix: np.ndarray) -> np.ndarray:
    """Which variables take part in a growing mode, by participation factors, which ignore units."""
    values, right = np.linalg.eig(matrix)
    growing = abs(values) > 1 + 1e-9
    if not growing.any():
        return np.zeros(len(matrix), bool)
    others, left = np.linalg.eig(matrix.T)
    nearest = abs(values[growing, None] - others).argmin(axis=1)
    share = abs(right[:, growing] * left[:, nearest])
    return (share > 1e-3 * share.max(axis=0)).any(axis=1)
