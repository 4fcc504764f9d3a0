"""A traced step, reduced to the states that an update rule needs."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from dynsys.bridges.importing import terms
from dynsys.bridges.importing.refusals import Refused
from dynsys.bridges.importing.terms import Shape, Term
from dynsys.model.values import Range

X = "x"  # the key of the first state
LARGEST = 1e300  # of a state
LONGEST_PERIOD = 1000
_KEEP_SIGN = {"add", "multiply", "divide", "minimum", "broadcast", "take", *terms.REDUCTIONS}
_NEVER_NEGATIVE = {"absolute", "sqrt", "exp", "number"}
_MIX_COORDINATES = {"take", "concatenate", "broadcast", *terms.REDUCTIONS}


class State(NamedTuple):
    key: Hashable  # where the library keeps it
    leaf: Term
    start: Term  # of x and the parameters
    following: Term


@dataclass(frozen=True)
class Step:
    """x comes first. A state has one entry, or one for each coordinate."""

    states: tuple[State, ...]
    t: Term
    clocks: Mapping[Hashable, float] = field(
        default_factory=dict
    )  # counters' starts; t replaces them
    period: int = 1  # after which its other counters are all back where they were
    ranges: Mapping[str, Range] = field(default_factory=dict)  # of the parameters
    rounds: bool = False  # whether the library computes some part in float32

    @property
    def roots(self) -> list[Term]:
        return [root for state in self.states for root in (state.following, state.start)]

    @property
    def is_entrywise(self) -> bool:
        """Whether each coordinate has a step of its own, so that the dimension does not matter."""
        inner = terms.below(root.core for root in self.roots)
        return not any(
            each.kind in _MIX_COORDINATES or (each.kind == "constant" and each.shape)
            for each in inner
        )

    def ignored_starts(self) -> set[Hashable]:
        """The keys of the buffers that the first step makes, whatever they held."""
        first = terms.substituted([state.following for state in self.states], {self.t: 1})
        read = {leaf for each in first for leaf in each.leaves}
        return {state.key for state in self.states if state.leaf not in read}

    def without(self, replaced: Mapping[Term, Term]) -> "Step":
        """The step with terms in the place of some of its states."""
        kept = [state for state in self.states if state.leaf not in replaced]
        following = terms.substituted([state.following for state in kept], replaced)
        states = (state._replace(following=new) for state, new in zip(kept, following))
        return replace(self, states=tuple(states))

    def never_negative(self) -> set[Term]:
        """The states that stay at 0 or above by their form, at the given parameters."""
        found = {state.leaf for state in self.states[1:]}
        while True:
            signed = _never_negative(terms.below(self.roots), found)
            kept = {s.leaf for s in self.states if {s.leaf, s.start, s.following} <= signed}
            if kept == found:
                return found
            found = kept


def state_leaf(name: str, sample: np.ndarray, dimension: int) -> Term:
    """A state in the shape that a rule gives it."""
    if sample.size not in (1, dimension):
        raise Refused(
            f"its state {name} has the shape {sample.shape}, and a rule's buffer is one number or "
            "one for each coordinate"
        )
    shape: Shape = (dimension,) if sample.size == dimension and sample.ndim else ()
    return terms.leaf("state", name, sample.reshape(shape))


def first_point(dimension: int) -> Term:
    return terms.leaf("state", X, np.cos(np.arange(dimension) + math.e) + 1.5)


def time() -> Term:
    return terms.leaf("time", "t", 2)


def reduced(step: Step) -> Step:
    """Without counters, constants, what t alone gives, and what never reaches x."""
    step = replace(step, states=tuple(map(_with_finite_start, step.states)))
    buffers = step.states[1:]
    clocks = [s for s in buffers if s.following is s.leaf + 1 and s.start.is_constant]
    step = step.without({s.leaf: step.t + (s.start.core - 1) for s in clocks})
    step = replace(step, clocks={s.key: float(s.start.core.sample.flat[0]) for s in clocks})
    for state in step.states[1:]:
        if period := _period(state):
            phase = terms.apply("remainder", step.t - 1, period)
            step = replace(step.without({state.leaf: phase}), period=math.lcm(step.period, period))
    while known := dict(_known_without_memory(step)):
        step = step.without(known)
    needed = {step.states[0].leaf}
    while more := _read_by(s for s in step.states if s.leaf in needed) - needed:
        needed |= more
    return replace(step, states=tuple(state for state in step.states if state.leaf in needed))


def _with_finite_start(state: State) -> State:
    """A best value so far starts from infinity."""
    if not state.start.is_constant:
        return state
    return state._replace(start=terms.term(np.clip(state.start.sample, -LARGEST, LARGEST)))


def _period(state: State) -> int | None:
    """k, if the state counts from 0 to k − 1 and starts again."""
    if state.following.leaves != {state.leaf} or state.leaf.shape or not state.start.equals(0):
        return None
    for count in range(LONGEST_PERIOD):
        (following,) = terms.substituted([state.following], {state.leaf: count})
        if not following.equals(count + 1):
            return count + 1 if following.equals(0) else None
    return None


def _read_by(states: Iterable[State]) -> set[Term]:
    return {leaf for state in states for leaf in state.following.leaves}


def _known_without_memory(step: Step) -> Iterable[tuple[Term, Term]]:
    for state in step.states[1:]:
        if not state.start.is_fixed:
            continue
        if state.following in (state.leaf, state.start):
            yield state.leaf, state.start
        elif all(leaf.kind != "state" for leaf in state.following.leaves):
            (earlier,) = terms.substituted([state.following], {step.t: step.t - 1})
            yield state.leaf, terms.where(terms.apply("equal", step.t, 1), state.start, earlier)


def _never_negative(ordered: list[Term], states: set[Term]) -> set[Term]:
    found = set(states)
    for each in ordered:
        signs = [operand in found for operand in each.operands]
        is_even_power = each.kind == "power" and (each.operands[1].equals(2) or signs[0])
        if (
            (each.is_fixed and np.all(each.sample >= 0))
            or each.kind in _NEVER_NEGATIVE
            or (each.kind in _KEEP_SIGN and all(signs))
            or (each.kind == "maximum" and any(signs))
            or (each.kind == "where" and all(signs[1:]))
            or (each.kind == "multiply" and each.operands[0] is each.operands[1])
            or is_even_power
        ):
            found.add(each)
    return found
