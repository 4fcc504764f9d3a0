"""The worst rate on quadratics: estimated in floats, and then bracketed exactly."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from flint import fmpq

from dynsys.checks.rates.loop import Loop
from dynsys.checks.rates.quadratics import Quadratics, Undecided
from dynsys.engine.arithmetic.matrices import exactly
from dynsys.engine.arithmetic.spectral_radius import spectral_radius
from dynsys.model.errors import NotApplicable

WIDTH = 2.0**-34  # of the bracket, as a share of the rate if that is above 1
SHARE_OF_GAP = 1e-4  # or else this share of its distance from 1, if that is less
SAMPLES = 17  # curvatures for each call of the gradient, and at each zoom
ZOOMS = 6
ROUNDS = 40
LARGEST_RATE = 1e100


class Bracket(NamedTuple):
    """The worst rate is at least `low`, which it reaches at `curvature`, and is below `high`."""

    low: float
    high: float
    curvature: fmpq


class Radii:
    """The rate on one quadratic, in floats. A curvature is given as its share of [μ, L]."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        try:
            self.step = loop.form.step.astype(float)
            self.points = loop.form.points.astype(float)
        except OverflowError:
            raise NotApplicable("the step is too large for float64") from None

    @np.errstate(all="ignore")
    def matrices(self, shares: np.ndarray) -> np.ndarray:
        size, width = self.step.shape
        signals = np.tile(np.eye(width, size), (len(shares), 1, 1))
        for call, point in enumerate(self.points, size):
            signals[:, call] = shares[:, None] * (point @ signals)
        return self.step @ signals

    def __call__(self, shares: np.ndarray) -> np.ndarray:
        matrices = np.nan_to_num(self.matrices(shares), nan=np.inf).clip(-1e150, 1e150)
        return spectral_radius(matrices) ** (1 / self.loop.period)

    def worst(self, around: float | None = None) -> tuple[float, float]:
        """The greatest rate that is seen, near a share if one is given; and its share."""
        count = SAMPLES * len(self.points)
        shares = (1 - np.cos(np.linspace(0, np.pi, count))) / 2
        if around is not None:
            shares = np.linspace(around - 1 / count, around + 1 / count, SAMPLES).clip(0, 1)
        for _ in range(ZOOMS):
            radii = self(shares)
            best = int(radii.argmax())
            end = 0 if radii[0] >= radii[-1] else -1
            if radii[end] >= radii[best] * (1 - 1e-13) and shares[end] in (0, 1):
                return radii[end], shares[end]
            found = radii[best], shares[best]
            low, high = shares[max(best - 1, 0)], shares[min(best + 1, len(shares) - 1)]
            shares = np.linspace(low, high, SAMPLES)
        return found


def bracket(loop: Loop) -> Bracket:
    radii = Radii(loop)
    quadratics = Quadratics(loop)
    guess, share = radii.worst()
    if not guess < LARGEST_RATE ** (1 / loop.period):
        raise NotApplicable(
            f"on a quadratic of the class the state grows {LARGEST_RATE:g} times or more at once"
        )

    def at(share: float) -> Bracket:
        return _at_one(quadratics, loop.mu + _exact(share) * (loop.L - loop.mu), guess)

    found = at(share)
    for attempt in range(ROUNDS):
        with suppress(Undecided):
            worse = quadratics.exception(_exact(found.high))
            if worse is None:
                return found
            near = radii.worst(float((worse - loop.mu) / (loop.L - loop.mu)))[1]
            found = max(_at_one(quadratics, worse, guess), at(near))
        if attempt >= 3:  # floats cannot find the worst curvature, so the bracket must be wider
            found = found._replace(high=found.low + 4 ** (attempt - 2) * (found.high - found.low))
    raise NotApplicable("the worst curvature was not found")


def _exact(value: float) -> fmpq:
    return exactly(value).item()


def _at_one(quadratics: Quadratics, curvature: fmpq, guess: float) -> Bracket:
    """The bracket for one curvature. It has 1 inside only if no float is nearer to the rate."""

    def is_within(radius: float) -> bool:
        return quadratics.is_within(_exact(radius), curvature)

    width = WIDTH * max(guess, 1)
    # A multiple root leaves floats only half their digits, or fewer.
    reach = width / 2
    while is_within(low := max(guess - reach, 0.0)) or not is_within(high := guess + reach):
        reach *= 64
    if low < 1 <= high:
        low, high = (low, 1.0) if is_within(1.0) else (1.0, max(high, 1 + width))
    while high - low > min(1.01 * width, SHARE_OF_GAP * (1 - high) if high <= 1 else np.inf):
        middle = (low + high) / 2
        if middle in (low, high):
            break
        low, high = (low, middle) if is_within(middle) else (middle, high)
    return Bracket(float(low), float(high), curvature)
