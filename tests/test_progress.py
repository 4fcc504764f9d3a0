"""The line that shows a long call: where it appears, what it says, and that it goes again."""

import io
import os
import select
import sys
import threading
import time

import pytest
import xarray as xr

import dynsys
from dynsys.progress import watcher
from dynsys.toolkit import Analysis, progress, stage


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(watcher, "PATIENCE", 0.02)
    monkeypatch.setattr(watcher, "TICK", 0.01)


class Terminal:
    def __init__(self):
        self.master, slave = pytest.importorskip("pty").openpty()
        self.stream = open(slave, "w", encoding="utf-8")  # noqa: SIM115
        self.received = ""

    def read(self, seconds=0.05):
        while select.select([self.master], [], [], seconds)[0]:
            self.received += os.read(self.master, 1 << 16).decode()
            seconds = 0

    def wait_for(self, text):
        deadline = time.monotonic() + 10
        while text not in self.received:
            assert time.monotonic() < deadline, self.received
            self.read()

    def screen(self):
        self.read()
        rows = []
        for line in self.received.split("\n"):
            row = ""
            for part in line.split("\r"):
                row = part + row[len(part) :]
            rows.append(row.rstrip())
        return rows


@pytest.fixture
def open_terminal(monkeypatch):
    """pytest puts its own streams back between a fixture and a test, so the test calls this."""
    terminal = Terminal()

    def attach():
        monkeypatch.setattr(sys, "stdout", terminal.stream)
        monkeypatch.setattr(sys, "stderr", terminal.stream)
        return terminal

    yield attach
    monkeypatch.undo()
    terminal.stream.close()
    os.close(terminal.master)


def test_an_analysis_that_reports_nothing_is_named_and_leaves_nothing(open_terminal):
    terminal = open_terminal()

    def slow(system):
        terminal.wait_for("0 s  slow")
        with progress("rows", 8, 2) as advance, stage("sorting"):
            advance(2)
            terminal.wait_for("[##########----------]  slow > 4/8 rows > sorting")
        return xr.Dataset()

    Analysis(name="slow", function=slow)(dynsys.system("henon"))
    assert terminal.screen() == [""] and sys.stdout is sys.stderr is terminal.stream


def test_the_line_makes_way_for_printing_and_goes_after_ctrl_c(open_terminal):
    terminal = open_terminal()
    with pytest.raises(KeyboardInterrupt), stage("a long name for a stage"):
        terminal.wait_for("stage")
        print("one", end="", flush=True)
        time.sleep(0.05)
        print(" line")
        with stage("again"):
            terminal.wait_for("again")
            raise KeyboardInterrupt
    assert terminal.screen() == ["one line", ""]


def test_threads_share_one_line(open_terminal):
    terminal = open_terminal()
    done = threading.Event()
    other = threading.Thread(target=stage("second")(done.wait), daemon=True)
    with stage("first"):
        other.start()
        terminal.wait_for("first")
        time.sleep(0.05)
        terminal.read()
        assert "second" not in terminal.received
    terminal.wait_for("second")
    done.set()
    other.join()
    assert terminal.screen() == [""]


def test_a_quick_call_and_a_pipe_get_nothing(open_terminal, monkeypatch):
    terminal = open_terminal()
    monkeypatch.setattr(sys, "stderr", pipe := io.StringIO())
    with progress("rows", 2):
        time.sleep(0.3)
    monkeypatch.setattr(sys, "stderr", terminal.stream)
    monkeypatch.setattr(watcher, "PATIENCE", 60)
    with progress("rows", 2):
        time.sleep(0.05)
    terminal.read()
    assert pipe.getvalue() == terminal.received == ""


CELL = """
import time
from dynsys.progress import stage
with stage("waiting"):
    time.sleep(1.6)
"""


def test_a_notebook_updates_one_output_of_its_cell_and_empties_it():
    pytest.importorskip("ipykernel")
    manager = pytest.importorskip("jupyter_client.manager")
    messages = []
    with manager.run_kernel() as client:
        client.execute_interactive(CELL, output_hook=messages.append, timeout=30)
    first, *updates = (m for m in messages if m["msg_type"] not in ("status", "execute_input"))
    assert first["msg_type"] == "display_data"
    assert first["content"]["data"]["text/plain"].endswith(" s  waiting")
    assert {m["msg_type"] for m in updates} == {"update_display_data"}
    assert all(m["content"]["transient"] == first["content"]["transient"] for m in updates)
    assert not any(updates[-1]["content"]["data"].values())
