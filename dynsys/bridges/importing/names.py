"""What an imported optimizer is called in results."""

import functools
import itertools
import sys
from typing import Any


def public_name(maker: Any) -> str:
    """A class's or a function's name, after the shortest module that offers it."""
    while isinstance(maker, functools.partial):
        maker = maker.func
    name = getattr(maker, "__name__", type(maker).__name__).replace("<lambda>", "optimizer")
    parts = getattr(maker, "__module__", "__main__").split(".")
    if parts[0] == "__main__" or parts[0].startswith("dynsys_user_"):
        return name
    for module in itertools.accumulate(parts, "{}.{}".format):
        if module in sys.modules and vars(sys.modules[module]).get(name) is maker:
            return f"{module}.{name}"
    return name


def package_of(maker: Any) -> str | None:
    """The name and the version of the package that holds it, if that has a version."""
    package = getattr(getattr(maker, "func", maker), "__module__", "").partition(".")[0]
    version = getattr(sys.modules.get(package), "__version__", None)
    return version and f"{package} {version}"
