"""The sign of a function of S and the parameters, for all S in an interval and all over a region.

Each factor is written in Bernstein's basis of the interval, whose coefficients bound its values.
"""

from fractions import Fraction

from dynsys.engine.arithmetic.positivity import Known
from dynsys.engine.arithmetic.rational_functions import Ratio
from dynsys.engine.arithmetic.regions import ONE, RUNNING, Region, in_powers, with_value

RAISES = (0, 2, 6)  # of the degree, each of which brings the coefficients nearer to the values
MOST_HALVINGS = 6
Span = tuple[Ratio, Ratio | None]  # open, and None is infinity


def at(region: Region, function: Ratio, point: Ratio) -> Ratio:
    """The function at one S."""
    if not region.reduced(with_value(Ratio(function.bottom), "S", point)):
        raise region.undecided(function, point)
    return region.reduced(with_value(function, "S", point))


def require_on(region: Region, function: Ratio, span: Span, known: Known = Known.POSITIVE) -> None:
    """Raise Undecided unless it has a value and this sign on the span, which must not be empty."""
    function = region.reduced(function)
    if not function:
        region.require(function, known)
        return
    low, high = span
    middle = low + 1 if high is None else (low + high) / 2
    rest = ONE
    for part, due, turn in ((function.bottom, Known.POSITIVE, -1), (function.top, known, 1)):
        content, factors = region.factors(part)
        rest *= 1 if content > 0 else -1
        for polynomial, power in factors:
            factor = Ratio(polynomial)
            if "S" not in factor.names:
                rest *= factor ** (turn * power)
            elif due == Known.POSITIVE or power % 2:
                side = region.side(at(region, factor, middle)) or 1
                _require_factor(region, side * factor, span, due, MOST_HALVINGS)
                rest *= side**power
    region.require(rest, known)


def sign_beyond(region: Region, function: Ratio, point: Ratio) -> int:
    """Its sign just above one S, all over the region."""
    moved = region.reduced(with_value(function, "S", point + RUNNING))
    if not moved:
        return 0
    first = (next(c for c in in_powers(Ratio(p), "S") if c) for p in (moved.top, moved.bottom))
    top, bottom = map(region.sign, first)
    return top * bottom


def _require_factor(region: Region, factor: Ratio, span: Span, known: Known, halvings: int) -> None:
    low, high = span
    degree = len(in_powers(factor, "S")) - 1
    if high is None:
        mapped = with_value(factor, "S", low + RUNNING)
    else:
        mapped = with_value(factor, "S", (low + high * RUNNING) / (1 + RUNNING))
        mapped *= (1 + RUNNING) ** degree
    options = [
        [c for c in map(region.reduced, in_powers(mapped * (1 + RUNNING) ** k, "S")) if c]
        for k in (RAISES if degree > 1 else RAISES[:1])
    ]
    is_plain = all(region.side(c) >= 0 for c in options[0])
    options = [each for each in options if each and all(region.side(c) >= 0 for c in each)]
    is_settled = any(all(map(region.known, each)) for each in options)
    if degree == 2 and not (is_plain or is_settled) and _has_no_root(region, factor):
        return
    if not options:
        if not halvings or degree == 1:
            raise region.undecided(factor, mapped)
        middle = low + 1 + abs(region.value(low)) if high is None else (low + high) / 2
        region.require(at(region, factor, middle), known)
        for half in ((low, middle), (middle, high)):
            _require_factor(region, factor, half, known, halvings - 1)
        return
    # The first and the last are needed in any case, and may be enough for the others.
    for end in (options[0][0], options[0][-1]):
        region.require(end, Known.NONNEGATIVE)
    chosen = next((each for each in options if all(map(region.known, each))), options[0])
    for coefficient in chosen:
        region.require(coefficient, Known.NONNEGATIVE)
    if known == Known.POSITIVE:
        enough = [*chosen, sum(chosen, ONE.like(Fraction(0)))]
        region.require(max(enough, key=lambda c: (region.known(c), region.side(c))))


def _has_no_root(region: Region, quadratic: Ratio) -> bool:
    """Whether it has no real root at the region's point. If so, it must have none anywhere."""
    c, b, a = in_powers(quadratic, "S")
    margin = region.reduced(4 * a * c - b * b)
    if region.side(margin) <= 0:
        return False
    region.require(c)
    region.require(margin)
    return True
