"""The best rate that Lyapunov functions prove, over longer and longer windows."""

from collections.abc import Iterator, Sequence

from dynsys.checks.rates.loop import Loop
from dynsys.checks.rates.lyapunov import Lyapunov
from dynsys.searches.rates.program import Attempt, Program

WINDOWS = (1, 3, 6)
MOST_POINTS = 32  # gradients in a program; the solver takes minutes for twice as many
MOST_POINTS_OF_LONGER = 15  # where the window is longer than 1 without being asked to be
MANY_CALLS = 4  # from here on, a function of the state alone is tried first
WELL_SCALED = 1e-3  # a margin, near the rate 1
RESCALINGS = 4
MOST_ATTEMPTS = 30
QUICK_SHARE = 0.1  # of the distance from the quadratic rate to 1
FLAT = 1e-9  # a smaller margin is the solver's noise


def windows_for(calls: int) -> list[int]:
    """Those that are tried by default, for a method that takes this many gradients in a period."""
    windows = [0] if MANY_CALLS <= calls <= MOST_POINTS else []
    for window in WINDOWS:
        if (window + 1) * calls <= (MOST_POINTS if window == 1 else MOST_POINTS_OF_LONGER):
            windows.append(window)
    return windows


def proposals(
    loop: Loop, floor: float, windows: Sequence[int], tolerance: float, is_quick: bool
) -> list[Lyapunov]:
    """Functions that hold in floats, by falling rate. No rate is below `floor`.

    A quick search ends with the first window that has any, and takes its rate only roughly.
    """
    found: list[Lyapunov] = []
    for window in windows:
        if found and (is_quick or found[-1].rate <= floor + tolerance):
            break
        if found and window not in (1, windows[-1]):  # the longest proves all that this could
            continue
        program = Program(loop, window)
        if window <= 1:  # many methods are no slower on the class than on quadratics
            is_large = window and loop.form.calls >= MANY_CALLS
            first = Program(loop, window, is_plain=True) if is_large else program
            if (attempt := first.attempt(floor + tolerance / 2)).function:
                return [*found, attempt.function]
        top = found[-1].rate - tolerance if found else 1 - tolerance / 10
        program, attempt = well_scaled(program, top, not found)
        if attempt.function:
            rough = QUICK_SHARE * (1 - floor)
            found += descent(program, attempt, floor, rough if is_quick else tolerance)
    return found


def well_scaled(program: Program, rate: float, may_rescale: bool) -> tuple[Program, Attempt]:
    """An attempt at a rate, in coordinates in which its margin is clear of the solver's noise."""
    attempt = program.attempt(rate)
    for _ in range(RESCALINGS if may_rescale else 0):
        if not -FLAT * 100 < attempt.margin < WELL_SCALED:
            break
        rescaled = program.balanced(attempt)
        again = rescaled.attempt(rate)
        if attempt.function and not again.function:
            break
        program, attempt = rescaled, again
    return program, attempt


def descent(program: Program, last: Attempt, low: float, tolerance: float) -> Iterator[Lyapunov]:
    """From an attempt that holds, by Newton's method on the margin, inside a bracket."""
    assert last.function
    yield last.function
    high = last.rate
    floor = low
    for _ in range(MOST_ATTEMPTS):
        if high - low <= tolerance:
            return
        rate = (low + high) / 2
        if abs(last.margin) > FLAT and last.slope > 0:
            root = last.rate - last.margin / last.slope
            if root <= low == floor:
                rate = floor + tolerance / 2
            elif abs(high - root) < 0.7 * tolerance:
                return
            elif low < root < high:
                rate = root + 0.3 * tolerance
        last = program.attempt(rate)
        if last.function:
            high = rate
            yield last.function
        else:
            low = rate
