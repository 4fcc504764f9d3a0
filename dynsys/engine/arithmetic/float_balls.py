"""Matrices of balls with float64 midpoints, which multiply at the speed of BLAS.

In any order of summation, a dot product of n terms errs by less than (n + 2)·ULP times that of
their magnitudes, apart from underflow. Every radius is at least TINY, which covers that. After an
overflow a radius is infinite or NaN, and no test passes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from flint import arb

ULP = 2.0**-52
TINY = 2.0**-960


def _above(computed: np.ndarray, operations: int) -> np.ndarray:
    """A bound on sums and products of numbers ≥ 0 that went through this many roundings."""
    return computed * (1 + (operations + 4) * ULP) + TINY


@dataclass(frozen=True)
class FloatBalls:
    """Its operators are those of Arb's matrices, so `*` is the matrix product."""

    middle: np.ndarray
    radius: np.ndarray

    @staticmethod
    def exactly(values: np.ndarray) -> "FloatBalls":
        return FloatBalls(values, np.full(values.shape, TINY))

    @staticmethod
    def nearest(values: np.ndarray) -> "FloatBalls":
        """Around all the numbers that round to these."""
        return FloatBalls(values, _above(ULP * abs(values), 1))

    @staticmethod
    def around(balls: Sequence[arb]) -> "FloatBalls":
        """A column that holds these."""
        middle = np.array(list(map(float, balls)))[:, None]
        radius = np.array([float(ball.rad()) for ball in balls])[:, None]
        return FloatBalls(middle, _above(radius + ULP * abs(middle), 3))

    def gathered(self, places: np.ndarray) -> "FloatBalls":
        """The matrix whose entries are at these places in a column."""
        return FloatBalls(self.middle.take(places), self.radius.take(places))

    def entries(self) -> list[arb]:
        return list(map(arb, self.middle.ravel().tolist(), self.radius.ravel().tolist()))

    def transpose(self) -> "FloatBalls":
        return FloatBalls(self.middle.T, self.radius.T)

    def __sub__(self, other: "FloatBalls") -> "FloatBalls":
        middle = self.middle - other.middle
        return FloatBalls(middle, _above(self.radius + other.radius + ULP * abs(middle), 3))

    def __mul__(self, other: "FloatBalls") -> "FloatBalls":
        terms = len(other.middle)
        size = abs(other.middle)
        blur = other.radius + (terms + 2) * ULP * size
        radius = abs(self.middle) @ blur + self.radius @ (size + other.radius)
        middle = self.middle @ other.middle
        return FloatBalls(middle, np.where(np.isfinite(middle), _above(radius, terms + 4), np.inf))

    def definiteness(self) -> bool | None:
        """Whether every symmetric A in it is positive definite, or none is; None if not shown.

        The first follows from an X with ‖XAXᵀ − I‖ < 1, the second from a z with zᵀAz < 0.
        """
        from scipy.linalg import lapack

        size = len(self.middle)
        factor, failure = lapack.dpotrf(self.middle, lower=True)
        if failure:
            for column in map(FloatBalls.exactly, _negative_directions(self.middle, failure - 1)):
                (value,) = (column.transpose() * self * column).entries()
                if value < 0:
                    return False
            return None
        frame = FloatBalls.exactly(lapack.dtrtri(factor, lower=True)[0])
        error = frame * self * frame.transpose() - FloatBalls.exactly(np.eye(size))
        rows = (abs(error.middle) + error.radius).sum(axis=1)
        return True if (_above(rows, size + 1) < 1).all() else None


def _negative_directions(matrix: np.ndarray, last: int) -> Iterator[np.ndarray]:
    """The column whose value is the pivot at which Cholesky's factorisation failed.

    That pivot may be just 0, so the eigenvector of the least eigenvalue follows.
    """
    from scipy.linalg import lapack

    column = np.zeros((len(matrix), 1))
    column[last] = 1
    if last:
        column[:last, 0] = -lapack.dposv(matrix[:last, :last], matrix[:last, last])[1]
    yield column
    if np.isfinite(matrix).all():
        yield np.linalg.eigh(matrix).eigenvectors[:, :1]
