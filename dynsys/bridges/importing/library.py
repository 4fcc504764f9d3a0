"""What the importer needs of a library."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from dynsys.bridges.importing.step import Step
from dynsys.bridges.importing.terms import Term


@dataclass(frozen=True)
class TrialLoss:
    """A coupled loss that is not quadratic, with a bounded gradient. `xp` is NumPy, or JAX's."""

    scale: Any = 1.0

    def value(self, x: Any, xp: ModuleType = np) -> Any:
        ridge = 1 - xp.cos(x - xp.roll(x, 1))
        return self.scale * xp.sum(self._weights(x) * xp.sqrt(1 + x * x) + 0.1 * ridge)

    def gradient(self, x: Any, xp: ModuleType = np) -> Any:
        ridge = xp.sin(x - xp.roll(x, 1)) - xp.sin(xp.roll(x, -1) - x)
        return self.scale * (self._weights(x) * x / xp.sqrt(1 + x * x) + 0.1 * ridge)

    __call__ = gradient  # so that a rule takes it as `grad`

    @staticmethod
    def _weights(x: Any) -> np.ndarray:
        return 1.3 + np.sin(np.arange(len(x)) + 0.5)


class Running(Protocol):
    """The real optimizer, in float64. Keys are those of a `Step`."""

    def read(self) -> dict[Hashable, np.ndarray]: ...

    def write(self, key: Hashable, value: np.ndarray) -> None: ...

    def advance(self, loss: TrialLoss) -> None: ...


Starter = Callable[[np.ndarray], Running]


class Library(Protocol):
    """One optimizer of a library, before it has its arguments."""

    @property
    def name(self) -> str: ...

    @property
    def package(self) -> str:
        """Its library, with the version."""

    def declared(self) -> dict[str, inspect.Parameter]:
        """Its keyword arguments."""

    def borrowed(self, arguments: Mapping[str, Any]) -> AbstractContextManager[None]:
        """The library's settings for tracing and checking, which are put back afterwards.

        So is any state that the user's arguments hold.
        """

    def starter(self, keywords: Mapping[str, Any]) -> Starter:
        """What starts the real one from some x. The loss sees a matrix flattened."""

    def traced(self, keywords: Mapping[str, Any], x: Term) -> Step:
        """Its step, where some of the keywords are, or hold, the terms of parameters."""
