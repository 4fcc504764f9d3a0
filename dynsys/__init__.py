"""Optimizers as discrete dynamical systems. The public names are those of `dynsys.api`."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from dynsys.version import VERSION as __version__  # noqa: F401

if TYPE_CHECKING:
    from dynsys.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `dynsys --help` imports no numerical library.
    is_module = name.isidentifier() and find_spec(f"dynsys.{name}") is not None
    if name == "toolkit":
        return import_module("dynsys.toolkit")
    if not is_module and (name == "__all__" or not name.startswith("_")):
        defining = import_module("dynsys.defining")
        if name in defining.__all__:
            return getattr(defining, name)
        api = import_module("dynsys.api")
        if name == "__all__" or name in api.__all__:
            return getattr(api, name)
    raise AttributeError(f"module 'dynsys' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*import_module("dynsys.api").__all__, "__version__", "toolkit"]
