"""Keeping a block of float64 orbits in range, by powers of two, which change no digit.

The block holds z, and the true value is z·2^shift. In a dip, the entries that have become tiny are
scaled up together. An entry's *depth* is its exponent over its degree, so Adam's v, which goes as
x², has x's depth. Entries of about one depth form a *level*. A dip has up to two, since v may fall
more slowly than x², and each is placed far enough below the one above to be negligible there.

That is valid only while the map is homogeneous in each level and the others cannot feel it. It is
tested after and before each rescaling, by taking one step at two scales and comparing bit for bit.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from dynsys.engine.arithmetic.elementary import exponent_of, floor, power_of_two
from dynsys.engine.arithmetic.lanes import FLAG, Lanes, Operand, at_least, at_most, spread, where
from dynsys.engine.kernels.blocks import FLOAT_BLOCK
from dynsys.engine.kernels.statements import Doubles, Indices, Variable, each, when

LANES = FLOAT_BLOCK.lanes
# Depths. An entry below TINY may join a dip, and one below TRIGGER begins one.
TINY, TRIGGER = -200, -330
FALLING, RISING = -170, -370  # where a level is put, to leave it the most room to go on
NEAR = 40  # entries this close are in one level
GAP, LEAST_GAP = 130, 60  # between levels, when they are placed and at any time
HEADROOM = 30
TRIAL = -40  # how much deeper the test's second scale is
# Exponents. Past a floor an entry is rescaled, and past a limit it may have lost digits.
FLOOR_BY_DEGREE, LOWEST_FLOOR, LOWER_LIMIT = -440, -800, -920
LEAP = 80
RAY_RANGE, RAY_LIMIT, FLUSHED = 350, -875, -630
UNFELT = 2.0**-60  # of a ray's size


class Sets(NamedTuple):
    """Sets of entries: their number, then where in this table each begins, then the entries."""

    table: Indices

    @contextmanager
    def each(self) -> Iterator[Lanes]:
        with each(0, self.table[0]) as number:
            yield number

    def first(self, number: Operand) -> Lanes:
        return self.table[self.table[number + 1]]

    @contextmanager
    def members(self, number: Operand, beyond: Operand | None = None) -> Iterator[Lanes]:
        """The entries of one set, or of those from `number` to before `beyond`."""
        stop = number + 1 if beyond is None else beyond
        with each(self.table[number + 1], self.table[stop + 1]) as place:
            yield self.table[place]

    def everyone(self) -> AbstractContextManager[Lanes]:
        return self.members(0, self.table[0])


class Roles(NamedTuple):
    """What the entries of a state are."""

    groups: Sets  # the entries of one may dip together
    rays: Sets  # the step is linear in each
    tallies: Sets  # all the others, as one set
    degrees: Doubles
    leaders: Indices  # for a tangent's component, its entry; for any other, itself
    positions: Lanes  # so many leading entries say where the orbit is
    highest: Lanes  # the exponent up to which nothing in a step can overflow


class Ledger(NamedTuple):
    """A row for each entry of the state, in each field."""

    shift: Doubles
    level: Doubles  # 0 outside a dip
    floor: Doubles
    ceiling: Doubles
    depth: Doubles
    last_top: Doubles  # at a group's first entry: the depth of its dip when it was last rescaled
    stashed: Doubles
    expected: Doubles
    saved: Doubles
    saved_shift: Doubles


class _Level(NamedTuple):
    low: Lanes  # the least true depth in it or above it
    shift: Lanes  # of its depths
    ceiling: Lanes  # for its scaled depths


def lanes_of(value: float) -> Variable:
    return Variable(spread(value, LANES))


def no_lanes() -> Variable:
    return Variable(spread(False, LANES, FLAG))


def _power(exponent: Lanes) -> Lanes:
    return power_of_two(at_most(at_least(exponent, -1022.0), 1022.0))


class Rescaling:
    """Writes the code that looks after a block. `failed` marks the orbits that it gives up."""

    def __init__(self, z: Doubles, ledger: Ledger, roles: Roles, failed: Variable) -> None:
        self.z = z
        self.ledger = ledger
        self.roles = roles
        self.failed = failed
        self.is_dipping = no_lanes()
        self.has_two_levels = no_lanes()

    def needs_rescaling(self) -> Lanes:
        ledger = self.ledger
        found = no_lanes()
        with self.roles.groups.everyone() as j:
            size = abs(self.z[j])
            found.value |= ((size < ledger.floor[j]) & (size > 0.0)) | (size > ledger.ceiling[j])
        with self.roles.rays.each() as ray:
            size = self._size_of(ray, self.z)
            lowest = ledger.floor[self.roles.rays.first(ray)]
            found.value |= (size < lowest) | (size > 2.0**RAY_RANGE)
        return found.value

    def fail_the_lost(self) -> None:
        """Those that may have left float64's range since the last look."""
        highest = _power(self.roles.highest.as_float())
        with self.roles.groups.everyone() as j:
            size = abs(self.z[j])
            # What leaps far past a dip's ceiling was not scaled with the dip.
            is_held = size <= at_most(self.ledger.ceiling[j] * 2.0**LEAP, highest)
            self.failed.value |= ~is_held | ((size > 0.0) & (size < 2.0**LOWER_LIMIT))
        with self.roles.rays.each() as ray:
            size = self._size_of(ray, self.z)
            lowest = self.ledger.floor[self.roles.rays.first(ray)] * 2.0 ** (RAY_LIMIT + RAY_RANGE)
            self.failed.value |= ~((size >= lowest) & (size < math.inf))

    def rescale(self) -> None:
        self.is_dipping.value = self.has_two_levels.value = 0
        with self.roles.groups.each() as group:
            self._rescale_group(group)
        with self.roles.rays.each() as ray:
            self._rescale_ray(ray)

    def _size_of(self, ray: Lanes, rows: Doubles) -> Lanes:
        total = lanes_of(0.0)
        with self.roles.rays.members(ray) as j:
            total.value += abs(rows[j])
        return total.value

    def _exponent(self, j: Lanes) -> Lanes:
        """Of a true value; NaN for 0, so that no comparison counts it."""
        size = abs(self.z[j])
        return where(size > 0.0, exponent_of(size) + self.ledger.shift[j], math.nan)

    def _move(self, j: Lanes, shift: Lanes) -> None:
        change = self.ledger.shift[j] - shift
        half = floor(0.5 * change)
        moved = self.z[j] * _power(half) * _power(change - half)
        self.z[j] = where(self.failed.value, math.nan, moved)  # NaN asks for no further attention
        self.ledger.shift[j] = shift

    def _deepest(self, group: Lanes, bound: Operand) -> Lanes:
        """The least depth from `bound` on; 0 if there is none."""
        found = lanes_of(0.0)
        with self.roles.groups.members(group) as j:
            depth = self.ledger.depth[j]
            found.value = where((depth >= bound) & (depth < found.value), depth, found.value)
        return found.value

    def _level_below(self, group: Lanes, above: _Level, lowest: Lanes, is_last: bool) -> _Level:
        highest = lanes_of(-math.inf)
        with self.roles.groups.members(group) as j:
            depth = self.ledger.depth[j]
            highest.value = at_least(highest.value, where(depth < above.low, depth, -math.inf))
        top = highest.value
        exists = top > -math.inf
        low = lowest if is_last else self._deepest(group, self._deepest(group, top - NEAR) - NEAR)
        place = at_most(above.low - above.shift - GAP, FALLING)
        last_top = self.ledger.last_top + self.roles.groups.first(group) * LANES
        is_lowest = exists & low.equals(lowest)
        shift = top - place
        shift = where(is_lowest & (top > last_top[0]), at_least(shift, low - RISING), shift)
        last_top[0] = where(is_lowest, top, last_top[0])
        is_apart = exists & (shift < above.shift) & (lowest < TRIGGER)
        return _Level(
            low=where(exists, low, above.low),
            shift=where(is_apart, shift, above.shift),
            ceiling=where(is_apart, place + HEADROOM, above.ceiling),
        )

    def _rescale_group(self, group: Lanes) -> None:
        roles = self.roles
        ledger = self.ledger
        highest = roles.highest.as_float()
        lowest = lanes_of(0.0)
        with roles.groups.members(group) as j:
            depth = floor(self._exponent(j) * (1.0 / roles.degrees[j]))
            ledger.depth[j] = where(self.failed.value, math.nan, depth)
            lowest.value = at_most(lowest.value, ledger.depth[j])
        surface = _Level(lowest.value, spread(0.0, LANES), spread(highest, LANES))
        levels = [[Variable(field) for field in surface] for _ in range(3)]
        with when(lowest.value < TRIGGER):
            found = [surface._replace(low=self._deepest(group, self._deepest(group, TINY) - NEAR))]
            for is_last in (False, True):
                found.append(self._level_below(group, found[-1], lowest.value, is_last))
            for variables, level in zip(levels, found):
                for variable, field in zip(variables, level):
                    variable.value = field
        self._place(group, *(_Level(*(field.value for field in level)) for level in levels))

    def _place(self, group: Lanes, surface: _Level, upper: _Level, lower: _Level) -> None:
        ledger = self.ledger
        has_upper = upper.shift < 0.0
        is_split = lower.shift < upper.shift
        self.is_dipping.value |= lower.shift < 0.0
        self.has_two_levels.value |= has_upper & is_split
        above_lower = where(is_split, lower.ceiling + LEAST_GAP, -math.inf)
        above_upper = where(has_upper, upper.ceiling + LEAST_GAP, above_lower)
        with self.roles.groups.members(group) as j:
            depth = ledger.depth[j]
            degree = self.roles.degrees[j]
            is_on_surface = depth >= surface.low
            # A 0 goes with the highest level that is scaled.
            is_lower = (depth < upper.low) | (~depth.equals(depth) & ~has_upper)

            def by_level(on_surface: Operand, in_upper: Operand, in_lower: Operand) -> Lanes:
                return where(is_on_surface, on_surface, where(is_lower, in_lower, in_upper))

            shift = by_level(0.0, upper.shift, lower.shift)
            self._move(j, shift * degree)
            ledger.level[j] = (shift < 0.0).as_float() + (
                has_upper & (shift < upper.shift)
            ).as_float()
            lowest = at_least(degree * FLOOR_BY_DEGREE, LOWEST_FLOOR)
            self.failed.value |= degree * (depth - shift) < lowest
            clear = by_level(above_upper, above_lower, -math.inf)
            ledger.floor[j] = _power(at_least(degree * clear, lowest))
            ceiling = degree * by_level(0.0, upper.ceiling, lower.ceiling)
            ledger.ceiling[j] = _power(where(shift < 0.0, ceiling, surface.ceiling))

    def _rescale_ray(self, ray: Lanes) -> None:
        """Bring its size to 1. A tangent is scaled with its entries, if the position is."""
        roles = self.roles
        ledger = self.ledger
        is_tied = no_lanes()
        with roles.rays.members(ray) as j, when(roles.leaders[j] < roles.positions):
            is_tied.value |= ledger.level[roles.leaders[j]] > 0.0

        def inherited(field: Doubles, j: Lanes) -> Lanes:
            return where(is_tied.value, field[roles.leaders[j]], 0.0)

        top = lanes_of(-math.inf)
        true_top = lanes_of(-math.inf)
        with roles.rays.members(ray) as j:
            exponent = ledger.depth[j] = self._exponent(j)
            top.value = at_least(top.value, exponent - inherited(ledger.shift, j))
            true_top.value = at_least(true_top.value, exponent)
        exists = top.value > -math.inf
        ledger.floor[roles.rays.first(ray)] = where(exists, 2.0**-RAY_RANGE, 0.0)
        with roles.rays.members(ray) as j:
            shift = where(exists, top.value, 0.0) + inherited(ledger.shift, j)
            self._move(j, shift)
            ledger.level[j] = inherited(ledger.level, j)
            # Subnormal numbers are slow, so a component is dropped before it becomes one.
            is_dropped = ledger.depth[j] - shift < FLUSHED
            self.failed.value |= is_dropped & (ledger.depth[j] - true_top.value > -RAY_RANGE)
            self.z[j] = where(is_dropped, 0.0, self.z[j])

    def test(self, size: Lanes, take_a_step: Callable[[], None]) -> None:
        """Fail the orbits whose next step depends on the scale of a level."""
        z = self.z
        ledger = self.ledger
        with when(self.is_dipping.value):
            with each(0, size) as j:
                ledger.stashed[j] = z[j]
            take_a_step()
            with each(0, size) as j:
                ledger.expected[j] = z[j]
            with each(1, 3) as level, when(self.has_two_levels.value | level.equals(1)):

                def factor(j: Lanes) -> Lanes:
                    deeper = power_of_two(TRIAL * self.roles.degrees[j])
                    return where(ledger.level[j] >= level.as_float(), deeper, 1.0)

                with each(0, size) as j:
                    z[j] = ledger.stashed[j] * factor(j)
                take_a_step()
                self._compare(factor)
            with each(0, size) as j:
                z[j] = ledger.stashed[j]

    def _compare(self, factor: Callable[[Lanes], Lanes]) -> None:
        ledger = self.ledger
        roles = self.roles

        def require_equal(j: Lanes, tolerance: Operand = 0.0) -> None:
            expected = ledger.expected[j] * factor(j)
            found = self.z[j]
            are_undefined = ~found.equals(found) & ~expected.equals(expected)
            is_equal = found.equals(expected) | (abs(found - expected) <= tolerance)
            self.failed.value |= ~(is_equal | are_undefined)

        for sets in (roles.groups, roles.tallies):
            with sets.everyone() as j:
                require_equal(j)
        with roles.rays.each() as ray:
            is_tied = no_lanes()
            with roles.rays.members(ray) as j:
                is_tied.value |= ledger.level[j] > 0.0
            tolerance = where(is_tied.value, 0.0, UNFELT * self._size_of(ray, ledger.expected))
            with roles.rays.members(ray) as j:
                require_equal(j, tolerance)
