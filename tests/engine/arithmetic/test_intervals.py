"""Each operation on intervals holds the true values, and little else."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from flint import arb

from dynsys.engine.arithmetic.balls import balls, precision
from dynsys.engine.arithmetic.intervals import INTERVALS, MAY_BE_NAN, ROUGH, SMOOTH, around
from dynsys.engine.arithmetic.operations import DRAWS, OPERATIONS
from dynsys.engine.kernels.boxes import OnBoxes, thin
from dynsys.engine.tracing.program import Program

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 3.0, 5e-324, -1e-300, 1e-160, 1e160, -1e308, 709.9, np.pi / 2]


def operation(name, is_of_itself=False):
    second = 0 if is_of_itself or OPERATIONS[name].arity == 1 else 1
    return OnBoxes(Program(2, 0, (), ((name, 0, second),), 0, (2,)))


def test_every_operation_has_one():
    assert INTERVALS.keys() == OPERATIONS.keys() - DRAWS.keys()


@pytest.mark.parametrize("name", INTERVALS)
def test_the_true_values_are_inside(name):
    random = np.random.default_rng(0)
    first = random.normal(size=(2, 400)) * 10.0 ** random.integers(-3, 4, (2, 400))
    first = np.hstack([first, np.array(list(itertools.product(SPECIAL, repeat=2))).T])
    widths = random.choice([0, 0, 1e-12, 1e-3, 1, 7], first.shape) * random.random(first.shape)
    boxes = np.array([first, first + widths])
    (low,), (high,) = (found := operation(name)(boxes)).ends
    assert (low <= high).all()
    with precision(700):
        for share in (0, 0.37, 1):
            points = np.clip(first + share * widths, *boxes)
            for k, (a, b) in enumerate(points.T):
                truth = balls(name, arb(a), arb(b if OPERATIONS[name].arity == 2 else a))
                if truth.is_finite():
                    assert not (truth < low[k] or truth > high[k]), (a, b)
                elif name != "pow" and abs(a) < 1e5:
                    assert found.grades[0, k] > SMOOTH, (a, b)


@pytest.mark.parametrize("name", INTERVALS)
def test_a_point_gives_a_narrow_interval(name):
    points = np.random.default_rng(1).uniform(0.1, 5, (2, 100))
    (low,), (high,) = (found := operation(name)(thin(points))).ends
    assert (high - low <= 1e-12 * np.maximum(abs(high), 1)).all() and found.is_smooth.all()


@pytest.mark.parametrize(
    ("name", "a", "b", "expected"),
    [
        ("add", (0, 1), (0, 2), (0, 3, SMOOTH)),
        ("mul", (-0.0, 1), (0.5, 4), (0, 4, SMOOTH)),
        ("sqrt", (0, 4), (0, 0), (0, 2, ROUGH)),
        ("sqrt", (-1, 4), (0, 0), (0, 2, MAY_BE_NAN)),
        ("div", (1, 2), (0, 4), (0.25, np.inf, ROUGH)),
        ("div", (0, 2), (0, 4), (-np.inf, np.inf, MAY_BE_NAN)),
        ("sin", (1, 5), (0, 0), (-1, 1, SMOOTH)),
        ("lt", (0, 2), (1, 3), (0, 1, ROUGH)),
        ("keep", (0, 0), (-np.inf, np.inf), (0, 0, SMOOTH)),
        ("keep", (0, 1), (2, 3), (0, 3, ROUGH)),
    ],
)
def test_exact_ends_and_grades(name, a, b, expected):
    ends, grades = operation(name)(np.array([a, b], float).T[..., None])
    assert (*ends.ravel(), grades.item()) == expected


def test_a_square_is_not_negative():
    boxes = np.array([[-1.0, 0], [2, 0]])[..., None]
    assert operation("mul", is_of_itself=True)(boxes).ends.ravel().tolist() == [0, 4]


def test_a_rational_lies_between_its_floats():
    for value in (Fraction(1, 10), Fraction(-2, 3), Fraction(10) ** -400, Fraction(10) ** 400):
        low, high = around(value)
        assert low < value < high
