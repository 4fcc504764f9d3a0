"""A loss too large to trace: a PyTorch model, a loss function and one batch."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dynsys.model.errors import InputError, blame


@dataclass(frozen=True, eq=False)
class Network:
    """A loss known through its gradient and its Hessian-vector products, on flat vectors."""

    name: str
    source: str = field(repr=False)
    start: np.ndarray = field(repr=False)
    value_and_gradient: Callable[[np.ndarray], tuple[float, np.ndarray]] = field(repr=False)
    hessian_at: Callable[[np.ndarray], Callable[[np.ndarray], np.ndarray]] = field(repr=False)
    kind: str = "loss"
    description: str = "A PyTorch model on one batch."


def torch_loss(module: Any, loss_function: Callable[..., Any], batch: Any) -> Network:
    """The loss `loss_function(module(inputs), targets)`, for `batch = (inputs, targets)`.

    x is the module's trainable parameters, flattened in order, in their own precision. The module
    is copied and put in evaluation mode, so that it stays as it is and the map has no randomness.
    """
    import torch

    if not isinstance(batch, tuple | list) or len(batch) != 2:
        raise InputError("the batch must be a pair, (inputs, targets)")
    inputs, targets = batch
    model = copy.deepcopy(module).eval()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    if not weights:
        raise InputError("the module has no trainable parameters")
    flat = torch.nn.utils.parameters_to_vector(weights).detach()
    if flat.dtype not in (torch.float32, torch.float64):
        raise InputError(f"the module's parameters are {flat.dtype}; call .float() on it first")
    torch.nn.utils.vector_to_parameters(flat, weights)  # now views of `flat`
    sizes = [weight.numel() for weight in weights]

    def differentiate(x: np.ndarray, twice: bool) -> tuple[Any, Any]:
        flat.copy_(torch.from_numpy(np.require(x, requirements="W")))
        with torch.enable_grad():
            value = loss_function(model(inputs), targets)
            return value, torch.autograd.grad(
                value, weights, create_graph=twice, materialize_grads=True
            )

    def join(parts: Any) -> np.ndarray:
        return torch.cat([part.detach().reshape(-1) for part in parts]).cpu().numpy()

    def value_and_gradient(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = differentiate(x, twice=False)
        return value.item(), join(gradient)

    def hessian_at(x: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        # Fused attention kernels have no second derivative.
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            gradient = differentiate(x, twice=True)[1]
        curved = [i for i, part in enumerate(gradient) if part.requires_grad]

        def times(vector: np.ndarray) -> np.ndarray:
            pieces = torch.from_numpy(vector).to(flat).split(sizes)
            return join(
                torch.autograd.grad(
                    [gradient[i] for i in curved],
                    weights,
                    [pieces[i].view_as(weights[i]) for i in curved],
                    retain_graph=True,
                    materialize_grads=True,
                )
            )

        return times if curved else np.zeros_like

    start = flat.cpu().numpy().copy()
    try:
        value_and_gradient(start)
    except Exception as error:
        raise InputError(f"the model cannot be run on the batch: {blame(error)}") from error
    return Network(type(module).__name__, repr(module), start, value_and_gradient, hessian_at)
