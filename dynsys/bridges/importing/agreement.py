"""Comparing an imported rule with the real optimizer: whole runs, and single steps late in a run.

This can refute an import. It cannot prove one, so what dynsys proves is about the imported rule.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dynsys.bridges.importing import terms
from dynsys.bridges.importing.library import Running, Starter, TrialLoss
from dynsys.bridges.importing.step import Step, X
from dynsys.model.definitions import Definition

STEPS = 40
SENSITIVE = 1e-12  # a run is compared until a change in its last bits has grown to this
ROUNDING = 4e-15  # of a state, which may be far more than that of its change
ROUNDING_IN_FLOAT32 = 5e-7
# After the run: the number of the next step, the factor on x, and the loss's scale.
LATE = (
    (41, 1, 1e-3), (100, -1, 1), (200, 1, 1), (1000, 30, 1e3), (1001, 1e-3, 1), (5000, -1, 1e-7),
    (10_000, 1e-6, 1), (100_000, 1e8, 1), (10**6, 1, 30), (2 * 10**6, 1, 0), (10**7, 0, 1),
)  # fmt: skip
STEPS_EACH = 3
SIDE = 128  # of a matrix that is large enough to be factored


class Gap(NamedTuple):
    size: float  # relative to the change in the state
    where: str


@dataclass(frozen=True)
class Trial:
    """The rule and the real optimizer, with the same parameters."""

    step: Step
    rule: Definition
    parameters: Mapping[terms.Term, float]
    started: Starter

    @np.errstate(all="ignore")
    def gap(self) -> Gap:
        """The greatest difference that was found."""
        x = self.step.states[0].leaf.sample
        real = self.started(x)
        gaps = [*self._whole_run(real, x), *self._late_steps(real), *self._from_minimum(0 * x)]
        return max(gaps, key=lambda gap: gap.size)

    def _whole_run(self, real: Running, x: np.ndarray) -> Iterator[Gap]:
        loss = TrialLoss()
        ours = self._start(x)
        twin = self._start(x * (1 + 2e-16 * np.cos(np.arange(x.size))) + 3e-16)
        is_settled = True
        for t in range(1, STEPS + 1):
            yield from self._single_step(real, loss, t, ours if t == 1 else None)
            ours = self._advanced(ours, loss, t)
            twin = self._advanced(twin, loss, t)
            is_settled &= bool(np.max(abs(twin[0] - ours[0])) < SENSITIVE)
            if is_settled:
                size = _difference(
                    ours[0], real.read()[X], x, rounding=STEPS * ROUNDING + 30 * SENSITIVE
                )
                yield Gap(size, f"in x after {t} steps")

    def _late_steps(self, real: Running) -> Iterator[Gap]:
        t = STEPS + 1
        for later, factor, scale in LATE:
            found = real.read()
            later = max(later, t)
            for key in self.step.clocks:
                real.write(key, found[key] + later - t)
            with suppress(ArithmeticError):
                real.advance(TrialLoss())  # so that what follows from the counters catches up
            real.write(X, real.read()[X] * factor)
            for t in range(later + 1, later + 1 + STEPS_EACH):
                yield from self._single_step(real, TrialLoss(scale), t)
            t += 1

    def _from_minimum(self, x: np.ndarray) -> Iterator[Gap]:
        """Libraries guard against 0/0 in ways that a trace might not see."""
        real = self.started(x)
        yield from self._single_step(real, TrialLoss(), 1, self._start(x))
        yield from self._single_step(real, TrialLoss(), 2)

    def _single_step(
        self, real: Running, loss: TrialLoss, t: int, before: list[np.ndarray] | None = None
    ) -> Iterator[Gap]:
        """Both take step t from the real one's state, or from the start."""
        before = before or self._states(real)
        if not all(np.all(np.isfinite(state)) for state in before if state is not None) and t > 1:
            return
        try:
            real.advance(loss)
        except ArithmeticError:
            if t <= STEPS and np.any(before[0]):
                raise
            return  # the library has no value here
        before = [0 * s.leaf.sample if b is None else b for s, b in zip(self.step.states, before)]
        ours = self._advanced(before, loss, t)
        for state, old, new, expected in zip(self.step.states, before, ours, self._states(real)):
            if expected is not None:
                rounding = ROUNDING_IN_FLOAT32 if self.step.rounds and state.key != X else ROUNDING
                size = _difference(new, expected, old, rounding)
                yield Gap(size, f"in {state.leaf.detail} at step {t:,}")

    def _states(self, real: Running) -> list[np.ndarray]:
        """None stands for one that the library does not keep at these parameters."""
        found = real.read()
        return [
            found[state.key].reshape(state.leaf.shape) if state.key in found else None  # type: ignore[misc]
            for state in self.step.states
        ]

    def _start(self, x: np.ndarray) -> list[np.ndarray]:
        known = {**self.parameters, self.step.states[0].leaf: x}
        starts = terms.substituted([state.start for state in self.step.states], known)
        return [np.array(start.sample, float) for start in starts]

    def _advanced(self, states: list[np.ndarray], loss: TrialLoss, t: int) -> list[np.ndarray]:
        def grad(x: np.ndarray) -> np.ndarray:
            return loss.gradient(x)

        grad.value = loss.value  # type: ignore[attr-defined]
        keywords: dict[str, float] = {
            leaf.detail: np.float64(v) for leaf, v in self.parameters.items()
        }
        if self.rule.timed:
            keywords["t"] = np.float64(t)
        following = self.rule(grad, *(state[()] for state in states), **keywords)
        following = following if len(states) > 1 else [following]
        return [np.broadcast_to(new, np.shape(old)) for new, old in zip(following, states)]


def treats_matrices_alike(started: Starter) -> bool:
    """Whether a matrix takes the steps that its entries take as a vector."""

    def end(start: np.ndarray) -> np.ndarray:
        real = started(start)
        for _ in range(STEPS_EACH):
            real.advance(TrialLoss())
        return real.read()[X].ravel()

    x = np.cos(np.arange(SIDE * SIDE)) + 0.2
    try:
        return _difference(end(x), end(x.reshape(SIDE, SIDE)), x) < 1e-6
    except Exception:
        return False


def _difference(
    ours: np.ndarray, real: np.ndarray, before: np.ndarray, rounding: float = ROUNDING
) -> float:
    """Beyond rounding, and as a share of the greatest change from `before`."""
    is_number = np.isfinite(real)
    if np.any(is_number != np.isfinite(ours)):
        return math.inf
    change = np.max(abs(real - before), initial=0, where=is_number & np.isfinite(before))
    slack = rounding * np.fmax(abs(real), abs(before)) + 1e-300
    excess = np.max(abs(ours - real) - slack, initial=0, where=is_number)
    return float(excess / max(change, excess)) if excess else 0.0
