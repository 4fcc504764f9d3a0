"""Inputs that a factor of 0 hides from x, though 0 times what has no value has none either."""

from collections.abc import Sequence
from fractions import Fraction

from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.expressions import Node
from dynsys.engine.tracing.layout import Layout
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.rule import reached
from dynsys.model.errors import NotApplicable


def require_nothing_hidden(
    program: Program, layout: Layout, values: Sequence[Fraction], roots: Sequence[int]
) -> None:
    """Decline if the outputs at `roots` would depend on an input that may lose its value."""
    marks = layout.positions("mark")

    def read(doubted: set[int]) -> tuple[set[int], set[int]]:
        """The inputs that the roots depend on, and those that may have no value a step later."""
        leaves = [expressions.leaf(total=k not in doubted) for k in range(layout.t)]
        outputs = program.at(expressions.apply, values)([*leaves, Node("leaf", positive=True)])
        position = {node: k for k, node in enumerate(leaves)}
        partial = {k for k in range(layout.t) if not outputs[k].total}
        return reached(position, outputs, marks, roots), partial - marks

    doubted = set[int]()
    needed, partial = read(doubted)
    while not partial <= needed | doubted:
        doubted |= partial - needed
        wider, partial = read(doubted)
        if hidden := wider & doubted:
            entry = min(hidden)
            name = layout.names[layout.owners[entry]] if entry < layout.size else "a gradient"
            raise NotApplicable(
                f"{name} may have no value, and then x has none, though it is multiplied by 0"
            )
