"""The chances on a graph's edges with which two walkers part soonest, and weights that show it."""

import numpy as np
from scipy import sparse

from dynsys.checks.horseshoes.entropy import Horseshoe, Pairs, chances_of
from dynsys.searches.horseshoes.dynamics import solution
from dynsys.searches.horseshoes.radii import Graph

ROUNDS = 30
PRODUCTS = 4  # with the pairs' matrix, between two changes of the chances
LAST_PRODUCTS = 150
PACE = 0.5
SHARES = 2**20
LEAST_WEIGHT = 1e-30


def tuned(graph: Graph, pairs: Pairs) -> Horseshoe:
    """An edge loses some of its share if the walkers that stay together favour it."""
    chances = chances_of(graph.edges, graph.shares)
    moves = _Moves(pairs)
    ahead = behind = np.ones(pairs.total)
    for _ in range(ROUNDS):
        matrix = moves.matrix(chances)
        ahead = _powered(matrix, ahead, PRODUCTS)
        behind = _powered(matrix.T, behind, PRODUCTS)
        flow = np.repeat(behind, np.diff(matrix.indptr)) * matrix.data * ahead[matrix.indices]
        use = np.add(*(np.bincount(edge, flow, len(chances)) for edge in moves.edges))
        chances = chances * np.clip(chances / chances_of(graph.edges, use), 0.25, 4) ** PACE
        chances = chances_of(graph.edges, chances + 1 / SHARES)
    shares = _whole(chances)
    matrix = moves.matrix(chances_of(graph.edges, shares))
    weights = _powered(matrix, ahead, LAST_PRODUCTS).astype(np.float32)
    return Horseshoe(graph.boxes, graph.edges, shares, weights)


def solved(graph: Graph, pairs: Pairs) -> Horseshoe:
    """The same for a few long loops, round which powers of the matrix would settle too slowly.

    (ρ − M)v = 1 has a positive solution exactly if ρ is above M's spectral radius.
    """
    shares = _whole(chances_of(graph.edges, graph.shares))
    matrix = _Moves(pairs).matrix(chances_of(graph.edges, shares))
    ones = weights = np.ones(pairs.total)
    low, high = 1e-7, 10.0
    for _ in range(16):
        entropy = np.sqrt(low * high)
        shifted = np.exp(-entropy) * sparse.eye_array(pairs.total) - matrix
        found = solution(shifted, ones)
        if (found > 0).all() and found.max() < 1e12:
            low, weights = entropy, found
        else:
            high = entropy
    return Horseshoe(graph.boxes, graph.edges, shares, weights)


class _Moves:
    """In the order of a sparse matrix's rows, so that new chances need no sorting."""

    def __init__(self, pairs: Pairs) -> None:
        order = np.argsort(pairs.before, kind="stable")
        self.edges = pairs.first_edge[order], pairs.second_edge[order]
        self.columns = pairs.after[order].astype(np.int32)
        self.rows = np.searchsorted(pairs.before[order], np.arange(pairs.total + 1)).astype(
            np.int32
        )

    def matrix(self, chances: np.ndarray) -> sparse.csr_array:
        entries = chances[self.edges[0]] * chances[self.edges[1]]
        return sparse.csr_array((entries, self.columns, self.rows), (len(self.rows) - 1,) * 2)


def _powered(matrix: sparse.sparray, vector: np.ndarray, products: int) -> np.ndarray:
    for _ in range(products):
        vector = matrix @ vector + 0.2 * vector  # which damps a graph's period
        vector = vector / vector.max() + LEAST_WEIGHT
    return vector


def _whole(chances: np.ndarray) -> np.ndarray:
    return np.ceil(chances * SHARES).astype(np.int32)
