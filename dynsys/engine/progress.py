"""A progress bar on the terminal, for work that turns out to be long."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

PATIENCE = 1.0  # seconds before the bar appears


@contextmanager
def progress(unit: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each amount of work that is finished."""
    began = time.monotonic()
    show: Callable[[int], None] | None = None

    def advance(amount: int) -> None:
        nonlocal done, show
        done += amount
        if show is None and time.monotonic() - began > PATIENCE:
            show = _bar(stack, unit, total, done)
        if show is not None:
            show(done)

    with ExitStack() as stack:
        yield advance


def _bar(stack: ExitStack, unit: str, total: int, done: int) -> Callable[[int], None]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    bar = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (console.is_terminal or console.is_jupyter),
    )
    task = stack.enter_context(bar).add_task(unit, total=total, completed=done)
    return lambda done: bar.update(task, completed=done)
