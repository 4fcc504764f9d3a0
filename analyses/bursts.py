"""How high Adam's bursts go, and how far apart they are, as β₂ approaches 1."""

from matplotlib.figure import Figure
from study import publish

import dynsys


def study(size=64):
    steps = 8000 * size
    found = dynsys.sweep(
        dynsys.system("adam"),
        {"beta1": [0.5, 0.7, 0.9], "beta2": f"0.99:0.9999:{size}:log1m"},
        ["w_peak", "crossings"],
        transient=steps,
        steps=steps,
    )
    found["spacing"] = steps / found.crossings.where(found.crossings > 0)

    figure = Figure((7, 6), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True)
    for beta1, colour in zip(found.beta1.values, ["#0072B2", "#E69F00", "#009E73"]):
        row = found.sel(beta1=beta1)
        top.loglog(1 - row.beta2, row.w_peak - 2, color=colour, label=f"β₁ = {beta1}")
        bottom.loglog(1 - row.beta2, row.spacing, color=colour)
    top.set(ylabel="the greatest w, less 2")
    top.legend()
    bottom.set(xlabel="1 − β₂", ylabel="steps between bursts")
    return found, figure


if __name__ == "__main__":
    publish(study, __file__)
