"""Cycles of a linear method on some loss of the class.

If u turns by the angle θ in each period, then v = G(e^{iθ})u. A cycle of K periods is a sum of
such harmonics, with θ a multiple of 2π/K.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np

from dynsys.checks.rates.cycles import Cycle, periodic_orbit
from dynsys.checks.rates.loop import Loop
from dynsys.engine.arithmetic.matrices import exactly
from dynsys.searches.conic import Cones, flattened, maximise_last, symmetric_units

SHORT, LONGEST = 25, 150  # periods in a cycle
MOST_POINTS = 52  # gradients in a cycle, if a period has several
MOST_CALLS = 16  # in a period
LEAST_MARGIN = 1e-8
BITS = 30


def short_cycles(loop: Loop) -> Iterator[Cycle]:
    """Those that take no solver to find, shortest first."""
    return _polygons(loop, 3, SHORT) if loop.form.calls == 1 else iter(())


def further_cycles(loop: Loop) -> Iterator[Cycle]:
    if loop.form.calls == 1:
        yield from _polygons(loop, SHORT + 1, LONGEST)
        return
    for turns in range(1, longest_sought(loop.form.calls) + 1):
        if (slopes := _best_slopes(loop, turns)) is not None:
            yield from _flattest_first(loop, slopes)


def longest_sought(calls: int) -> int:
    """In periods."""
    if calls > MOST_CALLS:
        return 0
    return LONGEST if calls == 1 else min(SHORT, MOST_POINTS // calls)


def _responses(loop: Loop, angles: np.ndarray) -> np.ndarray:
    """G at each angle."""
    step, v = (matrix.astype(float) for matrix in loop.matrices)
    size = len(step)
    shifted = np.exp(1j * angles)[:, None, None] * np.eye(size) - step[:, :size]
    return v[:, :size] @ np.linalg.solve(shifted, step[None, :, size:]) + v[:, size:]


def _rounded(values: np.ndarray) -> np.ndarray:
    return np.ldexp(np.ldexp(values, BITS).round(), -BITS)


@functools.cache
def _windings(shortest: int, longest: int) -> np.ndarray:
    """Each K with each number of times that the cycle may go round."""
    pairs = ((K, k) for K in range(shortest, longest + 1) for k in range(1, (K + 1) // 2))
    return np.array([pair for pair in pairs if math.gcd(*pair) == 1]).T


def _polygons(loop: Loop, shortest: int, longest: int) -> Iterator[Cycle]:
    """u goes round a regular polygon, and each v lies in the wedge at its own corner."""
    lengths, windings = _windings(shortest, longest)
    angles = 2 * np.pi * windings / lengths
    room = np.pi / lengths - abs(np.angle(_responses(loop, angles)[:, 0, 0]))
    for k in np.flatnonzero(room > 0):
        turned = angles[k] * np.arange(lengths[k])
        corners = np.column_stack([np.cos(turned), np.sin(turned)])
        yield Cycle(_rounded(corners), np.zeros(lengths[k]))


def _best_slopes(loop: Loop, turns: int) -> np.ndarray | None:
    """The u that make the least Q_ij greatest, from a Gram matrix for each harmonic."""
    calls = loop.form.calls
    angles = 2 * np.pi * np.arange(turns // 2 + 1) / turns
    phases = np.exp(1j * angles[:, None] * np.arange(turns))[..., None, None]
    u, v = (
        (phases * rows[:, None]).reshape(len(angles), -1, calls)
        for rows in (np.tile(np.eye(calls), (len(angles), 1, 1)), _responses(loop, angles))
    )
    # Shifting the cycle changes nothing, so i stays in the first period, and ψ repeats.
    i, j = np.nonzero(~np.eye(calls, calls * turns, dtype=bool))
    forms = _real(u[:, j, :, None].conj() * (v[:, i] - v[:, j])[:, :, None, :])
    units = symmetric_units(2 * calls)
    costs = np.einsum("hpab,uab->phu", forms, units).reshape(len(i), -1)
    values = np.eye(calls)[:, 1:]
    count = costs.shape[1]
    matrix = np.zeros((1 + len(i) + count, count + calls))
    matrix[0, :count] = np.tile(np.trace(units, axis1=1, axis2=2), len(angles))
    matrix[1:-count] = np.column_stack([costs, values[j % calls] - values[i], np.ones(len(i))])
    matrix[-count:, :count] = -np.kron(np.eye(len(angles)), flattened(units).T)
    cones = Cones(1, len(i), [2 * calls] * len(angles))
    found = maximise_last(matrix, np.eye(1, len(matrix))[0], cones).values
    if not found[-1] > LEAST_MARGIN:
        return None
    sizes, vectors = np.linalg.eigh(np.tensordot(found[:count].reshape(len(angles), -1), units, 1))
    factors = vectors * np.sqrt(sizes.clip(min=0))[:, None]
    slopes = np.hstack(list(u @ (factors[:, :calls] + 1j * factors[:, calls:])))
    return np.hstack([slopes.real, slopes.imag])


def _real(forms: np.ndarray) -> np.ndarray:
    """The real part of a complex form, on real parts and then imaginary ones."""
    return np.block([[forms.real, -forms.imag], [forms.imag, forms.real]])


def _flattest_first(loop: Loop, slopes: np.ndarray) -> Iterator[Cycle]:
    """The slopes in 1, 2, ... of their main directions, wherever some offsets then suit them."""
    directions, sizes, _ = np.linalg.svd(slopes - slopes.mean(axis=0), full_matrices=False)
    for rank in range(1, int((sizes > 1e-6 * sizes[0]).sum()) + 1):
        flat = directions[:, :rank] * sizes[:rank]
        flat = _rounded(flat / abs(flat).max())
        pieces = periodic_orbit(loop, exactly(flat)).v.astype(float) @ flat.T
        i, j = np.nonzero(~np.eye(len(flat), dtype=bool))
        offsets = np.eye(len(flat))[:, 1:]
        matrix = np.column_stack([offsets[i] - offsets[j], np.ones(len(i))])
        found = maximise_last(matrix, pieces[i, i] - pieces[i, j], Cones(0, len(i), [])).values
        if found[-1] > LEAST_MARGIN / 10:
            yield Cycle(flat, offsets @ found[:-1])
