"""One line that is redrawn and then removed, in a terminal or in a notebook."""

import os
import sys
import threading
import uuid
from contextlib import suppress
from typing import Any, Protocol, TextIO

STREAMS = ("stdout", "stderr")


class Display(Protocol):
    def show(self, line: str) -> None: ...

    def clear(self) -> None: ...


def choose_display() -> Display | None:
    """None if nobody is watching, or if this process is another's worker and shares its screen."""
    # A module that has not been imported is not in use, and importing it would take long.
    processes = sys.modules.get("multiprocessing.process")
    if processes is not None and processes.parent_process() is not None:
        return None
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    if get_shell is not None and getattr(get_shell(), "kernel", None) is not None:
        return _Notebook(get_shell())
    return _Terminal(sys.stderr) if _is_terminal(sys.stderr) else None


def _is_terminal(stream: TextIO) -> bool:
    try:
        return stream.isatty()
    except (AttributeError, ValueError):  # it is None, or closed
        return False


class _Notebook:
    """An output that the kernel updates in place, which needs no widgets."""

    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.name: str | None = None

    def show(self, line: str) -> None:
        is_update = self.name is not None
        self.name = self.name or uuid.uuid4().hex
        self._publish({"text/plain": line}, is_update)

    def clear(self) -> None:
        # One output cannot be deleted without the cell's others, but empty HTML takes no room.
        if self.name is not None:
            self._publish({"text/plain": "", "text/html": ""}, is_update=True)

    def _publish(self, data: dict[str, str], is_update: bool) -> None:
        self.shell.display_pub.publish(data, transient={"display_id": self.name}, update=is_update)


class _Terminal:
    """It uses no escape codes, and makes way for whatever else is printed."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream.stream if isinstance(stream, _Guarded) else stream
        self.lock = threading.RLock()
        self.width = 0  # of the line that is on the screen
        self.is_within_a_line = False  # whether other text has yet to end its line
        self.guards: dict[str, _Guarded] | None = None

    def show(self, line: str) -> None:
        if self.guards is None:
            self.guards = {name: _GUARDS[name] for name in STREAMS if _GUARDS[name].install(self)}
        with self.lock:
            if not self.is_within_a_line:
                self._replace(line[: self._columns() - 1])

    def clear(self) -> None:
        for guard in (self.guards or {}).values():
            guard.uninstall()
        self.erase()

    def erase(self) -> None:
        with self.lock:
            if self.width:
                self._replace("")

    def _replace(self, line: str) -> None:
        covered = self.width
        self.width = len(line)
        self.stream.write(f"\r{line:<{covered}}" + ("" if line else "\r"))
        self.stream.flush()

    def _columns(self) -> int:
        with suppress(OSError, ValueError):
            return os.get_terminal_size(self.stream.fileno()).columns or 80
        return 80


class _Guarded:
    """Stands for sys.stdout or sys.stderr while a line is shown, and erases that before a write."""

    stream: Any = None

    def __init__(self, name: str) -> None:
        self._name = name
        self._terminal: _Terminal | None = None

    def install(self, terminal: _Terminal) -> bool:
        present = getattr(sys, self._name)
        if not _is_terminal(present):
            return False
        self.stream = self.stream if present is self else present
        self._terminal = terminal
        setattr(sys, self._name, self)
        return True

    def uninstall(self) -> None:
        self._terminal = None
        if getattr(sys, self._name) is self:
            setattr(sys, self._name, self.stream)

    def write(self, text: str) -> int:
        if (terminal := self._terminal) is None or not text:
            return self.stream.write(text)
        with terminal.lock:
            terminal.erase()
            terminal.is_within_a_line = not text.endswith("\n")
            return self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


# They are never freed: `print` in another thread may be using one without a reference of its own.
_GUARDS = {name: _Guarded(name) for name in STREAMS}
