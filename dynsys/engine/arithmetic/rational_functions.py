"""Rational functions with rational coefficients, in several variables."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from flint import fmpq_mpoly, fmpq_mpoly_ctx, fmpq_poly

from dynsys.engine.arithmetic.balls import fraction, rational

Rational: TypeAlias = "Ratio | Fraction | int"

_before_product: ContextVar[Callable[["Ratio", "Ratio"], None] | None] = ContextVar(
    "before_product", default=None
)


@contextmanager
def watching_products(watch: Callable[["Ratio", "Ratio"], None]) -> Iterator[None]:
    """Show `watch` each two Ratios before they are multiplied out, which nothing can interrupt."""
    token = _before_product.set(watch)
    try:
        yield
    finally:
        _before_product.reset(token)


class Ratio:
    """A quotient of polynomials with rational coefficients, in lowest terms."""

    __slots__ = ("bottom", "top")

    def __init__(self, top: fmpq_mpoly, bottom: fmpq_mpoly | None = None) -> None:
        if bottom is None:
            bottom = top.context().constant(1)
        elif not bottom.is_one():
            common = top.gcd(bottom) * bottom.leading_coefficient()  # the gcd is monic
            top = top / common
            bottom = bottom / common
        self.top = top
        self.bottom = bottom

    @staticmethod
    def variables(*names: str) -> list["Ratio"]:
        return [Ratio(generator) for generator in fmpq_mpoly_ctx.get(names).gens()]

    def like(self, value: Rational) -> "Ratio":
        """A number as a function of the same variables."""
        if isinstance(value, Ratio):
            return value
        return Ratio(self.top.context().constant(rational(Fraction(value))))

    def _operand(self, other: Rational) -> "Ratio":
        other = self.like(other)
        if watch := _before_product.get():
            watch(self, other)
        return other

    def __add__(self, other: Rational) -> "Ratio":
        if isinstance(other, np.ndarray):
            return NotImplemented
        other = self._operand(other)
        return Ratio(self.top * other.bottom + other.top * self.bottom, self.bottom * other.bottom)

    def __mul__(self, other: Rational) -> "Ratio":
        if isinstance(other, np.ndarray):
            return NotImplemented
        other = self._operand(other)
        return Ratio(self.top * other.top, self.bottom * other.bottom)

    def __pow__(self, power: int) -> "Ratio":
        top, bottom = (self.top, self.bottom) if power >= 0 else (self.bottom, self.top)
        if bottom.is_zero():
            raise ZeroDivisionError
        return Ratio(top ** abs(power), bottom ** abs(power))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Ratio":
        return Ratio(-self.top, self.bottom)

    def __sub__(self, other: Rational) -> "Ratio":
        return self + -other

    def __rsub__(self, other: Rational) -> "Ratio":
        return -self + other

    def __truediv__(self, other: Rational) -> "Ratio":
        return self * self.like(other) ** -1

    def __rtruediv__(self, other: Rational) -> "Ratio":
        return self**-1 * other

    def __bool__(self) -> bool:
        return not self.top.is_zero()

    def __repr__(self) -> str:
        return str(self.top) if self.bottom.is_one() else f"({self.top})/({self.bottom})"

    @property
    def names(self) -> set[str]:
        """The variables that it depends on."""
        return {*names_in(self.top), *names_in(self.bottom)}

    def derivative(self, name: str) -> "Ratio":
        top = self.top
        bottom = self.bottom
        return Ratio(top.derivative(name) * bottom - top * bottom.derivative(name), bottom**2)

    def at(
        self, values: Mapping[str, Any] | None = None, number: Callable[[Fraction], Any] = Fraction
    ) -> Any:
        """The value, for variables that are rationals, other Ratios or (number=float) arrays."""
        top, bottom = (substitute(part, values or {}, number) for part in (self.top, self.bottom))
        return top / bottom


def names_in(polynomial: fmpq_mpoly) -> list[str]:
    if polynomial.is_constant():
        return []
    unused = set(polynomial.unused_gens())
    return [name for name in polynomial.context().names() if name not in unused]


def substitute(
    polynomial: fmpq_mpoly, values: Mapping[str, Any], number: Callable[[Fraction], Any] = Fraction
) -> Any:
    total = number(Fraction(0))
    for powers, coefficient in polynomial.terms():
        term = number(fraction(coefficient))
        for name, power in zip(polynomial.context().names(), powers):
            if power:
                term = term * values[name] ** int(power)
        total = total + term
    return total


def coefficients(polynomial: fmpq_mpoly, name: str) -> list[fmpq_mpoly]:
    """A polynomial's coefficients in one of its variables, from the constant up."""
    found: list[fmpq_mpoly] = []
    while not polynomial.is_zero():
        found.append(polynomial.subs({name: 0}))
        polynomial = polynomial.derivative(name) / len(found)
    return found


def univariate(polynomial: fmpq_mpoly) -> fmpq_poly:
    """A polynomial that has only one variable in it."""
    terms = {sum(powers): coefficient for powers, coefficient in polynomial.terms()}
    return fmpq_poly([terms.get(power, 0) for power in range(max(terms, default=0) + 1)])
