"""The table of operations on intervals, in lanes, with every end rounded outward.

Wide boxes need endpoints: a ball around [0, 4] cannot say that its square is not negative. A result
that is exact stays so, which keeps a mask decided and a sum of squares at or above 0.
"""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

from flint import arb, ctx

from dynsys.engine.arithmetic.balls import fraction
from dynsys.engine.arithmetic.elementary import exponent_of, floor, nearest, power_of_two, sign
from dynsys.engine.arithmetic.lanes import (
    Lanes,
    Operand,
    at_least,
    at_most,
    fused,
    intrinsic,
    spread,
    where,
)
from dynsys.engine.arithmetic.operations import to_float

SMOOTH, ROUGH, MAY_BE_NAN = 0.0, 1.0, 2.0  # a rough value may jump, or be infinite
SLACK = 2.0**-51  # twice the most by which one operation rounds, as a share of its result
TINY = 2.0**-900  # below this, a product's residual may be lost to underflow
LARGEST = sys.float_info.max


class Ends(NamedTuple):
    low: Lanes
    high: Lanes


class Interval(NamedTuple):
    """Each value that an operation has on its operands, and a grade for how that behaves."""

    low: Lanes
    high: Lanes
    grade: Lanes

    @property
    def ends(self) -> Ends:
        return Ends(self.low, self.high)


def around(value: Fraction) -> tuple[float, float]:
    """The floats next below and above a rational, or twice the one that it is."""
    near = min(max(to_float(value), -LARGEST), LARGEST)
    low = near if near <= value else math.nextafter(near, -math.inf)
    return low, near if near >= value else math.nextafter(near, math.inf)


def _thin(value: Operand) -> Ends:
    lanes = value if isinstance(value, Lanes) else spread(value, 1)
    return Ends(lanes, lanes)


def _enclosing(constant: Callable[[], arb]) -> Ends:
    with ctx.workprec(200):
        ball = constant()
        low, high = around(fraction(ball.lower()))[0], around(fraction(ball.upper()))[1]
    return Ends(spread(low, 1), spread(high, 1))


def _rounded(value: Lanes, is_exact: Lanes) -> Ends:
    """Around a result that was rounded to the nearest, which never changes its sign."""
    size = abs(value)
    inner = at_least(fused(at_most(size, LARGEST), 1 - SLACK, -TINY), 0.0)
    outer = fused(size, 1 + SLACK, TINY)
    is_negative = intrinsic("copysign", 1.0, value) < 0.0
    low = where(is_negative, -outer, inner)
    high = where(is_negative, -inner, outer)
    is_number = value.equals(value)  # ∞ − ∞ and 0·∞ become the whole line
    return Ends(
        where(is_exact, value, where(is_number, low, -math.inf)),
        where(is_exact, value, where(is_number, high, math.inf)),
    )


def _sum(a: Lanes, b: Lanes) -> Ends:
    total = a + b
    return _rounded(total, (total - a).equals(b) & (total - b).equals(a))


def _product(a: Lanes, b: Lanes) -> Ends:
    value = a * b
    is_in_range = (abs(value) > TINY) | a.equals(0.0) | b.equals(0.0)
    return _rounded(value, fused(a, b, -value).equals(0.0) & is_in_range)


def _hull(parts: Sequence[Ends]) -> Ends:
    lows, highs = zip(*parts)
    return Ends(functools.reduce(at_most, lows), functools.reduce(at_least, highs))


def _chosen(condition: Lanes, then: Ends, otherwise: Ends) -> Ends:
    return Ends(*(where(condition, a, b) for a, b in zip(then, otherwise)))


def _fixed(low: float, high: float) -> Ends:
    return Ends(spread(low, 1), spread(high, 1))


def add(a: Ends, b: Ends) -> Ends:
    return Ends(_sum(a.low, b.low).low, _sum(a.high, b.high).high)


def negative(a: Ends) -> Ends:
    return Ends(-a.high, -a.low)


def subtract(a: Ends, b: Ends) -> Ends:
    return add(a, negative(b))


def multiply(a: Ends, b: Ends) -> Ends:
    def distinct(ends: Ends) -> Sequence[Lanes]:
        return ends[:1] if ends.low is ends.high else ends

    return _hull([_product(x, y) for x in distinct(a) for y in distinct(b)])


def magnitude(a: Ends) -> Ends:
    return Ends(at_least(at_least(a.low, -a.high), 0.0), at_least(-a.low, a.high))


def square(a: Ends) -> Ends:
    low, high = magnitude(a)
    return Ends(_product(low, low).low, _product(high, high).high)


def _is_one_sided(a: Ends, b: Ends) -> Lanes:
    """Whether a/b can only grow toward +∞ at its pole, as c/‖g‖ does."""
    return b.low.equals(0.0) & (b.high > 0.0) & (a.low > 0.0)


def divide(a: Ends, b: Ends) -> Ends:
    def inverse(x: Lanes) -> Ends:
        value = 1.0 / x
        return _rounded(value, fused(value, x, -1.0).equals(0.0))

    inverses = Ends(inverse(b.high).low, inverse(b.low).high)
    least = where(_is_one_sided(a, b), _product(a.low, inverses.low).low, -math.inf)
    has_pole = (b.low <= 0.0) & (b.high >= 0.0)
    return _chosen(has_pole, Ends(least, spread(math.inf, 1)), multiply(a, inverses))


def _rising(function: Callable[[Lanes], Ends]) -> Callable[[Ends], Ends]:
    return lambda a: Ends(function(a.low).low, function(a.high).high)


@_rising
def root(x: Lanes) -> Ends:
    x = where(x > 0.0, x, 0.0)
    value = intrinsic("sqrt", x)
    return _rounded(value, fused(value, value, -x).equals(0.0) & ((x > TINY) | x.equals(0.0)))


def _series(x: Ends, coefficient: Callable[[int], Fraction], terms: int, reach: float) -> Ends:
    """A power series on |x| ≤ reach, where each term from the `terms`-th on is under half the last.

    Horner's rule takes it at one end. Its rounding, the tail and the other end are bounded here.
    """
    sizes = [abs(coefficient(k)) * Fraction(reach) ** k for k in range(terms + 1)]
    error = around(terms * Fraction(SLACK) * sum(sizes) + 2 * sizes[-1])[1]
    slope = around(
        2 * sum((k * size for k, size in enumerate(sizes)), Fraction(0)) / Fraction(reach)
    )
    total = spread(float(coefficient(terms - 1)), 1)
    for k in reversed(range(terms - 1)):
        total = fused(total, x.low, float(coefficient(k)))
    radius = fused(x.high - x.low, slope[1], 2 * error)
    found = add(_thin(total), Ends(-radius, radius))
    return _chosen(magnitude(x).high <= reach, found, _fixed(-math.inf, math.inf))


@_rising
def exp(x: Lanes) -> Ends:
    held = at_most(at_least(x, -600.0), 700.0)
    octaves = nearest(held * (1 / math.log(2)))
    rest = subtract(_thin(held), multiply(_thin(octaves), _enclosing(arb.const_log2)))
    low, high = _series(rest, lambda k: Fraction(1, math.factorial(k)), 14, 0.35)
    scale = power_of_two(octaves)
    return Ends(where(x < -600.0, 0.0, low * scale), where(x > 700.0, math.inf, high * scale))


@_rising
def log(x: Lanes) -> Ends:
    """log(2ⁿm) = n log 2 + 2 artanh((m − 1)/(m + 1))."""
    held = at_most(at_least(x, TINY), 1 / TINY)
    octaves = exponent_of(held * math.sqrt(2))
    m = _thin(held * power_of_two(-octaves))
    s = divide(subtract(m, _thin(1.0)), add(m, _thin(1.0)))
    series = _series(square(s), lambda k: Fraction(2, 2 * k + 1), 11, 0.03)
    low, high = add(multiply(_thin(octaves), _enclosing(arb.const_log2)), multiply(s, series))
    return Ends(where(x < TINY, -math.inf, low), where(x > 1 / TINY, math.inf, high))


@_rising
def atan(x: Lanes) -> Ends:
    """The angle is halved twice. Past 1e100 it moves by less than any rounding."""
    y = _thin(at_most(at_least(x, -1e100), 1e100))
    for _ in range(2):
        y = divide(y, add(_thin(1.0), root(add(_thin(1.0), square(y)))))
    return multiply(y, _series(square(y), lambda k: Fraction(4 * (-1) ** k, 2 * k + 1), 21, 0.18))


def _within_one(a: Ends) -> Ends:
    return Ends(at_least(a.low, -1.0), at_most(a.high, 1.0))


def sin(a: Ends) -> Ends:
    pi = _enclosing(arb.pi)

    def at(x: Lanes) -> Ends:
        turns = nearest(x * (1 / math.pi))
        rest = subtract(_thin(x), multiply(_thin(turns), pi))
        terms = _series(
            square(rest), lambda k: Fraction((-1) ** k, math.factorial(2 * k + 1)), 11, 2.5
        )
        value = multiply(rest, terms)
        return _chosen(floor(0.5 * turns).equals(0.5 * turns), value, negative(value))

    def meets(phase: float) -> Lanes:
        """Whether the angle may be so many whole turns, and this share of one."""
        low, high = subtract(divide(a, add(pi, pi)), _thin(phase))
        return floor(high) >= low

    low, high = _hull([at(a.low), at(a.high)])
    found = _within_one(Ends(where(meets(-0.25), -1.0, low), where(meets(0.25), 1.0, high)))
    return _chosen(magnitude(a).high < 1e15, found, _fixed(-1.0, 1.0))


def cos(a: Ends) -> Ends:
    return sin(add(a, _enclosing(lambda: arb.pi() / 2)))


def tanh(a: Ends) -> Ends:
    one = _thin(1.0)
    growth = exp(add(a, a))
    return _within_one(subtract(one, divide(_thin(2.0), add(growth, one))))


def power(a: Ends, b: Ends) -> Ends:
    """A negative base has no power but a whole one, and tracing writes those out."""
    return _chosen(a.low < 0.0, _fixed(-math.inf, math.inf), exp(multiply(b, log(a))))


def _is_bounded(a: Ends) -> Lanes:
    return (a.low > -math.inf) & (a.high < math.inf)


def _continuous(function: Callable[..., Ends]) -> Callable[..., Interval]:
    def operation(*operands: Interval) -> Interval:
        ends = function(*(operand.ends for operand in operands))
        own = where(_is_bounded(ends), SMOOTH, MAY_BE_NAN)
        return Interval(*ends, functools.reduce(at_least, (each.grade for each in operands), own))

    return operation


def _periodic(function: Callable[[Ends], Ends]) -> Callable[[Interval], Interval]:
    """It has no value at infinity."""
    return lambda a: Interval(*function(a.ends), where(_is_bounded(a.ends), a.grade, MAY_BE_NAN))


def _quotient(a: Interval, b: Interval) -> Interval:
    found = _continuous(divide)(a, b)
    at_pole = at_least(at_least(a.grade, b.grade), ROUGH)
    return found._replace(grade=where(_is_one_sided(a.ends, b.ends), at_pole, found.grade))


def _root(a: Interval) -> Interval:
    found = _continuous(root)(a)
    own = where(a.low < 0.0, MAY_BE_NAN, where(a.low > 0.0, SMOOTH, ROUGH))
    return found._replace(grade=at_least(found.grade, own))


def _jumping(low: Lanes, high: Lanes) -> Interval:
    return Interval(low, high, where(low.equals(high), SMOOTH, ROUGH))


def _staircase(function: Callable[[Lanes], Lanes]) -> Callable[[Interval], Interval]:
    def operation(a: Interval) -> Interval:
        found = _jumping(function(a.low), function(a.high))
        return found._replace(grade=where(a.grade < MAY_BE_NAN, found.grade, MAY_BE_NAN))

    return operation


def _comparison(
    must: Callable[[Interval, Interval], Lanes], may: Callable[[Interval, Interval], Lanes]
) -> Callable[[Interval, Interval], Interval]:
    def operation(a: Interval, b: Interval) -> Interval:
        # NaN compares as false, so it can lead to a number after all.
        is_unknown = at_least(a.grade, b.grade) >= MAY_BE_NAN
        return _jumping((must(a, b) & ~is_unknown).as_float(), (may(a, b) | is_unknown).as_float())

    return operation


def _extreme(is_least: bool) -> Callable[[Interval, Interval], Interval]:
    choose = at_most if is_least else at_least

    def operation(a: Interval, b: Interval) -> Interval:
        """A branch that is not taken does not lower the grade."""
        below, above = (a, b) if is_least else (b, a)
        worse = at_least(a.grade, b.grade)
        own = where(below.high < above.low, a.grade, where(above.high < below.low, b.grade, worse))
        grade = where(worse < MAY_BE_NAN, own, worse)
        return Interval(choose(a.low, b.low), choose(a.high, b.high), grade)

    return operation


def _kept(a: Interval, b: Interval) -> Interval:
    is_known = a.grade < MAY_BE_NAN
    always = is_known & ((a.low > 0.0) | (a.high < 0.0))
    never = is_known & a.low.equals(0.0) & a.high.equals(0.0)
    either = (at_most(b.low, 0.0), at_least(b.high, 0.0), at_least(b.grade, ROUGH))
    return Interval(*(where(always, own, where(never, 0.0, both)) for own, both in zip(b, either)))


INTERVALS: dict[str, Callable[..., Interval]] = {
    "add": _continuous(add),
    "sub": _continuous(subtract),
    "mul": _continuous(multiply),
    "div": _quotient,
    "neg": lambda a: Interval(*negative(a.ends), a.grade),
    "sqrt": _root,
    "pow": _continuous(power),
    "exp": _continuous(exp),
    "expm1": _continuous(lambda a: subtract(exp(a), _thin(1.0))),
    "log": _continuous(log),
    "log1p": _continuous(lambda a: log(add(a, _thin(1.0)))),
    "sin": _periodic(sin),
    "cos": _periodic(cos),
    "tanh": _continuous(tanh),
    "atan": _continuous(atan),
    "abs": lambda a: Interval(*magnitude(a.ends), a.grade),
    "sign": _staircase(sign),
    "floor": _staircase(floor),
    "min": _extreme(is_least=True),
    "max": _extreme(is_least=False),
    "lt": _comparison(lambda a, b: a.high < b.low, lambda a, b: a.low < b.high),
    "le": _comparison(lambda a, b: a.high <= b.low, lambda a, b: a.low <= b.high),
    "eq": _comparison(
        lambda a, b: a.low.equals(b.high) & a.high.equals(b.low),
        lambda a, b: (a.low <= b.high) & (b.low <= a.high),
    ),
    "keep": _kept,
}
# These know that their two operands are one number.
OF_ITSELF: dict[str, Callable[[Interval], Interval]] = {
    "mul": _continuous(square),
    "eq": lambda a: _jumping((a.grade < MAY_BE_NAN).as_float(), spread(1.0, a.low.width)),
}
