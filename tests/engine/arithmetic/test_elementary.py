"""The kernels' own functions, against mpmath and NumPy."""

import functools
import itertools
import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest

from dynsys.engine.arithmetic.elementary import FLOATS, quotient
from dynsys.engine.arithmetic.lanes import Lanes
from dynsys.engine.arithmetic.operations import DRAWS, OPERATIONS, on_floats
from dynsys.engine.arithmetic.wide_arrays import narrow, pairs, widen
from dynsys.engine.kernels import jit
from dynsys.engine.kernels.statements import Doubles, each
from dynsys.engine.kernels.wide_orbits import iterate
from dynsys.engine.tracing.program import Program

SPECIAL = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    2.0,
    -2.0,
    0.5,
    -0.5,
    3.0,
    -3.0,
    1e-70,
    1e70,
    np.inf,
    -np.inf,
    np.nan,
]
IN_MPMATH = {"pow": mpmath.power}


@functools.cache
def step_of(name):
    """From (a, b) to (the result, b)."""
    return Program(3, 0, (), ((name, 0, OPERATIONS[name].arity - 1),), 0, (3, 1))


def in_floats(name, a, b):
    def apply(a: Doubles, b: Doubles, count: Lanes):
        with each(0, count) as k:
            a[k] = FLOATS[name](*(a[k], b[k])[: OPERATIONS[name].arity])

    found = a.copy()
    jit.compiled(apply)(found, b.copy(), len(a))
    return found


def in_wide(name, states):
    iterate(step_of(name), pairs([]), states, 0, 1, watched=0)
    return states[:, 0]


def spread(low, high, seed=0):
    """Evenly, or evenly in the logarithm if both are positive."""
    draw = np.random.default_rng(seed).uniform
    return np.exp(draw(np.log(low), np.log(high), 1500)) if low > 0 else draw(low, high, 1500)


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        *((name, (-2, 2), (0, 1)) for name in ("exp", "expm1", "tanh", "atan", "sin", "cos")),
        *((name, (1e-30, 1e18), (0, 1)) for name in ("tanh", "atan", "sin", "cos", "log1p")),
        ("exp", (-700, 700), (0, 1)),
        ("expm1", (-50, 700), (0, 1)),
        ("expm1", (1e-30, 1), (0, 1)),
        ("sin", (1e6, 1e9), (0, 1)),
        ("log", (0.3, 3), (0, 1)),
        ("log", (1e-300, 1e300), (0, 1)),
        ("log1p", (-1, 3), (0, 1)),
        ("pow", (0.1, 10), (-290, 290)),
        ("pow", (0.7, 1.42), (-1900, 1900)),
        ("pow", (1e-100, 1e100), (-2.9, 2.9)),
    ],
)
def test_each_function_is_good_to_two_units_and_the_same_in_both_arithmetics(name, first, second):
    a = spread(*first)
    b = spread(*second, seed=1)
    found = in_floats(name, a, b)
    function = IN_MPMATH.get(name) or getattr(mpmath, name)
    with mpmath.workdps(45):
        for value, *operands in zip(found, a.tolist(), b.tolist()):
            truth = function(*operands[: OPERATIONS[name].arity])
            assert abs(value - truth) <= 2 * np.spacing(abs(float(truth)))
    np.testing.assert_array_equal(narrow(in_wide(name, widen(np.column_stack([a, b])))), found)


@pytest.mark.parametrize("name", sorted(OPERATIONS.keys() - DRAWS))
def test_zeros_infinities_and_nan_are_as_in_numpy(name):
    a, b = np.array(list(itertools.product(SPECIAL, repeat=2))).T
    expected = on_floats(name, a, b)
    np.testing.assert_allclose(in_floats(name, a, b), expected, rtol=5e-16)
    wide = narrow(in_wide(name, widen(np.column_stack([a, b]))))
    np.testing.assert_allclose(wide, expected, rtol=5e-16)


def test_a_power_that_is_a_float_is_exact():
    cases = [(b, k) for b in (2, 3, -3, 5, 7, 10, 1.5) for k in range(-2, 60)]
    cases = [(b, k) for b, k in cases if Fraction(float(Fraction(b) ** k)) == Fraction(b) ** k]
    found = in_floats("pow", *np.array(cases, float).T)
    assert found.tolist() == [float(Fraction(b) ** k) for b, k in cases]


@pytest.mark.parametrize("name", sorted(set(OPERATIONS) - {*DRAWS, "keep", "sin", "cos", "floor"}))
def test_far_beyond_float64_each_operation_agrees_with_mpmath(name):
    sizes = [Fraction(m) * Fraction(2) ** e for m in ("1.3", "0.7") for e in (-3000, -770, -258, 0)]
    if name not in ("exp", "expm1", "pow"):
        sizes += [1 / size for size in sizes]
    others = [Fraction("2.7"), Fraction("-0.3")] if name == "pow" else sizes
    cases = list(itertools.product(sizes, others))
    states = pairs(itertools.chain(*cases)).reshape(-1, 2, 2)
    operands = [[mpmath.ldexp(m, 512 * int(k)) for m, k in both] for both in states.tolist()]
    by_python = {"abs": abs, "min": min, "max": max, "pow": mpmath.power}
    function = by_python.get(name) or getattr(mpmath, name, OPERATIONS[name].numpy)
    for (m, k), both in zip(in_wide(name, states).tolist(), operands):
        with mpmath.workdps(40):
            truth = mpmath.mpf(1) * function(*both[: OPERATIONS[name].arity])
            assert abs(mpmath.ldexp(m, 512 * int(k)) - truth) <= 5e-16 * abs(truth)
        assert 2.0**-256 <= abs(m) < 2.0**256 or (m, k) == (0, 0)


def test_a_quotient_from_an_inverse_is_the_rounded_one_even_beside_a_tie():
    def divide(a: Doubles, b: Doubles, count: Lanes):
        with each(0, count) as k:
            a[k] = quotient(a[k], b[k], 1.0 / b[k])

    # a·2^54 = q·b + r with q odd and r small puts a/b within 2^-105 of halfway between two floats.
    draw = np.random.default_rng(0)
    hard = []
    for b in (draw.integers(2**52, 2**53, 20_000) | 1).tolist():
        for power, r in itertools.product((53, 54), (-1, 1)):
            hard.append((r * pow(2, -power, b) % b, b))
    a, b = np.array([*hard, *itertools.product(SPECIAL, repeat=2)], float).T.copy()
    expected = on_floats("div", a, b)
    jit.compiled(divide)(a, b, len(a))
    np.testing.assert_array_equal(a, expected)
    assert all(math.copysign(1, x) == math.copysign(1, y) for x, y in zip(a, expected) if x == 0)
