"""A fixed linear map, and whether a weight P proves it stable: P and P − AᵀPA must be definite."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from flint import arb, arb_mat, fmpq

from dynsys.checks.definedness import always_has_a_value
from dynsys.checks.steps import enclosing
from dynsys.engine.arithmetic.balls import precision, rational
from dynsys.engine.arithmetic.matrices import all_positive, characteristic, each, kernel, pivots
from dynsys.engine.arithmetic.operations import JUMPS
from dynsys.engine.arithmetic.rationals import rationals_or_balls
from dynsys.engine.arithmetic.schur import schur_margins
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.derivatives import jacobian
from dynsys.engine.tracing.linearity import affine_part
from dynsys.engine.tracing.rule import reached
from dynsys.engine.tracing.symbols import node_of
from dynsys.engine.tracing.trace import Trace
from dynsys.model.errors import NotApplicable

LARGEST = 150
LARGEST_EXACT = 6


@dataclass(frozen=True)
class Linear:
    """z ← Az + b on some entries of the state, which depend on no others."""

    traced: Trace
    entries: Sequence[int]
    matrix: np.ndarray
    offset: np.ndarray
    rational: bool  # if not, A and b are rounded to 70 digits and checks use balls

    def holds(self, weight: np.ndarray) -> bool:
        """Whether P and P − AᵀPA are positive definite, in ball arithmetic."""
        with precision(60 + 2 * len(weight)):
            matrix = self._enclosure()
            exact = each(arb, weight.astype(object))
            definite = (
                all_positive(pivots(part)) for part in (exact, exact - matrix.T @ exact @ matrix)
            )
            return bool((weight == weight.T).all()) and all(definite)

    def is_stable(self) -> bool | None:
        if self.rational and len(self.matrix) <= LARGEST_EXACT:
            return all_positive(schur_margins(characteristic(self.matrix)))
        with precision(100 + 30 * len(self.matrix)):
            return all_positive(
                schur_margins(arb_mat(self._enclosure().tolist()).charpoly().coeffs())
            )

    def _enclosure(self) -> np.ndarray:
        size = self.traced.size
        results = enclosing(self.traced.linearised, self.traced.values)([arb(1)] * size)
        return np.array(results[size:]).reshape(size, size)[np.ix_(self.entries, self.entries)]

    def centre(self) -> np.ndarray:
        """The fixed point."""
        return np.linalg.solve(
            (np.eye(len(self.matrix), dtype=int) - self.matrix).astype(float),
            self.offset.astype(float),
        )


def linear_map(traced: Trace) -> Linear:
    """The autonomous map on the entries that x depends on, if it is affine there."""
    is_timed = traced.timed
    traced = traced.autonomous
    graph = traced.program.graph(traced.values)
    state = graph.inputs.state
    outputs = graph.outputs
    position = {node: k for k, node in enumerate(state)}
    entries = sorted(reached(position, outputs, set(), range(traced.positions)))
    if is_timed and all(outputs[k] is state[k] for k in entries):
        raise NotApplicable("the step dies out as t grows, so its limit says nothing of its runs")
    if not all(outputs[k].total for k in entries):
        raise NotLinear(traced)
    if len(entries) > LARGEST:
        raise NotApplicable(
            f"the state has {len(entries)} entries, and a certificate takes at most {LARGEST}"
        )
    for rounds in (False, True):
        if (found := affine_part(traced.program, traced.values, entries, rounds)) is not None:
            if not traced.program.exact:
                raise NotApplicable("the rule rounds a constant, so nothing can be proved of it")
            return Linear(traced, entries, found[0][:, entries], found[1], not rounds)
    raise NotLinear(traced)


class NotLinear(NotApplicable):
    def __init__(self, traced: Trace) -> None:
        is_quadratic = traced.loss is None or affine_part(
            traced.loss, traced.values, slice(1, None), True
        )
        cause = "" if is_quadratic else "the loss is not quadratic, so "
        super().__init__(f"{cause}the map is not linear")


def rests_at_every_step(traced: Trace, linear: Linear) -> bool:
    """Whether a period's fixed point is fixed by each of its steps, and is no cycle."""
    if linear.traced.period == 1:
        return True
    shifted = linear.matrix - np.eye(len(linear.matrix), dtype=int)
    solution, *others = kernel(np.column_stack([shifted, linear.offset]))
    if others or not solution[-1]:  # a multiplier is 1, so there is no one fixed point
        return False
    point = [fmpq(0)] * traced.layout.inputs
    for entry, value in zip(linear.entries, solution):
        point[entry] = rational(Fraction(value) / solution[-1])
    with precision(40):
        images = [step.at(rationals_or_balls, traced.values)(point) for step in traced.limit.steps]
        return all(image[k] == point[k] for image in images for k in linear.entries)


def follows_its_limit(traced: Trace, entries: Sequence[int]) -> bool:
    """Whether every run converges if every run of the limit does, which is then affine and stable.

    It does if the rule has a value at every step, and reaches that limit or is always affine.
    """
    if traced.timed and not always_has_a_value(traced, entries):
        return False
    if traced.limit.is_reached:
        return True
    graph = traced.program.graph(traced.values)
    state = graph.inputs.state
    outputs = graph.outputs
    following = [outputs[k] for k in entries]
    slopes = map(node_of, jacobian(following, [state[k] for k in entries]).flat)
    nodes = expressions.below(following)
    moving = expressions.downstream(nodes, state)
    others = {state[k] for k in range(traced.size) if k not in entries}
    is_smooth = not any(node in others or (node.name in JUMPS and node in moving) for node in nodes)
    return is_smooth and set(state).isdisjoint(expressions.below(slopes))
