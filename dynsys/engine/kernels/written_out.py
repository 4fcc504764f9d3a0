"""The kernel that takes steps of one program, with each instruction written out."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from dynsys.engine.arithmetic.elementary import quotient
from dynsys.engine.arithmetic.lanes import Lanes, Operand, spread
from dynsys.engine.arithmetic.operations import DRAWS, ELEMENTARY
from dynsys.engine.kernels.assembly import FORMS, ROW, SHARED, Assembly, Line
from dynsys.engine.kernels.blocks import FLOAT_BLOCK, REGISTER, Block, Memory, Number
from dynsys.engine.kernels.statements import Doubles, Indices, Variable, each, when

Location = tuple[str, Operand]  # a place, and a slot in it
# What instructions cost, in additions. The divider works beside the units that do the rest.
ON_THE_DIVIDER = {"div": 13, "sqrt": 26}
ELEMENTARY_COST = 20
DRAW_COSTS = {"uniform": 50, "normal": 90, "shuffled": 50, "entry": 8}
QUOTIENT_COST = 5
IN_FLIGHT = 4  # registers for each value, so that no operation waits for the one before
HELD_ROWS = 7 if REGISTER == 8 else 3  # so many fit in AVX-512's 32 registers, or in 16
LONGEST_HELD = 32  # lines; a longer step needs those registers for itself
SLACK = 1.4  # the other units never run at their full rate


def cost_of(name: str) -> int:
    return ELEMENTARY_COST if name in ELEMENTARY else DRAW_COSTS.get(name, 1)


def written_out(
    rows: Doubles,
    shared: Doubles,
    table: Indices,
    before: Lanes,
    steps: Lanes,
    *,
    block: Block,
    assembly: Assembly,
) -> None:
    width = min(block.lanes, 2 * REGISTER)
    divisors = _shared_divisors(assembly.body) if block == FLOAT_BLOCK else {}
    with when(steps.equals(0)), each(0, block.lanes, width) as lane:
        _Straight(block, rows + lane, shared, width, assembly).run(assembly.setup)
    if block == FLOAT_BLOCK and _fits_in_registers(assembly):
        with each(0, block.lanes, IN_FLIGHT * REGISTER) as lane:
            _in_registers(rows + lane, shared, steps, assembly)
        return
    with each(0, steps) as step:
        clock = _Straight(block, rows, shared, 1, assembly)
        clock.set_time(before + step + 1)
        clock.run(assembly.clock)
        inverses = {key: 1.0 / clock.load(*key)[0] for key in divisors if key[0] == SHARED}
        with each(0, block.lanes, width) as lane:
            body = _Straight(block, rows + lane, shared, width, assembly)
            body.inverses = {body.load(*key)[0]: value for key, value in inverses.items()}
            body.run(assembly.body, {index for found in divisors.values() for index in found})


def _fits_in_registers(assembly: Assembly) -> bool:
    """Whether a step is so light that moving its state to memory and back is most of its cost."""
    actions = {FORMS[opcode].action for opcode, _, _ in assembly.body}
    is_light = actions.isdisjoint({*ON_THE_DIVIDER, *ELEMENTARY, *DRAWS}) and not assembly.clock
    reads_t = any(
        FORMS[line[0]].places[-1:] == (SHARED,) and line[2] == 0 for line in assembly.body
    )
    is_small = assembly.lasting <= HELD_ROWS and len(assembly.body) <= LONGEST_HELD
    return is_light and is_small and not reads_t


def _in_registers(rows: Doubles, shared: Doubles, steps: Lanes, assembly: Assembly) -> None:
    """All the steps of a few lanes, with no row written before the last."""
    memory = Memory(FLOAT_BLOCK, rows, shared, IN_FLIGHT * REGISTER)
    held = [Variable(*memory.load(ROW, slot)) for slot in range(assembly.lasting)]
    with each(0, steps):
        body = _Straight(FLOAT_BLOCK, rows, shared, memory.width, replace(assembly, lasting=0))
        body.known = {(ROW, slot): (row.value,) for slot, row in enumerate(held)}
        body.run(assembly.body)
        for slot, row in enumerate(held):
            (row.value,) = body.known[ROW, slot]
    for slot, row in enumerate(held):
        memory.store(ROW, slot, (row.value,))


class _Straight(Memory):
    """Scratch is left to LLVM, which keeps it in registers where it can."""

    def __init__(
        self, block: Block, rows: Doubles, shared: Doubles, width: int, assembly: Assembly
    ) -> None:
        super().__init__(block, rows, shared, width)
        self.assembly = assembly
        self.known: dict[Location, Number] = {}
        self.inverses: dict[Lanes, Lanes] = {}
        self.is_by_inverse = False

    def load(self, place: str, slot: Operand) -> Number:
        if (place, slot) not in self.known:
            self.known[place, slot] = super().load(place, slot)
        return self.known[place, slot]

    def store(self, place: str, slot: Operand, number: Number) -> None:
        self.known[place, slot] = number
        if place == SHARED or slot < self.assembly.lasting:
            super().store(place, slot, number)

    def apply(self, name: str, *operands: Number) -> Number:
        if not self.is_by_inverse:
            return super().apply(name, *operands)
        (a,), (b,) = operands
        if b not in self.inverses:
            self.inverses[b] = 1.0 / b
        inverse = spread(self.inverses[b], self.width)
        is_one = operands[0] is self.known.get((SHARED, self.assembly.one))
        return (inverse if is_one else quotient(a, b, inverse),)

    def run(self, lines: Sequence[Line], by_inverse: Collection[int] = ()) -> None:
        held: Number = ()
        for index, (opcode, *slots) in enumerate(lines):
            self.is_by_inverse = index in by_inverse
            held = self.perform(FORMS[opcode], slots, held)


def _shared_divisors(lines: Sequence[Line]) -> dict[Location, list[int]]:
    """The lines that divide by one value, wherever one inverse for them all would be quicker."""
    found = defaultdict[Location, list[int]](list)
    stored: dict[Location, Location] = {}  # what each holds now, by where that was first seen
    held: Location = ("", 0)
    on_the_divider = 0
    elsewhere = 0
    for index, (opcode, slot, _) in enumerate(lines):
        action, places, is_reversed = FORMS[opcode]
        location = (places[0] if places else "", slot)
        operand = stored.get(location, location)
        if action == "store":
            stored[location] = held
        elif action == "load" and len(places) == 1:
            held = operand
        else:
            if action == "div":
                found[held if is_reversed else operand].append(index)
            held = ("result", index)
            on_the_divider += ON_THE_DIVIDER.get(action, 0)
            elsewhere += max(cost_of(action), len(places))
    chosen = {}
    for divisor, indices in sorted(found.items(), key=lambda item: -len(item[1])):
        saved = (len(indices) - (divisor[0] != SHARED)) * ON_THE_DIVIDER["div"]
        added = len(indices) * QUOTIENT_COST
        if saved and SLACK * (elsewhere + added) < on_the_divider:
            chosen[divisor] = indices
            on_the_divider -= saved
            elsewhere += added
    return chosen
