"""The values of a parameter at which a margin is negative, found by a scan from the low end."""

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from dynsys.searches.noise.products import Estimate

Margin = Callable[[float], Estimate]  # negative where stable; its sign counts beyond its error
# The first samples are these many octaves to either side of the scale.
OCTAVES = np.array([1, 2, 3, 4, 6, 8, 11, 14, 18, 23, 30, 40, 60])
STRIDE = 2.0**20
MOST_STRIDES = 9  # beyond those
MOST_TURNS = 12  # of the margin towards 0, that are looked into
NO_HINTS = np.zeros(0)


class Span(NamedTuple):
    """The values that are scanned, without the ends."""

    low: float
    high: float
    usual: float  # the system's own

    @property
    def probes(self) -> tuple[float, float]:
        """The usual value, which may be special as a momentum of 0 is, and one that is not."""
        return self.usual, self.low + 0.371 * (
            min(self.usual, self.high) - self.low or min(self.high - self.low, 1)
        )

    def ladder(self) -> np.ndarray:
        """Values of every size, densest around the usual one."""
        factors = 2.0 ** np.concatenate([-OCTAVES, [0], OCTAVES])
        if np.isfinite(self.high):
            return np.append(self.low + (self.high - self.low) / (1 + factors), self.usual)
        return self.low + (self.usual - self.low or 1) * factors


class Crossing(NamedTuple):
    """Where stability changes, between two values at which it is known."""

    value: float
    low: float
    high: float


class Scan(NamedTuple):
    ranges: list[tuple[float, float]]  # where it is stable, in order
    crossings: list[Crossing]
    samples: dict[float, Estimate]

    def limit(self, span: Span) -> float:
        """Where the first range ends; the span's low end if there is none."""
        return self.ranges[0][1] if self.ranges else span.low

    def covers(self, value: float) -> bool:
        return any(low < value < high for low, high in self.ranges)


def middles(ranges: Iterable[tuple[float, float]]) -> np.ndarray:
    """A value inside each."""
    return np.array([(low + high) / 2 if high < np.inf else 2 * low + 1 for low, high in ranges])


def scan(
    margin: Margin,
    span: Span,
    count: int,
    tolerance: float = 1e-14,
    hints: np.ndarray = NO_HINTS,
    follows_turns: bool = False,
) -> Scan:
    """Sample at every size, and then at `count` even steps up to twice the last crossing.

    With `follows_turns`, it also goes to the tip of each turn of the margin towards 0, where a
    range that is narrower than a step may hide.
    """
    scanner = _Scanner(margin, span, tolerance)
    scanner.sample(np.append(span.ladder(), hints))
    scanner.reach_further()
    last = max((crossing.value for crossing in scanner.crossings()), default=span.usual)
    reach = min(span.low + 2.03 * (last - span.low or 1), span.high)
    scanner.sample(np.linspace(span.low, reach, count + 1))
    if follows_turns:
        scanner.follow_turns()
    crossings = scanner.crossings()
    ends = [crossing.value for crossing in crossings]
    decided = scanner.decided()
    if decided and decided[0][1] < 0:
        ends.insert(0, span.low)
    ranges = list(zip(ends[::2], [*ends[1::2], span.high]))
    return Scan(ranges, crossings, dict(sorted((scanner.tried | scanner.samples).items())))


class _Scanner:
    def __init__(self, margin: Margin, span: Span, tolerance: float) -> None:
        self.margin = margin
        self.span = span
        self.tolerance = tolerance
        self.samples: dict[float, Estimate] = {}
        self.tried: dict[float, Estimate] = {}  # also on the way to a root or a tip
        self.roots: list[float] = []

    def at(self, value: float) -> float:
        if value not in self.tried:
            self.tried[value] = self.margin(value)
        return float(np.clip(np.nan_to_num(self.tried[value].value, nan=1), -1e3, 1e3))

    def sample(self, values: np.ndarray) -> None:
        for value in values.tolist():
            if self.span.low < value < self.span.high:
                self.at(value)
                self.samples[value] = self.tried[value]

    def reach_further(self) -> None:
        """Beyond the ladder, for a parameter whose usual value is far from its natural size."""
        top = max(self.samples)
        bottom = min(self.samples)
        for _ in range(MOST_STRIDES):
            if top in self.samples and not self._is_unstable(top):
                top *= STRIDE
            if bottom in self.samples and self._is_unstable(bottom):
                bottom /= STRIDE
            self.sample(np.array([top, bottom]))

    def _is_unstable(self, value: float) -> bool:
        margin, error = self.samples[value]
        return margin > error

    def decided(self) -> list[tuple[float, float]]:
        """The samples whose sign is known, in order."""
        found = sorted(self.samples.items())
        return [(value, margin) for value, (margin, error) in found if abs(margin) > error]

    def crossings(self) -> list[Crossing]:
        pairs = itertools.pairwise(self.decided())
        return [self._between(a, b) for (a, left), (b, right) in pairs if (left < 0) != (right < 0)]

    def _between(self, low: float, high: float) -> Crossing:
        from scipy.optimize import brentq

        root = next((root for root in self.roots if low <= root <= high), None)
        if root is None:
            a = low
            b = high
            while 0 < 4 * a < b:  # Brent's method is slow across many octaves
                middle = float(np.sqrt(a * b))
                a, b = (middle, b) if (self.at(middle) < 0) == (self.at(a) < 0) else (a, middle)
            root = float(brentq(self.at, a, b, xtol=1e-300, rtol=self.tolerance, disp=False))
            self.roots.append(root)
        return Crossing(root, low, high)

    def follow_turns(self) -> None:
        from scipy.optimize import minimize_scalar

        decided = self.decided()
        turns = [
            (abs(middle), a, b, np.sign(middle))
            for (a, left), (_, middle), (b, right) in zip(decided, decided[1:], decided[2:])
            if left * middle > 0 < right * middle
            and abs(middle) < (1 - 1e-9) * min(abs(left), abs(right))
        ]
        for _, a, b, sign in sorted(turns)[:MOST_TURNS]:
            tip = minimize_scalar(
                lambda value, sign=sign: sign * self.at(value),
                bounds=(a, b),
                options={"xatol": 1e-7 * (b - a), "maxiter": 30},
            )
            self.sample(np.array([tip.x]))
