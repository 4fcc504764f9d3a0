"""A traced system as plain data, and the programs that follow from it."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from dynsys.engine.arithmetic.operations import Arithmetic, on_floats
from dynsys.engine.arithmetic.wide_arrays import floats
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.circles import Circles, Space
from dynsys.engine.tracing.derivatives import jacobian
from dynsys.engine.tracing.expressions import Node
from dynsys.engine.tracing.layout import Inputs, Layout
from dynsys.engine.tracing.marking import with_found_mark
from dynsys.engine.tracing.program import Program, record
from dynsys.engine.tracing.rows import Rows
from dynsys.engine.tracing.rule import Rule
from dynsys.engine.tracing.sampling import NO_SAMPLING, Sampling
from dynsys.engine.tracing.schedules import Limit, limit
from dynsys.engine.tracing.symbols import Symbolic, Symbols, node_of
from dynsys.model.errors import InputError, NotApplicable


class Stepped(NamedTuple):
    state: Symbols
    p: Symbols  # for each coordinate; empty for a plain map


class Evaluated(NamedTuple):
    value: Symbolic
    gradient: Symbols


@dataclass(frozen=True, eq=False)
class Trace:
    """A system's step as plain data: the graph that `add_graph` stores and a checker receives.

    Pass it to `frozen_map`, `check_cycle`, `is_complete` or `recheck_certificate`.

    Attributes:
        program: From (state..., t) to the next state, and then p for each coordinate.
        layout: The states' `names`, and where each lies in the state vector.
        slots: The parameter that each of `values` belongs to.
        values: The parameters' exact values.
        loss: From x to the full loss and its gradient; None for a plain map.
        period: How many of the rule's steps the program takes.
    """

    program: Program
    layout: Layout
    slots: tuple[str, ...]  # the parameter that each of the program's parameters belongs to
    values: tuple[Fraction, ...]
    pinned: frozenset[str] = frozenset()  # parameters whose present value shaped the graph
    loss: Program | None = None  # x → the loss, then its gradient
    rule: Rule | None = None  # what an optimizer's program was made from
    circles: Circles | None = None
    period: int = 1  # how many of the rule's steps the program takes
    sampling: Sampling = NO_SAMPLING
    rows: Rows | None = None  # of a loss that has data
    has_full_loss: bool = True  # false if `loss` is all NaN, and the rows must be summed instead
    silencing: frozenset[str] = frozenset()  # parameters whose 0 keeps the rule's draws out of it
    # For each buffer whose start is made from parameters, their names.
    in_starts: tuple[tuple[str, tuple[str, ...]], ...] = ()

    @staticmethod
    def of_optimizer(
        rule: Rule, loss: Program, slots: tuple[str, ...], sampling: Sampling = NO_SAMPLING
    ) -> "Trace":
        layout = replace(rule.layout, calls=())
        inputs = [expressions.leaf() for _ in range(layout.inputs)]
        parameters = [expressions.leaf() for _ in rule.values]
        shown = replace(rule, program=rule.marking.with_p) if rule.marking else rule
        outputs = filled(shown, loss, layout.split(inputs), parameters, sampling)
        mark = next(rule.layout.spans("mark"), None)
        p = [expressions.ONE] if mark is None else outputs[mark.start : mark.stop]
        p = [expressions.UNDEFINED] if rule.preconditioners > 1 else p
        p = outputs[rule.layout.t :] if rule.marking else p
        following = [*outputs[: rule.size], *p * (rule.dimension // len(p))]
        program = record(inputs, parameters, following, rule.program.exact and loss.exact)
        return Trace(program, layout, slots, rule.values, loss=loss, rule=rule, sampling=sampling)

    @property
    def size(self) -> int:
        """How many entries the state has."""
        return self.layout.size

    @property
    def positions(self) -> int:
        """How many entries of the state say where it is (those of x, or all of a plain map's)."""
        return self.size if self.loss is None else self.layout.dimension

    @property
    def timed(self) -> bool:
        """Whether the step depends on t."""
        return self.program.timed

    @functools.cached_property
    def limit(self) -> Limit:
        try:
            return limit(self.program, self.values)
        except NotApplicable:
            if self.rule is None or self.rule.marking is None:
                raise
        # The step may have a limit though the p that was found has none.
        *_, outputs = graph = self.program.graph()
        outputs[self.size :] = [expressions.UNDEFINED] * self.layout.dimension
        return limit(graph.recorded(outputs, self.program.exact), self.values)

    @functools.cached_property
    def autonomous(self) -> "Trace":
        """The limit for large t, over one whole period. Its program takes t, and ignores it."""
        if not self.timed:
            return self
        steps = self.limit.steps

        def build(inputs: Symbols, parameters: Symbols) -> Symbols:
            outputs = inputs
            for step in steps:
                outputs = step(Layout.join(outputs[: self.size], 0), parameters)
            return outputs

        program = replace(self.program.derive(build), exact=all(step.exact for step in steps))
        return replace(self, program=program, period=len(steps))

    def circles_in(self, arithmetic: Arithmetic, parameters: Iterable[Any]) -> tuple[list, list]:
        """Where each entry's circle begins, and its length; both are 0 on a line.

        Args:
            arithmetic: The operations to compute with.
            parameters: Their values, in that arithmetic.
        """
        if self.circles is None:
            return [0] * self.size, [0] * self.size
        return self.circles.spread(self.circles.program.bind(arithmetic, parameters)([]), self.size)

    @functools.cached_property
    def space(self) -> Space:
        return Space(*np.array(self.circles_in(on_floats, floats(self.values)), float))

    @property
    def seams(self) -> int:
        """How many entries lie on a circle."""
        return int(np.count_nonzero(self.space.lengths))

    def at_time(self, t: int) -> "Trace":
        """The map of step t alone.

        Args:
            t: The step's number, from 1.
        """

        def build(inputs: Symbols, parameters: Symbols) -> Symbols:
            return self.program(Layout.join(inputs[: self.size], t), parameters)

        return replace(self, program=self.program.derive(build))

    def slots_of(self, name: str) -> list[int]:
        """Where a parameter stands among the program's, so that it can be varied.

        Args:
            name: Its key in the system's `parameters`.
        """
        if name in self.pinned or name not in self.slots:
            raise InputError(
                f"{name} cannot be varied, because its value shapes the rule, as a count, a switch "
                "or an `if` does; write np.where for `if`, and NumPy's functions for `math`'s"
            )
        return [index for index, slot in enumerate(self.slots) if slot == name]

    def step(self, z: Iterable[Symbolic], t: Symbolic, parameters: Iterable[Symbolic]) -> Stepped:
        outputs = self.program(Layout.join(z, t), parameters)
        return Stepped(outputs[: self.size], outputs[self.size :])

    def loss_at(self, x: Iterable[Symbolic], parameters: Iterable[Symbolic]) -> Evaluated:
        assert self.loss is not None
        outputs = self.loss(x, parameters)
        return Evaluated(outputs[0], outputs[1:])

    def to_data(self) -> dict[str, Any]:
        """Plain data for JSON; `from_data` reads it back."""
        if self.rule:
            step = {"rule": self.rule.to_data()}
        else:
            shapes = self.layout.to_data(self.loss.inputs if self.loss else None)
            step = {"program": self.program.to_data()} | shapes
        return step | {
            "slots": self.slots,
            "values": [str(value) for value in self.values],
            "loss": self.loss and self.loss.to_data(),
        }

    @staticmethod
    def from_data(data: dict[str, Any], names: Iterable[str]) -> "Trace":
        """The trace that `to_data` wrote.

        Args:
            data: What it returned.
            names: Those of the states.
        """
        slots = tuple(data["slots"])
        values = tuple(map(Fraction, data["values"]))
        loss = data["loss"] and Program.from_data(data["loss"])
        if "rule" in data:
            rule = Rule.from_data(data["rule"], names, values)
            rule = with_found_mark(rule) if rule.is_searched else rule
            return Trace.of_optimizer(rule, loss, slots)
        layout = Layout.from_data(data, names, loss.inputs if loss else None)
        return Trace(Program.from_data(data["program"]), layout, slots, values, loss=loss)

    @functools.cached_property
    def hessian(self) -> Program:
        """x → the loss's Hessian, by rows."""
        assert self.loss is not None
        return self.loss.derive(
            lambda x, parameters: jacobian(self.loss_at(x, parameters).gradient, x).flat
        )

    @functools.cached_property
    def curvature(self) -> Program:
        """state → the step's p, then the Hessian where the step ends, for the autonomous map."""

        def build(z: Symbols, parameters: Symbols) -> list[Symbolic]:
            following, p = self.autonomous.step(z, 0, parameters)
            return [*p, *self.hessian(following[: len(p)], parameters)]

        return self.autonomous.program.derive(build, self.size)

    @functools.cached_property
    def with_jacobian(self) -> Program:
        """(state..., t) → the next state, then the step's Jacobian by rows."""

        def build(inputs: Symbols, parameters: Symbols) -> list[Symbolic]:
            z, _, t = self.layout.split(inputs)
            following = self.step(z, t, parameters).state
            return [*following, *jacobian(following, z).flat]

        return self.program.derive(build)

    @functools.cached_property
    def linearised(self) -> Program:
        """The same from the state alone, for the autonomous map."""
        program = self.autonomous.with_jacobian
        return program.derive(lambda z, values: program(Layout.join(z, 0), values), self.size)


def filled(
    rule: Rule,
    loss: Program,
    inputs: Inputs[Symbolic],
    parameters: Iterable[Symbolic],
    sampling: Sampling = NO_SAMPLING,
) -> list[Node]:
    """A rule's outputs, with the loss's gradient, its value and the real p in its holes."""
    nodes = list(map(node_of, parameters))
    state = map(node_of, inputs.state)
    t = node_of(inputs.t)
    of_loss = sampling.loss(loss, nodes, t)
    return rule.evaluate(
        expressions.apply, nodes, state, t, lambda x: of_loss(x)[1:], list, lambda x: of_loss(x)[0]
    )
