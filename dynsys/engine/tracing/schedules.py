"""What a step that depends on t becomes for large t: one step, or a few that repeat."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from dynsys.engine.arithmetic.balls import precision, rational
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.asymptotics import (
    LONGEST_PERIOD,
    Asymptotics,
    Late,
    Term,
    affine,
    fixed,
    term,
)
from dynsys.engine.tracing.layout import Layout
from dynsys.engine.tracing.program import Program, record
from dynsys.model.errors import NotApplicable

LATE = 10**6  # about the t at which a limit is compared with the user's function
LONGEST_WHOLE_PERIOD = 1_000_000  # instructions in all the steps of one period
NOISY = (
    "this needs a deterministic map, and the system is noisy; leave out `noise` and `batch_size`, "
    "or use system.without_noise()"
)


@dataclass(frozen=True)
class Limit:
    """The steps that a rule tends to, for t = 1, 2, ... modulo their number."""

    steps: tuple[Program, ...]  # each still takes t, and ignores it
    is_reached: bool  # whether the rule equals them from some t on


def limit(program: Program, values: Sequence[Fraction]) -> Limit:
    """A step's limit, which stays a formula in the parameters.

    With t = period·n + phase, each output must have a limit as n grows. The period starts at 1,
    and grows by what `floor`, `%` and the like ask for.
    """
    if not program.timed:
        return Limit((program,), True)
    if program.draws:
        raise NotApplicable(NOISY)
    period = 1
    while isinstance(found := _at_period(program, values, period), frozenset):
        if not found:
            raise NotApplicable("the rule depends on t, and no limit for large t was found")
        period *= min(found)
        if period > LONGEST_PERIOD or period * len(program.code) > LONGEST_WHOLE_PERIOD:
            longest = min(LONGEST_PERIOD, LONGEST_WHOLE_PERIOD // len(program.code))
            raise NotApplicable(
                f"the rule depends on t, and no limit or period of up to {longest:,} steps "
                "was found"
            )
    return found


def _at_period(program: Program, values: Sequence[Fraction], period: int) -> Limit | frozenset[int]:
    """The limit, or else the factors by which a longer period might give one."""
    inputs = [expressions.leaf() for _ in range(program.inputs)]
    parameters = [expressions.leaf() for _ in values]
    arithmetic = Asymptotics()
    steps = []
    is_reached = True
    with precision(100):
        given = [fixed(Term(node, rational(value))) for node, value in zip(parameters, values)]
        evaluate = program.bind(arithmetic, given)
        states = [fixed(Term(node, None)) for node in program.layout.split(inputs).moving]
        for phase in range(1, period + 1):
            t = affine(term("const", period), term("const", phase))
            outputs: list[Late] = evaluate(Layout.join(states, t))
            limits = [output.limit for output in outputs]
            if None in limits:
                return frozenset().union(*(o.periods for o in outputs if o.limit is None))
            is_reached &= all(output.settled for output in outputs)
            nodes = [found.node for found in limits if found]
            steps.append(record(inputs, parameters, nodes, program.exact and arithmetic.exact))
    shortest = next(k for k in range(1, period + 1) if steps[k:] + steps[:k] == steps)
    return Limit(tuple(steps[:shortest]), is_reached)
