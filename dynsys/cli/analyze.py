"""`dynsys analyze`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click
import xarray as xr

import dynsys.api  # noqa: F401  (registers the built-in analyses)
from dynsys.cli import options, printing
from dynsys.cli.painter import Painter, Pending
from dynsys.model import registry, values
from dynsys.model.analysis import Analysis
from dynsys.model.errors import BrokenPlugin, InputError, NotApplicable, blame
from dynsys.model.findings import overview
from dynsys.model.system import System
from dynsys.output import folder as folders
from dynsys.output import report
from dynsys.output.files import write_file, writing_to
from dynsys.output.plain_data import as_data
from dynsys.output.storage import save
from dynsys.output.titles import describe_system
from dynsys.progress import stage

DEFAULT = ("trajectory", "stability", "certificate", "orbits", "cones", "regimes")


def run(
    system: System,
    paint: Painter,
    steps: str | None,
    digits: str | None,
    analyses: Sequence[str],
    settings: Sequence[str],
    form: str,
    out: Path | None,
    overwrite: bool,
    as_json: bool,
) -> int:
    """Everything is computed before anything is written, so bad input leaves no trace."""
    chosen, failed = _choose(analyses or DEFAULT)
    shared = {
        name: values.whole(value, name)
        for name, value in (("steps", steps), ("digits", digits))
        if value is not None
    }
    given = options.settings_for(chosen, settings)
    for name, analysis in chosen.items():
        given[name] = {
            key: value for key, value in shared.items() if key in analysis.options
        } | given[name]
        analysis.require_options(given[name])
    folders.require_room(
        out,
        [file for analysis in chosen.values() for file in folders.files_of(analysis)],
        overwrite,
    )

    results: dict[str, xr.Dataset] = {}
    pictures: dict[str, Pending] = {}
    declined: dict[str, str] = {}
    for name, analysis in chosen.items():
        try:
            results[name] = analysis(system, **given[name]).assign_attrs(command=options.command())
        except NotApplicable as error:
            declined[name] = str(error)
        except Exception as error:
            if registry.is_built_in(analysis):
                raise
            failed.append(f"{name} failed: {blame(error)}")
        else:
            pictures[name] = paint(results[name], form)
    if failed and not results and not declined:
        raise InputError("; ".join(failed))

    folder = folders.make_folder(out, system.name)
    sections = []
    with stage("saving and drawing"):
        for name, analysis in chosen.items():
            if name in results:
                _store(folder, analysis, results[name], overwrite, failed)
            elif name in declined and overwrite:
                _remove(folder, folders.files_of(analysis))
        for name, result in results.items():
            picture = _write_pictures(folder, chosen[name], pictures[name], overwrite, failed)
            sections.append(report.section_of(name, result, picture, failed))
    opening = overview(*results.values())
    left_out = _not_applicable(declined)
    everything = sections + folders.earlier_sections(folder, chosen)
    page = report.write_report(folder, system.name, everything, opening, left_out)
    if as_json:
        found = {name: as_data(result) for name, result in results.items()}
        printing.as_json(
            {
                "folder": str(folder),
                "overview": [finding._asdict() for finding in opening],
                "analyses": found,
                "declined": declined,
                "failed": failed,
            }
        )
    else:
        printing.heading(describe_system(next(iter(results.values()))) if results else system.name)
        printing.paragraph(" ".join(text for _, text in opening))
        printing.sections({each.name: each.findings for each in sections}, results.values())
        printing.paragraph(left_out)
        click.echo(f"\nResults and pictures are in {folder}; open {page}")
    for problem in failed:
        printing.warn(problem)
    return int(bool(failed))


def _not_applicable(declined: Mapping[str, str]) -> str:
    """One line, with each reason once."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in declined.items():
        by_reason.setdefault(reason, []).append(name)
    parts = [f"{', '.join(names)} ({reason})" for reason, names in by_reason.items()]
    return f"Does not apply: {'; '.join(parts)}." if parts else ""


def _choose(names: Sequence[str]) -> tuple[dict[str, Analysis], list[str]]:
    chosen: dict[str, Analysis] = {}
    failed = []
    for name in options.analysis_names(names):
        try:
            analysis = registry.find("analysis", name)
        except BrokenPlugin as error:
            failed.append(str(error))
            continue
        if chosen.setdefault(analysis.name, analysis).function is not analysis.function:
            raise InputError(f"two analyses are named {analysis.name}; rename one")
    return chosen, failed


def _store(
    folder: Path, analysis: Analysis, result: xr.Dataset, overwrite: bool, failed: list[str]
) -> None:
    """Write one result, and its exports."""
    stored, *others = folders.files_of(analysis)
    save(result, folder / stored, overwrite=overwrite)
    if overwrite:
        _remove(folder, others)
    for suffix, make in analysis.exports.items():
        try:
            contents = make(result)
            data = bytes(contents.encode() if isinstance(contents, str) else memoryview(contents))
        except Exception as error:
            failed.append(f"{analysis.name} could not write its .{suffix} file: {blame(error)}")
        else:
            write_file(folder / folders.file_of(analysis, suffix), data, overwrite=overwrite)


def _write_pictures(
    folder: Path, analysis: Analysis, pending: Pending, overwrite: bool, failed: list[str]
) -> bytes | None:
    """Write one result's pictures, and return the PNG."""
    try:
        drawn = pending()
    except Exception as error:
        failed.append(f"{analysis.name} could not be drawn: {blame(error)}")
        return None
    for form, data in drawn.items():
        write_file(folder / folders.file_of(analysis, form), data, overwrite=overwrite)
    return drawn["png"]


def _remove(folder: Path, files: Sequence[str]) -> None:
    """What an overwritten run left would be taken for this one's."""
    with writing_to(folder):
        for name in files:
            (folder / name).unlink(missing_ok=True)
