"""A sweep reduced to plain data: programs and arrays, which any worker can run without the rule."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import networkx as nx
import numpy as np

from dynsys.engine.arithmetic.wide_arrays import pairs, widen
from dynsys.engine.kernels.ensembles import Ensemble
from dynsys.engine.runs.parting import EARLY
from dynsys.engine.runs.twins import is_abrupt, twin_program
from dynsys.engine.tracing.expressions import apply
from dynsys.engine.tracing.layout import Layout
from dynsys.engine.tracing.linearity import affine_part
from dynsys.engine.tracing.powers import cheapened
from dynsys.engine.tracing.program import Program, record
from dynsys.engine.tracing.symbols import Symbolic, Symbols, node_of, symbols
from dynsys.engine.tracing.tangents import window
from dynsys.engine.tracing.trace import Trace
from dynsys.engine.tracing.tracer import trace
from dynsys.model.errors import NotApplicable
from dynsys.model.system import System
from dynsys.model.values import exact
from dynsys.sweeps import tallies
from dynsys.sweeps.grid import Axis
from dynsys.sweeps.records import Extent, Return, Window, flattened, layout_of, unflattened
from dynsys.sweeps.step import Step
from dynsys.sweeps.tallies import UNSEEN, Stage, Tally
from dynsys.sweeps.thresholds import Thresholds

Chosen = np.ndarray | slice  # some cells
Recorder = Callable[..., Program]  # from further states and all outputs, on a plan's parameters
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


@dataclass(frozen=True)
class Plan:
    start: np.ndarray  # wide
    values: np.ndarray  # wide: the parameters that all cells share
    varied: tuple[int, ...]  # the trace's parameters that differ by cell, which come first
    thresholds: Thresholds | None  # whose constants come second
    uses_cone: bool
    step: Trace  # the bare step, for exact arithmetic
    positions: int
    main: Ensemble
    slots: Mapping[str, Slot]
    returns: Ensemble | None  # its further entries are a Return
    weighing: Ensemble | None  # its further entries are a Window
    outlook: Program  # one step; also gives the loss before it, and the circles' lengths
    linearised: Program | None  # the same step; also gives its Jacobian
    period: int  # of the rule's schedule; 1 if it has none
    tail: Ensemble  # the bare step's twin
    twins: tuple["Plan", ...]  # empty if only cells that end on an exact cycle need one
    has_floor: bool  # whether values near a minimum can be lost to rounding
    reads_loss: bool
    first: int  # t at the start. The stages below count from there:
    transient: int  # where measuring begins,
    settled: int  # where exponents begin,
    end: int  # and where the run ends
    keep: int
    max_period: int  # 0 if no period is sought

    @property
    def size(self) -> int:
        return len(self.start)

    @property
    def middle(self) -> int:
        return (self.settled + self.end) // 2

    @property
    def early(self) -> int:
        """A cell whose twin has parted from it by here is chaotic."""
        return max(int(EARLY * self.end), self.transient)

    @property
    def last_quarter(self) -> int:
        return (self.middle + self.end) // 2

    def fingerprint(self, axes: Sequence[Axis]) -> str:
        """Equal for two sweeps of one release exactly when they compute the same thing."""
        stages = (self.first, self.transient, self.settled, self.end, self.keep, self.max_period)
        grid = [(axis.name, axis.targets, len(axis.values)) for axis in axes]
        programs = [self.main.program.to_data(), self.outlook.to_data()]
        digest = hashlib.sha256(json.dumps([programs, stages, grid]).encode())
        for array in (self.start, self.values, *(axis.values for axis in axes)):
            digest.update(array.tobytes())
        return digest.hexdigest()


def make_plan(
    system: System,
    axes: Sequence[Axis],
    wanted: Mapping[str, Tally],
    steps: int,
    transient: int | None,
    keep: int,
    max_period: int,
    reads_loss: bool = False,
) -> Plan:
    traced = trace(system)
    size = len(system.state)
    varied = tuple(k for axis in axes if not axis.is_state for k in axis.targets)
    # A shared 0 or 1 is folded into the program, which drops an unused weight decay, say.
    shared = [k for k, value in enumerate(traced.values) if k not in varied and value not in (0, 1)]
    own = symbols(len(varied))
    common = symbols(len(shared))
    parameters: list[Symbolic] = list(traced.values)
    for k, symbol in zip([*varied, *shared], [*own, *common]):
        parameters[k] = symbol
    step = Step(system, symbols(size), symbols(1)[0], parameters, _typical(traced, axes), varied)

    def program(
        extra: Iterable[Symbolic], outputs: Iterable[Symbolic], leading: Iterable[Symbolic] = ()
    ) -> Program:
        by_cell = [*leading, *own, *flattened(step.constants)]
        return record(Layout.join([*step.z, *extra], step.t), [*by_cell, *common], outputs)

    has_jumps = is_abrupt(traced.program, step.typical.values, traced.seams)
    has_floor = has_jumps or _can_hide_a_direction(step.typical)
    needs_twins = has_floor or reads_loss or not set(wanted) <= set(STATISTICS)
    updates = _updates(step, wanted, needs_twins)
    bare = program([], step.following)
    groups = _groups(bare, size)
    whole = _whole_registers(system, axes, [traced.values[k] for k in shared])

    def ensemble(made: Program, slots: Mapping[str, Slot], push: int = 0) -> Ensemble:
        made = twin_program(made, size, push, whole(made)) if push else made
        return _ensemble(cheapened(made), slots, groups, len(shared))

    main, slots = _with_tallies(step, updates, program)
    bare_step = replace(traced.program, outputs=traced.program.outputs[:size])
    settled, end = window(steps, transient)
    plan = Plan(
        start=pairs(system.state),
        values=pairs(traced.values[k] for k in shared),
        varied=varied,
        thresholds=step.thresholds,
        uses_cone=step.uses_cone,
        step=Trace(bare_step, traced.layout, (), traced.values),
        positions=system.positions,
        main=ensemble(main, slots),
        slots=slots,
        returns=ensemble(_returns(step, program), {}) if max_period else None,
        weighing=ensemble(_weighing(step, program), {}) if "envelope" in wanted else None,
        outlook=cheapened(_outlook(step, program)),
        linearised=cheapened(_linearised(step, program)) if size <= LARGEST_JUDGED else None,
        period=_period(step.typical),
        tail=ensemble(bare, {}, push=1),
        twins=(),
        has_floor=has_floor,
        reads_loss=reads_loss,
        first=system.t,
        transient=transient or 0,
        settled=settled,
        end=end,
        keep=keep,
        max_period=max_period,
    )
    if not needs_twins:
        return plan
    compared = {name: update for name, update in updates.items() if name not in OF_TANGENTS}
    main, slots = _with_tallies(step, compared, program)
    pushes = (1, -1) if has_jumps else (1,)
    twins = (
        replace(plan, main=ensemble(main, slots, push), slots=slots, keep=0) for push in pushes
    )
    return replace(plan, twins=tuple(twins))


def _typical(traced: Trace, axes: Sequence[Axis]) -> Trace:
    """With each swept parameter at its axis's largest value, where no term vanishes by chance."""
    values = list(traced.values)
    for axis in axes:
        for slot in () if axis.is_state else axis.targets:
            values[slot] = exact(axis.values[abs(axis.values).argmax()])
    return replace(traced, values=tuple(values))


def _can_hide_a_direction(traced: Trace) -> bool:
    """Whether a direction can shrink below the rounding of larger values, and later grow again.

    It cannot if each coordinate runs alone toward 0, where a dip keeps its digits. A plain map's
    can where a schedule moves it from stability to instability.
    """
    if traced.loss is None:
        return traced.timed
    x = symbols(traced.loss.inputs)
    gradient = traced.loss_at(x, traced.values).gradient
    sources = record(x, [], gradient).sources()
    if any(not used <= {k} for k, used in enumerate(sources)):
        return True
    quadratic = len(x) <= LARGEST_JUDGED and affine_part(traced.loss, traced.values, slice(1, None))
    return not quadratic or bool(quadratic[1].any())


def _period(traced: Trace) -> int:
    try:
        period = len(traced.limit.steps)
    except NotApplicable:
        return 1
    return period if period <= LONGEST_JUDGED else 1


def _whole_registers(
    system: System, axes: Sequence[Axis], shared: Sequence[Fraction]
) -> Callable[[Program], list[int]]:
    """For a plan's program, the states and shared parameters that start as whole numbers."""
    swept = {k for axis in axes if axis.is_state for k in axis.targets}
    states = [k for k, value in enumerate(system.state) if value % 1 == 0 and k not in swept]

    def registers(program: Program) -> list[int]:
        first = program.inputs + program.parameters - len(shared)
        return states + [k for k, value in enumerate(shared, first) if value % 1 == 0]

    return registers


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


def _with_tallies(
    step: Step, updates: Mapping[str, _Update], program: Recorder
) -> tuple[Program, dict[str, Slot]]:
    """The step with each tally as further states, and where those are."""
    slots: dict[str, Slot] = {}
    old: list[Symbolic] = []
    new: list[Symbolic] = []
    for name, (tally, entries, following) in updates.items():
        where = slice(len(step.z) + len(old), len(step.z) + len(old) + len(entries))
        slots[name] = Slot(where, tally.first, tally.reset, tally.lasting)
        old += list(entries)
        new += following
    return program(old, [*step.following, *new]), slots


def _ensemble(
    main: Program, slots: Mapping[str, Slot], groups: tuple[int, ...], shared: int
) -> Ensemble:
    rays = []
    if "tangent" in slots:
        rays.append((slots["tangent"].entries.start, slots["tangent"].entries.stop))
    if "spectrum" in slots:
        stretches = slots["spectrum"].columns("stretches")
        rays += [(k, k + 1) for k in range(stretches.start, stretches.stop)]
        # QR depends on the scale of each entry, so a dip is left to the wide arithmetic.
        groups = (-1,) * len(groups)
    return Ensemble(main, groups, tuple(rays), "tangent" in slots, shared)


def _outlook(step: Step, program: Recorder) -> Program:
    traced = step.typical
    loss = traced.loss_at(step.z[step.moving], step.parameters).value if traced.loss else 0
    lengths = traced.circles_in(apply, map(node_of, step.parameters))[1] if traced.seams else []
    return program(symbols(1 + len(lengths)), [*step.following, loss, *lengths])


def _linearised(step: Step, program: Recorder) -> Program:
    outputs = step.typical.with_jacobian(Layout.join(step.z, step.t), step.parameters)
    return program(symbols(len(step.z) ** 2), outputs)


def _weighing(step: Step, program: Recorder) -> Program:
    """Sums the squared moves under a smooth window, whose place runs from 0 to 1."""
    (pace,) = symbols(1)
    old = Window(*symbols(2))
    weighted = (old.place * (1 - old.place)) ** 6 * (np.sum(step.moves**2) + UNSEEN**2)
    new = Window(old.place + pace, old.weighted_moves + weighted)
    return program(old, [*step.following, *new], [pace])


def _groups(program: Program, size: int) -> tuple[int, ...]:
    """Entries that never feed into each other can dip to different depths."""
    graph = nx.empty_graph(size)
    graph.add_edges_from(
        (j, k) for j, sources in enumerate(program.sources()) for k in sources if k < size
    )
    group = {j: number for number, part in enumerate(nx.connected_components(graph)) for j in part}
    return tuple(group[j] for j in range(size))


def _returns(step: Step, program: Recorder) -> Program:
    """Looks for the first clear return to a reference state, and spans the offsets from it."""
    reference = symbols(len(step.z))
    weight = symbols(len(step.z))
    first = first_return(step.system.positions)
    entries = symbols(layout_of(first).size)
    old = unflattened(first, entries)
    offsets = step.shortest(step.following - reference)
    distance = np.maximum(np.max(abs(offsets) * weight), UNSEEN)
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
