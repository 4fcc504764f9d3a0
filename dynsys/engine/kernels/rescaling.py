"""Keeping a block of float64 orbits in range, by powers of two, which change no digit.

The block holds z, and the true value is z·2^shift. A *ray*, such as a tangent, is scaled freely,
since the step is linear in it. In a *dip*, a group of entries has become tiny. Those of degree 1,
as x and m, are scaled up alone or together with those of degree 2, as v, or first together and then
further alone. The guards of `homogeneity` tell whether that changed anything.

Sizes are given as *depths*: an exponent over its entry's degree.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from dynsys.engine.arithmetic.elementary import Scaled, exponent_of, floor, power_of_two
from dynsys.engine.arithmetic.lanes import FLAG, Lanes, Operand, at_least, at_most, spread, where
from dynsys.engine.kernels.blocks import FLOAT_BLOCK
from dynsys.engine.kernels.statements import Doubles, Indices, Variable, each

LANES = FLOAT_BLOCK.lanes
# These choices decide how often a block is rescaled, and no result.
TRIGGER = -330  # an entry below this is scaled up
FLOOR, CEILING = -400, -140  # past these it is looked at again
TOGETHER, ALONE = -200, -300  # where the entries of degree 2 are put, and those of degree 1
GAP, HEADROOM, LEAST_GAP = 120, 30, 45  # between those two, when each has its own scale
RAY = 300  # a ray's size is put at this exponent, and kept between 0 and twice this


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

    groups: Sets  # of degree 1 for each group that may dip, and then of degree 2 for each
    rays: Sets
    leaders: Indices  # for a tangent's component, its entry; for any other, −1
    guards: Lanes  # the first entry that is one; each of `groups` has its own


class Ledger(NamedTuple):
    """A row for each entry of the state, in each field."""

    shift: Doubles
    floor: Doubles
    ceiling: Doubles  # at a guard: infinite if its scaling is not in use, and otherwise 0
    saved: Doubles
    saved_shift: Doubles


def lanes_of(value: float) -> Variable:
    return Variable(spread(value, LANES))


def no_lanes() -> Variable:
    return Variable(spread(False, LANES, FLAG))


class Rescaling(NamedTuple):
    """Writes the code that looks after a block."""

    z: Doubles
    ledger: Ledger
    roles: Roles

    def is_due(self) -> Lanes:
        ledger = self.ledger
        found = no_lanes()
        with self.roles.groups.everyone() as j:
            size = abs(self.z[j])
            found.value |= ((size < ledger.floor[j]) & (size > 0.0)) | (size > ledger.ceiling[j])
        with self.roles.rays.each() as ray:
            total = lanes_of(0.0)
            with self.roles.rays.members(ray) as j:
                total.value += abs(self.z[j])
            size = total.value
            found.value |= ((size < 1.0) & (size > 0.0)) | (size > 2.0 ** (2 * RAY))
        return found.value

    def has_felt_its_scale(self) -> Lanes:
        """Whether a guard has moved while its scaling was in use."""
        found = no_lanes()
        with self.roles.groups.each() as number:
            guard = self.roles.guards + number
            found.value |= self.ledger.ceiling[guard].equals(0.0) & ~self.z[guard].equals(0.0)
        return found.value

    def rescale(self) -> None:
        count = self.roles.groups.table[0] / 2
        with each(0, count) as group:
            self._rescale_dip(group, count + group)
        with self.roles.rays.each() as ray:
            self._rescale_ray(ray)

    def _exponent(self, j: Lanes) -> Lanes:
        """Of a true value; NaN for 0 and for NaN, so that no comparison counts it."""
        size = abs(self.z[j])
        return where(size > 0.0, exponent_of(size) + self.ledger.shift[j], math.nan)

    def _move(self, j: Lanes, shift: Lanes) -> None:
        self.z[j] = Scaled(self.z[j], self.ledger.shift[j] - shift).float()
        self.ledger.shift[j] = shift

    def _depths(self, members: Lanes, degree: int) -> tuple[Lanes, Lanes]:
        """The least, which is 0 if there is none, and the greatest."""
        low = lanes_of(0.0)
        top = lanes_of(-math.inf)
        with self.roles.groups.members(members) as j:
            depth = self._exponent(j) * (1 / degree)
            low.value = at_most(low.value, depth)
            top.value = at_least(top.value, depth)
        return low.value, top.value

    def _rescale_dip(self, first: Lanes, second: Lanes) -> None:
        """For the sets of a group's entries of degree 1, and of degree 2."""
        low, top = self._depths(first, 1)
        second_low, second_top = self._depths(second, 2)
        is_deep = (low < TRIGGER) | (second_low < TRIGGER)
        together = where(is_deep & (second_low < TOGETHER), _shift(second_top - TOGETHER), 0.0)
        place = at_most(second_low - together - GAP, ALONE)
        alone = where(low - together < TRIGGER, _shift(top - together - place), 0.0)
        ceiling = at_most(second_low - together - GAP + HEADROOM, CEILING)
        joint_ceiling = where(together < 0.0, CEILING, math.inf)
        limits = (
            (spread(FLOOR, LANES), where(alone < 0.0, ceiling, joint_ceiling)),
            (where(alone < 0.0, ceiling + LEAST_GAP, FLOOR), joint_ceiling),
        )
        sets = zip((first, second), (1, 2), (together + alone, together), (alone, together), limits)
        for members, degree, shift, guarded, (lowest, highest) in sets:
            with self.roles.groups.members(members) as j:
                self._move(j, degree * shift)
                self.ledger.floor[j] = _power(degree * lowest)
                self.ledger.ceiling[j] = _power(degree * highest)
            self.z[self.roles.guards + members] = 0.0
            self.ledger.ceiling[self.roles.guards + members] = where(guarded < 0.0, 0.0, math.inf)

    def _rescale_ray(self, ray: Lanes) -> None:
        """A tangent's components are also scaled as their entries are."""

        def inherited(j: Lanes) -> Lanes:
            leader = self.roles.leaders[j]
            return self.ledger.shift[at_least(leader, 0)] * (leader >= 0).as_float()

        top = lanes_of(-math.inf)
        with self.roles.rays.members(ray) as j:
            top.value = at_least(top.value, self._exponent(j) - inherited(j))
        with self.roles.rays.members(ray) as j:
            self._move(j, where(top.value > -math.inf, top.value - RAY, 0.0) + inherited(j))


def _shift(depth: Lanes) -> Lanes:
    """An even one, which never scales down."""
    return at_most(2.0 * floor(0.5 * depth), 0.0)


def _power(exponent: Lanes) -> Lanes:
    return power_of_two(floor(at_most(at_least(exponent, -1023.0), 1024.0)))
