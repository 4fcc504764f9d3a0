"""A few long loops of tiny boxes, which leave one cycle and come back to it.

They prove little entropy. But each is solved for as an orbit, so they work where the map stretches
too unevenly for a net, as it does in bursts.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import brentq

from dynsys.checks.horseshoes.covering import Boxes, covers
from dynsys.progress import Budget
from dynsys.searches.horseshoes.dynamics import Dynamics, frames_of, orthonormal, solution, units_of
from dynsys.searches.horseshoes.radii import Graph, Needs

RUNS = 256
SETTLING = 500
STEPS = 2000
LONGEST_CYCLE = 200
CYCLES = 80  # close returns that are refined
ATTEMPTS = 40  # at a loop, for each cycle
WANTED = 12  # loops
DEPARTURE = 5  # an excursion goes this many times as far from the cycle as its ends are
LONGEST_LOOP = 6000
NEWTON_STEPS = 25
LONGEST_MOVE = 0.1  # of one such step, in the run's units
CLOSURE = 1e-8  # by which the laps at each end of a loop shrink its distance from the cycle
LEAST_RATE = 0.05  # of growth or decay in one lap, below which a direction counts as neutral
OVERHEAD = 300  # of a call, in points


class _Cycle(NamedTuple):
    points: np.ndarray
    rates: np.ndarray  # logarithms of its multipliers' sizes

    @property
    def unstable(self) -> int:
        return int((self.rates > 0).sum())

    def laps(self, shrinking: float, sign: int = 0) -> np.ndarray:
        """Enough to shrink an error by this factor, in the directions whose rates have the sign."""
        slowest = abs(self.rates[sign * self.rates >= 0]).min(initial=np.inf)
        return np.tile(self.points, (max(1, int(np.ceil(-np.log(shrinking) / slowest))), 1))

    @property
    def padding(self) -> int:
        return len(self.laps(CLOSURE, 1)) + len(self.laps(CLOSURE, -1))


def loops(dynamics: Dynamics, run: np.ndarray, budget: Budget) -> Graph | None:
    """The first bunch that is found. `budget` counts the points of Newton's steps."""
    runs = _runs_near(dynamics, run)
    if not runs.size:
        return None
    search = _Search(dynamics, runs, budget)
    for cycle in sorted(search.cycles(), key=lambda cycle: cycle.padding):
        if budget.is_spent:
            break
        if graph := search.bunch(cycle):
            return graph
    return None


def _runs_near(dynamics: Dynamics, run: np.ndarray) -> np.ndarray:
    """On (run, step, entry), without those that are lost."""
    random = np.random.default_rng(0)
    points = run[random.integers(len(run) // 2, len(run), RUNS)]
    points = points * (1 + 1e-6 * random.normal(size=points.shape))
    rows = [points := dynamics.step(points) for _ in range(SETTLING + STEPS)]
    runs = np.stack(rows[SETTLING:], axis=1)
    return runs[(abs(runs) < 1e100).all(axis=(1, 2))]


class _Search:
    def __init__(self, dynamics: Dynamics, runs: np.ndarray, budget: Budget) -> None:
        self.dynamics = dynamics
        self.runs = runs
        self.budget = budget
        self.units = units_of(runs[:, ::10].reshape(-1, dynamics.size))

    def distance(self, points: np.ndarray, others: np.ndarray) -> np.ndarray:
        gaps = (points - others) / self.units
        return np.sqrt(np.einsum("...i,...i", gaps, gaps))

    def cycles(self) -> Iterator[_Cycle]:
        """Hyperbolic ones that do not attract, from the closest return after each lag."""
        some = self.runs[: RUNS // 4]
        returns = []
        for lag in range(1, LONGEST_CYCLE + 1):
            gaps = self.distance(some[:, lag:], some[:, :-lag])
            which, start = np.unravel_index(gaps.argmin(), gaps.shape)
            returns.append((gaps.min() * lag, some[which, start : start + lag]))
        seen: list[np.ndarray] = []
        for _, guess in sorted(returns, key=lambda each: each[0])[:CYCLES]:
            points = self.closed(guess)
            if points is None or any(self.distance(points, old).min() < 1e-7 for old in seen):
                continue
            seen.append(points[0])
            period = 1 + np.append(self.distance(points[1:], points[0]) < 1e-7, True).argmax()
            rates = self._carried(self._slopes(points[:period]), 3)[1]
            if rates.max() > 0 and abs(rates).min() > LEAST_RATE:
                cycle = _Cycle(points[:period], rates)
                if cycle.padding < LONGEST_LOOP:
                    yield cycle

    def bunch(self, cycle: _Cycle) -> Graph | None:
        """The cycle and some of its loops, if they cover each other."""
        cycle, excursions = self._excursions(cycle)
        leaving, arriving = cycle.laps(CLOSURE, 1), cycle.laps(CLOSURE, -1)
        found = [self._framed(cycle.laps(1e-3), cycle.unstable)]
        graph = None
        for excursion in excursions:
            loop = self.closed(np.concatenate([leaving, excursion, arriving]))
            if loop is None or self.distance(loop[0], cycle.points[0]) > 100 * CLOSURE:
                continue
            farthest = loop[self.distance(loop[:, None], cycle.points).min(axis=1).argmax()]
            if any(self.distance(old.centre, farthest).min() < 1e-6 for old in found):
                continue  # it has fallen onto the cycle, or onto another loop
            boxes = self._framed(loop, cycle.unstable)
            joined = _joined([*found, boxes])
            self.budget.spend(4 * self.dynamics.cost * len(joined.edges))
            if larger := _fitted(self.dynamics, joined):
                graph = larger
                found.append(boxes)
            if len(found) > WANTED:
                break
        return graph

    def _excursions(self, cycle: _Cycle) -> tuple[_Cycle, list[np.ndarray]]:
        """The cycle from its best visited point, and stretches of the runs between close visits."""
        period = len(cycle.points)
        phases = range(0, period, -(-period // 4))
        self.budget.spend(len(phases) * self.runs.size / 500)
        choices = []
        for phase in phases:
            gaps = self.distance(self.runs, cycle.points[phase])
            closest = np.sort(np.argpartition(gaps.ravel(), 4 * RUNS)[: 4 * RUNS])
            which, step = np.divmod(closest, STEPS)
            lengths = np.diff(step)
            ends = np.maximum(gaps.flat[closest[1:]], gaps.flat[closest[:-1]])
            scores = ends * np.sqrt(abs(lengths))
            best = [
                k
                for k in np.argsort(scores)
                if which[k] == which[k + 1]
                and gaps[which[k], step[k] : step[k + 1] : period].max() > DEPARTURE * ends[k]
            ][:ATTEMPTS]
            stretches = [self.runs[which[k], step[k] : step[k + 1]] for k in best]
            choices.append((scores[best[-1]] if best else np.inf, phase, stretches))
        _, phase, stretches = min(choices, key=lambda choice: choice[0])
        return cycle._replace(points=np.roll(cycle.points, -phase, axis=0)), stretches

    def closed(self, points: np.ndarray) -> np.ndarray | None:
        """The periodic orbit near these points, by Newton's method on all of them at once."""
        count, size = points.shape
        following = np.roll(np.arange(count), -1)
        shift = sparse.kron(sparse.eye_array(count).tocsr()[following], np.eye(size), "csr")
        for _ in range(NEWTON_STEPS):
            if self.budget.is_spent:
                break
            self.budget.spend(self.dynamics.cost * (count + OVERHEAD))
            images, slopes = self.dynamics.linearised(points, self.units)
            if not (np.isfinite(images).all() and np.isfinite(slopes).all()):
                break
            blocks = sparse.bsr_array((slopes, np.arange(count), np.arange(count + 1)))
            move = solution(shift - blocks, (images - points[following]) / self.units)
            length = abs(move).max()
            points = points + move * self.units * min(1, LONGEST_MOVE / length)
            if length < 1e-9:
                return points
        return None

    def _slopes(self, points: np.ndarray) -> np.ndarray:
        return self.dynamics.linearised(points, self.units)[1]

    def _carried(self, slopes: np.ndarray, laps: int) -> tuple[np.ndarray, np.ndarray]:
        """The orthonormal frame before each matrix in the last lap, and that lap's growth."""
        frame = orthonormal(np.random.default_rng(0).normal(size=slopes.shape[1:]))[0]
        frames = np.empty_like(slopes)
        growth = np.empty(slopes.shape[:2])
        total = max(int(laps * len(slopes)), 100)
        self.budget.spend(5 * total)
        for step in np.arange(-total, 0) % len(slopes):
            frames[step] = frame
            frame, growth[step] = orthonormal(slopes[step] @ frame)
        return frames, growth.sum(axis=0)

    def _framed(self, points: np.ndarray, unstable: int) -> Boxes:
        slopes = self._slopes(points)
        past = self._carried(slopes, 2)[0]
        future = np.roll(self._carried(slopes[::-1].mT, 2)[0][::-1], 1, axis=0)
        frame = frames_of(past, future, unstable, self.units)
        return Boxes(points, frame, np.zeros_like(points), unstable)


def _joined(orbits: list[Boxes]) -> Graph:
    """Closed orbits, all through the first one's first box, with the chances of most entropy."""
    lengths = np.array([len(orbit.centre) for orbit in orbits])
    entropy = brentq(lambda rate: np.exp(-rate * lengths).sum() - 1, 0, 10)
    parts = [[part[:1] for part in orbits[0][:3]]]
    edges = []
    shares = []
    count = 1
    for orbit, length in zip(orbits, lengths):
        parts.append([part[1:] for part in orbit[:3]])
        path = np.concatenate([[0], count + np.arange(length - 1), [0]])
        edges.append(np.column_stack([path[:-1], path[1:]]))
        shares.append(np.full(length, np.exp(-entropy * length)))
        count += length - 1
    centre, frame, radius = map(np.concatenate, zip(*parts))
    order = np.argsort(np.concatenate(edges)[:, 0], kind="stable")
    boxes = Boxes(centre, frame, radius, orbits[0].unstable)
    return Graph(boxes, np.concatenate(edges)[order], np.concatenate(shares)[order])


def _fitted(dynamics: Dynamics, graph: Graph) -> Graph | None:
    """Radii that are the sum of their edges' needs, which is one linear system."""
    needs = Needs(dynamics, graph.boxes, graph.edges)
    radius = graph.boxes.radius
    size = dynamics.size
    matrix = sparse.eye_array(radius.size)
    for blocks, boxes in zip((needs.coupling, needs.back), graph.edges.T):
        columns = boxes[:, None, None] * size + np.arange(size)
        places = [part.ravel() for part in np.broadcast_arrays(needs.places[..., None], columns)]
        matrix = matrix - sparse.coo_array(((1 + 1e-5) * blocks.ravel(), places), matrix.shape)
    for _ in range(4):
        errors = np.bincount(needs.places.ravel(), (needs.gap + needs.of_bends(radius)).ravel())
        radius = solution(matrix, 1.5 * errors.reshape(radius.shape))
        if not (radius > 0).all():
            return None
        boxes = graph.boxes._replace(radius=radius)
        if covers(boxes, dynamics.on_boxes.images(boxes), graph.edges).all():
            return graph._replace(boxes=boxes)
        needs.measure_bends(radius)
    return None
