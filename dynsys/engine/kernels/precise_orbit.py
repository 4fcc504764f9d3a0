"""Iterating a program at any precision. A value stays an exact rational for as long as it is short.

That is what gets the tent map from 0.3 right, and ten steps of 1/10 from 1: at any binary
precision the first collapses, and the second misses 0.
"""

import functools
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from types import CodeType
from typing import Any

import numpy as np
from flint import arb, ctx, fmpq

from dynsys.engine.arithmetic.balls import rational
from dynsys.engine.arithmetic.many_digits import OVERFLOW, PRECISE, Number, precisely
from dynsys.engine.arithmetic.wide import HIGH, LOW
from dynsys.engine.arithmetic.wide_arrays import Wide, pair
from dynsys.engine.tracing.program import Program

Ties = Sequence[tuple[int, int, int]]  # an entry, the entry that it mirrors, and the sign
SHORT = 256  # bits that a rational may always have
SLICE = 50_000  # numbers that are recorded at once
_INLINE = {"add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "neg": "-{0}"}


@functools.lru_cache(maxsize=16)
def _written_out(program: Program) -> CodeType:
    """Python's own operators are three times as fast as a call for each instruction."""
    first = program.first_result + program.setup
    lines = [
        f"    r{index} = " + _INLINE.get(name, name + "_({0}, {1})").format(f"r{a}", f"r{b}")
        for index, (name, a, b) in enumerate(program.code[program.setup :], first)
    ]
    layout = program.layout
    state = ", ".join(f"r{k}" for k in range(layout.size))
    header = f"def step({state}, t):\n    r{layout.t} = t"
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
            names |= {f"{name}_": function for name, function in PRECISE.items()}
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
        step = self._step(program)
        size = len(self.state)
        stride = max(1, SLICE // max(len(program.outputs), len(program.code) // 10))
        for first in range(0, steps, stride):
            rows = []
            is_lost = False
            for t in range(before + first + 1, before + min(first + stride, steps) + 1):
                results = step(*self.state, t=fmpq(t))
                rows.append(self.state + results[size:])
                self.state = self._rounded(results[:size], t)
                if is_lost := not all(abs(value) < OVERFLOW for value in self.state[:watched]):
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
            middle = value.mid()
            self.is_exact = False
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
