"""Comparing a trace with the user's own functions, called on floats.

That is done around the start, along each run, and at the points of each cycle. It can refute a
trace, as of a rule with NumPy's random numbers or with memory of its own.
"""

import inspect
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from random import Random, getstate

import numpy as np
from flint import arb
from numpy.typing import ArrayLike

from dynsys.engine.arithmetic import draws
from dynsys.engine.arithmetic.balls import balls, points, precision
from dynsys.engine.arithmetic.operations import on_floats, on_floats_with_warnings
from dynsys.engine.arithmetic.wide_arrays import floats
from dynsys.engine.tracing.calling import OWN_DRAWS, call_loss, call_rule, plain_parameters
from dynsys.engine.tracing.layout import Layout
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.rows import Rows
from dynsys.engine.tracing.sampling import Counted, Stream
from dynsys.engine.tracing.trace import Trace
from dynsys.model.definitions import Definition
from dynsys.model.errors import InputError, is_library
from dynsys.model.parameters import LOSS
from dynsys.model.system import System

TOLERANCE = 1e-9
SAFE = 1e70  # a state beyond this, or below its reciprocal, may take floats out of their range
WORK = 300_000  # instructions that one comparison may spend on points after its first few


def around_start(system: System) -> np.ndarray:
    random = np.random.default_rng(0)
    start = floats(system.state)
    shape = (8, len(start))
    near = start * random.uniform(0.7, 1, shape) + random.uniform(0.01, 0.1, shape)
    sizes = np.array([1, 1, 1, -1, 1e-6, -1e-3, 30, 1e3])[:, None]
    return near * sizes


def check_around_start(system: System, traced: Trace) -> None:
    # Tracing has called the rule once, so one that seeds a generator leaves it as it is now.
    definitions = [d for d in (system.definition, system.loss) if isinstance(d, Definition)]
    before = list(map(_generators, definitions))
    check(system, traced, around_start(system), [1, 3, 2, 10, 100, 1000, 7, 100_003], strict=2)
    for definition, states in zip(definitions, before):
        if _generators(definition) != states:
            raise InputError(f"{definition.place} draws from np.random or random; {OWN_DRAWS}")


def _generators(definition: Definition) -> bytes:
    """Their states, which show a draw that is too small or too rare to show in a value."""
    kinds = (np.random.Generator, np.random.RandomState, Random)
    own = [value for value in _named_by(definition.function, set()) if isinstance(value, kinds)]
    # Unless its source names the shared ones, it is some other thread that moves them.
    shared = [np.random.get_state(), getstate()] if "rand" in definition.source else []
    return pickle.dumps([own, shared]) if own or shared else b""


def _named_by(function: Callable, seen: set[Callable]) -> Iterator[object]:
    """What a user's function names, with what its helpers do."""
    if not inspect.isfunction(function) or is_library(function.__code__.co_filename):
        return
    seen.add(function)
    with suppress(ValueError):  # a name of its closure is not yet set
        names = inspect.getclosurevars(function)
        for value in (*names.nonlocals.values(), *names.globals.values()):
            yield value
            if inspect.isfunction(value) and value not in seen:
                yield from _named_by(value, seen)


def most_points(traced: Trace) -> int:
    """How many of its states one call of `check` compares."""
    return max(4, WORK // (len(traced.program.code) + 50))


@np.errstate(all="ignore")
def check(
    system: System, traced: Trace, states: np.ndarray, times: Iterable[int], strict: int = 0
) -> None:
    """Raise an InputError unless step t agrees from each state.

    An error in the user's code counts only at the first `strict` points: elsewhere Python's own
    numbers may overflow, as 2**t does, where the rule has a value.
    """
    sizes = abs(np.where(states == 0, 1, states))
    usable = np.all((sizes < SAFE) & (sizes > 1 / SAFE), axis=1).tolist()
    chosen = [(state, int(t)) for state, t, use in zip(states, times, usable) if use]
    chosen = chosen[: most_points(traced)]
    program = traced.rule.program if traced.rule else traced.program
    of_loss = _any_loss(traced)
    seed = traced.sampling.seed_of(traced.values)
    parameters = plain_parameters(system)
    of_the_loss = plain_parameters(system, LOSS)
    steps: list[tuple[np.ndarray, np.ndarray]] = []
    losses: list[tuple[np.ndarray, np.ndarray]] = []
    for index, (state, t) in enumerate(chosen):
        try:
            steps.append(_plain_step(system, parameters, of_loss, state, t, seed))
            if isinstance(system.loss, Definition) and not traced.rows:
                x = state[: system.dimension]
                losses.append((x, np.array([call_loss(system.loss, x, of_the_loss)], float)))
        except InputError:
            if index < strict:
                raise
    _compare(system.definition, program, traced.values, steps)
    if isinstance(system.loss, Definition) and traced.loss:
        _compare(system.loss, traced.loss, traced.values, losses)
    if traced.rows:
        points = [state[: system.dimension] for state, _ in chosen]
        check_rows(system, traced.rows, traced.values, points, strict)


@np.errstate(all="ignore")
def check_rows(
    system: System,
    rows: Rows,
    values: Sequence[Fraction],
    points: Iterable[np.ndarray],
    strict: int = 2,
) -> None:
    """Likewise for the loss of a few rows at each x."""
    assert isinstance(system.loss, Definition)
    parameters = plain_parameters(system, LOSS)
    random = np.random.default_rng(0)
    cases = []
    for index, x in enumerate(points):
        for row in rows.data.table[random.integers(len(rows), size=4)]:
            try:
                value = call_loss(system.loss, x, parameters, rows.data.shaped(row))
            except InputError:
                if index < strict:
                    raise
            else:
                cases.append((np.append(x, row), np.array([value], float)))
    _compare(system.loss, rows.program, values, cases)


def _any_loss(traced: Trace) -> Callable[..., list] | None:
    """The rule is compared apart from its loss, so one row serves as well as all."""
    if traced.rows is None:
        return traced.loss.at(on_floats_with_warnings, traced.values) if traced.loss else None
    of_row = traced.rows.program.at(on_floats_with_warnings, traced.values)
    row = traced.rows.data.table[0]
    return lambda x: of_row([*x, *row])


def _plain_step(
    system: System,
    parameters: dict[str, object],
    of_loss: Callable[..., list] | None,
    state: np.ndarray,
    t: int,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The inputs of the rule's program, with what each call gave; and the outputs to expect."""
    results: list[np.ndarray] = []
    called_with: list[np.ndarray] = []

    def note(argument: ArrayLike, result: np.ndarray) -> np.ndarray:
        called_with.append(np.array(argument, float).ravel())
        results.append(np.array(result, float).ravel())
        return result

    def grad(point: np.ndarray) -> np.ndarray:
        assert of_loss is not None
        return note(
            point, np.reshape(of_loss(np.ravel(point).astype(float))[1:], np.shape(point))[()]
        )

    def value(point: np.ndarray) -> np.float64:
        assert of_loss is not None
        x = np.ravel(point).astype(float)
        return note(x, np.full(len(x), of_loss(x)[0]))[0]

    def draw(kind: str, index: int) -> float:
        at = draws.normal_at if kind == "normal" else draws.uniform_at
        return at(seed, t, Stream.RULE.number(index))

    own = Layout.of(system).parts(state)
    following = call_rule(
        system.definition, grad, own, t, parameters, lambda p: note(p, p), value, Counted(draw)
    )
    outputs = np.concatenate([*following, *called_with])
    if np.iscomplexobj(outputs):  # Python's root of a negative number, where NumPy's is NaN
        raise InputError(f"{system.definition.place} gives a complex number")
    return np.concatenate(Layout.join([state], np.array([t]), results)), outputs.astype(float)


def _compare(
    definition: Definition,
    program: Program,
    values: Sequence[Fraction],
    cases: list[tuple[np.ndarray, np.ndarray]],
) -> None:
    if any(len(inputs) != program.inputs for inputs, _ in cases):
        raise InputError(f"{definition.place} makes other calls on floats than on symbols")
    if not cases:
        return
    inputs, expected = map(np.array, zip(*cases))
    outputs = program.at(on_floats_with_warnings, values)(inputs.T)[: expected.shape[1]]
    found = np.column_stack([np.broadcast_to(column, len(inputs)) for column in outputs])
    differs = ~_agree(found, expected)
    for row in np.flatnonzero(differs.any(axis=1)):
        entries = np.flatnonzero(differs[row])
        if not _is_rounding(program, values, inputs[row], entries, expected[row, entries]):
            raise InputError(
                f"{definition.place} gives {expected[row, entries[0]]:.9g} on floats where its "
                f"trace gives {found[row, entries[0]]:.9g}; it must depend on its arguments alone, "
                "with no random numbers but those of dynsys.normal() and dynsys.uniform() and no "
                "memory of its own, and build arrays with np.stack"
            )


def _agree(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    neither_is_finite = ~np.isfinite(found) & ~np.isfinite(expected)
    return neither_is_finite | np.isclose(found, expected, rtol=TOLERANCE, atol=1e-290)


def _is_rounding(
    program: Program,
    values: Sequence[Fraction],
    inputs: np.ndarray,
    entries: np.ndarray,
    expected: np.ndarray,
) -> bool:
    """Whether cancellation, overflow or a tie at a jump accounts for each difference."""
    with precision(60):
        precise = np.array(program.at(points, values)(map(arb, inputs)), float)[entries]
    with precision(13):
        blurred = [arb(value, 1e-13 * abs(value)) for value in inputs]
        blurred[program.layout.t] = arb(inputs[program.layout.t])
        reach = program.at(balls, values)(blurred)
        within = [
            not reach[k].is_finite() or (reach[k] + arb(0, 1e-13 * abs(value))).contains(value)
            for k, value in zip(entries, np.nan_to_num(expected).tolist())
        ]
    are_numbers = np.isfinite(precise) & np.isfinite(expected)
    is_explained = _agree(precise, expected) | (are_numbers & within)
    return bool(is_explained.all()) or _overflows(program, values, inputs)


def _overflows(program: Program, values: Sequence[Fraction], inputs: np.ndarray) -> bool:
    seen = []

    def watching(name: str, a: float, b: float) -> np.ndarray:
        value = on_floats(name, a, b)
        seen.append(name not in ("const", "div", "log") and np.isinf(value) and np.isfinite(a + b))
        return value

    with np.errstate(all="ignore"):
        program.at(watching, values)(inputs)
    return any(seen)
