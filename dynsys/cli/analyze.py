"""`dynsys analyze`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click
import xarray as xr

import dynsys.api  # noqa: F401  (registers the built-in analyses)
from dynsys.cli import options, printing
from dynsys.model import registry, values
from dynsys.model.analysis import Analysis
from dynsys.model.errors import BrokenPlugin, InputError, NotApplicable, blame
from dynsys.model.findings import overview
from dynsys.model.system import System
from dynsys.output import folder as folders
from dynsys.output import pictures, report
from dynsys.output.files import write_file, writing_to
from dynsys.output.plain_data import as_data
from dynsys.output.storage import save
from dynsys.output.titles import describe_system

DEFAULT = ("trajectory", "stability", "certificate", "orbits", "cones", "regimes")


def run(
    system: System,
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
    if failed and not results and not declined:
        raise InputError("; ".join(failed))

    folder = folders.make_folder(out, system.name)
    sections = []
    for name, analysis in chosen.items():
        if name in results:
            picture = _write(folder, analysis, results[name], form, overwrite, failed)
            sections.append(report.section_of(name, results[name], picture, failed))
        elif name in declined and overwrite:
            _remove(folder, folders.files_of(analysis))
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
        for section in sections:
            printing.section(section.name, section.findings)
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


def _write(
    folder: Path,
    analysis: Analysis,
    result: xr.Dataset,
    form: str,
    overwrite: bool,
    failed: list[str],
) -> bytes | None:
    """Store one result with its pictures, and return the PNG."""
    path = folder / folders.files_of(analysis)[0]
    save(result, path, overwrite=overwrite)
    if overwrite:
        _remove(folder, folders.files_of(analysis)[1:])
    files: dict[str, bytes] = {}
    try:
        figure = pictures.plot(result)
        files |= {each: pictures.rendered(figure, each) for each in {"png", form}}
    except Exception as error:
        failed.append(f"{analysis.name} could not be drawn: {blame(error)}")
    for suffix, make in analysis.exports.items():
        try:
            contents = make(result)
            files[suffix] = bytes(
                contents.encode() if isinstance(contents, str) else memoryview(contents)
            )
        except Exception as error:
            failed.append(f"{analysis.name} could not write its .{suffix} file: {blame(error)}")
    for suffix, data in files.items():
        write_file(path.with_suffix(f".{suffix}"), data, overwrite=overwrite)
    return files.get("png")


def _remove(folder: Path, files: Sequence[str]) -> None:
    """What an overwritten run left would be taken for this one's."""
    with writing_to(folder):
        for name in files:
            (folder / name).unlink(missing_ok=True)
