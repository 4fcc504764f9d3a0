"""Damped Newton with multiple shooting, for many starts at once, compiled once for all maps."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dynsys.engine.arithmetic.wide_arrays import floats
from dynsys.engine.kernels import elimination
from dynsys.engine.kernels.codegen import interpreter
from dynsys.engine.kernels.elimination import add_row, allocation_free
from dynsys.engine.kernels.numba_cache import compile_kernel, defined
from dynsys.engine.progress import stage
from dynsys.engine.resources import cores
from dynsys.engine.tracing.circles import SEAM, Space
from dynsys.engine.tracing.program import Program

ITERATIONS = 60
HALVINGS = 6
TIGHT, LOOSE = 1e-11, 1e-5  # last step over scale: converged; stagnated, but worth polishing
CHUNK = 1024  # the most starts that a thread takes at once

execute = defined(interpreter(is_wide=False), "interpreter").execute
_SOURCE = """
from dynsys.engine.kernels import newton

def kernel(step, linearised, problem, room, found, burn_in):
    problem = newton.Problem(newton.Machine(*step), newton.Machine(*linearised), *problem)
    newton.solve_all(problem, newton.Room(*room), newton.Solutions(*found), burn_in)
"""
_MACHINE = "Tuple((u4[:, ::1], i8, u4[::1], f8[::1]))"
_SIGNATURE = (
    f"void({_MACHINE}, {_MACHINE}, Tuple((u4[:, ::1], f8[:, ::1], f8[::1], b1[::1])), "
    f"Tuple(({'f8[:, ::1], ' * 6}f8[::1], f8[::1], i8[::1])), "
    "Tuple((f8[:, :, ::1], f8[:, ::1], f8[::1], b1[::1])), i8[::1])"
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

    def only(self, chosen: np.ndarray | slice) -> "Solutions":
        return Solutions(*(field[chosen] for field in self))


Pending = Callable[[], Solutions]  # waits for them


class Machine(NamedTuple):
    """A program as `execute` runs it."""

    code: np.ndarray
    setup: int
    outputs: np.ndarray
    registers: np.ndarray

    @staticmethod
    def of(program: Program, values: Sequence[Fraction]) -> "Machine":
        code, outputs = program.tables
        registers = np.zeros(program.first_result + len(code))
        registers[program.inputs : program.first_result] = floats([*values, *program.constants])
        return Machine(code, program.setup, outputs, registers)

    def for_one_thread(self) -> tuple:
        return tuple(self._replace(registers=self.registers.copy()))


class Problem(NamedTuple):
    step: Machine  # gives the next state
    linearised: Machine  # gives that, then each of the Jacobian's entries that can differ from 0
    places: np.ndarray  # the row and the column of each of those
    circles: np.ndarray  # where each variable's begins, and its length
    lower: np.ndarray
    stopped: np.ndarray  # its one entry is set from outside


class Room(NamedTuple):
    """One thread's working memory. The first four have a row for each node."""

    defects: np.ndarray  # the node's image, less the next node
    slopes: np.ndarray
    change: np.ndarray
    before: np.ndarray
    total: np.ndarray
    product: np.ndarray
    scale: np.ndarray
    inverse_scale: np.ndarray
    order: np.ndarray


class Solver:
    """For a `step` from a state to the next; `linearised` also gives its Jacobian, by rows."""

    def __init__(
        self,
        step: Program,
        linearised: Program,
        values: Sequence[Fraction],
        space: Space,
        lower: np.ndarray,
    ) -> None:
        size = linearised.inputs
        constants = enumerate(linearised.constants, size + linearised.parameters)
        zeros = [register for register, value in constants if value == 0]
        slopes = np.array(linearised.outputs[size:]).reshape(size, size)
        is_kept = ~np.isin(slopes, zeros)
        outputs = (*linearised.outputs[:size], *slopes[is_kept].tolist())
        self.places = np.argwhere(is_kept).astype(np.uint32, order="C")
        self.step = Machine.of(step, values)
        self.linearised = Machine.of(replace(linearised, outputs=outputs), values)
        self.space = space
        self.lower = lower

    def solve(self, starts: Starts) -> Solutions:
        """The starts that converged to a cycle. No node goes below `lower`."""
        with self.at_work() as begin:
            return begin(starts)()

    @contextmanager
    def at_work(
        self, advance: Callable[[int], None] = lambda _: None
    ) -> Iterator[Callable[[Starts], Pending]]:
        """Yields a function that sets threads to `solve`. They all stop when the context ends."""
        with stage("compiling Newton's method"):
            kernel = compile_kernel(_SOURCE, _SIGNATURE)
        stopped = np.zeros(1, bool)
        problem = self.places, np.array([self.space.lows, self.space.lengths]), self.lower, stopped

        def work(found: Solutions, burn_in: np.ndarray) -> int:
            machines = self.step.for_one_thread(), self.linearised.for_one_thread()
            room = self._room(found.nodes.shape[1])
            kernel(*machines, problem, tuple(room), tuple(found), burn_in)
            return len(burn_in)

        def begin(starts: Starts) -> Pending:
            count = len(starts.nodes)
            nodes, scales = (np.array(given, float, order="C") for given in starts[:2])
            found = Solutions(nodes, scales, np.empty(count), np.zeros(count, bool))
            chunk = min(CHUNK, count // (2 * cores()) + 1)
            parts = [slice(first, first + chunk) for first in range(0, count, chunk)]
            futures = [pool.submit(work, found.only(part), starts.burn_in[part]) for part in parts]

            def wait() -> Solutions:
                for future in futures:
                    advance(future.result())
                converged = found.only(found.error <= LOOSE)
                return converged._replace(nodes=self.space.wrapped(converged.nodes, SEAM))

            return wait

        pool = ThreadPoolExecutor(cores())
        try:
            yield begin
        finally:
            stopped[0] = True
            pool.shutdown(cancel_futures=True)

    def _room(self, period: int) -> Room:
        size = len(self.lower)
        return Room(
            defects=np.empty((period, size)),
            slopes=np.empty((period, len(self.places))),
            change=np.empty((period, size)),
            before=np.empty((period, size)),
            total=elimination.padded(size),
            product=elimination.padded(size),
            scale=np.empty(size),
            inverse_scale=np.empty(size),
            order=np.empty(size, np.int64),
        )


@allocation_free
def solve_all(problem: Problem, room: Room, found: Solutions, burn_in: np.ndarray) -> None:
    code, setup, outputs, r = problem.step
    _, period, size = found.nodes.shape
    execute(code, 0, r)
    execute(problem.linearised.code, 0, problem.linearised.registers)
    for start in range(len(burn_in)):
        z = found.nodes[start]
        for k in range(burn_in[start] + period - 1 if burn_in[start] >= 0 else 0):
            if problem.stopped[0]:
                return
            at = max(k - burn_in[start], 0)
            for j in range(size):
                r[j] = z[at, j]
            execute(code, setup, r)
            for j in range(size):
                z[max(k + 1 - burn_in[start], 0), j] = r[outputs[j]]
        found.error[start], found.singular[start] = _newton(problem, room, z, found.scales[start])
        for j in range(size):
            found.scales[start, j] = room.scale[j]


@allocation_free
def _newton(problem: Problem, room: Room, z: np.ndarray, given: np.ndarray) -> tuple[float, bool]:
    period, size = z.shape
    length = np.inf
    singular = False
    stalls = 0
    has_slopes = False
    for _ in range(ITERATIONS):
        if problem.stopped[0]:
            break
        if not has_slopes:
            _evaluate(problem.linearised, problem.circles, room, z)
        for j in range(size):
            largest = 0.0
            for k in range(period):
                largest = max(largest, abs(z[k, j]))
                room.before[k, j] = z[k, j]
            room.scale[j] = min(max(largest, 1e-4 * given[j]), 1e2 * given[j])
            room.inverse_scale[j] = 1 / room.scale[j]
        defect = _size(room.defects, room.inverse_scale)
        if not defect < 1e30:
            return np.inf, False
        singular = _direction(problem.places, room)
        length = max(_size(room.change, room.inverse_scale), defect)
        if length < TIGHT or stalls > 3:
            break
        fraction = 1.0
        reached = np.inf
        for halvings in range(HALVINGS + 1):
            _move(z, room, fraction, problem.lower)
            # A whole step is usually taken, and then its slopes are needed next.
            has_slopes = halvings == 0
            _evaluate(problem.linearised if has_slopes else problem.step, problem.circles, room, z)
            reached = _size(room.defects, room.inverse_scale)
            if reached < 2 * defect:
                break
            fraction *= 0.4
        stalls += not reached < defect
    return length, singular


@allocation_free
def _move(z: np.ndarray, room: Room, fraction: float, lower: np.ndarray) -> None:
    for k in range(len(z)):
        for j in range(len(lower)):
            before = room.before[k, j]
            floor = lower[j] + 0.01 * (before - lower[j]) if lower[j] > -np.inf else -np.inf
            z[k, j] = max(before + fraction * room.change[k, j], floor)


@allocation_free
def _evaluate(machine: Machine, circles: np.ndarray, room: Room, z: np.ndarray) -> None:
    """Each node's defect, and its slopes if the machine gives them."""
    code, setup, outputs, r = machine
    period, size = z.shape
    for k in range(period):
        for j in range(size):
            r[j] = _wrapped(z[k, j], circles[0, j] - SEAM * circles[1, j], circles[1, j])
        execute(code, setup, r)
        following = (k + 1) % period
        for j in range(size):
            defect = r[outputs[j]] - z[following, j]
            room.defects[k, j] = _wrapped(defect, -circles[1, j] / 2, circles[1, j])
        for j in range(len(outputs) - size):
            # A slope without a value is left out, which at worst costs a step.
            slope = r[outputs[size + j]]
            room.slopes[k, j] = slope if np.isfinite(slope) else 0.0


@allocation_free
def _wrapped(value: float, low: float, length: float) -> float:
    return value - length * np.floor((value - low) / length) if length else value


@allocation_free
def _size(rows: np.ndarray, inverse_scale: np.ndarray) -> float:
    total = 0.0
    for k in range(len(rows)):
        for j in range(len(inverse_scale)):
            total += (rows[k, j] * inverse_scale[j]) ** 2
    return np.sqrt(total / len(rows))


@allocation_free
def _direction(places: np.ndarray, room: Room) -> bool:
    """Newton's step, by condensing the cyclic system to (I − M)·change[0] = c.

    `total` gathers −M and c, in units of the scale. Returns whether I − M is singular.
    """
    defects, slopes, change, _, total, product, scale, inverse_scale, order = room
    period, size = change.shape
    for k in range(period):
        product.fill(0.0)
        for i in range(size):
            product[i, size] = defects[k, i] * inverse_scale[i]
        for entry in range(len(places)):
            i = places[entry, 0]
            j = places[entry, 1]
            slope = slopes[k, entry] * scale[j] * inverse_scale[i]
            if k:
                add_row(product, i, slope, total, j, 0)
            else:
                product[i, j] = -slope
        total, product = product, total
    for i in range(size):
        total[i, i] += 1
    rank = elimination.solve(total, order, change[0])
    for i in range(size):
        change[0, i] *= scale[i]
    for k in range(period - 1):
        for i in range(size):
            change[k + 1, i] = defects[k, i]
        for entry in range(len(places)):
            change[k + 1, places[entry, 0]] += slopes[k, entry] * change[k, places[entry, 1]]
    return rank < size
