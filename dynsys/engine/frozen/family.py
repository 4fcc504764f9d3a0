"""The frozen family: a rule with p held fixed, on a quadratic, as one matrix in the sharpness S.

Each coordinate's step is read from the rule as it is really run. They must all be one linear
step, except that each may scale its gradient by a gain of its own, over p, and add a multiple of x
to it. Then the eigenvectors of gain·(H + shift)/p split the whole map into copies of that step,
whatever the Hessian H.
"""

import functools
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dynsys.engine.arithmetic.matrices import characteristic
from dynsys.engine.arithmetic.rational_functions import Ratio
from dynsys.engine.arithmetic.rationals import on_rationals
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.expressions import Node
from dynsys.engine.tracing.layout import Call, Layout
from dynsys.engine.tracing.program import record
from dynsys.engine.tracing.rule import Rule, reached
from dynsys.model.errors import NotApplicable

S = "S"
Row = dict[int, Ratio]  # a combination of the states, then of the gradients, by their numbers


class Motionless(NotApplicable):
    """The gradient has no effect on x."""


class Strand(NamedTuple):
    """How the coordinates of one kind differ from those that the family is written for."""

    gain: Ratio
    shift: Ratio  # coupled weight decay
    units: tuple[Ratio, ...]  # the factor that takes each state to the family's


@dataclass(frozen=True)
class Family:
    """The frozen map z ← A(S)z along one direction of curvature h, where S = gain·(h + shift)/p.

    z holds x − x*, then the other states that feed back into x, each divided by
    (h + shift)^power. In these coordinates A depends on S alone.
    """

    states: tuple[int, ...]  # positions among the rule's states
    powers: tuple[int, ...]
    matrix: np.ndarray  # of Ratios in S, and in the rule's parameters as v0, v1, ...
    strands: tuple[Strand, ...]
    kinds: np.ndarray  # each coordinate's strand
    marked: bool  # whether the step divides by p
    sees_only_gradient: bool  # whether moving the minimum leaves the buffers as they are
    exact: bool

    @functools.cached_property
    def characteristic(self) -> list[Ratio]:
        return characteristic(self.matrix)

    @functools.cached_property
    def gains(self) -> np.ndarray:
        """By coordinate, as rationals, for a rule without parameters. The greatest is 1."""
        return np.array([strand.gain.at() for strand in self.strands])[self.kinds]

    @functools.cached_property
    def shifts(self) -> np.ndarray:
        return np.array([strand.shift.at() for strand in self.strands])[self.kinds]


def derive_family(rule: Rule, watched: frozenset[int] = frozenset()) -> Family:
    """For a rule that ignores t. Its parameters stay variables; `watched` states are kept."""
    kinds: dict[Rule, int] = {}
    coordinates = [kinds.setdefault(strand, len(kinds)) for strand in _strands(rule, watched)]
    names = ("root", S, "q", *(f"v{k}" for k in range(rule.program.parameters)))
    steps = [_LinearStep(strand, Ratio.variables(*names), watched) for strand in kinds]
    shapes = [step.shape() for step in steps]
    moving = [k for k, shape in enumerate(shapes) if shape.gain is not None]
    if not moving:
        raise Motionless("the gradient has no effect on x")
    first = shapes[moving[0]]
    for shape in shapes:
        is_alike = (shape.entries, shape.marked) == (first.entries, first.marked)
        if not (is_alike if shape.gain is not None else shape.entries == {(0, 0): "1"}):
            raise NotApplicable(
                "the rule's coordinates differ by more than a learning rate and a coupled decay, "
                "so no one threshold holds for them all"
            )
    relative = {k: shapes[k].gain / first.gain for k in moving}  # type: ignore[operator]
    leader = moving[0]
    if not any(gain.names for gain in relative.values()):
        if min(gain.at() for gain in relative.values()) < 0:
            raise NotApplicable("the rule descends in some coordinates and ascends in others")
        leader = max(moving, key=lambda k: relative[k].at())
    main = shapes[leader]
    matrix, powers, sees_only_gradient = steps[leader].matrix(main)

    def strand(k: int) -> Strand:
        if k not in relative:
            return Strand(0 * main.shift, 0 * main.shift, (main.shift.like(1),) * len(powers))
        gain, scales = relative[k] / relative[leader], shapes[k].scales
        units = (scales[s] / main.scales[s] / gain**power for s, power in zip(main.states, powers))
        return Strand(gain, shapes[k].shift, tuple(units))

    return Family(
        main.states,
        powers,
        matrix,
        tuple(map(strand, range(len(shapes)))),
        np.array(coordinates),
        main.marked,
        sees_only_gradient,
        rule.program.exact and all(step.exact for step in steps),
    )


def _strands(rule: Rule, watched: frozenset[int]) -> Iterator[Rule]:
    """Each coordinate's own step, as a rule in one dimension."""
    inputs, parameters, outputs = rule.graph()
    layout, leaves = rule.layout, inputs.moving
    position = {node: k for k, node in enumerate(leaves)}
    marks = layout.positions("mark")
    spans = [*map(layout.entries, layout.names), *layout.spans()]
    single = Layout.uniform(layout.names, 1, (Call(call.kind, 1) for call in layout.calls))
    for i in range(rule.dimension):
        own = [span[i % len(span)] for span in spans]
        needed = reached(position, outputs, marks, [own[state] for state in {0, *watched}])
        if not needed <= set(own):
            raise NotApplicable(
                "the rule is not linear in each coordinate alone: one's step depends on another's"
            )
        results: list[Node] = [outputs[k] if k in needed - marks else expressions.ZERO for k in own]
        program = record(Layout.join((leaves[k] for k in own), inputs.t), parameters, results)
        yield Rule(program, single, ())


class _Shape(NamedTuple):
    """A linear step in units that leave no trace of its gain: equal steps get equal entries."""

    entries: dict[tuple[int, int], str]
    gain: Ratio | None  # None if no gradient reaches x
    shift: Ratio
    scales: dict[int, Ratio]  # of each state
    marked: bool

    @property
    def states(self) -> tuple[int, ...]:
        return tuple(sorted(self.scales))


class _LinearStep:
    """One coordinate's step, with q for 1/p. It is its own arithmetic, of Rows and Ratios."""

    def __init__(self, rule: Rule, variables: list[Ratio], watched: frozenset[int]) -> None:
        _, self.sharpness, self.q, *self.parameters = variables
        self.rule, self.watched, self.one, self.exact = rule, watched, self.q.like(1), True

    def __call__(self, name: str, a: Any, b: Any) -> Row | Ratio | None:
        """None stands for anything that is not linear."""
        if name == "const":
            return self.one.like(a)
        if a is None or b is None:
            return None
        if name == "neg":
            return self("mul", a, -self.one)
        if isinstance(a, Ratio) and isinstance(b, Ratio):
            return self._of_factors(name, a, b)
        if name in ("add", "sub"):
            if any(isinstance(part, Ratio) and part for part in (a, b)):
                return None
            total = dict(a or {})
            for key, weight in (b or {}).items():
                total[key] = total.get(key, 0) + (weight if name == "add" else -weight)
            return {key: weight for key, weight in total.items() if weight}
        if name in ("mul", "keep") and isinstance(a, Ratio):
            if name == "keep" and a.names:
                return None
            a, b = b, a if name == "mul" else self.one.like(bool(a))
        elif name == "div" and isinstance(b, Ratio) and b:
            b = 1 / b
        elif name != "mul" or not isinstance(b, Ratio):
            return None
        return {key: weight * b for key, weight in a.items() if b}

    def _of_factors(self, name: str, a: Ratio, b: Ratio) -> Ratio | None:
        if name in ("add", "sub", "mul") or (name == "div" and b):
            return getattr(operator, "truediv" if name == "div" else name)(a, b)
        if a.names or b.names:
            return None
        value, is_exact = on_rationals(name, a.at(), b.at())
        self.exact &= is_exact
        return None if value is None else self.one.like(value)

    def rows(self, shift: Ratio, inverse: Ratio, curvature: Ratio | None = None) -> list[Any]:
        """The next states, then each gradient's point.

        A gradient is read as g − shift·point, where g is a signal of its own unless a curvature
        closes the loop.
        """
        count, points = self.rule.size, list[Any]()

        def gradient(argument: list[Any]) -> list[Any]:
            points.append(point := argument[0] or ({} if argument[0] is not None else None))
            own = (
                {count + len(points) - 1: self.one}
                if curvature is None
                else self("mul", point, curvature)
            )
            return [self("sub", own, self("mul", point, shift)) if shift else own]

        states = [{state: self.one} for state in range(count)]
        following = self.rule.evaluate(
            self, self.parameters, states, None, gradient, lambda _: [1 / inverse]
        )[:count]
        return [row if row is None or row else {} for row in following] + points

    def shape(self) -> _Shape:
        plain = self._shape(0 * self.one)
        if plain is not None and (plain.marked or self._rests_anywhere(plain)):
            return plain
        for shift in self._possible_shifts():
            found = self._shape(shift)
            if found is not None and (found.marked or self._rests_anywhere(found)):
                return found
        if plain is None:
            raise NotApplicable(
                "the frozen map does not depend on H and p through H/p alone; "
                "mark the whole divisor"
            )
        return plain

    def _shape(self, shift: Ratio) -> _Shape | None:
        """Scale each signal, as it is first met on the way back from x, to have the weight 1."""
        rows, count = self.rows(shift, self.q), self.rule.size
        scales = dict.fromkeys([0, *sorted(self.watched)], self.one)
        order, gain, entries = list(scales), None, {}
        for row in order:
            if not isinstance(rows[row], dict):
                raise self._not_linear()
            for signal, weight in sorted(rows[row].items()):
                weight = weight * scales.get(row, self.one)  # points keep the scale of x
                order += [] if signal in order else [signal]
                if signal < count:
                    entries[row, signal] = weight / scales.setdefault(signal, weight)
                else:
                    gain = gain or weight
                    entries[row, signal] = weight / gain
        degree = 0 if gain is None else self._degree(gain)
        if degree not in (0, 1) or None in map(self._degree, scales.values()):
            return None
        if any("q" in entry.names for entry in entries.values()):
            return None
        written = {place: repr(entry) for place, entry in entries.items()}
        return _Shape(written, gain, shift, scales, degree == 1)

    def _not_linear(self) -> NotApplicable:
        if any(call.kind == "mark" for call in self.rule.layout.calls):
            return NotApplicable("with p held fixed, the rule is still not linear in the gradient")
        return NotApplicable(
            "the rule is not linear in the gradient, so it has no threshold; if it divides by a "
            "preconditioner, wrap that in dynsys.preconditioner(...)"
        )

    def _degree(self, value: Ratio) -> int | None:
        """k, if it is qᵏ times what does not depend on q."""
        degree = self.q * value.derivative("q") / value
        return None if degree.names else int(degree.at())

    def _possible_shifts(self) -> list[Ratio]:
        """Each multiple of the first gradient's point that some row adds to that gradient."""
        rows, count = self.rows(0 * self.one, self.q), self.rule.size
        found: dict[str, Ratio] = {}
        first = next((k for k in range(count, len(rows)) if rows[k]), None)
        if first is None:
            return []
        state, share = min(rows[first].items())
        for row in [*rows[count:][:3], *rows[:count]]:
            if isinstance(row, dict) and first in row:
                own, push = row.get(state, 0 * self.one), row[first] * share
                pairs = [(own.derivative("q"), push.derivative("q")), (own - 1, push), (own, push)]
                shifts = [above / below for above, below in pairs if above and below]
                found |= {repr(shift): shift for shift in shifts if "q" not in shift.names}
        return list(found.values())

    def _closed(self, shape: _Shape, inverse: Ratio, curvature: Ratio) -> np.ndarray:
        rows, zero = self.rows(shape.shift, inverse, curvature), 0 * self.one
        return np.array([[rows[i].get(j, zero) for j in shape.states] for i in shape.states])

    def _pushes(self, shape: _Shape) -> list[bool]:
        """Whether x moves each state only through the gradient."""
        column = self._closed(shape, self.q, 0 * self.one)[:, 0]
        return [not (column[0] - 1), *(not entry for entry in column[1:])]

    def _rests_anywhere(self, shape: _Shape) -> bool:
        return all(self._pushes(shape))

    def matrix(self, shape: _Shape) -> tuple[np.ndarray, tuple[int, ...], bool]:
        """A(S), the power of the curvature in each state, and whether it sees only the gradient."""
        pushes = self._pushes(shape)
        if shape.marked:
            powers = tuple(self._degree(shape.scales[state]) or 0 for state in shape.states)
            return self._closed(shape, self.sharpness, self.one), powers, all(pushes)
        powers = (0, *[int(all(pushes[1:]))] * (len(pushes) - 1))
        scale = np.array([self.sharpness**power for power in powers])
        matrix = self._closed(shape, self.one, self.sharpness)
        return matrix * scale / scale[:, None], powers, all(pushes)
