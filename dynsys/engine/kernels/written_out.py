"""The kernel that takes steps of one program, with each instruction written out."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from dynsys.engine.arithmetic.elementary import quotient
from dynsys.engine.arithmetic.lanes import Lanes, Operand, spread
from dynsys.engine.arithmetic.operations import ELEMENTARY
from dynsys.engine.kernels.assembly import FORMS, SHARED, Assembly, Line
from dynsys.engine.kernels.blocks import FLOAT_BLOCK, REGISTER, Block, Memory, Number
from dynsys.engine.kernels.statements import Doubles, Indices, each, when

Location = tuple[str, Operand]  # a place, and a slot in it
# What instructions cost, in additions. The divider works beside the units that do the rest.
ON_THE_DIVIDER = {"div": 13, "sqrt": 26}
ELEMENTARY_COST = 20
QUOTIENT_COST = 5
SLACK = 1.4  # the other units never run at their full rate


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
    with each(0, steps) as step:
        clock = _Straight(block, rows, shared, 1, assembly)
        clock.set_time(before + step + 1)
        clock.run(assembly.clock)
        inverses = {key: 1.0 / clock.load(*key)[0] for key in divisors if key[0] == SHARED}
        with each(0, block.lanes, width) as lane:
            body = _Straight(block, rows + lane, shared, width, assembly)
            body.inverses = {body.load(*key)[0]: value for key, value in inverses.items()}
            body.run(assembly.body, {index for found in divisors.values() for index in found})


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
            elsewhere += ELEMENTARY_COST if action in ELEMENTARY else max(1, len(places))
    chosen = {}
    for divisor, indices in sorted(found.items(), key=lambda item: -len(item[1])):
        saved = (len(indices) - (divisor[0] != SHARED)) * ON_THE_DIVIDER["div"]
        added = len(indices) * QUOTIENT_COST
        if saved and SLACK * (elsewhere + added) < on_the_divider:
            chosen[divisor] = indices
            on_the_divider -= saved
            elsewhere += added
    return chosen
