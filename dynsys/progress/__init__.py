"""Stages of work: each has a name, may have a budget, and is shown once its call has taken long."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dynsys.progress.budgets import Budget
from dynsys.progress.watcher import watched

__all__ = ["Budget", "progress", "stage", "watched"]


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Name a stretch of work, in the line that appears once a call has taken a second.

    Stages nest, and this is also a decorator. Every analysis is a stage already.

    Args:
        name: What is being done.

    Examples:
        >>> from dynsys.toolkit import stage
        >>> with stage("sorting"):
        ...     sorted([2, 1])
        [1, 2]
    """
    with watched(Budget(name)):
        yield


@contextmanager
def progress(unit: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """A stage with a bar. It yields a function to call with each amount that is finished.

    Args:
        unit: What is counted, in the plural.
        total: How many there are.
        done: How many are finished already.

    Examples:
        >>> from dynsys.toolkit import progress
        >>> with progress("starts", 3) as advance:
        ...     for start in range(3):
        ...         advance(1)
    """
    with watched(Budget(unit, total, done)) as budget:
        yield budget.spend
