"""A block of orbits in memory, and what each instruction does to it.

The interpreter and compiled code both come from this, so they give the same bits. Either is a
function `step(rows, shared, table, before, steps)`, which with no steps runs the setup.
"""

from collections.abc import Sequence
from typing import NamedTuple

from dynsys.engine.arithmetic.elementary import FLOATS
from dynsys.engine.arithmetic.lanes import Lanes, Operand, spread
from dynsys.engine.arithmetic.wide import WIDE, Pair, with_product
from dynsys.engine.kernels import jit
from dynsys.engine.kernels.assembly import ROW, SHARED, Form
from dynsys.engine.kernels.statements import Doubles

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

    def with_product(self, name: str, total: Number, a: Number, b: Number) -> Number:
        """total ± a·b, rounded twice."""
        if self.is_wide:
            return with_product(name, Pair(*total), Pair(*a), Pair(*b))
        return self.apply(name, total, self.apply("mul", a, b))


FLOAT_BLOCK = Block(8 * REGISTER, is_wide=False)  # an accumulator of eight registers
WIDE_BLOCK = Block(2 * REGISTER, is_wide=True)
ONE_WIDE = Block(1, is_wide=True)
ONE_FLOAT = Block(1, is_wide=False)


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
        if len(operands) == 2 and form.action != "load":
            return self.block.with_product(form.action, held, *operands)
        if len(operands) == 2:
            operands = [self.apply("mul", *operands)]
        if form.action == "load":
            return operands[0]
        return self.apply(
            form.action, *([*operands, held] if form.is_reversed else [held, *operands])
        )
