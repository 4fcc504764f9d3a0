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
    """Each step's position in `OPTIMIZER_REGIMES`, or −1 where its w is NaN.

    Args:
        w: Its value at each step.
        alignment: 1 inside the cone, −1 outside, and 0 on its boundary or where there is none.
        is_certified: Whether a certificate covers the step.

    Examples:
        >>> from dynsys.toolkit import OPTIMIZER_REGIMES, optimizer_regime
        >>> [OPTIMIZER_REGIMES[k] for k in optimizer_regime(np.array([1.0, 3.0]), np.ones(2))]
        ['subcritical', 'supercritical aligned']
    """
    below = is_below(w)
    above = is_above(w)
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
    """Each step's position in `MAP_REGIMES`, or −1 where its radius is NaN.

    Args:
        radius: The spectral radius of the Jacobian at each step.

    Examples:
        >>> from dynsys.toolkit import MAP_REGIMES, map_regime
        >>> [MAP_REGIMES[k] for k in map_regime(np.array([0.5, 1.0, 2.0]))]
        ['contracting', 'neutral', 'expanding']
    """
    tests = (radius < 1 - EDGE_WIDTH, radius <= 1 + EDGE_WIDTH, radius > 1)
    return _first_that_holds(dict(zip(MAP_REGIMES, tests)), MAP_REGIMES)


def _first_that_holds(tests: Mapping[str, Symbolic], names: Sequence[str]) -> Symbolic:
    codes = [np.int8(names.index(name)) for name in tests]
    return np.select(list(tests.values()), codes, np.int8(NO_REGIME))
