"""A sweep reduced to plain data: its programs, its start, and the stages of each cell's run."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dynsys.engine.arithmetic.wide_arrays import pairs
from dynsys.engine.kernels.ensembles import Ensemble
from dynsys.engine.runs.parting import EARLY
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.starts import start_program
from dynsys.engine.tracing.tangents import window
from dynsys.model.system import System
from dynsys.sweeps.grid import Axis
from dynsys.sweeps.programs import Needs, Programs, Slot, programs_for
from dynsys.sweeps.tallies import Tally


@dataclass(frozen=True)
class Plan:
    programs: Programs
    main: Ensemble  # the programs' main one, or a twin
    slots: Mapping[str, Slot]
    positions: int
    start: np.ndarray  # wide
    denominators: frozenset[int]  # of its exact values
    first: int  # t at the start. The stages below count from there:
    transient: int  # where measuring begins,
    settled: int  # where exponents begin,
    end: int  # and where the run ends
    keep: int
    max_period: int  # 0 if no period is sought
    following: Program | None  # makes the part of a cell's start that follows its axes

    @property
    def size(self) -> int:
        return len(self.start)

    @property
    def twins(self) -> list["Plan"]:
        return [
            replace(self, main=main, slots=slots, keep=0) for main, slots in self.programs.twins
        ]

    @property
    def all_steps(self) -> int:
        """Of a cell and its twins."""
        return self.end * (1 + len(self.programs.twins))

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
        digest = hashlib.sha256(self.programs.digest + json.dumps([stages, grid]).encode())
        for array in (self.start, *(axis.values for axis in axes)):
            digest.update(array.tobytes())
        if self.following:
            digest.update(json.dumps(self.following.to_data()).encode())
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
    programs = programs_for(system, axes, Needs(wanted, max_period > 0, reads_loss))
    settled, end = window(steps, transient)
    swept = {k for axis in axes if axis.is_state for k in axis.targets}
    return Plan(
        programs=programs,
        main=programs.main.ensemble,
        slots=programs.main.slots,
        positions=system.positions,
        start=pairs(system.state),
        denominators=frozenset(value.denominator for value in system.state),
        first=system.t,
        transient=transient or 0,
        settled=settled,
        end=end,
        keep=keep,
        max_period=max_period,
        following=start_program(system, swept, programs.varied),
    )
