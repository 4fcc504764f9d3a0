"""Taking one reading of a model and its optimizer."""

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch

from dynsys.bridges.importing.torch_instances import unwrapped
from dynsys.bridges.torch_borrowing import require_plain_weights
from dynsys.bridges.torch_hessians import Hessian, Weights
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.runs.lanczos import Eigen, Lanczos
from dynsys.model.errors import DynsysError, InputError, NotApplicable, blame
from dynsys.monitor.frozen_step import Factor, FrozenStep
from dynsys.monitor.groups import ABRUPT, Groups
from dynsys.monitor.objective import Objective
from dynsys.monitor.readings import FAILED, UNCONVERGED, Reading
from dynsys.monitor.steps import next_point

COARSEST = 0.1  # the relative error of a product, beyond which no reading is given
WHOLLY = 0.4  # the mean share by which p's entries move in a step, from which there is no w
MOST_REFINEMENTS = 4
STILL = 0.05  # the share by which a p that has no memory may move, along the top eigenvector


class Earlier(NamedTuple):
    """What is kept from the step before a reading."""

    x: torch.Tensor
    p: torch.Tensor | None


class Meter:
    """It keeps the leading eigenvectors between readings, and nothing else of their size."""

    def __init__(
        self,
        model: Any,
        optimizer: Any,
        loss: Callable[..., Any],
        batches: Any,
        top: int,
        threshold: Any,
    ) -> None:
        if not isinstance(model, torch.nn.Module):
            raise InputError(
                f"the model must be a torch.nn.Module, not {type(model).__name__}; for JAX, see "
                "dynsys.jax_loss"
            )
        self.model = model
        self.optimizers = _optimizers(optimizer)
        self.groups = Groups(self.optimizers, threshold)
        self.objective = Objective(model, loss, batches, self.groups.sign)
        self.top = top
        self.rounding: float | None = None  # of a product with the Hessian
        self.earlier: Earlier | None = None
        self.names: tuple[str, ...] = ()
        self._find_weights()
        self.objective.require_to_reach(self.weights.tensors)

    def _hessian(self) -> Hessian:
        return Hessian(self.objective.module, self.weights, self.objective.losses)

    def _find_weights(self) -> None:
        """Those that are trained now, which changes when layers are frozen or thawed."""
        trained = {
            weight: f"group {number}, tensor {index}"
            for optimizer in self.optimizers
            for number, group in enumerate(optimizer.param_groups)
            for index, weight in enumerate(group["params"])
            if weight.requires_grad
        }
        require_plain_weights(list(trained))
        named = {
            weight: name for name, weight in self.model.named_parameters() if weight in trained
        }
        if not named:
            raise InputError("the optimizer holds none of this model's trainable parameters")
        named |= {weight: name for weight, name in trained.items() if weight not in named}
        names = tuple(name.replace("_orig_mod.", "") for name in named.values())
        layout = [(id(weight), weight.shape, weight.dtype, weight.device) for weight in named]
        if names != self.names or layout != self.layout:
            self.names = names
            self.layout: list[tuple] = layout
            self.weights = Weights(list(named))
            self.preconditioned = Lanczos(self.weights, self.top)
            self.plain = Lanczos(self.weights, self.top)
            self.earlier = None

    @property
    def embeddings(self) -> list[str]:
        """The names of the weights of which a batch reaches only some rows."""
        kinds = (torch.nn.Embedding, torch.nn.EmbeddingBag)
        tables = {part.weight for part in self.model.modules() if isinstance(part, kinds)}
        return [name for name, weight in zip(self.names, self.weights.tensors) if weight in tables]

    def steps_taken(self) -> int:
        """By the optimizer's own count, as after loading a checkpoint; 0 if it keeps none."""
        with suppress(DynsysError):
            return max(member.t or 0 for member in self.groups.members().values())
        counts = [s.get("step", 0) for each in self.optimizers for s in each.state.values()]
        return int(max(counts, default=0))

    def prepare(self) -> None:
        """Called one step before a reading. A fault here shows in the reading itself."""
        self.earlier = None
        with suppress(Exception):
            self._find_weights()
            with torch.inference_mode(False):
                self.earlier = Earlier(self.weights.joined(self.weights.tensors), None)
                p = FrozenStep(self.weights, self.groups.members()).p(self._gradient)
            self.earlier = self.earlier._replace(p=p)

    def _gradient(self) -> torch.Tensor:
        with self.objective.borrowed(self.weights.tensors):
            return self._hessian().gradient()

    def read(self) -> Reading:
        reading = Reading()
        try:
            self._find_weights()
            reading.names = self.names
            reading.shares = np.full(len(self.names), np.nan)
            with self.objective.borrowed(self.weights.tensors):
                self._fill(reading)
        except Exception as error:
            reading.status = FAILED
            reading.reason = blame(error)
        finally:
            self.earlier = None
        return reading

    def _fill(self, reading: Reading) -> None:
        hessian = self._hessian()
        survey = hessian.survey()
        reading.values |= {
            "loss": self.objective.sign * survey.loss,
            "batch_sharpness": survey.batch_sharpness,
        }
        if not np.isfinite(survey.loss):
            raise InputError(f"the loss is {survey.loss}")
        if self.rounding is None:
            self.rounding = hessian.rounding()
        if self.rounding > COARSEST:
            raise InputError(
                "the products with its Hessian are not linear, as when a hook clips a gradient"
            )
        try:
            is_plain = self._read_w(reading, hessian, survey.is_reached)
        except NotApplicable as error:
            reading.reason = str(error)
            is_plain = False
        if not is_plain:
            found = self._solved(self.plain, hessian.times, reading, "hessian_sharpness")
            if reading.reason:
                reading.shares = self._shares(found)
        if reading.reason:
            reading.values["step_ratio"] = self._step_ratio(hessian)

    def _read_w(self, reading: Reading, hessian: Hessian, is_reached: list[bool]) -> bool:
        """Gives whether the preconditioned Hessian is the plain one, which is then read too."""
        freeze = functools.partial(FrozenStep, self.weights, self.groups.members(), is_reached)
        frozen = freeze()
        scaling = frozen.scaling(hessian.gradient, self.earlier and self.earlier.p)
        reading.values["p_change"] = scaling.mean_change
        if frozen.is_abrupt and not frozen.is_stored:
            raise NotApplicable(ABRUPT)
        if scaling.mean_change >= WHOLLY:
            raise NotApplicable(
                f"its preconditioner moved by {scaling.mean_change:.0%} in one step"
            )
        # Where p has no memory, only the eigenvector can tell whether it kept still enough.
        self.earlier = self.earlier if frozen.is_abrupt else None
        found = self._solved(self.preconditioned, scaling.of(hessian.times), reading, "sharpness")
        reading.values["p_change"] = change = scaling.change_along(found.vector)
        if frozen.is_abrupt and not change < STILL:
            raise NotApplicable(ABRUPT)
        w = EDGE * found.top[0] * frozen.inverse
        reading.values |= {
            "w": float(w),
            "decay_share": scaling.shift_along(found.vector) / (float(found.top[0]) or np.inf),
            "threshold": 1 / frozen.inverse if frozen.inverse else np.inf,
        }
        reading.shares = self._shares(found)
        if (shift := scaling.only_shift) is not None:
            reading.spectra["hessian_sharpness"] = found.top - shift
            reading.values["hessian_sharpness"] = float(found.top[0] - shift)
        del found, scaling  # before another search makes its own
        factor = frozen.factor_to_edge(w, reading.shares)
        reading.values["lr_factor"] = self._refined(factor, reading, hessian, freeze)
        return shift is not None

    def _refined(
        self,
        factor: Factor,
        reading: Reading,
        hessian: Hessian,
        freeze: Callable[[float], FrozenStep],
    ) -> float:
        """By reading w again at the learning rates that it suggests, while that is in doubt."""
        total = factor.value
        for _ in range(MOST_REFINEMENTS):
            if factor.is_final:
                break
            frozen = freeze(total)
            found = Lanczos(self.weights)(frozen.scaling(hessian.gradient, None).of(hessian.times))
            reading.products += found.products
            factor = frozen.factor_to_edge(
                EDGE * found.top[0] * frozen.inverse, self._shares(found)
            )
            total *= factor.value
            del found
        return total if factor.is_final else np.nan

    def _solved(self, solve: Lanczos, times: Callable, reading: Reading, name: str) -> Eigen:
        found = solve(times)
        reading.products += found.products
        reading.spectra[name] = found.top
        reading.values[name] = float(found.top[0])
        if found.vector is None:
            reading.status = UNCONVERGED
        return found

    def _shares(self, found: Eigen) -> np.ndarray:
        if found.vector is None:
            return np.full(len(self.names), np.nan)
        squares = self.weights.to_numpy(
            [p.square().sum() for p in self.weights.split(found.vector)]
        )
        return squares / squares.sum()

    def _step_ratio(self, hessian: Hessian) -> float:
        """With g and H where the step began. That is the last step, or else the next."""
        space = self.weights
        x = space.joined(space.tensors)
        if self.earlier is None:
            following = next_point(self.objective, self.optimizers, space)
            if following is None:
                return np.nan
            step = following.sub_(x)
        else:
            step = x.sub_(self.earlier.x)
            hessian.forget()
            for weight, piece in zip(space.tensors, space.split(self.earlier.x)):
                weight.data.copy_(piece)
        if not (size := step.abs().max().item()):
            return np.nan
        step /= size
        (slope,) = space.dots(step[None], hessian.gradient())
        (curvature,) = space.dots(step[None], hessian.times(step))
        return float(size * curvature / -slope) if slope else np.nan


def _optimizers(given: Any) -> Sequence[Any]:
    found = list(map(unwrapped, given if isinstance(given, list | tuple) else [given]))
    for each in found:
        if not isinstance(getattr(each, "param_groups", None), list):
            shown = "a class" if isinstance(each, type) else type(each).__name__
            raise InputError(f"the optimizer must be the one that trains the model, not {shown}")
    return found
