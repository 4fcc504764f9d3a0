"""Whether a large matrix A is Schur stable, from a symmetric P with P − AᵀPA positive definite.

Then no eigenvalue is on the unit circle, and all are inside it exactly if P is positive definite.
"""

import numpy as np

from dynsys.engine.arithmetic.float_balls import FloatBalls


def _proposed_weight(matrix: np.ndarray) -> np.ndarray:
    """About the P with P − AᵀPA = I, by Cayley's transform. It is not finite if that fails."""
    from scipy.linalg import lapack, schur

    unit = np.eye(len(matrix))
    try:
        inverse = np.linalg.inv(matrix + unit)
        triangle, basis = schur(unit - 2 * inverse)
    except ValueError:
        return np.full(matrix.shape, np.nan)
    side = inverse @ basis
    solution, scale, _ = lapack.dtrsyl(triangle, triangle, -2 * side.T @ side, trana="T")
    weight = basis @ solution @ basis.T / scale
    return (weight + weight.T) / 2


@np.errstate(all="ignore")
def stability_by(weight: np.ndarray, matrix: FloatBalls) -> bool | None:
    """Whether every matrix in the balls is Schur stable, or none is; None if P does not show it."""
    if not np.isfinite(weight).all() or (weight != weight.T).any():
        return None
    exact = FloatBalls.exactly(weight)
    if not (exact - matrix.transpose() * exact * matrix).definiteness():
        return None
    return exact.definiteness()


@np.errstate(all="ignore")
def stability(matrix: FloatBalls) -> bool | None:
    """The same, with a P of its own choice."""
    from scipy.linalg import lapack

    if not np.isfinite(matrix.middle).all():
        return None
    # States differ widely in size. These scales are powers of two, so they invert exactly.
    powers = np.frexp(lapack.dgebal(matrix.middle, scale=1)[3])[1]
    left, right = (FloatBalls.exactly(np.diag(np.ldexp(1.0, k))) for k in (-powers, powers))
    balanced = left * matrix * right
    is_stable = stability_by(_proposed_weight(balanced.middle), balanced)
    if is_stable is not None or not np.isfinite(balanced.middle).all():
        return is_stable
    # No P exists if another eigenvalue is on the circle. But if a shrunken A is unstable, A is.
    radius = abs(np.linalg.eigvals(balanced.middle)).max()
    if not radius > 1:
        return None
    shrunken = FloatBalls.exactly(np.eye(len(powers)) * min(1, radius**-0.618)) * balanced
    return False if stability_by(_proposed_weight(shrunken.middle), shrunken) is False else None
