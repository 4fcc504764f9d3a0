"""Programs, and a loss's Hessian, evaluated in float64 at many points by CasADi.

CasADi rewrites what it is given, √x·√x as x for one, so nothing that is proved passes through it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from dynsys.engine.arithmetic.operations import OPERATIONS, to_float
from dynsys.engine.tracing.program import Program

Batched = Callable[[np.ndarray], np.ndarray]

_OTHER_NAMES = {"abs": "fabs", "min": "fmin", "max": "fmax", "keep": "if_else_zero"}
_OPCODES = {name: getattr(ca, f"OP_{_OTHER_NAMES.get(name, name).upper()}") for name in OPERATIONS}


class Hessian(NamedTuple):
    at: Batched  # a matrix for each row of x, or its diagonal if nothing else can differ from 0
    is_diagonal: bool
    is_constant: bool
    cost: int  # operations for one point, its eigenvalues included


def batched(program: Program, values: Sequence[Fraction]) -> Batched:
    """A function from rows of a program's inputs to rows of its outputs."""
    # Most outputs of a large Jacobian are the same few constants.
    distinct, places = np.unique(np.array(program.outputs, int), return_inverse=True)
    evaluate = _evaluator(*_translated(replace(program, outputs=tuple(distinct.tolist())), values))
    return lambda rows: evaluate(rows)[:, places]


def batched_hessian(loss: Program, values: Sequence[Fraction]) -> Hessian:
    """For a program from x to a loss and its gradient."""
    x, outputs = _translated(loss, values)
    matrix = ca.jacobian(outputs[1:], x)
    is_diagonal = matrix.nnz() == ca.diag(matrix).nnz()
    matrix = ca.diag(matrix) if is_diagonal else ca.tril2symm(ca.tril(matrix))
    cost = ca.n_nodes(matrix) + (0 if is_diagonal else loss.inputs**3)
    entries = _evaluator(x, matrix)
    shape = (loss.inputs,) * (1 if is_diagonal else 2)
    return Hessian(
        lambda rows: entries(rows).reshape(-1, *shape),
        is_diagonal,
        not ca.depends_on(matrix, x),
        cost,
    )


def _casadi(name: str, a: Any, b: Any) -> ca.SX:
    if name == "const":
        return ca.SX(to_float(a))
    if OPERATIONS[name].arity == 1:
        return ca.SX.unary(_OPCODES[name], a)
    return ca.SX.binary(_OPCODES[name], a, b)


def _translated(program: Program, values: Sequence[Fraction]) -> tuple[ca.SX, ca.SX]:
    inputs = ca.SX.sym("z", program.inputs)
    outputs = program.at(_casadi, values)(ca.vertsplit(inputs))
    return inputs, ca.vertcat(ca.SX(0, 1), *outputs)


def _evaluator(inputs: ca.SX, outputs: ca.SX) -> Batched:
    function = ca.Function("f", [inputs], [ca.vec(ca.densify(outputs))])

    def evaluate(rows: np.ndarray) -> np.ndarray:
        rows = np.ascontiguousarray(rows, float)
        results = np.empty((len(rows), outputs.numel()))
        if results.size:
            buffer, call = function.map(len(rows)).buffer()
            buffer.set_arg(0, rows.reshape(-1).data)
            buffer.set_res(0, results.reshape(-1).data)
            call()
        return results

    return evaluate
