"""The frozen map of a rule on a network too large to trace it on.

The rule is then traced on a few coordinates. That stand-in is tested against the rule on arrays
of the full size, which also gives each coordinate's gain.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

import numpy as np

from dynsys.engine.arithmetic.operations import on_floats
from dynsys.engine.frozen.core import core
from dynsys.engine.frozen.frozen_map import Frozen, frozen_or_none
from dynsys.engine.frozen.step_maps import step_maps
from dynsys.engine.frozen.step_thresholds import StepMaps
from dynsys.engine.tracing.calling import call_rule, plain_parameters
from dynsys.engine.tracing.schedules import LATE
from dynsys.model.errors import NotApplicable
from dynsys.model.system import System

TINY = 2.0**-200  # far inside any clip
TOLERANCE = 1e-9
UNLIKE = (
    "on the whole network the rule's coordinates differ by more than a learning rate, so no one "
    "threshold holds for them all"
)


class NetworkMaps:
    """Each step's frozen map, at the network's own size."""

    def __init__(self, system: System, steps: int) -> None:
        self.system = system
        self.parameters = plain_parameters(system)
        self.reason, self.scale = "", 1.0  # the true gains are `scale` times the stand-in's
        try:
            self.core = core(system)
        except NotApplicable:
            self.core = None  # type: ignore[assignment]
        self.is_stand_in = self.core is not None and self.core.rule.dimension < system.dimension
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
        if not self.is_stand_in:
            return maps
        gains = self._gains(t) if self.gains is None else self.gains
        shifts = maps.shifts[:, [maps.gains.argmax()]]
        if not gains.min() >= 0:
            self.reason = UNLIKE
            return replace(maps, inverse=np.array([np.nan]), gains=np.ones((1, 1)), shifts=shifts)
        self.scale = gains.max() or 1.0
        return StepMaps(maps.inverse * self.scale, gains[None] / self.scale, shifts, maps.marked)

    def is_unclipped(
        self, t: int, states: list[np.ndarray], gradients: list[np.ndarray], p: np.ndarray | None
    ) -> bool:
        """Whether step t, which had these gradients and this p, was that of very small states."""
        if self.core is None or self.core.guard is None:
            return True

        def move(factor: float) -> np.ndarray:
            given = iter(gradients)
            scaled = [factor * state.astype(float) for state in states]
            following = self._step(t, scaled, lambda _: factor * next(given).astype(float), p)
            return following[0] / factor - states[0]

        return np.allclose(move(1), move(TINY), rtol=1e-6, atol=1e-14 * abs(states[0]).max())

    def _step(
        self,
        t: int,
        states: list[np.ndarray],
        gradient: Callable[[np.ndarray], np.ndarray],
        p: np.ndarray | None = None,
    ) -> list[np.ndarray]:
        def mark(value: np.ndarray) -> np.ndarray:
            return np.ones_like(value) if p is None else p

        # The loss's value is NaN here, so it shows if it reaches x other than through p.
        shapes = self.system.shapes.values()
        own = [state if shape else state[0] for state, shape in zip(states, shapes)]
        following = call_rule(self.system.definition, gradient, own, t, self.parameters, mark)
        return [np.array(values, float) for values in following]

    def _gains(self, t: int) -> np.ndarray:
        """Against the stand-in's leading coordinate; NaN if the two are not the same step."""
        maps = step_maps(self.system, np.array([t]))
        size = self.system.dimension
        leader = int(maps.gains.argmax())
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

        def after(
            step: Callable[..., list[np.ndarray]],
            x: np.ndarray,
            gradient: Callable[[np.ndarray], np.ndarray],
        ) -> np.ndarray:
            states = [x, *(0 * x for _ in list(self.system.start)[1:])]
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
