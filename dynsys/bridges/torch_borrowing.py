"""Running a user's module, and leaving no sign of it."""

import random
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from dynsys.model.errors import InputError


class Snapshot:
    """All that a forward pass or a step can change in a module.

    The parameters stay the same objects, since a loss function may refer to them. Only their
    data is exchanged.
    """

    def __init__(
        self, module: torch.nn.Module, weights: Iterable[torch.Tensor] = (), copies: bool = False
    ) -> None:
        self.attributes = [
            (part, dict(vars(part)), dict(part._buffers)) for part in module.modules()
        ]
        self.tensors = [
            (tensor, tensor.data.clone() if copies else tensor.data, tensor.requires_grad)
            for tensor in dict.fromkeys((*weights, *module.buffers()))
        ]

    def restore(self, copies: bool = False) -> None:
        """With `copies`, whatever then happens to the module leaves this snapshot whole."""
        for part, attributes, buffers in self.attributes:
            for holder, contents in ((vars(part), attributes), (attributes["_buffers"], buffers)):
                holder.clear()
                holder.update(contents)
        for tensor, data, requires_grad in self.tensors:
            tensor.data = data.clone() if copies else data
            if tensor.is_leaf:
                tensor.requires_grad_(requires_grad)


class Generators:
    """The states of Python's, NumPy's and PyTorch's generators, and of some holders' own."""

    def __init__(self, weights: Sequence[torch.Tensor], holders: Iterable[object] = ()) -> None:
        devices = {weight.device for weight in weights if weight.device.type != "cpu"}
        self.devices = {each: torch.get_device_module(each).get_rng_state(each) for each in devices}
        held = (value for holder in holders for value in getattr(holder, "__dict__", {}).values())
        own = [torch.default_generator, *(v for v in held if isinstance(v, torch.Generator))]
        self.own = [(generator, generator.get_state()) for generator in own]
        self.others = random.getstate(), np.random.get_state()

    def restore(self) -> None:
        for device, state in self.devices.items():
            torch.get_device_module(device).set_rng_state(state, device)
        for generator, state in self.own:
            generator.set_state(state)
        random.setstate(self.others[0])
        np.random.set_state(self.others[1])

    def seed(self, seed: int) -> None:
        """As `torch.manual_seed` does, but only for the devices that will be restored."""
        torch.default_generator.manual_seed(seed)
        for device in self.devices:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)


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
        if isinstance(module, torch.nn.parallel.DistributedDataParallel):
            stack.enter_context(module.no_sync())
        torch.clear_autocast_cache()
        snapshot.restore(copies=True)
        if seed is not None:
            generators.seed(seed)
        yield


def require_plain_weights(weights: Sequence[Any]) -> None:
    if any(map(torch.nn.parameter.is_lazy, weights)):
        raise InputError("the module has lazy parameters; run it on a batch once first")
    if not weights:
        raise InputError("the module has no trainable parameters")
    if any(weight.is_complex() for weight in weights):
        raise InputError("the module has complex parameters; make their two parts two real ones")
