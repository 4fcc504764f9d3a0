"""How large a parameter may be for the mean, the mean square and almost every run to be stable."""

import functools
from collections.abc import Callable

import numpy as np

from dynsys.progress import stage
from dynsys.searches.noise.loop import Loop
from dynsys.searches.noise.moments import gain
from dynsys.searches.noise.products import EXACT, GRID, METHODS, Estimate, exponent, method_for
from dynsys.searches.noise.ranges import NO_HINTS, Crossing, Scan, Span, middles, scan

Family = Callable[[float], Loop]
LARGEST_QUICK = 12  # states for which a scan takes many samples
# Rounding moves a multiplier that is near 1 and near another far more often outward than inward.
SURELY_INSIDE = 1e-13
SURELY_OUTSIDE = 1e-9
UNSTABLE = Estimate(1.0)
KNOWN_STABLE = Estimate(-1e-300)


def _near_zero(margin: float) -> Estimate:
    return Estimate(margin, SURELY_INSIDE if margin < 0 else SURELY_OUTSIDE)


def mean_margin(loop: Loop) -> Estimate:
    return _near_zero(float(np.log(max(loop.radius, 1e-300))))


def mean_square_margin(loop: Loop) -> Estimate:
    growth, error = of_mean = mean_margin(loop)
    if growth >= -error:
        return UNSTABLE if growth > error else of_mean
    found = gain(loop, 1e-13 if loop.size <= LARGEST_QUICK else 1e-9)
    return Estimate((found - 1) / (found + 1))


class Limits:
    """The three scans of a family of loops. `hints` are values at which to try the mean square."""

    def __init__(self, family: Family, span: Span, hints: np.ndarray = NO_HINTS) -> None:
        self.family = family
        self.span = span
        self.hints = hints
        self.probes = [self.loop(value) for value in span.probes]
        self.are_alike = not any(loop.rows.vary for loop in self.probes)
        self.is_quick = all(
            loop.size <= LARGEST_QUICK and (loop.is_affine or loop.rows.batch_count < 500)
            for loop in self.probes
        )
        self.count = 48 if self.is_quick else 16

    def loop(self, value: float) -> Loop:
        return self.family(value).moving

    @functools.cached_property
    @stage("limit of the mean")
    def mean(self) -> Scan:
        """Of log ρ(Ā)."""

        def margin(value: float) -> Estimate:
            return mean_margin(self.loop(value))

        return scan(margin, self.span, self.count, hints=self.hints, follows_turns=self.is_quick)

    @functools.cached_property
    @stage("limit of the mean square")
    def mean_square(self) -> Scan:
        """Of (gain − 1)/(gain + 1)."""
        mean = self.mean
        if self.are_alike:
            return mean._replace(samples={})

        def margin(value: float) -> Estimate:
            if self.is_quick or mean.covers(value):
                return mean_square_margin(self.loop(value))
            return UNSTABLE

        hints = np.append(self.hints, middles(mean.ranges))
        tolerance = 1e-14 if self.is_quick else 1e-10
        return scan(margin, self.span, self.count, tolerance, hints, self.is_quick)

    @functools.cached_property
    def method(self) -> str:
        """That of the Lyapunov exponent."""
        return max(map(method_for, self.probes), key=METHODS.index)

    @functools.cached_property
    @stage("almost-sure limit")
    def almost_sure(self) -> Scan:
        """Of the Lyapunov exponent. Raises NotApplicable where there is no sound way to it."""
        if self.are_alike:
            return _without_brackets(self.mean)
        if self.method != EXACT:
            return _estimated(self.loop, self.span, self.mean_square, self.method)

        def margin(value: float) -> Estimate:
            return _near_zero(exponent(self.loop(value)).value)

        count = 160 if self.is_quick else 32
        hints = middles(self.mean_square.ranges)
        return _without_brackets(scan(margin, self.span, count, hints=hints, follows_turns=True))


def _without_brackets(found: Scan) -> Scan:
    return found._replace(
        crossings=[Crossing(value, value, value) for value, *_ in found.crossings]
    )


def _estimated(loop: Family, span: Span, squares: Scan, method: str) -> Scan:
    def margin(value: float, is_fine: bool = False) -> Estimate:
        """Where the mean square decays, so does almost every run."""
        return KNOWN_STABLE if squares.covers(value) else exponent(loop(value), is_fine)

    # Just inside each range of the mean square, so that no bracket need reach further.
    inside = np.array([[low * (1 + 1e-9), high * (1 - 1e-9)] for low, high in squares.ranges])
    count, tolerance = (32, 1e-4) if method == GRID else (12, 1e-2)
    rough = scan(margin, span, count, tolerance, inside.ravel())
    crossings = [_narrowed(margin, crossing) for crossing in rough.crossings]
    moved = {old.value: new.value for old, new in zip(rough.crossings, crossings)}
    # Nothing is claimed of the lowest values, if their exponents are too near 0 to have a sign.
    is_sure = {value: abs(found.value) > found.error for value, found in rough.samples.items()}
    is_known = any(low == span.low for low, _ in squares.ranges) or is_sure[min(is_sure)]
    if not is_known:
        moved[span.low] = next(filter(is_sure.get, is_sure), span.low)
    ranges = [(moved.get(low, low), moved.get(high, high)) for low, high in rough.ranges]
    samples = {value: found for value, found in rough.samples.items() if found != KNOWN_STABLE}
    return Scan(ranges, crossings, samples)


def _narrowed(margin: Callable[[float, bool], Estimate], rough: Crossing) -> Crossing:
    """One step of Newton's method on the fine margin, then a value that is sure on each side."""
    root, low, high = rough
    ahead = root + min(0.05 * abs(root), high - root)
    slope = (margin(ahead, False).value - margin(root, False).value) / (ahead - root or 1)
    found = margin(root, True)
    if not (np.isfinite(slope) and slope):
        return rough
    root = float(np.clip(root - found.value / slope, low, high))
    reach = 1.5 * found.error / abs(slope) + abs(root - rough.value) / 4 + 1e-6 * abs(root)

    def sure(end: float) -> float:
        side = np.sign(end - root)
        for value in root + side * reach * np.array([1, 2.5, 6]):
            if side * value >= side * end:
                break
            there, error = margin(value, True)
            if there * side * np.sign(slope) > error:
                return float(value)
        return end

    return Crossing(root, sure(low), sure(high))
