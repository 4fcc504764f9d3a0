"""The other side: a periodic admissible sequence of w whose product is unstable.

The sequences tried are sawteeth: they rise as fast as they may, stay a while, and drop. A buffer
with a long memory resonates with a long tooth at a tiny w, so both range over many scales.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dynsys.checks.admissible import Admissible
from dynsys.engine.arithmetic.matrices import ordered_product
from dynsys.engine.arithmetic.schur import schur_margins
from dynsys.engine.arithmetic.spectral_radius import spectral_radius
from dynsys.engine.frozen.frozen_map import evaluate

STAIRS = 80  # a ramp has up to this many, and a plateau up to LONGEST_PLATEAU
LONGEST_PLATEAU = 6
STRIDES = (1, 4, 16, 64, 256, 1024)  # the steps of a stair
STEEPEST_STAIR = 0.75  # the least factor on w over a stair of several steps
TRIES = 12  # of the teeth that stairs suggest, so many are multiplied out step by step
SLACK = 1 + 1e-13  # keeps a rounded sequence admissible
GROWS = 1 + 1e-9


class _Tooth(NamedTuple):
    level: float  # the highest w
    ramp: int  # the steps below it
    plateau: int  # the steps at it


def find_witness(problem: Admissible, floor: float) -> np.ndarray | None:
    """The lowest unstable sequence found. None can stay below `floor`, which is a proved cutoff."""
    best = None
    for stride in STRIDES:
        if stride > 1 and not STEEPEST_STAIR < float(problem.ratio) ** stride < 1:
            break
        # A longer sequence has to be clearly lower.
        ceiling = float(problem.top) if best is None else best.max() * 0.99
        for tooth in itertools.islice(_unstable_teeth(problem, stride, floor, ceiling), TRIES):
            sequence = _sequence(problem, tooth)
            product = ordered_product(evaluate(problem.frozen.matrix, sequence))
            if spectral_radius(product) > 1 and problem.is_refuted_by(sequence):
                best = sequence
                break
    return best


def _unstable_teeth(
    problem: Admissible, stride: int, floor: float, ceiling: float
) -> Iterator[_Tooth]:
    """Those that grow if w moves in stairs of `stride` steps, from the lowest up."""
    if floor >= ceiling:
        return
    shares = [np.geomspace(1e-10, 0.05, 100)]
    if stride == 1:
        shares += [np.linspace(0.05, 0.99, 400)[1:], 1 - np.geomspace(0.009, 1e-6, 30)]
    else:
        shares += [np.linspace(0.05, 1, 20)[1:-1]]
    levels = floor + (ceiling - floor) * np.concatenate(shares)
    growth = _growth(problem, levels, stride)
    coarse = list(itertools.islice(_teeth(levels, growth, stride), TRIES // 2))
    if not coarse:
        return
    for _ in range(6 if stride == 1 else 1):
        first = int(np.argmax((growth > GROWS).any(axis=(0, 1))))
        levels = np.linspace(levels[max(first - 1, 0)], levels[first], 30)
        growth = _growth(problem, levels, stride)
    yield from itertools.islice(_teeth(levels, growth, stride), TRIES // 2)
    yield from coarse


def _teeth(levels: np.ndarray, growth: np.ndarray, stride: int) -> Iterator[_Tooth]:
    for k in np.flatnonzero((growth > GROWS).any(axis=(0, 1))):
        # The shortest; but stairs only approximate, so of those the one with most to spare.
        merit = growth[..., k] > GROWS if stride == 1 else growth[..., k]
        ramp, plateau = np.unravel_index(np.argmax(merit), merit.shape)
        yield _Tooth(levels[k], int(ramp) * stride, int(plateau) * stride + 1)


def _sequence(problem: Admissible, tooth: _Tooth) -> np.ndarray:
    ratio = float(problem.ratio) * SLACK
    drag = float(problem.drag)
    falling = [tooth.level] * tooth.plateau
    for _ in range(tooth.ramp):
        w = falling[-1]
        falling.append(min(max(ratio * w / (1 - drag * w), 1e-9 * w), w))
    return np.array(falling[::-1])


def _before(problem: Admissible, w: np.ndarray, steps: float) -> np.ndarray:
    """The lowest w that many steps earlier. Each takes 1/w − 1/w_rest to itself over the ratio."""
    ratio = float(problem.ratio)
    rest = float(problem.drag) / (1 - ratio) if ratio < 1 else 0
    factor = ratio**steps
    return np.clip(factor * w / (1 - rest * (1 - factor) * w), 1e-9 * w, w)


@np.errstate(all="ignore")
def _growth(problem: Admissible, levels: np.ndarray, stride: int) -> np.ndarray:
    """The spectral radius of each product, by (stairs of the ramp, stairs on top, level).

    It is 0 where that is plainly below 1.
    """
    on_top = evaluate(problem.frozen.matrix, levels)
    lengths = range(1, stride * LONGEST_PLATEAU + 1, stride)
    products = [np.array([np.linalg.matrix_power(on_top, length) for length in lengths])]
    w = _before(problem, levels, (stride + 1) / 2)
    for _ in range(STAIRS - 1):
        stair = np.linalg.matrix_power(evaluate(problem.frozen.matrix, w), stride)
        products.append(products[-1] @ stair)
        w = _before(problem, w, stride)
    return np.array([_radii(product) for product in products])


def _radii(matrices: np.ndarray) -> np.ndarray:
    """Eigenvalues are slow, so they are taken only where the Schur–Cohn test fails."""
    if matrices.shape[-1] <= 2:
        return np.nan_to_num(spectral_radius(matrices))
    identity = np.eye(matrices.shape[-1])
    polynomial = [np.ones(matrices.shape[:-2])]
    power = matrices
    for k in range(1, len(identity) + 1):
        polynomial.insert(0, -np.einsum("...ii", power) / k)
        power = matrices @ (power + identity * polynomial[0][..., None, None])
    is_stable = np.all([margin > 0 for margin in schur_margins(polynomial)], axis=0)
    radii = np.zeros(is_stable.shape)
    radii[~is_stable] = spectral_radius(matrices[~is_stable])
    return np.nan_to_num(radii)
