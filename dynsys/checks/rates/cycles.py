"""Whether a linear method cycles on the loss that some slopes and offsets define.

That loss has φ(y) = min over v of |y − v|²/2 + max_j (⟨u_j, v⟩ − c_j), which is convex and
1-smooth for any slopes u_j and offsets c_j. Its gradient is u_i wherever, at v = y − u_i, piece i
is the greatest.
"""

from typing import NamedTuple

import numpy as np

from dynsys.checks.rates.loop import Loop
from dynsys.engine.arithmetic.matrices import exactly, from_flint, identity, in_flint


class Cycle(NamedTuple):
    """Floats stand for themselves."""

    slopes: np.ndarray  # u at each call of the cycle, on (call, coordinate)
    offsets: np.ndarray


class Orbit(NamedTuple):
    start: np.ndarray  # z, on (state, coordinate)
    v: np.ndarray  # on (call, coordinate)
    positions: np.ndarray  # x before each step


def periodic_orbit(loop: Loop, slopes: np.ndarray) -> Orbit:
    """The one that receives these rational u over and over; or else a ZeroDivisionError."""
    step, v = loop.matrices
    size = len(step)
    turns = slopes.reshape(-1, len(v), slopes.shape[1])
    state = np.zeros((size, slopes.shape[1]), object)
    for u in turns:
        state = step @ np.vstack([state, u])
    closing = in_flint(identity(size)) - in_flint(step[:, :size]) ** len(turns)
    start = state = from_flint(closing.solve(in_flint(state)))
    rests = []
    positions = []
    for u in turns:
        inputs = np.vstack([state, u])
        rests.append(v @ inputs)
        positions.append(loop.form.positions @ inputs)
        state = step @ inputs
    return Orbit(start, np.vstack(rests), np.vstack(positions))


def orbit_of(loop: Loop, cycle: Cycle) -> Orbit | None:
    """The cycle's orbit, if at each of its points that point's own piece is strictly the greatest.

    The points are then distinct, and the loss's Hessian near each is μ times the identity.
    """
    slopes, offsets = cycle
    count = len(offsets)
    if slopes.ndim != 2 or len(slopes) != count or count < 2 or count % loop.form.calls:
        return None
    if not (np.isfinite(slopes).all() and np.isfinite(offsets).all()):
        return None
    u = exactly(slopes)
    try:
        orbit = periodic_orbit(loop, u)
    except ZeroDivisionError:
        return None
    pieces = from_flint(in_flint(orbit.v) * in_flint(u.T)) - exactly(offsets)
    is_below = pieces < pieces.diagonal()[:, None]
    return orbit if is_below.sum() == count * (count - 1) else None
