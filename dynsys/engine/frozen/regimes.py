"""The regime of a step, for the arrays of a run and for the symbols of a sweep alike."""

from collections.abc import Mapping, Sequence

import numpy as np

from dynsys.engine.frozen.edge import EDGE_WIDTH, is_above, is_below
from dynsys.engine.tracing.symbols import Symbolic

CERTIFIED = "certified contraction"
SUBCRITICAL = "subcritical"
ON_EDGE = "on the edge"
MISALIGNED = "supercritical misaligned"
ALIGNED = "supercritical aligned"
SUPERCRITICAL = "supercritical"
BELOW_EDGE = (CERTIFIED, SUBCRITICAL)
ABOVE_EDGE = (MISALIGNED, ALIGNED, SUPERCRITICAL)

OPTIMIZER_REGIMES = (*BELOW_EDGE, ON_EDGE, *ABOVE_EDGE)
MAP_REGIMES = ("contracting", "neutral", "expanding")
NO_REGIME = -1


def optimizer_regime(w: Symbolic, alignment: Symbolic, is_certified: Symbolic = False) -> Symbolic:
    """Each step's position in OPTIMIZER_REGIMES, or −1 where its w is NaN."""
    below, above = is_below(w), is_above(w)
    tests = {
        CERTIFIED: below & is_certified,
        SUBCRITICAL: below,
        ALIGNED: above & (alignment > 0),
        MISALIGNED: above & (alignment < 0),
        SUPERCRITICAL: above,
        ON_EDGE: w == w,
    }
    return _first_that_holds(tests, OPTIMIZER_REGIMES)


def map_regime(radius: Symbolic) -> Symbolic:
    """The position in MAP_REGIMES for each spectral radius of the Jacobian, or −1 for NaN."""
    tests = (radius < 1 - EDGE_WIDTH, radius <= 1 + EDGE_WIDTH, radius > 1)
    return _first_that_holds(dict(zip(MAP_REGIMES, tests)), MAP_REGIMES)


def _first_that_holds(tests: Mapping[str, Symbolic], names: Sequence[str]) -> Symbolic:
    codes = [np.int8(names.index(name)) for name in tests]
    return np.select(list(tests.values()), codes, np.int8(NO_REGIME))
