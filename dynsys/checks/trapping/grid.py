"""A product of intervals, cut into cells. Only the cells in use are ever listed, by their keys."""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

LONGEST_AXIS = 2**21
MOST_KEYS = 2**62


@dataclass(frozen=True, eq=False)
class Grid:
    """Cells are closed, so neighbours share a face."""

    bases: tuple[np.ndarray, ...]  # the edges on each axis, before any halving
    halvings: tuple[int, ...]

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple((len(base) - 1) << count for base, count in zip(self.bases, self.halvings))

    @property
    def is_valid(self) -> bool:
        if not all(0 <= count < 32 for count in self.halvings):
            return False
        fits = 0 < math.prod(self.shape) <= MOST_KEYS and max(self.shape) <= LONGEST_AXIS
        return fits and all(np.isfinite(b).all() and (np.diff(b) > 0).all() for b in self.bases)

    @functools.cached_property
    def strides(self) -> list[int]:
        """Keys count along the first axis."""
        return [math.prod(self.shape[:axis]) for axis in range(len(self.shape))]

    @functools.cached_property
    def edges(self) -> list[np.ndarray]:
        """Halving keeps every edge, to the last bit."""
        found = []
        for base, count in zip(self.bases, self.halvings):
            inner = base[:-1, None] + np.diff(base)[:, None] * (np.arange(2**count) / 2**count)
            found.append(np.append(np.minimum(inner, base[1:, None]), base[-1]))
        return found

    def indices(self, keys: np.ndarray) -> tuple[np.ndarray, ...]:
        return np.unravel_index(keys, self.shape, order="F")

    def boxes(self, keys: np.ndarray) -> np.ndarray:
        """On (low or high, axis, cell)."""
        found = np.empty((2, len(self.shape), len(keys)))
        for axis, (edges, index) in enumerate(zip(self.edges, self.indices(keys))):
            found[0, axis] = edges[index]
            found[1, axis] = edges[index + 1]
        return found

    def covering(self, boxes: np.ndarray) -> np.ndarray:
        """The first and last index of cells that hold each box; beyond the grid if none do."""
        spans = self._spans(boxes, "right", "left")
        return np.maximum(spans, spans[0])

    def touching(self, boxes: np.ndarray) -> np.ndarray:
        """The same for every cell that shares a point with each box."""
        return self._spans(boxes, "left", "right").clip(
            0, np.array(self.shape, np.int32)[:, None] - 1
        )

    def _spans(self, boxes: np.ndarray, *sides: Literal["left", "right"]) -> np.ndarray:
        found = np.empty(boxes.shape, np.int32)
        for (axis, edges), (end, side) in itertools.product(
            enumerate(self.edges), enumerate(sides)
        ):
            found[end, axis] = np.searchsorted(edges, boxes[end, axis], side) - 1
        return found

    def holds(self, spans: np.ndarray) -> np.ndarray:
        return ((spans[0] >= 0) & (spans[1] < np.array(self.shape)[:, None])).all(axis=0)

    def halved(self, axis: int) -> "Grid":
        return Grid(self.bases, tuple(n + (k == axis) for k, n in enumerate(self.halvings)))

    def halves(self, keys: np.ndarray, axis: int) -> np.ndarray:
        """The two keys that each cell has in the grid `halved` along this axis."""
        stride = self.strides[axis]
        lower = 2 * keys - keys % stride
        return np.stack([lower, lower + stride], axis=1)
