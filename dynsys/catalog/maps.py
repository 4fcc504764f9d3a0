"""Classic maps, whose behaviour is well known."""

import numpy as np

from dynsys.catalog.parts import Count, Vector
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


@discrete_map(x=lambda sites: np.round(0.1 + 0.8 * (np.arange(sites) ** 2 * 0.618034 % 1), 6))
def coupled_logistic(
    x: Vector, *, r: float = 3.9, coupling: float = 0.1, sites: Count = 16
) -> Vector:
    """A ring of logistic maps f: each site takes the share `coupling` from its neighbours' f."""
    f = r * x * (1 - x)
    return (1 - coupling) * f + coupling * (np.roll(f, 1) + np.roll(f, -1)) / 2


@discrete_map(x=lambda delay: np.full(delay + 1, 1.2))
def mackey_glass(
    x: Vector, *, gain: float = 0.2, removal: float = 0.1, delay: Count = 17
) -> Vector:
    """Mackey and Glass's delay equation in steps of 1: x[k] is the value k steps ago.

    The new value is (1 − removal)x[0] + gain·y/(1 + y¹⁰), where y = x[delay].
    """
    late = x[delay]
    return np.append((1 - removal) * x[0] + gain * late / (1 + late**10), x[:-1])
