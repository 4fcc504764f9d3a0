"""A PyTorch optimizer, given as a class, a function that makes one, or an instance."""

import functools
import inspect
import random
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from dynsys.bridges.importing.arguments import declared_by
from dynsys.bridges.importing.library import TrialLoss
from dynsys.bridges.importing.names import package_of, public_name
from dynsys.bridges.importing.optimizers import Foreign
from dynsys.bridges.importing.refusals import Refused, explained
from dynsys.bridges.importing.step import Step, X
from dynsys.bridges.importing.terms import Term
from dynsys.bridges.importing.torch_numbers import shadowed
from dynsys.bridges.importing.torch_places import places
from dynsys.bridges.importing.torch_steps import Tracer, built, take_step
from dynsys.model.errors import InputError

# They choose how PyTorch computes a step, and not which.
_IMPLEMENTATIONS = ("fused", "capturable", "differentiable")


def foreign(thing: Any) -> Foreign:
    kind = thing if isinstance(thing, type) else type(thing)
    if hasattr(kind, "step") and "optim" in next(iter(inspect.signature(kind).parameters), ""):
        raise InputError(
            f"{public_name(kind)} wraps another optimizer, so import a function that makes both, "
            f"as in `lambda params, lr=0.1: {kind.__name__}(torch.optim.SGD(params, lr))`"
        )
    if isinstance(thing, type) or not hasattr(thing, "param_groups"):
        return Foreign.of(TorchOptimizer(thing))
    found = Foreign.of(TorchOptimizer(type(thing)))
    found = found.given(_settings_of(thing, found))
    if "initial_lr" in thing.param_groups[0]:
        note = "The optimizer has a scheduler, which is left out: its present settings are held."
        found = replace(found, notes=(note,))
    return found


class RealOptimizer:
    def __init__(
        self, make: Callable[..., Any], keywords: Mapping[str, Any], x: np.ndarray
    ) -> None:
        self.x = torch.nn.Parameter(torch.tensor(x))
        self.optimizer = built(make, self.x, keywords)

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

    @property
    def name(self) -> str:
        return public_name(self.make)

    @property
    def package(self) -> str:
        return package_of(self.make) or f"torch {torch.__version__}"

    def declared(self) -> dict[str, inspect.Parameter]:
        first = list(inspect.signature(self.make).parameters)[:1]
        own = declared_by(self.make, skip=[*first, *_IMPLEMENTATIONS])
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
        return functools.partial(RealOptimizer, self.make, keywords)

    def traced(self, keywords: Mapping[str, Any], x: Term) -> Step:
        generators = _generators()
        with shadowed(_namespaces(self.make)):
            step = Tracer(self.make, keywords, x).step()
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


def _settings_of(instance: Any, found: Foreign) -> dict[str, Any]:
    """The arguments that make a fresh optimizer like this one, as it is set now."""
    groups = [
        {key: value for key, value in group.items() if key not in ("params", "param_names")}
        for group in instance.param_groups
    ]
    declared = found.arguments.declared
    for name in declared:
        if len({repr(group.get(name)) for group in groups}) > 1:
            raise InputError(
                f"the groups of this {found.name} differ in {name}, and a system has one value of "
                "it; import the class, with the settings of one group"
            )
    attributes = {name.lstrip("_"): value for name, value in vars(instance).items()}
    known = attributes | groups[0]
    settings = {name: known[name] for name in declared if name in known}
    try:
        with found.library.borrowed():
            fresh = found.library.starter(found.given(settings).arguments.keywords())(np.ones(1))
    except Exception as error:
        raise InputError(
            f"this {found.name} cannot be made again from its settings ({explained(error)}); "
            "import a function that makes it, as in `lambda params, lr=0.1: ...`"
        ) from error
    _require_alike(found.name, settings, instance, fresh.optimizer)  # type: ignore[attr-defined]
    return settings


def _require_alike(name: str, settings: Mapping[str, Any], instance: Any, fresh: Any) -> None:
    """An argument that the instance keeps under another name would else be lost unseen."""
    pairs = [(instance.defaults, fresh.defaults), (vars(instance), vars(fresh))]
    for theirs, ours in pairs:
        for key, value in ours.items():
            is_setting = isinstance(value, str | bool | float | tuple) and not key.startswith("_")
            if (
                is_setting
                and key not in settings
                and key not in _IMPLEMENTATIONS
                and theirs.get(key) != value
            ):
                raise InputError(
                    f"this {name} has {key}={theirs.get(key)!r}, which none of its arguments is "
                    "named after; import the class, and give it the arguments"
                )
    if instance._optimizer_step_pre_hooks or instance._optimizer_step_post_hooks:
        raise InputError(f"this {name} has hooks on its step, which an import would leave out")
