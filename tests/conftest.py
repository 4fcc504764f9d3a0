import subprocess
import sys
import textwrap

import pytest
from click.testing import CliRunner
from hypothesis import settings

from dynsys.cli import main

# A process that was started in the background inherits an ignored Ctrl-C.
LAUNCH = """
import signal, dynsys.cli
signal.signal(signal.SIGINT, signal.default_int_handler)
dynsys.cli.main()
"""

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cli(folder):
    """Runs the command in this process, in an empty folder. A crash fails the test."""

    def run(*words):
        words = words[0].split() if len(words) == 1 else list(map(str, words))
        return CliRunner().invoke(main, words, catch_exceptions=False)

    return run


@pytest.fixture
def process(folder):
    """Starts the command as a process of its own."""
    started = []

    def start(line, **options):
        command = [sys.executable, "-c", LAUNCH, *line.split()]
        started.append(
            subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
            )
        )
        return started[-1]

    yield start
    for each in started:
        each.kill()
        each.communicate()


@pytest.fixture
def write(folder):
    """Writes a user's file, below three lines of imports."""

    def write(name, source):
        text = "import math\nimport numpy as np\nimport dynsys\n" + textwrap.dedent(source).lstrip(
            "\n"
        )
        (folder / name).write_text(text, encoding="utf-8")
        return folder / name

    return write
