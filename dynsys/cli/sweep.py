"""`dynsys sweep`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

import dynsys.api  # noqa: F401  (registers the built-in analyses)
from dynsys.cli import options, painter, printing
from dynsys.model.errors import DynsysError
from dynsys.model.findings import findings, overview
from dynsys.model.system import System
from dynsys.output import folder as folders
from dynsys.output import report
from dynsys.output.files import write_file, writing_to
from dynsys.output.plain_data import as_data
from dynsys.output.titles import describe_system
from dynsys.sweeps.presentation import SWEEP
from dynsys.sweeps.store import NAME, annotate
from dynsys.sweeps.sweep import sweep


def run(
    system: System,
    over: Sequence[str],
    measures: Sequence[str],
    scheduler: str | None,
    form: str,
    out: Path | None,
    overwrite: bool,
    as_json: bool,
    **counts: str | None,
) -> None:
    grid = options.assignments(over, "--over")
    given: dict = {name: value for name, value in counts.items() if value is not None}
    given |= {"measure": list(measures)} if measures else {}
    resumes = out is not None and (out / NAME).exists()
    folders.require_room(out, [] if resumes else folders.files_of(SWEEP), overwrite)
    is_new = out is None or not out.exists()
    folder = folders.make_folder(out, f"{system.name}-sweep")
    try:
        result = sweep(system, grid, out=folder, client=scheduler, overwrite=overwrite, **given)
    except DynsysError:
        with suppress(OSError):
            if is_new:
                folder.rmdir()  # only if nothing was written
        raise
    except KeyboardInterrupt:
        click.echo(f"\nTo resume, repeat the command with --out {folder}", err=True)
        raise
    result.attrs["command"] = options.command()
    with writing_to(folder):
        annotate(folder / NAME, {"command": result.attrs["command"]})
    drawn = painter.draw(result, form)
    for each, contents in drawn.items():
        write_file(folder / f"sweep.{each}", contents, overwrite=True)
    sections = [
        report.section_of("sweep", result, drawn["png"]),
        *folders.earlier_sections(folder, {"sweep": result}),
    ]
    page = report.write_report(folder, system.name, sections, overview(result))
    if as_json:
        printing.as_json({"folder": str(folder), "analyses": {"sweep": as_data(result)}})
        return
    printing.heading(describe_system(result))
    printing.paragraph(" ".join(text for _, text in overview(result)))
    printing.section("sweep", findings(result))
    click.echo(f"\nThe result and its picture are in {folder}; open {page}")
