"""What a kernel keeps count of as it runs. Each tally is a few further states of the program."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dynsys.analyses import regimes
from dynsys.analyses.cone import cone
from dynsys.engine.frozen import EDGE_WIDTH, frozen, planar_radius
from dynsys.engine.modes import quadratic_part, require_fixed_minimum
from dynsys.engine.symbols import jacobian
from dynsys.engine.tangent import carried, first_frame, orthonormalised
from dynsys.engine.trace import trace
from dynsys.model.errors import InputError, NotApplicable, blame, unknown
from dynsys.model.system import LOSS, System
from dynsys.sweeps.step import Step

HUGE = 1e300
UNSEEN = 2.0**-80  # moves below this count as none, so that a rescaled dip looks like the real one
REGROWTH, FALL = 1e4, 1e2  # of the moves, in a burst
LOST, SUNK = 1e-11, 8  # a move this small, relative to x, has too few digits; this often in a row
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
    was_below, count = old
    return [np.maximum(step.below, was_below * ~step.above), count + was_below * step.above]


def _first_burst(step: Step, old: Any) -> list[Any]:
    was_below, start, end, peak = old
    start = np.where(start == 0, was_below * step.above * step.t, start)
    end = np.where(end == 0, (start > 0) * step.below * step.t, end)
    return [
        _crossings(step, [was_below, 0])[0],
        start,
        end,
        np.where((start > 0) & (end == 0), np.maximum(peak, step.w), peak),
    ]


def _envelope(step: Step, old: Any) -> list[Any]:
    """Whether the moves have grown out of a trough, and then fallen back from that crest."""
    previous, trough, crest, fell = old
    noise = LOST * abs(step.z)
    move = np.maximum(np.max(np.maximum(abs(step.following - step.z), noise)[step.moving]), UNSEEN)
    size = np.maximum(move, previous)  # one move alone can be small by chance
    crest = np.maximum(crest, np.where(size > REGROWTH * trough, size, 0))
    return [move, np.minimum(trough, size), crest, np.maximum(fell, FALL * size < crest)]


def extent(step: Step, old: Any) -> list[Any]:
    low, high = old.reshape(2, -1)
    x = step.following[step.moving] + UNSEEN
    return [*np.minimum(low, x), *np.maximum(high, x)]


def _stall(step: Step, old: Any) -> list[Any]:
    """By coordinate: moves in a row lost to rounding, up to SUNK, and 1 more if it moves again."""
    size, move = abs(step.z[step.moving]), abs(step.following - step.z)[step.moving]
    counting = np.where(move < LOST * size, old + 1, 0)
    return list(
        np.where(old < SUNK, counting, np.maximum(old, SUNK + (move > REGROWTH * LOST * size)))
    )


def can_stall(system: System, swept: Sequence[str]) -> bool:
    """Whether the minimum may be away from 0, where a dip runs out of digits."""
    if not system.is_optimizer:
        return False
    quadratic = quadratic_part(system)
    moved = any(name.startswith(LOSS) and name != f"{LOSS}curvature" for name in swept)
    return quadratic is None or bool(quadratic[1].any()) or moved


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
        return (radius >= 1 - EDGE_WIDTH) + (radius > 1 + EDGE_WIDTH)
    if system.dimension > 1:
        raise NotApplicable("a sweep counts an optimizer's transitions in one dimension only")
    family, side = frozen(system).family, 0
    try:
        cone(system)
        require_fixed_minimum(system)
        curvature, x = step.hessian[0, 0], step.following[0]
        distance = (
            trace(system).gradient([x], step.parameters)[1][0] + step.edge[1] * x
        ) / curvature
        h = (
            step.edge[2] * distance
            + step.edge[3] * step.following[family.states[1]] / curvature ** family.powers[1]
        )
        side = np.sign(distance) * np.sign(h) * (step.edge[3] != 0)
    except NotApplicable:
        pass
    code = regime_names(system).index
    supercritical = np.where(
        side > 0,
        code(regimes.ALIGNED),
        np.where(side < 0, code(regimes.MISALIGNED), code(regimes.SUPERCRITICAL)),
    )
    return np.where(
        step.above,
        supercritical,
        np.where(step.below, code(regimes.SUBCRITICAL), code(regimes.ON_EDGE)),
    )


def _transitions(kinds: int) -> Tally:
    def update(step: Step, old: Any) -> list[Any]:
        code = _regime(step)
        return [code, *old[1:] + (old[0] * kinds + code == np.arange(kinds * kinds))]

    return Tally([-1] + [0] * kinds**2, update)


def observable(name: str, function: Callable[..., Any], system: System) -> Tally:
    """The sum of a user's function, whose arguments name states, parameters, w, loss or t."""
    wanted = inspect.signature(function).parameters

    def value_of(step: Step, argument: str) -> Any:
        traced = trace(system)
        if argument in system.start:
            position = list(system.start).index(argument)
            state = step.following.reshape(len(system.start), -1)[position]
            return state if system.is_optimizer else state[0]
        if argument == "t" or (system.is_optimizer and argument == "w"):
            return getattr(step, argument)
        if system.is_optimizer and argument == "loss":
            return traced.gradient(step.following[step.moving], step.parameters)[0]
        key = argument if argument in system.parameters else LOSS + argument
        if key in traced.slots:
            entries = [value for slot, value in zip(traced.slots, step.parameters) if slot == key]
            return np.array(entries, object).reshape(np.shape(system.parameters[key]))[()]
        known = [
            *system.start,
            *(slot.removeprefix(LOSS) for slot in dict.fromkeys(traced.slots)),
            "t",
        ]
        raise unknown(f"argument of {name}:", argument, known + ["w", "loss"] * system.is_optimizer)

    def update(step: Step, old: Any) -> list[Any]:
        arguments = {
            key: value_of(step, key)
            for key, given in wanted.items()
            if given.default is given.empty or key in system.start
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
        "w_sum": lambda: Tally([0], lambda step, old: [old[0] + step.w]),
        "w_low": lambda: Tally([HUGE], lambda step, old: [np.minimum(old[0], step.w)]),
        "w_high": lambda: Tally([-HUGE], lambda step, old: [np.maximum(old[0], step.w)]),
        "above": lambda: Tally([0], lambda step, old: [old[0] + step.above]),
        "crossings": lambda: Tally([0, 0], _crossings, lasting=1),
        "burst": lambda: Tally([0, 0, 0, 0], _first_burst, lasting=1),
        "transitions": lambda: _transitions(len(regime_names(system))),
        "tangent": lambda: Tally(
            first_frame(size, 1)[0],
            lambda step, old: carried(step.following, step.z, old[None])[0],
            None,
        ),
        "spectrum": lambda: _spectrum(size),
        "envelope": lambda: Tally([HUGE, HUGE, 0, 0], _envelope, "late", lasting=1),
        "extent": lambda: Tally([HUGE] * moving + [-HUGE] * moving, extent, "quarter"),
        "stall": lambda: Tally([0] * moving, _stall, None),
    }
    return makers[name]()
