"""How many of a graph's paths are different orbits, though its boxes overlap.

Two walkers leave one box, and each takes edges by chance. If the chance that their boxes meet at
each of n steps is at most Cρⁿ, then at least ρ⁻ⁿ/C paths have the property that any two of them are
in disjoint boxes at some step. So the topological entropy is at least −log ρ.
"""

import math
from typing import NamedTuple

import numpy as np
from flint import arb

from dynsys.checks.horseshoes.covering import Boxes, MapOnBoxes, covers
from dynsys.engine.arithmetic.keys import not_among, ranges
from dynsys.engine.tracing.trace import Trace

MOST_MOVES = 40_000_000  # that are examined, which bounds the memory
RANGE = 2.0**200  # weights within this factor of 1 keep every product from underflow
MOST_SHARES = 2**30  # so that their sums are exact
DECIMALS = 6


class Horseshoe(NamedTuple):
    """All the evidence."""

    boxes: Boxes
    edges: np.ndarray  # rows of (source, target), in the order of their sources
    shares: np.ndarray  # whole numbers, in proportion to which a walker takes each edge
    weights: np.ndarray  # for each of the `Pairs`: Collatz and Wielandt's vector


class Pairs(NamedTuple):
    """The pairs of boxes that two walkers can reach without parting, and the moves between them."""

    total: int
    before: np.ndarray  # for each move, the pair that it leaves
    after: np.ndarray
    first_edge: np.ndarray  # the edge that each walker takes
    second_edge: np.ndarray


class Verdict(NamedTuple):
    is_covering: bool  # whether every edge is proved
    entropy: float  # a lower bound for one step of the rule; 0 if nothing is proved


@np.errstate(all="ignore")
def verdict_on(traced: Trace, horseshoe: Horseshoe) -> Verdict:
    """For an autonomous map, whose program may take several of the rule's steps."""
    boxes, edges, shares, weights = horseshoe
    if not (traced.program.exact and _is_well_formed(horseshoe, traced.size)):
        return Verdict(False, 0.0)
    images = MapOnBoxes(traced).images(boxes)
    if not covers(boxes, images, edges).all():
        return Verdict(False, 0.0)
    pairs = pairs_of(images.hull, edges)
    if pairs is None or weights.shape != (pairs.total,):
        return Verdict(True, 0.0)
    decay = _decay(pairs, chances_of(edges, shares), weights.astype(float))
    if not 0 < decay < 1:
        return Verdict(True, 0.0)
    scaled = (-arb(decay).log() * 10**DECIMALS / traced.period).lower().floor()
    # One unit less, since the quotient is rounded.
    return Verdict(True, max(int(scaled.lower().unique_fmpz()) - 1, 0) / 10**DECIMALS)


def chances_of(edges: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return shares / np.bincount(edges[:, 0], shares)[edges[:, 0]]


def pairs_of(hull: np.ndarray, edges: np.ndarray, most: float = MOST_MOVES) -> Pairs | None:
    """Unordered, and numbered by their boxes. None if over `most` moves had to be examined."""
    count = hull.shape[1]
    sources, targets = edges.T.astype(np.int64)
    degrees = np.bincount(sources, minlength=count)
    offsets = np.cumsum(degrees) - degrees
    known = fresh = np.arange(count) * (count + 1)
    moves = []
    while len(fresh):
        one, other = np.divmod(fresh, count)
        ways = degrees[one] * degrees[other]
        most -= ways.sum()
        if most < 0:
            return None
        pair = np.repeat(np.arange(len(fresh)), ways)
        way = ranges(np.zeros_like(ways), ways)
        first, second = np.divmod(way, degrees[other][pair])
        first += offsets[one][pair]
        second += offsets[other][pair]
        one, other = targets[first], targets[second]
        are_apart = np.zeros(len(pair), bool)
        for low, high in hull.transpose(2, 0, 1):
            are_apart |= (low[one] > high[other]) | (low[other] > high[one])
        meet = np.flatnonzero(~are_apart)
        reached = (np.minimum(one, other) * count + np.maximum(one, other))[meet]
        moves.append((fresh[pair[meet]], reached, first[meet], second[meet]))
        fresh = not_among(reached, known)
        known = np.sort(np.concatenate([known, fresh]), kind="stable")
    before, after, first, second = map(np.concatenate, zip(*moves))
    before, after = np.searchsorted(known, [before, after])
    return Pairs(len(known), before, after, first, second)


def _decay(pairs: Pairs, chances: np.ndarray, weights: np.ndarray) -> float:
    """An upper bound on the spectral radius of the pairs' matrix M: the greatest (Mv)/v."""
    if not ((weights > 1 / RANGE) & (weights < RANGE)).all():
        return math.inf
    terms = chances[pairs.first_edge] * chances[pairs.second_edge] * weights[pairs.after]
    ratios = np.bincount(pairs.before, terms, pairs.total) / weights
    # No term is negative, so each rounding changes a ratio by at most the share 2⁻⁵³.
    roundings = int(np.bincount(pairs.before).max()) + 8
    return float(ratios.max()) * (1 + roundings * 2.0**-52)


def _is_well_formed(horseshoe: Horseshoe, size: int) -> bool:
    (centre, frame, radius, unstable), edges, shares, _ = horseshoe
    count = len(centre)
    return bool(
        centre.shape == radius.shape == (count, size)
        and frame.shape == (count, size, size)
        and all(part.dtype == float and np.isfinite(part).all() for part in (centre, frame, radius))
        and 1 <= unstable <= size
        and edges.dtype.kind == shares.dtype.kind == "i"
        and edges.shape == (len(shares), 2)
        and 0 < len(edges) < 2**53 // MOST_SHARES
        and ((edges >= 0) & (edges < count)).all()
        and (np.diff(edges[:, 0]) >= 0).all()
        and np.bincount(edges[:, 0], minlength=count).all()  # no walker is ever stranded
        and ((shares > 0) & (shares <= MOST_SHARES)).all()
    )
