"""Each cell's frozen map: what is worked out before a run, and what is left to each step."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dynsys.engine.frozen.core import core_of
from dynsys.engine.frozen.family import Family
from dynsys.engine.frozen.step_thresholds import Case, Edges
from dynsys.engine.tracing.trace import Trace
from dynsys.model.errors import NotApplicable

MOST_CHOICES = 5


class StepMap(NamedTuple):
    """In symbols. S is the top eigenvalue of (H + shifts)/divisors, and w = 2·S·inverse."""

    inverse: Any
    exists: Any
    divisors: Sequence[Any]
    shifts: Sequence[Any]


@dataclass(frozen=True)
class Thresholds:
    """A cell's columns hold a number for each case, then the covector of its cone."""

    edges: Edges

    @staticmethod
    def of(traced: Trace, varied: tuple[int, ...]) -> "Thresholds":
        """Raises NotApplicable if no step of any cell can have a w."""
        if traced.rule is None:
            raise NotApplicable("a plain map has no frozen map; that belongs to optimizers")
        found = Thresholds(Edges(core_of(replace(traced.rule, values=traced.values)), varied))
        if len(found.edges.choices.outputs) > MOST_CHOICES:
            raise NotApplicable(
                f"a sweep follows w through at most {MOST_CHOICES} switches that depend on t"
            )
        cases = list(found.cases.values())
        if not any(isinstance(case, Case) and case.family for case in cases):
            raise NotApplicable(
                next((c for c in cases if isinstance(c, str)), "the gradient has no effect on x")
            )
        return found

    @property
    def cases(self) -> dict[tuple[bool, ...], Case | str]:
        every = itertools.product((False, True), repeat=len(self.edges.choices.outputs))
        return {chosen: self.edges.case(chosen) for chosen in every}

    @property
    def width(self) -> int:
        return len(self.cases) + 2

    @property
    def is_steady(self) -> bool:
        """Whether a cell has one frozen map, which holds at every step."""
        core = self.edges.core
        return len(self.cases) == 1 and core.guard is None and not core.rule.program.timed

    @functools.lru_cache(maxsize=16)  # noqa: B019
    def _limit(self) -> Case | None:
        """The frozen map that has the cone, if the rule's steps tend to one."""
        try:
            rule, period = self.edges.core.rule.whole_period
        except NotApplicable:
            return None
        edges = Edges(replace(self.edges.core, rule=rule), self.edges.free)
        case = None if period > 1 or edges.choices.outputs else edges.case(())
        return case if isinstance(case, Case) else None

    @property
    def cone_family(self) -> Family | None:
        case = None if self.edges.core.is_forced else self._limit()
        return case.family if case and case.family and len(case.family.states) == 2 else None

    def columns(self, free: Sequence[np.ndarray], cells: int, with_cone: bool) -> np.ndarray:
        table = np.zeros((cells, self.width))
        for k, case in enumerate(self.cases.values()):
            table[:, k] = (
                np.nan if isinstance(case, str) else case.steady_inverse(case.on_floats(1.0, free))
            )
        if with_cone and (limit := self._limit()):
            table[:, -2], table[:, -1] = limit.covector(limit.on_floats(1.0, free))
        return table

    def at(self, t: Any, free: Sequence[Any], columns: Sequence[Any], p: Sequence[Any]) -> StepMap:
        choices, size = self.edges.choices([t], free), len(p)
        found = StepMap(0, 0, [1] * size, [0] * size)
        for column, (chosen, case) in zip(columns, self.cases.items()):
            if isinstance(case, str):
                continue
            edge = case.edge(case.on_symbols(t, free), column)
            kinds = case.family.kinds if case.family else [0] * size
            marks = p if case.family and case.family.marked else [1] * size
            divisors = [np.divide(mark, edge.gains[kind]) for mark, kind in zip(marks, kinds)]
            shifts = [edge.shifts[kind] for kind in kinds]
            own = StepMap(edge.inverse, edge.exists * (column == column), divisors, shifts)
            is_met = _all_met(choices, chosen)
            found = StepMap(*(_where(is_met, new, old) for new, old in zip(own, found)))
        return found


def _all_met(choices: Sequence[Any], chosen: Sequence[bool]) -> Any:
    met = 1
    for choice, one in zip(choices, chosen):
        met = met * (choice if one else 1 - choice)
    return met


def _where(condition: Any, new: Any, old: Any) -> Any:
    if isinstance(condition, int):
        return new
    if isinstance(new, list):
        return [np.where(condition, a, b) for a, b in zip(new, old)]
    return np.where(condition, new, old)
