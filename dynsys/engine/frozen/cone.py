"""The aligned cone of a frozen family: between x = 0 and the critical eigenvector.

With h = covector·(x, y), which is 0 on that eigenvector, the cone is xh > 0. The formulas serve
rationals, arrays of floats and symbols alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from dynsys.engine.arithmetic.matrices import each
from dynsys.engine.arithmetic.roots import positive_roots
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.frozen.frozen_map import Frozen, evaluate
from dynsys.engine.frozen.linear_step import S
from dynsys.engine.tracing.symbols import Symbolic
from dynsys.model.errors import NotApplicable

Covector = tuple[Symbolic, Symbolic]
Matrix = Sequence[Sequence[Symbolic]] | np.ndarray


@dataclass(frozen=True)
class Cone:
    """The aligned cone xh > 0 of a frozen map with two variables, as `FrozenMap.cone` gives it.

    Attributes:
        covector: The weights that give h from x and the buffer, at unit curvature.
        matrix: A(w) in the coordinates (x, h), as exact functions of w.
        invariant_from: The frozen map keeps the cone at every w above this.
    """

    covector: np.ndarray
    matrix: np.ndarray  # A(w) in the coordinates (x, h)
    invariant_from: Fraction  # −A(w) has no negative entry for any greater w

    def survival(self, w: np.ndarray) -> np.ndarray:
        """The lowest and highest slope −h/x that a step at each w leaves misaligned.

        Args:
            w: An array of its values.

        Returns:
            The two slopes on a new last axis; NaN unless w is above `invariant_from`.

        Examples:
            >>> cone = dynsys.frozen_map(dynsys.system("adam")).cone
            >>> cone.survival(np.array([3.0])).round(3).tolist()
            [[0.556, 0.741]]
        """
        matrices = evaluate(self.matrix, np.where(w > float(self.invariant_from), w, np.nan))
        with np.errstate(all="ignore"):
            return np.sort(matrices[..., 0] / matrices[..., 1], axis=-1)


def height(covector: Covector | np.ndarray, x: Symbolic, y: Symbolic) -> Symbolic:
    """h."""
    return covector[0] * x + covector[1] * y


def alignment(x: Symbolic, h: Symbolic) -> Symbolic:
    """1 inside the cone xh > 0, −1 outside, and 0 on its boundary.

    Args:
        x: The distance to the minimum, as a number or an array.
        h: The cone's other coordinate, as `cone_coordinates` gives it.

    Examples:
        >>> from dynsys.toolkit import alignment
        >>> alignment(np.array([1, -1, 1, 0]), np.array([2, -2, -2, 2])).tolist()
        [1, 1, -1, 0]
    """
    return np.sign(x) * np.sign(h)


def cone_of(frozen: Frozen) -> Cone:
    """Raises NotApplicable, with the reason, where the frozen map has no such cone."""
    frozen.require_derived()
    if frozen.family.is_rescaled:
        raise NotApplicable(
            "a buffer is scaled by one factor of p, so no one cone holds as p moves"
        )
    if frozen.period > 1:
        raise NotApplicable(
            f"the rule repeats only every {frozen.period:,} steps, so no one step's cone is its own"
        )
    if frozen.is_forced:
        raise NotApplicable("the rule adds terms of its own, which can push a run out of any cone")
    if len(frozen.family.matrix) == 1:
        raise NotApplicable("the frozen map has x as its only variable, so there is no cone")
    if len(frozen.family.matrix) > 2:
        raise NotApplicable(
            "the frozen map has more than two variables, so x = 0 and one eigenvector bound no cone"
        )
    if frozen.threshold.crossing != "flip" or not frozen.threshold.passes:
        raise NotApplicable(
            "the frozen map does not lose stability by a flip, so it has no such cone"
        )
    of_x, of_y = critical_covector(each(lambda e: e.at({S: Fraction(EDGE)}), frozen.matrix))
    if not of_y:
        raise NotApplicable("on the edge the frozen map's x does not depend on its other variable")

    covector = np.array([of_x, of_y]) / abs(of_x or of_y)
    matrix: np.ndarray = np.array(in_cone_coordinates(frozen.matrix, (covector[0], covector[1])))
    roots = [high for entry in matrix.flat for _, high in positive_roots(entry.top * entry.bottom)]
    start = max([Fraction(EDGE), *roots])
    beyond = each(lambda entry: entry.at({S: start + 1}), matrix)
    if (beyond > 0).any() or not (beyond < 0).any(axis=1).all():
        raise NotApplicable(
            "the cone between x = 0 and the critical eigenvector is not invariant for large w"
        )
    return Cone(covector, matrix, start)


def cell_covectors(on_edge: Matrix, far_above: Matrix) -> Covector:
    """For many frozen maps at once, in floats, from A at two sharpnesses; 0 where there is none."""
    (a, b), (c, d) = on_edge
    has_cone = abs((a + 1) * (d + 1) - b * c) < 1e-9
    covector = critical_covector(on_edge)
    for row in in_cone_coordinates(far_above, covector):
        for entry in row:
            has_cone = has_cone & (entry <= 1e-3)
    return np.where(has_cone, covector[0], 0), np.where(has_cone, covector[1], 0)


def critical_covector(on_edge: Matrix) -> Covector:
    """The first row of A + I annihilates the eigenvector; this sign makes h push x as x does."""
    own, push = on_edge[0]
    return -(own + 1), -push


def in_cone_coordinates(matrix: Matrix, covector: Covector) -> list[list[Symbolic]]:
    (a, b), (c, d) = matrix
    of_x, of_y = covector
    x_row = [a - b * (of_x / of_y), b / of_y]
    y_row = [c - d * (of_x / of_y), d / of_y]
    return [x_row, [height(covector, x, y) for x, y in zip(x_row, y_row)]]
