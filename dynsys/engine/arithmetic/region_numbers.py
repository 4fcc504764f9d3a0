"""Functions of the parameters that can stand where code expects Fractions."""

from fractions import Fraction
from typing import Any

from dynsys.engine.arithmetic.rational_functions import Ratio
from dynsys.engine.arithmetic.region_functions import Functions
from dynsys.engine.arithmetic.regions import ONE


class RegionNumber:
    """A comparison's verdict holds all over the region, except where the two sides are equal."""

    def __init__(self, function: Ratio, functions: Functions) -> None:
        self.function = function
        self.functions = functions

    def _with(self, name: str, other: Any) -> "RegionNumber":
        functions = self.functions
        operand = other.function if isinstance(other, RegionNumber) else functions("const", other)
        return RegionNumber(functions(name, self.function, operand), functions)

    def __add__(self, other: Any) -> "RegionNumber":
        return self._with("add", other)

    def __sub__(self, other: Any) -> "RegionNumber":
        return self._with("sub", other)

    def __mul__(self, other: Any) -> "RegionNumber":
        return self._with("mul", other)

    # These ask for no sign, since the rule's own divisors have been shown to have one.
    def __truediv__(self, other: Any) -> "RegionNumber":
        return RegionNumber(self.function / function_of(other), self.functions)

    def __rtruediv__(self, other: Any) -> "RegionNumber":
        return RegionNumber(function_of(other) / self.function, self.functions)

    __radd__ = __add__
    __rmul__ = __mul__

    def __bool__(self) -> bool:
        return bool(self.function)

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, RegionNumber | Fraction | int) and not self - other

    def __ge__(self, other: Any) -> bool:
        return self.functions.region.is_nonnegative((self - other).function)

    def __lt__(self, other: Any) -> bool:
        return not self >= other

    def __gt__(self, other: Any) -> bool:
        return not self.functions.region.is_nonnegative(-(self - other).function)


def function_of(number: Any) -> Ratio:
    return number.function if isinstance(number, RegionNumber) else ONE.like(number)
