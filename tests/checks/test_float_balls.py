"""Balls in float64 against exact arithmetic, and what they prove of large matrices and cycles."""

from fractions import Fraction

import numpy as np
import pytest
from flint import arb
from helpers import adam, verified

import dynsys
from dynsys.checks import cycles, stein
from dynsys.checks.cycles import Box, prove_cycle
from dynsys.engine.arithmetic.float_balls import FloatBalls
from dynsys.engine.tracing.tracer import trace
from dynsys.searches.cycles import refine

exact = np.frompyfunc(Fraction, 1, 1)


def holds(balls, values):
    return (abs(values - exact(balls.middle)) <= exact(balls.radius)).all()


@pytest.mark.parametrize("size", [1, 1e-170, 1e140])
@pytest.mark.parametrize("blur", [0, 1e-3])
def test_products_and_differences_hold_the_exact_ones(size, blur):
    random = np.random.default_rng(0)
    a, b = size * random.normal(size=(2, 9, 9)) * 10 ** random.uniform(-3, 3, (2, 9, 9))
    one, other = (FloatBalls(m, FloatBalls.exactly(m).radius + blur * abs(m)) for m in (a, b))
    left, right = (exact(m.middle) + np.sign(a).astype(int) * exact(m.radius) for m in (one, other))
    assert holds(one * other, left @ right) and holds(one - other, left - right)
    assert holds(one - other, left - 2 * exact(b) + right)


def test_a_column_holds_arbs_balls_and_gives_them_back():
    given = [arb(1) / 3, arb(2, 0.5), arb(10) ** -400]
    assert all(map(arb.contains, FloatBalls.around(given).entries(), given))
    for nothing in (arb.nan(), arb(10) ** 400):
        assert not abs(FloatBalls.around([nothing]).entries()[0]) < 1e300


def test_definiteness_covers_the_whole_ball():
    middle = np.array([[1, 0.999], [0.999, 1]])
    assert FloatBalls(middle, np.full((2, 2), 1e-6)).definiteness()
    assert FloatBalls(middle, np.full((2, 2), 1e-3)).definiteness() is None
    assert FloatBalls.exactly(middle - 0.01 * np.eye(2)).definiteness() is False
    assert FloatBalls(middle - 0.01 * np.eye(2), np.full((2, 2), 0.1)).definiteness() is None


@pytest.mark.parametrize(
    ("top", "other", "verdict"),
    [(0.9999, 0.5, True), (-1.0001, 0.5, False), (1, 0.5, None), (1.5, -1, False), (2, 0.5, False)],
)
def test_stability_of_a_badly_scaled_matrix(top, other, verdict):
    random = np.random.default_rng(0)
    triangle = np.triu(random.normal(0, 0.1, (30, 30)), 1)
    np.fill_diagonal(triangle, [top, other, *random.uniform(-0.9, 0.9, 28)])
    frame = np.linalg.qr(random.normal(size=(30, 30)))[0]
    scales = 10 ** random.uniform(-8, 8, 30)
    middle = frame @ triangle @ frame.T * scales / scales[:, None]
    assert stein.stability(FloatBalls(middle, 1e-13 * abs(middle))) is verdict


def test_a_weight_shows_nothing_unless_it_falls():
    sheared = FloatBalls.exactly(np.array([[0.5, 3], [0, 0.5]]))
    assert stein.stability_by(np.diag([1.0, 100]), sheared)
    assert stein.stability_by(np.eye(2), sheared) is None
    assert stein.stability_by(np.diag([-1.0, 100]), sheared) is None


def test_krawczyk_in_floats_rejects_a_box_with_several_roots_or_none():
    wells = dynsys.loss(x0=[0.5] * 13)(lambda x: np.sum((x**2 - 1) ** 2) / 4)
    traced = trace(dynsys.system("gd", loss=wells))

    def proof(last, radius):
        return prove_cycle(traced, Box(["1"] * 12 + [last], [1e-3] * 12 + [radius]), 1)

    assert proof("1.0001", 1e-3).stable and proof("0", 1e-3).stable is False
    assert proof("1.0001", 1e-3).enclosures[0][-1].contains(1)
    assert proof("0", 1.1).reason and proof("0.5", 1e-3).reason


def test_a_large_state_has_the_cycles_that_arb_alone_finds(monkeypatch):
    system = adam(curvature=(np.diag([1.0, 2, 3, 4, 5]) + 0.25).tolist())
    quick = dynsys.orbits(system, period=2, starts=300)
    for module in (cycles, refine):
        monkeypatch.setattr(module, "LARGEST_SMALL", 100)
    careful = dynsys.orbits(system, period=2, starts=300)
    assert quick.proved.sum() > 5 and verified(quick)
    for name in ("proved", "stable", "stability_proved", "subcritical_proved"):
        assert quick[name].equals(careful[name])
    np.testing.assert_allclose(quick.x, careful.x, rtol=1e-14)
    np.testing.assert_allclose(abs(quick.multiplier), abs(careful.multiplier), rtol=1e-9)


@pytest.mark.parametrize(("eta", "verdict"), [(0.1, "proved"), (1, "refuted")])
def test_a_linear_map_of_hundreds_of_entries(eta, verdict):
    chain = dynsys.loss(x0=[1] * 100)(lambda x: 1.5 * np.sum(x**2) - np.sum(x[1:] * x[:-1]))
    found = dynsys.certificate(dynsys.system("heavy-ball", loss=chain, eta=eta), steps=2)
    assert found.verdict == verdict and verified(found)
    if verdict == "proved":
        assert not verified(found.assign(weight=found.weight.copy(data=np.eye(200))))
