"""A run on a network: the same rule called on NumPy arrays, keeping no history of states."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from dynsys.engine.calling import call_rule, plain_parameters
from dynsys.engine.lanczos import Lanczos
from dynsys.engine.numbers import Wide
from dynsys.engine.progress import progress
from dynsys.engine.run import Run, require_memory
from dynsys.engine.sharpness import Sharpness, is_held_above_edge, shift_and_threshold
from dynsys.model.errors import InputError
from dynsys.model.network import Network
from dynsys.model.system import System

EVERY = 10


def simulate_network(system: System, steps: int, digits: int | None, every: int | None) -> Run:
    network = system.loss
    assert isinstance(network, Network)
    if digits is not None:
        raise InputError(
            "a PyTorch model runs in its own precision; for more, call .double() on it"
        )
    require_memory(100 * steps, f"{steps:,} steps", "use fewer steps")
    every, dtype = every or EVERY, network.start.dtype
    shift, threshold = shift_and_threshold(system)
    # Python's floats leave float32 arrays in float32, and NumPy's do not.
    parameters = {
        k: v.item() if isinstance(v, np.generic) else v for k, v in plain_parameters(system).items()
    }
    # A buffer's start is usually one rational, broadcast: convert it once.
    starts = (values if values.strides[0] else values[:1] for values in system.start.values())
    states = [np.full(system.dimension, values.astype(dtype)) for values in starts]
    loss, eigenvalues = np.full((steps + 1, 1), np.nan), np.full((steps + 1, 2), np.nan)
    held = np.zeros(steps + 1, bool)
    lanczos = Lanczos(system.dimension, dtype)
    marks: list[Any] = []

    def mark(p: Any) -> Any:
        marks.append(p)
        return p

    def gradient(x: np.ndarray, at_x: np.ndarray, point: np.ndarray) -> np.ndarray:
        return at_x.copy() if np.array_equal(point, x) else network.value_and_gradient(point)[1]

    loss[0], at_x = network.value_and_gradient(states[0])
    last, status = 0, "ok"
    # NumPy's threads would spin against PyTorch's.
    with (
        progress("steps", steps) as advance,
        threadpool_limits(1, "blas"),
        np.errstate(all="ignore"),
    ):
        for t in range(1, steps + 1):
            x = states[0].copy()
            marks.clear()
            following = call_rule(
                system.definition, functools.partial(gradient, x, at_x), states, t, parameters, mark
            )
            following = [np.array(values, dtype) for values in following]
            value, at_x = network.value_and_gradient(following[0])
            if not (np.isfinite(value) and all(np.isfinite(values).all() for values in following)):
                status = (
                    "undefined"
                    if np.isnan(following[0]).any() and loss[t - 1] <= loss[0]
                    else "diverged"
                )
                break
            states, loss[t], last = following, value, t
            if t % every == 0 or t == steps:
                root = np.asarray(marks[0] if marks else 1, dtype) ** -0.5
                eigenvalues[t] = lanczos(
                    _preconditioned(network.hessian_at(states[0]), shift, root)
                )
                held[t] = np.allclose(
                    x, states[0], rtol=4 * np.finfo(dtype).eps, atol=np.finfo(dtype).tiny
                )
            advance(1)

    columns = {"loss": Wide(loss, np.zeros_like(loss))}
    derived = {"sharpness": Sharpness(eigenvalues, threshold, every), "final states": states}
    run = Run(system, steps, last, status, dtype.name, columns, derived=derived)
    if is_held_above_edge(run, held):
        return replace(run, status="stalled", held_from=int(held.argmax()))
    return run


def _preconditioned(times: Callable, shift: float, root: np.ndarray) -> Callable:
    def apply(vector: np.ndarray) -> np.ndarray:
        scaled = root * vector
        return root * (times(scaled) + shift * scaled if shift else times(scaled))

    return apply
