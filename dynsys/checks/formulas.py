"""Formulas in the parameters, checked at every point of the region that they come with.

Each check reads the formulas from their text, and asks the region for every sign that they rest on.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dynsys.engine.arithmetic import notation
from dynsys.engine.arithmetic.matrices import each, kernel
from dynsys.engine.arithmetic.positivity import Interval, Known
from dynsys.engine.arithmetic.rational_functions import Ratio
from dynsys.engine.arithmetic.regions import (
    GREATEST_DEGREE,
    ONE,
    ROOT,
    RUNNING,
    WORK,
    Region,
    Undecided,
    in_powers,
)
from dynsys.engine.arithmetic.running_signs import Span, at, require_on, sign_beyond
from dynsys.engine.arithmetic.schur import pair_products
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.frozen.region_rule import RegionRule, Subject
from dynsys.engine.frozen.region_steps import (
    curvature_of,
    matrix_in_w,
    require_whole_step,
    rise_of,
    step_on_quadratic,
)
from dynsys.model.errors import DynsysError

ZERO = 0 * ONE


class Claim(NamedTuple):
    """Some formulas, and the region on which they are said to hold.

    Attributes:
        topic: "threshold", "lyapunov", "cone" or "two_cycle".
        formulas: The text of each, by the name of its quantity.
        conditions: The region, as text.
        crossing: For a threshold, how stability ends there.
        buffers: For a Lyapunov function, the states that must not be negative.
    """

    topic: str
    formulas: Mapping[str, str]
    conditions: str = notation.EVERYWHERE
    crossing: str = ""
    buffers: tuple[str, ...] = ()


def verdict(subject: Subject, threshold: Claim, claim: Claim, work: int = WORK) -> bool | None:
    """Whether a claim, and the threshold that it refers to, hold all over the claim's region.

    None means that they do, but of a rule in which some constant was rounded.
    """
    try:
        region = Region(may_shrink=False, work=2 * work)
        with region.counting_work():
            rule = RegionRule.on(subject, claim.conditions, region)
            require(rule, threshold, claim)
    except (Undecided, DynsysError, ZeroDivisionError, KeyError, RecursionError):
        return False
    return rule.exact or None


def require(rule: RegionRule, threshold: Claim, claim: Claim) -> None:
    """Raise Undecided unless both hold all over the rule's region."""
    if claim.topic == "two_cycle":  # which is about the real step, and knows of no threshold
        _require_two_cycle(rule, claim)
        return
    edge = _require_threshold(rule, threshold)
    if claim.topic == "threshold":
        return
    if edge is None:
        raise Undecided
    {"lyapunov": _require_lyapunov, "cone": _require_cone}[claim.topic](rule, edge, claim)


def _require(holds: object) -> None:
    if not holds:
        raise Undecided


def _require_threshold(rule: RegionRule, claim: Claim) -> Ratio | None:
    """Stable for 0 < S < S* by Routh's test, and then lost in the way that is claimed."""
    region = rule.region
    family = rule.family
    _require(set(claim.formulas) <= {"threshold", "coupled_decay"})
    shift = rule.read(claim.formulas.get("coupled_decay", "0"))
    _require(not (shift if family.shift is None else region.reduced(shift - family.shift)))
    text = claim.formulas["threshold"]
    edge = None if text == notation.INFINITY else rule.read(text)
    if edge is not None:
        region.require(edge)
    parts = monic_factors(rule)
    margins = [margin for part in parts for margin in _routh(part)]
    # The ends of each column are the simplest, and their conditions often settle the rest.
    for margin in sorted(margins, key=lambda margin: len(margin.top) + len(margin.bottom)):
        require_on(region, margin, (ZERO, edge))
    if edge is None:
        _require(claim.crossing == "none")
        return None

    def meets(test: Ratio) -> bool:
        return not at(region, test, edge)

    # Each test is positive while its part is stable.
    tests = [
        {"flip": _at_root(part, -1), "fold": _at_root(part, 1), "complex": pair_products(part)}
        for part in parts
    ]
    if claim.crossing == "touch":
        _require(any(meets(test) for each_part in tests for test in each_part.values()))
        _require(all(sign_beyond(region, margin, edge) > 0 for margin in margins))
        return edge
    met = [each_part for each_part in tests if meets(each_part[claim.crossing])]
    crossed = next((e for e in met if sign_beyond(region, e[claim.crossing], edge) < 0), None)
    if crossed is None:
        raise Undecided
    if claim.crossing == "complex":  # two multipliers have the product 1, and neither is ±1
        region.require(at(region, crossed["flip"], edge))
        region.require(at(region, crossed["fold"], edge))
    return edge


def monic_factors(rule: RegionRule) -> list[list[Ratio]]:
    """The irreducible parts of the characteristic polynomial, each from the constant up."""
    whole = sum((c * ROOT**k for k, c in enumerate(rule.family.characteristic)), ZERO)
    parts = []
    for factor, _ in rule.region.factors(whole.top)[1]:
        *lower, leading = in_powers(Ratio(factor), "root")
        if lower:
            _require("S" not in leading.names and rule.region.sign(leading))
            parts.append([*(c / leading for c in lower), ONE])
    return parts


def _at_root(polynomial: Sequence[Ratio], root: int) -> Ratio:
    """Its value at ±1, with the sign that it has while all roots are inside the unit circle."""
    return sum((c * root**k for k, c in enumerate(reversed(polynomial))), ZERO)


def _routh(polynomial: Sequence[Ratio]) -> Iterator[Ratio]:
    """All positive exactly when every root λ is in the unit circle, where λ = (1 + z)/(1 − z)."""
    degree = len(polynomial) - 1
    terms = (c * (1 + ROOT) ** k * (1 - ROOT) ** (degree - k) for k, c in enumerate(polynomial))
    in_z = in_powers(sum(terms, ZERO), "root")
    _require(len(in_z) == degree + 1)
    upper = in_z[::-2]
    lower = in_z[-2::-2]
    yield upper[0]
    # A row may be scaled by earlier margins. These keep it free of fractions, as Bareiss's do.
    divisors = [ONE, ONE]
    for _ in range(degree - 2):
        _require(lower[0])
        yield lower[0]
        divisors.append(lower[0])
        pairs = zip(upper[1:], [*lower[1:], ZERO])
        following = [(lower[0] * a - upper[0] * b) / divisors[-3] for a, b in pairs]
        upper, lower = lower, following
    yield lower[0]
    if degree > 1:
        yield in_z[0]  # the last row's one entry, without its scale


def _read_in_states(rule: RegionRule, text: str, span: Span) -> tuple[Ratio, list[Ratio]]:
    """A polynomial in the frozen map's states, whose coefficients have values for w in the span."""
    names = [rule.subject.rule.layout.names[state] for state in rule.family.states]
    states = [rule.region.new(name, ONE.at(), Interval()) for name in names]
    moving = dict(zip(names, states)) | {rule.subject.free_name("w"): RUNNING}
    of_states = {name for state in states for name in state.names}

    def arithmetic(name: str, a: Any, b: Any) -> Ratio:
        if name != "const" and (a.names | b.names) & (of_states | {"S"}):
            if name == "div":
                _require(not b.names & of_states)
                require_on(rule.region, b * b, span)
                return a / b
            is_whole_power = name == "pow" and not b.names and b.at() in range(GREATEST_DEGREE)
            _require(is_whole_power or name in ("add", "sub", "mul", "neg"))
        return rule.functions(name, a, b)

    value = notation.read(text, arithmetic, lambda name: moving.get(name) or rule.parameter(name))
    return value, states


def _derivative(function: Ratio, state: Ratio) -> Ratio:
    return function.derivative(*state.names)


def _units(rule: RegionRule) -> np.ndarray:
    """What each entry of the frozen map's z is multiplied by, to give the rule's own state."""
    return np.array([curvature_of(rule) ** power for power in rule.family.powers])


def semidefinite_pivots(matrix: np.ndarray) -> Iterator[Ratio]:
    """A symmetric matrix is semidefinite where these are positive. They count its rank."""
    while len(matrix):
        if matrix[0, 0]:
            yield matrix[0, 0]
            matrix = matrix - np.outer(matrix[:, 0], matrix[0]) / matrix[0, 0]
        _require(not matrix[0].any())
        matrix = matrix[1:, 1:]


def _require_lyapunov(rule: RegionRule, edge: Ratio, claim: Claim) -> None:
    """zᵀP(w)z is positive, never rises, and falls over any two steps, while w is below the cutoff.

    In place of a cutoff there may be a polynomial. Then w is below 2, and it is positive up to w.
    """
    region = rule.region
    require_whole_step(rule)
    end = "cutoff" if "cutoff" in claim.formulas else "cutoff_polynomial"
    cutoff = rule.read(claim.formulas[end]) if end == "cutoff" else EDGE * ONE
    region.require(cutoff)
    span = (ZERO, cutoff)
    positive = ONE
    if end != "cutoff":
        positive, idle = _read_in_states(rule, claim.formulas[end], span)
        _require(not any(state.names & positive.names for state in idle))
    function, states = _read_in_states(rule, claim.formulas["lyapunov"], span)
    z = np.array(states)
    weight = np.array([[_derivative(_derivative(function, a), b) / 2 for a in z] for b in z])
    _require(not any(state.names & entry.names for state in z for entry in weight.flat))
    _require(not function - z @ weight @ z)
    weight = weight * np.outer(_units(rule), _units(rule))

    def require_semidefinite(matrix: np.ndarray) -> int:
        pivots = list(semidefinite_pivots(each(region.reduced, matrix)))
        for pivot in pivots:
            rest = pivot / positive
            is_factor = len(in_powers(Ratio(rest.top), "S")) < len(in_powers(Ratio(pivot.top), "S"))
            require_on(region, rest if is_factor else pivot, span)
        return len(pivots)

    _require(require_semidefinite(weight) == len(z))
    before = weight
    stated = {"lyapunov", end}
    # If P grows with w, then the lowest w that can precede a step is the worst.
    if require_semidefinite(each(lambda entry: entry.derivative("S"), weight)):
        rise = rise_of(rule, edge, claim.buffers)
        ratio = rule.read(claim.formulas.get("fall_ratio", "1"))
        _require(not region.reduced(ratio - rise.ratio))
        stated.add("fall_ratio")
        region.require(rise.ratio)
        require_on(region, rise.lowest_before, span)
        before = each(lambda entry: at(region, entry, rise.lowest_before), weight)
    _require(set(claim.formulas) <= stated)
    matrix = matrix_in_w(rule, edge)
    fall = each(region.reduced, before - matrix.T @ weight @ matrix)
    rank = require_semidefinite(fall)
    if rank < len(z):  # it falls unless z lies along one vector, which no step leaves z on
        _require(rank == len(z) - 1 > 0)
        (still,) = kernel(fall)
        for entry in still:
            _require("S" not in entry.names and region.sign(Ratio(entry.bottom)))
        turned = np.outer(still, matrix @ still)
        require_on(region, ((turned - turned.T) ** 2).sum(), span)


def _require_cone(rule: RegionRule, edge: Ratio, claim: Claim) -> None:
    """In the coordinates (x, h), no entry of A is positive and no row vanishes, for large w."""
    region = rule.region
    _require(set(claim.formulas) == {"cone", "cone_from"})
    _require(len(rule.family.states) == 2 and rule.family.period == 1)
    _require(not rule.subject.core.is_forced and not rule.family.is_rescaled)
    span = (rule.read(claim.formulas["cone_from"]), None)
    region.require(span[0])
    height, states = _read_in_states(rule, claim.formulas["cone"], span)
    covector = np.array([_derivative(height, state) for state in states])
    moving = {"S", *states[0].names, *states[1].names}
    _require(
        not any(c.names & moving for c in covector) and not height - covector @ np.array(states)
    )
    own, other = covector * _units(rule)
    _require(region.sign(other))
    basis = np.array([[ONE, ZERO], [own, other]])
    inverse = np.array([[ONE, ZERO], [-own / other, 1 / other]])
    matrix = matrix_in_w(rule, edge)
    on_edge = each(lambda entry: at(region, entry, EDGE * ONE), matrix)
    critical = np.array([other, -own])
    _require(not each(region.reduced, on_edge @ critical + critical).any())
    for row in basis @ matrix @ inverse:
        for entry in row:
            require_on(region, -entry, span, Known.NONNEGATIVE)
        require_on(region, -row.sum(), span)


def _require_two_cycle(rule: RegionRule, claim: Claim) -> None:
    """The real step takes x to −x, and a second takes every state back."""
    buffers = rule.subject.rule.layout.names[1:]
    quantities = ["two_cycle", *(f"two_cycle_{name}" for name in buffers)]
    _require(set(claim.formulas) == set(quantities))
    start = [rule.read(claim.formulas[quantity]) for quantity in quantities]
    rule.region.require(start[0])
    mirrored = step_on_quadratic(rule, start)
    _require(not rule.region.reduced(mirrored[0] + start[0]))
    back = step_on_quadratic(rule, mirrored)
    _require(not any(rule.region.reduced(a - b) for a, b in zip(start, back)))
