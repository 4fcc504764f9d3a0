"""How p moves all over a region: how fast it can fall, and the real step on a quadratic."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dynsys.engine.arithmetic.matrices import each
from dynsys.engine.arithmetic.rational_functions import Ratio
from dynsys.engine.arithmetic.region_numbers import RegionNumber, function_of
from dynsys.engine.arithmetic.regions import ONE, RUNNING
from dynsys.engine.arithmetic.running_signs import at
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.frozen.frozen_map import require_nothing_left_out
from dynsys.engine.frozen.preconditioner_bounds import Buffers
from dynsys.engine.frozen.region_rule import RegionRule
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.rule import Rule, reached
from dynsys.model.errors import NotApplicable


class Rise(NamedTuple):
    """A step may go from w to u only if w ≥ `lowest_before` at u."""

    ratio: Ratio  # p less its offset falls by at most this factor in a step
    inverse_top: Ratio  # 1/w for a p that is its offset alone
    buffers: tuple[str, ...]  # the states that must not be negative

    @property
    def lowest_before(self) -> Ratio:
        return self.ratio * RUNNING / (1 - (1 - self.ratio) * self.inverse_top * RUNNING)


def matrix_in_w(rule: RegionRule, threshold: Ratio) -> np.ndarray:
    """The frozen map as a function of w = 2S/S*, which keeps the variable's name S."""
    sharpness = RUNNING * threshold / EDGE
    return each(lambda entry: at(rule.region, entry, sharpness), rule.family.matrix)


def require_whole_step(rule: RegionRule) -> None:
    """Decline unless each of the rule's steps, on the quadratic, is its frozen map."""
    if rule.family.period > 1:
        raise NotApplicable("the rule's schedule repeats, so no one step is its frozen map")
    require_nothing_left_out(rule.subject.core, rule.family.is_rescaled)


def curvature_of(rule: RegionRule) -> Ratio:
    """That of the quadratic, with any coupled decay."""
    shift = rule.family.shift
    if shift is None or not rule.family.is_uniform:
        raise NotApplicable("the rule's coordinates differ in their learning rates or decays")
    curvature = shift + rule.subject.curvature
    if rule.region.side(curvature) <= 0:
        raise NotApplicable("the curvature is not positive")
    rule.region.require(curvature)
    return curvature


def rise_of(rule: RegionRule, threshold: Ratio, buffers: Collection[str]) -> Rise:
    """For runs in which these buffers start at or above 0."""
    if not rule.family.marked:
        return Rise(ONE, 0 * ONE, ())
    whole, period = rule.whole
    whole = _behind_first_mark(whole)
    if period > 1:
        raise NotApplicable(f"p repeats only every {period:,} steps")
    functions = rule.functions

    def on_constants(name: str, a: Any, b: Any) -> tuple[RegionNumber, bool]:
        return RegionNumber(functions(name, function_of(a), function_of(b)), functions), True

    values = [RegionNumber(each, functions) for each in rule.variables[: len(whole.values)]]
    names = whole.layout.names
    starts = [number for number, name in enumerate(names) if number and name in buffers]
    guarantees = Buffers(replace(whole, values=tuple(values)), starts, on_constants)  # type: ignore[arg-type]
    (fall,) = guarantees.falls([0])
    inverse_top = function_of(fall.offset) * threshold / (EDGE * curvature_of(rule))
    used = whole.program.upstream(whole.program.outputs)
    kept = tuple(
        names[number]
        for number in sorted(guarantees.nonnegative)
        if not used.isdisjoint(whole.layout.entries(number))
    )
    return Rise(function_of(fall.ratio), inverse_top, kept)


def _behind_first_mark(rule: Rule) -> Rule:
    """With 0 for each output on which the first coordinate's p never depends."""
    inputs, _, outputs = graph = rule.graph()
    position = {node: k for k, node in enumerate(inputs.moving)}
    needed = reached(position, outputs, set(), [next(rule.layout.spans("mark")).start])
    kept = [node if k in needed else expressions.ZERO for k, node in enumerate(outputs)]
    return replace(rule, program=graph.recorded(kept, rule.program.exact))


def step_on_quadratic(rule: RegionRule, state: Sequence[Ratio]) -> list[Ratio]:
    """The real step for large t, from one value of each state for all its coordinates."""
    whole, period = rule.real
    if period > 1:
        raise NotApplicable(f"the rule repeats only every {period:,} steps")
    curvature = ONE.like(rule.subject.curvature)
    layout = whole.layout
    outputs = whole.evaluate(
        rule.functions,
        rule.variables[: len(whole.values)],
        [state[owner] for owner in layout.owners],
        None,
        lambda point: [rule.functions("mul", curvature, x) for x in point],
        list,
        lambda point: curvature * sum((x * x for x in point), 0 * ONE) / 2,
    )
    following = [outputs[layout.entries(number)[0]] for number in range(len(state))]
    for value, owner in zip(outputs, layout.owners):
        if value is not following[owner] and value - following[owner]:
            raise NotApplicable("the rule does not keep equal coordinates equal")
    return following
