"""Running a traced system once, in one arithmetic."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from fractions import Fraction

import numpy as np
from flint import arb

from dynsys.engine.arithmetic.balls import precision, rational
from dynsys.engine.arithmetic.wide_arrays import Wide, pairs
from dynsys.engine.frozen.core import guard_holds, guard_of
from dynsys.engine.kernels.precise_orbit import PreciseOrbit, Ties
from dynsys.engine.kernels.wide_orbits import blank, iterate
from dynsys.engine.resources import require_memory
from dynsys.engine.runs.run import failure
from dynsys.engine.runs.traced_run import TracedRun
from dynsys.engine.runs.twins import nudged, twin_program
from dynsys.engine.tracing.derivatives import jacobian
from dynsys.engine.tracing.layout import Layout
from dynsys.engine.tracing.powers import cheapened
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.symbols import Symbolic, Symbols
from dynsys.engine.tracing.tracer import trace
from dynsys.model.system import System
from dynsys.progress import progress

TWIN_DIGITS = 2  # a precise twin has this many fewer
_OF_A_TWIN = ("states", "p", "loss")  # the first groups
_OF_THE_STEP = ("p", "unclipped")  # these belong to the row that the step leads to


def simulate(
    system: System,
    steps: int,
    digits: int | None = None,
    push: int = 0,
    ties: Ties = (),
    poll: Callable[[int], None] | None = None,
) -> TracedRun:
    """Run in the wide arithmetic, or with this many decimal digits. With `push`, run a twin.

    `poll` is told of the steps as they are taken, in place of a progress bar.
    """
    if poll is None:
        with progress(f"steps in {digits} digits" if digits else "steps", steps) as advance:
            return simulate(system, steps, digits, push, ties, advance)
    program, widths = recorder(system, is_twin=push != 0)
    require_memory(
        (steps + 2) * (44 * len(program.outputs) + 250), f"{steps:,} steps", "use fewer steps"
    )
    # A leading row of NaN lets p be read one row late without a copy.
    record = blank(steps + 2, program)
    final = list[str]()
    is_exact = False
    if digits is None:
        done, state = _in_wide(system, program, record[1:], push, ties, poll)
    else:
        with precision(digits - TWIN_DIGITS * abs(push)):
            orbit = PreciseOrbit(
                trace(system).values, list(map(rational, system.state)), push, ties
            )
            size = len(orbit.state)
            done = orbit.advance(program, system.t, steps, size, record[1:], poll)
            state = pairs(map(arb, orbit.state))
            is_exact = orbit.is_exact
            if done == steps:
                final = [arb(value).str(digits, radius=False, more=True) for value in orbit.state]
                orbit.advance(program, system.t + steps, 1, size, record[steps + 1 :])
    last = min(int(done), steps)
    record.mantissa[0] = record.mantissa[last + 2 :] = np.nan
    columns = {}
    first = 0
    for name, width in widths.items():
        rows = record[:-1] if name in _OF_THE_STEP else record[1:]
        columns[name] = rows[:, first : first + width]
        columns[name].mantissa[last + 1 :] = np.nan
        first += width
    status = "ok" if last == steps else str(failure(state))
    return TracedRun(
        system=system,
        steps=steps,
        last=last,
        status=status,
        states=columns["states"],
        loss=columns["loss"][:, 0] if system.is_optimizer else None,
        p=columns.get("p"),
        gradient=columns.get("gradient"),
        curvature=columns.get("curvature"),
        unclipped=columns.get("unclipped"),
        digits=digits,
        final=final,
        is_exact=is_exact,
    )


def _in_wide(
    system: System,
    program: Program,
    record: Wide,
    push: int,
    ties: Ties,
    poll: Callable[[int], None],
) -> tuple[int, np.ndarray]:
    start = system.state
    values = list(trace(system).values)
    if push:
        given = [*Layout.join(start, Fraction(0)), *values]  # by register
        whole = [k for k, value in enumerate(given) if value.denominator == 1]
        program = twin_program(program, len(start), push, whole, ties)
        program = replace(program, constants=tuple(nudged(program.constants, push)))
        start = nudged(start, push)
        values = nudged(values, push)
    state = pairs(start)
    steps = len(record.mantissa)
    (done,) = iterate(
        cheapened(program), pairs(values), state[None], system.t, steps, record=record, poll=poll
    )
    return done, state


def recorder(system: System, is_twin: bool = False) -> tuple[Program, dict[str, int]]:
    """The program that a run iterates, and the width of each group of its outputs."""
    program, widths = system.derived("recorder", lambda: _recorder(system))
    if not is_twin:
        return program, widths
    widths = {name: width for name, width in widths.items() if name in _OF_A_TWIN}
    return replace(program, outputs=program.outputs[: sum(widths.values())]), widths


def _recorder(system: System) -> tuple[Program, dict[str, int]]:
    traced = trace(system)
    widths = {}

    def build(flat: Symbols, parameters: Symbols) -> Iterable[Symbolic]:
        inputs = traced.layout.split(flat)
        x = flat[traced.layout.columns(0)]
        following, p = traced.step(inputs.state, inputs.t, parameters)
        groups = {"states": following}
        if traced.loss is not None:
            loss, gradient = traced.loss_at(x, parameters)
            groups |= {"p": p, "loss": [loss], "gradient": gradient}
            if len(x) == 1 and traced.has_full_loss:
                groups["curvature"] = jacobian(gradient, x)[0]
            if guard := guard_of(system):
                groups["unclipped"] = [
                    guard_holds(guard, traced.loss, inputs, parameters, traced.sampling)
                ]
        widths.update({name: len(group) for name, group in groups.items()})
        return [entry for group in groups.values() for entry in group]

    return traced.program.derive(build), widths
