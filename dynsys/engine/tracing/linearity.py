"""Whether a program is affine, and its exact matrix if so."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from dynsys.engine.arithmetic.affine_forms import Atom, Form, Forms
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.program import Program, record
from dynsys.engine.tracing.tracer import trace
from dynsys.model.system import System


def affine_part(
    program: Program, values: Sequence[Fraction], outputs: slice | list[int], rounds: bool = False
) -> tuple[np.ndarray, np.ndarray] | None:
    """The exact A and b if the chosen outputs are Az + b at every input z, else None."""
    inputs = [expressions.leaf() for _ in range(program.inputs)]
    chosen = np.array(program.at(expressions.apply, values)(inputs))[outputs]
    if not all(node.total for node in chosen):  # √x − √x is not 0
        return None
    atoms = [Atom(False, frozenset()) for _ in inputs]
    forms = record(inputs, [], chosen).at(Forms(rounds=rounds), [])(map(Form.of, atoms))
    if not {atom for form in forms for atom in form.terms} <= set(atoms):
        return None
    rows = np.array([[form.weight(atom) for atom in [*atoms, None]] for form in forms])
    return rows[:, :-1], rows[:, -1]


def quadratic_part(system: System) -> tuple[np.ndarray, np.ndarray] | None:
    """The exact H and b if the loss's gradient is Hx + b, else None."""
    traced = trace(system)
    assert traced.loss is not None
    loss = traced.loss
    return system.derived("quadratic", lambda: affine_part(loss, traced.values, slice(1, None)))
