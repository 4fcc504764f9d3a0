"""Sharing out a scan's cells: to this process, to workers here, or to a cluster."""

import functools
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress

from dynsys.engine.resources import cores
from dynsys.model import registry
from dynsys.model.errors import InputError
from dynsys.sweeps.runner import Runner, Task
from dynsys.sweeps.scans import processes
from dynsys.sweeps.scans.job import Job
from dynsys.sweeps.scans.team import Team, dismiss_on_cluster, run_on_cluster

LONGEST_LIST = 512
SMALL_SCAN = 2.0  # seconds of cells, which workers that start afresh would not finish sooner
Report = Callable[[int, str], None]


class Dispatch:
    """Runs these cells, and calls `report` with the number and the record of each as it ends."""

    def __init__(
        self, job: Job, numbers: Iterable[int], report: Report, timeout: float | None
    ) -> None:
        self.job = job
        self.waiting = deque(numbers)
        self.report = report
        self.timeout = timeout

    def here(self) -> None:
        while self.waiting:
            self._one_here()

    def on_workers(self, count: int) -> None:
        count = min(count, len(self.waiting))
        start = self._starter(max(1, cores() // max(count, 1)))
        if start is None:
            self.here()
        elif self.waiting:
            team = Team(start, self.timeout)
            self._share(Runner(count), lambda cells: (team.run, (cells, self.report)), team.dismiss)

    def on_cluster(self, runner: Runner) -> None:
        from dynsys.sweeps.scans.shipping import shipped

        client = runner.client
        assert client is not None
        scan = uuid.uuid4().hex
        # The result of a task goes to each worker once, and is made again if they all lose it.
        shipment = client.submit(bytes, shipped(self.job), pure=False)

        def dismiss() -> None:
            with suppress(Exception):  # the cluster is gone, and its processes with it
                client.run(dismiss_on_cluster, scan)

        self._share(
            runner, lambda cells: (run_on_cluster, (scan, shipment, self.timeout, cells)), dismiss
        )

    def _starter(self, cores_each: int) -> Callable[[], processes.Process] | None:
        """What starts a worker; None if the cells are better run here, or must be."""
        if processes.can_fork():
            return functools.partial(processes.forked, self.job, cores_each)
        # A built-in analysis neither hangs nor dies, so it needs workers only for speed.
        if self.timeout is None and registry.is_built_in(self.job.analysis):
            self._here_while_small()
        if not self.waiting:
            return None
        from dynsys.sweeps.scans.shipping import shipped

        try:
            return functools.partial(processes.spawned, shipped(self.job), cores_each)
        except InputError as error:
            if self.timeout is not None:
                raise
            warnings.warn(f"running on one core, since {error}", stacklevel=2)
            return None

    def _here_while_small(self) -> None:
        """The first cell also loads libraries and kernels, so it foretells little."""
        began = time.monotonic()
        foretold = 0.0
        is_first = True
        while self.waiting and time.monotonic() - began + foretold < SMALL_SCAN:
            before = time.monotonic()
            self._one_here()
            foretold = 0 if is_first else (time.monotonic() - before) * len(self.waiting)
            is_first = False

    def _one_here(self) -> None:
        number = self.waiting.popleft()
        self.report(number, self.job(number))

    def _share(
        self,
        runner: Runner,
        call_for: Callable[[list[int]], tuple[Callable[..., list[str]], tuple]],
        stop: Callable[[], None],
    ) -> None:
        """Lists grow shorter toward the end, and what a turn leaves of one is offered again."""
        shares = 4 * runner.workers

        def keep(cells: list[int], lines: list[str]) -> None:
            self.waiting.extendleft(reversed(cells[len(lines) :]))
            if runner.client:  # a worker here has reported each already
                for number, line in zip(cells, lines):
                    self.report(number, line)

        def next_task() -> Task | None:
            if not self.waiting:
                return None
            length = min(max(1, len(self.waiting) // shares), LONGEST_LIST)
            cells = [self.waiting.popleft() for _ in range(length)]
            return Task(*call_for(cells), functools.partial(keep, cells))

        runner.run(next_task, stop)
