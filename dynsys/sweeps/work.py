"""A grid of runs, cut into chunks that the kernels take whole."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent import futures
from dataclasses import dataclass, field, replace

import numpy as np

from dynsys.engine.kernels.rescaling import LANES
from dynsys.progress import progress
from dynsys.sweeps.cells import Cells, starts_of
from dynsys.sweeps.grid import Arrays, Axis, Region, cells_in, chunk_shape, regions
from dynsys.sweeps.plan import Plan
from dynsys.sweeps.rounding import status_of
from dynsys.sweeps.runner import Runner, Task

CHUNK_WORK = 4e9  # instructions in a chunk: a fraction of a second
CHUNK_ENTRIES = 1_000_000  # wide numbers that a chunk holds
LARGEST_CHUNK = 16_384


@dataclass(frozen=True)
class Job:
    """What is done to each chunk. It holds no user code, so a worker needs only dynsys."""

    plan: Plan
    read: Callable[[Cells], Arrays]
    chunks: int

    def __call__(
        self, axes: Sequence[Axis], poll: Callable[[int], None] = lambda steps: None
    ) -> Arrays:
        shape = tuple(len(axis.values) for axis in axes)
        with np.errstate(all="ignore"):
            cells = Cells(self.plan, *starts_of(self.plan, axes), self.chunks, poll)
            cells.status = status_of(cells)
            found = self.read(cells)
        return {name: values.reshape(shape + values.shape[1:]) for name, values in found.items()}


@dataclass(frozen=True)
class Work:
    """A whole grid, and who runs it."""

    plan: Plan
    axes: Sequence[Axis]
    read: Callable[[Cells], Arrays]
    runner: Runner = field(default_factory=Runner)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.values) for axis in self.axes)

    @property
    def sides(self) -> tuple[int, ...]:
        """A chunk large enough to hide its overhead, and small enough to share out and to hold."""
        plan = self.plan
        program = self.plan.main.program
        by_work = CHUNK_WORK / (len(program.code) + 1) / plan.end
        by_memory = CHUNK_ENTRIES / (4 * program.inputs + plan.keep * plan.size + plan.size**2)
        by_workers = math.prod(self.shape) / self.runner.workers
        cells = min(by_work, by_memory, by_workers, LARGEST_CHUNK)
        return chunk_shape(self.shape, math.ceil(cells / LANES) * LANES)

    def _axes_in(self, region: Region) -> list[Axis]:
        return [replace(axis, values=axis.values[side]) for axis, side in zip(self.axes, region)]

    def chunk(self, region: Region) -> Arrays:
        """One chunk, run here and now."""
        return Job(self.plan, self.read, 1)(self._axes_in(region))

    def gather(self, sides: tuple[int, ...] | None = None) -> Arrays:
        """What `read` gives for every cell, in memory."""
        grid: Arrays = {}

        def keep(region: Region, found: Arrays) -> None:
            for name, values in found.items():
                if name not in grid:
                    grid[name] = np.empty(self.shape + values.shape[len(region) :], values.dtype)
                grid[name][region] = values

        self.run(sides or self.sides, keep, lambda region: False)
        return grid

    def run(
        self,
        sides: tuple[int, ...],
        keep: Callable[[Region, Arrays], None],
        is_done: Callable[[Region], bool],
    ) -> None:
        """Hand each chunk to `keep` as it finishes."""
        total = math.prod(self.shape)
        stopped = threading.Event()
        job = Job(self.plan, self.read, math.ceil(total / math.prod(sides)))
        done = sum(cells_in(region) for region in regions(self.shape, sides) if is_done(region))

        def task(region: Region, advance: Callable[[int], None]) -> Task:
            part = self._axes_in(region)
            meter = _Meter(cells_in(region), self.plan.all_steps, advance, stopped)

            def finish(found: Arrays) -> None:
                keep(region, found)
                meter.poll(meter.steps)

            return Task(job, (part,) if self.runner.client else (part, meter.poll), finish)

        with progress("cells", total, done) as advance:
            waiting = (region for region in regions(self.shape, sides) if not is_done(region))
            tasks = (task(region, advance) for region in waiting)
            self.runner.run(lambda: next(tasks, None), stopped.set)


@dataclass
class _Meter:
    """Moves the bar while a chunk runs, and ends a chunk that is no longer wanted."""

    cells: int
    steps: int  # that each is expected to take
    advance: Callable[[int], None]
    stopped: threading.Event
    taken: int = 0

    def poll(self, steps: int) -> None:
        if self.stopped.is_set():
            raise futures.CancelledError
        counted = self.cells * self.taken // self.steps
        self.taken = min(self.taken + steps, self.steps)
        self.advance(self.cells * self.taken // self.steps - counted)
