"""Tracing a PyTorch optimizer: its first step, which makes its state, and any later one."""

import inspect
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from dynsys.bridges.importing import terms
from dynsys.bridges.importing.branches import Explorer, Fork, Invalid, Tree, decide, ends, one_way
from dynsys.bridges.importing.refusals import Untraceable
from dynsys.bridges.importing.step import State, Step, X, state_leaf, time
from dynsys.bridges.importing.terms import Term
from dynsys.bridges.importing.torch_numbers import Number, term_of
from dynsys.bridges.importing.torch_places import name_of, places, words
from dynsys.bridges.importing.torch_tensors import Traced, Tracing

Values = dict[Hashable, Term]
MOST_GUESSES = 32


class _Moves(BaseException):
    """A later step changes these, so they are states too."""

    def __init__(self, values: Values) -> None:
        self.values = values


class _First(NamedTuple):
    after: Values
    starts: dict[Hashable, list[Term]]  # what each may have been before the step


def take_step(optimizer: Any, closure: Callable[[], Any]) -> None:
    """As a training loop does. The closure is offered too, for methods that need the loss."""
    closure()
    if inspect.signature(optimizer.step).parameters:
        optimizer.step(closure)
    else:
        optimizer.step()


class _Run:
    """A fresh optimizer on a traced x."""

    def __init__(self, make: Callable[..., Any], keywords: Mapping[str, Any], x: Term) -> None:
        self.x = Traced.of(x).requires_grad_()
        try:
            self.optimizer = make([self.x], **tree_map_only(Term, Number, dict(keywords)))
        except (ValueError, AssertionError) as error:
            raise Invalid from error
        except Exception as error:
            if type(error).__module__ == "builtins":
                raise
            raise Invalid from error  # a package's own kind of error

    def step(self) -> None:
        def closure() -> Traced:
            self.x.grad = Traced.of(terms.gradient(self.x.term))
            return Traced.of(terms.value(self.x.term))

        take_step(self.optimizer, closure)

    def read(self) -> Values:
        found = {key: _term(place.value) for key, place in places(self.optimizer, self.x).items()}
        return {X: self.x.term, **found}

    def sharing(self) -> set[Hashable]:
        """The tensors whose memory is that of x, or of an earlier one."""
        seen = {self.x.shared}
        found = set()
        for key, place in places(self.optimizer, self.x).items():
            if isinstance(place.value, Traced):
                found |= {key} if place.value.shared in seen else set()
                seen.add(place.value.shared)
        return found

    def write(self, values: Values) -> None:
        self.x.assign(values[X])
        for key, place in places(self.optimizer, self.x).items():
            if key in values and isinstance(place.value, Traced):
                if place.value.term.size == values[key].size:
                    place.value.assign(terms.reshaped(values[key], place.value.term.shape))
                else:  # as it would be on another branch
                    place.put(Traced.of(values[key]))
            elif key in values and isinstance(place.value, bool):  # for `is True`
                place.put(decide(values[key]))
            elif key in values:
                place.put(Number(terms.reshaped(values[key], ())))


def _term(value: Any) -> Term:
    if isinstance(value, torch.Tensor):
        return torch.as_tensor(value).term
    return term_of(value)


class Tracer:
    def __init__(self, make: Callable[..., Any], keywords: Mapping[str, Any], x: Term) -> None:
        self.start = lambda: _Run(make, keywords, x)
        self.x = x
        self.explorer = Explorer()
        self.leaves: Values = {X: x}

    def step(self) -> Step:
        with Tracing() as tracing:
            first = self.explorer.tree(self._first_step)
            own = next(end for decided, end in ends(first) if _is_as_sampled(decided))
            after = self.explorer.joined(_mapped(first, lambda end: end.after))
            self.given = own.after
            self._add_states({key: term for key, term in after.items() if not term.is_fixed})
            later = self._later_steps()
        return self._joined(
            _mapped(first, lambda end: self._of_states(end.after)), later, own, tracing.rounds
        )

    def _first_step(self) -> _First:
        run = self.start()
        before = run.read()
        run.step()
        starts = {
            key: [before[key]] if key in before else _earlier_values(place.value)
            for key, place in places(run.optimizer, run.x).items()
        }
        return _First(run.read(), starts)

    def _add_states(self, values: Values) -> None:
        for key, term in values.items():
            if key not in self.leaves and key in self.given:
                self.leaves[key] = state_leaf(name_of(key), term.sample, self.x.size)

    def _later_steps(self) -> "Tree[Values]":
        while True:
            try:
                return self.explorer.tree(self._later_step)
            except _Moves as moves:
                self._add_states(moves.values)

    def _later_step(self) -> Values:
        run = self.start()
        with one_way():
            run.step()
        run.write(self.leaves)
        before = run.read()
        texts = words(run.optimizer, run.x)
        sharing = run.sharing()
        run.step()
        after = run.read()
        changed = {key: term for key, term in after.items() if term is not before.get(key)}
        known = changed.keys() & self.given.keys()
        if moving := {key: before[key] for key in changed if key in known - self.leaves.keys()}:
            raise _Moves(moving)
        faults = {
            "is only made after the first step": changed.keys() - known,
            "may be removed or shared by a step": before.keys() - after.keys(),
            "may come to share its memory with another": run.sharing() - sharing,
            "is not a number, and a rule's states are": {
                key for key, _ in words(run.optimizer, run.x).items() ^ texts.items()
            },
        }
        for fault, keys in faults.items():
            if keys:
                raise Untraceable(f"its state {min(map(name_of, keys))} {fault}")
        return self._of_states(after)

    def _of_states(self, values: Values) -> Values:
        return {
            key: _fitted(values[key], leaf) for key, leaf in self.leaves.items() if key in values
        }

    def _joined(
        self, first: "Tree[Values]", later: "Tree[Values]", own: _First, rounds: bool
    ) -> Step:
        t = time()
        following = self.explorer.joined(later)
        after = self.explorer.joined(first)
        clocks = {
            key: after[key] - 1
            for key, leaf in self.leaves.items()
            if following[key] is leaf + 1 and after[key].is_constant
        }
        guesses = {
            key: [clocks[key]] if key in clocks else own.starts[key]
            for key in self.leaves
            if key != X
        }
        is_first = terms.apply("equal", t, 1)
        candidates = list(self._starts(guesses))
        # SGD's first step is a later one without dampening.
        ignored = [{}, *({leaf: terms.term(0)} for leaf in self._parameters(following))]
        trials = itertools.product(ignored, candidates)
        found = next((each for each in trials if _repeats(first, later, each[0] | each[1])), None)
        if found is None:
            starts = candidates[0]
            choose = self.explorer.chooser(is_first)
            following |= {
                key: choose(after[key], following[key]) for key in after if key not in clocks
            }
        else:
            zeroed, starts = found
            changes = {leaf: terms.where(is_first, 0, leaf) for leaf in zeroed}
            following = dict(zip(following, terms.substituted(following.values(), changes)))
        # A rule's start cannot call `grad`, so the first step does.
        late = {
            leaf: terms.where(is_first, start, leaf)
            for leaf, start in starts.items()
            if _calls_loss(start)
        }
        starts |= {leaf: terms.broadcast(terms.term(0), leaf.shape) for leaf in late}
        results = terms.substituted([following[key] for key in self.leaves], late)
        states = (
            State(key, leaf, starts.get(leaf, leaf), result)
            for (key, leaf), result in zip(self.leaves.items(), results)
        )
        return Step(tuple(states), t, ranges=self.explorer.ranges, rounds=rounds)

    def _parameters(self, following: Values) -> list[Term]:
        return [each for each in terms.below(following.values()) if each.kind == "parameter"]

    def _starts(self, guesses: dict[Hashable, list[Term]]) -> Iterator[dict[Term, Term]]:
        leaves = [self.leaves[key] for key in guesses]
        for starts in itertools.islice(itertools.product(*guesses.values()), MOST_GUESSES):
            yield {leaf: _fitted(start, leaf) for leaf, start in zip(leaves, starts)}


def _fitted(value: Term, leaf: Term) -> Term:
    """In a state's shape. A library may hold one number where all entries are equal."""
    if value.size not in (1, leaf.size):
        raise Untraceable(f"its state {leaf.detail} changes its shape")
    return terms.taken([terms.number(value)], np.arange(leaf.size).reshape(leaf.shape) % value.size)


def _earlier_values(value: Any) -> list[Term]:
    """What a state that the first step made may have started from."""
    shape = _term(value).shape
    held = value.shared.history[:2] if isinstance(value, Traced) else []
    held = [each for each in held if each.size == math.prod(shape)]
    plain = [terms.broadcast(terms.term(number), shape) for number in (0, 1)]
    return list(
        dict.fromkeys(held[:1] if len(held) > 1 and held[0].is_fixed else [*held[:1], *plain])
    )


def _repeats(first: "Tree[Values]", later: "Tree[Values]", starts: dict[Term, Term]) -> bool:
    """Whether the first step is, term for term, a later step from these starts."""
    for decided, expected in ends(first):
        found = later
        while isinstance(found, Fork):
            (condition,) = terms.substituted([found.condition], starts)
            if not condition.is_constant and condition not in decided:
                return False
            found = found.yes if decided.get(condition, bool(condition.sample)) else found.no
        if dict(zip(found, terms.substituted(found.values(), starts))) != expected:
            return False
    return True


def _calls_loss(start: Term) -> bool:
    return any(each.kind in ("gradient", "value") for each in terms.below([start]))


def _is_as_sampled(decided: Mapping[Term, bool]) -> bool:
    return all(bool(condition.sample) == holds for condition, holds in decided.items())


def _mapped(tree: "Tree[_First]", change: Callable[[_First], Values]) -> "Tree[Values]":
    if isinstance(tree, Fork):
        return Fork(tree.condition, _mapped(tree.yes, change), _mapped(tree.no, change))
    return change(tree)
