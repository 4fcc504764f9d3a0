"""The mean over all rows of data at many points, where that has no program of its own.

Each point is an orbit of the kernels, and each row is one of its steps.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from dynsys.engine.arithmetic.wide_arrays import Wide, pairs, widen
from dynsys.engine.kernels.batches import Hessian
from dynsys.engine.kernels.ensembles import Ensemble
from dynsys.engine.resources import slices
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.rows import Rows, symmetric


def mean_over_rows(
    rows: Rows, program: Program, values: Sequence[Fraction], points: np.ndarray
) -> Wide:
    """Of a program of (x, row), by (point, output), for wide points."""
    size = rows.dimension
    ensemble = Ensemble(rows.summing(program), pairs(values), size, [])
    width = size + len(program.outputs)
    totals = np.empty((len(points), width - size, 2))
    for part in slices(len(points), width):
        states = np.zeros((len(points[part]), width, 2), order="F")
        states[:, :size] = points[part]
        ensemble.advance(states, np.empty((len(states), 0, 2)), 0, len(rows), 1, lambda _: None)
        totals[part] = states[:, size:]
    return Wide(totals[..., 0] / len(rows), totals[..., 1])


def hessian_over_rows(rows: Rows, values: Sequence[Fraction]) -> Hessian:
    size = rows.dimension
    program = rows.hessian

    def at(x: np.ndarray) -> np.ndarray:
        return symmetric(mean_over_rows(rows, program, values, widen(x)).floats(), size)

    work = len(rows) * (len(program.code) + len(program.outputs) + rows.cost)
    return Hessian(at, is_diagonal=False, is_constant=False, cost=math.ceil(work / 2) + size**3)
