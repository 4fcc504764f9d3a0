"""From an optimizer that is already built, back to its class and its arguments."""

import inspect
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from dynsys.bridges.importing.library import TrialLoss
from dynsys.bridges.importing.names import public_name
from dynsys.bridges.importing.optimizers import Foreign
from dynsys.bridges.importing.refusals import Refused, explained
from dynsys.bridges.importing.torch_optimizers import IMPLEMENTATIONS, Original, TorchOptimizer
from dynsys.bridges.importing.torch_places import places, words
from dynsys.model.errors import InputError

_NO_SETTINGS = ("params", "param_names", "name", "initial_lr", *IMPLEMENTATIONS)
# Those of the base class, and what a scheduler attaches.
_NO_ATTRIBUTES = ("state", "param_groups", "defaults", "step", "_opt_called", "_warned_capturable")
FUNCTION = "a function that makes it, as in `lambda params, lr=0.1: ...`"


def foreign(thing: Any) -> Foreign:
    """For a class, a function that makes an optimizer, or an instance."""
    thing = unwrapped(thing)
    is_instance = hasattr(thing, "param_groups") and not isinstance(thing, type)
    kind = type(thing) if is_instance else thing
    name = public_name(kind)
    if isinstance(kind, type) and issubclass(kind, torch.optim.lr_scheduler.LRScheduler):
        raise InputError(f"{name} is a scheduler; give the optimizer")
    if hasattr(kind, "step") and "optim" in next(iter(inspect.signature(kind).parameters), ""):
        raise InputError(f"{name} wraps another optimizer, so give {FUNCTION}")
    if not is_instance:
        return of_class(kind)
    try:
        return _of_instance(thing)
    except Refused as error:
        raise InputError(
            f"this {name} cannot be imported, as {error}; try its class, or {FUNCTION}"
        ) from error


def of_class(kind: Any) -> Foreign:
    return Foreign.of(TorchOptimizer(kind))


def _of_instance(instance: Any) -> Foreign:
    hooks = [getattr(instance, f"_optimizer_step_{when}_hooks", None) for when in ("pre", "post")]
    if any(hooks):
        raise Refused("it has hooks on its step")
    first, *others = [group for group in instance.param_groups if group["params"]]
    for name in {name for group in (first, *others) for name in group} - {*_NO_SETTINGS}:
        if any(not _are_equal(group.get(name), first.get(name)) for group in others):
            raise Refused(f"its groups differ in {name}, of which a system has one value")
    found = of_group(instance, first)
    if "initial_lr" in first:
        note = "The optimizer has a scheduler, which is left out: its present settings are held."
        return replace(found, notes=(note,))
    return found


def _are_equal(a: object, b: object) -> bool:
    return a == b if isinstance(a, int | float) else repr(a) == repr(b)


def unwrapped(optimizer: Any) -> Any:
    """Without the wrappers of Accelerate and Lightning, which change no step."""
    while type(optimizer).__name__ in ("AcceleratedOptimizer", "LightningOptimizer"):
        optimizer = optimizer.optimizer
    return optimizer


def _homes(instance: Any, group: Mapping[str, Any], names: Iterable[str]) -> dict[str, str | None]:
    """The attribute in which each argument is kept, or None for the group."""
    attributes = {name.lstrip("_"): name for name in vars(instance)}
    return {
        name: None if name in group else attributes[name]
        for name in names
        if name in group or name in attributes
    }


def settings_of(instance: Any, group: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """The present values of the arguments with these names."""
    homes = _homes(instance, group, names).items()
    return {name: vars(instance)[home] if home else group[name] for name, home in homes}


def of_group(instance: Any, group: Mapping[str, Any]) -> Foreign:
    """A fresh optimizer like one group of this one, as it is set now."""
    if "step" in vars(instance) and not hasattr(instance.step, "_wrapped_by_lr_sched"):
        raise Refused("its `step` has been replaced")
    plain = of_class(type(instance))
    declared = plain.arguments.declared
    settings = settings_of(instance, group, declared)
    plain = plain.given(settings)
    trials = [_fresh(plain, steps) for steps in (0, 3)]

    def differences(theirs: Mapping, fresh: list[Mapping], skipped: Iterable[str | None]) -> dict:
        """What a step changes is state, and starts afresh."""
        ours, later = fresh
        keys = theirs.keys() - {*skipped}
        steady = [key for key in keys if _shown(ours.get(key)) == _shown(later.get(key))]
        return {key: theirs[key] for key in steady if _shown(theirs[key]) != _shown(ours.get(key))}

    kept = _homes(instance, group, declared)
    groups: list[Mapping] = [each.param_groups[0] if each else {} for each in trials]
    attributes: list[Mapping] = [vars(each) if each else {} for each in trials]
    hooks = [name for name in vars(instance) if name.endswith("_hooks")]
    original = Original(
        differences(group, groups, [*_NO_SETTINGS, *kept]),
        differences(vars(instance), attributes, [*_NO_ATTRIBUTES, *hooks, *kept.values()]),
        kept,
        {
            name: value
            for name, value in getattr(instance, "defaults", {}).items()
            if name in kept
            and name not in IMPLEMENTATIONS
            and not _are_equal(value, settings[name])
        },
    )
    for name, value in {**original.group, **original.attributes}.items():
        if any(torch.is_tensor(place.value) for place in places([value], torch.empty(0)).values()):
            raise Refused(f"its {name} holds tensors that a fresh one would not have")
    found = Foreign.of(TorchOptimizer(type(instance), original)).given(settings)
    try:
        with found.borrowed():
            found.library.starter(found.arguments.keywords())(np.ones(1))
    except Exception as error:
        raise Refused(f"its settings make none for a vector: {explained(error)}") from error
    return found


def _fresh(found: Foreign, steps: int) -> Any:
    """None if the arguments alone make none."""
    with suppress(Exception), found.borrowed():
        real = found.library.starter(found.arguments.keywords())(np.ones(1))
        for _ in range(steps):
            real.advance(TrialLoss())
        return real.optimizer  # type: ignore[attr-defined]
    return None


def _shown(value: object) -> object:
    """For comparing two optimizers' settings. Their tensors are state, and differ anyway."""
    found = places([value], torch.empty(0)).values()
    numbers = [None if torch.is_tensor(place.value) else place.value for place in found]
    if None in numbers:
        return type(value)
    names = words([value], torch.empty(0)).values()
    return numbers, [name for name in names if isinstance(name, str | None)]
