"""The threshold of each step's own frozen map, for a rule in t and for every cell of a grid.

One derivation gives it as a formula in the rule's schedules and in the parameters that vary. The
formula is written once, for arrays and for symbols alike.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from dynsys.engine.arithmetic.operations import on_floats
from dynsys.engine.arithmetic.rational_functions import Ratio, coefficients
from dynsys.engine.arithmetic.schur import schur_margins
from dynsys.engine.arithmetic.spectral_radius import spectral_radius
from dynsys.engine.frozen.cone import Covector, cell_covectors
from dynsys.engine.frozen.core import Core
from dynsys.engine.frozen.family import Family, Motionless, derive_family
from dynsys.engine.frozen.linear_step import S
from dynsys.engine.frozen.sharpness import Scaling
from dynsys.engine.frozen.threshold import boundaries
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.expressions import Node, below, downstream, substituted
from dynsys.engine.tracing.program import Program, record
from dynsys.engine.tracing.symbols import Scalar, Symbolic
from dynsys.model.errors import NotApplicable

NEUTRAL = Fraction(1_000_001, 1_000_000)  # a step of size 0 has a multiplier of 1, and w = 0
_RATIONAL = ("add", "sub", "neg", "mul", "div")
MOST_CASES = 200
Values = dict[str, Symbolic]  # of the variables: arrays of floats, or symbols
Met = tuple[np.ndarray | slice, "Case | str", Values]


@dataclass(frozen=True)
class StepMaps:
    """A row for each step, or one for all. S is the top eigenvalue of gain·(H + shift)/p."""

    inverse: np.ndarray  # 1/S*; NaN where the step has no threshold
    gains: np.ndarray  # by step and coordinate
    shifts: np.ndarray
    marked: np.ndarray  # by step: whether it divides by p

    @staticmethod
    def unknown(rows: int, dimension: int) -> "StepMaps":
        shape = (rows, dimension)
        return StepMaps(np.full(rows, np.nan), np.ones(shape), np.zeros(shape), np.ones(rows, bool))

    def scaling(self, p: np.ndarray) -> Scaling:
        """For rows of p."""
        with np.errstate(divide="ignore", invalid="ignore"):
            divisors = np.where(self.marked[:, None], p, 1) / self.gains
        return Scaling(divisors, self.shifts, self.inverse)


class Edge(NamedTuple):
    """A step's frozen map: w = 2·S·inverse, with S the top eigenvalue of gain·(H + shift)/p."""

    inverse: Symbolic  # 1/S*
    exists: Symbolic  # 0 where the step has no threshold
    gains: Sequence[Symbolic]  # by strand
    shifts: Sequence[Symbolic]


@dataclass(frozen=True)
class Edges:
    """For a rule whose parameters at the slots `free` vary.

    Where a schedule or such a parameter chooses between branches that hold the state, as in
    `np.where(t % 5 == 0, ...)`, each combination of choices is a case of its own.
    """

    core: Core
    free: tuple[int, ...] = ()

    @functools.cached_property
    def choices(self) -> Program:
        """(t; the free parameters) → each choice, as 0 or 1."""
        return _Graph(self).choices()

    @functools.lru_cache(maxsize=256)  # noqa: B019
    def case(self, choices: tuple[bool, ...]) -> "Case | str":
        """Or else the reason why its step has no frozen map."""
        try:
            return _Graph(self).case(choices)
        except NotApplicable as error:
            return str(error)

    def cases_at(self, t: np.ndarray, free: Sequence[np.ndarray] = ()) -> Iterator[Met]:
        """For rows of t and of the free parameters: each case that is met, with its rows."""
        t, *free = np.broadcast_arrays(t.astype(float), *free)
        found = self.choices.bind(on_floats, free)([t])
        choices = [np.broadcast_to(choice, t.shape) != 0 for choice in found]
        waiting = np.ones(len(t), bool)
        for _ in range(MOST_CASES):
            if not waiting.any():
                return
            chosen = tuple(bool(choice[waiting.argmax()]) for choice in choices)
            rows = np.logical_and.reduce([waiting, *(c == one for c, one in zip(choices, chosen))])
            waiting &= ~rows
            case = self.case(chosen)
            values = {}
            if isinstance(case, Case):
                values = case.on_floats(t[rows], [value[rows] for value in free])
            yield slice(None) if rows.all() else rows, case, values

    def maps(self, t: np.ndarray, free: Sequence[np.ndarray] = ()) -> StepMaps:
        maps = StepMaps.unknown(len(t), self.core.rule.dimension)
        with np.errstate(all="ignore"):
            for rows, case, values in self.cases_at(t, free):
                if isinstance(case, str):
                    continue
                edge = case.edge(values, case.steady_inverse(values))
                maps.inverse[rows] = np.where(edge.exists, edge.inverse, np.nan)
                if case.family is not None:
                    maps.marked[rows] = case.family.marked
                    for table, parts in ((maps.gains, edge.gains), (maps.shifts, edge.shifts)):
                        by_strand = np.stack(np.broadcast_arrays(*parts), -1)
                        table[rows] = by_strand[..., case.family.kinds]
        return maps


class _Graph:
    def __init__(self, edges: Edges) -> None:
        self.core = edges.core
        rule = edges.core.rule
        self.free = {k: expressions.leaf() for k in edges.free}
        parameters = [
            self.free.get(k) or expressions.constant(v) for k, v in enumerate(rule.values)
        ]
        self.inputs = rule.layout.split([expressions.leaf() for _ in range(rule.layout.inputs)])
        self.outputs = rule.program.bind(_with_zero_products, parameters)(self.inputs.flat)
        nodes = below(self.outputs)
        moving = downstream(nodes, self.inputs.moving)
        self.conditions = {
            node.a: _without_negations(node.a)
            for node in nodes
            if node.name == "keep" and node in moving and node.a not in moving
        }
        self.bases = list(dict.fromkeys(base for base, _ in self.conditions.values()))

    def _program(self, outputs: Sequence[Symbolic]) -> Program:
        return record([self.inputs.t], list(self.free.values()), outputs)

    def choices(self) -> Program:
        return self._program([Scalar(base) != 0 for base in self.bases])

    def case(self, choices: tuple[bool, ...]) -> "Case":
        chosen = dict(zip(self.bases, choices, strict=True))
        outputs = substituted(
            self.outputs,
            {
                node: expressions.constant(chosen[base] != negated)
                for node, (base, negated) in self.conditions.items()
            },
        )
        nodes = below(outputs)
        moving = downstream(nodes, self.inputs.moving)
        timed = downstream(nodes, [self.inputs.t]) - moving
        varied = downstream(nodes, list(self.free.values())) - moving - timed
        # Sums are kept, so that α(t) and 1 − α(t) are known to add up to 1.
        opaque = [
            node for node in nodes if node in timed and node.name not in ("add", "sub", "neg")
        ]
        opaque += [node for node in nodes if node in varied and node.name not in _RATIONAL]
        stand_ins = {node: expressions.leaf() for node in opaque}
        outputs = substituted(outputs, stand_ins)
        used = set(below(outputs))
        variables = [node for node in opaque if stand_ins[node] in used]
        rule = self.core.rule
        program = record(self.inputs.flat, [stand_ins[node] for node in variables], outputs)
        try:
            family = derive_family(replace(rule, program=program, values=()), self.core.watched)
        except Motionless:
            family = None
        schedules = frozenset(f"v{k}" for k, node in enumerate(variables) if node in timed)
        return Case(family, self._program(variables), schedules)


def _with_zero_products(name: str, a: Any, b: Any) -> Node:
    """0 times a schedule is 0, at each step at which the rule has a value."""
    if name == "mul" and (a.equals(0) or b.equals(0)):
        return expressions.ZERO
    return expressions.apply(name, a, b)


def _without_negations(node: Node) -> tuple[Node, bool]:
    negated = False
    while node.name == "eq" and node.b.equals(0):
        node = node.a
        negated = not negated
    return node, negated


class Case:
    """The frozen family of some steps, in variables of which `schedules` change with t."""

    def __init__(
        self, family: Family | None, variables: Program, schedules: frozenset[str]
    ) -> None:
        self.family = family
        self.variables = variables
        self.schedules = schedules
        if family is None:
            return
        self.characteristic, self.pace = _paced(family.characteristic, schedules)
        factors = {
            str(factor): factor
            for boundary in boundaries(self.characteristic).values()
            for factor, _ in boundary.factor()[1]
        }
        self.steady: list[list[Ratio]] = []  # coefficients in S of the factors with no schedule
        self.changing: list[list[Ratio]] = []
        for factor in factors.values():
            parts = [Ratio(part) for part in coefficients(factor, S)]
            if len(parts) <= 1 or not parts[0]:
                continue
            if Ratio(factor).names & schedules:
                self.changing.append(parts)
            else:
                self.steady.append(parts)
        self.is_steady = not any(c.names & schedules for c in self.characteristic)

    def on_floats(self, t: Symbolic, free: Sequence[Symbolic]) -> Values:
        return _named(self.variables.bind(on_floats, free)([t]))

    def on_symbols(self, t: Symbolic, free: Sequence[Symbolic]) -> Values:
        return _named(self.variables([t], free))

    def steady_inverse(self, values: Values) -> np.ndarray:
        """The part of 1/S* that no schedule enters, from floats; NaN if there is no threshold."""
        inverse = np.zeros(())
        if self.family is None:
            return inverse
        for factor in self.steady:
            inverse = np.maximum(inverse, _inverse_root([_at(c, values) for c in factor]))
        if not self.is_steady:
            return inverse
        return np.where(self._is_stable(values, inverse), inverse, np.nan)

    def edge(self, values: Values, steady_inverse: Symbolic) -> Edge:
        if self.family is None:
            return Edge(0, 1, [1], [0])
        inverse = steady_inverse
        exists = 1
        for factor in self.changing:
            inverse = np.maximum(inverse, _inverse_root([_at(c, values) for c in factor]))
        if not self.is_steady:
            exists = self._is_stable(values, inverse)
        strands = self.family.strands
        weights = [_at(strand.gain * self.pace, values) for strand in strands]
        largest = functools.reduce(np.maximum, weights)
        for weight in weights:
            exists = exists * (weight >= 0)
        if any(strand.gain.names for strand in strands):
            gains = [np.where(largest > 0, weight / largest, 1) for weight in weights]
        else:
            gains = [_at(strand.gain, values) for strand in strands]
        shifts = [_at(strand.shift, values) for strand in strands]
        if any(strand.shift.names & self.schedules for strand in strands):
            shifts = [np.where(weight > 0, shift, 0) for weight, shift in zip(weights, shifts)]
        return Edge(inverse * largest, exists, gains, shifts)

    def radius(self, values: Values, sharpness: np.ndarray) -> np.ndarray:
        """The spectral radius at each sharpness, whose last axis runs along the values."""
        if self.family is None:
            return np.ones_like(sharpness)
        weights = [_at(strand.gain * self.pace, values) for strand in self.family.strands]
        at = values | {S: sharpness * functools.reduce(np.maximum, weights)}
        size = len(self.characteristic) - 1
        companion = np.tile(np.eye(size, k=-1), (*sharpness.shape, 1, 1))
        for row, coefficient in enumerate(self.characteristic[:-1]):
            companion[..., row, -1] = -_at(coefficient, at)
        return spectral_radius(companion)

    def covector(self, values: Values) -> Covector:
        """The aligned cone's, from floats, for a case with no schedule; zeros if it has none."""
        if self.family is None or len(self.family.matrix) != 2:
            return 0.0, 0.0
        threshold = 1 / self.steady_inverse(values)
        on_edge, far_above = (
            [[_at(entry, values | {S: sharpness}) for entry in row] for row in self.family.matrix]
            for sharpness in (threshold, 1e6 * threshold)
        )
        return cell_covectors(on_edge, far_above)

    def _is_stable(self, values: Values, inverse: Symbolic) -> Symbolic:
        """At half the threshold, and so everywhere below it."""
        at = values | {S: np.where(inverse > 0, 0.5 / inverse, 1)}
        slack = NEUTRAL if self.schedules else 1
        polynomial = [_at(c * slack**k, at) for k, c in enumerate(self.characteristic)]
        return functools.reduce(np.minimum, (m > 0 for m in schur_margins(polynomial)))


def _named(values: Sequence[Symbolic]) -> Values:
    return {f"v{k}": value for k, value in enumerate(values)}


def _at(function: Ratio, values: Values) -> Symbolic:
    if any(isinstance(value, Scalar) for value in values.values()):
        return function.at(values, lambda number: Scalar(expressions.constant(number)))
    return function.at(values, np.float64)


def _paced(characteristic: list[Ratio], schedules: frozenset[str]) -> tuple[list[Ratio], Ratio]:
    """If the schedules only scale S, as that of a learning rate does: the polynomial in pace·S.

    The pace is how fast a small S draws the multiplier at 1 inward.
    """
    one = characteristic[-1]
    at_one = sum(characteristic[1:], characteristic[0])
    slopes = [Ratio(part, at_one.bottom) for part in coefficients(at_one.top, S)[1:2]]
    if slopes and slopes[0].names & schedules:
        names = one.top.context().names()
        variables = dict(zip(names, Ratio.variables(*names)))
        paced = [one.like(c.at(variables | {S: variables[S] / slopes[0]})) for c in characteristic]
        if not any(c.names & schedules for c in paced):
            return paced, slopes[0]
    return characteristic, one


def _inverse_root(coefficients: Sequence[Symbolic]) -> Symbolic:
    """One over a polynomial's least positive root, from the constant up; 0 if it has none."""
    if len(coefficients) == 1:
        return 0 * coefficients[0]
    constant, *others = coefficients
    scaled = [-other / constant for other in others]
    if len(others) == 1:
        largest = scaled[0]
    elif len(others) == 2:
        square = scaled[0] ** 2 / 4 + scaled[1]
        largest = np.where(square >= 0, scaled[0] / 2 + np.sqrt(square), 0)
    else:
        largest = _largest_real_root(scaled)
    return np.where(constant == 0, _inverse_root(others), np.maximum(largest, 0))


def _largest_real_root(top: Sequence[Symbolic]) -> np.ndarray:
    """Of the companion matrices with this top row."""
    if any(isinstance(entry, Scalar) for entry in top):
        raise NotApplicable(
            "a sweep cannot follow this rule's threshold from step to step: its schedule changes "
            "more than the learning rate, and the threshold is the root of a cubic or worse"
        )
    rows = np.stack(np.broadcast_arrays(*top), axis=-1)
    companion = np.tile(np.eye(len(top), k=-1), (*rows.shape[:-1], 1, 1))
    companion[..., 0, :] = np.where(np.isfinite(rows), rows, 0)
    roots = np.linalg.eigvals(companion)
    return np.where(abs(roots.imag) <= 1e-7 * abs(roots), roots.real, 0).max(axis=-1)
