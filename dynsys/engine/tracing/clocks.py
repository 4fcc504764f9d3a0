"""States that only keep time, such as a counter or a product of momenta, as functions of t."""

from fractions import Fraction
from typing import NamedTuple

from dynsys.engine.arithmetic.operations import on_floats
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.expressions import ONE, ZERO, Node, apply, below, downstream, substituted
from dynsys.engine.tracing.program import Graph, record
from dynsys.engine.tracing.rule import Rule
from dynsys.engine.tracing.schedules import limit
from dynsys.model.errors import NotApplicable

CLOSE = Fraction(1, 10**9)  # a share of a clock's value, or of 1 if that is 0


class Clock(NamedTuple):
    """What a state holds before step t: from its usual start, or else once it has settled."""

    value: Node
    agrees: Node  # 1 where the real state is that, to within rounding
    needs: Node  # `value` is right only for parameters at which this is 1 for large t


class _Line(NamedTuple):
    """slope·s + offset."""

    slope: Node
    offset: Node


def clocks(rule: Rule, graph: Graph) -> dict[int, Clock]:
    """By position, each entry s that x never affects and that goes to a(t)·s + b(t)."""
    leaves = graph.inputs.state
    waiting = undriven(rule, graph)
    known: dict[Node, Node] = {}
    found: dict[int, Clock] = {}
    while True:
        before = len(found)
        for k in sorted(waiting - found.keys()):
            (following,) = substituted([graph.outputs[k]], known)
            line = _line(_after_first_step(following, graph.inputs.t), leaves[k], graph)
            start = rule.starts[rule.layout.owners[k]] if rule.starts else None
            if line and (value := _solution(line, start, rule, graph)):
                known[leaves[k]] = value
                needs = ONE if _is_explicit(line, start, graph) else _is_shrinking(line)
                found[k] = Clock(value, _is_close(leaves[k], value), needs)
        if len(found) == before:
            return found


def undriven(rule: Rule, graph: Graph) -> set[int]:
    """The entries on which neither x nor any call ever has an effect."""
    program = rule.program
    driven = {*rule.layout.entries(0), *range(rule.size, rule.layout.t)}
    while True:
        moving = program.downstream(driven)
        further = {k for k in range(rule.size) if program.outputs[k] in moving} - driven
        if not further:
            break
        driven |= further
    leaves = graph.inputs.state
    return {k for k in range(rule.size) if k not in driven and graph.outputs[k] is not leaves[k]}


def _after_first_step(node: Node, t: Node) -> Node:
    """A lazily made state has a first step of its own, which is the usual one from its start."""
    first = {
        each: ZERO
        for each in below([node])
        if each.name == "eq" and each.a is t and each.b.equals(1)
    }
    return substituted([node], first)[0]


def _line(following: Node, own: Node, graph: Graph) -> _Line | None:
    """None unless it is affine in its own state, and free of every other."""
    nodes = below([following])
    given = {own, graph.inputs.t, *graph.parameters}
    if any(node.name == "leaf" and node not in given for node in nodes):
        return None
    lines = {own: _Line(ONE, ZERO)}
    for node in nodes:
        if node.a not in lines and node.b not in lines:
            continue
        a, b = (lines.get(operand, _Line(ZERO, operand)) for operand in (node.a, node.b))
        if node.name in ("add", "sub", "neg"):
            lines[node] = _Line(*(apply(node.name, x, y) for x, y in zip(a, b)))
        elif node.name in ("mul", "div") and node.b not in lines:
            lines[node] = _Line(*(_scaled(node.name, x, node.b) for x in a))
        elif node.name in ("mul", "keep") and node.a not in lines:
            lines[node] = _Line(*(_scaled(node.name, y, node.a) for y in b))
        else:
            return None
    return lines.get(following, _Line(ZERO, following))


def _scaled(name: str, part: Node, factor: Node) -> Node:
    if part.equals(0):
        return part
    return apply(name, factor, part) if name == "keep" else apply(name, part, factor)


def _solution(line: _Line, start: Fraction | None, rule: Rule, graph: Graph) -> Node | None:
    t = graph.inputs.t
    taken = apply("sub", t, ONE)
    if line.slope.equals(0):
        return substituted([line.offset], {t: taken})[0]
    rest = _scaled("div", line.offset, apply("sub", ONE, line.slope))
    if start is None or not _is_explicit(line, start, graph):
        return rest if _settles(line, rule, graph) else None
    first = expressions.constant(start)
    if line.slope.equals(1):
        return apply("add", first, apply("mul", taken, line.offset))
    fading = apply("pow", line.slope, taken)
    return apply("add", rest, apply("mul", apply("sub", first, rest), fading))


def _is_explicit(line: _Line, start: Fraction | None, graph: Graph) -> bool:
    """Whether the state is a formula in t, and not only known to settle."""
    is_steady = downstream(below(line), [graph.inputs.t]).isdisjoint(line)
    return line.slope.equals(0) or (start is not None and is_steady)


def _is_shrinking(line: _Line) -> Node:
    return apply("lt", apply("abs", line.slope), ONE)


def _settles(line: _Line, rule: Rule, graph: Graph) -> bool:
    """Whether both parts have limits, with a slope that makes the state forget its start."""
    program = record([graph.inputs.t], graph.parameters, [_is_shrinking(line), *line])
    try:
        step, *others = limit(program, rule.values).steps
    except NotApplicable:
        return False
    shrinks, slope, _ = step.at(on_floats, rule.values)([0.0])
    return not others and bool(shrinks) and abs(slope) < 1


def _is_close(state: Node, value: Node) -> Node:
    least = expressions.constant(1 if value.equals(0) else CLOSE)
    size = apply("max", apply("abs", value), least)
    gap = apply("abs", apply("sub", state, value))
    return apply("le", gap, apply("mul", size, expressions.constant(CLOSE)))
