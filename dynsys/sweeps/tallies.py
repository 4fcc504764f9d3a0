"""What a kernel keeps count of as it runs. Each tally is a few further states of the program."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal

import numpy as np

from dynsys.engine.arithmetic.spectral_radius import planar_radius
from dynsys.engine.frozen.cone import alignment, height
from dynsys.engine.frozen.regimes import (
    CERTIFIED,
    MAP_REGIMES,
    NO_REGIME,
    OPTIMIZER_REGIMES,
    SUBCRITICAL,
    map_regime,
    optimizer_regime,
)
from dynsys.engine.runs import parting
from dynsys.engine.tracing.layout import Layout
from dynsys.engine.tracing.linearity import affine_part
from dynsys.engine.tracing.symbols import Symbolic, Symbols
from dynsys.engine.tracing.tangents import Frames, carried, first_frame
from dynsys.engine.tracing.tracer import trace
from dynsys.model.errors import NotApplicable
from dynsys.model.system import System
from dynsys.sweeps.records import (
    Burst,
    Crossings,
    Envelope,
    Extent,
    Frame,
    Record,
    Streak,
    Tangent,
    Total,
    Transitions,
)
from dynsys.sweeps.step import Step

OBSERVED = "observed "  # before the name of a user's own tally
HUGE = 1e300
UNSEEN = 2.0**-80  # moves below this count as none, so that a rescaled dip looks like the real one
REGROWTH, FALL = 1e4, 1e2  # of the moves, in a burst
FEW_DIGITS = 1e-11  # a move this small, relative to x, says little
LARGEST_SPECTRUM = 30
Stage = Literal["measuring", "late", "quarter"]


@dataclass(frozen=True)
class Tally(Generic[Record]):
    """A record. All but its `lasting` fields start afresh at the stage `reset`."""

    first: Record
    update: Callable[[Step, Record], Record]
    reset: Stage | None = "measuring"
    lasting: tuple[str, ...] = ()


def total(first: float, combine: Callable[[Symbolic, Step], Symbolic]) -> Tally[Total]:
    return Tally(Total(first), lambda step, old: Total(combine(old.value, step)))


def _is_below_since(step: Step, was_below: Symbolic) -> Symbolic:
    return np.maximum(step.below, was_below * ~step.above)


def _crossings(step: Step, old: Crossings) -> Crossings:
    return Crossings(_is_below_since(step, old.was_below), old.bursts + old.was_below * step.above)


def _first_burst(step: Step, old: Burst) -> Burst:
    start = np.where(old.start == 0, old.was_below * step.above * step.t, old.start)
    end = np.where(old.end == 0, (start > 0) * step.below * step.t, old.end)
    was_below = _is_below_since(step, old.was_below)
    peak = np.where((start > 0) & (end == 0), np.maximum(old.peak, step.w_or(0)), old.peak)
    return Burst(was_below, start, end, peak)


def _envelope(step: Step, old: Envelope) -> Envelope:
    noise = FEW_DIGITS * abs(step.z[step.moving])
    move = np.max(np.maximum(np.maximum(abs(step.moves), noise), UNSEEN))
    size = np.maximum(move, old.last_move)  # one move alone can be small by chance
    crest = np.maximum(old.crest, np.where(size > REGROWTH * old.trough, size, 0))
    return Envelope(
        last_move=move,
        trough=np.minimum(old.trough, size),
        crest=crest,
        has_fallen=np.maximum(old.has_fallen, FALL * size < crest),
        path=old.path + move,
    )


def widened(old: Extent, x: Symbols) -> Extent:
    x = np.where(abs(x) > UNSEEN, x, 0)
    return Extent(np.minimum(old.low, x), np.maximum(old.high, x))


def empty_extent(positions: int) -> Extent:
    return Extent(np.full(positions, HUGE), np.full(positions, -HUGE))


def _extent(step: Step, old: Extent) -> Extent:
    return widened(old, step.following[step.moving])


def _sunk(step: Step, old: Streak) -> Streak:
    is_lost = np.max(abs(step.moves)) <= parting.LOST * np.max(abs(step.z[step.moving]))
    longer = is_lost * np.where(old.length < 0, -1, old.length + 1)
    return Streak(np.where(old.length >= parting.SUNK, old.length, longer))


def _tangent(step: Step, old: Tangent) -> Tangent:
    return Tangent(carried(step.following, step.z, old.vector[None])[0])


def frames_of(system: System) -> Frames:
    traced = trace(system)
    return system.derived("whole frames", lambda: Frames.of(traced.program, traced.size))


def _spectrum(system: System) -> Tally[Frame]:
    size = len(system.state)
    if size > LARGEST_SPECTRUM:
        raise NotApplicable(
            f"a sweep finds the spectrum of at most {LARGEST_SPECTRUM} entries; use `exponent`"
        )
    frames = frames_of(system)

    def update(step: Step, old: Frame) -> Frame:
        units, lengths = frames.stepped(step.following, step.z, old.vectors)
        return Frame(units, old.stretches * lengths)

    return Tally(Frame(frames.first, np.ones(size)), update, None)


def regime_names(system: System) -> Sequence[str]:
    """A sweep has no certificate for each cell, so certified steps count as subcritical."""
    if not system.is_optimizer:
        return MAP_REGIMES
    return [name for name in OPTIMIZER_REGIMES if name != CERTIFIED]


def _regime(step: Step) -> Symbolic:
    """The position of the new state's regime in `regime_names`; negative if it has none."""
    system = step.system
    size = len(step.z)
    if not system.is_optimizer:
        if size > 2:
            raise NotApplicable(
                "a sweep counts the transitions of plain maps with at most two states"
            )
        inputs = Layout.join(step.following, step.t + 1)
        slopes = trace(system).with_jacobian(inputs, step.parameters)[size:]
        return map_regime(abs(slopes[0]) if size == 1 else planar_radius(*slopes))
    if system.dimension > 1:
        raise NotApplicable("a sweep counts an optimizer's transitions in one dimension only")
    code = optimizer_regime(step.w, _side_of_cone(step)) - OPTIMIZER_REGIMES.index(SUBCRITICAL)
    return np.where(step.has_w, code, NO_REGIME)


def _side_of_cone(step: Step) -> Symbolic:
    """1 where the new state is aligned, −1 where it is misaligned, and 0 without a cone."""
    shift = step.frozen.shifts[0]
    x = step.following[0]
    traced = step.typical
    assert step.thresholds is not None and traced.loss is not None
    family = step.thresholds.cone_family
    if family is None:
        return 0
    if not family.sees_only_gradient:  # it then rests at one place only if the minimum is at 0
        quadratic = affine_part(traced.loss, traced.values, slice(1, None))
        if quadratic is None or quadratic[1].any():
            return 0
    step.uses_cone = True
    curvature = step.hessian[0, 0] + shift
    distance = (traced.loss_at([x], step.parameters).gradient[0] + shift * x) / curvature
    buffer = step.following[family.states[1]] / curvature ** family.powers[1]
    return alignment(distance, height(step.constants.covector, distance, buffer))


def _transitions(kinds: int) -> Tally[Transitions]:
    def update(step: Step, old: Transitions) -> Transitions:
        code = _regime(step)
        # A step with no regime is passed over.
        pair = np.where(code < 0, -1, old.previous * kinds + code)
        is_counted = pair == np.arange(kinds * kinds).reshape(kinds, kinds)
        return Transitions(np.where(code < 0, old.previous, code), old.counts + is_counted)

    return Tally(Transitions(NO_REGIME, np.zeros((kinds, kinds))), update)


def built_in(name: str, system: System) -> Tally:
    size = len(system.state)
    empty = empty_extent(system.positions)
    makers: dict[str, Callable[[], Tally]] = {
        "w_sum": lambda: total(0, lambda old, step: old + step.w_or(0)),
        "w_count": lambda: total(0, lambda old, step: old + step.has_w),
        "w_low": lambda: total(HUGE, lambda old, step: np.minimum(old, step.w_or(HUGE))),
        "w_high": lambda: total(-HUGE, lambda old, step: np.maximum(old, step.w_or(-HUGE))),
        "above": lambda: total(0, lambda old, step: old + step.above),
        "crossings": lambda: Tally(Crossings(1, 0), _crossings, lasting=("was_below",)),
        "burst": lambda: Tally(Burst(1, 0, 0, 0), _first_burst, lasting=("was_below",)),
        "transitions": lambda: _transitions(len(regime_names(system))),
        "tangent": lambda: Tally(Tangent(first_frame(size, 1)[0]), _tangent, None),
        "spectrum": lambda: _spectrum(system),
        "envelope": lambda: Tally(Envelope(HUGE, HUGE, 0, 0, 0), _envelope, "late", ("last_move",)),
        "extent": lambda: Tally(empty, _extent, "quarter"),
        "range": lambda: Tally(empty, _extent, "late"),
        "sunk": lambda: Tally(Streak(-1), _sunk, None),
    }
    return makers[name]()
