"""The public names, which `import dynsys` offers. Importing this registers all that is built in."""

from dynsys.analyses.chaos import chaos
from dynsys.analyses.cones import cones
from dynsys.analyses.continuation import continuation
from dynsys.analyses.exponents import exponents
from dynsys.analyses.formulas import formulas
from dynsys.analyses.noise import noise
from dynsys.analyses.orbits import orbits
from dynsys.analyses.rate import counterexample, rate
from dynsys.analyses.regimes import regimes
from dynsys.analyses.regimes.graph import regime_graph
from dynsys.analyses.stability import stability
from dynsys.analyses.trajectory import trajectory
from dynsys.analyses.trap import trap
from dynsys.analyses.trap.graph import part_graph
from dynsys.bridges.models import jax_loss, torch_loss
from dynsys.defining import (
    DynsysError,
    InputError,
    NotApplicable,
    Range,
    System,
    discrete_map,
    loss,
    normal,
    optimizer,
    preconditioner,
    scalar,
    system,
    uniform,
)
from dynsys.model import registry
from dynsys.model.analysis import analysis
from dynsys.model.findings import findings, observed, overview, proved
from dynsys.model.presentation import Check, Panel, Table
from dynsys.monitor.presentation import WATCH
from dynsys.monitor.watching import Monitor, measure, watch
from dynsys.output.pictures import plot
from dynsys.output.storage import load, save
from dynsys.paper.annotated import certificate, passages
from dynsys.sweeps.basins import basins
from dynsys.sweeps.presentation import SWEEP
from dynsys.sweeps.scans.presentation import SCAN
from dynsys.sweeps.scans.scan import scan
from dynsys.sweeps.sweep import sweep
from dynsys.toolkit import FrozenMap, frozen_map, jacobian
from dynsys.verification import verify

__all__ = [
    "Check",
    "DynsysError",
    "FrozenMap",
    "InputError",
    "Monitor",
    "NotApplicable",
    "Panel",
    "Range",
    "System",
    "Table",
    "analysis",
    "basins",
    "certificate",
    "chaos",
    "cones",
    "continuation",
    "counterexample",
    "discrete_map",
    "exponents",
    "findings",
    "formulas",
    "frozen_map",
    "jacobian",
    "jax_loss",
    "load",
    "loss",
    "measure",
    "noise",
    "normal",
    "observed",
    "optimizer",
    "orbits",
    "overview",
    "part_graph",
    "passages",
    "plot",
    "preconditioner",
    "proved",
    "rate",
    "regime_graph",
    "regimes",
    "save",
    "scalar",
    "scan",
    "stability",
    "sweep",
    "system",
    "torch_loss",
    "trajectory",
    "trap",
    "uniform",
    "verify",
    "watch",
]  # fmt: skip

# `certificate` and `passages` are the generic analyses with the paper's quantities added.
for _built_in in (certificate, passages, SWEEP, SCAN, WATCH):
    registry.register(_built_in)
