"""Python's `if` on a traced value: the code is run again down each branch, and the ends joined."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from dynsys.bridges.importing import terms
from dynsys.bridges.importing.refusals import NeedsValues, Refused, Untraceable
from dynsys.bridges.importing.terms import Term
from dynsys.model.values import ANYWHERE, Range, exact, show

T = TypeVar("T")
MOST_PATHS = 300
MOST_IN_A_ROW = 8  # branches on the state or on t, in one step
_OPPOSITES = {
    "less": "greater_equal",
    "less_equal": "greater",
    "greater": "less_equal",
    "greater_equal": "less",
    "equal": "not_equal",
    "not_equal": "equal",
}


class Invalid(Exception):
    """The library refuses these parameters."""


@dataclass(frozen=True)
class Fork(Generic[T]):
    condition: Term
    yes: "Tree[T]"
    no: "Tree[T]"


Tree: TypeAlias = "Fork[T] | T"


@dataclass
class _Path:
    decided: dict[Term, bool]
    fresh: list[Term] = field(default_factory=list)  # what this run was the first to ask
    follows_samples: bool = False


_path: ContextVar[_Path] = ContextVar("path")


def decide(condition: Term) -> bool:
    """Which way this run goes."""
    condition = terms.reshaped(terms.mask(condition), ())
    path = _path.get()
    if condition.is_constant or (path.follows_samples and not condition.is_fixed):
        return bool(condition.sample)
    if condition not in path.decided:
        if sum(not each.is_fixed for each in path.decided) >= MOST_IN_A_ROW:
            raise Untraceable(f"one step branches on its state more than {MOST_IN_A_ROW} times")
        path.decided[condition] = bool(condition.sample)
        path.fresh.append(condition)
    return path.decided[condition]


@contextmanager
def one_way() -> Iterator[None]:
    """For a step whose results are discarded: only the parameters open branches."""
    _path.get().follows_samples = True
    try:
        yield
    finally:
        _path.get().follows_samples = False


class Explorer:
    """Runs code down all its branches, and learns the parameters' ranges from those it refuses."""

    def __init__(self) -> None:
        self.ranges: dict[str, Range] = {}
        self._settled: dict[Term, bool] = {}

    def tree(self, run: Callable[[], T]) -> "Tree[T]":
        accepted: list[dict[Term, bool]] = []  # the decisions of each run that the library took
        tests: set[Term] = set()  # with which it refused others
        runs = itertools.count(1)

        def grow(decided: dict[Term, bool]) -> "Tree[T] | BaseException":
            if next(runs) > MOST_PATHS:
                raise Refused(f"one step branches in more than {MOST_PATHS} ways")
            path = _Path(self._settled | decided)
            token = _path.set(path)
            try:
                found: Tree[T] | BaseException = run()
                accepted.append(path.decided)
            except (Exception, Untraceable) as error:
                found = error
            finally:
                _path.reset(token)
            for count, condition in reversed(list(enumerate(path.fresh))):
                if isinstance(found, Untraceable):
                    break
                went = path.decided[condition]
                earlier = {each: path.decided[each] for each in path.fresh[:count]}
                other = grow(decided | earlier | {condition: not went})
                if isinstance(other, Invalid) or isinstance(found, Invalid):
                    tests.add(condition)
                found = self._fork(condition, {went: found, not went: other})
            return found

        found = grow({})
        if isinstance(found, BaseException):
            raise found
        for condition in sorted(tests, key=lambda each: each.birth):
            # A test that depends on another, as in `a > 0 and b > 0`, is no range.
            if {decided.get(condition) for decided in accepted} == {bool(condition.sample)}:
                self._require(condition, bool(condition.sample))
        return found

    def _fork(
        self, condition: Term, sides: Mapping[bool, "Tree[T] | BaseException"]
    ) -> "Tree[T] | BaseException":
        failed = [side for side, found in sides.items() if isinstance(found, BaseException)]
        if not failed:
            return Fork(condition, sides[True], sides[False])  # type: ignore[arg-type]
        if len(failed) == 2:
            return sides[bool(condition.sample)]
        error = sides[failed[0]]
        if isinstance(error, Invalid | ZeroDivisionError):
            return sides[not failed[0]]  # the library has no step there to differ from
        if not condition.is_fixed:
            return error
        if not self._can_avoid(condition, failed[0]):
            raise NeedsValues(leaf.detail for leaf in condition.leaves)
        self._require(condition, not failed[0])
        return sides[not failed[0]]

    def _can_avoid(self, condition: Term, holds: bool) -> bool:
        """Whether a range around the given value, and wider than it, leaves out this side."""
        if (bound := _bound(condition, not holds)) is None or bool(condition.sample) == holds:
            return False
        parameter, relation, number = bound
        left = _narrowed(self.ranges.get(parameter.detail, ANYWHERE), relation, number)
        is_left_out = relation != "not_equal" or exact(number) not in left
        return is_left_out and exact(number) != exact(float(parameter.sample))

    def _require(self, condition: Term, holds: bool) -> None:
        self._settled[condition] = holds
        if (bound := _bound(condition, holds)) is not None:
            parameter, relation, number = bound
            name = parameter.detail
            self.ranges[name] = _narrowed(self.ranges.get(name, ANYWHERE), relation, number)

    def joined(self, tree: "Tree[dict[Hashable, Term]]") -> dict[Hashable, Term]:
        """One term for each key. A branch that lacks a key has no use for its value."""
        if not isinstance(tree, Fork):
            return tree
        for holds, other in ((True, tree.no), (False, tree.yes)):
            if self._is_out_of_range(tree.condition, holds):
                return self.joined(other)
        yes = self.joined(tree.yes)
        no = self.joined(tree.no)
        choose = self.chooser(tree.condition)
        return yes | no | {key: choose(yes[key], no[key]) for key in yes.keys() & no.keys()}

    def chooser(self, condition: Term) -> Callable[[Term, Term], Term]:
        """`where(condition, yes, no)`, put as deep as it goes, so that the two share the rest."""
        points = {holds: self._only_point(condition, holds) for holds in (True, False)}

        @functools.cache
        def differences(yes: Term, no: Term) -> frozenset[tuple[Term, Term]]:
            if yes is no:
                return frozenset()
            if not _are_parallel(yes, no):
                return frozenset([(yes, no)])
            return frozenset().union(*map(differences, yes.operands, no.operands))

        @functools.cache
        def choose(yes: Term, no: Term) -> Term:
            if yes is no:
                return yes
            # `if weight_decay != 0` only saves work: the general branch is right at 0 too.
            for general, special, point in ((yes, no, points[False]), (no, yes, points[True])):
                if point and len(set(terms.substituted([general, special], point))) == 1:
                    return general
            if _are_parallel(yes, no):
                differing = [pair for pair in zip(yes.operands, no.operands) if differences(*pair)]
                if len(differing) == 1 or len(differences(yes, no)) == 1:
                    return terms.rebuilt(yes, list(map(choose, yes.operands, no.operands)))
            return terms.where(condition, yes, no)

        return choose

    def _is_out_of_range(self, condition: Term, holds: bool) -> bool:
        if (bound := _bound(condition, holds)) is None or bool(condition.sample) == holds:
            return False
        parameter, _, number = bound
        return exact(number) not in self.ranges.get(parameter.detail, ANYWHERE)

    def _only_point(self, condition: Term, holds: bool) -> dict[Term, float]:
        """A parameter with its value, if this side of the condition leaves it only one."""
        if (bound := _bound(condition, holds)) is None:
            return {}
        parameter, relation, number = bound
        left = _narrowed(self.ranges.get(parameter.detail, ANYWHERE), relation, number)
        return {parameter: number} if left.low == left.high == exact(number) else {}


def ends(tree: "Tree[Any]") -> Iterator[tuple[dict[Term, bool], Any]]:
    """Each path's decisions, and its result."""
    if not isinstance(tree, Fork):
        yield {}, tree
        return
    for holds, side in ((True, tree.yes), (False, tree.no)):
        for decided, end in ends(side):
            yield {tree.condition: holds} | decided, end


def _are_parallel(a: Term, b: Term) -> bool:
    """Whether they are one operation on other operands, and neither is a part of the other."""
    older, newer = sorted((a, b), key=lambda each: each.birth)
    return (
        bool(a.operands)
        and (a.kind, a.shape) == (b.kind, b.shape)
        and np.array_equal(a.detail, b.detail)
        and [(x.shape, x.is_mask) for x in a.operands] == [(x.shape, x.is_mask) for x in b.operands]
        and older not in terms.below([newer])
    )


def _bound(condition: Term, holds: bool) -> tuple[Term, str, float] | None:
    """The parameter, the relation and the number, if it compares one with a constant."""
    if condition.kind not in _OPPOSITES:
        return None
    parameter, number = condition.operands
    if parameter.kind != "parameter" or not number.is_constant or not abs(number.sample) < 1e300:
        return None
    return parameter, condition.kind if holds else _OPPOSITES[condition.kind], float(number.sample)


def _narrowed(allowed: Range, relation: str, number: float) -> Range:
    low, high = (end.strip() for end in allowed.text.split(","))
    bound = exact(number)
    if relation == "not_equal" and bound in (allowed.low, allowed.high):
        relation = "greater" if bound == allowed.low else "less"
    if bound in allowed and relation in ("greater", "greater_equal", "equal"):
        low = f"{'(' if relation == 'greater' else '['}{show(bound)}"
    if bound in allowed and relation in ("less", "less_equal", "equal"):
        high = f"{show(bound)}{')' if relation == 'less' else ']'}"
    return Range(f"{low}, {high}")
