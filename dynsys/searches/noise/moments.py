"""Second moments of a loop, without ever forming A⊗A.

They step by Σ ← ĀΣĀᵀ + inlet·E[ΔYΔᵀ]·inletᵀ, where Y = outlet·Σ·outletᵀ. Both terms keep Σ
positive, so Σ decays exactly when the mean does and the *gain* is below 1. That is the spectral
radius of the map from Y to the Y that its scatter would sustain.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dynsys.searches.noise.loop import Loop

Operator = Callable[[np.ndarray], np.ndarray]
LARGEST_DENSE = 10  # unknowns for which an operator is written out
WORST_CONDITION = 1e3  # of eigenvectors that are used; their errors grow as its square
MOST_DOUBLINGS = 60
NEGLIGIBLE = 1e-9  # a share of a push, which is taken for rounding


class Forcing(NamedTuple):
    """What each step adds, whatever the state."""

    noise: float  # times standard normals, to the gradients, which all get the same ones
    mean: np.ndarray  # to the state
    covariance: np.ndarray

    @staticmethod
    def of_gradients(noise: float, loop: Loop) -> "Forcing":
        return Forcing(noise, np.zeros(loop.size), np.zeros((loop.size, loop.size)))

    def through(self, matrix: np.ndarray) -> "Forcing":
        return Forcing(self.noise, matrix @ self.mean, matrix @ self.covariance @ matrix.T)


class Stationary(NamedTuple):
    """The law that a loop settles into."""

    mean: np.ndarray
    covariance: np.ndarray
    wanders: np.ndarray  # the entries whose variance grows for ever, and is left out of the above


def _sustained(matrix: np.ndarray, inlet: np.ndarray, outlet: np.ndarray) -> Operator:
    """From Q to outlet·Σ·outletᵀ, where Σ = AΣAᵀ + inlet·Q·inletᵀ and A is stable."""
    from scipy.linalg import matrix_balance

    matrix, (units, _) = matrix_balance(matrix, permute=False, separate=True)
    inlet = inlet / units[:, None]
    outlet = outlet * units
    values, vectors = np.linalg.eig(matrix)
    if np.linalg.cond(vectors, 1) < WORST_CONDITION * len(matrix):
        into = np.linalg.solve(vectors, inlet)
        out = outlet @ vectors
        sums = 1 / (1 - np.outer(values, values))
        return lambda push: (out @ (sums * (into @ push @ into.T)) @ out.T).real
    powers = [matrix]
    while abs(powers[-1]).max() > 1e-9 and len(powers) < MOST_DOUBLINGS:
        powers.append(powers[-1] @ powers[-1])

    def by_doubling(push: np.ndarray) -> np.ndarray:
        total = inlet @ push @ inlet.T
        for power in powers:
            total = total + power @ total @ power.T
        return outlet @ total @ outlet.T

    return by_doubling


class _Echo:
    """The map whose radius is the gain, on the upper triangle of Y."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.sustained = _sustained(loop.mean, loop.inlet, loop.outlet)
        self.width = len(loop.outlet)
        self.upper = np.triu_indices(self.width)
        self.unknowns = len(self.upper[0])

    def whole(self, triangle: np.ndarray) -> np.ndarray:
        moment = np.empty((self.width, self.width))
        moment[self.upper] = moment.T[self.upper] = triangle
        return moment

    def __call__(self, triangle: np.ndarray) -> np.ndarray:
        return self.sustained(self.loop.scatter(self.whole(triangle)))[self.upper]

    def matrix(self) -> np.ndarray:
        return np.column_stack([self(unit) for unit in np.eye(self.unknowns)])


def gain(loop: Loop, tolerance: float = 1e-13) -> float:
    """The share of the variance that the batches feed back, for a loop whose mean is stable."""
    from scipy.sparse.linalg import LinearOperator, eigs

    if not loop.rows.vary or not loop.size:
        return 0.0
    echo = _Echo(loop)
    if echo.unknowns <= LARGEST_DENSE:
        return float(abs(np.linalg.eigvals(echo.matrix())).max())
    # A positive definite start has a share of the top eigenvector, however the loop splits.
    start = np.eye(echo.width)[echo.upper]
    if not (scale := abs(echo(start)).max()):
        return 0.0
    shape = (echo.unknowns,) * 2
    scaled = LinearOperator(shape, lambda triangle: echo(triangle) / scale, dtype=float)
    (top,) = eigs(scaled, 1, which="LR", v0=start, ncv=10, tol=tolerance, return_eigenvectors=False)
    return float(top.real * scale)


def stationary(loop: Loop, forcing: Forcing) -> Stationary:
    """For a loop whose mean square is stable."""
    moving = loop.moving
    felt = forcing.through(loop.distance)
    mean = np.zeros(loop.size)
    mean[loop.kept] = _mean(moving, felt)
    covariance = _covariance(moving, _pushes(moving, mean[loop.kept], felt))
    if moving is loop:
        return Stationary(mean, covariance, np.zeros(loop.size, bool))
    # What the mean step conserves says which resting state a run keeps to, unless noise moves it.
    resting = loop.resting
    left = np.linalg.svd(loop.mean - np.eye(loop.size))[0][:, -resting.shape[1] :].T
    at_rest = resting @ np.linalg.solve(left @ resting, left)
    lift = (np.eye(loop.size) - at_rest)[:, loop.kept]
    covariance = lift @ covariance @ lift.T
    pushes = _pushes(loop, mean, forcing)
    pushes += loop.inlet @ loop.scatter(loop.outlet @ covariance @ loop.outlet.T) @ loop.inlet.T
    drift = ((at_rest @ pushes) * at_rest).sum(axis=1)
    return Stationary(mean, covariance, drift > NEGLIGIBLE * pushes.diagonal().max())


def _mean(loop: Loop, forcing: Forcing) -> np.ndarray:
    rows = loop.rows
    if loop.is_affine:
        (inputs,) = loop.steps(rows.mean[None]).inputs
        push = inputs @ np.tile(rows.offsets.mean(axis=0), loop.calls)
    else:
        offsets = np.tile(rows.batches.offsets, loop.calls)
        push = np.einsum("b,bij,bj->i", rows.batches.chances, loop.listed.inputs, offsets)
    return np.linalg.solve(np.eye(loop.size) - loop.mean, push + forcing.mean)


def _pushes(loop: Loop, mean: np.ndarray, forcing: Forcing) -> np.ndarray:
    """The covariance of one step from the mean state."""
    return forcing.covariance + _gradients_pushes(loop, mean, forcing.noise)


def _gradients_pushes(loop: Loop, mean: np.ndarray, size: float) -> np.ndarray:
    rows = loop.rows
    noise = size * np.tile(np.eye(rows.dimension), (loop.calls, 1))
    if loop.is_affine:
        (inputs,) = loop.steps(rows.mean[None]).inputs
        if not loop.rule.chain.any():
            points = (loop.rule.look @ mean).reshape(loop.calls, -1)
            gradients = points @ rows.hessians + rows.offsets[:, None]
        else:
            gradients = np.tile(rows.offsets, loop.calls)
        spread = _centred(gradients.reshape(rows.count, -1), abs(rows.offsets).max())
        return inputs @ (rows.share * spread.T @ spread / rows.count + noise @ noise.T) @ inputs.T
    chances, _, offsets = rows.batches
    matrices, inputs = loop.listed
    added = np.einsum("bij,bj->bi", inputs, np.tile(offsets, loop.calls))
    spread = _centred(matrices @ mean + added, abs(added).max(), chances)
    shaken = inputs @ noise
    return (spread.T * chances) @ spread + np.tensordot(chances, shaken @ shaken.mT, 1)


def _centred(values: np.ndarray, scale: float, chances: np.ndarray | None = None) -> np.ndarray:
    """Less their mean; 0 if only rounding parts them, as where all rows have one minimum."""
    spread = values - np.average(values, axis=0, weights=chances)
    return spread if abs(spread).max(initial=0) > 1e-12 * scale else 0 * spread


def _covariance(loop: Loop, pushes: np.ndarray) -> np.ndarray:
    from scipy.sparse.linalg import LinearOperator, gmres

    if not pushes.any():
        return pushes
    everything = np.eye(loop.size)
    sustained = _sustained(loop.mean, everything, everything)
    direct = sustained(pushes)
    if not loop.rows.vary:
        return direct
    echo = _Echo(loop)
    first = (loop.outlet @ direct @ loop.outlet.T)[echo.upper]
    rest = LinearOperator((echo.unknowns,) * 2, lambda y: y - echo(y), dtype=float)
    total, _ = gmres(rest, first, rtol=1e-13, restart=100, maxiter=5)
    return direct + sustained(loop.inlet @ loop.scatter(echo.whole(total)) @ loop.inlet.T)
