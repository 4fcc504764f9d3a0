"""The commands that read stored results: show, compare and verify."""

import itertools
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click

import dynsys.api  # noqa: F401  (registers the built-in analyses)
from dynsys import verification
from dynsys.cli import printing
from dynsys.cli.analyze import DEFAULT
from dynsys.model import registry
from dynsys.model.errors import InputError
from dynsys.model.findings import findings, overview
from dynsys.model.presentation import Check, presentation_of
from dynsys.output import folder as folders
from dynsys.output import report
from dynsys.output.comparison import comparison
from dynsys.output.plain_data import as_data
from dynsys.output.storage import load, results_in
from dynsys.output.titles import describe_system


def show(folder: Path, as_json: bool) -> None:
    results = folders.read_folder(folder, DEFAULT)
    if as_json:
        printing.as_json(
            {"folder": str(folder), "analyses": {name: as_data(r) for name, r in results.items()}}
        )
        return
    for subject, group in itertools.groupby(results, lambda name: describe_system(results[name])):
        names = list(group)
        printing.heading(subject)
        opening = overview(*(results[name] for name in names))
        printing.paragraph(" ".join(text for _, text in opening))
        printing.sections({name: findings(results[name]) for name in names}, results.values())


def compare(paths: Sequence[Path], out: Path | None, as_json: bool) -> None:
    if len(set(paths)) < 2:
        raise InputError("compare takes at least two different folders")
    is_clear = len({path.name for path in paths}) == len(paths)
    runs = {
        path.name if is_clear else str(path): folders.read_folder(path, DEFAULT) for path in paths
    }
    tables = comparison(runs)
    if out is not None:
        folders.require_room(out, [report.NAME], overwrite=False)
        sections = [report.Section("Side by side", [], tables=tables)]
        for name in dict.fromkeys(name for run in runs.values() for name in run):
            for path, (label, run) in zip(dict.fromkeys(paths), runs.items()):
                picture = path / f"{name}.png"
                drawn = [picture.read_bytes()] if picture.is_file() else []
                if name in run:
                    title = f"{name}: {label}"
                    sections.append(report.Section(title, findings(run[name]), pictures=drawn))
        report.write_report(out, " against ".join(runs), sections)
    if as_json:
        printing.as_json([asdict(table) for table in tables])
        return
    for table in tables:
        printing.table(table)


def verify(path: Path, analyses: Sequence[str], as_json: bool) -> int:
    """Status 0 if every proof holds, and 1 if one does not or there is none."""
    for name in analyses:
        registry.find("analysis", name)
    files = results_in(path)
    if files == [path]:
        checks = [(path.name, check) for check in verification.verify(load(path))]
    else:
        checks = [(file.name, check) for file in files for check in _checks_in_folder(file)]
    passed = bool(checks) and all(check.holds for _, check in checks)
    if as_json:
        printing.as_json(
            {
                "verified": passed,
                "checks": [{"file": name, **check._asdict()} for name, check in checks],
            }
        )
        return int(not passed)
    for name, check in checks:
        click.echo(
            printing.safe(f"{'verified' if check.holds else 'REJECTED'}  {name}: {check.claim}")
        )
    if not checks:
        click.echo(f"{path} claims no proof, so there is nothing to verify.")
    return int(not passed)


def _checks_in_folder(file: Path) -> list[Check]:
    """A built-in result that can hold no proof is not even opened."""
    owner = registry.owner(file.stem, is_plugin=True) or registry.owner(file.stem, is_plugin=False)
    if owner and owner.checkers:
        return verification.verify(load(file))
    if owner and (owner.kind == "result" or registry.is_built_in(owner)):
        return []
    try:
        result = load(file)
    except InputError:
        return []  # the user's own file
    may_prove = verification.has_proved_finding(result) or presentation_of(result).checkers
    return verification.verify(result) if may_prove else []
