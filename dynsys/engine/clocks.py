"""Rules that depend on time: their limit for large t, and a cheap form of their powers of t."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb

from dynsys.engine.balls import ball, fraction, points, precision
from dynsys.engine.operations import JUMPS
from dynsys.engine.program import Program, record
from dynsys.engine.symbols import symbolic, symbols
from dynsys.model.errors import NotApplicable

# Far apart, and of different remainders, so that a periodic schedule does not look settled.
LATE = (10**80, 3 * 10**80 + 1, 7 * 10**81 + 38)
SETTLED = 1e-18


@dataclass(frozen=True)
class _Value:
    limit: Any  # a symbol, or None where there is no finite limit
    late: tuple[arb, ...] | None = None  # at the times LATE; None if it depends on the state
    at_limit: arb | None = None
    timed: bool = False
    slots: frozenset[int] = frozenset()

    @property
    def wanders(self) -> bool:
        """Whether it has no limit, not even an infinite one."""
        assert self.late is not None
        return self.limit is None and not (min(self.late) > 100 or max(self.late) < -100)


def limit(program: Program, values: Sequence[Fraction]) -> tuple[Program, set[int]]:
    """The limit of a program whose last input is t, and the parameters that it holds fixed.

    Each factor that depends on t alone is judged from its values at three huge times. The limit
    stays a formula in the parameters wherever it follows from the limits of its parts.
    """
    pinned: set[int] = set()

    def arithmetic(name: str, a: Any, b: Any) -> _Value:
        if name == "const":
            return _fixed(symbolic("const", a), a)
        if name == "keep" and a.timed and a.at_limit is not None and a.at_limit.is_zero():
            return arithmetic("const", Fraction(0), None)  # a branch that is left for good
        formula = None if a.limit is None or b.limit is None else symbolic(name, a.limit, b.limit)
        if a.late is None or b.late is None:
            return _Value(formula)
        late = tuple(points(name, x, y) for x, y in zip(a.late, b.late))
        timed, slots = a.timed or b.timed, a.slots | b.slots
        if formula is not None:
            value = points(name, a.at_limit, b.at_limit)
            if not timed or _close(late, value):
                return _Value(formula, late, value, timed, slots)
        if a.wanders or b.wanders or not _close(late, late[-1]):
            return _Value(None, late, None, timed, slots)
        for part in (a, b) if name in ("min", "max") else ():
            if part.limit is not None and _close(late, part.at_limit):
                return _Value(part.limit, late, part.at_limit, timed, slots)
        constant = _simplest(late[-1])
        if constant and name not in JUMPS:
            pinned.update(slots)
        return _Value(symbolic("const", constant), late, ball(constant).mid(), timed, slots)

    z, parameters = symbols(program.inputs), symbols(program.parameters)
    with precision(250):
        fixed = [_fixed(p, value, i) for i, (p, value) in enumerate(zip(parameters, values))]
        time = _Value(None, tuple(map(arb, LATE)), timed=True)
        outputs = program.bind(arithmetic, fixed)([*map(_Value, z[:-1]), time])
    if any(output.limit is None for output in outputs):
        raise NotApplicable("the rule depends on t, and no limit for large t was found")
    return record(z, parameters, [output.limit for output in outputs], program.exact), pinned


def with_cheap_clocks(program: Program) -> Program:
    """The program with βᵗ as exp(t·log β), whose logarithm is taken once and which vectorises."""

    def arithmetic(name: str, a: Any, b: Any) -> tuple[Any, int]:
        """Each value has a rank: 0 if it is constant, 1 if it varies with t alone, and else 2."""
        if name == "const":
            return symbolic(name, a), 0
        (base, base_rank), (power, power_rank) = a, b
        if name != "pow" or (base_rank, power_rank) != (0, 1):
            return symbolic(name, base, power), max(base_rank, power_rank)
        size = np.where(base == 0, power == 0, np.exp(power * np.log(abs(base))))
        return np.where(base < 0, 1 - 2 * (power % 2), 1) * size, 1

    def build(z: Any, parameters: Any) -> list[Any]:
        step = program.bind(arithmetic, [(parameter, 0) for parameter in parameters])
        return [value for value, _ in step([*((entry, 2) for entry in z[:-1]), (z[-1], 1)])]

    return program.derive(build)


def _fixed(symbol: Any, value: Fraction, *slots: int) -> _Value:
    point = ball(value).mid()
    return _Value(symbol, (point,) * len(LATE), point, slots=frozenset(slots))


def _close(samples: Sequence[arb], value: arb) -> bool:
    return all(abs(sample - value) < SETTLED * (SETTLED + abs(value)) for sample in samples)


def _simplest(value: arb) -> Fraction:
    return Fraction(0) if abs(value) < SETTLED**2 else fraction(value).limit_denominator(10**30)
