"""Keeping a block of float64 orbits in range, by powers of two, which change no digit.

In a dip, the entries that have become tiny are scaled up together. That is valid only while the
map is linear in them and the other entries cannot feel them. Each rescaling tests this, by
taking one step at two scales and comparing bit for bit; an orbit that fails is marked `again`.

The buffer z holds one row of LANES floats per entry, and the true value is z·2^shift.
"""

import math
from collections.abc import Callable

import numpy as np

from dynsys.engine import wide
from dynsys.engine.elementary import kernel_function
from dynsys.engine.wide import rare_function

LANES = 64
ROUND = 16  # steps between looks at the range
TINY, TRIGGER, TARGET = -200, -330, -290  # exponents: joins a dip; begins one; where it is put
FLOOR, DIP_CEILING, CEILING = 2.0**-440, 2.0**-140, 2.0**400
RAY_LIMIT = 2.0**350
TRIAL = 2.0**-40  # the second scale of the test
NOTHING = -(2**40)  # the exponent of 0
Advance = Callable[[np.ndarray, np.ndarray, int, int], int]


@rare_function
def run_blocks(
    advance: Advance,
    shared: np.ndarray,
    sizes: np.ndarray,
    groups: np.ndarray,
    rays: np.ndarray,
    states: np.ndarray,
    values: np.ndarray,
    before: int,
    steps: int,
    again: np.ndarray,
) -> None:
    """Advance the wide `states` that are not marked `again`, and mark those that cannot be."""
    has_tangent, rows = sizes[0] != 0, sizes[1]
    size, own = states.shape[1], len(groups)
    flat, trials = np.empty(rows * LANES), np.empty((2, rows * LANES))
    z = flat.reshape(rows, LANES)
    shift, failed = np.empty((size, LANES), np.int64), np.empty(LANES, np.bool_)
    in_ray = np.zeros(size, np.bool_)
    for ray in range(len(rays)):
        for j in range(rays[ray, 0], rays[ray, 1]):
            in_ray[j] = True
    for first in range(0, len(states), LANES):
        count = min(LANES, len(states) - first)
        for i in range(LANES):
            orbit = first + min(i, count - 1)
            failed[i] = again[orbit]
            for j in range(size):
                m, k = states[orbit, j, 0], states[orbit, j, 1]
                is_scaled = j < own or in_ray[j]
                z[j, i] = m if is_scaled else wide.narrow((m, k))
                shift[j, i] = np.int64(k) * wide.BITS if is_scaled and abs(k) < 2**20 else 0
                failed[i] |= is_scaled and abs(k) >= 2**20
            for j in range(values.shape[1]):
                z[size + own + j, i] = values[orbit, j]
        done = 0
        while done < steps:
            dipping = _rescale(z, shift, groups, rays, has_tangent, failed)
            if failed.all():
                break
            if dipping:
                _test(advance, shared, flat, trials, shift, own, in_ray, before + done, failed)
            done += advance(flat, shared, before + done, steps - done)
            if dipping:
                _test(advance, shared, flat, trials, shift, own, in_ray, before + done, failed)
        _mark_lost(z, own, rays, failed)
        for i in range(count):
            again[first + i] = failed[i]
            for j in range(0 if failed[i] else size):
                blocks = (shift[j, i] + wide.BITS // 2) // wide.BITS
                m, k = wide.normal(z[j, i], np.float64(blocks))
                states[first + i, j, 0], states[first + i, j, 1] = wide.normal(
                    m * _power(shift[j, i] - blocks * wide.BITS), k
                )


@kernel_function
def _power(exponent: int) -> float:
    """2^exponent, or 0 below float64's normal range."""
    return np.int64(max(min(exponent + 1023, 2046), 0) << 52).view(np.float64)


@kernel_function
def _exponent(value: float, shift: int) -> int:
    return (
        ((np.float64(value).view(np.int64) >> 52) & 2047) - 1023 + shift
        if value != 0.0
        else NOTHING
    )


@rare_function
def _mark_lost(z: np.ndarray, own: int, rays: np.ndarray, failed: np.ndarray) -> None:
    """Fail the orbits that may have left float64's range since the last look."""
    for j in range(own):
        for i in range(LANES):
            size = abs(z[j, i])
            failed[i] |= (not size <= CEILING) | ((size > 0.0) & (size < FLOOR**2))
    for ray in range(len(rays)):
        for i in range(LANES):
            size = 0.0
            for j in range(rays[ray, 0], rays[ray, 1]):
                size += abs(z[j, i])
            failed[i] |= not RAY_LIMIT**-2.5 < size < math.inf


@rare_function
def _rescale(
    z: np.ndarray,
    shift: np.ndarray,
    groups: np.ndarray,
    rays: np.ndarray,
    has_tangent: bool,
    failed: np.ndarray,
) -> bool:
    """Choose each entry's shift afresh. Returns whether any orbit is in a dip."""
    size, own, dipping = len(shift), len(groups), False
    _mark_lost(z, own, rays, failed)
    for i in range(LANES):
        lowest = 0
        for j in range(own):
            lowest = min(lowest, shift[j, i], _exponent(z[j, i], 0) if z[j, i] != 0.0 else 0)
            failed[i] |= shift[j, i] > 0
            z[size + j, i] = CEILING
        if lowest < 0 and not failed[i] and (lowest < TRIGGER or _any_shifted(shift, own, i)):
            dipping |= _rescale_dips(z, shift, groups, failed, i)
        for ray in range(len(rays)):
            begin, is_tangent, top = rays[ray, 0], has_tangent and ray == 0, NOTHING
            # A tangent's components are scaled with the entries that they belong to.
            for j in range(begin, rays[ray, 1]):
                top = max(
                    top,
                    _exponent(z[j, i], shift[j, i] - (shift[j - begin, i] if is_tangent else 0)),
                )
            for j in range(begin, rays[ray, 1]):
                _move(z, shift, j, i, top + (shift[j - begin, i] if is_tangent else 0))
                z[j, i] = z[j, i] if abs(z[j, i]) > RAY_LIMIT**-1.8 else 0.0  # subnormals are slow
        for j in range(size if failed[i] else 0):
            z[j, i], shift[j, i] = np.nan, 0
    return dipping


@kernel_function
def _any_shifted(shift: np.ndarray, own: int, i: int) -> bool:
    total = 0
    for j in range(own):
        total |= shift[j, i]
    return total != 0


@kernel_function
def _move(z: np.ndarray, shift: np.ndarray, j: int, i: int, new: int) -> None:
    half = (shift[j, i] - new) // 2
    z[j, i] = z[j, i] * _power(half) * _power(shift[j, i] - new - half)
    shift[j, i] = new


@kernel_function
def _rescale_dips(
    z: np.ndarray, shift: np.ndarray, groups: np.ndarray, failed: np.ndarray, i: int
) -> bool:
    size, own, dipping = len(shift), len(groups), False
    for group in range(-1, groups.max() + 1):
        top = NOTHING
        for j in range(own):
            exponent = _exponent(z[j, i], shift[j, i])
            top = max(top, exponent) if groups[j] == group and exponent < TINY else top
        new = min(top - TARGET, 0) if top > NOTHING and group >= 0 else 0
        for j in range(own):
            if groups[j] == group:
                was_zero, joins = z[j, i] == 0.0, _exponent(z[j, i], shift[j, i]) < TINY
                _move(z, shift, j, i, new if joins else 0)
                failed[i] |= not was_zero and abs(z[j, i]) < FLOOR
                z[size + j, i] = DIP_CEILING if joins and new else CEILING
        dipping |= new != 0
    return dipping


@rare_function
def _test(
    advance: Advance,
    shared: np.ndarray,
    flat: np.ndarray,
    trials: np.ndarray,
    shift: np.ndarray,
    own: int,
    in_ray: np.ndarray,
    before: int,
    failed: np.ndarray,
) -> None:
    """Fail the orbits whose next step depends on the scale of their dip."""
    plain, smaller = trials[0], trials[1]
    for k in range(len(flat)):
        plain[k] = flat[k]
        smaller[k] = flat[k]
    for j in range(own):
        for i in range(LANES):
            smaller[j * LANES + i] *= TRIAL if shift[j, i] else 1.0
    advance(plain, shared, before, 1)
    advance(smaller, shared, before, 1)
    for j in range(len(shift)):
        for i in range(0 if in_ray[j] else LANES):
            expected = plain[j * LANES + i] * (TRIAL if shift[j, i] else 1.0)
            found = smaller[j * LANES + i]
            failed[i] |= (found != expected) & ((found == found) | (expected == expected))
