"""The frozen map of a rule on a network too large to trace it on.

The rule is then traced on a few coordinates. That stand-in is tested against the rule on arrays
of the full size, which also gives each coordinate's gain.
"""

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from dynsys.engine.arithmetic.operations import on_floats
from dynsys.engine.frozen.core import Core, core
from dynsys.engine.frozen.frozen_map import Frozen, frozen_or_none
from dynsys.engine.frozen.on_arrays import EachEntry, Fill, Fillers, WholeArrays
from dynsys.engine.frozen.step_maps import step_maps
from dynsys.engine.frozen.step_thresholds import StepMaps
from dynsys.engine.tracing.calling import call_rule, plain_parameters
from dynsys.engine.tracing.clocks import clocks
from dynsys.engine.tracing.program import record
from dynsys.engine.tracing.rule import Rule
from dynsys.engine.tracing.schedules import LATE
from dynsys.engine.tracing.tracer import network_rule, parameter_slots, traced_rule
from dynsys.model.errors import NotApplicable
from dynsys.model.system import System

TINY = 2.0**-200  # far inside any clip
TOLERANCE = 1e-9
UNLIKE = (
    "on the whole network the rule's coordinates differ by more than a learning rate, so no one "
    "threshold holds for them all"
)
NOT_CARRIED_OVER = (
    "the preconditioner that was found on a few coordinates could not be carried over to the whole "
    "network, so S is that of the Hessian alone; wrap it in dynsys.preconditioner(...)"
)
FEW = 7  # coordinates; no power of two, so that a mean can be told from a sum


class Calls(NamedTuple):
    """What one step's calls gave, by kind and in order."""

    gradients: list[np.ndarray]
    values: list[Any]
    marks: list[Any]

    def replayed(self, mark: Fill = lambda p: p) -> Fillers:
        gradients, values = iter(self.gradients), iter(self.values)
        return Fillers(
            lambda _: np.ravel(next(gradients)).astype(float), mark, lambda _: float(next(values))
        )


def _marked_on_arrays(system: System, rule: Rule) -> WholeArrays | EachEntry | None:
    """The rule with its found mark. One on a few coordinates is tested against the function."""
    parameters = plain_parameters(system)
    if rule.dimension == system.dimension:
        try:
            return WholeArrays(rule.marked, parameter_slots(system), parameters)
        except NotApplicable:
            return EachEntry(rule.marked)
    try:
        rule = network_rule(system, FEW)
        slots = parameter_slots(system, FEW)
        own, marked = (WholeArrays(each, slots, parameters) for each in (rule, rule.marked))
    except NotApplicable:
        return None
    random = np.random.default_rng(0)
    for t, size in ((1, 1.0), (3, 1e-3), (1000, 1e-6), (LATE, 1.0)):
        states = [size * random.uniform(0.5, 1, count) for count in system.sizes]
        gradients = [size * random.normal(size=system.dimension) for _ in rule.layout.calls]
        calls = Calls(gradients, [size] * len(gradients), [])
        real = _call_own(system, parameters, t, states, calls.replayed())
        for state, one, other in zip(states, real, own(t, states, calls.replayed()).states):
            slack = 1e-14 * abs(state).max()
            if not np.allclose(one - state, other - state, TOLERANCE, slack, equal_nan=True):
                return None
    return marked if rule.marking else None


def _call_own(
    system: System, parameters: dict[str, object], t: int, states: list[np.ndarray], given: Fillers
) -> list[np.ndarray]:
    shapes = system.shapes.values()
    own = [state.copy() if shape else state[0] for state, shape in zip(states, shapes)]
    following = call_rule(
        system.definition, given.gradient, own, t, parameters, given.mark, given.value
    )
    return [np.array(values, float) for values in following]


class NetworkMaps:
    """Each step's frozen map, at the network's own size."""

    def __init__(self, system: System, steps: int) -> None:
        self.system = system
        self.parameters = plain_parameters(system)
        self.reason, self.scale = "", 1.0  # the true gains are `scale` times the stand-in's
        self.marked: WholeArrays | EachEntry | None = None  # if p was found, and not marked
        self.clocks: dict[int, Callable[..., list]] = {}  # by state: t → what it holds
        self.core: Core | None = None
        with suppress(NotApplicable):
            rule = traced_rule(system)
            if rule.marking is not None:
                self.marked = _marked_on_arrays(system, rule)
                self.reason = "" if self.marked else NOT_CARRIED_OVER
            self.core = core(system)
            self.clocks = clock_values(rule, self.core.clocks)
        self.is_stand_in = (
            self.core is not None
            and self.core.rule.dimension < system.dimension
            and not (self.core.is_given or self.reason)
        )
        self.gains: np.ndarray | None = None  # if they are the same at every step that was tried
        if self.is_stand_in:
            times = {
                system.t + steps * k // 3 + 1 for k in range(4 if system.definition.timed else 1)
            }
            tried = [self._gains(t) for t in sorted(times)]
            if all(np.allclose(gains, tried[0], rtol=TOLERANCE, atol=0) for gains in tried):
                self.gains = tried[0]

    def at(self, t: int) -> StepMaps:
        maps = step_maps(self.system, np.array([t]))
        if self.reason == NOT_CARRIED_OVER:
            return StepMaps.unknown(1, 1)
        if self.core is not None and self.core.is_given:
            return replace(maps, gains=maps.gains[:, :1], shifts=maps.shifts[:, :1])
        if not self.is_stand_in:
            return maps
        gains = self._gains(t) if self.gains is None else self.gains
        shifts = maps.shifts[:, [maps.gains.argmax()]]
        if not gains.min() >= 0:
            self.reason = UNLIKE
            return replace(maps, inverse=np.array([np.nan]), gains=np.ones((1, 1)), shifts=shifts)
        self.scale = gains.max() or 1.0
        return StepMaps(maps.inverse * self.scale, gains[None] / self.scale, shifts, maps.marked)

    def held(self, t: int, states: list[np.ndarray], calls: Calls) -> tuple[np.ndarray, bool]:
        """A row of p for step t, and whether that step was the one that its frozen map takes."""
        marks = list(calls.marks)
        holds = True

        def noted(p: np.ndarray) -> np.ndarray:
            marks.append(p)
            return p

        if self.marked is not None:
            exact = [state.astype(float) for state in states]
            stepped = self.marked(t, exact, calls.replayed(noted))
            holds = all(np.all(condition) for condition in stepped.further)
        elif any(not np.array_equal(mark, marks[0]) for mark in marks[1:]):
            return np.full((1, 1), np.nan), False
        for k, clock in self.clocks.items():
            slack = max(TOLERANCE, 1000 * np.finfo(states[k].dtype).eps)
            (due,) = clock([float(t)])
            holds &= np.allclose(states[k], due, rtol=slack, atol=TOLERANCE ** (2 if due else 1))
        p = np.reshape(marks[0] if marks else 1.0, (1, -1))
        return p, holds and self._is_unclipped(t, states, calls._replace(marks=marks))

    def _is_unclipped(self, t: int, states: list[np.ndarray], calls: Calls) -> bool:
        """Whether step t was that of very small states."""
        if self.core is None or not self.core.has_clips:
            return True

        def move(factor: float) -> np.ndarray:
            gradient = calls.replayed().gradient
            scaled = [factor * state.astype(float) for state in states]
            following = self._step(t, scaled, lambda x: factor * gradient(x), calls.marks)
            return following[0] / factor - states[0]

        return np.allclose(move(1), move(TINY), rtol=1e-6, atol=1e-14 * abs(states[0]).max())

    def _step(
        self, t: int, states: list[np.ndarray], gradient: Fill, marks: Sequence[Any] = ()
    ) -> list[np.ndarray]:
        """With these in its marks, or else 1."""
        given = iter(marks)
        states = list(states)
        for k, clock in self.clocks.items():
            states[k] = np.full(states[k].shape, clock([float(t)])[0])
        # The loss's value is NaN here, so it shows if it reaches x other than through p.
        fillers = Fillers(
            lambda x: np.reshape(gradient(np.ravel(x)), np.shape(x)),
            lambda p: next(given, np.ones_like(p)),
            lambda _: np.float64("nan"),
        )
        if self.marked is not None:
            return self.marked(t, states, fillers).states
        return _call_own(self.system, self.parameters, t, states, fillers)

    def _gains(self, t: int) -> np.ndarray:
        """Against the stand-in's leading coordinate; NaN if the two are not the same step."""
        maps = step_maps(self.system, np.array([t]))
        size = self.system.dimension
        leader = int(maps.gains.argmax())
        assert self.core is not None
        rule = self.core.rule
        found = frozen_or_none(self.system)
        depth = len(found.family.states) if found and found.period == 1 else len(self.system.start)
        values = [on_floats("const", value, None) for value in rule.values]

        def stand_in(
            states: list[np.ndarray], gradient: Callable[[np.ndarray], np.ndarray]
        ) -> list[np.ndarray]:
            entries = [states[owner] for owner in rule.layout.owners]
            outputs = rule.evaluate(
                on_floats,
                values,
                entries,
                float(t),
                lambda points: [gradient(points[leader])] * rule.dimension,
                lambda p: [1.0] * len(p),
            )
            spans = map(rule.layout.entries, rule.layout.names)
            return [outputs[span[leader % len(span)]] for span in spans]

        _, *shapes = self.system.shapes.values()

        def after(
            step: Callable[..., list[np.ndarray]],
            x: np.ndarray,
            gradient: Callable[[np.ndarray], np.ndarray],
        ) -> np.ndarray:
            states = [x, *(0 * x if shape else np.zeros(1) for shape in shapes)]
            for _ in range(depth):
                states = step(states, gradient)
            return states[0]

        whole = functools.partial(self._step, t)
        shift = maps.shifts[0, leader]
        x, curvature = np.random.default_rng(0).uniform(0.5, 1, (2, size))
        x = TINY * x
        curvature = curvature / (maps.inverse[0] if maps.inverse[0] > 0 else 1)
        with np.errstate(all="ignore"):
            pushed = after(whole, np.zeros(size), lambda point: TINY - shift * point)
            expected = after(stand_in, np.zeros(1), lambda point: TINY - shift * point)
            gains = np.where(pushed == expected, 1, pushed / expected)
            real = after(whole, x.copy(), lambda point: (curvature - shift) * point)
            predicted = after(stand_in, x, lambda point: (gains * curvature - shift) * point)
        is_same = np.allclose(real, predicted, rtol=TOLERANCE, atol=TOLERANCE * TINY)
        return gains if is_same else np.full(size, np.nan)


def clock_values(rule: Rule, names: Sequence[str]) -> dict[int, Callable[..., list]]:
    if not names:
        return {}
    graph = rule.graph()
    found = clocks(rule, graph)
    return {
        rule.layout.owners[k]: record([graph.inputs.t], graph.parameters, [clock.value]).at(
            on_floats, rule.values
        )
        for k, clock in found.items()
        if any(k == rule.layout.entries(name).start for name in names)
    }


def at_full_size(system: System, found: Frozen) -> Frozen:
    """A network's frozen map for large t, once the stand-in is tested against the whole rule."""
    maps = NetworkMaps(system, 0)
    maps.at(LATE * found.period + 1)
    if maps.reason:
        raise NotApplicable(maps.reason)
    if found.threshold.lower is None:
        return found
    lower = found.threshold.lower / Fraction(maps.scale)
    return replace(found, threshold=replace(found.threshold, lower=lower))
