"""What belongs to a kind of result: its sentences, panels, tables, files and checker.

`dynsys.output` and `dynsys.verify` reach these through the registry, and know no analysis by name.
"""

import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from dynsys.model import registry
from dynsys.model.errors import InputError
from dynsys.model.findings import Finding
from dynsys.model.values import whole

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import Dataset

Draw: TypeAlias = Callable[["Dataset", "Axes"], object]
Say: TypeAlias = Callable[["Dataset"], Finding | str | Iterable[Finding | str] | None]
Test: TypeAlias = Callable[["Dataset"], object]
Function = TypeVar("Function", bound=Callable[..., Any])
PANEL_HEIGHT = 2.8
TAKEN_SUFFIXES = ("nc", "zarr", "png", "svg", "pdf")  # of the result itself, and of its pictures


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
    exports: Mapping[str, Callable[["Dataset"], bytes | str]] = field(
        default_factory=dict, repr=False
    )
    checkers: tuple[Checker, ...] = field(default=(), repr=False)

    def summary(self, function: Function) -> Function:
        """Attach findings.

        Args:
            function: Takes the result, and returns or yields sentences. One that is not wrapped
                in `proved` or `observed` is a note.

        Examples:
            >>> mine = dynsys.analysis(lambda system: xr.Dataset({"size": len(system.state)}))
            >>> @mine.summary
            ... def _(result):
            ...     yield f"The state has {int(result['size'])} entries."
            >>> dynsys.findings(mine(dynsys.system("adam")))
            [Finding(basis='note', text='The state has 3 entries.')]
        """
        self._summaries += (function,)
        return function

    def overview(self, function: Say | None = None, *, priority: int = 1) -> Any:
        """Attach plain sentences that answer "what happens?", to open a summary or a report.

        Args:
            function: As for `summary`. Each sentence must be true when it is read alone.
            priority: The three sentences of highest priority are shown. A run's own have 2, and
                background has 0.

        Examples:
            >>> mine = dynsys.analysis(lambda system: xr.Dataset({"size": len(system.state)}))
            >>> @mine.overview(priority=0)
            ... def _(result):
            ...     return f"The state has {int(result['size'])} entries."
            >>> dynsys.overview(mine(dynsys.system("adam")))[0].text
            'The state has 3 entries.'
        """
        if function is None:
            return functools.partial(self.overview, priority=priority)
        self._overviews += ((whole(priority, "priority", None), function),)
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

        Examples:
            >>> mine = dynsys.analysis(lambda system: xr.Dataset({"gap": ("t", [4, 2, 1])}))
            >>> @mine.plot(when=lambda result: result.sizes["t"] > 1, height=2)
            ... def _(result, ax):
            ...     ax.plot(result["gap"])
            >>> [panel.height for panel in mine.panels_of(mine(dynsys.system("gd")))]
            [2]
        """
        if function is None:
            return functools.partial(self.plot, when=when, height=height)
        panel = Panel(function, height)
        self.panels(lambda result: [panel] if when is None or when(result) else [])
        return function

    def panels(self, function: Function) -> Function:
        """Attach panels whose number or order depends on the result.

        Args:
            function: Takes the result, and returns or yields each `Panel`.

        Examples:
            >>> mine = dynsys.analysis(lambda system: xr.Dataset({"a": 1, "b": 2}))
            >>> @mine.panels
            ... def _(result):
            ...     for name in result:
            ...         yield dynsys.Panel(lambda result, ax, name=name: ax.bar(name, result[name]))
            >>> len(mine.panels_of(mine(dynsys.system("gd"))))
            2
        """
        self._pictures += (function,)
        return function

    def overlay(self, panel: Draw) -> Callable[[Function], Function]:
        """Attach a function that draws more into an existing panel, as an extension may want to.

        Args:
            panel: The function that draws that panel.

        Examples:
            >>> from matplotlib.figure import Figure
            >>> mine = dynsys.analysis(lambda system: xr.Dataset({"gap": ("t", [4, 2, 1])}))
            >>> @mine.plot
            ... def gaps(result, ax):
            ...     ax.plot(result["gap"])
            >>> @mine.overlay(gaps)
            ... def _(result, ax):
            ...     ax.axhline(1)
            >>> result, ax = mine(dynsys.system("gd")), Figure().subplots()
            >>> mine.panels_of(result)[0].draw(result, ax)
            >>> len(ax.lines)
            2
        """

        def attach(function: Function) -> Function:
            self._overlays += ((panel, function),)
            return function

        return attach

    def table(self, function: Function) -> Function:
        """Attach tables for the report. They follow the table of the result's single values.

        Args:
            function: Takes the result, and returns a `Table`, several, or None.

        Examples:
            >>> mine = dynsys.analysis(lambda system: xr.Dataset({"gap": ("t", [4, 2, 1])}))
            >>> @mine.table
            ... def _(result):
            ...     return dynsys.Table("Gaps", ["least"], [[int(result["gap"].min())]])
            >>> mine.tables_of(mine(dynsys.system("gd")))
            [Table(caption='Gaps', header=['least'], rows=[[1]])]
        """
        self._tables += (function,)
        return function

    def key_values(self, function: Function) -> Function:
        """Attach what `dynsys compare` sets side by side, beyond the result's single values.

        Args:
            function: Takes the result, and returns a mapping from labels to values.

        Examples:
            >>> mine = dynsys.analysis(lambda system: xr.Dataset({"gap": ("t", [4, 2, 1])}))
            >>> @mine.key_values
            ... def _(result):
            ...     return {"last gap": int(result["gap"][-1])}
            >>> mine.key_values_of(mine(dynsys.system("gd")))
            {'last gap': 1}
        """
        self._key_values += (function,)
        return function

    def export(self, suffix: str) -> Callable[[Function], Function]:
        """Attach a function from the result to bytes or text, which the command writes beside it.

        Args:
            suffix: The file's ending, such as "csv".

        Examples:
            >>> mine = dynsys.analysis(lambda system: xr.Dataset({"gap": ("t", [4, 2, 1])}))
            >>> @mine.export("csv")
            ... def _(result):
            ...     return result.to_dataframe().to_csv().encode()
            >>> mine.exports["csv"](mine(dynsys.system("gd"))).split()
            [b't,gap', b'0,4', b'1,2', b'2,1']
        """
        if not suffix.isalnum() or suffix.lower() in TAKEN_SUFFIXES:
            raise InputError(
                f"an export's suffix is letters, and none of {', '.join(TAKEN_SUFFIXES)}"
            )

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

        Examples:
            >>> mine = dynsys.analysis(lambda system: xr.Dataset({"root": 3}))
            >>> @mine.checker(when=lambda result: "root" in result)
            ... def _(result, graph):
            ...     yield dynsys.Check("its square is 9", int(result["root"]) ** 2 == 9)
            >>> dynsys.verify(mine(dynsys.system("gd")))[0]
            Check(claim='its square is 9', holds=True)
        """
        if function is None:
            return functools.partial(self.checker, when=when)
        self.checkers += (Checker(function, when),)
        return function

    def summarised(self, result: "Dataset") -> "Dataset":
        """The result with its sentences stored in it, so that showing them later needs no code.

        Args:
            result: One of this kind.
        """
        summary = [found for say in self._summaries for found in _sentences(say, result)]
        summary += [
            Finding("note", text) for text in json.loads(result.attrs.get("map_notes", "[]"))
        ]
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
        """The panels of a result's picture, each with its overlays.

        Args:
            result: One of this kind.
        """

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
        """A result's own tables that have rows, or None if no function for tables is attached.

        Args:
            result: One of this kind.
        """
        made = [make(result) or [] for make in self._tables]
        tables = [table for part in made for table in ([part] if isinstance(part, Table) else part)]
        return [table for table in tables if table and len(table.rows)] if made else None

    def key_values_of(self, result: "Dataset") -> dict[str, object]:
        """What the functions attached with `key_values` give, by label.

        Args:
            result: One of this kind.
        """
        return {label: value for read in self._key_values for label, value in read(result).items()}


def presentation_of(result: "Dataset") -> Presentation:
    """That of the analysis which the result names, if it is loaded or installed, or a bare one."""
    name = str(result.attrs.get("analysis", ""))
    return registry.owner(name, "plugin" in result.attrs) or Presentation(name=name)


def _sentences(say: Say, result: "Dataset") -> Iterator[Finding]:
    said = say(result) or []
    for sentence in [said] if isinstance(said, str | Finding) else said:
        found = sentence if isinstance(sentence, Finding) else Finding("note", str(sentence))
        if found.basis == "proved" and "proof_note" in result.attrs:
            found = found._replace(text=f"{found.text} {result.attrs['proof_note']}")
        yield found
