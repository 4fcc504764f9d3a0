"""The public names with which a system is defined and made. They need no library but NumPy."""

import dynsys.bridges.importing  # (registers the importer of other libraries' optimizers)
import dynsys.catalog  # noqa: F401  (registers the built-in definitions)
from dynsys.model.definitions import discrete_map, loss, optimizer, preconditioner, scalar
from dynsys.model.errors import DynsysError, InputError, NotApplicable
from dynsys.model.noise import normal, uniform
from dynsys.model.system import System, system
from dynsys.model.values import Range

__all__ = [
    "DynsysError",
    "InputError",
    "NotApplicable",
    "Range",
    "System",
    "discrete_map",
    "loss",
    "normal",
    "optimizer",
    "preconditioner",
    "scalar",
    "system",
    "uniform",
]
