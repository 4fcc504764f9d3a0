"""PyTorch's and Optax's optimizers as ordinary rules.

The library's own code is run on symbols (`torch_optimizers`, `optax_optimizers`), which gives a
`Step`. That is written as NumPy (`source`), and compared with the real optimizer (`agreement`).
"""

import inspect
import sys
from typing import Any

from dynsys.model import registry

LEARNING_RATES = ("lr", "learning_rate")
# What a function that makes a PyTorch optimizer takes first.
PARAMETERS = ("params", "parameters", "weights", "p", "ps")


def recognised(thing: Any) -> Any:
    """Another library's optimizer in a form that can be bound. Anything else stays as it is."""
    if _is_of_torch(thing):
        from dynsys.bridges.importing.torch_instances import foreign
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
    return is_built or any(first.name in PARAMETERS for first in _arguments(thing)[:1])


def _is_of_optax(thing: Any) -> bool:
    if "optax" not in sys.modules or hasattr(thing, "kind") or isinstance(thing, type):
        return False
    if hasattr(thing, "init") and hasattr(thing, "update"):
        return True
    # A rule that lacks its decorator is no factory. It needs states, and names nothing of Optax.
    needed = {each.name for each in _arguments(thing) if each.default is each.empty}
    function = inspect.unwrap(getattr(thing, "func", thing))
    if not inspect.isfunction(function):
        return False
    return needed <= set(LEARNING_RATES) or "optax" in (
        *function.__code__.co_names,
        *function.__code__.co_freevars,
        function.__module__.partition(".")[0],
    )


def _arguments(thing: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(thing).parameters.values())
    except (TypeError, ValueError):
        return []


registry.importers.append(recognised)
