"""How large the boxes must be for each edge to be a covering, in floats."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dynsys.checks.horseshoes.covering import Boxes, products
from dynsys.engine.arithmetic.matrices import inverses
from dynsys.searches.horseshoes.dynamics import Dynamics

ROUNDING = 1e-13  # of a step, as a share of the state


class Graph(NamedTuple):
    boxes: Boxes
    edges: np.ndarray  # rows of (source, target), in the order of their sources
    shares: np.ndarray  # in proportion to which a walker takes each edge

    def recurrent(self, is_kept: np.ndarray) -> "Graph | None":
        """The strongly connected part of some edges that branches most; None if none does."""
        count = len(self.boxes.centre)
        edges, shares = self.edges[is_kept], self.shares[is_kept]
        matrix = sparse.csr_array((np.ones(len(edges)), tuple(edges.T)), shape=(count, count))
        total, parts = connected_components(matrix, connection="strong")
        sources, targets = parts[edges.T]
        branches = np.bincount(sources[sources == targets], minlength=total) - np.bincount(parts)
        if branches.max() <= 0:
            return None
        is_chosen = parts == branches.argmax()
        is_inner = is_chosen[edges].all(axis=1)
        centre, frame, radius, unstable = self.boxes
        boxes = Boxes(centre[is_chosen], frame[is_chosen], radius[is_chosen], unstable)
        return Graph(boxes, (np.cumsum(is_chosen) - 1)[edges[is_inner]], shares[is_inner])


class Needs:
    """Each edge needs some unstable radii of its source, and some stable ones of its target.

    Those are `gap` + `coupling`·(the source's radii) + `back`·(the target's), and more for bends.
    """

    def __init__(self, dynamics: Dynamics, boxes: Boxes, edges: np.ndarray) -> None:
        size = dynamics.size
        u = slice(boxes.unstable)
        self._on_boxes = dynamics.on_boxes
        self._boxes = boxes
        self._source, self._target = source, target = edges.T
        images, slopes = dynamics.linearised(boxes.centre, np.ones(size))
        self._frame = frame = boxes.frame[target]
        step = frame @ (slopes @ inverses(boxes.frame))[source]
        self.back = np.zeros_like(step)
        self.back[:, u, u] = abs(inverses(step[:, u, u]))
        self._scaling = self.back + np.diag(np.arange(size) >= boxes.unstable)
        step[:, u, u] = 0
        self.coupling = self._scaling @ abs(step)
        rounding = ROUNDING * (abs(images) + times(abs(slopes), abs(boxes.centre)))
        gap = abs(times(frame, images[source] - boxes.centre[target]))
        self.gap = times(self._scaling, gap + times(abs(frame), rounding[source]))
        self._bend = np.zeros((len(edges), size, size * (size + 1) // 2))
        # On (edge, axis), the place among all radii of the one that it needs.
        owners = np.where(np.arange(size) < boxes.unstable, edges[:, :1], edges[:, 1:])
        self.places = owners * size + np.arange(size)

    def measure_bends(self, radius: np.ndarray) -> None:
        """Over boxes of these radii. Where the map is not smooth, the needs become NaN."""
        images = self._on_boxes.images(self._boxes._replace(radius=radius))
        low, high = np.where(images.is_valid[:, None, None], images.bend, np.nan)[:, self._source]
        twice = abs(self._frame @ (low + high)) + abs(self._frame) @ (high - low)
        self._bend = self._scaling @ twice / 2

    def of_bends(self, radius: np.ndarray) -> np.ndarray:
        return times(self._bend, products(radius)[self._source])

    def of_radii(self, radius: np.ndarray) -> np.ndarray:
        return times(self.coupling, radius[self._source]) + times(self.back, radius[self._target])


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("bij,bj->bi", matrices, vectors)
