"""`dynsys list`."""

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
            paragraphs = entry["description"].split("\n\n")[: None if name else 1]
            values = ", ".join(
                _assignment(parameter, details)
                for parameter, details in entry["parameters"].items()
            )
            lines = [
                line
                for text in (*paragraphs, values)
                for line in textwrap.wrap(printing.safe(text), 82)
            ]
            click.echo(
                f"  {click.style(printing.safe(key).ljust(16), fg='cyan')} "
                + f"\n{' ' * 19}".join(line.replace("\xa0", " ") for line in lines)
            )
        if things:
            click.echo()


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
    parameters = {
        name: {
            "default": None if default is None or default is REQUIRED else typed(default),
            "range": None if allowed is ANYWHERE else str(allowed),
        }
        for name, (default, allowed) in declared.items()
    }
    return {"description": thing.description, "parameters": parameters}
