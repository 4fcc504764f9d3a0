"""The machine's cores and memory, and batches that fit in them."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import psutil

from dynsys.model.errors import InputError

BATCH_ENTRIES = 2_000_000  # bounds the memory of one batch of outputs
BYTES_PER_OPERATION = 5000  # of a loss, with its derivatives and twins
GROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
T = TypeVar("T")

_core_limit: int | None = None


def require_memory(size: int, what: str, remedy: str) -> None:
    if size <= BATCH_ENTRIES * 8:  # any call takes this much, and asking takes time
        return
    available = min(psutil.virtual_memory().available, _room_in_container())
    if size > available:
        needed = f"{size / 2**30:,.1f}" if size < 2**70 else "over a trillion"
        raise InputError(
            f"{what} would need {needed} GB of memory, and {available / 2**30:.1f} GB is free; "
            f"{remedy}"
        )


def require_room_to_trace(operations: int, what: str) -> None:
    require_memory(
        operations * BYTES_PER_OPERATION,
        f"tracing {what} of {operations:,} operations",
        "give a larger loss with dynsys.torch_loss or dynsys.jax_loss",
    )


def _room_in_container() -> float:
    """The least limit of Linux's control groups above this process, less what it holds already."""
    limits = [float("inf")]
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []:
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        for folder in (Path(group), *Path(group).parents):
            with suppress(OSError, ValueError):  # no such controller, or no limit
                limits.append(
                    int((GROUPS / controllers / folder.relative_to("/") / name).read_text())
                )
    return max(0, min(limits) - psutil.Process().memory_info().rss)


@contextmanager
def without_collection() -> Iterator[None]:
    """For building graphs. They have no cycles, and looking for some takes most of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def cores() -> int:
    """How many threads this process may use."""
    found = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _core_limit or found or 1


def limit_cores(count: int) -> None:
    """For a process that shares the machine with others like it."""
    global _core_limit
    _core_limit = count


def in_threads(function: Callable[..., T], *arguments: Iterable) -> Iterator[T]:
    """As `map`, on every core. Ctrl-C waits only for the calls that have begun."""
    pool = ThreadPoolExecutor(cores())
    try:
        yield from pool.map(function, *arguments)
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def alongside(work: Callable[[Callable[[int], None]], T]) -> Iterator[Callable[[], T]]:
    """Begin `work(poll)` on another core, and yield a function that waits for it.

    `poll` raises once the context has ended, which stops work that is no longer wanted.
    """
    has_ended = False

    def poll(_: int) -> None:
        if has_ended:
            raise CancelledError

    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(work, poll).result
        finally:
            has_ended = True


def slices(rows: int, entries_per_row: int) -> Iterator[slice]:
    """Consecutive slices of rows, each small enough for one batch."""
    size = max(1, BATCH_ENTRIES // entries_per_row)
    return (slice(first, min(first + size, rows)) for first in range(0, rows, size))
