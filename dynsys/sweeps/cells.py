"""Running a chunk of cells through a plan, and reading off what its measures need."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from dynsys.engine.arithmetic.spectral_radius import spectral_radius
from dynsys.engine.arithmetic.wide_arrays import Wide, floats, narrow, pair, widen
from dynsys.engine.kernels.jacobians import HAIR
from dynsys.engine.kernels.wide_orbits import iterate
from dynsys.engine.runs.parting import LAP
from dynsys.engine.runs.run import failure
from dynsys.engine.runs.twins import NOISE
from dynsys.engine.tracing.circles import shortest
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.sampling import feels_draws
from dynsys.sweeps.grid import Axis
from dynsys.sweeps.plan import Plan
from dynsys.sweeps.programs import Chosen
from dynsys.sweeps.records import Burst, Envelope, Frame, unflattened
from dynsys.sweeps.tallies import Stage

OPENING = 8  # steps, after which even a chaotic cell is still close to its true orbit


def starts_of(plan: Plan, axes: Sequence[Axis]) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's wide start, and the wide values of its own parameters."""
    programs = plan.programs
    shape = tuple(len(axis.values) for axis in axes)
    grids = np.meshgrid(*(axis.values for axis in axes), indexing="ij", sparse=True)

    def by_cell(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, shape).ravel()

    states = np.empty((math.prod(shape), *plan.start.shape), order="F")
    states[:] = plan.start
    free: dict[int, np.ndarray] = {}
    for axis, grid in zip(axes, grids):
        if axis.is_state:
            states[:, axis.targets] = widen(by_cell(grid))[:, None]
        else:
            free |= dict.fromkeys(axis.targets, grid)
    own = [free[k] for k in programs.varied]
    if programs.thresholds:
        constants = programs.thresholds.constants(own, shape, programs.uses_cone)
        own += [*constants.inverses, *constants.covector]
    values = widen(np.array(list(map(by_cell, own))).reshape(len(own), len(states)).T)
    if plan.following:
        varied = values[:, : len(programs.varied)]
        iterate(plan.following, np.empty((0, 2)), states, 0, 1, own=varied, watched=0)
    return states, values


class Cells:
    """One chunk, run to its end on construction. `repeats` is the number of such chunks."""

    status: np.ndarray  # set by whoever judges the rounding

    def __init__(
        self,
        plan: Plan,
        starts: np.ndarray,
        values: np.ndarray,
        repeats: int,
        poll: Callable[[int], None],
    ) -> None:
        self.plan = plan
        self.values = values
        self.repeats = repeats
        self.poll = poll
        self.count = len(starts)
        states = np.zeros((self.count, plan.main.program.layout.size, 2), order="F")
        states[:, : plan.size] = starts[:, : plan.size]
        self.alive = np.ones(self.count, bool)
        self.snapshots: dict[int, np.ndarray] = {}
        self._run(states)

    def _run(self, states: np.ndarray) -> None:
        plan = self.plan
        stages: dict[Stage | None, set[int]] = {
            "measuring": {plan.transient},
            "late": {plan.middle},
            "quarter": {plan.middle, plan.last_quarter},
            None: set(),
        }
        stops = {
            0,
            max(plan.end - LAP, 0),
            plan.end,
            *range(max(plan.end - plan.keep + 1, 1), plan.end),
        }
        opening = min(OPENING, plan.end)
        if "tangent" in plan.slots or "spectrum" in plan.slots:
            stops.add(plan.settled)
        if "range" in plan.slots:
            stops.add(plan.early)
        stops = stops.union(*(stages[slot.reset] for slot in plan.slots.values()))
        for slot in plan.slots.values():
            slot.restart(states, slice(None))
        for before, after in itertools.pairwise(sorted({opening, *stops})):
            if before == plan.settled > 0:
                self._revive_tangents(states)
            if before in stops:
                has_tallies = before in (plan.settled, plan.middle, plan.last_quarter)
                self.snapshots[before] = states[:, : None if has_tallies else plan.size].copy("F")
            for slot in plan.slots.values():
                if before in stages[slot.reset]:
                    slot.restart(states, slice(None), keeping=slot.lasting)
            living = slice(None) if self.alive.all() else np.flatnonzero(self.alive)
            part = states[living]
            self.alive[living] = plan.main.advance(
                part,
                self.values[living],
                plan.first + before,
                after - before,
                self.repeats,
                self.poll,
            )
            if not isinstance(living, slice):
                states[living] = part
            if after == opening:
                self.opening = narrow(states[:, : plan.size])
        self.snapshots[plan.end] = states

    def _revive_tangents(self, states: np.ndarray) -> None:
        """Vectors that the transient has crushed, at a critical point, start again."""
        if slot := self.plan.slots.get("tangent"):
            slot.restart(states, ~(abs(states[:, slot.entries, 0]).max(axis=1) > 0))
        if (slot := self.plan.slots.get("spectrum")) and (frames := self.plan.programs.frames):
            vectors = states[:, slot.columns("vectors")]
            is_crushed, fresh = frames.revived(narrow(vectors).reshape(-1, *frames.first.shape))
            vectors[is_crushed.reshape(self.count, -1)] = widen(fresh[is_crushed])
            slot.restart(states, slice(None), keeping=["vectors"])

    def state(self, t: int) -> np.ndarray:
        return narrow(self.snapshots[t][:, : self.plan.size])

    def tally(self, name: str, t: int | None = None) -> Any:
        """A tally's record at the end, or at an earlier stop."""
        states = self.snapshots[self.plan.end if t is None else t]
        slot = self.plan.slots[name]
        return unflattened(slot.first, narrow(states[:, slot.entries]).T)

    @property
    def envelope(self) -> Envelope:
        return self.tally("envelope")

    @property
    def burst(self) -> Burst:
        return self.tally("burst")

    def growth(self, name: str, begin: int, end: int) -> np.ndarray:
        """The logarithm of how much the tangent, or each mode of the spectrum, grew."""

        def logarithm(t: int) -> np.ndarray:
            states = Wide(*np.moveaxis(self.snapshots[t], -1, 0))
            slot = self.plan.slots[name]
            if isinstance(slot.first, Frame):
                stretches = states[:, slot.columns("stretches")].log10()
                return np.where(self._has_vectors, stretches, np.nan)
            values, blocks = states[:, slot.entries].aligned()
            return Wide(np.linalg.norm(values, axis=1), blocks).log10()

        late = logarithm(end)
        return np.where(late == -np.inf, late, late - logarithm(begin)) * math.log(10)

    def step(
        self,
        program: Program,
        states: np.ndarray,
        chosen: Chosen = slice(None),
        at: int | None = None,
    ) -> np.ndarray:
        """One wide step of one of the plan's small programs, from the chosen cells' `states`.

        It is the step after the last, or after step `at` of the run.
        """
        room = np.zeros((len(states), program.layout.size, 2), order="F")
        room[:, : self.plan.size] = states[:, : self.plan.size]
        before = self.plan.first + (self.plan.end if at is None else at)
        iterate(program, self.plan.main.shared, room, before, 1, own=self.values[chosen], watched=0)
        return room

    def jacobians(self, states: np.ndarray, chosen: np.ndarray, periods: int = 1) -> np.ndarray:
        """Over periods of the schedule, a hair away from any 0, where √v has no derivative."""
        size = self.plan.size
        program = self.plan.programs.linearised if len(states) else None
        if program is None:
            return np.full((len(states), 1, 1), np.nan)
        states = np.where(states[..., :1] == 0, pair(Fraction(HAIR)), states)
        product = np.eye(size)
        for at in range(self.plan.end, self.plan.end + periods * self.plan.programs.period):
            slopes = narrow(self.step(program, states, chosen, at)[:, size:])
            product = np.clip(
                np.clip(slopes, -1e100, 1e100).reshape(-1, size, size) @ product, -1e100, 1e100
            )
        return product

    def is_superstable(self, asked: np.ndarray, every_mode: bool) -> np.ndarray:
        """Whether the last Jacobian's greatest multiplier, or its least, is 0 but for rounding."""
        chosen = np.flatnonzero(asked & self.alive)
        found = np.zeros(self.count, bool)
        final = self.snapshots[self.plan.end][chosen, : self.plan.size]
        here, beside = (
            self.jacobians(final * [factor, 1], chosen) for factor in (1, 1 - float(NOISE))
        )
        size = spectral_radius if every_mode else (lambda m: abs(np.linalg.det(np.nan_to_num(m))))
        found[chosen] = size(here) <= size(beside) / 30
        return found

    @functools.cached_property
    def doubtful_modes(self) -> np.ndarray:
        """By (cell, mode): whether a step left nothing but rounding error of a mode's stretch."""
        return np.isnan(self.tally("spectrum").stretches.T) & self._has_vectors

    @functools.cached_property
    def _has_vectors(self) -> np.ndarray:
        """As a column. A spectrum's have no value once a step has had no derivative."""
        return np.isfinite(self.tally("spectrum").vectors).all(axis=(0, 1))[:, None]

    def loss(self, t: int) -> np.ndarray:
        programs = self.plan.programs
        size = self.plan.size
        assert programs.loss is not None
        if not programs.loss_rows:
            return narrow(self.step(programs.loss, self.snapshots[t])[:, size])
        states = np.zeros((self.count, size + 1, 2), order="F")
        states[:, :size] = self.snapshots[t][:, :size]
        summing = replace(programs.bare, program=programs.loss, groups=[])
        summing.advance(states, self.values, 0, programs.loss_rows, 1, lambda _: self.poll(0))
        return narrow(states[:, size]) / programs.loss_rows

    @functools.cached_property
    def is_noisy(self) -> np.ndarray:
        """Whether each cell's steps feel a draw, as those at noise 0 do not."""
        programs = self.plan.programs
        if not programs.exact.program.draws:
            return np.zeros(self.count, bool)
        values = list(floats(programs.exact.values))
        for slot, own in zip(programs.varied, narrow(self.values).T):
            values[slot] = own
        return np.broadcast_to(feels_draws(programs.exact.program, values), self.count)

    def following(
        self, states: np.ndarray, chosen: Chosen = slice(None), at: int | None = None
    ) -> np.ndarray:
        """`step`, for the rule alone."""
        return self.step(self.plan.programs.bare.program, states, chosen, at)

    @functools.cached_property
    def beyond(self) -> np.ndarray:
        """The wide state one step past the end."""
        return self.following(self.snapshots[self.plan.end])

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        """Of the circle that each entry lies on; 0 on a line."""
        plan = self.plan
        if plan.programs.lengths is None:
            return np.zeros((1, plan.size))
        return narrow(self.step(plan.programs.lengths, self.snapshots[0])[:, plan.size :])

    def shortest(self, moves: np.ndarray) -> np.ndarray:
        """Each cell's differences of its first entries, the short way round any circle."""
        return shortest(moves, self.lengths[:, : moves.shape[1]]) if self.lengths.any() else moves

    @property
    def inverse(self) -> np.ndarray:
        """1/S*, for cells that have one frozen map."""
        programs = self.plan.programs
        assert programs.thresholds is not None
        constants = narrow(self.values[:, len(programs.varied) :]).T
        return unflattened(programs.thresholds.blank(), constants).inverses[0]

    @property
    def failure(self) -> np.ndarray:
        return failure(self.snapshots[self.plan.end][:, : self.plan.size])
