"""The table of operations in float64 lanes. The C library's functions take one number at a time.

Each function is good to two units in the last place, and gives the same bits on every processor.
One that leaves float64's range raises the processor's flag for that, as a product would.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from flint import arb, ctx

from dynsys.engine.arithmetic.lanes import (
    DOUBLE,
    WHOLE,
    Lanes,
    Operand,
    at_least,
    at_most,
    fused,
    intrinsic,
    spread,
    unless,
    where,
)
from dynsys.engine.arithmetic.operations import DRAWS

LARGEST_ANGLE = 2.0**29  # up to here, three floats hold enough of π/2
ROUNDER = 2.0**52  # a whole number that is added to this sits in the sum's last bits
BIAS = 1023


def _pieces(constant: arb, count: int) -> tuple[float, ...]:
    """Floats that add up to a constant."""
    return (float(constant), *_pieces(constant - float(constant), count - 1)) if count else ()


with ctx.workprec(200):
    _HALF_PI = _pieces(arb.pi() / 2, 3)
    _QUARTER_PI = _pieces(arb.pi() / 4, 2)
    _TWO_THIRDS = _pieces(arb(2) / 3, 2)
    _SHORT_LOG_TWO = float(np.float32(math.log(2)))  # its multiples are exact
    _LOG_TWO = (_SHORT_LOG_TWO, float(arb.const_log2() - _SHORT_LOG_TWO))


class Series(NamedTuple):
    """A power series, to be replaced on an interval by a polynomial of a few terms."""

    coefficient: Callable[[int], float]
    interval: tuple[float, float]
    terms: int

    @functools.cache  # noqa: B019
    def _economised(self) -> np.ndarray:
        """The series less its high Chebyshev terms, which is close to the best polynomial."""
        taylor = np.polynomial.Polynomial([self.coefficient(k) for k in range(self.terms + 16)])
        dropped = taylor.convert(self.interval, np.polynomial.Chebyshev)
        dropped.coef[: self.terms] = 0
        return (taylor - dropped.convert(kind=np.polynomial.Polynomial)).coef[: self.terms]

    def __call__(self, x: Lanes) -> Lanes:
        *rest, second, first = self._economised()
        total = fused(first, x, second)
        for coefficient in reversed(rest):
            total = fused(total, x, coefficient)
        return total


_EXP = Series(lambda k: 1 / math.factorial(k + 2), (-0.35, 0.35), 11)  # (eʳ − 1 − r)/r²
_SINE = Series(lambda k: -((-1) ** k) / math.factorial(2 * k + 3), (0, 0.62), 7)
_COSINE = Series(lambda k: -((-1) ** k) / math.factorial(2 * k + 2), (0, 0.62), 7)
_ARTANH = Series(lambda k: 2 / (2 * k + 3), (0, 0.03), 7)  # (2 artanh s − 2s)/s³, in s²
_ARTANH_TAIL = Series(lambda k: 2 / (2 * k + 5), (0, 0.03), 8)
_ARCTAN = Series(lambda k: -((-1) ** k) / (2 * k + 3), (0, 0.25), 13)


class Scaled(NamedTuple):
    """mantissa·2^exponent, which need not be in float64's range."""

    mantissa: Lanes
    exponent: Lanes

    def float(self) -> Lanes:
        exponent = at_most(at_least(self.exponent, 2.0 - 2 * BIAS), 2.0 * BIAS)
        half = floor(0.5 * exponent)
        return self.mantissa * power_of_two(half) * power_of_two(exponent - half)


def floor(x: Lanes) -> Lanes:
    return intrinsic("floor", x)


def nearest(x: Lanes) -> Lanes:
    return intrinsic("rint", x)


def power_of_two(exponent: Lanes) -> Lanes:
    """For whole exponents from −1023, which gives 0, to 1024, which gives infinity."""
    return ((exponent + (ROUNDER + BIAS)).viewed_as(WHOLE) << 52).viewed_as(DOUBLE)


def exponent_of(size: Lanes) -> Lanes:
    """The floor of log₂ of a positive float."""
    field = size.viewed_as(WHOLE) >> 52
    return (field | int(np.float64(ROUNDER).view(np.int64))).viewed_as(DOUBLE) - (ROUNDER + BIAS)


def _reduced(x: Lanes, correction: Lanes | None = None) -> tuple[Lanes, Lanes, Lanes]:
    """n, head and tail, such that e^(x + correction) = 2ⁿ(1 + head + tail). The head is exact."""
    n = nearest(x * (1 / math.log(2)))
    head = fused(n, -_LOG_TWO[0], x)
    rest = n * -_LOG_TWO[1] if correction is None else fused(n, -_LOG_TWO[1], correction)
    r = head + rest
    return n, head, fused(r * r, _EXP(r), rest)


def exp(x: Lanes) -> Lanes:
    n, head, tail = _reduced(x)
    usual = (1.0 + (head + tail)) * power_of_two(n)
    return unless(abs(x) > 700.0, (usual,), lambda: (scaled_exp(x).float(),))[0]


def scaled_exp(x: Lanes, correction: Lanes | None = None) -> Scaled:
    n, head, tail = _reduced(x, correction)
    # Past this, x's own rounding has left no digit of the mantissa.
    return Scaled(where(abs(x) > 2.0**50, 1.0, 1.0 + (head + tail)), n)


def _expm1_in_parts(x: Lanes) -> tuple[Lanes, Lanes]:
    n, head, tail = _reduced(x)
    scale = power_of_two(n)
    return fused(scale, head, scale - 1.0), scale * tail


def expm1(x: Lanes) -> Lanes:
    head, tail = _expm1_in_parts(at_most(at_least(x, -40.0), 700.0))
    return _if_large(x, 700.0, head + tail, exp)


def _if_large(x: Lanes, bound: float, usual: Lanes, large: Callable[[Lanes], Lanes]) -> Lanes:
    is_large = x > bound
    return unless(is_large, (usual,), lambda: (where(is_large, large(at_least(x, bound)), usual),))[
        0
    ]


def tanh(x: Lanes) -> Lanes:
    """−e/(2 + e) for e = expm1(−2|x|), with a Newton step to undo the rounding of both."""
    head, tail = _expm1_in_parts(-2.0 * at_most(abs(x), 20.0))
    e = head + tail
    inverse = -1.0 / (2.0 + e)
    rough = e * inverse
    residual = fused(rough, head, fused(2.0, rough, head)) + fused(rough, tail, tail)
    return intrinsic("copysign", fused(residual, inverse, rough), x)


def _octave(x: Lanes) -> Lanes:
    """The n for which x/2ⁿ is between √½ and √2."""
    return at_most(exponent_of(x * math.sqrt(2)), BIAS - 1)


def _log_of(f: Lanes, n: Lanes) -> Lanes:
    """log(2ⁿ(1 + f)), from log(1 + f) = 2 artanh s = f − s(f − s²·series), for s = f/(2 + f)."""
    s = f / (2.0 + f)
    square = s * s
    small = fused(s, fused(square, _ARTANH(square), -f), n * _LOG_TWO[1])
    return fused(n, _LOG_TWO[0], f) + small


def _with_limits_of_log(x: Lanes, value: Lanes) -> Lanes:
    special = where(x < 0.0, math.nan, where(x.equals(0.0), -math.inf, x))
    return where((x > 0.0) & (x < math.inf), value, special)


def _reduced_for_log(x: Lanes) -> tuple[Lanes, Lanes]:
    """f and n, such that x = 2ⁿ(1 + f)."""

    def moved() -> tuple[Lanes, Lanes]:
        octaves = where(x < 1.0, -256.0, 256.0)
        return x * power_of_two(-octaves), octaves

    is_extreme = (x < 2.0**-1000) | (x > 2.0**1000)
    middling, octaves = unless(is_extreme, (x, spread(0.0, x.width)), moved)
    n = _octave(middling)
    return fused(middling, power_of_two(-n), -1.0), n + octaves


def log(x: Lanes, octaves: Lanes | None = None) -> Lanes:
    """Of x·2^octaves."""
    f, n = _reduced_for_log(x)
    return _with_limits_of_log(x, _log_of(f, n if octaves is None else n + octaves))


def log1p(x: Lanes) -> Lanes:
    n = _octave(1.0 + x)
    scale = power_of_two(-n)
    usual = _with_limits_of_log(1.0 + x, _log_of(fused(x, scale, scale - 1.0), n))
    return _if_large(x, 2.0**1000, usual, log)


def _sum_in_parts(larger: Lanes, smaller: Lanes) -> tuple[Lanes, Lanes]:
    total = larger + smaller
    return total, (larger - total) + smaller


def _product_in_parts(a: Lanes, b: Operand) -> tuple[Lanes, Lanes]:
    product = a * b
    return product, fused(a, b, -product)


def _log_in_parts(x: Lanes, octaves: Operand) -> tuple[Lanes, Lanes]:
    """The logarithm to 64 bits, since a power magnifies its error up to 700 times."""
    f, n = _reduced_for_log(x)
    n = n + octaves
    inverse = 1.0 / (2.0 + f)
    s = f * inverse
    s_error = fused(-s, f, fused(-2.0, s, f)) * inverse
    square, square_error = _product_in_parts(s, s)
    cube, cube_error = _product_in_parts(square, s)
    term, term_error = _product_in_parts(cube, _TWO_THIRDS[0])
    small = cube * fused(square, _ARTANH_TAIL(square), _TWO_THIRDS[1])
    small = fused(fused(square_error, s, cube_error), _TWO_THIRDS[0], small + term_error)
    small = fused(2.0 * s_error, fused(square, square, square) + 1.0, small)
    head, first_error = _sum_in_parts(n * _LOG_TWO[0], 2.0 * s)
    head, second_error = _sum_in_parts(head, term)
    return _sum_in_parts(head, fused(n, _LOG_TWO[1], small + first_error + second_error))


def scaled_power(x: Lanes, y: Lanes, octaves: Operand = 0.0) -> Scaled:
    """(x·2^octaves)ʸ."""
    size = abs(x)
    head, tail = _log_in_parts(size, octaves)
    head = _with_limits_of_log(size, head)
    product, error = _product_in_parts(head, y)
    mantissa, exponent = scaled_exp(product, fused(tail, y, error))
    is_whole = floor(y).equals(y)
    is_odd = is_whole & floor(0.5 * y).differs(0.5 * y)
    mantissa = where(is_odd, intrinsic("copysign", mantissa, x), mantissa)
    mantissa = where((x < 0.0) & (x > -math.inf) & ~is_whole, math.nan, mantissa)
    is_one = y.equals(0.0) | (head.equals(0.0) & ((x > 0.0) | abs(y).equals(math.inf)))
    return Scaled(where(is_one, 1.0, mantissa), where(is_one, 0.0, exponent))


def _turned_sine(x: Lanes, quarter_turns: int) -> Lanes:
    k = nearest(x * (2 / math.pi))
    r = x
    for piece in _HALF_PI:
        r = fused(k, -piece, r)
    square = r * r
    sine = fused(r * square, _SINE(square), r)
    cosine = fused(square, _COSINE(square), 1.0)
    quadrant = (k + (1.5 * ROUNDER + quarter_turns)).viewed_as(WHOLE)
    value = where((quadrant & 1).equals(0), sine, cosine)
    value = (value.viewed_as(WHOLE) ^ ((quadrant & 2) << 62)).viewed_as(DOUBLE)
    is_large = abs(x) >= LARGEST_ANGLE

    def by_the_c_library() -> tuple[Lanes]:
        return (where(is_large, intrinsic("cos" if quarter_turns else "sin", x), value),)

    return unless(is_large, (value,), by_the_c_library)[0]


def sin(x: Lanes) -> Lanes:
    return _turned_sine(x, 0)


def cos(x: Lanes) -> Lanes:
    return _turned_sine(x, 1)


def atan(x: Lanes) -> Lanes:
    """A multiple of π/4, and the arctangent of something no larger than ½."""
    size = abs(x)
    is_large = size > 2.0
    is_middling = size > 0.5
    above = where(is_large, -1.0, where(is_middling, size - 1.0, size))
    below = where(is_large, size, where(is_middling, size + 1.0, 1.0))
    eighths = is_large.as_float() + is_middling.as_float()
    r = above / below
    square = r * r
    small = fused(r * square, _ARCTAN(square), eighths * _QUARTER_PI[1])
    return intrinsic("copysign", fused(eighths, _QUARTER_PI[0], r + small), x)


def sign(x: Lanes) -> Lanes:
    return where(x > 0.0, 1.0, where(x < 0.0, -1.0, x))


def quotient(a: Lanes, b: Lanes, inverse: Lanes) -> Lanes:
    """a/b, to the last bit, from the rounded 1/b and without the divider (Markstein's correction).

    A residual of 0 or NaN means that the product is right already.
    """
    rough = a * inverse
    residual = fused(-rough, b, a)
    return where(residual.differs(0.0), fused(residual, inverse, rough), rough)


FLOATS: dict[str, Callable[..., Lanes]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "sqrt": lambda x: intrinsic("sqrt", x),
    "pow": lambda x, y: scaled_power(x, y).float(),
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "sin": sin,
    "cos": cos,
    "tanh": tanh,
    "atan": atan,
    "abs": abs,
    "sign": sign,
    "floor": floor,
    "min": lambda a, b: where((a < b) | ~a.equals(a), a, b),
    "max": lambda a, b: where((a > b) | ~a.equals(a), a, b),
    "lt": lambda a, b: (a < b).as_float(),
    "le": lambda a, b: (a <= b).as_float(),
    "eq": lambda a, b: a.equals(b).as_float(),
    "keep": lambda condition, value: where(condition.equals(0.0), 0.0, value),
    **DRAWS,
}
