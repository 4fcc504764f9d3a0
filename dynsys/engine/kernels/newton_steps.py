"""The kernel of damped Newton with multiple shooting. It serves every map."""

import math
from typing import NamedTuple

from dynsys.engine.arithmetic.elementary import FLOATS, floor
from dynsys.engine.arithmetic.lanes import FLAG, Lanes, at_least, at_most, spread, where
from dynsys.engine.kernels import elimination
from dynsys.engine.kernels.elimination import VECTOR, Matrix
from dynsys.engine.kernels.statements import (
    Doubles,
    Function,
    Indices,
    Variable,
    each,
    repeatedly,
    when,
    whole,
)
from dynsys.engine.tracing.circles import SEAM

ITERATIONS = 60
HALVINGS = 6
TIGHT = 1e-11  # a last step this small, over the scale, has converged


class _Map(NamedTuple):
    """A machine whose rows hold a state, and then what its program gives there."""

    step: Function
    rows: Doubles
    shared: Doubles
    table: Indices

    def run(self, steps: int = 1) -> None:
        self.step(self.rows, self.shared, self.table, 0, steps)


def solve_all(
    plain_step: Function,
    plain_rows: Doubles,
    plain_shared: Doubles,
    plain_table: Indices,
    linearised_step: Function,
    linearised_rows: Doubles,
    linearised_shared: Doubles,
    linearised_table: Indices,
    places: Indices,
    bounds: Doubles,
    stopped: Indices,
    room: Doubles,
    order: Indices,
    nodes: Doubles,
    scales: Doubles,
    errors: Doubles,
    singular: Indices,
    burn_ins: Indices,
    count: Lanes,
    period: Lanes,
    size: Lanes,
    slopes: Lanes,
    width: Lanes,
) -> None:
    """`linearised` gives the next state, then the `slopes` whose row and column are in `places`.

    `bounds` has three rows: where each variable's circle begins, its length, and the least value.
    """
    plain = _Map(plain_step, plain_rows, plain_shared, plain_table)
    linearised = _Map(linearised_step, linearised_rows, linearised_shared, linearised_table)
    plain.run(0)
    linearised.run(0)
    with each(0, count) as start:
        z = Matrix(nodes + start * period * size, size)
        burn_in = burn_ins[start]
        with when(burn_in >= 0):
            _run_in(plain, z, burn_in, period, stopped)
        cycle = _Cycle(z, period, Matrix(bounds, size), places, slopes, room, width)
        given = scales + start * size
        errors[start], is_singular = _newton(cycle, plain, linearised, given, order, stopped)
        singular[start] = where(is_singular, whole(1), 0)
        with each(0, size) as j:
            given[j] = cycle.scale[j]


def _run_in(plain: _Map, z: Matrix, burn_in: Lanes, period: Lanes, stopped: Indices) -> None:
    """Iterate the first node so often, and then fill the others from it."""
    row = Variable(0 - burn_in)
    with repeatedly() as steps:
        steps.go_on_if((row.value < period - 1) & stopped[0].equals(0))
        with each(0, z.width) as j:
            plain.rows[j] = z.row(at_least(row.value, 0))[j]
        plain.run()
        row.value += 1
        with each(0, z.width) as j:
            z.row(at_least(row.value, 0))[j] = plain.rows[z.width + j]


def room_for(period: int, size: int, slopes: int) -> int:
    """How many floats `_Cycle` takes."""
    return 2 * size * elimination.padded_width(size) + period * (3 * size + slopes) + 2 * size


class _Cycle:
    """The nodes z of one candidate, and what Newton's method works out at them."""

    def __init__(
        self,
        z: Matrix,
        period: Lanes,
        bounds: Matrix,
        places: Indices,
        slopes: Lanes,
        room: Doubles,
        width: Lanes,
    ) -> None:
        def taken(rows: Lanes, columns: Lanes) -> Matrix:
            nonlocal room
            matrix = Matrix(room, columns)
            room += rows * columns
            return matrix

        size = self.size = z.width
        self.z = z
        self.period = period
        self.places = places
        self.lows, self.lengths, self.lower = map(bounds.row, range(3))
        self.products = taken(2 * size, width)  # two, which take turns
        self.defects = taken(period, size)  # each node's image, less the next node
        self.slopes = taken(period, slopes)
        self.change = taken(period, size)
        self.before = taken(period, size)
        self.scale, self.inverse_scale = map(taken(whole(2), size).row, range(2))

    def evaluate(self, machine: _Map, with_slopes: bool) -> None:
        size = self.size
        with each(0, self.period) as k:
            with each(0, size) as j:
                seam = self.lows[j] - SEAM * self.lengths[j]
                machine.rows[j] = _wrapped(self.z.row(k)[j], seam, self.lengths[j])
            machine.run()
            following = self.z.row(where(k + 1 < self.period, k + 1, 0))
            with each(0, size) as j:
                defect = machine.rows[size + j] - following[j]
                self.defects.row(k)[j] = _wrapped(defect, -0.5 * self.lengths[j], self.lengths[j])
            if with_slopes:
                with each(0, self.slopes.width) as j:
                    # A slope without a value is left out, which at worst costs a step.
                    slope = machine.rows[2 * size + j]
                    self.slopes.row(k)[j] = where(abs(slope) < math.inf, slope, 0.0)

    def take_scale(self, given: Doubles) -> None:
        with each(0, self.size) as j:
            largest = Variable(1e-4 * given[j])
            with each(0, self.period) as k:
                value = self.before.row(k)[j] = self.z.row(k)[j]
                largest.value = at_least(largest.value, abs(value))
            self.scale[j] = at_most(largest.value, 1e2 * given[j])
            self.inverse_scale[j] = 1.0 / self.scale[j]

    def size_of(self, rows: Matrix) -> Lanes:
        total = Variable(spread(0.0, 1))
        with each(0, self.period) as k, each(0, self.size) as j:
            scaled = rows.row(k)[j] * self.inverse_scale[j]
            total.value += scaled * scaled
        return FLOATS["sqrt"](total.value / self.period.as_float())

    def move(self, fraction: Lanes) -> None:
        with each(0, self.period) as k, each(0, self.size) as j:
            before = self.before.row(k)[j]
            lower = self.lower[j]
            moved = before + fraction * self.change.row(k)[j]
            self.z.row(k)[j] = at_least(moved, lower + 0.01 * (before - lower))

    def find_change(self, order: Indices) -> Lanes:
        """Newton's step, by condensing the cyclic system to (I − M)·change[0] = c.

        The products gather −M and c, in units of the scale. Returns whether I − M is singular.
        """
        size = self.size
        width = self.products.width

        def product_of(k: Lanes) -> Matrix:
            return Matrix(self.products.row((k & 1) * size), width)

        with each(0, self.period) as k:
            product = product_of(k)
            with each(0, size * width / VECTOR) as part:
                product.entries.rows(VECTOR)[part] = 0.0
            with each(0, size) as i:
                product.row(i)[size] = self.defects.row(k)[i] * self.inverse_scale[i]
            with each(0, self.slopes.width) as entry:
                i = self.places[2 * entry]
                j = self.places[2 * entry + 1]
                slope = self.slopes.row(k)[entry] * self.scale[j] * self.inverse_scale[i]
                with when(k > 0):
                    product.add_row(i, slope, product_of(k - 1).row(j))
                with when(k.equals(0)):
                    product.row(i)[j] = -slope
        total = product_of(self.period - 1)
        with each(0, size) as i:
            total.row(i)[i] += 1.0
        rank = elimination.solve(total, size, order, self.change.row(0))
        with each(0, size) as i:
            self.change.row(0)[i] *= self.scale[i]
        with each(0, self.period - 1) as k:
            following = self.change.row(k + 1)
            with each(0, size) as i:
                following[i] = self.defects.row(k)[i]
            with each(0, self.slopes.width) as entry:
                moved = self.change.row(k)[self.places[2 * entry + 1]]
                following[self.places[2 * entry]] += self.slopes.row(k)[entry] * moved
        return rank < size


def _newton(
    cycle: _Cycle, plain: _Map, linearised: _Map, given: Doubles, order: Indices, stopped: Indices
) -> tuple[Lanes, Lanes]:
    """The last step's length over the scale, and whether its equations were singular."""
    length = Variable(spread(math.inf, 1))
    is_singular = Variable(spread(False, 1, FLAG))
    has_slopes = Variable(is_singular.value)
    taken = Variable(whole(0))
    stalls = Variable(whole(0))
    with repeatedly() as iterations:
        iterations.go_on_if((taken.value < ITERATIONS) & stopped[0].equals(0))
        taken.value += 1
        with when(~has_slopes.value):
            cycle.evaluate(linearised, with_slopes=True)
        cycle.take_scale(given)
        defect = cycle.size_of(cycle.defects)
        length.value = math.inf
        iterations.go_on_if(defect < 1e30)
        is_singular.value = cycle.find_change(order)
        length.value = at_least(cycle.size_of(cycle.change), defect)
        iterations.go_on_if(~(length.value < TIGHT) & (stalls.value <= 3))
        # A whole step is usually taken, and then its slopes are needed next.
        fraction = Variable(spread(1.0, 1))
        cycle.move(fraction.value)
        cycle.evaluate(linearised, with_slopes=True)
        with repeatedly() as halvings:
            reached = cycle.size_of(cycle.defects)
            halvings.go_on_if(
                ~(reached < 2.0 * defect) & (fraction.value > 0.4 ** (HALVINGS - 0.5))
            )
            fraction.value *= 0.4
            cycle.move(fraction.value)
            cycle.evaluate(plain, with_slopes=False)
        has_slopes.value = fraction.value.equals(1.0)
        stalls.value += where(reached < defect, whole(0), 1)
    return length.value, is_singular.value


def _wrapped(value: Lanes, low: Lanes, length: Lanes) -> Lanes:
    wrapped = Variable(value)
    with when(length.differs(0.0)):
        wrapped.value = value - length * floor((value - low) / length)
    return wrapped.value
