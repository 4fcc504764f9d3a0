"""What a rule's buffers guarantee for any gradient: their signs, and how fast p can fall."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from dynsys.engine.arithmetic.affine_forms import UNBOUNDED, Atom, Form, Forms
from dynsys.engine.arithmetic.balls import ball, fraction, precision
from dynsys.engine.arithmetic.rationals import on_rationals
from dynsys.engine.tracing.rule import Rule
from dynsys.engine.tracing.tracer import traced_rule
from dynsys.model.errors import NotApplicable
from dynsys.model.system import System

# An operation's value, or None, and whether that is exact.
OnConstants = Callable[[str, Any, Any], tuple[Any, bool]]


@dataclass(frozen=True)
class Fall:
    """A quantity offset + F for which F ≥ floor ≥ 0, and each next F is at least ratio·F."""

    offset: Fraction
    ratio: Fraction
    floor: Fraction

    @property
    def least(self) -> Fraction:
        return self.offset + self.floor


class Curvatures(NamedTuple):
    """What is known of a quadratic loss."""

    diagonal: Sequence[Fraction]  # of its Hessian
    is_coupled: bool  # whether that has other entries


class Buffers:
    """For a rule that ignores t, whose buffers numbered in `starts` start at or above 0.

    The rule's values are Fractions, or else numbers that act alike and have an `on_constants`.
    """

    def __init__(
        self, rule: Rule, starts: Collection[int], on_constants: OnConstants = on_rationals
    ) -> None:
        self.rule = rule
        self.on_constants = on_constants
        self.count = len(rule.layout.states)
        self.nonnegative = set(starts)
        while lost := {state for state in self.nonnegative if not self._stays_nonnegative(state)}:
            self.nonnegative -= lost

    def _forms(
        self, favoured: int | None, curvatures: Curvatures | None = None
    ) -> tuple[list[Atom], list[Form]]:
        """An atom for each entry of the state, and the outputs: for any loss, or a quadratic."""
        states = self.rule.layout.owners
        atoms = [Atom(state in self.nonnegative, frozenset({state})) for state in states]
        own = frozenset(atom for atom, state in zip(atoms, states) if state == favoured)
        arithmetic = Forms(own, on_constants=self.on_constants)

        def gradient(point: list[Form]) -> list[Form]:
            if curvatures is None:
                return [Form.of(Atom(False, UNBOUNDED)) for _ in point]
            # The rest is a constant of either sign, and what other coordinates add.
            others = [x.needs for x in point] if curvatures.is_coupled else []
            needs = frozenset[int]().union(*others)
            return [
                x.times(curvature).plus(Form.of(Atom(False, needs)))
                for x, curvature in zip(point, curvatures.diagonal)
            ]

        def mark(p: list[Form]) -> list[Form]:
            return [Form.of(Atom(True, UNBOUNDED, away_from_zero=True)) for _ in p]

        def value(point: list[Form]) -> Form:
            return Form.of(Atom(False, UNBOUNDED))

        values = [Form(constant=value) for value in self.rule.values]
        return atoms, self.rule.evaluate(
            arithmetic, values, map(Form.of, atoms), None, gradient, mark, value
        )

    def _stays_nonnegative(self, state: int) -> bool:
        forms = self._forms(state)[1]
        return all(forms[entry].nonnegative for entry in self.rule.layout.entries(state))

    def falls(self, coordinates: Iterable[int]) -> list[Fall]:
        """How fast the marked preconditioner can fall in these coordinates, whatever all do."""
        program = self.rule.program
        known: dict[int, Fall] = {}
        plain = self._forms(None)[1]
        for state in self.nonnegative:
            atoms, forms = self._forms(state)
            for entry in self.rule.layout.entries(state):
                ratio = min(forms[entry].weight(atoms[entry]), Fraction(1))
                readings = (forms[entry], plain[entry])
                floor = max(form.constant for form in readings if form.nonnegative)
                known[program.outputs[entry]] = Fall(Fraction(0), ratio, floor)
                known[entry] = Fall(Fraction(0), ratio, Fraction(0))
        registers: list[Any] = [known.get(index) for index in range(program.inputs)]
        registers += [*self.rule.values, *program.constants]
        for name, a, b in program.code:
            found = known.get(len(registers))
            registers.append(found or _combine(name, registers[a], registers[b], self.on_constants))
        marks = marked_registers(self.rule)
        falls = [_as_fall(registers[marks[i]]) for i in coordinates]
        if None in falls:
            raise NotApplicable(
                "no bound was found on how fast the preconditioner can fall: it must grow with "
                "buffers that keep part of their past and only gain terms ≥ 0, as "
                "v ← βv + (1−β)g² does for β > 0"
            )
        return list(filter(None, falls))

    def bounded_with_x(self, curvatures: Curvatures) -> bool:
        """Whether all buffers, points and p stay bounded while x does, if p stays above 0."""
        needs = {state: self._needs(state, curvatures) for state in range(1, self.count)}
        bounded = {0}
        for _ in range(self.count):
            bounded |= {state for state in needs if needs[state] <= bounded}
        forms = self._forms(None, curvatures)[1]
        layout = self.rule.layout
        points = layout.positions("gradient") | layout.positions("value")
        arguments = (forms[k] for k in (*next(layout.spans("mark")), *points))
        return len(bounded) == self.count and all(form.needs <= bounded for form in arguments)

    def _needs(self, state: int, curvatures: Curvatures) -> frozenset[int]:
        """The states that keep this one bounded, if each of its entries forgets its own past."""
        atoms, forms = self._forms(state, curvatures)
        needs = frozenset[int]()
        for entry in self.rule.layout.entries(state):
            own = forms[entry].weight(atoms[entry])
            rest = forms[entry].plus(Form.of(atoms[entry]), -own)
            needs |= rest.needs if abs(own) < 1 else UNBOUNDED
        return needs


def marked_registers(rule: Rule) -> list[int]:
    """Where the program holds each coordinate's p. Those with one register have one p."""
    span = next(rule.layout.spans("mark"))
    return [rule.program.outputs[span[i % len(span)]] for i in range(rule.dimension)]


def buffers_from_zero_up(system: System) -> list[int]:
    return [i for i, start in enumerate(system.start.values()) if i and min(start) >= 0]


def lower_bounds(system: System) -> list[Fraction | None]:
    """For each state, its declared lower bound, or 0 if the rule can never take it below that."""
    bounds = [state.range.low for state in system.definition.states]
    if system.is_optimizer:
        try:
            guarantees = Buffers(traced_rule(system).whole_period[0], buffers_from_zero_up(system))
        except NotApplicable:
            return bounds
        for state in guarantees.nonnegative:
            bounds[state] = max(bounds[state] or Fraction(0), Fraction(0))
    return bounds


def _is_constant(value: object) -> bool:
    return value is not None and not isinstance(value, Fall)


def _as_fall(value: Any) -> Fall | None:
    if _is_constant(value):
        return Fall(value, Fraction(1), Fraction(0)) if value >= 0 else None
    return value


def _combine(name: str, a: Any, b: Any, on_constants: OnConstants) -> Fraction | Fall | None:
    """An operation on constants, on Falls, or on what is unknown (None)."""
    if _is_constant(a) and _is_constant(b):
        value, is_exact = on_constants(name, a, b)
        if is_exact:
            return value
    if name in ("mul", "keep") and 0 in (a, b):
        return Fraction(0)
    if name == "keep" and _is_constant(a):
        return b
    if name == "div" and _is_constant(b) and b > 0:
        name = "mul"
        b = 1 / b
    power: Any = Fraction(1, 2) if name == "sqrt" else b if name == "pow" else None
    if _is_constant(a) and name != "pow":
        a, b = b, a
    factor = b if _is_constant(b) else None
    a = _as_fall(a)
    b = _as_fall(b)
    if a is None or b is None:
        return None
    ratio = min(a.ratio, b.ratio)
    if name == "add":
        return Fall(a.offset + b.offset, ratio, a.floor + b.floor)
    if name == "mul" and factor is not None:
        return Fall(a.offset * factor, a.ratio, a.floor * factor)
    if name == "mul":
        return Fall(Fraction(0), a.ratio * b.ratio, a.least * b.least)
    if name in ("min", "max", "abs"):
        return Fall(Fraction(0), ratio, (min if name == "min" else max)(a.least, b.least))
    if _is_constant(power) and power > 0:
        return Fall(
            Fraction(0), *(_power_below(k, power, on_constants) for k in (a.ratio, a.least))
        )
    return None


def _power_below(base: Fraction, power: Fraction, on_constants: OnConstants) -> Fraction:
    """base^power, rounded down if it is irrational."""
    value, is_exact = on_constants(
        *(("sqrt", base, base) if 2 * power == 1 else ("pow", base, power))
    )
    if (is_exact and value is not None) or not base:
        return value or Fraction(0)
    with precision(30):
        return fraction((ball(base) ** ball(power)).lower())
