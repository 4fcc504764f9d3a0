"""From an optimizer that is already built, back to its class and its arguments."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from dynsys.bridges.importing.library import TrialLoss
from dynsys.bridges.importing.names import public_name
from dynsys.bridges.importing.optimizers import Foreign
from dynsys.bridges.importing.refusals import Refused, explained
from dynsys.bridges.importing.torch_optimizers import IMPLEMENTATIONS, TorchOptimizer
from dynsys.model.errors import InputError

_NO_SETTINGS = ("params", "param_names", "name", "initial_lr", *IMPLEMENTATIONS)


def foreign(thing: Any) -> Foreign:
    """For a class, a function that makes an optimizer, or an instance."""
    if isinstance(thing, type) or not hasattr(thing, "param_groups"):
        _require_no_wrapper(thing)
        return Foreign.of(TorchOptimizer(thing))
    _require_no_wrapper(type(thing))
    try:
        first, *others = [of_group(thing, group) for group in thing.param_groups]
    except Refused as error:
        raise InputError(
            f"this {public_name(type(thing))} cannot be imported, as {error}; give its class, or a "
            "function that makes it, as in `lambda params, lr=0.1: ...`"
        ) from error
    settings = [{**each.arguments.values, **each.library.group} for each in (first, *others)]  # type: ignore[attr-defined]
    for name in {name for each in settings for name in each}:
        if len({repr(each.get(name)) for each in settings}) > 1:
            raise InputError(
                f"the groups of this {first.name} differ in {name}, and a system has one value of "
                "it; import the class, with the settings of one group"
            )
    if thing._optimizer_step_pre_hooks or thing._optimizer_step_post_hooks:
        raise InputError(
            f"this {first.name} has hooks on its step, which an import would leave out"
        )
    if "initial_lr" in thing.param_groups[0]:
        note = "The optimizer has a scheduler, which is left out: its present settings are held."
        return replace(first, notes=(note,))
    return first


def settings_of(instance: Any, group: Mapping[str, Any], names: Any) -> dict[str, Any]:
    """The present values of the arguments with these names."""
    known = {name.lstrip("_"): value for name, value in vars(instance).items()} | dict(group)
    return {name: known[name] for name in names if name in known}


def of_group(instance: Any, group: Mapping[str, Any]) -> Foreign:
    """A fresh optimizer like one group of this one, as it is set now."""
    found = Foreign.of(TorchOptimizer(type(instance)))
    settings = settings_of(instance, group, found.arguments.declared)
    found = found.given(settings)
    known = {*instance.defaults, *settings, *_NO_SETTINGS}
    further = {key: value for key, value in group.items() if key not in known}
    with suppress(Exception):  # what a step writes into its group is state
        written = _fresh(found, steps=1).param_groups[0]
        further = {key: value for key, value in further.items() if key not in written}
    found = replace(found, library=TorchOptimizer(type(instance), further))
    try:
        fresh = _fresh(found, steps=0)
    except Exception as error:
        raise Refused(f"its settings make none for a vector: {explained(error)}") from error
    # An argument that the instance keeps under another name would else be lost unseen.
    for theirs, ours in ((instance.defaults, fresh.defaults), (vars(instance), vars(fresh))):
        for key, value in ours.items():
            is_setting = isinstance(value, str | bool | float | tuple) and not key.startswith("_")
            if is_setting and key not in (*settings, *_NO_SETTINGS) and theirs.get(key) != value:
                raise Refused(f"none of its arguments is named after its {key}={theirs.get(key)!r}")
    return found


def _fresh(found: Foreign, steps: int) -> Any:
    with found.borrowed():
        real = found.library.starter(found.arguments.keywords())(np.ones(1))
        for _ in range(steps):
            real.advance(TrialLoss())
    return real.optimizer  # type: ignore[attr-defined]


def _require_no_wrapper(kind: Any) -> None:
    if hasattr(kind, "step") and "optim" in next(iter(inspect.signature(kind).parameters), ""):
        raise InputError(
            f"{public_name(kind)} wraps another optimizer, so import a function that makes both, "
            f"as in `lambda params, lr=0.1: {kind.__name__}(torch.optim.SGD(params, lr))`"
        )
