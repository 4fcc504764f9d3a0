"""Moving a system's start, and with it the states that are made from what was moved."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from fractions import Fraction
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from dynsys.model.errors import InputError
from dynsys.model.starts import entries_of, known_to_starts, made_start, own_entries
from dynsys.model.values import flat_index, indexed, tidy, whole

if TYPE_CHECKING:
    from dynsys.model.system import System

LATEST_START = 10**12


def started_at(system: "System", init: Mapping[str, Any]) -> "System":
    """For `System.starting_at`, which says what `init` may hold."""
    if not isinstance(init, Mapping):
        raise InputError(f"a state is given by name, as in {{'{next(iter(system.start))}': 0.5}}")
    start = dict(system.start)
    t = system.t
    changed = set()
    entries: dict[tuple[str, int], Fraction] = {}
    for name, value in init.items():
        if tidy(str(name)) in ("t", "t0") and "t" not in start and name not in start:
            t = whole(value, "t", 0, LATEST_START)
            continue
        base, index = indexed(str(name))
        state = system.state_variable(base)
        shape = system.shapes[state.name]
        if index and state.follows and state.name not in system.given:
            raise InputError(f"{state.name} is made from other values, so give all of it")
        if 0 < len(index) < len(shape):
            raise InputError(
                f"{state.name} has the shape {shape}, so an entry has {len(shape)} indices"
            )
        if index:
            (entry,) = entries_of(state, value, ())
            entries[state.name, flat_index(base, index, shape)] = entry
        else:
            start[state.name] = entries_of(state, value, shape)
            changed.add(state.name)
    moved = replace(system, start=MappingProxyType(start), t=t, given=system.given | changed)
    for name in changed | {name for name, _ in entries}:
        if name not in changed or any(start[name] != system.start[name]):
            moved.require_own_start(name)
    return following(moved, changed, entries)


def following(
    system: "System", changed: Collection[str], entries: Mapping[tuple[str, int], Fraction]
) -> "System":
    """With what follows the changes made again, and then single entries put in."""
    start = dict(system.start)
    edited = {name for name, _ in entries}
    remade = system.followers({*changed, *edited})
    for state in system.definition.states:
        name = state.name
        if state in remade:
            made = made_start(state, known_to_starts(system.parameters, start, system.shapes))
            start[name] = own_entries(state, made, system.shapes[name], system.loss)
        if name in edited:
            start[name] = start[name].copy()
            for (owner, entry), value in entries.items():
                if owner == name:
                    start[name][entry] = value
    return replace(system, start=MappingProxyType(start), given=system.given | edited)
