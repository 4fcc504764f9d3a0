"""The ranges and the few steps that the built-in rules share."""

from typing import Annotated, Any

from dynsys.model.values import Range

Vector = Any  # an array of floats, or of symbols while the rule is traced
Gradient = Any  # Vector -> Vector
States = tuple[Vector, ...]

Positive = Annotated[float, Range("(0, inf)")]
NonNegative = Annotated[float, Range("[0, inf)")]
Decay = Annotated[float, Range("[0, 1)")]
Count = Annotated[int, Range("[1, 20000]")]
Squares = Annotated[Vector, Range("[0, inf)")]


def average(old: Vector, new: Vector, decay: float) -> Vector:
    """One step of an exponential moving average."""
    return decay * old + (1 - decay) * new


def moments(g: Vector, m: Vector, v: Vector, beta1: float, beta2: float) -> States:
    """Adam's averages of the gradient and of its square."""
    return average(m, g, beta1), average(v, g**2, beta2)


def unbiased(moment: Vector, decay: float, t: int) -> Vector:
    """An average that began at 0, corrected for that after t steps."""
    return moment / (1 - decay**t)
