"""A graph read as linear combinations of atoms, of which only a sign may be known.

This is enough to see that a map is linear, or that v ← βv + (1−β)g² never falls below βv, however
the rule arranges its terms.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

from dynsys.engine.arithmetic.rationals import on_rationals

_NEVER_NEGATIVE = {"abs", "sqrt", "exp", "lt", "le", "eq"}
_BOUNDED_ON_BOUNDED = {"mul", "keep", "exp", "sin", "cos", "tanh", "atan", "abs", "sign"}
_BOUNDED_ON_BOUNDED |= {"floor", "min", "max", "lt", "le", "eq"}
_ZERO = Fraction(0)
UNBOUNDED = frozenset({-1})  # as `needs`: nothing that is known keeps the atom bounded


@dataclass(frozen=True, eq=False)
class Atom:
    nonnegative: bool
    needs: frozenset[int]  # it is bounded while these inputs are
    away_from_zero: bool = False
    root: "Atom | None" = None  # of which it is the square, if that is favoured and ≥ 0


@dataclass(frozen=True)
class Form:
    terms: dict[Atom, Fraction] = field(default_factory=dict)
    constant: Fraction = Fraction(0)
    # Whether a term has cancelled that may have no value, as in 0·√g.
    may_be_nan: bool = field(default=False, compare=False)

    @staticmethod
    def of(atom: Atom) -> "Form":
        return Form({atom: Fraction(1)})

    def plus(self, other: "Form", factor: Fraction | int = 1) -> "Form":
        # A long sum gains one term at a time, so only the shorter side is walked.
        scaled = other.times(factor)
        may_be_nan = self.may_be_nan or scaled.may_be_nan
        shorter, longer = sorted((scaled.terms, self.terms), key=len)
        terms = dict(longer)
        for atom, weight in shorter.items():
            terms[atom] = terms[atom] + weight if atom in terms else weight
            if not terms[atom]:
                del terms[atom]
                may_be_nan |= atom.needs >= UNBOUNDED
        return Form(terms, self.constant + factor * other.constant, may_be_nan)

    def times(self, factor: Fraction | int) -> "Form":
        if isinstance(factor, int) and factor == 1:
            return self
        products = ((atom, factor * weight) for atom, weight in self.terms.items())
        terms = {atom: weight for atom, weight in products if weight}
        may_be_nan = self.may_be_nan or (not terms and self.needs >= UNBOUNDED)
        return Form(terms, factor * self.constant, may_be_nan)

    def weight(self, atom: Atom | None) -> Fraction:
        """The atom's coefficient; for None, the constant."""
        return self.constant if atom is None else self.terms.get(atom, _ZERO)

    @property
    def nonnegative(self) -> bool:
        return self.constant >= 0 and all(a.nonnegative and w >= 0 for a, w in self.terms.items())

    @property
    def needs(self) -> frozenset[int]:
        own = UNBOUNDED if self.may_be_nan else frozenset()
        return own.union(*(atom.needs for atom in self.terms))


@dataclass(frozen=True)
class Forms:
    """The arithmetic. max(a, b) is the one with more of the `favoured`, plus something ≥ 0."""

    favoured: frozenset[Atom] = frozenset()
    rounds: bool = False  # whether an irrational constant is rounded, or made an atom
    on_constants: Callable[[str, Any, Any], tuple[Any, bool]] = on_rationals

    def __call__(self, name: str, a: Any, b: Any) -> Form:
        if name == "const":
            return Form(constant=a)
        if name == "keep" and not a.terms and not a.may_be_nan:
            return b if a.constant else Form()
        found = self._applied(name, a, b)
        return replace(found, may_be_nan=True) if a.may_be_nan or b.may_be_nan else found

    def _applied(self, name: str, a: Form, b: Form) -> Form:
        if name in ("add", "sub"):
            return a.plus(b, 1 if name == "add" else -1)
        if name == "neg":
            return a.times(-1)
        if not a.terms and not b.terms:
            value, is_exact = self.on_constants(name, a.constant, b.constant)
            if value is None:
                return Form.of(Atom(False, UNBOUNDED))
            if is_exact or self.rounds:
                return Form(constant=value)
            return Form.of(Atom(name in _NEVER_NEGATIVE, frozenset()))
        if name == "mul" and not (a.terms and b.terms):
            return a.times(b.constant) if a.terms else b.times(a.constant)
        if name == "div" and not b.terms and b.constant:
            return a.times(1 / b.constant)
        needs = a.needs | b.needs if name in _BOUNDED_ON_BOUNDED else UNBOUNDED
        if name == "sqrt" and a.nonnegative:
            needs = a.needs
            for atom, weight in a.terms.items():
                if atom.root is not None:  # √(cb² + …) ≥ min(c, 1)·b, as in AdaGrad-Norm
                    least = Form.of(atom.root).times(min(weight, Fraction(1)))
                    return least.plus(Form.of(Atom(True, needs)))
        if name == "div" and b.nonnegative and any(atom.away_from_zero for atom in b.terms):
            needs = a.needs.union(*(atom.needs for atom in b.terms if not atom.away_from_zero))
        if name == "max":
            b, a = sorted((a, b), key=lambda form: (form.nonnegative, self._share(form)))
            return a.plus(Form.of(Atom(True, b.needs if a.nonnegative else needs)))
        if name == "mul":
            atom, weight = next(iter(a.terms.items()))
            if b == a.times(ratio := b.weight(atom) / weight):
                if atom in self.favoured and atom.nonnegative and a == Form({atom: weight}):
                    return Form.of(Atom(True, needs, root=atom)).times(ratio * weight * weight)
                return Form.of(Atom(True, needs)).times(ratio)
        keeps_sign = (
            name in ("mul", "div", "min", "keep", "pow") and a.nonnegative and b.nonnegative
        )
        return Form.of(Atom(keeps_sign or name in _NEVER_NEGATIVE, needs))

    def _share(self, form: Form) -> Fraction:
        return sum((w for atom, w in form.terms.items() if atom in self.favoured), Fraction(0))
