"""A fault in one part of a user's analysis costs one line, and never passes for a proof."""

import pytest

PLUG_IN = """
import xarray as xr

@dynsys.analysis
def mine(system):
    return xr.Dataset({"value": 1.0})

mine.summary(lambda result: dynsys.proved("It is 1."))
"""
COMMAND = "analyze --map gd --steps 5 -a own.py:mine -a certificate --out out"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("mine.table(lambda result: 1 / 0)", "tables of mine could not be made: own.py, line"),
        ("mine.table(lambda result: dynsys.Table('c', ['h'], [1, 2]))", "tables of mine"),
        ("mine.export('csv')(lambda result: 5)", "could not write its .csv file"),
        ("mine.export('nc')", "none of nc"),
        ("mine.overview(print, priority='high')", "priority must be a number"),
    ],
)
def test_the_other_analyses_are_still_written(line, cause, cli, write, folder):
    write("own.py", PLUG_IN + line)
    ran = cli(COMMAND)
    assert ran.exit_code == 1 and cause in ran.stderr and ran.stderr.count("\n") == 1
    assert (folder / "out" / "certificate.png").exists()
    assert "Schur stable" in (folder / "out" / "report.html").read_text(encoding="utf-8")


def test_arrays_as_rows_and_text_as_an_export(cli, write, folder):
    extras = """
mine.table(lambda result: dynsys.Table("Ones", "ab", np.full((2, 2), 0.125)))
mine.export("csv")(lambda result: "η")
"""
    write("own.py", PLUG_IN + extras)
    assert cli(COMMAND).exit_code == 0
    assert (folder / "out" / "mine.csv").read_text(encoding="utf-8") == "η"
    assert (folder / "out" / "report.html").read_text(encoding="utf-8").count("<td>0.125<") == 4


@pytest.mark.parametrize(
    ("line", "status", "said"),
    [
        ("", 1, "REJECTED  mine.nc: what mine calls proved has a checker"),
        ("mine.checker(lambda result, graph: [])", 1, "its checker checks some claim"),
        ("mine.checker(lambda result, graph: 1 / 0)", 1, "its checker runs (own.py, line"),
        ("mine.checker(lambda result, graph: dynsys.Check('one', result.value == 1))", 0, "one"),
    ],
)
def test_verify_passes_a_users_proof_only_if_its_checker_does(line, status, said, cli, write):
    write("own.py", PLUG_IN + line)
    cli(COMMAND)
    ran = cli("verify out -a own.py:mine")
    assert ran.exit_code == status and said in ran.stdout
