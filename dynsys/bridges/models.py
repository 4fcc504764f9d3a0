"""Other libraries' models as losses. Each library is imported only when its function is called."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dynsys.model.errors import InputError, blame
from dynsys.model.network import Network
from dynsys.model.values import whole

if TYPE_CHECKING:
    import torch


def torch_loss(
    module: "torch.nn.Module",
    loss_function: Callable[..., "torch.Tensor"],
    batch: Any = None,
    *,
    seed: int = 0,
) -> Network:
    """A PyTorch model on one batch, as a loss.

    x is the module's trainable parameters, flattened in order, in their own precision. A run is
    the training loop that would follow `torch.manual_seed(seed)`, from the weights, buffers and
    mode that the module has now. The module is left as it was.

    Args:
        module: A `torch.nn.Module` in float32 or float64.
        loss_function: Returns a scalar. With a pair (inputs, targets) it is called as
            `loss_function(module(inputs), targets)`, unless its first argument is named `model`,
            `module` or `net`, or its second `batch`. Then, and with any other batch, it is called
            as `loss_function(module, batch)`. With no batch it is a closure, which takes nothing or
            the module, and does not call `backward`.
        batch: Anything that the loss function takes.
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

    from dynsys.bridges.torch_training import network_of

    if not isinstance(module, torch.nn.Module) or not callable(loss_function):
        raise InputError("torch_loss takes a torch.nn.Module, and then a function for its loss")
    return network_of(module, _closure(module, loss_function, batch), whole(seed, "seed", 0, 2**63))


def _closure(module: Any, function: Callable[..., Any], batch: Any) -> Callable[[], Any]:
    try:
        arguments = inspect.signature(getattr(function, "forward", function)).parameters.values()
        names = [each.name for each in arguments if each.default is each.empty]
    except ValueError:  # compiled code
        names = ["output", "target"]
    if batch is None:
        return functools.partial(function, module) if names else function
    is_pair = isinstance(batch, tuple | list) and len(batch) == 2
    takes_model = names[:1] in (["model"], ["module"], ["net"]) or names[1:2] == ["batch"]
    if takes_model or not is_pair:
        return functools.partial(function, module, batch)

    def on_pair() -> Any:
        output = module(batch[0])
        try:
            return function(output, batch[1])
        except (TypeError, AttributeError) as error:
            raise InputError(
                f"{blame(error)}; the loss function got (output, targets), and gets the model "
                "instead if its first argument is named `model`"
            ) from error

    return on_pair


def jax_loss(function: Callable[[Any], Any], params: Any) -> Network:
    """A JAX function of a tree of arrays, as a loss. A Flax model's `apply` gives one.

    x is the tree's leaves, flattened in JAX's order. It is float64 if any leaf is.

    Args:
        function: Takes a tree like `params`, and returns a scalar. It is compiled with `jax.jit`.
        params: Where x starts.

    Examples:
        >>> import jax.numpy as jnp
        >>> def function(params):
        ...     return jnp.sum(params["a"] ** 2) + 3 * params["b"] ** 2
        >>> loss = dynsys.jax_loss(function, {"a": jnp.ones(2), "b": 1.0})
        >>> run = dynsys.trajectory(dynsys.system("gd", loss=loss, eta=0.1), steps=10)
        >>> round(run.sharpness[-1].item(), 3)
        6.0
    """
    from dynsys.bridges.jax_training import network_of

    return network_of(function, params)
