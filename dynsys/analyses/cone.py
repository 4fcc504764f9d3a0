"""The aligned cone of a frozen family: between x = 0 and the critical eigenvector."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from dynsys.checks.thresholds import cone_holds
from dynsys.engine.arithmetic.roots import positive_roots
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.frozen.family import S
from dynsys.engine.frozen.frozen_map import Frozen, evaluate
from dynsys.engine.runs.modes import mode_states
from dynsys.engine.runs.run import Run
from dynsys.model.errors import NotApplicable


@dataclass(frozen=True)
class Cone:
    """In the coordinates (x, h), where h = 0 on the critical eigenvector, the cone is xh > 0."""

    covector: np.ndarray  # h in terms of the family's two variables
    matrix: np.ndarray  # A(w) in these coordinates
    invariant_from: Fraction  # −A(w) has no negative entry for any greater w

    def coordinates(self, run: Run) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """x and h along a run, and the blocks of their common exponent."""
        z, blocks = mode_states(run)
        return z[:, 0], z @ self.covector.astype(float), blocks

    def survival(self, w: np.ndarray) -> np.ndarray:
        """The lowest and highest slope −h/x that a step at each w leaves misaligned."""
        matrices = evaluate(self.matrix, np.where(w > float(self.invariant_from), w, np.nan))
        with np.errstate(all="ignore"):
            return np.sort(matrices[..., 0] / matrices[..., 1], axis=-1)


def cone(edge: Frozen) -> Cone:
    """Raises NotApplicable, with the reason, where the frozen map has no such cone."""
    if edge.period > 1:
        raise NotApplicable(
            f"the rule repeats only every {edge.period:,} steps, so no one step's cone is its own"
        )
    if edge.is_forced:
        raise NotApplicable("the rule adds terms of its own, which can push a run out of any cone")
    if len(edge.family.matrix) == 1:
        raise NotApplicable("the frozen map has x as its only variable, so there is no cone")
    if len(edge.family.matrix) > 2:
        raise NotApplicable(
            "the frozen map has more than two variables, so x = 0 and one eigenvector bound no cone"
        )
    if edge.threshold.crossing != "flip" or not edge.threshold.passes:
        raise NotApplicable(
            "the frozen map does not lose stability by a flip, so it has no such cone"
        )
    own, push = (entry.at({S: Fraction(EDGE)}) for entry in edge.matrix[0])
    if not push:
        raise NotApplicable("on the edge the frozen map's x does not depend on its other variable")
    # The first row of A + I annihilates the eigenvector; its sign makes h push x the way x does.
    covector = -np.array([own + 1, push]) / abs(own + 1 or push)
    basis = np.array([[Fraction(1), Fraction(0)], covector])
    inverse = np.array([[Fraction(1), Fraction(0)], [-covector[0] / covector[1], 1 / covector[1]]])
    matrix = basis @ edge.matrix @ inverse
    roots = [high for entry in matrix.flat for _, high in positive_roots(entry.top * entry.bottom)]
    start = max([Fraction(EDGE), *roots])
    if not cone_holds(edge.matrix, covector, start):
        raise NotApplicable(
            "the cone between x = 0 and the critical eigenvector is not invariant for large w"
        )
    return Cone(covector, matrix, start)


def alignment(x: np.ndarray, h: np.ndarray) -> np.ndarray:
    """1 inside the cone, −1 outside, and 0 on its boundary or where the state is unknown."""
    return np.nan_to_num(np.sign(x) * np.sign(h)).astype(np.int8)
