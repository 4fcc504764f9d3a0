"""Iterating a program in the wide arithmetic, for one orbit or for many.

The program takes (state..., t) and gives the next state and then any further values. Row i of a
record holds the state before the i-th step and the further values that this step computed.
"""

import math
from collections.abc import Callable

import numpy as np

from dynsys.engine.arithmetic import wide
from dynsys.engine.arithmetic.lanes import FLAG, Lanes, at_most, spread, where
from dynsys.engine.arithmetic.wide_arrays import Wide
from dynsys.engine.kernels import jit
from dynsys.engine.kernels.blocks import ONE_WIDE, WIDE_BLOCK
from dynsys.engine.kernels.columns import Columns, in_columns
from dynsys.engine.kernels.machine import machine_for
from dynsys.engine.kernels.statements import (
    Doubles,
    Function,
    Indices,
    Singles,
    Variable,
    each,
    repeatedly,
    when,
    whole,
)
from dynsys.engine.tracing.program import Program

SLICE = 30_000_000  # instructions between returns to Python, where Ctrl-C is seen
FEW = 2  # orbits that are quicker one by one than in a block


def blank(rows: int, program: Program) -> Wide:
    """Room for a record."""
    shape = (rows, len(program.outputs))
    return Wide(np.empty(shape), np.zeros(shape, np.float32))


def iterate(
    program: Program,
    shared: np.ndarray,
    states: np.ndarray,
    before: int,
    steps: int,
    *,
    own: np.ndarray | None = None,
    watched: int | None = None,
    record: Wide | None = None,
    repeats: int = 1,
    poll: Callable[[int], None] = lambda steps: None,
) -> np.ndarray:
    """Advance wide `states`, of shape (orbit, entry, 2), in place from t = `before`.

    The program's parameters are each orbit's `own`, and then the `shared`. Returns for each orbit
    how many steps left its first `watched` entries finite. If that is fewer than `steps`, its
    state is the first that was not. `record` is for a single orbit, and `repeats` says how many
    such calls to expect.
    """
    count, size, _ = states.shape
    own = np.empty((count, 0, 2)) if own is None else np.asfortranarray(own)
    block = ONE_WIDE if count <= FEW else WIDE_BLOCK
    blocks = math.ceil(count / block.lanes)
    machine = machine_for(program, size, own.shape[1])
    ready = machine.ready(block, shared, blocks * steps, blocks * steps * repeats)
    run = jit.kept(_run_blocks, lanes=block.lanes)
    columns = 0 if record is None else len(program.outputs)
    sizes = (count, size, own.shape[1], size if watched is None else watched, columns)
    done = np.full(blocks * block.lanes, -np.inf)  # spare lanes count as lost
    done[:count] = before
    stride = max(1, SLICE // ((len(program.code) + len(program.outputs)) * max(blocks, 1)))
    for taken in range(0, steps, stride):
        length = min(stride, steps - taken)
        rows = blank(0, program) if record is None else record[taken : taken + length]
        with in_columns(states, size) as ordered:
            arrays = (ordered, own.T, done, rows.mantissa, rows.blocks)
            run(*ready, *arrays, *sizes, before + taken, length)
        if not (done == before + taken + length).any():
            break
        poll(length)
    return done[:count].astype(int) - before


def _run_blocks(
    step: Function,
    rows: Doubles,
    shared: Doubles,
    table: Indices,
    states: Doubles,
    own: Doubles,
    done: Doubles,
    mantissas: Doubles,
    blocks: Singles,
    count: Lanes,
    size: Lanes,
    parameters: Lanes,
    watched: Lanes,
    columns: Lanes,
    before: Lanes,
    steps: Lanes,
    *,
    lanes: int,
) -> None:
    """`done` has each orbit's last finite step; one that is behind `before` is lost already."""
    across = rows.rows(lanes)

    def record(line: Lanes, first: Lanes, last: Lanes) -> None:
        with each(first, at_most(last, columns)) as j:
            mantissas[line * columns + j] = rows[2 * j]
            # Blocks begin as zeros, which take no memory until they are written.
            with when(rows[2 * j + 1].differs(0.0)):
                blocks[line * columns + j] = rows[2 * j + 1]

    with each(0, count, lanes) as first:
        of_states = Columns(states, count, first)
        with each(0, 2) as part:
            with each(0, size) as j:
                of_states.read(part * size + j, across, 2 * j + part)
            with each(0, parameters) as j:
                row = 2 * (size + j) + part
                Columns(own, count, first).read(part * parameters + j, across, row)
        progress = (done + first).rows(lanes)
        step(rows, shared, table, before, 0)
        running = Variable(progress[0].equals(before.as_float()))
        taken = Variable(whole(0))
        with repeatedly() as stepping:
            stepping.go_on_if(running.value)
            line = taken.value
            if lanes == 1:
                record(line, whole(0), size)
            step(rows, shared, table, before + line, 1)
            if lanes == 1:
                record(line, size, columns)
            taken.value = line + 1
            is_lost = Variable(spread(False, lanes, FLAG))
            with each(0, watched) as j:
                is_lost.value |= wide.is_lost(wide.Pair(across[2 * j], across[2 * j + 1]))
            stops = running.value & (is_lost.value | taken.value.equals(steps))
            with when(stops):
                with each(0, 2) as part, each(0, size) as j:
                    of_states.write(part * size + j, across[2 * j + part], stops)
                last = (before + taken.value).as_float() - is_lost.value.as_float()
                progress[0] = where(stops, last, progress[0])
            running.value &= ~stops
