"""What a command may do to its own process to finish sooner, where no user's code can notice."""

import sys
from collections.abc import Sequence

from dynsys.cli import index, options
from dynsys.model import registry


def is_possible(analyses: Sequence[str] = (), measures: Sequence[str] = ()) -> bool:
    """Whether the libraries are still untouched, and only built-in code will use them."""
    asked = set(map(registry.spelling, options.analysis_names(analyses)))
    return (
        asked <= index.stored()["analysis"].keys()
        and not any(map(registry.is_file, measures))
        and not sys.modules.keys() & {"xarray", "dask", "matplotlib"}
    )


def hide_dask() -> None:
    """Wherever Dask is installed, xarray imports it and much of SciPy, to look at any array."""
    sys.modules["dask"] = None  # type: ignore[assignment]
