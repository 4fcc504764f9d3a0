"""Many orbits at once: float64 kernels that LLVM vectorises across a block of them.

They give the wide arithmetic's results at a fraction of its cost. `rescaling` keeps each orbit
inside float64's range, and an orbit for which it cannot is run again in the wide arithmetic.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numba import types

from dynsys.engine.arithmetic.wide_arrays import floats, narrow
from dynsys.engine.kernels.cache import compile_kernel
from dynsys.engine.kernels.codegen import indent, written_out
from dynsys.engine.kernels.one_orbit import iterate
from dynsys.engine.kernels.rescaling import FLOOR, LANES, RAY_LIMIT, ROUND
from dynsys.engine.tracing.program import Program

LONGEST_VECTORISED = 1500  # instructions; Numba needs minutes for many more
WORTH_VECTORISING = 3_000_000  # instructions executed
SLICE = 2_000_000_000  # instructions between returns to Python

_STEPS = types.int64(types.float64[::1], types.float64[::1], types.int64, types.int64)
_DRIVER = """
from dynsys.engine.kernels import rescaling

def kernel(advance, shared, sizes, groups, rays, states, values, before, steps, again):
    rescaling.run_blocks(advance, shared, sizes, groups, rays, states, values, before, steps, again)
"""
_DRIVER_SIGNATURE = types.void(
    types.FunctionType(_STEPS),
    types.float64[::1],
    types.int64[::1],
    types.int64[::1],
    types.int64[:, ::1],
    types.float64[:, :, ::1],
    types.float64[:, ::1],
    types.int64,
    types.int64,
    types.boolean[::1],
)


@dataclass(frozen=True)
class Ensemble:
    """A program to iterate over many orbits, and the roles of its state's entries.

    The first `len(groups)` entries are the map's own; those in one group may shrink together in
    a dip, and those in group −1 may not. The program is linear in each ray, a range of entries;
    the first is a tangent vector if `tangent`. The last `shared` parameters are the same for all.
    """

    program: Program
    groups: tuple[int, ...]
    rays: tuple[tuple[int, int], ...]
    tangent: bool
    shared: int

    def advance(
        self,
        states: np.ndarray,
        values: np.ndarray,
        before: int,
        steps: int,
        repeats: int,
        poll: Callable[[], None],
    ) -> np.ndarray:
        """As `iterate`, but returns whether each orbit is still finite."""
        program = self.program
        count = len(states)
        length = len(self.program.code) + 1
        alive = np.ones(count, bool)
        stride = max(ROUND, SLICE // (length * max(count, 1)))
        is_fast = (
            length <= LONGEST_VECTORISED and length * count * steps * repeats >= WORTH_VECTORISING
        )
        plain = narrow(values)
        unusual = (abs(values[..., 1]) > 1).any(axis=1)
        for first in range(before, before + steps, stride):
            taken = min(stride, before + steps - first)
            again = ~alive | unusual | (not is_fast)
            if is_fast and count:
                own = program.parameters - self.shared
                compile_kernel(_DRIVER, _DRIVER_SIGNATURE)(
                    _steps_kernel(self),
                    np.concatenate([plain[0, own:], floats(program.constants)]),
                    np.array([self.tangent, _stored_setup(self)[1]]),
                    np.array(self.groups),
                    np.array(self.rays, int).reshape(-1, 2),
                    states,
                    np.ascontiguousarray(plain[:, :own]),
                    first,
                    taken,
                    again,
                )
            if len(redo := np.flatnonzero(again & alive)):
                part = states[redo]
                done = iterate(
                    program, part, values[redo], first, taken, watched=len(self.groups), poll=poll
                )
                states[redo], alive[redo] = part, done == taken
            poll()
        return alive


@functools.lru_cache(maxsize=64)
def _stored_setup(ensemble: Ensemble) -> tuple[dict[int, int], int]:
    """The row of the block's buffer for each register that has one, and the number of rows.

    Rows: the state, a ceiling for each of the map's own entries, each orbit's parameters, and
    what is computed from those parameters alone.
    """
    program = ensemble.program
    size = program.layout.size
    registers = list(range(program.inputs, program.inputs + program.parameters - ensemble.shared))
    for index, (_, a, b) in enumerate(program.code[: program.setup], program.first_result):
        if a in registers or b in registers:
            registers.append(index)
    first = size + len(ensemble.groups)
    rows = {j: j for j in range(size)} | {k: row for row, k in enumerate(registers, first)}
    return rows, first + len(registers)


@functools.lru_cache(maxsize=64)
def _steps_kernel(ensemble: Ensemble) -> Callable[..., int]:
    """Takes up to `steps` steps of a block, and returns early if some orbit needs rescaling."""
    program = ensemble.program
    rows = _stored_setup(ensemble)[0]
    size = program.layout.size
    first_shared = program.inputs + program.parameters - ensemble.shared

    def slot(row: int) -> str:
        return f"z[{row * LANES} + i]"

    varying = set(rows)
    parts = {(a, b): list[str]() for a in (False, True) for b in (False, True)}
    for k, (line, (_, a, b)) in enumerate(zip(written_out(program, is_wide=False), program.code)):
        if a in varying or b in varying:
            varying.add(program.first_result + k)
        parts[k >= program.setup, program.first_result + k in varying].append(line)
    loads = {k: f"r{k} = {slot(row)}" for k, row in rows.items()}
    computed = [k for k in rows if k >= program.first_result]
    setup = [line for k, line in loads.items() if k not in computed] + parts[False, True]
    setup += [f"{slot(rows[k])} = r{k}" for k in computed]
    stores = [f"{slot(j)} = r{k}" for j, k in enumerate(program.outputs[:size]) if k != j]
    checks = [
        f"a = abs({slot(j)})\ntrouble |= ((a < {FLOOR}) & (a > 0.0)) | (a > {slot(size + j)})"
        for j in range(len(ensemble.groups))
    ] + [
        f"a = {' + '.join(f'abs({slot(j)})' for j in range(*ray))}\n"
        f"trouble |= (a < {1 / RAY_LIMIT}) | (a > {RAY_LIMIT})"
        for ray in ensemble.rays
    ]
    shared = [
        f"r{k} = shared[{k - first_shared}]" for k in range(first_shared, program.first_result)
    ]
    source = f"""def kernel(z, shared, before, steps):
{indent([*shared, *parts[False, False]], 1)}
    for i in range({LANES}):
{indent(setup, 2)}
    done = 0
    while done < steps:
        for _ in range(min({ROUND}, steps - done)):
            done += 1
            r{program.layout.t} = np.float64(before + done)
{indent(parts[True, False], 3)}
            for i in range({LANES}):
{indent([*loads.values(), *parts[True, True], *stores], 4)}
        trouble = False
        for i in range({LANES}):
{indent(checks, 3)}
        if trouble:
            break
    return done
"""
    return compile_kernel(source, _STEPS)
