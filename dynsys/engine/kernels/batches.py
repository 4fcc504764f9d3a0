"""Programs, and a loss's Hessian, evaluated in float64 at many points."""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dynsys.engine.arithmetic.lanes import Lanes
from dynsys.engine.arithmetic.wide_arrays import narrow, pairs, widen
from dynsys.engine.kernels import jit
from dynsys.engine.kernels.blocks import FLOAT_BLOCK
from dynsys.engine.kernels.columns import Columns
from dynsys.engine.kernels.machine import as_a_step, machine_at_points
from dynsys.engine.kernels.statements import Doubles, Function, Indices, each
from dynsys.engine.kernels.wide_orbits import iterate
from dynsys.engine.resources import without_collection
from dynsys.engine.tracing.derivatives import tangents
from dynsys.engine.tracing.expressions import Node, below, downstream
from dynsys.engine.tracing.program import Program, record
from dynsys.engine.tracing.symbols import Symbols, node_of, symbols

Batched = Callable[[np.ndarray], np.ndarray]


class Hessian(NamedTuple):
    at: Batched  # a matrix for each row of x, or its diagonal if nothing else can differ from 0
    is_diagonal: bool
    is_constant: bool
    cost: int  # operations for one point, its eigenvalues included


def batched(program: Program, values: Sequence[Fraction]) -> Batched:
    """A function from rows of a program's inputs to rows of its outputs."""
    # Most outputs of a large Jacobian are the same few constants.
    distinct, places = np.unique(np.array(program.outputs, int), return_inverse=True)
    machine = machine_at_points(program, distinct.tolist())
    parameters = pairs(values)
    in_wide = functools.cache(lambda: as_a_step(program, distinct.tolist(), len(distinct)))

    def evaluate(rows: np.ndarray) -> np.ndarray:
        rows = np.asarray(rows, float).reshape(len(rows), program.inputs)
        results = np.empty((len(distinct), len(rows)))
        jit.kept(_evaluate_blocks)(
            *machine.ready(FLOAT_BLOCK, parameters, math.ceil(len(rows) / FLOAT_BLOCK.lanes)),
            np.ascontiguousarray(rows.T),
            results,
            len(rows),
            program.inputs,
            len(distinct),
        )
        # A value on the way may overflow where the result does not, as in log(1 + exp(800)).
        again = ~np.isfinite(results).all(axis=0) & np.isfinite(rows).all(axis=1)
        if again.any():
            states = widen(np.pad(rows[again], [(0, 0), (0, len(distinct))]))
            iterate(in_wide(), parameters, states, 0, 1, watched=0)
            results[:, again] = narrow(states[:, program.inputs :]).T
        return results[places].T

    return evaluate


def _evaluate_blocks(
    step: Function,
    rows: Doubles,
    shared: Doubles,
    table: Indices,
    inputs: Doubles,
    outputs: Doubles,
    count: Lanes,
    size: Lanes,
    results: Lanes,
) -> None:
    block = rows.rows(FLOAT_BLOCK.lanes)
    step(rows, shared, table, 0, 0)
    with each(0, count, FLOAT_BLOCK.lanes) as first:
        with each(0, size) as j:
            Columns(inputs, count, first).read(j, block, j)
        step(rows, shared, table, 0, 1)
        with each(0, results) as j:
            Columns(outputs, count, first).write(j, block[size + j])


@without_collection()
def batched_hessian(loss: Program, values: Sequence[Fraction]) -> Hessian:
    """For a program from x to a loss and its gradient.

    Each column is the gradient's change along one axis, so the program stays short.
    """
    size = loss.inputs
    x = symbols(size)
    direction = symbols(size)
    # A 0 is written in, so that a matrix with nothing off its diagonal is seen to be diagonal.
    kept = symbols(sum(map(bool, values)))
    parameters = iter(kept)
    gradient = loss(x, [next(parameters) if value else 0 for value in values])[1:]
    changes = tangents(gradient, x, direction[:, None])[:, 0]
    program = record([*x, *direction], kept, changes)
    evaluate = batched(program, [value for value in values if value])
    results = list(map(node_of, changes))
    nodes = below(results)
    is_diagonal = _each_has_its_own(results, nodes, direction)
    is_constant = downstream(nodes, map(node_of, x)).isdisjoint(results)
    axes = np.ones((1, size)) if is_diagonal else np.eye(size)
    shape = (size,) if is_diagonal else (size, size)

    def computed(rows: np.ndarray) -> np.ndarray:
        inputs = np.empty((2, size, len(rows), len(axes)))
        inputs[0] = rows.T[:, :, None]
        inputs[1] = axes.T[:, None, :]
        return evaluate(inputs.reshape(2 * size, -1).T).reshape(-1, *shape)

    if is_constant:
        matrix = np.ascontiguousarray(computed(np.zeros((1, size))))
    return Hessian(
        at=(lambda rows: np.broadcast_to(matrix, (len(rows), *shape))) if is_constant else computed,
        is_diagonal=is_diagonal,
        is_constant=is_constant,
        cost=(0 if is_constant else len(axes) * len(program.code) // 8)
        + (size if is_diagonal else size**3),
    )


def _each_has_its_own(outputs: list[Node], nodes: list[Node], inputs: Symbols) -> bool:
    """Whether each output depends on no other of these inputs than the one in its own place."""
    several = -1
    source = {node_of(entry): k for k, entry in enumerate(inputs)}
    for node in nodes:
        found = {source[operand] for operand in (node.a, node.b) if operand in source}
        if found:
            source[node] = found.pop() if len(found) == 1 else several
    return all(source.get(node, k) == k for k, node in enumerate(outputs))
