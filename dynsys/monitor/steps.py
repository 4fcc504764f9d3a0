"""The step that an optimizer would take next, found on a copy of it."""

import copy
from collections.abc import Sequence
from typing import Any

import torch

from dynsys.bridges.importing.torch_steps import take_step
from dynsys.bridges.torch_borrowing import borrowed
from dynsys.bridges.torch_hessians import Hessian, Weights
from dynsys.monitor.objective import Objective


def next_point(
    objective: Objective, optimizers: Sequence[Any], weights: Weights
) -> torch.Tensor | None:
    """On the mean over the batches; None if the optimizer cannot be copied or stepped."""
    try:
        own, copies = copy.deepcopy((weights.tensors, list(map(_whole, optimizers))))

        def closure() -> torch.Tensor:
            with borrowed(objective.module, weights.tensors):
                for weight, moved in zip(weights.tensors, own):
                    weight.data.copy_(moved.data)
                hessian = Hessian(objective.module, weights, objective.losses)
                for moved, piece in zip(own, weights.split(hessian.gradient())):
                    moved.grad = objective.sign * piece.to(moved)
                return torch.tensor(objective.sign * hessian.survey().loss)

        twins = [_rebuilt(type(each), held) for each, held in zip(optimizers, copies)]
        if len(twins) == 1:
            take_step(twins[0], closure)
        else:
            closure()
            for twin in twins:
                twin.step()
    except Exception:
        return None
    return weights.joined(own)


def _whole(optimizer: Any) -> dict[str, Any]:
    """Its own way of being copied drops attributes. A scheduler's `step` is the original's."""
    return {k: {} if k.endswith("_hooks") else v for k, v in vars(optimizer).items() if k != "step"}


def _rebuilt(kind: type, attributes: dict[str, Any]) -> Any:
    made: Any = object.__new__(kind)
    vars(made).update(attributes)
    return made
