"""The checker of formulas accepts true claims as a person would write them, and no false one."""

import functools
from fractions import Fraction

import formula_rules as rules
import numpy as np
import pytest

import dynsys
from dynsys.checks.formulas import _routh
from dynsys.engine.arithmetic.positivity import Interval, Known
from dynsys.engine.arithmetic.region_functions import Functions
from dynsys.engine.arithmetic.regions import ONE, Region
from dynsys.toolkit import Claim, Formula, check_claim, graph_of

EDGE = "2*(1 + beta1)/(eta*(1 - beta1))"
RANGES = "(eta > 0) & (beta1 >= 0) & (beta1 < 1)"
THRESHOLD = Claim("threshold", {"threshold": EDGE}, RANGES, "flip")
H = "x + m*(1 + beta1)/(1 - beta1)"
SLOW = f"{RANGES} & (beta2 >= 0) & (beta2 < 1) & Eq(eps, 0)"
CUTOFF = "2*(sqrt(beta2) - beta1**2)/(sqrt(beta2)*(1 - beta1**2))"
ENERGY = {"lyapunov": f"x**2 + w/(2 - w)*({H})**2", "cutoff": CUTOFF, "fall_ratio": "sqrt(beta2)"}
LYAPUNOV = Claim("lyapunov", ENERGY, f"{SLOW} & (sqrt(beta2) > beta1**2)", buffers=("v",))
CONE = Claim("cone", {"cone": H, "cone_from": "2"}, RANGES)
X = "(eta*(1 - beta1)/(2*(1 + beta1)))"
POINT = {"two_cycle": X, "two_cycle_m": f"-{X}*(1 - beta1)/(1 + beta1)", "two_cycle_v": f"{X}**2"}
CYCLE = Claim("two_cycle", POINT, SLOW)


@functools.cache
def stored(rule, **parameters):
    result = dynsys.stability(dynsys.system(rule, **parameters), steps=1)
    return result, graph_of(result)


def holds_for_adam(claim):
    threshold = claim if claim.topic == "threshold" else THRESHOLD
    return check_claim(*stored("adam", eps=0), threshold, claim)


def saying(claim, **formulas):
    return claim._replace(formulas={**claim.formulas, **formulas})


def wherever(claim, old, new):
    assert old in claim.conditions
    return claim._replace(conditions=claim.conditions.replace(old, new))


@pytest.mark.parametrize("claim", [THRESHOLD, LYAPUNOV, CONE, CYCLE], ids=lambda claim: claim.topic)
def test_a_true_claim_is_accepted(claim):
    assert holds_for_adam(claim)


@pytest.mark.parametrize(
    "claim",
    [
        saying(THRESHOLD, threshold="38/eta"),  # right at the given parameters alone
        saying(THRESHOLD, threshold=f"{EDGE}*999/1000"),
        saying(THRESHOLD, threshold=f"{EDGE}*1001/1000"),
        saying(THRESHOLD, threshold=f"{EDGE}*(2*beta1 - 1)/(2*beta1 - 1)"),
        saying(THRESHOLD, threshold="oo"),
        saying(THRESHOLD, threshold="__import__('math').pi"),
        saying(THRESHOLD, threshold="eta**10**10**10"),
        saying(THRESHOLD, coupled_decay="eps + 1"),
        *(THRESHOLD._replace(crossing=kind) for kind in ("fold", "complex", "touch", "none")),
        wherever(THRESHOLD, "beta1 < 1", "beta1 <= 1"),
        wherever(THRESHOLD, "beta1 >= 0", "beta1 >= -1"),
        wherever(THRESHOLD, "eta > 0", "eta**2 > 0"),
        THRESHOLD._replace(conditions=f"{RANGES} & Eq(1, 2)"),  # true of no parameters
        THRESHOLD._replace(conditions=f"{RANGES} & Eq(k, 2)"),
        wherever(THRESHOLD, "eta > 0", "eta*(1 - beta1) > 0"),
        wherever(THRESHOLD, "eta > 0", "eta > 1"),  # which leaves out the given parameters
        wherever(THRESHOLD, "(beta1 >= 0) & (beta1 < 1)", "Eq(beta1, beta1)"),
        wherever(THRESHOLD, "(beta1 >= 0) & (beta1 < 1)", "Eq(beta1**2, 81/100)"),
        wherever(THRESHOLD, RANGES, "True"),
        saying(LYAPUNOV, cutoff="2"),
        saying(LYAPUNOV, cutoff=f"{CUTOFF}*1000001/1000000"),
        saying(LYAPUNOV, fall_ratio="1"),
        saying(LYAPUNOV, lyapunov=f"x**2 + ({H})**2"),
        saying(LYAPUNOV, lyapunov=f"-({ENERGY['lyapunov']})"),
        saying(LYAPUNOV, lyapunov=f"{ENERGY['lyapunov']} + x**4"),
        saying(LYAPUNOV, lyapunov=f"({ENERGY['lyapunov']})*(w - 1)/(w - 1)"),
        LYAPUNOV._replace(buffers=()),
        wherever(LYAPUNOV, " & (sqrt(beta2) > beta1**2)", ""),
        wherever(LYAPUNOV, " & Eq(eps, 0)", ""),
        saying(CONE, cone="x + m"),
        saying(CONE, cone=f"-({H})"),
        saying(CONE, cone_from="19/10"),
        wherever(CONE, "beta1 >= 0", "beta1 > -1/2"),
        saying(CYCLE, two_cycle=f"2*{X}"),
        saying(CYCLE, two_cycle_v=f"{X}"),
        wherever(CYCLE, "Eq(eps, 0)", "(eps >= 0)"),
    ],
)
def test_a_false_claim_is_rejected(claim):
    assert not holds_for_adam(claim)


@pytest.mark.parametrize(
    ("rule", "formula", "conditions"),
    [
        (rules.pinned, "2*(1 + Symbol('beta'))/(eta*(1 - Symbol('beta')))", "Symbol('beta') < 1"),
        (rules.counted, "2/eta", "eta > 0"),
        (rules.cancelled, "2/eta", "k > 1"),
        (rules.clipped, "2/eta", "Symbol('limit') > 0"),
        (rules.clocked, "2/eta", "Symbol('beta') >= 0"),
        ("torch-adam", EDGE, "beta1 > -1"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_region_on_which_the_rule_is_another_is_rejected(rule, formula, conditions):
    result, graph = stored(rule)
    region = f"(eta > 0) & ({conditions})"
    if rule is rules.pinned:
        region += " & (Symbol('beta') > 0)"
    claim = Claim("threshold", {"threshold": formula}, region, result.crossing.item())
    assert not check_claim(result, graph, claim, claim)


@pytest.mark.parametrize(
    ("variable", "quantity", "text"),
    [
        ("expression", "threshold", "19/(5*eta)"),
        ("conditions", "threshold", "(eta > 0)"),
        ("conditions", "cutoff", "True"),
        ("latex", "cone", "x"),
        ("value", "threshold", 1.0),
    ],
)
def test_verify_rejects_an_edited_result(variable, quantity, text):
    result = heavy_ball()
    assert all(check.holds for check in dynsys.verify(result))
    column = result[variable].where(result.quantity != quantity, text)
    edited = dynsys.formulas.summarised(result.assign({variable: column}))
    assert not all(check.holds for check in dynsys.verify(edited))


@functools.cache
def heavy_ball():
    return dynsys.formulas(dynsys.system("heavy-ball"))


def test_a_sign_that_a_region_proves_holds_at_its_points():
    """Random polynomials in three variables and a root, on a box cut by a random condition."""
    random = np.random.default_rng(0)
    grid = [Fraction(k, 4) for k in range(5)]
    proved = 0
    for _ in range(150):
        region = Region(may_shrink=False)
        closed = random.random((3, 2)) < 0.5
        half = Fraction(1, 2)
        a, b, c = (region.new("a", half, Interval(grid[0], grid[4], *ends)) for ends in closed)
        root = Functions(region)("sqrt", c)
        terms = [a**0, a, b, c, a * b, b * root, root, a * a * b]
        cut, other = (
            random.integers(-2, 3, 8).astype(object) * (random.random(8) < 0.5) @ terms
            for _ in "ab"
        )
        cut = cut * region.side(cut)
        if not cut or sum(power for _, power in region.factors(cut.top)[1]) != 1:
            continue
        strictness = Known(random.integers(1, 3))
        region.assume(cut, strictness)
        function = cut * [1, a, 1 - b][random.integers(3)] + other * int(random.integers(2)) / 2
        if not (known := region.known(function)):
            continue
        proved += 1
        for places in np.ndindex(5, 5, 5):
            if all(k % 4 or ends[k // 4] for k, ends in zip(places, closed)):
                u, v, s = (grid[k] for k in places)
                point = {"u0": u, "u1": v, "u2": s * s, "u3": s}
                if np.sign(cut.at(point)) >= strictness - 1:
                    assert np.sign(function.at(point)) >= known - 1
    assert proved > 40


@pytest.mark.parametrize("text", ["eta.real", "open('x')", "[eta]", "1e3", "eta if 1 else 2", "("])
def test_text_is_never_run(text):
    with pytest.raises(dynsys.InputError):
        Formula(text).at({"eta": 1})


def test_rouths_margins_are_positive_exactly_for_roots_inside_the_circle():
    random = np.random.default_rng(0)
    for degree in [*range(1, 8)] * 20:
        pairs = random.uniform(0.3, 1.15, degree // 2) * np.exp(
            1j * random.uniform(0, 3, degree // 2)
        )
        roots = [*pairs, *pairs.conj(), *random.uniform(-1.2, 1.2, degree % 2)]
        polynomial = [ONE.like(Fraction(c)) for c in np.poly(roots).real[::-1].round(12)]
        is_stable = all(margin.at() > 0 for margin in _routh(polynomial))
        assert is_stable == (np.abs(roots).max() < 1)
