"""Points where the map has the most orbits, whether or not they attract.

Each walker of a population leaves offspring in proportion to how much its step stretches. So the
population stays on a chaotic set that a run would leave, and shuns the folds, where boxes fail.
"""

from typing import NamedTuple

import numpy as np

from dynsys.searches.horseshoes.dynamics import Dynamics, frames_of, orthonormal, units_of

SETTLING = 100  # steps before any is kept
KEPT = 140
FUTURE = 10  # steps that a walker's line must go on for its stable directions to be known
FORESIGHT = 6  # steps; a walker on its way out stretches most, and would crowd out the rest
NEUTRAL = 0.1  # a direction is unstable if it grows at more than this share of the fastest rate
FARTHEST = 3  # walkers are lost this many times the run's range away from it


class Sample(NamedTuple):
    points: np.ndarray
    past: np.ndarray  # as `frames_of` takes them
    future: np.ndarray
    steps: np.ndarray  # rows of (a point, the next)
    units: np.ndarray
    unstable: int
    jitter: float

    def frames(self, chosen: np.ndarray) -> np.ndarray:
        return frames_of(self.past[chosen], self.future[chosen], self.unstable, self.units)


class _Generation(NamedTuple):
    points: np.ndarray
    past: np.ndarray
    slopes: np.ndarray
    parents: np.ndarray  # of each walker of the next generation


def sample(dynamics: Dynamics, run: np.ndarray, walkers: int, jitter: float) -> Sample | None:
    """From walkers that start on a run and around it. None if they are lost, or do not stretch.

    `jitter` parts the offspring of one walker, and is a share of the population's range.
    """
    random = np.random.default_rng(0)
    size = dynamics.size
    low, high = run.min(axis=0), run.max(axis=0)
    reach = FARTHEST * np.maximum(high - low, abs(run).max(axis=0))
    points = run[random.integers(len(run) // 2, len(run), walkers)]
    points[::2] = random.uniform(low, high, points[::2].shape)
    points[::4] += random.uniform(-reach, reach, points[::4].shape) / 2
    past = np.broadcast_to(orthonormal(random.normal(size=(size, size)))[0], (walkers, size, size))
    growth = np.zeros(size)
    generations = []
    for step in range(SETTLING + KEPT):
        if step < SETTLING - FUTURE and step % FUTURE == 0:
            units = units_of(points)
        images, slopes = dynamics.linearised(points, units)
        ahead = images
        for _ in range(FORESIGHT):
            ahead = dynamics.step(ahead)
        is_alive = (abs(np.array([images, ahead]) - (low + high) / 2) <= reach).all(axis=(0, 2))
        is_alive &= (abs(slopes) < 1e100).all(axis=(1, 2))
        if not is_alive.any():
            return None
        slopes[~is_alive] = 0
        following, stretches = orthonormal(slopes @ past)
        parents = _parents(np.exp(stretches[:, 0]) * is_alive, random)
        if step >= SETTLING:
            generations.append(_Generation(points, past, slopes, parents))
            growth += stretches[parents].mean(axis=0)
        points, past = images[parents], following[parents]
        points += jitter * np.minimum(abs(points), units) * random.normal(size=points.shape)
    if growth[0] <= 0:
        return None
    unstable = int((growth > NEUTRAL * growth[0]).sum())
    return Sample(*_with_futures(generations), units, unstable, jitter)


def _parents(fitness: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Evenly spaced draws, which lose fewer lines than independent ones do."""
    totals = np.cumsum(fitness)
    draws = (np.arange(len(fitness)) + random.uniform(0.01, 0.99)) / len(fitness)
    return np.searchsorted(totals, draws * totals[-1])


def _with_futures(
    generations: list[_Generation],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Go back through the generations, along the longest line from each walker."""
    walkers = len(generations[0].points)
    future = generations[-1].past
    life = np.zeros(walkers, int)
    numbers = np.full(walkers, -1)
    total = 0
    kept = []
    for points, past, slopes, parents in reversed(generations):
        order = np.lexsort((-life, parents))
        heirs = order[np.diff(parents[order], prepend=-1) > 0]
        fertile = parents[heirs]
        carried = orthonormal(slopes[fertile].mT @ future[heirs])[0]
        future = past.copy()
        future[fertile] = carried
        lives = life[heirs] + 1
        life = np.zeros(walkers, int)
        life[fertile] = lives
        chosen = np.flatnonzero(life >= FUTURE)
        children = numbers
        numbers = np.full(walkers, -1)
        numbers[chosen] = total + np.arange(len(chosen))
        total += len(chosen)
        steps = np.column_stack([numbers[parents], children])[children >= 0]
        kept.append((points[chosen], past[chosen], future[chosen], steps))
    points, past, future, steps = map(np.concatenate, zip(*kept))
    return points, past, future, steps
