"""A quadratic split into modes, each of which follows the frozen family with a w of its own.

The Hessian falls into blocks of coordinates that it couples. If those of a block share one p, the
eigenvectors of gain·(H + shift) there do not move with p, and so they split the rule's step at
every p. A diagonal Hessian has blocks of one coordinate, and a scalar p serves any block.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from dynsys.engine.arithmetic.balls import rational
from dynsys.engine.arithmetic.float_balls import FloatBalls
from dynsys.engine.arithmetic.matrices import each, echelon, nearest_floats
from dynsys.engine.frozen.family import Family
from dynsys.engine.frozen.preconditioner_bounds import Curvatures, marked_registers
from dynsys.engine.tracing.linearity import AffineRow, gradient_rows, is_quadratic
from dynsys.engine.tracing.rule import Rule
from dynsys.engine.tracing.trace import Trace
from dynsys.model.errors import NotApplicable

LARGEST_BLOCK = 2000
_NOT_POSITIVE = "the curvature is not positive"


@dataclass(frozen=True)
class Block:
    """Its modes have the eigenvalues of gains·curvature, and the sharpness of that over p."""

    coordinates: list[int]
    curvature: np.ndarray  # H + shift, of rationals
    gains: np.ndarray
    flat: int = 0  # how many of those eigenvalues are 0; the others are positive

    @property
    def is_coupled(self) -> bool:
        return len(self.coordinates) > 1

    @functools.cached_property
    def floats(self) -> np.ndarray:
        """The curvature, to the nearest float64."""
        return nearest_floats(self.curvature)

    @np.errstate(all="ignore")
    def is_below(self, ceiling: float) -> bool:
        """Whether every eigenvalue is below this, which need not be rational for that."""
        if not math.isfinite(ceiling):
            return False
        gap = -self.floats
        diagonal = Fraction(ceiling) / self.gains - self.curvature.diagonal()
        np.fill_diagonal(gap, nearest_floats(diagonal))
        return bool(FloatBalls.nearest(gap).definiteness())


@dataclass(frozen=True)
class Modes:
    blocks: list[Block]  # those with a mode of positive curvature that the rule moves
    curvatures: Curvatures

    @property
    def count(self) -> int:
        return sum(len(block.coordinates) - block.flat for block in self.blocks)

    @property
    def left_out(self) -> int:
        """How many directions are flat, or held still by the rule."""
        return len(self.curvatures.diagonal) - self.count

    def tops(self, ceilings: Sequence[float]) -> list[Fraction]:
        """A bound on each block's eigenvalues, given a proposed one for each coupled block."""
        coupled = [block for block in self.blocks if block.is_coupled]
        if len(ceilings) != len(coupled) or not all(map(Block.is_below, coupled, ceilings)):
            raise NotApplicable("no bound on the Hessian's eigenvalues is proved")
        proved = map(Fraction, ceilings)
        return [
            next(proved) if block.is_coupled else block.gains.item() * block.curvature.item()
            for block in self.blocks
        ]


def decouple(family: Family, rule: Rule, traced: Trace) -> Modes:
    """The modes of the traced loss under a marked rule. Raises NotApplicable if it has none."""
    rows = _gradient(traced)
    if any(row.constant for row in rows) and not (family.sees_only_gradient or family.rest):
        raise NotApplicable(
            "the rule uses x itself and the minimum is not at 0, so it need not rest there"
        )
    if any(unit.names for strand in family.strands for unit in strand.units):
        raise NotApplicable("p divides a buffer in some coordinates, and the step in others")
    registers = marked_registers(rule)
    blocks = []
    groups = list(_coupled_groups(rows))
    for group in groups:
        gains = family.gains[group]
        if not gains.any():
            continue
        if not gains.all():
            raise NotApplicable("the Hessian couples coordinates that move to some that are held")
        if len({registers[i] for i in group}) > 1:
            raise NotApplicable(
                "the Hessian couples coordinates that each have a p of their own, so no fixed "
                "directions split the step; that takes a diagonal Hessian, or one scalar p"
            )
        block = Block(group, _curvature(rows, group, family.shifts), gains)
        if block.curvature.any():
            flat = _flat_directions(block)
            blocks.append(replace(block, flat=flat) if flat else block)
    if not blocks:
        raise NotApplicable(_NOT_POSITIVE)
    diagonal = [row.slopes.get(i, Fraction(0)) for i, row in enumerate(rows)]
    return Modes(blocks, Curvatures(diagonal, len(groups) < len(rows)))


def _gradient(traced: Trace) -> list[AffineRow]:
    assert traced.loss is not None
    rows = gradient_rows(traced)
    if not is_quadratic(traced):
        raise NotApplicable(
            "the loss is not quadratic, so the frozen map changes with x as well as p"
        )
    if rows is None or not traced.loss.exact:
        raise NotApplicable("the loss has irrational or rounded constants")
    pairs = ((i, j, slope) for i, row in enumerate(rows) for j, slope in row.slopes.items())
    if any(rows[j].slopes.get(i) != slope for i, j, slope in pairs):
        raise NotApplicable("the gradient's matrix is not symmetric")
    return rows


def _coupled_groups(rows: Sequence[AffineRow]) -> Iterator[list[int]]:
    """The connected parts of the graph whose edges are the Hessian's entries."""
    seen = set[int]()
    for first in range(len(rows)):
        if first in seen:
            continue
        seen.add(first)
        group = [first]
        for i in group:
            further = rows[i].slopes.keys() - seen
            seen |= further
            group += further
        yield sorted(group)


def _curvature(rows: Sequence[AffineRow], group: list[int], shifts: np.ndarray) -> np.ndarray:
    if len(group) > LARGEST_BLOCK:
        raise NotApplicable(
            f"the Hessian couples {len(group):,} coordinates, and a certificate takes at most "
            f"{LARGEST_BLOCK:,}"
        )
    place = {i: k for k, i in enumerate(group)}
    matrix = np.full((len(group), len(group)), Fraction(0))
    for k, i in enumerate(group):
        matrix[k, [place[j] for j in rows[i].slopes]] = list(rows[i].slopes.values())
        matrix[k, k] += shifts[i]
    return matrix


@np.errstate(all="ignore")
def _flat_directions(block: Block) -> int:
    """How many eigenvalues are 0. Raises NotApplicable unless the others are proved positive."""
    size = len(block.coordinates)
    rank = size
    if not block.is_coupled:
        is_positive = block.curvature.item() > 0
    elif (is_positive := FloatBalls.nearest(block.floats).definiteness()) is None:
        # A symmetric matrix is semidefinite if it is definite on columns that span it.
        _, spanning = echelon(each(rational, block.curvature))
        rank = len(spanning)
        is_positive = FloatBalls.nearest(block.floats[np.ix_(spanning, spanning)]).definiteness()
    if is_positive is None:
        raise NotApplicable("the Hessian is too nearly singular to prove the sign of its curvature")
    if not is_positive:
        raise NotApplicable(f"{_NOT_POSITIVE} in every direction")
    return size - rank
