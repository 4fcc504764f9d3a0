"""A rule's limit for large t, at every point of a region of its parameters.

`tracing.schedules` takes that limit at one point. Here each step of the argument has the region
decide the sign that it rests on, so βᵗ → 0 asks for 0 ≤ β < 1. What this cannot follow, such as
`t % k`, has its parameters fixed, and is then left to `tracing.schedules`.
"""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from dynsys.engine.arithmetic.operations import COMPARISONS, JUMPS
from dynsys.engine.arithmetic.positivity import Known
from dynsys.engine.arithmetic.rational_functions import Ratio
from dynsys.engine.arithmetic.region_functions import Functions
from dynsys.engine.arithmetic.regions import ONE, Undecided
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.expressions import Node, apply, below, downstream
from dynsys.engine.tracing.program import record
from dynsys.engine.tracing.schedules import limit
from dynsys.engine.tracing.symbols import Scalar, node_of
from dynsys.model.errors import NotApplicable

ZERO = 0 * ONE


class Late(NamedTuple):
    """lead·t^power + o(t^power). With no `power`, it fades faster than any power of t."""

    lead: Ratio | Node  # a Node if it depends on the state
    power: Ratio | None = ZERO
    settled: bool = False  # whether it is exactly `lead` from some t on

    @property
    def is_zero(self) -> bool:
        return self.settled and not self.lead


FADING = Late(ZERO, None)


def settled(value: Ratio | Node) -> Late:
    return Late(value, ZERO, True)


class Leaves(dict[str, Node]):
    """A leaf for each name that is asked for."""

    def __missing__(self, name: str) -> Node:
        return self.setdefault(name, expressions.leaf())


class RegionLimit:
    """The limits of one graph's nodes, along the t that are `phase` + 1 modulo its period."""

    def __init__(
        self,
        functions: Functions,
        leaves: Mapping[str, Node],
        given: Mapping[Node, Ratio | Node],
        t: Node,
        phase: int = 0,
    ) -> None:
        self.functions = functions
        self.region = functions.region
        self.leaves = leaves  # what stands for each of the region's variables in the new graph
        self.t = t
        self.phase = phase
        self.period = 1  # of all that was met
        self.given = given
        self.values: dict[Node, Late | None] = {n: settled(value) for n, value in given.items()}
        self.values[t] = Late(ONE, ONE)
        self._nodes: dict[str, Node] = {}

    def limits(self, roots: Sequence[Node]) -> list[Ratio | Node]:
        nodes = below(roots)
        varying = (n for n, value in self.given.items() if isinstance(value, Node) or value.names)
        self._varying = downstream(nodes, varying)
        found = []
        for root in roots:
            self._evaluate(root)
            value = self._limit(self._known(root))
            if value is None:
                raise self.undecided(root)
            found.append(value)
        return found

    def keeps_apart(self, a: Node, b: Node) -> bool:
        """Whether two evaluated nodes differ for large t. If so, they must all over the region."""
        first = self.values[a]
        second = self.values[b]
        if first is None or second is None:
            return False
        gap = self._sum(first, self._negated(second)).lead
        if not isinstance(gap, Ratio) or not self.region.side(self.region.reduced(gap)):
            return False
        return bool(self.region.sign(gap))

    def node(self, value: Ratio | Node) -> Node:
        if isinstance(value, Node):
            return value
        key = repr(value)
        if key not in self._nodes:
            symbols = {name: Scalar(self.leaves[name]) for name in value.names}
            made = value.at(symbols, lambda number: Scalar(expressions.constant(number)))
            self._nodes[key] = node_of(made)
        return self._nodes[key]

    def _evaluate(self, root: Node) -> None:
        """Only the branches that are taken, since the others would add idle conditions."""
        waiting = [root]
        while waiting:
            node = waiting[-1]
            if node in self.values:
                waiting.pop()
            elif node.name == "const":
                self.values[node] = settled(ONE.like(node.value))  # type: ignore[arg-type]
            elif node.a not in self.values:
                waiting.append(node.a)
            elif node.name == "keep" and (a := self._operand(node, node.a)) and a.is_zero:
                self.values[node] = a
            elif node.b not in self.values:
                waiting.append(node.b)
            else:
                self.values[node] = self._result(node)

    def _result(self, node: Node) -> Late | None:
        a = self._operand(node, node.a)
        b = self._operand(node, node.b)
        try:
            found = self._applied(node.name, a, b) if a and b else None
        except Undecided as error:
            if error.parameters:
                raise
            found = None
        if found is None and node in self._varying:
            raise self.undecided(node)
        return found

    def _operand(self, node: Node, operand: Node) -> Late | None:
        if node not in self._varying:
            return self.values[operand]
        try:
            return self._known(operand)
        except Undecided:
            raise self.undecided(node) from None

    def _known(self, node: Node) -> Late:
        """A node that is still unknown depends on t alone, so its limit is the same everywhere."""
        if (late := self.values[node]) is not None:
            return late
        constants = {n: self.node(self.given[n]) for n in below([node]) if n in self.given}
        try:
            found = limit(record([self.t], [], expressions.substituted([node], constants)), ())
        except NotApplicable:
            raise Undecided from None
        step = found.steps[self.phase % len(found.steps)]
        self.period = math.lcm(self.period, len(found.steps))
        self.functions.exact &= step.exact
        (value,) = step.bind(self.functions, [])([None])
        self.values[node] = late = Late(value, ZERO, found.is_reached)
        return late

    def undecided(self, node: Node) -> Undecided:
        values = (self.given.get(each) for each in below([node]))
        return self.region.undecided(*(value for value in values if isinstance(value, Ratio)))

    def _on_leads(self, name: str, a: Ratio | Node, b: Ratio | Node) -> Ratio | Node:
        if isinstance(a, Ratio) and isinstance(b, Ratio):
            return self.functions(name, a, b)
        if name == "div" and isinstance(b, Ratio):
            return self._on_leads("mul", a, self.functions("div", ONE, b))
        if name in ("mul", "div") and not (a and b):
            return ZERO
        return apply(name, self.node(a), self.node(b))

    def _growth(self, a: Late) -> int:
        return -1 if a.power is None else self.region.sign(a.power)

    def _limit(self, a: Late) -> Ratio | Node | None:
        return {-1: ZERO, 0: a.lead, 1: None}[self._growth(a)]

    def _sign(self, a: Late) -> int:
        """For all large t; 0 if that is not known."""
        return self.region.sign(a.lead) if isinstance(a.lead, Ratio) else 0

    def _applied(self, name: str, a: Late, b: Late) -> Late | None:
        if name == "keep" and isinstance(a.lead, Ratio):
            return b if self._sign(a) else None
        if a.settled and b.settled:
            return settled(self._on_leads(name, a.lead, b.lead))
        if name == "neg":
            return self._negated(a)
        if name in ("add", "sub"):
            return self._sum(a, b if name == "add" else self._negated(b))
        if name in ("mul", "div"):
            return self._product(name, a, b)
        if name in ("pow", "sqrt"):
            return self._power(a, b if name == "pow" else settled(ONE / 2))
        if name in (*COMPARISONS, "min", "max"):
            return self._compared(name, a, b)
        if name == "keep":
            return Late(self._on_leads(name, a.lead, b.lead), b.power) if a.settled else None
        return self._function(name, a)

    def _negated(self, a: Late) -> Late:
        return a._replace(lead=self._on_leads("neg", a.lead, a.lead))

    def _sum(self, a: Late, b: Late) -> Late:
        if a.is_zero or b.is_zero:
            return b if a.is_zero else a
        if a.power is None or b.power is None:
            return (b if a.power is None else a)._replace(settled=False)
        if larger := self.region.sign(a.power - b.power):
            return (a if larger > 0 else b)._replace(settled=False)
        return Late(self._on_leads("add", a.lead, b.lead), a.power)

    def _product(self, name: str, a: Late, b: Late) -> Late | None:
        if name == "div" and not b.lead:
            return None
        lead = self._on_leads(name, a.lead, b.lead)
        if a.is_zero or b.is_zero:
            return settled(ZERO)
        if a.power is None or b.power is None:
            return FADING
        return Late(lead, a.power + (b.power if name == "mul" else -b.power))

    def _power(self, base: Late, exponent: Late) -> Late | None:
        power = self._limit(exponent)
        if base.power is None or isinstance(exponent.lead, Node):
            return None
        if power is None:
            if not base.settled or isinstance(base.lead, Node) or not self._sign(exponent):
                return None
            rise = self.region.sign(base.lead - 1)
            if rise < 0:
                self.region.require(base.lead, Known.NONNEGATIVE)
            return settled(ONE) if not rise else FADING if rise != self._sign(exponent) else None
        assert isinstance(power, Ratio)
        is_whole = exponent.settled and not power.names and power.at().denominator == 1
        if not (is_whole or isinstance(base.lead, Node) or self._sign(base) > 0):
            return None
        if not exponent.settled and self._growth(base):
            return None
        return Late(self._on_leads("pow", base.lead, power), base.power * power)

    def _compared(self, name: str, a: Late, b: Late) -> Late | None:
        side = self._sign(self._sum(a, self._negated(b)))
        if name in COMPARISONS:
            return settled(self.functions(name, side * ONE, ZERO)) if side else None
        if side:
            return a if (side < 0) == (name == "min") else b
        first = self._limit(a)
        second = self._limit(b)
        if first is None or second is None:
            return None
        return Late(self._on_leads(name, first, second))

    def _function(self, name: str, a: Late) -> Late | None:
        if name == "abs":
            return a._replace(lead=self._on_leads(name, a.lead, a.lead))
        if name == "sign":
            return settled(self._sign(a) * ONE) if self._sign(a) else None
        value = self._limit(a)
        if value is not None:
            return None if name in JUMPS else Late(self._on_leads(name, value, value))
        if name == "floor":
            return a
        if name in ("exp", "expm1") and self._sign(a) < 0:
            return FADING if name == "exp" else Late(-ONE)
        return Late(ONE.like(Fraction(self._sign(a)))) if name == "tanh" and self._sign(a) else None
