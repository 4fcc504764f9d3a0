"""Iterating a program at any precision. A value stays an exact rational for as long as it is short.

That is what gets the tent map from 0.3 right, and ten steps of 1/10 from 1: at any binary
precision the first collapses, and the second misses 0.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from flint import arb, ctx, fmpq

from dynsys.engine.arithmetic.balls import ONE, rational
from dynsys.engine.arithmetic.many_digits import OVERFLOW, Number
from dynsys.engine.arithmetic.wide import BITS, HIGH, LOW
from dynsys.engine.arithmetic.wide_arrays import Wide, pair
from dynsys.engine.kernels.precise_step import Step, lasting_balls, precise_step
from dynsys.engine.tracing.powers import with_shared_powers
from dynsys.engine.tracing.program import Program

Ties = Sequence[tuple[int, int, int]]  # an entry, the entry that it mirrors, and the sign
SHORT = 256  # bits that a rational may always have
SLICE = 50_000  # numbers that are recorded at once
SETTLING = 8  # steps after which to look at which entries are balls, and again at each power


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

    def __post_init__(self) -> None:
        given = [*map(rational, self.values), *(v for v in self.state if type(v) is fmpq)]
        self.longest = SHORT + 4 * max((value.height_bits() for value in given), default=0)
        self.last_bit = arb(2) ** -ctx.prec
        draw = random.Random(0).uniform
        self.shares = [arb(-self.push * draw(2, 4)) for _ in range(251)] if self.push else []
        self._steps: dict[Program, tuple[Step, frozenset[int]]] = {}
        self._balls = frozenset[int]()
        self._taken = 0
        self._next_look = SETTLING

    def _step(self, program: Program) -> Step:
        if self._taken >= self._next_look:
            self._next_look *= SETTLING
            balls = frozenset(k for k, value in enumerate(self.state) if type(value) is arb)
            if balls != self._balls:
                self._balls = balls
                self._steps.clear()
        if program not in self._steps:
            cheaper = with_shared_powers(program)
            balls = lasting_balls(cheaper, self._balls)
            self._steps[program] = precise_step(cheaper, self.values, balls), balls
        step, balls = self._steps[program]
        for entry in balls:  # another program may have left a rational there
            if type(self.state[entry]) is not arb:
                self.state[entry] = arb(self.state[entry])
        return step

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
        size = len(self.state)
        stride = max(1, SLICE // max(len(program.outputs), len(program.code) // 10))
        done = 0
        while done < steps:
            step = self._step(program)
            count = min(stride, steps - done, self._next_look - self._taken)
            rows = []
            is_lost = False
            for t in range(before + done + 1, before + done + count + 1):
                results = step(*self.state, fmpq(t))
                rows.append(self.state + results[size:])
                self.state = self._rounded(results[:size], t)
                if is_lost := _is_lost(self.state[:watched]):
                    break
            if record is not None:
                _write(rows, record[done : done + len(rows)])
            if is_lost:
                return done + len(rows) - 1
            done += count
            self._taken += count
            poll(count)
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


def _is_lost(state: list[Number]) -> bool:
    try:
        if math.isfinite(sum(map(float, state))):  # far quicker than comparing each
            return False
    except OverflowError:
        pass
    return not all(abs(value) < OVERFLOW for value in state)


def _write(rows: list[list[Number]], record: Wide) -> None:
    numbers = [value if type(value) is arb else arb(value) for row in rows for value in row]
    plain = np.fromiter(map(float, numbers), float, len(numbers))
    blocks = np.zeros(len(numbers))
    # A column stays in one block for long, and scaling is far quicker than finding the block.
    latest = [(0.0, ONE)] * len(rows[0])
    for k in np.flatnonzero(~((abs(plain) >= LOW) & (abs(plain) < HIGH))).tolist():
        block, scale = latest[k % len(latest)]
        mantissa = float(numbers[k] * scale)
        if not LOW <= abs(mantissa) < HIGH:
            mantissa, block = pair(numbers[k].mid())
            latest[k % len(latest)] = block, arb((1, -BITS * int(block)))
        plain[k] = mantissa
        blocks[k] = block
    record.mantissa[:] = plain.reshape(len(rows), -1)
    record.blocks[:] = blocks.reshape(len(rows), -1)
