"""Interval arithmetic on arrays, with endpoints rounded outward.

Wide boxes need endpoints: a ball around [0, 4] cannot say that its square is not negative. An
interval is an array whose first axis holds the low and the high end.
"""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from flint import arb

from dynsys.engine.arithmetic.balls import balls, precision
from dynsys.engine.arithmetic.operations import COMPARISONS, JUMPS, OPERATIONS, Floats
from dynsys.engine.arithmetic.wide_arrays import floats

SMOOTH, ROUGH, MAY_BE_NAN = 0, 1, 2  # a rough value may jump, or be infinite


def widened(low: Floats, high: Floats) -> np.ndarray:
    """One float further out at each end. NaN, as from ∞ − ∞, becomes the whole line."""
    low = np.nextafter(low, -np.inf)
    high = np.nextafter(high, np.inf)
    return np.array([np.where(low == low, low, -np.inf), np.where(high == high, high, np.inf)])


def add(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return widened(a[0] + b[0], a[1] + b[1])


def subtract(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return widened(a[0] - b[1], a[1] - b[0])


def multiply(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    corners = np.array([a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1]])
    return widened(corners.min(axis=0), corners.max(axis=0))


def matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of stacks of matrices."""
    total = multiply(a[..., :, :1], b[..., :1, :])
    for k in range(1, a.shape[-1]):
        total = add(total, multiply(a[..., :, k : k + 1], b[..., k : k + 1, :]))
    return total


def _magnitude(a: np.ndarray) -> np.ndarray:
    return np.array([np.maximum(np.maximum(a[0], -a[1]), 0), np.maximum(-a[0], a[1])])


def _through_balls(name: str, *ends: float) -> tuple[float, float]:
    if not np.isfinite(ends).all():
        return -np.inf, np.inf
    value = balls(name, arb(ends[0]).union(arb(ends[1])), arb(ends[2]).union(arb(ends[3])))
    return (float(value.lower()), float(value.upper())) if value.is_finite() else (-np.inf, np.inf)


def intervals(name: str, a: Any, b: Any) -> np.ndarray:
    """The arithmetic. The result holds each value that the operation has on the intervals."""
    if name == "const":
        (value,) = floats([a])
        is_float = np.isfinite(value) and Fraction(value) == a
        return (np.array([value, value]) if is_float else widened(value, value))[:, None]
    is_square = a is b
    (a, b) = np.broadcast_arrays(a, b)
    match name:
        case "add":
            return add(a, b)
        case "sub":
            return subtract(a, b)
        case "mul":
            return np.maximum(widened(*_magnitude(a) ** 2), 0) if is_square else multiply(a, b)
        case "div":
            pole = (b[0] <= 0) & (b[1] >= 0)
            least = np.where(_is_one_sided(a, b), np.nextafter(a[0] / b[1], -np.inf), -np.inf)
            at_pole = np.array([least, np.full_like(least, np.inf)])
            return np.where(pole, at_pole, multiply(a, widened(1 / b[1], 1 / b[0])))
        case "neg":
            return -a[::-1]
        case "sqrt":
            return np.maximum(widened(*np.sqrt(np.maximum(a, 0))), 0)
        case "abs":
            return _magnitude(a)
        case "min" | "max" | "sign" | "floor":
            operation = OPERATIONS[name]
            return operation.numpy(*(a, b)[: operation.arity])
        case "lt":
            return np.array([a[1] < b[0], a[0] < b[1]], float)
        case "le":
            return np.array([a[1] <= b[0], a[0] <= b[1]], float)
        case "eq":
            always = is_square | ((a[0] == b[1]) & (a[1] == b[0]))
            return np.array([always, (a[0] <= b[1]) & (b[0] <= a[1])], float)
        case "keep":
            either = np.array([np.minimum(b[0], 0), np.maximum(b[1], 0)])
            return np.where((a[0] > 0) | (a[1] < 0), b, np.where(a.any(axis=0), either, 0))
    # The C library does not bound the error of its other functions, and Arb does.
    with precision(17):
        found = [_through_balls(name, *ends) for ends in zip(*a, *b)]
    return widened(*np.reshape(found, (-1, 2)).T)


def _is_one_sided(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Whether a/b can only grow toward +∞ at its pole, as c/‖g‖ does."""
    return (b[0] == 0) & (b[1] > 0) & (a[0] > 0)


class Graded(NamedTuple):
    """An interval for each box, and how its value behaves there."""

    ends: np.ndarray
    grade: np.ndarray


def graded(name: str, a: Any, b: Any) -> Graded:
    """`intervals`, with grades. A branch that is not taken does not lower one."""
    if name == "const":
        return Graded(intervals(name, a, b), np.array([SMOOTH]))
    ends = intervals(name, a.ends, b.ends)
    grade = np.maximum(a.grade, b.grade)
    if name in COMPARISONS:  # NaN compares as false, so it can lead to a number after all
        ends = np.where(grade == MAY_BE_NAN, np.array([[0.0], [1.0]]), ends)
    if name in JUMPS:
        grade = np.where(ends[0] == ends[1], SMOOTH, ROUGH)
        return Graded(
            ends,
            grade if name in COMPARISONS else np.where(a.grade == MAY_BE_NAN, MAY_BE_NAN, grade),
        )
    if name == "keep":
        is_decided = (a.grade < MAY_BE_NAN) & (
            (a.ends[0] > 0) | (a.ends[1] < 0) | ~a.ends.any(axis=0)
        )
        either = np.array([np.minimum(b.ends[0], 0), np.maximum(b.ends[1], 0)])
        grade = np.where(is_decided, b.grade * a.ends.any(axis=0), np.maximum(b.grade, ROUGH))
        return Graded(np.where(is_decided, ends, either), grade)
    if name in ("min", "max"):
        low, high = (a, b) if name == "min" else (b, a)
        chosen = np.select(
            [low.ends[1] < high.ends[0], high.ends[1] < low.ends[0]], [a.grade, b.grade], grade
        )
        return Graded(ends, np.where(grade == MAY_BE_NAN, grade, chosen))
    own = np.where(np.isfinite(ends).all(axis=0), SMOOTH, MAY_BE_NAN)
    if name == "div":
        own = np.where(_is_one_sided(a.ends, b.ends), ROUGH, own)
    elif name == "sqrt":
        own = np.select([a.ends[0] < 0, a.ends[0] == 0], [MAY_BE_NAN, ROUGH], own)
    return Graded(ends, np.maximum(grade, own))
