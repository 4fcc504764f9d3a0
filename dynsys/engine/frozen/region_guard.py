"""That a rule's clocks and switches act, all over a region, as its core takes them to."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from dynsys.engine.arithmetic.rational_functions import Ratio
from dynsys.engine.arithmetic.region_functions import Functions
from dynsys.engine.arithmetic.regions import ONE, Region, Undecided
from dynsys.engine.frozen.core import Core
from dynsys.engine.frozen.region_limit import ZERO, Late, Leaves, RegionLimit
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.clocks import clocks
from dynsys.engine.tracing.expressions import Node, below, downstream, rebuilt
from dynsys.model.errors import NotApplicable

# For a switch that divides by the state, and so has no value at 0. It outruns any schedule.
VANISHING = Late(ONE, -1000 * ONE)


class _View(NamedTuple):
    """The rule for large t near the state 0, at the given parameters and all over the region."""

    at_point: RegionLimit
    on_region: RegionLimit


class Guard:
    """`values` stands for each of the rule's values on the region of `functions`."""

    def __init__(self, core: Core, functions: Functions, values: list[Ratio]) -> None:
        assert core.guard is not None
        self.core = core
        self.rule = core.guard
        self.graph = self.rule.graph()
        self.clocks = clocks(self.rule, self.graph)
        inputs, parameters, _ = self.graph
        marks = self.rule.layout.positions("mark")
        states = [node for k, node in enumerate(inputs.moving) if k not in marks]
        at_point = Functions(Region(may_shrink=False))
        constants = [ONE.like(value) for value in self.rule.values]

        def limit(functions: Functions, values: list[Ratio], is_at_rest: bool) -> RegionLimit:
            given: dict[Node, Ratio | Node] = {node: node for node in inputs.moving}
            given |= dict(zip(parameters, values))
            given |= dict.fromkeys(states if is_at_rest else (), ZERO)
            late = RegionLimit(functions, Leaves(), given, inputs.t)
            late.values |= dict.fromkeys(() if is_at_rest else states, VANISHING)
            return late

        self.at_rest, self.vanishing = (
            _View(limit(at_point, constants, is_at_rest), limit(functions, values, is_at_rest))
            for is_at_rest in (True, False)
        )

    def require_clocks(self, free_in_start: Mapping[str, frozenset[str]]) -> None:
        """Each settles as it does here, and forgets a start that is made from free parameters."""
        late = self.at_rest.on_region
        layout = self.rule.layout
        starts = zip(layout.names, self.rule.starts)
        known = tuple(None if free_in_start.get(name) else start for name, start in starts)
        forgetful = self.clocks
        if None in known:
            forgetful = clocks(replace(self.rule, starts=known), self.graph)  # type: ignore[arg-type]
        for k in self.clocks:
            name = layout.names[layout.owners[k]]
            if name not in self.core.clocks:
                continue
            if k not in forgetful:
                raise Undecided(each for s in self.core.clocks for each in free_in_start.get(s, ()))
            if not late.limits([forgetful[k].needs])[0]:
                raise late.undecided(forgetful[k].needs)

    def require_switches(self) -> None:
        """For small states and large t, each goes the way that the core has it go."""
        inputs, _, outputs = self.graph
        times = {inputs.state[k]: clock.value for k, clock in self.clocks.items()}
        equations = expressions.rewritten(
            _equations_in(outputs[-1]),
            lambda node, a, b: rebuilt(node, times.get(a, a), times.get(b, b)),
        )
        moving = downstream(below(equations), inputs.moving)
        for equation in equations:
            if equation.name == "eq":
                self._require_switch(equation, moving)

    def _require_switch(self, equation: Node, moving: set[Node]) -> None:
        switch = equation.a
        is_clip = switch.name in ("min", "max")
        # Such a bound may shut out 0, as a projection does. The frozen map is then what it passes.
        is_bound = is_clip and [n for n in (switch.a, switch.b) if n in moving] == [equation.b]
        for view in (self.at_rest, self.vanishing) if is_clip else (self.at_rest,):
            holds = _verdict(view.at_point, equation)
            if holds is None:
                continue
            if not (holds or is_bound):
                raise NotApplicable(
                    "for large t, a switch on small states leaves the frozen map's branch"
                )
            late = view.on_region
            late.limits([equation])
            # Where its two sides meet at 0, the least state may turn it.
            has_sides = is_clip or switch.name in ("lt", "le")
            if not has_sides or late.keeps_apart(switch.a, switch.b) or is_bound:
                return
            break
        else:
            if is_clip:  # where that does not act, it passes the same operand for any parameters
                return
        if (error := self.at_rest.on_region.undecided(equation)).parameters:
            raise error


def _verdict(late: RegionLimit, equation: Node) -> bool | None:
    try:
        (value,) = late.limits([equation])
    except Undecided:
        return None
    return bool(value) if isinstance(value, Ratio) and late.period == 1 else None


def _equations_in(product: Node) -> list[Node]:
    """The factors of a guard that say which way a switch goes."""
    factors = {product: None}
    waiting = [product]
    while waiting:
        node = waiting.pop()
        if node.name == "mul":
            fresh = [operand for operand in (node.a, node.b) if operand not in factors]
            factors |= dict.fromkeys(fresh)
            waiting += fresh
    return [node for node in factors if node.name == "eq"]
