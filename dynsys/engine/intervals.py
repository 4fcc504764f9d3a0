"""Interval arithmetic on arrays, with endpoints rounded outward.

Wide boxes need endpoints: a ball around [0, 4] cannot say that its square is not negative. An
interval is an array whose first axis holds the low and the high end.
"""

from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb

from dynsys.engine.balls import balls
from dynsys.engine.numbers import floats

OUTWARD = np.array([-np.inf, np.inf])


def widened(low: Any, high: Any) -> np.ndarray:
    """One float further out at each end. NaN, as from ∞ − ∞, becomes the whole line."""
    low, high = np.nextafter(low, -np.inf), np.nextafter(high, np.inf)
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


class Intervals:
    """The arithmetic, for `count` boxes. `smooth` is false for those that meet a kink or a pole."""

    def __init__(self, count: int) -> None:
        self.smooth = np.ones(count, bool)

    def __call__(self, name: str, a: Any, b: Any) -> np.ndarray:
        if name == "const":
            (value,) = floats([a])
            is_float = np.isfinite(value) and Fraction(value) == a
            return (np.array([value, value]) if is_float else widened(value, value))[:, None]
        left, right = np.broadcast_arrays(a, b)
        result = self._apply(name, left, right, same=a is b)
        self.smooth &= np.isfinite(result).all(axis=0)
        return result

    def _switch(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        self.smooth &= low == high
        return np.array([low, high], float)

    def _apply(self, name: str, a: np.ndarray, b: np.ndarray, same: bool) -> np.ndarray:
        match name:
            case "add":
                return add(a, b)
            case "sub":
                return subtract(a, b)
            case "mul":
                return np.maximum(widened(*_magnitude(a) ** 2), 0) if same else multiply(a, b)
            case "div":
                pole = (b[0] <= 0) & (b[1] >= 0)
                return np.where(pole, OUTWARD[:, None], multiply(a, widened(1 / b[1], 1 / b[0])))
            case "neg":
                return -a[::-1]
            case "sqrt":  # where the map has no value it has no cycle
                self.smooth &= a[0] > 0
                return np.maximum(widened(*np.sqrt(np.maximum(a, 0))), 0)
            case "abs":
                return _magnitude(a)
            case "min" | "max":
                return (np.minimum if name == "min" else np.maximum)(a, b)
            case "sign" | "floor":
                return self._switch(*getattr(np, name)(a))
            case "lt":
                return self._switch(a[1] < b[0], a[0] < b[1])
            case "le":
                return self._switch(a[1] <= b[0], a[0] <= b[1])
            case "eq":
                return self._switch(
                    (a[0] == b[1]) & (a[1] == b[0]), (a[0] <= b[1]) & (b[0] <= a[1])
                )
            case "keep":
                always, ever = self._switch((a[0] > 0) | (a[1] < 0), (a != 0).any(axis=0)) > 0
                either = np.array([np.minimum(b[0], 0), np.maximum(b[1], 0)])
                return np.where(always, b, np.where(ever, either, 0))
        # The C library does not bound the error of its other functions, and Arb does.
        return widened(*np.array([_through_balls(name, *ends) for ends in zip(*a, *b)]).T)
