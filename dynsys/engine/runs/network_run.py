"""A run on a network: the same rule called on NumPy arrays, keeping no history of states."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from dynsys.engine.arithmetic.wide_arrays import Wide
from dynsys.engine.frozen.edge import side_of_edge
from dynsys.engine.frozen.sharpness import Scaling, Spectrum
from dynsys.engine.frozen.stand_in import Calls, NetworkMaps
from dynsys.engine.kernels.normals import gradient_noise
from dynsys.engine.resources import require_memory
from dynsys.engine.runs.lanczos import Lanczos, Space
from dynsys.engine.runs.run import Run, Sharpness, Trust
from dynsys.engine.tracing.calling import call_rule, plain_parameters
from dynsys.model.network import Evaluation, Network, Training
from dynsys.model.system import System
from dynsys.progress import progress

EVERY = 10


@dataclass(frozen=True, kw_only=True)
class NetworkRun(Run):
    """A run that keeps only its last state, and that measured its sharpness as it went.

    Attributes:
        final: Each state's coordinates in turn, after the last step.
    """

    final: np.ndarray
    _measured: Sharpness
    _maps: NetworkMaps

    @property
    def arithmetic(self) -> str:
        return self.final.dtype.name

    @property
    def sharpness(self) -> Sharpness:
        return self._measured

    @property
    def why_no_w(self) -> str:
        return super().why_no_w or self._maps.reason

    def _for_frozen_map(self, rows: np.ndarray) -> np.ndarray:
        has_w = ~np.isnan(self._measured.w[rows, None])
        return np.where(has_w, self._maps.scale * self._measured.eigenvalues[rows], np.nan)


@dataclass
class _Step:
    """One call of the rule, with what it asked for on the way."""

    training: Training
    x: np.ndarray
    at_x: Evaluation
    noise: np.ndarray | None  # what each of its gradients gains
    calls: Calls = field(default_factory=lambda: Calls([], [], []))
    latest: tuple[np.ndarray, Evaluation] | None = None  # at a point other than x

    def gradient(self, point: np.ndarray) -> np.ndarray:
        gradient = self._at(point).gradient
        gradient = gradient if self.noise is None else gradient + self.noise
        self.calls.gradients.append(gradient.reshape(np.shape(point)))
        return self.calls.gradients[-1].copy()

    def value(self, point: np.ndarray) -> np.floating:
        self.calls.values.append(self.x.dtype.type(self._at(point).value))
        return self.calls.values[-1]

    def _at(self, point: np.ndarray) -> Evaluation:
        """The value and the gradient at one point come from one pass, as with dropout they must."""
        flat = np.ravel(point).astype(self.x.dtype, copy=False)
        if np.array_equal(flat, self.x):
            return self.at_x
        if self.latest is None or not np.array_equal(flat, self.latest[0]):
            self.latest = flat.copy(), self.training.evaluate(flat)
        return self.latest[1]

    def mark(self, p: Any) -> Any:
        self.calls.marks.append(np.copy(p))
        return p


def simulate_network(system: System, steps: int, every: int | None) -> NetworkRun:
    network = system.loss
    assert isinstance(network, Network)
    require_memory(100 * steps, f"{steps:,} steps", "use fewer steps")
    every = every or EVERY
    dtype = network.start.dtype
    parameters = plain_parameters(system)
    # A buffer's start is usually one rational, broadcast: convert it once.
    starts = (values if values.strides[0] else values[:1] for values in system.start.values())
    shapes = list(system.shapes.values())
    states = [np.full(n, values.astype(dtype)) for n, values in zip(system.sizes, starts)]
    loss = np.full(steps + 1, np.nan)
    eigenvalues = np.full((steps + 1, 2), np.nan)
    w = np.full(steps + 1, np.nan)
    held = np.zeros(steps + 1, bool)
    lanczos = Lanczos(Space(system.dimension, dtype))
    maps = NetworkMaps(system, steps)
    last = 0
    status = "ok"
    skipped: Any = 0
    # NumPy's threads would spin against PyTorch's.
    with (
        network.training() as training,
        progress("steps", steps) as advance,
        threadpool_limits(1, "blas"),
        np.errstate(all="ignore"),
    ):
        at_x = training.evaluate(states[0])
        loss[0] = at_x.value
        for row in range(1, steps + 1):
            t = system.t + row
            step = _Step(training, states[0], at_x, _noise_at(system, t, dtype))
            own = [values.reshape(shape).copy()[()] for values, shape in zip(states, shapes)]
            # torch.optim skips a parameter that has no gradient, and does not count that step.
            is_behind = np.any(skipped * (1 if at_x.unused is None else ~at_x.unused))
            own_t = t - skipped if is_behind and all(shapes) else t
            following = call_rule(
                system.definition, step.gradient, own, own_t, parameters, step.mark, step.value
            )
            if at_x.unused is not None:
                skipped = skipped + at_x.unused
                following = [
                    np.where(at_x.unused, old, new) if shape else new
                    for old, new, shape in zip(states, following, shapes)
                ]
            following = [np.asarray(values, dtype) for values in following]
            is_finite = all(np.isfinite(values).all() for values in following)
            if is_finite and (row % every == 0 or row == steps):
                p, has_w = maps.held(t, states, step.calls)
                scaling = maps.at(t).scaling(p)
                eigenvalues[row] = _extremes(step, following[0], scaling, lanczos)
                if has_w:
                    w[row] = scaling.w(eigenvalues[row, 1])[0]
                rounding = np.finfo(dtype)
                held[row] = np.allclose(
                    step.x, following[0], rtol=4 * rounding.eps, atol=rounding.tiny
                )
            if is_finite:
                at_x = training.evaluate(following[0])
            if not (is_finite and np.isfinite(at_x.value)):
                is_undefined = np.isnan(following[0]).any() and loss[row - 1] <= loss[0]
                status = "undefined" if is_undefined else "diverged"
                eigenvalues[row] = w[row] = np.nan
                break
            states = following
            loss[row] = at_x.value
            last = row
            advance(1)

    run = NetworkRun(
        system=system,
        steps=steps,
        last=last,
        status=status,
        loss=Wide(loss, np.zeros_like(loss)),
        final=np.concatenate(states),
        _measured=Sharpness(
            eigenvalues[:, -1], w, lambda: Spectrum(eigenvalues, None), every, is_whole=False
        ),
        _maps=maps,
    )
    if (held & (side_of_edge(w) > 0)).any():
        return replace(run, status="stalled", trust=Trust(int(held.argmax())))
    return run


def _noise_at(system: System, t: int, dtype: np.dtype) -> np.ndarray | None:
    size, seed, *_ = system.noise
    return (float(size) * gradient_noise(seed, t, system.dimension)).astype(dtype) if size else None


def _extremes(
    step: _Step, x: np.ndarray, scaling: Scaling, lanczos: Lanczos
) -> tuple[float, float]:
    """Of the preconditioned Hessian, on the parameters that are trained."""
    if step.at_x.unused is not None:
        scaling = replace(scaling, divisors=np.where(step.at_x.unused, np.inf, scaling.divisors))
    with step.training.hessian_at(x) as times:
        found = lanczos(scaling.of_operator(times, x.dtype))
    return found.lowest, found.top[0]
