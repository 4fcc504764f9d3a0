"""Products of a loop's random matrices: their Lyapunov exponent, and the tail index.

With k(α) the factor by which E|z|^α grows in a step, the exponent is k′(0), and the tail index is
the positive root of k(α) = 1. A loop is split into the parts that feed back into themselves. A
part of one state has both in closed form, and one of two has them from a grid of directions. A
larger one has its exponent sampled, and no tail index, since samples miss what sets that.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dynsys.model.errors import NotApplicable
from dynsys.searches.noise.loop import Loop

EXACT, GRID, SAMPLED = METHODS = ("exact", "grid", "sampled")  # from the best to the worst
MOST_ON_GRID = 200  # batches, where a grid is used for many values of a parameter
MOST_FOR_TAIL = 1000  # and where it is used for one
HIGHEST_TAIL = 64  # index that is sought on a grid
COSTLIEST_DRAW = 30_000
LEAST_DECAY = 1e-11  # rounding can give an undamped loop an exponent nearly this far from 0
TINY = 1e-300


class Estimate(NamedTuple):
    value: float
    error: float = 0.0


def _parts(loop: Loop) -> list[np.ndarray] | None:
    """Each part's matrices by batch; None if there are too many to list."""
    from scipy.sparse.csgraph import connected_components

    if not loop.rows.can_list(loop.size**2):
        return None
    matrices = loop.listed.matrices
    count, labels = connected_components(matrices.any(axis=0), connection="strong")
    return [matrices[:, labels == k][:, :, labels == k] for k in range(count)]


def _is_fixed(part: np.ndarray) -> bool:
    return bool((part == part[0]).all())


def method_for(loop: Loop) -> str:
    """The way in which `exponent` would go about it."""
    if not loop.rows.vary:
        return EXACT
    if (parts := _parts(loop)) is None:
        return SAMPLED
    widths = [part.shape[1] for part in parts if not _is_fixed(part) and part.shape[1] > 1]
    if not widths:
        return EXACT
    return GRID if max(widths) == 2 and len(widths) * len(parts[0]) <= MOST_ON_GRID else SAMPLED


@np.errstate(all="ignore")
def exponent(loop: Loop, is_fine: bool = False) -> Estimate:
    """The growth of log|z| in a step, in almost every run."""
    if not loop.rows.vary or not np.isfinite(loop.mean).all():
        return Estimate(float(np.log(max(loop.radius, TINY))))
    if method_for(loop) == SAMPLED:
        return _sampled(loop, 2400 if is_fine else 400)
    chances = loop.rows.batches.chances
    found = [_exponent_of(part, chances, is_fine) for part in _parts(loop) or []]
    top = max(each.value for each in found)
    return Estimate(top, max(each.value + each.error for each in found) - top)


def _exponent_of(part: np.ndarray, chances: np.ndarray, is_fine: bool) -> Estimate:
    if _is_fixed(part):
        return Estimate(float(np.log(max(abs(np.linalg.eigvals(part[0])).max(), TINY))))
    if part.shape[1] == 1:
        return Estimate(float(chances @ np.log(np.maximum(abs(part[:, 0, 0]), TINY))))
    rounded = _rounded(part, chances)
    return _refined(lambda count: _Directions(rounded, chances, count).exponent(), is_fine)


def _refined(on_grid: Callable[[int], float], is_fine: bool) -> Estimate:
    """The value on the finest of three grids. Their differences stand for its error."""
    fine, middle, coarse = (on_grid((1024 if is_fine else 128) >> k) for k in range(3))
    return Estimate(fine, 2 * abs(fine - middle) + abs(middle - coarse) / 2 + 1e-12)


def _rounded(part: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """In units in which the cloud of runs is about round, so that an even grid suits it."""
    part = part * _balancing(part, chances)
    step = np.einsum("b,bij,bkl->ikjl", chances, part, part).reshape(4, 4)
    growth = abs(np.linalg.eigvals(step)).max()
    if not 0 < growth < np.inf:
        return part
    cloud = np.linalg.solve(1.01 * np.eye(4) - step / growth, np.eye(2).ravel()).reshape(2, 2)
    sizes, axes = np.linalg.eigh(cloud)
    root = axes * np.sqrt(np.maximum(sizes, 1e-6 * sizes[1]))
    return np.linalg.inv(root) @ part @ root


def _balancing(part: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """The factors of a change of units that makes the two entries off the diagonal alike."""
    sizes = np.tensordot(chances, abs(part), 1)
    ratio = np.sqrt(sizes[1, 0] / sizes[0, 1])
    return np.array([[1, ratio], [1 / ratio, 1]])


class _Directions:
    """Where 2 × 2 matrices send each direction of a grid, and how much they stretch it."""

    def __init__(self, matrices: np.ndarray, chances: np.ndarray, count: int) -> None:
        shift = 0.381966  # keeps the grid off the axes and diagonals, which may be invariant
        angles = np.pi * (np.arange(count) + shift) / count
        across, up = np.moveaxis(matrices @ np.array([np.cos(angles), np.sin(angles)]), 1, 0)
        places = np.arctan2(up, across) / np.pi * count - shift
        below = np.floor(places)
        self.count = count
        self.logs = np.log(np.maximum(np.hypot(across, up), TINY))
        self.chances = chances
        self.weights = chances[:, None] * np.array([1 - (places - below), places - below])
        self.targets = np.array([below, below + 1]).astype(int) % count
        self.sources = np.broadcast_to(np.arange(count), self.targets.shape)

    def exponent(self) -> float:
        count = self.count
        places = (self.targets * count + self.sources).ravel()
        moves = np.bincount(places, self.weights.ravel(), count**2).reshape(count, count)
        # A slight leak to all directions makes the stationary law unique.
        law = np.linalg.solve((1 + 1e-11) * np.eye(count) - moves, np.ones(count))
        return float(self.chances @ self.logs @ law / law.sum())

    def log_growth(self, power: float) -> float:
        """log k(power)."""
        from scipy.sparse import csr_array
        from scipy.sparse.linalg import eigs

        peak = self.logs.max()
        entries = self.weights * np.exp(power * (self.logs - peak))
        moves = csr_array((entries.ravel(), (self.sources.ravel(), self.targets.ravel())))
        moves.resize(self.count, self.count)
        start = np.ones(self.count)
        (top,) = eigs(moves, 1, which="LR", v0=start, ncv=30, tol=1e-11, return_eigenvectors=False)
        return float(np.log(top.real) + power * peak)


def _sampled(loop: Loop, steps: int) -> Estimate:
    """From runs that share their batches with those at every other value of the parameter."""
    rows = loop.rows
    carry, push, look, chain = loop.rule
    size = rows.dimension
    if rows.drawing_cost > COSTLIEST_DRAW:
        raise NotApplicable("it would be sampled, and batches of this size take too long")
    runs = int(np.clip(20_000 // (rows.drawing_cost + 20 * loop.size), 8, 128))
    generator = np.random.default_rng(0)
    states = generator.normal(size=(runs, loop.size))
    gradients = np.zeros((runs, len(look)))
    logs = np.zeros((steps, runs))
    for step in range(steps):
        times = rows.draw(generator, runs)
        points = states @ look.T
        for start in range(0, len(look), size):
            own = slice(start, start + size)
            point = points[:, own] + gradients @ chain[own].T if start else points[:, own]
            gradients[:, own] = times(point)
        states = states @ carry.T + gradients @ push.T
        lengths = np.maximum(np.sqrt(np.einsum("ri,ri->r", states, states)), TINY)
        states /= lengths[:, None]
        logs[step] = np.log(lengths)
        if step == 40 and not (early := _averaged(logs[:40])).value < 0.1 + 3 * early.error:
            return early if np.isfinite(early.value) else Estimate(np.inf)
    return _averaged(logs)


def _averaged(logs: np.ndarray) -> Estimate:
    """The error allows for chance, and for directions that have not yet settled."""
    _, first, second = (third.mean(axis=0) for third in np.array_split(logs, 3))
    by_run = (first + second) / 2
    chance = 4 * by_run.std(ddof=1) / np.sqrt(len(by_run))
    settling = abs(first.mean() - second.mean()) / 2 + 1 / len(logs)
    return Estimate(float(by_run.mean()), float(chance + settling))


def tail_index(loop: Loop) -> Estimate:
    """It is infinite if every moment is finite."""
    if not loop.rows.vary:
        _require_decay(loop)
        return Estimate(np.inf)
    parts = _parts(loop)
    if parts is None:
        raise NotApplicable("it needs every batch listed, and one or two states that interact")
    parts = [part for part in parts if not _is_fixed(part)]
    widths = [part.shape[1] for part in parts]
    if max(widths, default=1) > 2:
        raise NotApplicable(f"it is computed where up to 2 states interact, and {max(widths)} do")
    chances = loop.rows.batches.chances
    if widths.count(2) * len(chances) > MOST_FOR_TAIL:
        raise NotApplicable(f"for two states it is computed from up to {MOST_FOR_TAIL:,} batches")
    _require_decay(loop)
    found = [_tail_of(part, chances) for part in parts]
    known = [each for each in found if not np.isnan(each.value)]
    least = min(known, default=Estimate(np.inf))
    if len(known) < len(found) and least.value > HIGHEST_TAIL:
        raise NotApplicable(f"it is above {HIGHEST_TAIL}, if it is finite")
    return least


def _require_decay(loop: Loop) -> None:
    value, error = exponent(loop, is_fine=True)
    if abs(value) <= error + LEAST_DECAY:
        raise NotApplicable("the Lyapunov exponent is too near 0 to tell if runs settle")
    if not value < 0:
        raise NotApplicable("here runs are not stable, so x has no law to settle into")


def _tail_of(part: np.ndarray, chances: np.ndarray) -> Estimate:
    from scipy.special import logsumexp

    if part.shape[1] == 1:
        logs = np.log(np.maximum(abs(part[:, 0, 0]), TINY))
        if logs.max() <= 0:
            return Estimate(np.inf)
        return Estimate(_root(lambda power: logsumexp(power * logs, b=chances), 1e18, 1e-14))
    rounded = _rounded(part, chances)

    def on_grid(count: int) -> float:
        return _root(_Directions(rounded, chances, count).log_growth, HIGHEST_TAIL, 1e-7)

    return _refined(on_grid, is_fine=True)


def _root(log_growth: Callable[[float], float], highest: float, tolerance: float) -> float:
    """Where a convex function that starts from 0 downward is 0 again; NaN if above `highest`."""
    from scipy.optimize import brentq

    low = high = 1.0
    while log_growth(high) < 0:
        low = high
        high *= 2
        if high > highest:
            return np.nan
    while low == high or log_growth(low) > 0:
        high = low
        low /= 2
        if low < tolerance**0.5:
            return 0.0
    return float(brentq(lambda power: log_growth(power) / power, low, high, xtol=tolerance))
