"""What an analysis is: a function from a system to a Dataset, with a summary and a picture."""

import functools
import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dynsys.model import registry
from dynsys.model.errors import InputError, unknown
from dynsys.model.network import Network
from dynsys.model.system import System
from dynsys.model.values import show
from dynsys.version import FORMAT_VERSION, VERSION

if TYPE_CHECKING:
    from xarray import Dataset


class Finding(NamedTuple):
    """One sentence of a summary, and what it rests on: "proved", "observed" or "note"."""

    basis: str
    text: str


def proved(text: str) -> Finding:
    """A statement that exact or ball arithmetic verified."""
    return Finding("proved", text)


def observed(text: str) -> Finding:
    """A statement that rests on floating point or on samples."""
    return Finding("observed", text)


@dataclass(eq=False)
class Analysis:
    """Call it as `analysis(system, **options)`."""

    name: str
    function: Callable[..., "Dataset"] = field(repr=False)
    kind: str = field(default="analysis", repr=False)
    summaries: list[Callable[..., Any]] = field(default_factory=list, repr=False)
    panels: list[Callable[..., Any]] = field(default_factory=list, repr=False)
    extensions: list[Callable[..., Any]] = field(default_factory=list, repr=False)

    def __post_init__(self) -> None:
        functools.update_wrapper(self, self.function)

    @property
    def description(self) -> str:
        return inspect.getdoc(self.function) or ""

    @property
    def options(self) -> dict[str, inspect.Parameter]:
        return dict(list(inspect.signature(self.function).parameters.items())[1:])

    def summary(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Attach `function(result)`, which returns or yields sentences."""
        self.summaries.append(function)
        return function

    def plot(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Attach `function(result, ax)`, which draws one panel of the picture."""
        self.panels.append(function)
        return function

    def extend(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Attach `function(system, result)`, which adds variables to each result."""
        self.extensions.append(function)
        return function

    def check(self, given: Iterable[str]) -> None:
        """Refuse options that it does not have, and the lack of one that it needs."""
        options = self.options
        for name in set(given) - set(options):
            raise unknown(f"option of {self.name}:", name, options)
        for name, option in options.items():
            if option.default is option.empty and name not in given:
                raise InputError(f"{self.name} needs the option {name}")

    def __call__(self, system: System, *values: Any, **options: Any) -> "Dataset":
        from xarray import Dataset

        options |= dict(zip(self.options, values))
        self.check(options)
        result = self.function(require_system(system), **options)
        if not isinstance(result, Dataset):
            raise InputError(
                f"{self.name} must return an xarray.Dataset, not {type(result).__name__}"
            )
        system = system.starting_at(options.get("init"))
        result = result.assign_attrs(provenance(self.name, system, options))
        result.attrs.setdefault("arithmetic", "float64")
        for extension in self.extensions:
            extension(system, result)
        return summarised(result, self.summaries)


def analysis(function: Callable[..., "Dataset"]) -> Analysis:
    """Register `function(system, *, options) -> Dataset` under its own name."""
    if not inspect.signature(function).parameters:
        raise InputError(f"the analysis {function.__name__} must take a system first")
    made = Analysis(function.__name__, function)
    registry.register(made)
    return made


def require_system(system: Any) -> System:
    if not isinstance(system, System):
        raise InputError(f'expected a system, such as dynsys.system("adam"), not {system!r}')
    return system


def summarised(result: "Dataset", summaries: Iterable[Callable[..., Any]]) -> "Dataset":
    """The result with its findings stored in it, so that showing it later needs no code."""
    found = []
    for summary in summaries:
        said = summary(result) or []
        for sentence in [said] if isinstance(said, str | Finding) else said:
            found.append(
                sentence if isinstance(sentence, Finding) else Finding("note", str(sentence))
            )
    return result.assign_attrs(summary=json.dumps(found, ensure_ascii=False))


def findings(result: "Dataset") -> list[Finding]:
    """A result's summary, sentence by sentence."""
    return [Finding(*sentence) for sentence in json.loads(result.attrs.get("summary", "[]"))]


def provenance(name: str, system: System, options: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that say where a result came from. Nested ones are JSON text."""
    states = {} if isinstance(system.loss, Network) else system.start
    start = {name: values[0] if len(values) == 1 else values for name, values in states.items()}
    loss = {"loss": system.loss.name, "loss_source": system.loss.source} if system.loss else {}
    return {
        "analysis": name,
        "map": system.name,
        "map_source": system.definition.source,
        **loss,
        "parameters": as_json(system.parameters),
        "start": as_json(start | ({"t": system.t} if system.t else {})),
        "options": as_json({k: v for k, v in options.items() if v is not None and k != "init"}),
        "dynsys_version": VERSION,
        "format_version": FORMAT_VERSION,
    }


def as_json(value: Any) -> str:
    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, np.generic | range):
            return np.asarray(value).tolist()
        if (shown := show(value)) is not value:
            return shown
        if hasattr(value, "__fspath__"):
            return str(value)
        return getattr(value, "__name__", type(value).__name__)

    return json.dumps(value, default=plain, ensure_ascii=False)
