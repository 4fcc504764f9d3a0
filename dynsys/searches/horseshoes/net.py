"""Many boxes, one in each cell of a grid that a sample visits, joined as the sample's steps are."""

from typing import NamedTuple

import numpy as np

from dynsys.checks.horseshoes.covering import Boxes, covers
from dynsys.searches.horseshoes.dynamics import Dynamics
from dynsys.searches.horseshoes.population import Sample
from dynsys.searches.horseshoes.radii import Graph, Needs

SWEEPS = 48
REMEASURED = 8  # sweeps between two enclosures of the second derivatives
MARGIN = 1.01
WIDEST = 30  # radius, in sides of a cell
MOST_BENT = 0.25  # share of an edge's need that may be due to curvature, which feeds on itself
NEARLY_ALL = 0.98  # of a sample's steps
SPARSE = 0.1  # a sample that cannot fill this share of the boxes lies around a few cycles


class Net(NamedTuple):
    graph: Graph | None
    side: float  # of a cell, in the sample's units
    is_final: bool  # whether a finer one could add little


def net(dynamics: Dynamics, sample: Sample, most: int) -> Net:
    """With at most so many boxes."""
    cells, side = _grid(sample, most)
    count = cells.max() + 1
    chosen = _central(sample.points / sample.units, cells)
    steps, visits = np.unique(cells[sample.steps] @ [count, 1], return_counts=True)
    centre = sample.points[chosen]
    boxes = Boxes(centre, sample.frames(chosen), np.zeros_like(centre), sample.unstable)
    edges = np.column_stack(np.divmod(steps, count))
    graph = Graph(boxes, edges, visits.astype(float)).recurrent(visits > 0)
    is_sparse = count < SPARSE * most
    if graph is None:
        return Net(None, side, is_sparse)
    boxes = graph.boxes._replace(radius=_radii(dynamics, graph, side))
    is_covering = covers(boxes, dynamics.on_boxes.images(boxes), graph.edges)
    graph = graph._replace(boxes=boxes).recurrent(is_covering)
    is_whole = graph is not None and graph.shares.sum() > NEARLY_ALL * visits.sum()
    return Net(graph, side, is_sparse or is_whole)


def _grid(sample: Sample, most: int) -> tuple[np.ndarray, float]:
    """Each point's cell, and the side, of about the finest grid with at most so many in use."""
    scaled = sample.points / sample.units
    mixers = np.random.default_rng(0).integers(2**62, size=scaled.shape[1])

    def keys(side: float) -> np.ndarray:
        return np.floor(scaled / side).astype(np.int64) @ mixers

    fine, coarse = sample.jitter, 1.0
    for _ in range(8):
        side = np.sqrt(fine * coarse)
        is_too_fine = np.count_nonzero(np.diff(np.sort(keys(side)))) >= most
        fine, coarse = (side, coarse) if is_too_fine else (fine, side)
    return np.unique(keys(coarse), return_inverse=True)[1], coarse


def _central(points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """For each cell, the point that is nearest to the mean of its points."""
    means = np.array([np.bincount(cells, entry) for entry in points.T]) / np.bincount(cells)
    order = np.lexsort((np.linalg.norm(points - means.T[cells], axis=1), cells))
    return order[np.diff(cells[order], prepend=-1) > 0]


def _radii(dynamics: Dynamics, graph: Graph, side: float) -> np.ndarray:
    """Grow each box to what its edges need, and give up the edges that need too much."""
    needs = Needs(dynamics, graph.boxes, graph.edges)
    radius = graph.boxes.radius
    is_kept = np.ones(len(graph.edges), bool)
    for sweep in range(SWEEPS):
        if sweep % REMEASURED == REMEASURED // 2:
            needs.measure_bends(radius)
        bent = needs.of_bends(radius)
        needed = MARGIN * (needs.gap + bent + needs.of_radii(radius))
        is_flat = bent < MOST_BENT * np.maximum(needed, 2 * side)
        is_kept &= (is_flat & (needed < WIDEST * side)).all(axis=1)
        radius = np.full(radius.shape, side / 100)
        np.maximum.at(radius.ravel(), needs.places[is_kept].ravel(), needed[is_kept].ravel())
    return radius
