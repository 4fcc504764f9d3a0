"""The arithmetic of leading terms: what each value of a rule becomes as a count n grows.

Every rule here is an identity of limits. Where none applies the value is unknown, so a limit is
never inferred from samples. A limit that depends on the state holds at each fixed state.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

from flint import arb, fmpq

from dynsys.engine.arithmetic.balls import fraction
from dynsys.engine.arithmetic.operations import COMPARISONS, OPERATIONS
from dynsys.engine.arithmetic.rationals import rationals_or_balls
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.expressions import Node, apply

LONGEST_PERIOD = 2048
CANCELLED = 1e-29  # about the square of a float's relative error
_ODD_AT_ZERO = ("sin", "tanh", "atan", "expm1", "log1p")  # each is x + o(x)


class Term(NamedTuple):
    """A formula in the state and the parameters, with its value unless it depends on the state."""

    node: Node
    value: fmpq | arb | None

    @property
    def sign(self) -> int | None:
        if self.value is None:
            return None
        return 1 if self.value > 0 else -1 if self.value < 0 else 0 if self.value == 0 else None


def term(name: str, a: Any, b: Any = None) -> Term:
    if name == "const":
        return Term(expressions.constant(a), rationals_or_balls(name, Fraction(a), None))
    b = a if b is None else b
    is_known = a.value is not None and b.value is not None
    return Term(
        apply(name, a.node, b.node),
        rationals_or_balls(name, a.value, b.value) if is_known else None,
    )


ZERO = term("const", 0)
ONE = term("const", 1)


class Order(NamedTuple):
    """The scale rateⁿ·n^power·(log n)^logs."""

    rate: Any = fmpq(1)
    power: fmpq = fmpq(0)
    logs: fmpq = fmpq(0)

    def times(self, other: "Order") -> "Order":
        return Order(self.rate * other.rate, self.power + other.power, self.logs + other.logs)

    def raised(self, exponent: fmpq) -> "Order":
        rate = rationals_or_balls("pow", self.rate, exponent)
        return Order(rate, self.power * exponent, self.logs * exponent)

    def against(self, other: "Order") -> int | None:
        """1, 0 or −1 as it is the greater, the same or the less; None if that is undecided."""
        for mine, theirs in zip(self, other):
            if mine is not theirs and not mine == theirs:  # noqa: SIM201  (balls may be neither)
                return 1 if mine > theirs else -1 if mine < theirs else None
        return 0


CONSTANT = Order()
LINEAR = Order(power=fmpq(1))
ABOVE_BOUNDED = Order(logs=fmpq(1, 1000))  # whatever stays bounded is o() of this
ABOVE_FADING = Order(power=fmpq(-1000))  # and so is exp(−nᵃ) for any a > 0


@dataclass(frozen=True)
class Late:
    """lead·order + o(order), for large n. With no `lead`, nothing is known."""

    lead: Term | None
    order: Order = CONSTANT
    rest: Term | None = None  # if given, it is exactly lead·n + rest
    settled: bool = False  # whether it is exactly `lead` from some n on
    periods: frozenset[int] = frozenset()  # more might be known of every so-manieth n

    @property
    def sign(self) -> int | None:
        """For all large n."""
        sign = None if self.lead is None else self.lead.sign
        return sign if sign or self.settled else None

    @property
    def growth(self) -> int | None:
        return None if self.lead is None else self.order.against(CONSTANT)

    @property
    def limit(self) -> Term | None:
        if self.lead is None or self.growth not in (0, -1):
            return None
        return self.lead if self.growth == 0 else _nothing(self.lead)

    @property
    def line(self) -> tuple[Term, Term] | None:
        """The slope and the offset, if it is affine in n and does not depend on the state."""
        if self.lead is None or self.lead.value is None:
            return None
        return (self.lead, self.rest) if self.rest else (ZERO, self.lead) if self.settled else None


UNKNOWN = Late(None)


def fixed(value: Term) -> Late:
    return Late(value, settled=True)


def affine(slope: Term, offset: Term) -> Late:
    return fixed(offset) if slope.sign == 0 else Late(slope, LINEAR, offset)


def _nothing(lead: Term) -> Term:
    """What a term of lower order leaves: 0, but no value where it has none."""
    if lead.value is None:
        return ZERO if lead.node.total else term("mul", ZERO, lead)
    return ZERO if arb(lead.value).is_finite() else lead


class Asymptotics:
    """The arithmetic. `exact` turns false if a float was taken for a multiple of π."""

    def __init__(self) -> None:
        self.exact = True

    def __call__(self, name: str, a: Any, b: Any) -> Late:
        if name == "const":
            return fixed(term(name, a))
        if name == "keep" and a.sign is not None and (a.periods or not (a.settled and b.settled)):
            return b if a.sign else fixed(ZERO)
        if a.lead is None or b.lead is None:
            found = UNKNOWN
        elif a.settled and b.settled:
            found = fixed(self._settled(name, a.lead, b.lead))
        elif OPERATIONS[name].arity == 1:
            found = self._function(name, a)
        else:
            found = _operation(name, a, b)
        if found.settled or found.rest or not (a.periods or b.periods):
            return found
        return replace(found, periods=found.periods | a.periods | b.periods)

    def _settled(self, name: str, a: Term, b: Term) -> Term:
        """1 + cos(np.pi) is 0 in floats, and is meant to be: 7e-33 is left only by rounding π."""
        found = term(name, a, b)
        is_sum = name in ("add", "sub") and type(found.value) is arb
        if is_sum and found.sign and abs(arb(found.value) / a.value) < CANCELLED:
            self.exact = False
            return ZERO
        return found

    def _function(self, name: str, a: Late) -> Late:
        assert a.lead is not None
        if name == "neg" or (name == "abs" and a.sign):
            return _negated(a) if name == "neg" or a.sign == -1 else a
        if name == "abs":
            return Late(term(name, a.lead), a.order)
        if name == "sqrt":
            return _power(a, fixed(term("const", Fraction(1, 2))))
        if name == "sign":
            if a.lead.value is None:
                return Late(term(name, a.lead))
            return UNKNOWN if a.sign is None else fixed(term("const", a.sign))
        if name == "floor":
            return _floor(a)
        if name == "log" and a.growth != 0:
            return _logarithm(a)
        if a.growth == -1 and name in _ODD_AT_ZERO:
            return Late(a.lead, a.order)
        if a.limit is not None:
            value = term(name, a.limit)
            return Late(value) if _is_defined(value) else UNKNOWN
        return self._of_unbounded(name, a)

    def _of_unbounded(self, name: str, a: Late) -> Late:
        if name in ("exp", "expm1"):
            grown = _exponential(term("exp", ONE), a)
            return grown if name == "exp" else self("sub", grown, fixed(ONE))
        if name == "log1p":
            return _logarithm(a)
        if name in ("tanh", "atan") and a.sign:
            top = ONE if name == "tanh" else term("mul", term("const", 2), term("atan", ONE))
            return Late(term("mul", top, term("const", a.sign)))
        if name in ("sin", "cos") and a.line and (period := _turns_in(a.line[0])):
            if period > 1:
                return Late(ZERO, ABOVE_BOUNDED, periods=frozenset({period}))
            self.exact = False
            return fixed(term(name, a.line[1]))
        return Late(_nothing(a.lead), ABOVE_BOUNDED) if a.lead else UNKNOWN


def _is_defined(value: Term) -> bool:
    return value.value is None or arb(value.value).is_finite()


def _turns_in(slope: Term) -> int | None:
    """In how many steps an angle makes whole turns, if it does to within the rounding of π."""
    turns = float(slope.value or 0) / math.tau
    nearest = Fraction(turns).limit_denominator(LONGEST_PERIOD)
    return nearest.denominator if math.isclose(turns, nearest, rel_tol=1e-15) else None


def _negated(a: Late) -> Late:
    return replace(a, lead=a.lead and term("neg", a.lead), rest=a.rest and term("neg", a.rest))


def _operation(name: str, a: Late, b: Late) -> Late:
    assert a.lead is not None and b.lead is not None
    if name in ("add", "sub"):
        return _sum(a, b if name == "add" else _negated(b))
    if name in ("mul", "div"):
        return _product(name, a, b)
    if name == "pow":
        return _power(a, b)
    if name == "keep":
        return Late(term(name, a.lead, b.lead), b.order) if a.lead.value is None else UNKNOWN
    if name in ("min", "max"):
        away = 1 if name == "min" else -1
        for bounded, bound in ((a, b), (b, a)):
            if bound.growth == 1 and bound.sign == away and bounded.growth in (0, -1):
                return replace(bounded, settled=bounded.settled and bounded.lead.value is not None)  # type: ignore[union-attr]
    side = _sum(a, _negated(b)).sign
    common = _aligned(a, b)
    if side is not None and name in COMPARISONS:
        return fixed(term(name, term("const", side), ZERO))
    if side is not None:
        return a if (side < 0) == (name == "min") else b
    if common is None:
        return UNKNOWN
    left, right, order = common
    if name not in COMPARISONS:
        return Late(term(name, left, right), order)
    return Late(term(name, left, right)) if None in (left.value, right.value) else UNKNOWN


def _aligned(a: Late, b: Late) -> tuple[Term, Term, Order] | None:
    """Both leads on the greater of the two scales."""
    assert a.lead is not None and b.lead is not None
    larger = a.order.against(b.order)
    for one, other, winner in ((a, b, -1), (b, a, 1)):
        if one.settled and one.sign == 0 and other.growth == -1:
            larger = winner  # an exact 0 is of every order
    if larger is None:
        return None
    left = a.lead if larger >= 0 else _nothing(a.lead)
    right = b.lead if larger <= 0 else _nothing(b.lead)
    return left, right, a.order if larger >= 0 else b.order


def _sum(a: Late, b: Late) -> Late:
    if a.line and b.line:
        return affine(*(term("add", x, y) for x, y in zip(a.line, b.line)))
    common = _aligned(a, b)
    return UNKNOWN if common is None else Late(term("add", *common[:2]), common[2])


def _product(name: str, a: Late, b: Late) -> Late:
    assert a.lead is not None and b.lead is not None
    if name == "div" and b.lead.sign == 0:  # its leading terms have cancelled
        return UNKNOWN
    if name == "mul" and a.settled:
        a, b = b, a
        assert a.lead is not None and b.lead is not None
    lead = term(name, a.lead, b.lead)
    if not _is_defined(lead):
        return UNKNOWN
    if a.rest and b.settled and b.line:
        return affine(lead, term(name, a.rest, b.lead))
    order = a.order.times(b.order if name == "mul" else b.order.raised(fmpq(-1)))
    if any(part.settled and part.sign == 0 for part in (a, b)) and order.against(CONSTANT) != 0:
        return fixed(_nothing(lead))
    return Late(lead, order)


def _power(base: Late, exponent: Late) -> Late:
    assert base.lead is not None and exponent.lead is not None
    if exponent.settled:
        lead = term("pow", base.lead, exponent.lead)
        power = exponent.lead.value
        if base.growth == 0 and _is_defined(lead):
            return Late(lead)
        is_known = type(power) is fmpq and _is_defined(lead)
        return Late(lead, base.order.raised(power)) if is_known else UNKNOWN
    if exponent.limit is not None:
        is_continuous = base.growth == 0 and (base.sign == 1 or base.lead.value is None)
        return Late(term("pow", base.lead, exponent.limit)) if is_continuous else UNKNOWN
    return _exponential(base.lead, exponent) if base.settled else UNKNOWN


def _exponential(base: Term, exponent: Late) -> Late:
    """A fixed base to a power that has no limit."""
    if base.sign == 0 and exponent.sign == 1:
        return fixed(ZERO)
    if base.sign is None or base.sign == 0:
        return UNKNOWN
    if base.value == 1:
        return fixed(ONE)
    if exponent.line:
        rate, lead = (term("pow", base, part) for part in exponent.line)
        if not (_is_defined(rate) and _is_defined(lead)):
            return UNKNOWN
        if rate.sign == -1:
            return Late(ZERO, Order(-rate.value, logs=fmpq(1)), periods=frozenset({2}))  # type: ignore[operator]
        return fixed(lead) if rate.value == 1 else Late(lead, Order(rate.value))
    shrinks = term("sub", base, ONE).sign
    is_fast = exponent.order.against(Order(power=fmpq(1, 1000))) == 1
    fades = base.sign == 1 and is_fast and shrinks and exponent.sign == -shrinks
    return Late(ZERO, ABOVE_FADING) if fades else UNKNOWN


def _logarithm(a: Late) -> Late:
    if a.sign == 1 and a.order.rate == 1 and a.order.power:
        return Late(term("const", fraction(a.order.power)), Order(logs=fmpq(1)))
    return UNKNOWN


def _floor(a: Late) -> Late:
    assert a.lead is not None
    slope: Any = a.lead.value
    if a.rest and type(slope) is fmpq:
        if slope.q == 1:
            return affine(a.lead, term("floor", a.rest))
        return Late(a.lead, LINEAR, periods=frozenset({int(slope.q)}))
    if a.growth == 1:
        return Late(a.lead, a.order)
    if a.growth == -1:
        return UNKNOWN if a.sign is None else fixed(term("const", min(a.sign, 0)))
    if a.growth is None:
        return UNKNOWN
    whole = term("floor", a.lead)
    if a.lead.value is None:
        return Late(whole)
    return fixed(whole) if term("sub", a.lead, whole).sign == 1 else UNKNOWN
