"""Interval branch and prune, which accounts for every periodic point in a box."""

from dataclasses import dataclass

import numpy as np

from dynsys.engine import intervals
from dynsys.engine.graph import Trace
from dynsys.engine.intervals import Intervals

BATCH = 20_000
INFLATION = 0.6  # half-width of the tested box over the width, so that a root on a face is inside
SMALLEST = 1e-11  # boxes below this share of the whole are left undecided


@dataclass(frozen=True)
class Partition:
    """Arrays of (box, variable, low or high). The rest of the region holds no periodic point."""

    unique: np.ndarray  # each holds exactly one
    undecided: np.ndarray
    examined: int


def branch_and_prune(traced: Trace, region: np.ndarray, period: int, budget: int) -> Partition:
    """Split `region` until each part is decided, or `budget` boxes have been examined."""
    extent = region[:, 1] - region[:, 0]
    waiting = intervals.widened(*region.T)[:, None]
    unique, undecided, examined = [waiting[:, :0]], [], 0
    while waiting.shape[1] and examined < budget:
        boxes, waiting = np.split(waiting, [min(BATCH, budget - examined)], axis=1)
        examined += boxes.shape[1]
        with np.errstate(all="ignore"):
            boxes, found = _examine(traced, boxes, period)
        unique.append(found)
        widths = (boxes[1] - boxes[0]) / extent
        tiny = widths.max(axis=1) < SMALLEST
        undecided.append(boxes[:, tiny])
        waiting = np.concatenate(
            [waiting, *_halves(boxes[:, ~tiny], widths[~tiny].argmax(axis=1))], axis=1
        )
    single, left = (
        np.moveaxis(np.concatenate(part, axis=1), 0, -1) for part in (unique, [*undecided, waiting])
    )
    return Partition(single, left, examined)


def _halves(boxes: np.ndarray, axis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows, lower, upper = np.arange(len(axis)), boxes.copy(), boxes.copy()
    lower[1, rows, axis] = upper[0, rows, axis] = boxes[:, rows, axis].mean(axis=0)
    return lower, upper


def _examine(traced: Trace, boxes: np.ndarray, period: int) -> tuple[np.ndarray, np.ndarray]:
    """The boxes that stay open, and larger ones around those that hold exactly one point."""
    image = _iterate(traced, boxes, period)[0]
    boxes = boxes[:, ~_disjoint(image, boxes)]
    if not boxes.shape[1]:
        return boxes, boxes
    middle, reach = boxes.mean(axis=0), INFLATION * (boxes[1] - boxes[0])
    centre, inflated = np.array([middle, middle]), intervals.widened(middle - reach, middle + reach)
    _, product, smooth = _iterate(traced, inflated, period)
    unit = np.array([np.eye(boxes.shape[2])] * 2)[:, None]
    slope = intervals.subtract(product, unit)
    smooth &= np.isfinite(slope).all(axis=(0, 2, 3))
    inverse = np.array([np.linalg.pinv(np.where(smooth[:, None, None], slope.mean(axis=0), 0))] * 2)
    defect = intervals.subtract(_iterate(traced, centre, period)[0], centre)[..., None]
    offsets = intervals.subtract(inflated, centre)[..., None]
    spread = intervals.matmul(intervals.subtract(unit, intervals.matmul(inverse, slope)), offsets)
    krawczyk = intervals.add(
        centre, intervals.subtract(spread, intervals.matmul(inverse, defect))[..., 0]
    )
    empty = smooth & _disjoint(krawczyk, boxes)
    single = (
        smooth & ~empty & ((krawczyk[0] > inflated[0]) & (krawczyk[1] < inflated[1])).all(axis=1)
    )
    return boxes[:, ~(empty | single)], inflated[:, single]


def _disjoint(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return ((a[0] > b[1]) | (a[1] < b[0])).any(axis=1)


def _iterate(
    traced: Trace, boxes: np.ndarray, period: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Enclosures of the image and the Jacobian after `period` steps, and which were smooth."""
    _, count, size = boxes.shape
    arithmetic = Intervals(count)
    step = traced.linearised.at(arithmetic, traced.values)
    product = np.array([np.eye(size)] * 2)[:, None]
    for _ in range(period):
        results = np.stack(
            [np.broadcast_to(r, (2, count)) for r in step(np.moveaxis(boxes, 2, 0))], axis=2
        )
        boxes = results[..., :size]
        product = intervals.matmul(results[..., size:].reshape(2, count, size, size), product)
    return boxes, product, arithmetic.smooth
