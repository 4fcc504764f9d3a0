"""The public names, which `import dynsys` offers. Importing this registers all that is built in."""

from dynsys.analyses.certificate import certificate
from dynsys.analyses.cones import cones
from dynsys.analyses.continuation import continuation
from dynsys.analyses.exponents import exponents
from dynsys.analyses.orbits import orbits
from dynsys.analyses.passages import passages
from dynsys.analyses.regimes import regime_graph, regimes
from dynsys.analyses.stability import stability
from dynsys.analyses.trajectory import trajectory
from dynsys.analyses.verify import verify
from dynsys.bridges.torch_models import torch_loss
from dynsys.catalog import DEFINITIONS
from dynsys.model import registry
from dynsys.model.analysis import analysis, findings, observed, proved
from dynsys.model.definitions import discrete_map, loss, optimizer, preconditioner
from dynsys.model.errors import DynsysError, InputError, NotApplicable
from dynsys.model.system import System, system
from dynsys.model.values import Range
from dynsys.output.pictures import plot
from dynsys.output.storage import load, save
from dynsys.paper import annotations
from dynsys.sweeps.basins import basins
from dynsys.sweeps.sweep import sweep

__all__ = [
    "DynsysError", "InputError", "NotApplicable", "Range", "System", "analysis", "basins",
    "certificate", "cones", "continuation", "discrete_map", "exponents", "findings", "load", "loss",
    "observed", "optimizer", "orbits", "passages", "plot", "preconditioner", "proved",
    "regime_graph", "regimes", "save", "stability", "sweep", "system", "torch_loss", "trajectory",
    "verify",
]  # fmt: skip

for _definition in DEFINITIONS.values():
    registry.register(_definition)
annotations.attach()
