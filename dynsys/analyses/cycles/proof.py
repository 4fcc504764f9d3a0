"""Krawczyk's test, and what enclosures then prove of a cycle: period, stability and w < 2."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from flint import arb, arb_mat

from dynsys.analyses.cycles.refine import Cycle, Nodes, digits_for, identity, monodromy
from dynsys.engine.algebra import all_positive, pivots, schur_margins
from dynsys.engine.balls import Kink, ball, balls, precision
from dynsys.engine.frozen import Frozen
from dynsys.engine.graph import Trace


@dataclass(frozen=True)
class Box:
    """Where a cycle's first point lies. The centre is decimal text, which stores exactly."""

    centre: Sequence[str]
    radius: Sequence[float]

    @staticmethod
    def around(cycle: Cycle) -> "Box":
        centre = [z.str(50 + 2 * cycle.period, radius=False) for z in cycle.nodes[0]]
        return Box(centre, cycle.scale * 10.0 ** -min(20 + cycle.period, 200))


@dataclass(frozen=True)
class Proof:
    """What was proved. `stable` and `subcritical` are None where neither answer was."""

    reason: str = ""  # why existence was not proved; empty if it was
    stable: bool | None = None
    subcritical: bool | None = None
    enclosures: Nodes | None = None
    monodromy: arb_mat | None = None


class Prover:
    def __init__(self, traced: Trace, frozen: Frozen | None) -> None:
        self.traced, self.frozen = traced, frozen

    def __call__(self, box: Box, period: int) -> Proof:
        """Prove that exactly one point of `box` has this period, and that the period is prime."""
        if not self.traced.linearised.exact:
            return Proof("the rule rounds a constant, as `math` functions of a parameter do")
        with precision(digits_for(period)):
            self.step = self.traced.linearised.at(balls, self.traced.values)
            try:
                enclosure = self._krawczyk(box, period)
                if enclosure is None:
                    return Proof("Krawczyk's test does not contract the box")
                nodes, product = self._iterate(enclosure, period)
            except Kink:
                return Proof("the map has a kink or a jump on the orbit")
            nodes = nodes[:-1]
            if any(all(map(arb.overlaps, nodes[0], node)) for node in nodes[1:]):
                return Proof("a shorter period is not ruled out")
            stable = all_positive(schur_margins(product.charpoly().coeffs()))
            if stable is None and abs(product.trace()) > len(enclosure):
                stable = False  # the test above cannot decide when the determinant is 1
            return Proof("", stable, self._subcritical(nodes), nodes, product)

    def _iterate(self, first: list[arb], period: int) -> tuple[Nodes, arb_mat]:
        size, nodes, jacobians = len(first), [first], []
        for _ in range(period):
            results = self.step(nodes[-1])
            nodes.append(results[:size])
            jacobians.append(arb_mat(size, size, results[size:]))
        return nodes, monodromy(jacobians)

    def _krawczyk(self, box: Box, period: int) -> list[arb] | None:
        size = len(box.centre)
        centre, offsets = [arb(text).mid() for text in box.centre], [arb(0, r) for r in box.radius]
        image = self._iterate(centre, period)[0][-1]
        slope = self._iterate([z + d for z, d in zip(centre, offsets)], period)[1] - identity(size)
        try:
            inverse = slope.mid().solve(identity(size), algorithm="approx").mid()
        except ZeroDivisionError:
            return None
        defect = arb_mat(size, 1, [a - b for a, b in zip(image, centre)])
        contraction = identity(size) - inverse * slope
        moved = (contraction * arb_mat(size, 1, offsets) - inverse * defect).entries()
        if not all(abs(move) < radius for move, radius in zip(moved, map(float, box.radius))):
            return None
        return [z + move for z, move in zip(centre, moved)]

    def _subcritical(self, nodes: Nodes) -> bool | None:
        """Whether S*·p − H is positive definite at every step, which is to say w < 2."""
        if self.frozen is None or not self.frozen.family.exact:
            return None
        threshold, shift = self.frozen.threshold.lower, self.frozen.family.shift.at()
        if threshold is None:
            return True
        assert self.traced.loss is not None
        size, evaluate = (
            self.traced.loss.inputs,
            self.traced.curvature.at(balls, self.traced.values),
        )
        try:
            results = [evaluate(node) for node in nodes]
        except Kink:
            return None
        if not all(p > 0 for result in results for p in result[:size]):
            return None
        verdicts = [
            all_positive(
                pivots(
                    np.diag([ball(threshold) * p - ball(shift) for p in r[:size]])
                    - np.reshape(np.array(r[size:]), (size, size))
                )
            )
            for r in results
        ]
        return False if False in verdicts else None if None in verdicts else True
