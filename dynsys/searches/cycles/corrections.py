"""Newton's changes to the nodes of a cycle, from each node's Jacobian and defect.

The first solves (I − M)·change = c, where M is the monodromy and c the defects carried round.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from flint import arb, arb_mat

from dynsys.checks.cycles import Nodes, identity, product
from dynsys.checks.steps import Jacobian

WORST_CONDITION = 1e12


def precise_changes(jacobians: Sequence[Jacobian], defects: Nodes) -> Nodes:
    """At the working precision."""
    size = len(defects[0])
    matrices = [jacobian.in_arb() for jacobian in jacobians]
    columns = [arb_mat(size, 1, defect) for defect in defects]
    carried = arb_mat(size, 1)
    for matrix, column in zip(matrices, columns):
        carried = matrix * carried + column
    changes = [_solve(identity(size) - product(matrices), carried)]
    for matrix, column in zip(matrices[:-1], columns):
        changes.append(matrix * changes[-1] + column)
    return [change.entries() for change in changes]


def _solve(matrix: arb_mat, right: arb_mat) -> arb_mat:
    try:
        return matrix.solve(right, algorithm="approx")
    except ZeroDivisionError:  # on a family of cycles, take the shortest step
        normal = matrix.transpose() * matrix
        normal += identity(matrix.nrows()) * (normal.trace() + 1) * 1e-60
        return normal.solve(matrix.transpose() * right, algorithm="approx")


@dataclass(frozen=True)
class Rough:
    """In float64, which gains only a dozen digits a step, but is far cheaper for a large state."""

    units: Sequence[arb]  # of each entry
    matrices: list[np.ndarray]
    inverse: np.ndarray

    @staticmethod
    def of(jacobians: Sequence[Jacobian], units: Sequence[arb]) -> "Rough | None":
        """None if float64 has too few digits for this cycle."""
        sizes = np.array([float(unit / units[0]) for unit in units])
        matrices = [jacobian.in_floats(sizes) for jacobian in jacobians]
        monodromy = matrices[0]
        for matrix in matrices[1:]:
            monodromy = matrix @ monodromy
        try:
            inverse = np.linalg.inv(np.eye(len(units)) - monodromy)
        except np.linalg.LinAlgError:
            return None
        condition = abs(inverse).max() * (1 + abs(monodromy).max())
        return Rough(units, matrices, inverse) if condition < WORST_CONDITION else None

    def changes(self, defects: Sequence[arb], largest: arb) -> Nodes:
        """For all the defects in one list, in its units. They may be beyond float64's range."""
        columns = np.reshape([float(defect / largest) for defect in defects], (-1, len(self.units)))
        carried = columns[0]
        for matrix, column in zip(self.matrices[1:], columns[1:]):
            carried = matrix @ carried + column
        changes = [self.inverse @ carried]
        for matrix, column in zip(self.matrices[:-1], columns):
            changes.append(matrix @ changes[-1] + column)
        units = [largest * unit for unit in self.units]
        return [list(map(operator.mul, units, change.tolist())) for change in changes]
