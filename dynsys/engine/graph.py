"""A traced rule as plain data, and the programs that follow from it by differentiation."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from dynsys.engine.clocks import limit, with_cheap_clocks
from dynsys.engine.program import Program
from dynsys.engine.symbols import jacobian
from dynsys.model.errors import InputError


@dataclass(frozen=True)
class Trace:
    """A graph of (inputs..., t), and the exact parameters that it is evaluated at."""

    program: Program
    slots: tuple[str, ...]  # the parameter that each of the program's parameters belongs to
    values: tuple[Fraction, ...]
    pinned: frozenset[str]  # parameters whose present value shaped the graph
    loss: Program | None = None

    @property
    def size(self) -> int:
        return self.program.inputs - 1

    @functools.cached_property
    def timed(self) -> bool:
        t, program = self.size, self.program
        return t in program.outputs or any(t in (a, b) for _, a, b in program.code)

    @functools.cached_property
    def autonomous(self) -> "Trace":
        """The limit for large t. Its program still takes t, and ignores it."""
        if not self.timed:
            return self
        program, pinned = limit(self.program, self.values)
        return replace(self, program=program, pinned=self.pinned | {self.slots[i] for i in pinned})

    @functools.cached_property
    def _running(self) -> Program:
        return with_cheap_clocks(self.program) if self.timed else self.program

    def slots_of(self, name: str) -> list[int]:
        """Where a parameter stands among the program's, so that it can be varied."""
        if name in self.pinned or name not in self.slots:
            raise InputError(
                f"{name} cannot be varied, because its value shapes the rule, as a count, a switch "
                "or an `if` does; write np.where for `if`, and NumPy's functions for `math`'s"
            )
        return [index for index, slot in enumerate(self.slots) if slot == name]

    def step(self, z: Iterable[Any], t: Any, parameters: Sequence[Any]) -> tuple[Any, Any]:
        """The next state and the preconditioner, as symbols."""
        outputs = self._running([*z, t], parameters)
        return outputs[: self.size], outputs[self.size :]

    def gradient(self, x: Sequence[Any], parameters: Sequence[Any]) -> tuple[Any, Any]:
        """The loss and its gradient, as symbols."""
        assert self.loss is not None
        outputs = self.loss(x, parameters)
        return outputs[0], outputs[1:]

    def to_data(self) -> dict[str, Any]:
        """Plain data for JSON; `from_data` reads it back."""
        return {
            "program": self.program.to_data(),
            "slots": self.slots,
            "values": [str(value) for value in self.values],
            "loss": self.loss and self.loss.to_data(),
        }

    @staticmethod
    def from_data(data: dict[str, Any]) -> "Trace":
        values = tuple(map(Fraction, data["values"]))
        loss = data["loss"] and Program.from_data(data["loss"])
        return Trace(
            Program.from_data(data["program"]), tuple(data["slots"]), values, frozenset(), loss
        )

    @functools.cached_property
    def hessian(self) -> Program:
        """x → the loss's Hessian, by rows."""
        assert self.loss is not None
        return self.loss.derive(
            lambda x, parameters: jacobian(self.gradient(x, parameters)[1], x).flat
        )

    @functools.cached_property
    def curvature(self) -> Program:
        """state → the step's p, then the Hessian where the step ends, for the autonomous map."""

        def build(z: Any, parameters: Any) -> list[Any]:
            following, p = self.autonomous.step(z, 0, parameters)
            return [*p, *self.hessian(following[: len(p)], parameters)]

        return self.autonomous.program.derive(build, self.size)

    @functools.cached_property
    def linearised(self) -> Program:
        """state → the next state, then the Jacobian by rows, for the autonomous map."""

        def build(z: Any, parameters: Any) -> list[Any]:
            following = self.autonomous.step(z, 0, parameters)[0]
            return [*following, *jacobian(following, z).flat]

        return self.autonomous.program.derive(build, self.size)
