"""An optimizer's step as it was traced, with a hole for each call of the loss and of the mark.

The real step and the frozen map are both this one graph, with the holes filled in two ways.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

from dynsys.engine.arithmetic.operations import Arithmetic
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.expressions import Node
from dynsys.engine.tracing.layout import Call, Inputs, Layout
from dynsys.engine.tracing.program import Graph, Instruction, Program, record
from dynsys.engine.tracing.schedules import limit
from dynsys.model.errors import NotApplicable

Filler = Callable[[list[Any]], Iterable[Any]]
APART = "its terms are scaled by different factors that change with the state, so no one p sets all"


class Marking(NamedTuple):
    """A rule that has no mark, written again with one around the preconditioner that was found."""

    program: Program  # equal to the rule's where p is finite and its further outputs are all 1
    calls: tuple[Call, ...]
    factors: int
    with_p: Program  # the rule's own program, with p for each coordinate as further outputs
    is_abrupt: bool  # whether a factor of p has no memory, as that of sign(g) = g/|g| has not
    is_idle: bool  # whether, at these parameters and for large t, the step does not use p
    doubt: str  # how else the rule could be read, if the choice is ambiguous


@dataclass(frozen=True)
class Rule:
    """Its layout has the calls."""

    program: Program
    layout: Layout
    values: tuple[Fraction, ...]  # of the program's parameters
    starts: tuple[Fraction, ...] = ()  # where each state usually starts, if that is known
    factors: int = 0  # how many marks follow each of p's, and hold a factor of it
    is_searched: bool = False  # whether a p was sought, which results of release 1 did not do
    marking: Marking | None = None
    is_found: bool = False  # whether its marks are those of another rule's `marking`
    obstacle: str = ""  # what to blame if it is not linear with its p held fixed
    given: Program | None = None  # t → S*, if the user gave that by hand

    @property
    def marked(self) -> "Rule":
        """The rule with the mark that was found, or else as it is."""
        if self.marking is None:
            return self
        program, calls, factors, *_ = self.marking
        layout = replace(self.layout, calls=calls)
        return replace(
            self, program=program, layout=layout, factors=factors, marking=None, is_found=True
        )

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def dimension(self) -> int:
        return self.layout.dimension

    @functools.cached_property
    def preconditioners(self) -> int:
        """How many different values it marks."""
        outputs = self.program.outputs
        spans = list(self.layout.spans("mark"))[:: 1 + self.factors]
        return len({outputs[span.start : span.stop] for span in spans})

    @functools.cached_property
    def reads_value(self) -> bool:
        """Whether any output depends on what `grad.value` gave."""
        values = self.layout.positions("value")
        return bool(values) and not self.program.downstream(values).isdisjoint(self.program.outputs)

    def evaluate(
        self,
        arithmetic: Arithmetic,
        parameters: Iterable[Any],
        states: Iterable[Any],
        t: Any,
        gradient: Filler,
        mark: Filler,
        value: Callable[[list[Any]], Any] | None = None,
    ) -> list[Any]:
        """Every output, with each hole filled by a function of its call's argument.

        `value` gives one number. Without it, a rule that reads the loss's value is declined.
        """
        if value is None and self.reads_value:
            raise NotApplicable("the rule uses the loss's value, and not its gradient alone")
        fillers: dict[str, Filler] = {
            "gradient": gradient,
            "mark": mark,
            "value": lambda point: [value(point) if value else None] * len(point),
        }
        program = self.program
        first, *later = self._stages
        registers = Layout.join(states, t, [None] * (self.layout.t - self.size))
        registers += program.prepared(arithmetic, parameters)
        registers += [None] * (len(program.code) - program.setup)

        def run(stage: list[tuple[int, Instruction]]) -> None:
            for index, (name, a, b) in stage:
                registers[index] = arithmetic(name, registers[a], registers[b])

        run(first)
        for call, span, stage in zip(self.layout.calls, self.layout.spans(), later):
            fill = fillers[call.kind]
            registers[span.start : span.stop] = fill([registers[program.outputs[k]] for k in span])
            run(stage)
        return [registers[index] for index in program.outputs]

    @functools.cached_property
    def _stages(self) -> list[list[tuple[int, Instruction]]]:
        """The instructions that need no call, then those for which each call is the last needed."""
        program = self.program
        stages: list[list[tuple[int, Instruction]]] = [
            [] for _ in range(len(self.layout.calls) + 1)
        ]
        needs = {k: number for number, span in enumerate(self.layout.spans(), 1) for k in span}
        body = enumerate(program.code[program.setup :], program.first_result + program.setup)
        for index, (name, a, b) in body:
            needs[index] = max(needs.get(a, 0), needs.get(b, 0))
            stages[needs[index]].append((index, (name, a, b)))
        return stages

    def graph(self) -> Graph:
        """The rule on fresh nodes, with the holes left open."""
        return self.program.graph(layout=self.layout)

    def with_values(self) -> "Rule":
        """The rule with its parameters written in as constants."""
        graph = self.program.graph(self.values)
        program = graph.recorded(graph.outputs, self.program.exact)
        return replace(self, program=program, values=(), marking=None, given=None)

    def feedback(self, inputs: Inputs[Node], outputs: list[Node], roots: Iterable[int]) -> set[int]:
        """The positions of the inputs on which those at `roots` ever depend, for a fixed p."""
        position = {node: k for k, node in enumerate(inputs.moving)}
        return reached(position, outputs, self.layout.positions("mark"), roots)

    @functools.cached_property
    def whole_period(self) -> tuple["Rule", int]:
        """The limit for large t, as the step of one whole period; and that period."""
        if not self.program.timed:
            return self, 1
        steps = limit(self.program, self.values).steps
        parameters = [expressions.leaf() for _ in self.values]
        states = first = [expressions.leaf() for _ in range(self.size)]
        results: list[Node] = []
        arguments: list[Node] = []

        def fill(argument: list[Node]) -> list[Node]:
            arguments.extend(argument)
            results.extend(expressions.leaf() for _ in argument)
            return results[-len(argument) :]

        def value(point: list[Node]) -> Node:
            return fill(point)[0]

        t = expressions.leaf()
        for step in steps:
            phase = replace(self, program=step)
            states = phase.evaluate(expressions.apply, parameters, states, t, fill, fill, value)
            states = states[: self.size]
        exact = all(step.exact for step in steps)
        program = record(Layout.join(first, t, results), parameters, [*states, *arguments], exact)
        layout = replace(self.layout, calls=self.layout.calls * len(steps))
        return replace(self, program=program, layout=layout, marking=None), len(steps)

    def to_data(self) -> dict[str, Any]:
        """Plain data for JSON, without the states' names and the parameters' values."""
        calls = self.layout.calls
        data = {"program": self.program.to_data(), "dimension": self.dimension, "calls": calls}
        if self.is_searched:
            data["starts"] = [str(start) for start in self.starts]
        if self.given:
            data["given"] = self.given.to_data()
        return data | self.layout.to_data(self.dimension)

    @staticmethod
    def from_data(
        data: dict[str, Any], names: Iterable[str], values: tuple[Fraction, ...]
    ) -> "Rule":
        layout = Layout.from_data(data, names, data["dimension"])
        return Rule(
            Program.from_data(data["program"]),
            layout,
            values,
            tuple(map(Fraction, data.get("starts", ()))),
            is_searched="starts" in data,
            given=Program.from_data(data["given"]) if "given" in data else None,
        )


def reached(
    position: dict[Node, int], outputs: Sequence[Node], ends: set[int], roots: Iterable[int]
) -> set[int]:
    """Walks from outputs to inputs, and on from each input to its own output, except at `ends`."""
    found = set(roots)
    waiting = [outputs[k] for k in found]
    seen = set[Node]()
    while waiting:
        node = waiting.pop()
        if node in seen:
            continue
        seen.add(node)
        if node.a is not None:
            waiting += [node.a, node.b]
        elif node in position:
            found.add(position[node])
            if position[node] not in ends:
                waiting.append(outputs[position[node]])
    return found
