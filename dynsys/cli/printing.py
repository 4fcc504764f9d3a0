"""Findings and tables on the terminal. Users' text is never read as markup."""

import json
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import click

from dynsys.model.findings import Finding
from dynsys.model.presentation import Table

if TYPE_CHECKING:
    from xarray import Dataset

_COLOURS = {"proved": "green", "observed": "yellow"}


def safe(text: str) -> str:
    """Without control characters, which a stored result could use to drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def heading(text: str) -> None:
    click.secho(safe(text), bold=True)


def section(name: str, found: Iterable[Finding]) -> None:
    click.echo()
    heading(name)
    for basis, text in found:
        label = click.style(f"{safe(basis):8}", fg=_COLOURS.get(basis))
        click.echo(f"  {label}  {_fitted(text, indent=12)}")


def sections(found: Mapping[str, Iterable[Finding]], results: Iterable["Dataset"]) -> None:
    """Those of one system. What its preconditioner is needs saying only once."""
    once = {result.attrs.get("preconditioner_note") for result in results}
    said: set[str] = set()
    for name, sentences in found.items():
        fresh = [sentence for sentence in sentences if sentence.text not in said]
        said |= {sentence.text for sentence in fresh if sentence.text in once}
        section(name, fresh)


def paragraph(text: str) -> None:
    if text:
        click.echo(f"\n{_fitted(text, indent=0)}")


def _fitted(text: str, indent: int) -> str:
    """Scripts get one line; people get lines that fit."""
    if not sys.stdout.isatty():
        return safe(text)
    width = max(40, min(shutil.get_terminal_size().columns, 110) - indent)
    return f"\n{' ' * indent}".join(textwrap.wrap(safe(text), width, break_long_words=False))


def table(content: Table) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column
    from rich.table import Table as Drawn
    from rich.text import Text

    drawn = Drawn(
        *(Column(Text(safe(name)), overflow="fold") for name in content.header),
        box=box.SIMPLE_HEAD,
        pad_edge=False,
    )
    for row in content.rows:
        drawn.add_row(*(Text(safe(str(entry))) for entry in row))
    heading(content.caption)
    console = Console()
    console.width = console.width if console.is_terminal else 160
    console.print(drawn)


def as_json(data: object) -> None:
    click.echo(json.dumps(data, indent=1, allow_nan=False))


def warn(text: str) -> None:
    click.echo(f"error: {safe(text)}", err=True)
