"""What an analysis is: a function from a system to a Dataset, with its presentation."""

import functools
import inspect
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from dynsys.model import registry
from dynsys.model.errors import InputError, unknown
from dynsys.model.presentation import Presentation
from dynsys.model.provenance import provenance
from dynsys.model.system import System
from dynsys.progress import stage

if TYPE_CHECKING:
    from xarray import Dataset


@dataclass(eq=False, kw_only=True)
class Analysis(Presentation):
    """What `@dynsys.analysis` makes. Call it as `analysis(system, **options)`.

    Most of its methods are decorators that attach its findings, panels, tables and checker. Each
    may be used many times.

    Attributes:
        name: What the command line and stored results call it.
        function: The function that was decorated.
        evidence: The names of the variables that only a checker reads.
        scan_defaults: Options that a scan gives each cell, unless it is given others.
        losses: What a scan's title names in place of the system's own loss, if that has no say.
    """

    function: Callable[..., "Dataset"] = field(repr=False)
    kind: str = field(default="analysis", repr=False)
    scan_defaults: Mapping[str, Any] = field(default_factory=dict, repr=False)
    losses: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        functools.update_wrapper(self, self.function)

    @property
    def description(self) -> str:
        """The docstring, without its examples."""
        return re.split(r"\n+Examples?:\n", inspect.getdoc(self.function) or "")[0]

    @property
    def options(self) -> dict[str, inspect.Parameter]:
        """The function's arguments after the system, by name."""
        return dict(list(inspect.signature(self.function).parameters.items())[1:])

    def extended(
        self, add: Callable[["Dataset", System, Mapping[str, Any]], "Dataset"]
    ) -> "Analysis":
        """A new analysis with the same options and presentation, whose results hold more.

        Args:
            add: Takes this one's result, the system at its start, and the value of every option.
                It returns the new result, and gives the new analysis its name.

        Examples:
            >>> @dynsys.trajectory.extended
            ... def with_distance(result, system, options):
            ...     return result.assign(distance=abs(result.x - result.x[0]))
            >>> with_distance(dynsys.system("gd", eta=0.5), steps=2).distance.values.tolist()
            [0.0, 0.5, 0.75]
        """

        @functools.wraps(self.function)
        def function(system: System, **given: Any) -> "Dataset":
            options = {name: option.default for name, option in self.options.items()} | given
            result = self.function(system, **given)
            return add(result, system.starting_at(options.get("init")), options)

        function.__module__ = add.__module__
        made = replace(self, name=add.__name__, function=function)
        if not registry.is_built_in(made):  # `api` chooses among built-in ones of one name
            registry.register(made)
        return made

    def require_options(self, given: Collection[str]) -> None:
        """Refuse options that it does not have, and the lack of one that it needs.

        Args:
            given: The names of the options in a call.
        """
        options = self.options
        for name in set(given) - set(options):
            raise unknown(f"option of {self.name}:", name, options)
        for name, option in options.items():
            if option.default is option.empty and name not in given:
                raise InputError(f"{self.name} needs the option {name}")

    def __call__(self, system: System, *values: Any, **options: Any) -> "Dataset":
        by_position = dict(zip(self.options, values))
        if len(values) > len(by_position) or by_position.keys() & options:
            raise InputError(
                f"{self.name} takes each of its options once: {', '.join(self.options)}"
            )
        options |= by_position
        self.require_options(options)
        with stage(self.name):
            return self._result(require_system(system), options)

    def _result(self, system: System, options: dict[str, Any]) -> "Dataset":
        from xarray import Dataset

        result = self.function(system, **options)
        if not isinstance(result, Dataset):
            raise InputError(
                f"{self.name} must return an xarray.Dataset, not {type(result).__name__}"
            )
        start = system.starting_at(options.get("init"))
        result = result.assign_attrs(provenance(self.name, start, options))
        result.attrs.setdefault("arithmetic", "float64")
        if not registry.is_built_in(self):
            result.attrs["plugin"] = 1
        return self.summarised(result)


def analysis(function: Callable[..., "Dataset"]) -> Analysis:
    """Make a function an analysis, known by the function's name.

    Args:
        function: Takes a system and then options, and returns an `xarray.Dataset`. It raises
            `NotApplicable` to decline a system.

    Examples:
        >>> import xarray as xr
        >>> @dynsys.analysis
        ... def final_loss(system, *, steps=100):
        ...     return xr.Dataset({"loss": float(dynsys.trajectory(system, steps=steps).loss[-1])})
        >>> @final_loss.summary
        ... def _(result):
        ...     return dynsys.observed(f"The loss ends at {float(result.loss):.2g}.")
        >>> dynsys.findings(final_loss(dynsys.system("gd", eta=0.5), steps=2))[0].text
        'The loss ends at 0.031.'
    """
    if not inspect.signature(function).parameters:
        raise InputError(f"the analysis {function.__name__} must take a system first")
    made = Analysis(name=function.__name__, function=function)
    registry.register(made)
    return made


def require_system(system: object) -> System:
    if not isinstance(system, System):
        raise InputError(f'expected a system, such as dynsys.system("adam"), not {system!r}')
    return system
