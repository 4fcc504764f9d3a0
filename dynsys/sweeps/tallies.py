"""What a kernel keeps count of as it runs. Each tally is a few further states of the program."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dynsys.analyses import regimes
from dynsys.engine.arithmetic.spectral_radius import planar_radius
from dynsys.engine.frozen.edge import EDGE_WIDTH
from dynsys.engine.runs import parting
from dynsys.engine.tracing.derivatives import jacobian
from dynsys.engine.tracing.linearity import affine_part
from dynsys.engine.tracing.numpy_functions import converted
from dynsys.engine.tracing.tangents import carried, first_frame, orthonormalised
from dynsys.engine.tracing.tracer import trace
from dynsys.model.errors import InputError, NotApplicable, blame, unknown
from dynsys.model.system import LOSS, System
from dynsys.sweeps.step import Step

OBSERVED = "observed "  # before the name of a user's own tally
HUGE = 1e300
UNSEEN = 2.0**-80  # moves below this count as none, so that a rescaled dip looks like the real one
REGROWTH, FALL = 1e4, 1e2  # of the moves, in a burst
FEW_DIGITS = 1e-11  # a move this small, relative to x, says little
LARGEST_SPECTRUM = 12


@dataclass(frozen=True)
class Tally:
    """`update(step, old)` gives the entries' next values.

    They start afresh when the stage named `reset` begins, except for the first `lasting`.
    """

    first: Sequence[float]
    update: Callable[[Step, Any], Sequence[Any]]
    reset: str | None = "measuring"
    lasting: int = 0


def _crossings(step: Step, old: Any) -> list[Any]:
    was_below, count = old  # a run begins below, so one that opens above the edge has a burst
    return [np.maximum(step.below, was_below * ~step.above), count + was_below * step.above]


def _first_burst(step: Step, old: Any) -> list[Any]:
    was_below, start, end, peak = old
    start = np.where(start == 0, was_below * step.above * step.t, start)
    end = np.where(end == 0, (start > 0) * step.below * step.t, end)
    return [
        _crossings(step, [was_below, 0])[0],
        start,
        end,
        np.where((start > 0) & (end == 0), np.maximum(peak, step.w_or(0)), peak),
    ]


def _envelope(step: Step, old: Any) -> list[Any]:
    """Whether the moves have grown out of a trough, and then fallen back from that crest."""
    previous, trough, crest, fell, total = old
    noise = FEW_DIGITS * abs(step.z[step.moving])
    move = np.maximum(np.max(np.maximum(abs(step.moves), noise)), UNSEEN)
    size = np.maximum(move, previous)  # one move alone can be small by chance
    crest = np.maximum(crest, np.where(size > REGROWTH * trough, size, 0))
    fell = np.maximum(fell, FALL * size < crest)
    return [move, np.minimum(trough, size), crest, fell, total + move]


def extent(step: Step, old: Any, x: Any = None) -> list[Any]:
    low, high = old.reshape(2, -1)
    x = step.following[step.moving] if x is None else x
    x = np.where(abs(x) > UNSEEN, x, 0)
    return [*np.minimum(low, x), *np.maximum(high, x)]


def _sunk(step: Step, old: Any) -> list[Any]:
    """How many moves in a row were lost to rounding; −1 until the first, and kept once enough."""
    is_lost = np.max(abs(step.moves)) <= parting.LOST * np.max(abs(step.z[step.moving]))
    return [
        np.where(old[0] >= parting.SUNK, old[0], is_lost * np.where(old[0] < 0, -1, old[0] + 1))
    ]


def _spectrum(size: int) -> Tally:
    if size > LARGEST_SPECTRUM:
        raise NotApplicable(
            f"a sweep finds the spectrum of at most {LARGEST_SPECTRUM} entries; use `exponent`"
        )

    def update(step: Step, old: Any) -> list[Any]:
        units, lengths = orthonormalised(
            carried(step.following, step.z, old[:-size].reshape(size, size))
        )
        return [*np.concatenate(units), *old[-size:] * lengths]

    return Tally([*first_frame(size, size).flat, *[1] * size], update, None)


def regime_names(system: System) -> Sequence[str]:
    """A sweep has no certificate for each cell, so certified steps count as subcritical."""
    return regimes.OF_OPTIMIZERS[1:] if system.is_optimizer else regimes.OF_MAPS


def _regime(step: Step) -> Any:
    """The position of the new state's regime in `regime_names`."""
    system, size = step.system, len(step.z)
    if not system.is_optimizer:
        if size > 2:
            raise NotApplicable(
                "a sweep counts the transitions of plain maps with at most two states"
            )
        traced = trace(system)
        program = traced.program.derive(
            lambda z, values: jacobian(traced.step(z[:-1], z[-1], values)[0], z[:-1]).flat
        )
        a, b, c, d = [*program([*step.following, step.t + 1], step.parameters), 0, 0, 0][:4]
        radius = planar_radius(a, b, c, d)
        return 1 * (radius >= 1 - EDGE_WIDTH) + (radius > 1 + EDGE_WIDTH)
    if system.dimension > 1:
        raise NotApplicable("a sweep counts an optimizer's transitions in one dimension only")
    side = _side_of_cone(step)
    code = regime_names(system).index
    supercritical = np.where(
        side > 0,
        code(regimes.ALIGNED),
        np.where(side < 0, code(regimes.MISALIGNED), code(regimes.SUPERCRITICAL)),
    )
    subcritical = np.where(step.below, code(regimes.SUBCRITICAL), code(regimes.ON_EDGE))
    return np.where(step.has_w, np.where(step.above, supercritical, subcritical), -1)


def _side_of_cone(step: Step) -> Any:
    """1 where the new state is aligned, −1 where it is misaligned, and 0 without a cone."""
    curvature, x, traced = step.hessian[0, 0], step.following[0], step.typical
    assert step.thresholds is not None and traced.loss is not None
    family = step.thresholds.cone_family
    if family is None:
        return 0
    if not family.sees_only_gradient:  # it then rests at one place only if the minimum is at 0
        quadratic = affine_part(traced.loss, traced.values, slice(1, None))
        if quadratic is None or quadratic[1].any():
            return 0
    step.uses_cone = True
    distance = (traced.gradient([x], step.parameters)[1][0] + step.frozen.shifts[0] * x) / curvature
    buffer = step.following[family.states[1]] / curvature ** family.powers[1]
    return np.sign(distance) * np.sign(step.columns[-2] * distance + step.columns[-1] * buffer)


def _transitions(kinds: int) -> Tally:
    def update(step: Step, old: Any) -> list[Any]:
        code = _regime(step)
        pair = np.where(code < 0, -1, old[0] * kinds + code)  # a step with no regime is passed over
        return [np.where(code < 0, old[0], code), *old[1:] + (pair == np.arange(kinds * kinds))]

    return Tally([-1] + [0] * kinds**2, update)


def observable(name: str, function: Callable[..., Any], system: System) -> Tally:
    """The sum of a user's function, whose arguments name states, parameters, w, loss or t."""
    wanted = inspect.signature(function).parameters
    known = [*system.start, *(key.removeprefix(LOSS) for key in system.parameters), "t"]
    known += ["w", "loss"] if system.is_optimizer else []

    def value_of(step: Step, argument: str) -> Any:
        traced = trace(system)
        if argument in system.start:
            position = list(system.start).index(argument)
            state = step.following.reshape(len(system.start), -1)[position]
            return state if system.is_optimizer else state[0]
        if argument == "t":
            return step.t
        if system.is_optimizer and argument == "w":
            return step.w_or(np.nan)
        if system.is_optimizer and argument == "loss":
            return traced.gradient(step.following[step.moving], step.parameters)[0]
        key = argument if argument in system.parameters else LOSS + argument
        if key in traced.slots:
            entries = [value for slot, value in zip(traced.slots, step.parameters) if slot == key]
            return converted(np.array(entries, object), float).reshape(
                np.shape(system.parameters[key])
            )[()]
        if key in system.parameters:
            return system.parameters[key]
        raise unknown(f"argument of {name}:", argument, known)

    def update(step: Step, old: Any) -> list[Any]:
        arguments = {
            key: value_of(step, key)
            for key, given in wanted.items()
            if given.default is given.empty or key in known
        }
        try:
            (value,) = np.ravel(function(**arguments))
            return [old[0] + value]
        except Exception as error:
            raise InputError(
                f"the observable {name} must give one number: {blame(error)}"
            ) from error

    return Tally([0], update)


def built_in(name: str, system: System) -> Tally:
    size, moving = len(system.state), system.positions
    makers: dict[str, Callable[[], Tally]] = {
        "w_sum": lambda: Tally([0], lambda step, old: [old[0] + step.w_or(0)]),
        "w_count": lambda: Tally([0], lambda step, old: [old[0] + step.has_w]),
        "w_low": lambda: Tally([HUGE], lambda step, old: [np.minimum(old[0], step.w_or(HUGE))]),
        "w_high": lambda: Tally([-HUGE], lambda step, old: [np.maximum(old[0], step.w_or(-HUGE))]),
        "above": lambda: Tally([0], lambda step, old: [old[0] + step.above]),
        "crossings": lambda: Tally([1, 0], _crossings, lasting=1),
        "burst": lambda: Tally([1, 0, 0, 0], _first_burst, lasting=1),
        "transitions": lambda: _transitions(len(regime_names(system))),
        "tangent": lambda: Tally(
            first_frame(size, 1)[0],
            lambda step, old: carried(step.following, step.z, old[None])[0],
            None,
        ),
        "spectrum": lambda: _spectrum(size),
        "envelope": lambda: Tally([HUGE, HUGE, 0, 0, 0], _envelope, "late", lasting=1),
        "extent": lambda: Tally([HUGE] * moving + [-HUGE] * moving, extent, "quarter"),
        "range": lambda: Tally([HUGE] * moving + [-HUGE] * moving, extent, "late"),
        "sunk": lambda: Tally([-1], _sunk, None),
    }
    return makers[name]()
