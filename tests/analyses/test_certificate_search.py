"""Certificates of rules with three to five frozen states, which have no weight in closed form."""

import functools
import time

import numpy as np
import pytest
from helpers import adam, said, verified

import dynsys
from dynsys.checks import piecewise
from dynsys.engine.frozen.frozen_map import evaluate, frozen


@dynsys.optimizer(fast=0, slow=0, v=0)
def ademamix(grad, x, fast, slow, v, *, beta3=0.9999, alpha=5):
    g = grad(x)
    fast, slow = 0.9 * fast + 0.1 * g, beta3 * slow + (1 - beta3) * g
    v = 0.999 * v + 0.001 * g * g
    return x - 1e-3 * (fast + alpha * slow) / (np.sqrt(v) + 1e-8), fast, slow, v


@dynsys.optimizer(m=0, change=0, n=0, last=0)
def adan(grad, x, m, change, n, last):
    g = grad(x)
    m, change = 0.98 * m + 0.02 * g, 0.92 * change + 0.08 * (g - last)
    n = 0.99 * n + 0.01 * (g + 0.92 * (g - last)) ** 2
    return x - 1e-3 * (m + 0.92 * change) / (np.sqrt(n) + 1e-8), m, change, n, g


@dynsys.optimizer(a=0, b=0, c=0, d=0, v=0)
def in_odd_units(grad, x, a, b, c, d, v):
    g = grad(x)
    a, b, c, d = 0.5 * a + g, 0.9 * b + 1000 * g, 0.99 * c + g, 0.7 * d + g / 1e4
    v = 0.999 * v + 0.001 * g * g
    return x - 1e-3 * (a + b / 1000 + c + 1e4 * d) / (np.sqrt(v) + 1e-8), a, b, c, d, v


@functools.cache
def certified(rule):
    return dynsys.certificate(dynsys.system(rule), steps=300)


@pytest.mark.parametrize(("rule", "least"), [("mars", 1.999), (adan, 1.999), (ademamix, 1e-6)])
def test_random_admissible_steps_never_raise_the_default_function(rule, least):
    found, random = certified(rule), np.random.default_rng(0)
    assert found.verdict == "proved" and found.cutoff > least and verified(found)
    cutoff, ratio = float(found.cutoff), float(found.fall_ratio)
    after = cutoff * np.concatenate([random.random(3000) ** 4, 1 - random.random(3000) ** 4])
    after = after[after > 1e-4 * cutoff]
    before = ratio * after + (cutoff - ratio * after) * random.random(len(after)) ** 8
    steps = evaluate(frozen(dynsys.system(rule)).matrix, after)
    old, new = (found.weight.interp(node=w).values for w in (before, after))
    factors = np.linalg.eigvals(np.linalg.solve(old, steps.transpose(0, 2, 1) @ new @ steps))
    assert abs(factors).max() < 1 + 1e-12


def test_a_long_memory_resonates_with_a_long_sawtooth():
    found = certified(ademamix)
    witness = found.witness.values
    assert found.cutoff < found.upper_limit == witness.max() < 2e-5
    assert (witness >= 0.999**0.5 * np.roll(witness, -1) * (1 - 1e-6)).all()
    # The rule's own equations, on three starts at once, with p = 2/(w·S*).
    threshold = dynsys.frozen_map(dynsys.system(ademamix)).threshold
    x, fast, slow = np.eye(3)
    for w in witness:
        fast, slow = 0.9 * fast + 0.1 * x, 0.9999 * slow + 0.0001 * x
        x = x - 1e-3 * (fast + 5 * slow) * w * threshold / 2
    assert abs(np.linalg.eigvals([x, fast, slow])).max() > 1
    assert not verified(found.assign(witness=found.witness * 0.8))


def test_the_weight_at_zero_is_checked():
    found = certified(ademamix)
    problem = dynsys.toolkit.find_certificate(dynsys.system(ademamix), fall_back=False).problem
    holds = functools.partial(piecewise.holds, problem, found.node.values)
    assert holds(found.weight.values)
    for entry, factor in [((0, 0, 0), 1 - 1e-9), ((0, 2, 2), 0.999), ((5, 2, 2), 0.01)]:
        weights = found.weight.values.copy()
        weights[entry] *= factor
        assert not holds(weights)


def test_a_clip_limits_the_claim():
    found, centred = (
        dynsys.certificate(
            dynsys.system("mars", spectrum=[1, 3], center=c), steps=600, init={"x": np.add(c, 1)}
        )
        for c in ([2, -1], [0, 0])
    )
    assert found.has_clips and "no clip acts" in said(found) and found.w[1].isnull()
    assert found.contraction[-100:].max(skipna=False) < 1 and verified(found)
    np.testing.assert_allclose(found.lyapunov, centred.lyapunov, rtol=1e-6)
    assert not verified(found.assign(has_clips=False))
    assert not dynsys.certificate(dynsys.system("mars", eps=1), steps=2).limit_converges


def test_a_preconditioner_that_forgets_too_fast_leaves_a_low_cutoff():
    found = dynsys.certificate(adam(0.9, 0.5, eta=1, eps=0.035), steps=5, search=True, target=0.01)
    assert 0.01 <= found.cutoff < found.upper_limit < 0.021 and verified(found)


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["mars", adan, ademamix, in_odd_units])
def test_a_thorough_search_ends_in_time(rule):
    start = time.process_time()
    found = dynsys.certificate(dynsys.system(rule), steps=5, search=True)
    assert time.process_time() - start < 30
    assert found.cutoff >= certified(rule).cutoff and verified(found)
