"""The graph that tracing builds.

A node is simplified only where that keeps its value at every finite input, NaN included. So √x·√x
stays as it is unless x is known not to be negative, and 0·y stays unless y always has a value.
"""

import itertools
import operator
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any

from dynsys.engine.arithmetic.operations import COMPARISONS, OPERATIONS, PARTIAL
from dynsys.engine.arithmetic.rationals import LONGEST_POWER, on_rationals

LARGEST_EXPANDED_POWER = 64
_NEVER_NEGATIVE = COMPARISONS | {"abs", "sqrt", "exp", "uniform"}
_KEEP_SIGN = {"add", "mul", "div", "min", "floor", "sign", "tanh", "atan", "expm1", "log1p"}
_PLAIN = {"add", "sub", "mul"}  # most of any graph, and simplified only beside a constant
_births = itertools.count()


class Node:
    """A "leaf", a "const", or an operation on the nodes a and b."""

    __slots__ = ("a", "b", "birth", "name", "nonnegative", "positive", "total", "value")

    def __init__(
        self,
        name: str,
        a: Any = None,
        b: Any = None,
        *,
        total: bool = True,
        nonnegative: bool = False,
        positive: bool = False,
        value: Fraction | None = None,
    ) -> None:
        self.name = name
        self.a = a
        self.b = b
        self.birth = next(_births)  # operands are always older
        self.total = total  # whether it is finite whenever the leaves are
        self.nonnegative = nonnegative or positive  # by its form, wherever it has a value
        self.positive = positive
        self.value = value  # if no leaf is below it: exact for a "const", and else to 70 digits

    def equals(self, number: int) -> bool:
        return self.name == "const" and self.value == number


def leaf(*, total: bool = True) -> Node:
    return Node("leaf", total=total)


def constant(value: Fraction | int) -> Node:
    exact = value if isinstance(value, Fraction) else Fraction(value)
    return Node(
        "const", nonnegative=exact.numerator == 0, positive=exact.numerator > 0, value=exact
    )


ZERO, ONE, TWO, HALF = (constant(Fraction(k, 2)) for k in (0, 2, 4, 1))
INFINITY = Node("div", ONE, ZERO, total=False, nonnegative=True)
MINUS_INFINITY = Node("neg", INFINITY, INFINITY, total=False)
UNDEFINED = Node("div", ZERO, ZERO, total=False)


def apply(name: str, a: Any, b: Any = None) -> Node:
    """The arithmetic that builds a graph."""
    if name == "const":
        return constant(a)
    if OPERATIONS[name].arity == 1:
        b = a
    if a.value is not None and b.value is not None:
        value, is_exact = on_rationals(name, a.value, b.value)
        if value is None:
            return Node(name, a, b, total=False)
        is_short = max(abs(value.numerator), value.denominator).bit_length() <= LONGEST_POWER
        if is_exact and is_short and a.name == b.name == "const":
            return constant(value)
        if (simpler := _simplified(name, a, b)) is not None:
            return simpler
        return Node(name, a, b, positive=value > 0, value=value if is_short else None)
    has_sign = a.nonnegative and b.nonnegative
    if name in _PLAIN and not (has_sign or a is b or a.name == "const" or b.name == "const"):
        return Node(name, a, b, total=a.total and b.total)
    simpler = _simplified(name, a, b)
    if simpler is not None:
        return simpler
    return Node(
        name,
        a,
        b,
        total=_is_total(name, a, b),
        nonnegative=_is_nonnegative(name, a, b),
        positive=_is_positive(name, a, b),
    )


def _simplified(name: str, a: Node, b: Node) -> Node | None:
    match name:
        case "add":
            return b if a.equals(0) else a if b.equals(0) else None
        case "sub":
            return a if b.equals(0) else apply("neg", b) if a.equals(0) else None
        case "mul":
            return _product(a, b) or _product(b, a)
        case "div":
            return a if b.equals(1) else None
        case "neg":
            return MINUS_INFINITY if a is INFINITY else a.a if a.name == "neg" else None
        case "abs":
            return a if a.nonnegative else None
        case "sqrt":
            return apply("abs", a.a) if a.name == "mul" and a.a is a.b else None
        case "pow":
            return _power(a, b.value) if b.name == "const" and b.value is not None else None
        case "min" | "max":
            neutral = INFINITY if name == "min" else MINUS_INFINITY
            return a if b is neutral or a is b else b if a is neutral else None
        case "eq" | "le":
            return ONE if a is b and a.total else None
        case "lt":
            return ZERO if a is b else None
        case "keep":
            return ZERO if a.equals(0) or b.equals(0) else b if a.name == "const" else None
    return None


def _product(a: Node, b: Node) -> Node | None:
    if a.name == "const":
        if a.value == 0:
            return a if b.total else None
        return b if a.value == 1 else apply("neg", b) if a.value == -1 else None
    if a is b and a.name == "abs":
        return apply("mul", a.a, a.a)
    if a is b and a.name == "sqrt" and a.a.nonnegative:
        return a.a
    return None


def _power(base: Node, power: Fraction) -> Node | None:
    if base.name == "sqrt" and base.a.nonnegative and power > 1:
        return apply("pow", base.a, constant(power / 2))  # a norm's powers are smooth at 0
    if abs(power) > LARGEST_EXPANDED_POWER or (power.denominator > 1 and 2 * abs(power) != 1):
        return None
    if power < 0:
        return apply("div", ONE, apply("pow", base, constant(-power)))
    if power <= 1:
        return base if power == 1 else apply("sqrt", base) if power else ONE
    half = apply("pow", base, constant(power // 2))
    return apply("mul", apply("mul", half, half), base if power % 2 else ONE)


def _is_total(name: str, a: Node, b: Node) -> bool:
    if name in COMPARISONS:
        return True
    if not (a.total and b.total):
        return False
    if name == "div":
        return b.positive or bool(b.value)
    if name == "pow":
        return a.positive or (a.nonnegative and b.positive)
    return name not in PARTIAL or (a.positive if name == "log" else a.nonnegative)


def _is_positive(name: str, a: Node, b: Node) -> bool:
    match name:
        case "add":
            return a.nonnegative and b.nonnegative and (a.positive or b.positive)
        case "mul" | "div" | "min":
            return a.positive and b.positive
        case "max":
            return a.positive or b.positive
        case "sqrt" | "pow":
            return a.positive
    return name in ("exp", "uniform")


def _is_nonnegative(name: str, a: Node, b: Node) -> bool:
    if name in _NEVER_NEGATIVE or (name == "mul" and a is b):
        return True
    if name == "max":
        return a.nonnegative or b.nonnegative
    if name in ("pow", "keep"):
        return a.nonnegative if name == "pow" else b.nonnegative
    return name in _KEEP_SIGN and a.nonnegative and b.nonnegative


def where(condition: Node, then: Node, otherwise: Node) -> Node:
    """As `np.where` is traced."""
    negation = apply("eq", condition, ZERO)
    return apply("add", apply("keep", condition, then), apply("keep", negation, otherwise))


def branches(node: Node) -> tuple[Node, Node, Node] | None:
    """The arguments of the `where` that this is, if it is one."""
    if node.name == "add" and node.a.name == node.b.name == "keep":
        for one, other in ((node.a, node.b), (node.b, node.a)):
            if other.a.name == "eq" and other.a.a is one.a and other.a.b.equals(0):
                return one.a, one.b, other.b
    return None


def below(roots: Iterable[Node]) -> list[Node]:
    """The roots and every node that they depend on, operands first."""
    seen = set(roots)
    waiting = list(seen)
    while waiting:
        node = waiting.pop()
        if node.a is not None:
            for operand in (node.a, node.b):
                if operand not in seen:
                    seen.add(operand)
                    waiting.append(operand)
    return sorted(seen, key=operator.attrgetter("birth"))


def downstream(nodes: list[Node], sources: Iterable[Node]) -> set[Node]:
    """The sources, and whichever of `nodes`, as `below` lists them, depend on one."""
    found = set(sources)
    for node in nodes:
        if node.a in found or node.b in found:
            found.add(node)
    return found


def rebuilt(node: Node, a: Node, b: Node) -> Node:
    """The node's operation on these operands."""
    return node if a is node.a and b is node.b else apply(node.name, a, b)


def rewritten(roots: Iterable[Node], rewrite: Callable[[Node, Node, Node], Node]) -> list[Node]:
    """The roots, with each operation replaced by `rewrite` of it and of its new operands."""
    roots = list(roots)
    new = dict[Node, Node]()
    for node in below(roots):
        new[node] = node if node.a is None else rewrite(node, new[node.a], new[node.b])
    return [new[root] for root in roots]


def substituted(roots: Iterable[Node], changes: dict[Node, Node]) -> list[Node]:
    """The roots, with some nodes below them replaced. A replacement may hold further changes."""
    roots = list(roots)
    new = dict[Node, Node]()
    for node in below(roots):
        if node in changes:
            new[node] = new.get(changes[node], changes[node])
        elif node.a in new or node.b in new:
            new[node] = apply(node.name, new.get(node.a, node.a), new.get(node.b, node.b))
    return [new.get(root, root) for root in roots]
