"""The spectral radius of small matrices, in floats or in symbols."""

from typing import Any

import numpy as np


def planar_radius(a: Any, b: Any, c: Any, d: Any) -> Any:
    """The spectral radius of [[a, b], [c, d]], for arrays or symbols."""
    gap = ((a - d) / 2) ** 2 + b * c
    return np.where(gap < 0, np.sqrt(a * d - b * c), abs(a + d) / 2 + np.sqrt(gap))


def spectral_radius(matrices: np.ndarray) -> np.ndarray:
    """The greatest modulus of an eigenvalue of each matrix; not finite where the matrix is not.

    Args:
        matrices: An array whose last two axes are the rows and the columns.

    Examples:
        >>> from dynsys.toolkit import spectral_radius
        >>> spectral_radius(np.array([[[0, -2], [2, 0]], [[0.5, 9], [0, 0.25]]])).tolist()
        [2.0, 0.5]
    """
    size = matrices.shape[-1]
    if size == 1:
        return abs(matrices[..., 0, 0])
    if size == 2:
        (a, b), (c, d) = np.moveaxis(matrices, (-2, -1), (0, 1))
        with np.errstate(all="ignore"):
            return planar_radius(a, b, c, d)
    finite = np.isfinite(matrices).all(axis=(-2, -1))
    radius = np.full(finite.shape, np.nan)
    radius[finite] = abs(np.linalg.eigvals(matrices[finite])).max(axis=-1)
    return radius
