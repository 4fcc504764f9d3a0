"""One run of a system: its states, with what the analyses need beside them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import psutil

from dynsys.engine.balls import precision
from dynsys.engine.iteration import blank, iterate, iterate_precisely, points_of
from dynsys.engine.numbers import Wide, pairs
from dynsys.engine.program import Program
from dynsys.engine.symbols import jacobian
from dynsys.engine.trace import trace
from dynsys.model.errors import InputError
from dynsys.model.system import System

WIDE = "float64 with an unbounded exponent"
STATUS = {
    "ok": "every step was computed",
    "diverged": "the state outgrew float64",
    "undefined": "the rule has no value there, as at 0/0",
    "stalled": "rounding held the orbit at an unstable point, so later steps are not the map's",
}


@dataclass(frozen=True)
class Run:
    """Rows are t = 0..steps, and NaN after `last`.

    Columns: `states`; for an optimizer `p` (of the step that produced the row), `loss`,
    `gradient` and, in one dimension, `curvature`; in high precision, the `move` to the next row.
    """

    system: System
    steps: int
    last: int
    status: str
    digits: int | str | None  # None for the wide arithmetic; a network names its own type
    columns: dict[str, Wide]
    final: list[str] = field(default_factory=list)  # the last state in full, if above float64
    held_from: int | None = None  # where a stall began
    derived: dict[Any, Any] = field(default_factory=dict, repr=False)

    @property
    def arithmetic(self) -> str:
        return f"{self.digits} digits" if isinstance(self.digits, int) else self.digits or WIDE

    def state(self, position: int) -> Wide:
        """One of the rule's states, with a column for each coordinate."""
        dimension = self.system.dimension
        return self.columns["states"][:, position * dimension : (position + 1) * dimension]


def require_memory(size: int, what: str, remedy: str) -> None:
    available = psutil.virtual_memory().available
    if size > available:
        needed = f"{size / 2**30:,.1f}" if size < 2**70 else "over a trillion"
        raise InputError(
            f"{what} would need {needed} GB of memory, and {available / 2**30:.1f} GB is free; "
            f"{remedy}"
        )


def failure(states: np.ndarray) -> np.ndarray:
    """Why each wide state is lost. Only a pole or 0/0 makes a wide number infinite or NaN."""
    return np.where(np.isfinite(states[..., 0]).all(axis=-1), "diverged", "undefined")


def simulate(system: System, steps: int, digits: int | None = None) -> Run:
    """Run in the wide arithmetic, or with this many decimal digits."""
    program, widths = recorder(system, moves=digits is not None)
    require_memory(
        (steps + 2) * (32 * len(program.outputs) + 250), f"{steps:,} steps", "use fewer steps"
    )
    # A leading row of NaN lets p be read one row late without a copy.
    record = blank(steps + 2, program)
    values, final = trace(system).values, []
    if digits is None:
        state = pairs(system.state)
        (done,) = iterate(
            program, state[None], pairs(values)[None], 0, steps + 1, record=record[1:]
        )
    else:
        with precision(digits):
            precise, size = points_of(system.state), len(system.state)
            done = iterate_precisely(program, values, precise, 0, steps, size, record[1:])
            state = pairs(precise)
            if done == steps:
                final = [value.str(digits, radius=False) for value in precise]
                iterate_precisely(program, values, precise, steps, 1, size, record[steps + 1 :])
    last = min(int(done), steps)
    record.mantissa[0] = record.mantissa[last + 2 :] = np.nan
    columns, first = {}, 0
    for name, width in widths.items():
        rows = record[:-1] if name == "p" else record[1:]
        columns[name] = rows[:, first : first + width]
        first += width
    if "p" in columns:
        columns["p"].mantissa[last + 1 :] = np.nan
    status = "ok" if last == steps else str(failure(state))
    return Run(system, steps, last, status, digits, columns, final)


def recorder(system: System, moves: bool) -> tuple[Program, dict[str, int]]:
    """The program that a run iterates, and the width of each group of its outputs."""
    traced, widths = trace(system), {}

    def build(inputs: Any, parameters: Any) -> Iterable[Any]:
        z, x = inputs[:-1], inputs[: system.dimension]
        following, p = traced.step(z, inputs[-1], parameters)
        groups = {"states": following}
        if system.is_optimizer:
            loss, gradient = traced.gradient(x, parameters)
            groups |= {"p": p, "loss": [loss], "gradient": gradient}
            groups |= {"curvature": jacobian(gradient, x)[0]} if len(x) == 1 else {}
        groups |= {"move": following - z} if moves else {}
        widths.update({name: len(group) for name, group in groups.items()})
        return [entry for group in groups.values() for entry in group]

    return system.derived(f"recorder {moves}", lambda: (traced.program.derive(build), widths))
