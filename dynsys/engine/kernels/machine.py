"""Taking steps of a block of orbits: by an interpreter that serves every program, or compiled.

Both come from one definition of each instruction, and give the same bits. A step function is
called as `step(rows, shared, table, before, steps)`; with no steps, it runs the setup.
"""

import functools
import threading
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dynsys.engine.arithmetic.elementary import FLOATS
from dynsys.engine.arithmetic.lanes import FLAG, Lanes, Operand, at_least, spread, where
from dynsys.engine.arithmetic.operations import ELEMENTARY
from dynsys.engine.arithmetic.wide import WIDE, Pair
from dynsys.engine.arithmetic.wide_arrays import narrow, pairs
from dynsys.engine.kernels import jit
from dynsys.engine.kernels.assembly import FORMS, ROW, SHARED, Assembly, Form, Line, assemble
from dynsys.engine.kernels.statements import (
    Doubles,
    Indices,
    Variable,
    cases,
    each,
    repeatedly,
    when,
)
from dynsys.engine.tracing.program import Program

Number = tuple[Lanes, ...]  # a float, or the two parts of a wide number
REGISTER = jit.PROCESSOR.floats_per_register


class Block(NamedTuple):
    """How many orbits run together, and in which arithmetic."""

    lanes: int
    is_wide: bool

    @property
    def parts(self) -> int:
        return 2 if self.is_wide else 1

    def apply(self, name: str, *operands: Number) -> Number:
        if self.is_wide:
            return WIDE[name](*(Pair(*operand) for operand in operands))
        return (FLOATS[name](*(operand[0] for operand in operands)),)


FLOAT_BLOCK = Block(8 * REGISTER, is_wide=False)  # an accumulator of eight registers
WIDE_BLOCK = Block(2 * REGISTER, is_wide=True)
ONE_WIDE = Block(1, is_wide=True)
ONE_FLOAT = Block(1, is_wide=False)

# Compiling and interpreting both cost in proportion to the code, so what decides is the steps.
WORTH_COMPILING = {FLOAT_BLOCK: 100_000, WIDE_BLOCK: 1_000_000, ONE_WIDE: 500_000}
LONGEST_COMPILED = {FLOAT_BLOCK: 3000, WIDE_BLOCK: 0, ONE_WIDE: 2000}
ELEMENTARY_LINES = 20  # what such a function counts for


class Memory:
    """A block's rows and shared numbers, `width` lanes at a time."""

    def __init__(self, block: Block, rows: Doubles, shared: Doubles, width: int) -> None:
        self.block = block
        self.width = width
        self.places = {ROW: rows.rows(width, block.lanes), SHARED: shared}

    def load(self, place: str, slot: Operand) -> Number:
        parts = self.block.parts
        found = (self.places[place][slot * parts + part] for part in range(parts))
        return tuple(spread(value, self.width) for value in found)

    def store(self, place: str, slot: Operand, number: Number) -> None:
        for part, value in enumerate(number):
            stored = value if place == ROW else value.lane(0)
            self.places[place][slot * self.block.parts + part] = stored

    def apply(self, name: str, *operands: Number) -> Number:
        return self.block.apply(name, *operands)

    def set_time(self, t: Lanes) -> None:
        self.places[SHARED][0] = t.as_float()

    def perform(self, form: Form, slots: Sequence[Operand], held: Number) -> Number:
        """The accumulator after one instruction."""
        if form.action == "store":
            self.store(form.places[0], slots[0], held)
            return held
        operands = [self.load(place, slot) for place, slot in zip(form.places, slots)]
        if form.action == "load":
            return operands[0]
        if len(operands) == 2:
            operands = [self.apply("mul", *operands)]
        return self.apply(
            form.action, *([*operands, held] if form.is_reversed else [held, *operands])
        )


def _interpreter(
    rows: Doubles, shared: Doubles, table: Indices, before: Lanes, steps: Lanes, *, block: Block
) -> None:
    memory = Memory(block, rows, shared, block.lanes)
    begin = 3 * where(steps > 0, table[0], 1)
    with each(0, at_least(steps, 1)) as step:
        memory.set_time(before + step + 1)
        position = Variable(begin)
        accumulator = [Variable(spread(0.0, block.lanes)) for _ in range(block.parts)]
        with repeatedly() as running:
            line = table + position.value
            position.value += 3
            for opcode in cases(line[0], len(FORMS)):
                if FORMS[opcode].action == "end":
                    running.go_on_if(spread(False, 1, FLAG))
                    continue
                held = tuple(part.value for part in accumulator)
                result = memory.perform(FORMS[opcode], (line[1], line[2]), held)
                for part, value in zip(accumulator, result):
                    part.value = value


class _Straight(Memory):
    """For code that is written out. Scratch is left to LLVM, which keeps it in registers."""

    def __init__(self, block: Block, rows: Doubles, shared: Doubles, width: int, lasting: int):
        super().__init__(block, rows, shared, width)
        self.lasting = lasting
        self.known: dict[tuple[str, Operand], Number] = {}

    def load(self, place: str, slot: Operand) -> Number:
        if (place, slot) not in self.known:
            self.known[place, slot] = super().load(place, slot)
        return self.known[place, slot]

    def store(self, place: str, slot: Operand, number: Number) -> None:
        self.known[place, slot] = number
        if place == SHARED or slot < self.lasting:
            super().store(place, slot, number)

    def run(self, lines: Sequence[Line]) -> None:
        held: Number = ()
        for form, slots in lines:
            held = self.perform(form, slots, held)


def _written_out(
    rows: Doubles,
    shared: Doubles,
    table: Indices,
    before: Lanes,
    steps: Lanes,
    *,
    block: Block,
    assembly: Assembly,
) -> None:
    import os

    width = min(block.lanes, int(os.environ.get("W", 2)) * REGISTER)

    def across(lines: Sequence[Line]) -> None:
        with each(0, block.lanes, width) as lane:
            _Straight(block, rows + lane, shared, width, assembly.lasting).run(lines)

    with when(steps.equals(0)):
        across(assembly.setup)
    with each(0, steps) as step:
        clock = _Straight(block, rows, shared, 1, assembly.lasting)
        clock.set_time(before + step + 1)
        clock.run(assembly.clock)
        across(assembly.body)


class Machine:
    """A step's program, ready to run on blocks. It is compiled once that would have paid."""

    def __init__(self, program: Program, size: int, own: int) -> None:
        self.program = program
        self.assembly = assemble(program, size, own)
        self._constants = pairs(program.constants)
        self._length = sum(
            ELEMENTARY_LINES if name in ELEMENTARY else 1 for name, _, _ in program.code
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
                self._length <= LONGEST_COMPILED.get(block, 0)
                and max(self._steps[block], expected) >= WORTH_COMPILING[block]
            )
            if is_worthwhile and block not in self._compiled:
                definition = functools.partial(_written_out, block=block, assembly=self.assembly)
                self._compiled[block] = jit.compiled(definition)
        return self._compiled.get(block) or jit.kept(_interpreter, block=block)


@functools.lru_cache(maxsize=32)
def machine_for(program: Program, size: int, own: int) -> Machine:
    """For a step with `size` states, whose first `own` parameters differ from orbit to orbit."""
    return Machine(program, size, own)
