"""Classic maps, whose behaviour is well known."""

import numpy as np

from dynsys.model.definitions import discrete_map


@discrete_map(x=0.3)
def logistic(x: float, *, r: float = 3.9) -> float:
    """The logistic map: x ← rx(1 − x)."""
    return r * x * (1 - x)


@discrete_map(x=0.1, y=0.1)
def henon(x: float, y: float, *, a: float = 1.4, b: float = 0.3) -> tuple[float, float]:
    """Hénon's map: (x, y) ← (1 − ax² + y, bx)."""
    return 1 - a * x**2 + y, b * x


@discrete_map(x=0.1, p=0.1)
def standard(x: float, p: float, *, K: float = 1) -> tuple[float, float]:
    """Chirikov's standard map: p ← p + K sin x, then x ← x + p, both modulo 2π.

    x lies in [0, 2π) and p in [−π, π), so that the fixed point (π, 0) is not on a seam.
    """
    p = (p + K * np.sin(x) + np.pi) % (2 * np.pi) - np.pi
    return (x + p) % (2 * np.pi), p


@discrete_map(x=0.3, y=0.3)
def delayed_logistic(x: float, y: float, *, r: float = 2.1) -> tuple[float, float]:
    """The delayed logistic map: (x, y) ← (rx(1 − y), x)."""
    return r * x * (1 - y), x
