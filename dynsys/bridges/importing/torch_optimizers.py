"""A PyTorch optimizer's class, or a function that makes one, as the importer's `Library`."""

import functools
import inspect
import random
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from dynsys.bridges.importing.arguments import declared_by
from dynsys.bridges.importing.library import TrialLoss
from dynsys.bridges.importing.names import package_of, public_name
from dynsys.bridges.importing.refusals import Refused
from dynsys.bridges.importing.step import Step, X
from dynsys.bridges.importing.terms import Term
from dynsys.bridges.importing.torch_numbers import shadowed
from dynsys.bridges.importing.torch_places import places
from dynsys.bridges.importing.torch_steps import Tracer, take_step

# They choose how PyTorch computes a step, and not which.
IMPLEMENTATIONS = ("fused", "capturable", "differentiable")


class RealOptimizer:
    def __init__(
        self, make: Callable[..., Any], keywords: Mapping[str, Any], x: np.ndarray
    ) -> None:
        self.x = torch.nn.Parameter(torch.tensor(x))
        self.optimizer = make([self.x], **keywords)

    def read(self) -> dict[Hashable, np.ndarray]:
        found = {key: place.value for key, place in places(self.optimizer, self.x).items()}
        return {key: _array(value) for key, value in {X: self.x, **found}.items()}

    def write(self, key: Hashable, value: np.ndarray) -> None:
        old, put = (self.x, None) if key == X else places(self.optimizer, self.x)[key]  # type: ignore[index]
        if put is None or isinstance(old, torch.Tensor):
            old.data.copy_(torch.tensor(value))
        else:
            put(type(old)(value))

    def advance(self, loss: TrialLoss) -> None:
        def closure() -> torch.Tensor:
            x = _array(self.x)
            self.x.grad = torch.tensor(loss.gradient(x.ravel()).reshape(x.shape))
            return torch.tensor(loss.value(x.ravel()))

        take_step(self.optimizer, closure)


def _array(value: Any) -> np.ndarray:
    return np.array(value.detach().double().numpy() if torch.is_tensor(value) else value, float)


@dataclass(frozen=True)
class TorchOptimizer:
    make: Callable[..., Any]  # takes the list of tensors first
    group: Mapping[str, Any] = field(default_factory=dict)  # entries that are no arguments

    def made(self, weights: list[torch.Tensor], **keywords: Any) -> Any:
        optimizer = self.make(
            [{**self.group, "params": weights}] if self.group else weights, **keywords
        )
        if callable(getattr(optimizer, "train", None)):  # schedule-free methods start in `eval`
            optimizer.train()
        return optimizer

    @property
    def name(self) -> str:
        return public_name(self.make)

    @property
    def package(self) -> str:
        return package_of(self.make) or f"torch {torch.__version__}"

    def declared(self) -> dict[str, inspect.Parameter]:
        first = list(inspect.signature(self.make).parameters)[:1]
        own = declared_by(self.make, skip=[*first, *IMPLEMENTATIONS])
        return _inherited(self.make) | own if isinstance(self.make, type) else own

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            stack.callback(random.setstate, random.getstate())
            stack.callback(np.random.set_state, np.random.get_state())
            stack.enter_context(torch.random.fork_rng(devices=[]))
            stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.device("cpu"))
            torch.set_default_dtype(torch.float64)
            yield

    def starter(self, keywords: Mapping[str, Any]) -> Callable[[np.ndarray], RealOptimizer]:
        return functools.partial(RealOptimizer, self.made, keywords)

    def traced(self, keywords: Mapping[str, Any], x: Term) -> Step:
        generators = _generators()
        with shadowed(_namespaces(self.make)):
            step = Tracer(self.made, keywords, x).step()
        if _generators() != generators:
            raise Refused("it draws random numbers")
        return step


def _generators() -> tuple:
    return random.getstate(), np.random.get_state()[1].tobytes(), np.random.get_state()[2]  # type: ignore[index]


def _inherited(kind: type) -> dict[str, inspect.Parameter]:
    """What a subclass passes on as `**kwargs`, unless to the base of all optimizers."""
    arguments = list(inspect.signature(kind).parameters.values())
    if not any(argument.kind is argument.VAR_KEYWORD for argument in arguments):
        return {}
    parent = next(base for base in kind.__mro__[1:] if "__init__" in vars(base))
    declared = TorchOptimizer(parent).declared() if hasattr(parent, "step") else {}
    return {} if "defaults" in declared else declared


def _namespaces(make: Callable[..., Any]) -> list[dict[str, Any]]:
    """The globals of the code that a step may run: the optimizer's packages, and torch.optim."""
    make = getattr(make, "func", make)
    functions = [
        inspect.unwrap(each)
        for kind in getattr(make, "__mro__", [])
        for each in vars(kind).values()
        if inspect.isfunction(each)
    ]
    own = [f.__globals__ for f in [*functions, make] if inspect.isfunction(f)]
    used = [value for space in own for value in space.values() if _may_be_optimizer(value)]
    modules = {space.get("__name__", "") for space in own}
    modules |= {getattr(value, "__module__", None) or value.__name__ for value in used}
    packages = {module.partition(".")[0] for module in modules} - {"torch"}
    packages -= {*sys.stdlib_module_names, "dynsys", "numpy"}
    prefixes = tuple(f"{package}." for package in [*packages, "torch.optim"])
    loaded = [m for name, m in list(sys.modules.items()) if m and f"{name}.".startswith(prefixes)]
    return list({id(space): space for space in [*own, *map(vars, loaded)]}.values())


def _may_be_optimizer(value: object) -> bool:
    if inspect.ismodule(value):
        return "optim" in value.__name__
    return isinstance(value, type) and issubclass(value, torch.optim.Optimizer)
