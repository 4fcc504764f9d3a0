"""How much a run stretches each of a frame of tangent vectors, by repeated QR."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dynsys.engine.arithmetic.balls import precision
from dynsys.engine.arithmetic.wide_arrays import Wide, narrow
from dynsys.engine.runs.digits import PRECISION_SECONDS, read_digits, reliable_run, seconds_for
from dynsys.engine.runs.frames import FramePrograms, PreciseFrame, WideFrame
from dynsys.engine.runs.run import failure
from dynsys.engine.runs.trust import Verdict
from dynsys.engine.tracing.tangents import FLOAT_DIGITS, Frames
from dynsys.engine.tracing.tracer import trace
from dynsys.model.system import System
from dynsys.progress import Budget, progress

REHEARSAL = 1_000_000  # entries of a first run, which finds the precision that the orbit needs
CRUSHED = -0.5  # an exponent below this may be rounding's: log(1e-16), spread over a long cycle
TRIAL_STEPS = 128
TRIAL_DIGITS = (100, 300)
FEW_STEPS = 16  # which are taken again, around one that leaves a stretch in doubt
FURTHER_DIGITS = (100, 500, 2500)  # in which they are. What still cancels then is taken to be 0
CANCELLED = 8  # digits that a step is expected to cost at most


class Stretching(NamedTuple):
    """What `stretching` found.

    Attributes:
        growth: The logarithm of each mode's stretch, by (interval, mode); NaN if the run is lost,
            or if rounding hides the stretch and more digits are not affordable.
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
    # A tangent costs about as much as the step, and a little more where it is multiplied.
    instructions = int(end * len(trace(system).program.code) * (1 + 1.5 * modes))
    rehearsal = reliable_run(system, steps, read_digits(digits), None, Verdict.LATE, instructions)
    with precision(rehearsal.digits or FLOAT_DIGITS), progress("steps", end) as advance:
        run = _FramedRun(system, modes, end, rehearsal.digits)
        rows = []
        for before, after in itertools.pairwise([0, *times.tolist()]):
            if before <= max(begin, end - TRIAL_STEPS):
                late = run.frame.copy(), before
            if (done := run.advance(before, after - before)) < after - before:
                unknown = np.full((len(times) - 1, modes), np.nan)
                return Stretching(unknown, run.failure, before + done, rehearsal.arithmetic)
            advance(after - before)
            rows.append(run.take_growth())
            if after == begin:
                run.revive()
    growth = np.array(rows[1:])
    rates = growth.sum(axis=0) / (end - begin)
    if (np.isfinite(rates) & (rates < CRUSHED)).any():
        growth[:, run.shrink_without_limit(*late, end)] = -np.inf
    leading = np.sort(np.argsort(-growth.sum(axis=0), kind="stable")[:modes])
    status = "sensitive" if run.is_in_doubt else "ok"
    if rehearsal.status in ("stalled", "sensitive"):
        status = rehearsal.status
    last = rehearsal.usable if status == "stalled" else end
    return Stretching(growth[:, leading], status, last, rehearsal.arithmetic)


Frame = WideFrame | PreciseFrame


class _FramedRun:
    """A run of `total` steps with its frames, which take more digits wherever they need them."""

    def __init__(self, system: System, modes: int, total: int, digits: int | None) -> None:
        traced = trace(system)

        def make() -> Callable[[int], FramePrograms]:
            frames = Frames.of(traced.program, modes)
            return functools.cache(lambda digits: FramePrograms(traced, frames, digits))

        self.first = system.t
        self.programs_in = system.derived(f"frames of {modes}", make)
        self.programs = self.programs_in(digits or FLOAT_DIGITS)
        start = self.programs.start(list(system.state))
        self.frame: Frame = (
            PreciseFrame(self.programs, start, max(1, digits // CANCELLED - 2))
            if digits
            else WideFrame(self.programs, start, total)
        )
        self.budget = Budget("seconds in more digits", PRECISION_SECONDS)
        self.is_in_doubt = False

    @property
    def failure(self) -> str:
        return str(failure(self.frame.wide(self.programs.layout.columns("z"))))

    def advance(self, before: int, steps: int) -> int:
        """Returns how many steps left the orbit finite."""
        earlier = self.frame.copy()
        done = self.frame.advance(self.first + before, steps)
        if done < steps or not _doubtful_modes(self.frame):
            return done
        if self.budget.is_spent:
            self.is_in_doubt = True
        elif steps <= FEW_STEPS:
            self._settle(earlier, before, steps)
        else:
            self.frame = earlier
            half = steps // 2
            done = self.advance(before, half)
            return done if done < half else half + self.advance(before + half, steps - half)
        return steps

    def _settle(self, earlier: Frame, before: int, steps: int) -> None:
        """Carry the frames over these steps again, in as many digits as leave no doubt."""
        programs = self.programs
        for further in FURTHER_DIGITS:
            digits = programs.digits + further
            finer = self._again(earlier, before, steps, digits)
            self.budget.spend(seconds_for(finer.programs.with_qr, steps, digits))
            if not (doubtful := _doubtful_modes(finer)):
                break
        for mode in doubtful:
            crushed = [*programs.entries_of(mode), programs.stretches.start + mode]
            finer.put(crushed, [0] * len(crushed))
        entries = list(range(programs.vectors.start, programs.stretches.stop))
        self.frame.put(entries, finer.numbers()[programs.vectors.start :])

    def _again(self, earlier: Frame, before: int, steps: int, digits: int) -> PreciseFrame:
        with precision(digits):
            finer = PreciseFrame(self.programs_in(digits), earlier.numbers())
            finer.advance(self.first + before, steps)
        return finer

    def take_growth(self) -> np.ndarray:
        """The logarithm of each mode's stretch since this was last asked for."""
        stretches = self.programs.stretches
        growth = np.where(_has_vectors(self.frame), _growth(self.frame), np.nan)
        self.frame.put(list(range(stretches.start, stretches.stop)), [1] * len(growth))
        return growth

    def revive(self) -> None:
        """Vectors that the transient has crushed, at a singular step, start again."""
        frames = self.programs.frames
        entries = self.programs.vectors
        vectors = narrow(self.frame.wide(entries)).reshape(frames.first.shape)
        is_crushed, fresh = frames.revived(vectors)
        self.frame.put(
            (entries.start + np.flatnonzero(is_crushed)).tolist(), fresh[is_crushed].tolist()
        )
        self.is_in_doubt = False

    def shrink_without_limit(self, late: Frame, before: int, end: int) -> np.ndarray:
        """Which modes do as the digits rise, on a superstable orbit that rounding just misses."""
        steps = min(TRIAL_STEPS, end - before)
        coarse, fine = (_growth(self._again(late, before, steps, more)) for more in TRIAL_DIGITS)
        return (fine == -np.inf) | (fine < coarse - steps * math.log(10))


def _growth(frame: Frame) -> np.ndarray:
    return Wide(*frame.wide(frame.programs.stretches).T).log10() * math.log(10)


def _has_vectors(frame: Frame) -> bool:
    """They have no value once a step has had no derivative."""
    return bool(np.isfinite(frame.wide(frame.programs.vectors)).all())


def _doubtful_modes(frame: Frame) -> list[int]:
    modes = np.flatnonzero(np.isnan(frame.wide(frame.programs.stretches)[:, 0])).tolist()
    return modes if modes and _has_vectors(frame) else []
