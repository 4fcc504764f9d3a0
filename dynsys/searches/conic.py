"""Semidefinite programs, solved by Clarabel. A solution only proposes: `checks` decides."""

import functools
import math
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

MOST_ITERATIONS = 80
BRIEF = 20_000  # a program with fewer entries is solved before Ctrl-C is missed


class Cones(NamedTuple):
    """What the rows of `bounds − matrix·x` must be, in this order."""

    zeros: int
    nonnegatives: int
    blocks: Sequence[int]  # the size of each positive semidefinite matrix, laid out by `flattening`


class Solution(NamedTuple):
    values: np.ndarray
    duals: np.ndarray  # one for each row
    iterations: int


@functools.cache
def flattening(size: int) -> np.ndarray:
    """The linear map from a symmetric matrix to its rows of a program, on (row, i, j)."""
    if size == 2:  # a second-order cone, which is much cheaper
        return np.array([[[1, 0], [0, 1]], [[1, 0], [0, -1]], [[0, 1], [1, 0]]], float)
    flatten = np.zeros((size * (size + 1) // 2, size, size))
    for row, (i, j) in enumerate(zip(*np.tril_indices(size))):
        flatten[row, i, j] = 1 if i == j else math.sqrt(2)
    return flatten


def flattened(matrices: np.ndarray) -> np.ndarray:
    """The rows of symmetric matrices, which replace the last two axes."""
    size = matrices.shape[-1]
    flatten = flattening(size)
    return matrices.reshape(*matrices.shape[:-2], size**2) @ flatten.reshape(-1, size**2).T


@functools.cache
def symmetric_units(size: int) -> np.ndarray:
    """The symmetric matrix that each of its entries on or above the diagonal stands for."""
    rows, columns = np.triu_indices(size)
    units = np.zeros((len(rows), size, size))
    units[np.arange(len(rows)), rows, columns] = units[np.arange(len(rows)), columns, rows] = 1
    return units


def maximise_last(
    matrix: Any, bounds: np.ndarray, cones: Cones, *, is_well_scaled: bool = False
) -> Solution:
    """The x with the greatest last entry for which `bounds − matrix·x` lies in the cones.

    Whatever the solver's status, this is its last iterate. A well scaled program needs no
    refinement of each step, which saves a fifth of the time.
    """
    import clarabel
    from scipy import sparse

    matrix = matrix if isinstance(matrix, sparse.csc_matrix) else sparse.csc_matrix(matrix)
    count = matrix.shape[1]
    cost = np.zeros(count)
    cost[-1] = -1
    blocks = [
        clarabel.SecondOrderConeT(3) if size == 2 else clarabel.PSDTriangleConeT(size)
        for size in cones.blocks
    ]
    kinds = [
        clarabel.ZeroConeT(cones.zeros),
        clarabel.NonnegativeConeT(cones.nonnegatives),
        *blocks,
    ]
    stopped = threading.Event()
    is_brief = matrix.nnz < BRIEF

    def solve() -> Solution:
        settings = clarabel.DefaultSettings()
        settings.verbose = False
        settings.max_iter = MOST_ITERATIONS
        settings.chordal_decomposition_enable = False  # no block has entries that are always 0
        settings.iterative_refinement_enable = not is_well_scaled
        solver = clarabel.DefaultSolver(_no_cost(count), cost, matrix, bounds, kinds, settings)
        if not is_brief:
            solver.set_termination_callback(lambda _: stopped.is_set())
        found = solver.solve()
        return Solution(np.array(found.x), np.array(found.z), found.iterations)

    if is_brief:
        return solve()
    with ThreadPoolExecutor(1) as pool:  # since Clarabel never looks for Ctrl-C
        try:
            return pool.submit(solve).result()
        finally:
            stopped.set()


@functools.cache
def _no_cost(count: int) -> Any:
    from scipy import sparse

    return sparse.csc_matrix((count, count))
