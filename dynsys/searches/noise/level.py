"""The level at which an adaptive rule's p settles under additive noise, in an approximation.

Hold p fixed. The rule is then linear, so its states and gradients are jointly normal, with a
covariance that is known. Hold each buffer behind p where its mean change under that law is 0.
The rule's own formula then gives a p, and the level is where that is the p which was held.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dynsys.engine.arithmetic.operations import on_floats_with_warnings
from dynsys.engine.tracing.rule import Rule
from dynsys.model.errors import NotApplicable
from dynsys.searches.noise.loop import Loop
from dynsys.searches.noise.moments import Forcing, stationary

MOST_DIMENSIONS = 64
LARGEST_COUPLED = 8  # entries of p for which Newton's method has the whole Jacobian
MOST_STEPS = 50
NUDGE = 1e-4  # of p, for a derivative
TOLERANCE = 1e-7


class Unsettled(NotApplicable):
    def __init__(self) -> None:
        super().__init__("no value of p was found that reproduces itself")


class Averaged:
    """A `late_rule` with its mark and the buffers behind it, averaged over a normal law."""

    def __init__(
        self,
        rule: Rule,
        entries: Sequence[int],
        frozen: Callable[[np.ndarray], Loop],
        noise: float,
        start: np.ndarray,
    ) -> None:
        if rule.dimension > MOST_DIMENSIONS:
            raise NotApplicable(f"it is derived in up to {MOST_DIMENSIONS} dimensions")
        self.rule = rule
        self.entries = list(entries)
        self.frozen = frozen
        self.noise = noise
        self.mark = next(rule.layout.spans("mark"))
        inputs, _, outputs = rule.graph()
        behind = rule.feedback(inputs, outputs, rule.layout.positions("mark")) - set(entries)
        states = (rule.layout.entries(k) for k in range(len(rule.layout.states) - 1))
        self.buffers = {
            name: slow
            for name, span in zip(rule.layout.names, states)
            if (slow := [k for k in span if k in behind])
        }
        self.held = np.append(start, 0.0)  # the buffers' latest values, among all states
        self.normals = _normals(len(entries) + rule.dimension)

    def level(self, p: np.ndarray) -> np.ndarray:
        """By Newton's method, from a p at which the frozen map is stable."""
        p = np.resize(p, len(self.mark))
        p = 1.5 * np.maximum(p, self.reproduced(p).max())
        for _ in range(MOST_STEPS):
            step = self._newton_step(p)
            if abs(step / p).max() < TOLERANCE:
                self._require_memory_to_fade(p)
                return p
            while not (step < p).all() or not self._is_stable(p - step):
                step *= 0.9
            p = p - step
        raise Unsettled

    def _is_stable(self, p: np.ndarray) -> bool:
        return self.frozen(p).moving.radius < 1 - 1e-11

    def _newton_step(self, p: np.ndarray) -> np.ndarray:
        def excess(p: np.ndarray) -> np.ndarray:
            """Nearly linear at the edge, where the variance is one over the distance to it."""
            return (p / self.reproduced(p)) ** 2 - 1

        here = excess(p)
        if len(p) > LARGEST_COUPLED:
            step = p * NUDGE * here / (excess(p * (1 + NUDGE)) - here)
        else:
            columns = [excess(p * (1 + NUDGE * unit)) - here for unit in np.eye(len(p))]
            step = p * NUDGE * np.linalg.lstsq(np.column_stack(columns), here)[0]
        if not np.isfinite(step).all():
            raise Unsettled
        return step

    def reproduced(self, p: np.ndarray) -> np.ndarray:
        """The rule's own p, once its buffers have settled under the law that this p gives."""
        step = self._step_at(p)
        for _ in range(MOST_STEPS // 2):
            moves = [self._settle(step, name, slow) for name, slow in self.buffers.items()]
            if max(moves, default=0) < TOLERANCE / 100:
                break
        return step(self.held, self.mark).mean(axis=1)

    def _settle(self, step: Callable[..., np.ndarray], name: str, slow: list[int]) -> float:
        """One step of Newton's method for a buffer, and the share by which that moved it."""
        now = self.held[slow]
        changes = step(self.held, slow) - now[:, None]
        scale = np.maximum(abs(now), abs(changes).mean(axis=1)) + 1e-300
        nudged = self.held.copy()
        nudged[slow] += scale / 100
        drift = changes.mean(axis=1)
        slope = (step(nudged, slow).mean(axis=1) - nudged[slow] - drift) / (scale / 100)
        is_held = slope < -1e-10
        move = np.where(is_held, -drift / np.where(is_held, slope, 1), np.sign(drift) * scale / 2)
        has_run_off = ~is_held & (drift > 0) & (now > 1e6 * drift)
        if has_run_off.any() or not np.isfinite(now + move).all():
            raise NotApplicable(f"{name} does not settle under the noise")
        self.held[slow] += np.where(now > 0, np.maximum(move, -(1 - 1e-6) * now), move)
        return float(abs(move / scale).max())

    def _require_memory_to_fade(self, p: np.ndarray) -> None:
        self.reproduced(p)
        step = self._step_at(p)
        for name, slow in self.buffers.items():
            doubled = self.held.copy()
            doubled[slow] *= 2
            change = (step(doubled, slow) - doubled[slow, None]).mean(axis=1)
            if ((change >= 0) & (doubled[slow] > self.noise**2 * 1e-6)).any():
                raise NotApplicable(f"{name} never falls, so its level depends on the run's past")

    def _step_at(self, p: np.ndarray) -> Callable[[np.ndarray, Sequence[int]], np.ndarray]:
        """From values of the buffers to some of the rule's outputs, at samples of the law."""
        loop = self.frozen(p)
        size = self.rule.dimension
        law = stationary(loop, Forcing.of_gradients(self.noise, loop))
        signals = law.mean[:, None] + _root(law.covariance) @ self.normals[size:]
        added = loop.rows.offsets[0, :, None] + self.noise * self.normals[:size]
        count = self.normals.shape[1]

        def gradient(point: list[Any]) -> np.ndarray:
            return loop.rows.mean @ np.array([np.resize(entry, count) for entry in point]) + added

        def step(held: np.ndarray, wanted: Sequence[int]) -> np.ndarray:
            states = dict(enumerate(held)) | dict(zip(self.entries, signals))
            outputs = self.rule.evaluate(
                on_floats_with_warnings, [], states.values(), None, gradient, list
            )
            return np.array([np.broadcast_to(outputs[k], count) for k in wanted])

        return step


def _root(covariance: np.ndarray) -> np.ndarray:
    """A square root that changes smoothly, and keeps entries of very different sizes accurate."""
    sizes = np.sqrt(abs(covariance.diagonal())) + 1e-300
    values, vectors = np.linalg.eigh(covariance / sizes / sizes[:, None])
    return sizes[:, None] * (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T


def _normals(variables: int) -> np.ndarray:
    """Fixed samples whose moments are exact up to the third, so that squares average exactly."""
    half = np.random.default_rng(0).normal(
        size=(variables, max(12_000 // variables, 2 * variables))
    )
    white = np.linalg.solve(np.linalg.cholesky(half @ half.T / half.shape[1]), half)
    return np.hstack([white, -white])
