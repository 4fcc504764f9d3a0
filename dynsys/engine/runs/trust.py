"""How far a run can be trusted, and what rounding did to it, by comparison with its twins."""

import enum
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dynsys.engine.arithmetic.wide_arrays import Wide
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.kernels.precise_orbit import Ties
from dynsys.engine.resources import alongside
from dynsys.engine.runs import parting
from dynsys.engine.runs.bursts import bursts_of
from dynsys.engine.runs.run import Trust
from dynsys.engine.runs.simulate import recorder, simulate
from dynsys.engine.runs.traced_run import TracedRun
from dynsys.engine.runs.twins import is_abrupt
from dynsys.engine.tracing.circles import Space
from dynsys.engine.tracing.tracer import trace
from dynsys.model.system import System

FEWEST_BURSTS = 20  # for a comparison of their statistics
ALIKE = 0.1
WORTH_A_THREAD = 10_000_000  # instructions


class Verdict(enum.IntEnum):
    """What rounding did to a run, from nothing to the worst."""

    NOTHING = enum.auto()  # or nothing beside the sizes that the run has had
    CHAOS = enum.auto()  # the twin parted early, and keeps the same statistics
    LATE = enum.auto()  # it parted late, so a few more digits would give the whole run
    BURST = enum.auto()  # it decided a burst
    DECIDED = enum.auto()  # it decided where the run ends up
    HELD = enum.auto()  # it held the run where the twin moved on


def tried(
    system: System, steps: int, digits: int | None, every: int | None
) -> tuple[TracedRun, Verdict]:
    """A run with how far it can be trusted, and the worst that any twin says."""
    is_long = steps * len(trace(system).program.code) > WORTH_A_THREAD
    if digits is not None or not is_long:  # Arb holds Python's lock
        return compared(replace(simulate(system, steps, digits), every=every))
    recorder(system)  # once, for both
    with alongside(lambda poll: simulate(system, steps, push=1, poll=poll)) as untied:
        return compared(replace(simulate(system, steps), every=every), untied)


def compared(
    run: TracedRun, untied: Callable[[], TracedRun] | None = None
) -> tuple[TracedRun, Verdict]:
    """The same for a run in hand. `untied` gives its first twin, unless entries are tied."""
    if run.is_exact:
        return replace(run, trust=Trust(run.last)), Verdict.NOTHING
    system = run.system
    traced = trace(run.system)
    ties = _ties(run)
    trusted = run.last
    worst = Verdict.NOTHING
    loss_error = -np.inf
    for push in (1, -1) if is_abrupt(traced.program, traced.values, traced.seams) else (1,):
        if untied and push == 1 and not ties:
            twin = untied()
        else:
            twin = simulate(system, run.steps, run.digits, push, ties)
        close, apart = parting.agreement(run, twin, traced.space)
        trusted = min(trusted, apart)
        worst = max(worst, _verdict(run, twin, traced.space, close, apart))
        if run.loss is not None and twin.loss is not None and traced.has_full_loss:
            ours = run.loss[run.last : run.last + 1]
            theirs = twin.loss[run.last : run.last + 1]
            error = ours.plus(theirs.times(-1)).log10().item()
            loss_error = max(loss_error, np.nan_to_num(error, nan=np.inf, neginf=-np.inf))
    return replace(run, trust=Trust(trusted, worst > Verdict.NOTHING, loss_error)), worst


def _verdict(run: TracedRun, twin: TracedRun, space: Space, close: int, apart: int) -> Verdict:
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
        starts, ends, _ = bursts_of(run.sharpness.w)
        # One burst that takes the twin all the way apart has grown out of rounding errors.
        is_seeded = ((starts <= close) & (ends > apart)).any()
        if is_seeded or (starts[:1] > apart).any() or (ends[:1] > apart).any():
            return Verdict.BURST
    return Verdict.CHAOS if apart < parting.EARLY * run.steps else Verdict.LATE


def burst_alike(run: TracedRun, finer: TracedRun) -> bool:
    """Whether far more digits leave the later bursts as frequent and as high as they were.

    Bursts that grow out of rounding errors come later and rise higher when those are smaller.
    """
    if finer.status != "ok":
        return False
    found = []
    for one in (run, finer):
        starts, _, peaks = bursts_of(one.sharpness.w)
        late = peaks[starts > one.steps // 4] - EDGE
        if len(late) < FEWEST_BURSTS:
            return False
        found.append((len(late), late.mean(), np.quantile(late, 0.9)))
    return bool(np.allclose(found[0], found[1], rtol=ALIKE, atol=0))


def _ties(run: TracedRun) -> Ties:
    """Entries that start as mirror images and stay so to the last bit: the symmetry is real."""
    rows = np.unique(np.linspace(0, run.last, 300).astype(int))
    sample: Wide = run.states[rows]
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
