"""A program as code for a machine that works on a block of orbits, one row of lanes for each value.

The machine has one accumulator, which stays in the processor's registers. Instructions are ordered
so that most values are used at once and never reach memory, and rows are reused. Nothing is
reassociated or fused into one rounding, so the results are the program's own.
"""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dynsys.engine.arithmetic.operations import OPERATIONS
from dynsys.engine.resources import without_collection
from dynsys.engine.tracing.program import Program

ROW, SHARED = "row", "shared"  # a value has a lane for each orbit, or is one number for all
COMMUTING = frozenset({"add", "mul", "eq"})
REVERSIBLE = frozenset({"sub", "div", "min", "max", "lt", "le", "keep"})
CACHED_ROWS = 64  # about as many as the nearest cache holds


class Form(NamedTuple):
    """A kind of instruction.

    `action` is "load", "store", "end", or an operation on the accumulator and what the instruction
    reads. If it reads two values, the operand is their product.
    """

    action: str
    places: tuple[str, ...] = ()
    is_reversed: bool = False  # the accumulator is the second operand


def _forms() -> Iterator[Form]:
    yield Form("end")
    yield from (Form(name) for name, operation in OPERATIONS.items() if operation.arity == 1)
    for place in (ROW, SHARED):
        yield from (Form(action, (place,)) for action in ("load", "store"))
        yield from (Form(name, (place,)) for name, each in OPERATIONS.items() if each.arity == 2)
        yield from (Form(name, (place,), is_reversed=True) for name in sorted(REVERSIBLE))
        yield from (Form(name, (ROW, place)) for name in ("load", "add", "sub"))


FORMS = tuple(_forms())
_OPCODES: dict[tuple, int] = {form: opcode for opcode, form in enumerate(FORMS)}
_END = _OPCODES[Form("end")]
_LOAD = _OPCODES[Form("load", (ROW,))]
_STORE = _OPCODES[Form("store", (ROW,))]
Line = tuple[int, int, int]  # which of FORMS, and the rows or shared numbers that it names


@dataclass(frozen=True, eq=False)
class Assembly:
    """A step's code, and where its values are.

    The rows hold the state, each orbit's own parameters, the further outputs, what `setup` leaves,
    and then scratch. The shared numbers are t, the other parameters, the constants, and then
    what is computed from those.
    """

    setup: list[Line]  # once for a block
    clock: list[Line]  # at each step: what depends on t, and not on the orbit
    body: list[Line]  # at each step; leaves the next state in the place of this one
    lasting: int  # rows before the scratch
    rows: int
    shared: int
    one: int  # where the constant 1 is among those; −1 if nowhere

    @functools.cached_property
    def table(self) -> np.ndarray:
        """For the interpreter, three numbers to a line. The first says where a step begins."""
        end = (_END, 0, 0)
        lines = [(len(self.setup) + 2, 0, 0), *self.setup, end, *self.clock, *self.body, end]
        return np.fromiter(itertools.chain.from_iterable(lines), np.int32)


@without_collection()
def assemble(program: Program, size: int, own: int) -> Assembly:
    """For a step with `size` states, whose first `own` parameters differ from orbit to orbit."""
    in_rows = [*range(size), *range(program.inputs, program.inputs + own)]
    in_shared = [program.layout.t, *range(program.inputs + own, program.first_result)]
    slots = {k: slot for place in (in_rows, in_shared) for slot, k in enumerate(place)}
    varying = program.downstream(in_rows)
    uses = uses_of(program)
    expressions = _expressions(program, uses)
    if size > CACHED_ROWS:
        expressions = _by_locality(program, size, expressions)
    order = list(itertools.chain.from_iterable(expressions))
    stepping = program.first_result + program.setup
    once = [k for k in order if k < stepping]
    timed = [k for k in order if k >= stepping and k not in varying]
    moving = [k for k in order if k >= stepping and k in varying]
    setup, clock, body = (
        _accumulated(program, part, varying, uses) for part in (once, timed, moving)
    )
    read = {k for _, reads, _, _ in (*setup, *clock, *body) for k in reads}.union(program.outputs)

    rows = len(program.outputs) + own
    homes = [*range(size), *range(size + own, rows)]
    shared = len(in_shared)
    for k in filter(read.__contains__, (*once, *timed)):
        if k in varying:
            slots[k] = rows
            rows += 1
        else:
            slots[k] = shared
            shared += 1
    placer = _Placer(slots, varying, read, rows)
    constants = zip(range(program.inputs + program.parameters, stepping), program.constants)
    return Assembly(
        setup=placer.lines(setup),
        clock=placer.lines(clock),
        body=placer.lines_with_outputs(body, list(zip(program.outputs, homes)), size),
        lasting=rows,
        rows=placer.rows,
        shared=shared,
        one=next((slots[k] for k, value in constants if value == 1), -1),
    )


def uses_of(program: Program) -> list[int]:
    """For each register, how many instructions and outputs read it."""
    uses = [0] * (program.first_result + len(program.code))
    for k in program.outputs:
        uses[k] += 1
    for _, a, b in program.code:
        uses[a] += 1
        uses[b] += a != b
    return uses


def _expressions(program: Program, uses: Sequence[int]) -> list[list[int]]:
    """One after another. Each ends in a value that is used more than once, or in an extreme.

    Within one, the taller operand comes first, so that a long sum stays in the accumulator.
    """
    first = program.first_result
    depths = [0] * first
    heights = [0] * first  # within its own expression, and 0 at the end of one
    for k, (name, a, b) in enumerate(program.code, first):
        depths.append(max(depths[a], depths[b]) + 1)
        is_inner = uses[k] == 1 and name not in ("min", "max")
        heights.append(max(heights[a], heights[b]) + 1 if is_inner else 0)
    is_met = [True] * first + [False] * len(program.code)

    def expression(root: int) -> tuple[list[int], list[int]]:
        """Its instructions, and the other expressions that it needs, both last to first."""
        own = []
        needed = []
        waiting = [root]
        while waiting:
            k = waiting.pop()
            if k == root or heights[k]:
                own.append(k)
                _, a, b = program.code[k - first]
                waiting += (a,) if a == b else (b, a) if heights[a] < heights[b] else (a, b)
            elif not is_met[k]:
                needed.append(k)
        return own, needed

    found: list[list[int]] = []
    # Shallow outputs come first, so that new buffers are in their rows when x needs them.
    tasks: list[int | list[int]] = [*sorted(program.outputs, key=depths.__getitem__, reverse=True)]
    while tasks:
        task = tasks.pop()
        if isinstance(task, list):
            found.append(task[::-1])
        elif not is_met[task]:
            is_met[task] = True
            own, needed = expression(task)
            tasks += [own, *needed]
    return found


def _by_locality(program: Program, size: int, expressions: list[list[int]]) -> list[list[int]]:
    """With all that concerns one coordinate together, while it is in the cache.

    An expression's place is the last of the states below it that several expressions read.
    """
    first = program.first_result
    reads = [{j for k in own for j in program.code[k - first][1:]} for own in expressions]
    readers = Counter(j for read in reads for j in read if j < size)
    places = {j: j for j, count in readers.items() if count > 1}
    for own, read in zip(expressions, reads):
        places[own[-1]] = max(places.get(j, -1) for j in read)
    return sorted(expressions, key=lambda own: places[own[-1]])


# An instruction that still names the program's registers: its action, what it reads, its result
# (−1 for a plain load), and whether it is reversed.
_Step = tuple[str, tuple[int, ...], int, bool]


def _accumulated(
    program: Program, section: Sequence[int], varying: set[int], uses: Sequence[int]
) -> list[_Step]:
    first = program.first_result
    steps: list[_Step] = []
    held = -1  # what the accumulator has
    for k, following in zip(section, [*section[1:], -1]):
        if k == held:  # the sum that a product was joined to
            continue
        name, a, b = program.code[k - first]
        is_term = name == "mul" and uses[k] == 1 and k in varying and held not in (a, b)
        if is_term and following >= 0:
            outer, left, right = program.code[following - first]
            if (outer, left, right) in (("add", held, k), ("add", k, held), ("sub", held, k)):
                steps.append((outer, (a, b) if a in varying else (b, a), following, False))
                held = following
                continue
        if a != held and b == held and (name in COMMUTING or name in REVERSIBLE):
            steps.append((name, (a,), k, name in REVERSIBLE))
        elif name == "mul" and held != a and k in varying:
            steps.append(("load", (a, b) if a in varying else (b, a), k, False))
        else:
            if a != held:
                steps.append(("load", (a,), -1, False))
            steps.append((name, (b,) if OPERATIONS[name].arity == 2 else (), k, False))
        held = k
    return steps


class _Placer:
    """Gives each value that is read again a row, and takes it back after its last use."""

    def __init__(self, slots: dict[int, int], varying: set[int], read: set[int], rows: int) -> None:
        self.slots = slots
        self.varying = varying
        self.read = read
        self.lasting = rows
        self.rows = rows
        self.free: list[int] = []

    def _line(self, action: str, registers: Sequence[int], is_reversed: bool = False) -> Line:
        if not registers:
            return _OPCODES[action, (), False], 0, 0
        last = registers[-1]
        place = ROW if last in self.varying else SHARED
        places = (place,) if len(registers) == 1 else (ROW, place)
        return _OPCODES[action, places, is_reversed], self.slots[registers[0]], self.slots[last]

    def _scratch(self) -> int:
        if not self.free:
            self.free.append(self.rows)
            self.rows += 1
        return self.free.pop()

    def lines(self, steps: Sequence[_Step]) -> list[Line]:
        """For results that have their places already."""
        lines = []
        for action, reads, result, is_reversed in steps:
            lines.append(self._line(action, reads, is_reversed))
            if result in self.read:
                lines.append(self._line("store", [result]))
        return lines

    def lines_with_outputs(
        self, steps: Sequence[_Step], outputs: Sequence[tuple[int, int]], size: int
    ) -> list[Line]:
        """An output goes straight to its home row, unless the old state there is still needed."""
        last_use = {k: index for index, (_, reads, _, _) in enumerate(steps) for k in reads}
        homes = dict(outputs)
        lines: list[Line] = []
        homeless = defaultdict[int, list[int]](list)  # by the step after which their homes are free
        settled = 0
        moved_states = {k: self._scratch() for k, home in outputs if k < size and k != home}
        for k, row in moved_states.items():
            lines += [self._line("load", [k]), (_STORE, row, 0)]
        for index, (action, reads, result, is_reversed) in enumerate(steps):
            lines.append(self._line(action, reads, is_reversed))
            for k in set(reads):
                is_scratch = k in self.varying and self.slots[k] >= self.lasting
                if is_scratch and last_use[k] == index and k not in homes:
                    self.free.append(self.slots[k])
            if result in self.read:
                home = homes.get(result, -1)
                is_free = home >= size or (home >= 0 and last_use.get(home, -1) <= index)
                self.slots[result] = home if is_free else self._scratch()
                lines.append(self._line("store", [result]))
                if home >= 0 and not is_free:
                    homeless[last_use[home]].append(result)
            if index + 1 < len(steps) and steps[index + 1][0] == "load":  # nothing is held
                for due in range(settled, index + 1):
                    for k in homeless.pop(due, ()):
                        lines += [self._line("load", [k]), (_STORE, homes[k], 0)]
                        self.free.append(self.slots[k])
                        self.slots[k] = homes[k]
                settled = index + 1
        for k, home in outputs:
            if k not in self.varying or self.slots[k] != home:
                load = (_LOAD, moved_states[k], 0) if k in moved_states else self._line("load", [k])
                lines += [load, (_STORE, home, 0)]
        return lines
