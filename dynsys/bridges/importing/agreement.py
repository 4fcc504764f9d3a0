"""Comparing an imported rule with the real optimizer: a whole run, and single steps late in one.

This can refute an import. It cannot prove one, so what dynsys proves is about the imported rule.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from dynsys.bridges.importing import terms
from dynsys.bridges.importing.library import Running, Starter, TrialLoss
from dynsys.bridges.importing.step import LARGEST, Step, X
from dynsys.model.definitions import Definition

STEPS = 40
STEPS_EACH = 3
SIDE = 128  # of a matrix that is large enough to be factored
# After the run: the number of a later step, the factor on x, and the loss's scale.
LATE = (
    (41, 1, 1e-3), (100, -1, 1), (200, 1, 1), (1000, 30, 1e3), (1001, 1e-3, 1), (5000, -1, 1e-7),
    (10_000, 1e-6, 1), (100_000, 1e8, 1), (10**6, 1, 30), (2 * 10**6, 1, 0), (10**7, 0, 1),
)  # fmt: skip

States = list[np.ndarray]


class Precision(NamedTuple):
    rounding: float  # of a state in one step, which may be far more than that of its change
    tolerance: float  # beyond that, as a share of the change. 1 − βᵗ alone loses several digits.


FLOAT64 = Precision(4e-15, 1e-9)
FLOAT32 = Precision(5e-7, 2e-3)


class Gap(NamedTuple):
    size: float  # beyond rounding, as a share of the change in the state
    where: str


class Comparison(NamedTuple):
    fault: Gap | None  # the greatest gap, if it is too great
    drift: float  # the greatest distance between the two runs, whose x is of size 1


@dataclass(frozen=True)
class Trial:
    """The rule and the real optimizer, with the same parameters."""

    step: Step
    rule: Definition
    parameters: Mapping[terms.Term, float]
    started: Starter

    @property
    def precision(self) -> Precision:
        return FLOAT32 if self.step.rounds else FLOAT64

    @np.errstate(all="ignore")
    def compared(self) -> Comparison:
        x = self.step.states[0].leaf.sample
        real = self.started(x)
        gaps: list[Gap] = []
        reached = []
        for t in range(1, STEPS + 1):
            gaps += self._single_step(real, TrialLoss(), t, self._start(x) if t == 1 else None)
            reached.append(real.read()[X])
        ours = self._run(x)
        gaps += self._whole_run(x, ours, reached)
        with suppress(ArithmeticError):  # where the library has no value, there is none to match
            gaps += self._late_steps(real)
        with suppress(ArithmeticError):
            gaps += self._from_minimum(0 * x)
        worst = max(gaps, key=lambda gap: gap.size)
        drift = np.nanmax(abs(np.subtract(ours, reached)), initial=0)
        return Comparison(worst if worst.size > self.precision.tolerance else None, float(drift))

    def _whole_run(self, x: np.ndarray, ours: States, reached: States) -> Iterator[Gap]:
        """As long as the run does not amplify rounding, as a twin from a nearby start shows."""
        rounding = self.precision.rounding
        twin = self._run(*self._nudged([x]))
        for t, (found, nearby, expected) in enumerate(zip(ours, twin, reached), 1):
            if not np.max(abs(found - nearby)) < 30 * rounding:
                return
            yield Gap(_difference(found, expected, x, 100 * rounding), f"in x after {t} steps")

    def _late_steps(self, real: Running) -> Iterator[Gap]:
        t = STEPS + 1
        for later, factor, scale in LATE:
            found = real.read()
            later = t + max(later - t, 0) // self.step.period * self.step.period
            for key in self.step.clocks:
                real.write(key, found[key] + later - t)
            real.advance(TrialLoss())  # so that what follows from the counters catches up
            real.write(X, real.read()[X] * factor)
            t = later + 1 + STEPS_EACH
            for number in range(later + 1, t):
                yield from self._single_step(real, TrialLoss(scale), number)

    def _from_minimum(self, x: np.ndarray) -> Iterator[Gap]:
        """Libraries guard against 0/0 in ways that a trace might not see."""
        real = self.started(x)
        yield from self._single_step(real, TrialLoss(), 1, self._start(x))
        yield from self._single_step(real, TrialLoss(), 2)

    def _single_step(
        self, real: Running, loss: TrialLoss, t: int, start: States | None = None
    ) -> Iterator[Gap]:
        """Both take step t from the real one's state, or from the start."""
        before = start or self._states(real.read())
        real.advance(loss)
        if not all(np.all(np.isfinite(state)) for state in before) and not start:
            return
        found = real.read()
        ours = self._advanced(before, loss, t)
        for k, (state, expected) in enumerate(zip(self.step.states, self._states(found))):
            size = _difference(ours[k], expected, before[k], self.precision.rounding)
            if state.key in found and size > self.precision.tolerance:
                # A step that cancels passes on the rounding of its inputs many times over.
                nearby = self._advanced(self._nudged(before), loss, t)[k]
                size -= 4 * _difference(nearby, ours[k], before[k], 0)
            if state.key in found:
                yield Gap(size, f"in {state.leaf.detail} at step {t:,}")

    def _nudged(self, states: States) -> States:
        random = np.random.default_rng(0)
        return [s * (1 + self.precision.rounding * random.uniform(-1, 1, s.shape)) for s in states]

    def _states(self, found: Mapping) -> States:
        """0 stands for one that the library does not keep at these parameters."""
        held = [np.resize(found.get(s.key, 0.0), s.leaf.shape) for s in self.step.states]
        return [
            np.clip(entries, -LARGEST, LARGEST)
            if abs(state.start.sample).max() == LARGEST
            else entries
            for state, entries in zip(self.step.states, held)
        ]

    def _start(self, x: np.ndarray) -> States:
        known: dict[terms.Term, terms.Operand] = {**self.parameters, self.step.states[0].leaf: x}
        starts = terms.substituted([state.start for state in self.step.states], known)
        return [np.array(start.sample, float) for start in starts]

    def _run(self, x: np.ndarray) -> States:
        """x after each step."""
        states = self._start(x)
        reached = []
        for t in range(1, STEPS + 1):
            states = self._advanced(states, TrialLoss(), t)
            reached.append(states[0])
        return reached

    def _advanced(self, states: Sequence[np.ndarray], loss: TrialLoss, t: int) -> States:
        keywords = {leaf.detail: np.float64(value) for leaf, value in self.parameters.items()}
        if self.rule.timed:
            keywords["t"] = np.float64(t)
        following = self.rule(loss, *(state[()] for state in states), **keywords)
        following = following if len(states) > 1 else [following]
        return [np.broadcast_to(new, np.shape(old)) for new, old in zip(following, states)]


class _ScaleFree(TrialLoss):
    """Each row's gradient is orthogonal to the row, as before a norm layer. AdamP acts on it."""

    def gradient(self, x: Any, xp: ModuleType = np) -> Any:
        rows = x.reshape(SIDE, SIDE)
        g = super().gradient(x).reshape(SIDE, SIDE)
        along = np.sum(g * rows, 1) / np.sum(rows * rows, 1)
        return (g - along[:, None] * rows).ravel()


def treats_matrices_alike(started: Starter) -> bool:
    """Whether a matrix takes the steps that its entries take as a vector."""

    def end(start: np.ndarray) -> np.ndarray:
        real = started(start)
        for loss in (TrialLoss(), TrialLoss(), _ScaleFree(), TrialLoss()):
            real.advance(loss)
        return real.read()[X].ravel()

    x = np.cos(np.arange(SIDE * SIDE)) + 0.2
    try:
        return _difference(end(x), end(x.reshape(SIDE, SIDE)), x, FLOAT32.rounding) < 1e-6
    except Exception:
        return False


def _difference(ours: np.ndarray, real: np.ndarray, before: np.ndarray, rounding: float) -> float:
    """Beyond rounding, and as a share of the greatest change from `before`."""
    is_number = np.isfinite(real)
    if np.any(is_number != np.isfinite(ours)):
        return math.inf
    change = np.max(abs(real - before), initial=0, where=is_number & np.isfinite(before))
    slack = rounding * np.max(np.fmax(abs(real), abs(before)), initial=0, where=is_number)
    smallest = 1e-37 if rounding > 1e-8 else 1e-300
    excess = np.max(abs(ours - real) - slack - smallest, initial=0, where=is_number)
    return float(excess / max(change, excess)) if excess else 0.0
