"""The formulas that hold at the given parameters, for the threshold, the function and the cone."""

from collections.abc import Iterable, Iterator
from fractions import Fraction

import numpy as np

from dynsys.checks.formulas import Claim, monic_factors, semidefinite_pivots
from dynsys.engine.arithmetic import roots
from dynsys.engine.arithmetic.matrices import each, identity
from dynsys.engine.arithmetic.notation import INFINITY, plain_text, symbol_text
from dynsys.engine.arithmetic.positivity import Interval, Known
from dynsys.engine.arithmetic.rational_functions import Ratio
from dynsys.engine.arithmetic.regions import ONE, RUNNING, Undecided, in_powers
from dynsys.engine.arithmetic.running_signs import at
from dynsys.engine.arithmetic.writing import Writer
from dynsys.engine.frozen.cone import cone_of, critical_covector, in_cone_coordinates
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.frozen.frozen_map import Frozen
from dynsys.engine.frozen.region_rule import RegionRule
from dynsys.engine.frozen.region_steps import curvature_of, matrix_in_w, require_whole_step, rise_of
from dynsys.engine.frozen.threshold import boundaries
from dynsys.model.errors import NotApplicable
from dynsys.searches.lyapunov.derived import critical_vector, weight_along

SAME = Fraction(1, 10**40)  # the relative gap below which two values at the point are one
MOST_WEIGHED = 3  # variables of a frozen map whose Lyapunov equation is solved in its parameters


class NoClosedForm(NotApplicable):
    """S* is a root of this polynomial in S, whose degree is above 2."""

    def __init__(self, polynomial: str) -> None:
        super().__init__("it is a root of a polynomial whose degree is above 2")
        self.polynomial = polynomial


def factors_in_s(rule: RegionRule, functions: Iterable[Ratio]) -> Iterator[Ratio]:
    for function in functions:
        for part in (function.top, function.bottom) if function else ():
            factors = (Ratio(factor) for factor, _ in rule.region.factors(part)[1])
            yield from (factor for factor in factors if "S" in factor.names)


def positive_roots(rule: RegionRule, factor: Ratio) -> Iterator[Ratio]:
    """Those in S of a factor of degree 1 or 2, that are positive at the given parameters."""
    c, b, *higher = in_powers(factor, "S")
    if len(higher) > 1 or not c:
        return
    region = rule.region
    quotients = [(-c, b)]
    if higher:
        discriminant = b * b - 4 * higher[0] * c
        if region.side(region.reduced(discriminant)) < 0:
            return
        root = rule.functions("sqrt", discriminant)
        # With the root below, the formula keeps its value where the leading term vanishes.
        quotients = [
            (2 * c, side * root - b) if b else (side * root, 2 * higher[0]) for side in (1, -1)
        ]
    yield from (top / bottom for top, bottom in quotients if region.side(top * bottom) > 0)


def _is_at(rule: RegionRule, function: Ratio, value: Fraction) -> bool:
    return abs(rule.region.value(function) - value) <= SAME * value


def _unlike_its_neighbours(rule: RegionRule) -> Undecided:
    """The frozen map at the given parameters is not of the form that it has around them."""
    return rule.region.undecided(*rule.family.matrix.flat)


def threshold(rule: RegionRule, frozen: Frozen) -> Claim:
    """The root, of the boundary that the frozen map meets first at the given parameters."""
    write = Writer(rule.region, rule.subject.free_name("S"))
    family = rule.family
    if family.period != frozen.period:
        raise _unlike_its_neighbours(rule)
    shifts = frozen.family.shifts
    if family.shift is not None and (rule.region.value(family.shift) - shifts[0]) ** 2 > SAME:
        raise rule.region.undecided(family.shift, *family.matrix.flat)
    decay = {"coupled_decay": write(family.shift)} if family.shift else {}
    known = frozen.threshold
    if known.lower is None:
        return Claim("threshold", {"threshold": INFINITY} | decay, crossing="none")
    crossing = known.crossing if known.passes else "touch"
    polynomials = [Ratio(boundaries(part)[known.crossing]) for part in monic_factors(rule)]
    factors = list(factors_in_s(rule, polynomials))
    for factor in factors:
        for root in positive_roots(rule, factor):
            if _is_at(rule, root, known.lower):
                return Claim("threshold", {"threshold": write(root)} | decay, crossing=crossing)
    for factor in factors:
        near = (ONE.like(known.lower * (1 + side * SAME)) for side in (-1, 1))
        before, after = (rule.region.value(at(rule.region, factor, point)) for point in near)
        if before * after < 0 and len(in_powers(factor, "S")) > 3:
            raise NoClosedForm(write.by_powers(factor if before > 0 else -factor))
    raise _unlike_its_neighbours(rule)


def _state_variables(rule: RegionRule) -> np.ndarray:
    """The frozen map's z, in the rule's own states."""
    names = rule.subject.rule.layout.names
    family = rule.family
    return np.array(
        [
            rule.region.new(names[state], Fraction(1), Interval()) / curvature_of(rule) ** power
            for state, power in zip(family.states, family.powers)
        ]
    )


def _on_edge(rule: RegionRule, matrix: np.ndarray) -> np.ndarray:
    return each(lambda entry: at(rule.region, entry, EDGE * ONE), matrix)


def lyapunov(rule: RegionRule, edge: Ratio, frozen: Frozen) -> Claim:
    """The function of `searches.lyapunov.derived`, up to the first w at which it might rise."""
    require_whole_step(rule)
    curvature_of(rule)
    region = rule.region
    matrix = matrix_in_w(rule, edge)
    weight, critical = _weight(rule, matrix, frozen)
    growth = each(lambda entry: entry.derivative("S"), weight)
    write = Writer(region, rule.subject.free_name("w"))
    formulas = {}
    ends = [EDGE * ONE]
    before = weight
    buffers: tuple[str, ...] = ()
    if growth.any():
        rise = rise_of(rule, edge, rule.subject.rule.layout.names)
        if region.side(rise.ratio) <= 0:
            raise NotApplicable("p may fall by any factor in a step")
        before = each(lambda entry: at(region, entry, rise.lowest_before), weight)
        ends += [1 / rise.inverse_top] if region.side(rise.inverse_top) > 0 else []
        formulas = {"fall_ratio": write(rise.ratio)} if rule.family.marked else {}
        buffers = rise.buffers
    fall = each(region.reduced, before - matrix.T @ weight @ matrix)
    margins = [pivot for part in (weight, growth, fall) for pivot in semidefinite_pivots(part)]
    for margin in margins:
        top, bottom = (
            next(filter(None, in_powers(Ratio(p), "S"))) for p in (margin.top, margin.bottom)
        )
        if region.side(top * bottom) < 0:
            needed = plain_text(write(_negative_part(rule, top * bottom)))
            raise NotApplicable(f"the derived function falls near w = 0 only if {needed} < 0")
    factors = list(factors_in_s(rule, margins))
    lines = [factor for factor in factors if len(in_powers(factor, "S")) == 2]
    ends += [root for factor in lines for root in positive_roots(rule, factor)]
    cutoff = min(ends, key=lambda end: (region.value(end), -len(end.names)))
    end = {"cutoff": write(cutoff)}
    curves = [(_first_root(rule, factor), factor) for factor in factors if factor not in lines]
    first, curve = min(curves, key=lambda each: each[0], default=(EDGE, ONE))
    if first < region.value(cutoff) * (1 - SAME):
        # Its root is too long to write out, though it may be short with a parameter of 0 fixed.
        if idle := [n for n in region.parameters_in(curve) if not rule.subject.values[n]]:
            raise Undecided(idle)
        end = {
            "cutoff_polynomial": write.by_powers(
                curve * region.side(at(region, curve, first * ONE / 2))
            )
        }
    function = _sum_of_squares(rule, weight, critical, write)
    return Claim("lyapunov", {"lyapunov": function} | end | formulas, buffers=buffers)


def _first_root(rule: RegionRule, factor: Ratio) -> Fraction:
    """The least positive one at the given parameters, or the edge if there is none."""
    terms = (rule.region.value(c) * RUNNING**k for k, c in enumerate(in_powers(factor, "S")))
    return next(roots.positive_roots(sum(terms, 0 * ONE).top), (Fraction(EDGE),))[0]


def _negative_part(rule: RegionRule, product: Ratio) -> Ratio:
    """The factors whose sign the ranges leave open, as a product that is positive at the point."""
    region = rule.region
    found = ONE
    for factor, power in region.factors(product.top)[1]:
        positive = region.side(Ratio(factor)) * Ratio(factor)
        if power % 2 and not region.known(positive):
            found *= positive
    return found


def _weight(rule: RegionRule, matrix: np.ndarray, frozen: Frozen) -> tuple[np.ndarray, np.ndarray]:
    """P(w) and e."""
    if len(matrix) == 1:
        return np.array([[ONE]]), np.array([ONE])
    if len(matrix) > MOST_WEIGHED:
        raise NotApplicable(
            f"the frozen map has {len(matrix)} variables, and a function is derived in the "
            f"parameters for at most {MOST_WEIGHED}"
        )
    crossing = frozen.threshold.crossing
    if crossing == "complex":
        raise NotApplicable("the frozen map has no real critical eigenvector to derive it from")
    if any("sqrt" in Writer(rule.region)(entry) for entry in _on_edge(rule, matrix).flat):
        raise NotApplicable("the frozen map on the edge is not rational in the parameters")
    critical = critical_vector(_on_edge(rule, matrix), crossing)
    try:
        if len(matrix) > 2 and frozen.threshold.exact:  # a failure is far quicker to see in numbers
            on_edge = each(lambda entry: entry.at({"S": Fraction(EDGE)}), frozen.matrix)
            weight_along(critical_vector(on_edge, crossing), frozen.matrix)
        return weight_along(critical, matrix), critical
    except NotApplicable as error:
        raise NotApplicable(str(error).partition(";")[0]) from None


def _sum_of_squares(
    rule: RegionRule, weight: np.ndarray, critical: np.ndarray, write: Writer
) -> str:
    """zᵀPz, with the square completed first along e, where it does not depend on w."""
    z = _state_variables(rule)
    terms = []
    for direction in [critical, *identity(len(z))]:
        row = weight @ direction
        if not (size := direction @ row):
            continue
        weight = weight - np.outer(row, row) / size
        scale = next((c for c in row if "S" in c.names or _has_one_sign(rule, c)), ONE)
        inside = write.total([write(part) for part in row / scale * z if part])
        is_name = inside in map(symbol_text, rule.subject.rule.layout.names)
        square = f"{inside}**2" if is_name else f"({inside})**2"
        factor = scale**2 / size
        text = (
            f"({write(factor)})"
            if len(factor.top) > 1 and factor.bottom.is_one()
            else write(factor)
        )
        terms.append(square if text == "1" else f"{text}*{square}")
    return write.total(terms)


def _has_one_sign(rule: RegionRule, function: Ratio) -> bool:
    return rule.region.known(function * rule.region.side(function)) == Known.POSITIVE


def cone(rule: RegionRule, edge: Ratio, frozen: Frozen) -> Claim:
    """h, and the w above which no entry of the frozen map in (x, h) changes sign."""
    known = cone_of(frozen)
    if len(rule.family.states) != 2:
        raise _unlike_its_neighbours(rule)
    region = rule.region
    matrix = matrix_in_w(rule, edge)
    of_x, of_y = critical_covector(_on_edge(rule, matrix))
    scale = of_x if region.side(of_x) else of_y
    covector = np.array([of_x, of_y]) / (region.side(scale) * scale)
    entries = [entry for row in in_cone_coordinates(matrix, tuple(covector)) for entry in row]
    factors = factors_in_s(rule, map(region.reduced, entries))
    starts = [EDGE * ONE, *(root for factor in factors for root in positive_roots(rule, factor))]
    start = next((each for each in starts if _is_at(rule, each, known.invariant_from)), None)
    if start is None:
        raise NotApplicable("the w above which it is kept has no closed form")
    write = Writer(region)
    height = write.total([write(part) for part in covector * _state_variables(rule) if part])
    return Claim("cone", {"cone": height, "cone_from": write(start)})
