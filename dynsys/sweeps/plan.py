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
        digest = hashlib.sha256(
            repr(
                (
                    self.main,
                    self.outlook,
                    self.transient,
                    self.settled,
                    self.end,
                    self.keep,
                    self.max_period,
                )
            ).encode()
        )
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
    columns = list(edge)
    if (
        (found := frozen_or_none(system))
        and not found.family.shift
        and not set(names) & set(probe(system).slots)
    ):
        columns[1] = 0
    z, t = symbols(size), symbols(1)[0]
    step = Step(system, z, t, parameters, columns)

    def program(
        extra: Sequence[Any], outputs: Sequence[Any], leading: Sequence[Any] = ()
    ) -> Program:
        return record([*z, *extra, t], [*leading, *own, *edge, *common], outputs)

    slots, old, new = dict[str, Slot](), list[Any](), list[Any]()
    for name, tally in sorted(wanted.items(), key=lambda item: item[0] != "tangent"):
        entries = symbols(len(tally.first))
        where = slice(size + len(old), size + len(old) + len(entries))
        slots[name] = Slot(where, np.array(tally.first, float), tally.reset, tally.lasting)
        old += list(entries)
        new += list(tally.update(step, entries))
    rays = (
        [(slots["tangent"].entries.start, slots["tangent"].entries.stop)]
        if "tangent" in slots
        else []
    )
    groups = _groups(program([], step.following), size)
    if "spectrum" in slots:
        rays += [
            (k, k + 1)
            for k in range(slots["spectrum"].entries.stop - size, slots["spectrum"].entries.stop)
        ]
    main = program(old, [*step.following, *new])
    # QR depends on the scale of each entry, so with it a dip is left to the wide arithmetic.
    ensemble = Ensemble(
        main,
        (-1,) * size if "spectrum" in slots else groups,
        tuple(rays),
        "tangent" in slots,
        len(shared),
    )

    try:
        following = traced.autonomous.step(z, t, parameters)[0]
    except NotApplicable:
        following = step.following
    loss = traced.gradient(z[step.moving], parameters)[0] if system.is_optimizer else 0
    edge_registers = set(range(main.inputs + len(own), main.inputs + len(own) + COLUMNS))
    needs_edge = any(edge_registers & sources for sources in main.sources())
    settled, end = window(steps, transient)
    return Plan(
        pairs(system.state),
        pairs(traced.values[k] for k in shared),
        varied,
        names,
        EdgeOverGrid(probe(system), len(system.start)) if needs_edge else None,
        step.moving,
        ensemble,
        slots,
        Ensemble(_returns(step, program), groups, (), False, len(shared)) if max_period else None,
        program(symbols(1), [*following, loss]),
        program(symbols(size * size), [*following, *jacobian(following, z).flat])
        if size <= LARGEST_JUDGED
        else None,
        transient or 0,
        settled,
        end,
        keep,
        max_period,
    )


def _groups(program: Program, size: int) -> tuple[int, ...]:
    """Entries that never feed into each other can dip to different depths."""
    graph = nx.empty_graph(size)
    graph.add_edges_from(
        (j, k) for j, sources in enumerate(program.sources()) for k in sources if k < size
    )
    group = {j: number for number, part in enumerate(nx.connected_components(graph)) for j in part}
    return tuple(group[j] for j in range(size))


def _returns(step: Step, program: Callable[..., Program]) -> Program:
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
