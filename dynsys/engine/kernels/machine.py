"""A step's program, ready to run: interpreted at first, and compiled once that would have paid."""

import functools
import threading
from collections import Counter
from collections.abc import Sequence

import numpy as np

from dynsys.engine.arithmetic.operations import ELEMENTARY
from dynsys.engine.arithmetic.wide_arrays import narrow, pairs
from dynsys.engine.kernels import jit
from dynsys.engine.kernels.assembly import assemble
from dynsys.engine.kernels.blocks import FLOAT_BLOCK, ONE_FLOAT, ONE_WIDE, WIDE_BLOCK, Block
from dynsys.engine.kernels.interpreter import interpreter
from dynsys.engine.kernels.written_out import ELEMENTARY_COST, written_out
from dynsys.engine.resources import without_collection
from dynsys.engine.tracing.program import Program

# Compiling and interpreting both cost in proportion to the code, so what decides is the steps.
WORTH_COMPILING = {FLOAT_BLOCK: 200_000, ONE_WIDE: 500_000, ONE_FLOAT: 300_000, WIDE_BLOCK: 500_000}
# Longer code is hardly quicker compiled.
LONGEST_COMPILED = {FLOAT_BLOCK: 1500, ONE_WIDE: 2000, ONE_FLOAT: 5000, WIDE_BLOCK: 300}


class Machine:
    def __init__(self, program: Program, size: int, own: int) -> None:
        self.assembly = assemble(program, size, own)
        self._constants = pairs(program.constants)
        self._length = sum(
            ELEMENTARY_COST if name in ELEMENTARY else 1 for name, _, _ in program.code
        )
        self._steps = Counter[Block]()
        self._compiled: dict[Block, jit.Kernel] = {}
        self._lock = threading.Lock()

    def shared(self, block: Block, values: np.ndarray) -> np.ndarray:
        """Room for the shared numbers, from the wide values of the shared parameters."""
        numbers = np.zeros((self.assembly.shared, 2))
        given = np.concatenate([values, self._constants])
        numbers[1 : 1 + len(given)] = given
        return numbers if block.is_wide else narrow(numbers)

    def rows(self, block: Block) -> np.ndarray:
        return jit.aligned(self.assembly.rows * block.parts * block.lanes)

    def step(self, block: Block, steps: int, expected: int = 0) -> jit.Kernel:
        """The function for so many steps of a block, of `expected` in the whole job."""
        with self._lock:
            self._steps[block] += steps
            is_worthwhile = (
                self._length <= LONGEST_COMPILED[block]
                and max(self._steps[block], expected) >= WORTH_COMPILING[block]
            )
            if is_worthwhile and block not in self._compiled:
                definition = functools.partial(written_out, block=block, assembly=self.assembly)
                self._compiled[block] = jit.compiled(definition)
        return self._compiled.get(block) or jit.kept(interpreter, block=block)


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
    return Program(inputs, program.parameters, program.constants, code, program.setup, results)
