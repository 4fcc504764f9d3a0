"""The edge of stability, and which side of it a value of w is on."""

import numpy as np

from dynsys.engine.tracing.symbols import Symbolic

EDGE = 2  # w on the edge of stability
EDGE_WIDTH = 1e-10  # w this close to the edge may be on either side of it by rounding alone


def is_above(w: Symbolic) -> Symbolic:
    return w > EDGE + EDGE_WIDTH


def is_below(w: Symbolic) -> Symbolic:
    return w < EDGE - EDGE_WIDTH


def side_of_edge(w: np.ndarray) -> np.ndarray:
    """1 above the edge, −1 below it, and 0 on it to within rounding or where w is NaN.

    Args:
        w: An array of its values.

    Examples:
        >>> from dynsys.toolkit import side_of_edge
        >>> side_of_edge(np.array([1.9, 2 + 1e-13, 2.1, np.nan])).tolist()
        [-1, 0, 1, 0]
    """
    return is_above(w).astype(np.int8) - is_below(w)
