"""`dynsys reproduce`."""

from pathlib import Path

import click

import dynsys.api  # noqa: F401  (registers the built-in names)
from dynsys.cli import printing
from dynsys.model.findings import findings
from dynsys.model.presentation import Table
from dynsys.model.wording import plural
from dynsys.output import folder as folders
from dynsys.output import pictures, report
from dynsys.output.files import write_file
from dynsys.output.plain_data import as_data
from dynsys.output.storage import save
from dynsys.paper import checking, figures

COLUMNS = ("claim", "statement", "method", "outcome", "expected")


def run(out: Path | None, overwrite: bool, as_json: bool) -> int:
    """Status 1 if some outcome is not the expected one."""
    folders.require_room(
        out, ["claims.nc", "claims.md", *(f"{name}.png" for name in figures.FIGURES)], overwrite
    )
    result = checking.check_claims()
    folder = folders.make_folder(out, "paper")
    rows = [[str(result[name].values[k]) for name in COLUMNS] for k in range(result.sizes["claim"])]
    table = Table("Claims", COLUMNS, rows)
    save(result, folder / "claims.nc", overwrite=overwrite)
    lines = [
        f"| {' | '.join(entry.replace('|', '∣') for entry in row)} |"
        for row in [COLUMNS, ["---"] * len(COLUMNS), *rows]
    ]
    write_file(folder / "claims.md", "\n".join([*lines, ""]).encode(), overwrite=overwrite)
    sections = [
        report.Section(
            "claims",
            findings(result),
            tables=[table],
            sources={"adam": result.attrs["map_source"]},
            command="dynsys reproduce",
        )
    ]
    surprises = int((result["outcome"] != result["expected"]).sum())
    for name, draw in figures.FIGURES.items():
        try:
            picture = pictures.rendered(draw(), "png")
        except checking.FAILURES as error:
            printing.warn(f"{name} could not be drawn: {error}")
            surprises += 1
            continue
        write_file(folder / f"{name}.png", picture, overwrite=overwrite)
        sections.append(report.Section(name, [], pictures=[picture]))
    page = report.write_report(folder, "Fong and Yang, arXiv 2608.20638, checked", sections)
    if as_json:
        printing.as_json({"folder": str(folder), "analyses": {"claims": as_data(result)}})
    else:
        printing.table(table)
        count = plural(surprises, "unexpected outcome") if surprises else "No unexpected outcomes"
        click.echo(f"{count}. The table and the figures are in {folder}; open {page}")
    return int(bool(surprises))
