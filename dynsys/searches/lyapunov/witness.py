"""The other side: a periodic admissible sequence of w whose product is unstable."""

import numpy as np

from dynsys.checks.admissible import Admissible
from dynsys.engine.arithmetic.spectral_radius import spectral_radius
from dynsys.engine.frozen.frozen_map import evaluate

LONGEST_RAMP = 80
LONGEST_PLATEAU = 6
SLACK = 1 + 1e-13  # keeps a rounded sequence admissible


def find_witness(problem: Admissible) -> np.ndarray | None:
    """The lowest unstable sequence found that rises as fast as it may, stays a while, and drops."""
    top = float(problem.top)
    levels = top * np.concatenate([np.geomspace(1e-3, 0.05, 100), np.linspace(0.05, 1, 1500)[1:-1]])
    growth = _growth(problem, levels)
    unstable = np.flatnonzero((growth > 1 + 1e-9).any(axis=(0, 1)))
    if not len(unstable):
        return None
    for _ in range(4):
        first = unstable[0]
        levels = np.linspace(levels[max(first - 1, 0)], levels[first], 200)
        growth = _growth(problem, levels)
        unstable = np.flatnonzero((growth > 1 + 1e-9).any(axis=(0, 1)))
    ramp, plateau = np.argwhere(growth[..., unstable[0]] > 1 + 1e-9)[0]
    sequence = [levels[unstable[0]]] * (plateau + 1)
    for _ in range(ramp):
        sequence.insert(0, _before(problem, sequence[0]))
    return np.array(sequence) if problem.is_refuted_by(np.array(sequence)) else None


def _before(problem: Admissible, w: np.ndarray) -> np.ndarray:
    return np.clip(problem.lowest_before(w, float) * SLACK, 1e-9 * w, w)


def _growth(problem: Admissible, levels: np.ndarray) -> np.ndarray:
    """The spectral radius of each product, by (steps of the ramp, extra steps on top, level)."""
    on_top = evaluate(problem.frozen.matrix, levels)
    product = np.array([np.linalg.matrix_power(on_top, k + 1) for k in range(LONGEST_PLATEAU)])
    radii = []
    w = levels
    for _ in range(LONGEST_RAMP):
        radii.append(spectral_radius(product))
        w = _before(problem, w)
        product = product @ evaluate(problem.frozen.matrix, w)
    return np.array(radii)
