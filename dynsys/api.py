from dynsys.analyses.certificate import certificate
from dynsys.analyses.cones import cones
from dynsys.analyses.orbits import orbits
from dynsys.analyses.passages import passages
from dynsys.analyses.regimes import regime_graph, regimes
from dynsys.analyses.stability import stability
from dynsys.analyses.trajectory import trajectory
from dynsys.analyses.verify import verify
from dynsys.catalog import DEFINITIONS
from dynsys.model import registry
from dynsys.model.analysis import *
from dynsys.model.definitions import *
from dynsys.model.errors import *
from dynsys.model.system import system
from dynsys.analyses.exponents import exponents
from dynsys.sweeps.sweep import sweep
from dynsys.sweeps.basins import basins
from dynsys.output.storage import save, load
for d in DEFINITIONS.values(): registry.register(d)
__all__=[k for k in dir() if k[0]!='_']
