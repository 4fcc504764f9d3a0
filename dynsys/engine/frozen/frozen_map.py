"""The frozen map of a system, and its threshold. For a rule in t, that of its limit."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from dynsys.engine.arithmetic.matrices import each
from dynsys.engine.arithmetic.rational_functions import Ratio
from dynsys.engine.frozen.core import Core, core, core_of
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.frozen.family import Family, Motionless, derive_family
from dynsys.engine.frozen.linear_step import S
from dynsys.engine.frozen.threshold import Threshold, threshold_of
from dynsys.engine.tracing.trace import Trace
from dynsys.model.errors import NotApplicable
from dynsys.model.network import Network
from dynsys.model.system import System

LONGEST_PERIOD = 128  # of a schedule whose whole period gets a threshold
# The exact roots take minutes beyond these, in calls that nothing can stop.
MOST_VARIABLES = 30
GREATEST_DEGREE = 400  # the variables times the period


@dataclass(frozen=True)
class Frozen:
    family: Family
    threshold: Threshold
    period: int = 1  # how many steps the family's matrix takes
    is_local: bool = False  # whether it holds only where the rule's clips do not act
    is_forced: bool = False  # whether it leaves out added terms that do not depend on x
    has_clips: bool = False  # whether clips are why it is local
    clocks: tuple[str, ...] = ()  # or else these states, which it takes as functions of t
    needs_positive_p: bool = False  # or else that
    is_given: bool = False  # whether only S* is known, from the user, and the family means nothing

    def require_derived(self) -> None:
        if self.is_given:
            raise NotApplicable("S* was given by hand, so the frozen map itself is not known")

    @functools.cached_property
    def matrix(self) -> np.ndarray:
        """A as a function of w = 2S/S*, which keeps the variable's name S."""
        self.require_derived()
        if self.threshold.lower is None:
            raise NotApplicable("the frozen map is stable at every sharpness, so it has no edge")
        (w,) = Ratio.variables(S)
        sharpness = w * (self.threshold.lower / EDGE)
        return each(lambda entry: w.like(entry.at({S: sharpness})), self.family.matrix)


def frozen(system: System) -> Frozen:
    """An optimizer's frozen map. Raises NotApplicable, with the reason, where it has none."""

    def make() -> Frozen:
        found = frozen_from(core(system))
        if not isinstance(system.loss, Network):
            return found
        # A network runs the rule on arrays, and not its trace, so nothing is proved of it.
        return replace(found, family=replace(found.family, exact=False))

    return system.derived("frozen", make)


def frozen_or_none(system: System) -> Frozen | None:
    try:
        return frozen(system)
    except NotApplicable:
        return None


@functools.lru_cache(maxsize=1)  # a checker asks once for each cycle
def frozen_of(traced: Trace) -> Frozen | None:
    """The same for a stored trace."""
    try:
        return frozen_from(core_of(traced.rule)) if traced.rule else None
    except NotApplicable:
        return None


def frozen_from(found: Core) -> Frozen:
    rule, period = found.rule.with_values().whole_period
    if period > LONGEST_PERIOD:
        raise NotApplicable(
            f"the rule repeats every {period:,} steps, and a threshold is derived for periods of "
            f"up to {LONGEST_PERIOD}"
        )
    try:
        family = derive_family(rule, found.watched)
    except Motionless:
        if found.has_clips and not found.rule.program.timed:
            raise NotApplicable(
                "the rule is not linear in the gradient, except where a switch holds x still"
            ) from None
        if not found.rule.program.timed:
            raise
        raise NotApplicable("the step dies out as t grows, so its limit has no threshold") from None
    most = min(MOST_VARIABLES, GREATEST_DEGREE // period)
    if len(family.states) > most:
        over = f" over a period of {period} steps" if period > 1 else ""
        raise NotApplicable(
            f"the frozen map has {len(family.states)} variables, and a threshold{over} is derived "
            f"for at most {most}"
        )
    return Frozen(
        family,
        threshold_of(family),
        period,
        found.guard is not None,
        found.is_forced,
        found.has_clips,
        found.clocks,
        found.needs_positive_p,
        found.is_given,
    )


def evaluate(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A matrix of Ratios in S at many points, in float64."""
    values = np.empty(np.shape(points) + matrix.shape)
    with np.errstate(all="ignore"):
        for index, entry in np.ndenumerate(matrix):
            values[(..., *index)] = entry.at({S: points}, float)
    return values


def require_nothing_left_out(found: Core | Frozen, is_rescaled: bool) -> None:
    """Decline unless the rule's own step, at its present p, is that of the frozen family."""
    if is_rescaled:
        raise NotApplicable("a buffer is scaled by one factor of p, and the step by another")
    if found.clocks:
        raise NotApplicable("the rule keeps time in a state of its own; write that in terms of t")
    if found.has_clips:
        raise NotApplicable("the rule is its frozen map only where its clips do not act")
    if found.is_forced:
        raise NotApplicable("the rule adds terms of its own, which its frozen map leaves out")
