"""What each tally holds. A field is a first value, a symbol, or an array that ends in cells."""

from typing import Any, NamedTuple, TypeVar

import numpy as np

from dynsys.engine.tracing.layout import Layout, State

Entry = Any  # one number of a record, in any of those forms
Record = TypeVar("Record", bound=tuple)


class Total(NamedTuple):
    """A sum, a least or a greatest value."""

    value: Entry


class Crossings(NamedTuple):
    was_below: Entry  # a run begins below, so one that opens above the edge has a burst
    bursts: Entry


class Burst(NamedTuple):
    """The first one. Each of its steps is 0 until it has come."""

    was_below: Entry
    start: Entry
    end: Entry
    peak: Entry


class Envelope(NamedTuple):
    """Whether the moves have grown out of a trough, and then fallen back from that crest."""

    last_move: Entry
    trough: Entry
    crest: Entry
    has_fallen: Entry
    path: Entry  # the sum of the moves


class Extent(NamedTuple):
    low: Entry  # of each position
    high: Entry


class Streak(NamedTuple):
    """How many moves in a row were lost to rounding; −1 until the first, and kept once enough."""

    length: Entry


class Tangent(NamedTuple):
    vector: Entry


class Frame(NamedTuple):
    vectors: Entry  # orthonormal rows
    stretches: Entry  # of each, since the start


class Transitions(NamedTuple):
    previous: Entry  # the last regime; −1 before the first
    counts: Entry  # by source and target


class Return(NamedTuple):
    """The search for a return to a reference state."""

    taken: Entry
    period: Entry  # 0 until there is one
    closest: Entry
    low: Entry  # of each position's offset from the reference
    high: Entry


class Window(NamedTuple):
    place: Entry  # from 0 to 1
    weighted_moves: Entry


def flattened(record: tuple) -> list[Entry]:
    """A record's entries in order, as further states of a program."""
    return [entry for part in record for entry in np.ravel(np.asarray(part, object))]


def layout_of(record: Any) -> Layout:
    return Layout(tuple(map(State, record._fields, map(np.shape, record))))


def unflattened(like: Record, entries: np.ndarray) -> Record:
    """The record whose entries run along the first axis, with the shapes that `like` has."""
    layout = layout_of(like)
    cells = entries.shape[1:]
    fields = (
        entries[layout.columns(name)].reshape(shape + cells)[()] for name, shape in layout.states
    )
    return type(like)(*fields)
