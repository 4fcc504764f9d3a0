"""A rule with no mark gets the p, the threshold and the w that a mark would have given it."""

import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import proved, said, verified

import dynsys
from dynsys.catalog import DEFINITIONS
from dynsys.engine.arithmetic.operations import on_floats
from dynsys.engine.tracing.tracer import trace
from dynsys.model.definitions import on_mark

norm = np.linalg.norm
CURVATURE = [1.0, 2.0, 3.5]
ADAM = 2 * 1.9 / (0.01 * 0.1)  # S* = 2(1+β₁)/(η(1−β₁))


def unmarked(name):
    def function(*states, **parameters):
        token = on_mark.set(lambda p: p)
        try:
            return DEFINITIONS[name].function(*states, **parameters)
        finally:
            on_mark.reset(token)

    return replace(DEFINITIONS[name], function=function)


def averages(g, m, v, beta1):
    return m + (1 - beta1) * (g - m), 0.99 * v + 0.01 * g * g


@dynsys.optimizer
def sign_descent(grad, x, *, eta=0.01):
    return x - eta * np.sign(grad(x))


@dynsys.optimizer
def normalised(grad, x, *, eta=0.01):
    g = grad(x)
    return x - eta * np.where(norm(g) > 0, g / norm(g), 0)


@dynsys.optimizer(m=0, v=0)
def lamb(grad, x, m, v, *, eta=0.01, beta1=0.9, decay=0.0):
    m, v = averages(grad(x), m, v, beta1)
    u = m / (np.sqrt(v) + 1e-8) + decay * x
    return x - eta * u * np.where(norm(x) == 0, 1, norm(x) / norm(u)), m, v


@dynsys.optimizer(m=0, v=0)
def clipped(grad, x, m, v, *, eta=0.01, beta1=0.9, most=3.9):
    g = grad(x)
    m, v = averages(np.where(norm(g) < most, g, g / norm(g) * most), m, v, beta1)
    return x - eta * m * (v + 1e-8) ** -0.5, m, v


@dynsys.optimizer(m=0, v=0)
def lazy(grad, x, m, v, *, t, eta=0.01, beta1=0.9):
    """With a first step of its own, as PyTorch's state has."""
    g = grad(x)
    m, v = averages(g, m, v, beta1)
    first = x - eta * g / (abs(g) + 1)
    return np.where(t == 1, first, x - eta / (1 - beta1**t) * m / (np.sqrt(v) + 1e-8)), m, v


@dynsys.optimizer(m=0, v=0, d=dynsys.scalar(0.5))
def in_two_stages(grad, x, m, v, d, *, eta=0.01, beta1=0.9):
    g = grad(x)
    m, v = averages(d * g, m, v, beta1)
    return x - eta * m / (np.sqrt(v) + 1e-8), m, v, np.maximum(d, np.mean(abs(m)))


@dynsys.optimizer(v=0)
def extragradient(grad, x, v, *, eta=0.01):
    v = 0.9 * v + 0.1 * grad(x) ** 2
    p = np.sqrt(v) + 1e-8
    return x - eta * grad(x - eta * grad(x) / p) / p, v


@dynsys.optimizer(m=0, v=0, product=dynsys.scalar(1))
def nadam(grad, x, m, v, product, *, t, eta=0.01, beta1=0.9):
    g = grad(x)
    now, then = (beta1 * (1 - 0.5 * 0.96 ** (0.004 * step)) for step in (t, t + 1))
    product = product * now
    m, v = averages(g, m, v, beta1)
    p = np.sqrt(v) + 1e-8
    x = x - eta * (1 - now) / (1 - product) * g / p - eta * then / (1 - product * then) * m / p
    return x, m, v, product


@dynsys.optimizer(m=0, v=0, count=0, power=0.9)
def counting(grad, x, m, v, count, power, *, eta=0.01, beta1=0.9):
    """Its step size has a warm-up by a counter, and the bias correction of TensorFlow."""
    m, v = averages(grad(x), m, v, beta1)
    rate = eta * np.minimum((count + 1) / 5, 1) / (1 - power)
    return x - rate * m / (np.sqrt(v) + 1e-8), m, v, count + 1, 0.9 * power


def cautious_adam(grad, x, m, v, *, eta=0.01, beta1=0.9):
    g = grad(x)
    m, v = averages(g, m, v, beta1)
    mask = m * g > 0
    return x - eta * m * mask / np.maximum(np.mean(mask), 1e-3) / (np.sqrt(v) + 1e-8), m, v


cautious = dynsys.optimizer(m=0, v=0)(cautious_adam)
LION = 2 * 1.99 / (0.001 * (1 - 1.8 + 0.99))
FOUND = [
    (sign_descent, 200, "abs(grad(x))"),
    (normalised, 200, "norm(grad(x))"),
    (DEFINITIONS["lion"], LION, "abs(beta1*m + (1 - beta1)*grad(x))"),
    (lamb, ADAM, "(sqrt(v_new) + 1e-8)*norm(m_new/(sqrt(v_new) + 1e-8) + decay*x)/norm(x)"),
    (clipped, ADAM, "sqrt(v_new + 1e-8)"),
    (lazy, ADAM, "sqrt(v_new) + 1e-8"),
    (in_two_stages, ADAM, "(sqrt(v_new) + 1e-8)/d"),
    (extragradient, 100, "sqrt(v_new) + 1e-8"),
    (nadam, ADAM / 2.8, "sqrt(v_new) + 1e-8"),
    (counting, ADAM, "sqrt(v_new) + 1e-8"),
]


def at(rule, **parameters):
    return dynsys.system(rule, curvature=CURVATURE, **parameters)


@pytest.mark.parametrize(
    "name", ["adam", "adamax", "torch-adamw", "torch-rmsprop", "optax-amsgrad", "adopt", "mars"]
)
def test_the_catalogue_is_the_same_without_its_marks(name):
    ours, theirs = (dynsys.stability(at(rule), steps=20) for rule in (unmarked(name), name))
    assert ours.threshold == theirs.threshold and ours.threshold_proved and verified(ours)
    np.testing.assert_array_equal(ours.w, theirs.w)
    assert ours.preconditioner == dynsys.frozen_map(at(name)).preconditioner
    assert f"p = {ours.preconditioner}" in said(ours) and "no mark" not in said(theirs)


def test_adam_has_its_certificate_and_its_cone_without_a_mark():
    ours, theirs = (dynsys.system(rule) for rule in (unmarked("adam"), "adam"))
    for analysis in (dynsys.certificate, dynsys.cones):
        found = analysis(ours, steps=10)
        assert proved(found) == proved(analysis(theirs, steps=10)) != "" and verified(found)


@pytest.mark.parametrize(("rule", "threshold", "p"), FOUND)
def test_p_and_the_threshold_are_found(rule, threshold, p):
    frozen = dynsys.frozen_map(at(rule))
    assert frozen.threshold == pytest.approx(threshold, rel=1e-13)
    assert frozen.is_proved and frozen.preconditioner == p


@pytest.mark.parametrize("rule", [rule for rule, _, _ in FOUND])
def test_the_marked_rule_equals_the_users_at_any_parameters(rule):
    own = trace(at(rule)).rule
    random = np.random.default_rng(0)
    values = [random.uniform(0.1, 0.9) for _ in own.values]
    states = random.uniform(0.1, 0.9, (own.size, 50))
    t = random.integers(1, 4, 50).astype(float)
    real, marked = (
        each.evaluate(on_floats, values, states, t, lambda x: np.sin(9 * np.array(x)) / 16, list)
        for each in (own, own.marked)
    )
    holds = np.all([np.ones(50), *marked[own.marked.layout.t :]], axis=0)
    assert holds.sum() > 10
    np.testing.assert_allclose(
        np.array(marked[: own.size])[:, holds], np.array(real[: own.size])[:, holds], rtol=1e-12
    )


def test_w_is_the_curvature_over_that_p():
    run = dynsys.trajectory(at(lamb), steps=6)
    x, m, v = (run[name].values for name in "xmv")
    root = np.sqrt(v[1:]) + 1e-8
    p = root * (norm(m[1:] / root, axis=1) / norm(x[:-1], axis=1))[:, None]
    np.testing.assert_allclose(run.w[1:], 2 * (CURVATURE / p).max(axis=1) / ADAM, rtol=1e-12)


def test_the_search_changes_no_bit_of_the_run(monkeypatch):
    runs = [dynsys.trajectory(at(rule), steps=300).x for rule in ("lion", lamb, nadam)]
    monkeypatch.setattr("dynsys.engine.tracing.tracer.with_found_mark", lambda rule: rule)
    for rule, x in zip(("lion", lamb, nadam), runs):
        plain = dynsys.trajectory(at(rule), steps=300)
        assert not plain.w.count()
        np.testing.assert_array_equal(plain.x, x)


def test_a_clip_stays_a_clip_and_a_floor_is_part_of_p():
    def dividing_by(floor):
        return dynsys.optimizer(lambda grad, x: x - grad(x) / np.maximum(norm(grad(x)), floor) / 8)

    assert dynsys.frozen_map(at(dividing_by(1))).preconditioner == "1"
    floored = dynsys.stability(at(dividing_by(1e-12)), steps=3)
    assert floored.preconditioner == "maximum(norm(grad(x)), 1e-12)"
    assert "ambiguous" in said(floored) and floored.w[1:].count() == 3
    run = dynsys.trajectory(at(clipped), steps=30)
    acts = norm(run.x.values[:-1] * CURVATURE, axis=1) >= 3.9
    assert 0 < acts.sum() < 30 and (np.isnan(run.w[1:]) == acts).all()


def test_a_square_with_a_coefficient_inside_is_known_to_be_positive():
    once = dynsys.optimizer(lambda grad, x: x - (g := grad(x)) / (0.3 * g * g + 1e-30))
    assert dynsys.frozen_map(at(once)).threshold == 2


def test_a_long_product_is_one_factor():
    rule = dynsys.optimizer(v=0)(lambda grad, x, v: (x - grad(x) / np.prod(1 + v), grad(x) ** 2))
    frozen = dynsys.frozen_map(dynsys.system(rule, curvature=np.ones(400)))
    assert (frozen.threshold, frozen.preconditioner) == (2, "prod(v + 1)")


def test_there_is_no_w_where_p_is_0():
    run = dynsys.trajectory(dynsys.system(sign_descent, eta=0.25), steps=6)
    np.testing.assert_allclose(run.w[1:], [1 / 4, 1 / 3, 1 / 2, 1, np.nan, np.nan])
    assert "p is not positive" in said(run)


def test_an_abrupt_p_is_never_passed_off_as_a_verdict():
    results = [analysis(at("lion"), steps=20) for analysis in (dynsys.trajectory, dynsys.stability)]
    results.append(dynsys.sweep(at("lion"), {"eta": [0.1]}, "w_mean", steps=20))
    for result in results:
        assert "can change wholly" in said(result)
        assert "can change wholly" in " ".join(text for _, text in dynsys.overview(result))
    assert sum("wholly" in text for _, text in dynsys.overview(*results[:2])) == 1
    assert "wholly" not in said(dynsys.stability(at(lazy), steps=2))
    assert "ambiguous" in said(dynsys.stability(at(lamb), steps=2))


@dynsys.optimizer
def orthogonalised(grad, x):
    g = grad(x).reshape(2, 2) / norm(grad(x))
    return x - 0.01 * (1.5 * g - 0.5 * g @ g.T @ g).ravel()


@dynsys.optimizer(v=0)
def partly_scaled(grad, x, v):
    v = 0.9 * v + 0.1 * grad(x) ** 2
    return x - 0.01 * (grad(x) / (np.sqrt(v) + 1e-8) + grad(x)), v


@pytest.mark.parametrize(
    ("system", "reason"),
    [
        (at("sam"), "the point at which it takes a gradient"),
        (at(cautious), "a mask"),
        (at(partly_scaled), "different factors"),
        (dynsys.system(orthogonalised, curvature=[1, 2, 3, 4]), "depends on another's"),
        (at(lamb, decay=0.1), "different factors"),
        (at(unmarked("schedule-free-adamw")), "dies out"),
    ],
)
def test_a_rule_with_no_one_p_says_why(system, reason):
    with pytest.raises(dynsys.NotApplicable, match=reason):
        dynsys.frozen_map(system)


def test_no_certificate_or_cone_takes_a_buffer_that_moves_with_p():
    system = dynsys.system(in_two_stages)
    assert dynsys.certificate(system, steps=2).verdict == "unknown"
    with pytest.raises(dynsys.NotApplicable, match="one factor of p"):
        dynsys.cones(system)


def test_each_step_has_the_threshold_that_its_clocks_give():
    run = dynsys.trajectory(at(counting), steps=8)
    t = np.arange(1, 9)
    sharpness = (CURVATURE / (np.sqrt(run.v.values[1:]) + 1e-8)).max(axis=1)
    pace = np.minimum(t / 5, 1) / (1 - 0.9**t)
    np.testing.assert_allclose(run.w[1:], 2 * sharpness * pace / ADAM, rtol=1e-12)
    assert not dynsys.trajectory(at(counting), steps=8, init={"count": 2}).w.count()
    late = dynsys.trajectory(at(nadam), steps=40)
    assert (np.isnan(late.w[1:].values) == (late["product"].values[:-1] > 1e-9)).all()


def test_a_bound_that_grows_leaves_the_limit():
    limit = trace(dynsys.system("adopt", eta=1, beta1=0)).autonomous
    x, *_ = limit.program.at(on_floats, limit.values)([1e9, 0, 4, 0])
    assert x == 1e9 - 1e9 / 2


@pytest.mark.parametrize("system", [at(lazy), at(nadam), at(cautious, threshold=lambda b1: 9 / b1)])
def test_a_sweep_measures_the_w_of_each_run(system):
    cells = dynsys.sweep(system, {"beta1": [0.25, 0.5]}, "w_mean", steps=60, transient=0)
    for beta1 in (0.25, 0.5):
        run = dynsys.trajectory(system.with_parameters({"beta1": beta1}), steps=60)
        assert cells.w_mean.sel(beta1=beta1) == pytest.approx(run.w.mean().item(), rel=1e-9)


def test_a_result_that_sought_no_p_is_checked_without_one():
    data = json.loads(dynsys.stability(at("lion"), steps=1).graph)["trace"]
    assert dynsys.toolkit.Trace.from_data(data, "xm").rule.marking
    del data["rule"]["starts"]
    assert dynsys.toolkit.Trace.from_data(data, "xm").rule.marking is None


def test_a_given_threshold_gives_w_and_proves_nothing():
    rule = dynsys.optimizer(
        m=0, v=0, threshold=lambda eta, beta1: 2 * (1 + beta1) / eta / (1 - beta1)
    )(cautious_adam)
    run = dynsys.trajectory(at(rule), steps=5)
    sharpness = (CURVATURE / (np.sqrt(run.v.values[1:]) + 1e-8)).max(axis=1)
    np.testing.assert_allclose(run.w[1:], 2 * sharpness / ADAM, rtol=1e-12)
    for system in (at(rule), dynsys.system("adam", threshold=100)):
        found = dynsys.stability(system, steps=5)
        assert found.crossing == "unknown" and "by hand" in said(found) and not proved(found)
        assert not found.spectral_radius.count() and not proved(dynsys.certificate(system, steps=2))
        for refused in (dynsys.cones, lambda system: dynsys.frozen_map(system).at(1)):
            with pytest.raises(dynsys.NotApplicable, match="by hand"):
                refused(system)


def test_a_given_threshold_may_follow_t_and_can_be_taken_back():
    system = dynsys.system("sam", threshold=lambda t: 2 * t)
    np.testing.assert_allclose(dynsys.trajectory(system, steps=3).w[1:], [1, 1 / 2, 1 / 3])
    assert dynsys.frozen_map(dynsys.system("gd", threshold=5).with_threshold(None)).threshold == 20


def test_a_state_or_a_parameter_may_be_called_threshold():
    state = dynsys.optimizer(threshold=3.0)(lambda grad, x, threshold: (x - grad(x), threshold))
    parameter = dynsys.optimizer(lambda grad, x, *, threshold=1.0: x - threshold * grad(x))
    assert dynsys.system(state).start["threshold"] == 3
    frozen = dynsys.frozen_map(dynsys.system(parameter, threshold=0.5))
    assert frozen.threshold == 4 and frozen.is_proved


@pytest.mark.parametrize(
    ("threshold", "message"),
    [
        (-1, "must lie in"),
        ("high", "threshold"),
        (lambda rate: 1, "rate"),
        (lambda eta: -eta, "must be positive"),
        (lambda eta: [eta, eta], "one number"),
        (lambda eta: None, "one number"),
        (lambda *values: 1, "names its parameters"),
    ],
)
def test_a_bad_threshold_is_refused(threshold, message):
    with pytest.raises(dynsys.InputError, match=message):
        dynsys.stability(dynsys.system("gd", threshold=threshold), steps=1)
