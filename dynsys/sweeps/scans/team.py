"""Worker processes, from the outside. One that hangs or dies costs only the cell that it was in."""

import functools
import json
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress

from dynsys.model.errors import InputError
from dynsys.sweeps.scans.processes import Process, spawned
from dynsys.sweeps.scans.records import Record
from dynsys.sweeps.scans.worker import INTERRUPTED


class Team:
    """Each thread that calls `run` is lent a worker, which is started when it is first needed."""

    def __init__(self, start: Callable[[], Process], timeout: float | None) -> None:
        self.start = start
        self.timeout = timeout
        self.lock = threading.Lock()
        self.idle: list[Process] = []
        self.busy: set[Process] = set()
        self.is_dismissed = False

    def run(
        self, numbers: Sequence[int], report: Callable[[int, str], None] | None = None
    ) -> list[str]:
        """The records of the first of these cells: as many as one turn has time for."""
        process = self._begin(numbers)
        lines = []
        try:
            for number, line in zip([*numbers, -1], self._replies(process)):
                lines.append(line)
                if report:
                    report(number, line)
        except BaseException:
            self._drop(process)
            raise
        return lines

    def dismiss(self) -> None:
        """End every worker. The threads that wait for one leave `run` with an error."""
        with self.lock:
            self.is_dismissed = True
            idle = self.idle
            self.idle = []
            for process in self.busy:
                process.kill(with_children=True)
        for process in idle:
            process.kill()
        for process in idle:
            process.close()

    def _begin(self, numbers: Sequence[int]) -> Process:
        """A worker that has answered, so that neither its start nor its end is a cell's doing."""
        while True:
            self._require_wanted()
            with self.lock:
                used = self.idle.pop() if self.idle else None
            try:
                process = used or self.start()
            except OSError as error:
                raise InputError(f"cannot start a worker ({error}); ask for fewer") from error
            with self.lock:
                self.busy.add(process)
                if self.is_dismissed:
                    process.kill()
            with suppress(OSError):
                process.requests.write(f"{json.dumps(numbers)}\n".encode())
                process.requests.flush()
            answer = process.replies.readline().decode()
            if answer == "\n":
                return process
            ending = self._drop(process)
            self._require_wanted()
            if not used:
                raise InputError(f"a worker could not take up the scan: {answer.strip() or ending}")

    def _replies(self, process: Process) -> Iterator[str]:
        """The records of one turn. When they end, the worker is idle again, or gone."""
        while True:
            line, is_late = self._read(process)
            if line.strip() == INTERRUPTED:
                raise KeyboardInterrupt
            is_whole = line.endswith("\n")
            if is_whole and line.strip():
                yield line.strip()
            if is_late or not is_whole:
                ending = self._drop(process)
                self._require_wanted()
                if is_late and not is_whole:
                    yield Record("timeout", f"it had not ended after {self.timeout:g} s").as_line()
                elif not is_whole:
                    yield Record("crashed", ending).as_line()
                return
            if not line.strip():
                self._release(process)
                return

    def _read(self, process: Process) -> tuple[str, bool]:
        """The next line, and whether the worker was killed for being late with it."""
        if self.timeout is None:
            return process.replies.readline().decode(), False
        is_late = threading.Event()

        def end() -> None:
            is_late.set()
            process.kill(with_children=True)

        timer = threading.Timer(self.timeout, end)
        timer.start()
        line = process.replies.readline().decode()
        timer.cancel()
        timer.join()
        return line, is_late.is_set()

    def _release(self, process: Process) -> None:
        with self.lock:
            if not self.is_dismissed:
                self.busy.remove(process)
                self.idle.append(process)
                return
        self._drop(process)

    def _drop(self, process: Process) -> str:
        with self.lock:
            self.busy.discard(process)
        return process.close()

    def _require_wanted(self) -> None:
        if self.is_dismissed:
            raise CancelledError


# On a Dask worker, by scan. Cells do not run in that process itself: they would share its GIL,
# could not be stopped, and would take its other tasks along if they died.
_teams: dict[str, Team | None] = {}
_hiring = threading.Lock()


def run_on_cluster(
    scan: str, shipment: bytes, timeout: float | None, numbers: list[int]
) -> list[str]:
    with _hiring:
        if scan not in _teams:
            _teams[scan] = Team(functools.partial(spawned, shipment, 1), timeout)
        team = _teams[scan]
    try:
        return team.run(numbers) if team else []
    except CancelledError:
        return []


def dismiss_on_cluster(scan: str) -> None:
    with _hiring:
        team = _teams.get(scan)
        _teams[scan] = None  # for the tasks that are still to begin
    if team:
        team.dismiss()
