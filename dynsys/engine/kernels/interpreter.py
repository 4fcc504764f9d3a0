"""The kernel that takes steps of any program, by reading its assembly."""

import functools

from dynsys.engine.arithmetic.lanes import FLAG, Lanes, at_least, spread, where
from dynsys.engine.arithmetic.operations import DRAWS, ELEMENTARY
from dynsys.engine.kernels.assembly import FORMS, ROW, Form
from dynsys.engine.kernels.blocks import REGISTER, Block, Memory
from dynsys.engine.kernels.statements import (
    Doubles,
    Indices,
    Variable,
    apart,
    cases,
    each,
    repeatedly,
    room,
)


def interpreter(
    rows: Doubles,
    shared: Doubles,
    table: Indices,
    before: Lanes,
    steps: Lanes,
    *,
    block: Block,
    draws: bool,
) -> None:
    """Without `draws` it leaves those out, and is quicker to compile."""
    memory = Memory(block, rows, shared, block.lanes)
    spare = room(block.parts * block.lanes)
    aside = Memory(block, spare, shared, block.lanes)
    begin = 3 * where(steps > 0, table[0], 1)
    with each(0, at_least(steps, 1)) as step:
        memory.set_time(before + step + 1)
        position = Variable(begin)
        accumulator = [Variable(spread(0.0, block.lanes)) for _ in range(block.parts)]
        with repeatedly() as running:
            line = table + position.value
            position.value += 3
            for opcode in cases(line[0], len(FORMS)):
                form = FORMS[opcode]
                if form.action == "end":
                    running.go_on_if(spread(False, 1, FLAG))
                    continue
                if form.action in DRAWS and not draws:
                    continue
                held = tuple(part.value for part in accumulator)
                if form.action in ELEMENTARY or form.action in DRAWS:
                    aside.store(ROW, 0, held)
                    apart(functools.partial(_in_place, block, form), spare, rows, shared, line[1])
                    result = aside.load(ROW, 0)
                else:
                    result = memory.perform(form, (line[1], line[2]), held)
                for part, value in zip(accumulator, result):
                    part.value = value


def _in_place(
    block: Block, form: Form, spare: Doubles, rows: Doubles, shared: Doubles, slot: Lanes
) -> None:
    """A long function of what is in `spare`, on as many lanes at a time as the registers hold."""
    width = min(block.lanes, 4 * REGISTER)
    with each(0, block.lanes, width) as lane:
        aside = Memory(block, spare + lane, shared, width)
        memory = Memory(block, rows + lane, shared, width)
        aside.store(ROW, 0, memory.perform(form, (slot,), aside.load(ROW, 0)))
