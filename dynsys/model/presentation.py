"""What belongs to a kind of result: its sentences, panels, tables, files and checker.

`dynsys.output` and `dynsys.verify` reach these through the registry, and know no analysis by name.
"""

import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from dynsys.model import registry
from dynsys.model.findings import Finding

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import Dataset

Draw: TypeAlias = Callable[["Dataset", "Axes"], object]
Say: TypeAlias = Callable[["Dataset"], Finding | str | Iterable[Finding | str] | None]
Test: TypeAlias = Callable[["Dataset"], object]
Function = TypeVar("Function", bound=Callable[..., Any])
PANEL_HEIGHT = 2.8


class Panel(NamedTuple):
    """One part of a picture.

    Attributes:
        draw: A function of the result and a Matplotlib Axes.
        height: In inches, in a picture of the usual width.
    """

    draw: Draw
    height: float = PANEL_HEIGHT


@dataclass(frozen=True)
class Table:
    """A table of the report.

    Attributes:
        caption: Its title.
        header: The name of each column.
        rows: The entries, which are shown as text.
    """

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


class Check(NamedTuple):
    """One verdict of `verify`.

    Attributes:
        claim: What the result says.
        holds: Whether that was confirmed.
    """

    claim: str
    holds: bool


class Checker(NamedTuple):
    check: Callable[["Dataset", Any], Iterable[Check]]  # also takes the stored graph
    is_due: Test


@dataclass(eq=False, kw_only=True)
class Presentation:
    """The methods that take a function are decorators, and each may be used many times."""

    name: str
    kind: str = field(default="result", repr=False)
    evidence: Sequence[str] = field(default=(), repr=False)  # variables that only a checker reads
    _summaries: tuple[Say, ...] = field(default=(), repr=False)
    _overviews: tuple[tuple[int, Say], ...] = field(default=(), repr=False)
    _pictures: tuple[Callable[["Dataset"], Iterable[Panel]], ...] = field(default=(), repr=False)
    _overlays: tuple[tuple[Draw, Draw], ...] = field(default=(), repr=False)
    _tables: tuple[Callable[["Dataset"], Any], ...] = field(default=(), repr=False)
    _key_values: tuple[Callable[["Dataset"], Mapping], ...] = field(default=(), repr=False)
    exports: Mapping[str, Callable[["Dataset"], bytes]] = field(default_factory=dict, repr=False)
    checkers: tuple[Checker, ...] = field(default=(), repr=False)

    def summary(self, function: Function) -> Function:
        """Attach findings.

        Args:
            function: Takes the result, and returns or yields sentences. One that is not wrapped
                in `proved` or `observed` is a note.
        """
        self._summaries += (function,)
        return function

    def overview(self, function: Say | None = None, *, priority: int = 1) -> Any:
        """Attach plain sentences that answer "what happens?", to open a summary or a report.

        Args:
            function: As for `summary`. Each sentence must be true when it is read alone.
            priority: The three sentences of highest priority are shown. A run's own have 2, and
                background has 0.
        """
        if function is None:
            return functools.partial(self.overview, priority=priority)
        self._overviews += ((priority, function),)
        return function

    def plot(
        self,
        function: Draw | None = None,
        *,
        when: Test | None = None,
        height: float = PANEL_HEIGHT,
    ) -> Any:
        """Attach one panel of the picture.

        Args:
            function: Takes the result and a Matplotlib Axes, and draws into it.
            when: Takes the result, and says whether the panel is wanted. By default it always is.
            height: In inches, in a picture of the usual width.
        """
        if function is None:
            return functools.partial(self.plot, when=when, height=height)
        panel = Panel(function, height)
        self.panels(lambda result: [panel] if when is None or when(result) else [])
        return function

    def panels(self, function: Function) -> Function:
        """Attach panels whose number or order depends on the result.

        Args:
            function: Takes the result, and returns or yields `Panel`s.
        """
        self._pictures += (function,)
        return function

    def overlay(self, panel: Draw) -> Callable[[Function], Function]:
        """Attach a function that draws more into an existing panel, as an extension may want to.

        Args:
            panel: The function that draws that panel.
        """

        def attach(function: Function) -> Function:
            self._overlays += ((panel, function),)
            return function

        return attach

    def table(self, function: Function) -> Function:
        """Attach tables for the report. They follow the table of the result's single values.

        Args:
            function: Takes the result, and returns a `Table`, several, or None.
        """
        self._tables += (function,)
        return function

    def key_values(self, function: Function) -> Function:
        """Attach what `dynsys compare` sets side by side, beyond the result's single values.

        Args:
            function: Takes the result, and returns a mapping from labels to values.
        """
        self._key_values += (function,)
        return function

    def export(self, suffix: str) -> Callable[[Function], Function]:
        """Attach a function from the result to bytes, which the command writes beside it.

        Args:
            suffix: The file's ending, such as "csv".
        """

        def attach(function: Function) -> Function:
            self.exports = {**self.exports, suffix: function}
            return function

        return attach

    def checker(
        self, function: Function | None = None, *, when: Test = lambda result: False
    ) -> Any:
        """Attach what `verify` runs on a result that has a proved finding.

        Args:
            function: Takes the result and the graph that is stored in it, or None if there is
                none, and yields a `Check` for each claim.
            when: Takes the result, and says whether its variables claim a proof too.
        """
        if function is None:
            return functools.partial(self.checker, when=when)
        self.checkers += (Checker(function, when),)
        return function

    def summarised(self, result: "Dataset") -> "Dataset":
        """The result with its sentences stored in it, so that showing them later needs no code."""
        summary = [found for say in self._summaries for found in _sentences(say, result)]
        overview = [
            (priority, *found)
            for priority, say in self._overviews
            for found in _sentences(say, result)
        ]
        return result.assign_attrs(
            summary=json.dumps(summary, ensure_ascii=False),
            overview=json.dumps(overview, ensure_ascii=False),
        )

    def panels_of(self, result: "Dataset") -> list[Panel]:
        def overlaid(draw: Draw, result: "Dataset", ax: "Axes") -> None:
            # Overlays come first, since a panel ends by making its legend.
            for each in [*(extra for panel, extra in self._overlays if panel is draw), draw]:
                each(result, ax)

        return [
            panel._replace(draw=functools.partial(overlaid, panel.draw))
            for choose in self._pictures
            for panel in choose(result)
        ]

    def tables_of(self, result: "Dataset") -> list[Table] | None:
        """None if no function for tables is attached."""
        made = [make(result) or [] for make in self._tables]
        tables = [table for part in made for table in ([part] if isinstance(part, Table) else part)]
        return [table for table in tables if table and table.rows] if made else None

    def key_values_of(self, result: "Dataset") -> dict[str, object]:
        return {label: value for read in self._key_values for label, value in read(result).items()}


def presentation_of(result: "Dataset") -> Presentation:
    """That of the analysis which the result names, if it is loaded or installed, or a bare one."""
    name = str(result.attrs.get("analysis", ""))
    return registry.owner(name, "plugin" in result.attrs) or Presentation(name=name)


def _sentences(say: Say, result: "Dataset") -> Iterator[Finding]:
    said = say(result) or []
    for sentence in [said] if isinstance(said, str | Finding) else said:
        yield sentence if isinstance(sentence, Finding) else Finding("note", str(sentence))
