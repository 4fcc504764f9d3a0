"""A loss too large to trace, known only through its gradient and its Hessian's products."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

Operator = Callable[[np.ndarray], np.ndarray]  # a matrix, known by its products with vectors


class Evaluation(NamedTuple):
    value: float
    gradient: np.ndarray
    unused: np.ndarray | None  # the entries that the loss did not reach, if there are any


class Training(Protocol):
    """A model that one run has borrowed. Each evaluation is one forward pass of its loop."""

    def evaluate(self, x: np.ndarray) -> Evaluation: ...

    def hessian_at(self, x: np.ndarray) -> AbstractContextManager[Operator]: ...


@dataclass(frozen=True, eq=False)
class Network:
    """A loss on flat vectors. A module of `dynsys.bridges` makes one."""

    name: str
    source: str = field(repr=False)
    start: np.ndarray = field(repr=False)
    training: Callable[[], AbstractContextManager[Training]] = field(repr=False)
    kind: str = "loss"
    description: str = "A PyTorch model on one batch, or a JAX function."
