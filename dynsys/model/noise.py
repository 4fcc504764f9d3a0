"""What makes a system noisy: the settings of its gradients, and draws that a rule makes itself."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from dynsys.model.definitions import Variable
from dynsys.model.errors import InputError
from dynsys.model.values import Range, typed, whole

SEEDS = 2**32
# Any system has these, unless its rule or its loss has a parameter of the same name.
SETTINGS = {
    variable.name: variable
    for variable in (
        Variable("noise", 0, Range("[0, inf)")),
        Variable("noise_seed", 0, Range(f"[0, {SEEDS - 1}]"), "count"),
        Variable("batch_size", None, Range("[1, inf)"), "count"),
        Variable("replacement", True, form="switch"),
    )
}


class Noise(NamedTuple):
    """What a system's settings do to its gradients.

    Attributes:
        size: Each coordinate of a gradient gains this times a standard normal.
        seed: With the step's number, it decides every draw.
        batch_size: How many rows a step draws; None if it takes each row once.
        replacement: Whether a batch may hold a row twice.
    """

    size: Fraction = Fraction(0)
    seed: int = 0
    batch_size: int | None = None
    replacement: bool = True

    @property
    def is_on(self) -> bool:
        """Whether a gradient differs from the full loss's. A rule's own draws do not count."""
        return bool(self.size or self.batch_size)

    @property
    def causes(self) -> list[str]:
        """In words."""
        found = [f"gradient noise of size {typed(self.size)}"] if self.size else []
        if self.batch_size:
            manner = "with" if self.replacement else "without"
            found.append(f"batches of {self.batch_size:,} drawn {manner} replacement")
        return found


def _outside_a_step(kind: str, count: int) -> np.ndarray:
    raise InputError(
        f"dynsys.{kind}() draws only inside a rule or a map that dynsys runs; a loss gets its "
        "noise from `noise` or `batch_size`"
    )


# Gives the step's next so many draws of a kind.
on_draw: ContextVar[Callable[[str, int], np.ndarray]] = ContextVar(
    "on_draw", default=_outside_a_step
)


def normal(shape: int | Sequence[int] = ()) -> Any:
    """Inside a rule or a map: a standard normal, fresh at each call and at each step.

    Args:
        shape: For an array of independent ones, such as `x.shape`.

    Examples:
        >>> @dynsys.discrete_map(x=0.0)
        ... def walk(x):
        ...     return x + dynsys.normal()
        >>> dynsys.trajectory(dynsys.system(walk, noise_seed=1), steps=2).x.values.round(2).tolist()
        [0.0, -0.54, -0.13]
    """
    return _drawn("normal", shape)


def uniform(shape: int | Sequence[int] = ()) -> Any:
    """Inside a rule or a map: a number between 0 and 1, fresh at each call and at each step.

    Args:
        shape: For an array of independent ones, such as `x.shape`.

    Examples:
        >>> @dynsys.optimizer
        ... def dropping(grad, x, *, eta=0.5, kept=0.9):
        ...     return x - eta * grad(x) * (dynsys.uniform(x.shape) < kept)
        >>> dynsys.trajectory(dynsys.system(dropping, kept=1), steps=2).x.values.tolist()
        [1.0, 0.5, 0.25]
    """
    return _drawn("uniform", shape)


def _drawn(kind: str, shape: Any) -> Any:
    try:
        lengths = [whole(length.__index__(), "a length", 0) for length in np.ravel(shape)]
    except (AttributeError, InputError):
        raise InputError(
            f"dynsys.{kind} takes a shape, such as x.shape; scale and shift what it gives"
        ) from None
    return on_draw.get()(kind, int(np.prod(lengths))).reshape(lengths)[()]
