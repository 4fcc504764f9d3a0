"""Whether a program is affine, and its exact matrix if so."""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dynsys.engine.arithmetic.affine_forms import Atom, Form, Forms
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.program import Program, record
from dynsys.engine.tracing.tracer import trace
from dynsys.model.system import System


class AffineRow(NamedTuple):
    slopes: dict[int, Fraction]  # those other than 0, by the input's position
    constant: Fraction


def affine_rows(
    program: Program, values: Sequence[Fraction], outputs: slice | list[int], rounds: bool = False
) -> list[AffineRow] | None:
    """Each chosen output, exactly, if they are all affine at every input; else None."""
    inputs = [expressions.leaf() for _ in range(program.inputs)]
    chosen = np.array(program.at(expressions.apply, values)(inputs))[outputs]
    if not all(node.total for node in chosen):  # √x − √x is not 0
        return None
    position = {Atom(False, frozenset()): k for k in range(len(inputs))}
    forms = record(inputs, [], chosen).at(Forms(rounds=rounds), [])(map(Form.of, position))
    if not all(atom in position for form in forms for atom in form.terms):
        return None
    return [
        AffineRow({position[atom]: slope for atom, slope in form.terms.items()}, form.constant)
        for form in forms
    ]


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


def gradient_rows(system: System) -> list[AffineRow] | None:
    """The loss's gradient, exactly, if it is affine; else None."""
    traced = trace(system)
    assert traced.loss is not None
    loss = traced.loss
    return system.derived("quadratic", lambda: affine_rows(loss, traced.values, slice(1, None)))


def quadratic_part(system: System) -> tuple[np.ndarray, np.ndarray] | None:
    """The exact H and b if the loss's gradient is Hx + b, else None."""
    rows = gradient_rows(system)
    return None if rows is None else _dense(rows, len(rows))
