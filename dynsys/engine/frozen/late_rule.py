"""A rule as it is late in a run, with one parameter left free."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.expressions import Node
from dynsys.engine.tracing.layout import Layout, State
from dynsys.engine.tracing.program import record
from dynsys.engine.tracing.rule import Rule
from dynsys.model.errors import NotApplicable

MOMENTS = {"normal": (Fraction(0), 1.0), "uniform": (Fraction(1, 2), 1 / 12)}  # mean and variance


def proportions(values: Sequence[Fraction], slots: Sequence[int]) -> dict[int, Fraction]:
    """Each entry of a parameter over its greatest, which is what varies; 1 if they are all 0."""
    greatest = max((values[slot] for slot in slots), key=abs)
    return {slot: values[slot] / greatest if greatest else Fraction(1) for slot in slots}


def late_rule(rule: Rule, free: Mapping[int, Fraction]) -> Rule:
    """Its limit for large t, without parameters, and with one more state that never changes.

    The parameters at the slots `free` are multiples of that state, so the limit holds for all
    their values.
    """
    value = expressions.leaf()
    parameters = [expressions.constant(each) for each in rule.values]
    for slot, factor in free.items():
        parameters[slot] = expressions.apply("mul", expressions.constant(factor), value)
    inputs = rule.layout.split([expressions.leaf() for _ in range(rule.layout.inputs)])
    outputs = rule.program.bind(expressions.apply, parameters)(inputs.flat)
    program = record(
        Layout.join([*inputs.state, value], inputs.t, inputs.results),
        [],
        [*outputs[: rule.size], value, *outputs[rule.size : rule.layout.t]],
        rule.program.exact,
    )
    layout = replace(rule.layout, states=(*rule.layout.states, State("", ())))
    freed = Rule(program, layout, (), factors=rule.factors)
    if program.draws:
        raise NotApplicable("the rule draws numbers of its own, which do more than add to its step")
    late, period = freed.whole_period
    if period > 1:
        raise NotApplicable(
            f"the rule repeats only every {period:,} steps, so its steps are not alike in law"
        )
    return late


def fed_back(rule: Rule) -> list[int]:
    """The entries of a `late_rule`'s state on which x ever depends, for a fixed p."""
    inputs, _, outputs = rule.graph()
    needed = rule.feedback(inputs, outputs, rule.layout.entries(0))
    return sorted(needed & set(range(rule.size - 1)))


def with_draws_as_states(rule: Rule) -> tuple[Rule, list[float]]:
    """The rule with a further state that holds its own draws, and the variance of each.

    A step leaves their means there, to which the next step's scatter is to be added.
    """
    inputs, parameters, outputs = rule.graph()
    draws = [node for node in expressions.below(outputs) if node.name in MOMENTS]
    leaves = {node: expressions.leaf() for node in draws}

    def rewrite(node: Node, a: Node, b: Node) -> Node:
        return leaves[node] if node in leaves else expressions.rebuilt(node, a, b)

    outputs = expressions.rewritten(outputs, rewrite)
    means = [expressions.constant(MOMENTS[node.name][0]) for node in draws]
    program = record(
        Layout.join([*inputs.state, *leaves.values()], inputs.t, inputs.results),
        parameters,
        [*outputs[: rule.size], *means, *outputs[rule.size :]],
    )
    layout = replace(rule.layout, states=(*rule.layout.states, State("draws", (len(draws),))))
    return replace(rule, program=program, layout=layout), [MOMENTS[n.name][1] for n in draws]
