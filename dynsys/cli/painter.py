"""Drawing in a second process, while the command analyses and saves.

It is a plain subprocess: a fork is not safe beside threads, and `multiprocessing` would run the
caller's script again. It ends when its input does, so it cannot outlive the command.
"""

import functools
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TypeAlias

from dynsys.cli import commands, head_start

if TYPE_CHECKING:
    from xarray import Dataset

Pictures: TypeAlias = dict[str, bytes]  # by format
Pending: TypeAlias = Callable[[], Pictures]
# Takes a result and the format that is wanted beside PNG, and may begin to draw at once.
Painter: TypeAlias = Callable[["Dataset", str], Pending]
LARGEST_SENT = 2**28  # bytes; a second copy of a larger result might not fit in memory


def draw(result: "Dataset", form: str) -> Pictures:
    from dynsys.output import pictures

    figure = pictures.plot(result)
    return {each: pictures.rendered(figure, each) for each in dict.fromkeys(["png", form])}


def in_this_process(result: "Dataset", form: str) -> Pending:
    return functools.partial(draw, result, form)


@contextmanager
def in_second_process() -> Iterator[Painter]:
    """A painter of built-in results, which imports its libraries while the first is computed."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # Ctrl-C is for the command to answer
    )
    with ThreadPoolExecutor(1) as courier:

        def begin(result: "Dataset", form: str) -> Pending:
            if result.nbytes > LARGEST_SENT:
                return in_this_process(result, form)
            reply = courier.submit(_ask, process, result, form)
            return functools.partial(_collect, reply, result, form)

        try:
            yield begin
        finally:
            process.kill()
            courier.shutdown(cancel_futures=True)
            process.communicate()


def _ask(process: subprocess.Popen, result: "Dataset", form: str) -> Pictures:
    assert process.stdin and process.stdout
    pickle.dump((result, form), process.stdin, pickle.HIGHEST_PROTOCOL)
    process.stdin.flush()
    return pickle.load(process.stdout)


def _collect(reply: Future[Pictures], result: "Dataset", form: str) -> Pictures:
    """What the other process did not draw is drawn here, where a fault can be reported."""
    return draw(result, form) if reply.exception() else reply.result()


def _serve() -> None:
    commands.collect_seldom()
    head_start.hide_dask()
    from xarray import Dataset

    import dynsys.api  # noqa: F401  (registers the built-in analyses)

    draw(Dataset(), "png")  # loads Matplotlib and its fonts
    # Under `python -u`, sys.stdout.buffer may write only a part of what it is given.
    with open(sys.stdout.fileno(), "wb", closefd=False) as replies:
        while True:
            pickle.dump(draw(*pickle.load(sys.stdin.buffer)), replies)
            replies.flush()


if __name__ == "__main__":
    with suppress(Exception, KeyboardInterrupt):
        _serve()
