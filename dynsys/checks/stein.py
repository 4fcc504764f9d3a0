"""Whether a large matrix A is Schur stable, from a symmetric P with P − AᵀPA positive definite.

Then no eigenvalue is on the unit circle, and all are inside it exactly if P is positive definite.
"""

import numpy as np

from dynsys.engine.arithmetic.float_balls import FloatBalls


def proposed_weight(matrix: np.ndarray) -> np.ndarray:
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


def stability_by(weight: np.ndarray, matrix: FloatBalls) -> bool | None:
    """Whether every matrix in the balls is Schur stable, or none is; None if P does not show it."""
    if not np.isfinite(weight).all() or (weight != weight.T).any():
        return None
    exact = FloatBalls.exactly(weight)
    if not (exact - matrix.transpose() * exact * matrix).is_positive_definite():
        return None
    if (vector := _negative_direction(weight)) is None:
        return True if exact.is_positive_definite() else None
    column = FloatBalls.exactly(vector[:, None])
    (value,) = (column.transpose() * exact * column).entries()
    return False if value < 0 else None


def _negative_direction(weight: np.ndarray) -> np.ndarray | None:
    """The vector at which Cholesky's factorisation fails, if it does."""
    from scipy.linalg import lapack

    last = lapack.dpotrf(weight)[1] - 1
    if last < 0:
        return None
    vector = np.zeros(len(weight))
    vector[last] = 1
    if last:
        vector[:last] = -lapack.dposv(weight[:last, :last], weight[:last, last])[1]
    return vector


def stability(matrix: FloatBalls) -> bool | None:
    """The same, with a P of its own choice."""
    from scipy.linalg import lapack

    if not np.isfinite(matrix.middle).all():
        return None
    with np.errstate(all="ignore"):
        # States differ widely in size. These scales are powers of two, so they invert exactly.
        powers = np.frexp(lapack.dgebal(matrix.middle, scale=1)[3])[1]
        left, right = (FloatBalls.exactly(np.diag(np.ldexp(1.0, k))) for k in (-powers, powers))
        balanced = left * matrix * right
        return stability_by(proposed_weight(balanced.middle), balanced)
