"""A step's draws as nodes, and the noisy loss that they give it.

A draw is an operation on t and on a *source*, which holds the seed and the draw's number. So
whatever evaluates or rewrites a program takes the same draws, and keeps no state for them.
"""

import enum
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from dynsys.engine.arithmetic.draws import NUMBERS, ROW_BITS, Whole
from dynsys.engine.arithmetic.operations import DRAWS, on_floats_with_warnings
from dynsys.engine.tracing.expressions import ZERO, Node, apply, constant, where
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.rows import Rows, mean
from dynsys.model.errors import InputError
from dynsys.model.noise import SEEDS

OfPoint = Callable[[Sequence[Node]], list[Node]]  # x → a loss, then its gradient


class Stream(enum.IntEnum):
    """Each use has numbers of its own, so that adding one leaves the others' draws as they were."""

    GRADIENT = 0
    BATCH = 1
    RULE = 2

    def number(self, index: Whole) -> Whole:
        return len(Stream) * index + self.value

    def require_room(self, count: int) -> None:
        if count > NUMBERS // len(Stream):
            raise InputError(f"a traced step draws at most {NUMBERS // len(Stream):,} numbers")

    def source(self, seed: Node, index: int) -> Node:
        return apply("add", seed, constant(SEEDS * self.number(index)))


class Counted:
    """Hands a rule its own draws of one step, each with the next number."""

    def __init__(self, draw: Callable[[str, int], Any]) -> None:
        self.draw = draw  # of a kind and an index
        self.taken = 0

    def __call__(self, kind: str, count: int) -> list[Any]:
        self.taken += count
        Stream.RULE.require_room(self.taken)
        return [self.draw(kind, index) for index in range(self.taken - count, self.taken)]


@dataclass(frozen=True)
class Batches:
    """How a step's rows are drawn. The first rows of a larger batch are those of a smaller one."""

    rows: Rows
    size: int
    replacement: bool
    slot: int | None  # of a size that differs from cell to cell, and is then at most `size`

    def loss(self, parameters: Sequence[Node], seed: Node, t: Node) -> OfPoint:
        size = constant(self.size) if self.slot is None else parameters[self.slot]
        rows = [self.rows.entries(self._index(place, size, seed, t)) for place in range(self.size)]
        of_row = self.rows.program.bind(apply, parameters)

        def at(x: Sequence[Node]) -> list[Node]:
            terms = [of_row([*x, *row]) for row in rows]
            for place in range(1, 0 if self.slot is None else self.size):
                is_drawn = apply("lt", constant(place), size)
                terms[place] = [apply("keep", is_drawn, term) for term in terms[place]]
            return mean(terms, size)

        return at

    def _index(self, place: int, size: Node, seed: Node, t: Node) -> Node:
        count = constant(len(self.rows))
        if self.replacement:
            u = apply("uniform", Stream.BATCH.source(seed, place), t)
            return apply("floor", apply("mul", u, count))
        u = apply("uniform", Stream.BATCH.source(seed, 0), t)
        index = apply("shuffled", constant((len(self.rows) << ROW_BITS) + place), u)
        if self.size < len(self.rows):
            return index
        return where(apply("eq", size, count), constant(place), index)  # as the full loss sums them


@dataclass(frozen=True)
class Sampling:
    """What a step's calls of `grad` get in place of the full loss."""

    seed: int | None = None  # its slot among the parameters, if it was given
    size: int | None = None  # that of the additive noise, if there is any
    batches: Batches | None = None

    @property
    def is_on(self) -> bool:
        return self.size is not None or self.batches is not None

    def seed_in(self, parameters: Sequence[Node]) -> Node:
        return ZERO if self.seed is None else parameters[self.seed]

    def seed_of(self, values: Sequence[Fraction]) -> int:
        return 0 if self.seed is None else int(values[self.seed])

    def loss(self, full: Program, parameters: Sequence[Node], t: Node) -> OfPoint:
        """Step t's. All its calls share one batch and one draw of the noise."""
        seed = self.seed_in(parameters)
        if self.batches:
            of_point = self.batches.loss(parameters, seed, t)
        else:
            of_point = full.bind(apply, parameters)
        if self.size is None:
            return of_point
        sources = (Stream.GRADIENT.source(seed, k) for k in range(full.inputs))
        noise = [apply("mul", parameters[self.size], apply("normal", one, t)) for one in sources]

        def at(x: Sequence[Node]) -> list[Node]:
            value, *gradient = of_point(x)
            return [value, *(apply("add", *pair) for pair in zip(gradient, noise))]

        return at


NO_SAMPLING = Sampling()


@np.errstate(all="ignore")
def feels_draws(program: Program, values: Iterable[Any]) -> np.ndarray:
    """Whether a draw can reach an output, at parameters that are floats or arrays of cases.

    It cannot through a product with 0, or a branch that the parameters leave untaken.
    """

    def apply_to(name: str, a: Any, b: Any) -> tuple[Any, Any]:
        """A value is NaN unless the parameters decide it, and comes with whether it is random."""
        if name == "const":
            return on_floats_with_warnings(name, a, b), np.False_
        (x, is_random), (y, is_other_random) = a, b
        if name in DRAWS:
            return np.nan, is_random | is_other_random | (name in ("uniform", "normal"))
        value = np.where(np.isnan(x) | np.isnan(y), np.nan, on_floats_with_warnings(name, x, y))
        is_zero = np.logical_or(x == 0, y == 0) & (name in ("mul", "keep"))
        return np.where(is_zero, 0, value), (is_random | is_other_random) & ~is_zero

    given = [(np.asarray(value, float), np.False_) for value in values]
    outputs = program.bind(apply_to, given)([(np.float64("nan"), np.False_)] * program.inputs)
    return np.any(np.broadcast_arrays(*(is_random for _, is_random in outputs)), axis=0)
