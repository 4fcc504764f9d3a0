"""Where the mean square of a linear rule on a sum of quadratics is stable, in exact arithmetic.

Second moments step by M = E[A⊗A], whose entries are rational in one parameter. M keeps matrices
positive, so its spectral radius is one of its eigenvalues, and passes 1 only where det(I − M) = 0.
Between two such values one test decides: M is stable exactly if X − M(X) = I has a positive X.
"""

import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from flint import fmpq, fmpq_mat, fmpq_poly

from dynsys.engine.arithmetic.balls import fraction, precision, rational
from dynsys.engine.arithmetic.matrices import (
    all_positive,
    echelon,
    from_flint,
    identity,
    in_flint,
    pivots,
)
from dynsys.engine.arithmetic.rational_functions import Ratio, names_in, univariate
from dynsys.engine.arithmetic.rationals import on_rationals
from dynsys.engine.frozen.core import core_of
from dynsys.engine.frozen.late_rule import fed_back, late_rule
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.rule import Rule
from dynsys.model.errors import NotApplicable
from dynsys.model.values import exact

MOST_STATES = 8
MOST_BATCHES = 1000
FEW_BATCHES = 40  # these are listed even where their first two moments would do
MOST_WORK = 8e7  # powers of the parameter × M's rows³ × the bits of an entry
NEAR = 1e-9  # the share within which a stated end must meet the true one
FREE = "parameter"


class Problem(NamedTuple):
    """A rule on batches of rows. The parameters at the slots `free` are multiples of one value."""

    rule: Rule
    free: Mapping[int, Fraction]
    row: Program  # (x..., a row's entries...) → its loss, then its gradient
    rows: np.ndarray  # of floats, each of which stands for its shortest decimal
    batch_size: int
    replacement: bool


class SecondMoments:
    """M, for the distance from the states that rest where the loss is flat.

    Raises NotApplicable, with the reason, for a problem that it cannot decide.
    """

    def __init__(self, problem: Problem) -> None:
        steps = _Steps(problem)
        weights, matrices, sights = zip(*steps.by_batch())
        stacked = np.array([np.vstack(pair) for pair in zip(matrices, sights)])
        self.denominator, layers = _by_power(stacked)
        layers = _without_resting(layers, self.denominator)
        self.size = layers.shape[-1]
        if self.size < len(steps.entries) and steps.has_flat_slope():
            raise NotApplicable(
                "a batch's loss slopes along a direction with no curvature, so x never rests there"
            )
        self.pairs = list(itertools.combinations_with_replacement(range(self.size), 2))
        bits = 2 * max((entry.height_bits() for entry in layers.flat), default=0)
        if layers.shape[1] * len(self.pairs) ** 3 * (bits + 50) > MOST_WORK:
            raise NotApplicable("its exact determinant would take too long")
        self.layers = self._squared(weights, layers)

    def _squared(self, weights: Sequence[Fraction], layers: np.ndarray) -> list[fmpq_mat]:
        """denominator²·(I − M) on the upper triangles, by power of the parameter."""
        count, powers, size, _ = layers.shape
        flat = layers.reshape(count, -1)
        weighted = flat * np.array([rational(weight) for weight in weights])[:, None]
        products = in_flint(flat.T) * in_flint(weighted)
        moments = from_flint(products).reshape((powers, size, size) * 2)
        left, right = np.array(self.pairs).T
        i = left[:, None]
        j = right[:, None]
        unit = identity(len(self.pairs))
        scale = self.denominator**2
        found = [unit * scale[power] for power in range(2 * powers - 1)]
        for k, m in itertools.product(range(powers), repeat=2):
            mirrored = np.where(left < right, moments[k, i, right, m, j, left], 0)
            found[k + m] = found[k + m] - moments[k, i, left, m, j, right] - mirrored
        return [in_flint(layer) for layer in found]

    def _at(self, value: fmpq) -> fmpq_mat:
        return functools.reduce(lambda total, layer: total * value + layer, self.layers[::-1])

    @functools.cached_property
    def determinant(self) -> fmpq_poly:
        """That of denominator²·(I − M), by Newton's interpolation at 0, 1, 2, ..."""
        degree = len(self.pairs) * (len(self.layers) - 1)
        differences = [self._at(fmpq(point)).det() for point in range(degree + 1)]
        total = fmpq_poly(0)
        basis = fmpq_poly(1)
        for point in range(degree + 1):
            total += basis * differences[0]
            basis *= fmpq_poly([-point, 1]) / (point + 1)
            differences = [b - a for a, b in itertools.pairwise(differences)]
        return total

    def is_stable(self, value: fmpq) -> bool:
        """For a value at which neither the determinant nor the denominator is 0."""
        if self.determinant(value) < 0:  # then a real eigenvalue lies above 1
            return False
        unit = fmpq_mat([[int(i == j)] for i, j in self.pairs])
        solution = np.zeros((self.size, self.size), object)
        for (i, j), entry in zip(self.pairs, self._at(value).solve(unit).entries()):
            solution[i, j] = solution[j, i] = entry
        return bool(all_positive(pivots(solution)))

    def stable_ranges(self, low: Fraction, high: Fraction | None) -> list[tuple[float, float]]:
        """Every open interval between these ends on which ρ(M) < 1. None is no end."""
        if self.determinant.is_zero():
            return []
        boundary = self.determinant * self.denominator
        for end in (low, high):
            while end is not None and not boundary(rational(end)):
                boundary //= fmpq_poly([-rational(end), 1])
        with precision(40):
            roots = [root.real for root, _ in boundary.complex_roots() if root.imag.is_zero()]
            ends = [(fraction(root.lower()), fraction(root.upper())) for root in roots]
        if any(a <= end <= b for a, b in ends for end in (low, high) if end is not None):
            raise NotApplicable("a crossing is too near the end of the parameter's range")
        ends = sorted((a, b) for a, b in ends if low < a and (high is None or b < high))
        gaps = zip([low, *(b for _, b in ends)], [*(a for a, _ in ends), high])
        return [
            (float(a), math.inf if b is None else float(b))
            for a, b in gaps
            if self.is_stable(_short_between(a, a + 2 if b is None else b))
        ]


def ranges_agree(
    stated: np.ndarray, true: Sequence[tuple[float, float]], share: float = NEAR
) -> bool:
    """Whether rows of (low, high) are the true ranges, by default to nine digits."""
    due = np.reshape(true, (-1, 2))
    return stated.shape == due.shape and np.allclose(stated, due, rtol=share, atol=0)


def _short_between(low: Fraction, high: Fraction) -> fmpq:
    if not low < high:
        raise NotApplicable("two crossings are too near each other to be parted")
    step = Fraction(1)
    while (found := (low // step + 1) * step) >= high:
        step /= 2
    return rational(found)


class _Steps:
    """The rule's own graph, run on symbols for the state and the parameter."""

    def __init__(self, problem: Problem) -> None:
        found = core_of(replace(problem.rule, given=None))
        if found.guard:
            raise NotApplicable("the linear step is the rule's only where its switches allow")
        self.problem = problem
        self.rule = late_rule(found.rule, problem.free)
        self.entries = fed_back(self.rule)
        if len(self.entries) > MOST_STATES:
            raise NotApplicable(
                f"proofs take up to {MOST_STATES} states, and this has {len(self.entries)}"
            )
        if not (self.rule.program.exact and problem.row.exact):
            raise NotApplicable("a constant was rounded while it was traced")
        self.names = [f"z{k}" for k in self.entries]
        self.value, *self.state = Ratio.variables(FREE, *self.names)

    def arithmetic(self, name: str, a: Ratio | None, b: Ratio | None) -> Ratio | None:
        """None stands for whatever is not a rational function."""
        if name == "const":
            return self.value.like(a)  # type: ignore[arg-type]
        if a is None or b is None:
            return None
        if name in ("add", "sub", "mul"):
            return getattr(operator, name)(a, b)
        if name == "neg":
            return -a
        if name == "div":
            return a / b if b and b.names <= {FREE} else None
        if name == "keep" and not a.names:
            return b if a else a
        if a.names or b.names:
            return None
        value, is_exact = on_rationals(name, a.at(), b.at())
        return a.like(value) if value is not None and is_exact else None

    def slopes(self, functions: Sequence[Ratio | None], names: Sequence[str]) -> np.ndarray:
        """The matrix of functions that are affine in the variables of these names."""
        rows = []
        for function in functions:
            if function is None or max((sum(p[1:]) for p in function.top.monoms()), default=0) > 1:
                raise NotApplicable(
                    "the step is not linear in the state with coefficients that are rational "
                    "functions of the parameter"
                )
            rows.append([Ratio(function.top.derivative(name), function.bottom) for name in names])
        return np.array(rows, object).reshape(len(rows), len(names))

    @functools.cached_property
    def gradients(self) -> list[list[Ratio | None]]:
        """That of each row, at x."""
        problem = self.problem
        size = self.rule.dimension
        parameters = [self.value.like(value) for value in problem.rule.values]
        for slot, factor in problem.free.items():
            parameters[slot] = self.value * factor
        evaluate = problem.row.bind(self.arithmetic, parameters)
        x = self.state[:size]
        rows = ([self.value.like(exact(entry)) for entry in row] for row in problem.rows.tolist())
        return [evaluate([*x, *row])[1:] for row in rows]

    @functools.cached_property
    def hessians(self) -> list[np.ndarray]:
        names = self.names[: self.rule.dimension]
        return [self.slopes(gradient, names) for gradient in self.gradients]

    def has_flat_slope(self) -> bool:
        """Whether some batch's gradient has a part along a direction in which none is curved."""
        size = self.rule.dimension
        hessians = np.array(self.hessians)
        offsets = np.array(self.gradients) - hessians @ np.array(self.state[:size])
        by_row = np.concatenate([hessians, offsets[:, None]], axis=1)
        if not self.problem.replacement and self.problem.batch_size == len(by_row):
            by_row = by_row.sum(axis=0, keepdims=True)
        _, layers = _by_power(by_row)
        return len(_span_of(layers)[0]) > len(_span_of(layers[:, :, :size])[0])

    def batches(self) -> Iterator[tuple[Fraction, np.ndarray]]:
        """Weighted Hessians over which the mean of A⊗A is its expectation."""
        *_, rows, size, replacement = self.problem
        count = len(rows)
        listed = math.comb(count + size - 1 if replacement else count, size)
        gradients = self.rule.layout.positions("gradient")
        points = {self.rule.program.outputs[k] for k in gradients}
        is_affine = points.isdisjoint(self.rule.program.downstream(gradients))
        if (count if is_affine else listed) > MOST_BATCHES:
            raise NotApplicable(f"proofs take up to {MOST_BATCHES:,} rows or batches")
        hessians = self.hessians

        def mean(times: Mapping[int, int]) -> np.ndarray:
            total = sum(times.values())
            return np.sum([hessians[i] * Fraction(k, total) for i, k in times.items()], axis=0)

        if is_affine and (listed > FEW_BATCHES or size > FEW_BATCHES):
            share = Fraction(1, size)
            if not replacement:
                share *= Fraction(count - size, count - 1)
            yield 1 - share, mean(Counter(range(count)))
            yield from ((share / count, hessian) for hessian in hessians)
        elif replacement:
            for times in map(Counter, itertools.combinations_with_replacement(range(count), size)):
                orders = math.factorial(size) // math.prod(map(math.factorial, times.values()))
                yield Fraction(orders, count**size), mean(times)
        else:
            for times in map(Counter, itertools.combinations(range(count), size)):
                yield Fraction(1, listed), mean(times)

    def by_batch(self) -> Iterator[tuple[Fraction, np.ndarray, np.ndarray]]:
        """Each weight, with the matrix of the step and that of the gradients which it takes."""
        for weight, hessian in self.batches():
            following, gradients = self.step(hessian)
            yield weight, self.slopes(following, self.names), self.slopes(gradients, self.names)

    def step(self, hessian: np.ndarray) -> tuple[list[Ratio | None], list[Ratio | None]]:
        gradients: list[Ratio | None] = []

        def gradient(point: list[Ratio | None]) -> list[Ratio | None]:
            is_known = all(entry is not None for entry in point)
            gradients.extend(hessian @ np.array(point) if is_known else [None] * len(point))
            return gradients[-len(point) :]

        known = dict(zip(self.entries, self.state))
        states = [*map(known.get, range(self.rule.size - 1)), self.value]
        outputs = self.rule.evaluate(
            self.arithmetic, [], states, None, gradient, lambda p: [None] * len(p)
        )
        return [outputs[k] for k in self.entries], gradients


def _by_power(matrices: np.ndarray) -> tuple[fmpq_poly, np.ndarray]:
    """A common denominator, and what is over it, by batch, power of the parameter, row, column."""
    denominator = fmpq_poly(1)
    for entry in matrices.flat:
        if names_in(entry.bottom):
            bottom = univariate(entry.bottom)
            denominator *= bottom // denominator.gcd(bottom)
    tops = [
        univariate(entry.top) * denominator / univariate(entry.bottom) for entry in matrices.flat
    ]
    powers = range(1 + max(polynomial.degree() for polynomial in [denominator, *tops]))
    layers = np.array([[top[power] for power in powers] for top in tops], object)
    return denominator, np.moveaxis(layers.reshape(*matrices.shape, -1), -1, 1)


def _span_of(rows: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """The `echelon` of the vectors along the last axis."""
    stacked = in_flint(rows.reshape(-1, rows.shape[-1]))
    return echelon(from_flint(stacked.transpose() * stacked))


def _without_resting(layers: np.ndarray, denominator: fmpq_poly) -> np.ndarray:
    """The steps on the quotient by the states that have no gradient and that none of them moves.

    Below each step's rows come those of its gradients.
    """
    size = layers.shape[-1]
    equations = layers.copy()
    for power, i in itertools.product(range(layers.shape[1]), range(size)):
        equations[:, power, i, i] -= denominator[power]
    distance, leading = _span_of(equations)
    if not leading:
        raise NotApplicable("no step moves any state")
    if len(leading) == size:
        return layers[:, :, :size]
    return distance @ layers[:, :, :size][..., leading]
