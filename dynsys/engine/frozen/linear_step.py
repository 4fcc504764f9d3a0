"""One coordinate's step with p held fixed, read as a linear map."""

import itertools
import operator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from dynsys.engine.arithmetic.matrices import each, kernel
from dynsys.engine.arithmetic.rational_functions import Ratio
from dynsys.engine.arithmetic.rationals import on_rationals
from dynsys.engine.tracing.rule import APART, Rule
from dynsys.model.errors import NotApplicable

S = "S"
UNSHARED = "its terms are scaled by different factors, as by H/p and λ/p in (m + λx)/p"
Row = dict[int, Ratio]  # a combination of the states, then of the gradients, by their numbers


def blamed(obstacle: str, fault: str = "is not linear in the gradient") -> NotApplicable:
    return NotApplicable(f"the rule {fault}: {obstacle}; `threshold` can give S* by hand")


class Shape(NamedTuple):
    """A linear step in units that leave no trace of its gain: equal steps get equal entries."""

    entries: dict[tuple[int, int], str]
    gain: Ratio | None  # None if no gradient reaches x
    shift: Ratio
    scales: dict[int, Ratio]  # of each state
    marked: bool

    @property
    def states(self) -> tuple[int, ...]:
        return tuple(sorted(self.scales))


class LinearStep:
    """One coordinate's step, with q for 1/p. It is its own arithmetic, of Rows and Ratios."""

    def __init__(self, rule: Rule, variables: list[Ratio], watched: frozenset[int]) -> None:
        _, self.sharpness, self.q, *others = variables
        self.parameters = others[: rule.program.parameters]
        self.factors = others[rule.program.parameters :]  # of p, on which the step must not depend
        self.rule = rule
        self.watched = watched
        self.one = self.q.like(1)
        self.exact = True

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
            factor = a if name == "mul" else self.one.like(bool(a))
            a = b
            b = factor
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
        count = self.rule.size
        points = list[Any]()

        def gradient(argument: list[Any]) -> list[Any]:
            point = _as_row(argument[0])
            own: Row | Ratio | None = {count + len(points): self.one}
            points.append(point)
            if curvature is not None:
                own = self("mul", point, curvature)
            return [self("sub", own, self("mul", point, shift)) if shift else own]

        states = [{state: self.one} for state in range(count)]
        marks = itertools.cycle([1 / inverse, *self.factors])
        following = self.rule.evaluate(
            self, self.parameters, states, None, gradient, lambda _: [next(marks)]
        )[:count]
        return [*map(_as_row, following), *points]

    def shape(self) -> Shape:
        plain = self._shape(0 * self.one)
        if plain is not None and (plain.marked or self._rests_anywhere(plain)):
            return plain
        for shift in self._possible_shifts():
            found = self._shape(shift)
            if found is not None and (found.marked or self._rests_anywhere(found)):
                return found
        if plain is None and self.rule.is_found:
            cause = APART if self.rule.factors else UNSHARED
            raise blamed(cause, "has no frozen map in H/p alone")
        if plain is None:
            raise NotApplicable(
                "the frozen map does not depend on H and p through H/p alone; "
                "mark the whole divisor"
            )
        return plain

    def _shape(self, shift: Ratio) -> Shape | None:
        """Scale each signal, as it is first met on the way back from x, to have the weight 1."""
        rows = self.rows(shift, self.q)
        count = self.rule.size
        scales = dict.fromkeys([0, *sorted(self.watched)], self.one)
        order = list(scales)
        gain = None
        entries = {}
        for row in order:
            if not isinstance(rows[row], dict):
                raise self._not_linear()
            for signal, weight in sorted(rows[row].items()):
                weight = weight * scales.get(row, self.one)  # points keep the scale of x
                if signal not in order:
                    order.append(signal)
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
        if any(map(self.has_factor, [*entries.values(), gain or self.one, shift])):
            return None
        written = {place: repr(entry) for place, entry in entries.items()}
        return Shape(written, gain, shift, scales, degree == 1)

    def has_factor(self, value: Ratio) -> bool:
        return any(factor.names <= value.names for factor in self.factors)

    def without_factors(self, value: Ratio) -> Ratio:
        """With each factor of p at 1, which only chooses the units of the buffers."""
        if not self.has_factor(value):
            return value
        ones = {name: 1 for factor in self.factors for name in factor.names}
        return Ratio(value.top.subs(ones), value.bottom.subs(ones))

    def _not_linear(self) -> NotApplicable:
        if self.rule.obstacle:
            return blamed(self.rule.obstacle)
        if any(call.kind == "mark" for call in self.rule.layout.calls):
            return NotApplicable("with p held fixed, the rule is still not linear in the gradient")
        return NotApplicable(
            "the rule is not linear in the gradient, and no preconditioner was found that makes it "
            "so; if it divides by one, wrap that in dynsys.preconditioner(...)"
        )

    def _degree(self, value: Ratio) -> int | None:
        """k, if it is qᵏ times what does not depend on q."""
        degree = self.q * value.derivative("q") / value
        return None if degree.names else int(degree.at())

    def _possible_shifts(self) -> list[Ratio]:
        """Each multiple of the first gradient's point that some row adds to that gradient."""
        rows = self.rows(0 * self.one, self.q)
        count = self.rule.size
        found: dict[str, Ratio] = {}
        first = next((k for k in range(count, len(rows)) if rows[k]), None)
        if first is None:
            return []
        state, share = min(rows[first].items())
        for row in [*rows[count:][:3], *rows[:count]]:
            if isinstance(row, dict) and first in row:
                own = row.get(state, 0 * self.one)
                push = row[first] * share
                pairs = [(own.derivative("q"), push.derivative("q")), (own - 1, push), (own, push)]
                shifts = [above / below for above, below in pairs if above and below]
                found |= {repr(shift): shift for shift in shifts if "q" not in shift.names}
        return list(found.values())

    def _closed(self, shape: Shape, inverse: Ratio, curvature: Ratio) -> np.ndarray:
        rows = self.rows(shape.shift, inverse, curvature)
        zero = 0 * self.one
        if not all(isinstance(rows[i], dict) for i in shape.states):
            raise self._not_linear()
        matrix = np.array([[rows[i].get(j, zero) for j in shape.states] for i in shape.states])
        return each(self.without_factors, matrix)

    def _pushes(self, shape: Shape) -> list[bool]:
        """Whether x moves each state only through the gradient."""
        column = self._closed(shape, self.q, 0 * self.one)[:, 0]
        return [not (column[0] - 1), *(not entry for entry in column[1:])]

    def _rests_anywhere(self, shape: Shape) -> bool:
        return all(self._pushes(shape))

    def _looks_at_x(self, shape: Shape) -> bool:
        """Whether it takes each gradient at x once the buffers are 0, and not at 0.9·x."""
        rows = self.rows(shape.shift, self.q, 0 * self.one)
        shares = (rows[point].get(0, 0 * self.one) for point in self._points(shape))
        return not any(share - 1 for share in shares)

    def _points(self, shape: Shape) -> set[int]:
        """The rows of the gradients that reach x."""
        return {signal for _, signal in shape.entries if signal >= self.rule.size}

    def rest(self, shape: Shape) -> tuple[Fraction, ...] | None:
        """Each state's multiple of the minimum where the step rests, if that is one for every p."""
        rows = self.rows(shape.shift, self.q)
        # With no gradient each state stays as it is, and each gradient is taken at x.
        targets = {state: state for state in shape.states} | dict.fromkeys(self._points(shape), 0)
        equations = [
            [rows[row].get(state, 0 * self.one) - int(state == target) for state in shape.states]
            for row, target in targets.items()
        ]
        solutions = kernel(np.array(equations))
        if len(solutions) != 1 or not solutions[0][0]:
            return None
        shares = solutions[0] / solutions[0][0]
        for share, state in zip(shares, shape.states):
            if share.names or (share and shape.scales[state].names):
                return None
        return tuple(share.at() for share in shares)

    def matrix(self, shape: Shape) -> tuple[np.ndarray, tuple[int, ...], bool]:
        """A(S), the power of the curvature in each state, and whether it sees only the gradient."""
        pushes = self._pushes(shape)
        sees_only_gradient = all(pushes) and self._looks_at_x(shape)
        if shape.marked:
            powers = tuple(self._degree(shape.scales[state]) or 0 for state in shape.states)
            return self._closed(shape, self.sharpness, self.one), powers, sees_only_gradient
        power = 1 if all(pushes[1:]) else 0
        powers = (0, *[power] * (len(pushes) - 1))
        scale = np.array([self.sharpness**power for power in powers])
        matrix = self._closed(shape, self.one, self.sharpness)
        return matrix * scale / scale[:, None], powers, sees_only_gradient


def _as_row(value: Row | Ratio | None) -> Row | Ratio | None:
    """The number 0 is also the empty combination."""
    return value if value is None or value else {}
