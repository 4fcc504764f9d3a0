"""Where Newton starts: near-returns of a real run, and random states at the map's own scale."""

import functools
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from dynsys.checks.steps import next_state
from dynsys.engine.arithmetic.wide_arrays import floats
from dynsys.engine.frozen.preconditioner_bounds import lower_bounds
from dynsys.engine.kernels.batches import batched
from dynsys.engine.kernels.newton import Solver, Starts
from dynsys.engine.runs.simulate import simulate
from dynsys.engine.tracing.circles import Space
from dynsys.engine.tracing.derivatives import jacobian
from dynsys.engine.tracing.layout import Layout
from dynsys.engine.tracing.symbols import Symbolic, Symbols
from dynsys.engine.tracing.trace import Trace
from dynsys.model.errors import InputError
from dynsys.model.system import System
from dynsys.model.values import flat_index, indexed, span

SIZES = 10.0 ** np.arange(-140, 140, 0.5)
MOST_CENTRES = 12


class Patches(NamedTuple):
    centres: np.ndarray
    scales: np.ndarray  # the size of each entry of the state there


def box_ends(system: System, box: Mapping[str, Any]) -> dict[int, tuple[Fraction, Fraction]]:
    """The exact ends that a box gives, by position in the state. It names states, or entries."""
    if not isinstance(box, Mapping):
        raise InputError("a box gives (low, high) by state, as in {'x': (-2, 2)}")
    ends: dict[int, tuple[Fraction, Fraction]] = {}
    for name, value in sorted(box.items(), key=lambda item: "[" in str(item[0])):
        base, index = indexed(str(name))
        state = system.state_variable(base).name
        entries = Layout.of(system).entries(state)
        chosen = (
            [entries[flat_index(base, index, system.shapes[state] or (1,))]] if index else entries
        )
        ends |= dict.fromkeys(chosen, span(value, f"the box for {name}"))
    return ends


def read_box(system: System, box: Mapping[str, Any]) -> np.ndarray:
    """A (low, high) row for each entry of the state; infinite for those that `box` omits."""
    rows = np.tile([-np.inf, np.inf], (sum(system.sizes), 1))
    for entry, ends in box_ends(system, box).items():
        rows[entry] = floats(ends)
    return rows


class Seeds:
    """Draws starts for a map of one system, the same on every run."""

    def __init__(self, system: System, traced: Trace, box: np.ndarray | None = None) -> None:
        self.system = system
        self.traced = traced
        self.box = box
        self.random = np.random.default_rng(0)
        self.start = floats(system.state)
        self.size = len(self.start)
        # An optimizer's buffers follow from x; a plain map's states are all drawn.
        self.drawn = system.positions
        bounds = [-np.inf if low is None else float(low) for low in lower_bounds(system)]
        self.lower = np.repeat(bounds, system.sizes)
        step = next_state(traced)
        self.step = batched(step, traced.values)
        self.solver = Solver(step, traced.linearised, traced.values, traced.space, self.lower)

    @property
    def least_sizes(self) -> np.ndarray:
        """Of each entry, at the least scale at which cycles could live."""
        return self.patches.scales.min(axis=0)

    def around(self, states: np.ndarray, period: int) -> Starts:
        """Starts that follow the map from these states."""
        nodes = np.repeat(states[:, None], period, axis=1)
        return Starts(nodes, np.maximum(abs(states), self.least_sizes), np.zeros(len(states), int))

    def rest_points(self) -> Starts:
        """Where an optimizer rests, Newton's basin can be as small as ε, so start on the spot."""
        return self.around(self.centres, 1)

    def draw(self, count: int, period: int) -> Starts:
        returns = self._near_returns(count * (2 if self.system.is_optimizer else 4) // 5, period)
        scattered = self._scattered(count - len(returns.nodes), period)
        return Starts(*map(np.concatenate, zip(returns, scattered)))

    @functools.cached_property
    def centres(self) -> np.ndarray:
        """States to search around: critical points of the loss, or else 0 and the start."""
        points = np.array([0 * self.start[: self.drawn], self.start[: self.drawn]])
        if self.system.is_optimizer and len(critical := self._critical_points()):
            points = critical
        centres = np.tile(self.start, (len(points), 1))
        centres[:, : self.drawn] = points
        if self.system.is_optimizer:
            centres[:, self.drawn :] = [self._buffers_at_rest(x) for x in points]
        return np.maximum(centres, self.lower)

    def _buffers_at_rest(self, x: np.ndarray) -> np.ndarray:
        """0, except for those that follow x and for scalars, which take the start made there."""
        system = replace(self.system, given=frozenset())
        first, *buffers = system.definition.states
        is_made = np.repeat([state.follows for state in buffers], system.sizes[1:])
        if is_made.any():
            with suppress(InputError):  # there is no such start
                made = floats(system.starting_at({first.name: x}).state)
                return np.where(is_made, made[self.drawn :], 0)
        return np.zeros(len(is_made))

    def _critical_points(self) -> np.ndarray:
        def descent(x: Symbols, parameters: Symbols) -> Symbols:
            return x - self.traced.loss_at(x, parameters).gradient

        def linearised(x: Symbols, parameters: Symbols) -> list[Symbolic]:
            following = descent(x, parameters)
            return [*following, *jacobian(following, x).flat]

        x0 = self.start[: self.drawn]
        count = 200
        scales = max(1, abs(x0).max()) * 10 ** self.random.uniform(-1, 1.5, (count, 1)) + 0 * x0
        points = self.random.normal(0, scales)
        points[:2] = x0, 0 * x0
        starts = Starts(points[:, None], scales, np.full(count, -1))
        step, slopes = (self.traced.program.derive(f, self.drawn) for f in (descent, linearised))
        unbounded = np.full(self.drawn, -np.inf)
        solver = Solver(step, slopes, self.traced.values, Space(0 * x0, 0 * x0), unbounded)
        found = solver.solve(starts).nodes[:, 0]
        first = np.unique(np.round(found / scales.min(), 2) + 0.0, axis=0, return_index=True)[1]
        return np.where(abs(found) > 1e-12 * scales.min(), found, 0)[np.sort(first)[:MOST_CENTRES]]

    @functools.cached_property
    def patches(self) -> Patches:
        """Centres, and the size of each variable, for every scale at which cycles could live.

        Those are the distances from a centre at which the map is not linear and moves the state
        by about as much as the distance itself.
        """
        centres = []
        scales = []
        with np.errstate(all="ignore"):
            for centre in self.centres:
                states = self._offset(centre, SIZES)
                moved = states
                reach = np.zeros(len(SIZES))
                for _ in range(3):
                    moved = self.step(moved)
                    reach = np.fmax(reach, abs(moved - states)[:, : self.drawn].max(axis=1) / SIZES)
                    if not self.system.is_optimizer:
                        break
                bends = abs(np.gradient(np.log(reach))) > 0.03
                active = (
                    bends & (reach > 0.02) & (reach < 3000) & (1e-11 * abs(centre).max() < SIZES)
                )
                sizes = SIZES[active]
                if not len(sizes):
                    sizes = np.array([0.1, 1]) * (abs(self.start).max() or 1)
                scales.append(self._settled(centre, sizes))
                centres.append(np.tile(centre, (len(sizes), 1)))
        return Patches(np.concatenate(centres), np.concatenate(scales))

    def _offset(self, centre: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        states = np.tile(centre, (len(sizes), 1))
        states[:, : self.drawn] += sizes[:, None] * np.linspace(1, 0.7, self.drawn)
        return states

    def _settled(self, centre: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The size that each buffer reaches while x is held at each distance."""
        held = states = self._offset(centre, sizes)
        for _ in range(200 if self.drawn < self.size else 0):
            states = self.step(states)
            states[:, : self.drawn] = held[:, : self.drawn]
        states[:, : self.drawn] = sizes[:, None]
        return np.where(np.isfinite(states) & (states != 0), abs(states), sizes[:, None])

    def _scattered(self, count: int, period: int) -> Starts:
        random = self.random
        shape = (count, period, self.size)
        chosen = random.integers(len(self.patches.centres), size=count)
        centres, scales = (array[chosen] for array in self.patches)
        spread = scales * 10 ** random.uniform(-0.25, 0.25, (count, 1))
        spread[:, self.drawn :] *= 10 ** random.uniform(-1.3, 0.3, (count, self.size - self.drawn))
        nodes = centres[:, None] + spread[:, None] * random.normal(size=shape)
        bounded = np.isfinite(self.lower)
        nodes[..., bounded] = self.lower[bounded] + abs(nodes[..., bounded] - self.lower[bounded])
        lows = self.traced.space.lows
        lengths = self.traced.space.lengths
        if (on_circle := lengths != 0).any():
            nodes[..., on_circle] = (lows + lengths * random.random(shape))[..., on_circle]
            scales[:, on_circle] = abs(lengths[on_circle])
        if self.box is not None:
            given = np.isfinite(self.box[:, 0])
            low, high = self.box[given].T
            nodes[::2, :, given] = random.uniform(low, high, nodes[::2, :, given].shape)
            scales[::2, given] = high - low
        burn_in = random.choice([-1, 0, 0, 1, 3, 10, 30, 100], count)
        return Starts(nodes, scales, burn_in)

    @functools.cached_property
    def _run(self) -> np.ndarray:
        steps = 20_000 if self.system.is_optimizer or self.size > 8 else 400_000
        run = simulate(self.system, steps)
        period = self.traced.period
        states = run.states[-self.system.t % period : run.last + 1 : period].floats()
        return states[min(100, len(states) // 2) :]

    @functools.cached_property
    def _spread(self) -> np.ndarray:
        return self._run[:: len(self._run) // 2000 + 1].std(axis=0)

    def _near_returns(self, count: int, period: int) -> Starts:
        """Stretches of the run, each the best of a few at coming back to where it began."""
        states = self._run
        if not count or len(states) <= 10 * period:
            return Starts(
                np.empty((0, period, self.size)), np.empty((0, self.size)), np.empty(0, int)
            )
        times = self.random.integers(len(states) - period, size=(count, 8))
        with np.errstate(all="ignore"):
            gaps = np.nan_to_num(abs(states[times + period] - states[times]) / self._spread)
        gaps = gaps.max(axis=2)
        gaps[np.arange(8) > self.random.integers(8, size=(count, 1))] = np.inf
        nodes = states[times[np.arange(count), gaps.argmin(axis=1), None] + np.arange(period)]
        scales = np.maximum(abs(nodes).max(axis=1), self.least_sizes)
        return Starts(nodes, scales, np.full(count, -1))
