"""What p is, and what a reader must be told about it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dynsys.engine.tracing.rule import Rule
from dynsys.engine.tracing.signals import Signals
from dynsys.engine.tracing.spelling import spelled
from dynsys.engine.tracing.tracer import parameter_slots, traced_rule
from dynsys.model.system import System

ABRUPT = (
    "Here p can change wholly in one step, while the frozen map holds it fixed, so S* and w do not "
    "say whether a run is stable."
)
GIVEN = "S* was given by hand, so it and w are only as right as that."


class Preconditioner(NamedTuple):
    expression: str
    provisos: tuple[str, ...] = ()
    is_found: bool = False  # and not marked
    is_abrupt: bool = False  # whether it, or a factor of it, has no memory
    doubt: str = ""  # how else the rule could be read
    has_given_threshold: bool = False

    @property
    def sentences(self) -> Iterator[str]:
        """Nothing for a rule that is linear or marked, unless a warning is due."""
        if self.is_found:
            p = ", ".join([self.expression, *self.provisos])
            yield f"The rule has no mark, and its preconditioner was found to be p = {p}."
        if self.doubt:
            yield f"That choice is ambiguous, and a mark would override it: {self.doubt}."
        if self.is_abrupt:
            yield ABRUPT
        if self.has_given_threshold:
            yield GIVEN


def preconditioner(system: System) -> Preconditioner:
    return system.derived(
        "preconditioner", lambda: preconditioner_of(traced_rule(system), parameter_slots(system))
    )


def preconditioner_of(rule: Rule, slots: Sequence[str]) -> Preconditioner:
    is_given = rule.given is not None
    if rule.preconditioners > 1:
        return Preconditioner("nan", has_given_threshold=is_given)
    expression, provisos = spelled(rule, slots)
    if marking := rule.marking:
        if marking.is_idle:
            provisos += ("which at these parameters its late steps do not use",)
        return Preconditioner(
            expression, provisos, True, marking.is_abrupt, marking.doubt, is_given
        )
    return Preconditioner(expression, provisos, False, is_abrupt(rule), "", is_given)


def is_abrupt(rule: Rule) -> bool:
    """Whether p, or a factor of it, has no memory."""
    if rule.marking:
        return rule.marking.is_abrupt
    if not rule.preconditioners:
        return False
    graph = rule.graph()
    marked = [graph.outputs[k] for k in rule.layout.positions("mark")]
    return Signals(rule, graph).is_any_abrupt(marked)
