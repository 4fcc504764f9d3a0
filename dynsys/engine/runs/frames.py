"""An orbit that carries frames of tangent vectors, and each mode's stretch.

QR keeps the vectors apart. It costs more than the step itself, so it waits for as long as the
arithmetic has digits to spare.
"""

import copy
import functools
from fractions import Fraction
from typing import Self

import numpy as np
from flint import arb

from dynsys.engine.arithmetic.balls import rational
from dynsys.engine.arithmetic.many_digits import Number
from dynsys.engine.arithmetic.wide import BITS
from dynsys.engine.arithmetic.wide_arrays import Wide, pairs
from dynsys.engine.kernels.precise_orbit import PreciseOrbit
from dynsys.engine.kernels.wide_orbits import iterate
from dynsys.engine.tracing.layout import Layout, State
from dynsys.engine.tracing.powers import cheapened
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.symbols import Symbolic, Symbols
from dynsys.engine.tracing.tangents import FLOAT_DIGITS, Frames, carried
from dynsys.engine.tracing.trace import Trace

CHEAP_QR = 300  # entries × modes²; a smaller one costs less than a return to Python
LONGEST_WAIT = 64  # steps between QRs in float64's digits
SPARE_DIGITS = 6  # of those, which one QR may cancel


class FramePrograms:
    """The step with frames and each mode's stretch as further states, for so many digits."""

    def __init__(self, traced: Trace, frames: Frames, digits: int = FLOAT_DIGITS) -> None:
        self.traced = traced
        self.frames = frames
        self.digits = digits
        shapes = {"z": (traced.size,), "vectors": frames.first.shape}
        shapes["stretches"] = (len(frames.modes),)
        self.layout = Layout(tuple(State(*pair) for pair in shapes.items()))
        self.vectors = self.layout.columns("vectors")
        self.stretches = self.layout.columns("stretches")

    def _derived(self, moves: bool, with_qr: bool) -> Program:
        def build(inputs: Symbols, parameters: Symbols) -> list[Symbolic]:
            z, vectors, stretches = self.layout.parts(inputs)
            t = inputs[self.layout.t]
            following = self.traced.step(z, t, parameters).state if moves else z
            if not with_qr:
                return [*following, *carried(following, z, vectors).flat, *stretches]
            if moves:
                units, lengths = self.frames.stepped(following, z, vectors, self.digits)
            else:
                units, lengths = self.frames.orthonormalised(vectors, self.digits)
            return [*following, *units.flat, *stretches * lengths]

        return self.traced.program.derive(build, self.layout.inputs)

    @functools.cached_property
    def with_qr(self) -> Program:
        return self._derived(moves=True, with_qr=True)

    @functools.cached_property
    def without_qr(self) -> Program:
        return self._derived(moves=True, with_qr=False)

    @functools.cached_property
    def only_qr(self) -> Program:
        return self._derived(moves=False, with_qr=True)

    def start(self, state: list[Fraction]) -> list[Fraction]:
        return [*state, *map(Fraction, [*self.frames.first.flat, *[1] * len(self.frames.modes)])]

    def entries_of(self, mode: int) -> list[int]:
        """Of its vector."""
        row, group = self.frames.modes[mode]
        return [self.vectors.start + row * self.traced.size + entry for entry in group]


class WideFrame:
    """In the wide arithmetic, for a run of about `total` steps."""

    def __init__(self, programs: FramePrograms, start: list[Fraction], total: int) -> None:
        frames = programs.frames
        self.programs = programs
        self.total = total
        self.values = pairs(programs.traced.values)
        self.state = pairs(start)
        self.wait = 2
        sizes = [len(group) * count**2 for group, count in zip(frames.groups, frames.counts)]
        self._may_wait = sum(sizes) > CHEAP_QR
        self._modes = [(row, np.array(group)) for row, group in frames.modes]
        self._cheapened = functools.cache(cheapened)

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.state = self.state.copy()
        return twin

    def numbers(self) -> list[Number]:
        """The state, to go on from at Arb's working precision."""
        return [arb(m) * arb(2) ** (BITS * int(k)) for m, k in self.state.tolist()]

    def wide(self, entries: slice) -> np.ndarray:
        return self.state[entries]

    def put(self, entries: list[int], values: list[Number]) -> None:
        self.state[entries] = pairs(map(arb, values))

    def advance(self, before: int, steps: int) -> int:
        """Returns how many steps left the orbit finite."""
        done = 0
        while done < steps and self.wait > 1 and self._may_wait:
            count = min(self.wait, steps - done)
            earlier = self.state.copy()
            if (taken := self._iterate(self.programs.without_qr, before + done, count)) < count:
                return done + taken
            cancelled = self._orthonormalise()
            if cancelled <= SPARE_DIGITS:
                done += count
                self.wait = min(
                    self.wait * (2 if cancelled < SPARE_DIGITS / 3 else 1), LONGEST_WAIT
                )
            else:
                self.state = earlier
                self.wait = count // 2
        self.wait = max(self.wait, 2)
        if done < steps:
            done += self._iterate(self.programs.with_qr, before + done, steps - done)
        return done

    def _iterate(self, program: Program, before: int, steps: int) -> int:
        (done,) = iterate(
            self._cheapened(program),
            self.values,
            self.state[None],
            before,
            steps,
            watched=self.programs.traced.size,
            repeats=self.total // max(steps, LONGEST_WAIT),
        )
        return int(done)

    @np.errstate(all="ignore")
    def _orthonormalise(self) -> float:
        """Returns the most digits that any vector lost to those before it."""
        programs = self.programs
        entries = Wide(*self.state.T)
        vectors = entries[programs.vectors].log10().reshape(programs.frames.first.shape)
        sizes = np.array([vectors[row, group].max() for row, group in self._modes])
        before = entries[programs.stretches].log10()
        self._iterate(programs.only_qr, 0, 1)
        cancelled = sizes - (entries[programs.stretches].log10() - before)
        return float(np.max(cancelled, where=sizes != -np.inf, initial=0))


class PreciseFrame:
    """The same at Arb's working precision. It takes a QR after every `wait` steps."""

    def __init__(self, programs: FramePrograms, start: list[Number], wait: int = 1) -> None:
        self.programs = programs
        self.wait = wait
        numbers = [rational(value) if isinstance(value, Fraction) else value for value in start]
        size = programs.traced.size
        self.orbit = PreciseOrbit(
            programs.traced.values, [*numbers[:size], *map(arb, numbers[size:])]
        )

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.orbit = copy.copy(self.orbit)
        twin.orbit.state = self.numbers()
        return twin

    def numbers(self) -> list[Number]:
        return list(self.orbit.state)

    def wide(self, entries: slice) -> np.ndarray:
        return pairs(map(arb, self.orbit.state[entries]))

    def put(self, entries: list[int], values: list[Number]) -> None:
        for entry, value in zip(entries, values):
            self.orbit.state[entry] = arb(value)

    def advance(self, before: int, steps: int) -> int:
        size = self.programs.traced.size
        if self.wait == 1:
            return self.orbit.advance(self.programs.with_qr, before, steps, size)
        for first in range(0, steps, self.wait):
            count = min(self.wait, steps - first)
            done = self.orbit.advance(self.programs.without_qr, before + first, count, size)
            if done < count:
                return first + done
            self.orbit.advance(self.programs.only_qr, 0, 1, size)
        return steps
