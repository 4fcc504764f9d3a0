"""Running a user's module, and leaving no sign of it."""

import copy
import functools
import inspect
import random
import sys
import threading
import types
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch.nn.modules.module import register_module_forward_pre_hook

from dynsys.model.closures import enclosed_by
from dynsys.model.errors import InputError

_TORCHS = frozenset(vars(torch.nn.Module()))  # the attributes that every module has
_CONTAINERS = (list, dict, set, deque)


class Snapshot:
    """All that a forward pass or a step can change in a module.

    The parameters stay the same objects, since a loss function may refer to them. Only their
    data is exchanged.
    """

    def __init__(
        self, module: torch.nn.Module, weights: Iterable[torch.Tensor] = (), copies: bool = False
    ) -> None:
        holders = [vars(part) for part in module.modules()]
        own = [value for holder in holders for name, value in holder.items() if name not in _TORCHS]
        holders += [part._buffers for part in module.modules()]
        holders += [value for value in own if isinstance(value, _CONTAINERS)]
        self.contents = [(holder, copy.copy(holder)) for holder in holders]
        attached = [value for value in own if torch.is_tensor(value) and value.is_leaf]
        self.tensors = [
            (tensor, tensor.data.clone() if copies else tensor.data, tensor.requires_grad)
            for tensor in dict.fromkeys((*weights, *module.buffers(), *attached))
        ]

    def restore(self, copies: bool = False) -> None:
        """With `copies`, whatever then happens to the module leaves this snapshot whole."""
        for holder, contents in self.contents:
            holder.clear()
            (holder.update if isinstance(holder, dict | set) else holder.extend)(contents)
        for tensor, data, requires_grad in self.tensors:
            tensor.data = data.clone() if copies else data
            if tensor.is_leaf:
                tensor.requires_grad_(requires_grad)


class Generators:
    """The states of Python's, NumPy's and PyTorch's generators, and of those that holders have."""

    def __init__(self, weights: Sequence[torch.Tensor], holders: Iterable[object] = ()) -> None:
        devices = {weight.device for weight in weights if weight.device.type != "cpu"}
        self.devices = {each: torch.get_device_module(each).get_rng_state(each) for each in devices}
        held = [value for holder in holders for value in _held_by(holder)]
        self.restorers: list[Callable[[], object]] = [
            functools.partial(random.setstate, random.getstate()),
            functools.partial(np.random.set_state, np.random.get_state()),
            *filter(None, map(_restorer, [torch.default_generator, *held])),
        ]

    def restore(self) -> None:
        for device, state in self.devices.items():
            torch.get_device_module(device).set_rng_state(state, device)
        for restore in self.restorers:
            restore()

    def seed(self, seed: int) -> None:
        """As `torch.manual_seed` does, but only for the devices that will be restored."""
        torch.default_generator.manual_seed(seed)
        for device in self.devices:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)


def _restorer(value: object) -> Callable[[], object] | None:
    if isinstance(value, torch.Generator | np.random.RandomState):
        return functools.partial(value.set_state, value.get_state())
    if isinstance(value, np.random.Generator):
        return functools.partial(setattr, value.bit_generator, "state", value.bit_generator.state)
    if type(value) is random.Random:
        return functools.partial(value.setstate, value.getstate())
    return None


def _held_by(holder: object) -> list[object]:
    """An object's attributes, or all that a function names."""
    if isinstance(holder, functools.partial):
        return [*_held_by(holder.func), *holder.keywords.values()]
    if isinstance(holder, types.MethodType):
        return [holder.__self__, *_held_by(holder.__self__), *_held_by(holder.__func__)]
    if not isinstance(holder, types.FunctionType):
        return list(getattr(holder, "__dict__", {}).values())
    named = [holder.__globals__.get(name) for name in holder.__code__.co_names]
    return [*named, *enclosed_by(holder).values(), *(holder.__defaults__ or ())]


def participants(model: torch.nn.Module, loss: Callable[[], object]) -> torch.nn.Module:
    """One module of all that a loss may change: the model, any other that it calls, such as a
    discriminator, and the generators that its code names. One trial pass finds them.
    """
    whole = torch.nn.ModuleList([model])
    functions = [loss, *filter(inspect.isfunction, _held_by(loss))]
    named = [value for function in functions for value in _held_by(function) if _restorer(value)]
    vars(whole).update({f"generator_{k}": value for k, value in enumerate(named)})
    known = set(model.modules())
    others = []
    thread = threading.get_ident()
    with ExitStack() as stack:
        stack.enter_context(borrowed(whole, list(model.parameters())))

        def notice(other: torch.nn.Module, _: object) -> None:
            if other not in known and threading.get_ident() == thread:
                stack.enter_context(borrowed(other, list(other.parameters())))
                known.update(other.modules())
                others.append(other)

        stack.enter_context(register_module_forward_pre_hook(notice))
        stack.enter_context(warnings.catch_warnings(action="ignore"))  # of that hook, if compiled
        with suppress(Exception):  # whoever runs the loss next names the fault
            loss()
    return whole.extend(others)


@contextmanager
def borrowed(
    module: torch.nn.Module, weights: Sequence[torch.Tensor], seed: int | None = None
) -> Iterator[None]:
    """The module, on copies of its buffers and of these weights, and with gradients on."""
    snapshot = Snapshot(module, weights)
    generators = Generators(weights, module.modules())
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.callback(generators.restore)
        stack.callback(snapshot.restore)
        stack.callback(torch.clear_autocast_cache)  # which would keep the casts of the copies
        if "torch._dynamo" in sys.modules:  # compiled code has no second derivative
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        for part in module.modules():
            if isinstance(part, torch.nn.parallel.DistributedDataParallel):
                stack.enter_context(part.no_sync())
        torch.clear_autocast_cache()
        snapshot.restore(copies=True)
        if seed is not None:
            generators.seed(seed)
        yield


@contextmanager
def without_gradient_hooks(weights: Iterable[torch.Tensor]) -> Iterator[None]:
    """A hook that clips or scales a gradient would act on the Hessian's products too."""
    with ExitStack() as stack:
        for weight in weights:
            if hooks := weight._backward_hooks:
                stack.callback(hooks.update, dict(hooks))
                hooks.clear()
        yield


def require_plain_weights(weights: Sequence[Any]) -> None:
    if any(map(torch.nn.parameter.is_lazy, weights)):
        raise InputError("the module has lazy parameters; run it on a batch once first")
    if not weights:
        raise InputError("the module has no trainable parameters")
    if any(weight.is_complex() for weight in weights):
        raise InputError("the module has complex parameters; make their two parts two real ones")
