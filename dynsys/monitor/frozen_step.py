"""The frozen map of a real optimizer's last step, over all its groups.

Each weight has its own threshold, from its group's settings and its own count of steps. It enters
as a gain beside p, so that w is one eigenvalue. That is exact where each threshold is a flip.
"""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from dynsys.bridges.torch_hessians import Weights
from dynsys.engine.frozen.edge import EDGE
from dynsys.model.errors import NotApplicable
from dynsys.monitor.groups import Edge, Member

Operator = Callable[[torch.Tensor], torch.Tensor]
NUDGE = 1.01
ALIKE = 1.005  # thresholds that change by factors this close leave the top eigenvector as it is


@dataclass(frozen=True)
class Scaling:
    weights: Weights
    root: torch.Tensor | None  # of gain/p; None if that is 1 everywhere
    shifts: list[float]  # coupled weight decay, by weight
    change: torch.Tensor | None  # the share by which each entry of p moved in one step
    mean_change: float

    @property
    def only_shift(self) -> float | None:
        """What is added to every eigenvalue, if nothing else is done to the Hessian."""
        return self.shifts[0] if self.root is None and len(set(self.shifts)) == 1 else None

    def of(self, times: Operator) -> Operator:
        # Made once, since fresh memory is slow to touch.
        room = None if self.root is None else torch.empty_like(self.root)

        def scaled_times(vector: torch.Tensor) -> torch.Tensor:
            scaled = vector if self.root is None else torch.mul(self.root, vector, out=room)
            result = times(scaled)
            if any(self.shifts):
                parts = zip(self.weights.split(result), self.weights.split(scaled), self.shifts)
                for total, part, shift in parts:
                    total.add_(part, alpha=shift)
            return result if self.root is None else result.mul_(self.root)

        return scaled_times

    def shift_along(self, vector: torch.Tensor | None) -> float:
        """What coupled decay adds to the eigenvalue of this vector."""
        if vector is None or not any(self.shifts):
            return 0.0
        pieces = self.weights.split(vector if self.root is None else self.root * vector)
        return float(self.weights.to_numpy([p.square().sum() for p in pieces]) @ self.shifts)

    def change_along(self, vector: torch.Tensor | None) -> float:
        if self.change is None or vector is None:
            return self.mean_change
        return float(self.weights.dots(vector[None], vector * self.change)[0])


class Factor(NamedTuple):
    """On every learning rate, to make w 2."""

    value: float
    is_final: bool  # false if the groups' thresholds change so unequally that the eigenvector turns


class FrozenStep:
    """With every learning rate multiplied by `factor`."""

    def __init__(
        self,
        weights: Weights,
        members: Mapping[torch.Tensor, Member],
        is_reached: Sequence[bool] | None = None,
        factor: float = 1.0,
    ) -> None:
        self.is_reached = is_reached or [True] * len(weights.tensors)
        self.weights = weights
        self.factor = factor
        self.members = [members[weight] for weight in weights.tensors]
        self.is_abrupt = any(member.rule.is_abrupt for member in self.members)

    @functools.cached_property
    def edges(self) -> list[Edge]:
        """By weight."""
        return [edge for (edge,) in self._edges_at([1])]

    def _edges_at(self, factors: Sequence[float]) -> list[list[Edge]]:
        known: dict[tuple, list[Edge]] = {}
        scaled = [self.factor * each for each in factors]
        keys = [(id(member.values), member.step) for member in self.members]
        for key, member in zip(keys, self.members):
            if key not in known:
                known[key] = member.rule.edges(member.values, member.step, scaled)
        return [known[key] for key in keys]

    @functools.cached_property
    def leader(self) -> int:
        """The weight with the lowest threshold, among those that have been trained."""
        inverses = np.where(self.is_trained, [edge.inverse for edge in self.edges], -1)
        if np.isnan(inverses).any():
            raise NotApplicable("at these settings its frozen map has no threshold")
        if not all(each.keeps_time for each in itertools.compress(self.members, self.is_trained)):
            raise NotApplicable("its running averages of its own settings have not settled")
        return int(np.argmax(inverses))

    @functools.cached_property
    def is_trained(self) -> list[bool]:
        """A weight that gets no gradient is left still, and one that never had any has no state."""
        found = [m.has_state and reached for m, reached in zip(self.members, self.is_reached)]
        if any(found):
            return found
        if any(member.rule.p for member in self.members):
            raise NotApplicable("the optimizer has no state yet; step it, or load its state_dict")
        return list(self.is_reached)

    @property
    def inverse(self) -> float:
        """1/S*."""
        return self.edges[self.leader].inverse

    @property
    def is_stored(self) -> bool:
        """Whether the optimizer's state gives the last step's p, with no gradient."""
        return all(member.rule.p.is_stored for member in self.members if member.rule.p)

    def p(self, gradient: Callable[[], torch.Tensor]) -> torch.Tensor | None:
        """That of the last step if it is stored, and else of the next; None if it is always 1."""
        if not any(member.rule.p for member in self.members):
            return None
        return self._p(None if self.is_stored else gradient())

    def _p(self, gradient: torch.Tensor | None) -> torch.Tensor:
        """That of the last step; or, for a gradient, that of the next."""
        space = self.weights
        p = space.empty(1)[0].fill_(1)
        slopes = space.split(p if gradient is None else gradient)
        parts = zip(self.members, self.is_trained, space.tensors, space.split(p), slopes)
        for member, is_trained, weight, piece, slope in parts:
            if is_trained and (rule := member.rule.p):
                live = member.live(weight, space.dtype)
                if gradient is None:
                    piece.copy_(rule.of_last_step(live))
                else:
                    piece.copy_(rule.of_next_step(live, slope.to(weight.device)))
        return p

    def scaling(
        self, gradient: Callable[[], torch.Tensor], earlier: torch.Tensor | None
    ) -> Scaling:
        """`earlier` is p one step ago. p's move is the greater of that step's and the next's."""
        shifts = [edge.shift for edge in self.edges]
        gains = [
            (edge.inverse / self.inverse if self.inverse else 1.0) * is_trained
            for edge, is_trained in zip(self.edges, self.is_trained)
        ]
        p = self.p(gradient)
        if p is None and set(gains) == {1}:
            return Scaling(self.weights, None, shifts, None, 0.0)
        lags = any(member.rule.p.lags for member in self.members if member.rule.p)
        change = None if p is None or earlier is None else _change(p, earlier)
        if p is not None and self.is_stored and not lags:
            # Rows that these batches reach, and that the training's seldom do, would jump.
            ahead = _change(p, self._p(gradient()))
            change = ahead if change is None else torch.maximum(change, ahead, out=ahead)
        mean = 0.0 if p is None else np.nan
        if change is not None:
            mean = change.mean(dtype=torch.float32).item()
        p = self._p(None) if p is None else p
        for piece, gain, edge in zip(self.weights.split(p), gains, self.edges):
            if edge.divides and gain:
                piece.div_(gain).rsqrt_()
            else:
                piece.fill_(gain**0.5)
        return Scaling(self.weights, p, shifts, change, mean)

    def factor_to_edge(self, w: float, shares: np.ndarray) -> Factor:
        """From each weight's share of the top eigenvector, to first order in that vector's change.

        1/S* is nearly in proportion to the learning rate, so Newton's method needs few steps.
        """
        if not w > 0:
            return Factor(np.inf if w <= 0 else np.nan, True)
        present = np.array([edge.inverse for edge in self.edges])
        moves = (present > 0) & self.is_trained
        valid = 1.0
        factor = EDGE / w
        for _ in range(30):
            edges = self._edges_at([factor, factor * NUDGE])
            inverses = np.array([[edge.inverse for edge in pair] for pair in edges])
            growth = inverses[moves] / present[moves, None]
            with np.errstate(all="ignore"):
                here, near = np.log(w / EDGE * shares[moves] @ growth)
                if abs(here) < 1e-7:
                    return Factor(float(factor), growth[:, 0].max() <= ALIKE * growth[:, 0].min())
                if np.isfinite(near - here):
                    valid = factor
                    factor *= NUDGE ** (here / (here - near))
                else:  # weight decay alone is unstable there
                    factor = (valid * factor) ** 0.5
        return Factor(np.nan, True)


def _change(p: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """Between 0 and 1, for each entry."""
    larger = torch.maximum(p, other)
    return (p - other).abs_().div_(larger).nan_to_num_(0).bfloat16()
