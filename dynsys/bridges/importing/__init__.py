"""PyTorch's and Optax's optimizers as ordinary rules.

The library's own code is run on symbols (`torch_optimizers`, `optax_optimizers`), which gives a
`Step`. That is written as NumPy (`source`), and compared with the real optimizer (`agreement`).
"""

import inspect
import sys
from typing import Any

from dynsys.model import registry

PARAMETERS = ("params", "parameters")  # what a function that makes a PyTorch optimizer takes first


def recognised(thing: Any) -> Any:
    """Another library's optimizer in a form that can be bound. Anything else stays as it is."""
    if _is_of_torch(thing):
        from dynsys.bridges.importing.torch_optimizers import foreign
    elif _is_of_optax(thing):
        from dynsys.bridges.importing.optax_optimizers import foreign
    else:
        return thing
    return foreign(thing)


def _is_of_torch(thing: Any) -> bool:
    if "torch" not in sys.modules or hasattr(thing, "kind"):
        return False
    is_built = hasattr(thing, "param_groups") and hasattr(thing, "step")
    if isinstance(thing, type):
        return hasattr(thing, "step")
    return is_built or _first_argument(thing) in PARAMETERS


def _is_of_optax(thing: Any) -> bool:
    if "optax" not in sys.modules or hasattr(thing, "kind") or isinstance(thing, type):
        return False
    is_built = hasattr(thing, "init") and hasattr(thing, "update")
    return is_built or (callable(thing) and _first_argument(thing) not in ("grad", "x"))


def _first_argument(thing: Any) -> str | None:
    try:
        return next(iter(inspect.signature(thing).parameters), None)
    except (TypeError, ValueError):
        return None


registry.importers.append(recognised)
