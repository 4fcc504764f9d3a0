"""An orbit that carries a frame of tangent vectors, and each one's stretch.

QR keeps the vectors apart. It costs more than the step itself, so it waits for as long as the
arithmetic has digits to spare.
"""

import functools
from fractions import Fraction

import numpy as np
from flint import arb

from dynsys.engine.arithmetic.balls import rational
from dynsys.engine.arithmetic.wide_arrays import Wide, pairs
from dynsys.engine.kernels.precise_orbit import PreciseOrbit
from dynsys.engine.kernels.wide_orbits import iterate
from dynsys.engine.tracing.layout import Layout, State
from dynsys.engine.tracing.powers import cheapened
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.symbols import Symbolic, Symbols
from dynsys.engine.tracing.tangents import carried, first_frame, orthonormalised
from dynsys.engine.tracing.trace import Trace
from dynsys.engine.tracing.tracer import trace
from dynsys.model.system import System

CHEAP_QR = 300  # entries × modes²; a smaller one costs less than a return to Python
LONGEST_WAIT = 64  # steps between QRs in float64's digits
SPARE_DIGITS = 6  # of those, which one QR may cancel


class FramePrograms:
    """The step with a frame and each mode's stretch as further states."""

    def __init__(self, traced: Trace, modes: int) -> None:
        self.traced = traced
        shapes = {"z": (traced.size,), "frame": (modes, traced.size), "stretches": (modes,)}
        self.layout = Layout(tuple(State(*pair) for pair in shapes.items()))

    def _derived(self, moves: bool, with_qr: bool) -> Program:
        def build(inputs: Symbols, parameters: Symbols) -> list[Symbolic]:
            z, frame, stretches = self.layout.parts(inputs)
            if moves:
                following = self.traced.step(z, inputs[self.layout.t], parameters).state
                frame = carried(following, z, frame)
                z = following
            units, lengths = orthonormalised(frame) if with_qr else (list(frame), 1)
            return [*z, *np.concatenate(units), *stretches * lengths]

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


def frame_programs(system: System, modes: int) -> FramePrograms:
    return system.derived(f"tangent {modes}", lambda: FramePrograms(trace(system), modes))


def fresh_frame(size: int, modes: int) -> list[Fraction]:
    return [Fraction(value) for value in [*first_frame(size, modes).flat, *np.ones(modes)]]


class WideFrame:
    """In the wide arithmetic, for a run of about `total` steps."""

    def __init__(self, system: System, modes: int, total: int) -> None:
        traced = trace(system)
        self.programs = frame_programs(system, modes)
        self.size = traced.size
        self.modes = modes
        self.total = total
        self.values = pairs(traced.values)
        self.fresh = pairs(fresh_frame(traced.size, modes))
        self.state = np.concatenate([pairs(system.state), self.fresh])
        self.wait = 2
        self._cheapened = functools.cache(cheapened)

    def restart(self, entries: list[int]) -> None:
        """Give these entries of the frame and the stretches their first values."""
        self.state[entries] = self.fresh[np.array(entries) - self.size]

    def advance(self, before: int, steps: int) -> int:
        """Returns how many steps left the orbit finite."""
        done = 0
        while done < steps and self.wait > 1 and self.size * self.modes**2 > CHEAP_QR:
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
            watched=self.size,
            repeats=1 if program is self.programs.only_qr else self.total // steps,
        )
        return int(done)

    @np.errstate(all="ignore")
    def _orthonormalise(self) -> float:
        """Returns the most digits that any vector lost to those before it."""
        entries = Wide(*self.state.T)
        vectors = self.state[self.size : -self.modes].reshape(self.modes, self.size, 2)
        sizes = Wide(vectors[..., 0], vectors[..., 1]).log10().max(axis=1)
        before = entries[-self.modes :].log10()
        self._iterate(self.programs.only_qr, 0, 1)
        return float(np.max(sizes - (entries[-self.modes :].log10() - before)))


class PreciseFrame:
    """The same at Arb's working precision, of which a step is taken to cancel at most 8 digits."""

    def __init__(self, system: System, modes: int, digits: int) -> None:
        traced = trace(system)
        self.programs = frame_programs(system, modes)
        self.size = traced.size
        self.wait = max(1, digits // 8 - 2)
        self.fresh = [arb(rational(value)) for value in fresh_frame(traced.size, modes)]
        self.orbit = PreciseOrbit(traced.values, [*map(rational, system.state), *self.fresh])

    @property
    def state(self) -> np.ndarray:
        return pairs(map(arb, self.orbit.state))

    def restart(self, entries: list[int]) -> None:
        for entry in entries:
            self.orbit.state[entry] = self.fresh[entry - self.size]

    def advance(self, before: int, steps: int) -> int:
        for first in range(0, steps, self.wait):
            count = min(self.wait, steps - first)
            done = self.orbit.advance(self.programs.without_qr, before + first, count, self.size)
            if done < count:
                return first + done
            self.orbit.advance(self.programs.only_qr, 0, 1, self.size)
        return steps
