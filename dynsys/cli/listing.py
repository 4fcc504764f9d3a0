"""`dynsys list`."""

import textwrap

import click

import dynsys.catalog  # noqa: F401  (registers the built-in definitions)
from dynsys.cli import index, printing
from dynsys.cli.descriptions import Description, Parameter, describe
from dynsys.model import registry
from dynsys.model.errors import unknown

HEADINGS = {
    "optimizer": "Optimizers",
    "map": "Maps",
    "loss": "Losses",
    "analysis": "Analyses",
    "measure": "Measures",
}
WIDTH = 82


def run(name: str | None, as_json: bool) -> None:
    known, problems = registry.everything()
    listed: index.Index = {kind: {} for kind in HEADINGS} | index.stored()
    for kind, found in known.items():
        listed[kind] |= {key: describe(found[key]) for key in found if key not in listed[kind]}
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


def _lines(entry: Description, in_full: bool) -> list[str]:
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


def _assignment(name: str, details: Parameter) -> str:
    text = name if details["default"] is None else f"{name}={details['default']}"
    return (f"{text} in {details['range']}" if details["range"] else text).replace(" ", "\xa0")
