"""A branch of cycles with its events, and the doubled branch that a flip gives rise to."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from dynsys.engine.frozen.edge import EDGE, EDGE_WIDTH
from dynsys.searches.continuation.arclength import (
    ON_CIRCLE,
    OUT_OF_BUDGET,
    Closed,
    Follower,
    Point,
    Stop,
    is_outside,
    matched,
)
from dynsys.searches.continuation.equations import MOST_FOR_DETERMINANTS, determinant

EDGE_CROSSING = "edge"  # the kind of event at which the greatest w passes 2
SAME = 1e-6


@dataclass
class Branch:
    points: list[Point]
    events: list[tuple[str, Point]] = field(default_factory=list)
    endings: list[str] = field(default_factory=list)
    # Where it meets its first parameter value again.
    passes: list[Point] = field(default_factory=list)
    is_closed: bool = False


@dataclass(frozen=True)
class Tracker:
    follower: Follower
    top_w: Callable[[Point], float] | None = None

    def both_ways(self, u: np.ndarray) -> Branch:
        try:
            start = self.follower.begin(u)
        except Stop as stop:
            return Branch([Point(self.follower.equations, u, 0 * u)], endings=[str(stop)] * 2)
        forward = self.one_way(start)
        if forward.is_closed:
            return replace(forward, endings=forward.endings * 2)
        back = self.one_way(replace(start, tangent=-start.tangent))
        # An event at the start itself may be seen from both sides.
        behind = [
            (kind, point)
            for kind, point in back.events
            if not any(
                kind == other and self.is_same(point, seen, 1e-9) for other, seen in forward.events
            )
        ]
        return Branch(
            back.points[:0:-1] + forward.points,
            behind[::-1] + forward.events,
            back.endings + forward.endings,
            back.passes + forward.passes,
        )

    def one_way(self, start: Point, from_flip: bool = False) -> Branch:
        branch = Branch([start])
        try:
            with np.errstate(all="ignore"):
                for before, length, after in self.follower.walk(start):
                    if not (from_flip and before is start):
                        self._look(branch, before, length, after)
                    branch.points.append(after)
        except Stop as stop:
            branch.endings.append(str(stop))
            branch.is_closed = isinstance(stop, Closed)
        branch.passes.append(branch.points[-1])
        return branch

    def doubled(self, flip: Point) -> tuple["Tracker", Branch]:
        equations = flip.equations
        values, vectors = np.linalg.eig(flip.monodromy)
        pushes = [vectors[:, abs(values + 1).argmin()].real]
        for slope in np.tile(equations.slopes(flip.u)[1][..., :-1], (2, 1, 1))[:-1]:
            pushes.append(slope @ pushes[-1])
        twice = replace(equations, period=2 * equations.period)
        tracker = replace(self, follower=replace(self.follower, equations=twice))
        start = Point(twice, np.append(np.tile(flip.u[:-1], 2), flip.u[-1]), np.append(pushes, 0))
        branch = tracker.one_way(start, from_flip=True)
        branch.endings.insert(0, "it is born at a flip")
        return tracker, branch

    def is_same(self, a: Point, b: Point, within: float = SAME) -> bool:
        """Whether two points are one cycle, whichever node comes first."""
        free = len(self.follower.bounds)
        scale = self.follower.scale(a.u)
        gaps = (
            abs(a.equations.derivatives.traced.space.shortest(b.nodes - a.nodes[0]))
            / scale[: a.nodes.shape[1]]
        )
        return bool(
            (gaps.max(axis=1) < SAME).any()
            and (abs(a.u[-free:] - b.u[-free:]) < within * scale[-free:]).all()
        )

    def is_on(self, u: np.ndarray, branches: Iterable[Branch]) -> bool:
        """Whether one of these branches has already passed through the point u."""
        point = Point(self.follower.equations, u, u)
        return any(self.is_same(point, seen) for branch in branches for seen in branch.passes)

    def _look(self, branch: Branch, before: Point, length: float, after: Point) -> None:
        """Record the events within one step."""

        def crossing(test: Callable[[Point], float]) -> Point | None:
            changes = (test(before) > 0) != (test(after) > 0)
            return self.follower.locate(before, length, test) if changes else None

        start = branch.points[0]
        if before is not start and (again := crossing(lambda point: point.u[-1] - start.u[-1])):
            branch.passes.append(again)
            if self.is_same(start, again) and again.tangent[-1] * start.tangent[-1] > 0:
                branch.points.append(again)
                raise Closed("the curve closes on itself")
        if held := self.follower.equations.event:
            if held == "complex" and not _on_circle(after):
                raise Stop("the complex pair becomes real")
            return
        turns = before.tangent[-1] * after.tangent[-1] < 0
        crossed = np.flatnonzero(
            is_outside(before.multipliers) != is_outside(matched(before, after))
        )
        found: dict[str, Point | None] = dict.fromkeys(("fold", "flip", "complex"))
        counted = None
        if len(before.multipliers) > MOST_FOR_DETERMINANTS:
            counted = self._ranked_crossings(before, length, after, turns)
        else:
            # A conservative map's last determinant is 0 all along, and its sign is rounding's.
            for kind in ("fold", "flip", "complex") if len(crossed) > 1 else ("fold", "flip"):
                found[kind] = crossing(functools.partial(_determinant, kind))
        folds = found["fold"] is not None or any(kind == "fold" for kind, _ in counted or [])
        if not turns:
            found["branch"] = found.pop("fold")
        elif not folds:  # the tip of a pitchfork
            scale = self.follower.scale(before.u)
            found["branch"] = crossing(
                lambda point: point.tangent[-1] / np.linalg.norm(point.tangent / scale)
            )
        if found["complex"] is not None and not _on_circle(found["complex"]):
            found["complex"] = None  # two real multipliers whose product is 1
        top_w = self.top_w
        if top_w and min(abs(top_w(end) - EDGE) for end in (before, after)) > 100 * EDGE_WIDTH:
            found[EDGE_CROSSING] = crossing(lambda point: top_w(point) - EDGE)
        events = [(kind, point) for kind, point in found.items() if point is not None]
        # A determinant keeps its sign when two multipliers cross in one step, so count them too.
        explained = sum({"complex": 2, EDGE_CROSSING: 0}.get(kind, 1) for kind, _ in events)
        if counted is None and len(crossed) > explained:
            counted = self._each_crossing(before, length, crossed, turns)
        if counted:
            kinds = {kind for kind, _ in counted}
            events = counted + [event for event in events if event[0] not in kinds]
        for kind, point in sorted(events, key=lambda event: np.linalg.norm(event[1].u - before.u)):
            branch.points.append(point)
            if kind == "branch" and turns and self._repeats(point):
                raise Stop("it merges with a cycle of shorter period")
            branch.events.append((kind, point))

    def _each_crossing(
        self, before: Point, length: float, crossed: np.ndarray, turns: bool
    ) -> list[tuple[str, Point]]:
        """Where each of these multipliers meets the unit circle; once if several do so together."""
        events: list[tuple[str, Point]] = []
        for k in crossed:
            point = self.follower.locate(before, length, functools.partial(_outside, before, k))
            if point is not None:
                self._add(events, point, matched(before, point)[k], turns)
        return events

    def _ranked_crossings(
        self, before: Point, length: float, after: Point, turns: bool
    ) -> list[tuple[str, Point]]:
        """The same for many multipliers, which crowd too closely to be matched, by their rank."""
        events: list[tuple[str, Point]] = []
        counts = sorted(is_outside(end.multipliers).sum() for end in (before, after))
        for rank in range(*counts):
            # A conservative map's multiplier leaves the circle without crossing it.
            rests = min(abs(_ranked_outside(rank, 1, end)) for end in (before, after)) <= ON_CIRCLE
            test = functools.partial(_ranked_outside, rank, 1 + ON_CIRCLE if rests else 1)
            if events and abs(test(events[-1][1])) < 1e-11:
                continue  # it crosses with its conjugate or its double
            if self.follower.equations.derivatives.budget.is_spent:
                raise Stop(OUT_OF_BUDGET)
            point = self.follower.solve(before, length, after, test)
            if point is None or (not turns and abs(_ranked(rank, point) - 1) < 1e-4):
                point = self.follower.locate(before, length, test)
            if point is not None:
                self._add(events, point, _ranked(rank, point), turns)
        return events

    def _add(
        self, events: list[tuple[str, Point]], point: Point, multiplier: complex, turns: bool
    ) -> None:
        if abs(abs(multiplier) - 1) > 1e-4:
            return
        if abs(multiplier.imag) > SAME:
            kind = "complex"
        elif multiplier.real < 0:
            kind = "flip"
        else:
            kind = "fold" if turns else "branch"
        if not any(kind == other and self.is_same(point, seen, 1e-9) for other, seen in events):
            events.append((kind, point))

    def _repeats(self, point: Point) -> bool:
        return bool(
            (abs(point.nodes[1:] - point.nodes[0]) < SAME * self.follower.typical).all(axis=1).any()
        )


def multiplicity(kind: str, point: Point) -> int:
    """How many multipliers, or complex pairs, are on the unit circle at an event."""
    values = point.multipliers
    if kind == "complex":
        return max(1, int(((abs(abs(values) - 1) < 1e-8) & (values.imag > SAME)).sum()))
    near = values[abs(values - (-1 if kind == "flip" else 1)) < 1e-8]
    return max(1, len(near))


def _outside(origin: Point, k: int, point: Point) -> float:
    return abs(matched(origin, point)[k]) - 1


def _ranked(rank: int, point: Point) -> complex:
    return point.multipliers[np.argsort(-abs(point.multipliers))[rank]]


def _ranked_outside(rank: int, radius: float, point: Point) -> float:
    return abs(_ranked(rank, point)) - radius


def _determinant(kind: str, point: Point) -> float:
    return determinant(kind, point.monodromy)


def _on_circle(point: Point) -> bool:
    return bool(((abs(abs(point.multipliers) - 1) < 1e-6) & (point.multipliers.imag != 0)).any())
