"""One step of a map and its Jacobian, on Arb's numbers at the working precision."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from flint import arb, arb_mat, ctx

from dynsys.engine.arithmetic.balls import BALLS, ball, balls
from dynsys.engine.arithmetic.enclosures import Enclosure, as_ball, enclosures
from dynsys.engine.arithmetic.float_balls import FloatBalls
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.trace import Trace

LARGEST_SMALL = 12  # with more entries than this, a state's matrices are first tried in float64

Evaluate = Callable[[Sequence[arb]], list[arb]]
Binder = Callable[[Program, Sequence[Fraction]], Evaluate]


def are_finite(values: Sequence[arb]) -> bool:
    return all(map(arb.is_finite, values))


def on_balls(program: Program, values: Sequence[Fraction]) -> Evaluate:
    """`program.at(balls, values)`. Looking each operation up beforehand halves the time."""
    fixed = program.prepared(balls, map(ball, values))
    body = [(BALLS[name], a, b) for name, a, b in program.code[program.setup :]]

    def evaluate(inputs: Sequence[arb]) -> list[arb]:
        registers = [*inputs, *fixed]
        for operation, a, b in body:
            registers.append(operation(registers[a], registers[b]))
        return [registers[index] for index in program.outputs]

    return evaluate


def enclosing(program: Program, values: Sequence[Fraction]) -> Evaluate:
    """A program on balls. An output is NaN if it may have no value in them, or a jump."""
    quick = on_balls(program, values)
    careful = functools.cache(lambda: program.at(enclosures, values))

    def evaluate(inputs: Sequence[arb]) -> list[arb]:
        results = quick(inputs)
        if are_finite(results):
            return results
        # A branch that is not taken may have a pole, as a clip by norm has at 0.
        return list(map(as_ball, careful()(map(Enclosure.of, inputs))))

    return evaluate


class Jacobian(NamedTuple):
    """Most entries of a large one are the same few constants, so each value is held once."""

    values: list[arb]
    places: np.ndarray  # of each entry, among the values

    def in_arb(self) -> arb_mat:
        entries = list(map(self.values.__getitem__, self.places.ravel().tolist()))
        return arb_mat(*self.places.shape, entries)

    def in_floats(self, units: np.ndarray) -> np.ndarray:
        """Rounded, for a state whose entries are measured in these units."""
        return np.array(list(map(float, self.values)))[self.places] * (units / units[:, None])

    def in_float_balls(self) -> FloatBalls:
        return FloatBalls.around(self.values).gathered(self.places)


class Step:
    """An autonomous map, in the arithmetic of a `Binder`."""

    def __init__(self, traced: Trace, binder: Binder) -> None:
        self.traced = traced
        self._binder = binder
        self.image = binder(next_state(traced), traced.values)
        program, self._places = _with_distinct_slopes(traced)
        self._linearised = binder(program, traced.values)

    def linearised(self, state: Sequence[arb]) -> tuple[list[arb], Jacobian]:
        results = self._linearised(state)
        return results[: len(state)], Jacobian(results[len(state) :], self._places)

    @functools.cached_property
    def curvature(self) -> Evaluate:
        return self._binder(self.traced.curvature, self.traced.values)


def step_of(traced: Trace, binder: Binder = enclosing) -> Step:
    """Its constants are prepared once for each precision, since a census has many cycles."""
    return _step_of(traced, binder, ctx.prec)


@functools.lru_cache(maxsize=8)
def _step_of(traced: Trace, binder: Binder, _bits: int) -> Step:
    return Step(traced, binder)


@functools.lru_cache(maxsize=2)
def next_state(traced: Trace) -> Program:
    """An autonomous map's program from the state alone, and without p."""
    return traced.program.derive(lambda z, values: traced.step(z, 0, values).state, traced.size)


@functools.lru_cache(maxsize=2)
def _with_distinct_slopes(traced: Trace) -> tuple[Program, np.ndarray]:
    program = traced.linearised
    size = traced.size
    distinct, places = np.unique(program.outputs[size:], return_inverse=True)
    outputs = (*program.outputs[:size], *distinct.tolist())
    return replace(program, outputs=outputs), places.reshape(size, size)
