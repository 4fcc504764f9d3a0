"""Any program on many boxes at once, in the arithmetic of `intervals`.

This is the one kernel that a proof may use. An array of intervals has the low and the high ends on
its first axis, and the boxes on its last.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dynsys.engine.arithmetic.intervals import (
    INTERVALS,
    MAY_BE_NAN,
    OF_ITSELF,
    SMOOTH,
    Interval,
    around,
)
from dynsys.engine.arithmetic.lanes import Lanes, where
from dynsys.engine.arithmetic.operations import ELEMENTARY, OPERATIONS
from dynsys.engine.kernels import jit
from dynsys.engine.kernels.statements import Doubles, Indices, cases, each
from dynsys.engine.resources import cores, in_threads
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.program import Program, record

LANES = jit.PROCESSOR.floats_per_register
BLOCK = 64  # boxes that each instruction takes in turn
PARTS = len(Interval._fields)
THREADED = 2_000_000  # operations, from which every core is used
ELEMENTARY_COST = 12  # in other operations
# The elementary functions come last, and are compiled only for a program that has one.
_CODES = sorted(
    [*((name, False) for name in INTERVALS), *((name, True) for name in OF_ITSELF)],
    key=lambda code: code[0] in ELEMENTARY,
)


class Enclosed(NamedTuple):
    ends: np.ndarray  # on (low or high, output, box)
    grades: np.ndarray  # on (output, box)

    @property
    def is_smooth(self) -> np.ndarray:
        """For each box, whether no output jumps, or has a pole, anywhere in it."""
        return (self.grades == SMOOTH).all(axis=0)

    @property
    def is_defined(self) -> np.ndarray:
        """For each box, whether every output is a number all over it."""
        return (self.grades < MAY_BE_NAN).all(axis=0) & np.isfinite(self.ends).all(axis=(0, 1))


def thin(points: np.ndarray) -> np.ndarray:
    """Floats as intervals."""
    return np.array([points, points], float)


def widened(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """One float further out at each end, which covers one rounding."""
    return np.array([np.nextafter(low, -np.inf), np.nextafter(high, np.inf)])


def halves(boxes: np.ndarray, axis: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
    """Each box cut across one axis, or across its own."""
    columns = np.arange(boxes.shape[2])
    lower = boxes.copy()
    upper = boxes.copy()
    lower[1, axis, columns] = upper[0, axis, columns] = boxes[:, axis, columns].mean(axis=0)
    return lower, upper


class OnBoxes:
    """A program as a function from intervals, on (low or high, input, box), to its outputs."""

    def __init__(self, program: Program, values: Sequence[Fraction] = ()) -> None:
        if values:  # exact constants are tighter, and a whole power is then written out
            inputs = [expressions.leaf() for _ in range(program.inputs)]
            program = record(inputs, [], program.at(expressions.apply, values)(inputs))
        self.inputs = program.inputs
        self.constants = np.array([around(value) for value in program.constants]).reshape(-1, 2)
        self.code, self.outputs, self.registers = _allocated(program)
        elementary = sum(name in ELEMENTARY for name, _, _ in program.code)
        self.cost = len(program.code) + ELEMENTARY_COST * elementary + program.inputs
        self.kernel = jit.kept(_evaluate, has_elementary=elementary > 0)

    def __call__(self, boxes: np.ndarray, *, is_threaded: bool = True) -> Enclosed:
        assert boxes.shape[:2] == (2, self.inputs)
        count = boxes.shape[2]
        padded = -(-count // LANES) * LANES
        if padded > count:
            boxes = np.concatenate([boxes, np.zeros((2, self.inputs, padded - count))], axis=2)
        boxes = np.ascontiguousarray(boxes, float)
        results = np.empty((PARTS, len(self.outputs), padded))

        def run(first: int, last: int) -> None:
            registers = jit.aligned(self.registers * PARTS * BLOCK).reshape(-1, PARTS, BLOCK)
            fixed = registers[self.inputs : self.inputs + len(self.constants)]
            fixed[:, :2] = self.constants[..., None]
            fixed[:, 2] = np.where(np.isfinite(self.constants).all(axis=1), SMOOTH, MAY_BE_NAN)[
                :, None
            ]
            sizes = (len(self.code), self.inputs, len(self.outputs), padded, first, last)
            self.kernel(self.code, self.outputs, registers, boxes, results, *sizes)

        if is_threaded and count * self.cost > THREADED and cores() > 1:
            cuts = [padded * k // cores() // LANES * LANES for k in range(cores() + 1)]
            list(in_threads(run, cuts, cuts[1:]))
        else:
            run(0, padded)
        return Enclosed(results[:2, :, :count], results[2, :, :count])


def _allocated(program: Program) -> tuple[np.ndarray, np.ndarray, int]:
    """Rows of (code, a, b, result), the outputs' registers, and how many there are in all."""
    first = program.first_result
    last_use = {operand: k for k, (_, *operands) in enumerate(program.code) for operand in operands}
    last_use |= dict.fromkeys(program.outputs, len(program.code))
    places = list(range(first))
    free: list[int] = []
    count = first
    code = []
    for k, (name, a, b) in enumerate(program.code):
        free += [places[used] for used in {a, b} if used >= first and last_use[used] == k]
        if not free:
            free.append(count)
            count += 1
        places.append(free.pop())
        number = _CODES.index((name, a == b and name in OF_ITSELF))
        code.append((number, places[a], places[b], places[-1]))
    outputs = [places[output] for output in program.outputs]
    return np.array(code, np.int32).reshape(-1, 4), np.array(outputs, np.int32), count


def _evaluate(
    code: Indices,
    places: Indices,
    registers: Doubles,
    boxes: Doubles,
    results: Doubles,
    instructions: Lanes,
    inputs: Lanes,
    outputs: Lanes,
    count: Lanes,
    first: Lanes,
    last: Lanes,
    *,
    has_elementary: bool,
) -> None:
    codes = [each for each in _CODES if has_elementary or each[0] not in ELEMENTARY]

    def register(number: Lanes, lane: Lanes) -> Doubles:
        return (registers + (number * (PARTS * BLOCK) + lane)).rows(LANES, BLOCK)

    with each(first, last, BLOCK) as start:
        width = where(last - start < BLOCK, last - start, BLOCK)
        with each(0, inputs) as entry, each(0, width, LANES) as lane:
            column = (boxes + (start + lane)).rows(LANES, 1)
            low, high = column[entry * count], column[(inputs + entry) * count]
            is_bounded = (low > -np.inf) & (high < np.inf)
            target = register(entry, lane)
            target[0] = where(low > -np.inf, low, -np.inf)  # which NaN is not
            target[1] = where(high < np.inf, high, np.inf)
            target[2] = where(is_bounded, SMOOTH, MAY_BE_NAN)
        with each(0, instructions) as step:
            number, a, b, result = (code[4 * step + field] for field in range(4))
            for case in cases(number, len(codes)):
                name, is_of_itself = codes[case]
                operation = (OF_ITSELF if is_of_itself else INTERVALS)[name]
                sources = (a, b)[: 1 if is_of_itself else OPERATIONS[name].arity]
                with each(0, width, LANES) as lane:
                    rows = [register(source, lane) for source in sources]
                    found = operation(*(Interval(row[0], row[1], row[2]) for row in rows))
                    for part, value in enumerate(found):
                        register(result, lane)[part] = value
        with each(0, outputs) as entry, each(0, width, LANES) as lane:
            column = (results + (start + lane)).rows(LANES, 1)
            for part in range(PARTS):
                column[(part * outputs + entry) * count] = register(places[entry], lane)[part]
