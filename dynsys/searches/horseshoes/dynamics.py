"""The map as these searches use it: in floats at many points, and in intervals."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from dynsys.checks.horseshoes.covering import MapOnBoxes
from dynsys.checks.steps import next_state
from dynsys.engine.arithmetic.matrices import inverses
from dynsys.engine.kernels.batches import batched
from dynsys.engine.tracing.trace import Trace


class Dynamics:
    """An autonomous map. Its arrays have a row for each point."""

    def __init__(self, traced: Trace) -> None:
        self.traced = traced
        self.size = traced.size
        self.step = batched(next_state(traced), traced.values)
        self.on_boxes = MapOnBoxes(traced)
        self._linearised = batched(traced.linearised, traced.values)
        # Of one point, beside that of a short rule with up to three entries.
        self.cost = max(1.0, (self.size / 3) ** 2.5, self.size * len(traced.linearised.code) / 1000)

    def linearised(self, points: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The images, and the Jacobians for a state whose entries are measured in these units."""
        found = self._linearised(points)
        slopes = found[:, self.size :].reshape(-1, self.size, self.size)
        return found[:, : self.size], slopes * (units / units[:, None])


def units_of(points: np.ndarray) -> np.ndarray:
    """How widely each entry ranges, so that no search depends on the system's own scale."""
    low, high = np.quantile(points, [0.05, 0.95], axis=0)
    units = np.maximum(high - low, 1e-6 * abs(high))
    return np.where(units > 1e-100, units, 1.0)


def orthonormal(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Q of each one's QR, and the logarithms of R's diagonal."""
    q, r = np.linalg.qr(matrices)
    return q, np.log(abs(np.diagonal(r, axis1=-2, axis2=-1)) + 1e-300)


def frames_of(past: np.ndarray, future: np.ndarray, unstable: int, units: np.ndarray) -> np.ndarray:
    """Coordinates along the directions that the past has stretched and that the future shrinks.

    `past` was carried forward by the Jacobians, and `future` back by their transposes.
    """
    axes = np.concatenate([past[..., :unstable], future[..., unstable:]], axis=-1)
    return inverses(axes) / units


def solution(matrix: sparse.sparray, right: np.ndarray) -> np.ndarray:
    """In the shape of `right`; NaN if the matrix is singular."""
    try:
        return splu(matrix.tocsc()).solve(right.ravel()).reshape(right.shape)
    except RuntimeError:
        return np.full(right.shape, np.nan)
