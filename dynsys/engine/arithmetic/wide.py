"""Float64's digits with an unbounded exponent, for kernels.

A number is a pair (m, k) that stands for m·2^(512k), with 2^-256 ≤ |m| < 2^256, or k = 0 if m is
0 or not finite. Inside float64's range every result equals the float64 kernels', bit for bit.
Most numbers have k = 0, so the branches are predicted and cost little.
"""

import math

import numpy as np
from numba.extending import register_jitable

from dynsys.engine.arithmetic import elementary
from dynsys.engine.arithmetic.elementary import kernel_function

Pair = tuple[float, float]
rare_function = register_jitable(error_model="numpy")

BITS = 512
UP = 2.0**BITS
DOWN = 2.0**-BITS
HIGH = 2.0 ** (BITS // 2)
LOW = 2.0 ** (-BITS // 2)
LOG_UP = BITS * math.log(2)
SAFE = 2.0**-1000  # floats between this and its reciprocal are normal


@rare_function
def _renormalise(m: float, k: float) -> Pair:
    if m == 0.0 or not np.isfinite(m):
        return m, 0.0
    while abs(m) < LOW:
        m = m * UP
        k = k - 1.0
    while abs(m) >= HIGH:
        m = m * DOWN
        k = k + 1.0
    return m, k


@kernel_function
def normal(m: float, k: float) -> Pair:
    if LOW <= abs(m) < HIGH:
        return m, k
    return _renormalise(m, k)


@kernel_function
def narrow(a: Pair) -> float:
    """The nearest float64."""
    m, k = a
    if k == 0.0:
        return m
    factor = UP if k > 0.0 else DOWN
    return m * factor * (factor if abs(k) > 1.0 else 1.0) * (factor if abs(k) > 2.0 else 1.0)


@kernel_function
def add(a: Pair, b: Pair) -> Pair:
    if a[1] == b[1]:
        return normal(a[0] + b[0], a[1])
    if a[1] < b[1]:
        a, b = b, a
    if a[0] == 0.0 or not np.isfinite(b[0]):
        return b
    if a[1] - b[1] > 1.0:
        return a
    return normal(a[0] + b[0] * DOWN, a[1])


@kernel_function
def sub(a: Pair, b: Pair) -> Pair:
    return add(a, (-b[0], b[1]))


@kernel_function
def mul(a: Pair, b: Pair) -> Pair:
    return normal(a[0] * b[0], a[1] + b[1])


@kernel_function
def div(a: Pair, b: Pair) -> Pair:
    return normal(a[0] / b[0], a[1] - b[1])


@kernel_function
def neg(a: Pair) -> Pair:
    return -a[0], a[1]


@kernel_function
def sqrt(a: Pair) -> Pair:
    if a[1] == 0.0:
        return np.sqrt(a[0]), 0.0
    half = np.floor(0.5 * a[1])
    return normal(np.sqrt(a[0] if 2.0 * half == a[1] else a[0] * UP), half)


@rare_function
def exp(a: Pair) -> Pair:
    x = narrow(a)
    if abs(x) < 690.0 or not np.isfinite(x):
        return normal(elementary.exp(x), 0.0)
    k = np.rint(x / LOG_UP)
    return normal(np.exp(min(max(x - k * LOG_UP, -LOG_UP), LOG_UP)), k)


@rare_function
def log(a: Pair) -> Pair:
    if abs(a[1]) <= 1.0:
        return normal(np.log(narrow(a)), 0.0)
    return normal(np.log(a[0]) + a[1] * LOG_UP, 0.0)


@rare_function
def pow(a: Pair, b: Pair) -> Pair:
    power = narrow(b)
    if abs(a[1]) <= 1.0:
        plain = narrow(a) ** power
        if SAFE < abs(plain) < 1 / SAFE or a[0] == 0.0 or plain != plain:
            return normal(plain, 0.0)
    size = exp(mul(b, log((abs(a[0]), a[1]))))
    return size[0] * elementary.sign(a[0]) ** power, size[1]


# Below 2^-256 each of these equals its argument to rounding.
@rare_function
def expm1(a: Pair) -> Pair:
    return a if a[1] < 0.0 else exp(a) if narrow(a) > 690.0 else normal(np.expm1(narrow(a)), 0.0)


@rare_function
def log1p(a: Pair) -> Pair:
    return a if a[1] < 0.0 else log(a) if a[1] > 1.0 else normal(np.log1p(narrow(a)), 0.0)


@rare_function
def tanh(a: Pair) -> Pair:
    return a if a[1] < 0.0 else normal(np.tanh(narrow(a)), 0.0)


@rare_function
def atan(a: Pair) -> Pair:
    return a if a[1] < 0.0 else normal(np.arctan(narrow(a)), 0.0)


@rare_function
def sin(a: Pair) -> Pair:
    if a[1] < 0.0:
        return a
    x = narrow(a)
    return normal(elementary.sin(x) if abs(x) < elementary.LARGEST_ANGLE else np.sin(x), 0.0)


@rare_function
def cos(a: Pair) -> Pair:
    x = narrow(a)
    return normal(elementary.cos(x) if abs(x) < elementary.LARGEST_ANGLE else np.cos(x), 0.0)


@kernel_function
def absolute(a: Pair) -> Pair:
    return abs(a[0]), a[1]


@kernel_function
def sign(a: Pair) -> Pair:
    return elementary.sign(a[0]), 0.0


@kernel_function
def floor(a: Pair) -> Pair:
    if a[1] < 0.0:
        return (-1.0 if a[0] < 0.0 else 0.0), 0.0
    return a if a[1] > 0.0 else (np.floor(a[0]), 0.0)


@kernel_function
def _comparable(a: Pair, b: Pair) -> Pair:
    """Two floats in the same order as a and b."""
    return (a[0], b[0]) if a[1] == b[1] else (sub(a, b)[0], 0.0)


@kernel_function
def lt(a: Pair, b: Pair) -> Pair:
    x, y = _comparable(a, b)
    return np.float64(x < y), 0.0


@kernel_function
def le(a: Pair, b: Pair) -> Pair:
    x, y = _comparable(a, b)
    return np.float64(x <= y), 0.0


@kernel_function
def eq(a: Pair, b: Pair) -> Pair:
    return np.float64(a[0] == b[0] and a[1] == b[1]), 0.0


@kernel_function
def least(a: Pair, b: Pair) -> Pair:
    return a if lt(a, b)[0] != 0.0 or a[0] != a[0] else b


@kernel_function
def greatest(a: Pair, b: Pair) -> Pair:
    return a if lt(b, a)[0] != 0.0 or a[0] != a[0] else b


@kernel_function
def keep(condition: Pair, a: Pair) -> Pair:
    return a if condition[0] != 0.0 else (0.0, 0.0)


@kernel_function
def is_lost(a: Pair) -> bool:
    """Whether a state is undefined, or too large for any float64."""
    return not abs(a[0] if a[1] <= 0.0 else narrow(a)) < np.inf


@kernel_function
def write(mantissa: np.ndarray, blocks: np.ndarray, row: int, column: int, a: Pair) -> None:
    """Into a record whose blocks begin as zeros, which take no memory until they are written."""
    mantissa[row, column] = a[0]
    if a[1] != 0.0:
        blocks[row, column] = a[1]


def function_name(operation: str) -> str:
    """The name in this module of an operation of the table."""
    return {"abs": "absolute", "min": "least", "max": "greatest"}.get(operation, operation)
