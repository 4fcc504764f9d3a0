"""Running chunks on threads or on a Dask cluster, a few at a time."""

import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from dynsys.engine.kernels.rescaling import LANES
from dynsys.engine.resources import cores
from dynsys.model.errors import InputError
from dynsys.progress import progress
from dynsys.sweeps.cells import Cells, starts_of
from dynsys.sweeps.grid import Axis, Region, cells_in, chunk_shape, regions
from dynsys.sweeps.plan import Plan
from dynsys.sweeps.rounding import status_of

if TYPE_CHECKING:
    from distributed import Client

CHUNK_WORK = 4e9  # instructions in a chunk: a fraction of a second
CHUNK_ENTRIES = 1_000_000  # wide numbers that a chunk holds
LARGEST_CHUNK = 16_384
CONNECT_SECONDS = 3
WORKER_SECONDS = 30
Arrays = dict[str, np.ndarray]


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


@contextmanager
def connected(client: "Client | str | None") -> Iterator["Client | None"]:
    """A Dask client for an address, or the client that was given, or None."""
    if not isinstance(client, str):
        if client is not None and not hasattr(client, "nthreads"):
            raise InputError("client must be a dask.distributed.Client or a scheduler's address")
        yield client
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError('a scheduler needs the cluster extra: pip install ".[cluster]"') from None
    with ExitStack() as stack:
        try:
            opened = stack.enter_context(
                Client(client, timeout=CONNECT_SECONDS, set_as_default=False)
            )
            opened.wait_for_workers(1, timeout=WORKER_SECONDS)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot use the scheduler at {client}: {error}") from error
        yield opened


@dataclass(frozen=True)
class Work:
    """A whole grid, and who runs it."""

    plan: Plan
    axes: Sequence[Axis]
    read: Callable[[Cells], Arrays]
    threads: int | None = None
    client: "Client | None" = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.values) for axis in self.axes)

    @property
    def workers(self) -> int:
        if self.client:
            return max(1, sum(self.client.nthreads().values()))
        return self.threads or cores()

    @property
    def sides(self) -> tuple[int, ...]:
        """A chunk large enough to hide its overhead, and small enough to share out and to hold."""
        plan = self.plan
        program = self.plan.main.program
        by_work = CHUNK_WORK / (len(program.code) + 1) / plan.end
        by_memory = CHUNK_ENTRIES / (4 * program.inputs + plan.keep * plan.size + plan.size**2)
        cells = min(by_work, by_memory, math.prod(self.shape) / self.workers, LARGEST_CHUNK)
        return chunk_shape(self.shape, math.ceil(cells / LANES) * LANES)

    def _result(self, future: futures.Future) -> Arrays:
        try:
            return future.result()
        except Exception as error:
            if not self.client:
                raise
            raise InputError(
                f"the cluster lost a chunk ({type(error).__name__}: {error}); a stored sweep can "
                "be resumed"
            ) from error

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
        """Hand each chunk to `keep` as it finishes. Only two for each worker are in flight."""
        total = math.prod(self.shape)
        stopped = threading.Event()

        job = Job(self.plan, self.read, math.ceil(total / math.prod(sides)))
        window = 2 * self.workers
        pool = (
            self.client.get_executor(pure=False)
            if self.client
            else futures.ThreadPoolExecutor(self.workers)
        )
        done = sum(cells_in(region) for region in regions(self.shape, sides) if is_done(region))
        waiting = (region for region in regions(self.shape, sides) if not is_done(region))
        running: dict[futures.Future, tuple[Region, _Meter]] = {}
        try:
            with progress("cells", total, done) as advance:
                while True:
                    for region in itertools.islice(waiting, window - len(running)):
                        part = self._axes_in(region)
                        meter = _Meter(cells_in(region), self.plan.all_steps, advance, stopped)
                        arguments = (part,) if self.client else (part, meter.poll)
                        running[pool.submit(job, *arguments)] = region, meter
                    if not running:
                        return
                    for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                        region, meter = running.pop(future)
                        keep(region, self._result(future))
                        meter.poll(meter.steps)
        finally:
            stopped.set()
            for future in running:
                future.cancel()
            pool.shutdown(wait=not self.client)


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
