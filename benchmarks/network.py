"""Tracking a 100,000-parameter model, against hand-written loops with SciPy's eigsh."""

import copy
import functools
import resource

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from jax.flatten_util import ravel_pytree
from scipy.sparse.linalg import LinearOperator, eigsh
from threadpoolctl import threadpool_limits
from timing import best_of, header, row

import dynsys

STEPS, EVERY, ETA = 200, 10, 1e-3
torch.manual_seed(0)
layers = [
    torch.nn.Linear(64, 284),
    torch.nn.Tanh(),
    torch.nn.Linear(284, 284),
    torch.nn.Tanh(),
    torch.nn.Linear(284, 10),
]
MODEL, INPUTS, TARGETS = torch.nn.Sequential(*layers), torch.randn(256, 64), torch.randn(256, 10)
LOSS = torch.nn.functional.mse_loss


def with_torch_loss():
    return sharpness_on(dynsys.torch_loss(MODEL, LOSS, (INPUTS, TARGETS)))


def sharpness_on(loss):
    system = dynsys.system("torch-adam", loss=loss, eta=ETA)
    return dynsys.trajectory(system, steps=STEPS, every=EVERY)["sharpness"].dropna("t").values


def by_hand(tolerance=1e-3):
    model, found = copy.deepcopy(MODEL), []
    weights = list(model.parameters())
    optimizer = torch.optim.Adam(weights, lr=ETA)
    for t in range(1, STEPS + 1):
        optimizer.zero_grad()
        LOSS(model(INPUTS), TARGETS).backward()
        optimizer.step()
        if t % EVERY == 0:
            square = torch.cat([optimizer.state[w]["exp_avg_sq"].ravel() for w in weights])
            found.append(
                top_eigenvalue(
                    model, weights, ((square / (1 - 0.999**t)).sqrt() + 1e-8) ** -0.5, tolerance
                )
            )
    return np.array(found)


def top_eigenvalue(model, weights, root, tolerance):
    parts = torch.autograd.grad(LOSS(model(INPUTS), TARGETS), weights, create_graph=True)
    gradient = torch.cat([part.ravel() for part in parts])

    def times(vector):
        parts = torch.autograd.grad(
            gradient, weights, root * torch.from_numpy(vector), retain_graph=True
        )
        return (root * torch.cat([part.ravel() for part in parts])).numpy()

    return with_eigsh(times, len(root), tolerance)


def with_eigsh(times, size, tolerance):
    operator = LinearOperator((size, size), times, dtype=np.float32)
    return eigsh(operator, 1, which="LA", tol=tolerance, return_eigenvectors=False)[0]


def in_jax(params):
    hidden = INPUTS.numpy()
    for weight, bias in params[:-1]:
        hidden = jnp.tanh(hidden @ weight + bias)
    weight, bias = params[-1]
    return jnp.mean((hidden @ weight + bias - TARGETS.numpy()) ** 2)


def jax_by_hand(params):
    """The loop, which is compiled once for all its calls."""
    adam = optax.adam(ETA)
    _, unravel = ravel_pytree(params)

    @jax.jit
    def step(params, state):
        updates, state = adam.update(jax.grad(in_jax)(params), state)
        return optax.apply_updates(params, updates), state

    @jax.jit
    def product(params, root, vector):
        _, parts = jax.jvp(jax.grad(in_jax), [params], [unravel(root * vector)])
        return root * ravel_pytree(parts)[0]

    def loop(tolerance=1e-3):
        x, state, found = params, adam.init(params), []
        for t in range(1, STEPS + 1):
            x, state = step(x, state)
            if t % EVERY == 0:
                root = ((ravel_pytree(state[0].nu)[0] / (1 - 0.999**t)) ** 0.5 + 1e-8) ** -0.5
                found.append(with_eigsh(functools.partial(product, x, root), len(root), tolerance))
        return np.array(found)

    return loop


def compare(name, ours, peer, theirs):
    seconds, sharpness = best_of(ours, 3)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    with threadpool_limits(1, "blas"):  # as dynsys does, since it makes the loop faster
        their_seconds, rough = best_of(theirs, 3)
        exact = theirs(1e-6)
    row(name, seconds, float(abs(sharpness / exact - 1).max()), round(memory))
    row(peer, their_seconds, float(abs(rough / exact - 1).max()), "")


def main():
    size = sum(weight.numel() for weight in MODEL.parameters())
    header(f"{size:,} parameters", "Seconds", "Greatest relative error", "Peak MB")
    compare("`torch_loss`", with_torch_loss, "torch.optim.Adam and eigsh", by_hand)
    params = [[jnp.array(w.detach().numpy().T) for w in each.parameters()] for each in MODEL[::2]]
    loss = dynsys.jax_loss(in_jax, params)
    compare("`jax_loss`", lambda: sharpness_on(loss), "optax.adam and eigsh", jax_by_hand(params))


if __name__ == "__main__":
    main()
