"""Iterating one orbit of a program, in the wide arithmetic or at any precision.

The program takes (state..., t) and gives the next state and then any further values. Row i of a
record holds the state before the i-th step and the further values that this step computed.
"""

import functools
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb

from dynsys.engine.balls import ball, points
from dynsys.engine.cache import compile_kernel
from dynsys.engine.codegen import indent, interpreter, written_out
from dynsys.engine.numbers import Wide, pair, pairs
from dynsys.engine.program import Program

# Compiling a program of its own takes seconds, so only long runs of short programs repay it.
WORTH_COMPILING = 30_000_000  # instructions executed
LONGEST_COMPILED = 250
SLICE = 20_000_000  # instructions between returns to Python, where Ctrl-C is seen

SIGNATURE = "i8(u4[:, ::1], i8, u4[::1], f8[:, ::1], i8, i8, i8, i8, f8[:, ::1], f4[:, ::1])"
_HEAD = "def kernel(code, setup, outputs, r, size, watched, first, steps, mantissa, blocks):"
_INTERPRETED = f"""{interpreter(is_wide=True)}
{_HEAD}
    following = np.empty((size, 2))
    for step in range(steps):
        r[size, 0] = first + step
        execute(code, setup if step else 0, r)
        if len(mantissa):
            for j in range(len(outputs)):
                k = np.int64(outputs[j]) if j >= size else j
                mantissa[step, j], blocks[step, j] = r[k, 0], r[k, 1]
        for j in range(size):
            following[j, 0], following[j, 1] = r[outputs[j], 0], r[outputs[j], 1]
        lost = False
        for j in range(size):
            r[j, 0], r[j, 1] = following[j, 0], following[j, 1]
            lost |= j < watched and wide.is_lost((r[j, 0], r[j, 1]))
        if lost:
            return step
    return steps
"""


def _compiled(program: Program, watched: int) -> str:
    size, lines = program.inputs - 1, written_out(program, is_wide=True)
    state = [f"r{j}" for j in range(size)]
    recorded = [*state, *(f"r{k}" for k in program.outputs[size:])]
    return f"""{_HEAD}
{indent((f"r{k} = r[{k}, 0], r[{k}, 1]" for k in range(program.first_result)), 1)}
{indent(lines[: program.setup], 1)}
    done = steps
    for step in range(steps):
        r{size} = np.float64(first + step), 0.0
{indent(lines[program.setup :], 2)}
        if len(mantissa):
{indent((f"mantissa[step, {j}], blocks[step, {j}] = {r}" for j, r in enumerate(recorded)), 3)}
        {", ".join(state)} = {", ".join(f"r{k}" for k in program.outputs[:size])}
        if {" or ".join(f"wide.is_lost({name})" for name in state[:watched])}:
            done = step
            break
{indent((f"r[{j}, 0], r[{j}, 1] = r{j}" for j in range(size)), 1)}
    return done
"""


@functools.lru_cache(maxsize=64)
def _kernel(program: Program | None, watched: int) -> Callable[..., int]:
    source = _INTERPRETED if program is None else _compiled(program, watched)
    return compile_kernel(source, SIGNATURE)


def blank(rows: int, program: Program) -> Wide:
    """Room for a record."""
    shape = (rows, len(program.outputs))
    return Wide(np.empty(shape), np.zeros(shape, np.float32))


class Iterator:
    """Advances wide states under one program. `work` is the number of steps expected in all."""

    def __init__(self, program: Program, work: int, watched: int | None = None) -> None:
        self.program, self.size = program, program.inputs - 1
        self.watched = self.size if watched is None else watched
        length = len(program.code) + len(program.outputs)
        worthwhile = length * work >= WORTH_COMPILING and length <= LONGEST_COMPILED
        self.kernel = _kernel(program, self.watched) if worthwhile else _kernel(None, 0)
        self.slice = max(1, SLICE // length)
        self.registers = np.zeros((program.first_result + len(program.code), 2))
        self.registers[program.inputs + program.parameters : program.first_result] = pairs(
            program.constants
        )
        self.nowhere = blank(0, program)

    def __call__(
        self, state: np.ndarray, values: np.ndarray, first: int, steps: int, out: Wide | None = None
    ) -> int:
        """Advance `state` in place from the step numbered `first`.

        Returns how many steps left the first `watched` entries finite. If that is fewer than
        `steps`, `state` holds the one that did not.
        """
        program, registers = self.program, self.registers.copy()
        registers[: self.size] = state
        registers[program.inputs : program.inputs + program.parameters] = values
        code, outputs = program.tables
        done = 0
        while done < steps:
            count = min(self.slice, steps - done)
            rows = self.nowhere if out is None else out[done : done + count]
            taken = self.kernel(
                code, program.setup, outputs, registers, self.size, self.watched, first + done,
                count, rows.mantissa, rows.blocks,
            )  # fmt: skip
            done += taken
            if taken < count:
                break
        state[:] = registers[: self.size]
        return done


def iterate_precisely(
    program: Program, values: Sequence[Fraction], start: Sequence[Fraction], out: Wide
) -> tuple[int, np.ndarray, list[arb]]:
    """Fill a record at Arb's working precision.

    Returns the steps that stayed finite, the wide state after the last step taken, and the last
    recorded state in full.
    """
    step, size = program.at(points, values), len(start)
    state: list[Any] = [ball(value).mid() for value in start]
    following, largest = state, arb(2) ** 1024
    done = 0
    while done < len(out.mantissa):
        state = following
        results = step([*state, arb(done + 1)])
        following = results[:size]
        out.mantissa[done], out.blocks[done] = zip(*map(pair, [*state, *results[size:]]))
        if not all(abs(value) < largest for value in following):
            break
        done += 1
    return done, pairs(following), state
