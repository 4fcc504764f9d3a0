"""The stays of w above the edge."""

from typing import NamedTuple

import numpy as np

from dynsys.engine.frozen.edge import side_of_edge


class Bursts(NamedTuple):
    """What `bursts_of` found, with one entry for each burst.

    Attributes:
        starts: The first row at which w is above the edge.
        ends: The row at which it is back below; NaN if it never is.
        peaks: The greatest w between them.
    """

    starts: np.ndarray  # rows
    ends: np.ndarray  # the row at which w is back below the edge; NaN if it never is
    peaks: np.ndarray


def bursts_of(w: np.ndarray) -> Bursts:
    """The stays of w above the edge. A run that starts above it opens with one.

    Steps on the edge to within rounding, or without a w, belong to the side that they came from.

    Args:
        w: Its value at each row of a run.

    Examples:
        >>> from dynsys.toolkit import bursts_of
        >>> bursts_of(np.array([1.0, 2.5, 3.0, 1.5, 2.1]))
        Bursts(starts=array([1, 4]), ends=array([ 3., nan]), peaks=array([3. , 2.1]))
    """
    side = side_of_edge(w)
    rows = np.flatnonzero(side)
    change = np.diff(side[rows], prepend=-1)
    starts = rows[change > 0]
    falls = rows[change < 0]
    ends = np.append(falls, np.nan)[np.searchsorted(falls, starts)]
    # Between a burst's end and the next start w is lower, so the ends need not be cut out.
    return Bursts(starts, ends, np.fmax.reduceat(w, starts) if len(starts) else np.empty(0))
