"""Running chunks on threads or on a Dask cluster, a few at a time."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dynsys.engine.batches import cores
from dynsys.model.errors import InputError
from dynsys.sweeps.cells import Cells
from dynsys.sweeps.grid import Axis, Region
from dynsys.sweeps.plan import Plan

CONNECT_SECONDS, WORKER_SECONDS = 3, 30
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Job:
    """What is done to each chunk. It holds no user code, so a worker needs only dynsys."""

    plan: Plan
    read: Callable[[Cells], Arrays]
    chunks: int

    def __call__(self, axes: Sequence[Axis], poll: Callable[[], None] = lambda: None) -> Arrays:
        shape = tuple(len(axis.values) for axis in axes)
        with np.errstate(all="ignore"):
            found = self.read(Cells(self.plan, axes, self.chunks, poll))
        return {name: values.reshape(shape + values.shape[1:]) for name, values in found.items()}


@contextmanager
def connected(client: Any) -> Iterator[Any]:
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
            opened = stack.enter_context(Client(client, timeout=CONNECT_SECONDS, set_as_default=False))
            opened.wait_for_workers(1, timeout=WORKER_SECONDS)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot use the scheduler at {client}: {error}") from error
        yield opened


def run_chunks(
    job: Job, axes: Sequence[Axis], waiting: Iterable[Region], threads: int | None, client: Any
) -> Iterator[tuple[Region, Arrays]]:
    """Each chunk's results as it finishes. Only a few more than there are workers are in flight."""
    stopped = threading.Event()

    def poll() -> None:
        if stopped.is_set():
            raise futures.CancelledError

    if client is None:
        workers = threads or cores()
        pool, extra = futures.ThreadPoolExecutor(workers), [poll]
    else:
        workers = max(1, sum(client.nthreads().values()))
        pool, extra = client.get_executor(pure=False), []
    waiting, running = iter(waiting), {}
    try:
        while True:
            for region in itertools.islice(waiting, 2 * workers - len(running)):
                part = [replace(axis, values=axis.values[side]) for axis, side in zip(axes, region)]
                running[pool.submit(job, part, *extra)] = region
            if not running:
                return
            for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                yield running.pop(future), future.result()
    finally:
        stopped.set()
        for future in running:
            future.cancel()
        pool.shutdown(wait=client is None)
