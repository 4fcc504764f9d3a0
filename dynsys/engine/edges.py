"""The frozen map's threshold, decay and cone for every cell of a grid, from one derivation."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dynsys.engine import algebra
from dynsys.engine.frozen import Family, NeedsValues, S, derive_family
from dynsys.engine.graph import Trace
from dynsys.model.errors import NotApplicable
from dynsys.model.values import exact

COLUMNS = 4  # S*, the shift, and the two entries of the cone's covector


@dataclass(frozen=True)
class EdgeOverGrid:
    """For a probed rule with `count` states."""

    rule: Trace
    count: int

    def __call__(self, swept: Mapping[str, np.ndarray], cells: int) -> np.ndarray:
        """A row of COLUMNS for each cell; S* is NaN where there is no threshold."""
        swept = {name: values for name, values in swept.items() if name in self.rule.slots}
        try:
            with np.errstate(all="ignore"):
                return self._by_formula(swept, cells)
        except NeedsValues as error:
            name = min(error.names)
        except NotApplicable:
            if not swept:
                return np.tile([np.nan, 0, np.nan, np.nan], (cells, 1))
            name = min(swept)
        rows = np.empty((cells, COLUMNS))
        for value in np.unique(swept[name]):
            chosen = swept[name] == value
            values = tuple(
                exact(value) if slot == name else old
                for slot, old in zip(self.rule.slots, self.rule.values)
            )
            rest = {other: column[chosen] for other, column in swept.items() if other != name}
            rows[chosen] = EdgeOverGrid(replace(self.rule, values=values), self.count)(
                rest, chosen.sum()
            )
        return rows

    @functools.lru_cache(maxsize=16)  # noqa: B019
    def _formulas(self, free: tuple[str, ...]) -> tuple[Family, list[list[Any]]]:
        """The family, and the coefficients in S of each factor that may vanish at S*."""
        family = derive_family(self.rule, self.count, free)
        factors = {
            str(f): f for _, boundary in family.boundaries() for f, _ in boundary.factor()[1]
        }
        return family, [algebra.coefficients(factor, S) for factor in factors.values()]

    def _by_formula(self, swept: Mapping[str, np.ndarray], cells: int) -> np.ndarray:
        family, factors = self._formulas(tuple(sorted(swept)))
        at = {f"p_{name}": values for name, values in swept.items()}
        threshold = np.full(cells, np.inf)
        for factor in factors:
            parts = [
                np.broadcast_to(algebra.substitute(part, at, np.float64), cells) for part in factor
            ]
            threshold = np.fmin(threshold, _least_positive_root(np.array(parts).T))
        below = at | {S: np.where(np.isinf(threshold), 1, threshold / 2)}
        for margin in algebra.schur_margins(
            [c.at(below, np.float64) for c in family.characteristic]
        ):
            threshold = np.where(margin > 0, threshold, np.nan)
        own, push = np.nan, np.nan
        if len(family.matrix) == 2:
            own, push = (entry.at(at | {S: threshold}, np.float64) for entry in family.matrix[0])
        return np.column_stack(
            np.broadcast_arrays(threshold, family.shift.at(at, np.float64), -(own + 1), -push)
        )


def _least_positive_root(rows: np.ndarray) -> np.ndarray:
    """Of each row of coefficients, from the constant up; infinite if it has none."""
    degree = rows.shape[1] - 1
    if degree < 1:
        return np.full(len(rows), np.inf)
    # In 1/S the leading coefficient is the constant, and a falling degree only adds zeros.
    top = -rows[:, 1:] / rows[:, :1]
    finite = np.isfinite(top).all(axis=1)
    if degree > 1:
        companion = np.tile(np.eye(degree, k=-1), (len(rows), 1, 1))
        companion[finite, 0] = top[finite]
        top = np.linalg.eigvals(companion)
    largest = np.where((abs(top.imag) <= 1e-7 * abs(top)) & (top.real > 0), top.real, 0).max(axis=1)
    least = 1 / largest
    least[~finite] = _least_positive_root(rows[~finite, 1:])
    return least
