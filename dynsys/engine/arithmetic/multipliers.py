"""The multipliers of a cycle, and what they say of its stability."""

from typing import Any

import numpy as np
from flint import acb_mat

MARGINAL = 1e-12  # a multiplier this close to the unit circle is on it


def eigenvalues(matrix: Any) -> np.ndarray:
    """By decreasing modulus. Small matrices keep their digits, which tiny multipliers need."""
    if matrix.nrows() > 12:
        values = np.linalg.eigvals(np.nan_to_num(np.array(matrix.tolist(), float))).astype(complex)
    else:
        values = np.array(
            [complex(value) for value in acb_mat(matrix.mid()).eig(algorithm="approx")]
        )
        values.imag[abs(values.imag) < 1e-15 * abs(values) + 1e-35] = 0
    return by_modulus(values)


def by_modulus(values: np.ndarray) -> np.ndarray:
    modulus = abs(values).astype(np.float32) if np.all(abs(values) < 1e38) else abs(values)
    keys = (-values.real, -values.imag, -abs(values) * (values.imag == 0), -modulus)
    return values[np.lexsort(keys)]


def stability_of(multipliers: np.ndarray) -> str:
    """What a cycle's multipliers say of its stability, in floating point.

    Args:
        multipliers: The eigenvalues of the Jacobian over one period.

    Returns:
        attracting, saddle, repelling, marginal (the greatest modulus is within 1e-12 of 1), or
        unknown (one is NaN).

    Examples:
        >>> from dynsys.toolkit import stability_of
        >>> stability_of(np.array([-1.9, 0.2])), stability_of(np.array([0.5j, -0.5j]))
        ('saddle', 'attracting')
    """
    moduli = abs(multipliers)
    if np.isnan(moduli).any():
        return "unknown"
    if moduli.max() > 1 + MARGINAL:
        return "repelling" if moduli.min() > 1 else "saddle"
    return "attracting" if moduli.max() < 1 - MARGINAL else "marginal"
