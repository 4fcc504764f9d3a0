"""The programs that a sweep runs. They are plain data, so a worker needs no user's code."""

import functools
import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dynsys.engine.arithmetic.wide_arrays import pairs, widen
from dynsys.engine.kernels.ensembles import Ensemble, Entries
from dynsys.engine.resources import without_collection
from dynsys.engine.runs.twins import is_abrupt, twin_program
from dynsys.engine.tracing.derivatives import jacobian
from dynsys.engine.tracing.expressions import apply
from dynsys.engine.tracing.groups import groups_of
from dynsys.engine.tracing.layout import Layout
from dynsys.engine.tracing.linearity import affine_part
from dynsys.engine.tracing.powers import cheapened
from dynsys.engine.tracing.program import Program, record
from dynsys.engine.tracing.starts import followers
from dynsys.engine.tracing.symbols import Symbolic, Symbols, node_of, symbols
from dynsys.engine.tracing.tangents import Frames
from dynsys.engine.tracing.trace import Trace
from dynsys.engine.tracing.tracer import trace
from dynsys.model.errors import NotApplicable
from dynsys.model.system import System
from dynsys.model.values import exact
from dynsys.sweeps import tallies
from dynsys.sweeps.dips import degrees_of, with_frames
from dynsys.sweeps.grid import Axis
from dynsys.sweeps.records import Extent, Return, Window, flattened, layout_of, unflattened
from dynsys.sweeps.step import Step
from dynsys.sweeps.tallies import OBSERVED, UNSEEN, Stage, Tally
from dynsys.sweeps.thresholds import Thresholds

Chosen = np.ndarray | slice  # some cells
Recorder = Callable[..., Program]  # from further states and all outputs, on a sweep's parameters
RETURN, CLEAR = 1e-8, 1e-4  # a return is this close, and this much closer than any before it
LARGEST_JUDGED = 200  # entries of a state whose Jacobian is taken at the end of each run
LONGEST_JUDGED = 128  # steps of a schedule's period over which it is
STATISTICS = ("w_sum", "w_count", "tangent", "spectrum", "envelope", "extent")
OF_TANGENTS = STATISTICS[2:]


@dataclass(frozen=True)
class Slot:
    """Where a tally lives in the program's state, and how it starts."""

    entries: slice
    first: tuple  # its record
    reset: Stage | None
    lasting: tuple[str, ...]

    def columns(self, field: str) -> slice:
        """Where one field of the record lives."""
        own = layout_of(self.first).columns(field)
        return slice(self.entries.start + own.start, self.entries.start + own.stop)

    def restart(self, states: np.ndarray, chosen: Chosen, keeping: Collection[str] = ()) -> None:
        """Give the chosen cells' wide `states` the first values."""
        for field, first in zip(layout_of(self.first).names, self.first):
            if field not in keeping:
                states[chosen, self.columns(field)] = widen(np.ravel(first).astype(float))


class Tallied(NamedTuple):
    """The step with tallies as further states, and where those are."""

    ensemble: Ensemble
    slots: Mapping[str, Slot]


@dataclass(frozen=True, eq=False)
class Programs:
    """Each takes a cell's own parameters, and then those that all cells share."""

    varied: tuple[int, ...]  # the trace's parameters that differ by cell, which come first
    thresholds: Thresholds | None  # whose constants come second
    uses_cone: bool
    exact: Trace  # the step at the system's own parameters, for exact arithmetic
    bare: Ensemble  # the step alone
    whole: Collection[int]  # its registers that start as whole numbers
    main: Tallied
    twins: tuple[Tallied, ...]  # empty if only cells that end on an exact cycle need one
    returns: Ensemble | None  # its further entries are a Return
    weighing: Ensemble | None  # its further entries are a Window
    loss: Program | None  # keeps the state, and has the loss as a further entry
    loss_rows: int  # if not 0, each of so many steps of that adds one row's loss to the entry
    lengths: Program | None  # the same with the circles' lengths, if there are any
    period: int  # of the rule's schedule; 1 if it has none
    has_floor: bool  # whether values near a minimum can be lost to rounding
    frames: Frames | None  # of the spectrum

    @functools.cached_property
    def tail(self) -> Ensemble:
        """The bare step's twin."""
        step = self.bare.program
        return replace(self.bare, program=twin_program(step, step.layout.size, 1, self.whole))

    @functools.cached_property
    def linearised(self) -> Program | None:
        """The step with its Jacobian as further entries."""
        step = self.bare.program
        size = step.layout.size
        if size > LARGEST_JUDGED:
            return None

        def build(inputs: Symbols, parameters: Symbols) -> list[Symbolic]:
            following = step(Layout.join(inputs[:size], inputs[-1]), parameters)
            return [*following, *jacobian(following, inputs[:size]).flat]

        return step.derive(build, step.inputs + size**2)

    @functools.cached_property
    def digest(self) -> bytes:
        programs = [each.to_data() for each in (self.main.ensemble.program, self.loss) if each]
        return hashlib.sha256(json.dumps(programs).encode() + self.bare.shared.tobytes()).digest()


class Needs(NamedTuple):
    """What a sweep's measures ask for."""

    tallies: Mapping[str, Tally]
    returns: bool
    loss: bool


def programs_for(system: System, axes: Sequence[Axis], needs: Needs) -> Programs:
    """The latest are kept, since a system is often swept again with other values or steps."""
    varied = tuple(k for axis in axes if not axis.is_state for k in axis.targets)
    typical = _typical(trace(system), axes)
    swept = {k for axis in axes if axis.is_state for k in axis.targets}
    for state in followers(system, swept, varied):
        swept.update(typical.layout.entries(state.name))
    counts = [
        k for k, value in enumerate(system.state) if value.denominator == 1 and k not in swept
    ]
    key = (varied, *(typical.values[k] for k in varied), *counts, *needs.tallies, *needs[1:])
    latest: dict[tuple, Programs] = system.derived("latest sweep", dict)
    found = latest.get(key)
    # A user's function may have changed behind its name.
    if found is None or any(name.startswith(OBSERVED) for name in needs.tallies):
        latest.clear()
        found = latest[key] = _programs(system, typical, varied, counts, needs)
    return found


@without_collection()
def _programs(
    system: System, typical: Trace, varied: tuple[int, ...], counts: list[int], needs: Needs
) -> Programs:
    """`counts` has the entries that start as whole numbers."""
    traced = trace(system)
    size = traced.size
    # A shared 0 or 1 is folded into the program, which drops an unused weight decay, say.
    shared = [k for k, value in enumerate(traced.values) if k not in varied and value not in (0, 1)]
    own = symbols(len(varied))
    common = symbols(len(shared))
    parameters: list[Symbolic] = list(traced.values)
    for k, symbol in zip([*varied, *shared], [*own, *common]):
        parameters[k] = symbol
    step = Step(system, symbols(size), symbols(1)[0], parameters, typical, varied)

    def program(
        extra: Iterable[Symbolic], outputs: Iterable[Symbolic], leading: Iterable[Symbolic] = ()
    ) -> Program:
        by_cell = [*leading, *own, *flattened(step.constants)]
        inputs = Layout.join([*step.z, *extra], step.t)
        return cheapened(record(inputs, [*by_cell, *common], outputs))

    def whole_in(made: Program) -> list[int]:
        registers = enumerate(shared, made.inputs + made.parameters - len(shared))
        return counts + [register for register, k in registers if traced.values[k].denominator == 1]

    has_jumps = is_abrupt(traced.program, typical.values, traced.seams)
    groups = groups_of(step.z, step.following)
    has_floor = has_jumps or _can_hide_a_direction(typical, groups)
    needs_twins = has_floor or needs.loss or not set(needs.tallies) <= set(STATISTICS)
    updates = _updates(step, needs.tallies, needs_twins)
    alone = program([], step.following)
    values = pairs(traced.values[k] for k in shared)
    degrees = degrees_of(typical)
    dipping = [{j: degrees[j] for j in group if degrees[j]} for group in groups]
    bare = Ensemble(alone, values, size, dipping)
    main = _tallied(step, updates, program, bare, groups)
    twins = []
    if needs_twins:
        compared = {name: update for name, update in updates.items() if name not in OF_TANGENTS}
        ensemble, slots = (
            main
            if compared.keys() == updates.keys()
            else _tallied(step, compared, program, bare, groups)
        )
        # Only a cell itself is asked whether it has sunk, so a twin leaves that tally as it is.
        outputs = list(ensemble.program.outputs)
        sunk = slots["sunk"].entries
        outputs[sunk] = range(sunk.start, sunk.stop)
        lighter = replace(ensemble.program, outputs=tuple(outputs))
        for push in (1, -1) if has_jumps else (1,):
            moved = twin_program(lighter, size, push, whole_in(lighter))
            twins.append(Tallied(replace(ensemble, program=moved), slots))
    exact_step = replace(traced.program, outputs=traced.program.outputs[:size])
    has_envelope = "envelope" in needs.tallies
    return Programs(
        varied=varied,
        thresholds=step.thresholds,
        uses_cone=step.uses_cone,
        exact=Trace(exact_step, traced.layout, (), traced.values),
        bare=bare,
        whole=whole_in(alone),
        main=main,
        twins=tuple(twins),
        returns=replace(bare, program=_returns(step, program)) if needs.returns else None,
        weighing=replace(bare, program=_weighing(step, program)) if has_envelope else None,
        loss=_loss(step, program) if needs.loss else None,
        loss_rows=0 if typical.has_full_loss else len(typical.rows or ()),
        lengths=_lengths(step, program) if typical.seams else None,
        period=_period(typical),
        has_floor=has_floor,
        frames=tallies.frames_of(system) if "spectrum" in updates else None,
    )


def _typical(traced: Trace, axes: Sequence[Axis]) -> Trace:
    """With each swept parameter at its axis's largest value, where no term vanishes by chance."""
    values = list(traced.values)
    for axis in axes:
        for slot in () if axis.is_state else axis.targets:
            values[slot] = exact(axis.values[abs(axis.values).argmax()])
    return replace(traced, values=tuple(values))


def _can_hide_a_direction(traced: Trace, groups: Sequence[Sequence[int]]) -> bool:
    """Whether a direction can shrink below the rounding of larger values, and later grow again.

    It cannot if each coordinate runs alone toward 0, where a dip keeps its digits. A plain map's
    can where a schedule moves it from stability to instability.
    """
    if traced.loss is None:
        return traced.timed
    dimension = traced.positions
    if dimension > LARGEST_JUDGED or sum(group[0] < dimension for group in groups) < dimension:
        return True
    quadratic = affine_part(traced.loss, traced.values, slice(1, None))
    return not quadratic or bool(quadratic[1].any())


def _period(traced: Trace) -> int:
    try:
        period = len(traced.limit.steps)
    except NotApplicable:
        return 1
    return period if period <= LONGEST_JUDGED else 1


class _Update(NamedTuple):
    tally: Tally
    old: Symbols
    new: list[Symbolic]


def _updates(step: Step, wanted: Mapping[str, Tally], needs_twins: bool) -> dict[str, _Update]:
    """Each tally's next values, with those of the tallies that the others turn out to need."""

    def update(tally: Tally) -> _Update:
        old = symbols(layout_of(tally.first).size)
        return _Update(tally, old, flattened(tally.update(step, unflattened(tally.first, old))))

    updates = {name: update(tally) for name, tally in wanted.items()}
    further = ["range", "sunk"] if needs_twins else []
    if step.thresholds is not None and not step.thresholds.is_steady:
        further.append("w_count")
    if step.thresholds is not None and needs_twins:
        further.append("burst")
    return {name: update(tallies.built_in(name, step.system)) for name in further} | updates


def _tallied(
    step: Step, updates: Mapping[str, _Update], program: Recorder, bare: Ensemble, groups: Entries
) -> Tallied:
    slots: dict[str, Slot] = {}
    old: list[Symbolic] = []
    new: list[Symbolic] = []
    for name, (tally, entries, following) in updates.items():
        where = slice(len(step.z) + len(old), len(step.z) + len(old) + len(entries))
        slots[name] = Slot(where, tally.first, tally.reset, tally.lasting)
        old += list(entries)
        new += following
    ensemble = replace(bare, program=program(old, [*step.following, *new])) if updates else bare
    rays = []
    if "spectrum" in slots:
        vectors, stretches = map(slots["spectrum"].columns, ("vectors", "stretches"))
        frames = tallies.frames_of(step.system)
        ensemble = replace(ensemble, groups=with_frames(bare.groups, frames, vectors.start))
        rays += [[k] for k in range(stretches.start, stretches.stop)]
    if "tangent" in slots:
        first = slots["tangent"].entries.start
        ensemble = replace(ensemble, tangent=first)
        rays += [[first + entry for entry in group] for group in groups]
    return Tallied(replace(ensemble, rays=rays), slots)


def _loss(step: Step, program: Recorder) -> Program:
    x = step.z[step.moving]
    (total,) = symbols(1)
    if step.typical.has_full_loss or (rows := step.typical.rows) is None:
        return program([total], [*step.z, step.typical.loss_at(x, step.parameters).value])
    row = rows.entries(node_of(step.t - 1))
    return program([total], [*step.z, total + rows.program([*x, *row], step.parameters)[0]])


def _lengths(step: Step, program: Recorder) -> Program:
    lengths = step.typical.circles_in(apply, map(node_of, step.parameters))[1]
    return program(symbols(len(lengths)), [*step.z, *lengths])


def _weighing(step: Step, program: Recorder) -> Program:
    """Sums the squared moves under a smooth window, whose place runs from 0 to 1."""
    (pace,) = symbols(1)
    old = Window(*symbols(2))
    weighted = (old.place * (1 - old.place)) ** 6 * np.sum(np.maximum(abs(step.moves), UNSEEN) ** 2)
    new = Window(old.place + pace, old.weighted_moves + weighted)
    return program(old, [*step.following, *new], [pace])


def _returns(step: Step, program: Recorder) -> Program:
    """Looks for the first clear return to a reference state, and spans the offsets from it."""
    reference = symbols(len(step.z))
    weight = symbols(len(step.z))
    first = first_return(step.system.positions)
    entries = symbols(layout_of(first).size)
    old = unflattened(first, entries)
    offsets = step.shortest(step.following - reference)
    distance = np.max(np.maximum(abs(offsets) * weight, UNSEEN))
    returned = (old.period == 0) & (distance < RETURN) & (distance < CLEAR * old.closest)
    new = Return(
        old.taken + 1,
        old.period + returned * (old.taken + 1),
        np.minimum(old.closest, distance),
        *tallies.widened(Extent(old.low, old.high), offsets[step.moving]),
    )
    return program(entries, [*step.following, *flattened(new)], [*reference, *weight])


def first_return(positions: int) -> Return:
    return Return(0, 0, tallies.HUGE, *tallies.empty_extent(positions))
