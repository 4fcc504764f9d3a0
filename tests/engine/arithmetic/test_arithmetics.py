"""Random rules: plain Python, the kernels, the wide arithmetic and the enclosures must agree."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest
from helpers import without_floats

import dynsys
from dynsys.engine.arithmetic.balls import ball, balls, precision
from dynsys.engine.kernels import machine
from dynsys.engine.kernels.boxes import OnBoxes
from dynsys.engine.tracing.tracer import trace

# Each takes two operands and a library, and is defined everywhere.
SHAPES = [
    lambda a, b, m: a + b,
    lambda a, b, m: a - b / 3,
    lambda a, b, m: a * b,
    lambda a, b, m: a / (2 + b * b),
    lambda a, b, m: m.sqrt(1 + a**2) * b,
    lambda a, b, m: m.sin(3 * a) * m.cos(b),
    lambda a, b, m: m.exp(-a * a) * b,
    lambda a, b, m: m.log(2 + a * a) * m.tanh(b),
    lambda a, b, m: m.expm1(a / 4) + m.log1p(b * b),
    lambda a, b, m: (m.arctan if m is np else m.atan)(a) - abs(b),
    lambda a, b, m: (np.maximum if m is np else max)(a, b),
    lambda a, b, m: np.where(a < b, a, -b) if m is np else a if a < b else -b,
    lambda a, b, m: (1 + a * a) ** b,
]


def random_rule(seed, size=5, shapes=SHAPES):
    random = np.random.default_rng(seed)
    recipe = [(random.integers(len(shapes)), *random.integers(3 + k, size=2)) for k in range(size)]

    def step(x, y, c, library):
        values = [x, y, c]
        for shape, i, j in recipe:
            values.append(shapes[shape](values[i], values[j], library))
        return library.tanh(values[-1]) / 2 + y / 4, library.sin(values[-2]) / 2 - x / 4

    return step, dynsys.discrete_map(x=0.3, y=-0.7)(lambda x, y, *, c=0.6: step(x, y, c, np))


def in_mpmath(step, x, y, steps):
    state = mpmath.mpf(x), mpmath.mpf(y)
    for _ in range(steps):
        state = step(*state, mpmath.mpf("0.6"), mpmath)
    return state


@pytest.mark.parametrize("seed", range(60))
def test_every_back_end_agrees_with_mpmath(seed):
    step, rule = random_rule(seed)
    system = dynsys.system(rule)
    traced = trace(system)
    with mpmath.workdps(80):
        truth = in_mpmath(step, "0.3", "-0.7", 3)
        for digits, tolerance in ((None, 1e-12), (40, 2e-16)):
            run = dynsys.trajectory(system, steps=3, digits=digits)
            assert [run.x[3], run.y[3]] == pytest.approx(
                list(map(float, truth)), rel=tolerance, abs=1e-15
            )
        with precision(20):
            enclose, state = traced.program.at(balls, traced.values), list(map(ball, system.state))
            for _ in range(3):
                state = enclose([*state, None])
        with precision(90):
            for found, value in zip(state, truth):
                assert (
                    found.contains(ball(Fraction(mpmath.nstr(value, 60)))) and found.rad() < 1e-12
                )

    box = np.array([[[0.2], [0.4]], [[-0.8], [-0.5]]])
    ends = OnBoxes(traced.program, traced.values)(np.array([*box, [[0], [0]]]).swapaxes(0, 1)).ends
    enclosure = ends.swapaxes(0, 1)
    samples = step(*np.random.default_rng(0).uniform(box[:, 0], box[:, 1], (2, 200)), 0.6, np)
    for (low, high), values in zip(enclosure, samples):
        assert low - 1e-15 <= values.min() and values.max() <= high + 1e-15


@pytest.mark.parametrize("seed", range(30))
def test_far_below_float64_the_wide_arithmetic_agrees_with_mpmath(seed):
    step, rule = random_rule(seed, 3)
    run = dynsys.trajectory(dynsys.system(rule), steps=3, init={"x": "3e-700", "y": "-7e-690"})
    with mpmath.workprec(53):
        truth = [
            float(mpmath.log10(abs(value))) for value in in_mpmath(step, "3e-700", "-7e-690", 3)
        ]
    assert [run.log10_abs_x[3], run.log10_abs_y[3]] == pytest.approx(truth, abs=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_every_kernel_gives_the_same_bits(seed, monkeypatch):
    def single():
        return dynsys.trajectory(dynsys.system(rule), steps=300).x.values

    def cell():
        over = {"c": [0.3, 0.4, 0.5, 0.6]}
        return dynsys.sweep(dynsys.system(rule), over, "last", steps=300, keep=5)["last"][3]

    rule = random_rule(seed, 12)[1]
    interpreted = single()
    np.testing.assert_array_equal(cell(), interpreted[-5:])
    monkeypatch.setattr(machine, "WORTH_COMPILING", dict.fromkeys(machine.WORTH_COMPILING, 0))
    np.testing.assert_array_equal(single(), interpreted)
    np.testing.assert_array_equal(cell(), interpreted[-5:])
    without_floats(monkeypatch)
    np.testing.assert_array_equal(cell(), interpreted[-5:])
