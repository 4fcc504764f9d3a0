"""Functions of the parameters, and their region, written as short text."""

import math
import re
from fractions import Fraction

from flint import fmpq_mpoly

from dynsys.engine.arithmetic.balls import fraction
from dynsys.engine.arithmetic.notation import Relation, plain_text, symbol_text
from dynsys.engine.arithmetic.positivity import Interval, Known, variable
from dynsys.engine.arithmetic.rational_functions import Ratio, coefficients, names_in
from dynsys.engine.arithmetic.regions import RUNNING, Applied, Region, in_powers

MOST_REGROUPED = 60  # terms of a polynomial for which a shorter form is sought
REGROUPINGS = 2


class Writer:
    """Writes each function in factors that are positive at the region's point."""

    def __init__(self, region: Region, running: str = "S") -> None:
        self.region = region
        self.running = running  # the name of the variable S
        self._sums: dict[tuple[str, int], str] = {}

    def __call__(self, function: Ratio, regroupings: int = REGROUPINGS) -> str:
        function = self.region.reduced(function)
        if not function:
            return "0"
        above, top = self._factored(function.top, regroupings)
        below, bottom = self._factored(function.bottom, regroupings)
        constant = above / below
        if abs(constant.numerator) != 1 or not top:
            top.insert(0, str(abs(constant.numerator)))
        if constant.denominator != 1:
            bottom.insert(0, str(constant.denominator))
        text = "*".join(top)
        if bottom:
            text += f"/{bottom[0]}" if len(bottom) == 1 else f"/({'*'.join(bottom)})"
        elif (
            constant == 1 and len(top) == 1 and text[0] + text[-1] == "()" and len(function.top) > 1
        ):
            text = text[1:-1]
        return f"-{text}" if constant < 0 else text

    def by_powers(self, polynomial: Ratio) -> str:
        """A polynomial in S, with each of its coefficients factored."""
        parts = enumerate(in_powers(polynomial, "S"))
        return self.total([self(part * RUNNING**power) for power, part in parts if part])

    def total(self, terms: list[str]) -> str:
        """Their sum, with a positive one first."""
        first = next((term for term in terms if term[0] != "-"), terms[0])
        others = list(terms)
        others.remove(first)
        return first + "".join(f" - {t[1:]}" if t[0] == "-" else f" + {t}" for t in others)

    def relations(self) -> list[Relation]:
        """The ranges of the parameters on which anything rests, and then the conditions."""
        region = self.region
        polynomials = [need.polynomial for need in (*region.needs.values(), *region.conditions)]
        used = region.parameters_of(*(name for each in polynomials for name in names_in(each)))
        found = []
        for name, known in region.variables.items():
            if isinstance(known.meaning, str) and known.meaning in used:
                found += _range(symbol_text(known.meaning), region.box[name])
        for polynomial, sign in region.conditions:
            found.append(
                Relation(self._sum(polynomial), ">" if sign == Known.POSITIVE else ">=", "0")
            )
        return found

    def _factored(self, polynomial: fmpq_mpoly, regroupings: int) -> tuple[Fraction, list[str]]:
        content, factors = self.region.factors(polynomial)
        constant = fraction(content)
        written = []
        for factor, power in sorted(factors, key=lambda each: self._order(each[0])):
            scale = Fraction(math.lcm(*(int(c.q) for c in factor.coeffs())))
            if len(factor) > 1 and self._is_negative(factor):
                scale = -scale
            constant /= scale**power
            text = self._sum((Ratio(factor) * scale).top, regroupings)
            text = f"({text})" if len(factor) > 1 else text
            written.append(text if power == 1 else f"{text}**{power}")
        return constant, written

    def _is_negative(self, factor: fmpq_mpoly) -> bool:
        side = self.region.side(Ratio(factor))
        return side < 0 if side else factor.coeffs()[-1] < 0

    def _order(self, factor: fmpq_mpoly) -> tuple:
        return len(factor), [-degree for degree in factor.degrees()], str(factor)

    def _sum(self, polynomial: fmpq_mpoly, regroupings: int = REGROUPINGS) -> str:
        key = (str(polynomial), regroupings)
        if key not in self._sums:
            self._sums[key] = self._shortest_sum(polynomial, regroupings)
        return self._sums[key]

    def _shortest_sum(self, polynomial: fmpq_mpoly, regroupings: int) -> str:
        terms = sorted(polynomial.terms(), key=lambda term: (sum(term[0]), [-p for p in term[0]]))
        shortest = self.total([self._term(polynomial, *term) for term in terms])
        if not regroupings or not 3 < len(polynomial) <= MOST_REGROUPED:
            return shortest
        for name in names_in(polynomial):
            parts = [
                Ratio(part * variable(polynomial, name) ** power)
                for power, part in enumerate(coefficients(polynomial, name))
                if not part.is_zero()
            ]
            regrouped = self.total([self(part, regroupings - 1) for part in parts])
            if _length(regrouped) < _length(shortest):
                shortest = regrouped
        return shortest

    def _term(self, polynomial: fmpq_mpoly, powers: tuple[int, ...], coefficient: object) -> str:
        factors = [
            self._variable(name) + (f"**{power}" if power > 1 else "")
            for name, power in zip(polynomial.context().names(), powers)
            if power
        ]
        constant = fraction(coefficient)
        if abs(constant) != 1 or not factors:
            factors.insert(0, str(abs(constant)))
        return ("-" if constant < 0 else "") + "*".join(factors)

    def _variable(self, name: str) -> str:
        meaning = self.running if name == "S" else self.region.variables[name].meaning
        if not isinstance(meaning, Applied):
            return symbol_text(meaning)
        if meaning.name == "pow":
            return "({}**{})".format(*(_bracketed(self(part)) for part in meaning[1:]))
        return f"{meaning.name}({self(meaning.a)})"


def _bracketed(text: str) -> str:
    return text if plain_text(text).isalnum() else f"({text})"


def _length(text: str) -> int:
    """How many names are in it."""
    return len(re.findall(r"[^\W\d]\w*", plain_text(text)))


def _range(name: str, interval: Interval) -> list[Relation]:
    low, high, has_low, has_high = interval
    found = []
    if low is not None and high is None:
        found.append(Relation(name, ">=" if has_low else ">", str(low)))
    elif low is not None:
        found.append(Relation(str(low), "<=" if has_low else "<", name))
    if high is not None:
        found.append(Relation(name, "<=" if has_high else "<", str(high)))
    return found
