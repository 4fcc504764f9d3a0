"""A rule's graph read back as operations on whole arrays, as its author wrote them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from dynsys.engine.arithmetic.operations import OPERATIONS
from dynsys.engine.tracing.expressions import Node, below
from dynsys.engine.tracing.layout import Layout
from dynsys.engine.tracing.program import Graph

AnyTerm = TypeVar("AnyTerm", bound=Any)  # with `operands` and a `birth`, as the importer's has too
REDUCTIONS = {"add": "sum", "mul": "prod", "max": "largest", "min": "least"}
_COMMUTING = ("add", "mul", "min", "max", "eq")


@dataclass(frozen=True, eq=False)
class Term:
    """An operation, a reduction, a "mean", or one of the kinds that have a `detail`.

    Those are "state" and "call" (its number), "parameter" (its name), "const" (its value), and
    "entry" and "some" (which coordinates of the operand; the second is a reduction of those).
    """

    name: str
    operands: tuple["Term", ...]
    detail: Any
    birth: int
    is_moving: bool  # whether any state affects it


class Placed(NamedTuple):
    term: Term
    coordinate: int | None  # None for a number that they all share


class _Partial(NamedTuple):
    """A reduction that has so far taken in the coordinates whose bits are set."""

    operation: str
    term: Term
    bits: int


class ArrayTerms:
    """Two nodes get one `Term` if they are the same expression, each in its own coordinate."""

    def __init__(self, graph: Graph, layout: Layout, slots: Sequence[str]) -> None:
        self.dimension = layout.dimension
        self._known: dict[tuple, Term] = {}
        self._read: dict[Node, Placed | _Partial] = {graph.inputs.t: Placed(self.term("t"), None)}
        leaves = graph.inputs.moving
        for number, state in enumerate(layout.states):
            nodes = leaves[layout.columns(number)]
            self._name(nodes, self.term("state", detail=number), bool(state.shape))
        for number, (call, span) in enumerate(zip(layout.calls, layout.spans())):
            is_array = call.kind != "value" and call.width == self.dimension
            self._name(leaves[span.start : span.stop], self.term("call", detail=number), is_array)
        by_name: dict[str, list[Node]] = {}
        for name, node in zip(slots, graph.parameters):
            by_name.setdefault(name, []).append(node)
        for name, nodes in by_name.items():
            whole = self.term("parameter", detail=name)
            self._name(nodes, whole, len(nodes) == self.dimension > 1)
            if len(nodes) not in (1, self.dimension):
                for i, node in enumerate(nodes):
                    self._read[node] = Placed(self.term("entry", whole, detail=i), None)

    def _name(self, nodes: Sequence[Node], term: Term, is_array: bool) -> None:
        for i, node in enumerate(nodes):
            self._read[node] = Placed(term, i if is_array else None)

    def term(self, name: str, *operands: Term, detail: Any = None) -> Term:
        if name in _COMMUTING:
            operands = tuple(sorted(operands, key=lambda each: each.birth))
        key = (name, operands, detail)
        if key not in self._known:
            is_moving = name in ("state", "call") or any(each.is_moving for each in operands)
            self._known[key] = Term(name, operands, detail, len(self._known), is_moving)
        return self._known[key]

    def read(self, roots: Iterable[Node]) -> list[Placed]:
        roots = list(roots)
        for node in below(roots):
            if node.name == "const":
                self._read[node] = Placed(self.term("const", detail=node.value), None)
            elif node not in self._read:
                self._read[node] = self._reduced(node) or self._operation(node)
        return [self._placed(root) for root in roots]

    def _placed(self, node: Node) -> Placed:
        found = self._read[node]
        if isinstance(found, Placed):
            return found
        which = (REDUCTIONS[found.operation], found.bits)
        return Placed(self.term("some", found.term, detail=which), None)

    def _reduced(self, node: Node) -> Placed | _Partial | None:
        """For an operation that joins one term in different coordinates."""
        if node.name not in REDUCTIONS:
            return None
        parts = []
        for found in (self._read[node.a], self._read[node.b]):
            if isinstance(found, _Partial):
                parts.append(found)
            elif found.coordinate is not None:
                parts.append(_Partial(node.name, found.term, 1 << found.coordinate))
        if len(parts) < 2 or parts[0].bits & parts[1].bits:
            return None
        first, second = parts
        if not (first.term is second.term and first.operation == second.operation == node.name):
            return None
        if (first.bits | second.bits).bit_count() < self.dimension:
            return first._replace(bits=first.bits | second.bits)
        return Placed(self.term(REDUCTIONS[node.name], first.term), None)

    def _operation(self, node: Node) -> Placed:
        operands = [self._placed(each) for each in (node.a, node.b)[: OPERATIONS[node.name].arity]]
        coordinates = {each.coordinate for each in operands} - {None}
        terms = [each.term for each in operands]
        if len(coordinates) > 1:
            terms = [self.term("entry", term, detail=i) for term, i in operands]
            return Placed(self.term(node.name, *terms), None)
        if node.name == "div" and terms[0].name == "sum" and node.b.equals(self.dimension):
            return Placed(self.term("mean", *terms[0].operands), None)
        return Placed(self.term(node.name, *terms), next(iter(coordinates), None))


def terms_below(roots: Iterable[AnyTerm]) -> list[AnyTerm]:
    """The roots and every term that they are made of, operands first."""
    seen = set(roots)
    waiting = list(seen)
    while waiting:
        fresh = set(waiting.pop().operands) - seen
        seen |= fresh
        waiting += fresh
    return sorted(seen, key=lambda term: term.birth)
