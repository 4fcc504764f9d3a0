"""A PyTorch model as a `Network`: a loss on flat NumPy vectors."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from dynsys.bridges.torch_borrowing import (
    Snapshot,
    borrowed,
    participants,
    require_plain_weights,
    without_gradient_hooks,
)
from dynsys.bridges.torch_hessians import Hessian, Loss, Weights, scalar_loss
from dynsys.model.errors import InputError, blame
from dynsys.model.network import Evaluation, Network, Operator

_one_run_at_a_time = threading.Lock()  # a run borrows the module, and PyTorch's generator


def network_of(module: torch.nn.Module, loss: Loss, seed: int) -> Network:
    tensors = [weight for weight in module.parameters() if weight.requires_grad]
    require_plain_weights(tensors)
    if (kinds := {weight.dtype for weight in tensors}) not in ({torch.float32}, {torch.float64}):
        raise InputError(
            f"the module's parameters are {', '.join(sorted(map(str, kinds)))}; "
            "call .float() on it first"
        )
    whole = participants(module, loss)
    snapshot = Snapshot(whole, module.parameters(), copies=True)
    weights = Weights(tensors)

    @contextmanager
    def training() -> Iterator[_Training]:
        with _one_run_at_a_time, borrowed(whole, list(module.parameters()), seed):
            snapshot.restore(copies=True)
            yield _Training(whole, weights, loss)

    start = weights.joined(tensors).cpu().numpy()
    with training() as trial:
        if np.all(trial.evaluate(start).unused):
            raise InputError("the loss does not depend on this module's parameters")
        if not np.array_equal(weights.joined(tensors).cpu().numpy(), start, equal_nan=True):
            raise InputError(
                "the module's forward pass changes its own weights, as `max_norm` does, so "
                "training it is not the optimizer's map alone"
            )
    return Network(type(module).__name__, repr(module), start, training)


class _Training:
    """A borrowed module. Each evaluation is one forward pass of the training loop."""

    def __init__(self, module: torch.nn.Module, weights: Weights, loss: Loss) -> None:
        self.module = module
        self.weights = weights
        self.loss = loss
        self.is_symmetric = False

    def evaluate(self, x: np.ndarray) -> Evaluation:
        self._move_to(x)
        value = scalar_loss(self.loss)
        try:
            parts = torch.autograd.grad(value, self.weights.tensors, allow_unused=True)
        except RuntimeError as error:
            raise InputError(f"the model has no gradient: {blame(error)}") from error
        unused = [part is None for part in parts]
        mask = np.repeat(unused, self.weights.sizes) if any(unused) else None
        return Evaluation(value.item(), self.weights.joined(parts).cpu().numpy(), mask)

    @contextmanager
    def hessian_at(self, x: np.ndarray) -> Iterator[Operator]:
        """Products with the Hessian of the next evaluation, which this leaves as it would be."""
        self._move_to(x)
        tensors = self.weights.tensors
        with borrowed(self.module, tensors), without_gradient_hooks(tensors):
            hessian = Hessian(self.module, self.weights, [self.loss])
            if not self.is_symmetric:
                hessian.rounding()
                self.is_symmetric = True
            yield lambda vector: hessian.times(self._on_device(vector)).cpu().numpy()

    def _move_to(self, x: np.ndarray) -> None:
        for weight, piece in zip(self.weights.tensors, self.weights.split(self._on_device(x))):
            weight.data.copy_(piece)

    def _on_device(self, vector: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.require(vector, requirements="W")).to(self.weights.device)
