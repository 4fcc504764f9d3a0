"""Certificates of adaptive rules in several dimensions."""

import json

import numpy as np
import pytest
from helpers import proved, said, verified
from numpy.typing import ArrayLike

import dynsys

DENSE = np.array([[3, 1, 0.5], [1, 2, -1], [0.5, -1, 4]])  # its eigenvalues are irrational
RATES = np.array([0.01, 0.03, 0.02])
ADAM = 1.5387898079425008459  # the cutoff at betas (0.9, 0.9) and ε = 0


def certify(rule, steps=50, **parameters):
    return dynsys.certificate(dynsys.system(rule, **parameters), steps=steps)


def falls(found):
    below = np.maximum(found.w, found.w.shift(t=1)) < found.cutoff
    factors = found.contraction[below].dropna("t")
    return len(factors) > 20 and (factors <= 1 + 1e-7).all() and verified(found)


@dynsys.optimizer(m=0, v=dynsys.scalar(0))
def by_norm(grad, x, m, v, *, eps=0.0, decay=0.0, rates: ArrayLike = 1.0):
    g = grad(x) + decay * x
    m, v = 0.9 * m + 0.1 * g, 0.9 * v + 0.1 * g @ g
    return x - 0.01 * rates * m / (np.sqrt(v) + eps), m, v


@dynsys.optimizer(m=0, v=0)
def by_entry(
    grad,
    x,
    m,
    v,
    *,
    memory: ArrayLike = 0.9,
    rates: ArrayLike = 1.0,
    decay: ArrayLike = 0.0,
    mix=0.0,
):
    g = grad(x) + decay * x
    m, v = 0.9 * m + 0.1 * g, memory * v + 0.1 * g * g + mix * np.mean(g * g)
    return x - 0.01 * rates * m / dynsys.preconditioner(np.sqrt(v)), m, v


@dynsys.optimizer(m=0, v=dynsys.scalar(0))
def novograd(grad, x, m, v):
    v = 0.99 * v + 0.01 * np.sum(grad(x) ** 2)
    m = 0.9 * m + grad(x) / (np.sqrt(v) + 1e-8)
    return x - RATES / 10 * m, m, v


@dynsys.optimizer(m=0, b=dynsys.scalar(0.1))
def adagrad_norm(grad, x, m, b, *, memory=1.0):
    g = grad(x)
    m, b = 0.9 * m + g, np.sqrt(memory * b**2 + g @ g)
    return x - 0.05 * m / b, m, b


@dynsys.optimizer(before=lambda x: x, v=0)
def two_points(grad, x, before, v):
    v = 0.99 * v + 0.01 * grad(x) ** 2
    return x - 0.001 * grad(x) / (np.sqrt(v) + 1e-8) + 0.8 * (x - before), x, v


@dynsys.optimizer(m=0, v=0)
def by_layer(grad, x, m, v):
    g = grad(x)
    m, v = 0.9 * m + 0.1 * g, 0.9 * v + 0.1 * g * g
    first, second = np.sqrt(v[0] + v[1]), np.sqrt(v[2])
    return x - 0.01 * m / dynsys.preconditioner(np.array([first, first, second])), m, v


def test_a_diagonal_function_is_the_sum_of_its_coordinates():
    whole = certify("adam", 300, spectrum=[1, 10], center=[3, -2])
    parts = [certify("adam", 300, curvature=h, center=c) for h, c in [(1, 3), (10, -2)]]
    np.testing.assert_allclose(whole.lyapunov, sum(part.lyapunov for part in parts), rtol=1e-12)
    assert whole.cutoff == min(part.cutoff for part in parts) and whole.w_max == parts[1].w_max
    assert falls(whole) and "2 modes" in said(whole)
    dynsys.plot(whole)


def test_a_dense_function_is_the_closed_form_in_the_eigenvectors():
    system = dynsys.system(by_norm, curvature=DENSE)
    found, run = dynsys.certificate(system, steps=100), dynsys.trajectory(system, steps=100)
    values, vectors = np.linalg.eigh(DENSE)
    x, m = run.x.values[1:] @ vectors, run.m.values[1:] @ vectors / values
    w = 2 * values / np.sqrt(run.v.values[1:, None]) / 3800
    expected = (x**2 + w / (2 - w) * (x + 19 * m) ** 2).sum(axis=1)
    np.testing.assert_allclose(found.lyapunov[1:], expected, rtol=1e-9)
    np.testing.assert_allclose(found.w[1:], w.max(axis=1), rtol=1e-12)
    assert found.cutoff == pytest.approx(ADAM, rel=1e-14)


@pytest.mark.parametrize(
    ("rule", "parameters", "modes"),
    [
        (by_norm, {"curvature": DENSE, "rates": [1, 3, 2], "decay": 0.5, "center": [2, 0, 3]}, 3),
        (by_norm, {"curvature": [[1, 2], [2, 4]]}, 1),
        (by_entry, {"spectrum": [1, 2, 3], "rates": [1, 3, 0], "decay": [0.1, 0, 1], "mix": 1}, 2),
        (by_entry, {"spectrum": [0, 2], "mix": 1}, 1),
        (novograd, {"curvature": DENSE}, 3),
        (adagrad_norm, {"curvature": DENSE}, 3),
        (two_points, {"spectrum": [1, 5], "center": [2, -1]}, 2),
        (by_layer, {"curvature": [[2, 1, 0], [1, 2, 0], [0, 0, 5]]}, 3),
    ],
)
def test_the_function_falls_along_a_run(rule, parameters, modes):
    found = certify(rule, 600, **parameters)
    assert found.verdict == "proved" and found.modes == modes and falls(found)
    assert ("says nothing of 1 direction" in said(found)) == bool(found.left_out)


def test_the_coordinate_that_forgets_fastest_decides():
    found = certify(by_entry, spectrum=[10, 1], memory=[0.999, 0.9])
    assert found.cutoff == pytest.approx(ADAM, rel=1e-14)


@pytest.mark.parametrize("memory", [0.9, 1, 4])
def test_a_root_of_its_own_square_falls_no_faster_than_stated(memory):
    found = certify(adagrad_norm, 2, curvature=DENSE, memory=memory)
    assert min(memory, 1) <= found.fall_ratio <= min(memory**0.5, 1)


def test_convergence_needs_every_mode():
    found = certify(by_norm, 3000, curvature=DENSE, eps=0.01)
    w_max = 2 * np.linalg.eigvalsh(DENSE)[-1] / 0.01 / 3800
    assert w_max < found.w_max < w_max * (1 + 1e-9) and found.converges_globally and falls(found)
    assert found.log10_lyapunov[-1] < -50
    assert not certify(by_norm, curvature=[[1, 2], [2, 4]], eps=0.01).converges_globally
    assert not certify(by_norm, spectrum=[1, 2], rates=[1, 0], eps=0.01).converges_globally


def test_rounding_at_the_minimum_is_not_shown_as_a_rise():
    assert falls(certify("adam", 6000, spectrum=[1, 10], center=[1.1, 0.7], eps=0.01))


@dynsys.optimizer(m=0, v=0)
def divided_in_two_places(grad, x, m, v):
    v = 0.9 * v + 0.1 * grad(x) ** 2
    p = dynsys.preconditioner(np.sqrt(v))
    m = 0.9 * m + grad(x) / np.array([p[0], 1])
    return x - 0.01 * m / np.array([1, p[1]]), m, v


@pytest.mark.parametrize(
    ("rule", "parameters", "cause"),
    [
        (by_layer, {"curvature": DENSE}, "each have a p of their own"),
        (by_norm, {"curvature": [[1, 2], [2, 1]]}, "not positive in every direction"),
        (by_norm, {"curvature": [[1, 2], [2, "3.99999999999999999999"]]}, "singular"),
        (by_entry, {"spectrum": [1, -1]}, "not positive in every direction"),
        (by_norm, {"curvature": DENSE, "rates": [1, 1, 0]}, "are held"),
        (by_entry, {"spectrum": [1, 2], "mix": -0.01}, "how fast the preconditioner can fall"),
        (divided_in_two_places, {"spectrum": [1, 2]}, "in some coordinates"),
        ("adamw", {"spectrum": [1, 2], "center": [0, 1]}, "minimum is not at 0"),
    ],
)
def test_what_does_not_decouple_is_named(rule, parameters, cause):
    found = certify(rule, 2, **parameters)
    assert found.verdict == "unknown" and cause in found.reason.item() and not proved(found)


def test_verify_reads_a_file_and_rejects_damage(tmp_path):
    dynsys.save(certify(by_norm, curvature=DENSE, eps=0.01), tmp_path / "found.nc")
    found = dynsys.load(tmp_path / "found.nc")
    assert verified(found)
    hypotheses = json.loads(found.attrs["hypotheses"])
    (ceiling,) = hypotheses["ceilings"]
    for ceilings in ([ceiling * (1 - 1e-10)], [], [np.nan]):
        changed = json.dumps(hypotheses | {"ceilings": ceilings})
        assert not verified(found.assign_attrs(hypotheses=changed))
    assert not verified(found.assign(modes=2))
    assert not verified(found.assign(w_max=found.w_max / 2))
    flat = certify(by_norm, curvature=[[1, 2], [2, 4]], eps=0.01)
    assert not verified(flat.assign(left_out=0))
    assert not verified(flat.assign(converges_globally=True, limit_converges=True))
