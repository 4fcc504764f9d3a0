"""Float64 functions that LLVM can vectorise, which the C library's are not."""

import math

import numpy as np
from flint import arb, ctx
from numba.extending import register_jitable

kernel_function = register_jitable(error_model="numpy", forceinline=True)

LARGEST_ANGLE = 2.0**29  # quadrant counts up to this multiply the pieces of π/2 exactly
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(1, 9))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(1, 9))
_EVEN, _ODD = (tuple(1 / math.factorial(2 * k + odd) for k in range(1, 9)) for odd in (0, 1))


def _pieces(constant: arb, count: int) -> tuple[float, ...]:
    """Floats that add up to a constant, all but the last with only 24 bits."""
    if count == 1:
        return (float(constant),)
    first = float(np.float32(float(constant)))
    return (first, *_pieces(constant - first, count - 1))


with ctx.workprec(200):
    _HALF_PI = _pieces(arb.pi() / 2, 4)
    _LOG_TWO = _pieces(arb.const_log2(), 3)


@kernel_function
def _series(c: tuple[float, ...], s: float) -> float:
    high = c[4] + s * (c[5] + s * (c[6] + s * c[7]))
    return c[0] + s * (c[1] + s * (c[2] + s * (c[3] + s * high)))


@kernel_function
def _turned_sine(x: float, quarter_turns: float) -> float:
    k = np.rint(x * (2 / math.pi))
    r = x - k * _HALF_PI[0] - k * _HALF_PI[1] - k * _HALF_PI[2] - k * _HALF_PI[3]
    s = r * r
    sine = r + r * s * _series(_SINE, s)
    cosine = 1.0 + s * _series(_COSINE, s)
    quadrant = k + quarter_turns
    quadrant -= 4.0 * np.floor(0.25 * quadrant)
    value = cosine if abs(quadrant - 2.0) == 1.0 else sine
    value = -value if quadrant >= 2.0 else value
    return value if abs(x) < LARGEST_ANGLE else np.nan


@kernel_function
def sin(x: float) -> float:
    """sin x, or NaN past `LARGEST_ANGLE`, which sends an orbit to the wide arithmetic."""
    return _turned_sine(x, 0.0)


@kernel_function
def cos(x: float) -> float:
    return _turned_sine(x, 1.0)


@kernel_function
def power_of_two(exponent: int) -> float:
    """2^exponent, or 0 below float64's normal range."""
    return np.int64(max(min(exponent + 1023, 2047), 0) << 52).view(np.float64)


@kernel_function
def exp(x: float) -> float:
    k = np.rint(min(max(x, -750.0), 750.0) * (1 / math.log(2)))
    r = x - k * _LOG_TWO[0] - k * _LOG_TWO[1] - k * _LOG_TWO[2]
    s = r * r
    value = 1.0 + (r + s * (_series(_EVEN, s) + r * _series(_ODD, s)))
    value *= power_of_two(np.int64(np.int32(k)))
    return 0.0 if x < -708.0 else np.inf if x > 709.0 else value


@kernel_function
def sign(x: float) -> float:
    return 1.0 if x > 0.0 else -1.0 if x < 0.0 else x


@kernel_function
def least(a: float, b: float) -> float:
    return a if (a < b) | (a != a) else b


@kernel_function
def greatest(a: float, b: float) -> float:
    return a if (a > b) | (a != a) else b


@kernel_function
def keep(condition: float, value: float) -> float:
    return value if condition != 0.0 else 0.0
