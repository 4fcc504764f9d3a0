"""Tracing a system: its rule and its loss are each called once, on symbols."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from dynsys.engine.arithmetic.draws import NUMBERS
from dynsys.engine.arithmetic.operations import on_floats
from dynsys.engine.arithmetic.wide_arrays import floats
from dynsys.engine.resources import require_room_to_trace, without_collection
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.calling import call_loss, call_rule, call_threshold
from dynsys.engine.tracing.circles import Circles, find_circles
from dynsys.engine.tracing.cross_check import around_start, check_around_start, check_rows
from dynsys.engine.tracing.definedness import may_lose_values
from dynsys.engine.tracing.derivatives import gradient
from dynsys.engine.tracing.expressions import Node, below, substituted
from dynsys.engine.tracing.layout import Call, Layout
from dynsys.engine.tracing.marking import with_found_mark
from dynsys.engine.tracing.program import Program, record
from dynsys.engine.tracing.rows import Rows
from dynsys.engine.tracing.rule import Rule, reached
from dynsys.engine.tracing.sampling import Batches, Counted, Sampling, Stream, feels_draws
from dynsys.engine.tracing.schedules import LATE
from dynsys.engine.tracing.symbols import Scalar, Symbolic, Symbols, on_concrete, symbols, wrapped
from dynsys.engine.tracing.trace import Trace
from dynsys.model.definitions import Definition, Variable
from dynsys.model.errors import NO_FROZEN_MAP, InputError, NotApplicable, blame
from dynsys.model.network import Network
from dynsys.model.parameters import LOSS, arguments
from dynsys.model.system import System
from dynsys.progress import stage

MAX_TRACED_STATES = 20_000
LARGEST_NETWORK, STAND_IN = 2000, 2  # a larger network's rule is traced on this many coordinates
# Instructions for all rows of data. Up to these the full loss is written out: where it only
# measures a run, where a step or a sweep needs it, and where nothing else would do.
FEW_ROWS, MANY_ROWS, MOST_ROWS = 3000, 100_000, 1_000_000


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
        settings = system.noise_settings
        counts = {"noise_seed", "batch_size"}.intersection(settings)
        for name, value in system.parameters.items():
            if name in counts:
                value = Fraction(value)
            elif value is None or variables[name].form not in ("number", "array"):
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
        self.settings = {name: self.slots.index(name) for name in settings if name in self.slots}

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
        raise NotApplicable(NO_FROZEN_MAP)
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
    slots = tuple(parameters.slots)
    loss = _loss(system, parameters) if system.is_optimizer else None
    rule, circles = _with_zero_products(system.definition, parameters, Layout.of(system))
    if silencing := _silencing(rule.program, parameters):
        quiet = replace(system.definition, is_quiet=True)
        rule, circles = _with_zero_products(quiet, parameters, Layout.of(system))
    sampling = Sampling(parameters.settings.get("noise_seed"))
    if loss is None:
        traced = Trace(rule.program, rule.layout, slots, rule.values, sampling=sampling)
    else:
        rule = _with_preconditioner(rule, system, parameters)
        traced = _with_loss(rule, loss, system, parameters, sampling)
    # At other values of those a deterministic step would be a noisy one.
    hidden = set() if traced.program.draws else parameters.settings.keys() - system.swept
    pinned = frozenset(parameters.pinned | silencing | hidden)
    traced = replace(traced, pinned=pinned, circles=circles, silencing=silencing)
    traced = replace(traced, in_starts=_in_starts(system))
    check_around_start(system, traced)
    return traced


def _loss(system: System, parameters: _Parameters) -> Program:
    """From x, and the entries of one row if there is data, to the loss and its gradient."""
    assert isinstance(system.loss, Definition)
    size = system.dimension
    data = system.data
    inputs = symbols(size + (data.table.shape[1] if data else 0))
    row = [data.shaped(inputs[size:])] if data else []
    with parameters.active():
        value = call_loss(system.loss, inputs[:size], arguments(parameters.given, LOSS), *row)
    loss = record(inputs, parameters.nodes, [value], parameters.exact)
    require_room_to_trace(len(loss.code), "a loss")

    def build(inputs: Symbols, parameters: Symbols) -> list[Symbolic]:
        (value,) = loss(inputs, parameters)
        return [value, *gradient(value, inputs[:size])]

    return loss.derive(build)


def traced_rows(system: System) -> tuple[Rows, tuple[Fraction, ...]]:
    """The rows of a loss that has data, and the values of their program's parameters."""

    def make() -> tuple[Rows, tuple[Fraction, ...]]:
        assert system.data is not None
        parameters = _Parameters(system, system.dimension)
        rows = Rows(_loss(system, parameters), system.data)
        check_rows(system, rows, parameters.values, around_start(system)[:, : system.dimension])
        return rows, tuple(parameters.values)

    return system.derived("rows", make)


def _with_loss(
    rule: Rule, loss: Program, system: System, parameters: _Parameters, sampling: Sampling
) -> Trace:
    slots = tuple(parameters.slots)
    if system.noise.size:
        sampling = replace(sampling, size=parameters.settings["noise"])
    if system.data is None:
        return Trace.of_optimizer(rule, loss, slots, sampling)
    assert isinstance(system.loss, Definition) and system.loss.data is not None
    parameters.pinned |= {LOSS + name for name in system.loss.data.made_from}
    rows = Rows(loss, system.data)
    slot = parameters.settings.get("batch_size") if "batch_size" in system.swept else None
    size = system.noise.batch_size if slot is None else int(parameters.values[slot])
    if size:
        if size * rows.cost > MOST_ROWS or size > NUMBERS // len(Stream):
            raise InputError(
                f"a batch of {size:,} rows is {size * rows.cost:,} operations, and at most "
                f"{MOST_ROWS:,} are traced; use a smaller batch_size"
            )
        sampling = replace(sampling, batches=Batches(rows, size, system.noise.replacement, slot))
    full = _full_loss(rows, system, parameters, is_stepped=not size)
    traced = Trace.of_optimizer(rule, full or rows.unknown(), slots, sampling)
    return replace(traced, rows=rows, has_full_loss=full is not None)


def _full_loss(
    rows: Rows, system: System, parameters: _Parameters, is_stepped: bool
) -> Program | None:
    """`is_stepped` says whether the rule takes its gradient, and not that of a batch."""
    work = len(rows) * rows.cost
    if work <= (MANY_ROWS if is_stepped else FEW_ROWS):
        return rows.written_out()
    program = rows.program
    used = program.upstream(program.outputs)
    read = {name for k, name in enumerate(parameters.slots, program.inputs) if k in used}
    is_fixed = is_stepped or read.isdisjoint(system.swept)
    if is_fixed and (quadratic := rows.as_one_quadratic(parameters.values)):
        parameters.pinned |= read
        return quadratic
    if work <= (MOST_ROWS if is_stepped else MANY_ROWS if system.swept else 0):
        return rows.written_out()
    if is_stepped:
        raise NotApplicable(
            f"a step over all {len(rows):,} rows is {work:,} operations, and at most {MOST_ROWS:,} "
            "are traced; give a batch_size, or give the loss with dynsys.torch_loss or jax_loss"
        )
    return None


def _silencing(step: Program, parameters: _Parameters) -> frozenset[str]:
    """If a rule's draws have no effect, the parameters that may see to that by being 0."""
    if not step.draws or feels_draws(step, floats(parameters.values)):
        return frozenset()
    zeros = {name for name, value in zip(parameters.slots, parameters.values) if not value}
    return frozenset(zeros - set(parameters.settings))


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


def _in_starts(system: System) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """A start that names an earlier state is made from that one's parameters too."""
    found: dict[str, tuple[str, ...]] = {}
    for state in system.definition.states:
        names = (each for name in state.made_from for each in found.get(name, (name,)))
        found[state.name] = tuple(dict.fromkeys(names))
    return tuple((state, names) for state, names in found.items() if names and system.is_optimizer)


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


def _with_zero_products(
    definition: Definition, parameters: _Parameters, layout: Layout
) -> tuple[Rule, Circles]:
    """Keeps 0·u where that is all that an optimizer's x reads of u, which may lose its value."""
    rule, _ = plain = _rule(definition, parameters, layout)
    if not rule.layout.calls or not may_lose_values(rule.program):
        return plain
    inputs, _, outputs = rule.graph()
    position = {node: k for k, node in enumerate(inputs.moving)}
    needed = reached(position, outputs, set(), layout.entries(0))
    if not (unread := set(range(layout.size)) - needed):
        return plain
    rule, _ = careful = _rule(definition, parameters, layout, unread)
    read = rule.program.upstream(rule.program.outputs[k] for k in needed)
    return plain if unread.isdisjoint(read) else careful


def _rule(
    definition: Definition, parameters: _Parameters, layout: Layout, partial: Container[int] = ()
) -> tuple[Rule, Circles]:
    """The entries at the positions in `partial` may stand for NaN."""
    dimension = layout.dimension
    z = wrapped(expressions.leaf(total=k not in partial) for k in range(layout.size))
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

    def draw(kind: str, index: int) -> Scalar:
        seed = Sampling(parameters.settings.get("noise_seed")).seed_in(parameters.nodes)
        return Scalar(expressions.apply(kind, Stream.RULE.source(seed, index), t.node), True)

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
            Counted(draw),
        )
    outputs = [*(entry for part in following for entry in part), *called_with]
    program = record(Layout.join(z, t, results), parameters.nodes, outputs, parameters.exact)
    rule = Rule(program, replace(layout, calls=tuple(calls)), tuple(parameters.values))
    return rule, find_circles(outputs[: len(z)], parameters.nodes)
