"""Adam's edge gives way to gradient noise: the mean of w over seeds, and its predicted level."""

from matplotlib.figure import Figure
from study import publish

import dynsys


def predicted_level(noise):
    frozen = dynsys.toolkit.NoisyMap(dynsys.system("adam", noise=noise))
    frozen.hold(frozen.level())
    return frozen.w()


def study(size=64):
    found = dynsys.sweep(
        dynsys.system("adam"),
        {"noise": f"1e-9:1e-3:{size}:log", "noise_seed": "0:15:16"},
        ["w_mean"],
        transient=50_000,
        steps=2000 * size,
    )
    found["w_level"] = ("noise", [predicted_level(noise) for noise in found.noise.values])

    figure = Figure((7, 6), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    mean = found.w_mean.mean("noise_seed")
    top.semilogx(found.noise, mean, "o", color="#0072B2", markersize=3, label="runs, 16 seeds")
    top.semilogx(found.noise, found.w_level, color="#E69F00", label="predicted level")
    top.axhline(2, color="#D55E00", linestyle="--", linewidth=1, label="the edge")
    top.set(ylabel="mean of w")
    top.legend()
    excess = 100 * (found.w_mean / found.w_level - 1)
    low = excess.min("noise_seed")
    high = excess.max("noise_seed")
    bottom.fill_between(found.noise, low, high, color="#0072B2", alpha=0.3, linewidth=0)
    bottom.plot(found.noise, excess.mean("noise_seed"), color="#0072B2")
    bottom.axhline(0, color="#E69F00")
    bottom.set(xlabel="size of the gradient noise", ylabel="runs above the level, %")
    return found, figure


if __name__ == "__main__":
    publish(study, __file__)
