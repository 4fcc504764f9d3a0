"""An Optax optimizer as the importer sees it: a function that makes one, or a finished chain."""

import functools
import inspect
import itertools
import re
from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from dynsys.bridges.importing import terms
from dynsys.bridges.importing.arguments import LEARNING_RATE, LEARNING_RATES, declared_by
from dynsys.bridges.importing.jax_primitives import GRADIENT, VALUE, Reader
from dynsys.bridges.importing.library import TrialLoss
from dynsys.bridges.importing.names import public_name
from dynsys.bridges.importing.optimizers import Foreign
from dynsys.bridges.importing.refusals import RANDOM, NeedsValues, Refused
from dynsys.bridges.importing.step import State, Step, X, state_leaf, time
from dynsys.bridges.importing.terms import Term
from dynsys.model.errors import InputError

# The comparison takes a hundred tiny steps, so compiling them well would only cost time.
_QUICKLY = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}


def foreign(thing: Any) -> Foreign:
    return Foreign.of(OptaxOptimizer(thing))


def _stepped(
    optimizer: Any, x: Any, state: Any, gradient: Callable, value: Callable
) -> tuple[Any, Any]:
    """As a training loop does."""
    g = gradient(x)
    offered = {
        "value": value(x),
        "grad": g,
        "value_fn": value,
        "grad_fn": lambda y, *_: gradient(y),
    }
    given: dict[str, Any] = {}
    while True:
        try:
            updates, state = optimizer.update(g, state, x, **given)
            return x + updates, state
        except (TypeError, ValueError) as error:
            # A chain's signature does not say what its parts need. Their errors do.
            missing = set(re.findall(r"\w+", str(error))) & offered.keys() - given.keys()
            if not missing:
                raise
            given |= {name: offered[name] for name in missing}


class RealOptimizer:
    def __init__(self, optimizer: Any, compiled: Callable[..., Any], x: np.ndarray) -> None:
        shapes = jax.eval_shape(optimizer.init, x)
        kinds, self.structure = jax.tree.flatten(shapes)
        if any(jnp.issubdtype(kind.dtype, jax.dtypes.prng_key) for kind in kinds):
            raise Refused(f"it {RANDOM}")
        self.compiled = compiled
        self.x = x
        self.leaves = [np.zeros(kind.shape, kind.dtype) for kind in kinds]
        self._hold(self._call(TrialLoss())[0])

    def read(self) -> dict[Hashable, np.ndarray]:
        return {key: np.array(leaf, float) for key, leaf in [(X, self.x), *enumerate(self.leaves)]}

    def write(self, key: Hashable, value: np.ndarray) -> None:
        if isinstance(key, int):
            self.leaves[key] = np.asarray(value, self.leaves[key].dtype)
        else:
            self.x = value

    def advance(self, loss: TrialLoss) -> None:
        _, (x, state) = self._call(loss)
        self.x = np.asarray(x)
        self._hold(state)

    def _call(self, loss: TrialLoss) -> Any:
        return self.compiled(self.x, self.structure.unflatten(self.leaves), float(loss.scale))

    def _hold(self, state: Any) -> None:
        leaves, self.structure = jax.tree.flatten(state)
        self.leaves = list(map(np.asarray, leaves))


def _compiled(optimizer: Any) -> Callable[..., Any]:
    """A fresh state and a step, in one function, since compiling is most of an import's time."""

    def both(x: Any, state: Any, scale: Any) -> Any:
        loss = TrialLoss(scale)
        return optimizer.init(x), _stepped(
            optimizer,
            x,
            state,
            lambda y: loss.gradient(y.ravel(), jnp).reshape(y.shape),
            lambda y: loss.value(y.ravel(), jnp),
        )

    return jax.jit(both, compiler_options=_QUICKLY)


@dataclass(frozen=True, eq=False)
class OptaxOptimizer:
    given: Any

    @property
    def is_finished(self) -> bool:
        return hasattr(self.given, "update")

    @property
    def name(self) -> str:
        return "optax.chain" if self.is_finished else public_name(self.given)

    @property
    def package(self) -> str:
        return f"optax {optax.__version__}"

    def declared(self) -> dict[str, inspect.Parameter]:
        declared = {} if self.is_finished else declared_by(self.given)
        for name in declared.keys() & LEARNING_RATES:
            if declared[name].default is None:  # which would leave out the step's minus sign
                declared[name] = declared[name].replace(default=LEARNING_RATE)
        return declared

    def borrowed(self, arguments: Mapping[str, Any]) -> AbstractContextManager[None]:
        return jax.enable_x64(True)

    def _made(self, keywords: Mapping[str, Any]) -> Any:
        made = self.given if self.is_finished else self.given(**keywords)
        if not (hasattr(made, "init") and hasattr(made, "update")):
            raise InputError(
                f"{self.name!r} is not a map, and makes no Optax optimizer; define one with "
                "@dynsys.optimizer or @dynsys.discrete_map"
            )
        return made

    def starter(self, keywords: Mapping[str, Any]) -> Callable[[np.ndarray], RealOptimizer]:
        optimizer = self._made(keywords)
        return functools.partial(RealOptimizer, optimizer, _compiled(optimizer))

    def traced(self, keywords: Mapping[str, Any], x: Term) -> Step:
        parameters = [each for each in _entries(keywords) if isinstance(each, Term)]
        try:
            return self._traced(keywords, x, parameters)
        except (jax.errors.JAXTypeError, TypeError, ValueError) as error:
            if isinstance(error, InputError) or not parameters:
                raise
        # Some parameter must be a plain number. Which, only trying tells.
        for count in (1, 2):
            for plain in itertools.combinations(parameters, count):
                try:
                    self._traced(keywords, x, [each for each in parameters if each not in plain])
                except (jax.errors.JAXTypeError, TypeError, ValueError):
                    continue
                raise NeedsValues(each.detail for each in plain)
        raise NeedsValues(each.detail for each in parameters)

    def _traced(self, keywords: Mapping[str, Any], x: Term, parameters: list[Term]) -> Step:
        def made(values: list[Any]) -> Any:
            known = dict(zip(parameters, values))

            def filled(entry: Any) -> Any:
                if type(entry) is tuple:
                    return tuple(map(filled, entry))
                return known.get(entry, entry.sample.item()) if isinstance(entry, Term) else entry

            return self._made({name: filled(value) for name, value in keywords.items()})

        def step(values: list[Any], x: Any, state: Any) -> tuple[Any, Any]:
            return _stepped(
                made(values), x, state, _stand_in(GRADIENT, jnp.sin), _stand_in(VALUE, jnp.sum)
            )

        values = [each.sample.item() for each in parameters]
        reader = Reader()
        start, shapes = jax.make_jaxpr(lambda v, x: made(v).init(x), return_shape=True)(
            values, x.sample
        )
        starts = reader.outputs(start, [*parameters, x])
        paths = [path for path, _ in jax.tree.flatten_with_path(shapes)[0]]
        leaves = [
            state_leaf(_name(path), s.sample, x.size) if s.size else s
            for path, s in zip(paths, starts)
        ]
        kinds = [shape.dtype for shape in jax.tree.leaves(shapes)]
        held = [
            _as_held(leaf, start.shape, kind) for leaf, start, kind in zip(leaves, starts, kinds)
        ]
        following = reader.outputs(
            jax.make_jaxpr(step)(values, x.sample, shapes), [*parameters, x, *held]
        )
        if [each.size for each in following] != [each.size for each in [x, *starts]]:
            raise Refused("its state changes its form at the first step")
        states = [
            State(key, leaf, *(terms.reshaped(terms.number(each), leaf.shape) for each in pair))
            for key, leaf, *pair in zip(
                [X, *range(len(leaves))], [x, *leaves], [x, *starts], following
            )
            if leaf.size
        ]
        return Step(tuple(states), time(), rounds=reader.rounds)


def _entries(keywords: Mapping[str, Any]) -> list[Any]:
    return [e for value in keywords.values() for e in (value if type(value) is tuple else [value])]


def _stand_in(name: str, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A call that the reader of the jaxpr finds by its name."""

    def call(x: Any) -> Any:
        return function(x)

    call.__name__ = name
    return jax.jit(call)


def _as_held(leaf: Term, shape: tuple[int, ...], kind: Any) -> Term:
    return terms.reshaped(terms.mask(leaf) if kind == np.bool_ else leaf, shape)


def _name(path: tuple[Any, ...]) -> str:
    words = [getattr(part, "name", None) or getattr(part, "key", None) for part in path]
    return next((word for word in reversed(words) if isinstance(word, str)), "buffer")
