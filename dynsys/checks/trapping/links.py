"""The graph in which each cell leads to every listed cell that its image touches.

An image is a box of cells, and each of its rows is a run of neighbours among the sorted keys. So
the graph is held as runs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dynsys.checks.trapping.grid import Grid
from dynsys.engine.arithmetic.keys import distinct, not_among, ranges
from dynsys.engine.kernels.cell_graphs import spread_marks
from dynsys.engine.resources import in_threads

BATCH_ROWS = 250_000


class Rows(NamedTuple):
    """The rows of some boxes of cells, and where each lies among some sorted keys."""

    counts: np.ndarray  # for each box
    firsts: np.ndarray  # each row's first key
    lengths: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @property
    def lacking(self) -> np.ndarray:
        """The keys of each row that lacks any."""
        is_short = self.stops - self.starts < self.lengths
        return ranges(self.firsts[is_short], self.lengths[is_short])


def volumes(spans: np.ndarray) -> np.ndarray:
    found = np.ones(spans.shape[2])
    for first, last in spans.transpose(1, 0, 2):  # axis by axis, to spare memory
        found *= last - first + 1
    return found


def batches(spans: np.ndarray) -> Iterator[np.ndarray]:
    """The boxes, a few at a time."""
    ends = np.cumsum(volumes(spans[:, 1:]))
    cuts = np.searchsorted(ends, np.arange(BATCH_ROWS, ends[-1], BATCH_ROWS))
    return (batch for batch in np.split(spans, cuts, axis=2) if batch.size)


def rows_of(grid: Grid, spans: np.ndarray, keys: np.ndarray) -> Rows:
    """For boxes within the grid."""
    sides = spans[1] - spans[0] + 1
    firsts = np.array(grid.strides) @ spans[0]
    counts = np.ones(len(firsts), np.int32)
    for side, stride in zip(sides[:0:-1], grid.strides[:0:-1]):
        repeats = np.repeat(side, counts)
        firsts = np.repeat(firsts, repeats) + stride * ranges(np.zeros(len(repeats), int), repeats)
        counts = counts * side
    lengths = np.repeat(sides[0], counts)
    starts, stops = (np.searchsorted(keys, ends) for ends in (firsts, firsts + lengths))
    return Rows(counts, firsts, lengths, starts.astype(np.int32), stops.astype(np.int32))


def unlisted(grid: Grid, spans: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The cells of some boxes within the grid that are not among some sorted keys."""
    parts = list(batches(spans))
    run = in_threads if len(parts) > 1 else map
    lacking = run(lambda part: distinct(rows_of(grid, part, keys).lacking), parts)
    return not_among(np.concatenate(list(lacking)), keys)


@dataclass(frozen=True)
class Links:
    """Cell i leads to range(starts[r], stops[r]) for r in range(offsets[i], offsets[i + 1])."""

    offsets: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @staticmethod
    def of(grid: Grid, spans: np.ndarray, keys: np.ndarray) -> "Links":
        """From the cells that each one's image touches."""

        def linked(batch: np.ndarray) -> Links:
            rows = rows_of(grid, batch, keys)
            return _without_empty(rows.counts, rows.starts, rows.stops)

        parts = list(in_threads(linked, batches(spans)))
        counts = np.concatenate([np.diff(part.offsets) for part in parts])
        starts, stops = (np.concatenate([getattr(p, end) for p in parts]) for end in _ENDS)
        return Links(_offsets(counts), starts, stops)

    @property
    def cells(self) -> int:
        return len(self.offsets) - 1

    def among(self, is_kept: np.ndarray) -> "Links":
        """Between some of the cells, which are numbered anew."""
        ranks = _offsets(is_kept)
        counts = np.diff(self.offsets)[is_kept]
        runs = ranges(self.offsets[:-1][is_kept], counts)
        return _without_empty(counts, ranks[self.starts[runs]], ranks[self.stops[runs]])

    def over_successors(self, join: np.ufunc, values: np.ndarray) -> np.ndarray:
        """The least, say, of the values of each cell's successors; every cell must have one.

        `join` must not mind taking a value twice, since two stretches that overlap cover each run.
        """
        assert np.diff(self.offsets).all()
        lengths = self.stops - self.starts
        joined = np.empty(len(lengths), values.dtype)
        reach = 1
        while reach <= lengths.max():
            runs = np.flatnonzero((reach <= lengths) & (lengths < 2 * reach))
            joined[runs] = join(values[self.starts[runs]], values[self.stops[runs] - reach])
            values = join(values[:-reach], values[reach:])
            reach *= 2
        return join.reduceat(joined, self.offsets[:-1])

    def components(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's strongly connected component, and for each of those whether it has a loop."""
        from scipy.sparse import csgraph, csr_array

        lengths = self.stops - self.starts
        firsts = _offsets(lengths)
        targets = np.empty(firsts[-1], np.int32)

        def fill(first: int) -> None:
            last = min(first + BATCH_ROWS, len(lengths))
            targets[firsts[first] : firsts[last]] = ranges(
                self.starts[first:last], lengths[first:last]
            )

        list(in_threads(fill, range(0, len(lengths), BATCH_ROWS)))
        parts = (np.broadcast_to(1.0, len(targets)), targets, firsts[self.offsets])
        graph = csr_array(parts, shape=(self.cells, self.cells))
        count, labels = csgraph.connected_components(graph, connection="strong")
        has_loop = np.bincount(labels, minlength=count) > 1
        owners = np.repeat(np.arange(self.cells, dtype=np.int32), np.diff(self.offsets))
        has_loop[labels[owners[(self.starts <= owners) & (owners < self.stops)]]] = True
        return labels, has_loop

    def reached(self, labels: np.ndarray, marks: np.ndarray) -> np.ndarray:
        """For each component, the bits of the marks of every other to which it has a path."""
        return spread_marks(self.offsets, self.starts, self.stops, labels, marks)


_ENDS = ("starts", "stops")


def _offsets(counts: np.ndarray) -> np.ndarray:
    found = np.zeros(len(counts) + 1, np.int32)
    np.cumsum(counts, out=found[1:])
    return found


def _without_empty(counts: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> Links:
    is_used = starts < stops
    return Links(_offsets(is_used)[_offsets(counts)], starts[is_used], stops[is_used])
