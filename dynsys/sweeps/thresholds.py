"""Each cell's frozen map: what is worked out before a run, and what is left to each step."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dynsys.engine.frozen.core import core_of
from dynsys.engine.frozen.family import Family
from dynsys.engine.frozen.sharpness import Scaling
from dynsys.engine.frozen.step_thresholds import Case, Edges
from dynsys.engine.tracing.symbols import Symbolic, Symbols, node_of, wrapped
from dynsys.engine.tracing.trace import Trace
from dynsys.model.errors import NO_FROZEN_MAP, NotApplicable
from dynsys.sweeps.records import Entry

MOST_CHOICES = 5


class CellConstants(NamedTuple):
    """What is worked out for each cell before its run, and then given to it as parameters."""

    inverses: Entry  # for each case, the part of 1/S* that does not change with t
    covector: Entry  # of its cone; zeros if it has none


NO_CONSTANTS = CellConstants((), ())


@dataclass(frozen=True)
class Thresholds:
    edges: Edges

    @staticmethod
    def of(traced: Trace, varied: tuple[int, ...]) -> "Thresholds":
        """Raises NotApplicable if no step of any cell can have a w."""
        if traced.rule is None:
            raise NotApplicable(NO_FROZEN_MAP)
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

    def blank(self, *cells: int) -> CellConstants:
        return CellConstants(np.zeros((len(self.cases), *cells)), np.zeros((2, *cells)))

    def constants(
        self, free: Sequence[np.ndarray], shape: tuple[int, ...], with_cone: bool
    ) -> CellConstants:
        """For a grid of cells, from parameters that broadcast to it."""
        found = self.blank(*shape)
        for k, case in enumerate(self.cases.values()):
            if isinstance(case, str):
                found.inverses[k] = np.nan
            else:
                found.inverses[k] = case.steady_inverse(case.on_floats(1.0, free))
        if with_cone and (limit := self._limit()):
            found.covector[0], found.covector[1] = limit.covector(limit.on_floats(1.0, free))
        return found

    def at(
        self, t: Symbolic, free: Sequence[Symbolic], constants: CellConstants, p: Symbols
    ) -> tuple[Scaling, Symbolic]:
        """Step t's scaling in symbols, and a symbol that is 0 where it has no threshold."""
        choices = self.edges.choices([t], free)
        size = len(p)
        divisors = [1] * size
        shifts = [0] * size
        inverse = 0
        exists = 0
        for steady, (chosen, case) in zip(constants.inverses, self.cases.items()):
            if isinstance(case, str):
                continue
            edge = case.edge(case.on_symbols(t, free), steady)
            kinds = case.family.kinds if case.family else [0] * size
            marks = p if case.family and case.family.marked else [1] * size
            choose = functools.partial(_where, _all_met(choices, chosen))
            own = (np.divide(mark, edge.gains[kind]) for mark, kind in zip(marks, kinds))
            divisors = list(map(choose, own, divisors))
            shifts = list(map(choose, (edge.shifts[kind] for kind in kinds), shifts))
            inverse = choose(edge.inverse, inverse)
            exists = choose(edge.exists * (steady == steady), exists)
        return Scaling(
            wrapped(map(node_of, divisors)), wrapped(map(node_of, shifts)), inverse
        ), exists


def _all_met(choices: Symbols, chosen: Sequence[bool]) -> Symbolic:
    met = 1
    for choice, one in zip(choices, chosen):
        met = met * (choice if one else 1 - choice)
    return met


def _where(condition: Symbolic, new: Symbolic, old: Symbolic) -> Symbolic:
    return new if isinstance(condition, int) else np.where(condition, new, old)
