"""A network on scikit-learn's digits: gradient descent settles at 2/η, and Adam at 38/η."""

import torch
import xarray as xr
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from study import publish
from torch.nn import Linear, Sequential, Tanh

import dynsys

RUNS = [("gradient descent", torch.optim.SGD, 0.5), ("Adam", torch.optim.Adam, 0.01)]


def loss(model, batch):
    return (model(batch[0]) - batch[1]).square().sum(1).mean() / 2


def watched(kind, eta, steps):
    images, labels = (torch.tensor(each[:500]) for each in load_digits(return_X_y=True))
    batch = (images - images.mean(0)).float() / 8, torch.eye(10)[labels]
    torch.manual_seed(0)
    model = Sequential(Linear(64, 32), Tanh(), Linear(32, 32), Tanh(), Linear(32, 10))
    optimizer = kind(model.parameters(), eta)
    monitor = dynsys.watch(model, optimizer, loss, [batch], every=4)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(model, batch).backward()
        optimizer.step()
        monitor.step()
    return monitor.result()[["loss", "w", "sharpness", "threshold", "share"]]


def study(size=100):
    runs = [watched(kind, eta, 10 * size) for _, kind, eta in RUNS]
    figure = Figure((12.5, 8), layout="constrained")
    for (name, _, eta), run, (top, middle, bottom) in zip(RUNS, runs, figure.subplots(3, 2).T):
        spike = [text for _, text in dynsys.findings(run) if "loss rises" in text]
        top.semilogy(run.t, run.loss)
        top.set_title("\n".join([f"{name}, η = {eta}", *spike]).replace(". ", ".\n"), size=9)
        middle.plot(run.t, eta * run.sharpness)
        middle.plot(run.t, eta * run.threshold, "k--", label=f"{eta * run.threshold[-1]:.3g}/η")
        for ax, label in ((top, "loss"), (middle, "η times the sharpness")):
            ax.set(ylabel=label, xlim=run.t[[0, -1]], ylim=ax.get_ylim())
            ax.fill_between(run.t, *ax.get_ylim(), run.w > 2, color="0.88", label="w > 2")
        layers = run.share.groupby("layer " + run.parameter.str.get(0).astype(object)).sum()
        bottom.stackplot(run.t, layers.T, labels=layers.parameter.values, alpha=0.8)
        bottom.set(xlabel="step", ylabel="share of the top eigenvector", ylim=(0, 1), xmargin=0)
        middle.legend(loc="lower right")
        bottom.legend(loc="upper right", ncols=3)
    names = xr.Variable("optimizer", [name for name, _, _ in RUNS])
    return xr.concat(runs, names).drop_attrs(), figure


if __name__ == "__main__":
    publish(study, __file__)
