"""A region of parameters around one point, and the signs that are proved all over it.

A region is a box, cut by conditions that polynomials be positive. The point's values only choose
which sign to try. A search lets the region shrink until that sign holds; a checker does not.
"""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from flint import fmpq, fmpq_mpoly, fmpq_mpoly_ctx

from dynsys.engine.arithmetic.balls import fraction, rational
from dynsys.engine.arithmetic.positivity import (
    Interval,
    Known,
    composed,
    variable,
)
from dynsys.engine.arithmetic.rational_functions import (
    Ratio,
    coefficients,
    names_in,
    watching_products,
)
from dynsys.engine.arithmetic.sign_proofs import SLACK, Condition, Prover, with_square

MOST_VARIABLES = 28
MOST_TERMS = 3000  # of a polynomial to factor, which nothing could interrupt
GREATEST_DEGREE = 100
MOST_CONDITIONS = 8
WORK = 200_000  # terms that the proofs on one region may go through
PRODUCTS_FOR_A_TERM = 50  # products of terms in FLINT that take as long as one term in Python
NEAR_ZERO = fmpq(1, 10**50)  # irrational values are known to 70 digits

# `root` is a multiplier, S runs over an interval, and `slack` is a condition's own value.
_CONTEXT = fmpq_mpoly_ctx.get(("root", "S", SLACK, *(f"u{k}" for k in range(MOST_VARIABLES))))
ROOT, RUNNING = (Ratio(_CONTEXT.gen(k)) for k in range(2))
ONE = ROOT.like(1)


class Undecided(Exception):
    """Something is not proved on the region. It might be, if these parameters were fixed."""

    def __init__(self, parameters: Iterable[str] = ()) -> None:
        self.parameters = frozenset(parameters)


class TooLarge(Undecided):
    """The polynomials have outgrown the limits on their size or on the work."""


class Applied(NamedTuple):
    """An operation whose value is no rational function, so that it is a variable of its own."""

    name: str
    a: Ratio
    b: Ratio


@dataclass
class Variable:
    meaning: str | Applied  # a parameter's name
    value: Fraction  # at the point
    parameters: frozenset[str]  # those that it depends on


class Region:
    """Its variables are Ratios. `work` bounds all that is done on it."""

    def __init__(self, may_shrink: bool, work: int = WORK) -> None:
        self.may_shrink = may_shrink
        self.work = work
        self.is_scratch = False  # if set, signs are read at the point, and nothing is proved
        self.variables: dict[str, Variable] = {}
        self.box: dict[str, Interval] = {}
        self.conditions: list[Condition] = []
        self.needs: dict[tuple[str, Known], Condition] = {}  # every sign that was relied on
        self.squares: dict[str, fmpq_mpoly] = {}  # of the variables that are square roots
        self._point = [fmpq(0)] * _CONTEXT.nvars()
        self._required: set[tuple[str, Known]] = set()
        self._prover = Prover(self)
        self._factors: dict[str, tuple[fmpq, list[tuple[fmpq_mpoly, int]]]] = {}

    def new(self, meaning: str | Applied, value: Fraction, interval: Interval) -> Ratio:
        """A further variable."""
        if len(self.variables) == MOST_VARIABLES:
            raise TooLarge(self.parameters_of(*self.variables))
        name = f"u{len(self.variables)}"
        if isinstance(meaning, str):
            parameters = frozenset({meaning})
        else:
            parameters = self.parameters_of(*meaning.a.names, *meaning.b.names)
            if meaning.name == "sqrt":
                self.squares[name] = meaning.a.top
        self.variables[name] = Variable(meaning, value, parameters)
        self.box[name] = interval
        self._point[_CONTEXT.variable_to_index(name)] = rational(value)
        return self.variable(name)

    def variable(self, name: str) -> Ratio:
        return Ratio(variable(ONE.top, name))

    def parameters_of(self, *names: str) -> frozenset[str]:
        own = (self.variables[name].parameters for name in names if name in self.variables)
        return frozenset().union(*own)

    def parameters_in(self, *functions: Ratio) -> frozenset[str]:
        return self.parameters_of(*(name for function in functions for name in function.names))

    def undecided(self, *functions: Ratio) -> Undecided:
        return Undecided(self.parameters_in(*functions))

    def too_large(self, *functions: Ratio) -> TooLarge:
        return TooLarge(self.parameters_in(*functions))

    def value(self, function: Ratio) -> Fraction:
        """At the point; to some 70 digits if it is irrational."""
        top, bottom = (part(*self._point) for part in (function.top, function.bottom))
        if not bottom:
            raise self.undecided(Ratio(function.bottom))
        return fraction(top / bottom)

    def side(self, function: Ratio) -> int:
        """Its sign at the point."""
        return self.side_of(function.top) * self.side_of(function.bottom)

    def reduced(self, function: Ratio) -> Ratio:
        """With the square of each square root written out."""
        for name, square in reversed(self.squares.items()):
            if any(_has_square(part, name) for part in (function.top, function.bottom)):
                top, bottom = (
                    with_square(p, name, square) for p in (function.top, function.bottom)
                )
                if bottom.is_zero():
                    raise self.undecided(function)
                function = Ratio(top, bottom)
        return function

    def factors(self, polynomial: fmpq_mpoly) -> tuple[fmpq, list[tuple[fmpq_mpoly, int]]]:
        """A constant, and each irreducible factor with its power."""
        self.spend(polynomial)
        key = str(polynomial)
        if key not in self._factors:
            content, factors = polynomial.factor()
            self._factors[key] = (content, [(factor, int(power)) for factor, power in factors])
        return self._factors[key]

    def known(self, function: Ratio) -> Known:
        """What is proved of it as the region stands."""
        if self.is_scratch:
            return Known.NOTHING
        function = self.reduced(function)
        side = self.side_of(function.bottom)
        if self._prover.of_product(side * function.bottom) != Known.POSITIVE:
            return Known.NOTHING
        return self._prover.of_product(side * function.top)

    def sign(self, function: Ratio) -> int:
        """Its sign all over the region."""
        function = self.reduced(function)
        if not function:
            return 0
        side = self.side(function) or 1
        self.require(side * function)
        return side

    def is_nonnegative(self, function: Ratio) -> bool:
        """True if it is ≥ 0 all over the region, and false if it is ≤ 0."""
        function = self.reduced(function)
        side = self.side(function) or (-1 if self.known(-function) > self.known(function) else 1)
        self.require(side * function, Known.NONNEGATIVE)
        return side > 0

    def require(self, function: Ratio, known: Known = Known.POSITIVE) -> None:
        """Raise Undecided unless it is positive, or not negative, all over the region."""
        if self.is_scratch:
            if self.side(self.reduced(function)) < known - 1:
                raise self.undecided(function)
            return
        if (key := (repr(function), known)) in self._required:
            return
        for condition in self._factor_signs(self.reduced(function), known):
            self.needs[str(condition.polynomial), condition.known] = condition
            if self._prover.of_factor(condition.polynomial) < condition.known:
                if not self.may_shrink or not self.parameters_of(*names_in(condition.polynomial)):
                    raise self.undecided(Ratio(condition.polynomial))
                if not self._shrink_by_squaring(condition):
                    self._shrink(condition)
        self._required.add(key)

    def assume(self, function: Ratio, known: Known) -> None:
        """Cut the region down to where this holds, which it must at the point.

        It must be irreducible, since the sign of a product does not give those of its factors.
        """
        function = self.reduced(function)
        factors = self.factors(function.top)[1] if function else []
        if not function.bottom.is_constant() or sum(power for _, power in factors) > 1:
            raise Undecided
        for condition in self._factor_signs(function, known):
            self._shrink(condition)

    def prune(self) -> None:
        """Drop each condition that follows from the others, the longest first."""
        for condition in sorted(self.conditions, key=lambda each: -len(each.polynomial)):
            whole = self.conditions
            self.conditions = [each for each in whole if each is not condition]
            self._prover = Prover(self)
            needs = [condition, *self.needs.values()]
            if any(self._prover.of_factor(need.polynomial) < need.known for need in needs):
                self.conditions = whole
        self._prover = Prover(self)

    def _factor_signs(self, function: Ratio, known: Known) -> Iterator[Condition]:
        """Signs of its factors that hold at the point, and that give it this sign."""
        if not function:
            if known == Known.POSITIVE:
                raise Undecided
            return
        sign = 1
        conditions = []
        vanishing = []
        for part, due in ((function.bottom, Known.POSITIVE), (function.top, known)):
            content, factors = self.factors(part)
            sign *= 1 if content > 0 else -1
            for factor, power in factors:
                if due == Known.NONNEGATIVE and power % 2 == 0:
                    continue
                if side := self.side_of(factor):
                    conditions.append(Condition(side * factor, due))
                    sign *= side**power
                elif due == Known.POSITIVE:
                    raise self.undecided(Ratio(factor))
                else:
                    vanishing.append(factor)
        # A factor that is 0 at the point may take either sign, so the least certain one is last.
        vanishing.sort(key=lambda f: -max(self._prover.of_factor(f), self._prover.of_factor(-f)))
        for count, factor in enumerate(vanishing, 1):
            side = -1 if self._prover.of_factor(-factor) else 1
            if count == len(vanishing):
                side = sign
                if self._prover.of_factor(-side * factor):
                    raise self.undecided(Ratio(factor))
            conditions.append(Condition(side * factor, Known.NONNEGATIVE))
            sign *= side
        if sign < 0:
            raise self.undecided(function)
        yield from conditions

    def _shrink(self, condition: Condition) -> None:
        polynomial, known = condition
        self._prover = Prover(self)
        names = names_in(polynomial)
        if len(names) == 1 == polynomial.total_degree() and self._is_parameter(names[0]):
            (name,) = names
            constant, slope = (Ratio(part).at() for part in coefficients(polynomial, name))
            bound = self.box[name].above if slope > 0 else self.box[name].below
            self.box[name] = bound(-constant / slope, known == Known.NONNEGATIVE)
            return
        if len(self.conditions) >= 3 * MOST_CONDITIONS:
            raise self.too_large(Ratio(polynomial))
        self.conditions.append(condition)

    def _shrink_by_squaring(self, condition: Condition) -> bool:
        """Ask for a + b√square through conditions without the root, unless that is a short one."""
        polynomial, known = condition
        for name in reversed(names_in(polynomial)):
            square = self.squares.get(name)
            if square is None or len(square) == 1 < len(polynomial):
                continue
            a, b = coefficients(polynomial, name)
            excess = self.reduced(Ratio(a * a - b * b * square))
            if self.side_of(a) > 0 and self.side_of(b) > 0:
                parts = [(Ratio(b), Known.NONNEGATIVE), (Ratio(a), known)]
            elif self.side_of(a) > 0:
                parts = [(excess, known), (Ratio(a), Known.NONNEGATIVE)]
            else:
                parts = [(-excess, known), (Ratio(b), Known.NONNEGATIVE)]
            for part in parts:
                self.require(*part)
            return True
        return False

    def _is_parameter(self, name: str) -> bool:
        return name not in self.variables or isinstance(self.variables[name].meaning, str)

    def side_of(self, polynomial: fmpq_mpoly) -> int:
        value = polynomial(*self._point)
        if 0 < abs(value) < NEAR_ZERO and not all(map(self._is_parameter, names_in(polynomial))):
            size = _CONTEXT.from_dict({p: abs(c) for p, c in polynomial.terms()})
            if abs(value) <= NEAR_ZERO * size(*map(abs, self._point)):
                return 0
        return (value > 0) - (value < 0)

    def counting_work(self) -> AbstractContextManager[None]:
        """A context in which all arithmetic on Ratios counts as work on this region."""

        def watch(a: Ratio, b: Ratio) -> None:
            products = (len(a.top) + len(a.bottom)) * (len(b.top) + len(b.bottom))
            self.work -= products // PRODUCTS_FOR_A_TERM
            if self.work < 0:
                raise TooLarge(self.parameters_of(*self.variables))

        return watching_products(watch)

    def spend(self, polynomial: fmpq_mpoly, terms: int = 0) -> None:
        """Count the work on a polynomial, which may pass through further terms."""
        self.work -= len(polynomial) + terms + 5
        is_large = len(polynomial) > MOST_TERMS or polynomial.total_degree() > GREATEST_DEGREE
        if is_large:
            raise self.too_large(Ratio(polynomial))
        if self.work < 0:
            raise TooLarge(self.parameters_of(*self.variables))


def _has_square(polynomial: fmpq_mpoly, name: str) -> bool:
    return not polynomial.derivative(name).derivative(name).is_zero()


def in_powers(function: Ratio, name: str) -> list[Ratio]:
    """The coefficients in a variable that its denominator lacks, from the constant up."""
    return [Ratio(part, function.bottom) for part in coefficients(function.top, name)]


def with_value(function: Ratio, name: str, value: Ratio) -> Ratio:
    """The function with another one in place of a variable."""
    top, bottom = (
        Ratio(composed(part, name, value.top, value.bottom))
        / Ratio(value.bottom) ** max(len(coefficients(part, name)) - 1, 0)
        for part in (function.top, function.bottom)
    )
    return top / bottom
