"""Tracing a system: its rule and its loss are each called once, on symbols."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from dynsys.engine.arithmetic.operations import on_floats
from dynsys.engine.resources import require_room_to_trace, without_collection
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.calling import call_loss, call_rule, call_threshold
from dynsys.engine.tracing.circles import Circles, find_circles
from dynsys.engine.tracing.cross_check import check_around_start
from dynsys.engine.tracing.derivatives import gradient
from dynsys.engine.tracing.expressions import Node, below, substituted
from dynsys.engine.tracing.layout import Call, Layout
from dynsys.engine.tracing.marking import with_found_mark
from dynsys.engine.tracing.program import Program, record
from dynsys.engine.tracing.rule import Rule
from dynsys.engine.tracing.schedules import LATE
from dynsys.engine.tracing.symbols import Scalar, Symbolic, Symbols, on_concrete, symbols
from dynsys.engine.tracing.trace import Trace
from dynsys.model.definitions import Definition, Variable
from dynsys.model.errors import InputError, NotApplicable, blame
from dynsys.model.network import Network
from dynsys.model.system import LOSS, System, arguments
from dynsys.progress import stage

MAX_TRACED_STATES = 20_000
LARGEST_NETWORK, STAND_IN = 2000, 2  # a larger network's rule is traced on this many coordinates


class _Parameters:
    """A system's parameters as symbols. Python control flow on one of them pins its value."""

    def __init__(self, system: System, dimension: int) -> None:
        self.given = dict(system.parameters)
        self.nodes: list[Node] = []
        self.slots: list[str] = []
        self.values: list[Fraction] = []
        self.pinned: set[str] = set()
        self.exact = True
        self.refusals: list[InputError] = []
        variables = system.variables
        for name, value in system.parameters.items():
            if value is None or variables[name].form not in ("number", "array"):
                continue
            if dimension < system.dimension == np.size(value):
                value = np.full(dimension, np.max(value))
            fresh = symbols(np.size(value))
            self.given[name] = (
                fresh.reshape(np.shape(value)) if np.ndim(value) else Scalar(fresh[0].node)
            )
            self.nodes += [entry.node for entry in fresh]
            self.slots += [name] * len(fresh)
            self.values += list(np.ravel(value))
        self.index = {node: k for k, node in enumerate(self.nodes)}

    def concrete(self, node: Node, complaint: str, rounds: bool) -> Fraction:
        leaves = [each for each in below([node]) if each.name == "leaf"]
        if not all(each in self.index for each in leaves):
            self.refusals.append(InputError(complaint))
            raise self.refusals[-1]
        self.pinned |= {self.slots[self.index[each]] for each in leaves}
        values = {each: expressions.constant(self.values[self.index[each]]) for each in leaves}
        (known,) = substituted([node], values)
        if known.value is None:
            raise InputError("this has no value at these parameters")
        self.exact &= not rounds
        return known.value

    @contextmanager
    def active(self) -> Iterator[None]:
        token = on_concrete.set(self.concrete)
        try:
            yield
        except InputError as error:
            # NumPy replaces the refusal of a traced index with an error of its own.
            if self.refusals and isinstance(error.__cause__, IndexError):
                refusal = self.refusals[-1].with_traceback(error.__cause__.__traceback__)
                raise InputError(blame(refusal)) from error
            raise
        finally:
            on_concrete.reset(token)
        for refusal in self.refusals:  # which a `try` in the user's code has caught
            raise InputError(blame(refusal))


def trace(system: System) -> Trace:
    """The system's graph, checked against its functions on floats."""
    return system.derived("trace", lambda: _trace(system))


def traced_rule(system: System) -> Rule:
    """An optimizer's rule. A network's may stand on fewer coordinates than the network has."""
    if not system.is_optimizer:
        raise NotApplicable("a plain map has no frozen map; that belongs to optimizers")
    if isinstance(system.loss, Network):
        return system.derived("rule", lambda: network_rule(system, _traced_dimension(system)))
    rule = trace(system).rule
    assert rule is not None
    return rule


@without_collection()
@stage("tracing")
def _trace(system: System) -> Trace:
    if isinstance(system.loss, Network):
        raise NotApplicable("a PyTorch or JAX model is not traced, so only its run can be followed")
    size = sum(system.sizes)
    if size > MAX_TRACED_STATES:
        remedy = "; give a larger loss with dynsys.torch_loss or dynsys.jax_loss"
        raise InputError(
            f"the state has {size:,} entries and at most {MAX_TRACED_STATES:,} are traced"
            + (remedy if system.is_optimizer else "")
        )
    parameters = _Parameters(system, system.dimension)
    x = symbols(system.dimension)
    slots = tuple(parameters.slots)
    if system.loss is not None:
        with parameters.active():
            value = call_loss(system.loss, x, arguments(parameters.given, LOSS))
    rule, circles = _rule(system.definition, parameters, Layout.of(system))
    if system.loss is None:
        traced = Trace(rule.program, rule.layout, slots, rule.values)
    else:
        loss = record(x, parameters.nodes, [value], parameters.exact)
        require_room_to_trace(len(loss.code), "a loss")
        loss = _with_gradient(loss)
        traced = Trace.of_optimizer(_with_preconditioner(rule, system, parameters), loss, slots)
    traced = replace(traced, pinned=frozenset(parameters.pinned), circles=circles)
    check_around_start(system, traced)
    return traced


def _with_gradient(loss: Program) -> Program:
    def build(x: Symbols, parameters: Symbols) -> list[Symbolic]:
        (value,) = loss(x, parameters)
        return [value, *gradient(value, x)]

    return loss.derive(build)


def parameter_slots(system: System, dimension: int | None = None) -> tuple[str, ...]:
    """The name of each of the values of `traced_rule`, or of `network_rule` in that dimension."""
    return tuple(_Parameters(system, dimension or _traced_dimension(system)).slots)


def _traced_dimension(system: System) -> int:
    is_large = isinstance(system.loss, Network) and system.dimension > LARGEST_NETWORK
    return STAND_IN if is_large else system.dimension


def network_rule(system: System, dimension: int) -> Rule:
    parameters = _Parameters(system, dimension)
    try:
        layout = Layout.of(system).with_dimension(dimension)
        rule = _rule(system.definition, parameters, layout)[0]
    except InputError as error:
        raise NotApplicable(
            f"the rule cannot be traced on {dimension:,} coordinates ({error})"
        ) from error
    return _with_preconditioner(rule, system, parameters)


def _with_preconditioner(rule: Rule, system: System, parameters: _Parameters) -> Rule:
    _, *buffers = system.definition.states
    starts = (Fraction(0), *(_usual_start(state, system) for state in buffers))
    return with_found_mark(replace(rule, starts=starts, given=_given_threshold(system, parameters)))


def _usual_start(state: Variable, system: System) -> Fraction:
    """Its first entry. Copies with other starts share a trace, so the definition's comes first."""
    if not callable(state.default):
        return np.ravel(state.read(state.default))[0]
    first = system.start[state.name][0]
    return first if isinstance(first, Fraction) else Fraction(float(first))


def _given_threshold(system: System, parameters: _Parameters) -> Program | None:
    given = system.definition.threshold
    if given is None:
        return None
    t = Scalar(expressions.leaf())
    value: Any = given.value
    if callable(value):
        known = {
            name: t if name == "t" else parameters.given[system.parameter_name(name)]
            for name in given.names
        }
        with parameters.active():
            value = call_threshold(value, known)
    program = record([t], parameters.nodes, [value])
    (late,) = program.at(on_floats, parameters.values)([np.float64(LATE)])
    if not program.timed and not 0 < late < np.inf:
        raise InputError(f"threshold must be positive and finite, and here it is {late:.6g}")
    return program


def _rule(definition: Definition, parameters: _Parameters, layout: Layout) -> tuple[Rule, Circles]:
    dimension = layout.dimension
    z = symbols(layout.size)
    t = Scalar(expressions.leaf())
    calls: list[Call] = []
    results: list[Any] = []
    called_with: list[Any] = []

    def hole(call: Call, argument: Symbols) -> Symbols:
        called_with.extend(np.ravel(np.asarray(argument, object)))
        fresh = symbols(call.width, total=False)
        calls.append(call)
        results.extend(fresh)
        return fresh.reshape(np.shape(argument))[()]

    states = layout.parts(z)
    with parameters.active():
        following = call_rule(
            definition,
            lambda point: hole(Call("gradient", dimension), point),
            states,
            t,
            arguments(parameters.given, ""),
            lambda p: hole(Call("mark", np.size(p)), p),
            lambda point: hole(Call("value", dimension), np.ravel(point))[0],
        )
    outputs = [*(entry for part in following for entry in part), *called_with]
    program = record(Layout.join(z, t, results), parameters.nodes, outputs, parameters.exact)
    rule = Rule(program, replace(layout, calls=tuple(calls)), tuple(parameters.values))
    return rule, find_circles(outputs[: len(z)], parameters.nodes)
