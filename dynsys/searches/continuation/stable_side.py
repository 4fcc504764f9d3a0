"""The side of a curve of events on which its cycle attracts, and how far that was seen to last.

From each point of the curve the cycle is followed along the curve's normal, by arclength. So a
fold, whose two cycles lie on one side, needs no case of its own.
"""

from dataclasses import replace

import numpy as np

from dynsys.engine.arithmetic.multipliers import stability_of
from dynsys.searches.continuation.arclength import Follower, Point

# Distances are in the plane where both spans are 1.
BAND, STRIDE = 0.04, 0.01  # how far the cycle is followed, and the most between two checks
FIRST_STEPS = (2e-3, -2e-3, 2e-5, -2e-5)  # either way; then for a very thin stable region
LONGEST_STEP = 0.1
MOST_STEPS = 30
MOST_RETREATS = 3


class _Normal:
    """The cycles on the normal through a point of the curve.

    A place on it is the scaled change of the cycle's nodes, then the signed distance to the curve.
    """

    def __init__(self, follower: Follower, point: Point) -> None:
        self.follower = follower
        self.equations = replace(point.equations, event=None)
        self.origin = point.u
        scale = follower.scale(point.u)
        along = point.tangent[-2:] / scale[-2:]
        self.direction = np.array([-along[1], along[0]]) / np.hypot(*along) * scale[-2:]
        self.basis = np.diag(scale)[:, :-1]
        self.basis[-2:, -1] = self.direction

    def unknowns(self, place: np.ndarray) -> np.ndarray:
        u = self.origin + self.basis @ place
        # An entry that is 0 but for rounding stays 0, since √v cannot take less.
        u[:-2][abs(u[:-2]) < 1e-14 * self.basis.diagonal()[:-1]] = 0
        return u

    def linearised(self, place: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residual, matrix = self.equations(self.unknowns(place))
        matrix = matrix @ self.basis
        rows = np.maximum(abs(matrix).max(axis=1), 1e-300)
        return residual / rows, matrix / rows[:, None]

    def room(self, side: float) -> float:
        """How far the band may reach on this side without leaving the spans."""
        distances = (self.follower.bounds.T - self.origin[-2:]) / (side * self.direction)
        return min([BAND, *distances.max(axis=0)[self.direction != 0]])

    def stable_cycle(self, start: np.ndarray, move: np.ndarray) -> np.ndarray | None:
        """The place of the cycle that this move leads to, if there is one and it attracts."""
        place = start + move
        length = np.linalg.norm(move)
        for _ in range(8):
            residual, matrix = self.linearised(place)
            change = np.linalg.solve(np.vstack([matrix, move / length]), np.append(-residual, 0))
            place = place + change
            if not np.linalg.norm(change) < length:
                return None
            if np.linalg.norm(change) < 1e-6 * length:
                return place if self._attracts(self.unknowns(place)) else None
        return None

    def _attracts(self, u: np.ndarray) -> bool:
        monodromy = self.equations.monodromy(u)
        if not np.isfinite(monodromy).all():
            return False
        is_allowed = (self.equations.nodes(u) >= self.follower.lower).all()
        return bool(is_allowed) and stability_of(np.linalg.eigvals(monodromy)) == "attracting"

    def reach(self) -> float:
        """The signed distance up to which the cycle was found stable; NaN if on neither side."""
        start = np.zeros(self.basis.shape[1])
        tangent = np.linalg.svd(self.linearised(start)[1])[2][-1]
        for length in FIRST_STEPS:
            place = self.stable_cycle(start, length * tangent)
            if place is not None:
                return self._onward(place)
        return np.nan

    def _onward(self, place: np.ndarray) -> float:
        side = np.sign(place[-1])
        room = self.room(side)
        move = 4 * place
        retreats = 0
        for _ in range(MOST_STEPS):
            left = room - abs(place[-1])
            if left < BAND / 100 or retreats > MOST_RETREATS:
                break
            move *= min(1, min(left, STRIDE) / abs(move[-1]), LONGEST_STEP / np.linalg.norm(move))
            following = self.stable_cycle(place, move)
            if following is None or side * (following[-1] - place[-1]) <= 0:
                move /= 2
                retreats += 1
                continue
            move = (following - place) * (0.5 if retreats else 3)
            place = following
        return side * min(abs(place[-1]), room)


def stable_edge(follower: Follower, point: Point) -> np.ndarray:
    """The two parameters, beside a point of a curve, up to which its cycle attracts; or NaN."""
    if abs(point.multipliers).max() > 1 + 1e-6:
        return np.full(2, np.nan)
    with np.errstate(all="ignore"):
        normal = _Normal(follower, point)
        try:
            return point.u[-2:] + normal.reach() * normal.direction
        except np.linalg.LinAlgError:  # a cusp, or a map without a derivative here
            return np.full(2, np.nan)
