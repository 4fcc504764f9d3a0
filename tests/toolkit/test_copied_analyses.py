"""A built-in analysis, copied to a user's folder and renamed, does all that it did."""

import ast
import html
import re
from pathlib import Path

import pytest

import dynsys

BUILT_IN = Path(dynsys.__file__).parent / "analyses"
PUBLIC = {"dynsys.toolkit": dynsys.toolkit.__all__, "dynsys": dynsys.__all__}
OPTIONS = {
    "continuation": "--set {0}.parameter=eps --set {0}.span=0:0.06 --set {0}.period=4",
    "orbits": "--set {0}.period=2 --set {0}.starts=300",
    "rate": "--set {0}.mu=1 --set {0}.L=4 --set {0}.p=1",
}
CYCLING = "--map adam -p beta1=0.5 -p beta2=0.2 -p eta=1 -p eps=0"
BURSTING = "--map torch-adam -p beta2=0.95 -p eta=0.1"


def copy(name, folder):
    """Returns what `-a` takes. Only the analysis's own function gets another name."""
    source = BUILT_IN / name
    files = sorted(source.glob("*.py")) if source.is_dir() else [source.with_suffix(".py")]
    package = folder / f"copy_of_{name}"
    package.mkdir()
    for file in files:
        text = file.read_text(encoding="utf-8")
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("dynsys"):
                assert {alias.name for alias in node.names} <= set(PUBLIC[node.module])
        own = rf"(?<=def ){name}(?=\()|^(?<![\w.]){name}(?=\.)|(?<=[@=]){name}(?=\.)"
        text = re.sub(own, f"my_{name}", text, flags=re.MULTILINE)
        (package / (file.name if source.is_dir() else "__init__.py")).write_text(text, "utf-8")
    (folder / "mine.py").write_text(f"from {package.name} import my_{name}\n")
    return f"mine.py:my_{name}"


def tables_of(folder):
    page = html.unescape((folder / "report.html").read_text(encoding="utf-8"))
    return re.findall(r"<table.*?</table>", page, re.DOTALL)


@pytest.mark.parametrize(
    ("name", "system"),
    [
        ("stability", "--map henon"),  # through the Jacobian
        ("stability", BURSTING),  # through the frozen map
        *((name, BURSTING) for name in ("trajectory", "certificate", "cones", "regimes")),
        *((name, BURSTING) for name in ("passages", "exponents")),
        *((name, CYCLING) for name in OPTIONS),
        ("chaos", "--map logistic"),
    ],
)
def test_a_copy_has_the_same_values_sentences_picture_tables_and_checks(name, system, cli, folder):
    reference, options = copy(name, folder), OPTIONS.get(name, "")
    for analysis, spelt, out in ((name, name, "theirs"), (reference, f"my_{name}", "ours")):
        ran = cli(f"analyze {system} --steps 300 -a {analysis} {options.format(spelt)} --out {out}")
        assert ran.exit_code == 0, ran.stderr
    theirs, ours = (dynsys.load(folder / out) for out in ("theirs", "ours"))
    assert ours.equals(theirs) and ours.attrs["analysis"] == f"my_{name}"
    assert dynsys.findings(ours) == dynsys.findings(theirs)
    assert tables_of(folder / "ours") == tables_of(folder / "theirs") != []
    labels = [[ax.get_ylabel() for ax in dynsys.plot(one).axes] for one in (ours, theirs)]
    assert labels[0] == labels[1] and (folder / "ours" / f"my_{name}.png").stat().st_size > 5000
    verdicts = cli("verify theirs"), cli(f"verify ours -a {reference}")
    assert verdicts[0].exit_code == verdicts[1].exit_code


def test_a_copied_checker_rejects_an_edited_result(cli, folder):
    reference = copy("stability", folder)
    cli(f"analyze --map adam --steps 10 -a {reference} --out out")
    assert cli(f"verify out -a {reference}").exit_code == 0
    result = dynsys.load(folder / "out")
    result["threshold"] *= 2
    dynsys.save(result, folder / "out" / "my_stability.nc", overwrite=True)
    assert "REJECTED" in cli(f"verify out -a {reference}").stdout


def test_output_names_no_analysis():
    names = [path.stem for path in BUILT_IN.iterdir() if path.name[0] != "_"]
    for file in (BUILT_IN.parent / "output").glob("*.py"):
        tree = ast.parse(file.read_text(encoding="utf-8"))
        strings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
        assert strings.isdisjoint([*names, "sweep", "basins", "paper_cutoff"]), file
