"""Running a chunk of cells through a plan, and reading off what its measures need."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from dynsys.engine.edges import COLUMNS
from dynsys.engine.frozen import spectral_radius
from dynsys.engine.iteration import iterate
from dynsys.engine.numbers import Wide, narrow, widen
from dynsys.engine.program import Program
from dynsys.engine.run import failure
from dynsys.sweeps.grid import Axis
from dynsys.sweeps.plan import Plan
from dynsys.sweeps.tallies import SUNK

UNSTABLE = 1 + 1e-9  # a spectral radius above this
HELD = 1e-15  # a move this small, relative to the entry, is rounding


class Cells:
    """One chunk, run to its end on construction. `repeats` is the number of such chunks."""

    def __init__(
        self, plan: Plan, axes: Sequence[Axis], repeats: int, poll: Callable[[], None]
    ) -> None:
        self.plan, self.repeats, self.poll = plan, repeats, poll
        columns = [
            column.ravel() for column in np.meshgrid(*(axis.values for axis in axes), indexing="ij")
        ]
        self.count = count = len(columns[0])
        states = np.zeros((count, plan.main.program.inputs - 1, 2))
        states[:, : plan.size] = plan.start
        own = np.zeros((count, len(plan.varied) + COLUMNS))
        for axis, column in zip(axes, columns):
            if axis.is_state:
                states[:, axis.targets] = widen(column)[:, None]
            else:
                own[:, [plan.varied.index(k) for k in axis.targets]] = column[:, None]
        if plan.edge:
            own[:, -COLUMNS:] = plan.edge(dict(zip(plan.names, own.T)), count)
        self.threshold = own[:, -COLUMNS]
        self.values = np.concatenate(
            [widen(own), np.broadcast_to(plan.values, (count, *plan.values.shape))], axis=1
        )
        self.alive = np.ones(count, bool)
        self.snapshots: dict[int, np.ndarray] = {}
        self._run(states)

    def _run(self, states: np.ndarray) -> None:
        plan = self.plan
        stages = {
            "measuring": {plan.transient},
            "late": {plan.middle},
            "quarter": {plan.middle, plan.last_quarter},
            None: set(),
        }
        stops = {0, plan.end, *range(max(plan.end - plan.keep + 1, 1), plan.end)}
        stops |= {plan.settled} if {"tangent", "spectrum"} & set(plan.slots) else set()
        stops = stops.union(*(stages[slot.reset] for slot in plan.slots.values()))
        for slot in plan.slots.values():
            states[:, slot.entries] = widen(slot.first)
        for before, after in itertools.pairwise(sorted(stops)):
            if before == plan.settled:
                self._revive_tangents(states)
            self.snapshots[before] = (
                states.copy()
                if before in (plan.settled, plan.middle, plan.last_quarter)
                else states[:, : plan.size].copy()
            )
            for slot in plan.slots.values():
                if before in stages[slot.reset]:
                    states[:, slot.entries][:, slot.lasting :] = widen(slot.first[slot.lasting :])
            living = slice(None) if self.alive.all() else np.flatnonzero(self.alive)
            part = states[living]
            self.alive[living] = plan.main.advance(
                part, self.values[living], before, after - before, self.repeats, self.poll
            )
            states[living] = part
        self.snapshots[plan.end] = states

    def _revive_tangents(self, states: np.ndarray) -> None:
        """Vectors that the transient has crushed, at a critical point, start again."""
        for name, slot in self.plan.slots.items():
            if name in ("tangent", "spectrum"):
                sizes = abs(states[:, slot.entries, 0])
                sizes = (
                    sizes.max(axis=1)
                    if name == "tangent"
                    else sizes[:, -self.plan.size :].min(axis=1)
                )
                states[~(sizes > 0), slot.entries] = widen(slot.first)

    def state(self, t: int) -> np.ndarray:
        return narrow(self.snapshots[t][:, : self.plan.size])

    def tally(self, name: str, t: int | None = None) -> np.ndarray:
        """A tally's entries at the end, or at an earlier stop, as (entry, cell)."""
        states = self.snapshots[self.plan.end if t is None else t]
        return narrow(states[:, self.plan.slots[name].entries]).T

    def growth(self, name: str, begin: int, end: int) -> np.ndarray:
        """The logarithm of how much the tangent, or each mode of the spectrum, grew."""

        def logarithm(t: int) -> np.ndarray:
            entries = self.snapshots[t][:, self.plan.slots[name].entries]
            sizes = Wide(entries[..., 0], entries[..., 1])
            if name == "spectrum":
                return sizes[:, -self.plan.size :].log10()
            values, blocks = sizes.aligned()
            return Wide(np.linalg.norm(values, axis=1), blocks).log10()

        late = logarithm(end)
        return np.where(late == -np.inf, late, late - logarithm(begin)) * math.log(10)

    def step(
        self, program: Program, states: np.ndarray, chosen: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """One wide step of one of the plan's small programs, from the chosen cells' `states`."""
        room = np.zeros((len(states), program.inputs - 1, 2))
        room[:, : self.plan.size] = states[:, : self.plan.size]
        iterate(program, room, self.values[chosen], self.plan.end, 1, watched=0)
        return room

    def radius(self, states: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """The Jacobian's spectral radius, a hair away from any 0, where √v has no derivative."""
        size, program = self.plan.size, self.plan.linearised
        if program is None:
            return np.full(len(states), np.nan)
        states = np.where(states[..., :1] == 0, [1.0, -2.0], states)
        matrices = narrow(self.step(program, states, chosen)[:, size:])
        return spectral_radius(np.clip(matrices, -1e100, 1e100).reshape(-1, size, size))

    @functools.cached_property
    def beyond(self) -> np.ndarray:
        """The wide state one step past the end, and then the loss at the end."""
        return self.step(self.plan.outlook, self.snapshots[self.plan.end])

    @functools.cached_property
    def status(self) -> np.ndarray:
        plan, final = self.plan, self.snapshots[self.plan.end]
        x, following = (
            self.state(plan.end)[:, plan.moving],
            narrow(self.beyond[:, : plan.size])[:, plan.moving],
        )
        still = (abs(following - x) <= HELD * abs(x)).all(axis=1) & x.any(axis=1)
        counts = self.tally("stall").max(axis=0) if "stall" in plan.slots else np.zeros(self.count)
        # Rounding has seeded a burst already, or is holding the cell where it is unstable.
        stalled, held = counts > SUNK, np.flatnonzero(self.alive & (still | (counts == SUNK)))
        stalled[held] |= self.radius(final[held], held) > UNSTABLE
        return np.where(
            self.alive, np.where(stalled, "stalled", "ok"), failure(final[:, : plan.size])
        )
