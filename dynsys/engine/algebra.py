"""Exact algebra: rational functions, their roots, and small matrices over any field."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from flint import fmpq_mpoly, fmpq_mpoly_ctx, fmpq_poly

from dynsys.engine.balls import fraction, precision, rational


class Ratio:
    """A quotient of polynomials with rational coefficients, in lowest terms."""

    __slots__ = ("bottom", "top")

    def __init__(self, top: fmpq_mpoly, bottom: fmpq_mpoly | None = None) -> None:
        if bottom is None:
            bottom = top.context().constant(1)
        elif not bottom.is_one():
            common = top.gcd(bottom) * bottom.leading_coefficient()  # the gcd is monic
            top, bottom = top / common, bottom / common
        self.top, self.bottom = top, bottom

    @staticmethod
    def variables(*names: str) -> list["Ratio"]:
        return [Ratio(generator) for generator in fmpq_mpoly_ctx.get(names).gens()]

    def like(self, value: Any) -> "Ratio":
        """A number as a function of the same variables."""
        if isinstance(value, Ratio):
            return value
        return Ratio(self.top.context().constant(rational(Fraction(value))))

    def __add__(self, other: Any) -> "Ratio":
        if isinstance(other, np.ndarray):
            return NotImplemented
        other = self.like(other)
        return Ratio(self.top * other.bottom + other.top * self.bottom, self.bottom * other.bottom)

    def __mul__(self, other: Any) -> "Ratio":
        if isinstance(other, np.ndarray):
            return NotImplemented
        other = self.like(other)
        return Ratio(self.top * other.top, self.bottom * other.bottom)

    def __pow__(self, power: int) -> "Ratio":
        top, bottom = (self.top, self.bottom) if power >= 0 else (self.bottom, self.top)
        if bottom.is_zero():
            raise ZeroDivisionError
        return Ratio(top ** abs(power), bottom ** abs(power))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Ratio":
        return Ratio(-self.top, self.bottom)

    def __sub__(self, other: Any) -> "Ratio":
        return self + -other

    def __rsub__(self, other: Any) -> "Ratio":
        return -self + other

    def __truediv__(self, other: Any) -> "Ratio":
        return self * self.like(other) ** -1

    def __rtruediv__(self, other: Any) -> "Ratio":
        return self**-1 * other

    def __bool__(self) -> bool:
        return not self.top.is_zero()

    def __repr__(self) -> str:
        return str(self.top) if self.bottom.is_one() else f"({self.top})/({self.bottom})"

    @property
    def names(self) -> set[str]:
        """The variables that it depends on."""
        degrees = zip(self.top.context().names(), self.top.degrees(), self.bottom.degrees())
        return {name for name, above, below in degrees if above > 0 or below > 0}

    def derivative(self, name: str) -> "Ratio":
        top, bottom = self.top, self.bottom
        return Ratio(top.derivative(name) * bottom - top * bottom.derivative(name), bottom**2)

    def at(self, values: Mapping[str, Any] | None = None, number: Any = Fraction) -> Any:
        """The value, for variables that are rationals, other Ratios or (number=float) arrays."""
        top, bottom = (substitute(part, values or {}, number) for part in (self.top, self.bottom))
        return top / bottom


def substitute(polynomial: fmpq_mpoly, values: Mapping[str, Any], number: Any = Fraction) -> Any:
    total = number(0)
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


def positive_roots(polynomial: fmpq_mpoly) -> list[tuple[Fraction, Fraction]]:
    """Each positive root between two rationals: equal if it is rational, else 70 digits apart."""
    found = []
    for factor, _ in univariate(polynomial).factor()[1]:
        if factor.degree() == 1:
            found.append((fraction(-factor[0] / factor[1]),) * 2)
            continue
        with precision(75):
            real = [root.real for root, _ in factor.complex_roots() if root.imag.is_zero()]
            found += [(fraction(root.lower()), fraction(root.upper())) for root in real]
    return sorted((low, high) for low, high in found if low > 0)


def positive_until(functions: Iterable[Ratio], name: str, end: Fraction) -> Fraction:
    """The greatest c ≤ end, rounded down, such that each function is positive on (0, c)."""
    for function in functions:
        end = min([end, *(low for low, _ in positive_roots(function.top * function.bottom))])
        if not end or function.at({name: end / 2}) <= 0:
            return Fraction(0)
    return end


def characteristic(matrix: np.ndarray) -> list[Any]:
    """The characteristic polynomial from the constant up, by the Faddeev–LeVerrier recursion."""
    identity = np.eye(len(matrix), dtype=int).astype(object)
    found, power = [matrix[0, 0] * 0 + 1], matrix
    for k in range(1, len(matrix) + 1):
        found.append(-np.trace(power) / k)
        power = matrix @ (power + identity * found[-1])
    return found[::-1]


def pair_products(polynomial: Sequence[Any]) -> Any:
    """The product of 1 − λμ over all pairs of a monic polynomial's roots: Jury's determinant."""
    size = len(polynomial) - 2
    matrix = np.zeros((size, size), object)
    for i, j in itertools.product(range(size), repeat=2):
        matrix[i, j] = polynomial[-1] * 0
        matrix[i, j] += polynomial[size + 1 - (j - i)] if j >= i else 0
        matrix[i, j] -= polynomial[i + j - size + 1] if i + j >= size - 1 else 0
    return characteristic(matrix)[0] * (-1) ** size if size else polynomial[-1]


def schur_margins(polynomial: Sequence[Any]) -> Iterator[Any]:
    """Numbers that are all positive exactly when every root is inside the unit circle.

    This is the Schur–Cohn test; stop at the first that is not positive.
    """
    while len(polynomial) > 1:
        ratio = polynomial[0] / polynomial[-1]
        yield 1 - ratio * ratio
        polynomial = [a - ratio * b for a, b in zip(polynomial[1:], polynomial[-2::-1])]


def all_positive(margins: Iterable[Any]) -> bool | None:
    """For rationals or balls: true, false, or None where a ball straddles 0."""
    for margin in margins:
        if not margin > 0:
            return False if margin <= 0 else None
    return True


def pivots(matrix: np.ndarray) -> Iterator[Any]:
    """Numbers that are all positive exactly when a symmetric matrix is positive definite."""
    while len(matrix):
        yield matrix[0, 0]
        matrix = matrix[1:, 1:] - np.outer(matrix[1:, 0], matrix[0, 1:]) / matrix[0, 0]


def kernel(matrix: np.ndarray) -> list[np.ndarray]:
    """A basis of the null space, for exact entries."""
    rows, leading = matrix.copy(), list[int]()
    for column in range(rows.shape[1]):
        rank = len(leading)
        usable = [i for i in range(rank, len(rows)) if rows[i, column]]
        if usable:
            rows[[rank, usable[0]]] = rows[[usable[0], rank]]
            rows[rank] = rows[rank] / rows[rank, column]
            for i in range(len(rows)):
                if i != rank and rows[i, column]:
                    rows[i] = rows[i] - rows[rank] * rows[i, column]
            leading.append(column)
    basis = []
    for free in sorted(set(range(rows.shape[1])) - set(leading)):
        vector = rows[0] * 0
        vector[free] += 1
        vector[leading] = -rows[: len(leading), free]
        basis.append(vector)
    return basis


def solve_lyapunov(matrix: np.ndarray, fall: np.ndarray) -> np.ndarray | None:
    """The P with P − AᵀPA = fall, exactly, or None if it is not unique."""
    entries = list(itertools.combinations_with_replacement(range(len(matrix)), 2))
    upper = tuple(zip(*entries))
    units = [np.zeros(matrix.shape, object) for _ in entries]
    for unit, (i, j) in zip(units, entries):
        unit[i, j] = unit[j, i] = 1
    images = [(unit - matrix.T @ unit @ matrix)[upper] for unit in units]
    solutions = kernel(np.column_stack([*images, matrix[0, 0] * 0 - fall[upper]]))
    if len(solutions) != 1 or not solutions[0][-1]:
        return None
    return np.tensordot(solutions[0][:-1], np.array(units), 1)


def each(function: Any, array: np.ndarray) -> np.ndarray:
    """`function` of each entry of an object array."""
    return np.frompyfunc(function, 1, 1)(array)
