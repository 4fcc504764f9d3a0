"""Comparing a run with its twin: where the two part, and whether that decides anything."""

from dataclasses import dataclass

import numpy as np

from dynsys.engine.arithmetic.wide_arrays import LOG10_BLOCK, columns
from dynsys.engine.resources import slices
from dynsys.engine.runs.traced_run import TracedRun
from dynsys.engine.runs.twins import NOISE
from dynsys.engine.tracing.circles import Space
from dynsys.engine.tracing.tracer import traced_rule

CLOSE, APART = 1e-8, 1e-4  # relative gaps; the run's own error is hundreds of times less
SMALLEST_SCALE = 1e-7  # an entry is judged on at least this share of the whole state's size
EARLY = 0.25  # a run that parts within this share of its steps is chaotic
LAP = 60  # steps: a cycle of period up to 6, or of 10, 12 and so on, repeats after these
WIDER = 10
LOST, SUNK = NOISE / 8, 8  # a move this small, relative to the state, has hardly a digit


@dataclass(frozen=True)
class Fate:
    """What runs do in their second half. Arrays are by run, then by position."""

    low: np.ndarray
    high: np.ndarray
    has_sunk: np.ndarray  # by run: whether SUNK moves in a row were LOST
    repeat: np.ndarray  # by run: the move over its last LAP steps, over its size


@np.errstate(over="ignore")
def held(run: Fate, twin: Fate) -> np.ndarray:
    """Whether each run sank into its rounding, while its twin went on moving."""
    size = np.maximum(abs(twin.low), abs(twin.high)).max(axis=-1)
    is_lively = (twin.high - twin.low).max(axis=-1) > CLOSE * size
    return (run.has_sunk & is_lively) | ((run.repeat == 0) & ~(twin.repeat < APART))


@np.errstate(over="ignore")
def ends_elsewhere(run: Fate, twin: Fate) -> np.ndarray:
    """Whether the two cover places that do not overlap, or that differ much in size."""
    widths = np.array([(fate.high - fate.low).max(axis=-1) for fate in (run, twin)])
    size = np.maximum(abs(run.low), abs(run.high)).max(axis=-1)
    gap = np.maximum(run.low - twin.high, twin.low - run.high).max(axis=-1)
    is_alike = widths.max(axis=0) <= WIDER * widths.min(axis=0) + APART * size
    return ~(is_alike & (gap <= widths.max(axis=0) / WIDER + APART * size))


@np.errstate(over="ignore")
def fate_of(run: TracedRun, space: Space) -> Fate:
    x = run.states[run.last // 2 : run.last + 1, : run.system.positions]
    values, blocks = x.aligned()
    plain = x.floats()
    low = plain.min(axis=0)
    high = plain.max(axis=0)
    if run.digits is not None:  # a record has too few digits to show its small moves
        return Fate(low, high, np.array(False), (high - low).max() / (abs(high).max() or 1))
    with np.errstate(all="ignore"):
        size = abs(values).max(axis=1)
        moves = abs(space.shortest(np.diff(values, axis=0))).max(axis=1)
        lost = np.cumsum((moves <= float(LOST) * size[1:]) & (np.diff(blocks) == 0))
        same_block = blocks[:-1] == blocks[-1]
        back = abs(space.shortest(values[:-1] - values[-1])).max(axis=1)[same_block][-(LAP**2) :]
        repeat = back.min(initial=np.inf) / (size[-1] or 1)
    return Fate(low, high, (lost[SUNK:] - lost[:-SUNK] == SUNK).any(), repeat)


def is_flatter(run: TracedRun, twin: TracedRun) -> bool:
    """Whether rounding has put the run on a line or a plane, as on x = y, that its twin leaves."""

    def thinnest(one: TracedRun) -> float:
        rows = np.linspace(one.last // 2, one.last, 200).astype(int)
        x = one.states[rows, : one.system.positions].floats()
        sizes = np.linalg.svd((x - x.mean(axis=0)) / (abs(x).max() or 1), compute_uv=False)
        return sizes[-1] / (sizes[0] or 1)

    return run.system.positions < 100 and thinnest(run) < CLOSE * thinnest(twin)


def agreement(run: TracedRun, twin: TracedRun, space: Space) -> tuple[int, int]:
    """The last rows up to which the two are CLOSE, and not yet APART, relative to their size."""
    last = min(run.last, twin.last)
    close = None
    reach = np.zeros(run.system.positions)
    for part in slices(last + 1, 8 * run.system.positions):
        gaps, reach = _gaps(run, twin, space, part, reach)
        if close is None and (gaps > CLOSE).any():
            close = part.start + int((gaps > CLOSE).argmax()) - 1
        if (gaps > APART).any():
            return max(close or 0, 0), max(part.start + int((gaps > APART).argmax()) - 1, 0)
    return last if close is None else max(close, 0), last


def _gaps(
    run: TracedRun, twin: TracedRun, space: Space, part: slice, reach: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The relative gap at each row; and how large each position has been so far."""
    count = run.system.positions
    rows = slice(max(part.start - 1, 0), part.stop)
    both, blocks = columns(one.states[rows, :count] for one in (run, twin)).aligned()
    ours = both[:, :count]
    theirs = both[:, count:]
    reaches = np.maximum.accumulate(abs(run.states[rows, :count].floats()))
    reaches = np.maximum(reaches, reach)
    with np.errstate(all="ignore"):
        size = np.maximum(abs(ours).max(axis=1), space.lengths.max())
        # One step alone can pass near 0 by chance.
        size[1:] = np.fmax(size[1:], size[:-1] * 10 ** (-LOG10_BLOCK * np.diff(blocks)))
        own = np.clip(reaches, SMALLEST_SCALE * size[:, None], size[:, None])
        scale = np.where(blocks[:, None] == 0, own, size[:, None])
        gaps = np.nan_to_num(abs(space.shortest(ours - theirs)) / scale).max(axis=1)
    gaps = np.maximum(gaps, _gaps_in_p(run, twin, rows))
    return gaps[part.start - rows.start :], reaches[-1]


def _gaps_in_p(run: TracedRun, twin: TracedRun, rows: slice) -> np.ndarray:
    if run.p is None or twin.p is None:
        return np.zeros(1)
    marking = traced_rule(run.system).marking
    if marking and marking.is_abrupt:  # such as |g|, which loses its digits whenever g passes 0
        return np.zeros(1)
    ours = run.p[rows]
    theirs = twin.p[rows]
    with np.errstate(all="ignore"):
        ratio = theirs.mantissa / ours.mantissa
        moved = theirs.blocks != ours.blocks
        ratio[moved] *= 10 ** (
            LOG10_BLOCK * (theirs.blocks[moved] - ours.blocks[moved]).astype(float)
        )
        return np.nan_to_num(abs(ratio - 1)).max(axis=1)


def stay_together(run: TracedRun, twin: TracedRun, space: Space) -> bool:
    """Whether the gap stays small beside the sizes that the run has had, as it does at rest."""
    if run.last != twin.last:
        return False
    count = run.system.positions
    reach = 0.0
    for part in slices(run.last + 1, 8 * count):
        ours, theirs = (one.states[part, :count].floats() for one in (run, twin))
        reaches = np.maximum(np.maximum.accumulate(abs(ours)), reach)
        scale = np.maximum(reaches, SMALLEST_SCALE * reaches.max(axis=1, keepdims=True))
        if (abs(space.shortest(ours - theirs)) > CLOSE * scale).any():
            return False
        if (_gaps_in_p(run, twin, part) > APART).any():
            return False
        reach = reaches[-1]
    return True
