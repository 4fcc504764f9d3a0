"""Refusing a mistyped name at once, before the libraries that the job needs are imported."""

from collections.abc import Sequence

from dynsys.cli import index, options
from dynsys.model import registry
from dynsys.model.errors import unknown
from dynsys.model.system import System


def in_analyses(analyses: Sequence[str], settings: Sequence[str] = ()) -> None:
    """Check -a and --set. A user's analysis may bring other names, so the job checks the rest."""
    built_in = index.stored()["analysis"]
    known = dict.fromkeys([*built_in, *registry.names("analysis")])
    for name in options.analysis_names(analyses):
        if registry.spelling(name) not in known and not registry.is_file(name):
            raise unknown("analysis", name, known)
        if registry.spelling(name) not in built_in:
            return
    for setting in map(options.Setting.read, settings):
        name = registry.spelling(setting.analysis)
        if name not in known and not registry.is_file(setting.analysis):
            raise unknown("analysis", setting.analysis, known)
        if name in built_in:
            setting.option_among(built_in[name]["parameters"], name)


def in_sweep(system: System, over: Sequence[str], measures: Sequence[str]) -> None:
    """Check --over and --measure. A measure's file is left to the sweep, so that it runs once."""
    from dynsys.sweeps.grid import read_axes, with_free_axes
    from dynsys.sweeps.measures import choose

    axes = options.assignments(over, "--over")
    read_axes(with_free_axes(system, axes), axes)
    if named := [name for name in measures if not registry.is_file(name)]:
        choose(system, named)
