"""A user's own function of the state, as a tally."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from dynsys.engine.tracing.numpy_functions import converted
from dynsys.engine.tracing.symbols import Symbolic
from dynsys.engine.tracing.tracer import trace
from dynsys.model.errors import InputError, blame, unknown
from dynsys.model.parameters import LOSS
from dynsys.model.system import System
from dynsys.sweeps.step import Step
from dynsys.sweeps.tallies import Tally, total


def observable(name: str, function: Callable[..., Any], system: System) -> Tally:
    """The sum of a user's function, whose arguments name states, parameters, w, loss or t."""
    wanted = inspect.signature(function).parameters
    known = [*system.start, *(key.removeprefix(LOSS) for key in system.parameters), "t"]
    if system.is_optimizer:
        known += ["w", "loss"]

    def value_of(step: Step, argument: str) -> Symbolic:
        traced = trace(system)
        if argument in system.start:
            return traced.layout.parts(step.following)[traced.layout.names.index(argument)]
        if argument == "t":
            return step.t
        if system.is_optimizer and argument == "w":
            return step.w_or(np.nan)
        if system.is_optimizer and argument == "loss":
            step.require_full_loss("the loss")
            return traced.loss_at(step.following[step.moving], step.parameters).value
        key = argument if argument in system.parameters else LOSS + argument
        if key in traced.slots:
            entries = [value for slot, value in zip(traced.slots, step.parameters) if slot == key]
            return converted(np.array(entries, object), float).reshape(
                np.shape(system.parameters[key])
            )[()]
        if key in system.parameters:
            return system.parameters[key]
        raise unknown(f"argument of {name}:", argument, known)

    def add(old: Symbolic, step: Step) -> Symbolic:
        arguments = {
            key: value_of(step, key)
            for key, given in wanted.items()
            if given.default is given.empty or key in known
        }
        try:
            (value,) = np.ravel(function(**arguments))
            return old + value
        except Exception as error:
            raise InputError(
                f"the observable {name} must give one number: {blame(error)}"
            ) from error

    return total(0, add)
