import functools
import json

import numpy as np
import pytest
from helpers import adam, said, two_averages, verified

import dynsys
from dynsys.engine.frozen.frozen_map import evaluate, frozen


def certify(system, **options):
    return dynsys.certificate(system, **{"steps": 50} | options)


@functools.cache
def searched(name, beta2):
    return certify(dynsys.system(name, beta2=beta2, eps=0), search=True)


@pytest.mark.parametrize(
    ("betas", "eps", "ours", "papers"),
    [
        ((0.9, 0.999), "1e-8", 1.995735259829015764, 1.9909966515299307543),
        ((0.9, 0.9), 0, 1.5387898079425008459, 1.026334038989724008),
        ((0.5, 0.9), "1/12000", 1.9818051142318755082, 1.9444037757461894087),
        ((0.5, 0.2), 0, 1.1759546816668068691, np.nan),
    ],
)
def test_the_derived_cutoff_is_w2(betas, eps, ours, papers):
    found = certify(adam(*betas, eps=eps))
    assert found.verdict == "proved" and ours - 1e-14 < found.cutoff <= ours and verified(found)
    assert found.paper_cutoff == pytest.approx(papers, rel=1e-12, nan_ok=True)


def test_the_function_is_the_closed_form_and_falls_through_the_dip():
    found, run = dynsys.certificate(adam()), dynsys.trajectory(adam())
    expected = run.x**2 + run.w / (2 - run.w) * (run.x + 19 * run.m) ** 2
    np.testing.assert_allclose(found.lyapunov[1:5000], expected[1:5000], rtol=1e-9)
    assert (found.contraction[2:18_880] <= 1 + 1e-12).all() and found.log10_lyapunov[18_880] < -700


@pytest.mark.parametrize(
    ("system", "cause"),
    [
        (adam(0.9, 0.5), "needs a factor above 0.81"),
        (adam(loss="quartic"), "not quadratic"),
        (adam(curvature=[[2, 1], [1, 2]]), "each have a p of their own"),
        (adam(curvature=-1), "not positive"),
        (dynsys.system("adamw", center=1), "minimum is not at 0"),
        (dynsys.system("torch-rmsprop", centered=True), "how fast the preconditioner can fall"),
        (dynsys.system("sam"), "not linear"),
        (dynsys.system("lion"), "how fast the preconditioner can fall"),
    ],
)
def test_the_hypothesis_that_fails_is_named(system, cause):
    found = certify(system)
    assert found.verdict == "unknown" and np.isnan(found.cutoff) and cause in said(found)


@pytest.mark.parametrize(
    "update",
    [
        lambda v, g: 0.9 * v + 0.1 * g * g,
        lambda v, g: v + 0.1 * (g**2 - v),
        lambda v, g: (9 * v + np.square(g)) / 10,
    ],
)
def test_the_fall_of_the_preconditioner_is_found_however_it_is_written(update):
    @dynsys.optimizer(m=0, v=0)
    def rule(grad, x, m, v):
        m, v = 0.9 * m + 0.1 * grad(x), update(v, grad(x))
        return x - m / dynsys.preconditioner(v**0.5), m, v

    assert certify(dynsys.system(rule)).cutoff == pytest.approx(1.5387898079425008459, rel=1e-14)


def test_the_lyapunov_equation_of_a_linear_map():
    found = certify(dynsys.system(dynsys.discrete_map(x=1, y=1)(lambda x, y: (x / 2 + y, y / 2))))
    np.testing.assert_allclose(found.weight, np.array([[36, 24], [24, 116]]) / 27)
    assert verified(found) and not verified(found.assign(weight=found.weight[::-1, ::-1]))
    assert certify(dynsys.system(dynsys.discrete_map(x=1)(lambda x: 2 * x))).verdict == "refuted"


@pytest.mark.parametrize(("eta", "verdict"), [(37.9, "proved"), (38, "refuted"), (38.1, "refuted")])
def test_a_near_miss_is_no_proof(eta, verdict):
    found = certify(dynsys.system("torch-sgd", eta=eta, momentum=0.9, dampening=0.9))
    assert found.verdict == verdict and verified(found)


@pytest.mark.parametrize(("top", "verdict"), [(37, "proved"), (39, "refuted")])
def test_a_larger_linear_map(top, verdict):
    found = certify(dynsys.system("heavy-ball", spectrum=np.linspace(1, top, 10)))
    assert found.verdict == verdict and verified(found)


def test_a_linear_map_with_irrational_entries():
    turn = dynsys.discrete_map(x=1, y=0)(
        lambda x, y, *, a=1: (
            0.9 * (np.cos(a) * x - np.sin(a) * y),
            0.9 * (np.sin(a) * x + np.cos(a) * y),
        )
    )
    np.testing.assert_allclose(certify(dynsys.system(turn)).weight, np.eye(2) / 0.19, atol=1e-12)


@pytest.mark.parametrize(
    ("beta2", "least", "limit"),
    [(0.999, 1.99956, 2), (0.9, 1.5761, 1.5804083428631), (0.95, 1.8246, 1.8500151184641)],
)
@pytest.mark.slow
def test_searched_cutoffs(beta2, least, limit):
    found = searched("adam", beta2)
    assert found.verdict == "proved" and least < found.cutoff < limit and verified(found)
    assert found.upper_limit == pytest.approx(limit, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "beta2"), [("adam", 0.9), ("adam", 0.999), ("nadam", 0.95), ("adamw", 0.9)]
)
@pytest.mark.slow
def test_random_admissible_steps_never_raise_a_proved_function(name, beta2):
    found, random = searched(name, beta2), np.random.default_rng(0)
    cutoff = float(found.cutoff)
    after = cutoff * np.concatenate([random.random(20_000), 1 - random.random(20_000) ** 4])
    before = (
        np.sqrt(beta2) * after + (cutoff - np.sqrt(beta2) * after) * random.random(len(after)) ** 4
    )
    matrices = evaluate(frozen(dynsys.system(name, beta2=beta2)).matrix, after)
    old, new = (found.weight.interp(node=w).values for w in (before, after))
    assert np.linalg.eigvalsh(old - matrices.transpose(0, 2, 1) @ new @ matrices).min() > -1e-11


def test_verify_rejects_a_tampered_certificate():
    found = searched("adam", 0.9)
    weights = found.weight.copy()
    weights[-3] *= 1.05
    changed = json.dumps(json.loads(found.attrs["parameters"]) | {"beta2": "0.85"})
    assert not verified(found.assign(weight=weights))
    assert not verified(found.assign(cutoff=1.6))
    assert not verified(found.assign(witness=found.witness * 0.99))
    assert not verified(found.assign(converges_globally=True))
    assert not verified(found.assign_attrs(parameters=changed))
    # Even with the stored graph changed to match, the inequalities themselves fail.
    graph = json.loads(found.attrs["graph"])
    graph["parameters"]["beta2"] = graph["trace"]["values"][2] = "0.85"
    assert not verified(found.assign_attrs(parameters=changed, graph=json.dumps(graph)))
    assert not verified(certify(adam()).assign(cutoff=1.9958))


def test_three_verdicts():
    verdicts = [
        certify(adam(0.9, 0.95, eps=0), search=True, target=target).verdict
        for target in (1.8, 1.845, 1.86)
    ]
    assert verdicts == ["proved", "unknown", "refuted"]


@pytest.mark.parametrize("name", ["adam", "rmsprop", "adamw", "nadam"])
def test_global_convergence_where_w_max_is_below_the_cutoff(name):
    system = dynsys.system(name, eps=1e-3)
    found = certify(system)
    assert found.converges_globally and found.w_max < found.cutoff and verified(found)
    assert abs(dynsys.trajectory(system).x[-1]) < 1e-30
    assert not certify(dynsys.system(name)).converges_globally


def test_a_search_with_three_frozen_variables():
    found = certify(dynsys.system(two_averages), search=True, target=1.5)
    assert found.verdict == "proved" and verified(found)


def test_a_cancelled_term_may_still_have_no_value():
    def converges(term):
        @dynsys.optimizer(m=0, v=0)
        def rule(grad, x, m, v, *, k=0):
            g = grad(x)
            m, v = 0.8 * m + 0.2 * g, 0.9 * v + 0.1 * g * g + k * term(g)
            return x - 0.1 * m / (np.sqrt(v) + 0.1), m, v

        return dynsys.certificate(dynsys.system(rule), steps=5).converges_globally

    assert converges(np.abs) and not converges(np.sqrt)


def stale_root(grad, x, u, *, k=0):
    return x - 1.5 * grad(x) + k * u, np.sqrt(grad(x))


def zeroed_state(grad, x, u):
    return x - 1.5 * grad(x) + 0 * u, np.sqrt(grad(x))


def zeroed_quotient(grad, x, u):
    return x - grad(x) + 0 * u, grad(x) / dynsys.preconditioner(abs(grad(x)))


def zeroed_gradient(grad, x, u):
    return x - 1.5 * grad(x) + 0 * grad(np.sqrt(x)), u


def zeroed_beside_p(grad, x, u):
    u = 0.9 * u + 0.1 * grad(x) ** 2
    return x - 0.15 * grad(x) / (np.sqrt(u) + 0.1) + 0 * grad(np.sqrt(x)), u


def idle_gradient(grad, x, u, *, k=0):
    u = 0.9 * u + 0.1 * grad(x) ** 2
    return x - 0.15 * grad(x) / (np.sqrt(u) + 0.1) + k * grad(np.sqrt(x)), u


def negative_root(grad, x, u, *, beta=1.5):
    u = 0.9 * u + (np.sqrt(1 - beta) * grad(x)) ** 2
    return x - 0.15 * grad(x) / (np.sqrt(u) + 0.1), u


def root_beside_p(grad, x, u):
    g, p = grad(x), dynsys.preconditioner(np.sqrt(u) + 0.1)
    return x - 0.15 * g / p, 0.9 * u + 0.1 * g * g + 0.01 / (p + np.sqrt(g))


@pytest.mark.parametrize(
    "rule",
    [
        stale_root,
        zeroed_state,
        zeroed_quotient,
        zeroed_gradient,
        zeroed_beside_p,
        idle_gradient,
        negative_root,
        root_beside_p,
    ],
)
def test_a_rule_whose_runs_lose_their_value_does_not_converge(rule):
    x, u = np.array([-1.0]), np.zeros(1)
    with np.errstate(invalid="ignore"):
        for _ in range(3):
            x, u = rule(lambda y: y, x, u)
    assert np.isnan(x).all()
    system = dynsys.system(dynsys.optimizer(u=0)(rule))
    assert not dynsys.certificate(system, steps=5).limit_converges


def secant_warm_up(grad, x, u, *, t):
    following = x - np.where(t <= 5, u, 0.1) * grad(x)
    return following, (following - x) / (grad(following) - grad(x))


def masked_root(grad, x, u, *, t):
    return x - 0.1 * grad(x) - (t <= 5) * 0.01 * u, np.sqrt(grad(x))


@pytest.mark.parametrize("rule", [secant_warm_up, masked_root])
def test_a_state_that_only_the_warm_up_reads_may_end_the_run(rule):
    x, u = np.array([-1.0]), np.ones(1)
    with np.errstate(invalid="ignore"):
        for t in range(1, 9):
            x, u = rule(lambda y: y, x, u, t=t)
    assert np.isnan(x).all()
    found = dynsys.certificate(dynsys.system(dynsys.optimizer(u=1)(rule)), steps=5)
    assert found.limit_converges and not found.converges_globally and verified(found)


def test_a_state_that_has_a_value_may_be_multiplied_by_zero():
    @dynsys.optimizer(u=0)
    def rule(grad, x, u, *, t, k=0):
        return x - 1.5 * grad(x) + k * u, u + (x - u) / t

    assert dynsys.certificate(dynsys.system(rule), steps=5).converges_globally


@pytest.mark.parametrize(
    ("gradient", "limit"),
    [
        (lambda grad, x: grad(x), 2),
        (lambda grad, x: grad(0.9 * x), 2 / 0.9),
        (lambda grad, x: -grad(-x), -2),
        (lambda grad, x: (grad(x) + grad(x / 2)) / 2, 8 / 3),
        (lambda grad, x: grad(x) - grad(0 * x), 0),
    ],
)
def test_the_limit_is_the_minimum_only_if_gradients_are_taken_there(gradient, limit):
    def rule(grad, x, m, v):
        g = gradient(grad, x)
        m, v = 0.8 * m + 0.2 * g, 0.9 * v + 0.1 * g * g
        return x - 0.1 * m / (np.sqrt(v) + 0.1), m, v

    state = 3.0, 0.0, 0.0
    for _ in range(2000):
        state = rule(lambda y: y - 2, *state)
    assert state[0] == pytest.approx(limit, abs=1e-9)
    system = dynsys.system(dynsys.optimizer(m=0, v=0)(rule), center=2)
    assert dynsys.certificate(system, steps=5).converges_globally == (limit == 2)


@pytest.mark.parametrize("matrix", [[[0, 1], [1, 0]], [[1, 1, 0], [1, 1, 1], [0, 1, 1]]])
def test_a_saddle_with_a_zero_pivot_is_called_a_saddle(matrix):
    @dynsys.optimizer(v=dynsys.scalar(0))
    def rule(grad, x, v):
        v = 0.9 * v + 0.1 * np.sum(grad(x) ** 2)
        return x - 0.1 * grad(x) / (np.sqrt(v) + 0.1), v

    assert (
        "not positive"
        in dynsys.certificate(dynsys.system(rule, matrix=matrix), steps=5).reason.item()
    )


def test_coupled_decay_moves_the_minimum():
    system = dynsys.system("torch-adam", weight_decay=1, eps=0.1, lr=0.01, center=2)
    assert "minimum of the loss plus the rule's decay" in said(dynsys.certificate(system, steps=5))
    assert dynsys.trajectory(system, steps=3000).x[-1] == pytest.approx(1)
