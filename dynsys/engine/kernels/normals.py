"""A step's gradient noise as an array, for a loss that is too large to trace."""

import numpy as np

from dynsys.engine.arithmetic.draws import normal_at
from dynsys.engine.arithmetic.lanes import Lanes, joined
from dynsys.engine.kernels import jit
from dynsys.engine.kernels.blocks import REGISTER
from dynsys.engine.kernels.statements import Doubles, each, whole
from dynsys.engine.tracing.sampling import Stream

WIDTH = 2 * REGISTER


def gradient_noise(seed: int, t: int, count: int) -> np.ndarray:
    """The standard normals that a traced step t would add to so many coordinates."""
    found = np.empty(count + WIDTH)
    jit.kept(_fill)(found, seed, t, count)
    return found[:count]


def _fill(found: Doubles, seed: Lanes, t: Lanes, count: Lanes) -> None:
    lanes = joined([whole(lane) for lane in range(WIDTH)])
    with each(0, count, WIDTH) as first:
        (found + first).rows(WIDTH)[0] = normal_at(seed, t, Stream.GRADIENT.number(lanes + first))
