"""The studies and the manual's examples run."""

import importlib
import re
import shlex
from pathlib import Path

import pytest

import dynsys

ROOT = Path(__file__).parents[2]
STUDIES = [path for path in sorted(ROOT.glob("analyses/*.py")) if path.stem != "study"]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("path", STUDIES, ids=lambda path: path.stem)
def test_a_study_ends_in_a_dataset_and_a_picture(path, folder, monkeypatch):
    source = path.read_text(encoding="utf-8")
    for library in re.findall(r"^(?:import|from) (torch|sklearn)", source, re.MULTILINE):
        pytest.importorskip(library)
    monkeypatch.syspath_prepend(path.parent)
    module = importlib.import_module(path.stem)
    out = module.publish(module.study, path, size=2)
    assert dynsys.load(out).data_vars and (out / f"{path.stem}.png").stat().st_size > 5000
    assert len(source.splitlines()) < 60 and "from dynsys" not in source


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_a_pages_examples_run(page, cli, folder, capsys):
    """Python blocks share a namespace, and a `# prints:` comment is checked.

    A block that begins `# NAME.py` is also saved under that name, for the commands that follow.
    """
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for link in re.findall(r"\]\(([^)#:]+)[#)]", text):
        assert (page.parent / link).exists()
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            for library in re.findall(r"import (torch|optax|jax|transformers)", block):
                pytest.importorskip(library)
            if named := re.match(r"# (\w+\.py)\n", block):
                (folder / named[1]).write_text(block, encoding="utf-8")
            exec(block, namespace)
            printed = capsys.readouterr().out
            assert all(expected in printed for expected in re.findall(r"# prints: (.*)", block))
        for line in re.findall(r"^dynsys (.*)", block.replace("\\\n", ""), re.MULTILINE):
            if language == "sh" and not line.startswith("reproduce"):  # it has its own test
                result = cli(*shlex.split(line, comments=True))
                assert result.exit_code == 0, result.stderr


def test_the_readme_shows_real_output(cli):
    shown = re.search(r"```text\n(.*?)```", PAGES[0].read_text(encoding="utf-8"), re.DOTALL)[1]
    printed = " ".join(cli("analyze --map adam").stdout.split())
    assert all(
        " ".join(line.split()) in printed for line in shown.splitlines() if line.strip() != "…"
    )
