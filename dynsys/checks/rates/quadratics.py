"""A linear method's spectral radius on every quadratic with curvature between μ and L."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from flint import fmpq, fmpq_poly

from dynsys.checks.rates.loop import Loop
from dynsys.engine.arithmetic.matrices import all_positive, characteristic, each, exactly, identity
from dynsys.engine.arithmetic.schur import pair_products, schur_margins
from dynsys.engine.frozen.minimal_form import observed

DEEPEST = 200  # halvings of [μ, L]; only a polynomial that touches 0 there needs more


class Undecided(Exception):
    """At some irrational curvature the radius may be just the one that was asked about."""


class Quadratics:
    """Each radius is a factor for one step, so a period's eigenvalues are held to its power."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        method = loop.method
        signals = each(fmpq_poly, identity(method.size + method.calls)[:, : method.size])
        for call, point in enumerate(method.points, method.size):
            signals[call] = each(lambda y: y.left_shift(1), point[:call] @ signals[:call])
        self.polynomial = characteristic(method.step @ signals)  # of polynomials in the curvature

    def is_within(self, radius: fmpq, curvature: fmpq) -> bool:
        """Whether each eigenvalue at one curvature is strictly inside this radius."""
        scaled = self._scaled([value(curvature) for value in self.polynomial], radius)
        return bool(radius > 0 and all_positive(schur_margins(scaled)))

    def exception(self, radius: fmpq) -> fmpq | None:
        """A curvature of the class for which `is_within` fails, or None if there is none."""
        mu, L = self.loop.mu, self.loop.L
        for end in (L, mu):
            if not self.is_within(radius, end):
                return end
        for guard in self._guards(radius):
            if (curvature := _not_positive(guard, mu, L)) is not None:
                return curvature
        return None

    def _scaled(self, polynomial: list, radius: fmpq) -> list:
        """The polynomial whose roots are divided by the period's radius, made monic."""
        factor = radius**self.loop.period or 1
        degree = len(polynomial) - 1
        return [value / factor ** (degree - k) for k, value in enumerate(polynomial)]

    def _guards(self, radius: fmpq) -> Iterator[fmpq_poly]:
        """One is 0 wherever a root reaches the circle: at 1, at −1, or in a complex pair."""
        scaled = self._scaled(self.polynomial, radius)
        yield sum(scaled)
        yield sum(value * (-1) ** k for k, value in enumerate(reversed(scaled)))
        yield pair_products(scaled)


def bracket_holds(loop: Loop, low: float, high: float, curvature: fmpq) -> bool:
    """Whether the radius is at least `low` at this curvature, and below `high` at all of them."""
    if not (0 <= low < high < math.inf and loop.mu <= curvature <= loop.L):
        return False
    quadratics = Quadratics(loop)
    least, greatest = exactly(np.array([low, high]))
    try:
        return not quadratics.is_within(least, curvature) and quadratics.exception(greatest) is None
    except Undecided:
        return False


def shows_in_x(loop: Loop, radius: float, curvature: fmpq) -> bool:
    """Whether a mode of this radius or more, which must exist, moves x and not only the points."""
    method = loop.method
    signals = identity(method.size + method.calls)[:, : method.size]
    for call, point in enumerate(method.points, method.size):
        signals[call] = curvature * (point @ signals)
    closed = observed(method._replace(points=method.points[:0]).substituted(signals))
    if closed.size == method.size:
        return True
    return not Quadratics(replace(loop, method=closed)).is_within(exactly(radius).item(), curvature)


def _not_positive(polynomial: fmpq_poly, low: fmpq, high: fmpq) -> fmpq | None:
    """A point between two at which it is positive, where it is not; by Descartes' rule of signs."""
    waiting = [(low, high, 0)] if polynomial.degree() > 1 and low < high else []
    while waiting:
        low, high, depth = waiting.pop()
        local = polynomial(fmpq_poly([low, high - low]))
        moved = fmpq_poly(local.coeffs()[::-1])(fmpq_poly([1, 1]))
        if all(value >= 0 for value in moved.numer().coeffs()):
            continue
        middle = (low + high) / 2
        if polynomial(middle) <= 0:
            return middle
        if depth == DEEPEST:
            raise Undecided
        waiting += [(low, middle, depth + 1), (middle, high, depth + 1)]
    return None
