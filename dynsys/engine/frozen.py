"""The frozen map: the rule with its preconditioner held fixed, as a matrix in the sharpness S."""

import functools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from dynsys.engine import algebra
from dynsys.engine.algebra import Ratio, each
from dynsys.engine.balls import on_rationals
from dynsys.engine.graph import Trace
from dynsys.engine.trace import probe
from dynsys.model.errors import NotApplicable
from dynsys.model.system import System

EDGE = 2  # w on the edge of stability
EDGE_WIDTH = 1e-10  # w this close to the edge may be on either side of it by rounding alone
S = "S"
_RATIONAL = {
    "add": Ratio.__add__,
    "sub": Ratio.__sub__,
    "mul": Ratio.__mul__,
    "div": Ratio.__truediv__,
}


class NeedsValues(NotApplicable):
    """The frozen map is not a rational function of the parameters that were left free."""

    def __init__(self, names: set[str]) -> None:
        super().__init__(f"the frozen map needs values for {', '.join(sorted(names))}")
        self.names = names


@dataclass(frozen=True)
class Family:
    """The frozen map z ← A(S)z along one direction of curvature h, where S = (h + shift)/p.

    z holds x − x*, then the other states that feed back into x, each divided by
    (h + shift)^power. In these coordinates A depends on S alone.
    """

    states: tuple[int, ...]  # positions among the rule's states
    powers: tuple[int, ...]
    matrix: np.ndarray  # of Ratios in S and in any parameters that were left free
    shift: Ratio  # coupled weight decay
    marked: bool
    sees_only_gradient: bool  # whether moving the minimum leaves the buffers as they are
    exact: bool

    def at(self, sharpness: np.ndarray) -> np.ndarray:
        """A(S) in float64, for an array of S."""
        return evaluate(self.matrix, sharpness)

    def radius(self, sharpness: np.ndarray) -> np.ndarray:
        """The spectral radius of A(S)."""
        return spectral_radius(self.at(sharpness))

    @functools.cached_property
    def characteristic(self) -> list[Ratio]:
        return algebra.characteristic(self.matrix)

    def boundaries(self) -> list[tuple[str, Any]]:
        """Polynomials that vanish where a multiplier is −1, or 1, or two have the product 1."""
        root = Ratio(self.shift.top.context().gen(0))
        forward = sum((c * root**k for k, c in enumerate(self.characteristic)), 0 * root)
        backward = sum((c * root**k for k, c in enumerate(self.characteristic[::-1])), 0 * root)
        return [
            ("flip", forward.top.subs({"root": -1})),
            ("fold", forward.top.subs({"root": 1})),
            ("complex", forward.top.resultant(backward.top, "root")),
        ]


@dataclass(frozen=True)
class Threshold:
    """S*, where the frozen map first stops being Schur stable."""

    lower: Fraction | None  # S* itself if it is rational; None if the map is stable for every S
    crossing: str
    exact: bool = True

    def __float__(self) -> float:
        return math.inf if self.lower is None else float(self.lower)


@dataclass(frozen=True)
class Frozen:
    family: Family
    threshold: Threshold

    @functools.cached_property
    def matrix(self) -> np.ndarray:
        """A as a function of w = 2S/S*, which keeps the variable's name S."""
        if self.threshold.lower is None:
            raise NotApplicable("the frozen map is stable at every sharpness, so it has no edge")
        (w,) = Ratio.variables(S)
        sharpness = w * (self.threshold.lower / EDGE)
        return each(lambda entry: w.like(entry.at({S: sharpness})), self.family.matrix)


def frozen(system: System) -> Frozen:
    """An optimizer's frozen map. Raises NotApplicable, with the reason, where it has none."""
    if not system.is_optimizer:
        raise NotApplicable("a plain map has no frozen map; that belongs to optimizers")
    return system.derived("frozen", lambda: frozen_from(probe(system), len(system.start)))


def frozen_or_none(system: System) -> Frozen | None:
    try:
        return frozen(system)
    except NotApplicable:
        return None


def frozen_from(rule: Trace, count: int) -> Frozen:
    family = derive_family(rule, count)
    return Frozen(family, _threshold(family))


def evaluate(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A matrix of Ratios in S at many points, in float64."""
    values = np.empty(np.shape(points) + matrix.shape)
    with np.errstate(all="ignore"):
        for index, entry in np.ndenumerate(matrix):
            values[(..., *index)] = entry.at({S: points}, float)
    return values


def planar_radius(a: Any, b: Any, c: Any, d: Any) -> Any:
    """The spectral radius of [[a, b], [c, d]], for arrays or symbols."""
    gap = ((a - d) / 2) ** 2 + b * c
    return np.where(gap < 0, np.sqrt(a * d - b * c), abs(a + d) / 2 + np.sqrt(gap))


def spectral_radius(matrices: np.ndarray) -> np.ndarray:
    """Of each matrix in a stack; NaN where one is not finite."""
    size = matrices.shape[-1]
    if size == 1:
        return abs(matrices[..., 0, 0])
    if size == 2:
        (a, b), (c, d) = np.moveaxis(matrices, (-2, -1), (0, 1))
        with np.errstate(all="ignore"):
            return planar_radius(a, b, c, d)
    finite = np.isfinite(matrices).all(axis=(-2, -1))
    radius = np.full(finite.shape, np.nan)
    radius[finite] = abs(np.linalg.eigvals(matrices[finite])).max(axis=-1)
    return radius


def side_of_edge(w: np.ndarray) -> np.ndarray:
    """1 above the edge, −1 below it, and 0 on it to within rounding or where w is NaN."""
    return (w > EDGE + EDGE_WIDTH).astype(np.int8) - (w < EDGE - EDGE_WIDTH)


class _Rationals:
    """The arithmetic of rational functions, in which None stands for any other function."""

    def __init__(self, one: Ratio, free: Collection[str], rounds: bool) -> None:
        self.one, self.free = one, set(free)
        self.rounds = rounds  # whether an irrational constant is rounded, or taken as unknown
        self.needed: set[str] = set()

    def __call__(self, name: str, a: Any, b: Any) -> Ratio | None:
        if name == "const":
            return self.one.like(a)
        if name in ("mul", "keep") and any(value is not None and not value for value in (a, b)):
            return 0 * self.one
        if name == "keep" and a is not None and not a.names:
            return b
        if a is None or b is None or (name == "div" and not b):
            return None
        if name == "neg":
            return -a
        if name in _RATIONAL:
            return _RATIONAL[name](a, b)
        if name == "pow" and a.names and not b.names and b.at() in range(-64, 65):
            return a ** int(b.at())
        if names := a.names | b.names:
            self.needed |= names & self.free if names <= self.free or name == "pow" else set()
            return None
        value, is_exact = on_rationals(name, a.at(), b.at())
        return self.one.like(value) if value is not None and (is_exact or self.rounds) else None


def derive_family(rule: Trace, count: int, free: Collection[str] = ()) -> Family:
    """The family of a probed rule with `count` states. `free` parameters stay variables."""
    try:
        return _family(rule.autonomous, count, free, rounds=False)
    except NotApplicable:
        return _family(rule.autonomous, count, free, rounds=True)


def _family(rule: Trace, count: int, free: Collection[str], rounds: bool) -> Family:
    names = [f"z{i}" for i in range(count)]
    _, h, q, *others = Ratio.variables("root", S, "q", *names, *(f"p_{name}" for name in free))
    z, unknown = others[:count], dict(zip(free, others[count:]))
    values = {f"p_{slot}": value for slot, value in zip(rule.slots, rule.values)}
    arithmetic = _Rationals(h.like(1), [f"p_{name}" for name in free], rounds)
    given = [unknown.get(slot, h.like(value)) for slot, value in zip(rule.slots, rule.values)]
    step = rule.program.bind(arithmetic, given)
    marked = len(rule.program.outputs) > count

    def linear_part(curvature: Ratio, inverse: Ratio) -> tuple[list[int], np.ndarray]:
        # A second coordinate, and t, are unknown functions: to depend on them is to be nonlinear.
        inputs = [*z, curvature, 1 / inverse]
        following = step(inputs + [None] * (rule.program.inputs - len(inputs)))
        kept = [0]
        for i in kept:
            if following[i] is None:
                raise _nonlinear(marked, arithmetic.needed)
            kept += [j for j in range(count) if names[j] in following[i].names and j not in kept]
        kept.sort()
        matrix = np.array([[following[i].derivative(names[j]) for j in kept] for i in kept])
        remainder = matrix @ [z[j] for j in kept] - [following[i] for i in kept]
        if remainder.any() or any(entry.names & set(names) for entry in matrix.flat):
            raise _nonlinear(marked, set())
        return kept, matrix

    kept, plain = linear_part(h, q)
    for shift in _possible_shifts(plain, values):
        matrix = linear_part(h - shift, q)[1]
        pushes = [matrix[0, 0] - 1, *matrix[1:, 0]]
        from_gradient = [entry.top.subs({S: 0}).is_zero() for entry in pushes]
        if marked and (powers := _powers(matrix, h, q)):
            matrix = linear_part(1 - shift, h)[1]
            break
        if not marked and (all(from_gradient) or not shift):
            powers = [0] + [int(all(from_gradient[1:]))] * (len(kept) - 1)
            scale = np.array([h**power for power in powers])
            matrix = matrix * scale / scale[:, None]
            break
    else:
        raise NotApplicable(
            "the frozen map does not depend on H and p through H/p alone; mark the whole divisor"
        )
    exact = rule.program.exact and not rounds
    return Family(tuple(kept), tuple(powers), matrix, shift, marked, all(from_gradient), exact)


def _nonlinear(marked: bool, needed: set[str]) -> NotApplicable:
    if needed:
        return NeedsValues({name.removeprefix("p_") for name in needed})
    if marked:
        return NotApplicable("with p held fixed, the rule is still not linear in each coordinate")
    return NotApplicable(
        "the rule is not linear in the gradient, so it has no threshold; if it divides by a "
        "preconditioner, wrap that in dynsys.preconditioner(...)"
    )


def _possible_shifts(matrix: np.ndarray, values: Mapping[str, Fraction]) -> list[Ratio]:
    """Each δ ≥ 0 for which the curvature −δ cancels a push from x, and 0 last."""
    found = []
    for entry in (matrix[0, 0] - 1, matrix[0, 0].derivative("q"), *matrix[1:, 0]):
        for factor, _ in entry.top.factor()[1]:
            parts = algebra.coefficients(factor, S)
            if len(parts) == 2 and (shift := Ratio(*parts)) and "q" not in shift.names:
                divisor = algebra.substitute(shift.bottom, values)
                found += [shift] if divisor and shift.at(values) >= 0 else []
    return [*found, 0 * matrix[0, 0]]


def _powers(matrix: np.ndarray, h: Ratio, q: Ratio) -> list[int] | None:
    """k such that entry (i, j) is h^(k_i − k_j) times a function of hq, if there is one."""
    powers, order = {0: 0}, [0]
    for i in order:
        for j, entry in enumerate(matrix[i]):
            if not entry:
                continue
            degree = (h * entry.derivative(S) - q * entry.derivative("q")) / entry
            order += [] if j in powers else [j]
            if (
                degree.names
                or powers.setdefault(j, powers[i] - int(degree.at())) != powers[i] - degree.at()
            ):
                return None
    return [powers[i] for i in range(len(matrix))]


def _threshold(family: Family) -> Threshold:
    crossings = [
        (root, crossing)
        for crossing, boundary in family.boundaries()
        for root in algebra.positive_roots(boundary)
    ]
    # The first kind wins a tie, since the last polynomial has the others' roots too.
    (low, high), crossing = min(
        crossings, key=lambda found: found[0], default=((None, None), "none")
    )
    below = {S: low / 2 if low else Fraction(1)}
    if not algebra.all_positive(
        algebra.schur_margins([c.at(below) for c in family.characteristic])
    ):
        raise NotApplicable(
            "the frozen map is not Schur stable at small sharpness, so it has no threshold"
        )
    return Threshold(low, crossing, family.exact and low == high)
