"""Iterating a program at any precision. A value stays an exact rational for as long as it is short.

That is what gets the tent map from 0.3 right, and ten steps of 1/10 from 1: at any binary
precision the first collapses, and the second misses 0.
"""

import functools
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from flint import arb, ctx, fmpq

from dynsys.engine.balls import BALLS, RATIONALS, points, rational
from dynsys.engine.numbers import Wide, pair
from dynsys.engine.operations import JUMPS, OPERATIONS
from dynsys.engine.program import Program
from dynsys.engine.wide import HIGH, LOW

Number: TypeAlias = Any  # an fmpq or an arb
Ties = Sequence[tuple[int, int, int]]  # an entry, the entry that it mirrors, and the sign
SHORT = 256  # bits that a rational may always have
SLICE = 50_000  # numbers that are recorded at once
_INLINE = {"add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "neg": "-{0}"}
_LARGEST = arb(2) ** 1024


def _middle(value: Number) -> arb:
    return (value if type(value) is arb else arb(value)).mid()


def _operation(name: str) -> Callable[[Any, Any], Number]:
    """A ball's radius is only its rounding error here, so every choice goes by its midpoint."""
    exact, enclosed = RATIONALS[name], BALLS[name]

    def compute(a: Any, b: Any) -> Number:
        if type(a) is fmpq and type(b) is fmpq and (known := exact(a, b)) is not None:
            return known
        if name in JUMPS:
            value = points(name, _middle(a), _middle(b))
            return value.fmpq() if abs(value) < _LARGEST else value
        value = enclosed(a if type(a) is arb else arb(a), b)
        if not value.is_finite():
            return points(name, _middle(a), _middle(b))
        return a if name == "div" and type(a) is fmpq and not a else value

    def keep(a: Any, b: Any) -> Number:
        return fmpq(0) if (a if type(a) is fmpq else a.mid()) == 0 else b

    def extreme(a: Any, b: Any) -> Number:
        if type(a) is fmpq and type(b) is fmpq:
            return exact(a, b)
        left, right = _middle(a), _middle(b)
        return a if left.is_nan() or (left < right if name == "min" else left > right) else b

    return {"keep": keep, "min": extreme, "max": extreme}.get(name, compute)


_OPERATIONS = {name: _operation(name) for name in OPERATIONS}


def precisely(name: str, a: Any, b: Any) -> Number:
    """The arithmetic."""
    return rational(a) if name == "const" else _OPERATIONS[name](a, b)


@functools.lru_cache(maxsize=16)
def _written_out(program: Program) -> Any:
    """Python's own operators are three times as fast as a call for each instruction."""
    first = program.first_result + program.setup
    lines = [
        f"    r{index} = " + _INLINE.get(name, name + "_({0}, {1})").format(f"r{a}", f"r{b}")
        for index, (name, a, b) in enumerate(program.code[program.setup :], first)
    ]
    header = f"def step({', '.join(f'r{k}' for k in range(program.inputs))}):"
    footer = f"    return [{', '.join(f'r{k}' for k in program.outputs)}]"
    return compile("\n".join([header, *lines, footer]), "<generated>", "exec")


@dataclass
class PreciseOrbit:
    """One orbit at Arb's working precision. It must be advanced at the precision it was made in.

    With a `push` of 1 or −1, each entry that is not exact is moved after every step by about its
    own rounding error, toward 0 or away from it.
    """

    values: Sequence[Fraction]
    state: list[Number]
    push: int = 0
    ties: Ties = ()
    is_exact: bool = True  # whether no entry has been rounded yet
    _steps: dict[int, Callable[..., list[Number]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        given = [*map(rational, self.values), *(v for v in self.state if type(v) is fmpq)]
        self.longest = SHORT + 4 * max((value.height_bits() for value in given), default=0)
        self.last_bit = arb(2) ** -ctx.prec
        draw = random.Random(0).uniform
        self.shares = [arb(-self.push * draw(2, 4)) for _ in range(251)]

    def _step(self, program: Program) -> Callable[..., list[Number]]:
        if id(program) not in self._steps:
            fixed = program.prepared(precisely, map(rational, self.values))
            names: dict[str, Any] = {f"r{k}": v for k, v in enumerate(fixed, program.inputs)}
            names |= {f"{name}_": function for name, function in _OPERATIONS.items()}
            exec(_written_out(program), names)
            self._steps[id(program)] = names["step"]
        return self._steps[id(program)]

    def advance(
        self,
        program: Program,
        before: int,
        steps: int,
        watched: int,
        record: Wide | None = None,
        poll: Callable[[int], None] = lambda steps: None,
    ) -> int:
        """As `iterate` does for the wide arithmetic."""
        step, size = self._step(program), len(self.state)
        stride = max(1, SLICE // max(len(program.outputs), len(program.code) // 10))
        for first in range(0, steps, stride):
            rows, is_lost = [], False
            for t in range(before + first + 1, before + min(first + stride, steps) + 1):
                results = step(*self.state, fmpq(t))
                rows.append(self.state + results[size:])
                self.state = self._rounded(results[:size], t)
                if is_lost := not all(abs(value) < _LARGEST for value in self.state[:watched]):
                    break
            if record is not None:
                _write(rows, record[first : first + len(rows)])
            if is_lost:
                return first + len(rows) - 1
            poll(len(rows))
        return steps

    def _rounded(self, state: list[Number], t: int) -> list[Number]:
        for k, value in enumerate(state):
            if type(value) is fmpq:
                if value.height_bits() <= self.longest:
                    continue
                value = arb(value)
            middle, self.is_exact = value.mid(), False
            if self.push:
                error = middle * self.last_bit + value.rad() * middle.sgn()
                error = error if error != 0 else value.rad()
                middle = (middle + error * self.shares[(t * (k + 1) + 97 * k) % 251]).mid()
            state[k] = middle
        for entry, leader, sign in self.ties:
            state[entry] = sign * state[leader]
        return state


def _write(rows: list[list[Number]], record: Wide) -> None:
    numbers = [value if type(value) is arb else arb(value) for row in rows for value in row]
    plain = np.fromiter(map(float, numbers), float, len(numbers))
    blocks = np.zeros(len(numbers))
    for k in np.flatnonzero(~((abs(plain) >= LOW) & (abs(plain) < HIGH))).tolist():
        plain[k], blocks[k] = pair(numbers[k].mid())
    record.mantissa[:] = plain.reshape(len(rows), -1)
    record.blocks[:] = blocks.reshape(len(rows), -1)
