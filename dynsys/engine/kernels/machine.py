"""A step's program, ready to run: interpreted at first, and compiled once that would have paid."""

import functools
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dynsys.engine.arithmetic.wide_arrays import narrow, pairs
from dynsys.engine.kernels import jit
from dynsys.engine.kernels.assembly import assemble
from dynsys.engine.kernels.blocks import FLOAT_BLOCK, ONE_FLOAT, ONE_WIDE, WIDE_BLOCK, Block
from dynsys.engine.kernels.interpreter import interpreter
from dynsys.engine.kernels.levels import by_levels, levels_of
from dynsys.engine.kernels.written_out import cost_of, written_out
from dynsys.engine.resources import without_collection
from dynsys.engine.tracing.program import Program

# Compiling and interpreting both cost in proportion to the code, so what decides is the steps.
WORTH_COMPILING = {FLOAT_BLOCK: 200_000, ONE_WIDE: 500_000, ONE_FLOAT: 300_000, WIDE_BLOCK: 500_000}
# Longer code is hardly quicker compiled.
LONGEST_COMPILED = {FLOAT_BLOCK: 1500, ONE_WIDE: 200, ONE_FLOAT: 5000, WIDE_BLOCK: 300}


class Ready(NamedTuple):
    """A function that takes steps of a block, and its first arguments."""

    step: jit.Kernel
    rows: np.ndarray
    shared: np.ndarray
    table: np.ndarray


class Machine:
    def __init__(self, program: Program, size: int, own: int) -> None:
        addresses = {Fraction(t.name): Fraction(t.memory.ctypes.data) for t in program.tables}
        constants = program.constants
        self._constants = pairs(
            [addresses.get(c, c) for c in constants] if addresses else constants
        )
        self._draws = program.draws
        self._length = sum(cost_of(name) for name, _, _ in program.code)
        self._assembly = functools.cache(lambda: assemble(program, size, own))
        self._levels = functools.cache(lambda: levels_of(program, size, own))
        self._steps = Counter[Block]()
        self._compiled: dict[Block, jit.Kernel] = {}
        self._lock = threading.Lock()

    def ready(self, block: Block, values: np.ndarray, steps: int, expected: int = 0) -> Ready:
        """For so many steps of a block, of `expected` in the whole job.

        `values` has the wide values of the shared parameters.
        """
        given = np.concatenate([np.zeros((1, 2)), values, self._constants])  # t comes first
        with self._lock:
            self._steps[block] += steps
            is_worthwhile = (
                self._length <= LONGEST_COMPILED[block]
                and max(self._steps[block], expected) >= WORTH_COMPILING[block]
            )
            if is_worthwhile and block not in self._compiled:
                definition = functools.partial(written_out, block=block, assembly=self._assembly())
                self._compiled[block] = jit.compiled(definition)
            if block == ONE_WIDE and block not in self._compiled:
                table, floats = self._levels()
                return Ready(jit.kept(by_levels, draws=self._draws), np.empty(floats), given, table)
            assembly = self._assembly()
        shared = np.zeros((assembly.shared, 2))
        shared[: len(given)] = given
        return Ready(
            self._compiled.get(block) or jit.kept(interpreter, block=block, draws=self._draws),
            jit.aligned(assembly.rows * block.parts * block.lanes),
            shared if block.is_wide else narrow(shared),
            assembly.table,
        )


@functools.lru_cache(maxsize=32)
def machine_for(program: Program, size: int, own: int) -> Machine:
    """For a step with `size` states, whose first `own` parameters differ from orbit to orbit."""
    return Machine(program, size, own)


def machine_at_points(program: Program, outputs: Sequence[int]) -> Machine:
    """For any program. Its inputs stay in the first rows, and these outputs follow them."""
    return machine_for(as_a_step(program, outputs), program.inputs, 0)


@without_collection()
def as_a_step(program: Program, outputs: Sequence[int], spare: int = 0) -> Program:
    """One that keeps the inputs and then gives the outputs. It ignores t and `spare` states."""
    size = program.inputs
    inputs = size + spare + 1
    later = program.first_result + len(program.code) - size
    moved = [*range(size), *range(inputs, inputs + later)]
    code = tuple([(name, moved[a], moved[b]) for name, a, b in program.code])
    results = (*range(size), *(moved[k] for k in outputs))
    return replace(program, inputs=inputs, code=code, outputs=results)
