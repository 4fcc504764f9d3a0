"""Iterating a program, one orbit at a time, in the wide arithmetic.

The program takes (state..., t) and gives the next state and then any further values. Row i of a
record holds the state before the i-th step and the further values that this step computed.
"""

import functools
from collections.abc import Callable

import numpy as np

from dynsys.engine.arithmetic.wide_arrays import Wide, pairs
from dynsys.engine.kernels.cache import compile_kernel
from dynsys.engine.kernels.codegen import indent, interpreter, written_out
from dynsys.engine.tracing.program import Program

# Compiling a program of its own takes seconds, so only long runs of short programs repay it.
WORTH_COMPILING = 30_000_000  # instructions executed
LONGEST_COMPILED = 250
SLICE = 30_000_000  # instructions between returns to Python, where Ctrl-C is seen

_SIGNATURE = (
    "void(u4[:, ::1], i8, u4[::1], f8[:, ::1], i8, "
    "f8[:, :, ::1], f8[:, :, ::1], i8[::1], i8, i8, f8[:, ::1], f4[:, ::1])"
)
# `done` counts each orbit's finite steps; one that has fallen behind `before` is lost already.
_EACH_ORBIT = """
def kernel(code, setup, outputs, r, watched, states, values, done, before, steps, mantissa, blocks):
    size = states.shape[1]
    following = np.empty((size, 2))
    for i in range(len(states)):
        if done[i] == before:
            for j in range(size):
                r[j, 0], r[j, 1] = states[i, j, 0], states[i, j, 1]
            for j in range(values.shape[1]):
                r[size + 1 + j, 0], r[size + 1 + j, 1] = values[i, j, 0], values[i, j, 1]
            done[i] += orbit(
                code, setup, outputs, r, watched, following, before, steps, mantissa, blocks
            )
            for j in range(size):
                states[i, j, 0], states[i, j, 1] = r[j, 0], r[j, 1]
"""
_ORBIT = """
@wide.rare_function
def orbit(code, setup, outputs, r, watched, following, before, steps, mantissa, blocks):"""
_INTERPRETED = f"""{interpreter(is_wide=True)}{_ORBIT}
    size = len(following)
    for step in range(steps):
        r[size, 0] = before + step + 1
        execute(code, setup if step else 0, r)
        if len(mantissa):
            for j in range(len(outputs)):
                k = np.int64(outputs[j]) if j >= size else j
                wide.write(mantissa, blocks, step, j, (r[k, 0], r[k, 1]))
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
    size = program.layout.size
    lines = written_out(program, is_wide=True)
    state = [f"r{j}" for j in range(size)]
    recorded = [*state, *(f"r{k}" for k in program.outputs[size:])]
    return f"""{_ORBIT}
{indent((f"r{k} = r[{k}, 0], r[{k}, 1]" for k in range(program.first_result)), 1)}
{indent(lines[: program.setup], 1)}
    taken = steps
    for step in range(steps):
        r{program.layout.t} = np.float64(before + step + 1), 0.0
{indent(lines[program.setup :], 2)}
        if len(mantissa):
{indent((f"wide.write(mantissa, blocks, step, {j}, {r})" for j, r in enumerate(recorded)), 3)}
        {", ".join(state)} = {", ".join(f"r{k}" for k in program.outputs[:size])}
        if {" or ".join(f"wide.is_lost({name})" for name in state[:watched])}:
            taken = step
            break
{indent((f"r[{j}, 0], r[{j}, 1] = r{j}" for j in range(size)), 1)}
    return taken
"""


@functools.lru_cache(maxsize=64)
def _kernel(program: Program | None, watched: int) -> Callable[..., None]:
    orbit = _INTERPRETED if program is None else _compiled(program, watched)
    return compile_kernel(orbit + _EACH_ORBIT, _SIGNATURE)


def blank(rows: int, program: Program) -> Wide:
    """Room for a record."""
    shape = (rows, len(program.outputs))
    return Wide(np.empty(shape), np.zeros(shape, np.float32))


def iterate(
    program: Program,
    states: np.ndarray,
    values: np.ndarray,
    before: int,
    steps: int,
    *,
    watched: int | None = None,
    record: Wide | None = None,
    repeats: int = 1,
    poll: Callable[[], None] = lambda: None,
) -> np.ndarray:
    """Advance wide `states`, of shape (orbit, entry, 2), in place from t = `before`.

    Returns for each orbit how many steps left its first `watched` entries finite. If that is
    fewer than `steps`, its state is the first that was not. `record` is for a single orbit, and
    `repeats` says how many such calls to expect.
    """
    watched = program.layout.size if watched is None else watched
    length = len(program.code) + len(program.outputs)
    work = length * len(states)
    worthwhile = (
        work * steps * repeats >= WORTH_COMPILING and length <= LONGEST_COMPILED and watched
    )
    kernel = _kernel(program, watched) if worthwhile else _kernel(None, 0)
    registers = np.zeros((program.first_result + len(program.code), 2))
    registers[program.inputs + program.parameters : program.first_result] = pairs(program.constants)
    code, outputs = program.tables
    values = np.ascontiguousarray(values)
    done = np.full(len(states), before)
    stride = max(1, SLICE // max(work, 1))
    for taken in range(0, steps, stride):
        count = min(stride, steps - taken)
        rows = blank(0, program) if record is None else record[taken : taken + count]
        kernel(
            code,
            program.setup,
            outputs,
            registers,
            watched,
            states,
            values,
            done,
            before + taken,
            count,
            rows.mantissa,
            rows.blocks,
        )
        if not (done == before + taken + count).any():
            break
        poll()
    return done - before
