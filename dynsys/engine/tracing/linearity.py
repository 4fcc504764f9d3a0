"""Whether a program is affine, and its exact matrix if so."""

import functools
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dynsys.engine.arithmetic.affine_forms import Atom, Form, Forms
from dynsys.engine.resources import without_collection
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.program import Program, record
from dynsys.engine.tracing.trace import Trace
from dynsys.engine.tracing.tracer import trace
from dynsys.model.system import System


class AffineRow(NamedTuple):
    slopes: dict[int, Fraction]  # those other than 0, by the input's position
    constant: Fraction


@without_collection()
def affine_rows(
    program: Program, values: Sequence[Fraction], outputs: slice | list[int], rounds: bool = False
) -> list[AffineRow] | None:
    """Each chosen output, exactly, if they are all affine at every input; else None."""
    inputs = [expressions.leaf() for _ in range(program.inputs)]
    chosen = np.array(program.at(expressions.apply, values)(inputs))[outputs]
    if not all(node.total for node in chosen):  # √x − √x is not 0
        return None
    position = {Atom(False, frozenset()): k for k in range(len(inputs))}
    forms = _as_forms(record(inputs, [], chosen), position, Forms(rounds=rounds))
    if not all(atom in position for form in forms for atom in form.terms):
        return None
    return [
        AffineRow({position[atom]: slope for atom, slope in form.terms.items()}, form.constant)
        for form in forms
    ]


def _as_forms(program: Program, atoms: Iterable[Atom], arithmetic: Forms) -> list[Form]:
    """The outputs. Partial sums are dropped once used: a dense matrix's would fill the memory."""
    registers = dict(enumerate([*map(Form.of, atoms), *program.prepared(arithmetic, [])]))
    body = list(enumerate(program.code[program.setup :], len(registers)))
    last_use = {operand: index for index, (_, *operands) in body for operand in operands}
    last_use |= dict.fromkeys(program.outputs, -1)
    for index, (name, a, b) in body:
        registers[index] = arithmetic(name, registers[a], registers[b])
        for operand in {a, b}:
            if last_use[operand] == index:
                del registers[operand]
    return [registers[index] for index in program.outputs]


def affine_part(
    program: Program, values: Sequence[Fraction], outputs: slice | list[int], rounds: bool = False
) -> tuple[np.ndarray, np.ndarray] | None:
    """The exact A and b if the chosen outputs are Az + b at every input z, else None."""
    rows = affine_rows(program, values, outputs, rounds)
    return None if rows is None else _dense(rows, program.inputs)


def _dense(rows: Sequence[AffineRow], width: int) -> tuple[np.ndarray, np.ndarray]:
    matrix = np.full((len(rows), width), Fraction(0))
    for entries, row in zip(matrix, rows):
        entries[list(row.slopes)] = list(row.slopes.values())
    return matrix, np.array([row.constant for row in rows])


@functools.lru_cache(maxsize=2)  # several steps of a proof ask, and a dense loss takes seconds
def _gradient_rows(
    loss: Program, values: tuple[Fraction, ...], rounds: bool
) -> list[AffineRow] | None:
    return affine_rows(loss, values, slice(1, None), rounds)


def gradient_rows(traced: Trace, rounds: bool = False) -> list[AffineRow] | None:
    """The loss's gradient if it is affine, else None."""
    assert traced.loss is not None
    return _gradient_rows(traced.loss, tuple(traced.values), rounds)


def is_quadratic(traced: Trace) -> bool:
    """Whether the loss is, be its constants rational or not."""
    return bool(gradient_rows(traced) or gradient_rows(traced, rounds=True))


def quadratic_part(system: System) -> tuple[np.ndarray, np.ndarray] | None:
    """The exact H and b if the loss's gradient is Hx + b, else None."""
    rows = gradient_rows(trace(system))
    return None if rows is None else _dense(rows, len(rows))
