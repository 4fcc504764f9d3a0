"""What each checker must reject, and what `verify` must notice in an edited result."""

import json
from fractions import Fraction

import numpy as np
from helpers import adam, verified

import dynsys
from dynsys.checks import completeness, piecewise, smooth_weights
from dynsys.checks.cycles import Box, prove_cycle
from dynsys.checks.linear import linear_map
from dynsys.checks.thresholds import cone_holds, threshold_holds
from dynsys.engine.frozen.frozen_map import evaluate, frozen
from dynsys.engine.frozen.threshold import Threshold
from dynsys.engine.tracing.tracer import trace
from dynsys.searches.lyapunov.derived import proposed_weight
from dynsys.toolkit import find_certificate


def traced(step):
    return trace(dynsys.system(dynsys.discrete_map(x=0.1)(step)))


def three_roots(x):
    """Fixed at 0 and ±1/10. The defect is 0 at the middle, so only contraction can object."""
    return x + x * (x * x - 0.01)


def test_krawczyk_rejects_a_box_with_several_roots_or_none():
    assert not prove_cycle(traced(three_roots), Box(["0"], [0.01]), 1).reason
    assert prove_cycle(traced(three_roots), Box(["0"], [0.2]), 1).reason
    assert prove_cycle(traced(three_roots), Box(["0.01"], [0.1]), 1).reason
    assert prove_cycle(traced(three_roots), Box(["0.5"], [0.01]), 1).reason


def test_a_fixed_point_is_no_two_cycle_and_a_jump_has_no_proof():
    assert prove_cycle(traced(lambda x: x / 2), Box(["0"], [0.01]), 2).reason
    jumping = traced(lambda x: x / 2 + np.where(x > 0, -1e-9, 1e-9))
    assert prove_cycle(jumping, Box(["0"], [0.01]), 1).reason


def test_completeness_finds_the_roots_beside_a_known_one():
    rule = traced(three_roots)
    known = [prove_cycle(rule, Box(["0"], [1e-9]), 1)]
    left = completeness.remainder(rule, np.array([[-0.3, 0.3]]), 1, known, 10_000)
    assert not len(left.undecided)
    assert set(left.missed.mean(axis=(1, 2)).round(1)) == {-0.1, 0.1}
    assert not len(completeness.remainder(rule, np.array([[-0.05, 0.05]]), 1, known, 1000).boxes)


def test_a_weight_that_fails_only_inside_a_cell():
    """Here x ← (1 − u)x, and w may double in a step. Both ends of the cell [0, 1] are in order."""
    problem = find_certificate(dynsys.system("rmsprop", beta2=0.25, eps=0)).problem

    def holds(slope):
        weights = np.array([1.0, 1 + slope]).reshape(2, 1, 1)
        return piecewise.holds(problem, np.array([0.0, 1.0]), weights)

    u = 0.1
    assert 1 + 30 * u / 2 < (1 - u) ** 2 * (1 + 30 * u)
    assert holds(1) and not holds(30)


def test_a_weight_that_fails_only_when_w_drops():
    """From w = 1 to u near 0, x stays as it is, so P(1) must be at least P(0)."""
    problem = find_certificate(dynsys.system("rmsprop", beta2=0.25, eps=0)).problem

    def holds(last):
        weights = np.array([1, 1.2, last]).reshape(3, 1, 1)
        return piecewise.holds(problem, np.array([0, 0.5, 1]), weights)

    assert holds(1.3) and holds(1.1) and not holds(0.9)


def test_a_smooth_weight_reaches_no_further_than_it_falls():
    problem = find_certificate(adam(0.9, 0.9, eps=0)).problem
    weight, critical = proposed_weight(problem)
    reach = float(smooth_weights.reach(problem, weight, critical))

    def least_fall(u):
        before, after, step = (
            evaluate(matrix, np.array(w))
            for matrix, w in ((weight, 0.9**0.5 * u), (weight, u), (problem.frozen.matrix, u))
        )
        return np.linalg.eigvalsh(before - step.T @ after @ step)[0]

    assert least_fall(0.999 * reach) > -1e-12 and least_fall(1.001 * reach) < -1e-9
    assert smooth_weights.reach(problem, -weight, critical) == 0
    assert smooth_weights.reach(problem, weight * np.array([[2, 1], [1, 1]]), critical) == 0


def test_a_linear_weight_must_be_definite_and_fall():
    sheared = dynsys.discrete_map(x=1, y=1)(lambda x, y: (x / 2 + 3 * y, y / 2))
    linear = linear_map(trace(dynsys.system(sheared)))
    assert linear.holds(np.diag([1.0, 100]))
    assert not linear.holds(np.eye(2)) and not linear.holds(np.diag([-1.0, 100]))
    assert not linear_map(traced(lambda x: 2 * x)).holds(np.array([[-1.0]]))


def test_a_sequence_refutes_only_if_it_is_admissible_and_unstable():
    problem = find_certificate(adam(0.9, 0.5, eps=0)).problem
    assert not problem.is_refuted_by(np.array([1.9, 1.9]))
    assert not problem.is_refuted_by(np.array([0.1, 1.9]))
    assert not problem.is_refuted_by(np.array([2.5]))


def test_a_threshold_must_be_the_first_and_of_the_right_kind():
    edge = frozen(adam())
    assert threshold_holds(edge.family, Threshold(Fraction(38_000), "flip"))
    for wrong in [
        Threshold(Fraction(38_001), "flip"),
        Threshold(Fraction(37_999), "flip"),
        Threshold(Fraction(38_000), "fold"),
        Threshold(Fraction(38_000), "complex"),
        Threshold(Fraction(38_000), "flip", passes=False),
        Threshold(None, "none"),
    ]:
        assert not threshold_holds(edge.family, wrong)


def test_a_cone_must_be_the_right_one_and_start_high_enough():
    matrix = frozen(adam()).matrix
    right, wrong = (np.array([Fraction(1), Fraction(slope)]) for slope in (19, 1))
    assert cone_holds(matrix, right, Fraction(2))
    assert not cone_holds(matrix, right, Fraction(1))
    assert not cone_holds(matrix, wrong, Fraction(2))


def resummarised(result):
    """An edit that is carried through to the sentences, so that only the mathematics objects."""
    return getattr(dynsys, result.attrs["analysis"]).summarised(result)


def test_verify_notices_each_edit_to_cycles():
    found = dynsys.orbits(
        dynsys.system("logistic", r=3.9), period=2, box={"x": (-0.1, 1)}, exhaustive=True
    )
    assert found.complete and verified(found)
    for edited in [
        found.isel(orbit=[0, 1]),
        found.isel(orbit=[0, 1, 2, 2]),
        found.isel(orbit=[0, 1, 1]),
        found.assign(x=found.x + 5, box_radius=0 * found.box_radius + 0.01),
        found.assign(x=found.x + 1e-3, box_radius=0 * found.box_radius + 0.01),
        found.assign(stability=found.stability.copy(data=["attracting"] * 3)),
        found.assign(stable=~found.stable),
        found.assign(multiplier=found.multiplier * 1.01),
        found.assign(period=found.period * 0 + 2),
        found.assign(box=found.box * 2),
    ]:
        assert not verified(edited) and not verified(resummarised(edited))


def test_verify_notices_each_edit_to_the_other_proofs():
    cycles = dynsys.orbits(adam(0.5, 0.2, eta=1, eps=0), period=4)
    linear = dynsys.certificate(dynsys.system("heavy-ball"), steps=5)
    refuted = dynsys.certificate(dynsys.system("gd", eta=3), steps=5)
    threshold, cone = dynsys.stability(adam(), steps=5), dynsys.cones(adam(), steps=5)
    assert all(map(verified, [cycles, linear, refuted, threshold, cone]))
    for edited in [
        cycles.assign(w=cycles.w / 2),
        linear.assign(cutoff=5.0),
        linear.assign(converges_globally=False),
        linear.assign(weight=linear.weight * np.array([[1, -9], [-9, 1]])),
        refuted.assign(converges_globally=True),
        refuted.assign(verdict="proved"),
        threshold.assign(threshold=40_000.0),
        threshold.assign(crossing="fold"),
        cone.assign(covector=cone.covector * [1, 2]),
        cone.assign(invariant_from=1.5),
    ]:
        assert not verified(edited) and not verified(resummarised(edited))


def test_verify_notices_an_edited_sentence():
    found = dynsys.stability(adam(), steps=5)
    summary = json.loads(found.attrs["summary"])
    for edited in (
        found.attrs["summary"].replace("38000", "39000"),
        json.dumps([*summary, ["proved", "Every run converges."]]),
    ):
        assert not verified(found.assign_attrs(summary=edited))
        assert not verified(found.assign_attrs(summary=edited, dynsys_version="9.9"))
