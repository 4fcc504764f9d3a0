"""The stages that each thread is in, and the thread that shows those of the oldest call.

A stage may spend all its time in compiled code, so it cannot be left to draw itself.
"""

import contextvars
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from dynsys.progress.budgets import Budget
from dynsys.progress.displays import Display, choose_display

PATIENCE = 1.0  # seconds before a call is shown
TICK = 0.2  # between two drawings; a younger stage is left out, since it would only flicker
LINGER = 60.0  # the thread outlives a call by this long, since starting one is not free
BAR = 20
LARGEST_COUNT = 1e7  # a greater limit is shown as a share


class _Stage(NamedTuple):
    budget: Budget
    began: float


@dataclass(eq=False)
class _Call:
    """A thread's outermost stage, with those inside it."""

    display: Display | None
    # A notebook's kernel finds the cell that is running in the context.
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    began: float = field(default_factory=time.monotonic)
    stages: list[_Stage] = field(default_factory=list)


class _Watcher:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.lock = threading.RLock()
        self.calls: list[_Call] = []
        self.is_running = False
        self.last_ended = 0.0

    def add(self, call: _Call) -> None:
        with self.lock:
            self.calls.append(call)
            if not self.is_running:
                with suppress(RuntimeError):  # no thread can be started, as when Python is ending
                    threading.Thread(target=self._run, name="dynsys progress", daemon=True).start()
                    self.is_running = True

    def remove(self, call: _Call) -> None:
        with self.lock:
            self.last_ended = time.monotonic()
            if call in self.calls:
                self.calls.remove(call)
            with suppress(Exception):
                if call.display is not None:
                    call.display.clear()

    def _run(self) -> None:
        while self._tick():
            time.sleep(TICK)

    def _tick(self) -> bool:
        with self.lock:
            now = time.monotonic()
            for call in self.calls[:1]:
                if call.display is not None and now - call.began >= PATIENCE:
                    with suppress(Exception):  # a display that fails must not end the work
                        call.context.run(call.display.show, _line(call, now))
            self.is_running = bool(self.calls) or now - self.last_ended < LINGER
            return self.is_running


_watcher = _Watcher()
_thread = threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watcher.forget)


@contextmanager
def watched(budget: Budget) -> Iterator[Budget]:
    """A stage that is shown by this budget's name, and by how much of it is spent."""
    outer = getattr(_thread, "call", None)
    call = outer or _Call(choose_display())
    depth = len(call.stages)
    is_shown = outer is None and call.display is not None
    try:
        _thread.call = call
        call.stages.append(_Stage(budget, time.monotonic()))
        if is_shown:
            _watcher.add(call)
        yield budget
    finally:
        _thread.call = outer
        if is_shown:
            _watcher.remove(call)
        del call.stages[depth:]


@contextmanager
def unwatched() -> Iterator[None]:
    """For a worker, whose stages must not be drawn over those of the process that it serves."""
    outer = getattr(_thread, "call", None)
    _thread.call = _Call(None)
    try:
        yield
    finally:
        _thread.call = outer


def _line(call: _Call, now: float) -> str:
    """The time, a bar, then the call's name, each count, and the innermost stage."""
    budgets = [stage.budget for stage in list(call.stages) if now - stage.began >= TICK]
    counted = [budget for budget in budgets if budget.limit < math.inf]
    named = dict.fromkeys([*budgets[:1], *counted, *budgets[-1:]])
    words = " > ".join(map(_words, named))
    if not counted:
        return f"{now - call.began:.0f} s  {words}"
    filled = round(BAR * _share(counted[-1]))
    return f"{now - call.began:.0f} s  [{'#' * filled:-<{BAR}}]  {words}"


def _words(budget: Budget) -> str:
    if budget.limit == math.inf:
        return budget.name
    if budget.limit > LARGEST_COUNT:
        return f"{_share(budget):.0%} of the {budget.name}"
    return f"{budget.spent:,.0f}/{budget.limit:,.0f} {budget.name}"


def _share(budget: Budget) -> float:
    return 1 if budget.is_spent else budget.spent / budget.limit
