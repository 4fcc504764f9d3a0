"""Products with the Hessian of a PyTorch loss, on flat vectors that stay on the model's device."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from dynsys.bridges.torch_borrowing import Generators, Snapshot
from dynsys.engine.runs.lanczos import Space
from dynsys.model.errors import InputError, blame

Loss = Callable[[], torch.Tensor]  # on one batch, at the present weights
Parts = Sequence[torch.Tensor | None]  # one for each weight; None stands for zeros


class Weights(Space):
    """Some parameters as one vector, in float32 at least."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self.tensors = list(tensors)
        self.sizes = [tensor.numel() for tensor in tensors]
        is_double = any(tensor.dtype == torch.float64 for tensor in tensors)
        super().__init__(sum(self.sizes), torch.float64 if is_double else torch.float32)
        self.device = tensors[0].device
        self.generator = torch.Generator(self.device).manual_seed(0)

    def empty(self, count: int) -> torch.Tensor:
        return torch.empty(count, self.size, dtype=self.dtype, device=self.device)

    def fill_with_noise(self, vector: torch.Tensor) -> None:
        vector.uniform_(-(3**0.5), 3**0.5, generator=self.generator)

    def from_numpy(self, small: np.ndarray) -> torch.Tensor:
        return torch.tensor(small.copy(), dtype=self.dtype, device=self.device)

    def to_numpy(self, small: list[torch.Tensor]) -> np.ndarray:
        return torch.stack(small).cpu().numpy().astype(float)

    def compact(self, vector: torch.Tensor) -> torch.Tensor:
        return vector.bfloat16()

    def multiply(self, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        # With `out`, a caller's autocast does not lower the precision.
        return torch.matmul(left, right, out=left.new_empty(0))

    def subtract(self, vector: torch.Tensor, weights: np.ndarray, rows: torch.Tensor) -> None:
        vector.addmv_(rows.T, self.from_numpy(weights), alpha=-1)

    def divide(self, vector: torch.Tensor, divisor: float, out: torch.Tensor) -> None:
        torch.div(vector, divisor, out=out)

    def split(self, vector: torch.Tensor) -> list[torch.Tensor]:
        """Views in the shapes of the weights."""
        return [piece.view(w.shape) for piece, w in zip(vector.split(self.sizes), self.tensors)]

    def joined(self, parts: Parts, total: torch.Tensor | None = None) -> torch.Tensor:
        """As one vector, which is added to `total` if that is given."""
        vector = self.empty(1)[0] if total is None else total
        for piece, part in zip(self.split(vector), parts):
            dense = 0 if part is None else part.detach().to_dense().to(self.device)
            if total is None:
                piece[...] = dense
            else:
                piece += dense
        return vector


class _Graph(NamedTuple):
    value: torch.Tensor
    gradient: Parts  # which can be differentiated again


class Survey(NamedTuple):
    loss: float
    batch_sharpness: float  # the mean of gᵀHg/|g|², with each batch's own g and H
    is_reached: list[bool]  # for each weight, whether some batch depends on it


class Hessian:
    """Of the mean of some losses, in a borrowed module. Every pass draws the same dropout.

    Only one loss's graph is alive at a time. A pass begins with the one that the last pass ended
    on, so a single loss needs only one graph for all its products.
    """

    def __init__(self, module: torch.nn.Module, weights: Weights, losses: Sequence[Loss]) -> None:
        self.weights = weights
        self.losses = losses
        self.buffers = Snapshot(module)
        self.generators = Generators(weights.tensors, module.modules())
        self.has_rnn = any(isinstance(part, torch.nn.RNNBase) for part in module.modules())
        self.kept: _Graph | None = None
        self.place = 0  # of the loss whose graph is kept

    def forget(self) -> None:
        """Call this after moving the weights."""
        self.kept = None

    def times(self, vector: torch.Tensor) -> torch.Tensor:
        total = None
        for graph in self._graphs():
            total = self.weights.joined(self._product(graph, vector), total)
            del graph  # before the next one is made
        assert total is not None
        return total if len(self.losses) == 1 else total.div_(len(self.losses))

    def gradient(self) -> torch.Tensor:
        total = None
        for graph in self._graphs():
            total = self.weights.joined(graph.gradient, total)
            del graph
        assert total is not None
        return total.div_(len(self.losses))

    def survey(self) -> Survey:
        space = self.weights
        values = []
        quotients = []
        is_reached = np.zeros(len(space.tensors), bool)
        for graph in self._graphs():
            values.append(graph.value.item())
            is_reached |= [part is not None for part in graph.gradient]
            g = space.joined(graph.gradient)
            if 0 < (largest := g.abs().max().item()) < np.inf:
                g /= largest
                (curvature,) = space.dots(g[None], space.joined(self._product(graph, g)))
                quotients.append(curvature / space.length(g) ** 2)
            del graph, g
        sharpness = float(np.mean(quotients)) if quotients else np.nan
        return Survey(float(np.mean(values)), sharpness, is_reached.tolist())

    def rounding(self) -> float:
        """The relative error of a product. A Hessian that is less symmetric than that is refused.

        Some fused layers have a second derivative that is wrong, and it shows in this way.
        """
        space = self.weights
        u, v = pair = space.empty(2)
        space.fill_with_noise(pair)
        of_v = self.times(v)
        (forward,) = space.dots(u[None], of_v)
        size = space.length(of_v)
        of_v -= self.times(1.37 * v) / 1.37
        noise = space.length(of_v)
        del of_v
        of_u = self.times(u)
        (backward,) = space.dots(v[None], of_u)
        size += space.length(of_u)
        if abs(forward - backward) > 20 * noise + 1000 * torch.finfo(space.dtype).eps * size:
            raise InputError(
                "PyTorch's Hessian of this model is not symmetric, so its sharpness would be "
                "wrong; write out any fused layer, such as weight_norm, in plain operations"
            )
        return 2 * noise / size if size else 0.0

    def _graphs(self) -> Iterator[_Graph]:
        first = 0 if self.kept is None else self.place
        for place in (*range(first, len(self.losses)), *range(first)):
            if self.kept is None or place != self.place:
                self.forget()
                if place == 0:
                    self.generators.restore()
                self.buffers.restore(copies=True)
                self.kept = self._graph(self.losses[place])
                self.place = place
            yield self.kept

    @contextmanager
    def _plain_kernels(self) -> Iterator[None]:
        """Fused attention and cuDNN's recurrent layers have no second derivative.

        Checkpointing runs the forward pass again inside each backward one.
        """
        with ExitStack() as stack:
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
            if self.has_rnn:
                stack.enter_context(torch.backends.cudnn.flags(enabled=False))
            yield

    def _graph(self, loss: Loss) -> _Graph:
        with self._plain_kernels(), _differentiating():
            value = scalar_loss(loss)
            tensors = self.weights.tensors
            gradient = torch.autograd.grad(value, tensors, create_graph=True, allow_unused=True)
        return _Graph(value.detach(), gradient)

    def _product(self, graph: _Graph, vector: torch.Tensor) -> Parts:
        pairs = [
            (part.to_dense(), piece.to(part.device, part.dtype))
            for part, piece in zip(graph.gradient, self.weights.split(vector))
            if part is not None and part.requires_grad
        ]
        if not pairs:
            return [None] * len(graph.gradient)
        outputs, seeds = zip(*pairs)
        with self._plain_kernels(), _differentiating():
            return torch.autograd.grad(
                outputs, self.weights.tensors, seeds, retain_graph=True, allow_unused=True
            )


def scalar_loss(loss: Loss) -> torch.Tensor:
    try:
        value = loss()
    except Exception as error:
        raise InputError(f"the model cannot be run on the batch: {blame(error)}") from error
    if not torch.is_tensor(value) or value.numel() != 1:
        found = (
            f"shape {tuple(value.shape)}"
            if torch.is_tensor(value)
            else f"type {type(value).__name__}"
        )
        raise InputError(f"the loss must be a tensor with one number, and is of {found}")
    if not value.requires_grad:
        raise InputError("the loss has no gradient; do not detach it, or compute it in no_grad")
    return value


@contextmanager
def _differentiating() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise InputError(
            "PyTorch has no second derivative of this model, so it has no sharpness: "
            f"{blame(error)}"
        ) from error
