"""Each formula, with a region on which the checker accepts it.

A formula is proposed from the given parameters. The checker then runs on a region that shrinks to
fit whatever it asks for. Where no condition helps, one more parameter is fixed, and it starts
again.
"""

from collections.abc import Callable
from typing import NamedTuple

from dynsys.checks.formulas import Claim, require, verdict
from dynsys.engine.arithmetic.notation import INFINITY, equation, joined
from dynsys.engine.arithmetic.rational_functions import Ratio
from dynsys.engine.arithmetic.regions import MOST_CONDITIONS, WORK, Region, TooLarge, Undecided
from dynsys.engine.arithmetic.writing import Writer
from dynsys.engine.frozen.frozen_map import Frozen
from dynsys.engine.frozen.region_rule import RegionRule, Subject
from dynsys.model.errors import NotApplicable
from dynsys.searches.formulas import proposals
from dynsys.searches.formulas.two_cycle import two_cycle

MOST_VARIABLES = 6  # of a frozen map
LONGEST_FORMULA = 2000  # characters
MOST_TERMS_WITH_IDLE = 24  # in the conditions, before a parameter that is 0 is fixed at that
TOPICS = ("lyapunov", "cone", "two_cycle")  # after the threshold


class Effort(NamedTuple):
    attempts: int = 30
    work: int = WORK  # for each
    variables: int = MOST_VARIABLES


class Found(NamedTuple):
    claim: Claim
    fixed: frozenset[str]
    is_proved: bool  # false only if some constant of the rule was rounded


def find_threshold(subject: Subject, frozen: Frozen, effort: Effort) -> Found:
    if (size := len(frozen.family.states)) > effort.variables:
        raise NotApplicable(
            f"the frozen map has {size} variables, and a formula is sought for at most "
            f"{effort.variables}"
        )
    return _search(subject, lambda rule: proposals.threshold(rule, frozen), None, effort)


def find_other(topic: str, subject: Subject, frozen: Frozen, threshold: Found) -> Found:
    """One of `TOPICS`. Those that speak of w hold on a part of the threshold's region."""
    if topic == "two_cycle":
        return _search(subject, two_cycle, threshold._replace(fixed=subject.always_fixed), Effort())
    edge = threshold.claim.formulas["threshold"]
    if edge == INFINITY:
        raise NotApplicable("the frozen map is stable at every sharpness, so it has no edge")

    def propose(rule: RegionRule) -> Claim:
        # What the threshold needs of the parameters is known from here on.
        require(rule, threshold.claim, threshold.claim)
        proposal = proposals.cone if topic == "cone" else proposals.lyapunov
        return proposal(rule, rule.read(edge), frozen)

    return _search(subject, propose, threshold, Effort())


def _search(
    subject: Subject,
    propose: Callable[[RegionRule], Claim],
    threshold: Found | None,
    effort: Effort,
) -> Found:
    fixed = threshold.fixed if threshold else subject.always_fixed
    for _ in range(effort.attempts):
        try:
            scratch = Region(may_shrink=True, work=effort.work)
            with scratch.counting_work():
                claim = propose(RegionRule(subject, fixed, scratch))
            return _with_region(
                subject, fixed, threshold.claim if threshold else claim, claim, effort
            )
        except ZeroDivisionError:  # by what vanishes only at the given parameters
            free = [name for name in subject.values if name not in fixed]
        except Undecided as error:
            free = [name for name in subject.values if name in error.parameters - fixed]
            if threshold and isinstance(error, TooLarge):
                # With most parameters written out as numbers it would be no formula to read.
                free = [name for name in free if not subject.values[name]]
        if not free:
            break
        # A 0 is the likeliest cause. The learning rate comes first, and is the last to go.
        fixed |= {min(reversed(free), key=lambda name: bool(subject.values[name]))}
    raise NotApplicable("no formula could be proved within the limits of the search")


def _with_region(
    subject: Subject, fixed: frozenset[str], threshold: Claim, claim: Claim, effort: Effort
) -> Found:
    region = Region(may_shrink=True, work=effort.work)
    rule = RegionRule(subject, fixed, region)
    if max(map(len, claim.formulas.values())) > LONGEST_FORMULA:
        raise region.too_large(*rule.family.matrix.flat)
    with region.counting_work():
        require(rule, threshold, claim)
    equations = [equation(name, subject.values[name]) for name in rule.fixed]
    write = Writer(region)
    regions = [write.relations()]
    region.prune()
    # Long conditions often come from a term that the user has switched off.
    conditions = [Ratio(condition.polynomial) for condition in region.conditions]
    if sum(len(condition.top) for condition in conditions) > MOST_TERMS_WITH_IDLE:
        idle = [name for name in region.parameters_in(*conditions) if not subject.values[name]]
        if idle:
            raise Undecided(idle)
    if len(region.conditions) <= MOST_CONDITIONS:
        # The checker starts afresh, and may not find its way again without every condition.
        for relations in (write.relations(), *regions):
            stated = claim._replace(conditions=joined([*equations, *relations]))
            holds = verdict(subject, threshold, stated, effort.work)
            if holds is not False:
                return Found(stated, fixed, bool(holds))
    raise region.too_large(*(Ratio(need.polynomial) for need in region.needs.values()))
