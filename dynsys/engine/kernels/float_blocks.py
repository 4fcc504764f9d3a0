"""The kernel that runs orbits in float64, for as long as that gives the wide arithmetic's bits.

It does unless some value underflows or overflows, which the processor's own flags tell, or a
rescaled dip has an effect, which its guards tell. An orbit is left at its last checkpoint before
either.
"""

import math

from dynsys.engine.arithmetic import wide
from dynsys.engine.arithmetic.lanes import Lanes, at_most, where
from dynsys.engine.kernels.columns import Columns
from dynsys.engine.kernels.flags import has_left_the_range, lower_flags
from dynsys.engine.kernels.rescaling import LANES, TRIGGER, Ledger, Rescaling, Roles, Sets, no_lanes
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

ROUND = 16  # steps between looks at the range
CHECKPOINT = 16 * ROUND
DEEPEST = 2.0**40  # blocks; a shift must stay a whole float


def run_blocks(
    step: Function,
    rows: Doubles,
    shared: Doubles,
    table: Indices,
    room: Doubles,
    states: Doubles,
    own: Doubles,
    reached: Doubles,
    count: Lanes,
    size: Lanes,
    parameters: Lanes,
    watched: Lanes,
    before: Lanes,
    steps: Lanes,
    groups: Indices,
    rays: Indices,
    unscaled: Indices,
    leaders: Indices,
    guards: Lanes,
) -> None:
    """Advance the wide `states` whose `reached` is 0, and put there how far each has come."""
    z = rows.rows(LANES)
    ledger = Ledger(*((room + k * LANES * size).rows(LANES) for k in range(len(Ledger._fields))))
    rescaling = Rescaling(z, ledger, Roles(Sets(groups), Sets(rays), leaders, guards))
    with each(0, count, LANES) as first:
        progress = (reached + first).rows(LANES)
        failed = Variable(progress[0] < 0.0)
        of_states = Columns(states, count, first)
        _load(of_states, ledger, Sets(unscaled), size, failed)
        with each(0, parameters) as j:
            Columns(own, count, first).read(j, z, size + j)
        done = Variable(whole(0))
        is_fresh = Variable(~no_lanes().value)
        with repeatedly() as stretches:
            stretches.go_on_if(~failed.value & (done.value < steps))
            lower_flags()
            with when(is_fresh.value):
                _restore(z, ledger, size, parameters, failed.value)
                step(rows, shared, table, before, 0)
                rescaling.rescale()
            end = at_most(done.value + CHECKPOINT, steps)
            spoilt = no_lanes()
            with each(done.value, end, ROUND) as taken:
                step(rows, shared, table, before + taken, at_most(end - taken, ROUND))
                with when(rescaling.is_due()):
                    spoilt.value |= rescaling.has_felt_its_scale()
                    rescaling.rescale()
            is_in_doubt = has_left_the_range()
            spoilt.value |= rescaling.has_felt_its_scale() | _suspects(
                z, ledger, watched, failed.value, is_in_doubt
            )
            spoilt.value &= ~failed.value
            # The flags do not say whose they are. Without the suspects, the rest may go on.
            failed.value |= spoilt.value | (is_in_doubt & ~spoilt.value.any())
            is_fresh.value = is_in_doubt | spoilt.value.any()
            with when(~is_in_doubt):
                done.value = end
                progress[0] = where(failed.value, progress[0], end.as_float())
                _save(z, ledger, size, failed.value)
        with each(0, size) as j:
            mantissas, blocks = wide.from_scaled(ledger.saved[j], ledger.saved_shift[j])
            of_states.write(j, mantissas, progress[0] > 0.0)
            of_states.write(size + j, blocks, progress[0] > 0.0)


def _load(states: Columns, ledger: Ledger, unscaled: Sets, size: Lanes, failed: Variable) -> None:
    """As the first checkpoint."""
    with each(0, size) as j:
        states.read(j, ledger.saved, j)
        states.read(size + j, ledger.saved_shift, j)
        failed.value |= abs(ledger.saved_shift[j]) > DEEPEST
        ledger.saved_shift[j] *= wide.BITS
    with unscaled.everyone() as j:
        shift = ledger.saved_shift[j]
        value = wide.narrow(wide.Pair(ledger.saved[j], shift * (1 / wide.BITS)))
        failed.value |= (shift < -wide.BITS) | ((shift > 0.0) & abs(value).equals(math.inf))
        ledger.saved[j] = value
        ledger.saved_shift[j] = 0.0


def _restore(z: Doubles, ledger: Ledger, size: Lanes, parameters: Lanes, failed: Lanes) -> None:
    """An orbit that has failed is all NaN from here on, which raises no flag."""
    with each(0, size) as j:
        z[j] = where(failed, math.nan, ledger.saved[j])
        ledger.shift[j] = where(failed, 0.0, ledger.saved_shift[j])
    with each(size, size + parameters) as j:
        z[j] = where(failed, math.nan, z[j])


def _save(z: Doubles, ledger: Ledger, size: Lanes, failed: Lanes) -> None:
    with each(0, size) as j:
        ledger.saved[j] = where(failed, ledger.saved[j], z[j])
        ledger.saved_shift[j] = where(failed, ledger.saved_shift[j], ledger.shift[j])


def _suspects(
    z: Doubles, ledger: Ledger, watched: Lanes, failed: Lanes, is_in_doubt: Lanes
) -> Lanes:
    """The orbits newly lost. If a flag is up and none is, those near an end of the range."""
    is_lost = no_lanes()
    is_extreme = no_lanes()
    with each(0, watched) as j:
        size = abs(z[j])
        is_tiny = ((size < 2.0**TRIGGER) & (size > 0.0)) | ledger.shift[j].differs(0.0)
        is_lost.value |= ~(size < math.inf) & ~failed
        is_extreme.value |= is_tiny | (size > 2.0**-TRIGGER)
    return is_lost.value | (is_extreme.value & is_in_doubt & ~is_lost.value.any())
