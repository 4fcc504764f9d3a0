"""The cycle x = X, −X of the real rule on a quadratic, with X as a formula."""

from fractions import Fraction

from dynsys.checks.formulas import Claim
from dynsys.engine.arithmetic.positivity import Interval
from dynsys.engine.arithmetic.rational_functions import Ratio
from dynsys.engine.arithmetic.regions import (
    RUNNING,
    Applied,
    TooLarge,
    Undecided,
    in_powers,
    with_value,
)
from dynsys.engine.arithmetic.writing import Writer
from dynsys.engine.frozen.region_rule import RegionRule
from dynsys.engine.frozen.region_steps import step_on_quadratic
from dynsys.model.errors import NotApplicable
from dynsys.searches.formulas.proposals import factors_in_s, positive_roots

# An unknown has these values where a branch must be chosen, so clips rest and maxima forget.
SMALL_X = Fraction(1, 10**15)
SMALL_BUFFER = Fraction(1, 10**60)


def two_cycle(rule: RegionRule) -> Claim:
    """The buffers follow from X one by one, and then X from the step that takes it to −X."""
    names = rule.subject.rule.layout.names
    region = rule.region
    rule.real  # noqa: B018  (a limit that fails must fix parameters, which what follows does not)
    region.is_scratch = True
    positive = Interval(Fraction(0))
    size = region.new(names[0], SMALL_X, positive)
    (unknown,) = size.names
    unknowns = [region.new(name, SMALL_BUFFER, positive) for name in names[1:]]
    try:
        gap = step_on_quadratic(rule, _cycle_through(rule, size, unknowns))[0] + size
        equation = with_value(_without_roots(rule, gap, names[0]), unknown, RUNNING)
        sizes = [x for f in factors_in_s(rule, [equation]) for x in positive_roots(rule, f)]
    except TooLarge:
        raise
    except Undecided:
        raise NotApplicable("none was found in closed form") from None
    for size in sorted(sizes, key=region.value):
        try:
            state = _cycle_through(rule, size, unknowns)
            if region.reduced(step_on_quadratic(rule, state)[0] + size):
                continue
        except TooLarge:
            raise
        except Undecided:
            continue
        quantities = ["two_cycle", *(f"two_cycle_{name}" for name in names[1:])]
        return Claim("two_cycle", dict(zip(quantities, map(Writer(region), state))))
    raise NotApplicable("none was found in closed form at these parameters")


def _cycle_through(rule: RegionRule, size: Ratio, unknowns: list[Ratio]) -> list[Ratio]:
    """The state at x = X, where each buffer returns after x = X and x = −X."""
    region = rule.region
    names = rule.subject.rule.layout.names
    here = [size, *unknowns]
    there = [-size, *unknowns]
    waiting = set(range(1, len(names)))
    while waiting:
        going, returning = (step_on_quadratic(rule, state) for state in (here, there))
        unsolved = {names[k] for k in waiting}
        for k in sorted(waiting):
            (name,) = unknowns[k - 1].names
            lines = [_line(value, name) for value in (going[k], returning[k])]
            used = (each for line in lines for part in line for each in part.names)
            if all(lines) and unsolved.isdisjoint(region.parameters_of(*used)):
                (push, decay), (push_back, decay_back) = lines
                if not (gap := 1 - decay * decay_back):
                    raise Undecided
                here[k] = region.reduced((push_back + decay_back * push) / gap)
                there[k] = region.reduced(push + decay * here[k])
                waiting.remove(k)
        if len(waiting) == len(unsolved):
            raise Undecided
    return here


def _line(function: Ratio, name: str) -> list[Ratio]:
    """The offset and the slope, if it is affine in the variable; else nothing."""
    parts = in_powers(function, name)
    if name in Ratio(function.bottom).names or len(parts) > 2:
        return []
    return [*parts, 0 * function, 0 * function][:2]


def _without_roots(rule: RegionRule, equation: Ratio, unknown: str) -> Ratio:
    """A polynomial that vanishes where this does, with no root of anything that holds X."""
    region = rule.region
    equation = Ratio(equation.top)
    for name, variable in reversed(list(region.variables.items())):
        meaning = variable.meaning
        if (
            isinstance(meaning, Applied)
            and unknown in variable.parameters
            and name in equation.names
        ):
            if meaning.name != "sqrt":
                raise Undecided
            conjugate = with_value(equation, name, -region.variable(name))
            equation = region.reduced(equation * conjugate)
    return equation
