"""Interval branch and prune, which accounts for every periodic point in a region."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dynsys.checks.cycles import Proof
from dynsys.engine.arithmetic import intervals
from dynsys.engine.arithmetic.intervals import SMOOTH, Graded, graded
from dynsys.engine.arithmetic.operations import ELEMENTARY
from dynsys.engine.tracing.trace import Trace
from dynsys.progress import Budget, watched

BATCH = 20_000
BATCH_WORK = 1e7  # bounds a batch's memory, and the time between two steps of the bar
MOST_BOXES = 1_000_000
WORK = 4e8  # in operations on intervals
THROUGH_BALLS = 250  # what an elementary function costs, in the same
INFLATION = 0.6  # half-width of the tested box over the width, so that a root on a face is inside
SMALLEST = 1e-11  # boxes below this share of the whole are left undecided


@dataclass(frozen=True)
class Remainder:
    """Arrays of (box, entry, low or high). Every other periodic point in the region is known."""

    missed: np.ndarray  # each holds exactly one that is not
    undecided: np.ndarray
    examined: int

    @property
    def boxes(self) -> np.ndarray:
        return np.concatenate([self.missed, self.undecided])


def default_budget(traced: Trace, period: int) -> int:
    """How many boxes to examine, which is fewer for a large rule or a long period."""
    return max(1, min(MOST_BOXES, int(WORK / _cost(traced, period))))


def _cost(traced: Trace, period: int) -> float:
    """Of one box."""
    program = traced.linearised
    names = [name for name, _, _ in program.code[program.setup :]]
    step = sum(THROUGH_BALLS if name in ELEMENTARY else 1 for name in names)
    return period * (step + traced.size**3) + traced.size**3


def remainder(
    traced: Trace, region: np.ndarray, period: int, known: Sequence[Proof], budget: int
) -> Remainder:
    """Split `region` until each part is decided, or `budget` boxes have been examined.

    `known` are proofs of cycles whose period divides `period`.
    """
    with watched(Budget("boxes", budget)) as examined:
        return _remainder(traced, region, period, known, examined)


def _remainder(
    traced: Trace, region: np.ndarray, period: int, known: Sequence[Proof], examined: Budget
) -> Remainder:
    batch = max(1, min(BATCH, int(BATCH_WORK / _cost(traced, period))))
    nodes = [node for proof in known for node in proof.enclosures or []]
    ends = np.array([[(z.lower(), z.upper()) for z in node] for node in nodes], float)
    points = intervals.widened(*np.moveaxis(ends.reshape(-1, *region.shape), -1, 0))
    whole = intervals.widened(*region.T)[:, None]
    waiting = whole
    missed = [whole[:, :0]]
    undecided = []
    while waiting.shape[1] and not examined.is_spent:
        boxes, waiting = np.split(
            waiting, [min(batch, int(examined.limit - examined.spent))], axis=1
        )
        examined.spend(boxes.shape[1])
        with np.errstate(all="ignore"):
            boxes = boxes[:, ~_disjoint(_iterate(traced, boxes, period)[0], boxes)]
            tested, image, smooth = _krawczyk(traced, boxes, period)
        is_empty = smooth & _disjoint(image, boxes)
        is_single = smooth & ~is_empty & _inside(image, tested)
        is_known = is_single.copy()
        is_known[is_single] = [
            _inside(points, box[:, None]).any() for box in tested[:, is_single].swapaxes(0, 1)
        ]
        # A point that may lie outside the region is not yet missed: its box is split further.
        is_missed = is_single & ~is_known & _inside(image, whole)
        missed.append(image[:, is_missed])
        boxes = boxes[:, ~(is_empty | is_known | is_missed)]
        widths = (boxes[1] - boxes[0]) / (region[:, 1] - region[:, 0])
        tiny = widths.max(axis=1) < SMALLEST
        undecided.append(boxes[:, tiny])
        halves = _halves(boxes[:, ~tiny], widths[~tiny].argmax(axis=1))
        waiting = np.concatenate([waiting, *halves], axis=1)
    found, left = (
        np.moveaxis(np.concatenate(part, axis=1), 0, -1) for part in (missed, [*undecided, waiting])
    )
    return Remainder(found, left, int(examined.spent))


def _halves(boxes: np.ndarray, axis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = np.arange(len(axis))
    lower = boxes.copy()
    upper = boxes.copy()
    lower[1, rows, axis] = upper[0, rows, axis] = boxes[:, rows, axis].mean(axis=0)
    return lower, upper


def _disjoint(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return ((a[0] > b[1]) | (a[1] < b[0])).any(axis=1)


def _inside(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return ((a[0] > b[0]) & (a[1] < b[1])).all(axis=1)


def _krawczyk(traced: Trace, boxes: np.ndarray, period: int) -> tuple[np.ndarray, ...]:
    """Larger boxes; balls that hold every periodic point of each; and where that is valid."""
    middle = boxes.mean(axis=0)
    reach = INFLATION * (boxes[1] - boxes[0])
    centre = np.array([middle, middle])
    tested = intervals.widened(middle - reach, middle + reach)
    _, product, smooth = _iterate(traced, tested, period)
    unit = np.array([np.eye(boxes.shape[2])] * 2)[:, None]
    slope = intervals.subtract(product, unit)
    smooth &= np.isfinite(slope).all(axis=(0, 2, 3))
    inverse = np.array([np.linalg.pinv(np.where(smooth[:, None, None], slope.mean(axis=0), 0))] * 2)
    defect = intervals.subtract(_iterate(traced, centre, period)[0], centre)[..., None]
    contraction = intervals.subtract(unit, intervals.matmul(inverse, slope))
    spread = intervals.matmul(contraction, intervals.subtract(tested, centre)[..., None])
    moved = intervals.subtract(spread, intervals.matmul(inverse, defect))[..., 0]
    return tested, intervals.add(centre, moved), smooth


def _iterate(traced: Trace, boxes: np.ndarray, period: int) -> tuple[np.ndarray, ...]:
    """Enclosures of the image and the Jacobian after `period` steps, and which were smooth."""
    _, count, size = boxes.shape
    step = traced.linearised.at(graded, traced.values)
    product = np.array([np.eye(size)] * 2)[:, None]
    smooth = np.ones(count, bool)
    for _ in range(period):
        results = step(Graded(entry, np.full(count, SMOOTH)) for entry in np.moveaxis(boxes, 2, 0))
        ends = np.stack([np.broadcast_to(result.ends, (2, count)) for result in results], axis=2)
        for result in results:
            smooth &= result.grade == SMOOTH
        boxes = ends[..., :size]
        product = intervals.matmul(ends[..., size:].reshape(2, count, size, size), product)
    return boxes, product, smooth
