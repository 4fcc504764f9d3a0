"""A fixed linear map, and whether a weight P proves it stable: P and P − AᵀPA must be definite."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from flint import arb, arb_mat, fmpq

from dynsys.checks import stein
from dynsys.checks.steps import Jacobian, step_of
from dynsys.engine.arithmetic.balls import precision, rational
from dynsys.engine.arithmetic.float_balls import FloatBalls
from dynsys.engine.arithmetic.matrices import (
    all_positive,
    characteristic,
    each,
    identity,
    in_flint,
    nearest_floats,
    pivots,
)
from dynsys.engine.arithmetic.operations import JUMPS
from dynsys.engine.arithmetic.rationals import rationals_or_balls
from dynsys.engine.arithmetic.schur import schur_margins
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.definedness import MayHaveNoValue, doubted
from dynsys.engine.tracing.derivatives import jacobian
from dynsys.engine.tracing.linearity import affine_part, is_quadratic
from dynsys.engine.tracing.rule import Rule, reached
from dynsys.engine.tracing.symbols import node_of
from dynsys.engine.tracing.trace import Trace
from dynsys.model.errors import NotApplicable

LARGEST = 600
LARGEST_EXACT = 6
# Where float64's balls cannot decide, Arb's are tried on matrices up to these sizes.
LARGEST_FOR_PIVOTS = 150
LARGEST_POLYNOMIAL = 40


@dataclass(frozen=True)
class Linear:
    """z ← Az + b on some entries of the state, which depend on no others."""

    traced: Trace
    entries: Sequence[int]
    matrix: np.ndarray
    offset: np.ndarray
    rational: bool  # if not, A and b are rounded to 70 digits and checks use balls

    @functools.cached_property
    def floats(self) -> np.ndarray:
        """A, to the nearest float64."""
        return nearest_floats(self.matrix)

    def holds(self, weight: np.ndarray) -> bool:
        """Whether P and P − AᵀPA are positive definite, in ball arithmetic."""
        if len(weight) > LARGEST_EXACT and stein.stability_by(weight, self._in_float_balls()):
            return True
        if len(weight) > LARGEST_FOR_PIVOTS:
            return False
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
        is_stable = stein.stability(self._in_float_balls())
        if is_stable is not None or len(self.matrix) > LARGEST_POLYNOMIAL:
            return is_stable
        with precision(100 + 30 * len(self.matrix)):
            return all_positive(
                schur_margins(arb_mat(self._enclosure().tolist()).charpoly().coeffs())
            )

    def _in_float_balls(self) -> FloatBalls:
        if self.rational:
            return FloatBalls.nearest(self.floats)
        with precision(30):
            return self._jacobian().in_float_balls()

    def _enclosure(self) -> np.ndarray:
        values, places = self._jacobian()
        return np.array(values)[places]

    def _jacobian(self) -> Jacobian:
        values, places = step_of(self.traced).linearised([arb(1)] * self.traced.size)[1]
        return Jacobian(values, places[np.ix_(self.entries, self.entries)])

    def centre(self) -> np.ndarray:
        """The fixed point."""
        shifted = -self.floats
        np.fill_diagonal(shifted, (1 - self.matrix.diagonal()).astype(float))
        return np.linalg.solve(shifted, self.offset.astype(float))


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
            if not is_timed and not _keep_values(traced.rule, entries):
                raise MayHaveNoValue
            return Linear(traced, entries, found[0][:, entries], found[1], not rounds)
    raise NotLinear(traced)


def _keep_values(step: Trace | Rule | None, entries: Sequence[int]) -> bool:
    """A trace has the loss's poles, but only its rule has each 0·u."""
    return step is None or doubted(step.program, step.layout, step.values).isdisjoint(entries)


class NotLinear(NotApplicable):
    def __init__(self, traced: Trace) -> None:
        is_excused = traced.loss is None or is_quadratic(traced)
        cause = "" if is_excused else "the loss is not quadratic, so "
        super().__init__(f"{cause}the map is not linear")


def rests_at_every_step(traced: Trace, linear: Linear) -> bool:
    """Whether a period's fixed point is fixed by each of its steps, and is no cycle."""
    if linear.traced.period == 1:
        return True
    shifted = each(rational, identity(len(linear.matrix)) - linear.matrix)
    offset = each(rational, linear.offset[:, None])
    try:
        solution = in_flint(shifted).solve(in_flint(offset))
    except ZeroDivisionError:  # a multiplier is 1, so there is no one fixed point
        return False
    point = [fmpq(0)] * traced.layout.inputs
    for entry, value in zip(linear.entries, solution.entries()):
        point[entry] = value
    with precision(40):
        images = [step.at(rationals_or_balls, traced.values)(point) for step in traced.limit.steps]
        return all(image[k] == point[k] for image in images for k in linear.entries)


def follows_its_limit(traced: Trace, entries: Sequence[int]) -> bool:
    """Whether every run converges if every run of the limit does, which is then affine and stable.

    It does if the rule has a value at every step, and reaches that limit or is always affine.
    """
    if traced.timed and not all(_keep_values(step, entries) for step in (traced, traced.rule)):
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
