"""The stays of w above the edge."""

from typing import NamedTuple

import numpy as np

from dynsys.engine.frozen.edge import side_of_edge


class Bursts(NamedTuple):
    starts: np.ndarray  # rows
    ends: np.ndarray  # the row at which w is back below the edge; NaN if it never is
    peaks: np.ndarray


def bursts_of(w: np.ndarray) -> Bursts:
    """A run that starts above the edge opens with one.

    Steps on the edge to within rounding, or without a w, belong to the side that they came from.
    """
    side = side_of_edge(w)
    rows = np.flatnonzero(side)
    change = np.diff(side[rows], prepend=-1)
    starts, falls = rows[change > 0], rows[change < 0]
    ends = np.append(falls, np.nan)[np.searchsorted(falls, starts)]
    # Between a burst's end and the next start w is lower, so the ends need not be cut out.
    return Bursts(starts, ends, np.fmax.reduceat(w, starts) if len(starts) else np.empty(0))
