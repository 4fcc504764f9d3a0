"""The Lyapunov function that the frozen family itself suggests.

Let e be the critical eigenvector and h span the covectors that annihilate it. The weight P(w)
solves P − AᵀPA = Σhhᵀ, scaled so that eᵀPe = 1.
"""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from dynsys.checks import smooth_weights
from dynsys.checks.admissible import Admissible
from dynsys.engine.arithmetic.matrices import each, kernel, solve_lyapunov
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.frozen.frozen_map import evaluate
from dynsys.engine.frozen.linear_step import S
from dynsys.model.errors import NotApplicable

MOST_VARIABLES = 6  # the exact solution takes minutes for a few more


class NoClosedForm(NotApplicable):
    """The frozen family suggests no weight, however slowly p falls. A search may find one."""


@dataclass(frozen=True)
class Derived:
    weight: np.ndarray  # P, of Ratios in w
    reach: Fraction  # zᵀP(w)z never rises, and falls over any two steps, while w < reach

    @property
    def at_zero(self) -> np.ndarray:
        return each(lambda entry: entry.at({S: Fraction(0)}), self.weight)

    def at(self, w: np.ndarray) -> np.ndarray:
        """P at each w; NaN where it is not defined."""
        return np.where((w < EDGE)[..., None, None], evaluate(self.weight, w), np.nan)


def derive(problem: Admissible) -> Derived:
    weight, critical = proposed_weight(problem)

    def reach(bounds: Admissible) -> Fraction:
        return smooth_weights.reach(bounds, weight, critical)

    if found := reach(problem):
        return Derived(weight, found)
    if not reach(replace(problem, ratio=Fraction(1), drag=Fraction(0))):
        raise NoClosedForm("the derived weight is not positive and rising in w")
    low = problem.ratio
    high = Fraction(1)
    for _ in range(16):
        middle = ((low + high) / 2).limit_denominator(10**7)
        low, high = (low, middle) if reach(replace(problem, ratio=middle)) else (middle, high)
    raise NotApplicable(
        f"the preconditioner may fall by a factor of {float(problem.ratio):.4g} in a step, and the "
        f"derived function needs a factor above {float(high):.4g}; "
        "a search (search=True) may find another"
    )


def proposed_weight(problem: Admissible) -> tuple[np.ndarray, np.ndarray]:
    """P(w) and e."""
    matrix = problem.frozen.matrix
    if len(matrix) == 1:
        return np.array([[matrix.item().like(1)]]), np.array([Fraction(1)])
    if len(matrix) > MOST_VARIABLES:
        raise NotApplicable(
            f"the frozen map has {len(matrix)} variables, and a function is derived for at most "
            f"{MOST_VARIABLES}"
        )
    critical = _critical_vector(problem)
    return weight_along(critical, matrix), critical


def weight_along(critical: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """P(w), for an A(w) and an e that may hold parameters as well."""
    covectors = np.array(kernel(critical[None]))
    weight = solve_lyapunov(matrix, covectors.T @ covectors)
    if weight is None:
        raise NoClosedForm("the frozen Lyapunov equation is singular")
    weight = weight / (critical @ weight @ critical)
    if (each(lambda entry: entry.derivative(S), weight) @ critical).any():
        raise NoClosedForm(
            "the derived function changes with w along the critical eigenvector, where it cannot "
            "fall"
        )
    return weight


def _critical_vector(problem: Admissible) -> np.ndarray:
    threshold = problem.frozen.threshold
    if threshold.crossing == "complex" or not threshold.exact:
        raise NoClosedForm(
            "the frozen map has no rational critical eigenvector to derive a function from"
        )
    return critical_vector(problem.matrix_at(Fraction(EDGE)), threshold.crossing)


def critical_vector(on_edge: np.ndarray, crossing: str) -> np.ndarray:
    """e, scaled so that its first entry other than 0 is 1."""
    multiplier = -1 if crossing == "flip" else 1
    vector = kernel(on_edge - multiplier * np.eye(len(on_edge), dtype=int))[0]
    return vector / vector[np.flatnonzero(vector)[0]]
