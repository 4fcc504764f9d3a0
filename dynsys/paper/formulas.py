"""The paper's closed forms for Adam on x²/2. Numbers in brackets are its equations."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


def theta(w: Any) -> Any:
    return w / (2 - w)


def geometric(n: int, r: float, s: float) -> float:
    """Σ rʲ s^(n−1−j) over j < n (22)."""
    return n * r ** (n - 1) if math.isclose(r, s, rel_tol=1e-12) else (r**n - s**n) / (r - s)


@dataclass(frozen=True)
class Adam:
    eta: float
    beta1: float
    beta2: float
    eps: float

    @property
    def c(self) -> float:
        return (1 - self.beta1) / (1 + self.beta1)

    @property
    def sigma(self) -> float:
        return math.sqrt(self.beta2)

    @property
    def w_max(self) -> float:
        return self.c * self.eta / self.eps if self.eps else math.inf

    def w(self, v: float) -> float:
        """(3)"""
        return self.c * self.eta / (math.sqrt(v) + self.eps) if v or self.eps else math.inf

    def v(self, w: float) -> float:
        return (self.c * self.eta / w - self.eps) ** 2

    def h(self, x: Any, m: Any) -> Any:
        """(5)"""
        return x + m / self.c

    def psi(self, x: Any, m: Any, w: Any) -> Any:
        """The paper's Lyapunov function (7)."""
        return x**2 + self.beta1 * theta(w) * self.h(x, m) ** 2

    def fastest_rise(self, w: Any) -> Any:
        """(40)"""
        return w / (self.sigma + (1 - self.sigma) * w / self.w_max)

    def cutoff(self, power: int = 1) -> float:
        """W̄ (8), or W₂ for power 2; NaN where its hypotheses fail."""
        b = self.beta1**power
        sigma = self.sigma
        if not (sigma > b > 0 and self.w_max > 2):
            return math.nan
        return 2 * (sigma - b) / (sigma * (1 - b) - 2 * b * (1 - sigma) / self.w_max)

    def rate(self, low: Any, high: Any) -> Any:
        """δ, the least relative fall of Ψ while w stays in [low, high] (45, 51)."""
        b = self.beta1
        sigma = self.sigma
        growth = (2 - high * (sigma + 2 * (1 - sigma) / self.w_max)) / (sigma * (2 - high))
        top = (
            (1 - b)
            * np.minimum(low * (2 - low), high * (2 - high))
            * b
            * theta(low)
            * (1 - b * growth)
        )
        return top / (2 * (1 + b * theta(high)) * np.maximum(1, b * theta(high)))

    def climb_bound(self, x: float, m: float, v: float, level: float) -> float:
        """Corollary E.2: the wait for w to pass `level` < W̄, for w_max > 4 (61, 62)."""
        scale = self.c * self.eta
        psi = self.psi(x, m, self.w(v))
        gap = min(1 - self.beta2, self.rate(scale / (math.sqrt(max(v, psi)) + scale / 4), level))
        excess = 16 / scale**2 * (v + 2 * (1 - self.beta2) * psi / gap)
        return 1 + math.ceil(2 / gap * math.log(excess))

    def plain_climb_bounds(self, x: float, v: float, level: float) -> tuple[float, float]:
        """Theorem D.1, for β₁ = 0: the explicit bound (29) and the implicit one (28)."""
        b = self.beta2
        goal = self.v(level)
        r = max(abs(1 - self.w(max(v, x * x))), abs(1 - level)) ** 2
        if math.isclose(r, b, rel_tol=1e-12):
            excess = (v + (1 - r) * x * x / (1 - math.sqrt(r)) ** 2) / goal
            explicit = 1 + math.ceil(math.log(excess) / -math.log(math.sqrt(r)))
        else:
            explicit = math.ceil(
                math.log((v + (1 - b) * x * x / abs(b - r)) / goal) / -math.log(max(b, r))
            )
        return explicit, _first(
            lambda n: b**n * v + (1 - b) * x * x * geometric(n, r, b) <= goal, explicit
        )

    def exit_bounds(self, log_x: float, v: float, margin: float) -> tuple[float, float]:
        """Theorem D.2 (33, 31), which with cη for η is also the repair of Corollary 3.5.

        In logarithms, since x is often far below float64's range when a burst begins.
        """
        b = self.beta2
        log_growth = 2 * math.log1p(margin)
        goal = self.v(2 + margin)
        log_push = math.log(1 - b) + 2 * log_x - math.log(math.exp(log_growth) - b)
        explicit = 1 + math.floor(np.logaddexp(0, math.log(goal) - log_push) / log_growth)

        def has_left(n: int) -> bool:
            pushed = math.exp(min(log_push + n * log_growth, 700)) - math.exp(log_push) * b**n
            return b**n * v + pushed > goal

        return explicit, _first(has_left, explicit)

    def survival(self, w: Any) -> tuple[Any, Any]:
        """The slopes that a step at w leaves misaligned (89)."""
        return (w - 2) / (self.beta1 * (w - 1)), (w - 1) / (self.beta1 * w)

    def four_cycle(self) -> dict[str, float]:
        """The first point of the symmetric four-cycle at ε = 0, in region (9) (65–73)."""
        from scipy.optimize import brentq

        b1 = self.beta1
        b2 = self.beta2

        def parts(s: float) -> tuple[float, float, float, float]:
            return (
                (1 - b1 * s) / (1 - s),
                (b1 + s) / (1 + s),
                math.sqrt((1 + b2 * s * s) / (1 + b2)),
                math.sqrt((s * s + b2) / (1 + b2)),
            )

        def mismatch(s: float) -> float:
            f, g, a, b = parts(s)
            return f * b - g * a

        s = brentq(mismatch, 1e-9, 1 - 1e-9, xtol=1e-15)
        k = (1 - b1) / (1 + b1 * b1)
        f, _, a, b = parts(s)
        x = self.eta * k * f / a
        return {"x": x, "m": -k * x * (b1 + s), "v": (x * b) ** 2}


def _first(holds: Callable[[int], bool], most: int) -> int:
    """The first n ≥ 1 at which a condition holds, given that from then on it does."""
    low = 0
    high = max(most, 1)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high
