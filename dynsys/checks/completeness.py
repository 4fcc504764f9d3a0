"""Interval branch and prune, which accounts for every periodic point in a region."""

import functools
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dynsys.checks.cycles import Proof
from dynsys.checks.steps import next_state
from dynsys.engine.arithmetic.matrices import inverses
from dynsys.engine.arithmetic.operations import ELEMENTARY
from dynsys.engine.kernels.boxes import ELEMENTARY_COST, OnBoxes, halves, thin, widened
from dynsys.engine.tracing.program import record
from dynsys.engine.tracing.symbols import Symbols, symbols
from dynsys.engine.tracing.trace import Trace
from dynsys.progress import Budget, watched

BATCH = 20_000
BATCH_WORK = 1e8  # bounds a batch's memory, and the time between two steps of the bar
MOST_BOXES = 4_000_000
WORK = 4e9  # in operations on intervals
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
    step = sum(ELEMENTARY_COST if name in ELEMENTARY else 1 for name in names)
    return period * (step + traced.size**3) + traced.size**3


def remainder(
    traced: Trace, region: np.ndarray, period: int, known: Sequence[Proof], budget: int
) -> Remainder:
    """Split `region` until each part is decided, or `budget` boxes have been examined.

    `known` are proofs of cycles whose period divides `period`.
    """
    with watched(Budget("boxes", budget)) as examined, np.errstate(all="ignore"):
        return _remainder(traced, region, period, known, examined)


def _remainder(
    traced: Trace, region: np.ndarray, period: int, known: Sequence[Proof], examined: Budget
) -> Remainder:
    batch = max(1, min(BATCH, int(BATCH_WORK / _cost(traced, period))))
    steps = _Steps(traced, period)
    nodes = [node for proof in known for node in proof.enclosures or []]
    ends = np.array([[(z.lower(), z.upper()) for z in node] for node in nodes], float)
    points = widened(*ends.reshape(-1, *region.shape).T)
    whole = widened(*region.T)[..., None]
    waiting = deque([whole])
    missed = [whole[..., :0]]
    undecided = []
    while waiting and not examined.is_spent:
        boxes = _taken(waiting, min(batch, int(examined.limit - examined.spent)))
        examined.spend(boxes.shape[2])
        boxes = boxes[..., ~_disjoint(steps.image(boxes), boxes)]
        tested, image, smooth = steps.krawczyk(boxes)
        is_empty = smooth & _disjoint(image, boxes)
        is_single = smooth & ~is_empty & _inside(image, tested)
        is_known = is_single.copy()
        is_known[is_single] = [
            _inside(points, tested[..., k : k + 1]).any() for k in np.flatnonzero(is_single)
        ]
        # A point that may lie outside the region is not yet missed: its box is split further.
        is_missed = is_single & ~is_known & _inside(image, whole)
        missed.append(image[..., is_missed])
        boxes = boxes[..., ~(is_empty | is_known | is_missed)]
        widths = (boxes[1] - boxes[0]) / np.diff(region)
        tiny = widths.max(axis=0, initial=0) < SMALLEST
        undecided.append(boxes[..., tiny])
        if not tiny.all():
            waiting += halves(boxes[..., ~tiny], widths[:, ~tiny].argmax(axis=0))
    found, left = (np.concatenate(part, axis=2).T for part in (missed, [*undecided, *waiting]))
    return Remainder(found, left, int(examined.spent))


def _taken(waiting: deque[np.ndarray], count: int) -> np.ndarray:
    """Up to so many of the boxes that have waited longest."""
    taken = []
    while waiting and count:
        boxes = waiting.popleft()
        if boxes.shape[2] > count:
            waiting.appendleft(boxes[..., count:])
        taken.append(boxes[..., :count])
        count -= taken[-1].shape[2]
    return np.concatenate(taken, axis=2)


def _disjoint(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return ((a[0] > b[1]) | (a[1] < b[0])).any(axis=0)


def _inside(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return ((a[0] > b[0]) & (a[1] < b[1])).all(axis=0)


class _Steps:
    """One period of the map, on boxes."""

    def __init__(self, traced: Trace, period: int) -> None:
        self.period = period
        self.size = size = traced.size

        def with_product(inputs: Symbols, parameters: Symbols) -> list[Symbols]:
            outputs = traced.linearised(inputs[:size], parameters)
            product = outputs[size:].reshape(size, size) @ inputs[size:].reshape(size, size)
            return [*outputs[:size], *product.flat]

        self.step = OnBoxes(next_state(traced), traced.values)
        self.linearised = OnBoxes(
            traced.linearised.derive(with_product, size + size**2), traced.values
        )
        self.operator = _krawczyk_operator(size)

    def image(self, boxes: np.ndarray) -> np.ndarray:
        """It holds the image of every point that has one."""
        for _ in range(self.period):
            boxes = self.step(boxes).ends
        return boxes

    def krawczyk(self, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Larger boxes; boxes that hold every periodic point of each; and where that is valid."""
        size = self.size
        middle = boxes.mean(axis=0)
        reach = INFLATION * (boxes[1] - boxes[0])
        tested = widened(middle - reach, middle + reach)
        unit = np.eye(size).reshape(-1, 1)
        moved = np.concatenate([tested, thin(unit + 0 * middle[0])], axis=1)
        smooth = np.ones(boxes.shape[2], bool)
        for _ in range(self.period):
            moved, _ = found = self.linearised(moved)
            smooth &= found.is_smooth
        slopes = np.where(smooth, moved[:, size:].mean(axis=0) - unit, unit).T.reshape(
            -1, size, size
        )
        inverse = inverses(slopes).reshape(-1, size**2).T  # any matrix is valid as Y
        centre = thin(middle)
        parts = (centre, tested, self.image(centre), moved[:, size:], thin(inverse))
        image = self.operator(np.concatenate(parts, axis=1))
        return tested, image.ends, smooth & image.is_smooth


@functools.lru_cache(maxsize=2)
def _krawczyk_operator(size: int) -> OnBoxes:
    """c − Y(F(c) − c) + (I − Y(F′(X) − I))(X − c), from c, X, F(c), F′(X) and Y."""
    inputs = symbols(3 * size + 2 * size**2)
    centre, box, image = inputs[: 3 * size].reshape(3, size)
    product, inverse = inputs[3 * size :].reshape(2, size, size)
    unit = np.eye(size, dtype=int)
    spread = (unit - inverse @ (product - unit)) @ (box - centre)
    return OnBoxes(record(inputs, [], centre + (spread - inverse @ (image - centre))))
