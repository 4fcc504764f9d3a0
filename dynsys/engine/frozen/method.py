"""A rule that is linear in its gradients, as exact matrices that leave the loss open."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dynsys.engine.arithmetic.balls import rational
from dynsys.engine.arithmetic.matrices import identity
from dynsys.engine.arithmetic.rational_functions import Ratio
from dynsys.engine.frozen.core import Core, core_of
from dynsys.engine.frozen.family import derive_family, strands_of
from dynsys.engine.frozen.linear_step import LinearStep, S
from dynsys.engine.frozen.minimal_form import Form, minimal
from dynsys.engine.frozen.preconditioner import is_abrupt
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.clocks import clocks, undriven
from dynsys.engine.tracing.definedness import MayHaveNoValue, doubted
from dynsys.engine.tracing.layout import Layout
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.rule import Rule
from dynsys.engine.tracing.schedules import LATE, limit
from dynsys.model.errors import InputError, NotApplicable

NOT_LINEAR = "the rule is not linear in the gradient"
MOST_CALLS = 128  # of the gradient, in one period
MOST_STATES = 24


class NotLinear(NotApplicable):
    """With the cause, if one is known."""

    def __init__(self, cause: str = "") -> None:
        super().__init__(f"{NOT_LINEAR}: {cause}" if cause else NOT_LINEAR)


@dataclass(frozen=True)
class Method:
    """What a rule does to each coordinate in one period of its schedule."""

    form: Form
    rule: Rule  # with its parameters, and with 0 for each state that never reaches x
    is_frozen: bool  # whether p is held at a given value
    is_exact: bool  # false if an irrational constant was rounded
    is_timed: bool
    is_reached: bool  # whether the rule equals its limit from some t on
    clocks: tuple[str, ...]  # states that only keep time, and are taken from their usual start

    @property
    def period(self) -> int:
        return len(self.form.positions)


class _Phase(NamedTuple):
    """One step, as rows over the states and then its own gradients."""

    step: np.ndarray
    points: np.ndarray
    uses_p: bool
    is_exact: bool


def method_of(rule: Rule, p: Fraction | None) -> Method:
    """The rule itself if it is linear, and else its frozen map at p."""
    try:
        return _own_or_frozen(replace(rule, given=None), p)
    except NotLinear:
        if names := _schedules_in_states(rule):
            raise NotApplicable(
                f"the rule is not linear in its states; if {names} only keeps a schedule, write "
                "that in terms of t"
            ) from None
        raise


def _schedules_in_states(rule: Rule) -> str:
    """Those that x never affects, that act on it, and that are no formula in t."""
    inputs, _, outputs = graph = rule.graph()
    needed = rule.feedback(inputs, outputs, rule.layout.entries(0))
    entries = sorted(needed & undriven(rule, graph) - clocks(rule, graph).keys())
    return ", ".join(dict.fromkeys(rule.layout.names[rule.layout.owners[k]] for k in entries))


def _own_or_frozen(rule: Rule, p: Fraction | None) -> Method:
    try:
        method = _read(core_of(_with_real_p(rule), keeps_forcing=True), None)
        if method.is_reached and not _x_keeps_a_value(rule):
            raise MayHaveNoValue
    except NotApplicable:
        if not rule.marked.preconditioners:
            raise
    else:
        if p is not None and not rule.marked.preconditioners:
            raise InputError("the rule has no preconditioner, so leave out p")
        return method
    if is_abrupt(rule):
        raise NotLinear(
            "what it divides by can change wholly in one step, as for a sign or a normalised "
            "gradient, so no frozen map stands for it"
        )
    method = _read(core_of(rule, keeps_forcing=True), p or Fraction(1))
    if method.is_reached and not method.is_frozen and not _x_keeps_a_value(rule):
        method = replace(method, is_frozen=True)  # p has the weight 0, but may have no value
    if p is None and method.is_frozen:
        raise InputError(
            f"{NOT_LINEAR}, since it is adaptive; give p to get the answer for its frozen map, "
            "with the preconditioner held at that value"
        )
    return method


def are_alike(rule: Rule, other: Rule, p: Fraction | None) -> bool:
    """Whether a rule that was traced in two dimensions takes one step in both."""
    if not rule.marked.preconditioners:  # its programs often show that, for any parameters
        steps = [_steps(each.program, each.layout) for each in (rule, other)]
        if len(steps[0]) == 1 and steps[0] == steps[1] and rule.starts == other.starts:
            return True
    return all(map(np.array_equal, method_of(rule, p).form, method_of(other, p).form))


@functools.lru_cache(maxsize=8)
def _steps(program: Program, layout: Layout) -> frozenset[Rule]:
    """The coordinates' own; none if they are coupled."""
    try:
        return frozenset(strands_of(Rule(program, layout, ()), frozenset()))
    except NotApplicable:
        return frozenset()


def _with_real_p(rule: Rule) -> Rule:
    """With each mark filled by what it marks, which may be a constant."""
    rule = replace(rule, marking=None)
    if not rule.preconditioners:
        return rule
    inputs, parameters, _ = graph = rule.graph()
    leaves = inputs.moving
    gradients, values = (
        (leaves[span.start : span.stop] for span in rule.layout.spans(kind))
        for kind in ("gradient", "value")
    )
    outputs = rule.evaluate(
        expressions.apply,
        parameters,
        inputs.state,
        inputs.t,
        lambda _: next(gradients),
        list,
        lambda _: next(values)[0],
    )
    return replace(rule, program=graph.recorded(outputs, rule.program.exact))


def _read(core: Core, p: Fraction | None) -> Method:
    if core.has_clips:
        raise NotLinear("it has a clip or a switch that the state decides")
    rule = core.rule.with_values()
    late = limit(rule.program, ())
    calls = len(late.steps) * len(list(rule.layout.spans("gradient")))
    if calls > MOST_CALLS:
        raise NotApplicable(
            f"the rule takes {calls:,} gradients before it repeats, and a rate is found for at "
            f"most {MOST_CALLS}"
        )
    steps = [replace(rule, program=step) for step in late.steps]
    watched = _reaching_x(steps)
    if not late.is_reached and (fading := _reaching_x([rule]) - watched):
        raise NotApplicable(
            f"the effect of {rule.layout.names[min(fading)]} on x dies out as t grows, so the "
            "rule's limit has no rate that speaks for it"
        )
    phases = [_phase(step, watched, p) for step in steps]
    if rule.factors and p is not None:
        derive_family(rule.whole_period[0])  # which declines a step that depends on the factors
    whole = _joined(phases)
    if not (form := minimal(whole)):
        if rule.program.timed:
            raise NotApplicable("the step dies out as t grows, so its limit has no rate")
        raise NotApplicable("the gradient has no effect on x")
    if form.size > MOST_STATES:
        raise NotApplicable(
            f"{form.size} of the rule's states reach x, and a rate is found for at most "
            f"{MOST_STATES}"
        )
    if len(form.conserved) and rule.program.timed:
        raise NotApplicable(
            "the rule's late steps keep a combination of its states constant, so where it ends "
            "depends on its early steps"
        )
    is_reached = late.is_reached and not core.clocks
    if p is not None and is_reached and not _x_keeps_a_value(core.rule, is_p_held=True):
        raise MayHaveNoValue
    return Method(
        form,
        core.rule,
        any(phase.uses_p for phase in phases),
        all(phase.is_exact for phase in phases),
        rule.program.timed or bool(core.clocks),
        is_reached,
        core.clocks,
    )


def _x_keeps_a_value(rule: Rule, *, is_p_held: bool = False) -> bool:
    lost = doubted(rule.program, rule.layout, rule.values, LATE, is_p_held=is_p_held)
    return lost.isdisjoint(rule.layout.entries(0))


def _reaching_x(steps: Sequence[Rule]) -> frozenset[int]:
    """The states that do so in any number of steps, as a sum of gradients does only in some."""
    layout = steps[0].layout
    needed = set(layout.entries(0))
    graphs = [step.graph() for step in steps]
    while True:
        count = len(needed)
        for step, (inputs, _, outputs) in zip(steps, graphs):
            needed |= {k for k in step.feedback(inputs, outputs, needed) if k < layout.size}
        if len(needed) == count or len(steps) == 1:
            return frozenset(layout.owners[k] for k in needed)


def _phase(rule: Rule, watched: frozenset[int], p: Fraction | None) -> _Phase:
    try:
        strands = dict.fromkeys(strands_of(replace(rule, obstacle=""), watched))
    except NotApplicable:
        if rule.obstacle:
            raise NotLinear(rule.obstacle) from None
        raise
    first, *others = (_rows(strand, p, rule.obstacle) for strand in strands)
    for other in others:
        if not (
            np.array_equal(first.step, other.step) and np.array_equal(first.points, other.points)
        ):
            raise NotApplicable(
                "the rule's coordinates take different steps, as with a learning rate for each; "
                "a rate is found for one step that all of them take"
            )
    return first._replace(is_exact=all(each.is_exact for each in (first, *others)))


def _rows(strand: Rule, p: Fraction | None, obstacle: str) -> _Phase:
    factors = [f"r{k}" for k in range(strand.factors)]
    step = LinearStep(strand, Ratio.variables("root", S, "q", *factors), frozenset())
    rows = step.rows(0 * step.one, step.q)
    if not all(isinstance(row, dict) for row in rows):
        raise NotLinear(obstacle or "it adds a constant, or takes some function of a state")
    held = {"q": 1 / (p or Fraction(1)), **dict.fromkeys(factors, Fraction(1))}
    matrix = np.zeros((len(rows), len(rows)), object)
    for i, row in enumerate(rows):
        for j, weight in row.items():
            matrix[i, j] = rational(weight.at(held))
    uses_p = any(weight.names for row in rows for weight in row.values())
    is_exact = step.exact and strand.program.exact
    return _Phase(matrix[: strand.size], matrix[strand.size :], uses_p, is_exact)


def _joined(phases: Sequence[_Phase]) -> Form:
    """The steps of one period, each after the other."""
    size = len(phases[0].step)
    signals = identity(size + sum(len(phase.points) for phase in phases))
    state = signals[:size]
    taken = size
    points = []
    positions = []
    for phase in phases:
        inputs = np.vstack([state, signals[taken : taken + len(phase.points)]])
        taken += len(phase.points)
        positions.append(state[0])
        points.append(phase.points @ inputs)
        state = phase.step @ inputs
    nothing = np.zeros((0, size), object)
    same = identity(size)
    return Form(state, np.vstack(points), np.array(positions), same, same, nothing)
