"""A sweep reduced to plain data: programs and arrays, which any worker can run without the rule."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np

from dynsys.engine.blocks import Ensemble
from dynsys.engine.edges import COLUMNS, EdgeOverGrid
from dynsys.engine.frozen import frozen_or_none
from dynsys.engine.numbers import pairs
from dynsys.engine.program import Program, record
from dynsys.engine.symbols import jacobian, symbols
from dynsys.engine.tangent import window
from dynsys.engine.trace import probe, trace
from dynsys.model.errors import NotApplicable
from dynsys.model.system import System
from dynsys.sweeps import tallies
from dynsys.sweeps.grid import Axis
from dynsys.sweeps.step import Step
from dynsys.sweeps.tallies import UNSEEN, Tally

Recorder = Callable[..., Program]  # from further states and all outputs, on a plan's parameters
RETURN, CLEAR = 1e-8, 1e-4  # a return is this close, and this much closer than any before it
LARGEST_JUDGED = 200  # entries of a state whose Jacobian is taken at the end of each run


@dataclass(frozen=True)
class Slot:
    """Where a tally lives in the program's state, and how it starts."""

    entries: slice
    first: np.ndarray
    reset: str | None
    lasting: int


@dataclass(frozen=True)
class Plan:
    start: np.ndarray  # wide
    values: np.ndarray  # wide: the parameters that all cells share
    varied: tuple[int, ...]  # the trace's parameters that differ by cell, which come first
    names: tuple[str, ...]  # of those parameters
    edge: EdgeOverGrid | None  # whose columns come second
    moving: slice
    main: Ensemble
    slots: Mapping[str, Slot]
    returns: Ensemble | None  # further entries: steps taken, period, closest return, lows, highs
    outlook: Program  # a step of the autonomous map; also gives the loss before it
    linearised: Program | None  # the same step; also gives its Jacobian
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
    def last_quarter(self) -> int:
        return (self.middle + self.end) // 2

    def fingerprint(self, axes: Sequence[Axis]) -> str:
        """Equal for two sweeps exactly when they compute the same thing."""
        stages = (self.transient, self.settled, self.end, self.keep, self.max_period)
        digest = hashlib.sha256(repr((self.main, self.outlook, stages)).encode())
        for array in (self.start, self.values, *(axis.values for axis in axes)):
            digest.update(array.tobytes())
        digest.update(repr([(axis.name, axis.targets, len(axis.values)) for axis in axes]).encode())
        return digest.hexdigest()


def make_plan(
    system: System,
    axes: Sequence[Axis],
    wanted: Mapping[str, Tally],
    steps: int,
    transient: int | None,
    keep: int,
    max_period: int,
) -> Plan:
    traced = trace(system)
    size, varied = traced.size, tuple(k for axis in axes if not axis.is_state for k in axis.targets)
    names = tuple(traced.slots[k] for k in varied)
    if tallies.can_stall(system, names):
        wanted = {**wanted, "stall": tallies.built_in("stall", system)}
    # A shared 0 or 1 is folded into the program, which drops an unused weight decay, say.
    shared = [k for k, value in enumerate(traced.values) if k not in varied and value not in (0, 1)]
    own, edge, common = symbols(len(varied)), symbols(COLUMNS), symbols(len(shared))
    parameters: list[Any] = list(traced.values)
    for k, symbol in zip([*varied, *shared], [*own, *common]):
        parameters[k] = symbol
    columns, found = list(edge), frozen_or_none(system)
    if found and not found.family.shift and set(names).isdisjoint(probe(system).slots):
        columns[1] = 0  # no cell has coupled decay
    z, t = symbols(size), symbols(1)[0]
    step = Step(system, z, t, parameters, columns)

    def program(
        extra: Sequence[Any], outputs: Sequence[Any], leading: Sequence[Any] = ()
    ) -> Program:
        return record([*z, *extra, t], [*leading, *own, *edge, *common], outputs)

    main, slots = _with_tallies(step, wanted, program)
    edge_registers = set(range(main.inputs + len(own), main.inputs + len(own) + COLUMNS))
    needs_edge = any(edge_registers & sources for sources in main.sources())
    groups = _groups(program([], step.following), size)
    outlook, linearised = _outlook(step, program)
    settled, end = window(steps, transient)
    return Plan(
        start=pairs(system.state),
        values=pairs(traced.values[k] for k in shared),
        varied=varied,
        names=names,
        edge=EdgeOverGrid(probe(system), len(system.start)) if needs_edge else None,
        moving=step.moving,
        main=_ensemble(main, slots, groups, len(shared)),
        slots=slots,
        returns=Ensemble(_returns(step, program), groups, (), False, len(shared))
        if max_period
        else None,
        outlook=outlook,
        linearised=linearised,
        transient=transient or 0,
        settled=settled,
        end=end,
        keep=keep,
        max_period=max_period,
    )


def _with_tallies(
    step: Step, wanted: Mapping[str, Tally], program: Recorder
) -> tuple[Program, dict[str, Slot]]:
    """The step with each tally as further states, and where those are."""
    slots, old, new = dict[str, Slot](), list[Any](), list[Any]()
    for name, tally in wanted.items():
        entries, first = symbols(len(tally.first)), len(step.z) + len(old)
        where = slice(first, first + len(entries))
        slots[name] = Slot(where, np.array(tally.first, float), tally.reset, tally.lasting)
        old += list(entries)
        new += list(tally.update(step, entries))
    return program(old, [*step.following, *new]), slots


def _ensemble(
    main: Program, slots: Mapping[str, Slot], groups: tuple[int, ...], shared: int
) -> Ensemble:
    rays = []
    if "tangent" in slots:
        rays.append((slots["tangent"].entries.start, slots["tangent"].entries.stop))
    if "spectrum" in slots:
        end = slots["spectrum"].entries.stop
        rays += [(k, k + 1) for k in range(end - len(groups), end)]
        # QR depends on the scale of each entry, so a dip is left to the wide arithmetic.
        groups = (-1,) * len(groups)
    return Ensemble(main, groups, tuple(rays), "tangent" in slots, shared)


def _outlook(step: Step, program: Recorder) -> tuple[Program, Program | None]:
    """A step of the limit for large t, if there is one: with the loss, and with the Jacobian."""
    traced, z = trace(step.system), step.z
    try:
        following = traced.autonomous.step(z, step.t, step.parameters)[0]
    except NotApplicable:
        following = step.following
    loss = traced.gradient(z[step.moving], step.parameters)[0] if traced.loss else 0
    with_loss = program(symbols(1), [*following, loss])
    if len(z) > LARGEST_JUDGED:
        return with_loss, None
    return with_loss, program(symbols(len(z) ** 2), [*following, *jacobian(following, z).flat])


def _groups(program: Program, size: int) -> tuple[int, ...]:
    """Entries that never feed into each other can dip to different depths."""
    graph = nx.empty_graph(size)
    graph.add_edges_from(
        (j, k) for j, sources in enumerate(program.sources()) for k in sources if k < size
    )
    group = {j: number for number, part in enumerate(nx.connected_components(graph)) for j in part}
    return tuple(group[j] for j in range(size))


def _returns(step: Step, program: Recorder) -> Program:
    """Looks for the first clear return to a reference state, and spans the points on the way."""
    size, count = len(step.z), len(step.z[step.moving])
    reference, weight = symbols(size), symbols(size)
    (taken, period, closest), extent = symbols(3), symbols(2 * count)
    distance = np.maximum(np.max(abs(step.following - reference) * weight), UNSEEN)
    returned = (period == 0) & (distance < RETURN) & (distance < CLEAR * closest)
    tail = [
        taken + 1,
        period + returned * (taken + 1),
        np.minimum(closest, distance),
        *tallies.extent(step, extent),
    ]
    return program(
        [taken, period, closest, *extent], [*step.following, *tail], [*reference, *weight]
    )
