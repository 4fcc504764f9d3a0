"""Where each state, each call's result and t sit among the inputs of a step's program."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np

from dynsys.model.system import System

T = TypeVar("T")
CallKind = Literal["gradient", "value", "mark"]


class State(NamedTuple):
    name: str
    shape: tuple[int, ...]  # empty for a single number

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Call(NamedTuple):
    """One call of `grad`, `grad.value` or `dynsys.preconditioner`, with this many entries.

    A value is as wide as its point. The rule reads only its first entry, which depends on the
    whole point.
    """

    kind: CallKind
    width: int


class Inputs(NamedTuple, Generic[T]):
    """A step's inputs, by role."""

    state: Sequence[T]
    results: Sequence[T]  # of the calls, in a rule that is not yet joined to its loss
    t: T

    @property
    def moving(self) -> list[T]:
        """All that depends on the state, which is all but t."""
        return [*self.state, *self.results]

    @property
    def flat(self) -> list[T]:
        return [*self.moving, self.t]


@dataclass(frozen=True)
class Layout:
    """A step's inputs are the states' entries, each call's result, and t. Its outputs are the
    next states, each call's argument, and then any further values.

    So the output at an input's own position is what that input comes from.
    """

    states: tuple[State, ...]
    calls: tuple[Call, ...] = ()

    @staticmethod
    def of(system: System) -> "Layout":
        return Layout(tuple(State(name, shape) for name, shape in system.shapes.items()))

    @staticmethod
    def uniform(
        names: Iterable[str], dimension: int | None, calls: Iterable[Call] = ()
    ) -> "Layout":
        """States that are all vectors of one dimension, or all single numbers."""
        shape = () if dimension is None else (dimension,)
        return Layout(tuple(State(name, shape) for name in names), tuple(calls))

    @staticmethod
    def unnamed(inputs: int) -> "Layout":
        """For any step with this many inputs: all but t are one state."""
        return Layout.uniform(["state"], inputs - 1)

    def to_data(self, dimension: int | None) -> dict[str, Any]:
        """The shapes as plain data, unless they are those that `uniform` gives."""
        if self.states == Layout.uniform(self.names, dimension).states:
            return {}
        return {"shapes": [state.shape for state in self.states]}

    @staticmethod
    def from_data(data: dict[str, Any], names: Iterable[str], dimension: int | None) -> "Layout":
        calls = tuple(Call(*call) for call in data.get("calls", ()))
        if "shapes" not in data:
            return Layout.uniform(names, dimension, calls)
        shapes = zip(names, data["shapes"], strict=True)
        return Layout(tuple(State(name, tuple(shape)) for name, shape in shapes), calls)

    def with_dimension(self, dimension: int) -> "Layout":
        """An optimizer's states on another number of coordinates."""
        return Layout(tuple(State(name, shape and (dimension,)) for name, shape in self.states))

    @property
    def names(self) -> list[str]:
        return [state.name for state in self.states]

    @property
    def dimension(self) -> int:
        """The entries of the first state, which is x."""
        return self.states[0].size

    @functools.cached_property
    def size(self) -> int:
        """The entries of all the states."""
        return sum(state.size for state in self.states)

    @functools.cached_property
    def t(self) -> int:
        """The position of t."""
        return self.size + sum(call.width for call in self.calls)

    @property
    def inputs(self) -> int:
        return self.t + 1

    def entries(self, state: int | str) -> range:
        """The positions of one state, given by its number or its name."""
        number = self.names.index(state) if isinstance(state, str) else state
        first = sum(earlier.size for earlier in self.states[:number])
        return range(first, first + self.states[number].size)

    def columns(self, state: int | str) -> slice:
        """The same, for indexing an array without a copy."""
        entries = self.entries(state)
        return slice(entries.start, entries.stop)

    def parts(self, entries: np.ndarray) -> list[Any]:
        """A copy of each state, in its own shape, as the user's function takes them."""
        return [
            entries[self.columns(number)].reshape(state.shape).copy()[()]
            for number, state in enumerate(self.states)
        ]

    @functools.cached_property
    def owners(self) -> list[int]:
        """For each entry, the number of its state."""
        return [number for number, state in enumerate(self.states) for _ in range(state.size)]

    def spans(self, kind: CallKind | None = None) -> Iterator[range]:
        """The positions of each call, or of each of one kind."""
        first = self.size
        for call in self.calls:
            if kind in (None, call.kind):
                yield range(first, first + call.width)
            first += call.width

    def positions(self, kind: CallKind) -> set[int]:
        """Those of all the calls of one kind."""
        return {k for span in self.spans(kind) for k in span}

    def split(self, inputs: Sequence[T]) -> Inputs[T]:
        return Inputs(inputs[: self.size], inputs[self.size : self.t], inputs[self.t])

    @staticmethod
    def join(state: Iterable[T], t: T, results: Iterable[T] = ()) -> list[T]:
        """The inputs, in order. Each may be a number, a symbol, or an array of cases."""
        return Inputs(list(state), list(results), t).flat
