"""A rule whose parameters are the variables of a region, and its frozen family all over that."""

import functools
import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dynsys.engine.arithmetic import notation
from dynsys.engine.arithmetic.matrices import characteristic, each
from dynsys.engine.arithmetic.positivity import Interval, Known
from dynsys.engine.arithmetic.rational_functions import Ratio
from dynsys.engine.arithmetic.region_functions import Functions
from dynsys.engine.arithmetic.regions import ONE, RUNNING, Region, Undecided
from dynsys.engine.frozen.core import Core, core_of
from dynsys.engine.frozen.family import derive_family
from dynsys.engine.frozen.frozen_map import LONGEST_PERIOD
from dynsys.engine.frozen.region_guard import Guard
from dynsys.engine.frozen.region_limit import Leaves, RegionLimit
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.expressions import Node, apply
from dynsys.engine.tracing.program import record
from dynsys.engine.tracing.rule import Rule
from dynsys.model.errors import NotApplicable
from dynsys.model.parameters import LOSS

MOST_PARAMETERS = 16
GREATEST_PERIOD = 8  # over which the steps are multiplied out with their parameters free


@dataclass(frozen=True, eq=False)
class Subject:
    """The rule that formulas are about, with what is known of its parameters."""

    rule: Rule
    slots: tuple[str, ...]  # the name of each of the rule's values
    pinned: frozenset[str]  # the rule was traced for their present values alone
    curvature: Fraction = Fraction(1)  # of the quadratic on which p moves
    ranges: Mapping[str, Interval] = field(default_factory=dict)  # where a search starts
    in_starts: Mapping[str, frozenset[str]] = field(default_factory=dict)  # as in a `Trace`

    @functools.cached_property
    def core(self) -> Core:
        return core_of(self.rule)

    @functools.cached_property
    def values(self) -> dict[str, Fraction]:
        """Those of the rule's own parameters that are single numbers."""
        pairs = [pair for pair in zip(self.slots, self.rule.values) if not pair[0].startswith(LOSS)]
        entries = Counter(name for name, _ in pairs)
        return {name: value for name, value in pairs if entries[name] == 1}

    @property
    def always_fixed(self) -> frozenset[str]:
        free = [name for name in self.values if name not in self.pinned]
        return self.pinned.union(free[MOST_PARAMETERS:])

    def free_name(self, name: str) -> str:
        """The name, with underscores after it if a parameter or a state has it."""
        while name in (*self.slots, *self.rule.layout.names):
            name += "_"
        return name


class RegionFamily(NamedTuple):
    """As `Family`, in the region's variables."""

    states: tuple[int, ...]
    powers: tuple[int, ...]
    matrix: np.ndarray
    characteristic: list[Ratio]
    shift: Ratio | None  # None if it differs between coordinates
    is_uniform: bool  # whether all coordinates take the same step
    marked: bool
    is_rescaled: bool
    period: int


class RegionRule:
    """What is derived here holds all over `region`, with the parameters in `fixed` as given."""

    def __init__(self, subject: Subject, fixed: Collection[str], region: Region) -> None:
        self.subject = subject
        self.region = region
        self.functions = Functions(region)
        self.fixed = [name for name in subject.values if name in fixed]
        free = [name for name in subject.values if name not in fixed]
        if excess := subject.always_fixed.intersection(free):
            raise Undecided(excess)
        self.parameters = {name: ONE.like(value) for name, value in subject.values.items()}
        for name in free:
            interval = subject.ranges.get(name, Interval()) if region.may_shrink else Interval()
            self.parameters[name] = region.new(name, subject.values[name], interval)

    @staticmethod
    def on(subject: Subject, conditions: str, region: Region) -> "RegionRule":
        """Cuts a new region down to what a text describes, which must hold the given parameters."""
        relations = notation.relations_in(conditions)
        equations = [relation for relation in relations if relation.sign == "=="]
        fixed = {name for each in equations for name in notation.symbols_in(each.left)}
        found = RegionRule(subject, fixed, region)
        for left, sign, right in relations:
            if sign == "==" and set(subject.slots).isdisjoint(notation.symbols_in(left)):
                continue  # about a count or a setting, which was written into the rule
            difference = found.read(left) - found.read(right)
            if sign == "==":
                if difference or notation.symbols_in(right) or not _is_one_name(left):
                    raise Undecided
                continue
            known = Known.POSITIVE if len(sign) == 1 else Known.NONNEGATIVE
            found.region.assume(difference if sign[0] == ">" else -difference, known)
        return found

    def read(self, text: str) -> Ratio:
        """A formula in the parameters, which must have a value all over the region."""
        return notation.read(text, self.functions, self.parameter)

    def parameter(self, name: str) -> Ratio:
        if name not in self.parameters:
            raise Undecided
        return self.parameters[name]

    @property
    def exact(self) -> bool:
        return self.subject.core.rule.program.exact and self.functions.exact

    @functools.cached_property
    def family(self) -> RegionFamily:
        core = self.subject.core
        if core.is_given:
            raise Undecided
        if core.guard is not None:
            self._require_same_core()
        rule, period = self.limit(core.rule)
        if period > GREATEST_PERIOD:
            self._require_fixed(rule)
        try:
            found = _family_of(rule, core.watched)
        except NotApplicable:  # as where weight decay is linear only while it is 0
            raise Undecided(self._parameters_in(rule)) from None
        values = {f"v{k}": value for k, value in enumerate(self.variables)} | {"S": RUNNING}

        def converted(function: Ratio) -> Ratio:
            return self.region.reduced(function.at(values, ONE.like))

        gains = [converted(strand.gain) for strand in found.strands]
        if self.region.parameters_in(*gains):  # they decide which coordinate leads
            raise self.region.undecided(*gains)
        shifts = [converted(strand.shift) for strand in found.strands]
        for shift in shifts:
            self.region.sign(Ratio(shift.bottom))
        matrix = each(converted, found.matrix)
        if not (found.marked or found.sees_only_gradient):
            # With no momentum, say, a decay reads as coupled. `stability` then has another S.
            for name in sorted(self.region.parameters_in(*matrix.flat)):
                if self.subject.values[name]:
                    self.region.sign(self.parameters[name])
        return RegionFamily(
            found.states,
            found.powers,
            matrix,
            [self.region.reduced(c) for c in characteristic(matrix)],
            None if any(shift - shifts[0] for shift in shifts) else shifts[0],
            len(found.strands) == 1,
            found.marked,
            found.is_rescaled,
            period,
        )

    @property
    def variables(self) -> list[Ratio]:
        """The region's, which are the first parameters of a rule that `limit` gave."""
        return [self.region.variable(name) for name in self.region.variables]

    @functools.cached_property
    def whole(self) -> tuple[Rule, int]:
        """The limit of the whole rule, with its mark and the buffers behind p; and its period."""
        return self.limit(self.subject.core.whole)

    @functools.cached_property
    def real(self) -> tuple[Rule, int]:
        """The same for the rule as it was written."""
        return self.limit(self.subject.rule)

    def limit(self, rule: Rule) -> tuple[Rule, int]:
        """The step of one whole period for large t, as a rule in the region's variables."""
        inputs, parameters, outputs = rule.graph()
        leaves = Leaves()
        given: dict[Node, Ratio | Node] = {node: node for node in inputs.moving}
        given |= dict(zip(parameters, self._values))
        steps: list[list[Node]] = []
        period = 1
        while len(steps) < period:
            late = RegionLimit(self.functions, leaves, given, inputs.t, len(steps))
            steps.append([late.node(value) for value in late.limits(outputs)])
            period = math.lcm(period, late.period)
            if period > LONGEST_PERIOD:
                raise Undecided
        values = tuple(variable.value for variable in self.region.variables.values())
        blended = _in_turn(steps, inputs.t)
        program = record(inputs.flat, [leaves[name] for name in self.region.variables], blended)
        return replace(rule, program=program, values=values).whole_period

    @property
    def _values(self) -> list[Ratio]:
        """What stands for each of the rule's values."""
        slots = zip(self.subject.slots, self.subject.rule.values)
        return [self.parameters.get(name) or ONE.like(value) for name, value in slots]

    def _require_same_core(self) -> None:
        subject = self.subject
        guard = Guard(subject.core, self.functions, self._values)
        free = set(subject.values).difference(self.fixed)
        guard.require_clocks({state: names & free for state, names in subject.in_starts.items()})
        guard.require_switches()

    def _parameters_in(self, rule: Rule) -> frozenset[str]:
        """Those on which it depends; only those that are 0, if any is."""
        program = rule.program
        used = program.upstream(program.outputs)
        names = [n for k, n in enumerate(self.region.variables, program.inputs) if k in used]
        found = self.region.parameters_of(*names)
        return frozenset(name for name in found if not self.subject.values[name]) or found

    def _require_fixed(self, rule: Rule) -> None:
        if names := self._parameters_in(rule):
            raise Undecided(names)


# A search and then its checker ask for the family of one rule.
_family_of = functools.lru_cache(maxsize=4)(derive_family)


def _is_one_name(text: str) -> bool:
    return [notation.symbol_text(name) for name in notation.symbols_in(text)] == [text]


def _in_turn(steps: list[list[Node]], t: Node) -> list[Node]:
    """Outputs that are those of each step in turn, from t = 1."""
    if len(steps) == 1:
        return steps[0]
    period = expressions.constant(len(steps))
    phase = apply("sub", t, apply("mul", period, apply("floor", apply("div", t, period))))
    total = [expressions.ZERO] * len(steps[0])
    for k, step in enumerate(steps, 1):
        is_due = apply("eq", phase, expressions.constant(k % len(steps)))
        total = [apply("add", a, apply("keep", is_due, b)) for a, b in zip(total, step)]
    return total
