"""Calling a start that is a function, in exact arithmetic where the function allows it."""

import math
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from fractions import Fraction
from typing import Any

import numpy as np

from dynsys.model.definitions import Variable
from dynsys.model.errors import InputError, blame
from dynsys.model.values import exact

HIGHEST_POWER = 1000


class Exact(Fraction):
    """A rational that reads a float beside it as `exact` does, so that 0.1 * x stays exact."""

    def sqrt(self) -> "Exact | float":
        """NumPy calls this on the entries of an array, as for a norm."""
        root = Exact(math.isqrt(self.numerator), math.isqrt(self.denominator))
        return root if root * root == self else math.sqrt(self)


def _exactly(operation: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if any(isinstance(operand, np.ndarray) for operand in operands):
            return NotImplemented
        plain = [Fraction(exact(operand)) for operand in operands]
        if operation is operator.pow and abs(plain[not is_reflected]) > HIGHEST_POWER:
            raise OverflowError("so high a power is left to floats")
        result = operation(*(plain[::-1] if is_reflected else plain))
        return Exact(result) if isinstance(result, Fraction) else result

    return method


for _name in ("add", "sub", "mul", "truediv", "mod", "pow"):
    setattr(Exact, f"__{_name}__", _exactly(getattr(operator, _name)))
    setattr(Exact, f"__r{_name}__", _exactly(getattr(operator, _name), is_reflected=True))
for _name in ("neg", "pos", "abs", "lt", "le", "gt", "ge", "eq"):
    setattr(Exact, f"__{_name}__", _exactly(getattr(operator, _name)))


def made_start(state: Variable, known: Mapping[str, Any]) -> Any:
    """What a state's function gives for the parameters and the earlier states that it names."""
    arguments = {name: known[name] for name in state.made_from}
    is_of_network = any(
        isinstance(value, np.ndarray) and value.dtype.kind == "f" for value in arguments.values()
    )
    with np.errstate(all="ignore"):
        if not is_of_network:
            # Most of NumPy's functions take no rationals. The call on floats names a real fault.
            with suppress(Exception):
                exactly = {k: _as(Exact, v) if state.follows else v for k, v in arguments.items()}
                return state.default(**exactly)
        try:
            return state.default(**{k: _as(np.float64, v) for k, v in arguments.items()})
        except Exception as error:
            what = "data" if state.form == "data" else f"the start of {state.name}"
            raise InputError(f"{what} cannot be made: {blame(error)}") from error


def _as(number: type, value: Any) -> Any:
    """A copy, with each rational as this type of number."""
    if isinstance(value, Fraction):
        return number(value)
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype != object:
        return value.copy()
    entries = [number(entry) for entry in value.flat]
    return np.array(entries, object if number is Exact else float).reshape(value.shape)
