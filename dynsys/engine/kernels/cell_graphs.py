"""Walks over a graph of millions of cells, which is given as runs of successors.

Cell i leads to range(starts[r], stops[r]) for each r in range(offsets[i], offsets[i + 1]).
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from dynsys.engine.arithmetic.lanes import Lanes, at_most, spread, where
from dynsys.engine.kernels import jit
from dynsys.engine.kernels.statements import (
    Doubles,
    Indices,
    Variable,
    Wholes,
    each,
    repeatedly,
    when,
    whole,
)

STOP = -1  # in place of a successor
UNSEEN, ON_PATH, DONE = range(3)


@contextmanager
def _successors(offsets: Indices, starts: Indices, stops: Indices, cell: Lanes) -> Iterator[Lanes]:
    with each(offsets[cell], offsets[cell + 1]) as run, each(starts[run], stops[run]) as successor:
        yield successor


def spread_marks(
    offsets: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    labels: np.ndarray,
    marks: np.ndarray,
) -> np.ndarray:
    """For each label, the bits of the marks of every other to whose cells its own have a path."""
    # SciPy numbers components from the sinks up, so the second pass only confirms the first.
    order = np.argsort(labels, kind="stable").astype(np.int32)
    reached = np.zeros_like(marks)
    while True:
        before = reached.copy()
        jit.kept(_spread)(offsets, starts, stops, order, labels, marks, reached, len(order))
        if np.array_equal(before, reached):
            return reached


def _spread(
    offsets: Indices,
    starts: Indices,
    stops: Indices,
    order: Indices,
    labels: Indices,
    marks: Wholes,
    reached: Wholes,
    count: Lanes,
) -> None:
    with each(0, count) as place:
        cell = order[place]
        own = labels[cell]
        bits = Variable(reached[own])
        with _successors(offsets, starts, stops, cell) as successor:
            other = labels[successor]
            bits.value = bits.value | where(other.equals(own), 0, marks[other] | reached[other])
        reached[own] = bits.value


def potential(
    offsets: np.ndarray, starts: np.ndarray, stops: np.ndarray, costs: np.ndarray, rounds: int
) -> np.ndarray:
    """A V for which the least of cost(i) + V(j) − V(i) over all links is near the least mean cost.

    V is the cheapest way to walk and then stop, if each step earns a level. That level is lowered
    to the mean of each cycle that the walks close, as in Howard's iteration on policies.
    """
    count = len(costs)
    slack = 1e-6 * np.ptp(costs)
    # The level, the least gain that changes a choice, and the greatest gain of the last round.
    numbers = np.array([costs.max(), slack, 0])
    choices = np.full(count, STOP, np.int32)
    values = np.zeros(count)
    states, path = np.empty((2, count), np.int32)
    for _ in range(rounds):
        jit.kept(_improve)(offsets, starts, stops, costs, choices, values, numbers, count)
        if numbers[2] <= slack:
            break
        level = np.inf
        while numbers[0] < level:
            level = numbers[0]
            states[:] = UNSEEN
            jit.kept(_evaluate)(costs, choices, values, states, path, numbers, count)
    return values


def _improve(
    offsets: Indices,
    starts: Indices,
    stops: Indices,
    costs: Doubles,
    choices: Indices,
    values: Doubles,
    numbers: Doubles,
    count: Lanes,
) -> None:
    level, slack = numbers[0], numbers[1]
    greatest = Variable(spread(0.0, 1))
    with each(0, count) as cell:
        least = Variable(level - costs[cell])  # which is as good as stopping
        best = Variable(whole(STOP))
        with _successors(offsets, starts, stops, cell) as successor:
            value = values[successor]
            best.value = where(value < least.value, successor, best.value)
            least.value = at_most(least.value, value)
        offer = costs[cell] - level + least.value
        gain = values[cell] - offer
        with when(gain > slack):
            choices[cell] = best.value
            values[cell] = offer
            greatest.value = where(gain > greatest.value, gain, greatest.value)
    numbers[2] = greatest.value


def _evaluate(
    costs: Doubles,
    choices: Indices,
    values: Doubles,
    states: Indices,
    path: Indices,
    numbers: Doubles,
    count: Lanes,
) -> None:
    """Each cell's value under the choices. A cycle is cut, and may lower the level."""
    level = numbers[0]
    with each(0, count) as first:
        length = Variable(whole(0))
        cell = Variable(first)
        with repeatedly() as walking:
            walking.go_on_if(cell.value.differs(STOP))
            with when(states[cell.value].equals(ON_PATH)):
                numbers[0] = at_most(numbers[0], _mean_around(costs, choices, cell.value))
                choices[path[length.value - 1]] = STOP
            walking.go_on_if(states[cell.value].equals(UNSEEN))
            states[cell.value] = ON_PATH
            path[length.value] = cell.value
            length.value = length.value + 1
            cell.value = choices[cell.value]
        with each(0, length.value) as back:
            here = path[length.value - 1 - back]
            values[here] = 0.0
            with when(choices[here].differs(STOP)):
                values[here] = at_most(costs[here] - level + values[choices[here]], 0.0)
                choices[here] = where(values[here] < 0.0, choices[here], STOP)
            states[here] = DONE


def _mean_around(costs: Doubles, choices: Indices, first: Lanes) -> Lanes:
    total = Variable(spread(0.0, 1))
    steps = Variable(spread(0.0, 1))
    cell = Variable(first)
    with repeatedly() as walking:
        total.value = total.value + costs[cell.value]
        steps.value = steps.value + 1.0
        cell.value = choices[cell.value]
        walking.go_on_if(cell.value.differs(first))
    return total.value / steps.value
