"""A rule's preconditioner as text, in the rule's own states and parameters."""

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dynsys.engine.arithmetic.operations import COMPARISONS, on_floats
from dynsys.engine.resources import without_collection
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.array_terms import ArrayTerms, Term, terms_below
from dynsys.engine.tracing.expressions import Node, below, substituted
from dynsys.engine.tracing.layout import Layout
from dynsys.engine.tracing.program import Graph
from dynsys.engine.tracing.rule import Rule
from dynsys.engine.tracing.schedules import LATE
from dynsys.engine.tracing.signals import Signals
from dynsys.model.values import typed

LONGEST = 240  # characters, past which the longest parts are left out
_COMPARISON, _SUM, _PRODUCT, _POWER = range(4)
ATOM = 100  # binds more tightly than any operator
_INFIX = {
    "add": (" + ", _SUM),
    "sub": (" - ", _SUM),
    "mul": ("*", _PRODUCT),
    "div": ("/", _PRODUCT),
    "pow": ("**", _POWER),
    "lt": (" < ", _COMPARISON),
    "le": (" <= ", _COMPARISON),
    "eq": (" == ", _COMPARISON),
}
_FUNCTIONS = {"largest": "max", "least": "min", "max": "maximum", "min": "minimum"}


class Spelled(NamedTuple):
    expression: str
    provisos: tuple[str, ...] = ()  # clauses that say how to read it, and where it holds


class Text(NamedTuple):
    """An expression, with how tightly its outermost operator binds."""

    text: str
    binding: int = ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


@without_collection()
def spelled(rule: Rule, slots: Sequence[str]) -> Spelled:
    """p in the first coordinate that has one, for large t, away from any guard against 0."""
    if rule.marking is not None:
        rule = replace(rule, program=rule.marking.with_p)
        places = range(rule.layout.t, rule.layout.t + rule.dimension)
    elif (mark := next(rule.layout.spans("mark"), None)) is not None:
        places = mark
    else:
        return Spelled("1")
    graph = rule.graph()
    outputs, provisos = _usual_branches(rule, graph, [graph.outputs[k] for k in places])
    terms = ArrayTerms(graph, rule.layout, slots)
    placed = terms.read(outputs)
    divisors = [placed[k].term for k in places]
    i = next((i for i, term in enumerate(divisors) if term.is_moving), 0)
    sources = [placed[k].coordinate for k in places]
    is_own = all(source in (None, k) for k, source in enumerate(sources))
    if len(set(divisors)) > 1 or (not is_own and len(set(sources)) > 1):
        provisos.append(f"in coordinate {i}")
    if not is_own and sources[i] is not None:
        divisors[i] = terms.term("entry", divisors[i], detail=sources[i])
    own = [*map(rule.layout.entries, rule.layout.names), *rule.layout.spans()]
    speller = _Speller(rule.layout, [placed[span[i % len(span)]].term for span in own])
    text = speller.spell(_tidied(terms, divisors[i], speller.renamed, {})).text
    if named := [name for name in speller.renamed.values() if f"{name}_new" in text]:
        provisos.append(f"where {named[0]}_new is {named[0]} after the step")
    return Spelled(text, tuple(provisos))


def _usual_branches(rule: Rule, graph: Graph, roots: list[Node]) -> tuple[list[Node], list[str]]:
    """The outputs without the branches of early steps, of other parameters, and of tiny states."""
    signals = Signals(rule, graph)
    tests = [node for node in signals.nodes if node.name in COMPARISONS]
    moving = [node for node in tests if node in signals.moving]
    fixed = [node for node in tests if node not in signals.moving]
    usual = {
        node: expressions.constant(int(values.flat[0]))
        for node, values in signals.samples(moving).items()
        if (values == values.flat[0]).all()
    }
    times = np.unique([*np.geomspace(1, LATE, 60).round(), *range(LATE, LATE + 60)])
    early = set()
    for node, values in zip(fixed, _over_time(rule, graph, signals, fixed, times)):
        late = values[times >= LATE]
        if (late == late[0]).all():
            usual[node] = expressions.constant(int(late[0]))
            early |= {node} if (values != late[0]).any() else set()
    outputs = substituted(graph.outputs, usual)
    met = _met(roots, usual, set(graph.outputs[: rule.size]))
    provisos = ["for large t"] if met & early else []
    if not met.isdisjoint(moving):
        provisos.append("except where the rule guards against 0")
    return outputs, provisos


def _met(roots: list[Node], usual: dict[Node, Node], named: set[Node]) -> set[Node]:
    """The resolved tests that the expression would have shown."""
    seen = set(roots)
    waiting = list(seen)
    while waiting:
        node = waiting.pop()
        if node.a is not None and node not in usual and node not in named:
            is_dead = node.name == "keep" and node.a in usual and usual[node.a].equals(0)
            fresh = ({node.a} if is_dead else {node.a, node.b}) - seen
            seen |= fresh
            waiting += fresh
    return seen & usual.keys()


def _over_time(
    rule: Rule, graph: Graph, signals: Signals, tests: list[Node], times: np.ndarray
) -> list[np.ndarray]:
    found = {node: on_floats("const", v, v) for node, v in zip(graph.parameters, rule.values)}
    found[graph.inputs.t] = times
    for node in [*below(signals.clocks.values()), *below(tests)]:
        if node in signals.clocks:
            found[node] = found[signals.clocks[node]]
        elif node.name == "const":
            found[node] = on_floats("const", node.value, None)
        elif node.a is not None:
            found[node] = on_floats(node.name, found[node.a], found[node.b])
    return [np.broadcast_to(found[node], times.shape) for node in tests]


def _tidied(terms: ArrayTerms, root: Term, named: Container[Term], known: dict[Term, bool]) -> Term:
    """With no quotient in a divisor, and no test inside a branch that has already decided it."""
    new: dict[Term, Term] = {}
    for term in terms_below([root]):
        operands = [new[each] for each in term.operands]
        new[term] = terms.term(term.name, *operands, detail=term.detail)
        if term in named:
            new[term] = term
        elif term.name == "div" and operands[1].name == "div" and operands[1] not in named:
            top, (bottom, factor) = operands[0], operands[1].operands
            new[term] = _joined(terms, "div", _joined(terms, "mul", factor, top), bottom)
        elif term.name == "add" and (sides := _sides(new[term])):
            condition, *branches = sides
            if condition in known:
                new[term] = branches[not known[condition]]
            elif not known:
                then, otherwise = (
                    _tidied(terms, branch, named, {condition: holds})
                    for branch, holds in zip(branches, (True, False))
                )
                is_floor = condition.name in ("le", "lt") and condition.operands == (
                    otherwise,
                    then,
                )
                parts = (
                    ("max", then, otherwise) if is_floor else ("where", condition, then, otherwise)
                )
                new[term] = terms.term(*parts)
        elif term.name == "where" and operands[0] in known:
            new[term] = operands[1 if known[operands[0]] else 2]
    return new[root]


def _joined(terms: ArrayTerms, name: str, a: Term, b: Term) -> Term:
    """A product or a quotient, with no factor of 1."""
    if b.name == "const" and b.detail == 1:
        return a
    return b if name == "mul" and a.name == "const" and a.detail == 1 else terms.term(name, a, b)


class _Speller:
    def __init__(self, layout: Layout, outputs: list[Term]) -> None:
        """`outputs` holds each next state, and then each call's argument."""
        self.layout = layout
        self.arguments = outputs[len(layout.states) :]
        self.renamed = {
            term: name
            for name, term in zip(layout.names, outputs)
            if term.operands and term.is_moving
        }
        self.texts: dict[Term, Text] = {}

    def spell(self, root: Term) -> Text:
        for term in terms_below([root]):
            if term in self.renamed:
                self.texts[term] = Text(f"{self.renamed[term]}_new")
            elif term not in self.texts:
                self.texts[term] = self._fitted(term)
        return self.texts[root]

    def _fitted(self, term: Term) -> Text:
        operands = list(term.operands)
        if term.name in ("add", "mul", "min", "max"):  # η·m, but √v + ε
            is_product = term.name == "mul"
            operands.sort(key=lambda each: (each.is_moving == is_product, each.name != "const"))
        parts = [self.texts[each] for each in operands]
        found = self._written(term, parts)
        if len(found.text) > LONGEST and parts:
            parts[parts.index(max(parts, key=lambda part: len(part.text)))] = Text("…")
            return self._written(term, parts)
        return found

    def _written(self, term: Term, parts: list[Text]) -> Text:
        name = term.name
        if not parts:
            return self._leaf(term)
        first = term.operands[0]
        if name == "mul" and first is term.operands[1]:
            return Text(f"{parts[0].within(ATOM)}**2", _POWER)
        if name == "add" and (sides := _sides(term)):
            return _call("where", [self.texts[side] for side in sides])
        if name == "sqrt" and first.name == "sum" and _is_square(first.operands[0]):
            return _call("norm", [self.texts[first.operands[0].operands[0]]])
        if name in _INFIX:
            sign, binding = _INFIX[name]
            left = parts[0].within(binding + (binding in (_POWER, _COMPARISON)))
            right = parts[1].within(binding + (name not in ("add", "mul")))
            return Text(f"{left}{sign}{right}", binding)
        if name == "neg":
            return Text(f"-{parts[0].within(_PRODUCT)}", _SUM)
        if name == "keep":
            return _call("where", [*parts, Text("0")])
        if name == "entry":
            return Text(f"{parts[0].within(ATOM)}[{term.detail}]")
        if name == "some":
            reduction, bits = term.detail
            chosen = Text(f"{parts[0].within(ATOM)}[{_coordinates(bits)}]")
            return _call(reduction, [chosen])
        return _call(name, parts)

    def _leaf(self, term: Term) -> Text:
        if term.name == "const":
            text = typed(term.detail)
            return Text(text, _SUM if "-" in text[:1] else _PRODUCT if "/" in text else ATOM)
        if term.name == "state":
            return Text(self.layout.names[term.detail])
        if term.name != "call":
            return Text(term.detail or "t")
        argument = self.spell(self.arguments[term.detail])
        kind = self.layout.calls[term.detail].kind
        return (
            argument if kind == "mark" else _call("grad" + ".value" * (kind == "value"), [argument])
        )


def _call(name: str, parts: list[Text]) -> Text:
    return Text(f"{_FUNCTIONS.get(name, name)}({', '.join(part.text for part in parts)})")


def _is_square(term: Term) -> bool:
    return term.name == "mul" and term.operands[0] is term.operands[1]


def _sides(term: Term) -> tuple[Term, Term, Term] | None:
    """The arguments of the `where` that this sum is, if it is one."""
    if any(each.name != "keep" for each in term.operands):
        return None
    for one, other in (term.operands, term.operands[::-1]):
        condition, negation = one.operands[0], other.operands[0]
        is_zero = any(each.name == "const" and not each.detail for each in negation.operands)
        if negation.name == "eq" and condition in negation.operands and is_zero:
            return condition, one.operands[1], other.operands[1]
    return None


def _coordinates(bits: int) -> str:
    chosen = [i for i in range(bits.bit_length()) if bits >> i & 1]
    if chosen[-1] - chosen[0] + 1 == len(chosen):
        return f"{chosen[0]}:{chosen[-1] + 1}"
    return str(chosen) if len(chosen) <= 6 else f"[{chosen[0]}, {chosen[1]}, …, {chosen[-1]}]"
