"""Reading what is typed after an option, and writing the command that repeats a run."""

import inspect
import json
import re
import shlex
import types
import typing
from collections.abc import Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, Self

import click

import dynsys.defining  # noqa: F401  (registers the built-in definitions, and the importer)
from dynsys.model import registry, values
from dynsys.model.analysis import Analysis
from dynsys.model.errors import InputError, unknown
from dynsys.model.system import System, bind

NOT_REPEATED = {"out", "overwrite", "as_json", "scheduler", "threads", "chunk", "workers"}


def assignments(texts: Iterable[str], option: str) -> dict[str, str]:
    """NAME=VALUE pairs. One text may hold several, with commas between them."""
    found: dict[str, str] = {}
    for text in texts:
        for pair in re.split(r"[,;\s]\s*(?=[^\W\d][\w.\[\]-]*\s*=)", text.strip().strip("{}")):
            name, equals, value = (part.strip() for part in pair.partition("="))
            if not (name and equals and value):
                raise InputError(f"{option} takes NAME=VALUE, not {pair!r}")
            if found.setdefault(name, value) != value:
                raise InputError(f"{name} is given twice, as {found[name]} and as {value}")
    return found


def build_system(
    map_: str, loss: str | None, parameters: Sequence[str], init: Sequence[str]
) -> System:
    return bind(map_, loss, assignments(parameters, "-p")).starting_at(assignments(init, "--init"))


def analysis_names(texts: Sequence[str]) -> list[str]:
    """What -a asks for, each once. One text may hold several names, with commas between them."""
    groups = [[text] if ".py" in text else text.split(",") for text in texts]
    return list(dict.fromkeys(name for group in groups for name in group))


class Setting(NamedTuple):
    """One --set, as it was spelt: ANALYSIS.OPTION=VALUE or ANALYSIS.OPTION.KEY=VALUE."""

    analysis: str
    option: str
    value: str  # KEY=VALUE, if there is a key

    @classmethod
    def read(cls, text: str) -> Self:
        match = re.fullmatch(r"\s*([^.=]+)\.([^.=]+?)(?:\.([^=]+?))?\s*=\s*(\S.*)", text, re.DOTALL)
        if not match:
            raise InputError(
                f"--set takes ANALYSIS.OPTION=VALUE, as in orbits.period=6, not {text!r}"
            )
        analysis, option, key, value = match.groups()
        return cls(analysis, option, f"{key}={value}" if key else value.strip())

    def option_among(self, options: Collection[str], analysis: str) -> str:
        """The one of an analysis's options that is meant."""
        option = self.option if self.option in options else self.option.lower().replace("-", "_")
        if option not in options:
            raise unknown(f"option of {analysis}:", option, options)
        return option


def settings_for(
    analyses: Mapping[str, Analysis], settings: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """The options of each analysis, from the texts of --set."""
    found: dict[str, dict[str, Any]] = {name: {} for name in analyses}
    spellings = {registry.spelling(name): name for name in analyses}
    for setting in map(Setting.read, settings):
        spelt = setting.analysis
        name = spellings.get(registry.spelling(spelt))
        if name is None:
            registry.find("analysis", spelt)
            raise InputError(f"--set names {spelt}, which is not being run; add -a {spelt}")
        options = analyses[name].options
        option = setting.option_among(options, name)
        value = _read(analyses[name], options[option], setting.value)
        earlier = found[name].get(option)
        if isinstance(earlier, dict) and isinstance(value, dict):
            value = earlier | value
        found[name][option] = value
    return found


def _read(analysis: Analysis, option: inspect.Parameter, text: str) -> Any:
    """Text as the type that the option's annotation, or else its default, names."""
    name = f"{analysis.name}.{option.name}"
    hint = option.annotation
    if isinstance(hint, str):
        hint = typing.get_type_hints(analysis.function)[option.name]
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        hint = typing.get_args(hint)[0]
    kind = type(option.default) if hint is option.empty else typing.get_origin(hint) or hint
    kind = kind if isinstance(kind, type) else object
    if kind is str:
        return text
    if re.search(r"\.py:\w+$", text):
        return registry.load_name(text)
    if kind is bool:
        return values.truth(text, name)
    if hint is int:
        return values.whole(text, name, None)
    if issubclass(kind, Mapping) or "=" in text:
        return _mapping(text, name)
    if issubclass(kind, Sequence):
        return [
            _number(entry, name)
            for entry in values.exact_array(text.replace(":", ", "), name, is_list=True).ravel()
        ]
    try:
        number = _number(text, name)
    except InputError:
        if kind in (int, float):
            raise
        return text
    return float(number) if kind is float else number


def _number(text: str | Fraction, name: str) -> int | float:
    number = values.exact(text, name)
    if abs(number) > 1e300:
        raise InputError(f"{name} is too large")
    return int(number) if number.denominator == 1 else float(number)


def _mapping(text: str, name: str) -> Mapping[str, object]:
    if "=" in text:
        return assignments([text], name)
    try:
        return dict(json.loads(text.replace("'", '"').replace("(", "[").replace(")", "]")))
    except (ValueError, TypeError, RecursionError):
        raise InputError(f"{name} takes NAME=VALUE pairs, as in x=0.5,m=0, not {text!r}") from None


def command() -> str:
    """The command that is running, without what does not affect its results."""
    context = click.get_current_context()
    words = ["dynsys", str(context.info_name)]
    for option in context.command.params:
        value = context.params.get(option.name or "")
        if value and option.name not in NOT_REPEATED and value != option.default:
            for entry in value if option.multiple else [value]:
                words += [option.opts[0]] if entry is True else [option.opts[0], str(entry)]
    return shlex.join(words).encode("utf-8", "replace").decode()
