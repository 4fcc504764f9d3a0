"""Coordinates and grids that suit a system, from some runs in floats."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dynsys.checks.steps import next_state
from dynsys.checks.trapping.grid import Grid
from dynsys.engine.kernels.batches import batched
from dynsys.engine.kernels.boxes import OnBoxes, halves, thin
from dynsys.engine.tracing.trace import Trace

STARTS = 100
STEPS = 1500
ROOM = 30  # the grid reaches this many times as far as any run
COARSEST = 0.2  # a cell's width far from the centre, as a share of its distance; more in 4-D
CORRELATED = 0.3
ESCAPED = 1e100
HALVINGS = 45


@dataclass(frozen=True)
class Survey:
    box: np.ndarray  # on (low or high, entry)
    states: np.ndarray  # on (step, run, entry); NaN once a run has no value
    is_square: np.ndarray  # for each entry: whether it stays at or above 0, as a mean square does

    @property
    def late(self) -> np.ndarray:
        late = self.states[len(self.states) // 2 :].reshape(-1, len(self.is_square))
        late = late[np.isfinite(late).all(axis=1)]
        return late if len(late) else self.states[0]

    @property
    def escaping_start(self) -> np.ndarray | None:
        is_gone = (abs(self.states[-1]) > ESCAPED).any(axis=1)
        return self.states[0, is_gone.argmax()] if is_gone.any() else None

    def frames(self) -> Iterator[np.ndarray]:
        """Each entry less what the earlier ones predict of it, if that is much; and as it is."""
        frame = np.eye(len(self.is_square))
        moves = self.late - self.late.mean(axis=0)
        signed = np.flatnonzero(~self.is_square & (moves.std(axis=0) > 1e-6 * self._reach()))
        for place, entry in enumerate(signed[1:], 1):
            earlier = moves[:, signed[:place]]
            slopes = np.linalg.lstsq(earlier, moves[:, entry], rcond=1e-6)[0]
            if (earlier @ slopes).std() > CORRELATED * moves[:, entry].std():
                frame[entry, signed[:place]] = -slopes.astype(np.float32)
        if np.count_nonzero(frame) > len(frame):
            yield frame
        yield np.eye(len(frame))

    def _reach(self) -> np.ndarray:
        return np.nanmax(self.states, axis=(0, 1)) - np.nanmin(self.states, axis=(0, 1))

    def coarsest_grid(self, frame: np.ndarray) -> Grid:
        """Its cells are even on the attractor, and widen beyond it."""
        every = self.states.reshape(-1, len(frame)) @ frame.T
        axes = zip(every.T, (self.late @ frame.T).T, self.late.T, self.is_square)
        spacing = COARSEST * 2 ** np.clip(len(frame) - 3, 0, 2)
        bases = (
            _edges(every, late, plain, is_square, spacing) for every, late, plain, is_square in axes
        )
        return Grid(tuple(bases), (0,) * len(frame))

    def visited(self, frame: np.ndarray, grid: Grid) -> np.ndarray:
        """The keys of some cells in which runs begin, and of some in which they end."""
        states = np.vstack([self.states[0], self.late[:: len(self.late) // STARTS + 1]])
        return np.array(grid.strides) @ grid.covering(thin(frame @ states.T))[0]


def _edges(
    every: np.ndarray, late: np.ndarray, plain: np.ndarray, is_square: bool, spacing: float
) -> np.ndarray:
    """`plain` is the entry on the attractor before its change of coordinates."""
    centre = 0.0 if is_square else late.mean()
    reach = np.nanmax(abs(every - centre))
    reach = max(reach, 1e-9 * abs(centre), 1 / ESCAPED) if reach or centre else 1.0
    if is_square:
        reach, scale = np.sqrt(reach), np.sqrt(late.clip(min=0).mean())
    else:
        scale = plain.std()
    scale = scale if scale > 1e-4 * reach else reach / 10
    count = int(np.arcsinh(ROOM * reach / scale) / spacing) + 1
    distances = scale * np.sinh(spacing * np.arange(count + 1))
    return distances**2 if is_square else centre + np.concatenate([-distances[:0:-1], distances])


@np.errstate(all="ignore")
def survey(traced: Trace, box: np.ndarray, start: np.ndarray) -> Survey:
    """The first run is from `start`, if the box holds it. Corners and 0 give the extreme steps."""
    inside = np.random.default_rng(0).uniform(box[0], box[1], (STARTS, traced.size))
    if ((box[0] <= start) & (start <= box[1])).all():
        inside[0] = start
    lattice = itertools.product(*({low, np.clip(0, low, high), high} for low, high in box.T))
    program = next_state(traced)
    step = batched(program, traced.values)
    states = [np.vstack([inside, sorted(lattice)])]
    for _ in range(STEPS):
        states.append(step(states[-1]))
        if (abs(states[-1]) > ESCAPED).any():
            break
    runs = np.array(states)
    low, high = np.nanmin(runs, axis=(0, 1)), np.nanmax(runs, axis=(0, 1))
    wide = np.array([np.where(low < 0, 2 * low, 0), 2 * abs(high)])
    wide[0, 0] = -max(abs(wide[:, 0]))
    is_square = (low >= 0) & (OnBoxes(program, traced.values)(wide[..., None]).ends[0, :, 0] >= 0)
    is_square[: traced.positions if traced.loss else 1] = False
    return Survey(box, runs, is_square)


def undefined_place(traced: Trace, box: np.ndarray) -> np.ndarray | None:
    """A state of the box around which no box, however small, is shown to have an image."""
    step = OnBoxes(next_state(traced), traced.values)
    boxes = box[..., None]
    for axis in np.tile(np.arange(traced.size), HALVINGS):
        boxes = boxes[..., ~step(boxes).is_defined][..., :STARTS]
        if not boxes.size:
            return None
        boxes = np.concatenate(halves(boxes, axis), axis=2)
    place = boxes[..., 0].mean(axis=0)
    return np.where(abs(place) < 1e-9 * (box[1] - box[0]), 0, place)
