"""The edge of stability, and which side of it a value of w is on."""

import numpy as np

EDGE = 2  # w on the edge of stability
EDGE_WIDTH = 1e-10  # w this close to the edge may be on either side of it by rounding alone


def side_of_edge(w: np.ndarray) -> np.ndarray:
    """1 above the edge, −1 below it, and 0 on it to within rounding or where w is NaN."""
    return (w > EDGE + EDGE_WIDTH).astype(np.int8) - (w < EDGE - EDGE_WIDTH)
