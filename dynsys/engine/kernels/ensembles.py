"""Many orbits at once, with the wide arithmetic's results at a fraction of its cost.

Each orbit goes as far as it can in plain float64, then with its dips rescaled, and for the rest of
the way in the wide arithmetic itself.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dynsys.engine.arithmetic.wide_arrays import narrow, pairs
from dynsys.engine.kernels import jit
from dynsys.engine.kernels.blocks import FLOAT_BLOCK
from dynsys.engine.kernels.columns import in_columns
from dynsys.engine.kernels.float_blocks import CHECKPOINT, run_blocks
from dynsys.engine.kernels.machine import machine_for
from dynsys.engine.kernels.rescaling import LANES, Ledger
from dynsys.engine.kernels.wide_orbits import iterate
from dynsys.engine.tracing.expressions import apply
from dynsys.engine.tracing.homogeneity import UNSCALED, Scale, guarded
from dynsys.engine.tracing.program import Program

SLICE = 4_000_000_000  # instructions between returns to Python
Entries = Sequence[Sequence[int]]
# From wide states, their own parameters, t and a number of steps, to the steps that each has taken.
Runner = Callable[[np.ndarray, np.ndarray, int, int], np.ndarray]


class _InFloats(NamedTuple):
    program: Program
    roles: tuple[np.ndarray | int, ...]  # the last arguments of `run_blocks`


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A program to iterate over many orbits, and the roles of its state's entries.

    Attributes:
        program: Its parameters are each orbit's own, and then the shared.
        shared: Their wide values.
        size: How many entries are the map's own. They come first.
        groups: The entries that may shrink together in a dip, each with its degree: 1 if it
            shrinks as x does, and 2 if as x². A wrong one costs speed, and nothing else.
        rays: Entries in which the program is linear.
        tangent: Where a tangent vector begins, if there is one. Its parts are rays.
    """

    program: Program
    shared: np.ndarray
    size: int
    groups: Sequence[Mapping[int, int]]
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
        stride = max(CHECKPOINT, SLICE // ((len(self.program.code) + 1) * max(count, LANES)))
        for first in range(before, before + steps if count else 0, stride):
            length = min(stride, before + steps - first)
            expected = repeats * steps // length
            reached = np.where(alive, 0, length)
            for runner in (
                functools.partial(self._in_floats, False, expected),
                functools.partial(self._in_floats, True, expected),
                functools.partial(self._in_wide, expected, poll),
            ):
                _catch_up(runner, states, own, reached, first, length)
            alive &= reached == length
            poll(length)
        return alive

    def _in_wide(
        self,
        repeats: int,
        poll: Callable[[int], None],
        states: np.ndarray,
        own: np.ndarray,
        before: int,
        steps: int,
    ) -> np.ndarray:
        return iterate(
            self.program,
            self.shared,
            states,
            before,
            steps,
            own=own,
            watched=self.size,
            repeats=repeats,
            poll=lambda _: poll(0),
        )

    def _in_floats(
        self,
        with_dips: bool,
        repeats: int,
        states: np.ndarray,
        own: np.ndarray,
        before: int,
        steps: int,
    ) -> np.ndarray:
        count = len(states)
        variant = self._with_dips if with_dips else self._plain
        if variant is None:
            return np.zeros(count, int)
        size = variant.program.layout.size
        blocks = math.ceil(count / LANES)
        machine = machine_for(variant.program, size, own.shape[1])
        reached = np.full(blocks * LANES, -1.0)
        reached[:count] = 0
        if own[..., 1].any():
            reached[:count][~_fit_in_floats(own).all(axis=1)] = -1
        with in_columns(states, size) as ordered:
            jit.kept(run_blocks)(
                *machine.ready(FLOAT_BLOCK, self.shared, blocks * steps, blocks * steps * repeats),
                jit.aligned(len(Ledger._fields) * size * LANES),
                ordered,
                np.asfortranarray(narrow(own)).T,
                reached,
                count,
                size,
                own.shape[1],
                self.size,
                before,
                steps,
                *variant.roles,
            )
        return np.maximum(reached[:count], 0).astype(int)

    @functools.cached_property
    def _leaders(self) -> np.ndarray:
        leaders = np.full(self.program.layout.size, -1, np.int32)
        if self.tangent is not None:
            leaders[self.tangent :][: self.size] = range(self.size)
        return leaders

    def _variant(self, program: Program, dipping: Entries) -> _InFloats | None:
        if not _fit_in_floats(np.concatenate([self.shared, pairs(program.constants)])).all():
            return None
        unscaled = sorted(set(range(program.layout.size)).difference(*dipping, *self.rays))
        tables = map(_table, (dipping, self.rays, [unscaled]))
        return _InFloats(
            _never_recovering(program, self.size),
            (*tables, self._leaders, self.program.layout.size),
        )

    @functools.cached_property
    def _plain(self) -> _InFloats | None:
        return self._variant(self.program, [])

    @functools.cached_property
    def _with_dips(self) -> _InFloats | None:
        """Its guards are for the entries of degree 1 alone, and then for those of both degrees."""

        def scales(highest: int) -> list[Scale]:
            found = [UNSCALED] * self.program.layout.size
            for number, group in enumerate(self.groups):
                for j, degree in group.items():
                    if degree <= highest:
                        found[j] = Scale(degree, number)
            return [found[j if leader < 0 else leader] for j, leader in enumerate(self._leaders)]

        has_squares = any(2 in group.values() for group in self.groups)
        scalings = [scales(1), scales(2 if has_squares else 0)]
        program, allowed = guarded(self.program, narrow(self.shared), len(self.groups), scalings)
        dipping = [
            [j for j in group if group[j] == degree and is_allowed]
            for degree, is_allowed in enumerate(allowed, 1)
            for group in self.groups
        ]
        return self._variant(program, dipping) if allowed[0] else None


def _never_recovering(step: Program, size: int) -> Program:
    """The same step, but for good without a value once one of the first entries has none.

    Blocks are looked at only now and then, and 1/x would bring an orbit back from infinity.
    """
    passed_on = set(step.outputs[:size])
    for k, (name, a, b) in reversed(list(enumerate(step.code, step.first_result))):
        if k in passed_on and name in ("add", "sub", "mul", "div", "neg", "abs", "sqrt"):
            passed_on.update([a] if name == "div" else [a, b])
    forgotten = [entry for entry in range(size) if entry not in passed_on]
    if not forgotten:
        return step
    graph = step.graph()
    first, *others = graph.outputs
    for entry in forgotten:
        value = graph.inputs.state[entry]
        first = apply("sub", first, apply("sub", value, value))
    return graph.recorded([first, *others], step.exact)


def _catch_up(
    runner: Runner, states: np.ndarray, own: np.ndarray, reached: np.ndarray, first: int, steps: int
) -> None:
    """Take the orbits that are behind as far as the runner can. Each joins where it had got to."""
    starts = np.unique(reached[reached < steps]).tolist() if reached.any() else [0]
    for start, end in itertools.pairwise([*starts, steps]):
        is_due = reached == start
        if is_due.all():
            reached += runner(states, own, first + start, end - start)
        else:
            part = states[is_due]
            reached[is_due] += runner(part, own[is_due], first + start, end - start)
            states[is_due] = part


def _fit_in_floats(values: np.ndarray) -> np.ndarray:
    """Whether each wide number is a float64 of full precision."""
    blocks = values[..., 1]
    return (abs(blocks) <= 1) | ((blocks == 2) & (abs(values[..., 0]) < 1))


def _table(sets: Entries) -> np.ndarray:
    """As `Sets` reads it."""
    starts = itertools.accumulate(map(len, sets), initial=len(sets) + 2)
    return np.array([len(sets), *starts, *itertools.chain(*sets)], np.int32)
