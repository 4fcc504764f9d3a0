"""Starting worker processes: by a fork where that is safe, and otherwise afresh."""

import json
import os
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import psutil

from dynsys.sweeps.scans import worker

_starting = threading.RLock()
_pipes: set[BinaryIO] = set()  # which a forked worker must let go of, or their ends would not show


class Process(NamedTuple):
    handle: psutil.Process
    requests: BinaryIO
    replies: BinaryIO

    def kill(self, with_children: bool = False) -> None:
        with suppress(psutil.Error):
            children = self.handle.children(recursive=True) if with_children else []
            for each in (self.handle, *children):
                each.kill()

    def close(self) -> str:
        """End it, if it has not ended, and say how it did."""
        self.kill()
        code = self.handle.wait()
        with _starting:
            for pipe in (self.requests, self.replies):
                _pipes.discard(pipe)
                with suppress(OSError):
                    pipe.close()
        if code is None or code >= 0:
            return f"its process ended with status {code}"
        hint = ", as when memory runs out" if -code == getattr(signal, "SIGKILL", 0) else ""
        return f"its process was ended by signal {-int(code)} ({signal.strsignal(-code)}){hint}"


def can_fork() -> bool:
    """A fork takes milliseconds and shares all that is defined, but leaves other threads behind.

    JAX and CUDA need theirs, and one of the user's may hold a lock. A notebook's are daemons.
    """
    torch = sys.modules.get("torch")
    others = set(threading.enumerate()) - {threading.current_thread()}
    return (
        sys.platform == "linux"
        and "jaxlib" not in sys.modules
        and not (torch and torch.cuda.is_initialized())
        and all(thread.daemon for thread in others)
    )


def forked(job: Callable[[int], str], cores: int) -> Process:
    with _starting:
        theirs, requests = _pipe()
        replies, answers = _pipe()
        worker.flush_output()  # or the worker would print it again
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pid = os.fork()
        _pipes.update((requests, replies))
        if pid == 0:
            try:
                _let_go(keeping={theirs, answers})
                worker.serve(job, theirs, answers, cores)
            finally:
                os._exit(1)
        theirs.close()
        answers.close()
        return Process(psutil.Process(pid), requests, replies)


def _pipe() -> tuple[BinaryIO, BinaryIO]:
    reading, writing = os.pipe()
    return os.fdopen(reading, "rb"), os.fdopen(writing, "wb")


def _let_go(keeping: set[BinaryIO]) -> None:
    global _starting, _pipes
    nothing = os.open(os.devnull, os.O_RDWR)
    for pipe in _pipes:
        os.dup2(nothing, pipe.fileno())  # closing would wait for a thread that is not here
    _starting = threading.RLock()  # a cell may run a scan of its own
    _pipes = keeping


def spawned(shipment: bytes, cores: int) -> Process:
    """A plain subprocess, since `multiprocessing` would run the caller's script again."""
    with _starting:
        handle = psutil.Popen(
            [sys.executable, "-P", "-m", worker.__name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,
        )
        _pipes.update((handle.stdin, handle.stdout))
    with suppress(OSError):  # a worker that has died shows as one that does not answer
        handle.stdin.write(f"{json.dumps([cores, len(shipment)])}\n".encode() + shipment)
    return Process(handle, handle.stdin, handle.stdout)
