"""The kernel that takes steps of one orbit, for any program, in the wide arithmetic.

One orbit cannot fill a vector's lanes, but most of a large step's instructions do not wait for each
other. They are sorted by their *level*, the longest path to them from an input, and then by
operation. Each *run* of equal ones is then a tight loop, whose turns the processor overlaps.

A step is first tried in float64. That gives the same bits, unless the processor's flags go up.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dynsys.engine.arithmetic import wide
from dynsys.engine.arithmetic.lanes import FLAG, Lanes, Operand, at_most, joined, spread, where
from dynsys.engine.arithmetic.operations import DRAWS, ELEMENTARY, OPERATIONS
from dynsys.engine.kernels.assembly import uses_of
from dynsys.engine.kernels.blocks import ONE_FLOAT, ONE_WIDE, REGISTER, Block, Number
from dynsys.engine.kernels.flags import has_left_the_range, lower_flags
from dynsys.engine.kernels.statements import (
    Doubles,
    Indices,
    Variable,
    cases,
    each,
    repeatedly,
    when,
    whole,
)
from dynsys.engine.resources import without_collection
from dynsys.engine.tracing.program import Program

# These cost more than gathering their operands does.
WORTH_LANES = ELEMENTARY | {"sqrt", "uniform", "normal", "shuffled"}
# An operation and its count of operands. With three, it is applied to the first and a product.
KINDS = (*((name, each.arity) for name, each in OPERATIONS.items()), ("add", 3), ("sub", 3))
_OPCODES = {kind: opcode for opcode, kind in enumerate(KINDS)}
Instruction = tuple[int, str, tuple[int, ...]]  # its register, operation and operands


class _Header(NamedTuple):
    """How a table begins. The outputs' slots follow, then the runs of the setup and of the step.

    The slots hold the state, the orbit's own parameters, the further outputs, t, the shared
    numbers, each instruction's result, and last a copy of the outputs. A run is its length, its
    kind, and the slots of each instruction's operands. One of length 0 ends a list of them.
    """

    size: Operand
    own: Operand
    outputs: Operand
    setup_slot: Operand  # of the setup's first result
    step_slot: Operand
    spare_slot: Operand
    step_runs: Operand  # where in the table


class Levels(NamedTuple):
    table: np.ndarray
    floats: int  # of room that the kernel needs


@without_collection()
def levels_of(program: Program, size: int, own: int) -> Levels:
    """For a step with `size` states, whose first `own` parameters differ from orbit to orbit."""
    outputs = len(program.outputs)
    shared = program.first_result - program.inputs - own
    t = outputs + own
    slots = [*range(size), t, *range(size, size + own), *range(t + 1, t + 1 + shared)]
    slots += [0] * len(program.code)
    free = t + 1 + shared
    first_slots = []
    sections = []
    for instructions in _with_products_joined(program):
        depths = [0] * len(slots)
        runs = defaultdict[tuple[int, int], list[Instruction]](list)
        for instruction in instructions:
            k, name, operands = instruction
            depths[k] = max(map(depths.__getitem__, operands)) + 1
            runs[depths[k], _OPCODES[name, len(operands)]].append(instruction)
        first_slots.append(free)
        section: list[int] = []
        for (_, opcode), members in sorted(runs.items()):
            section += (len(members), opcode)
            for k, _, operands in members:
                section += map(slots.__getitem__, operands)
                slots[k] = free
                free += 1
        sections.append([*section, 0])
    step_runs = len(_Header._fields) + outputs + len(sections[0])
    header = _Header(size, own, outputs, first_slots[0], first_slots[1], free, step_runs)
    entries = itertools.chain(header, (slots[k] for k in program.outputs), *sections)
    return Levels(np.fromiter(entries, np.int32), 3 * (free + outputs) + 1 + REGISTER)


def _with_products_joined(program: Program) -> tuple[list[Instruction], list[Instruction]]:
    """The setup and the step. A product that only one sum of the step reads is part of that."""
    uses = uses_of(program)
    stepping = program.first_result + program.setup
    found: dict[int, Instruction] = {}

    def is_term(k: int) -> bool:
        return k >= stepping and uses[k] == 1 and found[k][1] == "mul"

    for k, (name, a, b) in enumerate(program.code, program.first_result):
        total, term = (b, a) if name == "add" and not is_term(b) else (a, b)
        if name in ("add", "sub") and a != b and is_term(term):
            found[k] = k, name, (total, *found.pop(term)[2])
        else:
            found[k] = k, name, (a, b)[: OPERATIONS[name].arity]
    instructions = list(found.values())
    return instructions[: program.setup], instructions[program.setup :]


class _Slots(NamedTuple):
    """The numbers of one arithmetic."""

    block: Block
    memory: Doubles
    draws: bool = False  # whether it has code for those

    def read(self, slot: Operand) -> Number:
        parts = self.block.parts
        return tuple(self.memory[parts * slot + part] for part in range(parts))

    def write(self, slot: Operand, number: Number) -> None:
        for part, value in enumerate(number):
            self.memory[self.block.parts * slot + part] = value

    def run(self, table: Indices, begin: Lanes, first_slot: Lanes) -> None:
        position = Variable(begin)
        free = Variable(first_slot)
        with repeatedly() as running:
            line = table + position.value
            length = line[0]
            running.go_on_if(length > 0)
            first = free.value
            free.value = first + length
            for opcode in cases(line[1], len(KINDS)):
                name, arity = KINDS[opcode]
                if name in DRAWS and not self.draws:
                    continue
                is_in_lanes = name in WORTH_LANES and not self.block.is_wide
                loop = self._in_lanes if is_in_lanes else self._in_turn
                loop(name, [(line + 2 + j).rows(1, arity) for j in range(arity)], length, first)
                position.value += 2 + arity * length

    def _in_turn(self, name: str, operands: list[Indices], length: Lanes, first: Lanes) -> None:
        with each(0, length) as k:
            numbers = [self.read(slots[k]) for slots in operands]
            apply = self.block.with_product if len(numbers) == 3 else self.block.apply
            self.write(first + k, apply(name, *numbers))

    def _in_lanes(self, name: str, operands: list[Indices], length: Lanes, first: Lanes) -> None:
        """Spare lanes repeat the last instruction, and fill slots whose turn is yet to come."""
        with each(0, length, REGISTER) as k:
            members = [at_most(k + lane, length - 1) for lane in range(REGISTER)]
            numbers = ((joined([self.memory[slots[j]] for j in members]),) for slots in operands)
            (self.memory + (first + k)).rows(REGISTER)[0] = self.block.apply(name, *numbers)[0]


def by_levels(
    rows: Doubles, shared: Doubles, table: Indices, before: Lanes, steps: Lanes, *, draws: bool
) -> None:
    """As the steps of `blocks` are, but for at most one step at a call."""
    header = _Header(*(table[k] for k in range(len(_Header._fields))))
    size, own, outputs, setup_slot, step_slot, spare_slot, step_runs = map(whole, header)
    sources = table + len(header)
    t = outputs + own
    fixed_fit = rows + 2 * (spare_slot + outputs)  # whether the setup's values fit in floats
    wides = _Slots(ONE_WIDE, rows, draws)
    floats = _Slots(ONE_FLOAT, fixed_fit + 1, draws)

    def narrowed(start: Operand, stop: Operand) -> Lanes:
        """Whether they all fit."""
        fit = Variable(spread(True, 1, FLAG))
        with each(start, stop) as slot:
            number = wide.Pair(*wides.read(slot))
            fit.value &= abs(number.k) <= 1.0
            with when(fit.value):
                floats.write(slot, (wide.narrow(number),))
        return fit.value

    def deliver(output: Callable[[Lanes], Number]) -> None:
        with each(0, outputs) as j:
            wides.write(where(j < size, j, j + own), output(j))

    is_setup = steps.equals(0)
    is_done = Variable(spread(False, 1, FLAG))
    with when(is_setup), each(t + 1, setup_slot) as slot:
        wides.write(slot, _Slots(ONE_WIDE, shared).read(slot - t))
    now = (before + 1).as_float()
    wides.write(t, (now, spread(0.0, 1)))
    floats.write(t, (now,))
    with when(~is_setup), when(fixed_fit[0].differs(0.0)), when(narrowed(0, size)):
        lower_flags()
        floats.run(table, step_runs, step_slot)
        with when(~has_left_the_range()):
            deliver(lambda j: wide.normal(*wide.normal(*floats.read(sources[j]))))
            is_done.value = True
    with when(~is_done.value):
        begin = where(is_setup, outputs + len(header), step_runs)
        wides.run(table, begin, where(is_setup, setup_slot, step_slot))
        with when(is_setup):
            fixed_fit[0] = (narrowed(size, size + own) & narrowed(t + 1, step_slot)).as_float()
        with when(~is_setup):
            with each(0, outputs) as j:  # a new state may be another entry's old one
                wides.write(spare_slot + j, wides.read(sources[j]))
            deliver(lambda j: wides.read(spare_slot + j))
