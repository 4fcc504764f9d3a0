"""Running a traced system once, in one arithmetic."""

from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb

from dynsys.engine.arithmetic.balls import precision, rational
from dynsys.engine.arithmetic.wide_arrays import Wide, pairs
from dynsys.engine.frozen.frozen_map import core
from dynsys.engine.kernels.one_orbit import blank, iterate
from dynsys.engine.kernels.precise_orbit import PreciseOrbit, Ties
from dynsys.engine.progress import progress
from dynsys.engine.resources import require_memory
from dynsys.engine.runs.run import Run, failure
from dynsys.engine.runs.twins import nudged, twin_program
from dynsys.engine.tracing.derivatives import jacobian
from dynsys.engine.tracing.powers import cheapened
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.trace import filled
from dynsys.engine.tracing.tracer import trace
from dynsys.model.errors import NotApplicable
from dynsys.model.system import System

TWIN_DIGITS = 2  # a precise twin has this many fewer
_OF_THE_STEP = ("p", "unclipped")  # these belong to the row that the step leads to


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
