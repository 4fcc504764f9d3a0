"""Checks all that dynsys proves of random rules against the plain rule, run in mpmath.

`python tests/audit.py 2000` audits that many rules, and prints the counts.
"""

import collections
import sys
from concurrent.futures import ProcessPoolExecutor

import mpmath
import numpy as np
from helpers import proved, verified
from random_rules import RandomRule

import dynsys

LATE = 6 * 10**40  # a multiple of every schedule's period
precise = np.vectorize(mpmath.mpf, otypes=[object])


def run(rule, z, steps, first=LATE, gradient=None, p=None):
    """The flat state after some steps; with `p`, of the frozen map."""
    states = dict(zip(rule.states, z.reshape(len(rule.states), -1)))
    for t in range(first + 1, first + steps + 1):
        states = rule.step(gradient or rule.gradient, states, t, p)
    return np.concatenate(list(states.values()))


def slope(function, z):
    """By differences upward, since v may be 0."""
    step, here = mpmath.mpf(10) ** -30, function(z)
    moves = [(function(z + step * unit) - here) / step for unit in np.eye(len(z), dtype=int)]
    return np.array(moves, float).T


def radius(matrix):
    return abs(np.linalg.eigvals(matrix)).max()


def frozen_matrix(rule, hessian, p):
    """Over one period, on x and m of the coordinates that move."""
    rest = precise(np.zeros(len(rule.states) * rule.dimension))
    matrix = slope(lambda z: run(rule, z, rule.period, gradient=hessian.__matmul__, p=p), rest)
    kept = np.flatnonzero(np.tile(rule.rates, 1 + bool(rule.momentum)))
    return matrix[np.ix_(kept, kept)]


def check_run(rule, found):
    z = precise(np.array(rule.system.state, float))
    last = min(int(found.trusted_step), int(found.last_step))
    x = np.array(run(rule, z, last, first=0)[: rule.dimension], float)
    np.testing.assert_allclose(np.ravel(found.x[last]), x, rtol=1e-6, atol=1e-9 * abs(x).max())
    yield "runs"


def check_threshold(rule, found):
    """On a Hessian and a p that dynsys has not seen, stable below S* and not just above."""
    random, size = np.random.default_rng(rule.seed), rule.dimension
    root, p = random.normal(size=(size, size)), random.uniform(0.5, 2, size)
    p = p if rule.divisor else np.ones(size)
    shifted = root @ root.T + np.eye(size)
    top = radius((rule.rates / rule.rates.max() / p)[:, None] * shifted)
    for share in (0.03, 0.5, 0.9999, 1.0001):
        scale = share * float(found.threshold) / top
        hessian = scale * shifted - rule.decay * np.eye(size)
        is_stable = radius(frozen_matrix(rule, hessian, p)) < 1
        assert is_stable == (share < 1 or bool(found.touch.item())), share
    yield "thresholds"
    if rule.unmarked:
        yield "thresholds with no mark"


def check_certificate(rule, found):
    if found.method in ("derived", "searched"):
        yield from check_adaptive_certificate(rule, found)
        return
    size = len(rule.states) * rule.dimension
    z = precise(np.random.default_rng(rule.seed).uniform(-1e3, 1e3, size))
    matrix = slope(lambda z: run(rule, z, rule.period), z)
    assert np.allclose(matrix @ z.astype(float), run(rule, z, rule.period).astype(float))
    if found.verdict == "refuted":
        assert radius(matrix) > 1 - 1e-7
        yield "refutations"
    else:
        weight = found.weight.values
        assert radius(matrix) < 1 and np.linalg.eigvalsh(weight - matrix.T @ weight @ matrix)[0] > 0
        yield "linear certificates"


def check_adaptive_certificate(rule, found):
    """The function never rises between tabulated values of w that the rule can really take."""
    assert rule.unmarked not in ("sign", "trust ratio")  # whose p can fall at any speed
    assert not (rule.unmarked == "in two stages" and rule.momentum)  # whose m moves with p
    threshold = float(dynsys.stability(rule.system, steps=1).threshold)
    size, rates = rule.dimension, rule.rates / rule.rates.max()
    top = radius(rates[:, None] * (rule.hessian + rule.decay * np.eye(size)))
    moving = rates[rates > 0]
    own = [moving.argmax(), moving.argmax() + len(moving)][: 1 + bool(rule.momentum)]
    is_diagonal = not np.triu(rule.hessian, 1).any()
    assert is_diagonal or (np.ndim(rule.divisor(np.ones(size))) == 0)

    def w_at(v):
        p = np.max(rule.divisor(v)) * (1 + v if rule.unmarked == "in two stages" else 1)
        return 2 * top / threshold / p

    assert found.w_max >= w_at(0.0) * (1 - 1e-12)
    vs = np.geomspace(1e8, 1e-12, 2000)
    now, highest_next = ([w_at(factor * v) for v in vs] for factor in (1, rule.memory))
    table = [
        (w, found.weight.values[k]) for k, w in enumerate(found.node.values) if 0 < w < now[-1]
    ]
    for u, after in table:
        step = frozen_matrix(rule, (1.0 - rule.decay) * np.eye(size), 2 / (u * threshold))
        step = step[np.ix_(own, own)]
        for w, before in table:
            fall = np.linalg.eigvalsh(before - step.T @ after @ step)[0]
            assert u > np.interp(w, now, highest_next) or fall > -1e-9 * abs(before).max()
    if found.converges_globally:
        assert abs(run(rule, precise(np.full(len(rule.states) * size, 2.0)), 1500)[0]) < 0.1
    if not rule.schedule:
        below = np.maximum(found.w, found.w.shift(t=1)) < found.cutoff
        assert not (found.contraction[below] > 1 + 1e-9).any()
    yield "adaptive certificates"
    if size > 1:
        yield "adaptive certificates in several dimensions"


def check_cone(rule, found):
    """Along a coordinate with the greatest learning rate."""
    threshold = float(dynsys.stability(rule.system, steps=1).threshold)
    rates, random = rule.rates[rule.rates > 0], np.random.default_rng(rule.seed)
    own = [rates.argmax(), rates.argmax() + len(rates)]
    for w in float(found.invariant_from) * np.array([1.001, 2, 50]):
        sharpness = w * threshold / 2
        curvature, p = (1.0, 1 / sharpness) if rule.divisor else (sharpness, None)
        hessian = (curvature - rule.decay) * np.eye(rule.dimension)
        step = frozen_matrix(rule, hessian, p)[np.ix_(own, own)]
        z = random.normal(size=(2, 200)) * [[1], [curvature]]
        side, next_side = (
            y[0] * (found.covector.values / [1, curvature] @ y) for y in (z, step @ z)
        )
        assert (next_side[side > 0] > 0).all()
    yield "cones"


def check_cycles(rule, found):
    for orbit in (found.isel(orbit=k) for k in np.flatnonzero(found.proved)):
        z, steps = precise(orbit.box_centre.values.astype(object)), int(orbit.period) * rule.period
        assert abs(run(rule, z, steps) - z).max() < 1e-30 * (1 + abs(z).max())
        assert orbit.period == 1 or abs(run(rule, z, rule.period) - z).max() > 1e-20
        top = radius(slope(lambda z, steps=steps: run(rule, z, steps), z))
        assert np.isclose(top, abs(orbit.multiplier).max(), rtol=1e-6, atol=1e-6)
        if orbit.stability_proved and abs(top - 1) > 1e-9:
            assert orbit.stable == (top < 1)
        yield "cycles"


def audit(seed):
    """Counts of what was checked and what was declined. A false finding raises an error."""
    rule = RandomRule(seed)
    system, counts = rule.system, collections.Counter(rules=1)
    with mpmath.workdps(90):
        counts.update(check_run(rule, dynsys.trajectory(system, steps=12)))
        for analysis, options, check in [
            (dynsys.stability, {"steps": 12}, check_threshold),
            (dynsys.certificate, {"steps": 12}, check_certificate),
            (dynsys.cones, {"steps": 12}, check_cone),
            (dynsys.orbits, {"period": 2, "starts": 40}, check_cycles),
        ]:
            try:
                found = analysis(system, **options)
            except dynsys.NotApplicable:
                found = None
            if found is None or not proved(found):
                counts[f"nothing proved by {analysis.name}"] += 1
            else:
                assert verified(found), dynsys.verify(found)
                counts.update(check(rule, found))
    return counts


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        total = sum(pool.map(audit, range(int(sys.argv[1]))), collections.Counter())
    print(*(f"{count:6,} {name}" for name, count in sorted(total.items())), sep="\n")
