"""A weight P(w) that is a rational function, and how far up in w its function is proved to fall.

With e the critical eigenvector, zᵀP(w)z cannot fall along e. So the claim is that it never rises,
falls unless z lies along e, and that a z along e does not stay there.
"""

from fractions import Fraction

import numpy as np

from dynsys.checks.admissible import Admissible
from dynsys.engine.arithmetic.matrices import each, kernel, pivots
from dynsys.engine.arithmetic.rational_functions import Ratio
from dynsys.engine.arithmetic.roots import positive_until
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.frozen.linear_step import S


def reach(problem: Admissible, weight: np.ndarray, critical: np.ndarray) -> Fraction:
    """The w below which the claim holds on every admissible step; 0 if there is none."""
    matrix = problem.frozen.matrix
    (w,) = Ratio.variables(S)
    # A little past w_max, so that w_max itself is covered.
    end = positive_until(pivots(weight), S, min(Fraction(EDGE), problem.top * Fraction(1001, 1000)))
    growth = each(lambda entry: entry.derivative(S), weight)
    before = each(lambda entry: w.like(entry.at({S: problem.lowest_before(w)})), weight)
    fall = before - matrix.T @ weight @ matrix
    if (weight - weight.T).any():
        return Fraction(0)
    if len(matrix) == 1:
        return Fraction(0) if growth.any() else positive_until(pivots(fall), S, end)

    # Both matrices vanish along e, so the rest of each must be positive definite.
    if (growth @ critical).any() or (fall @ critical).any():
        return Fraction(0)
    others = np.delete(np.arange(len(matrix)), np.flatnonzero(critical)[0])
    rest = np.ix_(others, others)
    leaves = np.array(kernel(critical[None])) @ matrix @ critical
    end = positive_until([leaves @ leaves], S, end)
    if growth.any():  # P grows with w, so the lowest w that can precede a step is the worst
        end = positive_until(pivots(growth[rest]), S, end)
    return positive_until(pivots(fall[rest]), S, end)
