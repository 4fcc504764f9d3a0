"""A JAX function as a `Network`: a loss on flat NumPy vectors."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from dynsys.model.errors import InputError, blame
from dynsys.model.network import Evaluation, Network, Operator


def network_of(function: Callable[[Any], Any], params: Any) -> Network:
    if not callable(function):
        raise InputError("jax_loss takes a function, and then the tree of arrays that it is given")
    leaves = jax.tree.leaves_with_path(params)
    if not leaves:
        raise InputError("params holds no arrays")
    for path, leaf in leaves:
        kind = getattr(leaf, "dtype", type(leaf))
        if kind not in (np.float32, np.float64, float):
            raise InputError(
                f"params{jax.tree_util.keystr(path)} is {getattr(kind, '__name__', kind)}, and "
                "weights must be float32 or float64; leave anything else inside the function"
            )
    has_float64 = jax.config.jax_enable_x64 or any(
        getattr(leaf, "dtype", None) == np.float64 for _, leaf in leaves
    )
    with jax.enable_x64(has_float64):
        start, unravel = ravel_pytree(params)
    training = _Training(lambda x: function(unravel(x)), has_float64)
    with training.active():
        training.evaluate(np.array(start))
    source = ""
    with suppress(OSError, TypeError):
        source = inspect.getsource(function)
    name = getattr(function, "__name__", "function").strip("<>")
    return Network(name, source, np.array(start), training.active)


class _Training:
    def __init__(self, loss: Callable[[Any], Any], has_float64: bool) -> None:
        self.has_float64 = has_float64
        gradient = jax.grad(loss)
        self.value_and_gradient = jax.jit(jax.value_and_grad(loss))
        # Reverse over reverse, since a custom_vjp has no forward derivative.
        self.linearised = jax.jit(lambda x: jax.vjp(gradient, x)[1])
        self.product = jax.jit(lambda pull_back, vector: pull_back(vector)[0])

    @contextmanager
    def active(self) -> Iterator["_Training"]:
        with jax.enable_x64(self.has_float64):
            yield self

    def evaluate(self, x: np.ndarray) -> Evaluation:
        try:
            value, gradient = self.value_and_gradient(x)
        except Exception as error:
            raise InputError(f"the function has no gradient in JAX: {blame(error)}") from error
        return Evaluation(float(value), np.asarray(gradient), None)

    @contextmanager
    def hessian_at(self, x: np.ndarray) -> Iterator[Operator]:
        try:
            times = functools.partial(self.product, self.linearised(x))
        except Exception as error:
            raise InputError(
                f"JAX has no second derivative of this function, so it has no sharpness: "
                f"{blame(error)}"
            ) from error
        yield lambda vector: np.array(times(vector))
