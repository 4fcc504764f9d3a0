"""Pseudo-arclength continuation of a curve of solutions, and locating events on it."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from dynsys.searches.continuation.equations import MOST_FOR_DETERMINANTS, Equations

FIRST_STEP = 1e-3
LONGEST_STEP = 0.04
SHORTEST_STEP = 1e-10
STRAIGHT = 0.99  # the least cosine between consecutive tangents
MOST_POINTS = 4000
SHRUNK = 1e-6
GROWN = 1e9
ON_CIRCLE = 1e-9  # a conservative map's multipliers stay this near to it
OUT_OF_BUDGET = "the budget was spent"


class Stop(Exception):
    """The curve ends here; the message says why."""


class Closed(Stop):
    """It has come back to its start, so there is no other end to follow."""


@dataclass(frozen=True)
class Point:
    equations: Equations
    u: np.ndarray
    tangent: np.ndarray

    @functools.cached_property
    def monodromy(self) -> np.ndarray:
        return self.equations.monodromy(self.u)

    @functools.cached_property
    def multipliers(self) -> np.ndarray:
        size = len(self.monodromy)
        self.equations.derivatives.budget.spend(size**2 / 600 + size**3 / 2e5)
        return np.linalg.eigvals(self.monodromy).astype(complex)

    @property
    def nodes(self) -> np.ndarray:
        return self.equations.nodes(self.u)


@dataclass(frozen=True)
class Follower:
    equations: Equations
    bounds: np.ndarray  # (low, high) for each free parameter
    endings: list[tuple[str, str]]  # what to say at each of those
    lower: np.ndarray  # of each entry of the state
    typical: np.ndarray  # its size where the first curve began

    def scale(self, u: np.ndarray) -> np.ndarray:
        """Steps are relative to a cycle's present size, which can change by orders of magnitude."""
        nodes = self.equations.nodes(u)
        vanishing = np.ptp(nodes, axis=0).max() > abs(nodes).max() / 2
        present = abs(nodes).max(axis=0)
        share = min(1, 1e-3 * (present / self.typical).max() ** 2) if vanishing else 0.3
        sizes = np.maximum(present, share * self.typical) * np.sqrt(nodes.size)
        return np.append(np.tile(sizes, len(nodes)), np.ptp(self.bounds, axis=1))

    def begin(self, u: np.ndarray) -> Point:
        """The point u, heading toward greater values of the last parameter."""
        scale = self.scale(u)
        matrix = self._scaled(u, scale)[1]
        if not np.isfinite(matrix).all():
            raise Stop("the map has no derivative here")
        values, directions = np.linalg.svd(matrix)[1:]
        if values[-1] < 1e-13 * values[0]:
            raise Stop("the start is a branch point, or one of a family of cycles")
        return Point(
            self.equations, u, directions[-1] * scale * (1 if directions[-1, -1] >= 0 else -1)
        )

    def _scaled(self, u: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residual, matrix = self.equations(u)
        matrix = matrix * scale
        rows = np.maximum(abs(matrix).max(axis=1), 1e-300)
        return residual / rows, matrix / rows[:, None]

    def _snapped(self, u: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Entries of the state that are 0 but for rounding stay 0, since √v cannot take less."""
        is_state = np.arange(len(u)) < len(u) - len(self.bounds)
        return np.where(is_state & (abs(u) < 1e-14 * scale), 0, u)

    def correct(self, origin: Point, length: float, held: int | None = None) -> Point | None:
        """The point this far from `origin`; the parameter `held` stays as predicted."""
        scale = self.scale(origin.u)
        direction = origin.tangent / scale / np.linalg.norm(origin.tangent / scale)
        u = self._snapped(origin.u + length * direction * scale, scale)
        normal = direction if held is None else _unit(len(u), held)
        for _ in range(8):
            residual, matrix = self._scaled(u, scale)
            try:
                sides = np.column_stack([np.append(-residual, 0), _unit(len(u), -1)])
                change, tangent = np.linalg.solve(np.vstack([matrix, normal]), sides).T
            except np.linalg.LinAlgError:
                return None
            u = self._snapped(u + change * scale, scale)
            if not np.linalg.norm(change) < abs(length) + 1e-8:
                return None
            if np.linalg.norm(change) < 1e-10 or abs(residual).max() < 1e-15:
                point = Point(self.equations, u, tangent * scale * np.sign(tangent @ direction))
                is_sound = np.isfinite(point.monodromy).all() and (point.nodes >= self.lower).all()
                return point if is_sound else None
        return None

    def walk(self, point: Point) -> Iterator[tuple[Point, float, Point]]:
        """Each step, as (from, arclength, to), until `Stop` is raised."""
        length = FIRST_STEP
        largest = np.ptp(point.nodes, axis=0) / self.typical
        for _ in range(MOST_POINTS):
            if self.equations.derivatives.budget.is_spent:
                raise Stop(OUT_OF_BUDGET)
            following, taken, ending = self._step(point, length)
            yield point, taken, following
            if ending:
                raise Stop(ending)
            point = following
            length = min(1.6 * taken, LONGEST_STEP)
            width = np.ptp(point.nodes, axis=0) / self.typical
            largest = np.maximum(largest, width)
            if width.max() < SHRUNK * largest.max():
                raise Stop("the cycle shrinks to a point")
            if (abs(point.nodes) / self.typical).max() > GROWN**2:
                raise Stop("the cycle grows without bound")
        raise Stop(f"{MOST_POINTS} steps were taken")

    def _step(self, point: Point, length: float) -> tuple[Point, float, str]:
        free = len(self.bounds)
        scale = self.scale(point.u)
        speeds = point.tangent[-free:] / np.linalg.norm(point.tangent / scale)
        sides = (speeds > 0).astype(int)
        room = np.where(
            speeds != 0, (self.bounds[np.arange(free), sides] - point.u[-free:]) / speeds, np.inf
        )
        nearest = int(room.argmin())
        at_kink = False
        ending = self.endings[nearest][sides[nearest]]
        if room[nearest] < SHORTEST_STEP:
            raise Stop(ending)
        while length >= SHORTEST_STEP:
            lands = room[nearest] <= length
            length = min(length, room[nearest])
            following = self.correct(point, length, nearest - free if lands else None)
            if following is not None:
                if lands:
                    following.u[nearest - free] = self.bounds[nearest, sides[nearest]]
                crosses = self._switches(point.u, following.u)
                at_kink |= crosses
                inside = (np.clip(following.u[-free:], *self.bounds.T) == following.u[-free:]).all()
                # A switch between two pieces that meet smoothly may be crossed by a short step.
                if inside and _is_near(point, following, scale, 1e-4 if crosses else 0.2):
                    return following, length, ending if lands else ""
            else:
                ahead = point.u + length * point.tangent / np.linalg.norm(point.tangent / scale)
                at_kink |= self._switches(point.u, ahead)
            length /= 3
        if at_kink:
            raise Stop("the cycle reaches a kink of the map")
        raise Stop("Newton's method no longer converges")

    def _switches(self, u: np.ndarray, v: np.ndarray) -> bool:
        """Whether the map uses other pieces at the two."""
        pieces = self.equations.derivatives.switches
        rows = self.equations.rows
        return not np.array_equal(pieces(rows(u)), pieces(rows(v)))

    def solve(
        self, origin: Point, length: float, end: Point, test: Callable[[Point], float]
    ) -> Point | None:
        """`locate` by Brent's method, on the side where `test` is not negative.

        It takes half as many points, but loses digits next to a branch point.
        """
        from scipy.optimize import brentq

        points = {0.0: origin, length: end}

        def value(distance: float) -> float:
            if (point := points.get(distance) or self.correct(origin, distance)) is None:
                raise ValueError
            points[distance] = point
            found = test(point)
            return 0 if abs(found) < 1e-13 else found

        try:
            root = brentq(value, 0.0, length, xtol=1e-14, disp=False)
        except ValueError:  # Newton failed, or the sign at an end is rounding's
            return None
        beyond = [distance for distance in points if value(distance) >= 0]
        return points[min(beyond, key=lambda distance: abs(distance - root))]

    def locate(self, origin: Point, length: float, test: Callable[[Point], float]) -> Point | None:
        """Where `test` changes sign within a step.

        Newton loses digits next to a branch point, so the root is interpolated from either side.
        """
        low = 0.0
        high = length
        sign = test(origin) > 0
        for _ in range(7):
            middle = self.correct(origin, (low + high) / 2)
            if middle is None:
                break
            if (test(middle) > 0) == sign:
                low = (low + high) / 2
            else:
                high = (low + high) / 2
        offsets = np.array([-3.0, -2, -1, 1, 2, 3])
        near = [self.correct(origin, (low + high) / 2 + offset * length / 64) for offset in offsets]
        points = [point for point in near if point is not None]
        if len(points) < len(offsets):
            return None
        fit = np.polynomial.polynomial
        roots = fit.polyroots(
            fit.polyfit(offsets, [test(point) for point in points], len(offsets) - 1)
        )
        if not len(roots):
            return None
        root = roots[abs(roots).argmin()].real
        weights = [np.prod([(root - b) / (a - b) for b in offsets if b != a]) for a in offsets]
        return Point(
            self.equations,
            points[0].u + weights @ np.array([p.u - points[0].u for p in points]),
            points[0].tangent,
        )


def is_outside(multipliers: np.ndarray) -> np.ndarray:
    return abs(multipliers) > 1 + ON_CIRCLE


def _unit(size: int, index: int) -> np.ndarray:
    vector = np.zeros(size)
    vector[index] = 1
    return vector


def _is_near(a: Point, b: Point, scale: np.ndarray, tolerance: float) -> bool:
    """Whether a step is short enough that no event, and no jump to another curve, hides in it."""
    first = a.tangent / scale
    second = b.tangent / scale
    straight = first @ second > STRAIGHT * np.linalg.norm(first) * np.linalg.norm(second)
    moved = abs(matched(a, b) - a.multipliers)
    # A multiplier that is far from the unit circle may move further.
    room = np.maximum(abs(abs(a.multipliers) - 1), np.sqrt(tolerance))
    if not (straight and (moved < room).all()):
        return False
    if len(moved) > MOST_FOR_DETERMINANTS:  # those outside are counted, so none may swap places
        change = is_outside(matched(a, b)).astype(int) - is_outside(a.multipliers)
        return bool(np.ptp(change) < 2 or moved[change != 0].max() < 1e-6)
    before = np.poly(a.multipliers)
    after = np.poly(b.multipliers)
    return bool(abs(after - before).max() < tolerance * abs(before).max())


def matched(origin: Point, point: Point) -> np.ndarray:
    """A point's multipliers, each in the place of the origin's that it continues."""
    from scipy.optimize import linear_sum_assignment

    def on_sphere(values: np.ndarray) -> np.ndarray:
        return values / (1 + abs(values))

    distances = abs(on_sphere(origin.multipliers)[:, None] - on_sphere(point.multipliers))
    return point.multipliers[linear_sum_assignment(distances**2)[1]]
