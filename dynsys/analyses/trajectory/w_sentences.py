"""What a summary says of w along a run. It speaks only of the steps that were measured."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from dynsys.toolkit import (
    EDGE,
    Bursts,
    bursts_of,
    number,
    plural,
    power_of_ten,
    share,
    side_of_edge,
    state_names,
)

SETTLED = 1e-3  # w has settled on the edge if it stays this near to 2
LONGEST_CYCLE = 64
REPEATS = 4
SAME = 1e-7


def describe_w(run: xr.Dataset, is_chaotic: bool) -> Iterator[str]:
    w = run["w"].values
    t = run["t"].values
    every = int(run["every"])
    bursts = bursts_of(w)
    known = ~np.isnan(w)
    if every > 1:
        yield (
            f"w was measured at {plural(known.sum(), 'step')}, {every:,} apart; "
            "nothing is known of those between."
        )
    if not len(bursts.starts):
        where = (
            "At the steps at which it is known, w is not above"
            if known.sum() < len(w) - 1
            else "w never passes"
        )
        yield f"{where} the edge at 2; its greatest value is {number(np.nanmax(w))}."
        yield from _noisy_level(run)
        return
    if is_chaotic and t[0] + np.fmax(bursts.starts[0], bursts.ends[0]) > run["trusted_step"]:
        yield (
            f"No burst is complete by step {int(run['trusted_step'])}, "
            "so the first one is not known."
        )
    else:
        yield _first_burst(run, bursts, is_chaotic)
    if "noise" in run.attrs:
        if len(bursts.starts) > 1:
            yield (
                f"It is above the edge {len(bursts.starts):,} times, and reaches "
                f"{number(bursts.peaks.max(), 3)}."
            )
        yield from _noisy_level(run)
        return
    if len(bursts.starts) == 1:
        return
    if bursts.peaks[1:].max() > 1.01 * bursts.peaks[0]:
        yield f"The highest burst reaches {number(bursts.peaks.max(), 3 if is_chaotic else 6)}."
    if calm := _settles_from(w):
        yield f"Then w settles on the edge: from step {t[calm]} on it is within {SETTLED} of 2."
    elif every == 1 and (period := period_of(w)) and np.ptp(w[-period:]) > SETTLED:
        cycle = w[-period:]
        yield (
            f"w ends on a cycle of period {period}, from {number(cycle.min())} to "
            f"{number(cycle.max())} with the mean {number(cycle.mean())}."
        )
    elif known[len(w) // 2 :].any():
        yield _statistics(w, len(bursts.starts), is_chaotic)


def _noisy_level(run: xr.Dataset) -> Iterator[str]:
    late = run["w"][run.sizes["t"] // 2 :].dropna("t").values
    if "noise" in run.attrs and len(late) > 1 and np.isfinite(late).all() and np.ptp(late):
        yield (
            f"Over the second half of the run w has the mean {number(late.mean(), 4)} and the "
            f"spread {number(late.std(), 2)}, and is above the edge at "
            f"{share((side_of_edge(late) > 0).sum(), len(late))} of the steps that have one."
        )


def w_in_brief(run: xr.Dataset, is_chaotic: bool) -> str:
    """One sentence, for a reader who has not met w."""
    w = run["w"].values
    t = run["t"].values
    starts, ends, _ = bursts_of(w)
    is_known = not np.isnan(w[1:]).any()
    subject = "The sharpness" if is_known else "At the steps at which it is known, the sharpness"
    if not len(starts):
        if not (side_of_edge(w) < 0).any():
            return f"{subject} sits on the edge of stability."
        nearest = share(np.nanmax(w), EDGE)
        reach = f", and reaches {nearest} of that level" if 0 < np.nanmax(w) <= EDGE else ""
        return f"{subject} never passes the edge of stability{reach}."
    if not (side_of_edge(w) < 0).any():
        return f"{subject} is never below the edge of stability."
    if len(starts) > 1 and _settles_from(w):
        return f"{subject} passes the edge of stability, and in the end settles on it."

    is_trusted = not is_chaotic or t[starts[0]] <= run["trusted_step"]
    first = f"at step {t[starts[0]]:,}" if is_known and is_trusted else ""
    if len(starts) > 1:
        count = f"{len(starts):,} times in this run" + (f", first {first}" if first else "")
        manner = "in bursts or by its noise" if "noise" in run.attrs else "in bursts"
        return f"{subject} passes the edge of stability and falls back, {manner}: {count}."
    after = "has not fallen back" if np.isnan(ends[0]) else "falls back below it"
    return f"{subject} passes the edge of stability once{first and f', {first}'}, and {after}."


def period_of(values: np.ndarray) -> int | None:
    """The least number of steps after which the last rows repeat, if that is short."""
    for period in range(1, min(LONGEST_CYCLE, len(values) // (2 * REPEATS)) + 1):
        laps = values[-REPEATS * period :].reshape(REPEATS, -1)
        if np.isfinite(laps).all() and np.allclose(
            laps, laps[-1], rtol=0, atol=SAME * abs(laps).max()
        ):
            return period
    return None


def _settles_from(w: np.ndarray) -> int | None:
    """The row from which w stays on the edge, if that is for long."""
    known = ~np.isnan(w)
    far = np.flatnonzero(known & ~(abs(w - EDGE) < SETTLED))
    calm = far[-1] + 1 if len(far) else 1
    return int(calm) if known[calm:].sum() > max(20, known.sum() / 10) else None


def _first_burst(run: xr.Dataset, bursts: Bursts, is_chaotic: bool) -> str:
    start = bursts.starts[0]
    end = bursts.ends[0]
    peak = bursts.peaks[0]
    t = run["t"].values
    is_exact = int(run["every"]) == 1
    at = "at step" if is_exact else "by step"
    if np.isnan(run["w"].values[:start]).all():
        sentence = f"w is above the edge at 2 from the first step at which it is known, {t[start]}"
    else:
        sentence = f"w rises through 2 {at} {t[start]}"
        names = state_names(run)
        size = run.get(f"log10_abs_{names[0].removeprefix('state_')}") if names else None
        if size is not None and size.ndim == 1 and t[start] <= run["trusted_step"]:
            sentence += f", where |{names[0]}| = {power_of_ten(size[start].item())}"
    if np.isnan(end):
        reached = number(peak, 3 if is_chaotic else 6)
        return f"{sentence}, and has reached {reached} without falling back."
    peaks = "peaks at" if is_exact else "reaches"
    return f"{sentence}, {peaks} {number(peak)} and falls back {at} {t[int(end)]}."


def _statistics(w: np.ndarray, count: int, is_chaotic: bool) -> str:
    late = w[len(w) // 2 :]
    late = late[~np.isnan(late)]
    bursts = (
        f"This sample has {count:,} bursts." if is_chaotic else f"There are {count:,} such bursts."
    )
    low, middle, high = np.quantile(late, [0.49, 0.5, 0.51])
    if high - low > 0.05 * abs(middle):  # w jumps across its median, so one more step would move it
        return (
            f"{bursts} Over the second half of the run the mean of w is {number(late.mean(), 3)}."
        )
    return (
        f"{bursts} Over the second half of the run the median of w is {number(middle, 4)}, so "
        f"S/S* = {middle / EDGE:.3f}."
    )
