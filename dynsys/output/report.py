"""One self-contained HTML page with a run's findings, pictures and tables."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import xarray as xr

from dynsys.model.errors import InputError, blame
from dynsys.model.findings import Finding, findings
from dynsys.model.presentation import Table
from dynsys.output.files import write_file
from dynsys.output.tables import Typeset, tables
from dynsys.output.titles import describe_system
from dynsys.output.typesetting import drawn
from dynsys.version import VERSION

NAME = "report.html"
MARK = b'<meta name="generator" content="dynsys'


@dataclass(frozen=True)
class Section:
    name: str
    findings: Sequence[Finding]
    subject: str = ""
    pictures: Sequence[bytes] = ()  # PNG
    tables: Sequence[Table] = ()
    sources: Mapping[str, str] = field(default_factory=dict)
    command: str = ""


def section_of(
    name: str, result: xr.Dataset, picture: bytes | None, problems: list[str] | None = None
) -> Section:
    """Tables that an analysis fails to make are left out, and the cause is added to `problems`."""
    try:
        made = tables(result)
    except Exception as error:
        made = []
        if problems is not None:
            problems.append(f"the tables of {name} could not be made: {blame(error)}")
    attributes = result.attrs
    sources = {
        attributes[key]: attributes[f"{key}_source"]
        for key in ("map", "loss")
        if attributes.get(f"{key}_source")
    }
    pictures = [picture] if picture else []
    return Section(
        name,
        findings(result),
        describe_system(result),
        pictures,
        made,
        sources,
        attributes.get("command", ""),
    )


def require_replaceable(folder: Path) -> None:
    """A report is made from the results beside it, so ours may be replaced, and no other."""
    path = folder / NAME
    if path.exists() and not (path.is_file() and MARK in path.read_bytes()[:500]):
        raise InputError(f"{path} exists and is not a dynsys report; choose another folder")


def write_report(
    folder: Path,
    heading: str,
    sections: Sequence[Section],
    opening: Sequence[Finding] = (),
    declined: str = "",
) -> Path:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dynsys", "output"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["drawn"] = drawn
    environment.tests["typeset"] = lambda entry: isinstance(entry, Typeset)
    subjects = list(dict.fromkeys(section.subject for section in sections if section.subject))
    page = environment.get_template(NAME).render(
        heading=heading,
        subject=subjects[0] if len(subjects) == 1 else "",
        opening=opening,
        declined=declined,
        sections=sections,
        sources={source: name for section in sections for name, source in section.sources.items()},
        commands=list(dict.fromkeys(section.command for section in sections if section.command)),
        version=VERSION,
    )
    write_file(folder / NAME, page.encode("utf-8", "replace"), overwrite=True)
    return folder / NAME
