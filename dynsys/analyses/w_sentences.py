"""What a summary says of w along a run. It speaks only of the steps that were measured."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from dynsys.analyses.datasets import number, plural, power_of_ten, state_names
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.frozen.frozen_map import core
from dynsys.engine.frozen.step_maps import changes_with_t, why_no_w
from dynsys.engine.runs.bursts import Bursts, bursts_of
from dynsys.engine.runs.run import Run
from dynsys.engine.runs.sharpness import sharpness

SETTLED = 1e-3  # w has settled on the edge if it stays this near to 2
LONGEST_CYCLE, REPEATS = 64, 4
SAME = 1e-7


def note_missing_w(result: xr.Dataset, run: Run, every: int | None) -> xr.Dataset:
    """Record why some steps at which S was measured have no w."""
    found, system = sharpness(run, every), run.system
    missing = int((np.isnan(found.w) & ~np.isnan(found.top)).sum())
    reason = why_no_w(system) or ("maps" in run.derived and run.derived["maps"].reason)
    if reason:
        result.attrs["missing_w"] = f"There is no w: {reason}."
    elif missing:
        causes = []
        if core(system).guard is not None:
            causes.append("a clip or a switch acts")
        if changes_with_t(system):
            causes.append("the step's own frozen map has no threshold")
        result.attrs["missing_w"] = (
            f"At {plural(missing, 'step')} there is no w, since {' or '.join(causes)} there."
        )
    return result


def describe_w(run: xr.Dataset, is_chaotic: bool) -> Iterator[str]:
    w, t, every = run["w"].values, run["t"].values, int(run["every"])
    bursts, known = bursts_of(w), ~np.isnan(w)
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
        return
    if is_chaotic and t[0] + np.fmax(bursts.starts[0], bursts.ends[0]) > run["trusted_step"]:
        yield (
            f"No burst is complete by step {int(run['trusted_step'])}, "
            "so the first one is not known."
        )
    else:
        yield _first_burst(run, bursts, is_chaotic)
    if len(bursts.starts) == 1:
        return
    if bursts.peaks[1:].max() > 1.01 * bursts.peaks[0]:
        yield f"The highest burst reaches {number(bursts.peaks.max(), 3 if is_chaotic else 6)}."
    far = np.flatnonzero(known & ~(abs(w - EDGE) < SETTLED))
    calm = far[-1] + 1 if len(far) else 1
    if known[calm:].sum() > max(20, known.sum() / 10):
        yield f"Then w settles on the edge: from step {t[calm]} on it is within {SETTLED} of 2."
    elif every == 1 and (period := _period(w)):
        cycle = w[-period:]
        yield (
            f"w ends on a cycle of period {period}, from {number(cycle.min())} to "
            f"{number(cycle.max())} with the mean {number(cycle.mean())}."
        )
    elif known[len(w) // 2 :].any():
        yield _statistics(w, len(bursts.starts), is_chaotic)


def _first_burst(run: xr.Dataset, bursts: Bursts, is_chaotic: bool) -> str:
    start, end, peak = bursts.starts[0], bursts.ends[0], bursts.peaks[0]
    t, is_exact = run["t"].values, int(run["every"]) == 1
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


def _period(w: np.ndarray) -> int | None:
    for period in range(2, min(LONGEST_CYCLE, len(w) // (2 * REPEATS)) + 1):
        laps = w[-REPEATS * period :].reshape(REPEATS, period)
        if np.ptp(laps[-1]) > SETTLED and np.allclose(laps, laps[-1], rtol=SAME, atol=0):
            return period
    return None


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
