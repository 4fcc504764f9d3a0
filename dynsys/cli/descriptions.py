"""What `dynsys list` says of one thing, read from its signature and its docstring."""

import re
import textwrap
from typing import Any, TypedDict

from dynsys.model.analysis import Analysis
from dynsys.model.definitions import REQUIRED, Definition
from dynsys.model.values import ANYWHERE, typed

SECTION = re.compile(r"^(Args|Returns|Yields|Raises|Examples?):$", re.MULTILINE)
ARGUMENT = re.compile(r"^(\w+)(?: \(.*?\))?:(.*(?:\n .*)*)", re.MULTILINE)  # name (type): meaning


class Parameter(TypedDict):
    default: str | None
    range: str | None
    meaning: str | None


class Description(TypedDict):
    description: str
    parameters: dict[str, Parameter]


def describe(thing: Any) -> Description:
    declared: dict[str, tuple[Any, Any]] = {}
    if isinstance(thing, Definition):
        declared = {
            name: (variable.default, variable.range) for name, variable in thing.parameters.items()
        }
    elif isinstance(thing, Analysis):
        declared = {name: (option.default, ANYWHERE) for name, option in thing.options.items()}
    prose, meanings = _read_docstring(thing.description)
    parameters: dict[str, Parameter] = {
        name: {
            "default": None if default is None or default is REQUIRED else typed(default),
            "range": None if allowed is ANYWHERE else str(allowed),
            "meaning": meanings.get(name),
        }
        for name, (default, allowed) in declared.items()
    }
    return {"description": prose, "parameters": parameters}


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The prose of a docstring in Google's style, and the meaning of each argument."""
    prose, *sections = SECTION.split(text)
    arguments = dict(zip(sections[::2], sections[1::2])).get("Args", "")
    entries = ARGUMENT.findall(textwrap.dedent(re.split(r"\n(?=\S)", arguments)[0]))
    return prose.strip(), {name: " ".join(meaning.split()) for name, meaning in entries}
