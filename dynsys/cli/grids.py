"""What `dynsys sweep` and `dynsys scan` share: a folder that can be resumed, and its report."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import click
import xarray as xr

from dynsys.cli import options, painter, printing
from dynsys.model.errors import DynsysError
from dynsys.model.findings import findings, overview
from dynsys.model.presentation import Presentation
from dynsys.model.system import System
from dynsys.output import folder as folders
from dynsys.output import report
from dynsys.output.files import write_file, writing_to
from dynsys.output.plain_data import as_data
from dynsys.output.titles import describe_system
from dynsys.sweeps.store import annotate, lock_path, store_path


def publish(
    owner: Presentation,
    system: System,
    compute: Callable[[Path], xr.Dataset],
    form: str,
    out: Path | None,
    overwrite: bool,
    as_json: bool,
) -> xr.Dataset:
    """Have `compute` fill a folder's store, then draw, report and print its result."""
    name = owner.name
    resumes = out is not None and store_path(out, name).exists()
    folders.require_room(out, [] if resumes else folders.files_of(owner), overwrite)
    is_new = out is None or not out.exists()
    folder = folders.make_folder(out, f"{system.name}-{name}")
    try:
        result = compute(folder)
    except DynsysError:
        with suppress(OSError):
            if is_new and not store_path(folder, name).exists():
                lock_path(store_path(folder, name)).unlink(missing_ok=True)
                folder.rmdir()  # only if nothing was written
        raise
    except KeyboardInterrupt:
        click.echo(f"\nTo resume, repeat the command with --out {folder}", err=True)
        raise
    result.attrs["command"] = options.command()
    with writing_to(folder):
        annotate(store_path(folder, name), {"command": result.attrs["command"]})
    drawn = painter.draw(result, form)
    for each, contents in drawn.items():
        write_file(folder / f"{name}.{each}", contents, overwrite=True)
    sections = [
        report.section_of(name, result, drawn["png"]),
        *folders.earlier_sections(folder, {name: result}),
    ]
    page = report.write_report(folder, system.name, sections, overview(result))
    if as_json:
        printing.as_json({"folder": str(folder), "analyses": {name: as_data(result)}})
        return result
    printing.heading(describe_system(result))
    printing.paragraph(" ".join(text for _, text in overview(result)))
    printing.section(name, findings(result))
    click.echo(f"\nThe result and its picture are in {folder}; open {page}")
    return result
