"""Many orbits at once, in float64 blocks.

They give the wide arithmetic's results at a fraction of its cost. `rescaling` keeps each orbit
inside float64's range. An orbit for which it cannot goes on in the wide arithmetic, from its last
checkpoint.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dynsys.engine.arithmetic import wide
from dynsys.engine.arithmetic.lanes import Lanes, at_most, where
from dynsys.engine.arithmetic.operations import COMPARISONS, JUMPS
from dynsys.engine.arithmetic.wide_arrays import narrow
from dynsys.engine.kernels import jit
from dynsys.engine.kernels.blocks import FLOAT_BLOCK
from dynsys.engine.kernels.columns import Columns, in_columns
from dynsys.engine.kernels.machine import machine_for
from dynsys.engine.kernels.rescaling import LANES, Ledger, Rescaling, Roles, Sets, no_lanes
from dynsys.engine.kernels.statements import (
    Doubles,
    Function,
    Indices,
    Variable,
    each,
    repeatedly,
    when,
    whole,
)
from dynsys.engine.kernels.wide_orbits import iterate
from dynsys.engine.tracing.program import Program

ROUND = 16  # steps between looks at the range
CHECKPOINT = 16 * ROUND
SLICE = 4_000_000_000  # instructions between returns to Python
HIGHEST, HIGHEST_IF_LINEAR = 400, 960  # exponents of a state from which no step overflows
DEEPEST = 2.0**40  # blocks; a shift must stay a whole float
_NO_FASTER = JUMPS | {"add", "sub", "neg", "abs", "min", "max", "keep"}
Entries = Sequence[Sequence[int]]


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A program to iterate over many orbits, and the roles of its state's entries.

    Attributes:
        program: Its parameters are each orbit's own, and then the shared.
        shared: Their wide values.
        degrees: For each of the map's own entries, which come first, the power of x that it
            shrinks as. A wrong one costs speed, and nothing else.
        positions: How many of those say where the orbit is.
        groups: The entries that may shrink together in a dip.
        rays: Entries in which the program is linear.
        tangent: Where a tangent vector begins, if there is one. Its parts are rays.
    """

    program: Program
    shared: np.ndarray
    degrees: Sequence[int]
    positions: int
    groups: Entries
    rays: Entries = ()
    tangent: int | None = None

    def advance(
        self,
        states: np.ndarray,
        own: np.ndarray,
        before: int,
        steps: int,
        repeats: int,
        poll: Callable[[int], None],
    ) -> np.ndarray:
        """As `iterate`, but returns whether each orbit is still finite.

        `repeats` says how many times this much work to expect. `poll` is told of the steps taken.
        """
        count = len(states)
        alive = np.ones(count, bool)
        stride = max(ROUND, SLICE // ((len(self.program.code) + 1) * max(count, LANES)))
        is_unusual = (abs(own[..., 1]) > 1).any(axis=1) | (abs(self.shared[:, 1]) > 1).any()
        for first in range(before, before + steps if count else 0, stride):
            length = min(stride, before + steps - first)
            expected = math.ceil(count / LANES) * steps * repeats
            reached = self._in_floats(states, own, alive & ~is_unusual, first, length, expected)
            behind = np.flatnonzero(alive & (reached < length))
            for start in sorted(set(reached[behind].tolist())):
                chosen = behind[reached[behind] == start]
                part = states[chosen]
                done = iterate(
                    self.program,
                    self.shared,
                    part,
                    first + start,
                    length - start,
                    own=own[chosen],
                    watched=len(self.degrees),
                    poll=lambda _: poll(0),
                )
                states[chosen] = part
                alive[chosen] = done == length - start
            poll(length)
        return alive

    def _in_floats(
        self,
        states: np.ndarray,
        own: np.ndarray,
        is_tried: np.ndarray,
        before: int,
        steps: int,
        expected: int,
    ) -> np.ndarray:
        """Returns how many steps each orbit has taken."""
        count, size, _ = states.shape
        blocks = math.ceil(count / LANES)
        machine = machine_for(self.program, size, own.shape[1])
        reached = np.full(blocks * LANES, -1.0)
        reached[:count][is_tried] = 0
        with in_columns(states) as ordered:
            jit.kept(_run_blocks)(
                machine.step(FLOAT_BLOCK, blocks * steps, expected),
                machine.rows(FLOAT_BLOCK),
                machine.shared(FLOAT_BLOCK, self.shared),
                machine.assembly.table,
                jit.aligned(len(Ledger._fields) * size * LANES),
                ordered,
                np.asfortranarray(narrow(own)).T,
                reached,
                count,
                size,
                own.shape[1],
                before,
                steps,
                *self._roles,
            )
        return np.maximum(reached[:count], 0).astype(int)

    @functools.cached_property
    def _roles(self) -> tuple[np.ndarray | int, ...]:
        """As `Roles` lists them."""
        size = self.program.layout.size
        own = len(self.degrees)
        leaders = np.arange(size, dtype=np.int32)
        if self.tangent is not None:
            leaders[self.tangent : self.tangent + own] = range(own)
        degrees = np.array([*self.degrees, *[1] * (size - own)], float)[leaders]
        tallies = sorted(set(range(size)).difference(*self.groups, *self.rays))
        sets = map(_table, (self.groups, self.rays, [tallies]))
        highest = HIGHEST_IF_LINEAR if _grows_linearly(self.program, own) else HIGHEST
        return (*sets, degrees, leaders, self.positions, highest)


def _table(sets: Entries) -> np.ndarray:
    """As `Sets` reads it."""
    starts = itertools.accumulate(map(len, sets), initial=len(sets) + 2)
    return np.array([len(sets), *starts, *itertools.chain(*sets)], np.int32)


def _grows_linearly(program: Program, own: int) -> bool:
    """Whether no value of a step grows faster than the first `own` entries do."""
    grows = [True] * own + [False] * (program.first_result - own)
    for name, a, b in program.code:
        is_linear = (
            name in _NO_FASTER
            or (name == "mul" and not (grows[a] and grows[b]))
            or (name == "div" and not grows[b])
        )
        if (grows[a] or grows[b]) and not is_linear:
            return False
        grows.append((grows[a] or grows[b]) and name not in COMPARISONS)
    return True


def _run_blocks(
    step: Function,
    rows: Doubles,
    shared: Doubles,
    table: Indices,
    room: Doubles,
    states: Doubles,
    own: Doubles,
    reached: Doubles,
    count: Lanes,
    size: Lanes,
    parameters: Lanes,
    before: Lanes,
    steps: Lanes,
    groups: Indices,
    rays: Indices,
    tallies: Indices,
    degrees: Doubles,
    leaders: Indices,
    positions: Lanes,
    highest: Lanes,
) -> None:
    """Advance the wide `states` whose `reached` is 0, and put there how far each has come."""
    z = rows.rows(LANES)
    ledger = Ledger(*((room + k * LANES * size).rows(LANES) for k in range(len(Ledger._fields))))
    roles = Roles(Sets(groups), Sets(rays), Sets(tallies), degrees, leaders, positions, highest)
    with each(0, count, LANES) as first:
        progress = (reached + first).rows(LANES)
        failed = Variable(progress[0] < 0.0)
        of_states = Columns(states, count, first)
        with each(0, size) as j:
            of_states.read(j, z, j)
            of_states.read(size + j, ledger.shift, j)
        with each(0, parameters) as j:
            Columns(own, count, first).read(j, z, size + j)
        _from_wide(z, ledger, roles, size, failed)
        step(rows, shared, table, before, 0)
        rescaling = Rescaling(z, ledger, roles, failed)
        done = Variable(whole(0))
        is_due = Variable(~no_lanes().value)

        def test() -> None:
            rescaling.test(size, lambda: step(rows, shared, table, before + done.value, 1))

        rescaling.fail_the_lost()
        with repeatedly() as stretches:
            stretches.go_on_if(~failed.value & (done.value < steps))
            with when(is_due.value):
                rescaling.rescale()
                test()
            with repeatedly() as rounds:
                length = at_most(steps - done.value, ROUND)
                step(rows, shared, table, before + done.value, length)
                done.value += length
                is_due.value = rescaling.needs_rescaling()
                is_checkpoint = (done.value % CHECKPOINT).equals(0) | done.value.equals(steps)
                rounds.go_on_if(~(is_due.value.any() | is_checkpoint))
            test()
            rescaling.fail_the_lost()
            with when(is_checkpoint):
                progress[0] = where(failed.value, progress[0], done.value.as_float())
                with each(0, size) as j:
                    ledger.saved[j] = where(failed.value, ledger.saved[j], z[j])
                    shift = where(failed.value, ledger.saved_shift[j], ledger.shift[j])
                    ledger.saved_shift[j] = shift
        with each(0, size) as j:
            mantissas, blocks = wide.from_scaled(ledger.saved[j], ledger.saved_shift[j])
            of_states.write(j, mantissas, progress[0] > 0.0)
            of_states.write(size + j, blocks, progress[0] > 0.0)


def _from_wide(z: Doubles, ledger: Ledger, roles: Roles, size: Lanes, failed: Variable) -> None:
    """Turn the mantissas in z and the blocks in the shifts into the block's own form."""
    with each(0, size) as j:
        failed.value |= abs(ledger.shift[j]) > DEEPEST
        ledger.level[j] = ledger.floor[j] = ledger.last_top[j] = 0.0
        ledger.ceiling[j] = math.inf
    with roles.tallies.everyone() as j:
        z[j] = wide.narrow(wide.Pair(z[j], ledger.shift[j]))
        ledger.shift[j] = 0.0
    with roles.groups.everyone() as j:
        blocks = ledger.shift[j]
        z[j] = wide.narrow(wide.Pair(z[j], where(blocks > 0.0, blocks, 0.0)))
        ledger.shift[j] = at_most(blocks, 0.0) * wide.BITS
    with roles.rays.everyone() as j:
        ledger.shift[j] *= wide.BITS
