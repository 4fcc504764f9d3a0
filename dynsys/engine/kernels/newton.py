"""Damped Newton with multiple shooting, for many starts at once, compiled once for all maps."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dynsys.engine.arithmetic.wide_arrays import floats
from dynsys.engine.kernels.codegen import interpreter
from dynsys.engine.kernels.numba_cache import compile_kernel, defined, rare_function
from dynsys.engine.resources import cores
from dynsys.engine.tracing.circles import SEAM, Space
from dynsys.engine.tracing.program import Program

ITERATIONS = 60
HALVINGS = 6
TIGHT, LOOSE = 1e-11, 1e-5  # last step over scale: converged; stagnated, but worth polishing
SINGULAR = 1e-9

execute = defined(interpreter(is_wide=False), "interpreter").execute
_SOURCE = """
from dynsys.engine.kernels import newton

def kernel(code, setup, outputs, r, circles, lower, nodes, scales, burn_in, error, singular):
    machine = code, setup, outputs, r, circles
    newton.solve_all(machine, lower, nodes, scales, burn_in, error, singular)
"""
_SIGNATURE = (
    "void(u4[:, ::1], i8, u4[::1], f8[::1], f8[:, ::1], f8[::1], f8[:, :, ::1], f8[:, ::1], "
    "i8[::1], f8[::1], b1[::1])"
)


class Starts(NamedTuple):
    nodes: np.ndarray  # (start, step, variable)
    scales: np.ndarray  # (start, variable): the size of a meaningful change
    burn_in: np.ndarray  # iterate the first node this often, then fill the others; −1 to keep all


class Solutions(NamedTuple):
    nodes: np.ndarray
    scales: np.ndarray
    error: np.ndarray  # the last Newton step, over the scale
    singular: np.ndarray  # whether a multiplier is 1

    def only(self, chosen: np.ndarray) -> "Solutions":
        return Solutions(*(field[chosen] for field in self))


def solve(
    linearised: Program, values: Sequence[Fraction], space: Space, lower: np.ndarray, starts: Starts
) -> Solutions:
    """The starts that converged to a cycle. No node goes below `lower`."""
    kernel = compile_kernel(_SOURCE, _SIGNATURE)
    code, outputs = linearised.tables
    registers = np.zeros(linearised.first_result + len(code))
    registers[linearised.inputs : linearised.first_result] = floats(
        [*values, *linearised.constants]
    )
    count = len(starts.nodes)
    found = Solutions(
        np.array(starts.nodes, float, order="C"),
        np.array(starts.scales, float, order="C"),
        np.empty(count),
        np.zeros(count, bool),
    )

    def work(first: int) -> None:
        part = slice(first, first + 256)
        nodes, scales, error, singular = (field[part] for field in found)
        kernel(
            code,
            linearised.setup,
            outputs,
            registers.copy(),
            np.array([space.lows, space.lengths]),
            lower,
            nodes,
            scales,
            starts.burn_in[part],
            error,
            singular,
        )

    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(work, range(0, count, 256)))
    found = found.only(found.error <= LOOSE)
    return found._replace(nodes=space.wrapped(found.nodes, SEAM))


@rare_function
def solve_all(
    machine: tuple,
    lower: np.ndarray,
    nodes: np.ndarray,
    scales: np.ndarray,
    burn_in: np.ndarray,
    error: np.ndarray,
    singular: np.ndarray,
) -> None:
    code, setup, outputs, r, _ = machine
    _, period, size = nodes.shape
    execute(code, 0, r)
    # One row per node: its defect, then its Jacobian.
    local = np.empty((period, size + size * size))
    room = (np.empty((size, size + 1)), np.empty((size, size + 1)), np.empty(size, np.int64))
    step = np.empty((period, size))
    before = np.empty((period, size))
    scale = np.empty(size)
    for start in range(len(nodes)):
        z = nodes[start]
        for k in range(burn_in[start] + period - 1 if burn_in[start] >= 0 else 0):
            at = max(k - burn_in[start], 0)
            for j in range(size):
                r[j] = z[at, j]
            execute(code, setup, r)
            for j in range(size):
                z[max(k + 1 - burn_in[start], 0), j] = r[outputs[j]]
        error[start], singular[start] = _newton(
            machine, lower, z, scales[start], scale, local, step, before, room
        )
        for j in range(size):
            scales[start, j] = scale[j]


@rare_function
def _newton(
    machine: tuple,
    lower: np.ndarray,
    z: np.ndarray,
    given: np.ndarray,
    scale: np.ndarray,
    local: np.ndarray,
    step: np.ndarray,
    before: np.ndarray,
    room: tuple,
) -> tuple[float, bool]:
    period, size = z.shape
    _linearise(machine, z, local)
    length = np.inf
    singular = False
    stalls = 0
    for _ in range(ITERATIONS):
        for j in range(size):
            largest = 0.0
            for k in range(period):
                largest = max(largest, abs(z[k, j]))
                before[k, j] = z[k, j]
            scale[j] = min(max(largest, 1e-4 * given[j]), 1e2 * given[j])
        defect = _size(local, scale)
        if not defect < 1e30:
            return np.inf, False
        singular = _direction(local, scale, step, room)
        length = max(_size(step, scale), defect)
        if length < TIGHT or stalls > 3:
            break
        fraction = 1.0
        for _ in range(HALVINGS + 1):
            for k in range(period):
                for j in range(size):
                    floor = (
                        lower[j] + 0.01 * (before[k, j] - lower[j])
                        if lower[j] > -np.inf
                        else -np.inf
                    )
                    z[k, j] = max(before[k, j] + fraction * step[k, j], floor)
            _linearise(machine, z, local)
            if _size(local, scale) < 2 * defect:
                break
            fraction *= 0.4
        stalls += not _size(local, scale) < defect
    return length, singular


@rare_function
def _linearise(machine: tuple, z: np.ndarray, local: np.ndarray) -> None:
    code, setup, outputs, r, circles = machine
    period, size = z.shape
    for k in range(period):
        for j in range(size):
            r[j] = _wrapped(z[k, j], circles[0, j] - SEAM * circles[1, j], circles[1, j])
        execute(code, setup, r)
        for j in range(size):
            defect = r[outputs[j]] - z[(k + 1) % period, j]
            local[k, j] = _wrapped(defect, -circles[1, j] / 2, circles[1, j])
        for j in range(size, len(outputs)):
            # A slope without a value is left out, which at worst costs a step.
            local[k, j] = r[outputs[j]] if np.isfinite(r[outputs[j]]) else 0.0


@rare_function
def _wrapped(value: float, low: float, length: float) -> float:
    return value - length * np.floor((value - low) / length) if length else value


@rare_function
def _size(rows: np.ndarray, scale: np.ndarray) -> float:
    total = 0.0
    for k in range(len(rows)):
        for j in range(len(scale)):
            total += (rows[k, j] / scale[j]) ** 2
    return np.sqrt(total / len(rows))


@rare_function
def _direction(local: np.ndarray, scale: np.ndarray, step: np.ndarray, room: tuple) -> bool:
    """Newton's step, by condensing the cyclic system to (I − M)·step[0] = c."""
    period, size = step.shape
    total, product, order = room
    for i in range(size):
        for j in range(size + 1):
            total[i, j] = i == j
    for k in range(period):
        for i in range(size):
            for j in range(size + 1):
                entry = local[k, i] if j == size else 0.0
                for m in range(size):
                    entry += local[k, size + i * size + m] * total[m, j]
                product[i, j] = entry
        total, product = product, total
    for i in range(size):
        for j in range(size):
            total[i, j] = (i == j) - total[i, j] * scale[j] / scale[i]
        total[i, size] /= scale[i]
    rank = _eliminate(total, order)
    for i in range(size):
        step[0, order[i]] = total[i, size] / total[i, i] * scale[order[i]] if i < rank else 0.0
    for k in range(period - 1):
        for i in range(size):
            entry = local[k, i]
            for m in range(size):
                entry += local[k, size + i * size + m] * step[k, m]
            step[k + 1, i] = entry
    return rank < size


@rare_function
def _eliminate(rows: np.ndarray, order: np.ndarray) -> int:
    """Gauss–Jordan with complete pivoting, which stops at the rank. `order` tracks the columns."""
    size = len(rows)
    for j in range(size):
        order[j] = j
    for k in range(size):
        row = k
        column = k
        for i in range(k, size):
            for j in range(k, size):
                if abs(rows[i, j]) > abs(rows[row, column]):
                    row = i
                    column = j
        if not abs(rows[row, column]) > SINGULAR:
            return k
        for j in range(size + 1):
            rows[k, j], rows[row, j] = rows[row, j], rows[k, j]
        for i in range(size):
            rows[i, k], rows[i, column] = rows[i, column], rows[i, k]
        order[k], order[column] = order[column], order[k]
        for i in range(size):
            factor = rows[i, k] / rows[k, k] if i != k else 0.0
            for j in range(k, size + 1):
                rows[i, j] -= factor * rows[k, j]
    return size
