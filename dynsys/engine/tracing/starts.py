"""The starts that follow other states, as a program, for runs from many starts at once."""

from collections.abc import Collection, Sequence

import numpy as np

from dynsys.engine.arithmetic.operations import on_floats
from dynsys.engine.arithmetic.wide_arrays import floats
from dynsys.engine.tracing.calling import call_start, plain_parameters
from dynsys.engine.tracing.layout import Layout
from dynsys.engine.tracing.program import Program, record
from dynsys.engine.tracing.symbols import node_of, symbols, wrapped
from dynsys.engine.tracing.tracer import trace
from dynsys.model.definitions import Variable
from dynsys.model.errors import InputError
from dynsys.model.system import System

TOLERANCE = 1e-9


def followers(system: System, entries: Collection[int], slots: Sequence[int]) -> list[Variable]:
    """The states whose starts follow these entries of the start, or these parameters."""
    traced = trace(system)
    states = {traced.layout.states[traced.layout.owners[k]].name for k in entries}
    return system.followers(states | {traced.slots[slot] for slot in slots})


def start_program(system: System, entries: Collection[int], slots: Sequence[int]) -> Program | None:
    """A step that remakes whatever follows these entries of the start and these parameters.

    Its parameters are those of `slots`. It is None if nothing follows them.
    """
    traced = trace(system)
    layout = traced.layout
    remade = followers(system, entries, slots)
    if not remade:
        return None
    z = symbols(layout.size)
    free = dict(zip(slots, symbols(len(slots))))
    known = plain_parameters(system)
    for name in {traced.slots[slot] for slot in slots}.intersection(known):
        values = wrapped(node_of(free.get(k, traced.values[k])) for k in traced.slots_of(name))
        known[name] = values.reshape(np.shape(system.parameters[name]))[()]
    start = z.copy()
    for state in remade:
        known |= dict(zip(layout.names, layout.parts(start)))
        try:
            made = call_start(state, known, len(layout.entries(state.name)))
        except InputError as error:
            raise InputError(
                f"the start of {state.name} must be traced to follow a grid, unless init gives it "
                f"a value: {error}"
            ) from error
        for k, entry in zip(layout.entries(state.name), made):
            if k not in entries:
                start[k] = entry
    program = record(Layout.join(z, symbols(1)[0]), list(free.values()), start)
    own = floats(system.state)
    with np.errstate(all="ignore"):
        found = program.at(on_floats, (traced.values[slot] for slot in slots))(Layout.join(own, 0))
    differs = ~np.isclose(found, own, rtol=TOLERANCE, atol=TOLERANCE * abs(own).max())
    if differs.any():
        name = layout.names[layout.owners[differs.argmax()]]
        raise InputError(
            f"the start of {name} differs from one call to the next, so it cannot follow a grid; "
            "give its random numbers a seed, or give it a value with init"
        )
    return program
