"""`dynsys list`."""

import re
import textwrap
from typing import Any

import click

import dynsys.api  # noqa: F401  (registers the built-in names)
from dynsys.cli import printing
from dynsys.model import registry
from dynsys.model.analysis import Analysis
from dynsys.model.definitions import REQUIRED, Definition
from dynsys.model.errors import unknown
from dynsys.model.values import ANYWHERE, typed
from dynsys.sweeps.measures import MEASURES

HEADINGS = {
    "optimizer": "Optimizers",
    "map": "Maps",
    "loss": "Losses",
    "analysis": "Analyses",
    "measure": "Measures",
}
WIDTH = 82
SECTION = re.compile(r"^(Args|Returns|Yields|Raises|Examples?):$", re.MULTILINE)
ARGUMENT = re.compile(r"^(\w+)(?: \(.*?\))?:(.*(?:\n .*)*)", re.MULTILINE)  # name (type): meaning


def run(name: str | None, as_json: bool) -> None:
    known, problems = registry.everything()
    listed = {
        kind: {key: _describe(thing) for key, thing in things.items()}
        for kind, things in (known | {"measure": MEASURES}).items()
    }
    if name is not None:
        everything = [key for things in listed.values() for key in things]
        listed = {
            kind: {
                key: entry
                for key, entry in things.items()
                if registry.spelling(name) in (registry.spelling(key), HEADINGS[kind].lower())
            }
            for kind, things in listed.items()
        }
        if not any(listed.values()):
            raise unknown("name", name, everything)
    for problem in problems:
        printing.warn(problem)
    if as_json:
        printing.as_json({HEADINGS[kind].lower(): things for kind, things in listed.items()})
        return
    for kind, things in listed.items():
        if things:
            printing.heading(HEADINGS[kind])
        for key, entry in things.items():
            lines = _lines(entry, in_full=registry.spelling(name or "") == registry.spelling(key))
            click.echo(
                f"  {click.style(printing.safe(key).ljust(16), fg='cyan')} "
                + f"\n{' ' * 19}".join(line.replace("\xa0", " ") for line in lines)
            )
        if things:
            click.echo()


def _lines(entry: dict[str, Any], in_full: bool) -> list[str]:
    """The prose, then the parameters: in full each has a line, if any has a meaning to show."""
    paragraphs = entry["description"].split("\n\n")[: None if in_full else 1]
    lines = [line for text in paragraphs for line in _wrapped(text)]
    meanings = {
        _assignment(name, details): details["meaning"]
        for name, details in entry["parameters"].items()
    }
    if not (in_full and any(meanings.values())):
        return lines + _wrapped(", ".join(meanings))
    width = min(max(map(len, meanings)), WIDTH // 3)
    for assignment, meaning in meanings.items():
        lines += _wrapped(f"  {assignment:{width}}  {meaning or ''}", indent=width + 4)
    return lines


def _wrapped(text: str, indent: int = 0) -> list[str]:
    return textwrap.wrap(printing.safe(text), WIDTH, subsequent_indent=" " * indent)


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The prose of a docstring in Google's style, and the meaning of each argument."""
    prose, *sections = SECTION.split(text)
    arguments = dict(zip(sections[::2], sections[1::2])).get("Args", "")
    entries = ARGUMENT.findall(textwrap.dedent(re.split(r"\n(?=\S)", arguments)[0]))
    return prose.strip(), {name: " ".join(meaning.split()) for name, meaning in entries}


def _assignment(name: str, details: dict[str, Any]) -> str:
    text = name if details["default"] is None else f"{name}={details['default']}"
    return (f"{text} in {details['range']}" if details["range"] else text).replace(" ", "\xa0")


def _describe(thing: Any) -> dict[str, Any]:
    declared: dict[str, tuple[Any, Any]] = {}
    if isinstance(thing, Definition):
        declared = {
            name: (variable.default, variable.range) for name, variable in thing.parameters.items()
        }
    elif isinstance(thing, Analysis):
        declared = {name: (option.default, ANYWHERE) for name, option in thing.options.items()}
    prose, meanings = _read_docstring(thing.description)
    parameters = {
        name: {
            "default": None if default is None or default is REQUIRED else typed(default),
            "range": None if allowed is ANYWHERE else str(allowed),
            "meaning": meanings.get(name),
        }
        for name, (default, allowed) in declared.items()
    }
    return {"description": prose, "parameters": parameters}
