"""Keeping a block of float64 orbits in range, by powers of two, which change no digit.

In a dip, the entries that have become tiny are scaled up together. That is valid only while the
map is linear in them and the other entries cannot feel them. Each rescaling tests this, by
taking one step at two scales and comparing bit for bit; an orbit that fails is marked `again`.

The buffer z holds one row of LANES floats per entry, and the true value is z·2^shift. Every loop
across a row is free of branches, so that it vectorises.
"""

import math
from collections.abc import Callable

import numpy as np

from dynsys.engine.arithmetic import wide
from dynsys.engine.arithmetic.elementary import kernel_function, power_of_two
from dynsys.engine.arithmetic.wide import rare_function

LANES = 64
ROUND = 16  # steps between looks at the range
TINY, TRIGGER = -200, -330  # exponents at which an entry joins a dip, and begins one
FALLING, RISING = -170, -380  # where a dip is put, to leave it the most room to go on
FLOOR = 2.0**-440
DIP_CEILING = 2.0**-140
CEILING = 2.0**400
RAY_LIMIT = 2.0**350
LEAP = 2.0**80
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
    has_tangent = sizes[0] != 0
    rows = sizes[1]
    size = states.shape[1]
    own = len(groups)
    z = np.empty(rows * LANES)
    trials = (np.empty(rows * LANES), np.empty(rows * LANES))
    shift = np.empty(size * LANES, np.int64)
    failed = np.empty(LANES, np.bool_)
    depths = np.zeros((own, LANES), np.int64)  # of each group, when it was last rescaled
    room = (np.empty(LANES, np.int64), np.empty(LANES, np.int64), np.empty(LANES))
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
                m = states[orbit, j, 0]
                k = states[orbit, j, 1]
                is_scaled = j < own or in_ray[j]
                z[_at(j, i)] = m if is_scaled else wide.narrow((m, k))
                shift[_at(j, i)] = np.int64(k) * wide.BITS if is_scaled and abs(k) < 2**20 else 0
                failed[i] |= (is_scaled and abs(k) >= 2**20) or (j < own and k > 0)
            for j in range(own):
                z[_at(size + j, i)] = CEILING
            for j in range(values.shape[1]):
                z[_at(size + own + j, i)] = values[orbit, j]
        done = 0
        while True:
            _mark_lost(z, size, own, rays, failed, room[2])
            if done == steps or failed.all():
                break
            dipping = _rescale_dips(z, shift, groups, depths, failed, room)
            for ray in range(len(rays)):
                _rescale_ray(z, shift, rays[ray], has_tangent and ray == 0, room[0])
            for j in range(size if failed.any() else 0):
                for i in range(LANES):  # NaN asks for no further attention
                    z[_at(j, i)] = np.nan if failed[i] else z[_at(j, i)]
                    shift[_at(j, i)] = 0 if failed[i] else shift[_at(j, i)]
            if dipping:
                _test(advance, shared, z, trials, shift, in_ray, before + done, failed)
            done += advance(z, shared, before + done, steps - done)
            if dipping:
                _test(advance, shared, z, trials, shift, in_ray, before + done, failed)
        for i in range(count):
            again[first + i] = failed[i]
            for j in range(0 if failed[i] else size):
                blocks = (shift[_at(j, i)] + wide.BITS // 2) // wide.BITS
                m, k = wide.normal(z[_at(j, i)], np.float64(blocks))
                m *= power_of_two(shift[_at(j, i)] - blocks * wide.BITS)
                states[first + i, j, 0], states[first + i, j, 1] = wide.normal(m, k)


@kernel_function
def _at(row: int, lane: int) -> np.uint64:
    """Unsigned, or Numba would allow for a negative index."""
    return np.uint64(row * LANES + lane)


@kernel_function
def _exponent(z: np.ndarray, shift: np.ndarray, k: np.uint64) -> int:
    """Of a true value."""
    value = z[k]
    stored = ((np.float64(value).view(np.int64) >> 52) & 2047) - 1023 + shift[k]
    return stored if value != 0.0 else NOTHING


@kernel_function
def _move(z: np.ndarray, shift: np.ndarray, k: np.uint64, new: int) -> None:
    half = (shift[k] - new) >> 1
    z[k] = z[k] * power_of_two(min(half, 1023)) * power_of_two(min(shift[k] - new - half, 1023))
    shift[k] = new


@rare_function
def _mark_lost(
    z: np.ndarray, entries: int, own: int, rays: np.ndarray, failed: np.ndarray, total: np.ndarray
) -> None:
    """Fail the orbits that may have left float64's range since the last look."""
    for j in range(own):
        for i in range(LANES):
            size = abs(z[_at(j, i)])
            # What leaps far past a dip's ceiling was not scaled with the dip.
            highest = min(CEILING, z[_at(entries + j, i)] * LEAP)
            failed[i] |= (not size <= highest) | ((size > 0.0) & (size < FLOOR**2))
    for ray in range(len(rays)):
        for j in range(rays[ray, 0], rays[ray, 1]):
            for i in range(LANES):
                total[i] = abs(z[_at(j, i)]) + (total[i] if j > rays[ray, 0] else 0.0)
        for i in range(LANES):
            failed[i] |= not ((total[i] > RAY_LIMIT**-2.5) & (total[i] < math.inf))


@rare_function
def _rescale_dips(
    z: np.ndarray,
    shift: np.ndarray,
    groups: np.ndarray,
    depths: np.ndarray,
    failed: np.ndarray,
    room: tuple,
) -> bool:
    """Choose the shift of each of the map's own entries afresh. Returns whether any is not 0."""
    size = len(shift) // LANES
    own = len(groups)
    dipping = False
    top = room[0]
    new = room[1]
    for group in range(groups.min(), groups.max() + 1):
        for i in range(LANES):
            top[i], new[i] = NOTHING, 0
        for j in range(own):
            for i in range(LANES if groups[j] == group else 0):
                exponent = _exponent(z, shift, _at(j, i))
                top[i] = max(top[i], exponent if exponent < TINY else NOTHING)
                new[i] |= (exponent < TRIGGER) & (exponent > NOTHING) & (group >= 0)
        depth = depths[max(group, 0)]
        for i in range(LANES):
            target = RISING if top[i] > depth[i] else FALLING
            new[i] = min(top[i] - target, 0) if new[i] else 0
            depth[i] = top[i] if new[i] else 0
            dipping |= new[i] != 0
        for j in range(own):
            for i in range(LANES if groups[j] == group else 0):
                k = _at(j, i)
                exponent = _exponent(z, shift, k)
                chosen = new[i] if exponent < TINY else 0
                _move(z, shift, k, chosen)
                failed[i] |= (exponent > NOTHING) & (abs(z[k]) < FLOOR)
                z[_at(size + j, i)] = DIP_CEILING if chosen else CEILING
    return dipping


@rare_function
def _rescale_ray(
    z: np.ndarray, shift: np.ndarray, ray: np.ndarray, is_tangent: bool, top: np.ndarray
) -> None:
    """Bring a ray's size to 1. A tangent's components are scaled with their entries."""
    begin = ray[0]
    end = ray[1]
    for j in range(begin, end):
        for i in range(LANES):
            exponent = _exponent(z, shift, _at(j, i)) - is_tangent * shift[_at(j - begin, i)]
            top[i] = max(top[i], exponent) if j > begin else exponent
    for j in range(begin, end):
        for i in range(LANES):
            k = _at(j, i)
            _move(z, shift, k, top[i] + is_tangent * shift[_at(j - begin, i)])
            z[k] = z[k] if abs(z[k]) > RAY_LIMIT**-1.8 else 0.0  # subnormals are slow


@rare_function
def _test(
    advance: Advance,
    shared: np.ndarray,
    z: np.ndarray,
    trials: tuple,
    shift: np.ndarray,
    in_ray: np.ndarray,
    before: int,
    failed: np.ndarray,
) -> None:
    """Fail the orbits whose next step depends on the scale of their dip."""
    plain, smaller = trials
    for k in range(len(z)):
        plain[k] = smaller[k] = z[k]
    for j in range(len(in_ray)):
        for i in range(0 if in_ray[j] else LANES):
            smaller[_at(j, i)] *= TRIAL if shift[_at(j, i)] else 1.0
    advance(plain, shared, before, 1)
    advance(smaller, shared, before, 1)
    for j in range(len(in_ray)):
        for i in range(0 if in_ray[j] else LANES):
            expected = plain[_at(j, i)] * (TRIAL if shift[_at(j, i)] else 1.0)
            found = smaller[_at(j, i)]
            failed[i] |= (found != expected) & ((found == found) | (expected == expected))
