"""One run of a system: its states, with what the analyses need beside them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb

from dynsys.engine.balls import precision, rational
from dynsys.engine.cheapening import cheapened
from dynsys.engine.derivatives import jacobian
from dynsys.engine.frozen import core
from dynsys.engine.graph import filled
from dynsys.engine.iteration import blank, iterate
from dynsys.engine.numbers import Wide, pairs
from dynsys.engine.precise import PreciseOrbit, Ties
from dynsys.engine.program import Program
from dynsys.engine.progress import progress
from dynsys.engine.resources import require_memory
from dynsys.engine.trace import trace
from dynsys.engine.twins import nudged, twin_program
from dynsys.model.errors import NotApplicable
from dynsys.model.system import System

WIDE = "float64 with an unbounded exponent"
TWIN_DIGITS = 2  # a precise twin has this many fewer
STATUS = {
    "ok": "every step was computed",
    "diverged": "the state outgrew float64",
    "undefined": "the rule has no value there, as at 0/0",
    "stalled": "rounding held the orbit where it is unstable, so later steps are not the map's",
    "sensitive": "other rounding changes a burst, or where the run ends up",
}
_OF_THE_STEP = ("p", "unclipped")  # these belong to the row that the step leads to


@dataclass(frozen=True)
class Trust:
    """What a run's twins say of it."""

    steps: int  # up to this row it is the true orbit, to several digits
    is_chaotic: bool = False  # whether it then parts for good, and keeps only its statistics
    log10_loss_error: float = -math.inf  # how far rounding may have moved the last loss


@dataclass(frozen=True)
class Run:
    """Rows are the start and each step after it, and NaN after `last`.

    Columns: `states`; for an optimizer `p` (of the step that produced the row), `loss`,
    `gradient` and, in one dimension, `curvature`; for a rule with clips, `unclipped`.
    """

    system: System
    steps: int
    last: int
    status: str
    digits: int | str | None  # None for the wide arithmetic; a network names its own type
    columns: dict[str, Wide]
    final: list[str] = field(default_factory=list)  # the last state in full, if above float64
    is_exact: bool = False  # whether every state was an exact rational
    trust: Trust | None = None  # None if it was not compared with a twin
    derived: dict[Any, Any] = field(default_factory=dict, repr=False)

    @property
    def arithmetic(self) -> str:
        return f"{self.digits} digits" if isinstance(self.digits, int) else self.digits or WIDE

    @property
    def usable(self) -> int:
        """The last row that is finite and not stalled."""
        return self.trust.steps if self.trust and self.status == "stalled" else self.last

    @property
    def times(self) -> np.ndarray:
        """t for each row."""
        return np.arange(self.system.t, self.system.t + self.steps + 1)

    def state(self, position: int) -> Wide:
        """One of the rule's states, with a column for each coordinate."""
        dimension = self.system.dimension
        return self.columns["states"][:, position * dimension : (position + 1) * dimension]


def failure(states: np.ndarray) -> np.ndarray:
    """Why each wide state is lost. Only a pole or 0/0 makes a wide number infinite or NaN."""
    return np.where(np.isfinite(states[..., 0]).all(axis=-1), "diverged", "undefined")


def simulate(
    system: System, steps: int, digits: int | None = None, push: int = 0, ties: Ties = ()
) -> Run:
    """Run in the wide arithmetic, or with this many decimal digits. With `push`, run a twin."""
    program, widths = recorder(system, is_twin=push != 0)
    require_memory(
        (steps + 2) * (44 * len(program.outputs) + 250), f"{steps:,} steps", "use fewer steps"
    )
    # A leading row of NaN lets p be read one row late without a copy.
    record = blank(steps + 2, program)
    final, is_exact = list[str](), False
    if digits is None:
        done, state = _in_wide(system, program, record[1:], push, ties)
    else:
        with precision(digits - TWIN_DIGITS * abs(push)), progress("steps", steps) as advance:
            orbit = PreciseOrbit(
                trace(system).values, list(map(rational, system.state)), push, ties
            )
            size = len(orbit.state)
            done = orbit.advance(program, system.t, steps, size, record[1:], advance)
            state, is_exact = pairs(map(arb, orbit.state)), orbit.is_exact
            if done == steps:
                final = [arb(value).str(digits, radius=False, more=True) for value in orbit.state]
                orbit.advance(program, system.t + steps, 1, size, record[steps + 1 :])
    last = min(int(done), steps)
    record.mantissa[0] = record.mantissa[last + 2 :] = np.nan
    columns, first = {}, 0
    for name, width in widths.items():
        rows = record[:-1] if name in _OF_THE_STEP else record[1:]
        columns[name] = rows[:, first : first + width]
        columns[name].mantissa[last + 1 :] = np.nan
        first += width
    status = "ok" if last == steps else str(failure(state))
    return Run(system, steps, last, status, digits, columns, final, is_exact)


def _in_wide(
    system: System, program: Program, record: Wide, push: int, ties: Ties
) -> tuple[int, np.ndarray]:
    start, values = system.state, list(trace(system).values)
    if push:
        given = [*start, Fraction(0), *values]  # by register, with t in between
        whole = [k for k, value in enumerate(given) if value.denominator == 1]
        program = twin_program(program, len(start), push, whole, ties)
        program = replace(program, constants=tuple(nudged(program.constants, push)))
        start, values = nudged(start, push), nudged(values, push)
    state, steps = pairs(start), len(record.mantissa)
    (done,) = iterate(
        cheapened(program), state[None], pairs(values)[None], system.t, steps, record=record
    )
    return done, state


def recorder(system: System, is_twin: bool = False) -> tuple[Program, dict[str, int]]:
    """The program that a run iterates, and the width of each group of its outputs."""
    traced, widths = trace(system), {}

    def build(inputs: Any, parameters: Any) -> Iterable[Any]:
        z, x = inputs[:-1], inputs[: system.dimension]
        following, p = traced.step(z, inputs[-1], parameters)
        groups = {"states": following}
        if traced.loss is not None:
            loss, gradient = traced.gradient(x, parameters)
            groups |= {"p": p, "loss": [loss]}
            if not is_twin:
                groups["gradient"] = gradient
                if len(x) == 1:
                    groups["curvature"] = jacobian(gradient, x)[0]
                if guard := _guard(system):
                    groups["unclipped"] = filled(guard, traced.loss, inputs, parameters)[-1:]
        widths.update({name: len(group) for name, group in groups.items()})
        return [entry for group in groups.values() for entry in group]

    return system.derived(f"recorder {is_twin}", lambda: (traced.program.derive(build), widths))


def _guard(system: System) -> Any:
    try:
        return core(system).guard
    except NotApplicable:
        return None
