"""Random numbers as functions of a seed and a step, by Philox4x32-10 (Salmon and others, 2011).

Each function is written once, for Python's numbers and for lanes. It uses only operations that
round alike everywhere, so a draw is the same float64 in every arithmetic.
"""

import math
import struct
from collections.abc import Callable
from typing import Any, TypeAlias

from dynsys.engine.arithmetic import lanes
from dynsys.engine.arithmetic.lanes import DOUBLE, WHOLE, Lanes

Whole: TypeAlias = Any  # an int, or lanes of them
Real: TypeAlias = Any  # a float, or lanes of them

WORD = 2**32 - 1
NUMBERS = 2**20  # of the draws in one step. An operand holds seed + 2³²·number
ROW_BITS = 26  # an operand of `shuffled` holds rows·2²⁶ + place
SHUFFLES = 32
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_FRACTION = 2**52 - 1  # a float's last bits
_ONE = 1023 << 52
_ROUNDER = 1075 << 52  # 2⁵²
_ROOT_HALF = 0x3FE6A09E667F3BCD
_ARTANH = [4 / (2 * k + 1) for k in range(8)]
_SINE = [(-1) ** k * (math.pi / 2) ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(9)]


def philox(counter: tuple[Whole, ...], key: tuple[Whole, Whole]) -> tuple[Whole, ...]:
    """Four words of 32 bits, from four and two."""
    a, b, c, d = counter
    for turn in range(10):
        left = (a & WORD) * _MULTIPLIERS[0]
        right = (c & WORD) * _MULTIPLIERS[1]
        keys = [word + turn * step for word, step in zip(key, _KEY_STEPS)]
        a, b, c, d = (right >> 32) ^ b ^ keys[0], right, (left >> 32) ^ d ^ keys[1], left
    return a & WORD, b & WORD, c & WORD, d & WORD


def uniform_at(seed: Whole, t: Whole, number: Whole) -> Real:
    """One of 2⁵² evenly spaced values strictly between 0 and 1."""
    return _unit(*_block(seed, t, number)[:2])


def normal_at(seed: Whole, t: Whole, number: Whole) -> Real:
    """By Box and Muller's method, with the sine of half a turn for that of a whole one."""
    words = _block(seed, t, number)
    side = 2.0 * _unit(*words[2:]) - 1.0
    square = _minus_twice_log(_unit(*words[:2]))
    radius = lanes.intrinsic("sqrt", square) if isinstance(square, Lanes) else math.sqrt(square)
    return radius * (side * _polynomial(_SINE, side * side))


def _block(seed: Whole, t: Whole, number: Whole) -> tuple[Whole, ...]:
    return philox((t, t >> 32, number, 0), (seed, 0))


def _unit(high: Whole, low: Whole) -> Real:
    return _from_bits((high << 20) | (low >> 12) | _ONE) - (1 - 2.0**-53)


def _minus_twice_log(u: Real) -> Real:
    """From u = 2ⁿm with m between √½ and √2, and log m = 2 artanh((m − 1)/(m + 1))."""
    shifted = _bits(u) + (_ONE - _ROOT_HALF)
    m = _from_bits((shifted & _FRACTION) + _ROOT_HALF)
    s = (1.0 - m) / (1.0 + m)
    return (1023.0 - _real(shifted >> 52)) * math.log(4) + s * _polynomial(_ARTANH, s * s)


def _polynomial(coefficients: list[float], x: Real) -> Real:
    total: Real = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def shuffled(places: Real, u: Real) -> Real:
    """The row at one place in the order that a uniform draw chooses, without listing the others.

    This is Hoang, Morris and Rogaway's swap-or-not. Each round pairs all rows off at random, and
    a coin says whether a pair is swapped.
    """
    rows = (_whole(places) >> ROW_BITS) & WORD
    key = _bits(u + 1.0)

    def shuffle(turn: Whole, row: Whole) -> Whole:
        word = _mixed(_mixed(key + turn * _KEY_STEPS[0]) ^ (key >> 32))
        partner = ((word * rows) >> 32) - row
        partner = _chosen(partner < 0, partner + rows, partner)
        coin = _mixed(word ^ (_chosen(partner > row, partner, row) << 5) ^ _KEY_STEPS[1]) >> 31
        return _chosen(coin > 0, partner, row)

    row = _whole(places) & (2**ROW_BITS - 1)
    if isinstance(row, Lanes):
        return _real(lanes.folded(shuffle, SHUFFLES, lanes.spread(row, max(row.width, key.width))))
    for turn in range(SHUFFLES):
        row = shuffle(turn, row)
    return _real(row)


def _mixed(word: Whole) -> Whole:
    """MurmurHash3's last stage."""
    word = word & WORD
    word = ((word ^ (word >> 16)) * 0x85EBCA6B) & WORD
    word = ((word ^ (word >> 13)) * 0xC2B2AE35) & WORD
    return word ^ (word >> 16)


def _chosen(condition: Any, chosen: Whole, otherwise: Whole) -> Whole:
    if isinstance(condition, Lanes):
        return lanes.where(condition, chosen, otherwise)
    return chosen if condition else otherwise


def _bits(x: Real) -> Whole:
    if isinstance(x, Lanes):
        return x.viewed_as(WHOLE)
    return int.from_bytes(struct.pack("<d", x), "little")


def _from_bits(bits: Whole) -> Real:
    if isinstance(bits, Lanes):
        return bits.viewed_as(DOUBLE)
    return struct.unpack("<d", bits.to_bytes(8, "little"))[0]


def _whole(x: Real) -> Whole:
    """For whole floats from 0 to below 2⁵². Any other, even NaN, gives some number of 52 bits."""
    return _bits(x + 2.0**52) & _FRACTION


def _real(number: Whole) -> Real:
    return _from_bits(number | _ROUNDER) - 2.0**52


def _of_operands(draw: Callable[[Whole, Whole, Whole], Real]) -> Callable[[Real, Real], Real]:
    def operation(source: Real, t: Real) -> Real:
        both = _whole(source)
        return draw(both & WORD, _whole(t), both >> 32)

    return operation


uniform = _of_operands(uniform_at)
normal = _of_operands(normal_at)
