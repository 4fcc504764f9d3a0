"""Tracking a 100,000-parameter PyTorch model, against a hand-written loop with SciPy's eigsh."""

import copy
import resource

import numpy as np
import torch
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


def with_dynsys():
    system = dynsys.system(
        "torch-adam", loss=dynsys.torch_loss(MODEL, LOSS, (INPUTS, TARGETS)), eta=ETA
    )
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

    operator = LinearOperator((len(root),) * 2, times, dtype=np.float32)
    return eigsh(operator, 1, which="LA", tol=tolerance, return_eigenvectors=False)[0]


def main():
    ours, sharpness = best_of(with_dynsys, 2)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    with threadpool_limits(1, "blas"):  # as dynsys does, since it makes the loop faster
        theirs, rough = best_of(by_hand, 2)
        exact = by_hand(1e-6)
    header(
        f"{sum(w.numel() for w in MODEL.parameters()):,} parameters",
        "Seconds",
        "Greatest relative error",
        "Peak MB",
    )
    row("dynsys", ours, float(abs(sharpness / exact - 1).max()), round(memory))
    row("torch.optim.Adam and eigsh", theirs, float(abs(rough / exact - 1).max()), "")


if __name__ == "__main__":
    main()
