"""The user's loss on each batch, as a reading evaluates it."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from dynsys.bridges.torch_borrowing import borrowed, participants, without_gradient_hooks
from dynsys.bridges.torch_hessians import scalar_loss
from dynsys.model.errors import InputError
from dynsys.monitor.batches import held

SEED = 0  # of dropout in every reading, so that two readings differ only by the training


class Objective:
    """What the optimizer minimises: the loss, or its negative if the optimizer maximises."""

    def __init__(
        self, model: torch.nn.Module, loss: Callable[..., Any], batches: Any, sign: int
    ) -> None:
        if not callable(loss):
            raise InputError("the loss must be a function of the model and one batch")
        self.model = model
        self.sign = sign
        as_given = [functools.partial(loss, model, each) for each in held(batches)]
        self.losses = [functools.partial(self._value, each) for each in as_given]
        self.module = participants(model, as_given[0])

    def _value(self, loss: Callable[[], Any]) -> torch.Tensor:
        return loss() if self.sign > 0 else -loss()

    @contextmanager
    def borrowed(self, weights: Sequence[torch.Tensor]) -> Iterator[None]:
        every = [*weights, *self.model.parameters()]
        with borrowed(self.module, every, SEED), without_gradient_hooks(weights):
            yield

    def require_to_reach(self, weights: Sequence[torch.Tensor]) -> None:
        """A quick trial, so that a mistake shows before the training."""
        with self.borrowed(weights):
            waiting = [scalar_loss(self.losses[0]).grad_fn]
        wanted = set(weights)
        seen = set(waiting)
        while waiting:
            node = waiting.pop()
            if getattr(node, "variable", None) in wanted:
                return
            fresh = {each for each, _ in getattr(node, "next_functions", ())} - seen
            seen |= fresh
            waiting += fresh
        raise InputError("the loss does not depend on the parameters that this optimizer trains")
