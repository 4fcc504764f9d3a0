"""Tracing a system's rule, once, and checking the graph against a call on floats."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import casadi as ca
import numpy as np

from dynsys.engine.batches import batched
from dynsys.engine.calling import call_loss, call_rule, plain_parameters
from dynsys.engine.graph import Trace
from dynsys.engine.numbers import floats
from dynsys.engine.program import record
from dynsys.engine.symbols import LITERAL, Scalar, jacobian, on_concrete, symbols
from dynsys.model.definitions import Definition
from dynsys.model.errors import InputError, NotApplicable
from dynsys.model.network import Network
from dynsys.model.system import LOSS, System, arguments

MAX_TRACED_STATES = 20_000


@dataclass
class _Parameters:
    """A system's parameters as symbols. Python control flow on one of them pins its value."""

    system: System
    names: Sequence[str]
    given: dict[str, Any] = field(default_factory=dict)
    symbols: list[Scalar] = field(default_factory=list)
    slots: list[str] = field(default_factory=list)
    values: list[Fraction] = field(default_factory=list)
    pinned: set[str] = field(default_factory=set)
    exact: bool = True

    def __post_init__(self) -> None:
        variables = self.system.variables
        for name in self.names:
            value = self.given[name] = self.system.parameters[name]
            if value is not None and variables[name].form in ("number", "array"):
                fresh = symbols(np.size(value), f"{name}/")
                self.given[name] = fresh.reshape(np.shape(value)) if np.ndim(value) else fresh[0]
                self.symbols += list(fresh)
                self.slots += [name] * len(fresh)
                self.values += list(np.ravel(value))

    def concrete(self, scalar: Scalar, rounds: bool) -> float | None:
        names = [symbol.name() for symbol in ca.symvar(scalar.sx)]
        used = {name.rpartition("/")[0] for name in names if not name.startswith(LITERAL)}
        if not used <= set(self.slots):
            return None
        self.pinned |= used
        self.exact &= not rounds
        return float(
            batched(symbols(1), self.symbols, self.values, [scalar])(np.zeros((1, 1)))[0, 0]
        )

    @contextmanager
    def active(self) -> Iterator[None]:
        token = on_concrete.set(self.concrete)
        try:
            yield
        finally:
            on_concrete.reset(token)

    def trace(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Trace:
        program = record(inputs, self.symbols, outputs, self.exact)
        return Trace(program, tuple(self.slots), tuple(self.values), frozenset(self.pinned))


def trace(system: System) -> Trace:
    """The system's graph: (state..., t) → the next state, then p for each coordinate."""
    return system.derived("trace", lambda: _trace(system))


def probe(system: System) -> Trace:
    """The rule on the loss hx²/2, with the preconditioner's mark returning a free symbol p.

    Inputs: each state, h, p, the same again for a second coordinate if the loss has one, and t.
    Outputs: the first coordinate's next states, then what was marked, if anything was.
    """
    return system.derived("probe", lambda: _probe(system))


def _split(system: System, z: Any) -> list[Any]:
    return (
        [part.copy() for part in z.reshape(len(system.start), -1)]
        if system.is_optimizer
        else list(z)
    )


def _trace(system: System) -> Trace:
    if isinstance(system.loss, Network):
        raise NotApplicable("a PyTorch model is not traced, so only its run can be followed")
    size, dimension = len(system.state), system.dimension
    if size > MAX_TRACED_STATES:
        raise InputError(
            f"the state has {size:,} entries and at most {MAX_TRACED_STATES:,} are traced; "
            "give a larger loss as a PyTorch model, with dynsys.torch_loss"
        )
    parameters = _Parameters(system, list(system.parameters))
    z, t = symbols(size), symbols(1, "t")[0]
    marks: list[Any] = []
    loss = None

    def gradient(point: Any) -> Any:
        assert loss is not None
        if np.size(point) != dimension:
            raise InputError(f"grad takes a point with {dimension} coordinates")
        return loss(np.ravel(point), parameters.symbols)[1:].reshape(np.shape(point))[()]

    def mark(p: Any) -> Any:
        marks.append(np.array(p, object))
        return p

    with parameters.active():
        if system.loss is not None:
            x = symbols(dimension)
            value = call_loss(system.loss, x, arguments(parameters.given, LOSS))
            loss = record(x, parameters.symbols, [value, *jacobian([value], x)[0]])
        own = arguments(parameters.given, "")
        following = call_rule(system.definition, gradient, _split(system, z), t, own, mark)
    p = marks[0] if marks and marks[0].size in (1, dimension) else 1
    divisors = np.broadcast_to(np.ravel(p), dimension if loss else 0)
    traced = parameters.trace([*z, t], [*(e for part in following for e in part), *divisors])
    if loss is not None:
        exact = traced.program.exact and loss.exact
        traced = replace(
            traced, program=replace(traced.program, exact=exact), loss=replace(loss, exact=exact)
        )
    _check(system, traced)
    return traced


def _probe(system: System) -> Trace:
    parameters = _Parameters(system, list(system.definition.parameters))
    count = len(system.start)
    inputs = symbols(min(system.dimension, 2) * (count + 2)).reshape(-1, count + 2)
    *states, h, p = (part.copy() for part in inputs.T)
    t = symbols(1, "t")[0]
    marks: list[Any] = []

    def mark(value: Any) -> Any:
        marks.append(np.ravel(value)[0])
        return p.copy().reshape(np.shape(value)) if np.size(value) == len(p) else p[0]

    try:
        with parameters.active():
            following = call_rule(
                system.definition, lambda x: h * x, states, t, parameters.given, mark
            )
    except InputError as error:
        raise NotApplicable("the rule does not treat each coordinate alike") from error
    if len(set(parameters.trace([*inputs.flat, t], marks).program.outputs)) > 1:
        raise NotApplicable("the rule marks several different preconditioners")
    return parameters.trace([*inputs.flat, t], [part[0] for part in following] + marks[:1])


def _check(system: System, traced: Trace) -> None:
    """Refuse a graph that disagrees with the rule itself, as one with randomness does."""
    random = np.random.default_rng(0)
    start = floats(system.state)
    z, parameters = symbols(traced.size + 1), symbols(len(traced.values))
    graph = batched(z, parameters, traced.values, traced.step(z[:-1], z[-1], parameters)[0])
    x = z[: system.dimension]
    of_loss = (
        batched(x, parameters, traced.values, traced.loss(x, parameters)) if traced.loss else None
    )

    def gradient(point: Any) -> Any:
        assert of_loss is not None
        return of_loss(np.reshape(point, (1, -1)))[0, 1:].reshape(np.shape(point))

    def compare(definition: Definition, plain: Any, from_graph: Any, scale: float) -> None:
        both = np.isfinite(plain) & np.isfinite(from_graph)
        if not np.allclose(np.asarray(plain)[both], from_graph[both], rtol=1e-6, atol=1e-9 * scale):
            raise InputError(
                f"{definition.place} gives other values on floats than its trace does; it must "
                "depend on its arguments alone, with no random numbers and no memory of its own"
            )

    for t in (1, 3):
        point = start * random.uniform(0.7, 1, len(start)) + random.uniform(0.01, 0.1, len(start))
        states = _split(system, point)
        if of_loss and isinstance(system.loss, Definition):
            value = call_loss(system.loss, states[0], plain_parameters(system, LOSS))
            compare(system.loss, np.array([value], float), of_loss(states[0][None])[0, :1], 1)
        plain = call_rule(
            system.definition, gradient, states, t, plain_parameters(system), lambda p: p
        )
        from_graph = graph(np.array([[*point, t]]))[0]
        compare(
            system.definition, np.concatenate(plain).astype(float), from_graph, abs(point).max()
        )
