"""A traced system as plain data, and the programs that follow from it."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from dynsys.engine.arithmetic.operations import Arithmetic, on_floats
from dynsys.engine.arithmetic.wide_arrays import floats
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.circles import Circles, Space
from dynsys.engine.tracing.derivatives import jacobian
from dynsys.engine.tracing.expressions import Node
from dynsys.engine.tracing.program import Program, record
from dynsys.engine.tracing.rule import Rule
from dynsys.engine.tracing.schedules import Limit, limit
from dynsys.engine.tracing.symbols import node_of
from dynsys.model.errors import InputError


@dataclass(frozen=True)
class Trace:
    """(state..., t) → the next state, then p for each coordinate; and the exact parameters."""

    program: Program
    slots: tuple[str, ...]  # the parameter that each of the program's parameters belongs to
    values: tuple[Fraction, ...]
    pinned: frozenset[str] = frozenset()  # parameters whose present value shaped the graph
    loss: Program | None = None  # x → the loss, then its gradient
    rule: Rule | None = None  # what an optimizer's program was made from
    circles: Circles | None = None
    period: int = 1  # how many of the rule's steps the program takes

    @staticmethod
    def of_optimizer(rule: Rule, loss: Program, slots: tuple[str, ...]) -> "Trace":
        inputs = [expressions.leaf() for _ in range(rule.size + 1)]
        parameters = [expressions.leaf() for _ in rule.values]
        outputs = filled(rule, loss, inputs, parameters)
        mark = next(rule.spans("mark"), None)
        p = [expressions.ONE] if mark is None else outputs[mark.start : mark.stop]
        p = [expressions.UNDEFINED] if rule.preconditioners > 1 else p
        following = [*outputs[: rule.size], *p * (rule.dimension // len(p))]
        program = record(inputs, parameters, following, rule.program.exact)
        return Trace(program, slots, rule.values, loss=loss, rule=rule)

    @property
    def size(self) -> int:
        return self.program.inputs - 1

    @property
    def timed(self) -> bool:
        return self.program.timed

    @functools.cached_property
    def limit(self) -> Limit:
        return limit(self.program, self.values)

    @functools.cached_property
    def autonomous(self) -> "Trace":
        """The limit for large t, over one whole period. Its program takes t, and ignores it."""
        if not self.timed:
            return self
        steps = self.limit.steps

        def build(inputs: Any, parameters: Any) -> Any:
            outputs = inputs[:-1]
            for step in steps:
                outputs = step([*outputs[: self.size], 0], parameters)
            return outputs

        program = replace(self.program.derive(build), exact=all(step.exact for step in steps))
        return replace(self, program=program, period=len(steps))

    def circles_in(self, arithmetic: Arithmetic, parameters: Iterable[Any]) -> tuple[list, list]:
        """Where each entry's circle begins, and its length; both are 0 on a line."""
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
        """The map of step t alone."""
        program = self.program.derive(lambda z, parameters: self.program([*z[:-1], t], parameters))
        return replace(self, program=program)

    def slots_of(self, name: str) -> list[int]:
        """Where a parameter stands among the program's, so that it can be varied."""
        if name in self.pinned or name not in self.slots:
            raise InputError(
                f"{name} cannot be varied, because its value shapes the rule, as a count, a switch "
                "or an `if` does; write np.where for `if`, and NumPy's functions for `math`'s"
            )
        return [index for index, slot in enumerate(self.slots) if slot == name]

    def step(self, z: Iterable[Any], t: Any, parameters: Sequence[Any]) -> tuple[Any, Any]:
        """The next state and the preconditioner, as symbols."""
        outputs = self.program([*z, t], parameters)
        return outputs[: self.size], outputs[self.size :]

    def gradient(self, x: Sequence[Any], parameters: Sequence[Any]) -> tuple[Any, Any]:
        """The loss and its gradient, as symbols."""
        assert self.loss is not None
        outputs = self.loss(x, parameters)
        return outputs[0], outputs[1:]

    def to_data(self) -> dict[str, Any]:
        """Plain data for JSON; `from_data` reads it back."""
        step = {"rule": self.rule.to_data()} if self.rule else {"program": self.program.to_data()}
        return step | {
            "slots": self.slots,
            "values": [str(value) for value in self.values],
            "loss": self.loss and self.loss.to_data(),
        }

    @staticmethod
    def from_data(data: dict[str, Any]) -> "Trace":
        slots, values = tuple(data["slots"]), tuple(map(Fraction, data["values"]))
        loss = data["loss"] and Program.from_data(data["loss"])
        if "rule" in data:
            return Trace.of_optimizer(Rule.from_data(data["rule"], values), loss, slots)
        return Trace(Program.from_data(data["program"]), slots, values, loss=loss)

    @functools.cached_property
    def hessian(self) -> Program:
        """x → the loss's Hessian, by rows."""
        assert self.loss is not None
        return self.loss.derive(
            lambda x, parameters: jacobian(self.gradient(x, parameters)[1], x).flat
        )

    @functools.cached_property
    def curvature(self) -> Program:
        """state → the step's p, then the Hessian where the step ends, for the autonomous map."""

        def build(z: Any, parameters: Any) -> list[Any]:
            following, p = self.autonomous.step(z, 0, parameters)
            return [*p, *self.hessian(following[: len(p)], parameters)]

        return self.autonomous.program.derive(build, self.size)

    @functools.cached_property
    def linearised(self) -> Program:
        """state → the next state, then the Jacobian by rows, for the autonomous map."""

        def build(z: Any, parameters: Any) -> list[Any]:
            following = self.autonomous.step(z, 0, parameters)[0]
            return [*following, *jacobian(following, z).flat]

        return self.autonomous.program.derive(build, self.size)


def filled(
    rule: Rule, loss: Program, inputs: Iterable[Any], parameters: Iterable[Any]
) -> list[Node]:
    """A rule's outputs at (state..., t), with the loss's gradient and the real p in its holes."""
    *states, t = map(node_of, inputs)
    nodes = list(map(node_of, parameters))
    of_loss = loss.bind(expressions.apply, nodes)
    return rule.evaluate(expressions.apply, nodes, states, t, lambda x: of_loss(x)[1:], list)
