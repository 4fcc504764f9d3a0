"""Ever finer nets, and then loops if the nets prove little."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from dynsys.checks.horseshoes.covering import hull_of
from dynsys.checks.horseshoes.entropy import Horseshoe, Pairs, pairs_of, verdict_on
from dynsys.engine.arithmetic.matrices import inverses
from dynsys.engine.tracing.trace import Trace
from dynsys.progress import Budget, watched
from dynsys.searches.horseshoes import chances
from dynsys.searches.horseshoes.dynamics import Dynamics
from dynsys.searches.horseshoes.loops import loops
from dynsys.searches.horseshoes.net import net
from dynsys.searches.horseshoes.population import sample
from dynsys.searches.horseshoes.radii import Graph

REFINEMENT = 5  # each net has this many times the boxes of the last
COARSEST = 2000
BOXES_FOR_A_WALKER = 5
FEWEST_WALKERS = 1000
JITTER = 2e-4
LEAST_GAIN = 1.05  # in entropy, of one net over the last, for a finer one to be tried
LITTLE = 0.1  # entropy, which loops may beat
MOST_MOVES = 12_000_000  # of pairs of walkers
LOOP_WORK = 4e6  # points of Newton's steps


class Found(NamedTuple):
    horseshoe: Horseshoe | None = None
    entropy: float = 0.0


@np.errstate(all="ignore")
def search(traced: Trace, run: np.ndarray, boxes: int, with_loops: bool) -> Found:
    """The best horseshoe that passes its check, near a run of an autonomous map."""
    dynamics = Dynamics(traced)
    best = Found()
    jitter = JITTER
    sizes = list(_sizes(int(boxes / dynamics.cost)))[::-1]
    with watched(Budget("boxes", sum(sizes))) as budget:
        for most in sizes:
            walkers = max(FEWEST_WALKERS, most // BOXES_FOR_A_WALKER)
            points = sample(dynamics, run, walkers, jitter)
            if points is None:
                break
            graph, side, is_final = net(dynamics, points, most)
            jitter = min(jitter, side / REFINEMENT)
            before = best.entropy
            best = _better(best, traced, graph, chances.tuned)
            budget.spend(most)
            if is_final or (graph and LITTLE < best.entropy < LEAST_GAIN * before):
                break
    if with_loops and best.entropy < LITTLE:
        with watched(Budget("points of loops", LOOP_WORK)) as budget:
            best = _better(best, traced, loops(dynamics, run, budget), chances.solved)
    return best


def _sizes(most: int) -> Iterator[int]:
    while most:
        yield most
        most = most // REFINEMENT if most >= REFINEMENT * COARSEST else 0


def _better(
    best: Found, traced: Trace, graph: Graph | None, weighed: Callable[[Graph, Pairs], Horseshoe]
) -> Found:
    if graph is None:
        return best
    centre, frame, radius, _ = graph.boxes
    pairs = pairs_of(hull_of(centre, inverses(frame), radius)[0], graph.edges, MOST_MOVES)
    if pairs is None:
        return best
    horseshoe = weighed(graph, pairs)
    entropy = verdict_on(traced, horseshoe).entropy
    return Found(horseshoe, entropy) if entropy > best.entropy else best
