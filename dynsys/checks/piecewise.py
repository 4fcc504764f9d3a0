"""A weight P(w) that is linear between nodes, and the finitely many inequalities that prove it.

zᵀP(w)z falls on the step w → u if P(w) ≻ A(u)ᵀP(u)A(u). The left side is linear between nodes, so
only the lowest admissible w matters, and the nodes to which P does not rise. The right side is a
polynomial in u, so it lies in the convex hull of its Bernstein coefficients.
"""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import comb
from typing import Any, NamedTuple

import numpy as np
from flint import fmpq

from dynsys.checks.admissible import Admissible
from dynsys.engine.arithmetic.balls import fraction, rational
from dynsys.engine.arithmetic.matrices import all_positive, characteristic, each, kernel, pivots
from dynsys.engine.arithmetic.rational_functions import univariate
from dynsys.engine.arithmetic.schur import schur_margins
from dynsys.model.errors import NotApplicable


@dataclass(frozen=True)
class Stretch:
    """Steps that end in [low, high], inside one cell, and the values of w that they start from."""

    cell: int
    low: Fraction
    high: Fraction
    nodes: range
    line: tuple[Fraction, Fraction] | None = None  # the lowest w, at each end of the stretch


def stretches(problem: Admissible, nodes: Sequence[Fraction]) -> Iterator[Stretch]:
    """Together these cover every admissible step between 0 and the last node."""
    for cell, (low, high) in enumerate(itertools.pairwise(nodes)):
        # The lowest w is convex in u, so its tangent lies below it.
        at = (low + high) / 2 if cell else low
        slope = problem.ratio / (1 - problem.drag * at) ** 2
        offset = problem.lowest_before(at) - slope * at
        if offset + slope * low < 0:
            slope = problem.ratio
            offset = Fraction(0)
        first = bisect.bisect_right(nodes, offset + slope * low)
        last = max(first, bisect.bisect_left(nodes, offset + slope * high))
        ends = [low, *((node - offset) / slope for node in nodes[first:last]), high]
        for k, (a, b) in enumerate(itertools.pairwise(ends)):
            yield Stretch(
                cell, a, b, range(first + k, last), (offset + slope * a, offset + slope * b)
            )
        yield Stretch(cell, low, high, range(last, len(nodes)))


def locate(nodes: Sequence[Fraction], w: Fraction) -> tuple[int, Fraction]:
    """The cell that holds w, and the share of its upper node."""
    cell = min(bisect.bisect_right(nodes, w), len(nodes) - 1) - 1
    return cell, (w - nodes[cell]) / (nodes[cell + 1] - nodes[cell])


def power_basis(problem: Admissible) -> np.ndarray:
    """The matrices C with A(w) = Σ C[k] wᵏ."""
    matrix = problem.frozen.matrix
    if any(not entry.bottom.is_constant() for entry in matrix.flat):
        raise NotApplicable("a search needs a frozen map that is polynomial in w")
    degree = max(entry.top.total_degree() for entry in matrix.flat)
    entries = [univariate(entry.top) for entry in matrix.flat]
    powers = [[fraction(entry[k]) for entry in entries] for k in range(degree + 1)]
    return np.array(powers).reshape(-1, *matrix.shape)


def images(
    powers: np.ndarray,
    low: float | fmpq,
    high: float | fmpq,
    at_low: np.ndarray,
    at_high: np.ndarray,
) -> list[np.ndarray]:
    """The Bernstein coefficients of A(u)ᵀP(u)A(u) on [low, high], for P or for stacks of P."""
    degree = len(powers) - 1
    shifted = [
        sum(
            powers[k] * (comb(k, m) * low ** (k - m) * (high - low) ** m)
            for k in range(m, degree + 1)
        )
        for m in range(degree + 1)
    ]
    # Each Bernstein coefficient of A, times its binomial.
    scaled: list[Any] = [
        sum(shifted[m] * comb(degree - m, i - m) for m in range(i + 1)) for i in range(degree + 1)
    ]
    sums: list[Any] = [0] * (2 * degree + 2)
    for (i, left), (j, right) in itertools.product(enumerate(scaled), repeat=2):
        for end, weight in enumerate((at_low, at_high)):
            sums[i + j + end] = sums[i + j + end] + left.T @ weight @ right
    return [total / comb(2 * degree + 1, k) for k, total in enumerate(sums)]


class Neutral(NamedTuple):
    """At w = 0 the step fixes a vector e, and conserves f·z. So there the function cannot fall."""

    fixed: np.ndarray  # e
    conserved: np.ndarray  # f

    @property
    def square(self) -> np.ndarray:
        return np.outer(self.conserved, self.conserved)

    @property
    def others(self) -> np.ndarray:
        """All positions but the first at which e is not 0."""
        return np.delete(np.arange(len(self.fixed)), np.flatnonzero(self.fixed)[0])

    @property
    def departures(self) -> np.ndarray:
        """Covectors that vanish along e, and are the identity at `others`."""
        return np.array(kernel(self.fixed[None])).reshape(-1, len(self.fixed))


def neutral_at_zero(problem: Admissible) -> Neutral | None:
    """None if the step at w = 0 contracts."""
    matrix = problem.matrix_at(Fraction(0))
    if all_positive(schur_margins(characteristic(matrix))):
        return None
    change = matrix - np.eye(len(matrix), dtype=int)
    conserved = kernel(change.T)
    if len(conserved) != 1:
        raise NotApplicable("at w = 0 the frozen map has more than one neutral direction")
    return Neutral(kernel(change)[0], conserved[0] / conserved[0][np.flatnonzero(conserved[0])[0]])


def exact_weights(problem: Admissible, weights: np.ndarray) -> np.ndarray:
    """Stored floats as the rationals that they are, but for the rounding of P(0).

    That must be exactly ffᵀ, plus a form that vanishes along e.
    """
    exact = each(Fraction, weights.astype(object))
    if (neutral := neutral_at_zero(problem)) is None:
        return exact
    rest = (exact[0] - neutral.square)[np.ix_(neutral.others, neutral.others)]
    widened = neutral.square + neutral.departures.T @ rest @ neutral.departures
    sizes = abs(weights[0].diagonal()) ** 0.5
    for weight in (neutral.square, widened):
        if (abs(weight.astype(float) - weights[0]) <= 1e-12 * np.outer(sizes, sizes)).all():
            exact[0] = weight
            break
    return exact


def _is_definite(matrix: np.ndarray) -> bool:
    return bool(all_positive(pivots(matrix)))


def _holds_at_zero(problem: Admissible, weight: np.ndarray) -> bool:
    """Whether P(0) and its fall at w = 0 are semidefinite. No run gets there, so that is enough."""
    neutral = neutral_at_zero(problem)
    matrix = problem.matrix_at(Fraction(0))
    fall = weight - matrix.T @ weight @ matrix
    if neutral is None:
        return _is_definite(weight) and _is_definite(fall)
    if (weight == neutral.square).all():
        return True
    rest = fall[np.ix_(neutral.others, neutral.others)]
    return _is_definite(weight) and not (fall @ neutral.fixed).any() and _is_definite(rest)


def holds(problem: Admissible, floats: np.ndarray, weights: np.ndarray) -> bool:
    """Whether zᵀP(w)z falls strictly on every admissible step up to the last node, exactly."""
    nodes = [Fraction(node) for node in floats]
    if nodes[0] or nodes != sorted(set(nodes)) or (weights != weights.transpose(0, 2, 1)).any():
        return False
    if problem.drag * nodes[-1] >= 1:
        return False
    exact = exact_weights(problem, weights)
    if not _holds_at_zero(problem, exact[0]):
        return False
    exact = each(rational, exact)
    powers = each(rational, power_basis(problem))

    def weight(w: Fraction) -> np.ndarray:
        cell, share = locate(nodes, min(w, nodes[-1]))
        return exact[cell] + (exact[cell + 1] - exact[cell]) * rational(share)

    if not all(map(_is_definite, exact[1:])):
        return False
    # Where P rises with w, what holds at the lowest w of a cell holds at the node that ends it.
    dips = [k for k in range(1, len(nodes)) if not _is_definite(exact[k] - exact[k - 1])]
    for stretch in stretches(problem, nodes):
        sources = [node for node in dips if node in stretch.nodes]
        if stretch.line is None and not sources:
            continue
        low = stretch.low
        high = stretch.high
        found = images(powers, rational(low), rational(high), weight(low), weight(high))
        if not all(_is_definite(exact[node] - image) for node in sources for image in found):
            return False
        if stretch.line is None:
            continue
        for k, image in enumerate(found):
            w = stretch.line[0] + (stretch.line[1] - stretch.line[0]) * Fraction(k, len(found) - 1)
            is_corner = not low and not k  # where w = u = 0
            if not (is_corner or _is_definite(weight(w) - image)):
                return False
    return True
