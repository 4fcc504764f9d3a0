"""The table of primitive operations. Every back end implements these and no others."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from dynsys.engine.arithmetic import draws, tables


class Operation(NamedTuple):
    arity: int
    numpy: Callable[..., Any]  # what it means


OPERATIONS = {
    "add": Operation(2, np.add),
    "sub": Operation(2, np.subtract),
    "mul": Operation(2, np.multiply),
    "div": Operation(2, np.divide),
    "neg": Operation(1, np.negative),
    "sqrt": Operation(1, np.sqrt),
    "pow": Operation(2, np.power),
    "exp": Operation(1, np.exp),
    "expm1": Operation(1, np.expm1),
    "log": Operation(1, np.log),
    "log1p": Operation(1, np.log1p),
    "sin": Operation(1, np.sin),
    "cos": Operation(1, np.cos),
    "tanh": Operation(1, np.tanh),
    "atan": Operation(1, np.arctan),
    "abs": Operation(1, np.abs),
    "sign": Operation(1, np.sign),
    "floor": Operation(1, np.floor),
    "min": Operation(2, np.minimum),
    "max": Operation(2, np.maximum),
    "lt": Operation(2, np.less),
    "le": Operation(2, np.less_equal),
    "eq": Operation(2, np.equal),
    # The second argument where the first is not 0, and 0 elsewhere, even if the second is NaN.
    "keep": Operation(2, lambda a, b: np.where(a != 0, b, 0)),
}
# What a noisy step takes from outside, on Python's floats or on lanes. No state is ever below one.
DRAWS: dict[str, Callable[[Any, Any], Any]] = {
    "uniform": draws.uniform,  # of a source and t
    "normal": draws.normal,
    "shuffled": draws.shuffled,
    "entry": tables.entry,
}
OPERATIONS |= {name: Operation(2, np.vectorize(draw, [float])) for name, draw in DRAWS.items()}

COMPARISONS = frozenset({"lt", "le", "eq"})
# Piecewise constant. A kink, as of abs or max, shows as one of these in the derivative.
JUMPS = COMPARISONS | {"sign", "floor"}
# These have no value for some finite operands.
PARTIAL = frozenset({"div", "sqrt", "pow", "log", "log1p"})
# These round a result that is rarely rational.
ELEMENTARY = frozenset({"pow", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "atan"})

# An arithmetic applies an operation, by name, to its own kind of number. Operations of one
# argument receive it twice, and "const" receives a Fraction twice.
Arithmetic = Callable[[str, Any, Any], Any]


def to_float(value: Fraction) -> float:
    """The nearest float64, which is infinite beyond its range."""
    try:
        return float(value)
    except OverflowError:
        return np.inf if value > 0 else -np.inf


def on_floats(name: str, a: Any, b: Any) -> Any:
    """The arithmetic of NumPy's float64, on numbers or on arrays."""
    with np.errstate(all="ignore"):
        return np.asarray(on_floats_with_warnings(name, a, b), float)


def on_floats_with_warnings(name: str, a: Any, b: Any) -> Any:
    """Ten times as quick on NumPy's scalars, for a caller that has set `np.errstate` itself."""
    if name == "mul":
        return a * b
    if name == "add":
        return a + b
    if name == "const":
        return np.float64(to_float(a))
    operation = OPERATIONS[name]
    return np.asarray(operation.numpy(*(a, b)[: operation.arity]), float)[()]
