"""Whether the map stretches one box across another, in intervals.

Box i is the set of z with |Qᵢ(z − cᵢ)| ≤ rᵢ, entry by entry. Its first coordinates are unstable.
If each box of a chain covers the next, Brouwer's theorem gives an orbit through all of them.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from dynsys.engine.arithmetic.matrices import inverses
from dynsys.engine.kernels.boxes import Enclosed, OnBoxes, thin, widened
from dynsys.engine.resources import slices
from dynsys.engine.tracing.derivatives import jacobian
from dynsys.engine.tracing.program import record
from dynsys.engine.tracing.symbols import Symbols, symbols
from dynsys.engine.tracing.trace import Trace

ROOM = 1 + 2.0**-20  # by which a hull is wider than floats say, so that intervals can confirm it


class Boxes(NamedTuple):
    centre: np.ndarray  # c, on (box, entry)
    frame: np.ndarray  # Q, on (box, axis, entry)
    radius: np.ndarray  # r, on (box, axis)
    unstable: int  # how many of the axes are


class Images(NamedTuple):
    """On each box, f(c + Q⁻¹ξ) lies in `rest` + `slope`·ξ + `bend`·(ξₐξᵦ for a ≤ b).

    The arrays of intervals begin with (low or high, box).
    """

    hull: np.ndarray  # holds the box
    rest: np.ndarray
    slope: np.ndarray
    bend: np.ndarray
    is_valid: np.ndarray  # for each box, whether all that holds and f is smooth there


class MapOnBoxes:
    """An autonomous map and its first two derivatives, in intervals."""

    def __init__(self, traced: Trace) -> None:
        self.size = size = traced.size

        def with_hessians(z: Symbols, parameters: Symbols) -> Symbols:
            outputs = traced.linearised(z, parameters)
            return np.append(outputs, jacobian(outputs[size:], z))

        self._linearised = OnBoxes(traced.linearised, traced.values)
        self._with_hessians = OnBoxes(traced.linearised.derive(with_hessians), traced.values)

    def images(self, boxes: Boxes) -> Images:
        parts = [
            self._images(boxes.centre[part], boxes.frame[part], boxes.radius[part])
            for part in slices(len(boxes.centre), 8 * self.size**3)
        ]
        *intervals, is_valid = zip(*parts)
        hull, rest, slope, bend = (np.concatenate(each, axis=1) for each in intervals)
        return Images(hull, rest, slope, bend, np.concatenate(is_valid))

    def _images(self, centre: np.ndarray, frame: np.ndarray, radius: np.ndarray) -> Images:
        size = self.size
        axes = inverses(frame)
        hull, reach = hull_of(centre, axes, radius)
        at_centre = _evaluated(self._linearised, thin(centre))
        all_over = _evaluated(self._with_hessians, hull)
        found = _evaluated(
            _expansion(size),
            thin(frame),
            thin(axes),
            _both_ways(radius),
            _both_ways(reach),
            _by_box(at_centre),
            _by_box(all_over)[..., size + size**2 :],
        )
        offset, rest, slope, bend = np.split(_by_box(found), np.cumsum([size, size, size**2]), 2)
        is_smooth = at_centre.is_smooth & all_over.is_smooth & found.is_smooth
        is_valid = is_smooth & _is_within(offset, reach) & (radius > 0).all(axis=1)
        shape = (2, len(centre), size, -1)
        return Images(hull, rest, slope.reshape(shape), bend.reshape(shape), is_valid)


def hull_of(
    centre: np.ndarray, axes: np.ndarray, radius: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Intervals round each box, and how far they reach from its centre. `images` confirms them."""
    reach = ROOM * np.einsum("bij,bj->bi", abs(axes), radius)
    return widened(centre - reach, centre + reach), reach


def products(entries: np.ndarray) -> np.ndarray:
    """ξₐξᵦ for a ≤ b, along the last axis."""
    a, b = np.triu_indices(entries.shape[-1])
    return entries[..., a] * entries[..., b]


def covers(boxes: Boxes, images: Images, edges: np.ndarray) -> np.ndarray:
    """For each row of (source, target), whether it is proved that the one covers the other."""
    size = boxes.centre.shape[1]
    unstable = boxes.unstable
    holds = np.zeros(len(edges), bool)
    for part in slices(len(edges), 8 * size**3):
        source, target = edges[part].T
        slope = images.slope[:, source]
        stretch = (boxes.frame[target] @ slope[0])[:, :unstable, :unstable]
        found = _evaluated(
            _crossing(size, unstable),
            thin(boxes.frame[target]),
            slope,
            thin(boxes.centre[target]),
            images.rest[:, source],
            _both_ways(boxes.radius[source]),
            _both_ways(boxes.radius[target]),
            thin(inverses(stretch)),
            images.bend[:, source],
        )
        room = np.hstack([boxes.radius[source, :unstable], boxes.radius[target, unstable:]])
        are_valid = images.is_valid[source] & images.is_valid[target]
        holds[part] = are_valid & found.is_smooth & _is_within(_by_box(found), room)
    return holds


@functools.lru_cache(maxsize=2)
def _expansion(size: int) -> OnBoxes:
    """z − c = Pξ + (I − PQ)(z − c) for any P, and Taylor's form of f at that point.

    If the first lies strictly within the reach, then Q is invertible and the hull holds the box.
    """
    square, vector = (size, size), (size,)
    inputs, parts = _inputs(square, square, vector, vector, vector, square, (size, size, size))
    frame, axes, inside, reach, value, slopes, hessians = parts
    error = (np.eye(size, dtype=int) - axes @ frame) @ reach
    rest = value + np.array([(slopes[k] + hessians[k] @ reach) @ error for k in range(size)])
    forms = [axes.T @ hessian @ axes for hessian in hessians]
    places = list(zip(*np.triu_indices(size)))
    bend = [form[a, b] / 2 if a == b else form[a, b] for form in forms for a, b in places]
    outputs = [*(axes @ inside + error), *rest, *(slopes @ axes).flat, *bend]
    return OnBoxes(record(inputs, [], outputs))


@functools.lru_cache(maxsize=2)
def _crossing(size: int, unstable: int) -> OnBoxes:
    """Newton's step back to the source's unstable coordinates, then the image's stable ones."""
    square, vector = (size, size), (size,)
    last = (unstable, unstable), (size, size * (size + 1) // 2)
    inputs, parts = _inputs(square, square, vector, vector, vector, vector, *last)
    frame, slope, centre, rest, source, target, inverse, bend = parts
    u, s = slice(unstable), slice(unstable, size)
    step = frame @ slope
    drift = frame @ (rest - centre) + (frame @ bend) @ products(source)
    if unstable < size:
        drift = drift + step[:, s] @ source[s]
    error = np.eye(unstable, dtype=int) - inverse @ step[u, u]
    back = inverse @ (target[u] - drift[u]) + error @ source[u]
    forward = (drift + step[:, u] @ source[u])[s]
    return OnBoxes(record(inputs, [], [*back, *forward]))


def _inputs(*shapes: tuple[int, ...]) -> tuple[Symbols, list[Symbols]]:
    """A program's inputs, and the same as arrays of these shapes."""
    parts = [symbols(math.prod(shape)).reshape(shape) for shape in shapes]
    return np.concatenate([part.ravel() for part in parts]), parts


def _evaluated(program: OnBoxes, *parts: np.ndarray) -> Enclosed:
    flat = [part.reshape(2, part.shape[1], -1).transpose(0, 2, 1) for part in parts]
    return program(np.concatenate(flat, axis=1))


def _by_box(found: Enclosed) -> np.ndarray:
    return found.ends.transpose(0, 2, 1)


def _both_ways(radius: np.ndarray) -> np.ndarray:
    return np.array([-radius, radius])


def _is_within(ends: np.ndarray, radius: np.ndarray) -> np.ndarray:
    return ((ends[0] > -radius) & (ends[1] < radius)).all(axis=1)
