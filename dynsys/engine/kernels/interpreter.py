"""The kernel that takes steps of any program, by reading its assembly."""

from dynsys.engine.arithmetic.lanes import FLAG, Lanes, at_least, spread, where
from dynsys.engine.kernels.assembly import FORMS
from dynsys.engine.kernels.blocks import Block, Memory
from dynsys.engine.kernels.statements import Doubles, Indices, Variable, cases, each, repeatedly


def interpreter(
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
