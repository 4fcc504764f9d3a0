"""A fixed linear map: the Lyapunov equation P − AᵀPA = I, checked apart from its solver."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from flint import arb, arb_mat

from dynsys.engine.algebra import (
    all_positive,
    characteristic,
    each,
    pivots,
    schur_margins,
    solve_lyapunov,
)
from dynsys.engine.balls import balls, precision
from dynsys.engine.forms import affine_part
from dynsys.engine.graph import Trace
from dynsys.model.errors import NotApplicable

LARGEST, LARGEST_EXACT = 150, 6


@dataclass(frozen=True)
class Linear:
    """z ← Az + b on some entries of the state, which depend on no others."""

    traced: Trace
    entries: Sequence[int]
    matrix: np.ndarray
    offset: np.ndarray
    rational: bool  # if not, A and b are rounded to 70 digits and checks use balls

    def decide(self) -> tuple[str, np.ndarray | None]:
        """The verdict, and P if it is "proved"."""
        from scipy.linalg import solve_discrete_lyapunov

        size = len(self.matrix)
        if self.rational and size <= LARGEST_EXACT:
            if not self.is_stable():
                return "refuted", None
            weight = solve_lyapunov(self.matrix, np.eye(size, dtype=int).astype(object))
            assert weight is not None
            weight = weight.astype(float)
        else:
            if abs(np.linalg.eigvals(self.matrix.astype(float))).max() > 1 - 1e-13:
                return "refuted" if self.is_stable() is False else "unknown", None
            weight = solve_discrete_lyapunov(self.matrix.astype(float).T, np.eye(size))
            weight = (weight + weight.T) / 2
        return ("proved", weight) if self.holds(weight) else ("unknown", None)

    def holds(self, weight: np.ndarray) -> bool:
        """Whether P and P − AᵀPA are positive definite, in ball arithmetic."""
        with precision(60 + 2 * len(weight)):
            matrix, exact = self._enclosure(), each(arb, weight.astype(object))
            definite = (
                all_positive(pivots(part)) for part in (exact, exact - matrix.T @ exact @ matrix)
            )
            return bool((weight == weight.T).all()) and all(definite)

    def is_stable(self) -> bool | None:
        if self.rational and len(self.matrix) <= LARGEST_EXACT:
            return all_positive(schur_margins(characteristic(self.matrix)))
        with precision(100 + 30 * len(self.matrix)):
            return all_positive(
                schur_margins(arb_mat(self._enclosure().tolist()).charpoly().coeffs())
            )

    def _enclosure(self) -> np.ndarray:
        size = self.traced.size
        results = self.traced.linearised.at(balls, self.traced.values)([arb(1)] * size)
        return np.array(results[size:]).reshape(size, size)[np.ix_(self.entries, self.entries)]

    def centre(self) -> np.ndarray:
        """The fixed point."""
        return np.linalg.solve(
            (np.eye(len(self.matrix), dtype=int) - self.matrix).astype(float),
            self.offset.astype(float),
        )


def linear_map(traced: Trace, entries: Sequence[int]) -> Linear:
    """The autonomous map on these entries, if it is affine."""
    if len(entries) > LARGEST:
        raise NotApplicable(
            f"the state has {len(entries)} entries, and a certificate takes at most {LARGEST}"
        )
    for rounds in (False, True):
        found = affine_part(traced.program, traced.values, list(entries), rounds)
        if (
            found is not None
            and traced.program.exact
            and not np.delete(found[0], entries, axis=1).any()
        ):
            return Linear(traced, entries, found[0][:, entries], found[1], not rounds)
    if traced.loss is not None:
        raise NotApplicable("the loss is not quadratic, so the map is not linear")
    raise NotApplicable("the map is not linear, and has no frozen family that is")
