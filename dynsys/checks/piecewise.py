"""A weight P(w) that is linear between nodes, and the finitely many inequalities that prove it.

zᵀP(w)z falls on the step w → u if P(w) ≻ A(u)ᵀP(u)A(u). The left side is linear between nodes, so
only the nodes and the lowest admissible w matter. The right side is a polynomial in u, so it lies
in the convex hull of its Bernstein coefficients.
"""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import comb
from typing import Any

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


def weight_at_zero(problem: Admissible) -> np.ndarray | None:
    """ffᵀ if the step at w = 0 conserves f·z, as P(0) must then be; None if that step contracts."""
    matrix = problem.matrix_at(Fraction(0))
    if all_positive(schur_margins(characteristic(matrix))):
        return None
    conserved = kernel(matrix.T - np.eye(len(matrix), dtype=int))
    if len(conserved) != 1:
        raise NotApplicable("at w = 0 the frozen map has more than one neutral direction")
    vector = conserved[0] / conserved[0][np.flatnonzero(conserved[0])[0]]
    return np.outer(vector, vector)


def exact_weights(problem: Admissible, weights: np.ndarray) -> np.ndarray:
    """Stored floats as the rationals that they are, with P(0) exact where it is forced."""
    exact = each(Fraction, weights.astype(object))
    forced = weight_at_zero(problem)
    if forced is not None and np.allclose(forced.astype(float), weights[0], rtol=1e-14, atol=0):
        exact[0] = forced
    return exact


def holds(problem: Admissible, floats: np.ndarray, weights: np.ndarray) -> bool:
    """Whether zᵀP(w)z falls strictly on every admissible step up to the last node, exactly."""
    nodes = [Fraction(node) for node in floats]
    if nodes[0] or nodes != sorted(set(nodes)) or (weights != weights.transpose(0, 2, 1)).any():
        return False
    if problem.drag * nodes[-1] >= 1:
        return False
    exact = each(rational, exact_weights(problem, weights))
    powers = each(rational, power_basis(problem))
    forced = weight_at_zero(problem)
    is_forced = forced is not None and (each(rational, forced) == exact[0]).all()

    def weight(w: Fraction) -> np.ndarray:
        cell, share = locate(nodes, min(w, nodes[-1]))
        return exact[cell] + (exact[cell + 1] - exact[cell]) * rational(share)

    def definite(matrix: np.ndarray) -> bool:
        return bool(all_positive(pivots(matrix)))

    if not all(map(definite, exact[1:] if is_forced else exact)):
        return False
    for stretch in stretches(problem, nodes):
        low = stretch.low
        high = stretch.high
        found = images(powers, rational(low), rational(high), weight(low), weight(high))
        if not all(definite(exact[node] - image) for node in stretch.nodes for image in found):
            return False
        if stretch.line is None:
            continue
        for k, image in enumerate(found):
            w = stretch.line[0] + (stretch.line[1] - stretch.line[0]) * Fraction(k, len(found) - 1)
            # Only the corner w = u = 0, which no run reaches, may be an equality.
            if not (definite(weight(w) - image) or (is_forced and not low and not k)):
                return False
    return True
