"""The semidefinite program for a Lyapunov function of one window.

It maximises the margin t by which V is positive and falls by a given factor. The program is linear
in that factor, and t is positive above the best rate, so its floats need no repair to be a proof.
"""

import functools
from typing import NamedTuple

import numpy as np

from dynsys.checks.rates.loop import Loop
from dynsys.checks.rates.lyapunov import Lyapunov, unrolled
from dynsys.searches.conic import Cones, flattened, maximise_last, symmetric_units

RIDGE = 1e-9
SOFTENING = 1e-5  # keeps a change of basis finite where a form is singular
LEAST_MARGIN = 1e-13
NOISE = 1e-7  # in the solver's own margin


class Attempt(NamedTuple):
    rate: float
    margin: float
    slope: float  # of the margin, by the rate
    function: Lyapunov | None  # if it holds in floats
    unknowns: np.ndarray


class Frames(NamedTuple):
    """The coordinates in which V's floor and its fall are measured, and a unit for each ψ."""

    floor: np.ndarray
    fall: np.ndarray
    floor_units: np.ndarray
    fall_units: np.ndarray


class _Side(NamedTuple):
    """A quadratic form and each ψ's share, for each unknown."""

    forms: np.ndarray
    shares: np.ndarray

    def at(self, unknowns: np.ndarray) -> "_Side":
        return _Side(self.forms.T @ unknowns, unknowns @ self.shares)

    @property
    def least(self) -> float:
        return min(np.linalg.eigvalsh(self.forms)[0], self.shares.min(initial=1))


class Program:
    def __init__(
        self, loop: Loop, window: int, frames: Frames | None = None, *, is_plain: bool = False
    ) -> None:
        """A plain program asks V to be positive with no help from the class, which is quicker."""
        self.loop = loop
        self.window = window
        step, v = (matrix.astype(float) for matrix in loop.matrices)
        self.frames = frames or _first_frames(step, v, window)
        now, following, u, v = unrolled(step, v, window)
        frame = self.frames.floor
        size = len(frame)
        points = window * loop.form.calls
        inverse = np.linalg.inv(self.frames.fall)
        self.units = symmetric_units(size)
        self.floor_pairs = _pairs(0 if is_plain else points)
        self.fall_pairs = _pairs(len(u))
        counts = [len(self.units), points, len(self.floor_pairs[0]), len(self.fall_pairs[0]), 1]
        ends = np.cumsum(counts)
        self.parts = weights, values, floors, falls, _ = list(map(slice, ends - counts, ends))
        self.floor = _Side(np.zeros((ends[-1], size, size)), np.zeros((ends[-1], points)))
        self.floor.forms[weights] = self.units
        self.floor.shares[values] = np.eye(points)
        held = [rows[:points, :size] @ np.linalg.inv(frame) for rows in (u, v)]
        self.floor.forms[floors], self.floor.shares[floors] = _costs(self.floor_pairs, *held)

        def function(rows: np.ndarray, first: int) -> _Side:
            side = _Side(np.zeros((ends[-1], *inverse.shape)), np.zeros((ends[-1], len(u))))
            rows = frame @ rows @ inverse
            side.forms[weights] = rows.T @ self.units @ rows
            side.shares[values] = np.eye(points, len(u), first)
            return side

        # The fall is factor·kept + lost.
        self.kept = function(now, 0)
        self.lost = _Side(*(-part for part in function(following, loop.form.calls)))
        costs = _costs(self.fall_pairs, u @ inverse, v @ inverse)
        self.lost.forms[falls], self.lost.shares[falls] = costs
        self.floor.shares[:] /= self.frames.floor_units
        for side in (self.kept, self.lost):
            side.shares[:] /= self.frames.fall_units
        self._lay_out()
        self.work = 0  # the entries of its matrix, for each attempt so far

    def _lay_out(self) -> None:
        from scipy import sparse

        signs = np.eye(len(self.floor.forms))[self.parts[2].start : -1]
        total = np.trace(self.floor.forms, axis1=1, axis2=2) + self.floor.shares.sum(axis=1)
        sides = (self.floor, self.lost)
        constant = -np.vstack(
            [
                -total,
                signs,
                *(side.shares.T for side in sides),
                *(flattened(side.forms).T for side in sides),
            ]
        )
        sizes = [side.forms.shape[1] for side in sides]
        shares = sum(side.shares.shape[1] for side in sides)
        margins = [np.ones(shares), *(flattened(np.eye(size)) for size in sizes)]
        constant[1 + len(signs) :, -1] = np.concatenate(margins)
        self.cones = Cones(1, len(signs) + shares, sizes)
        self.varying = np.zeros_like(constant)
        last_share = 1 + self.cones.nonnegatives
        self.varying[last_share - self.kept.shares.shape[1] : last_share] = -self.kept.shares.T
        self.varying[-len(margins[-1]) :] = -flattened(self.kept.forms).T
        self.bounds = np.eye(1, len(constant))[0]
        # Each attempt only fills in the entries that are not 0.
        columns, rows = np.nonzero(((constant != 0) | (self.varying != 0)).T)
        self.entries = constant[rows, columns], self.varying[rows, columns]
        firsts = np.searchsorted(columns, np.arange(len(total) + 1))
        self.matrix = sparse.csc_matrix((self.entries[0], rows, firsts), constant.shape)

    def attempt(self, rate: float) -> Attempt:
        power = 2 * self.loop.period
        self.matrix.data = self.entries[0] + rate**power * self.entries[1]
        self.work += self.varying.size
        unknowns, duals, _ = maximise_last(
            self.matrix, self.bounds, self.cones, is_well_scaled=True
        )
        if not np.isfinite(unknowns).all():
            return Attempt(rate, np.nan, np.nan, None, unknowns)
        slope = -duals @ self.varying @ unknowns * power * rate ** (power - 1)
        multipliers = slice(self.parts[2].start, -1)
        unknowns[multipliers] = unknowns[multipliers].clip(min=0)
        holds = unknowns[-1] > -NOISE and all(
            side.least > LEAST_MARGIN for side in self._sides(rate, unknowns)
        )
        function = self._function(rate, unknowns) if holds else None
        return Attempt(rate, unknowns[-1], slope, function, unknowns)

    def _sides(self, rate: float, unknowns: np.ndarray) -> tuple[_Side, _Side]:
        factor = rate ** (2 * self.loop.period)
        parts = zip(self.kept.at(unknowns), self.lost.at(unknowns))
        return self.floor.at(unknowns), _Side(*(factor * kept + lost for kept, lost in parts))

    def _function(self, rate: float, unknowns: np.ndarray) -> Lyapunov:
        weights, values, floors, falls, _ = (unknowns[part] for part in self.parts)
        counts = (len(values), len(values) + self.loop.form.calls)
        floor, fall = (np.zeros((count + 1, count)) for count in counts)
        floor[self.floor_pairs] = floors
        fall[self.fall_pairs] = falls
        weight = self.units.T @ weights
        return Lyapunov(rate, self.frames.floor, weight, values, floor, fall)

    def balanced(self, attempt: Attempt) -> "Program":
        """The same in coordinates in which that attempt's two sides are of order 1."""
        floor, fall = self._sides(attempt.rate, attempt.unknowns)
        frames = Frames(
            _root(floor.forms) @ self.frames.floor,
            _root(fall.forms) @ self.frames.fall,
            (abs(floor.shares) + SOFTENING) * self.frames.floor_units,
            (abs(fall.shares) + SOFTENING) * self.frames.fall_units,
        )
        return Program(self.loop, self.window, frames)


def _root(form: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(form)
    return np.sqrt(abs(values) + SOFTENING)[:, None] * vectors.T


@functools.cache
def _pairs(points: int) -> tuple[np.ndarray, np.ndarray]:
    """Each (i, j) of a multiplier. None has the minimiser as j, since that only says ψ_i ≥ 0."""
    i, j = np.nonzero(~np.eye(points + 1, points, dtype=bool))
    return i, j


def _costs(pairs: tuple[np.ndarray, np.ndarray], u: np.ndarray, v: np.ndarray) -> _Side:
    """−Q_ij for each pair."""
    i, j = pairs
    v = np.vstack([v, np.zeros(v.shape[1])])
    values = np.eye(len(v), len(u))
    products = u[j, :, None] * (v[i] - v[j])[:, None, :]
    return _Side((products + products.transpose(0, 2, 1)) / 2, values[j] - values[i])


def _first_frames(step: np.ndarray, v: np.ndarray, window: int) -> Frames:
    """With z in the basis that makes its variance the identity, if u is white noise."""
    size = len(step)
    matrix, push = step[:, :size], step[:, size:]
    # States that differ widely in their units are first brought to one size.
    reached = [abs(push).max(axis=1)]
    for _ in range(size):
        reached.append(np.maximum(reached[-1], (abs(matrix) * reached[-1]).max(axis=1)))
    scales = np.where(reached[0] > 0, reached[0], reached[-1])
    scales = np.where(scales > 0, scales, scales.max())
    matrix = matrix * scales / scales[:, None]
    push = push / scales[:, None]
    equations = np.eye(size**2) - np.kron(matrix, matrix)
    variance = np.linalg.solve(equations, (push @ push.T).ravel()).reshape(size, size)
    seen = v[:, :size] * scales
    variance /= np.trace(seen @ variance @ seen.T) / len(v) or 1
    spreads = np.sqrt(np.where(variance.diagonal() > 0, variance.diagonal(), variance.max() or 1))
    values, vectors = np.linalg.eigh(variance / spreads / spreads[:, None])
    whitening = vectors.T / np.sqrt(abs(values) + RIDGE)[:, None] / (spreads * scales)
    points = window * len(v)
    fall = np.eye(size + points + len(v))
    fall[:size, :size] = whitening
    return Frames(fall[: -len(v), : -len(v)], fall, np.ones(points), np.ones(points + len(v)))
