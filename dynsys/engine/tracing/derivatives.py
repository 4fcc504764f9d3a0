"""Exact derivatives of a graph, by the chain rule.

A branch that is not taken contributes nothing, even where it has no value or no derivative. So
`np.where(x > 0, np.sqrt(x), 0)` has the gradient 0 at −1, and a clip by norm is smooth at 0.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from dynsys.engine.arithmetic.operations import DRAWS, JUMPS
from dynsys.engine.tracing.expressions import HALF, ONE, TWO, ZERO, Node, apply, below, downstream
from dynsys.engine.tracing.symbols import Array, Symbolic, node_of, wrapped

MINUS_ONE = apply("neg", ONE)


class _Partial(NamedTuple):
    """How a node changes with one operand: by `scaling` a change with `factor`."""

    operand: Node
    scaling: str  # "mul" or "div"
    factor: Node
    taken: Node = ONE  # 0 where the operand's branch is not taken


def _partials(node: Node, by_inverses: bool = False) -> list[_Partial]:
    """`by_inverses` divides once for any number of directions, which suits kernels."""
    a = node.a
    b = node.b

    def times(factor: Node, operand: Node = a) -> _Partial:
        return _Partial(operand, "mul", factor)

    def over(divisor: Node) -> _Partial:
        return times(apply("div", ONE, divisor)) if by_inverses else _Partial(a, "div", divisor)

    match node.name:
        case "add" | "sub":
            return [times(ONE), times(ONE if node.name == "add" else MINUS_ONE, b)]
        case "neg":
            return [times(MINUS_ONE)]
        case "mul":
            return [times(apply("mul", TWO, a))] if a is b else [times(b), times(a, b)]
        case "div":
            return [over(b), times(apply("neg", _scaled(node, over(b))), b)]
        case "sqrt":
            return [over(apply("mul", TWO, node))]
        case "pow":
            lowered = apply("pow", a, apply("sub", b, ONE))
            return [times(apply("mul", b, lowered)), times(apply("mul", node, apply("log", a)), b)]
        case "exp":
            return [times(node)]
        case "expm1":
            return [times(apply("exp", a))]
        case "log":
            return [over(a)]
        case "log1p":
            return [over(apply("add", ONE, a))]
        case "sin":
            return [times(apply("cos", a))]
        case "cos":
            return [times(apply("neg", apply("sin", a)))]
        case "tanh":
            return [times(apply("sub", ONE, apply("mul", node, node)))]
        case "atan":
            return [over(apply("add", ONE, apply("mul", a, a)))]
        case "abs":
            return [times(apply("sign", a))]
        case "min" | "max":
            low, high = (a, b) if node.name == "min" else (b, a)
            tie = apply("mul", HALF, apply("eq", a, b))  # shared evenly, as in PyTorch and JAX
            sides = [(a, apply("le", low, high)), (b, apply("le", high, low))]
            return [_Partial(side, "mul", apply("sub", taken, tie), taken) for side, taken in sides]
        case "keep":
            return [_Partial(b, "keep", a, a)]
    assert node.name in JUMPS or node.name in DRAWS
    return []


def _scaled(change: Node, partial: _Partial) -> Node:
    if partial.scaling == "keep":
        return apply("keep", partial.factor, change)
    scaled = apply(partial.scaling, change, partial.factor)
    return scaled if scaled.total else apply("keep", partial.taken, scaled)


def _plus(total: Node | None, term: Node) -> Node:
    if total is None:
        return term
    return apply("sub", total, term.a) if term.name == "neg" else apply("add", total, term)


def _forward(
    outputs: list[Node], seeds: dict[Node, dict[int, Node]], by_inverses: bool = False
) -> list[dict[int, Node]]:
    """Each output's change along each numbered direction in which it has one."""
    changes = dict(seeds)
    for node in below(outputs):
        if node.a not in changes and node.b not in changes:
            continue
        found: dict[int, Node] = {}
        for partial in _partials(node, by_inverses):
            terms = changes.get(partial.operand, {})
            if not found and partial.factor is ONE:
                found = dict(terms)
                continue
            for direction, change in terms.items():
                found[direction] = _plus(found.get(direction), _scaled(change, partial))
        if found:
            changes[node] = found
    return [changes.get(output, {}) for output in outputs]


def _dense(rows: list[dict[int, Node]], width: int) -> Array:
    entries = np.repeat(np.asarray(wrapped([ZERO])), len(rows) * width).reshape(len(rows), width)
    for entries_of_row, row in zip(entries, rows):
        entries_of_row[list(row)] = wrapped(row.values())
    return entries.view(Array)


def jacobian(outputs: Iterable[Symbolic], inputs: Sequence[Symbolic]) -> Array:
    """The matrix of derivatives."""
    seeds = {node_of(entry): {column: ONE} for column, entry in enumerate(inputs)}
    return _dense(_forward(list(map(node_of, outputs)), seeds), len(seeds))


def tangents(outputs: Iterable[Symbolic], inputs: Sequence[Symbolic], columns: np.ndarray) -> Array:
    """The Jacobian times each column, without forming the Jacobian."""
    seeds = {
        node_of(entry): dict(enumerate(map(node_of, row))) for entry, row in zip(inputs, columns)
    }
    return _dense(_forward(list(map(node_of, outputs)), seeds, True), columns.shape[1])


def gradient(output: Symbolic, inputs: Sequence[Symbolic]) -> Array:
    """The derivatives of one number, at a few times its own cost however many there are."""
    root = node_of(output)
    leaves = list(map(node_of, inputs))
    nodes = below([root])
    varying = downstream(nodes, leaves)
    terms = {root: [ONE]}
    used = {root: ONE}  # 0 where no branch that is taken needs the node

    def adjoint_of(node: Node) -> Node:
        # In the loss's own order, so that for a symmetric H the sums in Hᵀx are those of Hx.
        return functools.reduce(_plus, reversed(terms.get(node, [ZERO])))

    for node in reversed(nodes):
        if node not in terms or node.a is None:
            continue
        adjoint = adjoint_of(node)
        for partial in _partials(node):
            operand = partial.operand
            if operand not in varying:
                continue
            term = _scaled(adjoint, partial)
            is_rough = partial.scaling == "div" or node.name in ("abs", "min", "max")
            if is_rough or not (node.total and partial.factor.total):
                term = apply("keep", used[node], term)
            terms.setdefault(operand, []).append(term)
            used[operand] = _either(
                used.get(operand, ZERO), apply("keep", partial.taken, used[node])
            )
    return wrapped(map(adjoint_of, leaves))


def are_felt(outputs: Iterable[Symbolic], inputs: Sequence[Symbolic]) -> Array:
    """For each input, 0 where every path from it to an output has a slope of 0, and else 1.

    Nothing is summed, so rounding cannot empty a column of the Jacobian that is not empty.
    """
    felt = dict.fromkeys(map(node_of, outputs), ONE)
    leaves = list(map(node_of, inputs))
    nodes = below(felt)
    varying = downstream(nodes, leaves)
    for node in reversed(nodes):
        for partial in _partials(node) if node in felt and node.a is not None else ():
            if partial.operand not in varying:
                continue
            path = felt[node]
            if partial.scaling != "div" and not partial.factor.positive:
                path = apply("keep", apply("sub", ONE, apply("eq", partial.factor, ZERO)), path)
            felt[partial.operand] = _either(felt.get(partial.operand, ZERO), path)
    return wrapped(felt.get(leaf, ZERO) for leaf in leaves)


def _either(a: Node, b: Node) -> Node:
    if a.equals(1) or b.equals(1):
        return ONE
    return b if a.equals(0) else apply("max", a, b)
