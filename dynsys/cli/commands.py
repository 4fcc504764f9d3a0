"""The `dynsys` command. Each command imports what it needs when it runs, so --help is instant."""

import atexit
import gc
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import click

from dynsys.model.errors import DynsysError
from dynsys.version import VERSION


def collect_seldom() -> None:
    """The libraries' objects live as long as a command, and walking them took a fifth of it."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


class _Group(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        """Bad input of any kind is one line on standard error, and exit status 2."""
        for stream in (sys.stdout, sys.stderr):
            stream.reconfigure(errors="replace")  # type: ignore[union-attr]
        collect_seldom()
        kwargs["standalone_mode"] = False
        try:
            sys.exit(super().main(*args, **kwargs))
        except click.exceptions.NoArgsIsHelpError as error:
            click.echo(error.format_message())
            sys.exit(0)
        except click.ClickException as error:
            cause = error.format_message()
            status = 2
        except DynsysError as error:
            cause = str(error)
            status = 2
        except MemoryError:
            cause = "the machine ran out of memory; use fewer steps"
            status = 2
        except click.Abort:
            cause = "interrupted; nothing that was finished is lost"
            status = 130
        click.echo(f"error: {' '.join(cause.split())}", err=True)
        sys.exit(status)


@click.group(
    cls=_Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(VERSION, prog_name="dynsys")
def main() -> None:
    """Optimizers as discrete dynamical systems.

    Start with: dynsys analyze --map adam
    """


def _together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


class _Place(click.Path):
    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return Path(value).expanduser()


_system = _together(
    click.option(
        "--map",
        "map_",
        required=True,
        metavar="NAME",
        help="A map or an optimizer: see `dynsys list`, or give FILE.py:NAME or MODULE:NAME, "
        "as in torch.optim:RAdam or optax:adan.",
    ),
    click.option(
        "--loss", metavar="NAME", help="An optimizer's loss, or FILE.py:NAME.  [default: x²/2]"
    ),
    click.option(
        "-p",
        "--parameter",
        "parameters",
        multiple=True,
        metavar="NAME=VALUE",
        help="A parameter, held exactly: 0.9, 1e-8, 1/12 or [1,2].",
    ),
    click.option("--init", multiple=True, metavar="NAME=VALUE", help="Where a state starts."),
    click.option("--steps", metavar="N", help="Steps to run."),
)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
_output = _together(
    click.option(
        "--out",
        type=_Place(),
        metavar="DIR",
        help="Where to write.  [default: a new folder under results/]",
    ),
    click.option("--overwrite", is_flag=True, help="Replace earlier results of the same names."),
    _json,
)
_over = click.option(
    "--over",
    multiple=True,
    required=True,
    metavar="NAME=START:STOP:COUNT",
    help="An axis. Add :log or :log1m for spacing, or give a list.",
)
_scheduler = click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler.")
_form = click.option(
    "--format",
    "form",
    type=click.Choice(["png", "svg", "pdf"], case_sensitive=False),
    default="png",
    help="Also write pictures in this format.",
)


@main.command()
@_system
@click.option(
    "--digits",
    metavar="N",
    help="Run with this many digits. Rarely needed: underflow and stalls are handled.",
)
@click.option(
    "-a",
    "--analysis",
    "analyses",
    multiple=True,
    metavar="NAME",
    help="An analysis, or FILE.py:NAME.  [default: the six main ones]",
)
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="ANALYSIS.OPTION=VALUE",
    help="An option of one analysis, such as orbits.period=6.",
)
@_form
@_output
def analyze(
    map_: str, loss: str | None, parameters: tuple[str, ...], init: tuple[str, ...], **given: Any
) -> int:
    """Analyse one system: its run, stability, certificate, cycles, cones and regimes."""
    from dynsys.cli import head_start, options, painter, typos
    from dynsys.engine.resources import cores

    system = options.build_system(map_, loss, parameters, init)
    typos.in_analyses(given["analyses"], given["settings"])
    painting: AbstractContextManager[painter.Painter] = nullcontext(painter.in_this_process)
    if head_start.is_possible(analyses=given["analyses"]):
        head_start.hide_dask()
        if cores() > 1:
            painting = painter.in_second_process()
    with painting as paint:
        from dynsys.cli import analyze

        return analyze.run(system, paint, **given)


@main.command()
@_system
@_over
@click.option(
    "--measure",
    "measures",
    multiple=True,
    metavar="NAME",
    help="A measure: see `dynsys list`, or give FILE.py:NAME.  [default: behaviour, exponent]",
)
@click.option("--transient", metavar="N", help="Steps to run before measuring.")
@click.option("--keep", metavar="N", help="Points that the measure `last` keeps.")
@click.option("--max-period", metavar="N", help="The longest period to look for.")
@_scheduler
@click.option("--threads", metavar="N", help="Threads to use.  [default: every core]")
@click.option("--chunk", metavar="N", help="Cells in a chunk.")
@_form
@_output
def sweep(
    map_: str, loss: str | None, parameters: tuple[str, ...], init: tuple[str, ...], **given: Any
) -> None:
    """Run a grid of parameters and starts. The same command resumes an unfinished sweep."""
    from dynsys.cli import head_start, options, typos

    system = options.build_system(map_, loss, parameters, init)
    typos.in_sweep(system, given["over"], given["measures"])
    if given["scheduler"] is None and head_start.is_possible(measures=given["measures"]):
        head_start.hide_dask()

    from dynsys.cli import sweep

    sweep.run(system, **given)


@main.command()
@_system
@click.option(
    "-a",
    "--analysis",
    "analyses",
    multiple=True,
    required=True,
    metavar="NAME",
    help="The analysis to run in each cell, or FILE.py:NAME.",
)
@_over
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="OPTION=VALUE",
    help="An option of the analysis, such as period=6.",
)
@click.option(
    "--measure",
    "measures",
    multiple=True,
    metavar="NAME",
    help="A variable to keep, a reduction such as w.max, or FILE.py:NAME.  "
    "[default: its single values]",
)
@click.option(
    "--proofs", is_flag=True, help="Keep every cell's result for `verify`, however large."
)
@click.option("--timeout", metavar="SECONDS", help="Stop a cell that takes longer.")
@_scheduler
@click.option("--workers", metavar="N", help="Processes to use.  [default: every core]")
@_form
@_output
def scan(
    map_: str, loss: str | None, parameters: tuple[str, ...], init: tuple[str, ...], **given: Any
) -> int:
    """Run any analysis over a grid. The same command resumes an unfinished scan."""
    from dynsys.cli import head_start, options, typos

    system = options.build_system(map_, loss, parameters, init)
    typos.in_analyses(given["analyses"])
    if given["scheduler"] is None and head_start.is_possible(given["analyses"], given["measures"]):
        head_start.hide_dask()

    from dynsys.cli import scan

    return scan.run(system, **given)


@main.command()
@_output
def reproduce(**options: Any) -> int:
    """Check every claim of Fong and Yang's paper, and redraw its figures."""
    from dynsys.cli import reproduce

    return reproduce.run(**options)


@main.command()
@click.argument("file", type=_Place())
@click.option(
    "-a",
    "--analysis",
    "analyses",
    multiple=True,
    metavar="FILE.py:NAME",
    help="Load an analysis of your own, for its checker.",
)
@_json
def verify(file: Path, analyses: tuple[str, ...], as_json: bool) -> int:
    """Recheck all that a stored result, or a folder of them, calls proved."""
    from dynsys.cli import typos

    typos.in_analyses(analyses)

    from dynsys.cli import stored

    return stored.verify(file, analyses, as_json)


@main.command()
@click.argument("folders", nargs=-1, required=True, type=_Place(), metavar="DIR DIR...")
@click.option(
    "--out", type=_Place(), metavar="DIR", help="Also write the comparison there, as report.html."
)
@_json
def compare(folders: tuple[Path, ...], out: Path | None, as_json: bool) -> None:
    """Set stored runs side by side."""
    from dynsys.cli import stored

    stored.compare(folders, out, as_json)


@main.command()
@click.argument("folder", type=_Place(), metavar="DIR")
@_json
def show(folder: Path, as_json: bool) -> None:
    """Print the findings of stored results."""
    from dynsys.cli import stored

    stored.show(folder, as_json)


@main.command("list")
@click.argument("name", required=False)
@_json
def list_(name: str | None, as_json: bool) -> None:
    """List the optimizers, maps, losses, analyses and measures, or describe one in full."""
    from dynsys.cli import listing

    listing.run(name, as_json)
