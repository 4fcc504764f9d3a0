"""The paper's own formulas, put to the checker of `formulas` on the paper's own hypotheses."""

from collections.abc import Callable

from dynsys.checks.formulas import Claim, monic_factors, require
from dynsys.engine.arithmetic.positivity import Known
from dynsys.engine.arithmetic.regions import Region, Undecided
from dynsys.engine.arithmetic.running_signs import require_on
from dynsys.engine.frozen.region_rule import RegionRule, Subject
from dynsys.engine.tracing.tracer import trace
from dynsys.model.system import system

C = "((1 - beta1)/(1 + beta1))"
H = f"(x + m/{C})"
SIGMA = "sqrt(beta2)"
RANGES = "(eta > 0) & (0 <= beta1) & (beta1 < 1) & (0 <= beta2) & (beta2 < 1) & (eps >= 0)"
REACHES_THE_EDGE = "(eta*(1 - beta1) > 2*eps*(1 + beta1))"  # w_max > 2
THRESHOLD = Claim("threshold", {"threshold": f"2/({C}*eta)"}, RANGES, "flip")


def _cutoff(b: str) -> str:
    """W̄ (8) for β₁, and W₂ for its square."""
    return f"2*({SIGMA} - {b})/({SIGMA}*(1 - {b}) - 2*{b}*(1 - {SIGMA})*eps/({C}*eta))"


def _holds(conditions: str, prove: Callable[[RegionRule], None]) -> bool:
    traced = trace(system("adam"))
    assert traced.rule is not None
    try:
        rule = RegionRule.on(
            Subject(traced.rule, traced.slots, traced.pinned), conditions, Region(may_shrink=False)
        )
        prove(rule)
    except Undecided:
        return False
    return rule.exact


def is_stable_exactly_below_the_edge() -> bool:
    def prove(rule: RegionRule) -> None:
        require(rule, THRESHOLD, THRESHOLD)
        # From the edge on, the characteristic polynomial keeps a real root at or below −1.
        ((constant, linear, _),) = monic_factors(rule)
        edge = rule.read(THRESHOLD.formulas["threshold"])
        require_on(rule.region, linear - constant - 1, (edge, None), Known.NONNEGATIVE)

    return _holds(RANGES, prove)


def cone_is_invariant() -> bool:
    cone = Claim("cone", {"cone": H, "cone_from": "2"})
    return _holds(RANGES, lambda rule: require(rule, THRESHOLD, cone))


def energy_falls_up_to_the_second_cutoff() -> bool:
    formulas = {
        "lyapunov": f"x**2 + w/(2 - w)*{H}**2",
        "cutoff": _cutoff("beta1**2"),
        "fall_ratio": SIGMA,
    }
    energy = Claim("lyapunov", formulas, buffers=("v",))
    conditions = f"{RANGES} & {REACHES_THE_EDGE} & ({SIGMA} > beta1**2)"
    return _holds(conditions, lambda rule: require(rule, THRESHOLD, energy))


def second_cutoff_is_higher() -> bool:
    """Wherever W̄ is defined."""
    gap = f"{_cutoff('beta1**2')} - {_cutoff('beta1')}"
    conditions = f"{RANGES} & (beta1 > 0) & {REACHES_THE_EDGE} & ({SIGMA} > beta1)"
    return _holds(conditions, lambda rule: rule.region.require(rule.read(gap)))
