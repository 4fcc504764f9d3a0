"""Powers in forms that kernels compute faster. Derivatives are taken before this."""

import functools
from fractions import Fraction

import numpy as np

from dynsys.engine.arithmetic.operations import JUMPS
from dynsys.engine.resources import without_collection
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.expressions import LARGEST_EXPANDED_POWER, Node, below, downstream
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.symbols import Scalar, Symbolic

UNFELT = -500  # a logarithm


@without_collection()
def cheapened(program: Program) -> Program:
    """For a step: x^2.5 by a root, and βᵗ as exp(t·log β)."""
    if not any(name == "pow" for name, _, _ in program.code):
        return program
    graph = program.graph()
    nodes = below(graph.outputs)
    moving = downstream(nodes, graph.inputs.moving)
    timed = downstream(nodes, [graph.inputs.t])
    # A schedule that rounds 2ᵏ to a whole number needs it to be one.
    rounded = set(below(node for node in nodes if node.name in JUMPS and node not in moving))
    clocks = timed - moving

    felt = _felt_when_tiny(nodes, graph.outputs)

    def cheaper(node: Node, a: Node, b: Node) -> Node:
        if node.name == "pow" and node in clocks and node.a not in timed:
            by_logarithm = node not in rounded
            return _of_a_clock(Scalar(a), Scalar(b), by_logarithm, node in felt).node
        if node.name == "pow" and b.name == "const" and b.value is not None and _is_half(b.value):
            return _by_root(Scalar(a), b.value).node
        return expressions.rebuilt(node, a, b)

    return graph.recorded(expressions.rewritten(graph.outputs, cheaper), program.exact)


@functools.lru_cache(maxsize=8)
@without_collection()
def with_shared_powers(program: Program) -> Program:
    """For a step: xᵖ as x·xᵖ⁻¹ where it has both, as one with a loss and its gradient does."""
    if sum(name == "pow" for name, _, _ in program.code) < 2:
        return program
    graph = program.graph()
    powers = {(node.a, node.b.value) for node in below(graph.outputs) if node.name == "pow"}

    def shared(node: Node, a: Node, b: Node) -> Node:
        power = b.value if node.name == "pow" and b.name == "const" else None
        if power is None or power <= 1 or (node.a, power - 1) not in powers:
            return expressions.rebuilt(node, a, b)
        base: Symbolic = Scalar(a)
        return (base ** (power - 1) * base).node

    return graph.recorded(expressions.rewritten(graph.outputs, shared), program.exact)


def _is_half(power: Fraction) -> bool:
    return power.denominator == 2 and abs(power) <= LARGEST_EXPANDED_POWER


def _by_root(base: Symbolic, power: Fraction) -> Symbolic:
    value = base ** int(abs(power)) * np.sqrt(base)
    return value if power > 0 else 1 / value


def _felt_when_tiny(nodes: list[Node], outputs: list[Node]) -> set[Node]:
    """The nodes but those that are only ever added to a plain constant, as βᵗ is in 1 − βᵗ/2."""
    felt = set(outputs)
    for node in reversed(nodes):
        for operand, other in () if node.a is None else ((node.a, node.b), (node.b, node.a)):
            is_plain = other.value is not None and 1e-9 < abs(other.value) < 1e9
            is_absorbed = node.name in ("add", "sub")
            if not (is_plain and (is_absorbed or (node.name == "mul" and node not in felt))):
                felt.add(operand)
    return felt


def _of_a_clock(base: Symbolic, power: Symbolic, by_logarithm: bool, is_felt: bool) -> Symbolic:
    """One that is not felt stops falling, or its underflow would slow every orbit down."""
    logarithm = power * np.log(abs(base))
    if not by_logarithm:
        is_dropped = not is_felt and logarithm < UNFELT
        return np.where(is_dropped, 0, base ** np.where(is_dropped, 0, power))
    logarithm = logarithm if is_felt else np.maximum(logarithm, UNFELT)
    size = np.where(base == 0, np.where(power < 0, np.inf, power == 0), np.exp(logarithm))
    turns = np.where(power % 1 == 0, 1 - 2 * (power % 2), np.nan)
    return np.where(base < 0, turns, 1) * size
