"""Calling a user's function, on symbols or on floats, and naming what goes wrong in it."""

import math
import numbers
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dynsys.engine.arithmetic.wide_arrays import floats
from dynsys.engine.tracing.symbols import Scalar, Symbolic, vector
from dynsys.model.definitions import Definition, Variable, on_mark
from dynsys.model.errors import InputError, blame
from dynsys.model.noise import on_draw
from dynsys.model.parameters import arguments
from dynsys.model.system import System
from dynsys.model.wording import plural

MEANS = {"normal": 0.0, "uniform": 0.5}


@dataclass(frozen=True)
class Gradient:
    """What a rule receives as `grad`."""

    _gradient: Callable[[Symbolic], Symbolic]
    _value: Callable[[Symbolic], Symbolic]
    _dimension: int

    def __call__(self, point: Symbolic) -> Symbolic:
        """The loss's gradient at a point."""
        return self._gradient(self._checked(point, "grad"))

    def value(self, point: Symbolic) -> Symbolic:
        """The loss at a point."""
        return self._value(self._checked(point, "grad.value"))

    def _checked(self, point: Symbolic, name: str) -> Symbolic:
        if np.size(point) != self._dimension:
            raise InputError(f"{name} takes a point with {plural(self._dimension, 'coordinate')}")
        return point


OWN_DRAWS = "it may take no random numbers but those of dynsys.normal() and dynsys.uniform()"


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


def _without_draws(kind: str, count: int) -> Sequence[Symbolic]:
    raise InputError(
        "a rule that draws numbers of its own needs a traced loss; give a PyTorch or JAX model "
        "`noise` instead"
    )


def call_rule(
    definition: Definition,
    gradient: Callable[[Symbolic], Symbolic] | None,
    states: Sequence[Symbolic],
    t: Symbolic,
    parameters: Mapping[str, object],
    mark: Callable[[Symbolic], Symbolic],
    value: Callable[[Symbolic], Symbolic] = lambda point: np.float64("nan"),
    draw: Callable[[str, int], Sequence[Symbolic]] = _without_draws,
) -> list[Symbolic]:
    """One step of a rule, on symbols or on floats: a flat array for each state."""
    dimension = np.size(states[0])
    parameters = {name: parameters[name] for name in parameters if name in definition.parameters}

    def drawn(kind: str, count: int) -> np.ndarray:
        numbers = [MEANS[kind]] * count if definition.is_quiet else draw(kind, count)
        return vector(numbers) if count and isinstance(numbers[0], Scalar) else np.array(numbers)

    def checked_mark(p: Symbolic) -> Symbolic:
        if np.size(p) not in (1, dimension):
            raise InputError(
                f"a preconditioner has one entry, or one for each of x's {dimension}, and this has "
                f"{np.size(p)}; join the parts with np.concatenate, and mark the whole"
            )
        return mark(p)

    token = on_mark.set(checked_mark if definition.kind == "optimizer" else lambda p: p)
    drawing = on_draw.set(drawn)
    try:
        is_optimizer = definition.kind == "optimizer"
        leading = [Gradient(gradient, value, dimension)] if gradient and is_optimizer else []
        keywords = {**parameters, "t": t} if definition.timed else parameters
        result = _call(definition, *leading, *states, **keywords)
    finally:
        on_mark.reset(token)
        on_draw.reset(drawing)
    return _new_states(definition, result, states)


def _new_states(definition: Definition, result: Any, states: Sequence[Symbolic]) -> list[Symbolic]:
    is_map = definition.kind == "map"
    if result is None:
        values = []
    elif is_map and len(states) == 1 and np.ndim(states[0]):  # its entries may come as a list
        values = [result[0] if isinstance(result, tuple) and len(result) == 1 else result]
    elif isinstance(result, tuple | list) or (is_map and np.ndim(result) > np.ndim(states[0])):
        values = list(result)
    else:
        values = [result]
    names = [state.name for state in definition.states]
    if len(values) != len(names):
        raise InputError(
            f"{definition.place} returns {plural(len(values), 'value')} for "
            f"{plural(len(names), 'state')}; end it with `return {', '.join(names)}`, each at its "
            "new value"
        )
    for name, value, state in zip(names, values, states):
        if fault := _misfit(value, np.shape(state)):
            raise InputError(f"{definition.place}: the new {name} must {fault}")
    return [
        np.broadcast_to(np.ravel(value), np.size(state), subok=True)
        for value, state in zip(values, states)
    ]


def _misfit(value: Any, shape: tuple[int, ...]) -> str:
    """What a state's new value lacks; nothing if it has the state's shape or is one number."""
    try:
        found = np.shape(value)
    except ValueError:
        return "be one array; join its parts with np.concatenate or np.append"
    if value is None or math.prod(found) not in (1, math.prod(shape)):
        return f"have {math.prod(shape)} entries" if shape else "be one number"
    if min(len(shape), len(found)) > 1 and math.prod(found) > 1 and found != shape:
        return f"have the shape {shape}, not {found}"
    return ""


def call_start(state: Variable, known: Mapping[str, object], size: int) -> Symbolic:
    """A start that is a function, on symbols: a flat array."""
    made = _call(state.default, **{name: known[name] for name in state.made_from})
    return np.broadcast_to(np.ravel(made), size, subok=True)


def call_threshold(function: Callable[..., Any], known: Mapping[str, object]) -> Symbolic:
    """A threshold that was given as a function, on symbols."""
    value = _call(function, **known)
    if np.size(value) != 1 or not isinstance(np.ravel(value)[0], Scalar | numbers.Real):
        raise InputError("the function that gives the threshold must return one number")
    return np.ravel(value)[0]


def _call(function: Callable[..., Any], /, *args: object, **kwargs: Any) -> Any:
    try:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)
    except Exception as error:
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        if any(frame.f_globals.get("__name__", "").startswith("numpy.random") for frame in frames):
            place = getattr(function, "place", "the function")
            raise InputError(f"{place} draws from np.random; {OWN_DRAWS}") from error
        # NumPy replaces an error that is raised while it fills an array.
        cause = error.__cause__ if isinstance(error.__cause__, InputError) else None
        raise InputError(
            blame(cause.with_traceback(error.__traceback__) if cause else error)
        ) from error


def call_loss(
    loss: Definition, x: Symbolic, parameters: Mapping[str, object], *row: Symbolic
) -> Symbolic:
    """A loss that has data takes one row of it."""
    value = _call(loss, x.copy(), *row, **{name: parameters[name] for name in loss.parameters})
    if value is None or np.size(value) != 1:
        raise InputError(
            f"{loss.place} must return one number; sum over the coordinates with np.sum"
        )
    return np.ravel(value)[0]
