"""The top eigenvalue of a large symmetric operator that changes slowly."""

from collections.abc import Callable

import numpy as np

BASIS = 24  # vectors kept, which bounds the memory
RESTARTS = 20
TOLERANCE = 1e-3  # on the residual, relative; the eigenvalue's error is about its square


class Lanczos:
    """Each call starts from the leading eigenvectors of the call before."""

    def __init__(self, size: int, dtype: np.dtype) -> None:
        self.basis = np.empty((min(BASIS, size), size), dtype)
        self.random = np.random.default_rng(0)
        self.start = np.zeros(size, dtype)

    def __call__(self, times: Callable[[np.ndarray], np.ndarray]) -> tuple[float, float]:
        """The least Ritz value, which bounds the least eigenvalue from above, and the top one."""
        # Without fresh noise, a direction that has just overtaken the old top one could be missed.
        noise = self.random.standard_normal(len(self.start), self.start.dtype)
        start = self.start + noise * (0.03 / np.linalg.norm(noise))
        lowest = np.inf
        for _ in range(RESTARTS):
            values, vectors, converged = self._expand(times, start)
            if not np.isfinite(values).all():
                return np.nan, np.nan
            lowest = min(lowest, values[0])
            basis = self.basis[: len(values)]
            if converged:
                leading = vectors[:, :-4:-1]
                mixture = leading @ [1, 0.1, 0.05][: leading.shape[1]]
                self.start = mixture.astype(basis.dtype) @ basis
                return lowest, values[-1]
            start = vectors[:, -1].astype(basis.dtype) @ basis
        return lowest, np.nan

    def _expand(
        self, times: Callable[[np.ndarray], np.ndarray], vector: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, bool]:
        projected = np.zeros((len(self.basis),) * 2)
        length = np.linalg.norm(vector)
        for k in range(len(self.basis)):
            self.basis[k] = vector / length
            vector = times(self.basis[k])
            projected[k, k] = self.basis[k] @ vector
            if k:
                projected[k, k - 1] = length
                vector -= length * self.basis[k - 1]
            vector -= self.basis.dtype.type(projected[k, k]) * self.basis[k]
            vector -= (self.basis[: k + 1] @ vector) @ self.basis[: k + 1]
            length = np.linalg.norm(vector)
            if not np.isfinite(length):
                return np.array([np.nan]), projected, False
            values, vectors = np.linalg.eigh(projected[: k + 1, : k + 1])
            scale = max(abs(values[-1]), TOLERANCE * abs(values[0]))
            exhausted = length <= 1e-6 * scale or k + 1 == len(vector)
            if exhausted or (k >= 3 and length * abs(vectors[-1, -1]) <= TOLERANCE * scale):
                return values, vectors, True
        return values, vectors, False
