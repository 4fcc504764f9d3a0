"""A PyTorch model, a loss function and one batch, as a loss."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from dynsys.model.errors import InputError, blame
from dynsys.model.network import Evaluation, Network
from dynsys.model.values import whole

if TYPE_CHECKING:
    import torch

_one_run_at_a_time = threading.Lock()  # a run borrows the module, and PyTorch's generator


def torch_loss(
    module: "torch.nn.Module",
    loss_function: Callable[..., "torch.Tensor"],
    batch: Sequence[Any],
    *,
    seed: int = 0,
) -> Network:
    """A PyTorch model on one batch, as the loss `loss_function(module(inputs), targets)`.

    x is the module's trainable parameters, flattened in order, in their own precision. A run is
    the training loop that would follow `torch.manual_seed(seed)`, from the weights, buffers and
    mode that the module has now. The module is left as it was.

    Args:
        module: A `torch.nn.Module` in float32 or float64.
        loss_function: Takes the module's output and the targets, and returns a scalar.
        batch: The pair (inputs, targets).
        seed: The seed of PyTorch's generator in each run, as for dropout.

    Examples:
        >>> import torch
        >>> batch = (torch.ones(1, 1), torch.zeros(1, 1))
        >>> loss = dynsys.torch_loss(torch.nn.Linear(1, 1), torch.nn.MSELoss(), batch)
        >>> run = dynsys.trajectory(dynsys.system("gd", loss=loss, eta=0.1), steps=10)
        >>> round(run.sharpness[-1].item(), 3)
        4.0
    """
    import torch

    if not isinstance(batch, tuple | list) or len(batch) != 2:
        raise InputError("the batch must be a pair, (inputs, targets)")
    seed = whole(seed, "seed", 0, 2**63)
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    if any(map(torch.nn.parameter.is_lazy, weights)):
        raise InputError("the module has lazy parameters; run it on the batch once first")
    if not weights:
        raise InputError("the module has no trainable parameters")
    if (kinds := {weight.dtype for weight in weights}) not in ({torch.float32}, {torch.float64}):
        raise InputError(
            f"the module's parameters are {', '.join(sorted(map(str, kinds)))}; "
            "call .float() on it first"
        )
    snapshot = _Snapshot(module)

    @contextmanager
    def training() -> Iterator[_Training]:
        with _one_run_at_a_time, _forked_generators(weights), ExitStack() as stack:
            if "torch._dynamo" in sys.modules:  # compiled code has no second derivative
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.callback(_Snapshot(module, copies=False).restore)
            snapshot.restore()
            torch.manual_seed(seed)
            yield _Training(module, weights, lambda: loss_function(module(batch[0]), batch[1]))

    network = Network(type(module).__name__, repr(module), _joined(weights), training)
    with training() as trial:
        trial.evaluate(network.start)
        if not np.array_equal(_joined(weights), network.start, equal_nan=True):
            raise InputError(
                "the module's forward pass changes its own weights, as `max_norm` does, so "
                "training it is not the optimizer's map alone"
            )
    return network


class _Snapshot:
    """All that a forward pass or a step can change in a module.

    The parameters stay the same objects, since a loss function may refer to them. Only their
    data is exchanged.
    """

    def __init__(self, module: Any, copies: bool = True) -> None:
        self.copies = copies
        self.attributes = [
            (part, dict(vars(part)), dict(part._buffers)) for part in module.modules()
        ]
        self.tensors = [
            (tensor, tensor.data.clone() if copies else tensor.data, tensor.requires_grad)
            for tensor in (*module.parameters(), *module.buffers())
        ]

    def restore(self) -> None:
        for part, attributes, buffers in self.attributes:
            for holder, contents in ((vars(part), attributes), (attributes["_buffers"], buffers)):
                holder.clear()
                holder.update(contents)
        for tensor, data, requires_grad in self.tensors:
            tensor.data = data.clone() if self.copies else data
            if tensor.is_leaf:
                tensor.requires_grad_(requires_grad)


class _Training:
    """A borrowed module. Each evaluation is one forward pass of the training loop."""

    def __init__(self, module: Any, weights: list[Any], forward: Callable[[], Any]) -> None:
        self.module = module
        self.weights = weights
        self.forward = forward
        self.sizes = [weight.numel() for weight in weights]
        self.is_symmetric = False

    def evaluate(self, x: np.ndarray) -> Evaluation:
        try:
            value, parts = self._differentiate(x, twice=False)
        except Exception as error:
            raise InputError(f"the model cannot be run on the batch: {blame(error)}") from error
        unused = [part is None for part in parts]
        mask = np.repeat(unused, self.sizes) if any(unused) else None
        return Evaluation(value.item(), self._flat(parts), mask)

    @contextmanager
    def hessian_at(self, x: np.ndarray) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
        """Products with the Hessian of the next evaluation, which this leaves as it would be."""
        import torch

        before = _Snapshot(self.module)
        # Fused attention kernels have no second derivative.
        attention = torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)
        try:
            with _forked_generators(self.weights), attention:
                times = self._products(self._differentiate(x, twice=True)[1])
                self._require_symmetry(times, x)
                yield times
        except RuntimeError as error:
            raise InputError(
                f"PyTorch has no second derivative of this model, so it has no sharpness: "
                f"{blame(error)}"
            ) from error
        before.restore()

    def _differentiate(self, x: np.ndarray, twice: bool) -> tuple[Any, Any]:
        import torch

        for weight, piece in zip(self.weights, self._pieces(x)):
            weight.data.copy_(piece)
        with torch.enable_grad():
            value = self.forward()
            return value, torch.autograd.grad(
                value, self.weights, create_graph=twice, allow_unused=True
            )

    def _products(self, gradient: Any) -> Callable[[np.ndarray], np.ndarray]:
        import torch

        curved = [k for k, part in enumerate(gradient) if part is not None and part.requires_grad]

        def times(vector: np.ndarray) -> np.ndarray:
            pieces = self._pieces(vector)
            outputs = [gradient[k] for k in curved]
            seeds = [pieces[k] for k in curved]
            return self._flat(
                torch.autograd.grad(
                    outputs, self.weights, seeds, retain_graph=True, allow_unused=True
                )
            )

        return times if curved else np.zeros_like

    def _require_symmetry(self, times: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> None:
        """Some fused layers have a second derivative that is wrong, which shows as asymmetry."""
        if self.is_symmetric:
            return
        u, v = np.random.default_rng(0).standard_normal((2, len(x)), x.dtype)
        of_u = times(u).astype(float)
        of_v = times(v).astype(float)
        rounding = 1000 * np.finfo(x.dtype).eps * (np.linalg.norm(of_u) + np.linalg.norm(of_v))
        if abs(v @ of_u - u @ of_v) > rounding:
            raise InputError(
                "PyTorch's Hessian of this model is not symmetric, so its sharpness would be "
                "wrong; write out any fused layer, such as weight_norm, in plain operations"
            )
        self.is_symmetric = True

    def _pieces(self, vector: np.ndarray) -> list[Any]:
        import torch

        flat = torch.from_numpy(np.require(vector, requirements="W")).to(self.weights[0])
        return [piece.view(w.shape) for piece, w in zip(flat.split(self.sizes), self.weights)]

    def _flat(self, parts: Any) -> np.ndarray:
        return _joined(
            w.new_zeros(w.shape) if p is None else p for p, w in zip(parts, self.weights)
        )


def _joined(tensors: Any) -> np.ndarray:
    import torch

    return torch.cat([tensor.detach().to_dense().reshape(-1) for tensor in tensors]).cpu().numpy()


def _forked_generators(weights: list[Any]) -> Any:
    import torch

    device = weights[0].device
    if device.type == "cpu":
        return torch.random.fork_rng([])
    return torch.random.fork_rng([device], device_type=device.type)
