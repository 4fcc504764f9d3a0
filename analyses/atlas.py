"""Adam's long-run behaviour over (β₁, β₂), with the regions of Fong and Yang drawn over it."""

import numpy as np
from study import publish

import dynsys


def study(size=400):
    adam = dynsys.system("adam", eta=0.1)
    grid = {"beta1": np.linspace(0, 0.99, size), "beta2": np.linspace(0, 0.995, size)}
    atlas = dynsys.sweep(adam, grid, ["behaviour", "exponent"])

    figure = dynsys.plot(atlas)
    beta1 = np.linspace(0, 0.99, 200)
    corner = np.sqrt(2) - 1
    for ax in figure.axes[:2]:
        ax.plot(beta1, beta1**2, color="black")
        ax.plot([corner, corner], [0, corner**2], color="black")
        for place, text in (
            ((0.2, 0.6), "β₂ > β₁²: Ψ falls below W̄"),
            ((0.68, 0.15), "region (9): four-cycles"),
        ):
            ax.annotate(text, place, color="black", bbox={"color": "white", "alpha": 0.85})
    return atlas, figure


if __name__ == "__main__":
    publish(study, __file__)
