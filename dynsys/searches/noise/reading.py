"""Reading the matrices of a linear rule and of a quadratic loss from their programs."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dynsys.engine.arithmetic.operations import on_floats_with_warnings
from dynsys.engine.resources import slices
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.rule import Rule
from dynsys.model.errors import NotApplicable
from dynsys.searches.noise.loop import LinearRule


class Affine(NamedTuple):
    """constant + slopes·variables, where the last axis of `slopes` runs over the variables."""

    constant: Any
    slopes: Any


def on_affine(name: str, a: Any, b: Any) -> Any:
    """The arithmetic of Affines and floats, in which None is whatever is neither."""
    if a is None or b is None:
        return None
    is_left = isinstance(a, Affine)
    is_right = isinstance(b, Affine)
    if not (is_left or is_right):
        return on_floats_with_warnings(name, a, b)
    if name in ("add", "sub", "neg"):
        pairs = zip(_affine(a), _affine(b))
    elif name in ("mul", "div") and not is_right:
        pairs = zip(a, (b, b))
    elif name in ("mul", "keep") and not is_left:
        pairs = zip((a, a), b)
    else:
        return None
    return Affine(*(on_floats_with_warnings(name, *pair) for pair in pairs))


def _affine(value: Any) -> Affine:
    return value if isinstance(value, Affine) else Affine(value, 0.0)


def _variables(count: int) -> list[Affine]:
    return [Affine(0.0, unit) for unit in np.eye(count)]


def read_rule(rule: Rule, entries: Sequence[int], value: float, p: np.ndarray) -> LinearRule:
    """A `late_rule` on these entries of its state, at a value of its parameter and of p."""
    return read_affine_rule(rule, entries, value, p)[0]


@np.errstate(all="ignore")
def read_affine_rule(
    rule: Rule, entries: Sequence[int], value: float, p: np.ndarray
) -> tuple[LinearRule, np.ndarray]:
    """The same, with the constant that it adds to each entry and then to each gradient's point."""
    spans = list(rule.layout.spans("gradient"))
    size = len(entries)
    variables = _variables(size + len(spans) * rule.dimension)
    known = dict(zip(entries, variables))
    gradients = iter(variables[size:])
    marks = itertools.cycle([p, *[np.ones(1)] * rule.factors])
    outputs = rule.evaluate(
        on_affine,
        [],
        [*map(known.get, range(rule.size - 1)), np.float64(value)],
        None,
        lambda point: list(itertools.islice(gradients, len(point))),
        lambda argument: list(np.resize(next(marks), len(argument))),
    )
    matrix = np.zeros((len(variables),) * 2)
    constants = np.zeros(len(variables))
    for row, k in enumerate(itertools.chain(entries, *spans)):
        if outputs[k] is None:
            raise NotApplicable("the rule is not linear in its states and its gradients")
        constants[row], matrix[row] = _affine(outputs[k])
    parts = (part for half in np.vsplit(matrix, [size]) for part in np.hsplit(half, [size]))
    return LinearRule(*parts), constants


@np.errstate(all="ignore")
def read_rows(row: Program, values: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's Hessian, and its gradient at 0. `row` takes x, and then a row of the table."""
    size = row.inputs - table.shape[1]
    evaluate = row.bind(on_affine, values)
    hessians = np.empty((len(table), size, size))
    offsets = np.empty((len(table), size))
    for part in slices(len(table), size * len(row.code) // 4 + 1):
        for i, entry in enumerate(evaluate([*_variables(size), *table[part].T[..., None]])[1:]):
            if entry is None:
                raise NotApplicable(
                    "the loss is not a quadratic, or a sum of quadratics, so no one Hessian "
                    "belongs to each batch"
                )
            offsets[part, i, None], hessians[part, i] = _affine(entry)
    return hessians, offsets
