"""Running tasks on threads or on a Dask cluster, a few at a time."""

from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from dynsys.engine.resources import cores
from dynsys.model.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

CONNECT_SECONDS = 3
WORKER_SECONDS = 30


class Task(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple
    keep: Callable[[Any], None]  # is given what the function returned, in the caller's thread


@dataclass(frozen=True)
class Runner:
    """Who runs the tasks: the cluster if there is one, or else threads here."""

    threads: int | None = None
    client: "Client | None" = None

    @property
    def workers(self) -> int:
        if self.client:
            return max(1, sum(self.client.nthreads().values()))
        return self.threads or cores()

    def run(self, next_task: Callable[[], Task | None], stop: Callable[[], None]) -> None:
        """Run tasks until none is left or running. Only two for each worker are in flight.

        `next_task` is asked again after each that finishes, so a task may leave work for others.
        `stop` is called however the run ends, and must make the tasks that have begun end soon.
        """
        workers = self.workers
        pool = (
            self.client.get_executor(pure=False)
            if self.client
            else futures.ThreadPoolExecutor(workers)
        )
        running: dict[futures.Future, Task] = {}
        try:
            while True:
                while len(running) < 2 * workers and (task := next_task()):
                    running[pool.submit(task.function, *task.arguments)] = task
                if not running:
                    return
                for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                    running.pop(future).keep(self._result(future))
        finally:
            for future in running:
                future.cancel()
            stop()
            pool.shutdown(wait=not self.client)

    def _result(self, future: futures.Future) -> Any:
        try:
            return future.result()
        except Exception as error:
            if not self.client or isinstance(error, InputError):
                raise
            raise InputError(
                f"the cluster lost a chunk ({type(error).__name__}: {error}); what was stored can "
                "be resumed"
            ) from error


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
