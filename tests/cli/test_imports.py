"""What a command imports decides how soon it answers."""

import subprocess
import sys
from pathlib import Path

import pytest

import dynsys.api
from dynsys import defining
from dynsys.cli import index

LARGE = {"xarray", "pandas", "matplotlib", "networkx", "zarr", "dask", "distributed", "torch"}
ENGINE = {"llvmlite", "flint", "scipy"}
RECORD = """
import atexit, pathlib, sys
atexit.register(lambda: pathlib.Path("modules").write_text(
    " ".join(name for name, module in sys.modules.items() if module)
))
"""


def imported_by(code, *words):
    """The modules of a new process when it ends, and all that it printed."""
    ended = subprocess.run(
        [sys.executable, "-c", RECORD + code, *words], capture_output=True, encoding="utf-8"
    )
    assert "Traceback" not in ended.stderr
    return set(Path("modules").read_text().split()), ended.stdout + ended.stderr


def imported_by_command(line):
    return imported_by("import runpy; runpy.run_module('dynsys')", *line.split())


@pytest.mark.parametrize(("line", "answer"), [("--help", "Start with"), ("analyse", "No such")])
def test_help_imports_no_numerical_library(folder, line, answer):
    modules, printed = imported_by_command(line)
    assert answer in printed and not modules & {"numpy", *LARGE, *ENGINE}


@pytest.mark.parametrize(
    ("line", "answer"),
    [
        ("list", "the top Lyapunov exponent"),
        ("list orbits --json", "Look only near this state"),
        ("list adma", "did you mean 'adam'"),
        ("analyze --map adma", "did you mean 'adam'"),
        ("analyze --map adam --loss mpl", "did you mean 'mlp'"),
        ("analyze --map adam -p betta1=0.5", "did you mean 'beta1'"),
        ("analyze --map mine.py -p rte=1", "did you mean 'rate'"),
        ("analyze --map adam -a trajectory,orbit", "did you mean 'orbits'"),
        ("analyze --map adam --set orbit.period=2", "did you mean 'orbits'"),
        ("analyze --map adam --set orbits.perod=2", "did you mean 'period'"),
        ("sweep --map adma --over eta=1:2:3", "did you mean 'adam'"),
        ("verify . -a orbit", "did you mean 'orbits'"),
    ],
)
def test_lists_and_mistyped_names_wait_for_numpy_alone(write, line, answer):
    write("mine.py", "@dynsys.optimizer\ndef rule(grad, x, *, rate=1):\n    return x - grad(x)\n")
    modules, printed = imported_by_command(line)
    assert answer in printed and not modules & (LARGE | ENGINE)


@pytest.mark.parametrize(
    ("options", "answer"),
    [("etta=1:2:3", "'eta'?"), ("eta=1:2:3 --measure exponant", "'exponent'?")],
)
def test_a_mistyped_axis_or_measure_waits_for_the_engine_alone(folder, options, answer):
    modules, printed = imported_by_command(f"sweep --map adam --over {options}")
    assert answer in printed and not modules & LARGE


def test_making_a_system_imports_numpy_alone(folder):
    modules, printed = imported_by("import dynsys; print(dynsys.system('adam'))")
    assert "adam on quadratic" in printed and not modules & (LARGE | ENGINE)


def test_the_names_that_load_early_are_public():
    assert set(defining.__all__) < set(dynsys.api.__all__)


def test_the_index_is_up_to_date():
    assert index.stored() == index.from_source(), "run `python -m dynsys.cli.index`"


def test_an_analysis_that_a_file_defines_may_be_named_after_it(write):
    write(
        "mine.py",
        """
        import xarray as xr
        @dynsys.analysis
        def earlier(system):
            return xr.Dataset({"a": 1})
        @dynsys.analysis
        def later(system, *, b=1):
            return xr.Dataset({"b": b})
        """,
    )
    line = "analyze --map gd -a mine.py:earlier -a later --set later.b=37 --json"
    assert '"b": 37' in imported_by_command(line)[1]


@pytest.mark.parametrize(
    "line",
    [
        "analyze --map gd -a trajectory --steps 9",
        "sweep --map gd --over eta=1:2:2 --steps 9",
    ],
)
def test_a_built_in_job_does_not_import_dask(folder, line):
    modules, printed = imported_by_command(line)
    assert "report.html" in printed and not modules & {"dask", "distributed"}


def test_a_users_analysis_may_import_dask(write):
    pytest.importorskip("dask")
    write(
        "mine.py",
        """
        import xarray as xr
        @dynsys.analysis
        def chunked(system):
            return xr.Dataset({"total": xr.DataArray([30, 7]).chunk(1).sum().compute()})
        """,
    )
    assert '"total": 37' in imported_by_command("analyze --map gd -a mine.py --json")[1]
