"""A worker process, from the inside.

It reads lists of cells, one a line. For each list it writes an empty line, the record of each cell
that it runs, and another empty line. It ends when its input does, so it cannot outlive the scan.
"""

import gc
import json
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import BinaryIO, NoReturn

import numpy as np
from threadpoolctl import threadpool_limits

from dynsys.engine.resources import limit_cores
from dynsys.model.errors import blame
from dynsys.progress.watcher import unwatched

TURN = 0.25  # seconds, after which the rest of a list is handed back, for whoever is free
IDLE = 120  # seconds without a list, after which the scan is taken to be gone
INTERRUPTED = "interrupted"  # in place of a record
THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):  # it is closed, or None
            stream.flush()


def serve(job: Callable[[int], str], requests: BinaryIO, replies: BinaryIO, cores: int) -> NoReturn:
    def reply(line: str) -> None:
        flush_output()
        replies.write(f"{line}\n".encode())
        replies.flush()

    try:
        _settle(cores)
        lists: queue.SimpleQueue[list[int]] = queue.SimpleQueue()
        threading.Thread(target=_listen, args=(requests, lists), daemon=True).start()
        with unwatched():
            while True:
                numbers = lists.get(timeout=IDLE)
                reply("")
                end = time.monotonic() + TURN
                for number in numbers:
                    reply(job(number))
                    if time.monotonic() > end:
                        break
                reply("")
    except KeyboardInterrupt:  # which only the analysis itself can have raised
        reply(INTERRUPTED)
    finally:
        os._exit(1)  # a forked worker must never return into its parent's code


def _listen(requests: BinaryIO, lists: queue.SimpleQueue) -> None:
    for line in requests:
        lists.put(json.loads(line))
    os._exit(0)


def _settle(cores: int) -> None:
    """Take no more than a share of the machine, and nothing that belongs to the parent."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the scan to answer
    gc.freeze()  # walking the parent's objects would copy their pages
    np.random.seed()  # or every forked worker would draw the same numbers
    limit_cores(cores)
    # One thread, also because OpenMP's others do not survive a fork.
    os.environ.update(dict.fromkeys(THREAD_COUNTS, "1"))
    threadpool_limits(1)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)
    for number, name in enumerate(("stdout", "stderr"), 1):
        with suppress(Exception):
            if getattr(sys, name).isatty():  # the progress line may have held its lock
                setattr(sys, name, os.fdopen(number, "w", 1, closefd=False))


def main() -> None:
    """A worker that starts afresh, and first reads its job."""
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what an analysis prints must not be taken for a record
    cores, length = json.loads(requests.readline())
    shipment = requests.read(length)
    try:
        import_module("dynsys.api")
        job = import_module("dynsys.sweeps.scans.shipping").received(shipment)
        import_module("xarray").Dataset({"warm": 0})  # or a cell's time would include imports
    except Exception as error:
        replies.write(f"{blame(error)}\n".encode())
        replies.flush()
        return
    serve(job, requests, replies, cores)


if __name__ == "__main__":
    main()
