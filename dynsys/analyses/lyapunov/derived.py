"""The Lyapunov function that the frozen family itself suggests, checked exactly for all w.

Let e be the critical eigenvector and h span the covectors that annihilate it. The weight P(w)
solves P − AᵀPA = Σhhᵀ, scaled so that eᵀPe = 1.
"""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from dynsys.analyses.lyapunov.admissible import Admissible
from dynsys.engine.algebra import Ratio, each, kernel, pivots, positive_until, solve_lyapunov
from dynsys.engine.frozen import EDGE, S
from dynsys.model.errors import NotApplicable

_SEARCH = "a search (search=True) may find another"


@dataclass(frozen=True)
class Derived:
    weight: np.ndarray  # P, of Ratios in w
    reach: Fraction  # zᵀP(w)z never rises, and falls over any two steps, while w < reach

    @property
    def at_zero(self) -> np.ndarray:
        return each(lambda entry: entry.at({S: Fraction(0)}), self.weight)


def derive(problem: Admissible) -> Derived:
    matrix = problem.frozen.matrix
    (w,) = Ratio.variables(S)
    # A little past w_max, so that w_max itself is covered.
    end = min(Fraction(EDGE), problem.top * Fraction(1001, 1000))
    if len(matrix) == 1:
        return Derived(np.array([[w.like(1)]]), positive_until([1 - matrix.item() ** 2], S, end))
    critical = _critical_vector(problem)
    covectors = np.array(kernel(critical[None]))
    weight = solve_lyapunov(matrix, covectors.T @ covectors)
    if weight is None:
        raise NotApplicable(f"the frozen Lyapunov equation is singular; {_SEARCH}")
    weight = weight / (critical @ weight @ critical)
    growth = each(lambda entry: entry.derivative(S), weight)
    if (growth @ critical).any():
        raise NotApplicable(
            "the derived function changes with w along the critical eigenvector, where it cannot "
            f"fall; {_SEARCH}"
        )

    # Both matrices below vanish along e, so the rest of each must be positive definite.
    others = np.delete(np.arange(len(matrix)), np.flatnonzero(critical)[0])
    rest = np.ix_(others, others)
    leaves = covectors @ matrix @ critical  # a state along e must not stay there
    end = positive_until([leaves @ leaves], S, positive_until(pivots(weight), S, end))
    end = positive_until(pivots(growth[rest]), S, end) if growth.any() else end
    if not end:
        raise NotApplicable(f"the derived weight is not positive and rising in w; {_SEARCH}")

    def reach(bounds: Admissible) -> Fraction:
        # P grows with w, so the lowest w that can precede a step is the worst.
        before = each(lambda entry: w.like(entry.at({S: bounds.lowest_before(w)})), weight)
        return positive_until(pivots((before - matrix.T @ weight @ matrix)[rest]), S, end)

    if found := reach(problem):
        return Derived(weight, found)
    low, high = problem.ratio, Fraction(1)
    for _ in range(16):
        middle = ((low + high) / 2).limit_denominator(10**7)
        low, high = (low, middle) if reach(replace(problem, ratio=middle)) else (middle, high)
    raise NotApplicable(
        f"the preconditioner may fall by a factor of {float(problem.ratio):.4g} in a step, and the "
        f"derived function needs a factor above {float(high):.4g}"
    )


def _critical_vector(problem: Admissible) -> np.ndarray:
    threshold = problem.frozen.threshold
    if threshold.crossing == "complex" or not threshold.exact:
        raise NotApplicable(
            "the frozen map has no rational critical eigenvector to derive a function from; "
            f"{_SEARCH}"
        )
    on_edge = problem.matrix_at(Fraction(EDGE))
    multiplier = -1 if threshold.crossing == "flip" else 1
    vector = kernel(on_edge - multiplier * np.eye(len(on_edge), dtype=int))[0]
    return vector / vector[np.flatnonzero(vector)[0]]
