"""The weight of a fixed linear map, from the Lyapunov equation P − AᵀPA = I."""

import numpy as np

from dynsys.checks.linear import LARGEST_EXACT, Linear
from dynsys.engine.arithmetic.matrices import identity, solve_lyapunov


def solve(linear: Linear) -> tuple[str, np.ndarray | None]:
    """The verdict, and P if it is "proved"."""
    from scipy.linalg import solve_discrete_lyapunov

    size = len(linear.matrix)
    if linear.rational and size <= LARGEST_EXACT:
        if not linear.is_stable():
            return "refuted", None
        weight = solve_lyapunov(linear.matrix, identity(size))
        assert weight is not None
        if abs(weight).max() > 1e300:
            return "unknown", None
        weight = weight.astype(float)
    else:
        is_huge = abs(linear.floats).max() > 1e150
        if is_huge or abs(np.linalg.eigvals(linear.floats)).max() > 1 - 1e-13:
            return "refuted" if linear.is_stable() is False else "unknown", None
        weight = solve_discrete_lyapunov(linear.floats.T, np.eye(size))
        weight = (weight + weight.T) / 2
    return ("proved", weight) if linear.holds(weight) else ("unknown", None)
