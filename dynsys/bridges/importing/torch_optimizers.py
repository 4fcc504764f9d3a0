"""A PyTorch optimizer's class, or a function that makes one, as the importer's `Library`."""

import copy
import functools
import inspect
import io
import random
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from dynsys.bridges.importing.arguments import declared_by, unlike
from dynsys.bridges.importing.library import TrialLoss
from dynsys.bridges.importing.names import package_of, public_name
from dynsys.bridges.importing.refusals import RANDOM, Refused
from dynsys.bridges.importing.step import Step, X
from dynsys.bridges.importing.terms import Term
from dynsys.bridges.importing.torch_numbers import shadowed
from dynsys.bridges.importing.torch_places import Place, places
from dynsys.bridges.importing.torch_steps import Tracer, take_step

# They choose how PyTorch computes a step, and not which, so they are accepted and left out.
IMPLEMENTATIONS = ("foreach", "fused", "capturable", "differentiable")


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
class Original:
    """How an instance differs from a fresh optimizer with the same arguments."""

    group: Mapping[str, Any]
    attributes: Mapping[str, Any]
    kept: Mapping[str, str | None]  # each argument's attribute; None if it is kept in the group
    constructed: Mapping[str, Any]  # what its constructor got, where the group has another value

    def remade(self, kind: Callable[..., Any], weights: list, keywords: dict[str, Any]) -> Any:
        """A constructor may change what it is given, and the instance's values are the result."""
        groups = [{**self.group, "params": weights}] if self.group else weights
        optimizer = kind(groups, **(keywords | copy.deepcopy(dict(self.constructed))))
        group = optimizer.param_groups[0]
        group.update(copy.deepcopy(self.group))
        vars(optimizer).update(copy.deepcopy(self.attributes))
        for name in self.kept.keys() & keywords:
            attribute = self.kept[name]
            holder = group if attribute is None else vars(optimizer)
            holder[attribute or name] = keywords[name]
        return optimizer


@dataclass(eq=False)
class TorchOptimizer:
    make: Callable[..., Any]  # takes the list of tensors first
    original: Original | None = None
    _lent: list[Place] = field(default_factory=list)  # the numbers in the user's closures

    def made(self, weights: list[torch.Tensor], **keywords: Any) -> Any:
        """A fresh one. It shares no state with another, or with the user's arguments."""
        self._put_back()
        keywords = copy.deepcopy({k: v for k, v in keywords.items() if k not in IMPLEMENTATIONS})
        if self.original is None:
            optimizer = self.make(weights, **keywords)
        else:
            optimizer = self.original.remade(self.make, weights, keywords)
        if callable(getattr(optimizer, "train", None)):  # schedule-free methods start in `eval`
            optimizer.train()
        return optimizer

    def _put_back(self) -> None:
        for place in self._lent:
            place.put(place.value)

    @property
    def name(self) -> str:
        return public_name(self.make)

    @property
    def package(self) -> str:
        return package_of(self.make) or f"torch {torch.__version__}"

    def declared(self) -> dict[str, inspect.Parameter]:
        declared = self._declared
        if self.original is None:
            return dict(declared)
        # What an instance keeps under another name is imposed, so such an argument would be idle.
        return {
            name: each
            for name, each in declared.items()
            if name in self.original.kept or each.default is each.empty
        }

    @functools.cached_property
    def _declared(self) -> dict[str, inspect.Parameter]:
        arguments = inspect.signature(self.make).parameters
        own = declared_by(self.make, skip=list(arguments)[:1])
        own |= {name: own[name].replace(default=None) for name in own.keys() & IMPLEMENTATIONS}
        if not any(argument.kind is argument.VAR_KEYWORD for argument in arguments.values()):
            return own
        return own | {k: v for k, v in self._passed_on() if k not in (*own, *IMPLEMENTATIONS)}

    def _passed_on(self) -> Iterator[tuple[str, inspect.Parameter]]:
        """The settings that reach its group through `**kwargs`, with the defaults that it gives."""

        def group(**keywords: Any) -> dict[str, Any]:
            with self.borrowed({}), suppress(Exception), redirect_stdout(io.StringIO()):
                return self.made([torch.nn.Parameter(torch.ones(1))], **keywords).param_groups[0]
            return {}

        for name, default in group().items():
            other = _unlike(default)
            if other is not None and group(**{name: other}).get(name) == other:
                yield name, inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)

    @contextmanager
    def borrowed(self, arguments: Mapping[str, Any]) -> Iterator[None]:
        held = places([self.make, dict(arguments), self.original], torch.empty(0)).values()
        self._lent = [place for place in held if not torch.is_tensor(place.value)]
        with ExitStack() as stack:
            stack.callback(self._put_back)
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            stack.callback(random.setstate, random.getstate())
            stack.callback(np.random.set_state, np.random.get_state())
            base = sys.modules[torch.optim.Optimizer.__module__]
            for hooks in (base._global_optimizer_pre_hooks, base._global_optimizer_post_hooks):
                stack.callback(hooks.update, dict(hooks))
                hooks.clear()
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
            raise Refused(f"it {RANDOM}")
        return step


def _generators() -> tuple:
    _, words, place, *_ = np.random.get_state()
    return random.getstate(), np.asarray(words).tobytes(), place


def _unlike(setting: object) -> object:
    """Another value that is likely to be allowed; None if there is no telling."""
    if isinstance(setting, tuple) and all(isinstance(entry, float) for entry in setting):
        return tuple(map(_unlike, setting))
    if isinstance(setting, bool):
        return not setting
    return unlike(setting) if isinstance(setting, int | float) else None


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
