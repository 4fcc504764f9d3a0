"""Damped Newton with multiple shooting, for many starts at once, on every core."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dynsys.engine.arithmetic.wide_arrays import pairs
from dynsys.engine.kernels import jit
from dynsys.engine.kernels.blocks import ONE_FLOAT
from dynsys.engine.kernels.elimination import padded_width
from dynsys.engine.kernels.machine import machine_at_points
from dynsys.engine.kernels.newton_steps import ITERATIONS, room_for, solve_all
from dynsys.engine.resources import cores
from dynsys.engine.tracing.circles import SEAM, Space
from dynsys.engine.tracing.program import Program

LOOSE = 1e-5  # a last step this small, over the scale, has stagnated but is worth polishing
CHUNK = 1024  # the most starts that a thread takes at once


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
        self.places = np.argwhere(is_kept).astype(np.int32, order="C")
        self.machines = (
            machine_at_points(step, step.outputs),
            machine_at_points(linearised, outputs),
        )
        self.values = pairs(values)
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
        stopped = np.zeros(1, np.int32)
        bounds = np.array([self.space.lows, self.space.lengths, self.lower], float)

        def work(found: Solutions, burn_in: np.ndarray) -> int:
            count, period, size = found.nodes.shape
            steps = count * period * ITERATIONS // 4
            ready = (machine.ready(ONE_FLOAT, self.values, steps) for machine in self.machines)
            machines = [argument for arguments in ready for argument in arguments]
            room = jit.aligned(room_for(period, size, len(self.places))), np.empty(size, np.int32)
            singular = np.empty(count, np.int32)
            results = found.nodes, found.scales, found.error, singular
            sizes = count, period, size, len(self.places), padded_width(size)
            problem = self.places, bounds, stopped
            jit.kept(solve_all)(
                *machines, *problem, *room, *results, burn_in.astype(np.int32), *sizes
            )
            found.singular[:] = singular
            return count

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
            stopped[0] = 1
            pool.shutdown(cancel_futures=True)
