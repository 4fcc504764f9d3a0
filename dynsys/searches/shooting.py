"""The slope at which a supercritical start stays misaligned for ever."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from flint import arb, ctx

from dynsys.engine.arithmetic.balls import MAX_DIGITS, ball, fraction, points, precision
from dynsys.engine.frozen.cone import Cone, height
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.frozen.frozen_map import frozen
from dynsys.engine.runs.modes import require_fixed_minimum
from dynsys.engine.runs.simulate import simulate
from dynsys.engine.runs.traced_run import TracedRun
from dynsys.engine.tracing.layout import Layout
from dynsys.engine.tracing.linearity import quadratic_part
from dynsys.engine.tracing.tracer import trace
from dynsys.model.errors import NotApplicable
from dynsys.model.system import System
from dynsys.model.values import whole
from dynsys.progress import Budget, watched

GUARD = 30  # digits beyond those that tell the bracket's ends apart
MOST_INTERVALS = 40
WORK = 1e8  # operations on short numbers, over all trials; longer numbers count as more
MOST_STORED = 3e8  # steps times digits, for one trial


@dataclass(frozen=True)
class Shot:
    """What `persistent_orbit` found.

    Attributes:
        slope: The slope −h/x that stays misaligned, as decimal text.
        run: The run from there, in the precision that it needs.
        intervals: The two ends of the slopes that survive 1, 2, ... steps, as decimal text.
        is_cut_short: Whether the budget ended before the steps and the digits that were asked for.
            The run and the slope are then as long as is known.
    """

    slope: str
    run: TracedRun
    intervals: list[list[str]]
    is_cut_short: bool


@dataclass(frozen=True)
class _Trial:
    slope: arb
    path: list[arb]  # x from t = 0, followed half as far again past the exit
    end: tuple[arb, arb]  # the last x and h
    survived: int  # steps after which it was still misaligned
    too_small: bool


class _Shooter:
    def __init__(self, system: System, cone: Cone) -> None:
        self.traced = trace(system)
        edge = frozen(system)
        quadratic = quadratic_part(system)
        if quadratic is None or system.dimension > 1 or self.traced.timed or edge.is_local:
            raise NotApplicable(
                "shooting needs a quadratic in one dimension, and a rule with no clip and no t"
            )
        require_fixed_minimum(system)
        assert edge.threshold.lower is not None
        curvature = quadratic[0].item() + edge.family.shifts.item()
        if curvature <= 0:
            raise NotApplicable("shooting needs a positive curvature")
        self.system = system
        self.budget = Budget("shooting's budget", WORK)
        self.buffer = edge.family.states[1]
        self.minimum = -quadratic[1].item() / curvature
        self.x0 = system.state[0] - self.minimum
        self.weights = cone.covector / [1, curvature ** edge.family.powers[1]]
        self.largest_p = EDGE * curvature / edge.threshold.lower / cone.invariant_from
        if not self.x0:
            raise NotApplicable("shooting needs a start away from the minimum")

    def start(self, slope: Fraction) -> list[Fraction]:
        state = self.system.state
        state[self.buffer] = -(slope + self.weights[0]) * self.x0 / self.weights[1]
        return state

    def trial(self, slope: arb, most: int | None = None) -> _Trial:
        """Follow a slope until it is aligned, or for exactly `most` steps."""
        step = self.traced.program.at(points, self.traced.values)
        state = [ball(value).mid() for value in self.start(fraction(slope))]
        minimum = ball(self.minimum)
        largest_p = ball(self.largest_p)
        covector = ball(self.weights[0]), ball(self.weights[1])
        path: list[arb] = []
        survived = None
        too_small = False
        cost = (len(self.traced.program.code) + 10) * (1 + (ctx.prec / 5000) ** 1.5)
        while most is None or len(path) <= most:
            x = (state[0] - minimum).mid()
            h = height(covector, x, state[self.buffer]).mid()
            path.append(x)
            if survived is None and len(path) > 1 and not x * h < 0:
                survived = len(path) - 2
                too_small = ((x or h) * ball(self.x0) > 0) == (survived % 2 == 1)
                most = 3 * survived // 2 + 1 if most is None else most
            self.budget.spend(cost)
            *state, p = step(Layout.join(state, arb(0)))
            if survived is None and not p < largest_p:
                raise NotApplicable(
                    "w is too low for the cone to be invariant while this start is misaligned; "
                    "shoot from a supercritical start whose x is small, given with init"
                )
            if len(path) > MAX_DIGITS:
                most = 0
        return _Trial(slope, path, (x, h), len(path) if survived is None else survived, too_small)


def persistent_orbit(system: System, cone: Cone, steps: int, digits: int) -> Shot:
    """Find, by shooting, the momentum with which a supercritical start stays misaligned.

    Args:
        system: An optimizer on a quadratic in one dimension, with no clip and no t.
        cone: The `cone` of its frozen map.
        steps: How many steps the orbit must survive.
        digits: How many digits of the slope to find.

    Raises:
        NotApplicable: For any other system, or if w falls too low for the cone to be invariant.

    Examples:
        >>> from dynsys.toolkit import persistent_orbit
        >>> system = dynsys.system("heavy-ball", eta=4)
        >>> shot = persistent_orbit(system, dynsys.frozen_map(system).cone, steps=10, digits=12)
        >>> shot.slope, bool(abs(shot.run.state("x").floats()[-1, 0]) < 1)
        ('0.266666666667', True)
    """
    steps = whole(steps, "steps")
    digits = whole(digits, "digits", most=MAX_DIGITS)
    shooter = _Shooter(system, cone)
    working = GUARD
    with precision(working):
        low = shooter.trial(arb(0))
        high = shooter.trial(arb(1))
        while high.too_small and high.slope < 1e30:
            low = high
            high = shooter.trial(high.slope * 16)
    if high.too_small or not low.too_small:
        raise NotApplicable("no slopes were found that leave the misaligned cone on opposite sides")
    with watched(shooter.budget):
        while True:
            with precision(working):
                known = -float(((high.slope - low.slope) / high.slope).log()) / math.log(10)
            survived = min(low.survived, high.survived)
            # The last steps before an exit are already far from the persistent orbit.
            sound_steps = survived * known / (known + 16)
            if is_done := known > digits + 3 and sound_steps > steps:
                break
            centred = 2 if shooter.minimum else 1  # then x's own smallness costs digits too
            needed = GUARD + math.ceil(1.6 * known) * centred
            if shooter.budget.is_spent or needed > MAX_DIGITS or needed * survived > MOST_STORED:
                steps = max(1, min(steps, int(sound_steps)))
                digits = max(1, min(digits, int(known) - 3))
                break
            working = needed
            with precision(working):
                for slope in _proposals(low, high, known):
                    if low.slope < slope < high.slope:
                        trial = shooter.trial(slope)
                        low, high = (trial, high) if trial.too_small else (low, trial)
    with precision(working):
        slope = ((low.slope + high.slope) / 2).mid()
        state = shooter.start(fraction(slope))
        text = slope.str(digits, radius=False, more=True)
        intervals = _intervals(shooter, slope, min(steps, MOST_INTERVALS), working)
    start = system.starting_at(dict(zip(system.start, state)))
    return Shot(text, simulate(start, steps, working), intervals, not is_done)


def _proposals(low: _Trial, high: _Trial, known: float) -> list[arb]:
    """A narrow pair around the secant's root, then the midpoint in case those miss."""
    width = high.slope - low.slope
    middle = (low.slope + width / 2).mid()
    step = min(len(low.path), len(high.path)) - 1
    below = low.path[step]
    above = high.path[step]
    if known < 4 or not below * above < 0:
        return [middle]
    root = low.slope + width * below / (below - above)
    reach = width * arb(10) ** (-0.3 * known)
    return [(root - reach).mid(), (root + reach).mid(), middle]


def _intervals(shooter: _Shooter, slope: arb, count: int, working: int) -> list[list[str]]:
    """For each n, the two slopes at which x or h is 0 after n steps, by the secant method."""
    found: list[list[str]] = []
    width = slope / 1000
    for n in range(1, count + 1):
        ends = []
        for coordinate in (0, 1):
            a = slope
            b = (slope + width / 1000).mid()
            at_a = shooter.trial(a, n).end[coordinate]
            for _ in range(30):
                at_b = shooter.trial(b, n).end[coordinate]
                if at_a == at_b or abs(b - a) < width * 1e-13:
                    break
                a, b, at_a = b, (b - at_b * (b - a) / (at_b - at_a)).mid(), at_b
            ends.append(b)
        width = abs(ends[1] - ends[0]).mid()
        shown = 12 - int(np.floor(float((width / slope).log()) / math.log(10)))
        if shown > working - 10:
            break
        found.append([end.str(shown, radius=False, more=True) for end in sorted(ends)])
    return found
