"""What one step does to a cell: its image, its w, and the regimes that it may be in."""

import functools
import math
from collections.abc import Callable, Iterable

import numpy as np

from dynsys.checks.trapping.measures import Measures
from dynsys.engine.arithmetic.balls import fraction
from dynsys.engine.arithmetic.intervals import MAY_BE_NAN, SMOOTH
from dynsys.engine.arithmetic.matrices import each, exactly, from_flint, in_flint
from dynsys.engine.kernels.boxes import OnBoxes
from dynsys.engine.tracing.derivatives import jacobian
from dynsys.engine.tracing.program import record
from dynsys.engine.tracing.symbols import Symbolic, Symbols, symbols, vector
from dynsys.engine.tracing.trace import Trace


class Narrowed:
    """A function on boxes: its plain enclosure, met with its mean-value form if that is valid."""

    def __init__(self, function: Callable[[Symbols], Iterable[Symbolic]], size: int) -> None:
        box, centre = symbols(2 * size).reshape(2, size)
        plain = vector(function(box))
        around = vector(function(centre)) + jacobian(plain, box) @ (box - centre)
        self.evaluate = OnBoxes(record([*box, *centre], [], [*plain, *around]))

    def __call__(self, boxes: np.ndarray) -> np.ndarray:
        """An output that may have no value somewhere in a box gets the whole line."""
        size = boxes.shape[1]
        inputs = np.empty((2, 2 * size, boxes.shape[2]))
        inputs[:, :size] = boxes
        inputs[:, size:] = (boxes[0] / 2 + boxes[1] / 2).clip(*boxes)
        ends, grades = self.evaluate(inputs, is_threaded=False)
        (low, high), (around_low, around_high) = np.split(ends, 2, axis=1)
        plain, around = np.split(grades, 2)
        # A kink shows as a jump in the slope alone, and the form holds across it.
        is_valid = (plain == SMOOTH) & (around < MAY_BE_NAN)
        np.maximum(low, around_low, out=low, where=is_valid)
        np.minimum(high, around_high, out=high, where=is_valid)
        low[plain == MAY_BE_NAN] = -math.inf
        high[plain == MAY_BE_NAN] = math.inf
        return ends[:, : len(plain)]


class BoxMap:
    """An autonomous map in the coordinates q = frame·z, in which the cells are boxes."""

    def __init__(self, measures: Measures, frame: np.ndarray) -> None:
        self.measures = measures
        self.frame = frame
        traced: Trace = measures.traced
        self.size = size = traced.size
        self._forward = each(fraction, exactly(frame))
        self._back = each(fraction, from_flint(in_flint(exactly(frame)).inv()))

        def step(q: Symbols) -> Symbols:
            return traced.step(q @ self._back.T, 0, traced.values).state @ self._forward.T

        self.images = Narrowed(step, size)

    def _linear(self, matrix: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        inputs = symbols(self.size)
        evaluate = OnBoxes(record(inputs, [], inputs @ matrix.T))
        return lambda boxes: evaluate(boxes).ends

    @functools.cached_property
    def as_states(self) -> Callable[[np.ndarray], np.ndarray]:
        return self._linear(self._back)

    @functools.cached_property
    def as_coordinates(self) -> Callable[[np.ndarray], np.ndarray]:
        return self._linear(self._forward)

    @functools.cached_property
    def measured(self) -> Narrowed:
        """What `Measures.read` takes."""
        return Narrowed(lambda q: self.measures.written(q @ self._back.T), self.size)
