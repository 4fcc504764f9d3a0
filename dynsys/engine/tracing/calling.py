"""Calling a user's function, on symbols or on floats, and naming what goes wrong in it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dynsys.engine.arithmetic.wide_arrays import floats
from dynsys.engine.tracing.symbols import Symbolic
from dynsys.model.definitions import Definition, on_mark
from dynsys.model.errors import InputError, blame
from dynsys.model.system import System, arguments
from dynsys.model.wording import plural


def plain_parameters(system: System, prefix: str = "") -> dict[str, object]:
    """The rule's parameters, or the loss's, as Python's floats and as arrays."""
    variables = system.variables
    plain = dict(system.parameters)
    for name, value in plain.items():
        if value is not None and variables[name].form in ("number", "array"):
            entries = floats(np.ravel(value)).reshape(np.shape(value))
            plain[name] = entries if entries.ndim else entries.item()
            # A default such as k=5 may be used as a count.
            if type(variables[name].default) is int and np.ndim(value) == 0 and value % 1 == 0:
                plain[name] = int(value) if abs(value) < 2**53 else plain[name]
    return arguments(plain, prefix)


def call_rule(
    definition: Definition,
    gradient: Callable[[Symbolic], Symbolic] | None,
    states: Sequence[Symbolic],
    t: Symbolic,
    parameters: Mapping[str, object],
    mark: Callable[[Symbolic], Symbolic],
) -> list[Symbolic]:
    """One step of a rule, on symbols or on floats: a flat array for each state."""
    dimension = np.size(states[0])

    def checked_mark(p: Symbolic) -> Symbolic:
        if np.size(p) not in (1, dimension):
            raise InputError(
                f"a preconditioner has one entry, or one for each of x's {dimension}, and this has "
                f"{np.size(p)}; join the parts with np.concatenate, and mark the whole"
            )
        return mark(p)

    token = on_mark.set(checked_mark if definition.kind == "optimizer" else lambda p: p)
    try:
        leading = [gradient] if definition.kind == "optimizer" else []
        keywords = {**parameters, "t": t} if definition.timed else parameters
        result = _call(definition, *leading, *states, **keywords)
    finally:
        on_mark.reset(token)
    if isinstance(result, tuple | list) or (definition.kind == "map" and np.ndim(result) == 1):
        values = list(result)
    else:
        values = [] if result is None else [result]
    names = [state.name for state in definition.states]
    if len(values) != len(names):
        raise InputError(
            f"{definition.place} returns {plural(len(values), 'value')} for "
            f"{plural(len(names), 'state')}; end it with `return {', '.join(names)}`, each at its "
            "new value"
        )
    for name, value, state in zip(names, values, states):
        if value is None or np.size(value) not in (1, np.size(state)):
            raise InputError(
                f"{definition.place}: the new {name} must have {np.size(state)} entries"
            )
    return [
        np.broadcast_to(np.ravel(value), np.size(state), subok=True)
        for value, state in zip(values, states)
    ]


def _call(definition: Definition, /, *args: object, **kwargs: Any) -> Any:
    try:
        with np.errstate(all="ignore"):
            return definition(*args, **kwargs)
    except Exception as error:
        # NumPy replaces an error that is raised while it fills an array.
        cause = error.__cause__ if isinstance(error.__cause__, InputError) else None
        raise InputError(
            blame(cause.with_traceback(error.__traceback__) if cause else error)
        ) from error


def call_loss(loss: Definition, x: Symbolic, parameters: Mapping[str, object]) -> Symbolic:
    value = _call(loss, x.copy(), **parameters)
    if value is None or np.size(value) != 1:
        raise InputError(
            f"{loss.place} must return one number; sum over the coordinates with np.sum"
        )
    return np.ravel(value)[0]
