import json
import os
import shlex
import socket

import networkx as nx
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import dynsys
from dynsys.catalog import DEFINITIONS
from dynsys.cli import options
from dynsys.sweeps.grid import read_axes

SIX = ("trajectory", "stability", "certificate", "orbits", "cones", "regimes")
QUICK = "analyze -a trajectory --steps 20"


def refused(result, *causes):
    assert result.exit_code == 2 and result.stderr.count("\n") == 1 and not result.stdout
    for cause in causes:
        assert cause in result.stderr


def values(result, analysis="trajectory"):
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)["analyses"][analysis]


def test_the_main_job(cli, folder):
    result = cli("analyze --map adam")
    (out,) = (folder / "results").iterdir()
    assert result.exit_code == 0
    assert all(
        fact in result.stdout
        for fact in ("18903", "1.3e-357", "3.17618", "19832", "38000", "1.99099665")
    )
    for name in SIX:
        stored = xr.load_dataset(out / f"{name}.nc")
        assert stored.attrs["format_version"] == 1 and "def adam" in stored.attrs["map_source"]
        assert all(variable.attrs["description"] for variable in stored.data_vars.values())
        assert (out / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    assert "supercritical aligned" in nx.read_graphml(out / "regimes.graphml")
    assert cli("show", out).stdout in result.stdout
    assert cli("verify", out).exit_code == 0


@pytest.mark.parametrize(
    "line",
    [
        "--map henon",
        "--map logistic -p r=4.5",
        "--map lion --loss rosenbrock",
        "--map adam -p eps=0 --init x=0",
        "--map heavy-ball -p eta=4",
        "--map amsgrad --loss factorization",
        "--map gd --steps 1",
        "--map adam -a exponents,passages,continuation,basins --set basins.over=x=-1:1:5 "
        "--format svg",
    ],
)
def test_every_outcome_is_a_result_with_a_picture(cli, folder, line):
    result = cli(f"analyze --steps 2000 {line} --out out --json")
    data = json.loads(result.stdout)
    assert result.exit_code == 0 and len(data["analyses"]) + len(data["declined"]) in (4, 6)
    assert all((folder / "out" / f"{name}.png").exists() for name in data["analyses"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("analyze --map adam -p beta1=1", "beta1 must lie in [0, 1)"),
        ("analyze --map adam -p eta=-1", "eta must lie in"),
        ("analyze --map adam --init v=-1", "v must lie in"),
        ("analyze --map adam -p eta=nan", "finite"),
        ("analyze --map adam -p beta1=0,9", "decimal point"),
        ("analyze --map adam -p beta1", "NAME=VALUE"),
        ("analyze --map adma", "did you mean 'adam'"),
        ("analyze --map adam -p betta1=0.5", "did you mean 'beta1'"),
        ("analyze --map adam -a orbit", "did you mean 'orbits'"),
        ("analyze --map adam --set orbits.perod=2", "did you mean 'period'"),
        ("analyze --map adam --set orbits.period=0", "at least 1"),
        ("analyze --map adam --set exponents.modes=1", "add -a exponents"),
        ("analyze --map adam --steps 1e13", "memory"),
        ("analyze --map adam --steps 2.5", "whole number"),
        ("analyze --map adam --digits 3", "at least 16"),
        ("analyze --map henon --loss mlp", "no loss"),
        ("analyze --map missing.py:rule", "no file"),
        (f"analyze --map adam --out {os.devnull}/out", "cannot write"),
        ("analyze", "--map"),
        ("analyse", "No such command"),
        ("sweep --map adam --over beta1=0:0.9:0", "at least 1"),
        ("sweep --map adam --over beta1=0:0.9", "malformed"),
        ("sweep --map adam --over beta1=0.5:0.5:9", "empty"),
        ("sweep --map adam --over beta1=0:1:5", "must lie in"),
        ("sweep --map adam --over eps=0:1:5:log", "cannot reach"),
        ("sweep --map adam --over beta3=0:1:5", "unknown parameter or state"),
        ("sweep --map adam --over eta=1:2:5 --measure exponant", "did you mean 'exponent'"),
        ("sweep --map henon --over a=1:2:5 --measure w_mean", "plain map"),
        ("sweep --map henon --over a=1:2:1e5 --over b=0:1:1e5 --over x=0:1:5e3", "of disk"),
        ("show nowhere", "there is no"),
        ("list adma", "did you mean"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(cli, folder, line, cause):
    refused(cli(line), cause)
    assert not list(folder.glob("results/*"))


def test_an_unreachable_scheduler(cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        refused(
            cli(
                "sweep --map adam --over eta=1:2:3 --scheduler "
                f"tcp://127.0.0.1:{closed.getsockname()[1]}"
            ),
            "scheduler",
        )


@pytest.mark.parametrize(
    ("body", "causes"),
    [
        ("return x - grad(x) / math.sqrt(v), v", ["line 6", "np.sqrt"]),
        ("return (x if x > 0 else -x), v", ["line 6", "np.where"]),
        ("return x, max(v, x)", ["line 6", "np.maximum"]),
        ("return x - grad(x)", ["`rule`", "return x, v"]),
        ("x = x - grad(x)", ["returns 0 values"]),
        ("return x - rate, v", ["line 6", "NameError"]),
        ("return x -, v", ["line 6", "syntax"]),
    ],
)
def test_a_faulty_rule_is_named_with_its_line_and_remedy(cli, write, body, causes):
    write("mine.py", f"@dynsys.optimizer(v=1.0)\ndef rule(grad, x, v):\n    {body}\n")
    refused(cli("analyze --map mine.py:rule"), "mine.py", *causes)


def test_input_as_people_type_it(cli):
    result = cli(
        "analyze",
        "--map",
        " Adam",
        "-a",
        "Orbits",
        "-p",
        "eps = 1E-8",
        "-p",
        "η=1/12, β₁=.5",
        "--init",
        "x0=−1",
        "--steps",
        "30,000",
        "--set",
        "orbits.guess=x=0.01,v=1e-4",
        "--set",
        "orbits.period=2",
        "--json",
    )
    found = values(result, "orbits")
    assert [found["parameters"][name] for name in ("eta", "beta1", "eps")] == [
        "1/12",
        "0.5",
        "1e-8",
    ]
    assert found["start"]["x"] == "-1" and found["values"]["period"] == [2]


def test_earlier_results_are_never_overwritten_unasked(cli, folder):
    cli("analyze --map adam -a cones -a trajectory --steps 20 --out out")
    before = (folder / "out/trajectory.nc").read_bytes()
    refused(cli(f"{QUICK} --map gd --out out"), "--overwrite")
    assert (folder / "out/trajectory.nc").read_bytes() == before
    cli("analyze --map gd -a cones --out out --overwrite")
    assert (
        not (folder / "out/cones.nc").exists()
        and "trajectory" in (folder / "out/report.html").read_text()
    )
    cli(f"{QUICK} --map gd")
    cli(f"{QUICK} --map gd")
    assert len(list(folder.glob("results/*"))) == 2
    (folder / "report.html").write_text("my own")
    refused(cli(f"{QUICK} --map gd --out ."), "not a dynsys report")


def test_the_stored_command_repeats_the_run(cli):
    cli(
        "analyze",
        "--map",
        "adam",
        "-a",
        "trajectory",
        "-p",
        "spectrum=[1, 2]",
        "--steps",
        "9",
        "--out",
        "a",
    )
    first = dynsys.load("a")
    cli(*shlex.split(first.attrs["command"])[1:], "--out", "b")
    xr.testing.assert_identical(dynsys.load("b"), first)


def test_list_compare_and_verify(cli):
    listed = cli("list").stdout
    assert all(name in listed for name in DEFINITIONS) and "beta1=0.9 in [0, 1)" in listed
    for name in ("adam", "torch-adam"):
        cli(f"analyze --map {name} -a trajectory --out {name}")
    compared = cli("compare adam torch-adam --out both").stdout
    assert any(
        "first burst_end" in line and "19832" in line and "21" in line
        for line in compared.splitlines()
    )
    refused(cli("verify adam/trajectory.nc"), "only orbits and certificate")
    found = dynsys.orbits(dynsys.system("henon"))
    dynsys.save(found.assign(x=found.x + 1e-6), "shifted.nc")
    assert cli("verify shifted.nc").exit_code == 1


ANALYSIS = """
import xarray as xr

@dynsys.analysis
def reach(system, *, steps=10, scale=1.0, signed=False):
    x = dynsys.trajectory(system, steps=steps).x
    return xr.Dataset({"reach": scale * (x.min() if signed else abs(x).min())})

@reach.summary
def _(result):
    return f"It comes within {float(result.reach)}."

@dynsys.analysis
def faulty(system):
    return 1 / 0
"""


def test_an_analysis_from_a_file_and_one_that_breaks(cli, write, folder):
    write("mine.py", ANALYSIS)
    result = cli(
        "analyze --map gd -p eta=1.5 --steps 1 -a mine.py:faulty -a mine.py:reach --set "
        "reach.scale=1/2 --set reach.signed=yes --out out"
    )
    assert "It comes within -0.25." in result.stdout and (folder / "out/reach.png").exists()
    assert (
        result.exit_code == 1
        and result.stderr.count("\n") == 1
        and "ZeroDivisionError" in result.stderr
    )


def test_entry_points(cli, write, folder, monkeypatch):
    write("plugged.py", "@dynsys.optimizer\ndef rule(grad, x):\n    return x - grad(x) / 4\n")
    write("cracked.py", "raise RuntimeError('no licence')")
    (folder / "plugged-1.dist-info").mkdir()
    (folder / "plugged-1.dist-info/METADATA").write_text("Name: plugged\nVersion: 1\n")
    (folder / "plugged-1.dist-info/entry_points.txt").write_text(
        "[dynsys.optimizers]\nquarter = plugged:rule\n[dynsys.analyses]\nbad = cracked:thing\n"
    )
    monkeypatch.syspath_prepend(folder)
    listed = cli("list")
    assert (
        "quarter" in listed.stdout
        and "no licence" in listed.stderr
        and listed.stderr.count("\n") == 1
    )
    result = cli("analyze --map quarter -a bad -a stability --steps 5")
    assert "S* = 8" in result.stdout and "bad" in result.stderr


PIECES = [
    *"=,:.-/[](){}e'\" 0129_",
    "x",
    "beta1",
    "curvature",
    "log",
    "1e400",
    "nan",
    "²",
    "\0",
    "é",
    "true",
]
TEXT = st.lists(st.sampled_from(PIECES), max_size=9).map("".join) | st.text(max_size=12)
NAMES = [
    "orbits.period",
    "orbits.guess",
    "orbits.box.x",
    "orbits.prove",
    "continuation.span",
    "certificate.target",
]


@settings(max_examples=400)
@given(TEXT, st.sampled_from(["", "eta=", "spectrum=", "betas=", "x="]), st.sampled_from(NAMES))
def test_the_parsers_raise_nothing_but_their_own_error(text, prefix, option):
    analyses = {name: getattr(dynsys, name) for name in ("orbits", "continuation", "certificate")}
    for parse in (
        lambda: options.build_system("adam", None, [prefix + text], []),
        lambda: options.build_system("adam", None, [], [prefix + text]),
        lambda: options.build_system(text, None, [], []),
        lambda: options.settings_for(analyses, [f"{option}={text}"]),
        lambda: options.settings_for(analyses, [text]),
        lambda: read_axes(SWEPT, options.assignments([prefix + text], "--over")),
    ):
        try:
            assert parse() is not None
        except dynsys.InputError as error:
            assert str(error)


SWEPT = dynsys.system("adam")


def test_verify_passes_over_an_unfinished_sweep_in_the_folder(cli, folder):
    cli("analyze --map gd -a stability --steps 3 --out out")
    (folder / "out/sweep.zarr").mkdir()
    assert cli("verify out").exit_code == 0


def test_a_found_preconditioner_is_named_once(cli):
    printed = cli("analyze --map lion -a trajectory,stability --steps 20").stdout
    assert printed.count("its preconditioner was found") == 1
